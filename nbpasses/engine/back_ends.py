"""What onnxruntime or onnx's inference would refuse or get wrong, though a rule is sound."""

import math
from collections import ChainMap
from collections.abc import MutableMapping

import onnx
import onnx_ir as ir

from nbpasses.engine.forecast import Forecast
from nbpasses.engine.proposal import Keep
from nbpasses.engine.spelling import NewConstant
from nbpasses.facts import Facts, dims, parameters
from nbpasses.facts.graphs import is_op, operands, uses
from nbpasses.io import Snapshot, protos

_NO_IDENTITY = {
    dtype
    for dtype in ir.DataType
    if dtype.name.endswith(("INT2", "INT4", "E8M0")) or dtype.name.startswith(("FLOAT4", "FLOAT6"))
}


def is_refused(model: Snapshot) -> bool:
    """Whether the shapes in a model are illegal, as far as onnxruntime sees when it loads it."""
    skeleton = protos.copy_of(model.skeleton)
    _share_constants(skeleton.graph, {})
    try:
        onnx.shape_inference.infer_shapes(skeleton, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return True
    return False


def _share_constants(graph: onnx.GraphProto, outer: MutableMapping[str, onnx.TensorProto]) -> None:
    """onnxruntime's inference reads the initializers of outer scopes, which onnx's does not."""
    fed = {value.name for value in graph.input}
    own = {tensor.name: tensor for tensor in graph.initializer}
    taken = fed.union(own, *(node.output for node in graph.node))
    read = dict.fromkeys(name for node in graph.node for name in node.input)
    graph.initializer.extend(outer[name] for name in read if name in outer and name not in taken)
    sizes = {n: t for n, t in own.items() if t.data_type == t.INT64 and n not in fed}
    for node in graph.node:
        for body in (body for attr in node.attribute for body in protos.graphs_in(attr)):
            _share_constants(body, ChainMap(sizes, outer))


def not_supported(forecast: Forecast) -> Keep | None:
    facts = forecast.facts
    if facts.layout.owner and any(_is_collected_string(v, facts) for v in forecast.mapping):
        return Keep("collected-strings", "onnxruntime empties the strings that a Loop collects")
    if _gathers_strings(forecast):
        return Keep("gathered-strings", "onnxruntime's Gather loses strings, as no other node does")
    if not all(_identity_takes(value, forecast) for value in forecast.aliased):
        return Keep("no-identity", "the output would need an Identity, which cannot take its type")
    if forecast.opset == 10 and _fixes_slice_of_dynamic_axis(forecast):
        why = "in opset 10, onnx takes a constant Slice of a dynamic axis to keep its size"
        return Keep("opset-too-old", why, "opset=11")
    return None


def _is_collected_string(value: ir.Value, facts: Facts) -> bool:
    """A copy of strings on their way out of a Loop matters."""
    owner = None if value.graph is None else facts.layout.owner.get(value.graph)
    if owner is None or facts.dtype(value) is not ir.DataType.STRING:
        return False
    while owner is not None and not (
        is_op(owner, "Loop") and len(owner.outputs) + 2 > len(owner.inputs)
    ):
        owner = None if owner.graph is None else facts.layout.owner.get(owner.graph)
    return owner is not None


def _gathers_strings(forecast: Forecast) -> bool:
    """Of each row of strings, onnxruntime's Gather copies the first alone."""
    facts = forecast.facts
    of_rows = (n for n in forecast.dying if n.op_type == "Gather" and facts.rank(n.inputs[0]) != 1)
    if not any(of_rows) and all(draft.op_type != "Gather" for draft in forecast.drafts):
        return False
    return ir.DataType.STRING in map(facts.dtype, forecast.mapping)


def _identity_takes(value: ir.Value, forecast: Forecast) -> bool:
    """Identity took sequences and optionals late, and has no kernel for the smallest types."""
    dtype, kind, since = forecast.facts.dtype(value), value.type, 1
    if dtype is not None:
        return dtype not in _NO_IDENTITY
    while isinstance(kind, ir.SequenceType | ir.OptionalType):
        since, kind = max(since, 14 if isinstance(kind, ir.SequenceType) else 16), kind.elem_type
    needed = 16 if kind is None else since if type(kind) is ir.TensorType else math.inf
    return forecast.opset >= needed


def _fixes_slice_of_dynamic_axis(forecast: Forecast) -> bool:
    """onnxruntime would then reuse a buffer of the wrong size."""
    facts, respelled = forecast.facts, any(draft.op_type == "Slice" for draft in forecast.drafts)
    nodes = list(forecast.dying) if respelled else []
    for old, new in forecast.mapping.items():
        if isinstance(new, NewConstant) or (
            type(new) is ir.Value and facts.tensor(new) is not None
        ):
            nodes += (node for node, index in uses(old) if index)
    for node in nodes:
        if is_op(node, "Slice") and None in map(facts.tensor, operands(node)[1:]):
            shape, cuts = facts.shape(node.inputs[0]), parameters.cuts(node, facts)
            if shape and not dims.is_static(shape[axis] for axis in cuts or range(len(shape))):
                return True
    return False
