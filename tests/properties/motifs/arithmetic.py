"""Elementwise operators, casts, reductions, and the formulas of activations and norms."""

import math

import numpy as np
from onnx import TensorProto

from properties.builder import COMPARISONS
from properties.elements import ALL, BOOL, F32, FED, FLOATS, I64, INTEGERS, NUMBERS
from properties.motifs.registry import motif
from properties.sizes import require

UNARY = (
    "Abs Neg Neg Relu Relu Floor Ceil Round Sign Sqrt Exp Log Tanh Sigmoid Sin Cos Erf Reciprocal "
    "Softplus Softsign Elu Selu HardSigmoid HardSwish LeakyRelu Identity"
)
REDUCTIONS = "Sum Sum Mean Mean Max Min Prod L1 L2 SumSquare LogSumExp LogSum".split()  # noqa: SIM905


def number(b, dtype):
    if dtype not in FLOATS:
        return b.one(0, 1, 1, -1, 2, 2, 3, -3, 5, 100, 2**31 - 1)
    if b.chance(0.12):
        return b.one(math.inf, -math.inf, math.nan, 1e-12, 1e30, 1e-30, 1 + 1e-7, 3e38, 6e4, 1e8)
    return b.one(0.0, 0.0, -0.0, 1.0, 1.0, -1.0, 2.0, 0.5, 3.0, 6.0, -2.5, 0.1)


def operand(b, x):
    if b.chance(0.45):
        return number(b, x.dtype)
    shape = b.narrowed(x.shape)
    if b.chance(0.5):
        return b.like(x.dtype, shape)
    shape = [size if isinstance(size, int) else 1 for size in shape]
    if b.chance(0.5):
        return b.weights(x.dtype, shape)
    return b.constant(np.full(shape, number(b, x.dtype)), x.dtype)


@motif(4)
def unary(b):
    x = b.pick(NUMBERS)
    op = (
        b.one(*UNARY.split())
        if x.dtype in FLOATS
        else b.one("Abs", "Neg", "Relu", "Sign", "BitwiseNot")
    )
    alpha = b.one(None, 1.0, 0.0, 0.2, -1.0) if op in ("LeakyRelu", "Elu") else None
    y = b.op(op, x, alpha=alpha)
    if b.chance(0.25):
        b.op(op, b.one(x, y), alpha=alpha)


@motif(5)
def binary(b):
    x = b.pick(NUMBERS)
    for _ in range(b.one(1, 1, 2, 2, 3)):
        op = b.one("Add", "Add", "Sub", "Mul", "Mul", "Div", "Min", "Max", "Pow", "Mod")
        other, fmod = operand(b, x), None
        if op == "Pow":
            other = b.one(0, 1, 2, 2, 3, *([0.5, -1, -0.5] if x.dtype in FLOATS else []))
        elif op in ("Div", "Mod") and x.dtype in INTEGERS:
            other = b.one(1, 2, 3, -2, -1, 7)
        if op == "Mod":
            fmod = 1 if x.dtype in FLOATS else b.one(0, 1)
        flipped = (op == "Sub" or (op == "Div" and x.dtype in FLOATS)) and b.chance(0.3)
        x = b.math(op, *((other, x) if flipped else (x, other)), fmod=fmod)


@motif()
def variadic(b):
    x = b.pick(NUMBERS)
    others = [operand(b, x) for _ in range(b.one(0, 0, 1, 2))]
    b.math(b.one("Sum", "Mean", "Min", "Max"), x, *others)


@motif(2)
def clamps(b):
    x = b.pick(NUMBERS)
    for _ in range(b.one(1, 2, 2, 3)):
        low, high = (None if b.chance(0.25) else number(b, x.dtype) for _ in range(2))
        match b.one("Clip", "Clip", "Relu", "Min", "Max"):
            case "Clip":
                x = b.op("Clip", x, min=low, max=high)
            case "Relu":
                x = b.op("Relu", x)
            case op:
                x = b.math(op, x, number(b, x.dtype))


@motif(3)
def casts(b):
    x = first = b.pick()
    for _ in range(b.one(1, 2, 2, 3)):
        dtype = b.one(first.dtype, first.dtype, b.one(*NUMBERS), b.one(*FED), b.one(*ALL), BOOL)
        if dtype in FED and b.chance(0.2):
            x = b.op("CastLike", x, b.pick([dtype]), dtype=dtype)
        else:
            x = b.cast(x, dtype)


def condition(b, x):
    if b.chance(0.3):
        return b.like(BOOL, b.narrowed(x.shape))
    if x.dtype in FLOATS and b.chance(0.15):
        return b.op(b.one("IsNaN", "IsInf"), x, dtype=BOOL)
    return b.math(b.one(*COMPARISONS), x, b.one(x, 0, operand(b, x), operand(b, x)))


