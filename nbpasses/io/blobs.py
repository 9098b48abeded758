"""Where a tensor's bytes are: in memory or in a range of a file. Nothing here knows ONNX.

Files are read and never mapped, since reading a mapped file that a re-export has truncated kills
the process. None stays open between calls, since Windows cannot replace an open file.
"""

import contextlib
import functools
import io
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nbpasses.errors import SourceChangedError

Bytes = bytes | memoryview

CHUNK = 1 << 18  # small enough to stay in the processor's cache between a read and a write
# Random, so that no model can spell a key. The checker takes "#" for data that is in memory.
KEY_PREFIX = f"#{os.urandom(8).hex()}-"
_SAMPLE = 64
_CLOCK_TICK = 0.02

_serial = itertools.count()


class Blob:
    """Immutable bytes that are fetched when asked for. Its key is never that of another blob."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes

    @functools.cached_property
    def key(self) -> str:
        return f"{KEY_PREFIX}{next(_serial)}"

    def __deepcopy__(self, memo: object) -> "Blob":
        return self

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle holds the bytes themselves, so that it outlives the source."""
        return Memory, (bytes(self.read()),)

    def read(self) -> Bytes:
        raise NotImplementedError

    def chunks(self) -> Iterator[Bytes]:
        """The bytes in pieces of `CHUNK`. A piece is valid only until the next is asked for."""
        data = memoryview(self.read())
        return (data[start : start + CHUNK] for start in range(0, self.nbytes, CHUNK))

    def sample(self) -> bytes:
        """A few bytes from the start, the middle and the end of a large blob."""
        data = self.read()
        return b"".join(data[start : start + _SAMPLE] for start in self._sample_starts())

    def _sample_starts(self) -> tuple[int, ...]:
        return 0, self.nbytes // 2, self.nbytes - _SAMPLE


class Memory(Blob):
    """Bytes that nobody else can change."""

    def __init__(self, data: Bytes) -> None:
        self.nbytes = len(data)
        self._data = data

    def read(self) -> Bytes:
        return self._data


class SourceFile:
    """A file as it was when first seen. Reading it after it has changed is an error."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
        self.size = status.st_size
        self._stamp = _stamp(status)
        self._settled = status.st_mtime + _CLOCK_TICK

    def settle(self) -> None:
        """Wait out the clock tick of the last write, in which another would leave no trace."""
        if 0 < (remaining := self._settled - time.time()) <= _CLOCK_TICK:
            time.sleep(remaining)

    @contextlib.contextmanager
    def open(self) -> Iterator[io.FileIO]:
        """The open file. What was read can be trusted once the block has ended."""
        try:
            file = io.FileIO(self.path)
        except OSError as error:
            raise self._changed(f"can no longer be read ({error.strerror})") from None
        with file:
            self._check(file)
            yield file
            self._check(file)

    def fill(self, file: io.FileIO, offset: int, buffer: memoryview) -> memoryview:
        """Fill `buffer` from `offset` on. One read stops at 2 GB on some systems."""
        file.seek(offset)
        rest = buffer
        while rest:
            if not (count := file.readinto(rest)):
                raise self._changed()
            rest = rest[count:]
        return buffer

    def _check(self, file: io.FileIO) -> None:
        if _stamp(os.fstat(file.fileno())) != self._stamp:
            raise self._changed()

    def _changed(self, how: str = "has changed since it was read") -> SourceChangedError:
        return SourceChangedError(f"{str(self.path)!r} {how}, so run optimize again.")


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class FileRange(Blob):
    """A range of a file."""

    def __init__(self, source: SourceFile, offset: int, nbytes: int) -> None:
        self.nbytes = nbytes
        self._source = source
        self._offset = offset
        self._sample: bytes | None = None

    def read(self) -> Bytes:
        with self._source.open() as file:
            return self._source.fill(file, self._offset, _buffer(self.nbytes)).toreadonly()

    def chunks(self) -> Iterator[Bytes]:
        buffer = _buffer(min(CHUNK, self.nbytes))
        with self._source.open() as file:
            for start in range(0, self.nbytes, CHUNK):
                yield self._source.fill(file, self._offset + start, buffer[: self.nbytes - start])

    def sample(self) -> bytes:
        if self._sample is None:
            with self._source.open() as file:
                parts = [
                    self._source.fill(file, self._offset + start, memoryview(bytearray(_SAMPLE)))
                    for start in self._sample_starts()
                ]
            self._sample = b"".join(parts)
        return self._sample


def _buffer(nbytes: int) -> memoryview:
    # Unlike a bytearray, it is not filled with zeros first.
    return np.empty(nbytes, np.uint8).data
