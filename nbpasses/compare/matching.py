"""Which parts of one model correspond to which parts of another."""

from itertools import zip_longest
from typing import NamedTuple

from nbpasses.compare.contents import Catalogue
from nbpasses.compare.edits import Edits
from nbpasses.compare.matcher import STRATEGIES, Matcher
from nbpasses.compare.outline import NODE, Link, Outline, value_name
from nbpasses.io import Snapshot

_CLOSE = 2  # vertices more or fewer; between such models, several rows may be one edit seen badly


class Matching(NamedTuple):
    """Two outlines whose vertices know their mates, and what still differs."""

    a: Outline
    b: Outline
    edits: Edits


def match(first: Snapshot, second: Snapshot) -> Matching:
    """Pair two models by structure, in the way that leaves the fewest differences."""
    catalogue = Catalogue()
    a, b = Outline(first, catalogue), Outline(second, catalogue)
    vertices = a.vertices + b.vertices
    close = abs(len(a.vertices) - len(b.vertices)) <= _CLOSE
    attempts = []
    for strategy in STRATEGIES:
        Matcher(a, b).run(strategy)
        edits = Edits(a, b)
        attempts.append((edits, [vertex.mate for vertex in vertices]))
        if len(edits.found) <= 1 or not close:
            break
    edits, mates = min(attempts, key=lambda attempt: len(attempt[0].found))
    for vertex, mate in zip(vertices, mates, strict=True):
        vertex.mate = mate
    return Matching(a, b, edits)


def matched_values(a: Snapshot, b: Snapshot) -> list[tuple[str, str]]:
    """The names of the main graphs' node outputs that correspond, in the first model's order.

    These are the outputs of nodes that stayed as they were, and the values that take each other's
    place as an operand. So a Conv that took in a BatchNormalization corresponds to the latter.
    """
    outline = match(a, b).a
    pairs: dict[Link, Link] = {}
    for x in outline.vertices:
        y = x.mate
        if not y:
            continue
        same = x.label == y.label
        if same and x.role == NODE:
            pairs.update(((x, port), (y, port)) for port, _ in enumerate(x.proto.output))
        for old, new in zip_longest(x.operands, y.operands):
            if not old or not new or not old[0].role == new[0].role == NODE:
                continue
            former = new[0].mate
            untouched = former is not None and former.label == new[0].label
            if former is old[0] or (same and not old[0].mate and not untouched):
                pairs.setdefault(old, new)

    names = []
    for x in outline.vertices:
        if x.role == NODE and x.home is outline.main:
            for port, name in enumerate(x.proto.output):
                if name and (other := pairs.get((x, port))) and other[0].home is outline.main.mate:
                    names.append((name, value_name(other)))
    return names
