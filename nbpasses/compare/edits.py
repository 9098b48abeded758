"""The differences that remain once two outlines are paired, not yet put into words.

There are none only if the pairing is whole and keeps every label and every edge.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from nbpasses.compare.outline import INPUT, NODE, OUTPUT, SCOPE, WEIGHT, Link, Outline, Vertex
from nbpasses.compare.wording import type_text

_UNPAIRED = "unpaired"  # stands for an operand whose producer was removed or added


class Edit(NamedTuple):
    """One difference."""

    kind: str
    what: str
    old: Vertex | None
    new: Vertex | None
    about: tuple = ()  # an attribute's name, the slots that differ, or the numbers of copies
    reader: Vertex | None = None  # of a changed weight: the first, in the first model


class Edits:
    """Reads the differences off the mates of two outlines."""

    def __init__(self, a: Outline, b: Outline) -> None:
        self._a, self._b = a, b
        self.found: list[Edit] = []
        # Where a paired vertex reads from one that was removed or added: the reader and its slot.
        self.seams: list[tuple[Vertex, int]] = []
        self._equal: dict[tuple[Vertex, int], bool] = {}
        self._kept: dict[int, tuple[dict[Vertex, None], ...]] = defaultdict(lambda: ({}, {}))

        for x in a.vertices:
            if x.mate:
                self._compare(x, x.mate)
            elif _stands_alone(x):
                self.found.append(Edit("removed", _what(x), x, None))
        self.found += (Edit("added", _what(y), None, y) for y in b.vertices if _stands_alone(y))
        self.found += self._copies()
        self.found += self._unused_constants()

    def _compare(self, x: Vertex, y: Vertex) -> None:
        if x.role == SCOPE:
            for role in (INPUT, OUTPUT):
                if [port.mate for port in x.ports(role) if port.mate] != [
                    port for port in y.ports(role) if port.mate
                ]:
                    self.found.append(Edit("changed", f"{role} order", x, y, (role,)))
            return
        if x.role == NODE and x.operator != y.operator:
            self.found.append(Edit("changed", NODE, x, y))
            return
        if x.role == NODE and x.label != y.label:
            self.found += self._attributes(x, y)
            if _outputs(x) != _outputs(y):
                self.found.append(Edit("changed", NODE, x, y))
        elif x.role != NODE and x.home is self._a.main and _declared(x) != _declared(y):
            self.found.append(Edit("changed", x.role, x, y))
        self._operands(x, y)

    def _attributes(self, x: Vertex, y: Vertex) -> Iterator[Edit]:
        ours, theirs = self._a.contents, self._b.contents
        before, after = ours.settings(x.proto), theirs.settings(y.proto)
        for name in sorted(before.keys() | after.keys()):
            if before.get(name) == after.get(name):
                continue
            # The defaults may be what differs, between two opsets or two versions of a function.
            old, new = ours.attributes(x.proto).get(name), theirs.attributes(y.proto).get(name)
            if old is None or new is None or ours.key(old) != theirs.key(new):
                yield Edit("changed", "attribute", x, y, (name,))

    def _operands(self, x: Vertex, y: Vertex) -> None:
        before = [_token(operand, translate=True) for operand in x.operands]
        after = [_token(operand, translate=False) for operand in y.operands]
        weights, rewired, seams = [], [], []
        for slot, (old, new) in enumerate(zip_longest(x.operands, y.operands)):
            if old is None and new is None:
                continue
            if old and new and old[0].role == new[0].role == WEIGHT:
                if old[0].label == new[0].label:
                    self._keep(old[0], new[0])
                else:
                    weights.append((slot, old[0], new[0]))
            elif (old and before[slot] is _UNPAIRED) or (new and after[slot] is _UNPAIRED):
                seams.append((x, slot))
            elif not (old and new and (before[slot] == after[slot] or _renumbered(old, new))):
                rewired.append(slot)
        self.seams += seams
        if not weights and not rewired:
            return

        resized = len(before) != len(after)
        if resized and [t for t in before if t is not _UNPAIRED] == [
            t for t in after if t is not _UNPAIRED
        ]:
            return  # the others only closed the gap that a removed operand left, or made room
        shifted = resized and any(slot < min(len(before), len(after)) for slot in rewired)
        if shifted or Counter(before) == Counter(after):
            rewired, weights = sorted(rewired + [slot for slot, _, _ in weights]), []
        if rewired:
            self.found.append(Edit("rewired", x.role, x, y, tuple(rewired)))
        for _, old_weight, new_weight in weights:
            self._weight(old_weight, new_weight, x)

    def _weight(self, old: Vertex, new: Vertex, reader: Vertex) -> None:
        key = (old, new.label)
        if key not in self._equal:
            self._equal[key] = self._a.contents.computes_the_same(
                old.proto, self._b.contents, new.proto
            )
            if not self._equal[key]:
                self.found.append(Edit("changed", WEIGHT, old, new, reader=reader))
        if self._equal[key]:
            self._keep(old, new)

    def _keep(self, old: Vertex, new: Vertex) -> None:
        ours, theirs = self._kept[old.label]
        ours[old] = theirs[new] = None

    def _copies(self) -> Iterator[Edit]:
        """Equal constants that were merged, or one that was split."""
        for ours, theirs in self._kept.values():
            if len(ours) != len(theirs):
                old, new = next(iter(ours)), next(iter(theirs))
                yield Edit("changed", WEIGHT, old, new, (len(ours), len(theirs)))

    def _unused_constants(self) -> Iterator[Edit]:
        """A constant that is read comes and goes with its readers, so only the others count."""
        kept = {constant for sides in self._kept.values() for side in sides for constant in side}
        removed = _without_counterpart(self._a, self._b, kept)
        added = defaultdict(list)
        for new in reversed(_without_counterpart(self._b, self._a, kept)):
            added[tuple(new.proto.dims)].append(new)
        for old in removed:
            alike = added[tuple(old.proto.dims)]
            if not alike:
                yield Edit("removed", WEIGHT, old, None)
                continue
            new = alike.pop()
            if not self._a.contents.computes_the_same(old.proto, self._b.contents, new.proto):
                yield Edit("changed", WEIGHT, old, new)
        for rest in added.values():
            yield from (Edit("added", WEIGHT, None, new) for new in reversed(rest))


def _without_counterpart(ours: Outline, theirs: Outline, kept: set[Vertex]) -> list[Vertex]:
    spare = Counter(constant.label for constant in theirs.constants if constant not in kept)
    lone = []
    for constant in ours.constants:
        if not constant.users and constant.home and constant.home.mate:
            spare[constant.label] -= 1
            if spare[constant.label] < 0:
                lone.append(constant)
    return lone


def _stands_alone(vertex: Vertex) -> bool:
    """Whether a vertex has no mate, and did not just come or go with what holds it."""
    return not vertex.mate and (vertex.home is None or vertex.home.mate is not None)


def _what(vertex: Vertex) -> str:
    if vertex.role == SCOPE:
        return "subgraph" if vertex.home else "function"
    return vertex.role


def _token(operand: Link | None, *, translate: bool) -> Hashable:
    """An operand in terms that both models share."""
    if operand is None:
        return None
    source, port = operand
    if source.role == WEIGHT:
        return source.label
    if not source.mate:
        return _UNPAIRED
    return source.mate if translate else source, port


def _renumbered(old: Link, new: Link) -> bool:
    """Whether an operand only moved up or down because its producer lost or gained outputs."""
    (x, _), (y, _) = old, new
    return x.mate is y and x.role == NODE and len(x.proto.output) != len(y.proto.output)


def _outputs(node: Vertex) -> list[bool]:
    return [bool(name) for name in node.proto.output]


def _declared(port: Vertex) -> tuple[str, str]:
    return port.name, type_text(port.proto.type)
