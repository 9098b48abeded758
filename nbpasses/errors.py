"""The errors that a user can cause. Each message is one sentence that names the cause."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Something that the user can put right."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of a traceback through our code.
        return [f"{type(self).__name__}: {self}"]


class ModelError(Error, ValueError):
    """A model cannot be read or written, is broken, or is past a stated limit."""


class SourceChangedError(Error, RuntimeError):
    """A file changed after it was read, so its weights can no longer be trusted."""


class OptionError(Error, ValueError):
    """An option, a name or a recipe is not one that nbpasses can follow."""


class RuleError(Error, RuntimeError):
    """A rule or a pass raised, never settled, or proposed a broken graph."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a sentence about a misspelled name: the closest known ones, or a full stop."""
    close = difflib.get_close_matches(name, sorted(known), n=3)
    return f"; did you mean {' or '.join(map(repr, close))}?" if close else "."