@motif(3)
def logic(b):
    x = b.pick(NUMBERS)
    test = condition(b, x)
    for _ in range(b.one(0, 1, 1, 2)):
        if b.chance(0.6):
            test = b.op("Not", test)
        else:
            other = b.one(test, True, False, condition(b, x))
            test = b.math(b.one("And", "Or", "Xor", "Equal"), test, other)
    if b.chance(0.15):
        test = b.constant(np.full(b.one((), (1,), (1, 1, 1)), b.chance(0.5)), BOOL)
    if b.chance(0.7):
        other = b.math("Mul", x, number(b, x.dtype)) if b.chance(0.3) else b.one(x, operand(b, x))
        b.math("Where", test, *b.rng.sample([x, other], 2))


def reduce(b, op, x, axes, keep=1):
    chosen = range(x.rank) if axes is None else [axis % x.rank for axis in axes]
    shape = [1 if i in chosen else n for i, n in enumerate(x.shape) if keep or i not in chosen]
    return b.op(op, x, gives=shape, axes=axes, keepdims=None if keep and b.chance(0.5) else keep)


@motif(4)
def reduction(b):
    x, op = b.pick(NUMBERS), "Reduce" + b.one(*REDUCTIONS)
    if b.chance(0.08):
        return b.op(op, x, noop_with_empty_axes=1, axes=b.one(None, []))
    if b.chance(0.25):
        x = b.one(lambda: b.math("Mul", x, x), lambda: b.op(b.one("Abs", "Exp", "Neg"), x))()
    axes, keep = None if b.chance(0.15) else b.axes(x.rank), b.one(0, 1)
    y = reduce(b, op, x, axes, keep)
    if axes and not keep and b.chance(0.4):
        kept = [1 if i in axes or i - x.rank in axes else n for i, n in enumerate(x.shape)]
        b.op("Unsqueeze", y, gives=kept, axes=axes)
    elif b.chance(0.3):
        reduce(b, op, y, b.axes(y.rank), b.one(0, 1))
    elif b.chance(0.3):
        b.one(lambda: b.op(b.one("Sqrt", "Log"), y), lambda: b.math("Div", y, b.one(2, 3, 4)))()


@motif(2)
def along_an_axis(b):
    x = b.pick(FLOATS)
    axis = b.axis(x.rank)
    match b.one("Softmax", "Softmax", "LogSoftmax", "Hardmax", "Arg", "Arg", "CumSum", "TopK"):
        case "Arg":
            keep, x = b.one(0, 1), b.op("Neg", x) if b.chance(0.4) else x
            shape = list(x.shape)
            shape[axis % x.rank : axis % x.rank + 1] = [1] * keep
            more = {"axis": axis, "keepdims": keep, "select_last_index": b.one(None, None, 1)}
            b.op(b.one("ArgMax", "ArgMin"), x, gives=shape, dtype=I64, **more)
        case "CumSum":
            b.op("CumSum", x, b.constant(axis), reverse=b.one(0, 1), exclusive=b.one(0, 1))
        case "TopK":
            shape = [1 if i == axis % x.rank else n for i, n in enumerate(x.shape)]
            b.ops("TopK", [x], [(x.dtype, shape), (I64, shape)], K=[1], axis=axis)
        case op:
            y = b.op(op, x, axis=b.one(axis, axis, None) if x.rank > 1 else axis)
            if b.chance(0.3):
                b.op("Log", y)


def product(b, *factors):
    """A product in any order and grouping. A constant factor may be spelled as a divisor."""
    factors = b.rng.sample(factors, len(factors))
    result = factors.pop(next(i for i, each in enumerate(factors) if isinstance(each, tuple)))
    for factor in factors:
        divides = isinstance(factor, float) and b.chance(0.4)
        result = b.math("Div", result, 1 / factor) if divides else b.math("Mul", result, factor)
    return result


def power(b, x, exponent):
    return b.math("Pow", x, exponent) if b.chance(0.5) else product(b, *[x] * exponent)


