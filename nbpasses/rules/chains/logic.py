"""Not, comparisons and Where."""

from typing import Any

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace, op
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.engine.rule import Family
from nbpasses.facts import dims
from nbpasses.facts.graphs import operands, producer
from nbpasses.rules.chains.links import PLAIN, absorbed
from nbpasses.rules.elements import (
    MAGNIFIED_ZERO,
    covers,
    fill,
    is_whole,
    never_negative_zero,
    sign_is_lost,
)

family = Family("logic", __doc__)

_DECIDED_BY = {"And": 0, "Mul": 0, "Or": 1}
_OPPOSITES = {"Less": "GreaterOrEqual", "Greater": "LessOrEqual"}
_OPPOSITES |= {opposite: kind for kind, opposite in _OPPOSITES.items()}


@family.rule(
    "Not",
    safety=EXACT,
    example="g (int64[3] a, int64[3] b) => (bool[3] y) { t = Less(a, b)  y = Not(t) }",
    near_miss="g (float[3] a, float[3] b) => (bool[3] y) { t = Less(a, b)  y = Not(t) }",
)
def invert_comparison(node: ir.Node, facts: Context) -> Outcome:
    """Not of a comparison of integers is the opposite comparison."""
    inner = producer(node.inputs[0], *_OPPOSITES)
    if inner is None:
        return None
    if not is_whole(facts.dtype(inner.inputs[0])):
        return Keep("nan", "with a NaN, a comparison and its opposite are both false")
    return Replace(getattr(op, _OPPOSITES[inner.op_type])(*inner.inputs), absorbs=[inner])


def _widened(node: ir.Node, chosen: ir.Value, facts: Context) -> Any:
    """One operand in the shape of the node's result, if that needs no computed sizes."""
    shape, result = facts.shape(chosen), facts.shape(node.outputs[0])
    if all(value is chosen or covers(shape, facts.shape(value)) for value in node.inputs):
        return chosen
    static = result is not None and dims.is_static(result)
    return op.Expand(chosen, result) if static and facts.dtype(chosen) in PLAIN else None


@family.rule(
    *_DECIDED_BY,
    safety=EXACT,
    example="""g (float[3] x) => (float[3] y) <bool[3] none = {0, 0, 0}>
        { a = IsNaN(x)  b = And(a, none)  y = Cast<to = 1>(b) }""",
)
def keep_deciding_operand(node: ir.Node, facts: Context) -> Outcome:
    """And with false, Or with true, and an integer times 0 do not depend on the other operand."""
    if not is_whole(facts.dtype(node.outputs[0])):
        return None  # a float times 0 may be NaN or -0.0
    for value in operands(node):
        if fill(value, facts) == _DECIDED_BY[node.op_type]:
            result = _widened(node, value, facts)
            return None if result is None else Replace(result)
    return None


def _simpler_where(node: ir.Node, facts: Context) -> tuple[Replace, list[ir.Value]] | None:
    """A rewrite of a Where, and the branches in which it may keep a -0.0 that the Where lost."""
    condition, yes, no = operands(node)
    truth = fill(condition, facts)
    if truth is None and (known := facts.ints(condition)) and len(set(known)) == 1:
        truth = known[0]
    if truth is not None or yes is no:
        chosen = no if truth is not None and not truth else yes
        if (picked := _widened(node, chosen, facts)) is None:
            return None
        return Replace(picked), [chosen] if chosen is yes or picked is not chosen else []
    negation = producer(condition, "Not")
    if negation is None:
        return None
    swapped = op.like(node, negation.inputs[0], no, yes)
    return Replace(swapped, absorbs=absorbed(negation, ["Where"])), [yes, no]


@family.rule(
    "Where",
    safety=EXACT,
    example="""g (bool[3] c, int64[3] a, int64[3] b) => (int64[3] y)
        { t = Not(c)  y = Where(t, a, b) }""",
)
def simplify_where(node: ir.Node, facts: Context) -> Outcome:
    """A Where with a known condition or equal branches is one branch; after a Not, they swap."""
    found = _simpler_where(node, facts)
    if found is None:
        return None
    signless = all(never_negative_zero(value, facts) for value in found[1])
    return found[0] if signless or sign_is_lost(node.outputs[0], facts) else None


@family.rule(
    "Where",
    safety=ROUNDING,
    example="""g (bool[3] c, float[3] a, float[3] b) => (float[3] y)
        { t = Not(c)  y = Where(t, a, b) }""",
    near_miss="""g (bool[3] c, float[3] a, float[3] b) => (float[3] y)
        { t = Not(c)  u = Where(t, a, b)  y = Reciprocal(u) }""",
)
def simplify_float_where(node: ir.Node, facts: Context) -> Outcome:
    """A Where of floats with a known or negated condition, or equal branches, simplifies too.

    onnxruntime turns -0.0 in the first branch into 0.0, so a zero may change its sign.
    """
    found = _simpler_where(node, facts)
    if found is None or is_whole(facts.dtype(node.outputs[0])):
        return None
    return found[0] if sign_is_lost(node.outputs[0], facts, may_show=True) else MAGNIFIED_ZERO
