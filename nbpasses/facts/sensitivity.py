"""The values in which the last bit matters, because they decide a size, an index or a step."""

from collections.abc import Iterable

import onnx_ir as ir

from nbpasses.facts import slots
from nbpasses.facts.facts import Facts
from nbpasses.facts.graphs import attribute, is_op, operands, optional, subgraphs
from nbpasses.facts.operators import COMPARISONS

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
    # These make a whole step of the last bit, and `41 * (1 / 41)` lies just below one.
    **dict.fromkeys(("Ceil", "Floor", "Mod", "Round", "Sign", *COMPARISONS), slice(0, 2)),
}
_WHOLE = {ir.DataType.BOOL, *(dtype for dtype in ir.DataType if dtype.is_integer())}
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
        cuts = [n.inputs[0] for n in nodes if is_op(n, "Cast", "CastLike") and _cuts(n, facts)]
        facts.memo["sensitive"] = _sources(seeds(_SIZES), frozenset(), facts) | _sources(
            seeds(_CHOICES) + stops + cuts, _LAYERS, facts
        )
    return facts.memo["sensitive"]


def _cuts(cast: ir.Node, facts: Facts) -> bool:
    """Whether a cast gives whole numbers or truth values, or may."""
    to = attribute(cast, "to") if cast.op_type == "Cast" else facts.dtype(cast.inputs[1])
    return to is None or to in _WHOLE


def _sources(
    seeds: Iterable[ir.Value | None], barriers: frozenset[str], facts: Facts
) -> set[ir.Value]:
    layout, pending = facts.layout, list(seeds)
    found: set[ir.Value] = set()
    crossed: set[object] = set()
    carriers: dict[ir.Value, list[ir.Value | None]] = {}
    while pending:
        value = pending.pop()
        if value is None or value in found:
            continue
        found.add(value)
        node, graph = value.producer(), value.graph
        owner: slots.Owner | None
        if node is not None:
            owner = node if subgraphs(node) else layout.callee(node)
        else:
            owner = (
                None if graph is None else layout.owner.get(graph, layout.function_of.get(graph))
            )
        if owner is not None:
            if owner not in crossed:
                crossed.add(owner)
                carriers.update(_carriers(owner, facts))
            pending += carriers.get(value, ())
        elif node is not None and node not in crossed:
            crossed.add(node)
            if node.op_type not in barriers and node.op_type not in ("Shape", "Size"):
                pending += operands(node)
    return found


def _carriers(owner: slots.Owner, facts: Facts) -> dict[ir.Value, list[ir.Value | None]]:
    """For each input of a body and each output of its node, the values that it may be."""
    bodies, nodes = slots.bodies_of(owner), slots.nodes_of(owner, facts.layout)
    if isinstance(owner, ir.Node) and not slots.fits_its_bodies(owner):
        everything = [*owner.inputs, *(value for body in bodies for value in body.outputs)]
        inner = (value for body in bodies for value in body.inputs)
        return dict.fromkeys((*inner, *owner.outputs), everything)
    found = {}
    for slot in slots.slots(owner):
        sources: list[ir.Value | None] = []
        if slot.input is not None:
            sources += (optional(node, slot.input) for node in nodes)
            found[bodies[0].inputs[slot.input]] = sources
        if slot.output is not None:
            sources += (body.outputs[slots.result_place(slot)] for body in bodies)
            found.update((v, sources) for n in nodes for v in n.outputs[slot.output :][:1])
    return found
