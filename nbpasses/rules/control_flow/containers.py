"""Sequences and optionals that are built only to be taken apart."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Operand, Outcome, Replace, op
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
from nbpasses.facts.slots import fits_its_bodies, result_place, slots
from nbpasses.rules.patterns import overridable
from nbpasses.rules.unused_args.signatures import without

family = Family("containers", __doc__)

_EDITS = ("SequenceInsert", "SequenceErase")
_LONGEST = 1024  # elements of a sequence that is followed through a split, or an edit in its middle


class _Elements(NamedTuple):
    """The start of a list, which longer sequences share so that appending copies nothing.

    An element is an input of a node, so that it stays right when that input is replaced.
    """

    items: list[tuple[ir.Node, int]]
    length: int

    def values(self, first: int, end: int) -> list[ir.Value]:
        """Empty if a node that built the sequence has been replaced; the next round sees why."""
        items = self.items[first:end]
        return (
            [operand(*item) for item in items] if all(n.graph is not None for n, _ in items) else []
        )


def _elements(sequence: ir.Value, facts: Context) -> _Elements | None:
    """What a sequence holds, if it is built in plain sight."""
    known: dict[ir.Value, _Elements | None] = facts.memo.setdefault("sequences", {})
    edits = []
    while sequence not in known and (edit := producer(sequence, *_EDITS)) is not None:
        edits.append(edit)
        sequence = operand(edit)
    if sequence not in known:
        start = producer(sequence, "SequenceConstruct", "SequenceEmpty")
        items = [] if start is None else [(start, index) for index in range(len(start.inputs))]
        known[sequence] = None if start is None else _Elements(items, len(items))
    found = known[sequence]
    for edit in reversed(edits):
        found = known[edit.outputs[0]] = None if found is None else _edited(found, edit, facts)
    return found


def _edited(elements: _Elements, edit: ir.Node, facts: Context) -> _Elements | None:
    (items, count), inserts = elements, edit.op_type == "SequenceInsert"
    position = optional(edit, 2 if inserts else 1)
    place = count - (not inserts) if position is None else facts.scalar(position)
    if place is None or not -count <= place < count + inserts:
        return None
    if not (inserts and place == count == len(items)):
        if count > _LONGEST:
            return None
        items = items[:count]
    if inserts:
        items.insert(place, (edit, 1))
    else:
        del items[place]
    return _Elements(items, len(items))


def _all_values(sequence: ir.Value, facts: Context) -> list[ir.Value]:
    elements = _elements(sequence, facts)
    return [] if elements is None else elements.values(0, elements.length)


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
    if not -elements.length <= place < elements.length:
        return Keep("undefined", f"the sequence has no position {place}")
    place %= elements.length
    found = elements.values(place, place + 1)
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
    if (split := producer(node.inputs[0], "SplitToSequence")) is not None:
        sizes = _sizes(split, facts)
        return None if sizes is None else Replace(np.int64(len(sizes)))
    elements = _elements(operand(node), facts)
    return None if elements is None else Replace(np.int64(elements.length))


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
    values = _all_values(operand(node), facts)
    if not values or len({facts.rank(value) for value in values} - {None}) > 1:
        return None
    if not stacks:
        return Replace(op.Concat(*values, axis=axis) if values[1:] else values[0])
    if values[1:]:
        return Keep("no-saving", "stacking without the sequence takes an Unsqueeze for each tensor")
    return Replace(op.Unsqueeze(values[0], axes=[axis]))


@family.rule(
    *_EDITS,
    safety=EXACT,
    late=True,  # its readers may do without the sequence altogether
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
    if following is not None and _elements(following.outputs[0], facts) is not None:
        return None  # the last edit takes the whole chain
    values = _all_values(node.outputs[0], facts)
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
    "Loop",
    safety=EXACT,
    since=11,
    example="""g (float[3] x) => (float[4,3] y) <int64 n = {4}, bool go = {1}> {
        empty = SequenceEmpty()
        rows = Loop(n, go, empty) <body = step (int64 i, bool c, seq(float[3]) s)
            => (bool c, seq(float[3]) longer) {
            row = Tanh(x)
            longer = SequenceInsert(s, row) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(rows) }""",
)
def collect_without_sequence(node: ir.Node, facts: Context) -> Outcome:
    """A sequence that a Loop appends to at each trip, and that is then stacked, is a scan output.

    With no trip the original fails, since an empty sequence cannot be stacked.
    """
    for slot in slots(node) if fits_its_bodies(node) else ():
        empty = None if slot.input is None else producer(node.inputs[slot.input], "SequenceEmpty")
        if empty is None or slot.input is None or slot.output is None:
            continue
        body: ir.Graph = attribute(node, "body")
        append = sole_reader(body.inputs[slot.input], "SequenceInsert")
        stack = sole_reader(node.outputs[slot.output], "ConcatFromSequence")
        if append is None or stack is None or not attribute(stack, "new_axis", 0):
            continue
        longer, row = body.outputs[result_place(slot)], operand(append, 1)
        if longer is not append.outputs[0] or uses(longer) or optional(append, 2) is not None:
            continue
        rows = ir.Value(type=ir.TensorType(ir.DataType(attribute(empty, "dtype", 1))))
        if rows.dtype is ir.DataType.STRING:  # onnxruntime empties those that a Loop collects
            continue
        axis, rank = attribute(stack, "axis"), facts.rank(row)
        result: Operand = rows
        if axis != 0:
            if rank is None or not -rank - 1 <= axis <= rank:
                continue
            order = list(range(1, rank + 1))
            order.insert(axis % (rank + 1), 0)
            result = op.Transpose(rows, perm=order)
        edits = without(node, [slot], facts)
        return Replace(also={stack.outputs[0]: result}, prune=edits, exports={rows: [row]})
    return None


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
