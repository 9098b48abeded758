"""A model on disk that onnxruntime can open, with the look-ups that verification needs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx import TensorProto

from nbpasses.facts.operators import RANDOM
from nbpasses.io import Snapshot, protos

FLOATS = frozenset({TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE})
# The element types that pass between numpy and onnxruntime: float to uint64.
NUMPY_TYPES = frozenset(range(TensorProto.FLOAT, TensorProto.UINT64 + 1))
SHAPE_OPS = frozenset({"Shape", "Size"})
_STAGED = "model.onnx"


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for attribute in node.attribute for graph in protos.graphs_in(attribute)]


def walk(*bodies: protos.Body) -> Iterator[onnx.NodeProto]:
    """Every node at any depth, each after the nodes of its subgraphs."""
    for body in bodies:
        for node in body.node:
            yield from walk(*subgraphs(node))
            yield node


def graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """A graph and all the graphs inside it."""
    return [graph, *(inner for node in walk(graph) for inner in subgraphs(node))]


def reads(node: onnx.NodeProto) -> list[str]:
    """The inputs of a node, and the outer values that its subgraphs capture."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {"", *(value.name for value in (*graph.input, *graph.initializer))}
        for inner in graph.node:
            names += [name for name in reads(inner) if name not in local]
            local.update(inner.output)
        names += [value.name for value in graph.output if value.name not in local]
    return names


def constant(node: onnx.NodeProto) -> TensorProto | None:
    """What a Constant node holds."""
    if node.op_type != "Constant" or not node.attribute or node.attribute[0].ref_attr_name:
        return None
    (attribute,) = node.attribute
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.name in ("value", "sparse_value"):
        return value if attribute.name == "value" else None
    kinds = {"float": TensorProto.FLOAT, "int": TensorProto.INT64, "string": TensorProto.STRING}
    kind = kinds[attribute.name.removeprefix("value_").removesuffix("s")]
    dims, items = ([len(value)], value) if isinstance(value, list) else ([], [value])
    return onnx.helper.make_tensor("", kind, dims, items)


def is_random(node: onnx.NodeProto) -> bool:
    return node.op_type in RANDOM or (node.op_type == "Dropout" and len(node.input) > 2)


