"""Expand, Tile and ConstantOfShape, and the broadcasts that make them needless."""

from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import dims, operators
from nbpasses.facts.dims import Shape
from nbpasses.facts.graphs import is_op, operand, operands, producer, sole_reader, uses
from nbpasses.rules.chains.links import PLAIN, absorbed
from nbpasses.rules.elements import covers, fill, never_negative_zero, sign_is_lost

family = Family("broadcasts", __doc__)

_WIDENERS = ("ConstantOfShape", "Expand", "Reshape", "Tile", "Unsqueeze")
_MOST_READERS = 256
_MOST_ROWS = 128


def broadcast(*shapes: Shape | None) -> Shape | None:
    """The shape that these broadcast to, given that they do."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    rank = max(map(len, known))
    padded = [(1,) * (rank - len(shape)) + shape for shape in known]
    return tuple(dims.broadcast(*sizes) for sizes in zip(*padded, strict=True))


def _narrow(value: ir.Value, facts: Context) -> tuple[Any, Shape] | None:
    """What a value is a broadcast of, and the shape of that."""
    node = producer(value, *_WIDENERS)
    if node is None:
        return None
    if node.op_type == "ConstantOfShape":
        number = fill(value, facts)
        return None if number is None else (np.array(number), ())
    source = operand(node)
    before, after = facts.shape(source), facts.shape(value)
    if before is None or after is None or len(before) > len(after):
        return None
    padded = (1,) * (len(after) - len(before)) + before
    if node.op_type == "Tile":
        stretches = all(old in (1, new) for old, new in zip(padded, after, strict=True))
    else:
        stretches = node.op_type == "Expand" or padded == after
    return (source, before) if stretches else None


def _is_signless(values: list[ir.Value], node: ir.Node, facts: Context) -> bool:
    signless = all(never_negative_zero(value, facts) for value in values)
    return signless or sign_is_lost(node.outputs[0], facts)


def _does_without(node: ir.Node, index: int, narrow: Shape, facts: Context) -> bool:
    """Whether a node gives the same result if this input has the narrow shape."""
    shapes = [facts.shape(value) for value in node.inputs]
    wide, result = shapes[index], facts.shape(node.outputs[0])
    shapes[index] = narrow
    if is_op(node, "MatMul"):
        left = shapes[0]
        leading = wide is not None and set(wide[: len(wide) - len(narrow)]) == {1}
        plain = leading and len(narrow) >= 2 and wide is not None and wide[-len(narrow) :] == narrow
        return index == 1 and plain and left is not None and len(left) >= len(wide or ())
    # Back ends have other ways to raise to a single power, or to raise a single number.
    single = node.op_type == "Pow" and not (narrow and wide and narrow[-1] == wide[-1] != 1)
    if not is_op(node, *operators.BROADCASTING) or single or result is None:
        return False
    others = broadcast(*shapes)
    if others is None or not (others == result or covers(others, wide)):
        return False
    # In onnxruntime, which of 0.0 and -0.0 comes out of these depends on how inputs broadcast.
    if node.op_type == "Where":
        before = broadcast(facts.shape(node.inputs[0]), facts.shape(node.inputs[2]))
        if before != broadcast(shapes[0], shapes[2]):
            return _is_signless(operands(node)[1:], node, facts)
    if node.op_type in ("Max", "Min") and fill(node.inputs[index], facts) in (None, 0):
        return _is_signless(operands(node), node, facts)
    return True


@family.rule(
    *sorted(operators.BROADCASTING),
    "MatMul",
    safety=EXACT,
    example="""g (float[2,3] x, float[3] row) => (float[2,3] y) <int64[2] shape = {2, 3}>
        { t = Expand(row, shape)  y = Add(x, t) }""",
)
def leave_to_broadcast(node: ir.Node, facts: Context) -> Outcome:
    """An operand need not be widened to a shape that the operator broadcasts it to anyway."""
    for index, value in enumerate(operands(node)):
        found = _narrow(value, facts)
        if found is None or value.is_graph_output() or len(uses(value)) > _MOST_READERS:
            continue
        source, narrow = found
        if isinstance(source, ir.Value) and producer(source, "DequantizeLinear"):
            continue
        if not _does_without(node, index, narrow, facts):
            continue
        # Only if the widening goes in the end, which the first reader to ask finds out for all.
        key = "broadcast by all", value
        if facts.memo.get(key) is None:
            facts.memo[key] = all(_does_without(r, i, narrow, facts) for r, i in uses(value))
        if facts.memo[key]:
            inputs = [*node.inputs[:index], source, *node.inputs[index + 1 :]]
            return Replace(op.like(node, *inputs))
    return None


@family.rule(
    "Expand",
    "Tile",
    safety=EXACT,
    example="""g (float[1,1] x) => (float[2,3] y) <int64[2] rows = {2, 1}, int64[1] columns = {3}>
        { t = Expand(x, rows)  y = Expand(t, columns) }""",
)
def merge_expands(node: ir.Node, facts: Context) -> Outcome:
    """Two Expands in a row are one Expand, and two Tiles one Tile."""
    inner = producer(node.inputs[0], *_WIDENERS)
    if inner is None or (node.op_type == "Tile" and inner.op_type != "Tile"):
        return None
    if node.op_type == inner.op_type:
        first, second = facts.ints(inner.inputs[1]), facts.ints(node.inputs[1])
        if first is not None and second is not None:
            if node.op_type == "Tile":
                sizes = [a * b for a, b in zip(first, second, strict=False)]
            else:
                sizes = [*(broadcast(tuple(first), tuple(second)) or ())]  # type: ignore[list-item]
            if max(sizes, default=0) < 2**62:
                return Replace(op.like(node, inner.inputs[0], sizes), absorbs=[inner])
    found = _narrow(operand(node), facts) if node.op_type == "Expand" else None
    target = facts.content(node.inputs[1])
    if found is None or target is None or any(map(dims.is_wild, target)):
        return None
    if not covers(broadcast(found[1], tuple(target)), facts.shape(node.inputs[0])):
        return None
    return Replace(op.like(node, found[0], node.inputs[1]), absorbs=absorbed(inner, ["Expand"]))


@family.rule(
    "Reshape",
    after=("Expand", "Tile"),
    safety=EXACT,
    example="""g (float[N,2,4] x) => (float[N,6,4] y)
        <int64[1] axes = {2}, int64[3] copies = {1, 3, 1}, int64[3] merged = {0, 6, 4}> {
        a = Unsqueeze(x, axes)
        b = Expand(a, copies)
        y = Reshape(b, merged) }""",
)
def repeat_by_gather(node: ir.Node, facts: Context) -> Outcome:
    """Repeating each row of an axis by Unsqueeze, Expand and Reshape is one Gather."""
    repeat = producer(node.inputs[0], "Expand", "Tile")
    spread = None if repeat is None else producer(repeat.inputs[0], "Unsqueeze", "Reshape")
    # From opset 23 on, Attention takes grouped heads as they are, which is better still.
    if repeat is None or spread is None or (node.version or 0) >= 23:
        return None
    source = operand(spread)
    before, after = facts.shape(source), facts.shape(node.outputs[0])
    if before is None or after is None or len(before) != len(after):
        return None
    changed = [axis for axis in range(len(before)) if before[axis] != after[axis]]
    if len(changed) != 1 or producer(source, "DequantizeLinear"):
        return None
    axis = changed[0]
    rows, total, rest = before[axis], after[axis], before[axis + 1 :]
    if not (isinstance(rows, int) and isinstance(total, int) and 0 < rows < total <= _MOST_ROWS):
        return None
    shapes = facts.shape(spread.outputs[0]), facts.shape(repeat.outputs[0])
    # A Gather copies row by row, which is slow where a row is a single element.
    if set(rest) <= {1} or shapes != tuple(
        (*before[: axis + 1], n, *rest) for n in (1, total // rows)
    ):
        return None
    indices = np.repeat(np.arange(rows, dtype=np.int64), total // rows)
    return Replace(op.Gather(source, indices, axis=axis), absorbs=[repeat])


_ON_FILLS = {
    "Abs": np.abs,
    "Add": np.add,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Sub": np.subtract,
}


@family.rule(
    *_ON_FILLS,
    "Cast",
    after=("ConstantOfShape",),
    safety=EXACT,
    example="""g (int64[2] shape) => (int32[N,M] y)
        { t = ConstantOfShape(shape)  y = Cast<to = 6>(t) }""",
)
def merge_into_fill(node: ir.Node, facts: Context) -> Outcome:
    """A cast or simple arithmetic on a ConstantOfShape can be done to its one value."""
    inner = producer(node.inputs[0], "ConstantOfShape") or producer(
        node.inputs[-1], "ConstantOfShape"
    )
    if inner is None or not sole_reader(inner.outputs[0]):
        return None
    filled, dtype = inner.outputs[0], facts.dtype(node.outputs[0])
    numbers = [fill(value, facts) for value in node.inputs]
    if dtype is None or {dtype, facts.dtype(filled)} - PLAIN or any(n is None for n in numbers):
        return None
    if not all(v is filled or covers(facts.shape(filled), facts.shape(v)) for v in node.inputs):
        return None
    with np.errstate(all="ignore"):
        if node.op_type == "Cast":
            number = numbers[0].astype(dtype.numpy())
            given = numbers[0].item()
            cut = np.trunc(given) if dtype.is_integer() and isinstance(given, float) else given
            rounds_once = facts.dtype(filled) is ir.DataType.FLOAT or dtype is ir.DataType.FLOAT
            exact = dtype is ir.DataType.BOOL or number.item() == cut
            in_range = dtype.is_floating_point() and np.isfinite(number) and number != 0
            exact = exact or (rounds_once and in_range)
        else:
            number = _ON_FILLS[node.op_type](*numbers)
            exact = dtype is not ir.DataType.FLOAT16
    return Replace(op.like(inner, inner.inputs[0], value=np.array([number]))) if exact else None
