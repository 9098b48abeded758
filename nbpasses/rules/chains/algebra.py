"""Operators that undo or repeat one another."""

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts.graphs import operand, operands, producer, sole_reader
from nbpasses.rules.chains.links import FLOATS
from nbpasses.rules.elements import MOST_ELEMENTS

family = Family("algebra", __doc__)

_WHOLE = ("Ceil", "Floor", "Round", "Sign")
_POSITIVE = ("Exp", "Sigmoid", "Softmax")
# For each operator, those whose results it leaves as they are.
_SETTLED_BY = {
    "Abs": ("Abs", *_POSITIVE),
    "Ceil": _WHOLE,
    "Floor": _WHOLE,
    "Relu": ("Relu", *_POSITIVE),
    "Round": _WHOLE,
    "Sign": ("Sign",),
}


@family.rule(
    "BitwiseNot",
    "Neg",
    "Not",
    safety=EXACT,
    example="g (float[3] x) => (float[3] y) { a = Neg(x)  b = Neg(a)  y = Relu(b) }",
)
def cancel_double_negation(node: ir.Node, facts: Context) -> Outcome:
    """Negating twice gives the value back."""
    inner = producer(node.inputs[0], node.op_type)
    return None if inner is None else Replace(inner.inputs[0])


@family.rule(
    *_SETTLED_BY,
    *("And", "BitwiseAnd", "BitwiseOr", "Max", "Min", "Or"),
    safety=EXACT,
    example="g (float[3] x) => (float[3] y) { t = Floor(x)  y = Floor(t) }",
)
def drop_idempotent(node: ir.Node, facts: Context) -> Outcome:
    """Rounding what is whole, or rectifying what is positive, does nothing; nor does And(x, x)."""
    source = operand(node)
    if node.op_type not in _SETTLED_BY:
        return Replace(source) if all(value is source for value in node.inputs) else None
    # The least integer has no positive counterpart, so its Abs is negative.
    rectified = node.op_type == "Relu" and producer(source, "Abs") and facts.dtype(source) in FLOATS
    return Replace(source) if rectified or producer(source, *_SETTLED_BY[node.op_type]) else None


@family.rule(
    "Mul",
    after=("Cast",),
    safety=EXACT,
    example="""g (float[3] x, bool[3] valid) => (float[3] y)
        { mask = Cast<to = 1>(valid)  t = Mul(x, mask)  y = Mul(t, mask) }""",
)
def drop_repeated_mask(node: ir.Node, facts: Context) -> Outcome:
    """Multiplying by a mask of zeros and ones a second time changes nothing."""
    left, right = node.inputs
    for masked, mask in ((left, right), (right, left)):
        cast = producer(mask, "Cast")
        inner = None if cast is None else producer(masked, "Mul")
        if cast and inner and mask in inner.inputs:
            if facts.dtype(cast.inputs[0]) is ir.DataType.BOOL:
                return Replace(masked)
    return None


def _negated(value: ir.Value) -> ir.Value | None:
    node = producer(value, "Neg")
    return operand(node) if node is not None and sole_reader(value) else None


def _opposite(value: ir.Value, facts: Context) -> ir.Value | np.ndarray | None:
    """Minus a value, where that takes no node."""
    array = facts.array(value, MOST_ELEMENTS)
    return _negated(value) if array is None else np.asarray(-array)


@family.rule(
    *("Abs", "Add", "Div", "Mul", "Neg", "Sub"),
    safety=EXACT,
    example="g (float[3] a, float[3] b) => (float[3] y) { t = Neg(b)  y = Add(a, t) }",
)
def absorb_negation(node: ir.Node, facts: Context) -> Outcome:
    """A Neg can go into the Add, Sub, Abs or constant factor beside it."""
    kind = node.op_type
    if kind == "Neg":
        inner = producer(node.inputs[0], "Mul", "Div")
        if inner is None or not sole_reader(inner.outputs[0]) or not _scales(inner, facts):
            return None
        left, right = operands(inner)
        if (opposite := _opposite(right, facts)) is not None:
            return Replace(op.like(inner, left, opposite))
        opposite = _opposite(left, facts)
        return None if opposite is None else Replace(op.like(inner, opposite, right))
    first, last = _negated(operand(node)), _negated(operand(node, -1))
    if first is None and last is None:
        return None
    if kind == "Abs":
        return Replace(op.like(node, first))
    left, right = operands(node)
    if kind in ("Mul", "Div"):
        opposites = [_opposite(value, facts) for value in (left, right)]
        both = _scales(node, facts) and all(value is not None for value in opposites)
        return Replace(op.like(node, *opposites)) if both else None
    if last is not None:
        return Replace(op.Sub(left, last) if kind == "Add" else op.Add(left, last))
    return Replace(op.Sub(right, first)) if kind == "Add" else None


def _scales(node: ir.Node, facts: Context) -> bool:
    """Whether a sign can move between the operands: an integer Div overflows on one side only."""
    return node.op_type == "Mul" or facts.dtype(node.outputs[0]) in FLOATS
