"""Concat, Pad and ScatterND, and what takes their results apart again."""

import itertools
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import dims, operators, parameters
from nbpasses.facts.dims import Dim
from nbpasses.facts.graphs import (
    attribute,
    operand,
    operands,
    optional,
    producer,
    sole_reader,
    uses,
)
from nbpasses.facts.parameters import Cut
from nbpasses.rules.chains.slices import Window, sliced, window
from nbpasses.rules.elements import MOST_ELEMENTS, fill

family = Family("joins", __doc__)

_MOST_PARTS = 512


def _axis(node: ir.Node, facts: Context) -> int:
    """Counted from the front, if the rank is known."""
    axis, rank = attribute(node, "axis", 0), facts.rank(node.outputs[0])
    return axis % rank if rank else axis


def _nests(inner: ir.Node | None, outer: ir.Node | None, facts: Context) -> bool:
    if inner is None or outer is None or inner in facts.pins or outer in facts.pins:
        return False
    return sole_reader(inner.outputs[0]) is outer and _axis(inner, facts) == _axis(outer, facts)


@family.rule(
    "Concat",
    safety=EXACT,
    example="""g (float[2] a, float[2] b, float[2] c) => (float[6] y)
        { t = Concat<axis = 0>(a, b)  y = Concat<axis = 0>(t, c) }""",
)
def merge_concats(node: ir.Node, facts: Context) -> Outcome:
    """A Concat of Concats along the same axis is one Concat."""
    if _nests(node, sole_reader(node.outputs[0], "Concat"), facts):
        return None  # the outermost takes the whole tree at once
    parts, pending, merged = [], [(value, node) for value in reversed(operands(node))], False
    while pending:
        value, reader = pending.pop()
        inner = producer(value, "Concat")
        if inner is not None and _nests(inner, reader, facts):
            pending += [(part, inner) for part in reversed(operands(inner))]
            merged = True
        else:
            parts.append(value)
    return Replace(op.like(node, *parts)) if merged else None


def _joined(node: ir.Node, parts: list[ir.Value]) -> Replace:
    return Replace(parts[0] if len(parts) == 1 else op.like(node, *parts))


@family.rule(
    "Concat",
    safety=EXACT,
    example="""g (float[0,3] past, float[N,3] x) => (float[N,3] y)
        { t = Concat<axis = 0>(past, x)  y = Relu(t) }""",
)
def drop_empty_concat_input(node: ir.Node, facts: Context) -> Outcome:
    """An input that is empty along the axis adds nothing to a Concat."""
    axis = attribute(node, "axis")
    parts = [v for v in operands(node) if not (shape := facts.shape(v)) or shape[axis] != 0]
    return _joined(node, parts) if 0 < len(parts) < len(node.inputs) else None


def _split_windows(split: ir.Node, facts: Context) -> dict[ir.Value, Window]:
    sizes = parameters.split_sizes(split, facts)
    if sizes is None or facts.shape(split.inputs[0]) is None:
        return {}
    source, axis = operand(split), _axis(split, facts)
    spans = zip(split.outputs, itertools.accumulate([0, *sizes]), sizes, strict=False)
    return {part: Window(source, axis, first, size) for part, first, size in spans}


def _whole_run(parts: list[ir.Value], start: int, axis: int, facts: Context) -> int:
    """How many parts, from this one on, are all of one value in order."""
    maker = producer(parts[start], "Split", "Slice", "Gather")
    if maker is None:
        return 0
    if maker.op_type == "Split":
        count = len(maker.outputs) if maker.outputs[0] is parts[start] else 0
        whole = parts[start : start + count] == list(maker.outputs[:count])
        return count if whole and _axis(maker, facts) == axis else 0
    reached: Dim = 0
    for place in range(start, len(parts)):
        cutter = parts[place].producer()
        found = None if cutter is None else window(cutter, facts)
        if found is None or found[:3] != (maker.inputs[0], axis, reached):
            break
        if found.size == dims.maximum((facts.shape(found.source) or ())[axis] - reached, 0):
            return place + 1 - start
        reached += found.size
    return 0


