"""Convolutions, pools, products and attention, with what fuses into them."""

import math

import numpy as np

from properties.elements import BOOL, F32, FLOATS, I64, NUMBERS
from properties.motifs.arithmetic import number, product
from properties.motifs.movement import joined, sliced, transposed
from properties.motifs.registry import motif
from properties.motifs.shapes import END, listed, reshape_to
from properties.sizes import broadcast, lift, replaced, require


def affine(b, x, axis):
    """A few scales, shifts and BatchNormalizations, mostly along one axis."""
    for _ in range(b.one(0, 1, 1, 2, 3)):
        channels = x.shape[axis]
        if x.rank > 1 and b.chance(0.25):
            scale, bias, mean = (b.weights(x.dtype, x.shape[1:2]) for _ in range(3))
            require(isinstance(x.shape[1], int))
            spread = b.draft.random.choice([0.3, 1, 2.5, 1e-4, 0], x.shape[1:2])
            variance, epsilon = b.constant(spread, x.dtype), b.one(None, 1e-3, 0.5)
            x = b.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=epsilon)
            continue
        along = (channels, *[1] * (x.rank - 1 - axis % x.rank))
        shape = b.one(along, along, along, (1, *along), (), (channels,), b.narrowed(x.shape))
        other = number(b, x.dtype) if b.chance(0.2) else b.weights(x.dtype, shape)
        op = b.one("Add", "Add", "Mul", "Mul", "Sub", "Div" if x.dtype in FLOATS else "Mul")
        x = b.math(op, *((other, x) if op == "Sub" and b.chance(0.3) else (x, other)))
    return x


def image(b):
    if b.chance(0.5):
        return b.pick(FLOATS, (3, 4), lambda x: x.shape[1] in (1, 2, 3, 4, 6))
    sizes = [b.one(3, 4, 5, b.size() + 2, b.size()) for _ in range(b.one(1, 2))]
    return b.input(b.one(F32, F32, b.dtype(FLOATS)), [b.size(), b.one(1, 2, 4), *sizes])


def padded(b, x, fills):
    pads = [b.one(0, 0, 0, 0, 0, 0, 0, 0, 0, 1) if i % x.rank < 2 else b.one(0, 1, 1, 2, 1, -1)
            for i in range(2 * x.rank)]  # fmt: skip
    pads[1] = pads[x.rank + 1] = 0
    shape = [lift(max, n + pads[i] + pads[i + x.rank], 0) for i, n in enumerate(x.shape)]
    value = {"constant_value" if b.opset >= 11 else "value": b.one(*fills)}
    return b.op("Pad", x, gives=shape, pads=pads, mode=b.one(*[None] * 6, "edge"), **value)


