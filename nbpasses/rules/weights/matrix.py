"""What a matrix product can absorb: a bias, a transposition, a scale, a flattening."""

from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Keep, Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts import operators, parameters
from nbpasses.facts.fact import computed
from nbpasses.facts.graphs import attribute, node_name, optional, producer, sole_reader, uses
from nbpasses.rules.weights.affine import (
    AFFINE,
    EXTREME,
    FLOATS,
    PAST_FUSED_ATTENTION,
    as_affine,
    bias_of,
    data_input,
    ends_a_formula,
    family,
    scaled,
    shifted,
)

_PRODUCTS = ("Gemm", "MatMul")
_LINEAR = ("Add", "MatMul", "Transpose", *sorted(operators.RESHAPES))
_LONGEST_PATH = 6
_WIDEST_MOVE = 100


def _as_gemm(product: ir.Node, *inputs: Any, **parameters: Any) -> Draft:
    return op.Gemm(*inputs, **{**product.attributes, **parameters}).named_after(product)


def _is_plain_float(product: ir.Node, facts: Context) -> bool:
    """Whether it multiplies floats, and is no part of a quantized group that back ends look for."""
    quantized = all(producer(value, "DequantizeLinear") for value in product.inputs[:2])
    return facts.dtype(product.outputs[0]) in FLOATS and not quantized


def _weight(product: ir.Node, facts: Context) -> ir.TensorProtocol | None:
    weight = facts.tensor(product.inputs[1])
    fits = weight is not None and len(weight.shape) == 2 and weight.dtype in FLOATS and weight.size
    return weight if fits else None


@family.rule(
    "Add",
    "Sub",
    after=_PRODUCTS,
    safety=ROUNDING,
    example="""g (float[N,2] x) => (float[N,2] y)
        <float[2,2] w = {1, -2, 0.5, 3}, float[2] bias = {0.3, -0.6}> {
        t = MatMul(x, w)
        y = Add(t, bias) }""",
    near_miss="""g (float[1,2] x, float[3,2] z) => (float[3,2] y) <float[2,2] w = {1, -2, 0.5, 3}> {
        t = MatMul(x, w)
        y = Add(t, z) }""",
)
def fuse_bias_into_gemm(node: ir.Node, facts: Context) -> Outcome:
    """A product of two matrices and the Add or Sub after it are one Gemm."""
    for result, addend in (node.inputs, node.inputs[::-1])[: 1 + (node.op_type == "Add")]:
        product = producer(result, *_PRODUCTS)
        if product is None or result is addend:
            continue
        beta = -1.0 if node.op_type == "Sub" else None
        if optional(product, 2) is not None:
            addend, beta = _joined_bias(product, node, facts), None
            if addend is None:
                continue
        if [*map(facts.rank, product.inputs[:2])] != [2, 2] or not _is_plain_float(product, facts):
            continue
        if facts.shape(node.outputs[0]) != facts.shape(result):
            why = f"it may widen the result of {node_name(product)}, which Gemm cannot"
            return Keep("broadcasts", why, involves=(node_name(product),))
        inner = facts.shape(product.inputs[0])[not attribute(product, "transA", 0)]  # type: ignore[index]
        if inner != 0:
            return Replace(
                _as_gemm(product, *product.inputs[:2], addend, beta=beta), absorbs=[product]
            )
    return None


def _joined_bias(gemm: ir.Node, node: ir.Node, facts: Context) -> Any:
    """One bias for a Gemm's own and the shift after it, where its weights are computed."""
    columns, dtype = (facts.shape(gemm.outputs[0]) or (0,))[-1], facts.dtype(gemm.outputs[0])
    if _weight(gemm, facts) is not None or not isinstance(columns, int) or dtype is None:
        return None
    affine, bias = as_affine(node, facts, 2, 1, columns), bias_of(gemm, facts, columns)
    if affine is None or bias is None:
        return None
    return shifted(bias * attribute(gemm, "beta", 1), affine, dtype)


