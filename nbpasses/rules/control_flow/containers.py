"""Sequences and optionals that are built only to be taken apart."""

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import dims
from nbpasses.facts.graphs import (
    attribute,
    is_op,
    operand,
    optional,
    producer,
    sole_reader,
    uses,
)
from nbpasses.rules.patterns import overridable

family = Family("containers", __doc__)

_EDITS = ("SequenceInsert", "SequenceErase")
_LONGEST = 1024  # elements of a sequence that is followed through its edits

# An element is an input of a node, so that it stays right when that input is replaced.
Elements = tuple[tuple[ir.Node, int], ...]


def _elements(sequence: ir.Value, facts: Context) -> Elements | None:
    """What a sequence holds, if it is built in plain sight."""
    known: dict[ir.Value, Elements | None] = facts.memo.setdefault("sequences", {})
    edits = []
    while sequence not in known and (edit := producer(sequence, *_EDITS)) is not None:
        edits.append(edit)
        sequence = operand(edit)
    if sequence not in known:
        start = producer(sequence, "SequenceConstruct", "SequenceEmpty")
        known[sequence] = start and tuple((start, index) for index in range(len(start.inputs)))
    found = known[sequence]
    for edit in reversed(edits):
        found = known[edit.outputs[0]] = None if found is None else _edited(found, edit, facts)
    return found


def _edited(elements: Elements, edit: ir.Node, facts: Context) -> Elements | None:
    inserts, count = edit.op_type == "SequenceInsert", len(elements)
    position = optional(edit, 2 if inserts else 1)
    place = count - (not inserts) if position is None else facts.scalar(position)
    if place is None or not -count <= place < count + inserts or count > _LONGEST:
        return None
    place += count if place < 0 else 0
    if inserts:
        return (*elements[:place], (edit, 1), *elements[place:])
    return elements[:place] + elements[place + 1 :] if count else None


def _values(elements: Elements | None) -> list[ir.Value] | None:
    """None if a node that built the sequence has been replaced since; the next round sees it."""
    if elements is None or any(node.graph is None for node, _ in elements):
        return None
    return [operand(*element) for element in elements]


@family.rule(
    "SequenceAt",
    safety=EXACT,
    example="""g (float[2] a, float[2] b) => (float[2] y) <int64 last = {-1}> {
        s = SequenceConstruct(a, b)
        t = SequenceAt(s, last)
        y = Sub(a, t) }""",
    near_miss="""g (float[2] a, float[2] b, int64 i) => (float[2] y) {
        s = SequenceConstruct(a, b)
        y = SequenceAt(s, i) }""",
)
def read_sequence_element(node: ir.Node, facts: Context) -> Outcome:
    """An element of a sequence that was just built is the value that was put there."""
    elements, place = _elements(operand(node), facts), facts.scalar(node.inputs[1])
    if elements is None:
        return None
    if place is None:
        unknown = Keep("not-constant", "its position is only known when the model runs")
        return overridable(facts, node.inputs[1]) or unknown
    if not -len(elements) <= place < len(elements):
        return Keep("undefined", f"the sequence has no position {place}")
    found = _values((elements[place],))
    return Replace(*found) if found else None


@family.rule(
    "SequenceLength",
    safety=EXACT,
    example="""g (float[2] a, float[2] b, int64 n) => (int64 y) {
        s = SequenceConstruct(a, b)
        length = SequenceLength(s)
        y = Add(n, length) }""",
)
def fold_sequence_length(node: ir.Node, facts: Context) -> Outcome:
    """The length of a sequence is a constant where its elements can be counted."""
    split = producer(node.inputs[0], "SplitToSequence")
    parts = _elements(operand(node), facts) if split is None else _sizes(split, facts)
    return None if parts is None else Replace(np.int64(len(parts)))


@family.rule(
    "ConcatFromSequence",
    safety=EXACT,
    example="""g (float[2] a, float[3] b) => (float[5] y) {
        s = SequenceConstruct(a, b)
        y = ConcatFromSequence<axis = 0>(s) }""",
    near_miss="""g (float[2] a, float[2] b) => (float[2,2] y) {
        s = SequenceConstruct(a, b)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(s) }""",
)
def concat_without_sequence(node: ir.Node, facts: Context) -> Outcome:
    """Tensors can be joined without being put in a sequence first."""
    axis, stacks = attribute(node, "axis"), bool(attribute(node, "new_axis", 0))
    if (split := producer(node.inputs[0], "SplitToSequence")) is not None:
        gap, rank = axis - attribute(split, "axis", 0), facts.rank(split.inputs[0])
        undoes = _drops_axis(split) is stacks and abs(gap) in (0, rank)
        return Replace(split.inputs[0]) if undoes else None
    values = _values(_elements(operand(node), facts))
    if not values:
        return None
    if not stacks:
        return Replace(op.Concat(*values, axis=axis) if values[1:] else values[0])
    if values[1:]:
        return Keep("no-saving", "stacking without the sequence takes an Unsqueeze for each tensor")
    return Replace(op.Unsqueeze(values[0], axes=[axis]))


