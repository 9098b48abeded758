"""Chains of Reshape, Flatten, Squeeze and Unsqueeze."""

from typing import Any

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Keep, Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import dims, operators, parameters
from nbpasses.facts.fact import reshaped
from nbpasses.facts.graphs import attribute, is_op, operand, producer, sole_reader
from nbpasses.rules.chains.links import RESHAPING, absorbed, only_reshapes, reshaping

family = Family("reshapes", __doc__)

_LONGEST = 12  # nodes that are looked back through


def _takes_any_shape(node: ir.Node, source: ir.Value, facts: Context) -> bool:
    """Whether a Reshape gives the same result from the source: no 0 copies another size."""
    target = facts.parameter(node, "shape")
    if attribute(node, "allowzero"):
        # Beside a real 0, onnxruntime works out a -1 from the sizes of the input.
        apart = (all(dims.differ(size, n) for size in target or ()) for n in (0, -1))
        return target is not None and any(apart)
    given, other = facts.shape(node.inputs[0]), facts.shape(source)
    return target is not None and all(
        dims.differ(size, 0) or (given and other and given[axis:][:1] == other[axis:][:1])
        for axis, size in enumerate(target)
    )


def _redone(node: ir.Node, source: ir.Value, facts: Context) -> Any:
    """The node's result from a source that holds the same elements under another shape."""
    before, after = facts.shape(source), facts.shape(node.outputs[0])
    if before is not None and before == after:
        return source
    usable = node.op_type == "Reshape" and _takes_any_shape(node, source, facts)
    if usable and facts.tensor(node.inputs[1]) is not None:
        return op.like(node, source, node.inputs[1])
    direct = None if before is None or after is None else reshaping(source, before, after)
    if direct is None and usable:
        return op.like(node, source, node.inputs[1])
    if direct is None and before is not None and after is not None and len(after) == 2:
        for axis in range(len(before) + 1):
            if (dims.product(before[:axis]), dims.product(before[axis:])) == after:
                return op.Flatten(source, axis=axis)
    return direct


def _by_axes(inner: ir.Node, node: ir.Node, facts: Context) -> ir.Value | Draft | None:
    """Two Squeezes or Unsqueezes in one, which needs no shape."""
    if not {inner.op_type, node.op_type} <= {"Squeeze", "Unsqueeze"}:
        return None
    source = operand(inner)
    if inner.op_type != node.op_type:
        written = [facts.parameter(each, "axes") for each in (inner, node)]
        return source if written[0] and written[0] == written[1] else None
    first, second = parameters.axes(inner, facts), parameters.axes(node, facts)
    if not first or not second:
        return None
    wide, narrow = (first, second) if node.op_type == "Squeeze" else (second, first)
    for taken in wide:
        narrow = [axis + (axis >= taken) for axis in narrow]
    return op.like(node, source, axes=sorted(wide + narrow))


def _widens_attention_mask(inner: ir.Node, node: ir.Node) -> bool:
    """`1 - mask[:, None, None]` with the axes as attributes, as they are before opset 13."""
    if [[*attribute(each, "axes", ())] for each in (inner, node)] != [[1], [2]]:
        return False
    last = sole_reader(node.outputs[0], "Cast") or node
    return inner.op_type == node.op_type == "Unsqueeze" and bool(
        sole_reader(last.outputs[0], "Sub")
    )