@motif(4)
def activation(b):
    x = b.pick(FLOATS)

    def near(value):
        return value * b.one(1.001, 1.1, -1, 2) if b.chance(0.06) else value

    match b.rng.randrange(9):
        case 0:
            erf = b.op("Erf", product(b, x, near(0.5**0.5)))
            product(b, x, b.math("Add", erf, near(1.0)), near(0.5))
        case 1:
            cubic = b.math("Add", x, product(b, power(b, x, 3), near(0.044715)))
            tanh = b.op("Tanh", product(b, cubic, near((2 / math.pi) ** 0.5)))
            product(b, x, b.math("Add", tanh, 1.0), near(0.5))
        case 2:
            gate = b.op("Clip", b.math("Add", x, near(3.0)), min=0.0, max=near(6.0))
            product(b, gate, near(1 / 6), *[x] * b.one(0, 1))
        case 3:
            line = b.math("Add", product(b, x, b.one(0.2, 1 / 6, -0.5)), near(0.5))
            product(b, b.op("Clip", line, min=0.0, max=near(1.0)), *[x] * b.one(0, 1))
        case 4:
            soft = b.op("Log", b.math("Add", b.op("Exp", x), near(1.0)))
            if b.chance(0.4):
                soft = b.math("Where", b.math("Greater", x, b.one(20.0, 20.0, 2.0)), x, soft)
            if b.chance(0.5):
                product(b, x, b.op("Tanh", soft))
        case 5:
            product(b, x, b.op("Sigmoid", b.one(x, product(b, x, 1.702))))
        case 6:
            b.math("Div", x, b.math("Add", b.op("Abs", x), near(1.0)))
        case 7:
            b.math(b.one("Max", "Max", "Min"), x, b.math("Mul", x, b.one(0.1, 0.0, 1.0, 2.0, -0.5)))
        case 8:
            axes = b.axes(x.rank)[: b.one(1, 1, 2)]
            x = b.math("Sub", x, reduce(b, "ReduceMax", x, axes)) if b.chance(0.6) else x
            total = reduce(b, "ReduceSum", e := b.op("Exp", x), axes)
            b.math("Div", e, total) if b.chance(0.6) else b.math("Sub", x, b.op("Log", total))


@motif(3)
def normalization(b):
    x = source = b.pick(FLOATS, range(1, 5))
    x = b.cast(x, F32) if x.dtype != F32 and b.chance(0.5) else x
    first = b.one(x.rank - 1, x.rank - 1, min(2, x.rank - 1), b.rng.randrange(x.rank))
    axes = [b.spelled(axis, x.rank) for axis in range(first, x.rank)]
    axes, epsilon = b.axes(x.rank) if b.chance(0.1) else axes, b.one(1e-5, 1e-5, 1e-12, 0.5, 0.0)
    if b.chance(0.25):
        scale = b.weights(x.dtype, x.shape[first:])
        if b.chance(0.6) and all(isinstance(size, int) for size in scale.shape):
            scale = b.constant(np.ones(scale.shape), x.dtype)
        op = b.one("LayerNormalization", "LayerNormalization", "RMSNormalization")
        y = b.op(op, x, scale, axis=b.spelled(first, x.rank), epsilon=epsilon)
    else:
        d = b.math("Sub", x, reduce(b, "ReduceMean", x, axes)) if b.chance(0.7) else x
        variance = reduce(b, "ReduceMean", power(b, d, 2), axes)
        root = b.op("Sqrt", b.math("Add", variance, epsilon))
        y = b.math("Div", d, root) if b.chance(0.6) else product(b, d, b.op("Reciprocal", root))
    y = b.cast(y, source.dtype) if y.dtype != source.dtype else y
    channels = (*x.shape[1:2], *[1] * (x.rank - 2))
    for op in ("Mul", "Add"):
        if b.chance(0.7):
            shape = b.one(x.shape[first:], x.shape[first:], channels, b.narrowed(x.shape))
            y = b.math(op, y, b.weights(y.dtype, shape))


@motif(2)
def pass_through(b):
    x = b.pick()
    if b.chance(0.6):
        return b.op("Identity", x)
    require(x.dtype in FLOATS)
    results = [(x.dtype, x.shape), (BOOL, x.shape)][: b.one(1, 2) if b.opset >= 12 else 1]
    ratio = b.one(None, 0.0, 0.5)
    training = b.constant(ratio == 0, BOOL) if b.chance(0.3) else None
    b.ops("Dropout", [x], results, ratio=ratio, training_mode=training)


@motif(2)
def foreign_pass_through(b):
    """No example can stand in for these, since onnx does not know their operators."""
    x = b.pick(FED)
    if b.chance(0.5):
        return b.node("Expression", [x], [x[1:]], "pnnx", expr="@0")
    values = [x, b.pick(FED)][: b.one(1, 2)]
    op = "IdentityN" if len(values) > 1 else b.one("Identity", "ReadVariableOp")
    b.node(op, values, [v[1:] for v in values], "ai.onnx.converters.tensorflow")


@motif()
def quantization(b):
    x, dtype = b.pick([F32]), b.one(TensorProto.UINT8, TensorProto.INT8)
    scale, zero = b.constant(b.one(0.1, 0.5), F32), b.constant(b.one(0, 3), dtype)
    if b.chance(0.6):
        stored = b.op("QuantizeLinear", x, scale, zero, dtype=dtype)
    else:
        stored = b.weights(dtype, x.shape)
    b.op("DequantizeLinear", stored, scale, zero, dtype=F32)


@motif()
def two_draws(b):
    """Two draws differ, unless they are merged. Only that fact is shown to other motifs."""
    require(b.opset < 22 and b.chance(0.3))
    draws = [b.node("RandomUniform", [], [(0, [8])], shape=[8])[0] for _ in range(2)]
    for op in ("Sub", "Abs", "ReduceMax"):
        draws = b.node(op, draws, [(0, [])])
    b.node("Greater", [*draws, b.constant(0, F32)], [(BOOL, [1])])
