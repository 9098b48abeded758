"""From an onnx-ir model to a skeleton. The model is only read, and its lazy tensors stay lazy."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
import onnx_ir as ir

from nbpasses.errors import ModelError
from nbpasses.io import protos, tensors
from nbpasses.io.blobs import Blob
from nbpasses.io.disguises import LONG_DOMAIN, ORIGIN, QUANTIZATION, SPARSE, ForeignType
from nbpasses.io.external import Folder
from nbpasses.io.limits import MAX_NESTING, TOO_DEEP

Kind = ir.AttributeType


class Writer:
    """Writes one model, which was read from the skeleton `origin`, with some values `renamed`.

    Unless it is `annotated`, no time is spent on looking for quantization annotations.
    """

    def __init__(
        self, origin: onnx.ModelProto, renamed: Mapping[ir.Value, str], *, annotated: bool = True
    ) -> None:
        self.weights: dict[str, Blob] = {}
        self.node_count = 0
        self.external = False
        self._origin = origin
        self._renamed = renamed
        self._annotated = annotated
        self._long_domain = any(entry.domain == "ai.onnx" for entry in self._origin.opset_import)
        self._depth = 0
        self._folders: dict[str, Folder] = {}
        self._types: dict[tuple[ir.DataType, int], onnx.TypeProto] = {}

    def model(self, model: ir.Model) -> onnx.ModelProto:
        proto = onnx.ModelProto(
            ir_version=model.ir_version or None,
            producer_name=model.producer_name or None,
            producer_version=model.producer_version or None,
            domain=model.domain or None,
            model_version=model.model_version or None,
            training_info=self._origin.training_info,
            configuration=map(ir.serde.serialize_model_configuration, model.device_configurations),
        )
        _notes(proto, model)
        imports = dict(model.opset_imports)
        if proto.training_info:
            imports = protos.opsets(self._origin.opset_import) | imports
        _opsets(proto, imports, self._origin.opset_import)
        self._graph(proto.graph, model.graph)
        for function in model.functions.values():
            self._function(proto.functions.add(), function)
        # Before IR version 10, the types inside functions are listed in the main graph.
        if proto.functions and proto.ir_version < 10:
            owners = {f"{function.domain}::{function.name}" for function in proto.functions}
            proto.graph.value_info.extend(
                info
                for info in self._origin.graph.value_info
                if info.name.partition("/")[0] in owners
            )
        return proto

    def _graph(self, proto: onnx.GraphProto, graph: ir.Graph) -> None:
        if self._depth > MAX_NESTING:
            raise ModelError(TOO_DEEP)
        proto.SetInParent()
        if graph.name:
            proto.name = graph.name
        _notes(proto, graph)
        origin = graph.meta.get(ORIGIN)
        if not isinstance(origin, onnx.GraphProto):
            origin = onnx.GraphProto()
        declared = {info.name: info for info in origin.value_info}
        for value in graph.inputs:
            self._info(proto.input.add(), value)
        for value in graph.outputs:
            self._info(proto.output.add(), value)
        inner = []
        for name, value in graph.initializers.items():
            self._initializer(proto, self._name(value), value)
            # An initializer's type is in the tensor, and needs no entry of its own.
            if name in declared or value.doc_string or value.metadata_props:
                inner.append(value)
        self._depth += 1
        inner += self._nodes(proto, graph)
        self._depth -= 1
        interface = {*graph.inputs, *graph.outputs}
        self._infos(proto, (value for value in inner if value not in interface))
        _keep_second_declarations(proto, origin, declared)
        if self._annotated:
            values = dict.fromkeys((*graph.inputs, *graph.initializers.values(), *inner))
            for value in values:
                if parameters := value.meta.get(QUANTIZATION):
                    annotation = proto.quantization_annotation.add(tensor_name=self._name(value))
                    _entries(annotation.quant_parameter_tensor_names, parameters)

    def _initializer(self, proto: onnx.GraphProto, name: str, value: ir.Value) -> None:
        if value.const_value is not None:
            self._tensor(proto.initializer.add(), value.const_value, name)
        elif SPARSE in value.meta:
            proto.sparse_initializer.append(value.meta[SPARSE])
            proto.sparse_initializer[-1].values.name = name
        else:
            raise ModelError(f"The initializer {name!r} has no value.")

    def _function(self, proto: onnx.FunctionProto, function: ir.Function) -> None:
        proto.name, proto.domain = function.name, function.domain
        if function.overload:
            proto.overload = function.overload
        _notes(proto, function)
        origin = function.graph.meta.get(ORIGIN)
        _opsets(proto, function.opset_imports, getattr(origin, "opset_import", ()))
        proto.input.extend(map(self._name, function.inputs))
        proto.output.extend(map(self._name, function.outputs))
        for attribute in function.attributes.values():
            if attribute.value is None:
                proto.attribute.append(attribute.name)
            else:
                self._attribute(proto.attribute_proto, attribute)
        self._depth += 1
        self._infos(proto, [*function.inputs, *self._nodes(proto, function)])
        self._depth -= 1

    def _nodes(self, body: protos.Body, nodes: Iterable[ir.Node]) -> list[ir.Value]:
        """Write the nodes, and return their outputs."""
        produced: list[ir.Value] = []
        add = body.node.add
        for node in nodes:
            outputs, domain, op_type = node.outputs, node.domain, node.op_type
            produced += outputs
            proto = add(
                op_type=op_type,
                input=list(map(self._name, node.inputs)),
                output=list(map(self._name, outputs)),
            )
            if name := node.name:
                proto.name = name
            if domain:
                proto.domain = domain
            elif self._long_domain and LONG_DOMAIN in node.meta:
                proto.domain = "ai.onnx"
            if node.overload:
                proto.overload = node.overload
            _notes(proto, node)
            attributes = node.attributes
            for name in attributes:
                self._attribute(proto.attribute, attributes[name])
            for configuration in node.device_configurations:
                proto.device_configurations.append(
                    ir.serde.serialize_node_device_configuration(configuration)
                )
            self.node_count += bool(domain) or op_type != "Constant"
        return produced

    def _name(self, value: ir.Value | None) -> str:
        return "" if value is None else self._renamed.get(value) or value.name or ""

    def _attribute(self, container: Any, attribute: ir.Attr) -> None:
        kind, value = attribute.type, attribute.value
        proto = container.add(name=attribute.name, type=int(kind))
        if attribute.doc_string:
            proto.doc_string = attribute.doc_string
        if attribute.ref_attr_name:
            proto.ref_attr_name = attribute.ref_attr_name
            return
        match kind:
            case Kind.INT:
                proto.i = value
            case Kind.INTS:
                proto.ints.extend(value)
            case Kind.TENSOR:
                self._tensor(proto.t, value, value.name)
            case Kind.FLOAT:
                proto.f = value
            case Kind.FLOATS:
                proto.floats.extend(value)
            case Kind.STRING:
                proto.s = _bytes(value)
            case Kind.STRINGS:
                proto.strings.extend(map(_bytes, value))
            case Kind.GRAPH:
                self._graph(proto.g, value)
            case Kind.GRAPHS:
                for graph in value:
                    self._graph(proto.graphs.add(), graph)
            case Kind.TENSORS:
                for tensor in value:
                    self._tensor(proto.tensors.add(), tensor, tensor.name)
            case Kind.TYPE_PROTO:
                self._type(proto.tp, value.type, value.shape)
            case Kind.TYPE_PROTOS:
                for item in value:
                    self._type(proto.type_protos.add(), item.type, item.shape)
            case Kind.SPARSE_TENSOR | Kind.SPARSE_TENSORS:
                proto.MergeFromString(value)

    def _tensor(self, proto: onnx.TensorProto, tensor: ir.TensorProtocol, name: str | None) -> None:
        if tensor.dtype == tensors.STRING:
            proto.string_data.extend(tensors.string_items(tensor))
        elif type(blob := self._blob(tensor)) is tensors.Inline:
            # Its own encoding may be smaller than raw data.
            proto.CopyFrom(blob.proto)
            if blob.proto.dims[:] == list(tensors.dims_of(tensor)) and not _has_notes(
                tensor, proto
            ):
                if proto.name != (name or ""):
                    proto.name = name or ""
                return
            for field in ("dims", "name", "doc_string", "metadata_props"):
                proto.ClearField(field)
        elif blob.nbytes < tensors.LARGE:
            proto.raw_data = bytes(blob.read())
        else:
            tensors.make_stub(proto, blob, self.weights)
        proto.data_type = int(tensor.dtype)
        proto.dims.extend(tensors.dims_of(tensor))
        if name:
            proto.name = name
        _notes(proto, tensor)

    def _blob(self, tensor: ir.TensorProtocol) -> Blob:
        if type(tensor) is tensors.Tensor:
            return tensor.blob
        if isinstance(tensor, ir.ExternalTensor):
            if not tensor.valid():
                raise ModelError(f"The file of the tensor {tensor.name!r} has been overwritten.")
            if (base := os.fspath(tensor.base_dir)) not in self._folders:
                self._folders[base] = Folder(base)
            self.external = True
            location, offset = os.fspath(tensor.location), tensor.offset or 0
            return self._folders[base].find(tensor.name, location, offset, tensor.nbytes)
        if isinstance(tensor, ir.serde.TensorProtoTensor) and not tensor.raw.HasField("raw_data"):
            return tensors.Inline(tensor.raw, tensor.nbytes)
        return tensors.blob_of(tensor)

    def _infos(self, body: protos.Body, values: Iterable[ir.Value]) -> None:
        for value in values:
            if (value.type is not None or value.doc_string or value.metadata_props) and value.name:
                self._info(body.value_info.add(), value)

    def _info(self, proto: onnx.ValueInfoProto, value: ir.Value) -> None:
        proto.name = self._name(value)
        self._type(proto.type, value.type, value.shape)
        _notes(proto, value)

    def _type(
        self, proto: onnx.TypeProto, kind: ir.TypeProtocol | None, shape: ir.Shape | None
    ) -> None:
        if kind is None:
            return
        if type(kind) is ForeignType:
            proto.CopyFrom(kind.proto)
            return
        if type(kind) is ir.TensorType and kind.denotation is None:
            # Values of the same declared shape share one object.
            known = self._types.setdefault((kind.dtype, id(shape)), proto)
            if known is not proto:
                proto.CopyFrom(known)
                return
        ir.serde.serialize_type_into(proto, kind)
        if shape is not None:
            ir.serde.serialize_shape_into(proto, shape)


def _keep_second_declarations(
    proto: onnx.GraphProto, origin: onnx.GraphProto, declared: Mapping[str, onnx.ValueInfoProto]
) -> None:
    """A value has one type, but an input or output can be declared again in other terms.

    Those declarations hold for as long as the one that the value went by is unchanged.
    """
    before = {info.name: info for info in (*origin.output, *origin.input)}
    after = {info.name: info for info in (*proto.output, *proto.input)}
    unchanged = {name: None for name in after if before.get(name) == after[name]}
    proto.value_info.extend(declared[name] for name in unchanged if name in declared)
    for old, new in zip(origin.output, proto.output, strict=False):
        if old.name == new.name and old.name in unchanged:
            new.CopyFrom(old)


def _opsets(
    proto: onnx.ModelProto | onnx.FunctionProto,
    imports: Mapping[str, int],
    origin: Iterable[onnx.OperatorSetIdProto],
) -> None:
    """Write the imports, spelled as they were."""
    before = protos.opsets(origin)
    for entry in origin:
        if (domain := protos.canonical(entry.domain)) in imports:
            proto.opset_import.append(entry)
            if imports[domain] != before[domain]:
                proto.opset_import[-1].version = imports[domain]
    for domain, version in imports.items():
        if domain not in before:
            proto.opset_import.add(domain=domain, version=version)


def _has_notes(first: Any, second: Any) -> bool:
    return bool(
        first.doc_string or first.metadata_props or second.doc_string or second.metadata_props
    )


def _notes(proto: Any, source: Any) -> None:
    if source.doc_string:
        proto.doc_string = source.doc_string
    if source.metadata_props:
        _entries(proto.metadata_props, source.metadata_props)


def _entries(container: Any, entries: Mapping[str, str]) -> None:
    for key, value in entries.items():
        container.add(key=key, value=value)


def _bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text
