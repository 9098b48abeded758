"""Walks over the parts of a ModelProto."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from google.protobuf.message import EncodeError
from onnx import AttributeProto

from nbpasses.errors import ModelError

Body = onnx.GraphProto | onnx.FunctionProto

HOLDERS: dict[int, str] = {
    AttributeProto.TENSOR: "t",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.GRAPH: "g",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
}
"""The kinds of attribute that can hold a tensor, each with the field that it uses."""


def canonical(domain: str) -> str:
    """The default domain has two spellings."""
    return "" if domain == "ai.onnx" else domain


def opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {canonical(entry.domain): entry.version for entry in imports}


def graphs_in(attribute: AttributeProto) -> list[onnx.GraphProto]:
    return _held(attribute, "g", "graphs")


def tensors_in(attribute: AttributeProto) -> list[onnx.TensorProto]:
    return _held(attribute, "t", "tensors")


def sparse_in(attribute: AttributeProto) -> list[onnx.SparseTensorProto]:
    return _held(attribute, "sparse_tensor", "sparse_tensors")


def _held(attribute: Any, one: str, many: str) -> list[Any]:
    field = HOLDERS.get(attribute.type)
    if field not in (one, many) or attribute.ref_attr_name:
        return []
    return [getattr(attribute, one)] if field == one else getattr(attribute, many)[:]


def parts(sparse: Iterable[onnx.SparseTensorProto]) -> list[onnx.TensorProto]:
    return [
        getattr(tensor, part)
        for tensor in sparse
        for part in ("values", "indices")
        if tensor.HasField(part)
    ]


def holders(body: Body) -> Iterator[AttributeProto]:
    """The attributes of one graph or function that can hold a tensor."""
    for node in body.node:
        for attribute in node.attribute:
            if attribute.type in HOLDERS:
                yield attribute
    if isinstance(body, onnx.FunctionProto):
        yield from body.attribute_proto


def bodies(roots: Iterable[Body]) -> Iterator[Body]:
    """These graphs and functions, and all the graphs inside them."""
    for body in roots:
        yield body
        for attribute in holders(body):
            yield from bodies(graphs_in(attribute))


def tensors(roots: Iterable[Body], *, sparse: bool = False) -> Iterator[onnx.TensorProto]:
    """The tensors at any depth, with the parts of the sparse ones if asked."""
    for body in roots:
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
            if sparse:
                yield from parts(body.sparse_initializer)
        for attribute in holders(body):
            yield from tensors_in(attribute)
            yield from tensors(graphs_in(attribute), sparse=sparse)
            if sparse:
                yield from parts(sparse_in(attribute))


def roots(model: onnx.ModelProto) -> list[Body]:
    return [model.graph, *model.functions]


def training_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [
        getattr(info, part)
        for info in model.training_info
        for part in ("initialization", "algorithm")
        if info.HasField(part)
    ]


def serialized(skeleton: onnx.ModelProto) -> bytes:
    try:
        return skeleton.SerializeToString()
    except EncodeError:
        raise ModelError("Even without its weights, the model is past the limit of 2 GB.") from None


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy
