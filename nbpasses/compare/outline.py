"""A model as one flat graph of labelled vertices, in which internal names mean nothing.

It is read from the skeleton, which is quicker than a working copy and holds everything.
"""

from collections.abc import Iterable
from typing import Any

import onnx

from nbpasses.compare.contents import (
    Catalogue,
    Contents,
    constant_in,
    graphs_in,
    identifier,
)
from nbpasses.io import Snapshot
from nbpasses.io.protos import canonical

NODE, INPUT, OUTPUT, SCOPE, WEIGHT = "node", "input", "output", "scope", "weight"

# An edge is a number. One that carries data tells which output goes to which input. The others
# tie a scope to its inputs and outputs, to its nodes that nothing reads, and to its owner.
_PORT, _UNREAD, _BODY = -2, -3, -4
_SLOT = 1 << 32

Link = tuple["Vertex", int]


class Vertex:
    """A node, an input, an output, a constant, or a scope: a graph or a function."""

    __slots__ = (
        "context", "down", "heavy", "home", "kin", "label", "loose", "mate", "name", "op",
        "operands", "operator", "position", "proto", "role", "sources", "up", "users",
    )  # fmt: skip

    def __init__(self, role: str, name: str, home: "Vertex | None", proto: Any) -> None:
        self.role = role
        self.name = name
        self.home = home  # the scope that holds it; of a subgraph, the node that owns it
        self.proto = proto  # of a constant, its tensor
        self.position = 0  # among the nodes, inputs, outputs or subgraphs of its home
        self.op = ""
        self.operator = 0  # stands for the operator and the kind of scope that it is in
        self.label = 0  # the same, with attributes and constant operands; or a constant's contents
        self.kin = 0  # the label, with only the shape of a large weight in place of the constants
        self.heavy = False  # is or reads a constant that is large enough to identify it
        self.operands: list[Link | None] = []  # each a producer and which of its outputs
        self.sources: list[Link] = []  # each a vertex and an edge; constants are left out
        self.users: list[Link] = []
        # The rest is the matcher's.
        self.mate: Vertex | None = None
        self.up = self.down = 0  # hashes of all that is above it, and of all that is below it
        self.context = 0  # a hash of its neighbours that have a mate
        self.loose = 0  # how many have none

    @property
    def scope(self) -> str:
        """The name of the scope that this is, or is in."""
        return self.name if self.role == SCOPE or self.home is None else self.home.name

    def operand(self, slot: int) -> Link | None:
        return self.operands[slot] if slot < len(self.operands) else None

    def ports(self, role: str) -> list["Vertex"]:
        """The inputs or the outputs of a scope."""
        return [port for port, _ in self.sources if port.role == role]


def value_name(link: Link) -> str:
    """The name of a value, or nothing for an output that its node does not have."""
    source, port = link
    return "".join(source.proto.output[port : port + 1]) if source.role == NODE else source.name


def _spelled(parts: tuple[str, str, str]) -> str:
    return "::".join(filter(None, parts))


