"""Several products of one input, which one wider product can do at once."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts.fact import computed
from nbpasses.facts.graphs import attribute, is_op, operand, optional, sole_reader, uses
from nbpasses.facts.sensitivity import sensitive_values
from nbpasses.rules.weights.affine import FLOATS, PAST_FUSED_ATTENTION, as_affine, bias_of, family

_SETTINGS = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
_MOST_READERS = 8
_MOST_BYTES = 32 * 2**20  # the joined weight is in memory while it is saved


def _columns(gemm: ir.Node, facts: Context) -> int | None:
    """The width of a product whose weight and bias are constants that it alone reads."""
    weight = facts.tensor(gemm.inputs[1])
    if weight is None or weight.dtype not in FLOATS or len(weight.shape) != 2 or not weight.size:
        return None
    columns = weight.shape.numpy()[not attribute(gemm, "transB", 0)]
    alone = sole_reader(operand(gemm, 1)) is not None
    return columns if alone and bias_of(gemm, facts, columns) is not None else None


def _siblings(node: ir.Node, facts: Context) -> list[ir.Node]:
    """The Gemm nodes that can join this one. Each group is worked out, and handed out, once."""
    source = operand(node)
    if (source, "siblings") not in facts.memo:
        groups = defaultdict(list)
        for reader, index in uses(source):
            if (
                index == 0
                and is_op(reader, "Gemm")
                and reader not in facts.pins
                and _columns(reader, facts)
            ):
                settings = [attribute(reader, name, usual) for name, usual in _SETTINGS.items()]
                # Those that decide a size must stay as they are, and must not hold up the rest.
                decisive = reader.outputs[0] in sensitive_values(facts)
                groups[reader.graph, decisive, *settings].append(reader)
        for group in groups.values():
            group.sort(key=facts.layout.position.__getitem__)
        facts.memo[source, "siblings"] = {group[0]: group for group in groups.values()}
    group = facts.memo[source, "siblings"].pop(node, [])
    return [
        gemm
        for gemm in group
        if gemm.graph is not None and gemm.inputs[0] is source and _columns(gemm, facts)
    ]


@family.rule(
    "Gemm",
    safety=ROUNDING,
    example="""g (float[1,2] x) => (float[1,1] a, float[1,1] b, float[1,2] c)
        <float[2,1] u = {1, -2}, float[2,1] v = {0.5, 3}, float[2,2] w = {4, 3, 2, 1}> {
        a = Gemm(x, u)
        b = Gemm(x, v)
        c = Gemm(x, w) }""",
)
def join_sibling_gemms(node: ir.Node, facts: Context) -> Outcome:
    """Three or more Gemm nodes on the same single row are one Gemm and a Split."""
    shape = facts.shape(node.outputs[0])
    # With more rows, the copy that Split makes would cost more than the calls that it saves.
    if len(uses(operand(node))) < 3 or not shape or shape[0] != 1:
        return None
    group = _siblings(node, facts)
    axis = int(not attribute(node, "transB", 0))
    if (joined := _side_by_side(group, axis, facts)) is None:
        return None
    weight, sizes = joined
    biases: list[Any] = [bias_of(gemm, facts, n) for gemm, n in zip(group, sizes, strict=True)]
    bias = np.concatenate(biases).astype(weight.dtype.numpy())
    biased = any(optional(gemm, 2) is not None for gemm in group)
    gemm = op.like(node, node.inputs[0], weight, bias if biased else None)
    parts = op.Split(gemm, axis=1, split=sizes, outputs=len(group))
    return Replace(also={gemm.outputs[0]: parts[index] for index, gemm in enumerate(group)})


@family.rule(
    "MatMul",
    safety=ROUNDING,
    since=PAST_FUSED_ATTENTION,
    late=True,  # scales go into the separate weights first, and Attention takes what it can
    example="""g (float[N,3,2] x) => (float[N,3,2,1] q, float[N,3,2,1] k, float[N,3,2,1] v)
        <float[2,2] a = {1, -2, 0.5, 3}, float[2,2] b = {4, 3, 2, 1}, float[2,2] c = {0, 1, 1, 5},
         int64[4] heads = {0, 0, 2, 1}> {
        p = MatMul(x, a)  q = Reshape(p, heads)
        r = MatMul(x, b)  k = Reshape(r, heads)
        s = MatMul(x, c)  v = Reshape(s, heads) }""",
)
def join_projections(node: ir.Node, facts: Context) -> Outcome:
    """The query, key and value projections of one input are one product and a Split."""
    readers, rank = uses(operand(node)), facts.rank(node.outputs[0])
    if not 3 <= len(readers) <= _MOST_READERS or not rank:
        return None
    products = [reader for reader, index in readers if index == 0 and reader.graph is node.graph]
    products.sort(key=facts.layout.position.__getitem__)
    found = {product: end for product in products if (end := _projection(product, facts))}
    joined = _side_by_side(list(found), 1, facts) if next(iter(found), None) is node else None
    if joined is None:
        return None
    weight, sizes = joined
    result = op.like(node, node.inputs[0], weight)
    if adds := [end.node for product, end in found.items() if end.node is not product]:
        bias = np.concatenate([end.bias for end in found.values()]).astype(weight.dtype.numpy())
        result = op.like(adds[0], result, bias)
    parts = op.Split(result, axis=rank - 1, split=sizes, outputs=len(sizes))
    return Replace(
        also={end.node.outputs[0]: parts[index] for index, end in enumerate(found.values())},
        min_saving=1,
        max_growth=facts.allowance + 8 * sum(sizes),  # a bias that was shared or absent
    )


class _Projection(NamedTuple):
    node: ir.Node  # its last: the Add of its bias, or else the MatMul
    bias: np.ndarray


def _projection(product: ir.Node, facts: Context) -> _Projection | None:
    """A MatMul by weights whose result is cut into heads, and so is copied in any case."""
    columns = _columns(product, facts) if is_op(product, "MatMul") else None
    if columns is None:
        return None
    add, rank = sole_reader(product.outputs[0], "Add"), facts.rank(product.outputs[0]) or 1
    affine = as_affine(add, facts, rank, rank - 1, columns) if add else None
    found = _Projection(product, np.zeros(columns))
    if add is not None and affine is not None and affine.shift is not None:
        found = _Projection(add, affine.shift)
    return found if sole_reader(found.node.outputs[0], "Attention", "Reshape") else None


def _side_by_side(
    products: list[ir.Node], axis: int, facts: Context
) -> tuple[ir.TensorProtocol, list[int]] | None:
    """The weights of three or more products as one, and the width of each."""
    weights: list[Any] = [facts.tensor(product.inputs[1]) for product in products]
    depths = {weight.shape[1 - axis] for weight in weights}
    if len(weights) < 3 or len(depths) > 1 or sum(w.nbytes for w in weights) > _MOST_BYTES:
        return None
    sizes = [weight.shape[axis] for weight in weights]
    shape = (depths.pop(), sum(sizes))[:: 1 if axis else -1]
    return computed(
        lambda *parts: np.concatenate(parts, axis), weights, weights[0].dtype, shape
    ), sizes