@family.rule(
    *_PRODUCTS,
    "Transpose",
    after=("Transpose", *_PRODUCTS),
    safety=ROUNDING,
    example="""g (float[2,3] a, float[4,3] b) => (float[2,4] y) {
        t = Transpose(b)
        y = MatMul(a, t) }""",
)
def fuse_transpose_into_gemm(node: ir.Node, facts: Context) -> Outcome:
    """Gemm can read either matrix transposed, and so also give a transposed product."""
    if node.op_type == "Transpose":
        return _transposed_product(node, facts)
    for index, flag in enumerate(("transA", "transB")):
        transpose = producer(node.inputs[index], "Transpose")
        if transpose is None or not sole_reader(transpose.outputs[0]):
            continue
        if [*map(facts.rank, node.inputs[:2])] != [2, 2] or not _is_plain_float(node, facts):
            return None
        if parameters.perm(transpose, facts) == [1, 0] and not producer(
            transpose.inputs[0], "DequantizeLinear"
        ):
            inputs = list(node.inputs)
            inputs[index] = transpose.inputs[0]
            return Replace(_as_gemm(node, *inputs, **{flag: int(not attribute(node, flag, 0))}))
    return None


def _transposed_product(node: ir.Node, facts: Context) -> Outcome:
    product = producer(node.inputs[0], *_PRODUCTS)
    if product is None or optional(product, 2) is not None or not sole_reader(product.outputs[0]):
        return None
    a, b = product.inputs[:2]
    if [facts.rank(a), facts.rank(b)] != [2, 2] or parameters.perm(node, facts) != [1, 0]:
        return None
    # Back ends pack a weight ahead of time only if it is on the right.
    if not _is_plain_float(product, facts) or _is_large(b, facts):
        return None
    flags = [int(not attribute(product, flag, 0)) for flag in ("transB", "transA")]
    return Replace(_as_gemm(product, b, a, transA=flags[0], transB=flags[1]))


def _is_large(weight: ir.Value | None, facts: Context) -> bool:
    tensor = facts.tensor(weight)
    return bool(producer(weight, "DequantizeLinear")) or (tensor is not None and tensor.size > 4096)


@family.rule(
    *AFFINE,
    after=(*_PRODUCTS, "Add"),
    safety=ROUNDING,
    example="""g (float[N,5,2] x) => (float[N,5,2] y)
        <float[2,2] w = {1, -2, 0.5, 3}, float[2] bias = {0.3, -0.6}, float[2] gain = {2, 0.1}> {
        t = MatMul(x, w)
        u = Add(t, bias)
        y = Mul(u, gain) }""",
    near_miss="""g (float[N,2] x) => (float[N,2] t, float[N,2] y)
        <float[2,2] w = {1, -2, 0.5, 3}, float[2] gain = {2, 0.1}> {
        t = MatMul(x, w)
        y = Mul(t, gain) }""",
)
def fuse_into_matrix_output(node: ir.Node, facts: Context) -> Outcome:
    """A BatchNormalization, scale or shift of each column of a product goes into its weights."""
    source = data_input(node, facts)
    if source is None or len(uses(source)) > 1:
        return None  # mostly the first step of a formula such as Gelu, which is no near miss
    add = producer(source, "Add") if node.op_type in ("Mul", "Div") else None
    product = producer(source if add is None else data_input(add, facts), *_PRODUCTS)
    weight = _weight(product, facts) if product else None
    if (
        product is None
        or weight is None
        or (product.op_type == "MatMul" and node.op_type in ("Add", "Sub"))
    ):
        return None
    rank, across = facts.rank(product.outputs[0]), not attribute(product, "transB", 0)
    columns, is_gemm = weight.shape.numpy()[across], product.op_type == "Gemm"
    # Whatever the rank is, a vector or a scalar runs along the last axis.
    affine = as_affine(node, facts, rank or 1, (rank or 1) - 1, columns)
    first = as_affine(add, facts, rank or 1, (rank or 1) - 1, columns) if add else None
    bias = first.shift if first else bias_of(product, facts, columns)
    if affine is None or bias is None or (add is not None and (first is None or is_gemm)):
        return None
    new_weight: Any = product.inputs[1]
    if affine.scale is not None:
        new_weight = scaled(weight, affine.scale, lambda v: v if across else v[:, None])
    new_bias = shifted(bias * attribute(product, "beta", 1), affine, weight.dtype)
    if new_weight is None or new_bias is None:
        return EXTREME
    if add is not None:
        fused = op.like(add, op.like(product, product.inputs[0], new_weight), new_bias)
    elif affine.shift is None and optional(product, 2) is None:
        fused = op.like(product, product.inputs[0], new_weight)
    else:
        fused = _as_gemm(product, product.inputs[0], new_weight, new_bias, beta=None)
    absorbs = [product] if add is None else [add, product]
    return Replace(fused, absorbs=absorbs, max_growth=facts.allowance + new_bias.nbytes)


