"""Questions about the link between a node and the one before it."""

from collections.abc import Collection

import onnx_ir as ir

from nbpasses.engine.proposal import Operand, op
from nbpasses.facts import Facts, operators, parameters
from nbpasses.facts.dims import Shape
from nbpasses.facts.graphs import attribute, is_op, uses
from nbpasses.rules.elements import fill, is_whole
from nbpasses.rules.shapes import constant_target

FLOATS = frozenset((ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE))
# The types that numpy has by itself, and that back ends move about with every operator.
PLAIN = (
    FLOATS
    | {ir.DataType.BOOL}
    | {ir.DataType[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (8, 16, 32, 64)}
)
RESHAPING = (*sorted(operators.RESHAPES), "Transpose", "Gather")  # or may be: see only_reshapes
ELEMENTWISE = operators.UNARY | operators.BROADCASTING | {"Clip"}

_MOST_READERS = 16
_SAME_ANYWHERE = operators.COMPARISONS | operators.names(
    "Abs Add And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Clip Concat Div "
    "Floor IsInf IsNaN LeakyRelu LogSoftmax Mod Mul Neg Not Or Pad Reciprocal Relu Round "
    "Sign Slice Softmax Split Sqrt Sub Sum Xor"
)
_SAME_IN_FLOAT = ("Erf", "HardSigmoid", "Sigmoid", "Tanh")


def is_same_anywhere(node: ir.Node, facts: Facts) -> bool:
    """Whether a node's bits do not depend on where in memory an element lies.

    Back ends compute many functions with one formula in a vector and with another at its tail,
    and they sum in the order of memory.
    """
    if node.op_type == "Pow":
        return bool(fill(node.inputs[1], facts) == 2 and facts.rank(node.inputs[1]) == 0)
    if node.op_type in ("Max", "Min"):  # which of 0.0 and -0.0 wins depends on the broadcast
        return is_whole(facts.dtype(node.outputs[0])) or 0 in map(facts.rank, node.inputs)
    in_float = node.op_type in _SAME_IN_FLOAT and facts.dtype(node.inputs[0]) is ir.DataType.FLOAT
    return in_float or node.op_type in _SAME_ANYWHERE


def gives_plain(node: ir.Node, facts: Facts) -> bool:
    """Whether any operator can move a node's result, unlike that of a Cast to 4 or 8 bits."""
    return facts.dtype(node.outputs[0]) in PLAIN


def can_run(node: ir.Node, facts: Facts) -> bool:
    """For a node that the sweep has not reached, whose inference may yet find it ill-formed."""
    if node.version is not None and node.outputs:
        facts.of(node.outputs[0])
    return node.version is not None


def absorbed(inner: ir.Node, by: Collection[str]) -> list[ir.Node]:
    """What must go with a merge: the inner node, unless its other readers will skip it too."""
    value = inner.outputs[0]
    few = len(uses(value)) <= _MOST_READERS and not value.is_graph_output()
    return [] if few and all(is_op(node, *by) for node, _ in uses(value)) else [inner]


def only_reshapes(node: ir.Node | None, facts: Facts) -> bool:
    """Whether a node leaves the elements in their order, as a Transpose of axes of size 1 does."""
    if node is None or not is_op(node, *RESHAPING):
        return False
    if node.op_type == "Gather":  # of the one element that an axis has
        shape = facts.shape(node.inputs[0]) if facts.scalar(node.inputs[1]) in (0, -1) else None
        single = bool(shape and shape[attribute(node, "axis", 0)] == 1)
        return single and facts.dtype(node.inputs[0]) in PLAIN
    if node.op_type != "Transpose":
        return True
    shape, perm = facts.shape(node.inputs[0]), parameters.perm(node, facts)
    if shape is None or perm is None or facts.dtype(node.inputs[0]) not in PLAIN:
        return False
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def extra_ones(longer: Shape, shorter: Shape) -> list[int] | None:
    """The axes of size 1 without which one shape is the other."""
    extra: list[int] = []
    for axis, size in enumerate(longer):
        place = axis - len(extra)
        if shorter[place : place + 1] != (size,):
            if size != 1:
                return None
            extra.append(axis)
    return extra if len(longer) - len(extra) == len(shorter) else None


def reshaping(source: Operand, before: Shape, after: Shape) -> Operand:
    """The source under another shape, if at most one node that computes no sizes gives it."""
    if before == after:
        return source
    if axes := extra_ones(after, before):
        return op.Unsqueeze(source, axes=axes)
    if axes := extra_ones(before, after):
        return op.Squeeze(source, axes=axes)
    target = constant_target(before, after)
    return None if target is None else op.Reshape(source, shape=target)
