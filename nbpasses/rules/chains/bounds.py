"""Chains of Relu, Clip, Min and Max."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Outcome, Replace, op
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.engine.rule import Family
from nbpasses.facts.graphs import operand, operands, producer, sole_reader
from nbpasses.rules.chains.links import PLAIN
from nbpasses.rules.elements import (
    MAGNIFIED_ZERO,
    clip_bounds,
    covers,
    extremes,
    fill,
    is_whole,
    sign_is_lost,
    sign_is_moot,
)

family = Family("bounds", __doc__)

_CLAMPS = ("Clip", "Max", "Min", "Relu")
_SHORT = (ir.DataType.INT16, ir.DataType.UINT16)
_MOST_INPUTS = 8


class _Clamp(NamedTuple):
    source: ir.Value
    low: Any
    high: Any
    picks_zero: bool  # Min and Max choose between 0.0 and -0.0 otherwise than Clip and Relu


def _clamp(node: ir.Node, facts: Context) -> _Clamp | None:
    dtype, source = facts.dtype(node.outputs[0]), operand(node)
    if dtype is None or dtype not in PLAIN:
        return None
    low, high = map(dtype.numpy().type, extremes(dtype.numpy()))
    if node.op_type == "Relu":
        return _Clamp(source, type(low)(0), high, False)
    if node.op_type == "Clip":
        bounds = clip_bounds(node, facts)
        odd_zero = bounds is not None and any(b == 0 and np.signbit(b) for b in bounds)
        return None if bounds is None else _Clamp(source, *bounds, odd_zero)
    for source, other in (operands(node), operands(node)[::-1]) if len(node.inputs) == 2 else ():
        bound = fill(other, facts)
        if bound is not None and covers(facts.shape(source), facts.shape(other)):
            bounds = (bound, high) if node.op_type == "Max" else (low, bound)
            return None if np.isnan(bound) else _Clamp(source, *bounds, bound == 0)
    return None


def _merged(node: ir.Node, facts: Context) -> tuple[Replace, bool] | None:
    """One clamp for two, and whether it gives the same bits."""
    if not any(producer(value, *_CLAMPS) for value in node.inputs[:2]):
        return None
    outer = _clamp(node, facts)
    before = None if outer is None else producer(outer.source, *_CLAMPS)
    inner = None if before is None else _clamp(before, facts)
    if outer is None or before is None or inner is None:
        return None
    low, high = (min(max(bound, outer.low), outer.high) for bound in inner[1:3])
    dtype = facts.dtype(inner.source)
    exact = not (inner.picks_zero or outer.picks_zero or low == high == 0) or is_whole(dtype)
    if not exact and any(b == 0 and np.signbit(b) for b in (*inner[1:3], *outer[1:3])):
        exact = sign_is_lost(node.outputs[0], facts)
    elif not exact:
        exact = sign_is_moot(inner.source, node.outputs[0], facts)
    if (low, high) == inner[1:3]:
        return Replace(outer.source), exact
    if (low, high) == outer[1:3]:
        inputs = [inner.source if value is outer.source else value for value in node.inputs]
        return Replace(op.like(node, *inputs), absorbs=[before]), exact
    # Back ends clip other types than float from opset 12 on, and 16-bit integers never.
    if dtype is not ir.DataType.FLOAT and ((node.version or 0) < 12 or dtype in _SHORT):
        return None
    clip = op.Clip(inner.source, min=np.array(low), max=np.array(high))
    return Replace(clip, absorbs=[before]), exact


@family.rule(
    *_CLAMPS,
    safety=EXACT,
    example="""g (float[3] x) => (float[3] y) <float six = {6.0}>
        { t = Relu(x)  y = Min(t, six) }""",
)
def merge_clamps(node: ir.Node, facts: Context) -> Outcome:
    """Relu, Clip, and Min or Max with a constant, one after the other, are one Clip."""
    found = _merged(node, facts)
    return found[0] if found is not None and found[1] else None


@family.rule(
    *_CLAMPS,
    safety=ROUNDING,
    example="""g (float[3] x) => (float[3] y) <float zero = {0.0}, float six = {6.0}>
        { t = Max(x, zero)  y = Min(t, six) }""",
    near_miss="""g (float[3] x) => (float[3] y) <float zero = {0.0}, float six = {6.0}>
        { t = Max(x, zero)  u = Min(t, six)  y = Reciprocal(u) }""",
)
def merge_clamps_at_zero(node: ir.Node, facts: Context) -> Outcome:
    """A Min or Max with zero merges into a Clip too, though a zero may change its sign."""
    found = _merged(node, facts)
    if found is None or found[1]:
        return None
    return found[0] if sign_is_lost(node.outputs[0], facts, may_show=True) else MAGNIFIED_ZERO


@family.rule(
    "Max",
    "Min",
    safety=EXACT,
    example="""g (float[3] a, float[3] b, float[3] c) => (float[3] y)
        { t = Max(a, b)  y = Max(t, c) }""",
)
def merge_extremes(node: ir.Node, facts: Context) -> Outcome:
    """A Max of a Max is one Max of all their inputs, and likewise for Min."""
    for index, value in enumerate(operands(node)):
        inner = producer(value, node.op_type)
        if (
            inner is None
            or not sole_reader(value)
            or (_clamp(node, facts) and _clamp(inner, facts))
        ):
            continue
        inputs = [*node.inputs[:index], *inner.inputs, *node.inputs[index + 1 :]]
        # In another order, the other of 0.0 and -0.0 may win.
        in_order = not index or is_whole(facts.dtype(value)) or sign_is_lost(node.outputs[0], facts)
        if in_order and len(inputs) <= _MOST_INPUTS:
            return Replace(op.like(node, *inputs))
    return None
