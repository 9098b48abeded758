"""Walks over the parts of a ModelProto."""

from collections.abc import Iterable, Iterator

import onnx
from onnx import AttributeProto

Body = onnx.GraphProto | onnx.FunctionProto

HOLDERS = frozenset(
    {
        AttributeProto.TENSOR,
        AttributeProto.TENSORS,
        AttributeProto.GRAPH,
        AttributeProto.GRAPHS,
        AttributeProto.SPARSE_TENSOR,
        AttributeProto.SPARSE_TENSORS,
    }
)
"""The kinds of attribute that can hold a tensor."""


def canonical(domain: str) -> str:
    """The default domain has two spellings."""
    return "" if domain == "ai.onnx" else domain


def opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {canonical(entry.domain): entry.version for entry in imports}


def graphs_in(attribute: AttributeProto) -> list[onnx.GraphProto]:
    return [attribute.g] if attribute.HasField("g") else attribute.graphs[:]


def tensors_in(attribute: AttributeProto) -> list[onnx.TensorProto]:
    return [attribute.t] if attribute.HasField("t") else attribute.tensors[:]


def sparse_in(attribute: AttributeProto) -> list[onnx.SparseTensorProto]:
    if attribute.HasField("sparse_tensor"):
        return [attribute.sparse_tensor]
    return attribute.sparse_tensors[:]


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
            if attribute.type == AttributeProto.TENSOR:
                yield attribute.t
                continue
            yield from attribute.tensors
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


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy
