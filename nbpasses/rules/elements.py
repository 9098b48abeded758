"""What can be told of a value's elements: whether all are one number, and whether -0.0 matters."""

from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep
from nbpasses.facts import Facts, dims, operators, slots
from nbpasses.facts.dims import Shape
from nbpasses.facts.graphs import attribute, operands, optional, producer, uses
from nbpasses.rules.patterns import overridable

MOST_ELEMENTS = 1 << 16  # a larger constant is a weight, and is not read
_MOST_STEPS = 48  # of a walk through the graph, after which the answer is the careful one

# Each element of the result is an element of the first input.
_MOVES = operators.RESHAPES | {"Expand", "Gather", "Slice", "Split", "Tile", "Transpose"}
# These give the same bits for either zero.
_BLIND = operators.COMPARISONS | operators.names(
    "Abs ArgMax ArgMin Cos Cosh Exp IsInf IsNaN Log NonZero ReduceL1 ReduceL2 ReduceSumSquare "
    "Shape Sigmoid Size Softmax Softplus"
)
# With the other zero, these give at worst the other zero.
_CARRIES = _MOVES | operators.names(
    "Add Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat Conv "
    "ConvTranspose Elu Erf Floor Gelu Gemm GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish "
    "Identity InstanceNormalization LayerNormalization LeakyRelu LogSoftmax MatMul Max MaxPool "
    "Mean Min Mul Neg Pad PRelu ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Round "
    "Sign Sin Sinh Sqrt Sub Sum Tan Tanh Where"
)
_BIASED = ("Conv", "ConvTranspose", "InstanceNormalization", "LayerNormalization")

MAGNIFIED_ZERO = Keep(
    "signed-zero", "back ends differ on the sign of a zero here, and a later node may magnify that"
)


def is_whole(dtype: ir.DataType | None) -> bool:
    """Whether the type holds integers or truth values, and so has no rounding, NaN or -0.0."""
    return dtype is not None and (dtype.is_integer() or dtype is ir.DataType.BOOL)


def uniform(array: np.ndarray | None) -> Any:
    """The numpy scalar that every element is, bit for bit."""
    if array is None or not array.size or array.dtype.kind in "OSUc":
        return None
    first = array.flat[0]
    alike = first == array.flat[-1] and array.tobytes() == first.tobytes() * array.size
    return first if alike else None


def fill(value: ir.Value | None, facts: Facts) -> Any:
    """The numpy scalar that fills a value, whatever its shape turns out to be."""
    for _ in range(4):
        node = None if value is None else value.producer()
        if node is None or node.op_type not in _MOVES or node.version is None:
            break
        value = node.inputs[0]
    if (node := producer(value, "ConstantOfShape")) is not None:
        given = attribute(node, "value")
        return np.float32(0) if given is None else uniform(given.numpy())
    return uniform(facts.array(value, MOST_ELEMENTS))


def overridable_fill(value: ir.Value | None, number: int | None, facts: Context) -> Keep | None:
    """The near miss where this number fills only the default of an input."""
    if value is None or number is None or not facts.is_overridable(value):
        return None
    default = value.const_value
    if default is None or default.size > MOST_ELEMENTS or uniform(default.numpy()) != number:
        return None
    return overridable(facts, value)


def extremes(dtype: np.dtype) -> tuple[float, float]:
    """The least and the greatest value of a type."""
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)


def clip_bounds(node: ir.Node, facts: Facts) -> tuple[Any, Any] | None:
    """The bounds of a Clip, as numpy scalars. One that is left out is the last finite number."""
    dtype = facts.dtype(node.inputs[0])
    if dtype is None or dtype.numpy().kind not in "fiu":
        return None
    kind = dtype.numpy()
    if (node.version or 0) < 11 and dtype is not ir.DataType.FLOAT:
        return None  # the attributes are floats whatever the type
    limits = np.finfo(kind) if kind.kind == "f" else np.iinfo(kind)
    low, high = (
        kind.type(attribute(node, name, default)) if given is None else fill(given, facts)
        for name, default, given in (
            ("min", limits.min, optional(node, 1)),
            ("max", limits.max, optional(node, 2)),
        )
    )
    return None if low is None or high is None or not low <= high else (low, high)


