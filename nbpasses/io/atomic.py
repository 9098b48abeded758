"""Replacing a file, and adding others beside it, so that a failure leaves everything as it was."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from nbpasses.io.blobs import Blob, Bytes

_BUFFER = 1 << 18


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

    def add(self, names: Iterable[str], content: Iterable[Bytes | Blob]) -> str:
        """Write a file beside the target under the first of `names` that is free."""
        written = self._write(content)
        for name in names:
            path = self._target.with_name(name)
            with contextlib.suppress(FileExistsError):
                path.touch(exist_ok=False)
                break
        self._created.append(path)
        # Renaming over a file makes some file systems write out all the data first.
        path.unlink()
        written.rename(path)
        return name

    def commit(self, content: Iterable[Bytes | Blob]) -> None:
        """Replace the target."""
        self._finished = self._write(content)
        self._finished.replace(self._target)

    def _write(self, content: Iterable[Bytes | Blob]) -> Path:
        path = self._target.with_name(f".nbpasses-{os.urandom(6).hex()}.tmp")
        self._created.append(path)
        with open(path, "xb", buffering=_BUFFER, opener=self._open) as file:
            for piece in content:
                file.writelines(piece.chunks() if isinstance(piece, Blob) else (piece,))
        if self._mode is not None:
            path.chmod(self._mode)
        return path

    def _open(self, path: str, flags: int) -> int:
        # The weights of a private model are never readable by others, not even for a moment.
        return os.open(path, flags, 0o666 if self._mode is None else self._mode)
