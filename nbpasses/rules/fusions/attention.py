"""Scaled dot-product attention."""

from typing import NamedTuple

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Operand, Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts import Facts, dims
from nbpasses.facts.graphs import attribute, operand, operands, optional, producer
from nbpasses.rules.fusions.formulas import both_orders, family, is_ordinary, number, unscaled
from nbpasses.rules.fusions.heads import Heads, Joiner, cheapest, rejoined, traced, unrepeated
from nbpasses.rules.fusions.masks import Term, mask_for

_FIRST_OPSET = 23
_SWALLOWS_SCORES = -1e30  # a score that is added to this, or to less, leaves no trace
_HEADER = f'<ir_version: 11, opset_import: ["": {_FIRST_OPSET}]>'


class _Scores(NamedTuple):
    product: ir.Node
    factor: float
    terms: list[Term]


def _scores(value: ir.Value, facts: Facts, depth: int = 3) -> _Scores | None:
    """The input of a Softmax as a scaled MatMul with masks."""
    source, factor = unscaled(value, facts)
    if (product := producer(source, "MatMul")) is not None:
        return _Scores(product, factor, [])
    node = producer(value, "Add", "Where") if depth else None
    if node is None:
        return None
    if node.op_type == "Add":
        ways = [(inner, Term(added)) for inner, added in both_orders(node)]
    else:
        condition, a, b = operands(node)
        ways = [(a, Term(b, condition)), (b, Term(a, condition, keeps=False))]
    for inner, term in ways:
        if (found := _scores(inner, facts, depth - 1)) is not None:
            return found._replace(terms=[*found.terms, term])
    return None


def _softmax(weights: ir.Value, facts: Facts) -> tuple[ir.Node | None, bool]:
    """The Softmax, and whether its NaNs are replaced with 0, as PyTorch does for masked rows."""
    guard = producer(weights, "Where")
    if guard is None:
        return producer(weights, "Softmax"), False
    test, weights = producer(guard.inputs[0], "IsNaN"), operand(guard, 2)
    fits = test and test.inputs[0] is weights and number(guard.inputs[1], weights, facts) == 0
    return producer(weights, "Softmax") if fits else None, True


def _obstacle(found: _Scores, softmax: ir.Node, v: ir.Value, facts: Facts) -> Keep | None:
    if facts.dtype(v) is not ir.DataType.FLOAT:
        return Keep("unsupported-type", "Attention overflows and masks differently in this type")
    q, k, values, scores = (
        facts.shape(x) or () for x in (*found.product.inputs, v, operand(softmax))
    )
    parts = [part for term in found.terms for part in term.parts()]
    if not (
        len(q) == len(k) == len(values)
        and q[0] == k[0] == values[0]
        and k[1:-2] == values[1:-2]
        and k[1:-2] in (q[1:-2], (1,))
        and scores == (*q[:-1], k[-1])
        and None not in map(facts.shape, parts)
    ):
        return Keep("may-broadcast", "Attention needs batches and heads that are proven to agree")
    for fill, condition, _ in found.terms:
        if condition is not None and not (facts.scalar(fill) or 0) <= _SWALLOWS_SCORES:
            return Keep("weak-mask", "Attention can only add a mask, not fill in this value")
    return None


def _limitation(found: _Scores, v: ir.Value, guarded: bool, facts: Facts) -> str:
    """The inputs on which the model runs, and on which Attention would not do as well."""
    sizes = (size for x in (*found.product.inputs, v) for size in facts.shape(x) or ())
    limits = []
    if not all(dims.at_most(1, size) for size in sizes):
        limits.append("onnxruntime's Attention refuses an empty batch or sequence")
    if guarded or any(term.condition is not None for term in found.terms):
        limits.append("Attention does not hide a masked score that is NaN or infinite")
    return ", and ".join(limits)


def _grouped(k: Heads, v: Heads, facts: Facts) -> tuple[Heads, Heads]:
    """Key and value without the copies that only match them to the query's heads."""
    few_k = unrepeated(cheapest(traced(k, facts, scales=True)), facts)
    few_v = unrepeated(v, facts)
    if few_k and few_v and few_k.shape(facts)[1] == few_v.shape(facts)[1]:
        return few_k, few_v
    return k, v