@family.rule(
    *_PRODUCTS,
    safety=ROUNDING,
    example="""g (float[N,2] x) => (float[N,2] y)
        <float[2] gain = {2, 0.1}, float[2,2] w = {1, -2, 0.5, 3}> {
        t = Mul(x, gain)
        y = MatMul(t, w) }""",
)
def fuse_into_matrix_input(product: ir.Node, facts: Context) -> Outcome:
    """A scale of each column before a product goes into its weights."""
    node = producer(product.inputs[0], "Mul", "Div")
    weight = _weight(product, facts) if node is not None and sole_reader(node.outputs[0]) else None
    if node is None or weight is None or attribute(product, "transA", 0):
        return None
    source = data_input(node, facts)
    shape, down = facts.shape(source), bool(attribute(product, "transB", 0))
    rows = weight.shape.numpy()[down]
    if not shape or shape[-1] != rows or ends_a_formula(source):
        return None
    affine = as_affine(node, facts, len(shape), len(shape) - 1, rows)
    if affine is None or affine.scale is None:
        return None
    new_weight = scaled(weight, affine.scale, lambda v: v if down else v[:, None])
    if new_weight is None:
        return EXTREME
    return Replace(op.like(product, source, new_weight, *product.inputs[2:]))


@family.rule(
    "Mul",
    "Div",
    after=_LINEAR,
    safety=ROUNDING,
    example="""g (float[N,4,2] x) => (float[N,2,4] y)
        <float[2,2] w = {1, -2, 0.5, 3}, float eight = {8}> {
        t = MatMul(x, w)
        u = Transpose<perm = [0, 2, 1]>(t)
        y = Div(u, eight) }""",
)
def move_scale_into_weights(node: ir.Node, facts: Context) -> Outcome:
    """One factor for all elements passes back through moves and products, into the weights."""
    source = data_input(node, facts)
    path = _path_to_weights(node, source, facts) if source is not None else []
    affine = (
        as_affine(node, facts, facts.rank(source) or 0, -1, 1)
        if path and facts.rank(source)
        else None
    )
    if affine is None or affine.scale is None:
        return None
    # The other operand of a product on the way may make up for values near the ends of the range.
    crosses = any(step.op_type == "MatMul" for step in path[:-1])
    if crosses and not 1 / _WIDEST_MOVE <= abs(affine.scale[0]) <= _WIDEST_MOVE:
        return EXTREME
    moved: Any = None
    for step in reversed(path):
        inputs: list[Any] = list(step.inputs)
        carrier = inputs.index(data_input(step, facts)) if step.op_type == "Add" else 0
        stored = 1 if moved is None else 1 - carrier if step.op_type == "Add" else None
        if stored is not None:
            inputs[stored] = scaled(facts.tensor(inputs[stored]), affine.scale, np.squeeze)  # type: ignore[arg-type]
            if inputs[stored] is None:
                return EXTREME
        if moved is not None:
            inputs[carrier] = moved
        moved = op.like(step, *inputs)
    return Replace(moved, absorbs=path)


def _path_to_weights(node: ir.Node, value: ir.Value, facts: Context) -> list[ir.Node]:
    """The nodes from a scale back to a MatMul with weights, each linear and read once."""
    path: list[ir.Node] = []
    while len(path) < _LONGEST_PATH and sole_reader(value):
        step = producer(value, *_LINEAR)
        if step is None:
            break
        path.append(step)
        if step.op_type == "MatMul" and _weight(step, facts) is not None:
            return path if any(other.op_type != "Add" for other in path[:-1]) else []
        if step.op_type == "MatMul" and (node.version or 0) < PAST_FUSED_ATTENTION:
            break
        following = data_input(step, facts) if step.op_type == "Add" else step.inputs[0]
        if following is None:
            break
        if step.op_type == "Add" and all(facts.tensor(given) is None for given in step.inputs):
            break
        value = following
    return []