def window(b, x, backward=False, ceil=False, dilated=True):
    """The attributes of a sliding window, and the sizes that it leaves."""
    count = x.rank - 2
    kernel = [b.one(1, 1, 2, 3) for _ in range(count)]
    strides = [b.one(1, 1, 1, 2, 3) for _ in kernel]
    mode = b.one(*[None] * 6, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    same, explicit = mode in ("SAME_UPPER", "SAME_LOWER"), mode in (None, "NOTSET")
    gaps = [b.one(1, 1, 1, 2) if dilated and not same else 1 for _ in kernel]
    pads = [b.rng.randrange(k) if explicit and b.chance(0.5) else 0 for k in kernel * 2]

    def length(size, k, stride, gap, padding):
        reach = (k - 1) * gap + 1
        if backward:
            return None if same else max((size - 1) * stride + reach - padding, 0)
        if same or ceil:
            return (
                None
                if ceil and stride > 1
                else -(-size // stride)
                if same
                else size + padding - reach + 1
            )
        return max((size + padding - reach) // stride + 1, 0)

    rows = zip(x.shape[2:], kernel, strides, gaps, map(sum, zip(pads, pads[count:])), strict=True)  # noqa: B905
    attributes = {
        "kernel_shape": kernel,
        "auto_pad": mode,
        "strides": strides if max(strides) > 1 or b.chance(0.3) else None,
        "dilations": gaps if max(gaps) > 1 else None,
        "pads": pads if any(pads) else None,
    }
    sizes = [lift(length, *row) for row in rows]
    require(all(size is None or min(np.ravel(size)) >= 0 < max(np.ravel(size)) for size in sizes))
    return attributes, sizes


def observed(b, y):
    """A value whose sizes we do not know ends here, but its shape can be read."""
    if None in y.shape:
        b.op("Shape", y, gives=[y.rank], dtype=I64)
        b.wanted.append(y)
    return None not in y.shape


@motif(5)
def convolution(b):
    x, backward = image(b), b.chance(0.3)
    x = affine(b, x, 1) if b.chance(0.3) else x
    x = padded(b, x, (None, None, 0.0, -0.0, 1.0)) if b.chance(0.3) else x
    require(x.rank in (3, 4) and x.shape[1] in (1, 2, 3, 4, 6))
    group = b.one(1, 1, x.shape[1], 2 if x.shape[1] % 2 == 0 else 1)
    made = group * b.one(1, 2, 3)
    attributes, sizes = window(b, x, backward)
    head = (x.shape[1], made // group) if backward else (made, x.shape[1] // group)
    inputs = [x, b.weights(x.dtype, (*head, *attributes["kernel_shape"]))]
    if b.chance(0.6):
        inputs.append(
            b.weights(x.dtype, [made]) if b.chance(0.8) else b.constant([0] * made, x.dtype)
        )
    op = "ConvTranspose" if backward else "Conv"
    y = b.op(op, *inputs, gives=(x.shape[0], made, *sizes), group=group, **attributes)
    if observed(b, y):
        affine(b, y, 1)


@motif(3)
def pool(b):
    x, op = image(b), b.one("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool", "Global")
    if op == "Global":
        shape = (*x.shape[:2], *[1] * (x.rank - 2))
        if b.chance(0.5):
            return b.op("GlobalAveragePool", x, gives=shape)
        # onnxruntime turns NaN and -inf into -3.4e38 here, so it gets neither.
        return b.op("GlobalMaxPool", b.cast(b.cast(x, BOOL), x.dtype), gives=shape)
    x = padded(b, x, (None, 0.0, -math.inf, -math.inf, -3e38)) if b.chance(0.5) else x
    ceil = 1 if b.opset >= 10 and b.chance(0.25) else None
    attributes, sizes = window(b, x, ceil=ceil, dilated=b.opset >= 19)
    if op == "AveragePool":
        attributes["count_include_pad"] = b.one(None, 0, 1)
    results = [(dtype, (*x.shape[:2], *sizes)) for dtype in (x.dtype, I64)]
    count = 2 if op == "MaxPool" and b.chance(0.3) else 1
    observed(b, b.ops(op, [x], results[:count], ceil_mode=ceil, **attributes)[0])


@motif(2)
def resize(b):
    x = image(b)
    require(b.opset >= 11)
    scales = [1, 1, *(b.one(1, 1, 1, 2, 0.5, 1.5, 1.2) for _ in x.shape[2:])]
    shape = [lift(lambda n, s=s: int(n * s), n) for n, s in zip(x.shape, scales, strict=True)]
    none = b.constant([], F32) if b.opset < 13 else None
    given = [b.constant(scales, F32)] if b.chance(0.6) else [none, listed(b, shape)]
    grid = b.one(None, "asymmetric", "align_corners", "pytorch_half_pixel")
    rounding = b.one(None, "floor", "ceil", "round_prefer_ceil")
    how = {"coordinate_transformation_mode": grid, "nearest_mode": rounding}
    b.op("Resize", x, none, *given, gives=shape, mode=b.one(None, "nearest", "linear"), **how)


def matmul(b, x, w):
    require(x.shape[-1] == w.shape[-2 if w.rank > 1 else 0])
    shape = (*broadcast(x.shape[:-2], w.shape[:-2]), *x.shape[-2:-1], *w.shape[1:][-1:])
    return b.op("MatMul", x, w, gives=shape)


@motif(6)
def dense(b):
    x = source = b.pick(b.one(FLOATS, FLOATS, NUMBERS), b.one([2], range(1, 5)))
    x = affine(b, x, -1) if b.chance(0.25) else x
    flat = x.rank > 2 and b.chance(0.4)
    x = reshape_to(b, x, (math.prod(x.shape[:-1]), x.shape[-1])) if flat else x
    x = transposed(b, x, [1, 0]) if x.rank == 2 and not flat and b.chance(0.2) else x
    for _ in range(b.one(1, 1, 1, 1, 3)):
        width, make = b.one(1, 2, 3, 4), b.one(b.weights, b.weights, b.weights, b.like)
        if x.rank == 2 and b.chance(0.5):
            first, second = int(not flat and b.chance(0.2)), b.one(0, 1)
            rows, inner = x.shape[:: -1 if first else 1]
            inputs = [x, make(x.dtype, (inner, width)[:: -1 if second else 1])]
            if b.opset < 11 or b.chance(0.6):
                inputs.append(make(x.dtype, b.one([width], [width], [1, width], [], [rows, 1])))
            factors = {name: b.one(None, None, None, 0.5, -2.0, 0.0) for name in ("alpha", "beta")}
            y = b.op("Gemm", *inputs, gives=(rows, width), transA=first, transB=second, **factors)
        elif b.chance(0.2):
            y = matmul(b, x, transposed(b, make(x.dtype, (width, x.shape[-1])), [1, 0]))
        else:
            shape = (x.shape[-1], width)
            y = matmul(b, x, make(x.dtype, b.one(*[shape] * 6, shape[:1], (1, *shape))))
    if flat and y.rank == 2 and math.prod(source.shape[:-1]) == y.shape[0]:
        y = reshape_to(b, y, (*source.shape[:-1], y.shape[-1]))
    require(y.rank)
    affine(b, transposed(b, y, b.rng.sample(range(y.rank), y.rank)) if b.chance(0.15) else y, -1)


@motif(2)
def attention(b):
    require(b.opset >= 23 or b.chance(0.3))
    dtype, batch, heads, size = b.dtype(FLOATS), b.size(), b.one(1, 2, 2), b.one(2, 4)
    rows = b.size()
    columns = b.one(rows, b.size())

    def split(length, order):
        if b.chance(0.4):
            x = b.like(dtype, (b.one(batch, batch, batch, 1), b.one(heads, heads, 1), length, size))
            return x if order[2] == 1 else transposed(b, x, [0, 1, 3, 2])
        x = b.like(dtype, (batch, length, heads * size))
        return transposed(b, reshape_to(b, x, (batch, length, heads, size)), order)

    q, k, v = split(rows, [0, 2, 1, 3]), split(columns, [0, 2, 3, 1]), split(columns, [0, 2, 1, 3])
    scale, early = b.one(size**-0.5, 0.3, 1.0, -0.5), b.chance(0.4)
    scores = matmul(b, product(b, q, scale), k) if early else product(b, matmul(b, q, k), scale)
    shape = b.one((rows, columns), (batch, 1, 1, columns), b.narrowed(scores.shape))
    low = b.one(-math.inf, -1e4, float(np.finfo(np.float32).min))
    match b.one("none", "added", "chosen", "filled"):
        case "added":
            scores = b.math("Add", scores, b.like(dtype, shape))
        case "chosen":
            mask = b.math("Where", b.like(BOOL, shape), b.constant(0, dtype), low)
            scores = b.math("Add", scores, mask)
        case "filled":
            scores = b.math("Where", b.like(BOOL, shape), *b.rng.sample([scores, low], 2))
    weights = b.op("Softmax", scores, axis=b.one(-1, -1, -1, 3, 2))
    if b.chance(0.2):
        weights = b.math("Where", b.op("IsNaN", weights, dtype=BOOL), 0.0, weights)
    y = matmul(b, weights, v)
    if y.rank == 4 and b.chance(0.6):
        y = transposed(b, y, [0, 2, 1, 3])
        reshape_to(b, y, (*y.shape[:2], y.shape[2] * y.shape[3]))


@motif()
def rotary(b):
    require(b.opset >= 23 or b.chance(0.3))
    half = b.one(1, 2)
    x = b.like(b.dtype(FLOATS), (b.size(), b.one(1, 2), b.size(), 2 * half))
    lead = b.one((x.shape[0], 1, x.shape[2]), (1, 1, x.shape[2]), x.shape[2:3], x.shape[:3], (1,))
    if b.chance(0.8):
        angles = b.like(x.dtype, (*lead, half))
        angles = joined(b, [angles, angles], -1)
    else:
        angles = b.like(x.dtype, (*lead, 2 * half))
    if b.chance(0.5):
        low, high = sliced(b, x, [(3, 0, half, 1)]), sliced(b, x, [(3, half, END, 1)])
    else:
        results = [(x.dtype, replaced(x.shape, 3, half))] * 2
        low, high = b.ops("Split", [x], results, axis=3, split=[half, half])
    turned = joined(b, [b.op("Neg", high), low], 3)
    b.math("Add", product(b, x, b.op("Cos", angles)), product(b, turned, b.op("Sin", angles)))
