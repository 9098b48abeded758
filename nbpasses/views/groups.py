"""Hundreds of changes as a few kinds, the largest saving first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from nbpasses.engine.record import Change, Kept, NodeSketch, Patch
from nbpasses.views.words import count, signed, size

T = TypeVar("T")

SMALL_MODEL = 50  # nodes


class Group(NamedTuple):
    """Edits with the same structure. The first stands for them all."""

    title: str
    patch: Patch
    times: int = 1
    caption: str = ""


class Offer(NamedTuple):
    """An option that would let kept nodes go."""

    option: str
    saves: int
    places: int

    @property
    def promise(self) -> str:
        places = count(self.places, "place")
        if self.saves > 0:
            return f"would save about {count(self.saves, 'node')} in {places}"
        return f"would allow a change in {places}"


def collect(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items that share a key, in order of first appearance."""
    groups: defaultdict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def saving(changes: Iterable[Change]) -> tuple[int, int]:
    """The nodes and the bytes that these changes save."""
    nodes = nbytes = 0
    for change in changes:
        nodes += change.removed - change.added
        nbytes += change.bytes_saved
    return nodes, nbytes


def effect(changes: Iterable[Change]) -> str:
    """What the changes do to the model's size: "-3 nodes", or bytes where no node goes."""
    nodes, nbytes = saving(changes)
    if nbytes and not nodes:
        return f"{'-' if nbytes > 0 else '+'}{size(abs(nbytes))}"
    return node_change(-nodes)


def node_change(nodes: int) -> str:
    return f"{signed(nodes)} node{'' if abs(nodes) == 1 else 's'}"


def by_rule(changes: Iterable[Change]) -> list[list[Change]]:
    return sorted(collect(changes, lambda change: change.rule), key=saving, reverse=True)


def by_reason(kept: Iterable[Kept]) -> list[list[Kept]]:
    groups = collect(kept, lambda row: (row.rule, row.reason))
    return sorted(groups, key=lambda rows: (sum(r.saves for r in rows), len(rows)), reverse=True)


def by_structure(changes: Iterable[Change]) -> list[Group]:
    """One group for each shape of edit that a rule made, if there is something to draw."""
    alike = collect(changes, lambda c: c.id if c.models else (c.rule, structure(c.patch)))
    found = (
        Group(same[0].rule, patch_of(same[0]), len(same), effect(same))
        for same in sorted(alike, key=saving, reverse=True)
    )
    return [group for group in found if any(group.patch)]


def patch_of(change: Change) -> Patch:
    """A whole-model step records no patch, so on a small model one is made from its diff."""
    if change.models is None or max(model.node_count for model in change.models) > SMALL_MODEL:
        return change.patch
    from nbpasses.compare.diff import of_change

    fields: Iterable[Any] = zip(*of_change(change).patches, strict=True)
    return Patch._make([sum(parts, ()) for parts in fields] or Patch())


def structure(patch: Patch) -> Hashable:
    """What two edits share if they differ only in names, sizes and surroundings."""
    before, after = zip(*patch.changed, strict=True) if patch.changed else ((), ())
    return (
        *map(_wiring, (patch.removed, patch.added, before, after)),
        bool(patch.rewired),
        bool(patch.removed_constants) and not patch.removed,
        bool(patch.added_constants),
    )


def _wiring(nodes: Sequence[NodeSketch]) -> Hashable:
    if len(nodes) < 2:
        return nodes[0].op if nodes else None
    made = {value.name: node.op for node in nodes for value in node.outputs}
    feeds = (
        (node.op, *(made[v.name] for v in node.inputs if v and v.name in made)) for node in nodes
    )
    return tuple(sorted(feeds))


def offers(kept: Iterable[Kept], most: int = 3) -> list[Offer]:
    """The options that would save most."""
    found = []
    asked = collect((row for row in kept if row.option), lambda row: row.option)
    for ladder in collect(asked, lambda rows: _limit(rows[0].option)[0]):
        best: dict[tuple[str, str], int] = {}  # two rules that want one node cannot both have it
        saves = 0
        for rows in sorted(ladder, key=lambda rows: _limit(rows[0].option)):
            for row in rows:
                held = best.get((row.scope, row.node), 0)
                best[row.scope, row.node] = max(held, row.saves)
                saves += max(0, row.saves - held)
            found.append(Offer(rows[0].option, saves, len(best)))
    return sorted(found, key=lambda offer: (offer.saves, offer.places), reverse=True)[:most]


def _limit(option: str) -> tuple[str, int]:
    """A numbered option gives all that a lower number gives: opset=20 includes opset=17."""
    keyword, _, number = option.partition("=")
    return (keyword, int(number)) if number.isdecimal() else (option, 0)