@family.rule(
    *RESHAPING,
    after=RESHAPING,
    safety=EXACT,
    example="""g (float[N,2,3] x) => (float[N,1,6] y) <int64[1] axes = {1}>
        { t = Flatten(x)  y = Unsqueeze(t, axes) }""",
    near_miss="""g (float[N,M,3] x) => (float[N,1,K] y) <int64[1] axes = {1}>
        { t = Flatten(x)  y = Unsqueeze(t, axes) }""",
)
def merge_reshapes(node: ir.Node, facts: Context) -> Outcome:
    """Two changes of shape in a row are one, or none if they end where they began.

    A Transpose or a Gather that only moves or drops axes of size 1 counts as a change of shape.
    """
    inner = producer(node.inputs[0], *RESHAPING)
    if inner is None or not (only_reshapes(inner, facts) and only_reshapes(node, facts)):
        return None
    if _widens_attention_mask(inner, node):
        return Keep("fused-by-back-ends", "onnxruntime fuses attention only behind both Unsqueezes")
    after = facts.shape(node.outputs[0])
    earlier: Any = inner
    for _ in range(_LONGEST):
        if after is not None and facts.shape(earlier.inputs[0]) == after:
            return Replace(earlier.inputs[0])
        if not only_reshapes(earlier := earlier.inputs[0].producer(), facts):
            break
    merged = _redone(node, operand(inner), facts) or _by_axes(inner, node, facts)
    if merged is None:
        return Keep("dynamic-target", "no one constant target gives its shape on every input")
    if isinstance(merged, ir.Value):
        return Replace(merged)
    return Replace(merged, absorbs=absorbed(inner, operators.RESHAPES))


def other_keepdims(node: ir.Node, shape: dims.Shape | None, facts: Context) -> int | None:
    """The `keepdims` that a reduction does not have, if that gives it this shape."""
    if not is_op(node, *operators.REDUCTIONS, "ArgMax", "ArgMin"):
        return None
    given = facts.shape(node.inputs[0])
    if not given:
        return None
    if node.op_type in operators.REDUCTIONS:
        axes = parameters.axes(node, facts)
    else:
        axes = [attribute(node, "axis", 0) % len(given)]
    if not axes:
        return None
    keeps = not attribute(node, "keepdims", 1)
    other = tuple(
        1 if i in axes else size for i, size in enumerate(given) if keeps or i not in axes
    )
    return int(keeps) if other == shape else None


@family.rule(
    *sorted(operators.RESHAPES),
    safety=EXACT,
    example="""g (float[N,3] x) => (float[N,1] y) <int64[1] axes = {1}>
        { t = ReduceSum<keepdims = 0>(x, axes)  y = Unsqueeze(t, axes) }""",
    near_miss="""g (float[N,3] x) => (float[N,1] y, float[N] t) <int64[1] axes = {1}>
        { t = ReduceSum<keepdims = 0>(x, axes)  y = Unsqueeze(t, axes) }""",
)
def merge_reshape_into_reduction(node: ir.Node, facts: Context) -> Outcome:
    """A reduction can keep or drop the axes that it reduces by itself."""
    inner = operand(node).producer()
    keepdims = inner and other_keepdims(inner, facts.shape(node.outputs[0]), facts)
    if inner is None or keepdims is None:
        return None
    return Replace(op.like(inner, *inner.inputs, keepdims=keepdims), absorbs=[inner])


@family.rule(
    *sorted(operators.RESHAPES),
    after=("Gather",),
    safety=EXACT,
    example="""g (float[N,3] x) => (float[N,1] y) <int64 last = {2}, int64[1] axes = {1}>
        { t = Gather<axis = 1>(x, last)  y = Unsqueeze(t, axes) }""",
)
def merge_reshape_into_gather(node: ir.Node, facts: Context) -> Outcome:
    """A Gather gives the shape of its indices, so constant indices can take the new shape."""
    gather = producer(node.inputs[0], "Gather")
    indices = None if gather is None else facts.tensor(gather.inputs[1])
    if gather is None or indices is None or sole_reader(gather.outputs[0]) is None:
        return None
    given, after = facts.shape(gather.inputs[0]), facts.shape(node.outputs[0])
    if not given or after is None or len(after) < len(given) - 1:
        return None
    axis = attribute(gather, "axis", 0) % len(given)
    end = len(after) - len(given[axis + 1 :])
    middle: Any = after[axis:end]
    if after[:axis] + after[end:] != given[:axis] + given[axis + 1 :]:
        return None
    if dims.product(middle) != indices.size or not dims.is_static(middle):
        return None
    return Replace(op.like(gather, gather.inputs[0], reshaped(indices, middle)))
