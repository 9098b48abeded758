"""Operators that would move, convert or select elements, and leave each as and where it is."""

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import dims, effects, operators, parameters
from nbpasses.facts.graphs import attribute, is_used, operand, optional, producer
from nbpasses.rules.elements import MOST_ELEMENTS, covers, fill, overridable_fill

family = Family("movement", __doc__)


def _keeps_shape(node: ir.Node, facts: Context) -> bool:
    shape = facts.shape(node.inputs[0])
    return shape is not None and shape == facts.shape(node.outputs[0])


def _targets_own_shape(node: ir.Node) -> bool:
    """This needs no rank."""
    measure = producer(optional(node, 1), "Shape")
    whole = (
        measure is not None and not attribute(measure, "start") and "end" not in measure.attributes
    )
    return whole and measure is not None and measure.inputs[0] is node.inputs[0]


@family.rule(
    "Cast",
    "CastLike",
    safety=EXACT,
    example="g (float[3] x) => (float[3] y) { t = Cast<to = 1>(x)  y = Relu(t) }",
)
def remove_same_type_cast(node: ir.Node, facts: Context) -> Outcome:
    """A cast to the type that a value already has does nothing."""
    dtype = facts.dtype(node.inputs[0])
    same = dtype is not None and dtype == facts.dtype(node.outputs[0])
    return Replace(node.inputs[0]) if same else None


@family.rule(
    *sorted(operators.RESHAPES),
    safety=EXACT,
    example="""g (float[N,6] x) => (float[N,6] y) <int64[2] s = {-1, 6}>
        { t = Reshape(x, s)  y = Relu(t) }""",
)
def remove_same_shape_reshape(node: ir.Node, facts: Context) -> Outcome:
    """Reshaping a value to the shape that it already has does nothing."""
    same = _keeps_shape(node, facts) or (node.op_type == "Reshape" and _targets_own_shape(node))
    return Replace(node.inputs[0]) if same else None


@family.rule(
    "Expand",
    safety=EXACT,
    example="""g (float[N,3] x) => (float[N,3] y) <int64[2] s = {1, 3}>
        { t = Expand(x, s)  y = Relu(t) }""",
)
def remove_same_shape_expand(node: ir.Node, facts: Context) -> Outcome:
    """An Expand to sizes that the value already has does nothing."""
    same = covers(facts.shape(node.inputs[0]), facts.shape(node.outputs[0]))
    return Replace(node.inputs[0]) if same or _targets_own_shape(node) else None


@family.rule(
    "Slice",
    safety=EXACT,
    example="""g (float[N] x) => (float[N] y) <int64[1] a = {0}, int64[1] b = {9223372036854775807}>
        { t = Slice(x, a, b)  y = Relu(t) }""",
    near_miss="""g (float[N] x) => (float[M] y) <int64[1] a = {0}, int64[1] b = {1000000000}>
        { y = Slice(x, a, b) }""",
)
def remove_whole_slice(node: ir.Node, facts: Context) -> Outcome:
    """A Slice that takes every element in order does nothing."""
    cuts, shape = parameters.cuts(node, facts), facts.shape(node.inputs[0])
    if cuts is None or shape is None:
        bounds = [facts.parameter(node, name, [1]) for name in ("starts", "ends", "steps")]
        whole = [set(given or ()) for given in bounds] == [{0}, {parameters.END}, {1}]
        return Replace(node.inputs[0]) if whole else None
    partial = [cut for i, cut in cuts.items() if cut.window(shape[i]) != (0, shape[i])]
    if not partial:
        return Replace(node.inputs[0])
    if all((c.start, c.step) == (0, 1) and dims.at_most(10**6, c.end) for c in partial):
        return Keep("unknown-size", "its end is far, but the axis is not known to be shorter")
    return None


@family.rule(
    "Gather",
    safety=EXACT,
    example="""g (float[3,2] x) => (float[3,2] y) <int64[3] i = {0, 1, 2}>
        { t = Gather(x, i)  y = Relu(t) }""",
)
def remove_whole_gather(node: ir.Node, facts: Context) -> Outcome:
    """A Gather of every index in order does nothing."""
    indices = node.inputs[1]
    if facts.rank(indices) != 1 or not _keeps_shape(node, facts):
        return None
    if (count := producer(indices, "Range")) is not None:
        ordered = facts.ints(count.inputs[0]) == [0] and facts.ints(count.inputs[2]) == [1]
    else:
        picks = facts.array(indices, MOST_ELEMENTS)
        ordered = picks is not None and all(
            pick in (place, place - len(picks)) for place, pick in enumerate(picks.tolist())
        )
    return Replace(node.inputs[0]) if ordered else None


