"""Transposes that cancel across a region of operators that can work in any order of the axes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Outcome, Replace, op
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.engine.rule import Family
from nbpasses.facts import dims, operators, parameters
from nbpasses.facts.fact import computed
from nbpasses.facts.graphs import attribute, is_op, is_used, operand, operands, producer, uses
from nbpasses.rules.chains.links import PLAIN
from nbpasses.rules.chains.transposes import transposed
from nbpasses.rules.elements import MOST_ELEMENTS, fill

family = Family("regions", __doc__)

_MOST_NODES = 48
_MOST_READERS = 16
_WITH_AXIS = {"Concat": None, "LogSoftmax": -1, "Softmax": -1, "Split": 0}  # and its default
_ON_FIRST_INPUT = operators.REDUCTIONS | {"Clip", "Pad", "Slice", "Split"}
_MOVABLE = (operators.UNARY | operators.BROADCASTING | _ON_FIRST_INPUT | {*_WITH_AXIS}) - {
    "ReduceProd"
}
# Back ends compute the others with one formula in a vector and another at its tail, or sum in the
# order of memory, so that the last bit depends on an element's place.
_SAME_ANYWHERE = operators.COMPARISONS | operators.names(
    "Abs Add And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Clip Concat Div "
    "Floor IsInf IsNaN LeakyRelu LogSoftmax Max Min Mod Mul Neg Not Or Pad Reciprocal Relu Round "
    "Sign Slice Softmax Split Sqrt Sub Sum Xor"
)
_SAME_IN_FLOAT = ("Erf", "HardSigmoid", "Sigmoid", "Tanh")


def _data(node: ir.Node) -> list[ir.Value]:
    return operands(node)[: 1 if node.op_type in _ON_FIRST_INPUT else None]


def _is_exact(node: ir.Node, facts: Context) -> bool:
    if node.op_type == "Pow":
        return bool(fill(node.inputs[1], facts) == 2 and facts.rank(node.inputs[1]) == 0)
    in_float = node.op_type in _SAME_IN_FLOAT and facts.dtype(node.inputs[0]) is ir.DataType.FLOAT
    return in_float or node.op_type in _SAME_ANYWHERE


class _Region:
    """Connected nodes that would compute `transpose(value, perm)` in place of each value."""

    def __init__(self, root: ir.Node, perm: list[int], facts: Context, *, exact: bool) -> None:
        self.graph, self.perm, self.facts, self.exact = root.graph, perm, facts, exact
        self.place = [perm.index(axis) for axis in range(len(perm))]  # where each axis goes
        self.nodes: dict[ir.Node, dict[str, Any]] = {}  # each with the parameters that change

    def _parameters(self, node: ir.Node) -> dict[str, Any] | None:
        facts, place, kind = self.facts, self.place, node.op_type
        if kind in _WITH_AXIS:
            flattens = kind.endswith("Softmax") and (node.version or 0) < 13
            return None if flattens else {"axis": place[attribute(node, "axis", _WITH_AXIS[kind])]}
        if kind in operators.REDUCTIONS:
            axes = parameters.axes(node, facts)
            return {"axes": sorted(place[axis] for axis in axes)} if axes else None
        if kind == "Slice":
            cuts = parameters.cuts(node, facts)
            wide = all(facts.dtype(value) is ir.DataType.INT64 for value in operands(node)[1:])
            return {"axes": [place[axis] for axis in cuts]} if cuts and wide else None
        if kind == "Pad":
            pads = parameters.pads(node, facts)
            if not pads or len(node.inputs) > 3 or not all(map(dims.is_static, pads)):
                return None
            return {"pads": [pads[axis][side] for side in (0, 1) for axis in self.perm]}
        return {}

    def _admit(self, node: ir.Node | None) -> bool:
        if node is None or node.op_type not in _MOVABLE or node.version is None:
            return False
        facts, rank = self.facts, len(self.perm)
        if node in self.nodes or node.graph is not self.graph or node in facts.pins:
            return False
        if facts.rank(node.outputs[0]) != rank or (self.exact and not _is_exact(node, facts)):
            return False
        for value in _data(node):
            tensor = facts.tensor(value)
            if tensor is None and facts.rank(value) not in (0, rank):
                return False
            if facts.dtype(value) not in PLAIN or (
                tensor is not None and tensor.size > MOST_ELEMENTS
            ):
                return False
        changed = self._parameters(node)
        if changed is not None:
            self.nodes[node] = changed
        return changed is not None

    def grow(self, seeds: list[ir.Node | None], *, forward: bool) -> None:
        """Take in what the seeds are computed from, and with `forward` what reads that too."""
        for node in seeds:
            if len(self.nodes) < _MOST_NODES and node is not None and self._admit(node):
                for value in _data(node):
                    if forward or len(uses(value)) == 1:
                        seeds.append(value.producer())
                shared = [v for v in _data(node) if producer(v, "Transpose")]
                for value in (*node.outputs, *shared) if forward else ():
                    if len(uses(value)) <= _MOST_READERS:
                        seeds += (use.node for use in uses(value))

    def _order(self, node: ir.Node | None) -> list[int] | None:
        """The order of a Transpose at the region's edge."""
        if node is None or not is_op(node, "Transpose") or node.graph is not self.graph:
            return None
        return None if node in self.facts.pins else parameters.perm(node, self.facts)

    def _is_inside(self, node: ir.Node, value: ir.Value) -> bool:
        return node in self.nodes and (
            node.op_type not in _ON_FIRST_INPUT or node.inputs[0] is value
        )

    def _entry(self, value: ir.Value) -> tuple[Any, int]:
        """An input of the region in the new order, and the nodes that this saves."""
        perm, tensor = self.perm, self.facts.tensor(value)
        if self.facts.rank(value) == 0 or (tensor is not None and tensor.size == 1):
            return value, 0
        if tensor is not None:
            shape = (1,) * (len(perm) - tensor.shape.rank()) + tensor.shape.numpy()
            moved = [shape[axis] for axis in perm]
            return computed(
                lambda array: np.ascontiguousarray(array.reshape(shape).transpose(perm)),
                [tensor],
                tensor.dtype,
                moved,
            ), 0
        maker = value.producer()
        if maker is None or (order := self._order(maker)) is None:
            return op.Transpose(value, perm=perm), -1
        result = transposed(operand(maker), [order[axis] for axis in perm])
        few = len(uses(value)) <= _MOST_READERS and not value.is_graph_output()
        goes = few and all(self._is_inside(use.node, value) for use in uses(value))
        return result, goes - (result is not maker.inputs[0])

    def _is_sealed(self) -> bool:
        """Whether the region is one that back ends look for as it is."""
        kinds = {node.op_type for node in self.nodes}
        if "Sqrt" in kinds and not kinds.isdisjoint(operators.REDUCTIONS):
            return True  # a normalization, which they fuse over the last axis only
        for node in self.nodes:
            if any(producer(value, "DequantizeLinear") for value in _data(node)):
                return True
            for value in node.outputs:
                if len(uses(value)) > _MOST_READERS:
                    return True
                if any(use.node.op_type == "QuantizeLinear" for use in uses(value)):
                    return True
        return False

    def rewrite(self) -> Replace | None:
        """The region in the new order, if that leaves fewer Transposes."""
        if not self.nodes or self._is_sealed():
            return None
        position = self.facts.layout.position.__getitem__
        new: dict[ir.Value, Any] = {}
        also: dict[ir.Value, Any] = {}
        saved = 0
        for node in sorted(self.nodes, key=position):
            data = _data(node)
            for value in data:
                if value not in new:
                    source = (maker := producer(value, "Transpose")) and maker.inputs[0]
                    if source is not None and source.producer() in self.nodes:
                        return None  # both an exit and an entry
                    new[value], gain = self._entry(value)
                    saved += gain
            inputs = [*map(new.get, data), *node.inputs[len(data) :]]
            draft = op.like(node, *inputs, **self.nodes[node])
            for index, value in enumerate(node.outputs):
                new[value] = draft[index]
                saved += self._leave(value, draft[index], also)
        if saved < 1 or not also:
            return None
        # The new nodes all stand before the first value that they replace.
        anchor = min((value.producer() for value in also), key=position)  # type: ignore[arg-type]
        for node in self.nodes:
            for value in operands(node):
                maker = value.producer()
                if maker not in self.nodes:
                    needed = operand(maker) if maker and self._order(maker) else value
                    if anchor is None or not self.facts.layout.visible(needed, anchor):
                        return None
        return Replace(also=also, min_saving=1)

    def _leave(self, value: ir.Value, new: Any, also: dict[ir.Value, Any]) -> int:
        """Give the readers outside the region their value, and count the nodes that this saves."""
        saved, needed = 0, value.is_graph_output()
        for reader, _ in uses(value):
            if (order := self._order(reader)) is not None and is_used(reader.outputs[0]):
                result = also[reader.outputs[0]] = transposed(new, [self.place[i] for i in order])
                saved += result is new
            elif not self._is_inside(reader, value):
                needed = True
        if needed:
            also[value] = op.Transpose(new, perm=self.place)
        return saved - needed