@family.rule(
    *_EDITS,
    safety=EXACT,
    example="""g (float[2] a, float[2] b) => (seq(float[2]) y) {
        empty = SequenceEmpty()
        one = SequenceInsert(empty, a)
        y = SequenceInsert(one, b) }""",
)
def construct_sequence_at_once(node: ir.Node, facts: Context) -> Outcome:
    """A sequence that is built by inserting and erasing can be built in one step."""
    if sole_reader(operand(node)) is not node:
        return None
    following = sole_reader(node.outputs[0], *_EDITS)
    if following is not None and _elements(following.outputs[0], facts):
        return None  # the last edit takes the whole chain
    values = _values(_elements(node.outputs[0], facts))
    return Replace(op.SequenceConstruct(*values), min_saving=1) if values else None


def _drops_axis(split: ir.Node) -> bool | None:
    """Whether the parts lack the axis that was split. None where back ends differ on that."""
    if attribute(split, "keepdims", 1):
        return False
    return True if optional(split, 1) is None else None


def _sizes(split: ir.Node, facts: Context) -> list[dims.Dim] | None:
    """The size of each part of a SplitToSequence, if their number is known."""
    given, shape, axis = (
        optional(split, 1),
        facts.shape(split.inputs[0]),
        attribute(split, "axis", 0),
    )
    if facts.rank(given) == 1:
        return facts.content(given)
    step = 1 if given is None else facts.scalar(given)
    if shape is None or not -len(shape) <= axis < len(shape) or step is None or step < 1:
        return None
    size = shape[axis]
    if not isinstance(size, int) or size > step * _LONGEST:
        return None
    return [min(step, size - start) for start in range(0, size, step)]


@family.rule(
    "SplitToSequence",
    safety=EXACT,
    example="""g (float[4] x) => (float[2] y) <int64 two = {2}, int64 i = {0}, int64 j = {1}> {
        s = SplitToSequence(x, two)
        a = SequenceAt(s, i)
        b = SequenceAt(s, j)
        y = Sub(a, b) }""",
)
def split_without_sequence(node: ir.Node, facts: Context) -> Outcome:
    """Parts that are only read at fixed positions can come from a Split."""
    sequence, sizes = node.outputs[0], _sizes(node, facts)
    if not sizes or _drops_axis(node) is not False or sequence.is_graph_output():
        return None
    places = {}
    for reader, _ in uses(sequence):
        if is_op(reader, "SequenceLength"):
            continue
        place = facts.scalar(reader.inputs[1]) if is_op(reader, "SequenceAt") else None
        if place is None or not -len(sizes) <= place < len(sizes) or reader.graph is not node.graph:
            return None
        places[reader.outputs[0]] = place
    is_static = dims.is_static(sizes)
    if not places or not (is_static or facts.dtype(node.inputs[1]) is ir.DataType.INT64):
        return None
    parts = op.Split(
        node.inputs[0],
        outputs=len(sizes),
        axis=attribute(node, "axis", 0),
        split=sizes if is_static else node.inputs[1],
    ).named_after(node)
    return Replace(also={value: parts[place] for value, place in places.items()})


@family.rule(
    "SequenceAt",
    safety=EXACT,
    example="""g (float[N,2] x) => (float[2] y) <int64 i = {-1}> {
        rows = SplitToSequence<keepdims = 0>(x)
        y = SequenceAt(rows, i) }""",
)
def take_part_without_sequence(node: ir.Node, facts: Context) -> Outcome:
    """One part of a tensor can be gathered or sliced without splitting all of it."""
    split = producer(node.inputs[0], "SplitToSequence")
    if split is None:
        return None
    whole, axis, position = split.inputs[0], attribute(split, "axis", 0), node.inputs[1]
    place, drops = facts.scalar(position), _drops_axis(split)
    if drops and facts.rank(position) == 0:
        return Replace(op.Gather(whole, position, axis=axis))
    if drops is not False or place is None:
        return None
    given, sizes = optional(split, 1), _sizes(split, facts)
    if sizes is not None and dims.is_static(sizes) and -len(sizes) <= place < len(sizes):
        start = sum(sizes[:place])
        end = start + sizes[place]
    elif given is None or (facts.rank(given) == 0 and facts.scalar(given) is not None):
        step = 1 if given is None else facts.scalar(given)
        start, end = place * step, (place + 1) * step
        if not 0 <= start < end < 2**31 - 1:
            return None
    else:
        return None
    return Replace(op.Slice(whole, starts=[start], ends=[end], axes=[axis]))


@family.rule(
    "OptionalGetElement",
    "OptionalHasElement",
    safety=EXACT,
    example="""g (float[2] x) => (float[2] y) {
        maybe = Optional(x)
        t = OptionalGetElement(maybe)
        y = Relu(t) }""",
)
def unwrap_optional(node: ir.Node, facts: Context) -> Outcome:
    """Whether an optional that was just built holds a value, and which, is known."""
    value = optional(node, 0)
    wrapper = producer(value, "Optional")
    if wrapper is not None:
        value = optional(wrapper, 0)
    elif value is not None and (
        facts.dtype(value) is None or isinstance(value.type, ir.OptionalType)
    ):
        return None
    if node.op_type == "OptionalGetElement":
        return None if value is None else Replace(value)
    if value is not None and node.graph in facts.layout.function_of and value.is_graph_input():
        return None  # a call may leave it out
    return Replace(np.bool_(value is not None))
