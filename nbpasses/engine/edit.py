"""Carry out a forecast on the graph, and sketch what happened."""

from itertools import islice

import onnx_ir as ir

from nbpasses.engine import surgery
from nbpasses.engine.forecast import Forecast
from nbpasses.engine.names import Names
from nbpasses.engine.proposal import Draft, DraftOutput, Prune
from nbpasses.engine.record import NodeSketch, Patch, Rewire
from nbpasses.engine.sketch import Sketcher
from nbpasses.engine.spelling import NewConstant, Source
from nbpasses.facts import operators
from nbpasses.facts.declared import completed
from nbpasses.facts.graphs import node_name, subgraphs, uses
from nbpasses.io.nodes import WorkingNode

_READERS_SHOWN, _VALUES_SHOWN = 2, 4


class Edit:
    """One change being made. Afterwards it holds the patch, and the nodes worth another look."""

    def __init__(self, forecast: Forecast, names: Names, sketcher: Sketcher) -> None:
        self._forecast, self._names, self._sketch = forecast, names, sketcher
        self._facts = forecast.facts
        self.made: dict[Source, ir.Value] = {}
        self.nodes: list[ir.Node] = []  # new or moved, in order
        self.readers: list[ir.Node] = []
        # What replaces a value goes by that value's name; a graph output has the first claim.
        by_claim = sorted(forecast.mapping.items(), key=lambda pair: pair[0].is_graph_output())
        self._heirs = {new: old for old, new in by_claim if old.producer() is not None}
        self._stem = next((old.name for old in forecast.mapping if old.name), "value")
        self._claimed = {draft.heir_of for draft in forecast.drafts}
        self.patch = self._make()

    def _make(self) -> Patch:
        forecast, sketch = self._forecast, self._sketch
        proposal = forecast.proposal
        removed = tuple(
            [sketch.node(node) for node in forecast.dying if node.op_type != "Constant"]
        )
        removed_constants = tuple(map(sketch.value, forecast.dying_constants()))
        pruned = [target for target in forecast.prunes if isinstance(target, ir.Node)]
        before = [*map(sketch.node, pruned)]
        for value, given in proposal.exports.items():
            value.name = self._names.fresh(given[0].name or "value")
        rewired, context = self._sketch_readers()

        for target, _, outputs, _ in forecast.prunes.values():
            if isinstance(target, ir.Graph):
                target.outputs[:] = [v for i, v in enumerate(target.outputs) if i not in outputs]
        for value in forecast.dying_initializers:
            _remove_initializer(value)
        self._add_nodes()
        for old, source in forecast.mapping.items():
            self._replace(old, self.value_of(source))
        for node in forecast.dying:
            surgery.remove(node)
        for prune in forecast.prunes.values():
            _prune(prune)
        if proposal.exports:
            self._export()
        for part in proposal.remove:
            if isinstance(part, ir.Function):
                del self._facts.model.functions[part.identifier()]
            elif isinstance(part, str):
                del self._facts.model.opset_imports[part]

        added = [self.made[draft[0]].producer() for draft in forecast.drafts]
        for node in self.nodes:
            self._facts.infer(node)
            if node.op_type == "Shape" and not node.domain:
                self._declare(node.outputs[0])
        for old, source in forecast.mapping.items():
            if type(source) is ir.Value and old.shape is not None and self._model_resizes():
                self._declare(source)
        self._facts.outdated.update(self.readers)
        self.readers += pruned
        return Patch(
            removed,
            tuple([sketch.node(node) for node in added if node is not None]),
            tuple(zip(before, map(sketch.node, pruned), strict=True)),
            tuple(rewired),
            tuple(context),
            removed_constants,
            tuple([sketch.value(self.made[new]) for new in forecast.constants if new in self.made]),
        )

    def _declare(self, sizes: ir.Value) -> None:
        """Where onnx does not know how long a list of sizes is, its Resize takes it for empty."""
        fact = self._facts.of(sizes)
        if fact.dtype is ir.DataType.INT64 and sizes.shape is None and fact.content is not None:
            if sizes.producer() is not None:
                sizes.type, sizes.shape = ir.TensorType(fact.dtype), ir.Shape(fact.content.shape)

    def _model_resizes(self) -> bool:
        memo = self._facts.memo
        if "resizes" not in memo:
            memo["resizes"] = any(node.op_type == "Resize" for node in self._facts.layout.nodes)
        return memo["resizes"]

    def _sketch_readers(self) -> tuple[list[Rewire], list[NodeSketch]]:
        sketch, dying = self._sketch, self._forecast.dying
        rewired: list[Rewire] = []
        context: list[NodeSketch] = []
        for count, (old, source) in enumerate(self._forecast.mapping.items()):
            shown = islice(uses(old), _READERS_SHOWN if count < _VALUES_SHOWN else 0)
            readers = tuple([sketch.node(node, old) for node, _ in shown if node not in dying])
            if type(source) is ir.Value:
                rewired.append(
                    Rewire(sketch.value(old), sketch.value(source), readers, len(uses(old)))
                )
            else:
                context += readers
        return rewired, context

    def value_of(self, source: Source) -> ir.Value:
        if not isinstance(source, DraftOutput | NewConstant):
            return self.made.get(source, source)
        if isinstance(source, NewConstant) and source not in self.made:
            old = self._heirs.get(source)
            # A subgraph must produce its outputs; an initializer does not count everywhere.
            as_node = old is not None and old.is_graph_output()
            self.made[source] = self._store(
                self._new_value(source, "const"), source.tensor, as_node
            )
        return self.made[source]

    def _new_value(self, source: Source, hint: str) -> ir.Value:
        old = self._heirs.get(source)
        if old is None or not old.name:
            return ir.Value(name=self._names.fresh(f"{self._stem}_{hint}"))
        value = ir.Value(name=old.name, doc_string=old.doc_string)
        if old.metadata_props:
            value.metadata_props.update(old.metadata_props)
        if old.is_graph_output() or not isinstance(source, NewConstant):
            value.type, value.shape = old.type, old.shape
        return value

    def _store(self, value: ir.Value, tensor: ir.TensorProtocol, as_node: bool) -> ir.Value:
        """Make a new value a constant: an initializer where there can be one."""
        anchor, facts = self._forecast.anchor, self._facts
        graph = next(iter(self._forecast.mapping)).graph if anchor is None else anchor.graph
        assert graph is not None
        # Before IR version 4, an initializer is an input too, which only the main graph can afford.
        listed = facts.model.ir_version < 4
        as_node |= graph in facts.layout.function_of or (listed and graph is not facts.model.graph)
        if anchor is not None and as_node:
            attr = ir.AttrTensor("value", tensor)
            self._insert(WorkingNode("", "Constant", (), (attr,), outputs=[value], name=""))
            return value
        if value.name in graph.initializers:  # a namesake that has come from a subgraph
            value.name = self._names.fresh(value.name or "const")
        value.const_value = tensor
        graph.initializers.add(value)
        if listed:
            value.type, value.shape = ir.TensorType(tensor.dtype), tensor.shape  # type: ignore[assignment]
            graph.inputs.append(value)
        return value

    def _add_nodes(self) -> None:
        forecast = self._forecast
        lift = forecast.proposal.lift
        if lift is not None:
            # What the lifted nodes read comes before them, and what reads them after.
            for value in lift.inputs:
                if value in forecast.mapping:
                    self._build(forecast.mapping[value])
            self._lift(lift)
        for draft in forecast.drafts:
            self._build(draft[0])

    def _build(self, source: Source) -> ir.Value:
        if isinstance(source, DraftOutput) and source not in self.made:
            draft = source.draft
            inputs, attributes = self._forecast.drafts[draft]
            values = [None if given is None else self._build(given) for given in inputs]
            outputs = [self._new_value(draft[i], draft.op_type) for i in range(draft.outputs)]
            self.made.update((draft[i], value) for i, value in enumerate(outputs))
            node = WorkingNode(
                draft.domain, draft.op_type, values, attributes, outputs=outputs, name=""
            )
            self._inherit(node, draft)
            self._insert(node)
        return self.value_of(source)

    def _inherit(self, node: ir.Node, draft: Draft) -> None:
        """A new node takes the name and notes of one that goes, since settings refer to them."""
        forecast, replaced = self._forecast, self._heirs.get(draft[0])
        parent = (
            draft.heir_of if draft.heir_of in forecast.dying else replaced and replaced.producer()
        )
        claimed = parent in self._claimed
        if (
            parent is not None
            and parent in forecast.dying
            and (parent is draft.heir_of or not claimed)
        ):
            node.name, node.doc_string = parent.name or "", parent.doc_string
            node.metadata_props.update(parent.metadata_props)
        elif forecast.anchor is not None and forecast.anchor.name:
            node.name = self._names.fresh(f"{node_name(forecast.anchor)}_{draft.op_type}")

    def _insert(self, node: ir.Node) -> None:
        anchor, layout = self._forecast.anchor, self._facts.layout
        assert anchor is not None and anchor.graph is not None
        node.name = node.name or ""  # onnx-ir would make up a name for None
        anchor.graph.insert_before(anchor, [node])
        layout.place(node, anchor)
        opset = layout.opsets[anchor.graph].get("", 0)
        if not node.domain and not operators.takes_caller_attributes(node):
            node.version = None if operators.defect(node, opset) else opset
        self.nodes.append(node)

    def _lift(self, body: ir.Graph) -> None:
        assert self._forecast.root is not None
        self._facts.knowledge.merged[body] = self._forecast.root.graph
        body.outputs.clear()
        for value in list(body.initializers.values()):
            _remove_initializer(value)
            if value.const_value is not None and value not in self._forecast.mapping:
                # Made anew, since a function body holds no initializers.
                moved = ir.Value(name=value.name, doc_string=value.doc_string)
                moved.metadata_props.update(value.metadata_props)
                if value in self._facts.pins:
                    self._facts.pins[moved] = self._facts.pins[value]
                self.made[value] = self._store(moved, value.const_value, as_node=False)
                surgery.redirect(value, moved)
        for node in list(body):
            if node not in self._forecast.dying:
                surgery.unlink(node)
                self._insert(node)

    def _export(self) -> None:
        """Give the root its new outputs, and put the new nodes that may read them behind it."""
        forecast, root = self._forecast, self._forecast.root
        assert root is not None and root.graph is not None
        for value, given in forecast.proposal.exports.items():
            surgery.add_output(root, value)
            for graph, inner in zip(subgraphs(root), given, strict=True):
                if inner in forecast.copied:
                    copy = ir.Value(name=self._names.fresh(value.name or ""))
                    node = WorkingNode("", "Identity", [inner], outputs=[copy], name="")
                    self._facts.layout.place_after([node], graph[-1] if len(graph) else root)
                    graph.append(node)
                    node.version, inner = root.version, copy
                graph.outputs.append(inner)
                # onnxruntime holds a body's output to its declared shape, which may be stale.
                inner.type, inner.shape = inner.type or value.type, None
        if forecast.anchor is root and self.nodes:
            graph = root.graph
            surgery.unlink(root)
            graph.insert_before(self.nodes[0], root)
            self._facts.layout.place_after(self.nodes, root)
        self.nodes.insert(0, root)

    def _replace(self, old: ir.Value, new: ir.Value) -> None:
        self.readers += [use.node for use in uses(old)]
        surgery.redirect(old, new)
        if old.is_graph_output() and old.graph is not None:
            if new in self._forecast.renamed:
                new.name, new.doc_string = old.name, old.doc_string or new.doc_string
                new.type, new.shape = old.type or new.type, completed(old.shape, new, self._facts)
                new.metadata_props.update(old.metadata_props)
            graph = old.graph
            places = self._output_places(graph, old)
            for index in places:
                graph.outputs[index] = new
            self._facts.memo[graph, "outputs"][new] = places

    def _output_places(self, graph: ir.Graph, value: ir.Value) -> list[int]:
        """Where a value stands among a graph's outputs, without a search for each edit."""
        places = self._facts.memo.get((graph, "outputs"), {}).get(value, [])
        if not places or any(
            i >= len(graph.outputs) or graph.outputs[i] is not value for i in places
        ):
            table = self._facts.memo[graph, "outputs"] = {}
            for index, output in enumerate(graph.outputs):
                table.setdefault(output, []).append(index)
            places = table[value]
        return places


def _remove_initializer(value: ir.Value) -> None:
    graph = value.graph
    assert graph is not None and value.name is not None
    if value.is_graph_input():
        graph.inputs.remove(value)
    del graph.initializers[value.name]


def _prune(prune: Prune) -> None:
    target = prune.target
    if isinstance(target, ir.Graph):
        target.inputs[:] = [v for i, v in enumerate(target.inputs) if i not in prune.inputs]
        return
    surgery.drop_inputs(target, prune.inputs)
    surgery.drop_outputs(target, prune.outputs)
    for attr in prune.attributes:
        target.attributes.add(attr)
