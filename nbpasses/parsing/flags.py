"""The keywords of `optimize` as flags, for the magics and the command line alike."""

import argparse
import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from nbpasses.engine.plan import Options
from nbpasses.errors import OptionError, suggestion
from nbpasses.report import Report

_FRACTION = re.compile(r"-?\d*\.\d*")


class Parser(argparse.ArgumentParser):
    """A parser whose complaints are one sentence, and whose flags take one word at most."""

    def __init__(self, **settings: Any) -> None:
        self.flags: dict[str, argparse.Action] = {}
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **settings)

    def add_argument(self, *names: str, **settings: Any) -> argparse.Action:
        action = super().add_argument(*names, **settings)
        self.flags |= dict.fromkeys(action.option_strings, action)
        return action

    def flag(self, word: str) -> str:
        """The flag that a word spells, maybe with the underscores of its keyword."""
        flag = word.replace("_", "-")
        if flag not in self.flags:
            raise OptionError(f"There is no option {word!r}{suggestion(flag, self.flags)}")
        return flag

    def parse_words(self, words: Iterable[str]) -> argparse.Namespace:
        checked: list[str] = []
        for word in words:
            if is_flag(word) and "--" not in checked:
                flag, equals, value = word.partition("=")
                if value == "--":  # which some releases of argparse turn into an empty list
                    raise OptionError(f"{flag} cannot take '--'.")
                word = self.flag(flag) + equals + value
            checked.append(word)
        return self.parse_args(checked)

    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message[0].upper()}{message[1:]}.")


def is_flag(word: str) -> bool:
    return re.match("--?[A-Za-z]", word) is not None


def _listed(word: str) -> list[str]:
    return [name.strip() for name in word.split(",")]


def sizes(word: str) -> tuple[str, Any]:
    """`batch=1` is a size, and `x=1,3,224,224` or `x=[5]` a shape."""
    name, _, text = word.rpartition("=")
    parts = _listed(text.strip("[]()").removesuffix(",")) if text.strip("[]() ") else []
    if not name or not text or not all(parts) or any(map(_FRACTION.fullmatch, parts)):
        raise argparse.ArgumentTypeError(f"{word!r} is not like batch=1 or x=1,3,224,224")
    if text.isdecimal():
        return name, int(text)
    free = {"?": None, "None": None}
    return name, [int(p) if re.fullmatch(r"-?\d+", p) else free.get(p, p) for p in parts]


def by_name(pairs: list[tuple[str, Any]] | None) -> dict[str, Any] | None:
    """The sizes of a repeated flag. A later one does not silently replace an earlier."""
    found: dict[str, Any] = {}
    for name, given in pairs or ():
        if found.setdefault(name, given) != given:
            raise OptionError(f"{name!r} is given twice, as {found[name]} and as {given}.")
    return found or None


def _repeated(metavar: str, convert: Callable[[str], Any] = str) -> dict[str, Any]:
    return {"metavar": metavar, "type": convert, "action": "append"}


# Our own names never hold a comma, so they can be listed. Those of a model may.
_RULES = {"metavar": "RULE", "type": _listed, "action": "extend"}
_SHAPED_FLAGS: dict[str, dict[str, Any]] = {
    "only": _RULES,
    "skip": _RULES,
    "avoid_ops": _RULES | {"metavar": "OP"},
    "input_shapes": _repeated("NAME=SIZES", sizes),
}


def add_options(parser: Parser) -> None:
    """A flag for each keyword of `optimize`."""
    for field in dataclasses.fields(Options):
        if field.default is False:
            usual: dict[str, Any] = {"action": "store_const", "const": True}
        else:
            is_number = str(field.type).startswith("int")
            usual = {"metavar": "N", "type": int} if is_number else _repeated("NAME")
        flag = "--" + field.name.replace("_", "-")
        settings = _SHAPED_FLAGS.get(field.name, usual)
        parser.add_argument(flag, help=field.metadata["summary"], **settings)
    about = "as --freeze-initializers, for this input alone"
    parser.add_argument("--freeze", help=about, **_repeated("NAME"))
    parser.add_argument("--recipe", metavar="PATH", help="replay the recipe in this file")


def add_files(parser: Parser) -> None:
    parser.add_argument("--html", metavar="PATH", help="write the report as one page")
    parser.add_argument("--save-recipe", metavar="PATH", help="write the options and decisions")


def add_layout(parser: Parser) -> None:
    parser.add_argument(
        "--external-data",
        action=argparse.BooleanOptionalAction,
        help="save the weights beside the model, or inside it (default: as in the source)",
    )


def keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for the flags that were given."""
    names = (*(field.name for field in dataclasses.fields(Options)), "recipe")
    found = {name: getattr(arguments, name) for name in names}
    found["input_shapes"] = by_name(found["input_shapes"])
    found["freeze_initializers"] = found["freeze_initializers"] or arguments.freeze
    return {name: value for name, value in found.items() if value is not None}


def write_files(report: Report, arguments: argparse.Namespace) -> None:
    if arguments.html is not None:
        report.to_html(arguments.html)
    if arguments.save_recipe is not None:
        report.save_recipe(arguments.save_recipe)