@family.rule(
    "Pad",
    safety=EXACT,
    example="""g (float[3] x) => (float[3] y) <int64[2] p = {0, 0}>
        { t = Pad(x, p)  y = Relu(t) }""",
    near_miss="g (float[3] x, int64[2] p) => (float[N] y) <int64[2] p = {0, 0}> { y = Pad(x, p) }",
)
def remove_zero_pad(node: ir.Node, facts: Context) -> Outcome:
    """A Pad that adds nothing to any side does nothing."""
    pads = facts.parameter(node, "pads")
    if pads is not None and all(amount == 0 for amount in pads):
        return Replace(node.inputs[0])
    return overridable_fill(optional(node, 1), 0, facts)


@family.rule(
    "Tile",
    safety=EXACT,
    example="""g (float[3] x) => (float[3] y) <int64[1] r = {1}>
        { t = Tile(x, r)  y = Relu(t) }""",
    near_miss="g (float[3] x, int64[1] r) => (float[N] y) <int64[1] r = {1}> { y = Tile(x, r) }",
)
def remove_single_tile(node: ir.Node, facts: Context) -> Outcome:
    """A Tile that makes one copy along every axis does nothing."""
    repeats = facts.content(node.inputs[1])
    if repeats is not None and all(count == 1 for count in repeats):
        return Replace(node.inputs[0])
    return overridable_fill(node.inputs[1], 1, facts)


@family.rule(
    "Transpose",
    safety=EXACT,
    example="g (float[2,3] x) => (float[2,3] y) { t = Transpose<perm = [0, 1]>(x)  y = Relu(t) }",
)
def remove_same_order_transpose(node: ir.Node, facts: Context) -> Outcome:
    """A Transpose that moves no axis, or only swaps axes of size 1, does nothing."""
    perm, shape = parameters.perm(node, facts), facts.shape(node.inputs[0])
    if perm is None:
        return None
    still = all(old == new or (shape and shape[old] == 1) for new, old in enumerate(perm))
    return Replace(node.inputs[0]) if still else None


@family.rule(
    "Concat",
    "Max",
    "Mean",
    "Min",
    "Sum",
    safety=EXACT,
    example="g (float[3] x) => (float[3] y) { t = Concat<axis = 0>(x)  y = Relu(t) }",
)
def remove_single_input(node: ir.Node, facts: Context) -> Outcome:
    """Joining or combining one value gives that value."""
    return Replace(node.inputs[0]) if len(node.inputs) == 1 else None


@family.rule(
    "Split",
    safety=EXACT,
    example="g (float[3] x) => (float[3] y) { t = Split<num_outputs = 1>(x)  y = Relu(t) }",
)
def remove_single_split(node: ir.Node, facts: Context) -> Outcome:
    """A Split into one part gives the whole."""
    return Replace(node.inputs[0]) if len(node.outputs) == 1 else None


@family.rule(
    "Dropout",
    safety=EXACT,
    since=1,
    example="g (float[3] x) => (float[3] y) { t = Dropout(x)  y = Relu(t) }",
    near_miss="g (float[3] x) => (float[3] y, bool[3] mask) { y, mask = Dropout(x) }",
)
def remove_inference_dropout(node: ir.Node, facts: Context) -> Outcome:
    """Outside training, or with a ratio of 0, a Dropout drops nothing."""
    if not effects.is_repeatable(node, facts) and fill(optional(node, 1), facts) != 0:
        advice = overridable_fill(optional(node, 2), 0, facts)
        return advice or Keep("training-mode", "it may be training, and then drops elements")
    if any(map(is_used, node.outputs[1:])):
        return Keep("mask-used", "its mask is read")
    return Replace(node.inputs[0])


@family.rule(
    "Resize",
    "Upsample",
    safety=EXACT,
    example="""g (float[1,1,2,2] x) => (float[1,1,2,2] y) <float[4] s = {1.0, 1.0, 1.0, 1.0}>
        { t = Resize(x, "", s)  y = Relu(t) }""",
)
def remove_same_size_resize(node: ir.Node, facts: Context) -> Outcome:
    """A Resize by a factor of 1 does nothing."""
    if attribute(node, "coordinate_transformation_mode", "").startswith("tf_"):
        return None  # these crop, or shift by half an element
    if optional(node, 3) is not None:
        stretches = attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
        same = stretches and _keeps_shape(node, facts)
    elif "scales" in node.attributes:
        same = set(attribute(node, "scales")) == {1}
    else:
        same = fill(optional(node, 2 if (node.version or 0) > 10 else 1), facts) == 1
    return Replace(operand(node)) if same else None
