"""Chains of Casts."""

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts.graphs import producer
from nbpasses.rules.chains.links import FLOATS, PLAIN, absorbed

family = Family("casts", __doc__)


def is_lossless(source: ir.DataType | None, to: ir.DataType | None) -> bool:
    """Whether one type holds every value of another."""
    if source is ir.DataType.BFLOAT16:
        return to in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
    if source is None or to is None or source not in PLAIN or to not in PLAIN:
        return False
    # numpy calls it safe to put a 64-bit integer in a double.
    rounds = source.is_integer() and source.bitwidth == 64 and to in FLOATS
    return not rounds and bool(np.can_cast(source.numpy(), to.numpy()))


def _can_skip(source: ir.DataType, middle: ir.DataType, to: ir.DataType) -> bool:
    if to not in PLAIN and to is not source:
        return False
    if middle in PLAIN and source.is_integer() and middle.is_integer() and to.is_integer():
        if to.bitwidth <= middle.bitwidth and source in PLAIN:
            return True  # either way, the low bits are what is left
    if source.is_integer() and middle in FLOATS and to.is_integer() and not is_lossless(source, to):
        return False  # an integer wraps around, where a float that is out of range does not
    return is_lossless(source, middle)


@family.rule(
    "Cast",
    safety=EXACT,
    example="g (int32[3] x) => (float[3] y) { t = Cast<to = 7>(x)  y = Cast<to = 1>(t) }",
    near_miss="g (float[3] x) => (float[3] y) { t = Cast<to = 7>(x)  y = Cast<to = 1>(t) }",
)
def merge_casts(node: ir.Node, facts: Context) -> Outcome:
    """A Cast through a type that loses nothing can skip that type."""
    inner = producer(node.inputs[0], "Cast")
    if inner is None:
        return None
    source, middle, to = map(facts.dtype, (inner.inputs[0], node.inputs[0], node.outputs[0]))
    if source is None or middle is None or to is None:
        return None
    if not _can_skip(source, middle, to):
        why = f"going through {middle.name.lower()} may change a {source.name.lower()}"
        return Keep("lossy", why)
    if source is to:
        return Replace(inner.inputs[0])
    return Replace(op.like(node, inner.inputs[0]), absorbs=absorbed(inner, ["Cast"]))


@family.rule(
    "CastLike",
    safety=EXACT,
    example="""g (int32[3] x, float[3] other) => (float[3] y)
        { like = Relu(other)  y = CastLike(x, like) }""",
)
def resolve_cast_like(node: ir.Node, facts: Context) -> Outcome:
    """Where the type is known, a CastLike is a Cast, and no longer needs its second input."""
    to = facts.dtype(node.inputs[1])
    return None if to is None else Replace(op.Cast(node.inputs[0], to=int(to), **node.attributes))