class Outline:
    """The vertices of a model. Labels are comparable between outlines of one catalogue."""

    def __init__(self, snapshot: Snapshot, catalogue: Catalogue) -> None:
        self.snapshot = snapshot
        self.model = model = snapshot.skeleton
        self.contents = Contents(snapshot, catalogue)
        self.vertices: list[Vertex] = []  # each after its sources
        self.constants: list[Vertex] = []
        self.functions: dict[tuple[str, str, str], Vertex] = {}
        self._number = catalogue.number
        self._labels: dict[tuple[object, ...], tuple[str, int, int]] = {}

        self.main = Vertex(SCOPE, "main", None, model.graph)
        self._read_scope(self.main, "main", [])
        for function in model.functions:
            key = identifier(function.domain, function.name, function.overload)
            self.functions[key] = scope = Vertex(SCOPE, _spelled(key), None, function)
            self._read_scope(scope, key, [])

    def _read_scope(self, scope: Vertex, kind: object, outer: list[dict[str, Link]]) -> None:
        scope.operator = scope.label = self._number((SCOPE, kind))
        body = scope.proto
        visible = [{}, *outer]
        names = visible[0]
        inputs = list(body.input)
        if isinstance(body, onnx.GraphProto):
            for tensor in body.initializer:
                names[tensor.name] = self._constant(tensor.name, scope, tensor)
            for sparse in body.sparse_initializer:
                names[sparse.values.name] = self._constant(sparse.values.name, scope, sparse)
            if (
                scope is self.main and self.model.ir_version < 4
            ):  # it had to list every initializer as an input
                inputs = [info for info in inputs if info.name not in names]

        ports = self._ports(INPUT, scope, inputs, [names])
        names.update((port.name, (port, 0)) for port in ports)
        nodes = [self._read_node(node, i, scope, visible) for i, node in enumerate(body.node)]
        ports += self._ports(OUTPUT, scope, list(body.output), visible)

        scope.sources = [(port, _PORT) for port in ports]
        scope.sources += [(node, _UNREAD) for node in nodes if node and not node.users]
        self._add(scope)

    def _ports(
        self, role: str, scope: Vertex, infos: list[Any], visible: list[dict[str, Link]]
    ) -> list[Vertex]:
        """Inputs or outputs. The operand of an input is its default, if it has one."""
        ports = []
        for position, info in enumerate(infos):
            port = Vertex(role, info if isinstance(info, str) else info.name, scope, info)
            port.position = position
            port.operator = self._number((role, scope.operator))
            place = port.name if scope is self.main else (position, len(infos))
            self._connect(port, self._number((port.operator, place)), [port.name], visible)
            ports.append(port)
            self._add(port)
        return ports

    def _read_node(
        self, node: onnx.NodeProto, position: int, scope: Vertex, visible: list[dict[str, Link]]
    ) -> Vertex | None:
        op_type, domain, outputs = node.op_type, canonical(node.domain), node.output[:]
        attributes = node.attribute[:]
        if op_type == "Constant" and not domain and len(attributes) == len(outputs) == 1:
            tensor = constant_in(attributes[0])
            if tensor is not None:
                visible[0][outputs[0]] = self._constant(outputs[0], scope, tensor)
                return None

        vertex = Vertex(NODE, node.name or next(filter(None, outputs), ""), scope, node)
        vertex.position = position
        spelling: list[object] = [scope.operator, op_type, domain, node.overload]
        spelling.append(tuple(map(bool, outputs)))
        bodies = []
        for attribute in attributes:
            graphs = graphs_in(attribute)
            bodies += graphs
            spelling.append(
                (attribute.name, len(graphs)) if graphs else attribute.SerializeToString()
            )
        key = tuple(spelling)
        if key not in self._labels:
            op = _spelled(identifier(domain, op_type, node.overload))
            operator = self._number((scope.operator, domain, op_type, node.overload))
            settings = frozenset(self.contents.settings(node).items())
            self._labels[key] = op, operator, self._number((operator, spelling[4], settings))
        vertex.op, vertex.operator, label = self._labels[key]

        inputs = node.input[:]
        while inputs and not inputs[-1]:
            inputs.pop()
        self._connect(vertex, label, inputs, visible)
        for index, (name, graph) in enumerate(bodies):
            body = Vertex(SCOPE, f"{scope.name}/{vertex.name}.{name}", vertex, graph)
            body.op, body.position = name, index
            self._read_scope(body, (vertex.operator, name), visible)
            vertex.sources.append((body, _BODY))
        names = visible[0]
        for port, name in enumerate(outputs):
            if name:
                names[name] = (vertex, port)
        self._add(vertex)
        return vertex

    def _connect(
        self, vertex: Vertex, label: int, inputs: Iterable[str], visible: list[dict[str, Link]]
    ) -> None:
        constants, weight = [], None
        for slot, name in enumerate(inputs):
            for names in visible:
                if operand := names.get(name):
                    break
            vertex.operands.append(operand)
            if operand is None:
                continue
            source, port = operand
            if source.role == WEIGHT:
                constants.append((slot, source.label))
                weight = weight or (source if source.heavy else None)
                source.users.append((vertex, slot))
            else:
                vertex.sources.append((source, slot * _SLOT + port))
        vertex.label = self._number((label, *constants)) if constants else label
        vertex.heavy = weight is not None
        vertex.kin = self._number((label, "kin", *weight.proto.dims)) if weight else vertex.label

    def _constant(self, name: str, scope: Vertex, tensor: Any) -> Link:
        constant = Vertex(WEIGHT, name, scope, tensor)
        constant.label, constant.heavy = self.contents.identify(tensor)
        self.constants.append(constant)
        return constant, 0

    def _add(self, vertex: Vertex) -> None:
        for source, edge in vertex.sources:
            source.users.append((vertex, edge))
        self.vertices.append(vertex)
