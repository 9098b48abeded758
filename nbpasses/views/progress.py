"""A progress bar for long work. Short work shows nothing and imports nothing."""

import contextlib
import contextvars
import html
import io
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from nbpasses.views.words import shorten

QUIET_SECONDS = 1.0
_TICK_SECONDS = 0.5
_FORMAT = "{desc} {percentage:3.0f}%|{bar:24}| {n:,}/{total:,}"


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a `(done, total)` callback that draws a bar, and erase the bar afterwards."""
    due = time.monotonic() + QUIET_SECONDS
    bar: Any = None

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if total <= 0 or time.monotonic() < due:
            return
        if bar is None:
            bar = _open(label, _FORMAT, done, total)
        bar.total = max(total, done)  # a worklist grows as it is worked
        bar.update(done - bar.n)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


@contextlib.contextmanager
def waiting(label: str) -> Iterator[None]:
    """Show a running clock during work whose length is not known, and erase it afterwards."""
    finished = threading.Event()

    def tick() -> None:
        if not finished.wait(QUIET_SECONDS):
            with _open(label, "{desc} {elapsed}", 0, 0) as clock:
                while not finished.wait(_TICK_SECONDS):
                    clock.refresh()

    # A kernel knows from the context which cell a display belongs to.
    ticker = threading.Thread(target=contextvars.copy_context().run, args=(tick,), daemon=True)
    ticker.start()
    try:
        yield
    finally:
        finished.set()
        ticker.join()


def _open(label: str, form: str, done: int, total: int) -> Any:
    from tqdm import tqdm

    in_kernel = type(sys.stderr).__module__.startswith("ipykernel")
    return tqdm(
        desc=shorten(label, 40),
        initial=done,
        total=max(total, done),
        file=_LineInCell() if in_kernel else sys.stderr,
        leave=False,
        miniters=0,
        bar_format=form,
        disable=False if in_kernel else None,  # None: only on a terminal, never into a log
    )


class _LineInCell(io.TextIOBase):
    """One line that is redrawn. On standard error, even an erased line stays as a red stripe."""

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/html": ""}, raw=True, display_id=True)

    def write(self, text: str) -> int:
        line = html.escape(text.strip())
        if text.strip("\r"):
            self._handle.update({"text/html": line and f"<pre>{line}</pre>"}, raw=True)
        return len(text)
