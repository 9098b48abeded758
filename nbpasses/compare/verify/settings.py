"""The keywords of `verify`."""

from __future__ import annotations

import dataclasses
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

from nbpasses.errors import OptionError, suggestion


def _several(given: Any, single: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, single) else tuple(given)


def _count(given: Any) -> int:
    if not isinstance(given, numbers.Integral) or int(given) < 0:
        raise TypeError
    return int(given)


def _tolerance(given: Any) -> float:
    if not isinstance(given, numbers.Real) or not float(given) >= 0:
        raise TypeError
    return float(given)


def _feeds(given: Any) -> tuple[Mapping[str, Any], ...]:
    feeds = _several(given, Mapping)
    if not feeds or not all(isinstance(feed, Mapping) for feed in feeds):
        raise TypeError
    return feeds


def _dims(given: Any) -> dict[str, tuple[int, ...]]:
    dims = {
        name: tuple(map(_count, _several(sizes, numbers.Integral)))
        for name, sizes in dict(given).items()
    }
    if not all(dims.values()):
        raise TypeError
    return dims


def _paths(given: Any) -> tuple[str, ...]:
    paths = tuple(map(os.fspath, _several(given, str | os.PathLike)))
    for path in paths:
        if not os.path.isfile(path):
            raise OptionError(f"There is no operator library at {path!r}.")
    return paths


_KEYWORDS = {
    "inputs": (_feeds, "a dict from input names to arrays, or a list of such dicts"),
    "dims": (_dims, "a dict from dimension names to sizes, or from input names to shapes"),
    "rtol": (_tolerance, "a number that is not negative"),
    "atol": (_tolerance, "a number that is not negative"),
    "seed": (_count, "a whole number that is not negative"),
    "providers": (lambda given: _several(given, str), "a list of onnxruntime providers"),
    "custom_ops": (_paths, "the path of an operator library, or a list of paths"),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """How to feed, run and compare two models."""

    inputs: Sequence[Mapping[str, Any]] = ()
    dims: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0
    providers: Sequence[Any] = ("CPUExecutionProvider",)
    custom_ops: Sequence[str] = ()

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> Settings:
        """Check and normalize keywords as a user typed them. None means the default."""
        values: dict[str, Any] = {}
        for name, given in keywords.items():
            if name not in _KEYWORDS:
                raise OptionError(f"verify has no option {name!r}{suggestion(name, _KEYWORDS)}")
            convert, takes = _KEYWORDS[name]
            try:
                if given is not None:
                    values[name] = convert(given)
            except OptionError:
                raise
            except (TypeError, ValueError):
                raise OptionError(f"{name}= takes {takes}.") from None
        return cls(**values)

    @property
    def has_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None
