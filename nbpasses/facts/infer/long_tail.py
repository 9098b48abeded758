"""Every other standard operator, through onnx's own inference."""

from typing import Any

import onnx
import onnx_ir as ir

from nbpasses.facts import operators
from nbpasses.facts.fact import CONTENT_SIZE, Fact, infers
from nbpasses.facts.facts import ANY_OPERATOR, Facts
from nbpasses.facts.graphs import operands, subgraphs
from nbpasses.facts.infer.elementwise import SAME_SHAPE, same_shape

# onnx and onnxruntime disagree on these shapes for some attributes, so only the types are taken.
_DISPUTED = ("Attention", "DFT", "Einsum", "MaxUnpool", "STFT", "Unique")
_REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)


@infers(ANY_OPERATOR)
def by_onnx(node: ir.Node, facts: Facts) -> Fact | list[Fact] | None:
    if node.version is None and not node.domain and operators.takes_caller_attributes(node):
        # Whatever a call sets, these keep their input's type and shape.
        if node.op_type in SAME_SHAPE and node.inputs:
            return same_shape(node, facts)
    try:
        return _ask_onnx(node, facts, node.version)
    except _REFUSALS:
        return []


def type_error(node: ir.Node, facts: Facts, opset: int | None = None) -> str | None:
    """What onnx has against the types and shapes that a node is given, if anything."""
    try:
        _ask_onnx(node, facts, node.version or opset)
    except _REFUSALS as error:
        return f"{node.op_type} cannot take its inputs ({' '.join(str(error).split())})"
    return None


def _ask_onnx(node: ir.Node, facts: Facts, opset: int | None) -> list[Fact]:
    formal = None if opset is None else operators.signature(node.op_type, opset)
    if formal is None or subgraphs(node):
        return []
    # Names are made up: those of the graph may repeat across scopes.
    names = {value: f"in{index}" for index, value in enumerate(operands(node))}
    symbols: dict[Any, str] = {}
    types, data = {}, {}
    for value, name in names.items():
        fact = facts.of(value)
        if fact.dtype is None:
            return []
        spelled = fact.shape and [
            dim if isinstance(dim, int) else symbols.setdefault(dim, f"dim{len(symbols)}")
            for dim in fact.shape
        ]
        types[name] = onnx.helper.make_tensor_type_proto(fact.dtype, spelled)
        if fact.tensor is not None and fact.tensor.size <= CONTENT_SIZE:
            data[name] = ir.serde.serialize_tensor(fact.tensor)
    proto = onnx.NodeProto(
        op_type=node.op_type,
        input=["" if value is None else names[value] for value in node.inputs],
        output=[f"out{index}" if value.name else "" for index, value in enumerate(node.outputs)],
        attribute=map(ir.serde.serialize_attribute, node.attributes.values()),
    )
    found = onnx.shape_inference.infer_node_outputs(formal.schema, proto, types, data)
    meanings = {name: dim for dim, name in symbols.items()}

    def read(name: str) -> Fact:
        tensor = found.get(name, onnx.TypeProto()).tensor_type
        shape = [
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else meanings.get(dim.dim_param)
            for dim in tensor.shape.dim
        ]
        if node.op_type in _DISPUTED:
            shape = [None] * len(shape)
        dtype = ir.DataType(tensor.elem_type) if tensor.elem_type else None
        return Fact(dtype, shape if tensor.HasField("shape") else None)

    return [read(name) for name in proto.output]
