"""The scale and the bias of a normalization, and the steps around one that it can take in."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Operand, Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts import Facts, operators, parameters
from nbpasses.facts.fact import reshaped
from nbpasses.facts.graphs import attribute, operand, optional, producer, sole_reader
from nbpasses.rules.fusions.formulas import count, family, line, other_operand, times

LARGEST_FILLER = 16384  # elements in a scale of ones, which the operators cannot do without


def spans(value: ir.Value, x: ir.Value, axes: Sequence[int], facts: Facts) -> bool:
    """Whether a value has one element for each place along these axes of x, and no others."""
    own, shape = facts.shape(value), facts.shape(x)
    if own is None or shape is None or len(own) > len(shape):
        return False
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return (1,) * (len(shape) - len(own)) + own == wanted


def parameter(
    value: ir.Value | None, fill: int, x: ir.Value, axes: Sequence[int], facts: Facts
) -> Operand:
    """A scale or a bias in the shape of these axes alone: back ends broadcast little else."""
    shape: Any = [size for axis, size in enumerate(facts.shape(x) or ()) if axis in axes]
    if value is None:
        return np.full(shape, fill, (facts.dtype(x) or ir.DataType.FLOAT).numpy())
    if facts.shape(value) == tuple(shape):
        return value
    tensor = facts.tensor(value)
    return op.Reshape(value, shape) if tensor is None else reshaped(tensor, shape)


def split_flat(scale: ir.Value | None, bias: ir.Value | None, facts: Facts) -> list[Operand] | None:
    """A scale and a bias as vectors, if they are the parts of one Split of a computed style.

    Flattening before the Split takes one Reshape rather than two, and that often replaces another.
    """
    if scale is None or bias is None:
        return None
    shift = line(scale.producer(), facts)  # as in 1 + gamma
    part, split = scale if shift is None else shift.source, producer(bias, "Split")
    if split is None or {*split.outputs} != {part, bias} or part is bias:
        return None
    sizes: Any = parameters.split_sizes(split, facts)
    if sizes is None or not all(map(sole_reader, (scale, part, bias))) or sizes[0] != sizes[1]:
        return None
    whole = operand(split)
    if sizes[0] != math.prod(facts.shape(bias) or ()) or not isinstance(sizes[0], int):
        return None
    if (spread := producer(whole, *operators.RESHAPES)) is not None:
        whole = operand(spread)
    halves = op.Split(op.Reshape(whole, [-1]), outputs=2, split=sizes).named_after(split)
    flat = [halves[split.outputs.index(value)] for value in (part, bias)]
    if shift is not None:
        gain = times(flat[0], shift.slope)
        return [op.Add(gain, shift.offset) if shift.offset else gain, flat[1]]
    return flat


def _is_filled(value: ir.Value | None, fill: int, facts: Facts) -> bool:
    array = facts.array(value, LARGEST_FILLER)
    return array is not None and bool((array == fill).all())


@family.rule(
    "LayerNormalization",
    "RMSNormalization",
    "InstanceNormalization",
    safety=ROUNDING,
    example="""g (float[2, 3] x, float[3] scale) => (float[2, 3] y) <float[3] ones = {1, 1, 1}> {
            normal = LayerNormalization(x, ones)  y = Mul(normal, scale)
        }""",
)
def fuse_norm_parameters(node: ir.Node, facts: Context) -> Outcome:
    """A normalization without a scale or a bias of its own can take the one that follows it."""
    reader = sole_reader(node.outputs[0], "Mul", "Add")
    x, scale, bias = operand(node), operand(node, 1), optional(node, 2)
    if reader is None or len(node.outputs) > 1 or (rank := facts.rank(x)) is None:
        return None
    is_instance = node.op_type == "InstanceNormalization"
    axes = [1] if is_instance else [*range(rank)][attribute(node, "axis", -1) :]
    value = other_operand(reader, node.outputs[0])
    if not spans(value, x, axes, facts):
        return None
    if count(x, axes, facts) is None or facts.dtype(scale) is not facts.dtype(x):
        return None
    if bias is not None and not _is_filled(bias, 0, facts):
        return None
    given = parameter(value, 0, x, axes, facts)
    if isinstance(given, Draft):
        return None
    if reader.op_type == "Mul" and _is_filled(scale, 1, facts):
        return Replace(also={reader.outputs[0]: op.like(node, x, given, bias)})
    if reader.op_type == "Add" and node.op_type != "RMSNormalization":
        return Replace(also={reader.outputs[0]: op.like(node, x, scale, given)})
    return None


@family.rule(
    "LayerNormalization",
    "RMSNormalization",
    safety=ROUNDING,
    example="""g (float16[2, 2] x) => (float16[2, 2] y) <float[2] ones = {1, 1}> {
            wide = Cast<to = 1>(x)  normal = LayerNormalization(wide, ones)
            y = Cast<to = 10>(normal)
        }""",
)
def fuse_norm_casts(node: ir.Node, facts: Context) -> Outcome:
    """A normalization computes in 32 bits by itself, so it needs no Casts from and to float16."""
    widen, narrow = producer(node.inputs[0], "Cast"), sole_reader(node.outputs[0], "Cast")
    if widen is None or narrow is None or len(node.outputs) > 1 or optional(node, 2) is not None:
        return None
    types = [facts.dtype(v) for v in (operand(widen), operand(node), narrow.outputs[0])]
    half, full = ir.DataType.FLOAT16, ir.DataType.FLOAT
    if types != [half, full, half] or attribute(node, "stash_type", full) != full:
        return None
    if not _is_filled(node.inputs[1], 1, facts):
        return None
    ones = np.ones_like(facts.array(node.inputs[1]), np.float16)
    return Replace(also={narrow.outputs[0]: op.like(node, operand(widen), ones)})
