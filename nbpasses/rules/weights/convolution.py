"""Scales and shifts on either side of a convolution."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts.fact import computed
from nbpasses.facts.graphs import attribute, node_name, optional, producer, sole_reader
from nbpasses.rules.patterns import overridable
from nbpasses.rules.weights.affine import (
    AFFINE,
    EXTREME,
    FLOATS,
    Affine,
    as_affine,
    bias_of,
    data_input,
    ends_a_formula,
    family,
    scaled,
    shifted,
)

_CONVS = ("Conv", "ConvTranspose")
_LARGEST_INPUT_SHIFT = 16  # beyond it, the input may be what cancels the shift


class _Filters(NamedTuple):
    """The constant weight of a convolution. Its first two axes are the channels."""

    weight: ir.TensorProtocol
    groups: int
    transposed: bool

    @classmethod
    def of(cls, conv: ir.Node, facts: Context) -> "_Filters | None":
        weight, groups = facts.tensor(conv.inputs[1]), attribute(conv, "group", 1)
        if weight is None or weight.dtype not in FLOATS or len(weight.shape) < 3 or not weight.size:
            return None
        fits = groups > 0 and weight.shape.numpy()[0] % groups == 0
        return cls(weight, groups, conv.op_type == "ConvTranspose") if fits else None

    @property
    def rank(self) -> int:
        return len(self.weight.shape)

    def channels(self, *, output: bool) -> int:
        first, second = self.weight.shape.numpy()[:2]
        return first if output != self.transposed else second * self.groups

    def spread(self, vector: np.ndarray, *, output: bool) -> np.ndarray:
        """One number for each input or output channel, laid out to broadcast against the weight."""
        first = self.weight.shape.numpy()[0]
        if output == self.transposed:
            vector = np.repeat(vector.reshape(self.groups, -1), first // self.groups, 0)
        return vector.reshape(first, -1, *[1] * (self.rank - 2))

    def scaled(self, scale: np.ndarray | None, *, output: bool) -> Any:
        return scaled(self.weight, scale, lambda vector: self.spread(vector, output=output))  # type: ignore[arg-type]


def _weight_obstacle(conv: ir.Node, other: ir.Node, facts: Context) -> Keep | None:
    if producer(conv.inputs[1], "DequantizeLinear"):
        return Keep("quantization", f"the weights of {node_name(conv)} are quantized, and stay so")
    return overridable(facts, *conv.inputs[1:], *other.inputs)


@family.rule(
    *AFFINE,
    after=_CONVS,
    safety=ROUNDING,
    example="""g (float[1,1,4] x) => (float[1,2,3] y)
        <float[2,1,2] w = {1, -2, 0.5, 3}, float[2] gain = {1.5, -0.5}, float[2] bias = {0.1, 0.2},
         float[2] mean = {0.7, -1}, float[2] variance = {2, 0.3}> {
        t = Conv(x, w)
        y = BatchNormalization(t, gain, bias, mean, variance) }""",
    near_miss="""g (float[1,1,4] x) => (float[1,2,3] t, float[1,2,3] y)
        <float[2,1,2] w = {1, -2, 0.5, 3}, float[2,1] gain = {1.5, -0.5}> {
        t = Conv(x, w)
        y = Mul(t, gain) }""",
)
def fuse_into_conv_output(node: ir.Node, facts: Context) -> Outcome:
    """A BatchNormalization, scale or shift after a convolution goes into its weights."""
    conv = producer(data_input(node, facts), *_CONVS)
    if conv is None:
        return None
    filters = _Filters.of(conv, facts)
    shape, dtype = facts.shape(conv.outputs[0]) or (0, 0), facts.dtype(conv.outputs[0])
    channels = shape[1]
    if not isinstance(channels, int) or not channels or dtype is None or dtype not in FLOATS:
        return None
    affine, bias = as_affine(node, facts, len(shape), 1, channels), bias_of(conv, facts, channels)
    # A shift alone leaves the weights as they are, so they need not be constants.
    shifts = affine and affine.scale is None and not producer(conv.inputs[1], "DequantizeLinear")
    if affine is None or bias is None or not (filters or shifts):
        return _weight_obstacle(conv, node, facts)
    weight = conv.inputs[1]
    if filters and affine.scale is not None:
        weight = filters.scaled(affine.scale, output=True)
    new_bias = shifted(bias, affine, dtype)
    if weight is None or new_bias is None:
        return EXTREME
    unbiased = optional(conv, 2) is None and affine.shift is None
    fused = op.like(conv, conv.inputs[0], weight, None if unbiased else new_bias)
    return Replace(fused, absorbs=[conv], max_growth=facts.allowance + new_bias.nbytes)


@family.rule(
    *_CONVS,
    after=AFFINE,
    safety=ROUNDING,
    example="""g (float[1,2,4] x) => (float[1,1,3] y)
        <float[2,1] gain = {1.5, -0.5}, float[1,2,2] w = {1, -2, 0.5, 3}> {
        t = Mul(x, gain)
        y = Conv(t, w) }""",
    near_miss="""g (float[1,2,4] x) => (float[1,1,5] y)
        <float[2,1] offset = {1.5, -0.5}, float[1,2,2] w = {1, -2, 0.5, 3}> {
        t = Add(x, offset)
        y = Conv<pads = [1, 1]>(t, w) }""",
)
def fuse_into_conv_input(conv: ir.Node, facts: Context) -> Outcome:
    """A scale before a convolution goes into its weights, and without padding so does a shift."""
    node = producer(conv.inputs[0], *AFFINE)
    filters = (
        _Filters.of(conv, facts) if node is not None and sole_reader(node.outputs[0]) else None
    )
    if node is None or filters is None:
        return None
    affine = _input_affine(node, filters, facts)
    if affine is None:
        return None
    weight = conv.inputs[1] if affine.scale is None else filters.scaled(affine.scale, output=False)
    if affine.shift is None:
        return (
            EXTREME
            if weight is None
            else Replace(op.like(conv, affine.source, weight, optional(conv, 2)))
        )
    pads = attribute(conv, "auto_pad", "NOTSET").startswith("SAME") or any(
        attribute(conv, "pads", ())
    )
    if pads or filters.transposed:
        why = "the zeros that the convolution pads with would be shifted too"
        return _scale_past_shift(conv, node, affine.shift, filters, facts) or Keep("padding", why)
    bias = bias_of(conv, facts, filters.channels(output=True))
    if bias is None:
        return None
    half = filters.weight.dtype is ir.DataType.FLOAT16
    if weight is None or half or not np.all(np.abs(affine.shift) <= _LARGEST_INPUT_SHIFT):
        return EXTREME
    shift = filters.spread(affine.shift, output=False)

    def with_shift(data: np.ndarray) -> np.ndarray:
        return bias + (data.reshape(*data.shape[:2], -1).sum(2) * shift.reshape(len(data), -1)).sum(
            1
        )

    new_bias = computed(with_shift, [filters.weight], filters.weight.dtype, bias.shape)
    return Replace(
        op.like(conv, affine.source, weight, new_bias), max_growth=facts.allowance + new_bias.nbytes
    )


def _input_affine(node: ir.Node, filters: _Filters, facts: Context) -> Affine | None:
    channels = filters.channels(output=False)
    affine = as_affine(node, facts, filters.rank, 1, channels)
    if affine is None or ends_a_formula(affine.source):
        return None
    # The constant must not be what broadcasts the source up to the convolution's channels.
    shape = facts.shape(affine.source) or ()
    return affine if len(shape) == filters.rank and shape[1] == channels else None


def _scale_past_shift(
    conv: ir.Node, add: ir.Node, shift: np.ndarray, filters: _Filters, facts: Context
) -> Replace | None:
    """`x * a + b` is `(x + b / a) * a`, and that scale can go into a convolution that pads."""
    mul = producer(data_input(add, facts), "Mul", "Div") if add.op_type == "Add" else None
    affine = _input_affine(mul, filters, facts) if mul else None
    if mul is None or affine is None or affine.scale is None or not sole_reader(mul.outputs[0]):
        return None
    weight = filters.scaled(affine.scale, output=False)
    if weight is None or not np.all(affine.scale):
        return None
    moved = shift / affine.scale
    if filters.weight.dtype is ir.DataType.FLOAT16 or not np.all(np.abs(moved) < 2.0**40):
        return None
    moved = moved[:1] if np.all(moved == moved[0]) else moved.reshape(-1, *[1] * (filters.rank - 2))
    inner = op.like(add, affine.source, moved.astype(filters.weight.dtype.numpy()))
    return Replace(op.like(conv, inner, weight, optional(conv, 2)))


@family.rule(
    *_CONVS,
    "Gemm",
    safety=ROUNDING,
    example="""g (float[1,1,4] x) => (float[1,2,3] y)
        <float[2,1,2] w = {1, -2, 0.5, 3}, float[2] bias = {0, 0}> { y = Conv(x, w, bias) }""",
)
def drop_zero_bias(node: ir.Node, facts: Context) -> Outcome:
    """A bias of zeros adds nothing but the sign of a zero result."""
    bias = facts.array(optional(node, 2), 2**16)
    if bias is None or bias.any() or (node.op_type == "Gemm" and (node.version or 0) < 11):
        return None
    return Replace(op.like(node, *node.inputs[:2]))
