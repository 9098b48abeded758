"""Operators that move, select, repeat and join elements."""

import itertools
import math

import numpy as np

from properties.elements import BOOL, FLOATS, I32, I64, NUMBERS
from properties.motifs.arithmetic import binary, number, reduction, unary
from properties.motifs.registry import motif
from properties.motifs.shapes import END, listed, reshape_to
from properties.sizes import broadcast, is_static, lift, replaced, require


def transposed(b, x, perm):
    plain = perm == list(range(x.rank))[::-1] and b.chance(0.5)
    return b.op("Transpose", x, gives=[x.shape[i] for i in perm], perm=None if plain else perm)


@motif(4)
def transpose(b):
    x = b.pick(ranks=range(1, 6))
    perm = b.rng.sample(range(x.rank), x.rank)
    y = transposed(b, x, perm)
    if b.chance(0.4):
        for _ in range(b.one(0, 1, 1, 2)):
            if b.chance(0.3):
                other = transposed(b, b.like(x.dtype, x.shape), perm)
                b.math(b.one("Add", "Mul", "Sub", "Max"), y, other)
            else:
                b.one(unary, unary, binary, reduction, pad, slices, concat, split)(b)
        transposed(b, b.pick(ranks=[x.rank]), np.argsort(perm).tolist())


