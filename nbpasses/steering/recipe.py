"""The recipe file: the options and decisions of a report, as JSON that people can read."""

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nbpasses.engine.plan import Options
from nbpasses.errors import OptionError, suggestion

VERSION = 1
MAX_BYTES = 64 << 20
EVERY_PASS = "all built-in passes"
_MARK = "nbpasses_recipe"
_KEYS = (_MARK, "stages", "needs", "options", "reject", "accept")


class Decision(NamedTuple):
    """A rule, a pass or a change id. With an id comes what it stood for."""

    id: str
    rule: str = ""
    scope: str = ""
    node: str = ""
    op: str = ""
    site: str = ""  # where the node stood, in words that use no name
    dormant: bool = False  # other decisions kept the change from arising


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a report was asked to do, apart from the model."""

    stages: tuple[tuple[str, ...], ...]  # each names the passes and user's rules that run together
    needs: tuple[str, ...]  # the user's rules and foreign passes that had a say in the result
    options: Options
    reject: tuple[Decision, ...]
    accept: tuple[Decision, ...] | None


def dumps(recipe: Recipe) -> str:
    """The text of the file. Each decision has a line, so that version control shows it well."""
    lines = [f'"{_MARK}": {VERSION}', f'"stages": {_json(recipe.stages)}']
    if recipe.needs:
        lines.append(f'"needs": {_json(recipe.needs)}')
    options = (f"{_json(key)}: {_json(value)}" for key, value in recipe.options.keywords().items())
    lines.append(f'"options": {_block("{}", options, 2)}')
    for key, decisions in (("reject", recipe.reject), ("accept", recipe.accept)):
        if decisions is not None:
            lines.append(f'"{key}": {_block("[]", map(_spell, decisions), 2)}')
    return _block("{}", lines, 1) + "\n"


def _spell(decision: Decision) -> str:
    fields = {key: value for key, value in decision._asdict().items() if value}
    return _json(fields if len(fields) > 1 else decision.id)


def _json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def _block(brackets: str, items: Iterable[str], depth: int) -> str:
    inside = ",".join(f"\n{'  ' * depth}{item}" for item in items)
    return f"{brackets[0]}{inside}\n{'  ' * (depth - 1)}{brackets[1]}" if inside else brackets


def read(path: object) -> Recipe:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"recipe= takes the path of a file, not {type(path).__name__!r}.")
    what = f"The recipe {os.fspath(path)!r}"
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise OptionError(f"{what} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if len(data) > MAX_BYTES:
        raise OptionError(f"{what} is past the limit of {MAX_BYTES >> 20} MiB.")
    try:
        return loads(data)
    except OptionError as error:
        cause = re.sub("^[A-Z](?=[a-z])", lambda first: first[0].lower(), str(error))
        raise OptionError(f"{what} cannot be followed: {cause}") from None


def loads(data: bytes) -> Recipe:
    """Whatever is not understood is refused, since it might be a rejection."""
    try:
        found = json.loads(data, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise OptionError(f"It is not valid JSON at {place}.") from None
    except OptionError:
        raise
    except (ValueError, RecursionError):
        raise OptionError("It is not a JSON text that save_recipe could have written.") from None
    version = found.get(_MARK) if isinstance(found, dict) else None
    if type(version) is not int or version < 1:
        raise OptionError(f"It has no format version under {_MARK!r}, so it is not a recipe.")
    if version > VERSION:
        raise OptionError(
            f"It has format {version}, and this release reads up to {VERSION}; upgrade nbpasses."
        )
    _check_keys(found, _KEYS)
    stages = _typed(found.get("stages", [[EVERY_PASS]]), list, "stages")
    return Recipe(
        tuple(_strings(stage, "stages") for stage in stages),
        _strings(found.get("needs", []), "needs"),
        Options.parse(_typed(found.get("options", {}), dict, "options")),
        _decisions(found.get("reject", []), "reject"),
        _decisions(found["accept"], "accept") if "accept" in found else None,
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise OptionError(f"It has the key {key!r} twice.")
        found[key] = value
    return found


def _check_keys(found: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for key in found:
        if key not in known:
            raise OptionError(f"There is no key {key!r}{suggestion(key, known)}")


def _typed(value: Any, kind: type, key: str) -> Any:
    if not isinstance(value, kind):
        wanted = {list: "a list", dict: "an object", str: "a string", bool: "true or false"}[kind]
        raise OptionError(f"Under {key!r}, {wanted} is expected.")
    return value


def _strings(value: Any, key: str) -> tuple[str, ...]:
    return tuple(_typed(item, str, key) for item in _typed(value, list, key))


def _decisions(items: Any, key: str) -> tuple[Decision, ...]:
    def decision(item: Any) -> Decision:
        if not isinstance(item, dict):
            return Decision(_typed(item, str, key))
        _check_keys(item, Decision._fields)
        for field in ("id", *item):
            _typed(item.get(field), Decision.__annotations__[field], field)
        return Decision(**item)

    return tuple(map(decision, _typed(items, list, key)))
