"""Elementwise operators: broadcasting, and arithmetic on the contents of shapes."""

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from nbpasses.facts import dims, operators
from nbpasses.facts.dims import Dim, Shape
from nbpasses.facts.fact import CONTENT_SIZE, CONTENT_TYPES, Fact, infers
from nbpasses.facts.facts import Facts
from nbpasses.facts.graphs import attribute

BOOL = ir.DataType.BOOL
_KEEP_THE_SHAPE = (
    "Clip CumSum Hardmax InstanceNormalization LogSoftmax LpNormalization LRN Scatter "
    "ScatterElements ScatterND Softmax Trilu"
)
SAME_SHAPE = operators.names(_KEEP_THE_SHAPE) | operators.UNARY - {"Cast", "Neg", "Not", "Abs"}


def broadcast_shapes(node: ir.Node, facts: Facts, shapes: Sequence[Shape | None]) -> Shape | None:
    result: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        if shape and shape != result:
            extra = len(shape) - len(result)
            pairs = zip((1,) * extra + result, (1,) * -extra + shape, strict=True)
            result = tuple(_broadcast(node, facts, a, b) for a, b in pairs)
    return result


def _broadcast(node: ir.Node, facts: Facts, a: Dim, b: Dim) -> Dim:
    if a == 1 or b == 1 or a == b:
        return b if a == 1 else a
    if dims.differ(a, 1) and dims.differ(b, 1):
        return facts.assume_equal(node, a, b)
    return dims.broadcast(a, b)


@infers(*SAME_SHAPE)
def same_shape(node: ir.Node, facts: Facts) -> Fact:
    source = facts.of(node.inputs[0])
    return Fact(BOOL if node.op_type in ("IsInf", "IsNaN") else source.dtype, source.shape)


@infers("Identity")
def identity(node: ir.Node, facts: Facts) -> Fact:
    source = facts.of(node.inputs[0])
    return Fact(source.dtype, source.shape, source.content)


@infers("Dropout")
def dropout(node: ir.Node, facts: Facts) -> list[Fact]:
    source = facts.of(node.inputs[0])
    return [Fact(source.dtype, source.shape), Fact(None, source.shape)]


@infers("Cast", "CastLike")
def cast(node: ir.Node, facts: Facts) -> Fact:
    source, to = facts.of(node.inputs[0]), attribute(node, "to")
    dtype = facts.dtype(node.inputs[1]) if to is None else ir.DataType(to)
    if source.content is None or dtype not in CONTENT_TYPES:
        return Fact(dtype, source.shape)
    if dtype is ir.DataType.INT64 or dtype is source.dtype:
        return Fact(dtype, source.shape, source.content)
    convert = (lambda item: _decide(dims.differ(item, 0), item == 0)) if dtype is BOOL else _same
    return Fact(dtype, source.shape, _elementwise(convert, [source], dtype))


# onnxruntime broadcasts a PRelu both ways.
@infers(*operators.BROADCASTING, "Neg", "Not", "Abs", "PRelu")
def broadcasting(node: ir.Node, facts: Facts) -> Fact:
    inputs, op = [*map(facts.of, node.inputs)], node.op_type
    typed = inputs[1:] if op == "Where" else inputs[:1] if op == "Pow" else inputs
    dtype = BOOL if op in operators.COMPARISONS else next((f.dtype for f in typed if f.dtype), None)
    shape = broadcast_shapes(node, facts, [fact.shape for fact in inputs])
    if dtype not in CONTENT_TYPES or op not in _ON_CONTENTS or len(inputs) > 3:
        return Fact(dtype, shape)
    return Fact(dtype, shape, _elementwise(_ON_CONTENTS[op], inputs, dtype))


def _elementwise(
    function: Callable[..., Dim | None], inputs: list[Fact], dtype: ir.DataType
) -> np.ndarray | None:
    """Apply a function to contents. It gives None for an element that it cannot tell."""
    contents = [fact.content for fact in inputs if fact.content is not None]
    if len(contents) != len(inputs) or (cells := np.broadcast(*contents)).size > CONTENT_SIZE:
        return None
    items = []
    for cell in cells:
        item = None if any(map(dims.is_wild, cell)) else function(*cell)
        if item is None or not _fits(item, dtype):
            return None
        items.append(item)
    return np.array(items, object).reshape(cells.shape)


def _fits(item: Dim, dtype: ir.DataType) -> bool:
    """Whether a result is safe from overflow. A size is taken to fit the type it is kept in."""
    bits = 31 if dtype is ir.DataType.INT32 else 63
    if isinstance(item, int):
        return -(2**bits) <= item < 2**bits
    return all(abs(factor) < 2 ** (bits - 10) for factor in item.terms.values())


def _same(item: Dim) -> Dim:
    return item


def _decide(true: bool, false: bool) -> int | None:
    return 1 if true else 0 if false else None


def _less(a: Dim, b: Dim) -> int | None:
    return _decide(dims.at_most(a + 1, b), dims.at_most(b, a))


def _divide(a: Dim, b: Dim) -> Dim | None:
    """Integer Div, which rounds toward zero."""
    if (exact := dims.divide(a, b)) is not None:
        return exact
    if isinstance(b, int) and b > 0 and dims.at_most(0, a):
        return dims.floor_divide(a, b)
    return None


def _remainder(a: Dim, b: Dim) -> Dim | None:
    quotient = _divide(a, b)  # where it is known, both kinds of Mod agree
    return None if quotient is None else a - quotient * b


_ON_CONTENTS: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: a if dims.at_most(0, a) else -a if dims.at_most(a, 0) else None,
    "Add": operator.add,
    "And": operator.mul,
    "Div": _divide,
    "Equal": lambda a, b: _decide(a == b, dims.differ(a, b)),
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
    "Less": _less,
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "Max": lambda *items: functools.reduce(dims.maximum, items),
    "Min": lambda *items: functools.reduce(dims.minimum, items),
    "Mod": _remainder,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Or": dims.maximum,
    "Sub": operator.sub,
    "Where": lambda condition, a, b: a if condition == 1 else b if condition == 0 else None,
}
