"""Slices, and the Gathers and Splits that do the same."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Keep, Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import dims, parameters
from nbpasses.facts.dims import Dim
from nbpasses.facts.graphs import attribute, is_op, operand, producer, sole_reader, uses
from nbpasses.facts.parameters import END, Cut
from nbpasses.rules.chains.links import absorbed, can_run

family = Family("slices", __doc__)

_MOST_PARTS = 512
_FAR = 2**31 - 1  # from here on, back ends differ on whether a bound is a number or "the end"
_REVERSED = Cut(-1, -END, -1)


class Window(NamedTuple):
    """A run of neighbouring elements along one axis of a value."""

    source: ir.Value
    axis: int
    first: Dim
    size: Dim


def window(node: ir.Node, facts: Context) -> Window | None:
    """What a Slice, or a Gather of a list of indices, takes, if it is one run."""
    shape = facts.shape(node.inputs[0]) if is_op(node, "Slice", "Gather") else None
    if not shape or not can_run(node, facts):
        return None
    if node.op_type == "Gather":
        axis, picks = attribute(node, "axis", 0) % len(shape), facts.ints(node.inputs[1])
        if not picks or facts.rank(node.inputs[1]) != 1:
            return None
        places = [pick + shape[axis] if pick < 0 else pick for pick in picks]
        ordered = all(place == places[0] + count for count, place in enumerate(places))
        return Window(operand(node), axis, places[0], len(picks)) if ordered else None
    found = []
    for axis, cut in (parameters.cuts(node, facts) or {}).items():
        taken = cut.window(shape[axis]) if cut.step == 1 else None
        if taken is None:
            return None
        if taken != (0, shape[axis]):
            found.append(Window(operand(node), axis, *taken))
    return found[0] if len(found) == 1 else None


def sliced(source: ir.Value, cuts: dict[int, Cut]) -> ir.Value | Draft:
    if not cuts:
        return source
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    strided = set(steps) != {1}
    return op.Slice(
        source, starts=starts, ends=ends, axes=[*cuts], steps=steps if strided else None
    )


def _composed(inner: Any, outer: Any, size: Dim | None) -> Cut | None:
    """One cut for two of the same axis."""
    if isinstance(size, int):
        first, count = inner.window(size)
        skipped, count = outer.window(count)
        if count <= 1:
            start = first + skipped * inner.step if count else 0
            return Cut(start, start + count, 1)
        start, step = first + skipped * inner.step, inner.step * outer.step
        end = start + count * step
        return Cut(start, end if end >= 0 else -size - 1, step)
    if all(cut[::2] == _REVERSED[::2] and cut.end <= -(2**62) for cut in (inner, outer)):
        return Cut(0, END, 1)
    if min(inner.step, outer.step) <= 0 or min(inner.start, outer.start) < 0:
        return None
    start, step = inner.start + outer.start * inner.step, inner.step * outer.step
    if outer.end >= 2**62:
        end = inner.end
    elif outer.end >= 0 and inner.end >= 0:
        end = min(inner.end, inner.start + outer.end * inner.step)
    elif outer.end < 0 and inner.step == 1 and not 0 <= inner.end < 2**62:
        end = outer.end + min(inner.end, 0)
    else:
        return None
    return Cut(start, end, step) if max(start, step) < _FAR and end > -_FAR else None


@family.rule(
    "Slice",
    safety=EXACT,
    example="""g (float[N,6] x) => (float[M,5] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] end = {6}>
        { t = Slice(x, one, end, zero)  y = Slice(t, one, end, one) }""",
    near_miss="""g (float[N] x) => (float[M] y)
        <int64[1] start = {-4}, int64[1] one = {1}, int64[1] end = {6}>
        { t = Slice(x, start, end)  y = Slice(t, one, end) }""",
)
def merge_slices(node: ir.Node, facts: Context) -> Outcome:
    """A Slice of a Slice is one Slice."""
    inner = producer(node.inputs[0], "Slice")
    if inner is None:
        return None
    first, second = parameters.cuts(inner, facts), parameters.cuts(node, facts)
    if first is None or second is None:
        return None
    if not all(map(dims.is_static, (*first.values(), *second.values()))):
        return Keep("computed-bounds", "joining bounds that are computed would take more nodes")
    shape, cuts = facts.shape(inner.inputs[0]), first | second
    for axis in first.keys() & second.keys():
        size = None if shape is None else shape[axis]
        cut = _composed(first[axis], second[axis], size)
        if cut is None:
            return Keep("unknown-size", "where the two leave an axis depends on its size")
        cuts[axis] = cut
        if cut in ((0, END, 1), (0, size, 1)):
            del cuts[axis]
    return Replace(sliced(operand(inner), cuts), absorbs=absorbed(inner, ["Slice"]) if cuts else ())


def _lone_index(node: ir.Node, facts: Context) -> tuple[int, int] | None:
    """The axis and the index of a Slice, if its only reader squeezes that axis away."""
    squeeze = sole_reader(node.outputs[0], "Squeeze", "Reshape", "Flatten")
    cuts = None if squeeze is None or node.op_type != "Slice" else parameters.cuts(node, facts)
    if squeeze is None or cuts is None or not can_run(squeeze, facts):
        return None
    shape, before = facts.shape(node.outputs[0]), facts.shape(node.inputs[0])
    if before is not None:
        cuts = {i: cut for i, cut in cuts.items() if cut.window(before[i]) != (0, before[i])}
    if len(cuts) != 1:
        return None
    ((axis, (start, end, step)),) = cuts.items()
    if squeeze.op_type == "Squeeze":
        drops = parameters.axes(squeeze, facts) == [axis]
    else:
        rest = shape and shape[axis] == 1 and shape[:axis] + shape[axis + 1 :]
        drops = rest is not False and rest is not None and rest == facts.shape(squeeze.outputs[0])
    # A start before the beginning is moved to it, where a Gather would fail.
    if not drops or step < 0 or not isinstance(start, int) or (start < -1 and end != start + 1):
        return None
    return axis, start


@family.rule(
    "Squeeze",
    "Reshape",
    "Flatten",
    after=("Slice",),
    safety=EXACT,
    example="""g (float[N,3] x) => (float[N] y) <int64[1] one = {1}, int64[1] two = {2}>
        { t = Slice(x, one, two, one)  y = Squeeze(t, one) }""",
)
def merge_slice_and_squeeze(node: ir.Node, facts: Context) -> Outcome:
    """Slicing out one index and dropping its axis is a Gather."""
    inner = producer(node.inputs[0], "Slice")
    found = None if inner is None else _lone_index(inner, facts)
    if inner is None or found is None:
        return None
    return Replace(op.Gather(inner.inputs[0], np.array(found[1], np.int64), axis=found[0]))


@family.rule(
    "Slice",
    "Gather",
    safety=EXACT,
    example="""g (float[4] x) => (float[2] y)
        <int64[1] start = {0}, int64[1] half = {2}, int64[1] end = {4}>
        { a = Slice(x, start, half)  b = Slice(x, half, end)  y = Mul(a, b) }""",
)
def merge_slices_into_split(node: ir.Node, facts: Context) -> Outcome:
    """Slices or Gathers that share out a whole axis between them are one Split."""
    source = operand(node)
    head = window(node, facts) if 2 <= len(uses(source)) <= _MOST_PARTS else None
    if head is None or head.first != 0:
        return None
    total = (facts.shape(source) or ())[head.axis]
    starting: dict[Dim, tuple[ir.Node, Dim]] = {}
    for reader, index in uses(source):
        found = window(reader, facts) if not index and reader.graph is node.graph else None
        if found and found.axis == head.axis and dims.is_static(found[2:]) and found.size:
            if reader not in facts.pins:
                starting.setdefault(found.first, (reader, found.size))
    starting[0] = node, head.size
    parts, sizes, reached = [], [], 0
    while isinstance(head.size, int) and reached in starting:
        part, size = starting.pop(reached)
        parts.append(part)
        sizes.append(size)
        reached += size  # type: ignore[assignment]
    # Where each part is squeezed, Gathers take fewer nodes.
    if reached != total or len(parts) < 2 or all(_lone_index(part, facts) for part in parts):
        return None
    split = op.Split(source, outputs=len(parts), axis=head.axis, split=sizes)
    return Replace(also={part.outputs[0]: split[place] for place, part in enumerate(parts)})


@family.rule(
    "Slice",
    safety=EXACT,
    example="""g (float[4] x) => (float[4] y)
        <int64[2] pads = {1, 1}, int64[1] start = {1}, int64[1] end = {-1}>
        { t = Pad(x, pads)  u = Slice(t, start, end)  y = Relu(u) }""",
)
def cancel_pad_and_slice(node: ir.Node, facts: Context) -> Outcome:
    """A Slice that cuts off just what a Pad added gives the Pad's input."""
    pad = producer(node.inputs[0], "Pad")
    if pad is None:
        return None
    pads, cuts = parameters.pads(pad, facts), parameters.cuts(node, facts)
    shape, padded = facts.shape(pad.inputs[0]), facts.shape(pad.outputs[0])
    if pads is None or cuts is None or shape is None or padded is None:
        return None
    for axis, (before, after) in enumerate(pads):
        cut = cuts.get(axis, Cut(0, END, 1))
        grows = dims.at_most(0, before) and dims.at_most(0, after)
        if not grows or cut.step != 1 or cut.window(padded[axis]) != (before, shape[axis]):
            return None
    return Replace(pad.inputs[0])
