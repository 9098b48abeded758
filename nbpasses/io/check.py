"""The one walk that checks a skeleton, sorts its nodes and takes in its tensors."""

import graphlib
import heapq
from collections.abc import Iterable
from dataclasses import dataclass

import onnx

from nbpasses.errors import ModelError
from nbpasses.io import protos, utf8
from nbpasses.io.blobs import Blob
from nbpasses.io.external import Folder
from nbpasses.io.intake import Intake
from nbpasses.io.limits import MAX_CALL_DEPTH, MAX_NESTING, TOO_DEEP

Operator = tuple[str, str, str]  # domain, name, overload


@dataclass(frozen=True)
class Survey:
    """What the check learned on its way."""

    node_count: int
    reserved: frozenset[str]
    mutable: frozenset[str]
    external: bool


def check(model: onnx.ModelProto, weights: dict[str, Blob], folder: Folder | None) -> Survey:
    """Refuse a broken model. Edits `model` and `weights`; `folder` holds its external data."""
    if not model.HasField("graph"):
        raise ModelError("The model has no graph.")
    if model.ir_version > onnx.IR_VERSION:
        _check_known_fields(model)
    utf8.repair(model, protos.serialized(model))
    intake = Intake(weights, folder)
    checker = _Checker(model, intake)
    checker.root(model.graph, "the graph")
    if checker.standard and "" not in protos.opsets(model.opset_import):
        raise ModelError("The model uses standard operators but imports no opset for them.")
    calls = {}
    for function in model.functions:
        if (key := _operator(function)) in calls:
            raise ModelError(f"The function {function.name!r} is defined twice.")
        calls[key] = checker.root(function, f"the function {function.name!r}")
    _check_calls(calls)
    mutable = checker.training(model)
    return Survey(
        checker.node_count, frozenset(checker.reserved | mutable), mutable, intake.external
    )


def _operator(function: onnx.FunctionProto) -> Operator:
    return protos.canonical(function.domain), function.name, function.overload


def _check_known_fields(model: onnx.ModelProto) -> None:
    known = protos.copy_of(model)
    known.DiscardUnknownFields()
    if known.ByteSize() != model.ByteSize():
        raise ModelError(
            f"The model uses parts of IR version {model.ir_version} "
            f"that onnx {onnx.__version__} does not know; upgrade onnx."
        )


def _check_calls(calls: dict[Operator, list[Operator]]) -> None:
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        name = error.args[1][0][1]
        raise ModelError(f"The function {name!r} is recursive, which ONNX forbids.") from None
    depth: dict[Operator, int] = {}
    for function in order:
        depth[function] = 1 + max((depth[callee] for callee in calls[function]), default=0)
        if depth[function] > MAX_CALL_DEPTH:
            raise ModelError(
                f"The model nests function calls deeper than the limit of {MAX_CALL_DEPTH} levels."
            )


def _describe(node: onnx.NodeProto) -> str:
    return f"the {node.op_type!r} node {node.name or next(iter(node.output), '')!r}"


def _define(names: Iterable[str], defined: set[str]) -> None:
    for name in names:
        if not name:
            raise ModelError("The model has an input or an initializer without a name.")
        if name in defined:
            raise _twice(name)
        defined.add(name)


def _twice(name: str) -> ModelError:
    return ModelError(f"The value {name!r} is defined twice.")


