"""Turn what a model does to its attention scores into a mask that means the same to Attention.

onnxruntime's Attention departs from a plain Add and Softmax in three ways. It does not broadcast a
mask's last two axes. It gives zeros for a row that holds only the lowest float, where a Softmax
spreads its weight evenly. And it gives zeros for a row of -inf, where a Softmax gives NaN.
"""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from nbpasses.engine.proposal import Operand, op
from nbpasses.facts import Facts, operators
from nbpasses.facts.graphs import attribute, operands, producer
from nbpasses.rules.fusions.heads import shape_from, size_of

_LARGEST = float(np.finfo(np.float32).max)
_JUST_BELOW_ONE = np.nextafter(np.float32(1), np.float32(0))
_READABLE = 1 << 16
_MOVES = (*operators.RESHAPES, "Expand", "Gather", "Neg", "Slice", "Tile", "Transpose", "Trilu")


class Term(NamedTuple):
    """A value that is added to the scores; or, with a condition, put in place of some."""

    value: ir.Value
    condition: ir.Value | None = None
    keeps: bool = True  # whether the scores stay where the condition holds

    def parts(self) -> list[ir.Value]:
        return [self.value] if self.condition is None else [self.value, self.condition]


def _magnitude(value: ir.Value, facts: Facts, seen: dict[ir.Value, float]) -> float:
    """A bound on the elements. It is infinite only if they may be so without an overflow."""
    if value not in seen:
        seen[value] = math.inf
        if len(seen) < 64:
            seen[value] = _bound(value, facts, seen)
    return seen[value]


def _bound(value: ir.Value, facts: Facts, seen: dict[ir.Value, float]) -> float:
    dtype, array = facts.dtype(value), facts.array(value, _READABLE)
    if dtype is not None and not dtype.is_floating_point():
        return 1 if dtype is ir.DataType.BOOL else 2.0**64
    if (fill := producer(value, "ConstantOfShape")) is not None:
        array = np.zeros(1) if (tensor := attribute(fill, "value")) is None else tensor.numpy()
    if array is not None:
        return float(
            np.nan_to_num(np.abs(array.astype(float)).max(initial=0), nan=np.inf, posinf=np.inf)
        )
    node = producer(value, *_MOVES, "Add", "Cast", "Concat", "Mul", "ScatterND", "Sub", "Where")
    if node is None or attribute(node, "reduction", "none") != "none":
        return math.inf
    inputs = operands(node)[:1] if node.op_type in _MOVES else operands(node)
    bounds = [_magnitude(given, facts, seen) for given in inputs]
    if math.inf in bounds or node.op_type not in ("Add", "Sub", "Mul"):
        return max(bounds)
    return min(math.prod(bounds) if node.op_type == "Mul" else sum(bounds), _LARGEST)


def _worst_row(terms: list[Term], facts: Facts) -> float:
    """How far below 0 a whole row of the mask may lie."""
    array = facts.array(terms[0].value, _READABLE)
    if len(terms) == 1 and terms[0].condition is None and array is not None and array.size:
        return -float(np.atleast_1d(array).max(axis=-1).min())
    return sum(_magnitude(term.value, facts, {}) for term in terms)


def mask_for(
    terms: list[Term],
    scores: ir.Value,
    query: tuple[Operand, int],
    key: tuple[Operand, int],
    facts: Facts,
    *,
    zeroes_nan: bool,
) -> Operand:
    """The mask for these scores. The query and the key come with the axis of their length."""
    mask: Operand = None
    for value, condition, keeps in terms:
        if condition is None:
            mask = value if mask is None else op.Add(mask, value)
        else:
            kept = np.float32(0) if mask is None else mask
            mask = op.Where(condition, *((kept, value) if keeps else (value, kept)))
    if mask is None:
        return None
    parts = [part for term in terms for part in term.parts()]
    shapes = [facts.shape(part) or () for part in parts]
    worst, rank = _worst_row(terms, facts), max(map(len, shapes))
    if worst >= _LARGEST:
        mask = op.Mul(mask, _JUST_BELOW_ONE)
    if worst == math.inf and not zeroes_nan:
        top = op.ReduceMax(mask, axes=[rank - 1]) if rank else mask
        mask = op.Add(mask, op.Sub(top, top))  # NaN for a row of -inf, else 0
    full = facts.shape(scores) or ()
    sizes: list[Operand] = []
    for place, (source, axis) in ((-2, query), (-1, key)):
        if any(len(shape) >= -place and shape[place] == full[place] for shape in shapes):
            sizes.append([1])
            continue
        # A size that is read from the mask's own parts is the same node in every layer.
        for part, shape in zip(parts, shapes, strict=True):
            if full[place] in shape:
                source, axis = part, shape.index(full[place])
        sizes.append(size_of(source, axis, full[place], facts))
    if sizes != [[1], [1]] or rank < 2:
        mask = op.Expand(mask, shape_from(*sizes))
    return op.Unsqueeze(mask, axes=[1]) if len(full) == rank == 3 else mask