def _attempts(node: ir.Node, facts: Context) -> Iterator[tuple[list[int], list[Any], bool]]:
    """The order, the seeds and the direction of each region beside a Transpose."""
    maker, readers = operand(node).producer(), uses(node.outputs[0])
    before = maker is not None and maker.op_type in _MOVABLE
    after = len(readers) <= _MOST_READERS and all(use.node.op_type in _MOVABLE for use in readers)
    perm = parameters.perm(node, facts) if before or after else None
    if perm is not None and before:
        yield perm, [maker], False
        yield perm, [maker], True
    if perm is not None and after:
        yield [perm.index(axis) for axis in range(len(perm))], [use.node for use in readers], True


def _cancelled(node: ir.Node, facts: Context, *, exact: bool) -> Replace | None:
    for perm, seeds, forward in _attempts(node, facts):
        region = _Region(node, perm, facts, exact=exact)
        region.grow(seeds, forward=forward)
        if exact or not all(_is_exact(member, facts) for member in region.nodes):
            if (found := region.rewrite()) is not None:
                return found
    return None


@family.rule(
    "Transpose",
    safety=EXACT,
    example="""g (float[2,3] a, float[2,3] b) => (float[2,3] y) {
        p = Transpose(a)
        q = Transpose(b)
        sum = Add(p, q)
        t = Relu(sum)
        y = Transpose(t) }""",
)
def cancel_transposes(node: ir.Node, facts: Context) -> Outcome:
    """Operators that work in any order of the axes do not need the Transposes around them."""
    return _cancelled(node, facts, exact=True)


@family.rule(
    "Transpose",
    safety=ROUNDING,
    example="""g (float[2,3] x) => (float[1,3] y) <int64[1] last = {-1}>
        { t = Transpose(x)  u = ReduceSum(t, last)  v = Sin(u)  y = Transpose(v) }""",
)
def cancel_transposes_with_rounding(node: ir.Node, facts: Context) -> Outcome:
    """Transposes cancel across sums and functions too, whose last bit depends on the order."""
    return _cancelled(node, facts, exact=False)
