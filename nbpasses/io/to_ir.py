"""From a checked skeleton to a working copy.

onnx-ir's own reader drops or refuses parts of a model, and its tensors share their names with the
proto. This one loses nothing, and `from_ir` is its inverse.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from nbpasses.io import protos, tensors
from nbpasses.io.blobs import Blob
from nbpasses.io.disguises import LONG_DOMAIN, ORIGIN, QUANTIZATION, SPARSE, ForeignType

Kind = ir.AttributeType
Scope = dict[str, ir.Value]

_KINDS = {int(kind): kind for kind in Kind}


class Reader:
    """Reads one skeleton. `disguised` then names what onnx-ir could not write back."""

    def __init__(self, weights: Mapping[str, Blob], node: type[ir.Node] = ir.Node) -> None:
        self._node = node
        self.disguised: set[str] = set()
        self._weights = weights
        self._scopes: list[Scope] = []
        self._shapes: dict[bytes, tuple[ir.DataType, ir.Shape | None]] = {}
        self._values: dict[Kind, Callable[[onnx.AttributeProto], Any]] = {
            Kind.INT: lambda proto: proto.i,
            Kind.INTS: lambda proto: proto.ints[:],
            Kind.FLOAT: lambda proto: proto.f,
            Kind.FLOATS: lambda proto: proto.floats[:],
            Kind.STRING: lambda proto: _text(proto.s),
            Kind.STRINGS: self._strings,
            Kind.TENSOR: lambda proto: tensors.from_proto(proto.t, weights),
            Kind.TENSORS: lambda proto: [tensors.from_proto(t, weights) for t in proto.tensors],
            Kind.GRAPH: lambda proto: self._graph(proto.g),
            Kind.GRAPHS: lambda proto: [self._graph(graph) for graph in proto.graphs],
            Kind.TYPE_PROTO: lambda proto: ir.TypeAndShape(*self._type(proto.tp)),
            Kind.TYPE_PROTOS: lambda proto: [
                ir.TypeAndShape(*self._type(item)) for item in proto.type_protos
            ],
            Kind.SPARSE_TENSOR: self._sparse,
            Kind.SPARSE_TENSORS: self._sparse,
            Kind.UNDEFINED: lambda proto: None,
        }

    def model(self, proto: onnx.ModelProto) -> ir.Model:
        if proto.training_info:
            self.disguised.add("training information")
        graph = self._graph(proto.graph)
        graph.opset_imports.update(protos.opsets(proto.opset_import))
        return ir.Model(
            graph,
            ir_version=proto.ir_version,
            producer_name=proto.producer_name or None,
            producer_version=proto.producer_version or None,
            domain=proto.domain or None,
            model_version=proto.model_version or None,
            doc_string=proto.doc_string or None,
            functions=[self._function(function) for function in proto.functions],
            metadata_props=_entries(proto.metadata_props),
            device_configurations=tuple(
                map(ir.serde.deserialize_model_configuration, proto.configuration)
            ),
        )

    def _graph(self, proto: onnx.GraphProto) -> ir.Graph:
        scope = {info.name: ir.Value(name=info.name) for info in proto.input}
        inputs = list(scope.values())
        initializers = []
        for stored in proto.initializer:
            tensor = tensors.from_proto(stored, self._weights)
            if (value := scope.get(name := stored.name)) is None:
                value = scope[name] = ir.Value(
                    name=name,
                    type=ir.TensorType(tensor.dtype),
                    shape=tensor.shape,  # type: ignore[arg-type]
                )
            value.const_value = tensor
            initializers.append(value)
        for sparse in proto.sparse_initializer:
            self.disguised.add("sparse tensors")
            value = scope.setdefault(sparse.values.name, ir.Value(name=sparse.values.name))
            value.meta[SPARSE] = sparse
            initializers.append(value)
        nodes = self._nodes(proto, scope)
        # A value that is declared more than once goes by the last of these.
        self._declare((*proto.value_info, *proto.output, *proto.input), scope)
        for annotation in proto.quantization_annotation:
            if annotated := scope.get(annotation.tensor_name):
                annotated.meta[QUANTIZATION] = _entries(annotation.quant_parameter_tensor_names)
        outputs = [scope[info.name] for info in proto.output]
        return _assemble(proto, inputs, outputs, nodes, initializers)

    def _function(self, proto: onnx.FunctionProto) -> ir.Function:
        scope = {name: ir.Value(name=name) for name in proto.input}
        inputs = list(scope.values())
        nodes = self._nodes(proto, scope)
        self._declare(proto.value_info, scope)
        graph = _assemble(proto, inputs, [scope[name] for name in proto.output], nodes, [])
        graph.opset_imports.update(protos.opsets(proto.opset_import))
        attributes = [ir.Attr(name, Kind.UNDEFINED, None) for name in proto.attribute]
        attributes += map(self._attribute, proto.attribute_proto)
        domain = protos.canonical(proto.domain)
        return ir.Function(domain, proto.name, proto.overload, graph=graph, attributes=attributes)

    def _nodes(self, body: protos.Body, scope: Scope) -> list[ir.Node]:
        self._scopes.append(scope)
        nodes = []
        for proto in body.node:
            inputs = [scope[n] if n in scope else self._outer(n) for n in proto.input[:]]
            attributes = [self._attribute(attribute) for attribute in proto.attribute[:]]
            outputs = []
            for name in proto.output[:]:
                outputs.append(value := ir.Value(name=name))
                if name:
                    scope[name] = value
            node = self._node(
                domain := proto.domain,
                proto.op_type,
                inputs,
                attributes,
                overload=proto.overload,
                outputs=outputs,
                name=proto.name,
                doc_string=proto.doc_string or None,
                metadata_props=_entries(entries) if (entries := proto.metadata_props) else None,
            )
            if domain == "ai.onnx":
                node.meta[LONG_DOMAIN] = True
            if proto.device_configurations:
                operands = {v.name: v for v in (*inputs, *outputs) if v is not None and v.name}
                node.device_configurations = tuple(
                    ir.serde.deserialize_node_device_configuration(configuration, operands)
                    for configuration in proto.device_configurations
                )
            nodes.append(node)
        self._scopes.pop()
        return nodes

    def _outer(self, name: str) -> ir.Value | None:
        if not name:
            return None
        return next(scope[name] for scope in reversed(self._scopes) if name in scope)

    def _attribute(self, proto: onnx.AttributeProto) -> ir.Attr:
        kind, reference = _KINDS[proto.type], proto.ref_attr_name or None
        value = None if reference else self._values[kind](proto)
        return ir.Attr(proto.name, kind, value, reference, doc_string=proto.doc_string or None)

    def _strings(self, proto: onnx.AttributeProto) -> list[str | bytes]:
        items = [_text(item) for item in proto.strings]
        if any(isinstance(item, bytes) for item in items):
            self.disguised.add("lists of strings that are not UTF-8")
        return items

    def _sparse(self, proto: onnx.AttributeProto) -> bytes:
        """Bytes can be compared and hashed like any other attribute's value."""
        self.disguised.add("sparse tensors")
        content = onnx.AttributeProto(sparse_tensors=proto.sparse_tensors)
        if proto.HasField("sparse_tensor"):
            content.sparse_tensor.CopyFrom(proto.sparse_tensor)
        return content.SerializeToString()

    def _declare(self, infos: Iterable[onnx.ValueInfoProto], scope: Scope) -> None:
        for info in infos:
            if (value := scope.get(info.name)) is not None:
                value.type, value.shape = self._type(info.type)
                value.doc_string = info.doc_string or None
                if info.metadata_props:
                    value.metadata_props.update(_entries(info.metadata_props))

    def _type(self, proto: onnx.TypeProto) -> tuple[ir.TypeProtocol | None, ir.Shape | None]:
        key = proto.SerializeToString()
        if known := self._shapes.get(key):
            return ir.TensorType(known[0]), known[1]
        if not key:
            return None, None
        if not _is_native(proto):
            self.disguised.add("maps or incomplete types")
            return ForeignType(proto), None
        kind = ir.serde.deserialize_type_proto_for_type(proto)
        shape = ir.serde.deserialize_type_proto_for_shape(proto)
        if type(kind) is ir.TensorType and kind.denotation is None:
            # Types are mutable, but these shapes are frozen and can be shared.
            self._shapes[key] = kind.dtype, shape
        return kind, shape


def _is_native(proto: onnx.TypeProto) -> bool:
    match kind := proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type":
            inner = getattr(proto, kind)
            return inner.HasField("elem_type") and inner.elem_type in (0, *tensors.DTYPES)
        case "sequence_type" | "optional_type":
            return _is_native(getattr(proto, kind).elem_type)
    return kind == "opaque_type"


def _assemble(
    proto: protos.Body,
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    nodes: Sequence[ir.Node],
    initializers: Sequence[ir.Value],
) -> ir.Graph:
    graph = ir.Graph(
        inputs,
        outputs,
        nodes=nodes,
        initializers=initializers,
        name=proto.name,
        doc_string=proto.doc_string or None,
        metadata_props=_entries(proto.metadata_props),
    )
    graph.meta[ORIGIN] = proto
    return graph


def _entries(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str]:
    return {entry.key: entry.value for entry in entries}


def _text(data: bytes) -> str | bytes:
    """Custom operators keep binary data in string attributes."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
