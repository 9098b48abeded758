"""Gathers neighbouring differences into patches, which are sketched only when asked for."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir

from nbpasses.compare.edits import Edit
from nbpasses.compare.matching import Matching
from nbpasses.compare.outline import NODE, OUTPUT, WEIGHT, Link, Outline, Vertex, value_name
from nbpasses.engine.record import NodeSketch, Patch, Rewire, ValueSketch
from nbpasses.engine.run import collector_paused
from nbpasses.engine.sketch import Sketcher
from nbpasses.facts import Facts
from nbpasses.facts.graphs import bodies, subgraphs

_LARGEST = 24  # nodes in one patch; a larger stretch is cut up, so that no picture is a wall
_READERS = 3  # shown of one value


@dataclass
class _Group:
    edits: list[Edit] = field(default_factory=list)
    seams: list[tuple[Vertex, int]] = field(default_factory=list)


class Patches(Sequence[Patch]):
    """The patches of a matching. `places` holds the index of each edit's patch, if it has one."""

    def __init__(self, matching: Matching) -> None:
        self._a, self._b = _Sketches(matching.a), _Sketches(matching.b)
        self._groups: list[_Group] = []
        self._built: dict[int, Patch] = {}
        self.places: list[int | None] = []

        edits, seams = matching.edits.found, matching.edits.seams
        sites = list(map(_site, edits))
        stretches = _stretches([site for site in sites if site], seams)
        indices: dict[Vertex, int] = {}
        for edit, site in zip(edits, sites, strict=True):
            place = indices.setdefault(stretches[site][0], len(indices)) if site else None
            self.places.append(place)
            if place == len(self._groups):
                self._groups.append(_Group())
            if place is not None:
                self._groups[place].edits.append(edit)
        for seam in seams:
            if end := next((end for end in _loose_ends(*seam) if end in stretches), None):
                self._groups[indices[stretches[end][0]]].seams.append(seam)

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if index not in self._built:
            with collector_paused():
                self._built[index] = _Builder(self._a, self._b).patch(self._groups[index])
        return self._built[index]

    def structure(self, index: int) -> Hashable:
        """What patches share if they differ only in names, sizes and surroundings."""
        edits = self._groups[index].edits
        inside = {vertex for edit in edits for vertex in (edit.old, edit.new)}

        def wiring(vertex: Vertex | None) -> tuple[str, ...]:
            if vertex is None:
                return ()
            return vertex.op, *(source.op for source, _ in vertex.sources if source in inside)

        return tuple(sorted((e.kind, e.what, wiring(e.old), wiring(e.new)) for e in edits))


def _site(edit: Edit) -> Vertex | None:
    """Where an edit shows in a picture: in the first model, unless it is only in the second."""
    site = edit.reader or edit.old or edit.new
    assert site is not None
    if site.role == WEIGHT:
        dense = all(isinstance(c.proto, onnx.TensorProto) for c in (edit.old, edit.new) if c)
        return site if dense and not edit.about else None
    shown = site.role == NODE or (site.role == OUTPUT and edit.kind == "rewired")
    return site if shown else None


def _loose_ends(reader: Vertex, slot: int) -> list[Vertex]:
    """What a paired vertex read that was removed, and what it reads that was added."""
    operands = (reader.operand(slot), reader.mate and reader.mate.operand(slot))
    return [link[0] for link in operands if link and link[0].role != WEIGHT and not link[0].mate]


def _stretches(sites: list[Vertex], seams: list[tuple[Vertex, int]]) -> dict[Vertex, list[Vertex]]:
    """For each site, the sites that share its patch."""
    stretches = {site: [site] for site in sites}

    def join(x: Vertex, y: Vertex) -> None:
        ours, theirs = stretches.get(x), stretches.get(y)
        if ours and theirs and ours is not theirs and len(ours) + len(theirs) <= _LARGEST:
            ours += theirs
            stretches.update(dict.fromkeys(theirs, ours))

    # First what belongs together most: a replacement and the node that it replaces.
    for seam in seams:
        ends = _loose_ends(*seam)
        join(ends[0], ends[-1])
    for site in list(stretches):
        for source, _ in site.sources:
            # A changed node is listed under its vertex in the first model.
            join(source if source in stretches else source.mate or source, site)
    for reader, slot in seams:
        join(_loose_ends(reader, slot)[-1], reader)
    return stretches


