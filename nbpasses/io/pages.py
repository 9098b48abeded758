"""Writing what is not a model: a page or a recipe."""

import os
from pathlib import Path

from nbpasses.errors import OptionError
from nbpasses.io.atomic import Transaction
from nbpasses.io.saving import target_path


def write_page(path: str | os.PathLike[str], document: str) -> None:
    """Write text atomically, and never where a slip would put it in place of a model."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"A file is named by a path, not by {type(path).__name__!r}.")
    if Path(path).suffix.lower().startswith(".onnx"):
        raise OptionError(f"{os.fspath(path)!r} is the name of a model; choose another suffix.")
    try:
        with Transaction(target_path(path)) as transaction:
            transaction.commit([document.encode()])
    except OSError as error:
        raise OptionError(f"{os.fspath(path)!r} cannot be written: {error.strerror}.") from None
