"""How to compute an operator on constants, so that the result is the one a back end would give."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from nbpasses.facts import Facts, dims, operators, parameters
from nbpasses.facts.graphs import attribute, operands, uses
from nbpasses.facts.infer.movement import take_windows
from nbpasses.rules.folding.resize import resizer

T = ir.DataType
_WIDE_FLOATS = (T.FLOAT, T.DOUBLE)
_FLOATS = (*_WIDE_FLOATS, T.FLOAT16)
_INTEGERS = (T.INT8, T.INT16, T.INT32, T.INT64, T.UINT8, T.UINT16, T.UINT32, T.UINT64)
_NUMBERS = (*_FLOATS, *_INTEGERS, T.BOOL)
_FEW = 64  # elements that are read to choose a kernel


class Undefined(Exception):
    """The specification leaves the result open for these constants, or back ends differ on it."""


class Kernel(NamedTuple):
    """It holds all that it needs of the node, since it may run long after the node has gone."""

    function: Callable[..., Any]  # from arrays to an array, or to a list of them
    exact: bool = True
    reads: int | None = None  # how many of the inputs it takes; the rest are parameters
    infallible: bool = True  # so that it can wait until the model is saved
    bounded: bool = False  # its result is never much larger than its inputs


Builder = Callable[[ir.Node, Facts], Kernel | None]
_BUILDERS: dict[str, Builder] = {}


def kernel_for(node: ir.Node, facts: Facts) -> Kernel | None:
    """The kernel of a node whose inputs are all constants."""
    builder = _BUILDERS.get(node.op_type)
    return None if builder is None else builder(node, facts)


def _builds(*ops: str) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        _BUILDERS.update(dict.fromkeys(ops, builder))
        return builder

    return register


@_builds("Concat", "Expand", "Gather", "Slice", "Split", "Tile", "Transpose")
def _movement(node: ir.Node, facts: Facts) -> Kernel | None:
    axis, op, shape = attribute(node, "axis", 0), node.op_type, facts.shape(node.outputs[0])
    if op == "Concat":
        same_rank = len({facts.rank(value) for value in node.inputs}) == 1
        return (
            Kernel(lambda *parts: np.concatenate(parts, axis), infallible=False)
            if same_rank
            else None
        )
    if op == "Gather":
        return Kernel(lambda data, indices: np.take(data, indices, axis), infallible=False)
    if op == "Expand":
        return Kernel(lambda data: np.broadcast_to(data, shape), reads=1)  # type: ignore[arg-type]
    if op == "Tile":
        return Kernel(np.tile)
    if op == "Transpose":
        return Kernel(functools.partial(np.transpose, axes=parameters.perm(node, facts)))
    if op == "Slice":
        cuts = parameters.cuts(node, facts)
        return None if cuts is None else Kernel(functools.partial(take_windows, cuts=cuts), reads=1)
    sizes: Any = parameters.split_sizes(node, facts)
    if sizes is None:
        return None
    return Kernel(
        lambda data: np.split(data, np.cumsum(sizes)[:-1], axis), reads=1, infallible=False
    )


@_builds("ConstantOfShape")
def _fill(node: ir.Node, facts: Facts) -> Kernel:
    fill, shape = attribute(node, "value"), facts.shape(node.outputs[0])
    item = np.float32(0) if fill is None else fill.numpy().reshape(())
    return Kernel(lambda: np.broadcast_to(item, shape), reads=0)  # type: ignore[arg-type]


@_builds("Shape", "Size")
def _measure(node: ir.Node, facts: Facts) -> Kernel | None:
    found = facts.ints(node.outputs[0])
    return None if found is None else Kernel(lambda: np.array(found), reads=0)


@_builds("Range")
def _range(node: ir.Node, facts: Facts) -> Kernel | None:
    start, limit, step = map(facts.scalar, node.inputs)
    if (
        None in (start, limit, step)
        or not step
        or not all(float(x).is_integer() for x in (start, limit, step))
    ):
        return None  # fractional steps add up differently in each back end
    whole = facts.dtype(node.inputs[0]) in _INTEGERS
    if start == 0 and np.signbit(start):
        return None
    if not whole and (max(abs(start), abs(limit)) > 2048 or abs(limit - start) > 256 * abs(step)):
        return None
    return Kernel(
        lambda: np.arange(int(start), int(limit), int(step)),
        reads=0,
        infallible=False,
        bounded=not whole,
    )


@_builds("Cast", "CastLike")
def _cast(node: ir.Node, facts: Facts) -> Kernel | None:
    source, target = facts.dtype(node.inputs[0]), facts.dtype(node.outputs[0])
    known = (*_NUMBERS, T.BFLOAT16)
    if source not in known or target not in known:
        return None
    dtype = target.numpy()
    if source.is_floating_point() and target in _INTEGERS:
        return Kernel(functools.partial(_truncate, dtype=dtype), reads=1, infallible=False)
    # onnxruntime reaches a 16-bit float through float32, and so may round twice.
    rounds_twice = target in (T.FLOAT16, T.BFLOAT16) and source.bitwidth > 16 and source != T.FLOAT
    if target is T.FLOAT16 and source is not target and _is_computed_with(node.outputs[0]):
        if not _fits_float16(facts.array(node.inputs[0])):
            return Kernel(_in_float32(lambda data: data), reads=1, infallible=False)
    return Kernel(lambda data: data.astype(dtype), not rounds_twice, reads=1)


def _is_computed_with(value: ir.Value) -> bool:
    """Whether a node could be handed a value unrounded, and do more with it than to store it."""
    return any(n.op_type != "Concat" or uses(n.outputs[0]) for n, _ in uses(value))


def _truncate(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    whole, limits = np.trunc(data.astype(np.float64)), np.iinfo(dtype)
    if not np.all((whole >= limits.min) & (whole < float(limits.max + 1))):
        raise Undefined("a float is outside the integer type")
    return whole.astype(dtype)


def _divide_integers(a: np.ndarray, b: np.ndarray, kind: str) -> np.ndarray:
    if np.any(b == 0) or (a.dtype.kind == "i" and np.any((b == -1) & (a == np.iinfo(a.dtype).min))):
        raise Undefined("an integer division by zero, or one that overflows")
    if kind == "fmod" and np.any(np.abs(a.astype(float)) >= 2**53):
        raise Undefined("fmod may go through floats")
    return {"Div": (a - np.fmod(a, b)) // b, "fmod": np.fmod(a, b), "Mod": np.mod(a, b)}[kind]


def _integer_power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    result = np.power(base.astype(float), exponent.astype(float))
    if np.any(exponent < 0) or np.any(exponent % 1) or np.any(np.abs(result) >= 2**31):
        raise Undefined("an integer power is negative, fractional or very large")
    return result


_UFUNCS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseNot": np.bitwise_not,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Ceil": np.ceil,
    "Div": np.divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}
_ROUNDED = ("Add", "Div", "Mul", "Reciprocal", "Sqrt", "Sub")
_TRANSCENDENTAL: dict[str, Callable[..., Any]] = {
    "Cos": np.cos,
    "Exp": np.exp,
    "Log": np.log,
    "MatMul": np.matmul,
    "Pow": lambda base, exponent: np.power(base, exponent).astype(base.dtype),
    "Sin": np.sin,
    "Tanh": np.tanh,
}


@_builds(*_UFUNCS, *_TRANSCENDENTAL, "Mod")
def _arithmetic(node: ir.Node, facts: Facts) -> Kernel | None:
    op, dtype = node.op_type, facts.dtype(node.inputs[0])
    if dtype in _INTEGERS and op in ("Div", "Mod"):
        kind = "fmod" if attribute(node, "fmod") else op
        return Kernel(functools.partial(_divide_integers, kind=kind), infallible=False)
    if dtype in _INTEGERS and op == "Pow":
        return Kernel(_integer_power, infallible=False)
    if dtype not in _NUMBERS:
        return None
    if op == "Mod":
        return Kernel(np.fmod) if attribute(node, "fmod") else None
    if op in _UFUNCS and (dtype is not T.FLOAT16 or op not in _ROUNDED):
        return Kernel(_UFUNCS[op])
    function = _UFUNCS.get(op) or _TRANSCENDENTAL[op]
    if dtype is T.FLOAT16:
        return Kernel(_in_float32(function), exact=False, infallible=False)
    return Kernel(function, exact=dtype not in _FLOATS or _stays_whole(node, facts))


def _in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """onnxruntime computes float16 so, and may hand on a result that float16 cannot hold."""

    def widened(*arrays: np.ndarray) -> Any:
        result = function(*(a.astype(np.float32) if a.dtype == np.float16 else a for a in arrays))
        if not _fits_float16(result[0] if isinstance(result, list) else result):
            raise Undefined("the result is outside the range of float16")
        return result

    return widened


def _fits_float16(numbers: Any) -> bool:
    wide = np.asarray(numbers)
    narrow = wide.astype(np.float16)
    return not np.any(np.isinf(narrow) != np.isinf(wide)) and wide.any() == narrow.any()


def _stays_whole(node: ir.Node, facts: Facts) -> bool:
    """Whether a power, sum or product of floats is one of small whole numbers, and so exact."""
    if node.op_type not in ("Pow", "ReduceProd", "ReduceSum"):
        return False
    arrays: list[Any] = [facts.array(value, _FEW) for value in operands(node)]
    if any(array is None for array in arrays):
        return False
    numbers = [array.astype(float) for array in arrays[: 1 + (node.op_type == "Pow")]]
    with np.errstate(all="ignore"):
        if not all(np.all((array >= 1) & (array % 1 == 0)) for array in numbers):
            return False
        combine = {"Pow": np.power, "ReduceProd": np.prod, "ReduceSum": np.sum}[node.op_type]
        return bool(np.all(combine(*numbers) < 2**24))  # type: ignore[operator]


@_builds("BitShift")
def _shift(node: ir.Node, facts: Facts) -> Kernel:
    move = np.left_shift if attribute(node, "direction") == "LEFT" else np.right_shift

    def shift(data: np.ndarray, places: np.ndarray) -> np.ndarray:
        if np.any(places >= 8 * data.itemsize) or data.dtype.kind != "u":
            raise Undefined("it shifts a signed integer, or by the whole width")
        return move(data, places)

    return Kernel(shift, infallible=False)


@_builds("Where")
def _where(node: ir.Node, facts: Facts) -> Kernel:
    def where(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result = np.where(condition, a, b)
        if result.dtype.kind == "f" and np.any((result == 0) & np.signbit(result)):
            raise Undefined("onnxruntime loses the sign of a zero that Where picks")
        return result

    return Kernel(where, infallible=False)


@_builds("Resize")
def _resize(node: ir.Node, facts: Facts) -> Kernel | None:
    function = resizer(node, facts) if facts.dtype(node.inputs[0]) in _WIDE_FLOATS else None
    if function is None:
        return None

    def resize(data: np.ndarray) -> np.ndarray:
        if not np.isfinite(data).all():
            raise Undefined("back ends differ on how far an infinity or a NaN spreads")
        return function(data)

    return Kernel(resize, exact=False, reads=1, infallible=False)


@_builds("Hardmax", "LogSoftmax", "Softmax")
def _softmax(node: ir.Node, facts: Facts) -> Kernel | None:
    if (node.version or 0) >= 13:
        return _by_reference(node, facts)
    # Until then it worked on all the axes from the given one on, as one.
    shape: Any = facts.shape(node.inputs[0])
    axis = attribute(node, "axis", 1)
    if not -len(shape) <= axis < len(shape):
        return None
    rows = _reference(onnx.helper.make_node(node.op_type, ["in0"], ["out0"]), 13)
    return Kernel(
        lambda data: rows(data.reshape(dims.product(shape[:axis]), -1))[0].reshape(shape),
        exact=node.op_type == "Hardmax",
        infallible=False,
    )


# What onnx's reference implementation computes as onnxruntime does, on finite numbers.
_SELECTING = operators.names(
    "ArgMax ArgMin Clip Compress DepthToSpace EyeLike GatherElements GatherND IsInf Max Min "
    "NonZero OneHot Pad ReduceMax ReduceMin Relu ScatterElements ScatterND Sign SpaceToDepth "
    "TopK Trilu"
)
_SUMMING = operators.names("CumSum ReduceL1 ReduceProd ReduceSum ReduceSumSquare Sum")
_ROUNDING = operators.names(
    "Acos Acosh Asin Asinh Atan Atanh Celu Conv Cosh Einsum Elu Erf Gelu Gemm GlobalAveragePool "
    "HardSigmoid HardSwish LayerNormalization LeakyRelu Mean PRelu ReduceL2 ReduceLogSumExp "
    "Mish ReduceLogSum ReduceMean Selu Sigmoid Sinh Softplus Softsign Tan"
)
_TAKE_ANY_FLOAT = operators.names(
    "DepthToSpace GatherElements GatherND IsInf Pad ScatterElements ScatterND SpaceToDepth Trilu"
)
_TAKE_INFINITY = ("Max", "Min", "Relu", "Sign")
_MOST_ELEMENTS = 2**16  # some of its operators loop in Python


@_builds(*_SELECTING, *_SUMMING, *_ROUNDING)
def _by_reference(node: ir.Node, facts: Facts) -> Kernel | None:
    op, dtype, inputs = node.op_type, facts.dtype(node.inputs[0]), operands(node)
    exact = op in _SELECTING or op == "Hardmax" or (op in _SUMMING and dtype in _INTEGERS)
    exact = exact or (dtype in _WIDE_FLOATS and _stays_whole(node, facts))
    sizes = [tensor.size for tensor in map(facts.tensor, inputs) if tensor is not None]
    if dtype not in (_NUMBERS if exact else _FLOATS) or max(sizes) > _MOST_ELEMENTS or not sizes[0]:
        return None
    if op == "LayerNormalization" and dtype is ir.DataType.DOUBLE:
        return None  # the specification works in 32 bits, and onnxruntime in 64
    if not facts.rank(node.inputs[0]) and op not in (
        *operators.UNARY,
        *operators.BROADCASTING,
        "Clip",
    ):
        return None
    if op == "Pad" and min(facts.parameter(node, "pads") or [-1]) < 0:
        return None
    if op == "OneHot" and dtype not in _INTEGERS:
        return None
    if (
        not attribute(node, "sorted", 1)  # then each back end has an order of its own
        or attribute(node, "reduction", "none") != "none"
        or attribute(node, "auto_pad", "NOTSET") != "NOTSET"
    ):
        return None
    names = iter(range(len(inputs)))
    proto = onnx.NodeProto(
        op_type=op,
        input=["" if value is None else f"in{next(names)}" for value in node.inputs],
        output=[f"out{index}" for index in range(len(node.outputs))],
        attribute=map(ir.serde.serialize_attribute, node.attributes.values()),
    )
    bounded = op in ("Compress", "NonZero")
    function = _reference(proto, node.version or 0)
    if dtype is T.FLOAT16 and not exact:
        function = _in_float32(function)
    return Kernel(function, exact, infallible=False, bounded=bounded)


def _reference(proto: onnx.NodeProto, opset: int) -> Callable[..., list[np.ndarray]]:
    def evaluate(*arrays: np.ndarray) -> list[np.ndarray]:
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        floats = [array for array in arrays if array.dtype.kind == "f"]
        if proto.op_type not in _TAKE_ANY_FLOAT:
            odd = np.isnan if proto.op_type in _TAKE_INFINITY else lambda a: ~np.isfinite(a)
            if any(np.any(odd(a) | ((a == 0) & np.signbit(a))) for a in floats):
                raise Undefined("one is infinite, NaN or a negative zero")
        if proto.op_type == "OneHot" and not np.all(np.abs(arrays[0] + 0.5) < arrays[1]):
            raise Undefined("an index is beyond the depth")
        if proto.op_type in _SUMMING and not floats:
            size = np.abs(arrays[0].astype(float))
            if (size.prod() if proto.op_type == "ReduceProd" else np.square(size).sum()) >= 2**31:
                raise Undefined("the integers may overflow")
        feed = {f"in{index}": array for index, array in enumerate(arrays)}
        given, made = ([onnx.ValueInfoProto(name=n) for n in side] for side in (feed, proto.output))
        graph = onnx.helper.make_graph([proto], "fold", given, made)
        try:
            return [*map(np.asarray, ReferenceEvaluator(graph, {"": opset}).run(None, feed))]
        except Exception as error:  # it raises every kind
            raise Undefined("they do not fit the operator") from error

    return evaluate
