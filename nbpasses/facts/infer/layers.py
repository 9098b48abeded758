"""Matrix products, convolutions, pools, normalizations and reductions."""

from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.facts import dims, operators, parameters
from nbpasses.facts.dims import Dim
from nbpasses.facts.fact import Fact, infers
from nbpasses.facts.facts import Facts
from nbpasses.facts.graphs import attribute, optional
from nbpasses.facts.infer.elementwise import broadcast_shapes


@infers("MatMul", "MatMulInteger")
def matmul(node: ir.Node, facts: Facts) -> Fact:
    a, b = map(facts.of, node.inputs[:2])
    dtype = a.dtype or b.dtype if node.op_type == "MatMul" else ir.DataType.INT32
    if a.shape is None or b.shape is None:
        return Fact(dtype)
    facts.assume_equal(node, a.shape[-1], b.shape[-2 if len(b.shape) > 1 else 0])
    batch = broadcast_shapes(node, facts, [a.shape[:-2], b.shape[:-2]]) or ()
    return Fact(dtype, (*batch, *a.shape[-2:-1], *b.shape[1:][-1:]))


@infers("Gemm")
def gemm(node: ir.Node, facts: Facts) -> Fact:
    a, b = map(facts.of, node.inputs[:2])
    rows, left = (a.shape or (None, None))[:: -1 if attribute(node, "transA") else 1]
    right, columns = (b.shape or (None, None))[:: -1 if attribute(node, "transB") else 1]
    if left is not None and right is not None:
        facts.assume_equal(node, left, right)
    return Fact(a.dtype or b.dtype, (rows, columns))


def windows_of(node: ir.Node, kernel: Any) -> list[tuple[Dim, int, int]]:
    """For each spatial axis: the reach of the kernel, the stride, and the padding in all."""
    count = len(kernel)
    strides, dilations = (attribute(node, name, [1] * count) for name in ("strides", "dilations"))
    pads = (_pads_explicitly(node) and attribute(node, "pads")) or [0] * 2 * count
    if min(strides, default=1) < 1:
        raise ValueError("a stride is not positive")
    rows = zip(kernel, dilations, strides, pads[:count], pads[count:], strict=True)
    return [((size - 1) * gap + 1, stride, a + b) for size, gap, stride, a, b in rows]


def _pads_explicitly(node: ir.Node) -> bool:
    return attribute(node, "auto_pad", "") in ("", "NOTSET")


def _pads_to_same(node: ir.Node) -> bool:
    return attribute(node, "auto_pad") in ("SAME_UPPER", "SAME_LOWER")


@infers("Conv", "ConvTranspose")
def conv(node: ir.Node, facts: Facts) -> Fact:
    x, weight = map(facts.of, node.inputs[:2])
    dtype, group = x.dtype or weight.dtype, attribute(node, "group", 1)
    if weight.shape is None:
        return Fact(dtype, x.shape and [x.shape[0]] + [None] * (len(x.shape) - 1))
    forward = node.op_type == "Conv"
    reads, makes = weight.shape[1::-1] if forward else weight.shape[:2]
    batch, channels, *sizes = x.shape or [None] * len(weight.shape)
    if channels is not None:
        facts.assume_equal(node, channels, reads * group if forward else reads)
    shape = [batch, makes if forward else makes * group]
    windows = windows_of(node, weight.shape[2:])
    extras = attribute(node, "output_padding", [0] * len(sizes))
    for size, (reach, stride, padding), extra in zip(sizes, windows, extras, strict=True):
        if size is None or "output_shape" in node.attributes:
            shape.append(None)
        elif _pads_to_same(node):
            shape.append(dims.floor_divide(size + stride - 1, stride) if forward else None)
        elif forward:
            facts.assume_at_least(node, size + padding - reach, 0)
            shape.append(dims.floor_divide(size + padding - reach, stride) + 1)
        else:
            shape.append((size - 1) * stride + reach + extra - padding)
    return Fact(dtype, shape)


