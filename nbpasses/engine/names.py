"""Names for what a run adds, and the last check that no two things share one."""

from collections import Counter

import onnx_ir as ir

from nbpasses.engine.context import Pins, named_parts
from nbpasses.facts.graphs import bodies, subgraphs


class Names:
    """Hands out names that nothing in the model has had."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._taken: set[str | None] = set()
        self._counts: Counter[str] = Counter()

    def remember_existing(self) -> None:
        """Call before the first edit: a name that has gone must not come to mean something else."""
        if not self._taken:
            self._taken = {part.name for part in named_parts(self._model)}

    def fresh(self, stem: str) -> str:
        name = stem = stem[-120:]
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def separate(self, pins: Pins) -> None:
        """Rename what edits have brought into one scope with a namesake, or hidden behind one."""
        for graph in bodies(self._model):
            self._separate(graph, set(), pins)

    def _separate(self, graph: ir.Graph, outer: set[str], pins: Pins) -> None:
        made = [value for node in graph for value in node.outputs]
        values = [*graph.inputs, *graph.outputs, *graph.initializers.values(), *made]
        if pins:
            values.sort(key=lambda v: not (v.is_graph_input() or v.is_graph_output() or v in pins))
        own = []
        for value in dict.fromkeys(values):
            if value.name and value.graph is graph:
                if value.name in outer:
                    value.name = self.fresh(value.name)
                outer.add(value.name)
                own.append(value.name)
        node_names = set()
        for node in graph:
            if node.name and node.name in node_names:
                node.name = self.fresh(node.name)
            node_names.add(node.name)
            for subgraph in subgraphs(node):
                self._separate(subgraph, outer, pins)
        outer.difference_update(own)