class _Checker:
    def __init__(self, model: onnx.ModelProto, intake: Intake) -> None:
        self.node_count = 0
        self.reserved: set[str] = set()
        self.standard = False
        self._intake = intake
        self._functions = {_operator(function) for function in model.functions}
        self._calls: dict[Operator, None] = {}

    def root(self, body: protos.Body, what: str) -> list[Operator]:
        """Check the main graph or a function, and list the functions that it calls."""
        self._calls = {}
        free = self._body(body, [])
        if isinstance(body, onnx.FunctionProto):
            for attribute in body.attribute_proto:
                free |= self._holder(attribute, [])
        for name, node in free.items():
            raise ModelError(
                f"The value {name!r}, which {_describe(node)} uses, is not defined in {what}."
            )
        return list(self._calls)

    def _body(self, body: protos.Body, outer: list[set[str]]) -> dict[str, onnx.NodeProto]:
        """The names that the body takes from outer scopes, each with a node that uses it."""
        if len(outer) > MAX_NESTING:
            raise ModelError(TOO_DEEP)
        defined: set[str] = set()
        if isinstance(body, onnx.GraphProto):
            self._given(body, defined)
            outputs = [info.name for info in body.output]
        else:
            _define(body.input, defined)
            outputs = body.output[:]
        scopes = [*outer, defined]
        unseen: dict[str, onnx.NodeProto] = {}
        captures: dict[int, Iterable[str]] = {}
        for index, node in enumerate(body.node):
            inputs = node.input[:]
            if (attributes := node.attribute) and (
                captured := self._attributes(node, attributes[:], scopes)
            ):
                captures[index] = captured
                inputs.extend(captured)
            for name in inputs:
                if name not in defined and name:
                    unseen.setdefault(name, node)
            for name in node.output[:]:
                if name in defined or (outer and any(name in scope for scope in outer)):
                    raise _twice(name)
                if name:
                    defined.add(name)
            self._note(node)
        for name in outputs:
            if name not in defined:
                raise ModelError(f"The output {name!r} of {body.name!r} is not defined in it.")
        free = {name: node for name, node in unseen.items() if name not in defined}
        if len(free) < len(unseen):
            _sort(body, captures)
        return free

    def _given(self, graph: onnx.GraphProto, defined: set[str]) -> None:
        """Define a graph's inputs and initializers."""
        _define((info.name for info in graph.input), defined)
        initializers: set[str] = set()
        _define((tensor.name for tensor in graph.initializer), initializers)
        _define((sparse.values.name for sparse in graph.sparse_initializer), initializers)
        defined |= initializers
        self._intake.take(graph.initializer)
        self._intake.take_whole(protos.parts(graph.sparse_initializer))
        for annotation in graph.quantization_annotation:
            self.reserved.add(annotation.tensor_name)
            self.reserved.update(entry.value for entry in annotation.quant_parameter_tensor_names)

    def _note(self, node: onnx.NodeProto) -> None:
        domain, op_type = node.domain, node.op_type
        standard = not domain or domain == "ai.onnx"
        self.standard |= standard
        self.node_count += not (standard and op_type == "Constant")
        if self._functions:
            operator = protos.canonical(domain), op_type, node.overload
            if operator in self._functions:
                self._calls[operator] = None

    def _attributes(
        self, node: onnx.NodeProto, attributes: list[onnx.AttributeProto], scopes: list[set[str]]
    ) -> dict[str, onnx.NodeProto]:
        captured: dict[str, onnx.NodeProto] = {}
        for attribute in attributes:
            kind = attribute.type
            if kind in protos.HOLDERS:
                captured |= self._holder(attribute, scopes)
            elif not kind and not attribute.ref_attr_name:
                raise ModelError(
                    f"The attribute {attribute.name!r} of {_describe(node)} has no known type."
                )
        if len(attributes) > 1 and len({item.name for item in attributes}) < len(attributes):
            raise ModelError(f"An attribute of {_describe(node)} is given twice.")
        return captured

    def _holder(
        self, attribute: onnx.AttributeProto, scopes: list[set[str]]
    ) -> dict[str, onnx.NodeProto]:
        captured: dict[str, onnx.NodeProto] = {}
        if tensors := protos.tensors_in(attribute):
            self._intake.take(tensors)
            return captured
        self._intake.take_whole(protos.parts(protos.sparse_in(attribute)))
        for graph in protos.graphs_in(attribute):
            captured |= self._body(graph, scopes)
        return captured

    def training(self, model: onnx.ModelProto) -> frozenset[str]:
        """Reserve every name that training mentions, and return those that it assigns to."""
        graphs = protos.training_graphs(model)
        self._intake.take_whole(protos.tensors(graphs, sparse=True))
        for graph in protos.bodies(graphs):
            assert isinstance(graph, onnx.GraphProto)
            named = (*graph.input, *graph.output, *graph.initializer)
            self.reserved.update(item.name for item in named)
            for node in graph.node:
                self.reserved.update(node.input, node.output)
                if (protos.canonical(node.domain), node.op_type, node.overload) in self._functions:
                    raise ModelError(
                        f"The model's training graph calls the local function {node.op_type!r}, "
                        "which is not supported."
                    )
        self.reserved.update(
            entry.value for info in model.training_info for entry in info.update_binding
        )
        self.reserved.discard("")
        return frozenset(
            entry.key
            for info in model.training_info
            for entry in (*info.initialization_binding, *info.update_binding)
        )


def _sort(body: protos.Body, captures: dict[int, Iterable[str]]) -> None:
    """Put each node after those that it needs, and otherwise keep their order."""
    nodes = body.node[:]
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for index, node in enumerate(nodes):
        names = (*node.input, *captures.get(index, ()))
        sorter.add(index, *(producers[name] for name in names if name in producers))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        node = nodes[error.args[1][0]]
        raise ModelError(f"The graph has a cycle through {_describe(node)}.") from None
    ready: list[int] = []
    rank: dict[int, int] = {}
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        rank[id(nodes[index])] = len(rank)
    body.node.sort(key=lambda node: rank[id(node)])