@infers("AveragePool", "LpPool", "MaxPool")
def pool(node: ir.Node, facts: Facts) -> list[Fact]:
    x, windows = facts.of(node.inputs[0]), windows_of(node, attribute(node, "kernel_shape"))
    batch, channels, *sizes = x.shape or [None] * (len(windows) + 2)
    shape = [batch, channels]
    for size, (reach, stride, padding) in zip(sizes, windows, strict=True):
        # Back ends differ on a last window that is partial, and on a kernel that does not fit.
        if size is None:
            shape.append(None)
        elif _pads_to_same(node):
            plain = max(attribute(node, "dilations", [1])) == 1 and not attribute(node, "ceil_mode")
            fits = plain and dims.at_most(stride, reach) and dims.at_most(1, size)
            shape.append(dims.floor_divide(size + stride - 1, stride) if fits else None)
        elif stride == 1 or (
            dims.at_most(reach, size + padding) and not attribute(node, "ceil_mode")
        ):
            shape.append(dims.floor_divide(size + padding - reach, stride) + 1)
        elif isinstance(size, int) and isinstance(reach, int) and reach <= size:
            last = -((reach - size - padding) // stride)
            shape.append(last + 1 if _pads_explicitly(node) and last * stride < size else None)
        elif (
            dims.at_most(reach, size)
            and not padding
            and dims.divide(size - reach, stride) is not None
        ):
            shape.append(dims.floor_divide(size - reach, stride) + 1)
        else:
            shape.append(None)
    return [Fact(x.dtype, shape), Fact(ir.DataType.INT64, shape)]


@infers("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def global_pool(node: ir.Node, facts: Facts) -> Fact:
    x = facts.of(node.inputs[0])
    return Fact(x.dtype, x.shape and x.shape[:2] + (1,) * (len(x.shape) - 2))


@infers("Attention")
def attention(node: ir.Node, facts: Facts) -> list[Fact] | None:
    q, _, v = map(facts.of, node.inputs[:3])
    if not q.shape or not v.shape:
        return None
    size = v.shape[-1]
    if len(q.shape) == 3:
        group = dims.divide(attribute(node, "q_num_heads", 0), attribute(node, "kv_num_heads", 0))
        size = size * group if group else None
    others = [Fact(dtype, [None] * 4) for dtype in (q.dtype, v.dtype, q.dtype)]
    return [Fact(q.dtype, (*q.shape[:-1], size)), *others]


@infers("BatchNormalization", "GroupNormalization", "LayerNormalization")
def normalization(node: ir.Node, facts: Facts) -> Fact:
    x = facts.of(node.inputs[0])
    return Fact(x.dtype, x.shape)


@infers(*operators.REDUCTIONS)
def reduction(node: ir.Node, facts: Facts) -> Fact:
    x, axes = facts.of(node.inputs[0]), parameters.axes(node, facts)
    keep = attribute(node, "keepdims", 1)
    if x.shape is None or axes is None:
        return Fact(x.dtype, [None] * len(x.shape) if keep and x.shape is not None else None)
    shape = [1 if i in axes else size for i, size in enumerate(x.shape) if keep or i not in axes]
    if (
        node.op_type == "ReduceProd"
        and x.content is not None
        and axes == [0] == [x.content.ndim - 1]
    ):
        size = dims.product(x.content.flat)
        if (
            not any(map(dims.is_wild, x.content.flat))
            and max(map(abs, dims.terms_of(size).values())) < 2**31
        ):
            return Fact(x.dtype, shape, np.array(size, object).reshape(shape))
    return Fact(x.dtype, shape)


@infers("DynamicQuantizeLinear")
def dynamic_quantize(node: ir.Node, facts: Facts) -> list[Fact]:
    byte = ir.DataType.UINT8
    return [Fact(byte, facts.shape(node.inputs[0])), Fact(ir.DataType.FLOAT, ()), Fact(byte, ())]


@infers("Resize", "Upsample")
def resize(node: ir.Node, facts: Facts) -> Fact:
    x = facts.of(node.inputs[0])
    if x.shape is None:
        return Fact(x.dtype)
    shape: list[Any] = list(x.shape)
    axes = attribute(node, "axes", range(len(shape)))
    sizes = facts.content(optional(node, 3))
    scales = facts.array(optional(node, min(2, len(node.inputs) - 1)), len(shape))
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    if sizes and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch":
        for axis, size in zip(axes, sizes, strict=True):
            shape[axis] = None if dims.is_wild(size) else size
    elif scales is not None and scales.size and len(node.inputs) > 1 and not crops:
        for axis, scale in zip(axes, scales.ravel().tolist(), strict=True):
            shape[axis] = _scaled(shape[axis], scale)
    else:
        for axis in axes:
            shape[axis] = None
    return Fact(x.dtype, shape)


def _scaled(size: Dim, scale: float) -> Dim | None:
    """A size after Resize, which onnxruntime works out in float32 and others more exactly."""
    if scale == 1:
        return size
    if isinstance(size, int):
        exact = int(size * scale)
        return exact if exact == int(np.float32(size) * np.float32(scale)) else None
    return dims.opaque_size("scaled", size, scale)
