"""Transposes and reshapes that cancel across the operators between them."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Outcome, Replace, op
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.engine.rule import Family
from nbpasses.facts import dims, operators, parameters
from nbpasses.facts.dims import Shape
from nbpasses.facts.fact import computed, reshaped
from nbpasses.facts.graphs import attribute, operand, operands, uses
from nbpasses.rules.chains.links import (
    ELEMENTWISE,
    PLAIN,
    RESHAPING,
    gives_plain,
    is_same_anywhere,
    only_reshapes,
    reshaping,
)
from nbpasses.rules.chains.region import MOST_READERS, Region
from nbpasses.rules.chains.reshapes import other_keepdims
from nbpasses.rules.chains.transposes import transposed
from nbpasses.rules.elements import MOST_ELEMENTS

family = Family("layouts", __doc__)

_WITH_AXIS = {"Concat": None, "LogSoftmax": -1, "Softmax": -1, "Split": 0}  # and its default
_ON_FIRST_INPUT = (operators.REDUCTIONS - {"ReduceProd"}) | {"Clip", "Pad", "Slice", "Split"}
_TRANSPOSABLE = ELEMENTWISE | _ON_FIRST_INPUT | {*_WITH_AXIS, "PRelu"}


class _Transposed(Region):
    """Each value with its axes in the order `perm`."""

    changers = ("Transpose",)

    def __init__(self, root: ir.Node, facts: Context, perm: list[int], *, exact: bool) -> None:
        super().__init__(root, facts)
        self.perm, self.exact, self.key = perm, exact, (exact, *perm)
        self.place = [perm.index(axis) for axis in range(len(perm))]  # where each axis goes

    def data(self, node: ir.Node) -> list[ir.Value]:
        return operands(node)[: 1 if node.op_type in _ON_FIRST_INPUT else None]

    def _can_move(self, value: ir.Value) -> bool:
        if (tensor := self.facts.tensor(value)) is not None:
            fits = tensor.shape.rank() <= len(self.perm)
            return fits and tensor.dtype in PLAIN and tensor.size <= MOST_ELEMENTS
        return self.facts.dtype(value) in PLAIN and self.facts.rank(value) in (0, len(self.perm))

    def parameters(self, node: ir.Node) -> dict[str, Any] | None:
        facts, place, kind = self.facts, self.place, node.op_type
        if kind not in _TRANSPOSABLE or facts.rank(node.outputs[0]) != len(place):
            return None
        if self.exact and not is_same_anywhere(node, facts):
            return None
        if not all(map(self._can_move, self.data(node))) or not gives_plain(node, facts):
            return None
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

    def constant(self, value: ir.Value) -> Any:
        perm, tensor = self.perm, self.facts.tensor(value)
        if tensor is None or tensor.size == 1:
            return value if tensor is not None or self.facts.rank(value) == 0 else None
        shape = (1,) * (len(perm) - tensor.shape.rank()) + tuple(tensor.shape.numpy())
        return computed(
            lambda array: array.reshape(shape).transpose(perm),
            [tensor],
            tensor.dtype,
            [shape[axis] for axis in perm],
        )

    def enter(self, value: ir.Value, changer: ir.Node | None) -> Any:
        if changer is None:
            return op.Transpose(value, perm=self.perm)
        order = parameters.perm(changer, self.facts)
        return order and transposed(operand(changer), [order[axis] for axis in self.perm])

    def leave(self, new: Any, changer: ir.Node | None) -> Any:
        order = range(len(self.perm)) if changer is None else parameters.perm(changer, self.facts)
        return transposed(new, [self.place[axis] for axis in order]) if order else None

    def is_sealed(self) -> bool:
        if not self.exact and all(is_same_anywhere(node, self.facts) for node in self.nodes):
            return True  # the exact rule's
        # Back ends fuse a normalization over the last axis only.
        kinds = {node.op_type for node in self.nodes}
        normalizes = "Sqrt" in kinds and not kinds.isdisjoint(operators.REDUCTIONS)
        return normalizes or super().is_sealed()


class _Reshaped(Region):
    """Each value, which has the shape `old`, under the shape `new`."""

    changers = RESHAPING

    def __init__(self, root: ir.Node, facts: Context, old: Shape, new: Shape) -> None:
        super().__init__(root, facts)
        self.old, self.new, self.key = old, new, (old, new)

    def data(self, node: ir.Node) -> list[ir.Value]:
        if node.op_type not in ELEMENTWISE:
            return []
        return operands(node)[: 1 if node.op_type == "Clip" else None]

    def parameters(self, node: ir.Node) -> dict[str, Any] | None:
        facts = self.facts
        if not gives_plain(node, facts):
            return None
        if node.op_type not in ELEMENTWISE:
            keepdims = other_keepdims(node, self.new, facts)
            fits = keepdims is not None and facts.shape(node.outputs[0]) == self.old
            return {"keepdims": keepdims} if fits else None
        data = [value for value in self.data(node) if self.constant(value) is None]
        fits = all(facts.shape(v) == self.old and facts.dtype(v) in PLAIN for v in data)
        return {} if data and fits and facts.shape(node.outputs[0]) == self.old else None

    def constant(self, value: ir.Value) -> Any:
        tensor = self.facts.tensor(value)
        if tensor is None:
            return value if self.facts.rank(value) == 0 and self.old else None
        shape = given = tensor.shape.numpy()
        while shape[:1] == (1,):
            shape = shape[1:]
        if shape and not shape == self.old[-len(shape) :] == self.new[-len(shape) :]:
            return None
        return value if len(given) <= len(self.new) else reshaped(tensor, shape)

    def enter(self, value: ir.Value, changer: ir.Node | None) -> Any:
        if changer is not None and not only_reshapes(changer, self.facts):
            return None
        source = value if changer is None else operand(changer)
        shape = self.facts.shape(source)
        return None if shape is None else reshaping(source, shape, self.new)

    def leave(self, new: Any, changer: ir.Node | None) -> Any:
        if changer is not None and not only_reshapes(changer, self.facts):
            return None
        shape = self.old if changer is None else self.facts.shape(changer.outputs[0])
        return None if shape is None else reshaping(new, self.new, shape)


def _cancelled(
    node: ir.Node, members: Container[str], region: Callable[[bool], Region | None]
) -> Replace | None:
    """Try the regions beside a node. `region(True)` is an empty one for the nodes before it."""
    maker, readers = operand(node).producer(), uses(node.outputs[0])
    attempts: list[tuple[bool, list[ir.Node | None], bool]] = []
    if maker is not None and maker.op_type in members:
        attempts += [(True, [maker], False), (True, [maker], True)]
    if len(readers) <= MOST_READERS and all(use.node.op_type in members for use in readers):
        attempts.append((False, [use.node for use in readers], True))
    for before, seeds, forward in attempts:
        if (found := region(before)) is None:
            return None
        # Each changer at the edge of a region would find it again. The next round starts afresh.
        barren = found.facts.memo.setdefault(("barren", found.key, forward), set())
        if seeds and seeds[0] not in barren:
            found.grow(seeds, forward=forward)
            if (rewrite := found.rewrite()) is not None:
                return rewrite
            barren.update(found.nodes if forward else ())
    return None


def _without_transposes(node: ir.Node, facts: Context, *, exact: bool) -> Replace | None:
    def region(before: bool) -> Region | None:
        perm = parameters.perm(node, facts)
        if not perm or perm == sorted(perm):
            return None
        return _Transposed(node, facts, perm if before else np.argsort(perm).tolist(), exact=exact)

    return _cancelled(node, _TRANSPOSABLE, region)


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
    return _without_transposes(node, facts, exact=True)


@family.rule(
    "Transpose",
    safety=ROUNDING,
    example="""g (float[2,3] x) => (float[2,3] y)
        { t = Transpose(x)  u = Sin(t)  y = Transpose(u) }""",
)
def cancel_transposes_with_rounding(node: ir.Node, facts: Context) -> Outcome:
    """Transposes cancel across sums and functions too, whose last bit depends on the order."""
    return _without_transposes(node, facts, exact=False)


@family.rule(
    *RESHAPING,
    safety=EXACT,
    example="""g (float[N,6] x) => (float[N,6] y) <int64[1] axes = {1}>
        { t = Unsqueeze(x, axes)  u = Relu(t)  y = Squeeze(u, axes) }""",
)
def cancel_reshapes(node: ir.Node, facts: Context) -> Outcome:
    """Elementwise operators work under any shape, so the reshapes around them can go."""

    def region(before: bool) -> Region | None:
        given, made = facts.shape(node.inputs[0]), facts.shape(node.outputs[0])
        if given is None or made is None or given == made:
            return None
        return _Reshaped(node, facts, *((given, made) if before else (made, given)))

    return _cancelled(node, ELEMENTWISE, region) if only_reshapes(node, facts) else None
