"""Where each node stands: in which scope, in what order, and who calls each function."""

import math
from collections import defaultdict

import onnx_ir as ir

from nbpasses.facts import operators
from nbpasses.facts.graphs import subgraphs


class Layout:
    """One walk over a model, which the editor keeps true as it adds nodes.

    The walk also sets `node.version` to the opset on each well-formed standard node whose
    attributes are all known. Rules see no other node as a standard operator.
    """

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.nodes: list[ir.Node] = []  # each before the nodes of its subgraphs
        self.graphs: list[ir.Graph] = []
        self.subgraphs: dict[ir.Node, list[ir.Graph]] = {}  # of the nodes that have any
        self.owner: dict[ir.Graph, ir.Node] = {}
        self.function_of: dict[ir.Graph, ir.Function] = {}  # of a body and the graphs inside it
        self.opsets: dict[ir.Graph, dict[str, int]] = {}
        self.position: dict[ir.Node, tuple[float, ...]] = {}
        self._calls: dict[ir.Function, dict[ir.Node, None]] = defaultdict(dict)
        self._inserted = 0
        self._enter(model.graph, model.opset_imports, None)
        for function in model.functions.values():
            self._enter(function.graph, function.opset_imports, function)

    def _enter(self, graph: ir.Graph, opsets: dict[str, int], function: ir.Function | None) -> None:
        self.graphs.append(graph)
        self.opsets[graph] = opsets
        if function is not None:
            self.function_of[graph] = function
        opset, nodes, position = opsets.get("", 0), self.nodes, self.position
        has_functions = bool(self.model.functions)
        for node in graph:
            position[node] = (len(nodes), math.inf)
            nodes.append(node)
            if has_functions and (callee := self.callee(node)) is not None:
                self._calls[callee][node] = None
            elif node.version is None and not node.domain and not operators.defect(node, opset):
                if function is None or not operators.takes_caller_attributes(node):
                    node.version = opset
            for subgraph in self._adopt(node):
                self._enter(subgraph, opsets, function)

    def callee(self, node: ir.Node) -> ir.Function | None:
        """The local function that a node calls. A standard operator wins over one of its name."""
        function = self.model.functions.get(node.op_identifier())
        if function is None or node.graph is None:
            return None
        opset = self.opsets[node.graph].get(node.domain, 0)
        return None if operators.signature(node.op_type, opset, node.domain) else function

    def callers(self, function: ir.Function) -> list[ir.Node]:
        return [node for node in self._calls[function] if node.graph is not None]

    def is_attached(self, subgraph: ir.Graph) -> bool:
        """Whether the node that holds a subgraph is still in the model."""
        return self.owner[subgraph].graph is not None

    def place(self, node: ir.Node, before: ir.Node) -> None:
        """Note a node that was just inserted before another."""
        self._inserted += 1
        self.position[node] = (*self.position[before][:-1], self._inserted, math.inf)
        if (callee := self.callee(node)) is not None:
            self._calls[callee][node] = None
        self._adopt(node)

    def _adopt(self, node: ir.Node) -> list[ir.Graph]:
        if found := subgraphs(node):
            self.subgraphs[node] = found
            self.owner.update(dict.fromkeys(found, node))
        return found

    def place_after(self, nodes: list[ir.Node], earlier: ir.Node) -> None:
        """Note that these nodes have moved to stand right after another."""
        self._inserted += 1
        for index, node in enumerate(nodes):
            self.position[node] = (*self.position[earlier], -self._inserted, index, math.inf)

    def visible(self, value: ir.Value, node: ir.Node) -> bool:
        """Whether the node could read the value: it is in scope there, and made earlier."""
        graph = value.graph
        while node.graph is not graph:
            owner = None if node.graph is None else self.owner.get(node.graph)
            if owner is None:
                return False
            node = owner
        source = value.producer()
        return graph is not None and (source is None or self.position[source] < self.position[node])
