"""Read arithmetic as a formula, whatever the order and the spelling of its steps."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from nbpasses.engine.proposal import Operand, op
from nbpasses.engine.rule import Family
from nbpasses.facts import Facts, parameters
from nbpasses.facts.graphs import attribute, is_op, operand, operands, producer, sole_reader

family = Family(
    "fuse_operators", "Replace a spelled-out formula with the standard operator for it."
)

# The fused operators hold their constants in 32 bits, and few have a kernel for doubles.
FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
_LONGEST_RUN = 4  # of steps with constants; a bound keeps the work on a long chain linear

Polynomial = dict[int, float]  # the coefficient of each power


def is_float(value: ir.Value, facts: Facts) -> bool:
    return facts.dtype(value) in FLOATS


def _limits(like: ir.Value, facts: Facts) -> np.finfo:
    dtype = facts.dtype(like)
    return np.finfo(dtype.numpy() if dtype is not None and dtype in FLOATS else np.float64)


def close(found: float, wanted: float, like: ir.Value, facts: Facts) -> bool:
    """Whether a product of a few constants is the wanted number, to the precision of their type."""
    return math.isclose(found, wanted, rel_tol=2 * float(_limits(like, facts).eps))


def is_ordinary(factor: float, like: ir.Value, facts: Facts) -> bool:
    """Whether the type holds a number at full precision."""
    limits = _limits(like, facts)
    return float(limits.tiny) <= abs(factor) <= float(limits.max)


def number(constant: ir.Value | None, beside: ir.Value, facts: Facts) -> float | None:
    """The number in a constant of one element, unless it would raise the other operand's rank."""
    tensor = facts.tensor(constant)
    if tensor is None or tensor.size != 1:
        return None
    if len(tensor.shape) and len(tensor.shape) > (facts.rank(beside) or 0):
        return None
    return float(tensor.numpy().item())


def other_operand(node: ir.Node, one: ir.Value) -> ir.Value:
    return operand(node, 1 if node.inputs[0] is one else 0)


def both_orders(node: ir.Node | None) -> list[tuple[ir.Value, ir.Value]]:
    if node is None or len(node.inputs) != 2:
        return []
    a, b = operands(node)
    return [(a, b), (b, a)]


class Line(NamedTuple):
    """slope * source + offset"""

    source: ir.Value
    slope: float = 1
    offset: float = 0


def line(node: ir.Node | None, facts: Facts) -> Line | None:
    """What a node does, if it only scales or shifts one value by a finite number."""
    if node is None or not is_op(node, "Add", "Sub", "Mul", "Div", "Neg"):
        return None
    if node.op_type == "Neg":
        return Line(operand(node), -1)
    for swapped, (x, constant) in enumerate(both_orders(node)):
        c = number(constant, x, facts)
        if c is None or not math.isfinite(c):
            continue
        if node.op_type == "Add":
            return Line(x, 1, c)
        if node.op_type == "Sub":
            return Line(x, -1, c) if swapped else Line(x, 1, -c)
        if c and node.op_type == "Mul":
            return Line(x, c)
        if c and not swapped:
            return Line(x, 1 / c)
    return None


def unscalings(value: ir.Value, facts: Facts) -> Iterator[tuple[ir.Value, float]]:
    """The value, then each earlier one of which it is a multiple, with the factor."""
    factor = 1.0
    for _ in range(_LONGEST_RUN):
        yield value, factor
        step = line(value.producer(), facts)
        if step is None or step.offset:
            return
        value, factor = step.source, factor * step.slope


def unscaled(value: ir.Value, facts: Facts) -> tuple[ir.Value, float]:
    return [*unscalings(value, facts)][-1]


def scaled_on(value: ir.Value, factor: float, facts: Facts) -> tuple[ir.Value, float]:
    """Follow the multiplications by constants that alone read a value, until the factor is 1."""
    for _ in range(_LONGEST_RUN):
        reader = None if close(factor, 1, value, facts) else sole_reader(value)
        step = line(reader, facts)
        if reader is None or step is None or step.offset or step.source is not value:
            break
        value, factor = reader.outputs[0], factor * step.slope
    return value, 1 if close(factor, 1, value, facts) else factor


def times(result: Operand, factor: float) -> Operand:
    return result if factor == 1 else op.Mul(result, factor)


def squared(value: ir.Value, facts: Facts) -> ir.Value | None:
    """What the value is the square of."""
    node = producer(value, "Mul", "Pow")
    if node is None:
        return None
    x, other = operands(node)
    return x if (other is x if node.op_type == "Mul" else number(other, x, facts) == 2) else None


def polynomial(value: ir.Value, x: ir.Value, facts: Facts, depth: int = 7) -> Polynomial | None:
    """The value as a polynomial in x, if it is a short one in which no terms can cancel."""
    if value is x:
        return {1: 1}
    node = producer(value, "Add", "Sub", "Mul", "Div", "Neg", "Pow")
    if node is None or not depth:
        return None
    step = line(node, facts)
    left = polynomial(operand(node) if step is None else step.source, x, facts, depth - 1)
    if left is None:
        return None
    if step is not None:
        shift = {0: step.offset} if step.offset else {}
        return _sum(_product(left, {0: step.slope}), shift)
    if node.op_type == "Pow":
        power = number(node.inputs[1], x, facts)
        if len(left) > 1 or power is None or power not in (2, 3):
            return None
        return {degree * int(power): math.prod([c] * int(power)) for degree, c in left.items()}
    right = polynomial(operand(node, 1), x, facts, depth - 1)
    if right is None or node.op_type not in ("Add", "Mul"):
        return None
    return _sum(left, right) if node.op_type == "Add" else _product(left, right)


def _sum(a: Polynomial | None, b: Polynomial) -> Polynomial | None:
    return a | b if a is not None and a.keys().isdisjoint(b) else None


def _product(a: Polynomial, b: Polynomial) -> Polynomial | None:
    terms = {i + j: c * d for i, c in a.items() for j, d in b.items()}
    return terms if len(terms) == len(a) * len(b) else None


def agrees(found: Polynomial, wanted: Polynomial, like: ir.Value, facts: Facts) -> bool:
    return found.keys() == wanted.keys() and all(
        close(found[degree], c, like, facts) for degree, c in wanted.items()
    )


class Reduction(NamedTuple):
    source: ir.Value
    axes: list[int]

    def keeps_axes(self, value: ir.Value, facts: Facts) -> bool:
        """Whether the value has the source's shape, with a 1 for each axis that is reduced."""
        shape = enumerate(facts.shape(self.source) or ())
        return facts.shape(value) == tuple(1 if axis in self.axes else size for axis, size in shape)


def reduction(
    value: ir.Value | None, kind: str, facts: Facts, *, keepdims: int = 1
) -> Reduction | None:
    """What the value is reduced from, if by this operator and with its axes kept or not."""
    node = producer(value, kind)
    if node is None or attribute(node, "keepdims", 1) != keepdims:
        return None
    axes = parameters.axes(node, facts)
    return Reduction(operand(node), axes) if axes else None


def count(x: ir.Value, axes: list[int], facts: Facts) -> int | None:
    """How many elements lie along these axes, if that is a fixed number above 0."""
    shape = facts.shape(x)
    size = None if shape is None else math.prod(shape[axis] for axis in axes)
    return size if isinstance(size, int) and size else None
