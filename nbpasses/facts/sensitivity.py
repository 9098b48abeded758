"""The values in which the last bit matters, because they decide a size or an index."""

from collections.abc import Iterable

import onnx_ir as ir

from nbpasses.facts.facts import Facts
from nbpasses.facts.graphs import attribute, operands, subgraphs

# The inputs that are sizes. Everything that they are computed from decides a size.
_SIZES = {
    "ConstantOfShape": slice(0, 1),
    "Loop": slice(0, 1),
    "OneHot": slice(1, 2),
    "Range": slice(0, 3),
    **dict.fromkeys(("Expand", "Pad", "Reshape", "Split", "Tile", "TopK"), slice(1, 2)),
    **dict.fromkeys(("Resize", "Slice", "Upsample"), slice(1, 5)),
}
# The inputs that pick elements. A learned layer's scores are ranked or thresholded in many a
# model, so these reach back to the nearest such layer, and not through it.
_CHOICES = {
    **dict.fromkeys(("ArgMax", "ArgMin", "If", "NonZero", "OneHot", "TopK", "Unique"), slice(0, 1)),
    **dict.fromkeys(("Compress", "Gather", "GatherElements", "GatherND", "Loop"), slice(1, 2)),
    **dict.fromkeys(("ScatterElements", "ScatterND"), slice(1, 2)),
    "NonMaxSuppression": slice(0, 5),
}
_LAYERS = frozenset(("Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"))


def sensitive_values(facts: Facts) -> set[ir.Value]:
    """Every value that decides a size or an index. An editor adds the values that replace them."""
    if "sensitive" not in facts.memo:
        nodes = [
            node for node in facts.layout.position if node.graph is not None and not node.domain
        ]

        def seeds(table: dict[str, slice]) -> list[ir.Value | None]:
            return [v for n in nodes if n.op_type in table for v in n.inputs[table[n.op_type]]]

        stops = [
            attribute(n, "body").outputs[0] for n in nodes if n.op_type == "Loop" and n.version
        ]
        facts.memo["sensitive"] = _sources(seeds(_SIZES), frozenset(), facts) | _sources(
            seeds(_CHOICES) + stops, _LAYERS, facts
        )
    return facts.memo["sensitive"]


def _sources(
    seeds: Iterable[ir.Value | None], barriers: frozenset[str], facts: Facts
) -> set[ir.Value]:
    layout, pending = facts.layout, list(seeds)
    found: set[ir.Value] = set()
    crossed: set[object] = set()
    while pending:
        value = pending.pop()
        if value is None or value in found:
            continue
        found.add(value)
        node, graph = value.producer(), value.graph
        if node is None and graph is not None and value.is_graph_input() and graph not in crossed:
            crossed.add(graph)
            if graph in layout.owner:
                pending += (*layout.owner[graph].inputs, *graph.outputs)
            elif graph in layout.function_of:
                calls = layout.callers(layout.function_of[graph])
                pending += (given for call in calls for given in call.inputs)
        elif node is not None and node not in crossed:
            crossed.add(node)
            if node.op_type in barriers or node.op_type in ("Shape", "Size"):
                continue
            pending += operands(node)
            function = layout.callee(node)
            for body in subgraphs(node) + ([] if function is None else [function.graph]):
                pending.extend(body.outputs)
    return found
