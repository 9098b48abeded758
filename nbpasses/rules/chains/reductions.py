"""Reductions, and what stands before them."""

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace, op
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.engine.rule import Family
from nbpasses.facts import operators, parameters
from nbpasses.facts.graphs import attribute, producer
from nbpasses.rules.chains.links import FLOATS

family = Family("reductions", __doc__)

# For each reduction, those whose work it can finish.
_FINISHES = {
    "ReduceMax": ("ReduceMax",),
    "ReduceMean": ("ReduceMean",),
    "ReduceMin": ("ReduceMin",),
    "ReduceProd": ("ReduceProd",),
    "ReduceSum": ("ReduceL1", "ReduceSum", "ReduceSumSquare"),
}
_RISING = ("Exp", "Log", "LogSoftmax", "Sigmoid", "Softmax", "Sqrt", "Tanh")


@family.rule(
    *_FINISHES,
    safety=ROUNDING,
    example="""g (float[2,3,4] x) => (float[2] y) <int64[1] last = {-1}>
        { t = ReduceSum<keepdims = 0>(x, last)  y = ReduceSum<keepdims = 0>(t, last) }""",
    near_miss="""g (int32[2,3,4] x) => (int32[2] y) <int64[1] last = {-1}>
        { t = ReduceMean<keepdims = 0>(x, last)  y = ReduceMean<keepdims = 0>(t, last) }""",
)
def merge_reductions(node: ir.Node, facts: Context) -> Outcome:
    """Two reductions of one kind are one reduction over the axes of both."""
    inner = producer(node.inputs[0], *_FINISHES[node.op_type])
    shape = None if inner is None else facts.shape(inner.inputs[0])
    if inner is None or shape is None:
        return None
    first, second = parameters.axes(inner, facts), parameters.axes(node, facts)
    if not first or not second:
        return None
    if node.op_type == "ReduceMean" and facts.dtype(node.inputs[0]) not in FLOATS:
        return Keep("integer-mean", "each mean of integers is rounded by itself")
    if node.op_type == "ReduceProd" and facts.dtype(node.inputs[0]) in FLOATS:
        return Keep("may-overflow", "in another order, a product may overflow on the way")
    left = [i for i in range(len(shape)) if attribute(inner, "keepdims", 1) or i not in first]
    axes = sorted({*first, *(left[axis] for axis in second)})
    rank = facts.rank(node.outputs[0])
    if rank not in (len(shape), len(shape) - len(axes)):
        return None
    merged = op.like(inner, inner.inputs[0], axes=axes, keepdims=int(rank == len(shape)))
    return Replace(merged, absorbs=[inner])


@family.rule(
    *sorted(operators.REDUCTIONS),
    safety=ROUNDING,
    example="""g (float[2,3,4] x) => (float[2,3] y) <int64[1] axes = {1}>
        { t = Transpose<perm = [0, 2, 1]>(x)  y = ReduceSum<keepdims = 0>(t, axes) }""",
)
def reduce_before_transpose(node: ir.Node, facts: Context) -> Outcome:
    """A Transpose that moves only the axes that are then reduced away is not needed."""
    inner = producer(node.inputs[0], "Transpose")
    if inner is None or attribute(node, "keepdims", 1):
        return None
    perm, axes = parameters.perm(inner, facts), parameters.axes(node, facts)
    if perm is None or not axes or node.op_type == "ReduceProd":
        return None
    left = [axis for place, axis in enumerate(perm) if place not in axes]
    if left != sorted(left):
        return None
    merged = op.like(node, inner.inputs[0], axes=sorted(perm[axis] for axis in axes))
    return Replace(merged, absorbs=[inner])


@family.rule(
    "ArgMax",
    "ArgMin",
    safety=EXACT,
    example="g (float[3] x) => (int64[1] y) { t = Neg(x)  y = ArgMax(t) }",
    near_miss="g (float[3] x) => (int64[1] y) { t = Exp(x)  y = ArgMax(t) }",
)
def flip_arg_extreme(node: ir.Node, facts: Context) -> Outcome:
    """The place of the greatest negated float is the place of the least."""
    if (rising := producer(node.inputs[0], *_RISING)) is not None:
        why = f"{rising.op_type} can round two numbers to one, and a tie picks another index"
        return Keep("ties", why)
    inner = producer(node.inputs[0], "Neg")
    if inner is None or facts.dtype(node.inputs[0]) not in FLOATS:
        return None
    flipped = op.ArgMin if node.op_type == "ArgMax" else op.ArgMax
    return Replace(flipped(inner.inputs[0], **node.attributes), absorbs=[inner])
