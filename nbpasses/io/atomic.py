"""Replacing a file, and adding others beside it, so that a failure leaves everything as it was."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from nbpasses.io.blobs import Blob
from nbpasses.io.wire import Piece, total_size

_BUFFER = 1 << 16


class Transaction:
    """New files get names that are not in use, and the target is replaced last."""

    def __init__(self, target: Path) -> None:
        self._target = target
        self._created: list[Path] = []
        self._finished: Path | None = None
        self._mode: int | None = None
        if target.exists():
            if not target.is_file():
                raise OSError(errno.EINVAL, "it is a folder or a device")
            if not os.access(target, os.W_OK):
                raise OSError(errno.EACCES, "it is read-only")
            self._mode = stat.S_IMODE(target.stat().st_mode)
        elif not target.parent.is_dir():
            raise OSError(errno.ENOENT, "its folder does not exist")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The disk tells whether the target was replaced: an interrupt can fall right after that.
        if self._finished is None or self._finished.exists():
            for path in self._created:
                with contextlib.suppress(OSError):
                    path.unlink()

    def add(self, names: Iterable[str], content: list[Piece]) -> str:
        """Write a file beside the target under the first of `names` that is free."""
        for name in names:
            with contextlib.suppress(FileExistsError):
                self._write(self._target.with_name(name), content)
                return name
        raise OSError(errno.EEXIST, "no name is free")

    def commit(self, content: list[Piece]) -> None:
        """Replace the target."""
        draft = self._target.with_name(f"{self._target.name[:32]}.{os.urandom(4).hex()}.partial")
        self._write(draft, content)
        self._finished = draft
        draft.replace(self._target)

    def _write(self, path: Path, content: list[Piece]) -> None:
        # Windows reports a folder of this name as a lack of permission.
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "a file is in the way")
        with open(path, "xb", buffering=_BUFFER, opener=self._open) as file:
            self._created.append(path)
            _reserve(file.fileno(), total_size(content))
            for piece in content:
                file.writelines(piece.chunks() if isinstance(piece, Blob) else (piece,))
        if self._mode is not None:
            # Some file systems have no permissions to set.
            with contextlib.suppress(OSError):
                path.chmod(self._mode)

    def _open(self, path: str, flags: int) -> int:
        # The weights of a private model are never readable by others, not even for a moment.
        return os.open(path, flags, 0o666 if self._mode is None else self._mode)


def _reserve(descriptor: int, size: int) -> None:
    """Where the system can, claim the space at once: writing into it is a quarter faster."""
    if size > _BUFFER and hasattr(os, "posix_fallocate"):
        with contextlib.suppress(OSError):  # a full disk shows again in the writing
            os.posix_fallocate(descriptor, 0, size)
