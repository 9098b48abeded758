"""Finding a model's external data, and nothing outside the model's own folder."""

import os
import re
import stat
from pathlib import Path, PureWindowsPath

from nbpasses.errors import ModelError
from nbpasses.io.blobs import FileRange, SourceFile

_LFS_POINTER = b"version https://git-lfs"
_LONGEST_LFS_POINTER = 1024
_SHARED_BLOB = re.compile("[0-9a-f]{64}")


def open_source(path: Path, what: str) -> SourceFile:
    """A regular file with real content. `what` starts the sentence if it is not one."""
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise ModelError(f"{what} is {'a folder, ' if stat.S_ISDIR(mode) else ''}not a file.")
        source = SourceFile(path)
    except FileNotFoundError:
        raise ModelError(f"{what} does not exist.") from None
    except OSError as error:
        raise ModelError(f"{what} cannot be read: {error.strerror}.") from None
    if source.size <= _LONGEST_LFS_POINTER:
        with source.open() as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ModelError(
                    f"{what} is a Git LFS pointer; fetch the file with `git lfs pull`."
                )
    return source


def as_path(given: str | os.PathLike[str]) -> Path:
    """A path as a user types it."""
    if not isinstance(given, str | bytes | os.PathLike):
        raise ModelError(f"A file is named by a path, not by {type(given).__name__!r}.")
    if "\0" in (spelling := os.fsdecode(given)):
        raise ModelError(f"{spelling!r} is not a valid path.")
    return Path(os.path.expanduser(spelling))


def real_path(path: str | os.PathLike[str]) -> Path:
    """The absolute path without links. Unlike `Path.resolve`, it does not raise on a loop."""
    return Path(os.path.realpath(path))


class Folder:
    """The folder of a model, from which its external data may be read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = real_path(path)
        self._files: dict[str, SourceFile] = {}

    def find(self, tensor: str, location: str, offset: int, nbytes: int) -> FileRange:
        """The bytes of the tensor of this name."""
        if location not in self._files:
            self._files[location] = self._open(location)
        source = self._files[location]
        if offset < 0:
            raise ModelError(f"The tensor {tensor!r} has a negative offset in its external data.")
        if offset + nbytes > source.size:
            raise ModelError(
                f"The external data file {location!r} is too short: it has {source.size:,} bytes, "
                f"and the tensor {tensor!r} needs {offset + nbytes:,}."
            )
        return FileRange(source, offset, nbytes)

    def _open(self, location: str) -> SourceFile:
        what = f"The external data file {location!r}"
        if not location or "\0" in location:
            raise ModelError(f"{what} does not have a valid name.")
        # Judged by its spelling first: on Windows, looking up a network path already connects.
        spelling = PureWindowsPath(location)
        if spelling.anchor or ".." in spelling.parts:
            raise ModelError(f"{what} is not a relative path inside the model's folder.")
        path = real_path(self._path / location)
        if not path.is_relative_to(self._path) and not self._is_cached_blob(path):
            raise ModelError(f"{what} is a link that leads outside the model's folder.")
        source = open_source(path, what)
        if path.stat().st_nlink > 1:
            raise ModelError(
                f"{what} is a hard link, which may lead outside the model's folder; "
                "replace it with a copy."
            )
        source.settle()
        return source

    def _is_cached_blob(self, path: Path) -> bool:
        """Whether a link leads where the Hugging Face cache keeps this folder's files.

        It links CACHE/REPO/snapshots/REVISION/... to CACHE/REPO/blobs/HASH, which can in turn
        link to a file that repositories share, CACHE/blobs/HA/HASH.
        """
        repos = [folder.parent for folder in self._path.parents if folder.name == "snapshots"]
        stores = [repo / "blobs" for repo in repos]
        if _SHARED_BLOB.fullmatch(path.name):
            stores += [repo.parent / "blobs" / path.name[:2] for repo in repos]
        return path.parent in stores
