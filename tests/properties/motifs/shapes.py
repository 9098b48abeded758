"""Arithmetic on shapes, as exporters write it."""

import math
import operator

import numpy as np
from onnx import numpy_helper

from properties.builder import COMPARISONS
from properties.elements import BOOL, F32, I32, I64, NUMBERS, numpy_type
from properties.motifs.arithmetic import number
from properties.motifs.registry import motif
from properties.sizes import FEEDS, at, is_static, lift, require

END = 2**63 - 1


def shape_of(b, x):
    return b.op("Shape", x, gives=[x.rank], dtype=I64)


def measured(b, size):
    """A list that holds this one size, read from the shapes at hand where they have it."""
    places = [(x, axis) for x in b.pool for axis, each in enumerate(x.shape) if each == size]
    if isinstance(size, int) and (not places or b.chance(0.7)):
        return b.constant([size])
    if not places:
        return _derived(b, size)
    x, axis = b.rng.choice(places)
    style = b.one("gather", "gather", "scalar", "scalar", "slice", "window")
    if style == "window" and b.opset >= 15:
        return b.op("Shape", x, gives=[1], dtype=I64, start=b.spelled(axis, x.rank), end=axis + 1)
    if style == "slice":
        return b.op("Slice", shape_of(b, x), gives=[1], starts=[axis], ends=[axis + 1])
    if style == "gather":
        return b.op("Gather", shape_of(b, x), b.constant([b.spelled(axis, x.rank)]), gives=[1])
    scalar = b.op("Gather", shape_of(b, x), b.constant(b.spelled(axis, x.rank)), gives=[])
    if b.chance(0.2):
        scalar = b.cast(b.cast(scalar, b.one(I32, I64, F32)), I64)
    if b.chance(0.2):
        return b.op("Reshape", scalar, b.constant([b.one(1, -1)]), gives=[1])
    return b.op("Unsqueeze", scalar, gives=[1], axes=[0])


def _derived(b, size):
    known = list(dict.fromkeys(n for x in b.pool for n in x.shape if not isinstance(n, int)))
    steps = {"Mul": operator.mul, "Add": operator.add, "Sub": operator.sub, "Min": min}
    for left in known[:4]:
        for right in (1, 2, 3, 4, 6, *known[:4]):
            for op, step in (steps | {"Div": lambda a, n: a // n if n else -1}).items():
                if lift(step, left, right) == size:
                    return b.op(op, measured(b, left), measured(b, right))
    return b.input(I64, [1], each=size)


def listed(b, sizes):
    """These sizes as a tensor."""
    sizes = tuple(sizes)
    if is_static(sizes) and (not sizes or b.chance(0.75)):
        return b.constant(np.array(sizes, np.int64))
    if b.chance(0.05):
        return b.input(I64, [len(sizes)], each=[at(sizes, feed) for feed in range(FEEDS)])
    twins = [x for x in b.pool if x.shape == sizes]
    if twins and b.chance(0.6):
        return shape_of(b, b.rng.choice(twins))
    parts = [measured(b, size) for size in sizes]
    if len(parts) == 1 and b.chance(0.7):
        return parts[0]
    whole = b.op("Concat", *parts, gives=[len(parts)], axis=0)
    if b.opset >= 11 and b.chance(0.1):  # how torch spells the -1 of expand
        ones = filled(b, shape_of(b, whole), whole.shape, I64, 1)
        unset = b.op("Equal", whole, b.op("Mul", ones, b.constant(-2)), dtype=BOOL)
        return b.op("Where", unset, ones, whole, dtype=I64)
    return whole


def reshape_to(b, x, shape):
    allowzero = 1 if b.opset >= 14 and b.chance(0.25) else None
    target = [
        0 if not allowzero and x.shape[axis : axis + 1] == (size,) and b.chance(0.4) else size
        for axis, size in enumerate(shape)
    ]
    if target and b.chance(0.5):
        dynamic = [axis for axis, size in enumerate(target) if not isinstance(size, int)]
        target[b.rng.choice(dynamic or range(len(target)))] = -1
    return b.op("Reshape", x, listed(b, target), gives=shape, allowzero=allowzero)


def filled(b, target, shape, dtype, fill):
    with np.errstate(all="ignore"):
        value = numpy_helper.from_array(np.array([fill]).astype(numpy_type(dtype)))
    return b.op("ConstantOfShape", target, gives=shape, dtype=dtype, value=value)


def scalar(b, size):
    return b.op("Squeeze", measured(b, size), gives=[], axes=[0])


@motif(2)
def fill(b):
    x = b.pick((*NUMBERS, BOOL))
    shape = b.one(x.shape, b.narrowed(x.shape))
    y = filled(b, listed(b, shape), shape, x.dtype, number(b, x.dtype))
    if b.chance(0.6):
        b.math(b.one("Add", "Mul", "Sub", "Max"), y, b.one(x, x, number(b, x.dtype)))


@motif(2)
def count(b):
    size = b.one(b.size(), *b.pick().shape)
    start, step = b.one((0, 1), (0, 1), (1, 1), (0, 2), (2, 3), (size, 1), (5, -1), (size, -2))
    limit = b.one(size, size + 1, size + start) if step > 0 else b.one(0, -1, size)
    length = lift(lambda *bounds: len(range(*bounds)), start, limit, step)
    bounds = [b.constant(n) if isinstance(n, int) else scalar(b, n) for n in (start, limit, step)]
    if b.chance(0.2):
        dtype = b.one(F32, I32)
        bounds = [b.cast(bound, dtype) for bound in bounds]
    b.op("Range", *bounds, gives=[length])


@motif(5)
def measure(b):
    """Free arithmetic on sizes, which shows what the facts make of them."""
    x = b.pick(ranks=range(1, 6))
    if b.chance(0.15):
        sizes = b.op("Size", x, gives=[], dtype=I64)
    elif b.opset >= 15 and b.chance(0.2):
        start, end = b.one(None, 1, -1, -9, 9), b.one(None, 1, -1, 2, 9)
        sizes = b.op("Shape", x, gives=[len(x.shape[start:end])], dtype=I64, start=start, end=end)
    else:
        sizes = shape_of(b, x)
    for _ in range(b.one(0, 0, 1, 2, 3, 4)):
        other = b.one(0, 1, 2, 3, -1, -2, 5, None, None, None)
        op = b.one("Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs", "other")
        if op in ("Div", "Mod"):
            sizes = b.math(op, sizes, other or 2, fmod=b.one(0, 1) if op == "Mod" else None)
        elif op in ("Neg", "Abs"):
            sizes = b.op(op, sizes)
        elif op != "other":
            other = measured(b, b.one(b.size(), *x.shape)) if other is None else other
            sizes = b.math(op, *b.rng.sample([sizes, other], 2))
        elif b.chance(0.5):
            sizes = b.op(b.one("ReduceProd", "ReduceSum"), sizes, gives=[1] * sizes.rank)
        else:
            sizes = b.cast(b.cast(sizes, b.one(I32, BOOL, F32, *NUMBERS)), I64)
    if b.chance(0.35):
        other = b.one(0, 1, 2, -1, measured(b, b.one(b.size(), *x.shape)))
        test = b.math(b.one(*COMPARISONS), sizes, other)
        if b.chance(0.5):
            b.math("Where", test, b.one(1, -1, other), sizes)


@motif()
def restore(b):
    """Give a value the shape of another that has as many elements."""
    x = b.pick(ranks=range(1, 6))
    shapes = [y.shape for y in b.pool if math.prod(y.shape) == math.prod(x.shape)]
    require(shapes)
    reshape_to(b, x, b.rng.choice(shapes))
