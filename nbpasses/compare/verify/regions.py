"""Find where two graphs differ.

A node that is the same in both, and reads the same values, needs no check. What is left falls into
regions. Each ends in a value that both models compute, and that later nodes may take as the same.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import onnx

from nbpasses.compare.verify.model import FLOATS, NUMPY_TYPES, Model, subgraphs, walk
from nbpasses.io import same_bytes

_FEW = 8  # the most sources that are tracked for a region


class Region(NamedTuple):
    """The nodes behind one value, as far back as the values that both models share."""

    name: str  # in the first model
    twin: str  # in the second
    ops: frozenset[str]  # in the first model
    depth: int  # the nodes on its longest path
    half: bool  # it computes in 16 bits
    marked: bool  # it holds a marked value, in either model
    sources: frozenset[str] | None  # the data that it reads, if the same in both models


class _Trace(NamedTuple):
    ops: frozenset[str] = frozenset()
    depth: int = 0
    half: bool = False
    marked: bool = False
    sources: frozenset[str] | None = frozenset()


class Alignment:
    """The regions of `a` and `b`, given `pairs` from names in `b` to names in `a`."""

    def __init__(self, a: Model, b: Model, pairs: Mapping[str, str]) -> None:
        self.a, self.b = a, b
        self._same = {name: name for name in b.inputs if self._same_input(name)}
        self._ends: dict[str, str] = {}
        self.changed: list[onnx.NodeProto] = []  # in `b`
        self.pairs = pairs = {**pairs, **{name: name for name in b.outputs}}
        for at, node in enumerate(b.nodes):
            paired = [name for name in node.output if pairs.get(name) in a.producers]
            other = a.nodes[a.producers[pairs[paired[0]]]] if paired else None
            if other is not None and self._same_node(other, node, b.reads[at]):
                self._same |= {y: x for x, y in zip(other.output, node.output, strict=False) if x}
                continue
            self.changed.append(node)
            for name in paired:
                if pairs[name] in a.computed and a.dtype(pairs[name]) in FLOATS & {b.dtype(name)}:
                    self._same[name] = self._ends[name] = pairs[name]
        for name in b.outputs:
            if not self._same_value(name, name):
                self._ends[name] = name
        # The values that regions are fed, from their names in `b` to those in `a`.
        self.shared = {
            twin: name
            for twin, name in self._same.items()
            if name in a.computed and a.dtype(name) in NUMPY_TYPES & {b.dtype(twin)}
            if name in a.needed and twin in b.needed  # a dead twin would cut a region short
        }

    def regions(self, marks: set[str]) -> list[Region]:
        """The regions in the order of the second model."""
        own = {name: name for name in self.shared.values()}
        first = _trace(self.a, self._ends.values(), own, marks)
        second = _trace(self.b, self._ends, self.shared, marks)
        found = []
        for twin in sorted(self._ends, key=lambda name: self.b.producers.get(name, -1)):
            name = self._ends[twin]
            x, y = first.get(name, _Trace()), second.get(twin, _Trace())
            sources = x.sources if x.sources == y.sources else None
            marked = x.marked or y.marked
            found.append(Region(name, twin, x.ops, x.depth, x.half, marked, sources))
        return found

    def _same_input(self, name: str) -> bool:
        first, second = self.a.defaults.get(name), self.b.defaults.get(name)
        if first is None or second is None:
            return name in self.a.inputs and first is second
        return same_bytes(self.a.tensor(first), self.b.tensor(second))

    def _same_value(self, name: str, twin: str) -> bool:
        if name in self.a.constants and twin in self.b.constants:
            first, second = self.a.constants[name], self.b.constants[twin]
            return same_bytes(self.a.tensor(first), self.b.tensor(second))
        return self._same.get(twin) == name if twin else not name

    def _same_node(self, first: onnx.NodeProto, second: onnx.NodeProto, reads: list[str]) -> bool:
        if not same_operation(first, second) or len(first.output) != len(second.output):
            return False
        if self._version(self.a, first) != self._version(self.b, second):
            return False
        inner = list(walk(*subgraphs(first)))
        calls = any((node.domain, node.op_type) in self._functions for node in (first, *inner))
        if (calls and not self._same_functions) or _stores_outside([first, *inner]):
            return False
        captured = reads[sum(map(bool, second.input)) :]
        pairs = (*zip(first.input, second.input, strict=True), *((x, x) for x in captured))
        return all(self._same_value(*pair) for pair in pairs)

    def _version(self, model: Model, node: onnx.NodeProto) -> object:
        opsets = {entry.domain: entry.version for entry in model.proto.opset_import}
        nodes = (node, *walk(*subgraphs(node)))
        return [_since(n.domain, n.op_type, opsets.get(n.domain, 1)) for n in nodes]

    @functools.cached_property
    def _functions(self) -> set[tuple[str, str]]:
        return {(f.domain, f.name) for f in (*self.a.proto.functions, *self.b.proto.functions)}

    @functools.cached_property
    def _same_functions(self) -> bool:
        first, second = self.a.proto.functions, self.b.proto.functions
        return list(first) == list(second) and not _stores_outside(walk(*first))


@functools.cache
def _since(domain: str, op: str, version: int) -> int:
    if onnx.defs.has(op, version, domain):
        return onnx.defs.get_schema(op, version, domain).since_version
    return version


def _stores_outside(nodes: Iterable[onnx.NodeProto]) -> bool:
    """Whether equal protos could hide different weights."""
    attributes = [attribute for node in nodes for attribute in node.attribute]
    return any(t.external_data for a in attributes for t in (a.t, *a.tensors, *a.g.initializer))


def same_operation(first: onnx.NodeProto, second: onnx.NodeProto) -> bool:
    def spelled(node: onnx.NodeProto) -> object:
        return node.domain, node.op_type, node.overload, len(node.input)

    def attributes(node: onnx.NodeProto) -> list[bytes]:
        return sorted(attribute.SerializeToString() for attribute in node.attribute)

    return spelled(first) == spelled(second) and attributes(first) == attributes(second)


def _trace(
    model: Model, ends: Iterable[str], shared: Mapping[str, str], marked: set[str]
) -> dict[str, _Trace]:
    """For each value inside a region, a summary of all that lies behind it there."""
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    traces: dict[str, _Trace] = {}
    for at in model.upstream(ends, set(shared))[0]:
        node, reads = model.nodes[at], model.reads[at]
        nodes = [node, *walk(*subgraphs(node))]
        names = [name for inner in nodes for name in (*inner.input, *inner.output)]
        parts = [traces[name] for name in reads if name in traces and name not in shared]
        data = {shared[name] for name in reads if name in shared and name in model.varying}
        if node.output[0] not in model.varying:
            sources: frozenset[str] | None = frozenset()
        elif any(part.sources is None for part in parts):
            sources = None
        else:
            sources = frozenset(data.union(*(part.sources or () for part in parts)))
        trace = _Trace(
            frozenset(inner.op_type for inner in nodes).union(*(part.ops for part in parts)),
            len(nodes) + max((part.depth for part in parts), default=0),
            any(part.half for part in parts) or any(model.dtype(name) in halves for name in names),
            any(part.marked for part in parts)
            or any(name in marked and (name not in shared or name not in reads) for name in names),
            sources if sources is None or len(sources) <= _FEW else None,
        )
        traces |= dict.fromkeys(node.output, trace)
    return traces