@family.rule(
    "MatMul",
    safety=ROUNDING,
    example=f"""{_HEADER}
        g (float[1, 2, 3, 4] q, float[1, 2, 5, 4] k, float[1, 2, 5, 4] v) => (float[1, 2, 3, 4] y)
        <float root = {{2}}> {{
            keys = Transpose<perm = [0, 1, 3, 2]>(k)  scores = MatMul(q, keys)
            scaled = Div(scores, root)  weights = Softmax(scaled)  y = MatMul(weights, v)
        }}""",
    near_miss=f"""{_HEADER}
        g (float[3, 3, 4] q, float[1, 4, 5] k, float[1, 5, 4] v) => (float[3, 3, 4] y) {{
            scores = MatMul(q, k)  weights = Softmax(scores)  y = MatMul(weights, v)
        }}""",
)
def fuse_attention(node: ir.Node, facts: Context) -> Outcome:
    """softmax(scale * q @ k.T + mask) @ v, with the splitting of its heads, is an Attention.

    The operator cannot stand in on every input: onnxruntime refuses an empty batch, and a mask that
    is added does not hide a score that is NaN. Where that could matter, it takes `opset=` to fuse.
    """
    softmax, guarded = _softmax(operand(node), facts)
    found = softmax and _scores(operand(softmax), facts)
    if softmax is None or not found or (rank := facts.rank(found.product.inputs[0])) not in (3, 4):
        return None
    axis = attribute(softmax, "axis", -1 if (softmax.version or 0) >= 13 else 1)
    if rank is None or axis not in (-1, rank - 1):
        return None
    values = operand(node, 1)
    if (keep := _obstacle(found, softmax, values, facts)) is not None:
        return keep
    limitation, opset = _limitation(found, values, guarded, facts), node.version or 0
    if limitation and opset >= _FIRST_OPSET and facts.options.opset is None:
        return Keep("narrows-inputs", limitation, f"opset={opset}")

    order = tuple(range(rank))
    q, v = Heads(operand(found.product), order), Heads(values, order)
    k = Heads(operand(found.product, 1), (*order[:-2], rank - 1, rank - 2))
    if rank == 4:
        k, v = _grouped(k, v, facts)
    fused, output = op.Attention().named_after(softmax), node.outputs[0]
    joined = _joined(q, k, v, facts, scales=True) if rank == 4 else None
    replaced = joined and rejoined(output, fused, facts)
    if joined and replaced:
        (query, key, value), factor = joined
        fused.parameters = {"q_num_heads": q.shape(facts)[1], "kv_num_heads": k.shape(facts)[1]}
    else:
        q, k = (cheapest(traced(heads, facts, scales=True)) for heads in (q, k))
        query, key, value, factor = q.operand(), k.operand(), v.source, q.factor * k.factor
        fused.parameters = {"q_num_heads": 1, "kv_num_heads": 1} if rank == 3 else {}
        replaced = {output: fused}
    scale = fused.parameters["scale"] = factor * found.factor
    if scale < 0 or not is_ordinary(scale, values, facts):
        return None
    length = 1 if "q_num_heads" in fused.parameters else 2
    mask = mask_for(
        found.terms, operand(softmax), (query, length), (key, length), facts, zeroes_nan=guarded
    )
    fused.inputs = [query, key, value, mask]
    why = f"{fuse_attention.summary} Note that {limitation}." if limitation else ""
    return Replace(also=replaced, absorbs=[softmax, found.product], min_saving=0, why=why)


def _joined(
    q: Heads, k: Heads, v: Heads, facts: Facts, *, scales: bool
) -> tuple[list[Operand], float] | None:
    """The three operands with their heads side by side, and the factor that the scores lack."""
    joiner = Joiner(facts)
    query = joiner.joined(q, scales=scales)
    key = query and joiner.joined(k, scales=scales)
    value = key and joiner.joined(v, scales=False)
    return ([query[0], key[0], value[0]], query[1] * key[1]) if query and key and value else None


@family.rule(
    "Attention",
    safety=ROUNDING,
    example=f"""{_HEADER}
        g (float[1, 3, 8] x) => (float[1, 3, 8] y)
        <int64[4] split = {{1, 3, 2, 4}}, int64[3] joined = {{1, 3, 8}}> {{
            parts = Reshape(x, split)  heads = Transpose<perm = [0, 2, 1, 3]>(parts)
            mixed = Attention(heads, heads, heads)
            back = Transpose<perm = [0, 2, 1, 3]>(mixed)  y = Reshape(back, joined)
        }}""",
)
def fuse_attention_heads(node: ir.Node, facts: Context) -> Outcome:
    """An Attention can split, repeat and join its heads by itself."""
    inputs = operands(node)[:3]
    if len(node.outputs) > 1 or len(node.inputs) > 4 or any(facts.rank(x) != 4 for x in inputs):
        return None
    q, k, v = (Heads(x, (0, 1, 2, 3)) for x in inputs)
    few_k, few_v = _grouped(k, v, facts)
    if few_k.factor == 1:
        k, v = few_k, few_v
    if (joined := _joined(q, k, v, facts, scales=False)) is not None:
        counts = {"q_num_heads": q.shape(facts)[1], "kv_num_heads": k.shape(facts)[1]}
        fused = op.like(node, *joined[0], optional(node, 3), **counts)
        if (replaced := rejoined(node.outputs[0], fused, facts)) is not None:
            return Replace(also=replaced, min_saving=1)
    if v.source is inputs[2]:
        return None
    fused = op.like(node, q.source, k.source, v.source, optional(node, 3), kv_num_heads=None)
    return Replace(fused, min_saving=1)
