"""What the picture of an edit holds: its neighbourhood before and after, cut down to size."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from nbpasses.engine.record import NodeSketch, Patch, ValueSketch
from nbpasses.views import labels
from nbpasses.views.words import count, tally

MOST_NODES = 12  # of one role on one side
ROOMY = 4  # edited nodes up to which each box has room for its name and a line a detail
SAMPLE = 5  # the nodes that stand for more than that
MOST_OTHERS = 3  # readers, rewired values and lone constants on one side
MOST_PORTS = 5  # inputs or outputs of one node


@dataclasses.dataclass(eq=False)
class Box:
    role: str  # "removed", "added", "changed", "rewired", "context", "port" or "note"
    title: str
    name: str = ""
    lines: Sequence[str] = ()
    stressed: Sequence[str] = ()  # the lines that differ on the other side
    scope: str = "main"
    outputs: Sequence[ValueSketch] = ()


class Arrow(NamedTuple):
    tail: Box
    head: Box
    value: ValueSketch
    role: str


class Side:
    """The boxes and arrows before or after an edit."""

    def __init__(self, patch: Patch, *, after: bool) -> None:
        self.boxes: list[Box] = []
        self.arrows: list[Arrow] = []
        self._role = "added" if after else "removed"
        self._makers: dict[str, list[Box]] = {}
        constants = patch.added_constants if after else patch.removed_constants
        self._constants = {value.name: value for value in constants}
        self._listed: set[str] = set()  # constants that are a line in their reader's box

        patch = _paired(patch)
        nodes = patch.added if after else patch.removed
        shown, pairs = _how_many(nodes), _how_many(patch.changed)
        self.crowded = shown + pairs > ROOMY
        edited = [(node, self._node(node, self._role)) for node in nodes[:shown]]
        for pair in patch.changed[:pairs]:
            edited.append((pair[after], self._node(pair[after], "changed", pair[not after])))
        around = (*(node for node, _ in edited), *patch.context)
        read = {value.name for node in around for value in node.inputs if value}
        moved = {(r.new if after else r.old).name: r.old.is_output for r in patch.rewired}
        read.update(moved)
        self._sum_up(nodes[shown:], self._role, read)
        self._sum_up([pair[after] for pair in patch.changed[pairs:]], "changed", read)
        for node, box in edited:
            self._feed(node, box)
        readers = self._rewire(patch, after)
        self._surround(patch, readers | {(node.scope, node.name) for node, _ in edited})
        lone = [value for value in constants if not self._shows(value)]
        room = 0 if self.boxes and len(lone) > 1 else MOST_OTHERS
        for value in lone[:room]:
            self._maker(value, "main")
        for node, box in edited:
            for value in node.outputs[:MOST_PORTS]:
                if value.is_output and not (after and moved.get(value.name)):
                    self._output(box, value, value.name, "context")

        if lone[room:] and shown == len(nodes):
            self._add(Box("note", f"{count(len(lone) - room, 'more constant')} {self._role}"))

    @property
    def depth(self) -> int:
        """The number of boxes on the longest path."""
        depths = dict.fromkeys(self.boxes, 1)
        for _ in range(MOST_NODES):
            for arrow in self.arrows:
                depths[arrow.head] = max(depths[arrow.head], depths[arrow.tail] + 1)
        return max(depths.values(), default=0)

    def _add(self, box: Box) -> Box:
        self.boxes.append(box)
        for value in box.outputs:
            self._makers.setdefault(value.name, []).append(box)
        return box

    def _shows(self, value: ValueSketch) -> bool:
        return value.name in self._makers or value.name in self._listed

    def _node(self, node: NodeSketch, role: str, twin: NodeSketch | None = None) -> Box:
        lines = _details(node)
        if twin is not None:
            for noun, own, other in (
                ("input", node.inputs, twin.inputs),
                ("output", node.outputs, twin.outputs),
            ):
                lines += [count(len(own), noun)] * (len(own) != len(other))
        same = set(lines if twin is None else _details(twin))
        stressed = [line for line in lines if line not in same]
        lines.sort(key=same.__contains__)
        return self._add(Box(role, node.op, node.name, lines, stressed, node.scope, node.outputs))

    def _feed(self, node: NodeSketch, box: Box) -> None:
        """Draw where the node's inputs come from."""
        outside = 0
        for value in filter(None, node.inputs):
            if value.name not in self._makers:
                if _is_stored(value):
                    self._listed.add(value.name)
                    continue
                outside += 1
                if outside > MOST_PORTS:
                    continue
            self._link(value, box, "context" if box.role == "changed" else box.role)
        if outside > MOST_PORTS:
            box.lines = [f"{outside - MOST_PORTS:,} more inputs", *box.lines]

    def _link(self, value: ValueSketch, head: Box, role: str) -> None:
        tail = self._maker(value, head.scope)
        if role == "context" and tail.role == self._role:
            role = tail.role
        # Twice is enough to show x * x; a Concat may read one value thousands of times.
        if sum(arrow.tail is tail and arrow.head is head for arrow in self.arrows) < 2:
            self.arrows.append(Arrow(tail, head, value, role))

    def _maker(self, value: ValueSketch, scope: str) -> Box:
        """The box that a value comes from. Sibling scopes may both use its name."""
        if makers := self._makers.get(value.name):
            return next((box for box in makers if box.scope == scope), makers[0])
        value = self._constants.get(value.name, value)  # a reader's sketch is from before the edit
        if value.tensor is not None and _is_stored(value):
            role = self._role if value.name in self._constants else "context"
            lines = dict.fromkeys((labels.type_of(value), labels.constant(value.tensor)))
            box = Box(role, "constant", value.name, list(lines))
        elif value.name in self._constants:
            box = Box(self._role, value.source, value.name)
        else:
            box = Box("port" if value.source == "input" else "context", value.source, value.name)
        # The record does not say where such a value lives: no deeper than anything drawn.
        box.scope = min([scope, *(other.scope for other in self.boxes)], key=len)
        box.outputs = [value]
        return self._add(box)

    def _output(self, tail: Box, value: ValueSketch, name: str, role: str) -> None:
        port = self._add(Box("port", "output", name, scope=tail.scope))
        self.arrows.append(Arrow(tail, port, value, role))

    def _rewire(self, patch: Patch, after: bool) -> set[tuple[str, str]]:
        """Draw the readers that moved from one value to another, and say which they are."""
        readers: dict[tuple[str, str], Box] = {}
        role = "rewired" if after else "removed"
        home = next((node.scope for node in patch.removed), "main")
        for rewire in patch.rewired[:MOST_OTHERS]:
            value = rewire.new if after else rewire.old
            shown = rewire.readers[:MOST_OTHERS]
            for node in shown:
                key = node.scope, node.name
                if key not in readers:
                    box = Box("rewired" if after else "context", node.op, node.name)
                    box.scope = node.scope
                    readers[key] = self._add(box)
                self._link(value, readers[key], role)
            if rewire.total > len(shown):
                noun = "more reader" if shown else "reader"
                more = Box("note", count(rewire.total - len(shown), noun), scope=home)
                self._link(value, self._add(more), role)
            if after and rewire.old.is_output:
                self._output(self._maker(value, home), value, rewire.old.name, role)
        if after and len(patch.rewired) > MOST_OTHERS:
            self._add(
                Box("note", f"{count(len(patch.rewired) - MOST_OTHERS, 'more value')} rewired")
            )
        return set(readers)

    def _surround(self, patch: Patch, drawn: set[tuple[str, str]]) -> None:
        """Draw a few untouched readers."""
        others = [node for node in patch.context if (node.scope, node.name) not in drawn]
        large = len(patch.removed) + len(patch.added) > ROOMY
        for node in others[: 1 if large else MOST_OTHERS]:
            read = [
                value
                for value in filter(None, node.inputs)
                if value.name in self._makers or value.name in self._constants
            ]
            if read:
                box = self._add(Box("context", node.op, node.name, scope=node.scope))
                for value in read[:MOST_PORTS]:
                    self._link(value, box, "context")

    def _sum_up(self, hidden: Sequence[NodeSketch], role: str, read: set[str]) -> None:
        """One box for the nodes that are not drawn, which feeds those that are."""
        if hidden:
            lines = tally((node.op for node in hidden), 3).split(", ")
            outputs = [value for node in hidden for value in node.outputs if value.name in read]
            self._add(
                Box("note", f"{len(hidden):,} more {role}", "", lines, (), hidden[0].scope, outputs)
            )


def _paired(patch: Patch) -> Patch:
    """To the eye, a node that gives way to one of its own name and operator has changed."""
    heirs = {(node.scope, node.name, node.op): node for node in patch.added}
    removed, changed = [], list(patch.changed)
    for node in patch.removed:
        if heir := heirs.pop((node.scope, node.name, node.op), None):
            changed.append((node, heir))
        else:
            removed.append(node)
    taken = {id(heir) for _, heir in changed}
    added = tuple(node for node in patch.added if id(node) not in taken)
    return patch._replace(removed=tuple(removed), added=added, changed=tuple(changed))


def _how_many(nodes: Sequence[object]) -> int:
    return len(nodes) if len(nodes) <= MOST_NODES else SAMPLE


def _is_stored(value: ValueSketch) -> bool:
    return value.tensor is not None and value.source in ("initializer", "Constant")


def _details(node: NodeSketch) -> list[str]:
    """A node's constant inputs, by position, and its attributes."""
    constants = [
        f"#{position} = {labels.constant(value.tensor)}"
        for position, value in enumerate(node.inputs[: 4 * MOST_PORTS])
        if value and value.tensor is not None and _is_stored(value)
    ]
    return constants + labels.attributes(node)