@family.rule(
    "Concat",
    safety=EXACT,
    example="""g (float[4] x) => (float[4] y)
        { a, b = Split<num_outputs = 2>(x)  t = Concat<axis = 0>(a, b)  y = Relu(t) }""",
)
def rejoin_split(node: ir.Node, facts: Context) -> Outcome:
    """Joining all the parts of a Split, or Slices that cover an axis, gives the whole back."""
    given, parts, place, axis = operands(node), [], 0, _axis(node, facts)
    while place < len(given):
        count, maker = _whole_run(given, place, axis, facts), given[place].producer()
        parts.append(operand(maker) if count > 1 and maker is not None else given[place])
        place += max(count, 1)
    return _joined(node, parts) if len(parts) < len(given) else None


def _inside(concat: ir.Node, wanted: Window, facts: Context) -> Window | None:
    """The same elements in one input of a Concat."""
    if wanted.axis != _axis(concat, facts):
        return None
    offset: Dim = 0
    for part in operands(concat):
        shape = facts.shape(part)
        if not shape:
            return None
        first, size = wanted.first - offset, shape[wanted.axis]
        if dims.at_most(0, first) and dims.at_most(first + wanted.size, size):
            return Window(part, wanted.axis, first, wanted.size)
        offset += size
    return None


def _is_whole(found: Window, facts: Context) -> bool:
    return (found.first, found.size) == (0, (facts.shape(found.source) or ())[found.axis])


def _pick_parts(node: ir.Node, concat: ir.Node, facts: Context) -> list[ir.Value]:
    """The inputs of a Concat that a Gather takes, if each index is a whole one of them."""
    picks = facts.ints(node.inputs[1]) if facts.rank(node.inputs[1]) == 1 else None
    if not picks or not sole_reader(concat.outputs[0]):
        return []
    axis = _axis(node, facts)
    found = [_inside(concat, Window(operand(node), axis, pick, 1), facts) for pick in picks]
    parts = [each.source for each in found if each is not None and _is_whole(each, facts)]
    return parts if len(parts) == len(picks) else []


def _pick_index(node: ir.Node, concat: ir.Node, facts: Context) -> Any:
    """What a Gather of one index takes, from the input of the Concat that holds it."""
    shape, after = facts.shape(node.inputs[0]), facts.shape(node.outputs[0])
    picks = facts.ints(node.inputs[1])
    if not shape or after is None or not picks:
        return None
    axis = attribute(node, "axis", 0) % len(shape)
    index = picks[0] + shape[axis] if picks[0] < 0 else picks[0]
    found = _inside(concat, Window(operand(node), axis, index, 1), facts)
    if found is None or not isinstance(found.first, int):
        return None
    stacker = producer(found.source, *operators.RESHAPES)
    if stacker is not None and facts.shape(stacker.inputs[0]) == after and _is_whole(found, facts):
        return stacker.inputs[0]
    return op.like(node, found.source, np.array(found.first, np.int64))


@family.rule(
    "Slice",
    "Gather",
    "Split",
    safety=EXACT,
    example="""g (float[2] a, float[3] b) => (float[3] y) <int64[1] start = {2}, int64[1] end = {5}>
        { t = Concat<axis = 0>(a, b)  u = Slice(t, start, end)  y = Relu(u) }""",
)
def pick_from_concat(node: ir.Node, facts: Context) -> Outcome:
    """What is taken out of a Concat can be taken from the input that it came from."""
    concat = producer(node.inputs[0], "Concat")
    if concat is None or len(concat.inputs) > _MOST_PARTS:
        return None
    if node.op_type == "Split":
        spans = [_inside(concat, each, facts) for each in _split_windows(node, facts).values()]
        whole = [part.source for part in spans if part is not None and _is_whole(part, facts)]
        return Replace(*whole, min_saving=0) if len(whole) == len(node.outputs) else None
    picked = None
    if node.op_type == "Gather" and facts.rank(node.inputs[1]) == 0:
        picked = _pick_index(node, concat, facts)
    elif node.op_type == "Gather" and (parts := _pick_parts(node, concat, facts)):
        picked = parts[0] if len(parts) == 1 else op.like(concat, *parts)
    elif (wanted := window(node, facts)) and (found := _inside(concat, wanted, facts)):
        if _is_whole(found, facts):
            picked = found.source
        elif dims.is_static(found[2:]):
            picked = sliced(found.source, {found.axis: Cut(found.first, sum(found[2:]), 1)})
    if isinstance(picked, ir.Value):
        return Replace(picked)
    # A new node in place of this one is a gain only if the Concat can go.
    readers = uses(concat.outputs[0])
    goes = len(readers) <= 8 and all(use.node.op_type in ("Slice", "Gather") for use in readers)
    return Replace(picked) if picked is not None and goes else None