class _Sketches:
    """Sketches of one model's vertices, from a working copy that is made on first use."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self._graphs: dict[Vertex, tuple[ir.Graph, list[ir.Node]]] = {}
        self._nodes: dict[Vertex, NodeSketch] = {}

    @functools.cached_property
    def contents(self) -> set[int]:
        return {constant.label for constant in self.outline.constants}

    @functools.cached_property
    def _model(self) -> ir.Model:
        return self.outline.snapshot.to_ir()

    @functools.cached_property
    def _sketcher(self) -> Sketcher:
        return Sketcher(Facts(self._model))

    @functools.cached_property
    def _roots(self) -> dict[Vertex, ir.Graph]:
        scopes = [self.outline.main, *self.outline.functions.values()]
        return dict(zip(scopes, bodies(self._model), strict=True))

    def node(self, vertex: Vertex) -> NodeSketch:
        if vertex not in self._nodes:
            sketch = self._sketcher.node(self._node(vertex))
            self._nodes[vertex] = sketch._replace(scope=vertex.scope)
        return self._nodes[vertex]

    def operand(self, reader: Vertex, slot: int) -> ValueSketch:
        if reader.role == OUTPUT:
            return self._sketcher.value(self._graph(reader.home)[0].outputs[reader.position])
        sketch = self.node(reader).inputs[slot]
        assert sketch is not None
        return sketch

    def unused(self, constant: Vertex) -> ValueSketch:
        tensor = self.outline.contents.tensor(constant.proto)
        shape = tuple(constant.proto.dims)
        return ValueSketch(constant.name, tensor.dtype, shape, tensor, "initializer", False)

    def _node(self, vertex: Vertex) -> ir.Node:
        return self._graph(vertex.home)[1][vertex.position]

    def _graph(self, scope: Vertex | None) -> tuple[ir.Graph, list[ir.Node]]:
        assert scope is not None
        if scope not in self._graphs:
            owner = scope.home
            graph = subgraphs(self._node(owner))[scope.position] if owner else self._roots[scope]
            self._graphs[scope] = graph, list(graph)
        return self._graphs[scope]


class _Builder:
    """Sketches one patch, with the values of the second model under their names in the first."""

    def __init__(self, a: _Sketches, b: _Sketches) -> None:
        self._a, self._b = a, b
        self._taken: set[str] = set()
        self._names: dict[object, str] = {}  # by link, or by the contents of a constant
        self._constants: tuple[dict[str, ValueSketch], ...] = ({}, {})

    def patch(self, group: _Group) -> Patch:
        removed, added, changed, moves = self._sort(group)
        before = {x: self._old_node(x) for x in (*removed, *changed)}
        olds = {ends: self._old(self._a.operand(*at[0]), ends[0]) for ends, at in moves.items()}
        for old, new in moves:
            # A replacement that took over the name of what it replaced is the same edge.
            if not old[0].mate and not new[0].mate and value_name(old) == value_name(new):
                self._names[_identity(new)] = value_name(old)

        rewired, context = [], []
        for ends, at in moves.items():
            reader, slot = at[0]
            assert reader.mate is not None
            new_value = self._new(self._b.operand(reader.mate, slot), ends[1])
            nodes = list(dict.fromkeys(reader for reader, _ in at if reader.role == NODE))
            shown = [reader for reader in nodes if reader not in changed][:_READERS]
            if new_value.name == olds[ends].name:
                context += shown
            elif shown or not nodes:
                sketches = tuple(map(self._a.node, shown))
                rewired.append(Rewire(olds[ends], new_value, sketches, len(nodes)))
        return Patch(
            removed=tuple(before[x] for x in removed),
            added=tuple(map(self._new_node, added)),
            changed=tuple((before[x], self._new_node(y)) for x, y in changed.items()),
            rewired=tuple(rewired),
            context=tuple(map(self._a.node, dict.fromkeys(context))),
            removed_constants=tuple(self._constants[0].values()),
            added_constants=tuple(self._constants[1].values()),
        )

    def _sort(
        self, group: _Group
    ) -> tuple[
        list[Vertex],
        list[Vertex],
        dict[Vertex, Vertex],
        dict[tuple[Link, Link], list[tuple[Vertex, int]]],
    ]:
        """The removed, added and changed nodes, and the readers that moved between two values."""
        removed: list[Vertex] = []
        added: list[Vertex] = []
        changed: dict[Vertex, Vertex] = {}
        slots = list(group.seams)
        for edit in group.edits:
            site = _site(edit)
            assert site is not None
            if site.role == WEIGHT:
                self._unused(edit)
            elif edit.kind == "rewired" and len(edit.about) == 1:
                slots.append((site, edit.about[0]))
            elif site.mate:
                changed[site] = site.mate
            else:
                (removed if edit.old else added).append(site)
        moves: dict[tuple[Link, Link], list[tuple[Vertex, int]]] = {}
        for x, slot in slots:
            assert x.mate is not None
            if (old := x.operand(slot)) and (new := x.mate.operand(slot)):
                moves.setdefault((old, new), []).append((x, slot))
            else:
                changed[x] = x.mate
        return removed, added, changed, moves

    def _unused(self, edit: Edit) -> None:
        if edit.old:
            self._old(self._a.unused(edit.old), (edit.old, 0))
        if edit.new:
            self._new(self._b.unused(edit.new), (edit.new, 0))

    def _old_node(self, x: Vertex) -> NodeSketch:
        sketch = self._a.node(x)
        for value, link in (*_inputs(sketch, x), *_outputs(sketch, x)):
            if value and link:
                self._old(value, link)
        return sketch

    def _new_node(self, y: Vertex) -> NodeSketch:
        sketch = self._b.node(y)
        return sketch._replace(
            inputs=tuple(
                value and link and self._new(value, link) for value, link in _inputs(sketch, y)
            ),
            outputs=tuple(self._new(value, link) for value, link in _outputs(sketch, y)),
        )

    def _old(self, value: ValueSketch, link: Link) -> ValueSketch:
        self._taken.add(value.name)
        if link[0].role == WEIGHT:
            self._names.setdefault(link[0].label, value.name)
            if link[0].label not in self._b.contents or not link[0].users:
                self._constants[0][value.name] = value
        return value

    def _new(self, value: ValueSketch, link: Link) -> ValueSketch:
        source, port = link
        if not value.name:
            return value
        name = self._names.get(_identity(link))
        if name is None:
            name = value_name((source.mate, port)) if source.mate else ""
            if not name:
                name = value.name
                while name in self._taken:
                    name += "'"
            self._taken.add(name)
            self._names[_identity(link)] = name
        value = value._replace(name=name)
        if source.role == WEIGHT and (source.label not in self._a.contents or not source.users):
            self._constants[1][name] = value
        return value


def _identity(link: Link) -> object:
    return link[0].label if link[0].role == WEIGHT else link


def _inputs(sketch: NodeSketch, node: Vertex) -> Iterator[tuple[ValueSketch | None, Link | None]]:
    return ((value, node.operand(slot)) for slot, value in enumerate(sketch.inputs))


def _outputs(sketch: NodeSketch, node: Vertex) -> Iterator[tuple[ValueSketch, Link]]:
    return ((value, (node, port)) for port, value in enumerate(sketch.outputs))
