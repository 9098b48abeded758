"""Reductions with a step before or after them, and the softmax."""

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Keep, Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts import Facts, parameters
from nbpasses.facts.graphs import attribute, operand, producer, sole_reader
from nbpasses.rules.fusions.formulas import (
    close,
    count,
    family,
    is_float,
    line,
    number,
    reduction,
    squared,
)

_ANY_AXIS = 13  # before this opset, a softmax spans all the axes from its own on
# The reduction that stands for a step before a ReduceSum, and a step after it.
_SUMS = {
    ("square", "Sqrt"): "ReduceL2",
    ("Exp", "Log"): "ReduceLogSumExp",
    ("square", None): "ReduceSumSquare",
    ("Abs", None): "ReduceL1",
    (None, "Log"): "ReduceLogSum",
    (None, "mean"): "ReduceMean",
}


def _along(kind: str, x: ir.Value, axes: list[int], root: ir.Node, facts: Facts) -> Draft | Keep:
    """A Softmax or a LogSoftmax along one axis."""
    if (root.version or 0) < _ANY_AXIS and axes[0] + 1 != facts.rank(x):
        why = f"{kind} along an inner axis needs opset {_ANY_AXIS}"
        return Keep("opset-too-old", why, f"opset={_ANY_AXIS}", 2)
    shift = producer(x, "Sub")
    if shift and reduction(shift.inputs[1], "ReduceMax", facts) == (shift.inputs[0], axes):
        x = operand(shift)  # the operator subtracts the maximum itself
    return Draft(kind, [x], {"axis": axes[0]})


@family.rule(
    "Div",
    after=("Exp",),
    safety=ROUNDING,
    example="""g (float[2, 3] x) => (float[2, 3] y) <int64[1] last = {1}> {
            top = ReduceMax(x, last)  shifted = Sub(x, top)  e = Exp(shifted)
            sum = ReduceSum(e, last)  y = Div(e, sum)
        }""",
)
def fuse_softmax(node: ir.Node, facts: Context) -> Outcome:
    """Exponentials that are divided by their sum are a Softmax."""
    exp = producer(node.inputs[0], "Exp")
    total = exp and reduction(node.inputs[1], "ReduceSum", facts)
    if exp is None or not total or total.source is not node.inputs[0] or len(total.axes) > 1:
        return None
    if not is_float(total.source, facts):
        return None
    fused = _along("Softmax", operand(exp), total.axes, node, facts)
    return fused if isinstance(fused, Keep) else Replace(fused, absorbs=[exp])


@family.rule(
    "Log",
    "Sub",
    safety=ROUNDING,
    example="g (float[2, 3] x) => (float[2, 3] y) { p = Softmax(x)  y = Log(p) }",
    near_miss="g (float[2, 3] x) => (float[2, 3] y, float[2, 3] p) { p = Softmax(x)  y = Log(p) }",
)
def fuse_log_softmax(node: ir.Node, facts: Context) -> Outcome:
    """The logarithm of a Softmax, or x - log(sum(exp(x))), is a LogSoftmax."""
    x = operand(node)
    if node.op_type == "Log":
        # On doubles, onnxruntime's LogSoftmax turns NaN into numbers.
        if (softmax := producer(x, "Softmax")) is None or facts.dtype(x) is ir.DataType.DOUBLE:
            return None
        result = op.LogSoftmax(operand(softmax), axis=attribute(softmax, "axis"))
        return Replace(result, absorbs=[softmax])
    total = reduction(node.inputs[1], "ReduceLogSumExp", facts)
    if total is None or total.source is not x or len(total.axes) > 1 or not is_float(x, facts):
        return None
    fused = _along("LogSoftmax", x, total.axes, node, facts)
    return fused if isinstance(fused, Keep) else Replace(fused, min_saving=1)


@family.rule(
    "ReduceSum",
    "ReduceSumSquare",
    safety=ROUNDING,
    example="""g (float[2, 3] x) => (float[2, 1] y) <int64[1] last = {1}> {
            square = Mul(x, x)  sum = ReduceSum(square, last)  y = Sqrt(sum)
        }""",
)
def fuse_reduction(node: ir.Node, facts: Context) -> Outcome:
    """A sum with a step before or after it is one reduction, such as ReduceL2 or ReduceMean."""
    x, total = operand(node), node.outputs[0]
    if not is_float(x, facts) and facts.dtype(x) is not ir.DataType.DOUBLE:
        return None
    axes = facts.parameter(node, "axes", ())
    if axes is None or not all(isinstance(axis, int) for axis in axes):
        return None
    if not axes and attribute(node, "noop_with_empty_axes"):
        return None
    starts: list[tuple[str | None, ir.Value]] = [(None, x)]
    if node.op_type == "ReduceSumSquare":
        starts = [("square", x)]
    elif sole_reader(x) is not None:
        if (base := squared(x, facts)) is not None:
            starts.insert(0, ("square", base))
        elif (step := producer(x, "Abs", "Exp")) is not None:
            starts.insert(0, (step.op_type, operand(step)))
    ends: list[tuple[str | None, ir.Value]] = [(None, total)]
    if (reader := sole_reader(total, "Sqrt", "Log", "Mul", "Div", "Pow")) is not None:
        kind = "mean" if _averages(reader, node, facts) else reader.op_type
        if kind == "Pow" and number(reader.inputs[1], total, facts) == 0.5:
            kind = "Sqrt"
        ends.insert(0, (kind, reader.outputs[0]))
    for after, end in ends:
        for before, start in starts:
            if (kind := _SUMS.get((before, after), node.op_type)) != node.op_type:
                settings = {"axes": axes or None, "keepdims": attribute(node, "keepdims")}
                return Replace(also={end: Draft(kind, [start], settings).named_after(node)})
    return None


def _averages(reader: ir.Node, total: ir.Node, facts: Facts) -> bool:
    step, axes = line(reader, facts), parameters.axes(total, facts)
    size = count(operand(total), axes, facts) if axes else None
    return step is not None and size is not None and close(step.slope * size, 1, step.source, facts)