def _padding(node: ir.Node, facts: Context) -> tuple[str, bytes] | None:
    """The mode of a Pad, and the bits that it fills with, without those of 0."""
    mode, given = attribute(node, "mode", "constant"), optional(node, 2)
    number = np.float32(attribute(node, "value", 0)) if given is None else fill(given, facts)
    if mode not in ("constant", "edge") or number is None:
        return None
    return mode, number.tobytes() if any(number.tobytes()) else b""


@family.rule(
    "Pad",
    safety=EXACT,
    example="""g (float[3] x) => (float[7] y) <int64[2] pads = {1, 1}>
        { t = Pad(x, pads)  y = Pad(t, pads) }""",
    near_miss="""g (float[3] x) => (float[7] y) <int64[2] pads = {1, 1}, float one = {1.0}>
        { t = Pad(x, pads)  y = Pad(t, pads, one) }""",
)
def merge_pads(node: ir.Node, facts: Context) -> Outcome:
    """Two Pads that fill in the same way are one Pad."""
    inner = producer(node.inputs[0], "Pad")
    if inner is None:
        return None
    first, second = parameters.pads(inner, facts), parameters.pads(node, facts)
    if not first or not second or not all(map(dims.is_static, first + second)):
        return None
    if _padding(node, facts) is None or _padding(node, facts) != _padding(inner, facts):
        return Keep("different-fill", "one Pad cannot fill as these two do")
    amounts = np.array([first, second])
    if min(amounts[0].min(), amounts.sum(0).min()) < 0:  # the second may crop what the first added
        return Keep("crops", "one of the two Pads takes elements away")
    pads = amounts.sum(0).T.ravel().tolist()
    merged = op.like(node, inner.inputs[0], None, optional(node, 2), pads=pads)
    return Replace(merged, absorbs=[inner])


def _counts_through(indices: ir.Value, shape: dims.Shape, facts: Context) -> bool:
    """Whether ScatterND indices name each place in the leading axes of a shape, in order."""
    own = facts.shape(indices)
    if not own or own[:-1] != shape[: len(own) - 1] or own[-1] != len(own) - 1:
        return False
    if (array := facts.array(indices, MOST_ELEMENTS)) is not None:
        return np.array_equal(np.moveaxis(array, -1, 0), np.indices(array.shape[:-1]))
    stack = producer(indices, "Concat")
    columns = [indices] if stack is None or _axis(stack, facts) != len(own) - 1 else operands(stack)
    return len(columns) == own[-1] and all(
        _counts_along(column, own[:-1], axis, facts) for axis, column in enumerate(columns)
    )


def _counts_along(column: ir.Value, grid: dims.Shape, axis: int, facts: Context) -> bool:
    """Whether each element of a grid of indices is its own place along this axis."""
    if facts.shape(column) != (*grid, 1):
        return False
    if grid[axis] == 1:
        return True  # any other index would be out of range
    value = column
    if (reshape := producer(value, *operators.RESHAPES)) and facts.shape(reshape.inputs[0]) == grid:
        value = operand(reshape)
    if (expand := producer(value, "Expand")) and facts.shape(value) == grid:
        value = operand(expand)
        line = (grid[axis], *[1] * len(grid[axis + 1 :]))
        shape = facts.shape(value) or ()
        if shape[-len(line) :] != line or set(shape[: -len(line)]) - {1}:
            return False
    elif dims.product(grid) != grid[axis]:
        return False
    if (array := facts.array(value, MOST_ELEMENTS)) is not None:
        return np.array_equal(array.ravel(), np.arange(array.size))
    reshape = producer(value, *operators.RESHAPES)
    count = producer(value if reshape is None else reshape.inputs[0], "Range")
    return count is not None and [*map(facts.ints, count.inputs[::2])] == [[0], [1]]


@family.rule(
    "ScatterND",
    safety=EXACT,
    example="""g (float[2,3] x, float[2,3] new) => (float[2,3] y) <int64[2,1] rows = {0, 1}>
        { t = ScatterND(x, rows, new)  y = Relu(t) }""",
)
def bypass_full_scatter(node: ir.Node, facts: Context) -> Outcome:
    """A ScatterND that overwrites every element in order gives its updates."""
    shape = facts.shape(node.inputs[0])
    if shape is None or attribute(node, "reduction", "none") != "none":
        return None
    return Replace(node.inputs[2]) if _counts_through(operand(node, 1), shape, facts) else None
