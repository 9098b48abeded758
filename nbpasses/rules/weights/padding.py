"""A Pad that the next operator can do itself."""

from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts import dims, parameters
from nbpasses.facts.graphs import attribute, is_op, optional, producer, uses
from nbpasses.rules.elements import extremes
from nbpasses.rules.weights.affine import family

_MOST_READERS = 8


def _spatial_padding(
    pad: ir.Node, reader: ir.Node, facts: Context
) -> tuple[np.ndarray, Any] | None:
    """The amounts of a constant Pad of the spatial axes, in the order of `pads`, and its value."""
    pairs = parameters.pads(pad, facts)
    given = optional(pad, 2)
    value = attribute(pad, "value", 0) if given is None else facts.scalar(given)
    if pairs is None or value is None or attribute(pad, "mode", "constant") != "constant":
        return None
    amounts = [pair[side] for side in (0, 1) for pair in pairs[2:]]
    if not amounts or not dims.is_static(amounts) or pairs[:2] != [(0, 0)] * 2:
        return None
    explicit = attribute(reader, "auto_pad", "NOTSET") in ("NOTSET", "VALID")
    # onnxruntime refuses an empty spatial axis, which the Pad may have filled.
    sizes = (facts.shape(pad.inputs[0]) or (0,) * len(pairs))[2:]
    may_fill = any(
        pair != (0, 0) and not dims.at_most(1, size)
        for pair, size in zip(pairs[2:], sizes, strict=True)
    )
    if not explicit or min(amounts) < 0 or (reader.op_type != "Conv" and may_fill):  # type: ignore[type-var,operator]
        return None
    return np.array(amounts), value


@family.rule(
    "Conv",
    "ConvTranspose",
    safety=ROUNDING,
    example="""g (float[1,1,4] x) => (float[1,1,5] y)
        <int64[6] pads = {0, 0, 1, 0, 0, 1}, float[1,1,2] w = {2, -1}> {
        t = Pad(x, pads)
        y = Conv(t, w) }""",
    near_miss="""g (float[1,1,4] x) => (float[1,1,5] y)
        <int64[6] pads = {0, 0, 1, 0, 0, 1}, float one = {1}, float[1,1,2] w = {2, -1}> {
        t = Pad(x, pads, one)
        y = Conv(t, w) }""",
)
def fuse_pad_into_conv(node: ir.Node, facts: Context) -> Outcome:
    """A convolution can pad with zeros by itself."""
    pad = producer(node.inputs[0], "Pad")
    found = _spatial_padding(pad, node, facts) if pad else None
    if pad is None or found is None:
        return None
    amounts, value = found
    if value != 0:
        return Keep("pad-value", f"a convolution pads with 0, and the Pad with {value}")
    if node.op_type == "ConvTranspose":
        # Its pads crop the output, and each padded element would have added one stride to it.
        amounts = -amounts * np.tile(attribute(node, "strides", [1] * (len(amounts) // 2)), 2)
    total = amounts + attribute(node, "pads", 0)
    if total.min() < 0 or "output_shape" in node.attributes:
        return None
    fused = op.like(node, pad.inputs[0], *node.inputs[1:], pads=total.tolist(), auto_pad=None)
    # A Pad that several convolutions read goes with the last of them.
    padded = pad.outputs[0]
    goes = len(uses(padded)) <= _MOST_READERS and not padded.is_graph_output()
    goes = goes and all(
        is_op(reader, "Conv") and not index and _spatial_padding(pad, reader, facts)
        for reader, index in uses(padded)
    )
    return Replace(fused, absorbs=[] if goes else [pad])


@family.rule(
    "AveragePool",
    "LpPool",
    "MaxPool",
    safety=ROUNDING,
    example="""g (float[1,1,4] x) => (float[1,1,5] y) <int64[6] pads = {0, 0, 1, 0, 0, 1}> {
        t = Pad(x, pads)
        y = AveragePool<kernel_shape = [2]>(t) }""",
    near_miss="""g (float[1,1,4] x) => (float[1,1,5] y) <int64[6] pads = {0, 0, 1, 0, 0, 1}> {
        t = Pad(x, pads)
        y = MaxPool<kernel_shape = [2]>(t) }""",
)
def fuse_pad_into_pool(node: ir.Node, facts: Context) -> Outcome:
    """An average can count padded zeros itself, and a maximum can pad with what never wins."""
    pad = producer(node.inputs[0], "Pad")
    found = _spatial_padding(pad, node, facts) if pad else None
    if pad is None or found is None or len(node.outputs) > 1:
        return None
    (amounts, value), own = found, np.array(attribute(node, "pads", 0))
    is_norm = node.op_type == "LpPool"  # to which a zero adds nothing
    if node.op_type == "MaxPool":
        dtype = facts.dtype(pad.inputs[0])
        lowest = -np.inf if dtype is None else extremes(dtype.numpy())[0]
        if not (value == lowest or (value == 0 and producer(pad.inputs[0], "Relu"))):
            return Keep(
                "pad-value", f"a padded {value} may be the maximum; a pool's padding never is"
            )
    elif value != 0 or (own.any() and not attribute(node, "count_include_pad", is_norm)):
        return Keep("pad-value", "the pool cannot count its padding as the Pad and it do together")
    total, kernel = amounts + own, np.tile(attribute(node, "kernel_shape"), 2)
    dilated = max(attribute(node, "dilations", [1])) > 1
    if attribute(node, "ceil_mode", 0) or dilated or np.any(total >= kernel):
        return Keep("window", "a window might hold nothing but padding, or be cut off differently")
    if node.op_type == "AveragePool" and _may_overhang(node, facts):
        return Keep("window", "back ends count a window that is wider than its input differently")
    counts = {"count_include_pad": 1} if node.op_type == "AveragePool" else {}
    fused = op.like(node, pad.inputs[0], pads=total.tolist(), auto_pad=None, **counts)
    return Replace(fused, absorbs=[pad])


def _may_overhang(pool: ir.Node, facts: Context) -> bool:
    """With a stride, onnxruntime gives one window even where the kernel does not fit."""
    kernel = attribute(pool, "kernel_shape")
    sizes = (facts.shape(pool.inputs[0]) or (0,) * (len(kernel) + 2))[2:]
    rows = zip(kernel, attribute(pool, "strides", ()), sizes, strict=False)
    return any(stride > 1 and not dims.at_most(reach, size) for reach, stride, size in rows)
