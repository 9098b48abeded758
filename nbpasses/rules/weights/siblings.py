"""Several Gemm nodes on one input, as when a network predicts the gains of another's layers."""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts.fact import computed
from nbpasses.facts.graphs import attribute, is_op, operand, sole_reader, uses
from nbpasses.facts.sensitivity import sensitive_values
from nbpasses.rules.weights.affine import FLOATS, bias_of, family

_SETTINGS = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
_MOST_BYTES = 32 * 2**20  # the joined weight is in memory while it is saved


def _columns(gemm: ir.Node, facts: Context) -> int | None:
    """The width of a Gemm whose weight and bias are constants that it alone reads."""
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
    weights: list[Any] = [facts.tensor(gemm.inputs[1]) for gemm in group]
    if len(group) < 3 or sum(weight.nbytes for weight in weights) > _MOST_BYTES:
        return None
    axis, dtype = int(not attribute(node, "transB", 0)), weights[0].dtype
    sizes = [weight.shape[axis] for weight in weights]
    whole = list(weights[0].shape.numpy())
    if any(weight.shape[1 - axis] != whole[1 - axis] for weight in weights):
        return None
    whole[axis] = sum(sizes)
    weight = computed(lambda *parts: np.concatenate(parts, axis), weights, dtype, whole)
    biases: list[Any] = [
        bias_of(gemm, facts, size) for gemm, size in zip(group, sizes, strict=True)
    ]
    bias = np.concatenate(biases).astype(dtype.numpy())
    joined = op.like(node, node.inputs[0], weight, bias)
    parts = op.Split(joined, axis=1, split=sizes, outputs=len(group))
    return Replace(also={gemm.outputs[0]: parts[index] for index, gemm in enumerate(group)})
