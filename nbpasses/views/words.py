"""Names, counts and sizes as every view spells them."""

from collections import Counter
from collections.abc import Iterable

LONGEST = 300  # characters of one name or sentence in a display that must stay bounded


def printable(text: str) -> str:
    """The text with control and invisible characters spelled out, as Python spells them."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def shorten(text: str, width: int = LONGEST, *, start: float = 1 / 3) -> str:
    """Printable text that fits the width, of which a share is its start and the rest its end."""
    text = printable(text)
    if len(text) <= width:
        return text
    head = int((width - 1) * start)
    return f"{text[:head]}…{text[len(text) + head + 1 - width :]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def signed(number: int) -> str:
    return f"{number:+,}" if number else "0"


def size(nbytes: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"


def tally(names: Iterable[str], most: int = 4) -> str:
    """The commonest names with their counts: "3 Gather, Shape"."""
    common = Counter(names).most_common()
    parts = [name if times == 1 else f"{times:,} {name}" for name, times in common[:most]]
    return ", ".join(parts + ["…"] * (len(common) > most))


def place(op: str, name: str, scope: str, width: int = LONGEST) -> str:
    """A node and, outside the main graph, where it is."""
    inside = f"in {shorten(scope, width)}" if scope not in ("main", "") else ""
    return " ".join(filter(None, (shorten(op, width), shorten(name, width), inside)))
