"""What a run is asked to do: its stages, the user's options, and the user's decisions."""

from __future__ import annotations

import dataclasses
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from nbpasses.errors import OptionError, suggestion

if TYPE_CHECKING:
    from nbpasses.engine.rule import Rule, Step


def _names(given: Any) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else given
    # A pass or a rule may stand for its name.
    found = tuple(getattr(name, "name", name) for name in names)
    if not all(isinstance(name, str) for name in found):
        raise TypeError
    return tuple(sorted(found)) if isinstance(given, set | frozenset) else found


def _flag(given: Any) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise TypeError
    return bool(given)


def _count(given: Any) -> int:
    if isinstance(given, bool) or operator.index(given) < 0:
        raise TypeError
    return int(given)


def _flag_or_names(given: Any) -> bool | tuple[str, ...]:
    return bool(given) if isinstance(given, bool | np.bool_) else _names(given)


def _shapes(given: Any) -> dict[str, int | tuple[int | str | None, ...]]:
    def dimension(size: Any) -> int | str | None:
        return size if size is None or isinstance(size, str) else _count(size)

    def shape(sizes: Any) -> int | tuple[int | str | None, ...]:
        if isinstance(sizes, str):
            raise TypeError
        return _count(sizes) if isinstance(sizes, numbers.Number) else (*map(dimension, sizes),)

    if not isinstance(given, Mapping):
        raise TypeError
    return dict(zip(_names(list(given)), map(shape, given.values()), strict=True))


def _option(default: Any, convert: Callable[[Any], Any], takes: str, summary: str) -> Any:
    metadata = {"convert": convert, "takes": takes, "summary": summary}
    return dataclasses.field(default=default, metadata=metadata)


_NAMES = "a name or a list of names"
_FLAG = "True or False"


@dataclasses.dataclass(frozen=True)
class Options:
    """The keywords of `optimize`, `explain` and `apply`. Flags and help are made from these."""

    only: tuple[str, ...] | None = _option(None, _names, _NAMES, "run only these passes or rules")
    skip: tuple[str, ...] = _option((), _names, _NAMES, "do not run these passes or rules")
    protect: tuple[str, ...] = _option(
        (), _names, _NAMES, "nodes or values that must stay (names or globs)"
    )
    exact: bool = _option(False, _flag, _FLAG, "use only rules that keep outputs bit-identical")
    avoid_ops: tuple[str, ...] = _option((), _names, _NAMES, "operators that no rule may introduce")
    max_constant_bytes: int | None = _option(
        None, _count, "a number of bytes", "the largest constant that a rule may compute"
    )
    keep_boundaries: bool = _option(
        False, _flag, _FLAG, "keep an Identity beside a subgraph's boundary"
    )
    force: bool = _option(False, _flag, _FLAG, "also rewrite nodes marked nbpasses.keep")
    input_shapes: Mapping[str, int | tuple[int | str | None, ...]] | None = _option(
        None,
        _shapes,
        "a dict from input names to shapes, or from dimension names to sizes",
        "fix the shapes of inputs, or the sizes of named dimensions",
    )
    outputs: tuple[str, ...] | None = _option(
        None, _names, _NAMES, "make these values the only outputs"
    )
    freeze_initializers: bool | tuple[str, ...] = _option(
        False, _flag_or_names, "True or a list of names", "treat inputs with defaults as constants"
    )
    inline_functions: bool = _option(False, _flag, _FLAG, "replace calls with the function's body")
    opset: int | None = _option(None, _count, "an opset number", "upgrade to this opset, then fuse")

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> Options:
        """Check and normalize keywords as a user typed them. None means the default."""
        fields = {field.name: field.metadata for field in dataclasses.fields(cls)}
        values = {}
        for name, given in keywords.items():
            if name not in fields:
                raise OptionError(f"There is no option {name!r}{suggestion(name, fields)}")
            try:
                if given is not None:
                    values[name] = fields[name]["convert"](given)
            except TypeError:
                raise OptionError(
                    f"{name}= takes {fields[name]['takes']}, not {given!r}."
                ) from None
        for name in values.get("avoid_ops", ()):
            if "::" not in name and not (name.isascii() and onnx.defs.has(name)):
                known = (schema.name for schema in onnx.defs.get_all_schemas())
                raise OptionError(f"ONNX has no operator {name!r}{suggestion(name, known)}")
        return cls(**values)

    def keywords(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        pairs = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in pairs if value != field.default}


@dataclasses.dataclass(frozen=True)
class Decisions:
    """What the user said of single changes. Each item is a change id, a rule or a pass."""

    rejected: frozenset[str] = frozenset()
    accepted: frozenset[str] | None = None  # None accepts whatever is not rejected

    def allow(self, *names: str) -> bool:
        """Whether a change may land, given its id and the names of its rule and its pass."""
        accepted = self.accepted is None or not self.accepted.isdisjoint(names)
        return accepted and self.rejected.isdisjoint(names)


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything that decides a result, besides the model."""

    # A stage is a set of rules that run together until they settle, or one whole-model step.
    stages: tuple[tuple[Rule, ...] | Step, ...]
    options: Options = Options()
    decisions: Decisions = Decisions()
