"""Freeze what a node or a value is now, for the record."""

import onnx_ir as ir

from nbpasses.engine.record import NodeSketch, ValueSketch
from nbpasses.facts import Facts
from nbpasses.facts.graphs import node_name, op_name

_WIDEST_READER = 16


class Sketcher:
    """With `infer=False` it shows only the facts that are at hand, and costs no inference."""

    def __init__(self, facts: Facts, *, infer: bool = True) -> None:
        self._facts = facts
        self._fact_of = facts.of if infer else facts.peek
        self._scopes: dict[ir.Graph | None, str] = {facts.model.graph: "main", None: "main"}

    def value(self, value: ir.Value) -> ValueSketch:
        fact, name, is_output = self._fact_of(value), value.name or "", value.is_graph_output()
        # Most values appear in several patches, which can share one sketch.
        last = None if fact is None else fact.sketch
        if (
            last is not None
            and fact
            and (last.name, last.shape, last.is_output) == (name, fact.shape, is_output)
        ):
            return last
        maker = value.producer()
        source = maker.op_type if maker else "initializer" if value.is_initializer() else "input"
        if fact is None:
            return ValueSketch(name, None, None, None, source, is_output)
        fact.sketch = ValueSketch(name, fact.dtype, fact.shape, fact.tensor, source, is_output)
        return fact.sketch

    def node(self, node: ir.Node, reading: ir.Value | None = None) -> NodeSketch:
        """A node; of a very wide one that is only context, just the input it is `reading`."""
        sketch, inputs = self.value, node.inputs
        if reading is not None and len(inputs) > _WIDEST_READER:
            inputs = [reading]
        return NodeSketch(
            node_name(node),
            op_name(node),
            tuple(node.attributes.data.values()),
            tuple([None if value is None else sketch(value) for value in inputs]),
            tuple(map(sketch, node.outputs)),
            self.scope(node.graph),
        )

    def scope(self, graph: ir.Graph | None) -> str:
        if graph not in self._scopes:
            assert graph is not None
            layout = self._facts.layout
            owner = layout.owner.get(graph)
            if owner is None:
                self._scopes[graph] = function_name(layout.function_of[graph])
            else:
                attrs = owner.attributes.values()
                slot = next((attr.name for attr in attrs if attr.value is graph), graph.name)
                self._scopes[graph] = f"{self.scope(owner.graph)}/{node_name(owner)}.{slot}"
        return self._scopes[graph]


def function_name(function: ir.Function) -> str:
    return "::".join(filter(None, function.identifier()))
