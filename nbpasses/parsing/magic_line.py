"""Take a magic's line apart: flags as a shell has them, around a path or a Python expression."""

import argparse
import os
import re
from collections.abc import Callable, Iterator

from nbpasses.errors import OptionError
from nbpasses.parsing.flags import Parser, is_flag

# Outside brackets a backslash is no escape, for the sake of paths on Windows.
_QUOTED = re.compile(r"""[rRfF]{0,2}("[^"]*"|'[^']*')""")
_PYTHON_STRING = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'""")
LONGEST_LINE = 100_000


def parse(line: str, parser: Parser, expand: Callable[[str], str]) -> argparse.Namespace:
    """The flags, `.model` and `.quiet`. `expand` fills in `$name` and `{name}`."""
    if len(line) > LONGEST_LINE:
        raise OptionError(f"The line is past the limit of {LONGEST_LINE:,} characters.")
    spans = list(_words(line))
    # IPython's own check for the semicolon that hides output fails on lines that are not Python.
    if quiet := bool(spans) and line[spans[-1][1] - 1] == ";":
        start, end = spans.pop()
        spans += [(start, end - 1)] * (end - 1 > start)
    flags, model = [], []
    pending = iter(enumerate(line[start:end] for start, end in spans))
    for index, word in pending:
        if not is_flag(word):
            model.append(index)
            continue
        name, has_value, value = word.partition("=")
        flag = parser.flag(name)
        if not has_value and parser.flags[flag].nargs != 0:
            _, value = next(pending, (0, ""))
            if not value or is_flag(value):
                raise OptionError(f"{flag} needs a value: {parser.flags[flag].metavar}.")
        flags.append(f"{flag}={text_of(value, expand)}" if has_value or value else flag)
    arguments = parser.parse_words(flags)
    arguments.quiet = quiet
    if model and model[-1] - model[0] >= len(model):
        first, last = (line[slice(*spans[index])] for index in (model[0], model[-1]))
        raise OptionError(
            f"Only one of {first!r} and {last!r} can be the model; repeat a flag for each value."
        )
    arguments.model = line[spans[model[0]][0] : spans[model[-1]][1]] if model else ""
    return arguments


def is_quoted(word: str) -> bool:
    return word[:1] in ("'", '"') and _QUOTED.fullmatch(word) is not None


def text_of(word: str, expand: Callable[[str], str]) -> str:
    """What a word says. As in a shell, nothing is expanded between single quotes."""
    if quoted := _QUOTED.fullmatch(word):
        is_literal = word[0] in "'rR"
        return quoted[1][1:-1] if is_literal else expand(quoted[1][1:-1])
    # Where a backslash does not part folders, completion puts one before each space.
    return expand(word if os.sep == "\\" else word.replace("\\ ", " "))


def _words(line: str) -> Iterator[tuple[int, int]]:
    """Where each word starts and ends. Quotes and brackets hold a word together."""
    at = 0
    while True:
        while at < len(line) and line[at].isspace():
            at += 1
        if at == len(line) or line[at] == "#":
            return
        start, at = at, _end_of_word(line, at)
        yield start, at


def _end_of_word(line: str, start: int) -> int:
    at, depth = start, 0
    first_space = None  # where the word ends if its brackets never close, as in a file's name
    while at < len(line):
        letter = line[at]
        if depth:
            string = _PYTHON_STRING.match(line, at)
        else:
            string = _QUOTED.match(line, at) if at == start or line[at - 1] in "=/+" else None
        if string:
            at = string.end()
            continue
        if letter.isspace():
            if not depth:
                return at
            first_space = first_space or at
        depth = max(0, depth + (letter in "([{") - (letter in ")]}"))
        at += 2 if line.startswith("\\ ", at) and os.sep != "\\" else 1
    return first_space or at if depth else at
