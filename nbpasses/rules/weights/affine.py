"""Nodes that scale and shift each channel by constants, and the weights that can absorb them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep
from nbpasses.engine.rule import Family
from nbpasses.facts.fact import computed
from nbpasses.facts.graphs import attribute, operand, optional, producer

family = Family("fuse_into_weights", "Fold scales, biases and padding into Conv, Gemm and pools.")

AFFINE = ("Add", "BatchNormalization", "Div", "Mul", "Sub")
FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16)
# In earlier opsets onnxruntime fuses attention itself, from separate projections and their scale.
PAST_FUSED_ATTENTION = 14
EXTREME = Keep("extreme-constants", "merged, the constants would overflow, vanish or cancel")

_MOST_CHANNELS = 2**20
_WIDEST_SCALE = 2.0**40  # real weights are far enough from the ends of float32 to take this
_READ_TO_CHECK = 4096  # elements


class Affine(NamedTuple):
    """`source * scale + shift`, with one float64 for each channel. None leaves a part out."""

    source: ir.Value
    scale: np.ndarray | None
    shift: np.ndarray | None


def data_input(node: ir.Node, facts: Context) -> ir.Value | None:
    """The input that an affine node works on, if all its others are stored in the model."""
    first, *others = node.inputs
    if all(_is_stored(other, facts) for other in others):
        return first
    flips = node.op_type in ("Add", "Mul", "Sub") and _is_stored(first, facts)
    return others[0] if flips else None


def _is_stored(value: ir.Value | None, facts: Context) -> bool:
    return value is not None and (value.is_initializer() or facts.tensor(value) is not None)


def ends_a_formula(source: ir.Value | None) -> bool:
    """Whether a scale of this value is the last step of a Gelu or a normalization.

    Back ends fuse those only while they are whole, which is worth more than the node.
    """
    if (divide := producer(source, "Div")) is not None:
        return producer(divide.inputs[1], "Sqrt") is not None
    multiply = producer(source, "Mul")
    sums = [producer(value, "Add") for value in multiply.inputs] if multiply else []
    return any(producer(value, "Erf", "Tanh") for add in sums if add for value in add.inputs)


def as_affine(node: ir.Node, facts: Context, rank: int, axis: int, channels: int) -> Affine | None:
    """What a node does to a tensor of this rank, if it treats all of a channel alike."""
    source = data_input(node, facts)
    if source is None:
        return None
    if node.op_type == "BatchNormalization":
        return _batch_normalization(node, facts, channels) if axis == 1 else None
    flipped = source is not node.inputs[0]
    array = facts.array(node.inputs[0 if flipped else 1], min(channels, _MOST_CHANNELS))
    if array is None or array.ndim > rank or not array.size:
        return None
    along = ((1,) * (rank - array.ndim) + array.shape)[axis]
    if along != array.size or along not in (1, channels):
        return None
    vector = np.broadcast_to(array.astype(np.float64).ravel(), channels)
    if node.op_type in ("Mul", "Div"):
        with np.errstate(all="ignore"):
            return Affine(source, vector if node.op_type == "Mul" else 1 / vector, None)
    if node.op_type == "Sub":
        return (
            Affine(source, -np.ones(channels), vector) if flipped else Affine(source, None, -vector)
        )
    return Affine(source, None, vector)


def _batch_normalization(node: ir.Node, facts: Context, channels: int) -> Affine | None:
    training = len(node.outputs) > 1 or attribute(node, "training_mode", 0)
    arrays = [facts.array(value, channels) for value in node.inputs[1:]]
    vectors = [a.astype(np.float64) for a in arrays if a is not None and a.shape == (channels,)]
    if training or len(vectors) != 4 or not attribute(node, "spatial", 1):
        return None
    gain, bias, mean, variance = vectors
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + attribute(node, "epsilon", float(np.float32(1e-5))))
        return Affine(operand(node), scale, bias - mean * scale)


def scaled(
    weight: ir.TensorProtocol,
    scale: np.ndarray,
    spread: Callable[[np.ndarray], np.ndarray],
) -> ir.TensorProtocol | None:
    """The weight times `spread(scale)`, which broadcasts against it. None if that is not safe."""
    size = np.abs(scale[scale != 0])
    if not np.all((size < _WIDEST_SCALE) & (size > 1 / _WIDEST_SCALE)):
        return None
    half = weight.dtype is ir.DataType.FLOAT16
    factor = spread(scale.astype(np.float32 if half else weight.dtype.numpy()))
    if half or weight.size <= _READ_TO_CHECK:
        limits = np.finfo(weight.dtype.numpy())
        before = _peaks(weight.numpy(), np.shape(factor))
        with np.errstate(all="ignore"):
            after = before * np.abs(factor)
        if after.any() and not float(limits.tiny) * 8 < after.max() < float(limits.max):
            return None
        # One channel can sink into float16's subnormal numbers while the others look well.
        if half and np.any((after > 0) & (after < np.minimum(before, limits.tiny))):
            return None
    return computed(lambda data: data * factor, [weight], weight.dtype, weight.shape.numpy())


def _peaks(data: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The largest magnitude among the elements that each factor of this shape multiplies."""
    shape = (1,) * (data.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return np.abs(data.astype(np.float64)).max(axes, keepdims=True, initial=0)


def bias_of(node: ir.Node, facts: Context, channels: int) -> np.ndarray | None:
    """The third input of a Conv or a Gemm as one float64 a channel: zeros if it is left out."""
    value = optional(node, 2)
    array = np.zeros(1) if value is None else facts.array(value, channels)
    if array is None or array.size not in (1, channels) or array.size != (array.shape or (1,))[-1]:
        return None
    return np.broadcast_to(array.astype(np.float64).ravel(), channels)


def shifted(bias: np.ndarray, affine: Affine, dtype: ir.DataType) -> np.ndarray | None:
    """The bias after an affine step. None if it overflows, or if large constants cancel."""
    with np.errstate(all="ignore"):
        first = bias if affine.scale is None else bias * affine.scale
        total = first if affine.shift is None else first + affine.shift
        result = total.astype(dtype.numpy())
    # Adding a large constant and taking it away again is a way to round, and must stay one.
    cancels = np.abs(first) > 4096 * np.maximum(np.abs(total), 1)
    return result if np.isfinite(result).all() and not cancels.any() else None
