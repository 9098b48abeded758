"""Arithmetic that gives back its operand."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Prune, Replace
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.engine.rule import Family
from nbpasses.facts import parameters
from nbpasses.facts.graphs import attribute, is_used, operand, operands, optional
from nbpasses.rules.elements import (
    MAGNIFIED_ZERO,
    clip_bounds,
    covers,
    extremes,
    fill,
    is_whole,
    overridable_fill,
    sign_is_lost,
    sign_is_moot,
)

family = Family("arithmetic", __doc__)

_NEUTRAL = {
    **dict.fromkeys(("Add", "BitShift", "BitwiseOr", "BitwiseXor", "Or", "Sub", "Sum", "Xor"), 0),
    **dict.fromkeys(("And", "Div", "Mul", "Pow", "PRelu"), 1),
}
_ON_THE_RIGHT_ONLY = ("BitShift", "Div", "Pow", "PRelu", "Sub")
_POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")
# What these make of one element is that element. The sums among them start from 0.0.
_SUMS = ("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum")
_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")


def _is_neutral(number: Any, kind: str) -> bool:
    if kind in _NEUTRAL:
        return bool(number == _NEUTRAL[kind])
    if kind == "BitwiseAnd":
        return bool(~number == 0)
    return bool(number.item() == extremes(number.dtype)[kind == "Min"])


@family.rule(
    *_NEUTRAL,
    "BitwiseAnd",
    "Max",
    "Min",
    safety=EXACT,
    example="g (float[3] x) => (float[3] y) <float one = {1.0}> { t = Mul(x, one)  y = Relu(t) }",
    near_miss="g (float[3] x) => (float[3] y) <float zero = {0.0}> { y = Add(x, zero) }",
)
def remove_neutral_operand(node: ir.Node, facts: Context) -> Outcome:
    """Multiplying by one, adding zero and the like change nothing.

    Adding 0.0 turns -0.0 into 0.0, so that goes only where the operand holds no -0.0 or no
    output depends on the sign.
    """
    if len(node.inputs) != 2:
        return None
    kind, (left, right) = node.op_type, operands(node)
    miss = None
    for source, other in ((left, right), (right, left))[: 2 - (kind in _ON_THE_RIGHT_ONLY)]:
        number = fill(other, facts)
        if number is None:
            miss = miss or overridable_fill(other, _NEUTRAL.get(kind), facts)
        elif _is_neutral(number, kind):
            miss = _obstacle(node, source, other, number, facts)
            if miss is None:
                return Replace(source)
    return miss


def _obstacle(
    node: ir.Node, source: ir.Value, other: ir.Value, number: Any, facts: Context
) -> Keep | None:
    if not covers(facts.shape(source), facts.shape(other)):
        return Keep("broadcasts", "the neutral operand may make the result larger")
    if node.op_type == "Pow" and facts.dtype(source) in (None, ir.DataType.INT64):
        return Keep("wide-integer", "back ends raise a 64-bit integer to a power as a double")
    if number == 0 and not is_whole(facts.dtype(other)):
        adds_positive_zero = (math.copysign(1, number) < 0) == (node.op_type == "Sub")
        if adds_positive_zero and not sign_is_moot(source, node.outputs[0], facts):
            return Keep("signed-zero", "it turns -0.0 into 0.0, and an output may show that")
    return None


@family.rule(
    "Clip",
    safety=EXACT,
    example="""g (float[3] x) => (float[3] y) <float low = {-inf}, float high = {inf}>
        { t = Clip(x, low, high)  y = Tanh(t) }""",
    near_miss="g (float[3] x) => (float[3] y) { y = Clip(x) }",
)
def remove_unbounded_clip(node: ir.Node, facts: Context) -> Outcome:
    """A Clip to the whole range of its type does nothing."""
    bounds = clip_bounds(node, facts)
    if bounds is None:
        return None
    dtype = bounds[0].dtype
    if bounds == extremes(dtype):
        return Replace(node.inputs[0])
    if dtype.kind == "f" and min(-bounds[0], bounds[1]) >= np.finfo(dtype).max:
        return Keep("clips-infinity", "it turns an infinity into the largest finite number")
    return None


@family.rule(
    "LeakyRelu",
    safety=EXACT,
    example="g (float[3] x) => (float[3] y) { t = LeakyRelu<alpha = 1.0>(x)  y = Tanh(t) }",
)
def remove_straight_leaky_relu(node: ir.Node, facts: Context) -> Outcome:
    """A LeakyRelu with a slope of 1 does nothing."""
    return Replace(node.inputs[0]) if attribute(node, "alpha") == 1 else None


def _takes_single_elements(node: ir.Node, facts: Context) -> bool:
    """Whether each result of a pool or a reduction comes from the one element in its place."""
    if "kernel_shape" in node.attributes:
        ones = (*attribute(node, "kernel_shape"), *attribute(node, "strides", ()))
        return set(ones) == {1} and not any(attribute(node, "pads", ()))
    shape = facts.shape(node.inputs[0])
    return (
        shape is not None
        and shape == facts.shape(node.outputs[0])
        and (
            # An empty axis is reduced to one element, so equal shapes mean axes of size 1.
            node.op_type in _POOLS or parameters.axes(node, facts) is not None
        )
    )


@family.rule(
    *_REDUCTIONS,
    safety=EXACT,
    example="""g (float[3] x) => (float[3] y)
        { t = ReduceSum<noop_with_empty_axes = 1>(x)  y = Relu(t) }""",
)
def remove_empty_reduction(node: ir.Node, facts: Context) -> Outcome:
    """A reduction over no axes does nothing."""
    if not attribute(node, "noop_with_empty_axes"):
        return None
    empty = optional(node, 1) is None or facts.shape(node.inputs[1]) == (0,)
    return Replace(node.inputs[0]) if empty else None


@family.rule(
    *_POOLS,
    *_REDUCTIONS,
    safety=EXACT,
    example="""g (float[1,2,3] x) => (float[1,2,3] y)
        { t = MaxPool<kernel_shape = [1]>(x)  y = Relu(t) }""",
    near_miss="""g (float[1,2,3] x) => (float[1,2,3] y, int64[1,2,3] places)
        { y, places = MaxPool<kernel_shape = [1]>(x) }""",
)
def remove_single_element_pool(node: ir.Node, facts: Context) -> Outcome:
    """Pooling or reducing one element at a time gives each element back."""
    if not _takes_single_elements(node, facts):
        return None
    if any(map(is_used, node.outputs[1:])):
        return Keep("indices-used", "its indices are read")
    if node.op_type in _SUMS and not sign_is_moot(operand(node), node.outputs[0], facts):
        return None
    return Replace(node.inputs[0])


@family.rule(
    *_SUMS,
    safety=ROUNDING,
    example="""g (float[1,2,3] x) => (float[1,2,3] y)
        { t = AveragePool<kernel_shape = [1]>(x)  y = Tanh(t) }""",
    near_miss="""g (float[1,2,3] x) => (float[1,2,3] y)
        { t = AveragePool<kernel_shape = [1]>(x)  y = Reciprocal(t) }""",
)
def remove_single_element_sum(node: ir.Node, facts: Context) -> Outcome:
    """The sum or the mean of one element is that element.

    A back end that starts its sums from 0.0 loses the sign of -0.0, which the result now keeps.
    """
    if not _takes_single_elements(node, facts):
        return None
    harmless = sign_is_lost(node.outputs[0], facts, may_show=True)
    return Replace(node.inputs[0]) if harmless else MAGNIFIED_ZERO


@family.rule(
    "GRU",
    "LSTM",
    "RNN",
    safety=EXACT,
    example="""g (float[2,N,1] x) => (float[2,1,N,1] y)
        <float[1,1,1] w = {0.5}, float[1,1,1] r = {-2}, int64[1] one = {1}> {
        batch = Shape<start = 1, end = 2>(x)
        size = Concat<axis = 0>(one, batch, one)
        state = ConstantOfShape(size)
        y = RNN<hidden_size = 1>(x, w, r, "", "", state) }""",
)
def remove_zero_initial_state(node: ir.Node, facts: Context) -> Outcome:
    """A recurrent layer starts from zeros unless it is given a state."""
    end = len(node.inputs)
    if optional(node, 7) is not None:  # an LSTM's peepholes come last, and hold the places
        return None
    while end > 5 and (node.inputs[end - 1] is None or _is_zero(node.inputs[end - 1], facts)):
        end -= 1
    if not any(node.inputs[end:]):
        return None
    if node.op_type == "RNN":  # onnxruntime then skips a product, in which 0 * inf was NaN
        weights = facts.array(node.inputs[2])
        if weights is None or not np.isfinite(weights).all():
            return None
    return Replace(prune=[Prune(node, inputs=range(end, len(node.inputs)))])


def _is_zero(value: ir.Value | None, facts: Context) -> bool:
    number = fill(value, facts)
    return number is not None and number == 0 and not np.signbit(number)