class Model:
    """A model whose large tensors lie in `folder`. Edit `proto` only before the first look-up."""

    def __init__(self, proto: onnx.ModelProto, folder: Path) -> None:
        self.proto, self.folder = proto, folder

    @classmethod
    def stage(cls, snapshot: Snapshot, folder: Path) -> Model:
        """Write the weights once. Every variant of the graph then maps the same file."""
        path = snapshot.save(folder / _STAGED, external_data=True)
        return cls(onnx.load(path, load_external_data=False), folder)

    @property
    def staged(self) -> Path:
        """The file of the model that this is a variant of."""
        return self.folder / _STAGED

    def copy(self) -> Model:
        return Model(protos.copy_of(self.proto), self.folder)

    def write(self) -> Path:
        """Put the graph beside its weights, in place of the last one that was written."""
        path = self.folder / "variant.onnx"
        path.write_bytes(self.proto.SerializeToString())
        return path

    def all_nodes(self) -> Iterator[onnx.NodeProto]:
        return walk(*protos.roots(self.proto))

    def tensor(self, proto: TensorProto) -> ir.TensorProtocol:
        return ir.serde.deserialize_tensor(proto, self.folder)

    @functools.cached_property
    def inputs(self) -> dict[str, onnx.TypeProto]:
        """What a caller may feed. Before IR version 4 that was no initializer."""
        graph = self.proto.graph
        fixed = {t.name for t in graph.initializer} if self.proto.ir_version < 4 else set()
        return {value.name: value.type for value in graph.input if value.name not in fixed}

    @functools.cached_property
    def outputs(self) -> list[str]:
        return [value.name for value in self.proto.graph.output]

    @functools.cached_property
    def defaults(self) -> dict[str, TensorProto]:
        return {t.name: t for t in self.proto.graph.initializer if t.name in self.inputs}

    @functools.cached_property
    def constants(self) -> dict[str, TensorProto]:
        found = {t.name: t for t in self.proto.graph.initializer if t.name not in self.inputs}
        held = ((node, constant(node)) for node in self.nodes)
        return found | {node.output[0]: tensor for node, tensor in held if tensor is not None}

    @functools.cached_property
    def nodes(self) -> list[onnx.NodeProto]:
        return list(self.proto.graph.node)

    @functools.cached_property
    def reads(self) -> list[list[str]]:
        return [reads(node) for node in self.nodes]

    @functools.cached_property
    def producers(self) -> dict[str, int]:
        return {name: at for at, node in enumerate(self.nodes) for name in node.output if name}

    @functools.cached_property
    def needed(self) -> set[str]:
        """The outputs, and the values that they depend on."""
        return self.upstream(self.outputs, set())[1].union(self.outputs)

    @functools.cached_property
    def types(self) -> dict[str, onnx.TypeProto]:
        """The types of values at any depth, as far as onnx can tell."""
        graph = self.proto.graph
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            graph = onnx.shape_inference.infer_shapes(self.proto).graph
        found = {}
        for inner in reversed(graphs(graph)):
            for t in inner.initializer:
                found[t.name] = onnx.helper.make_tensor_type_proto(t.data_type, t.dims)
            values = (*inner.value_info, *inner.output, *inner.input)
            found |= {value.name: value.type for value in values if value.HasField("type")}
        return found

    def dtype(self, name: str) -> int:
        """The element type of a tensor, or 0 for anything else and for the unknown."""
        return self.types[name].tensor_type.elem_type if name in self.types else 0

    @functools.cached_property
    def computed(self) -> set[str]:
        """The values that depend on an input or on chance."""
        return self._reached(frozenset())

    @functools.cached_property
    def varying(self) -> set[str]:
        """The values that depend on more than the shapes of the inputs."""
        return self._reached(SHAPE_OPS)

    def _reached(self, barriers: frozenset[str]) -> set[str]:
        found = set(self.inputs)
        for node, names in zip(self.nodes, self.reads, strict=True):
            if is_random(node) or (node.op_type not in barriers and not found.isdisjoint(names)):
                found.update(node.output)
        return found

    @functools.cached_property
    def is_small(self) -> bool:
        """Whether it is likely to run so fast that many more trials cost nothing."""
        stored = sum(path.stat().st_size for path in self.folder.glob("model.*"))
        return stored < 8 * 2**20 and sum(1 for _ in self.all_nodes()) < 1000

    @functools.cached_property
    def draws(self) -> bool:
        return any(map(is_random, self.all_nodes()))

    @functools.cached_property
    def has_float16(self) -> bool:
        inner = (t for function in self.proto.functions for t in walk(function))
        casts = (a.i for node in inner for a in node.attribute if a.name == "to")
        return TensorProto.FLOAT16 in {*map(self.dtype, self.types), *casts}

    def upstream(self, targets: Iterable[str], known: set[str]) -> tuple[list[int], set[str]]:
        """The nodes that compute `targets` from `known` values, and every name that they read."""
        found = {self.producers[name] for name in targets if name in self.producers}
        stack, read = list(found), set()
        while stack:
            for name in self.reads[stack.pop()]:
                read.add(name)
                at = self.producers.get(name)
                if name not in known and at is not None and at not in found:
                    found.add(at)
                    stack.append(at)
        return sorted(found), read

    def cut(self, targets: Sequence[str], known: set[str]) -> Model:
        """The part that computes `targets`, in which every reader of a `known` value is fed it."""
        positions, read = self.upstream(targets, known)
        fed = {name for name in read & known if name in self.producers}
        read.update(targets)
        part = self.copy()
        part.proto.ir_version = max(part.proto.ir_version, 4)
        graph, whole = part.proto.graph, self.proto.graph
        for field in ("node", "input", "output", "initializer", "value_info"):
            graph.ClearField(field)
        graph.node.extend(self.nodes[at] for at in positions)
        graph.initializer.extend(t for t in whole.initializer if t.name in read)
        graph.input.extend(v for v in whole.input if v.name in read and v.name in self.inputs)
        graph.input.extend(self._shapeless(name) for name in sorted(fed))
        own = {name: f"{name}/nbpasses.own" for name in fed}
        for node in graph.node:
            for at, name in enumerate(node.output):
                node.output[at] = own.get(name, name)
                if self.dtype(name):
                    graph.value_info.append(self._shapeless(name))
                    graph.value_info[-1].name = node.output[at]
        graph.output.extend(onnx.ValueInfoProto(name=own.get(name, name)) for name in targets)
        return part

    def _shapeless(self, name: str) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(name, self.dtype(name), None)

    def returning(self, names: Iterable[str]) -> Model:
        """The same model with other outputs."""
        declared = {value.name: value for value in self.proto.graph.output}
        other = self.copy()
        del other.proto.graph.output[:]
        other.proto.graph.output.extend(
            declared.get(name, onnx.ValueInfoProto(name=name)) for name in names
        )
        return other