@family.rule(
    "Mul",
    "Div",
    *_PRODUCTS,
    after=("Div", "Mul", *_PRODUCTS),
    safety=ROUNDING,
    since=11,
    example="""g (float[2,3] a, float[3,4] b) => (float[2,4] y) <float eight = {8}> {
        t = MatMul(a, b)
        y = Div(t, eight) }""",
)
def fuse_scale_into_gemm(node: ir.Node, facts: Context) -> Outcome:
    """Gemm can scale a product of two matrices by itself."""
    if node.op_type not in _PRODUCTS:
        product = producer(data_input(node, facts), *_PRODUCTS)
        return None if product is None else _scaled_gemm(product, node, facts)
    scales = (producer(value, "Div", "Mul") for value in node.inputs[:2])
    found = (_scaled_gemm(node, s, facts) for s in scales if s and sole_reader(s.outputs[0]))
    return next(filter(None, found), None)


def _scaled_gemm(product: ir.Node, scale: ir.Node, facts: Context) -> Replace | None:
    """The product with a scale of its result, or of one of its matrices, as its own factors."""
    if [*map(facts.rank, product.inputs[:2])] != [2, 2] or not _is_plain_float(product, facts):
        return None
    affine = as_affine(scale, facts, 2, 1, 1)
    if affine is None or affine.scale is None or facts.rank(affine.source) != 2:
        return None
    follows, dtype = affine.source is product.outputs[0], facts.dtype(product.outputs[0])
    alpha, beta = attribute(product, "alpha", 1) * affine.scale[0], attribute(product, "beta", 1)
    biased = optional(product, 2) is not None
    factors = [alpha, beta * affine.scale[0] if follows else beta][: 1 + biased]
    if not all(2.0**-40 < abs(factor) < 2.0**40 for factor in factors):
        return None
    if dtype is not ir.DataType.FLOAT and any(float(np.float32(f)) != f for f in factors):
        return None  # the factors are held in float32
    # A scale that comes first may be what keeps the sums from overflowing.
    risky = dtype is ir.DataType.FLOAT16 or abs(affine.scale[0]) < 2.0**-10
    if not follows and (risky or ends_a_formula(affine.source)):
        return None
    inputs = [affine.source if value is scale.outputs[0] else value for value in product.inputs]
    fused = _as_gemm(product, *inputs, alpha=alpha, beta=factors[1] if biased else None)
    return Replace(fused, absorbs=[product] if follows else [])


@family.rule(
    "Reshape",
    after=_PRODUCTS,
    safety=ROUNDING,
    backward=True,
    example="""g (float[2,3,2] x) => (float[2,3,2] y)
        <int64[2] flat = {-1, 2}, int64[3] back = {2, 3, 2},
         float[2,2] w = {1, -2, 0.5, 3}, float[2] bias = {0.3, -0.6}> {
        rows = Reshape(x, flat)
        t = Gemm(rows, w, bias)
        y = Reshape(t, back) }""",
)
def unflatten_product(node: ir.Node, facts: Context) -> Outcome:
    """MatMul takes a stack of rows as it is, so flattening it and restoring it can go."""
    product = producer(node.inputs[0], *_PRODUCTS)
    flatten = producer(product.inputs[0], "Reshape", "Flatten") if product else None
    weight = _weight(product, facts) if flatten and product else None
    if product is None or flatten is None or weight is None:
        return None
    before, flat = facts.shape(flatten.inputs[0]), facts.shape(flatten.outputs[0])
    after, result = facts.shape(node.outputs[0]), facts.shape(product.outputs[0])
    if not (before and flat and after and result) or len(before) < 3 or len(flat) != 2:
        return None
    plain = {"transA": 0, "alpha": 1, "beta": 1}
    if before[-1] != flat[-1] or after != (*before[:-1], result[-1]):
        return None
    bias, matrix = optional(product, 2), product.inputs[1]
    if any(attribute(product, name, usual) != usual for name, usual in plain.items()):
        return None
    if bias is not None and facts.rank(bias) not in (0, 1):
        return None
    if attribute(product, "transB", 0):
        matrix = computed(np.transpose, [weight], weight.dtype, weight.shape.numpy()[::-1])  # type: ignore[assignment]
    stacked = op.MatMul(flatten.inputs[0], matrix).named_after(product)
    return Replace(
        stacked if bias is None else op.Add(stacked, bias), absorbs=[product], min_saving=1
    )