def covers(shape: Shape | None, other: Shape | None) -> bool:
    """Whether `shape` stays as it is when it is broadcast against `other`."""
    if shape is None or other is None:
        return other == ()
    return len(other) <= len(shape) and all(
        b == 1 or a == b or dims.differ(a, 1) or dims.broadcast(a, b) == a
        for a, b in zip(reversed(shape), reversed(other), strict=False)
    )


def _lacks_negative_zero(value: ir.Value | None, facts: Facts) -> bool:
    """Of a constant, or of a value that one number fills."""
    array = facts.array(value, MOST_ELEMENTS)
    if array is None and (array := fill(value, facts)) is None:
        return False
    return array.dtype.kind == "f" and not np.signbit(array[array == 0]).any()


def _clears_sign(node: ir.Node, facts: Facts) -> bool:
    """Whether the last thing that a node does is to add a constant that holds no -0.0."""
    if node.op_type == "Add":
        return any(_lacks_negative_zero(value, facts) for value in node.inputs)
    return node.op_type in _BIASED and _lacks_negative_zero(optional(node, 2), facts)


def _is_square(node: ir.Node) -> bool:
    return node.op_type == "Mul" and node.inputs[0] is node.inputs[1]


def never_negative_zero(value: ir.Value, facts: Facts) -> bool:
    for _ in range(_MOST_STEPS):
        if is_whole(facts.dtype(value)) or _lacks_negative_zero(value, facts):
            return True
        node = value.producer()
        if node is None or node.version is None:
            return False
        if node.op_type == "Cast":
            return is_whole(facts.dtype(node.inputs[0]))
        if _is_square(node):
            return True
        if node.op_type not in _MOVES and node.op_type not in ("Relu", "Sqrt"):
            positive = node.op_type in ("Abs", "Exp", "Sigmoid", "Softmax", "Softplus")
            return positive or (node.op_type == "Add" and _clears_sign(node, facts))
        value = operands(node)[0]
    return False


def _beyond_scope(output: ir.Value, facts: Facts, may_show: bool) -> list[ir.Value] | None:
    """The values that a graph's output becomes. None if they are out of sight."""
    graph, layout = output.graph, facts.layout
    if graph is None or graph is facts.model.graph:
        return [] if may_show else None
    owner = layout.owner.get(graph) or layout.function_of[graph]
    if len(graph.outputs) > _MOST_STEPS or not (
        slots.fits_its_bodies(owner) if isinstance(owner, ir.Node) else layout.callers(owner)
    ):
        return None
    found = []
    for index, value in enumerate(graph.outputs):
        if value is output and (slot := slots.slot_of_result(owner, index)) is not None:
            found += [] if slot.input is None else [graph.inputs[slot.input]]
            for node in slots.nodes_of(owner, layout):
                found += node.outputs[slot.output :][:1]
    return found


def sign_is_lost(value: ir.Value, facts: Facts, *, may_show: bool = False) -> bool:
    """Whether no output changes if zeros in the value change their sign.

    With `may_show`, a zero in an output may change its sign too, but no number its value.
    """
    pending, seen = [value], {value}
    for value in pending:
        beyond = _beyond_scope(value, facts, may_show) if value.is_graph_output() else []
        if beyond is None or len(seen) + len(uses(value)) + len(beyond) > _MOST_STEPS:
            return False
        pending += (other for other in beyond if other not in seen)
        seen.update(beyond)
        for node, index in uses(value):
            kind = node.op_type
            if node.version is None or (
                kind == "Cast" and attribute(node, "to") == ir.DataType.STRING
            ):
                return False
            if _is_square(node):
                continue
            if kind in _BLIND or (kind == "Cast" and is_whole(ir.DataType(attribute(node, "to")))):
                continue
            if kind == "Pow":
                if index == 1 or fill(node.inputs[1], facts) == 2:
                    continue
                return False
            if kind not in _CARRIES and (kind, index) != ("Div", 0):
                return False
            if not _clears_sign(node, facts):
                pending += (output for output in node.outputs if output not in seen)
                seen.update(node.outputs)
    return True


def sign_is_moot(source: ir.Value, result: ir.Value, facts: Facts) -> bool:
    """Whether it makes no difference if a node turns -0.0 into 0.0 on the way to its result."""
    return never_negative_zero(source, facts) or sign_is_lost(result, facts)