def regrouped(b, shape):
    """Another shape with as many elements."""
    shape = list(shape)
    for _ in range(b.one(0, 1, 1, 1, 2, 3)):
        i = b.rng.randint(0, len(shape))
        step = b.one("join", "join", "part", "part", "one", "swap")
        if step == "join":
            shape[i : i + 2] = [math.prod(shape[i : i + 2])]
        elif step == "part" and i < len(shape) and shape[i] in (4, 6, 8, 12):
            shape[i : i + 1] = b.rng.sample([2, shape[i] // 2], 2)
        elif step == "swap":
            shape[i : i + 2] = shape[i : i + 2][::-1]
        else:
            shape = [n for n in shape if n != 1] if b.chance(0.4) else [*shape[:i], 1, *shape[i:]]
    return shape


@motif(6)
def reshape(b):
    x = b.pick()
    y = reshape_to(b, x, regrouped(b, x.shape))
    if b.chance(0.25):
        y = b.op(b.one("Relu", "Neg", "Identity"), y) if b.chance(0.6) else y
        reshape_to(b, y, x.shape)


@motif(2)
def stacked_transpose(b):
    """A Transpose of the last two axes with the others merged, as torch writes it."""
    x = b.pick(ranks=range(3, 6))
    *lead, rows, columns = x.shape
    stack = reshape_to(b, x, [math.prod(lead), rows, columns])
    reshape_to(b, transposed(b, stack, [0, 2, 1]), [*lead, columns, rows])


@motif(5)
def unit_axes(b):
    x = b.pick()
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    if ones and b.chance(0.6):
        axes = b.rng.sample(ones, b.rng.randint(1, len(ones)))
        shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
        every = len(axes) == len(ones) and b.chance(0.3)
        axes = None if every else [b.spelled(axis, x.rank) for axis in axes]
        b.op("Squeeze", x, gives=shape, axes=axes)
    elif b.chance(0.7):
        rank, sizes = x.rank + b.one(1, 1, 2), iter(x.shape)
        axes = b.rng.sample(range(rank), rank - x.rank)
        shape = [1 if axis in axes else next(sizes) for axis in range(rank)]
        b.op("Unsqueeze", x, gives=shape, axes=[b.spelled(axis, rank) for axis in axes])
    else:
        axis = b.one(x.rank, b.axis(x.rank), b.axis(x.rank))
        b.op("Flatten", x, gives=[math.prod(x.shape[:axis]), math.prod(x.shape[axis:])], axis=axis)


def sliced(b, x, cuts):
    """A Slice by (axis, start, end, step) rows, in which a bound may be a dynamic size."""

    def length(size, start, end, step):
        start = max(start, -size) if step < 0 else start  # ONNX clamps where Python gives nothing
        return len(range(size)[start:end:step])

    shape = list(x.shape)
    for axis, *cut in cuts:
        shape[axis] = lift(length, shape[axis], *cut)
    axes, starts, ends, steps = map(list, zip(*cuts, strict=True))
    axes = None if axes == list(range(len(axes))) and b.chance(0.5) else axes
    steps = None if set(steps) == {1} and (b.opset < 10 or b.chance(0.5)) else steps
    given = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    if b.opset >= 10 and is_static(starts + ends) and b.chance(0.1):
        given = {
            k: v and b.constant(np.clip(v, -(2**31), 2**31 - 1), I32) for k, v in given.items()
        }
    elif b.opset >= 10 or not is_static(starts + ends):
        given |= {"starts": listed(b, starts), "ends": listed(b, ends)}
    return b.op("Slice", x, gives=shape, **given)


@motif(5)
def slices(b):
    x = b.pick(ranks=range(1, 6))
    for _ in range(b.one(1, 1, 2)):
        cuts = []
        for axis in b.axes(x.rank):
            size, step = x.shape[axis], b.one(1, 1, 1, 1, 1, 2, 3, -1, -1, -2)
            start = b.one(0, 0, 0, 1, 1, 2, -1, -2, -9, size - 1)
            end = b.one(END, END, 2**31 - 1, size, size, size - 1, b.size(), -1, -1, 1, 2, 3, 9)
            if step < 0 and b.chance(0.9):
                start, end = b.one(-1, -1, END, 2, -2, -9), b.one(-END, -END - 1, 0, -9, -3)
            cuts.append((axis, start, end, step))
        x = sliced(b, x, cuts)


def joined(b, parts, axis):
    total = sum(part.shape[axis] for part in parts)
    return b.op("Concat", *parts, gives=replaced(parts[0].shape, axis, total), axis=axis)


@motif(4)
def concat(b):
    x = b.pick(ranks=range(1, 6))
    axis = b.axis(x.rank)
    for _ in range(b.one(1, 1, 2)):
        sizes = [b.one(x.shape[axis], b.size(), b.size(), 0) for _ in range(b.one(0, 1, 1, 1, 2))]
        parts = [x, *(b.like(x.dtype, replaced(x.shape, axis, size)) for size in sizes)]
        b.rng.shuffle(parts)
        x = joined(b, parts, axis)
    if b.chance(0.3):
        edge = parts[0].shape[axis]
        sliced(b, x, [(axis, *b.one((0, edge), (edge, END), (edge, edge + 1), (-1, END)), 1)])


@motif(4)
def split(b):
    x = b.pick(ranks=range(1, 6))
    axis, count = b.axis(x.rank), b.one(1, 2, 2, 3)
    size = x.shape[axis]
    edges = [lift(min, size, edge) for edge in sorted(b.rng.choices(range(5), k=count - 1))]
    even = b.chance(0.5)
    edges = [size * i // count for i in range(1, count)] if even else edges
    spans = list(itertools.pairwise([0, *edges, size]))
    sizes = [lift(int.__sub__, end, start) for start, end in spans]
    if b.chance(0.5):
        last = b.one(size, END)
        parts = [sliced(b, x, [(axis, a, last if z is size else z, 1)]) for a, z in spans]
    else:
        results = [(x.dtype, replaced(x.shape, axis, each)) for each in sizes]
        if len(set(sizes)) == 1 and b.chance(0.6):
            how = {"num_outputs": count if b.opset >= 18 else None}
        else:
            how = {"split": sizes if is_static(sizes) else listed(b, sizes)}
        parts = b.ops("Split", [x], results, axis=axis, **how)
    if b.chance(0.5):
        joined(b, b.one(parts, parts, parts[::-1], parts[:2], parts[-2:]), axis)


@motif(3)
def gather(b):
    x = b.pick(ranks=range(1, 6))
    axis = b.axis(x.rank)
    size = x.shape[axis] if isinstance(x.shape[axis], int) else b.one(1, 1, 2)
    require(size)
    each = list(range(size))
    picks = b.one(
        [each], [each[::-1]], [0], [-1], [[-1]], [[each]], each, [[i] for i in each], [[]]
    )
    for indices in picks[:4]:
        indices = b.constant(indices, b.one(I64, I64, I32))
        b.op("Gather", x, indices, gives=replaced(x.shape, axis, *indices.shape), axis=axis)


@motif(3)
def pad(b):
    x = b.pick(NUMBERS, range(1, 5))
    mode = b.one(None, None, None, "constant", "edge", "reflect", "wrap" if b.opset >= 19 else None)
    # onnxruntime never returns from wrapping around an axis that is empty.
    require(mode != "wrap" or all(min(np.ravel(size)) > 0 for size in x.shape))
    fill = b.one(None, None, number(b, x.dtype))
    for _ in range(b.one(1, 1, 2)):
        axes = b.axes(x.rank) if b.opset >= 18 and b.chance(0.3) else None
        named = axes or range(x.rank)
        amounts = b.one((0,), (0, 0, 1), (0, 1, 2), (0, 0, 1, -1 * (mode != "wrap")))
        pads = b.rng.choices(amounts, k=2 * len(named))
        shape = list(x.shape)
        for axis, before, after in zip(named, pads, pads[len(named) :], strict=False):
            shape[axis] = lift(max, shape[axis] + before + after, 0)
        value = {"constant_value" if b.opset >= 11 else "value": fill}
        source, x = x, b.op("Pad", x, gives=shape, pads=pads, mode=mode, axes=axes, **value)
    if b.chance(0.25):
        sliced(b, x, [(a, n, n + source.shape[a], 1) for a, n in zip(named, pads, strict=False)])


@motif(4)
def expand(b):
    x = b.pick()
    for _ in range(b.one(1, 1, 2)):
        if b.chance(0.25):
            repeats = [b.one(1, 1, 1, 2, b.size()) for _ in x.shape]
            shape = [size * count for size, count in zip(x.shape, repeats, strict=True)]
            x = b.op("Tile", x, listed(b, repeats), gives=shape)
        else:
            target = b.narrowed([b.size() if size == 1 else size for size in x.shape])
            x = b.op("Expand", x, listed(b, target), gives=broadcast(x.shape, target))
    if b.chance(0.5):
        other = b.like(x.dtype, b.one(x.shape, b.narrowed(x.shape)))
        b.math("And" if x.dtype == BOOL else b.one("Add", "Mul", "Less", "Max"), x, other)


@motif()
def scatter(b):
    x = b.pick(NUMBERS, range(1, 4), lambda x: x.shape[0] in (1, 2, 3, 4))
    rows = list(range(x.shape[0]))
    rows = b.one(rows, rows, rows[::-1], rows[:1])
    updates = b.like(x.dtype, (len(rows), *x.shape[1:]))
    reduction = b.one(None, None, "add") if b.opset >= 16 else None
    b.op("ScatterND", x, b.constant([[row] for row in rows]), updates, reduction=reduction)


@motif(2)
def long_tail(b):
    x = b.pick(FLOATS, range(1, 5))
    match b.one("NonZero", "Trilu", "Compress", "GatherElements", "OneHot", "Einsum", "Squeeze"):
        case "NonZero":
            found = b.op("NonZero", x, gives=(x.rank, None), dtype=I64)
            b.op("Shape", found, gives=[2])
        case "Trilu":
            require(x.rank > 1)
            b.op("Trilu", x, b.constant(b.one(0, 1, -1, 9)), upper=b.one(0, 1))
        case "Compress":
            b.op("Compress", x, b.like(BOOL, x.shape[:1]), gives=(None, *x.shape[1:]), axis=0)
        case "GatherElements":
            indices = b.constant(np.full([1] * x.rank, b.one(0, -1)))
            b.op("GatherElements", x, indices, gives=indices.shape, axis=b.axis(x.rank))
        case "OneHot":
            indices, values = b.constant([0, -1, 2]), b.weights(x.dtype, [2])
            b.op("OneHot", indices, b.constant(3), values, gives=(3, 3), dtype=x.dtype)
        case "Einsum":
            letters = "abcd"[: x.rank]
            b.op("Einsum", x, gives=x.shape[::-1], equation=f"{letters}->{letters[::-1]}")
        case "Squeeze":  # the rank in between depends on the feed
            (loose,) = b.node("Squeeze", [x], [(0, [])])
            (loose,) = b.node(b.one("Neg", "Transpose", "Identity"), [loose], [(0, [])])
            b.node("Shape", [loose], [(I64, [None])])
            b.node("Reshape", [loose, b.constant([-1])], [(x.dtype, [math.prod(x.shape)])])
