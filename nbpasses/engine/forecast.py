"""Work out all that a proposal would add and remove, without touching the graph."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, DraftOutput, Operand, Prune, Replace, op
from nbpasses.engine.spelling import BrokenProposal, NewConstant, Source, Spelled, as_source, spell
from nbpasses.facts import effects, operators
from nbpasses.facts.graphs import subgraphs, uses


class Forecast:
    """The consequences of one proposal."""

    def __init__(self, root: object, proposal: Replace, facts: Context) -> None:
        self.proposal, self.facts = proposal, facts
        self.root = root if isinstance(root, ir.Node) else None
        self.mapping: dict[ir.Value, Source] = {}  # what each replaced value becomes
        self.renamed: set[ir.Value] = set()  # existing values that take an output's name
        self.aliased: list[ir.Value] = []  # outputs that an Identity has to make
        self.drafts: dict[Draft, Spelled] = {}  # each after those that it reads
        self.constants: dict[NewConstant, None] = {}
        self.needs_opset: dict[str, int] = {}  # for each operator that the model's cannot spell
        self.dying: dict[ir.Node, None] = {}  # the nodes of their subgraphs too
        self.dying_initializers: list[ir.Value] = []
        self.loosened: dict[ir.Value, int] = defaultdict(int)  # the change in each one's readers
        self.prunes: dict[ir.Node | ir.Graph, Prune] = {p.target: p for p in proposal.prune}
        self._outputs: dict[ir.Graph, Counter[ir.Value]] = {}
        # The exports that need an Identity: a subgraph makes each of its outputs, under one name.
        self.copied = {
            value
            for given in proposal.exports.values()
            for graph, value in zip(subgraphs(root), given, strict=True)  # type: ignore[arg-type]
            if value.is_graph_output() or value.producer() is None or value.graph is not graph
        }
        self._map_values()
        self._find_the_dead()
        if self.prunes or proposal.lift is not None:
            self._drop_the_moot()
        # Before opset 9 a Constant node holds floats only.
        if self.constants and self.opset < 9:
            if any(not new.tensor.dtype.is_floating_point() for new in self.constant_nodes()):
                self.needs_opset["Constant"] = 9

    @property
    def opset(self) -> int:
        """Of the standard operators, where the new nodes stand."""
        opsets = {} if self._graph is None else self.facts.layout.opsets.get(self._graph, {})
        return opsets.get("", operators.NEWEST_OPSET)

    @property
    def _graph(self) -> ir.Graph | None:
        return None if self.anchor is None else self.anchor.graph

    def constant_nodes(self) -> list[NewConstant]:
        """The new constants that cannot be initializers."""
        model, graph = self.facts.model, self._graph
        if graph is None:
            return []
        if graph in self.facts.layout.function_of or (
            model.ir_version < 4 and graph is not model.graph
        ):
            return list(self.constants)
        outputs = {source for old, source in self.mapping.items() if old.is_graph_output()}
        return [new for new in self.constants if new in outputs]

    def _map_values(self) -> None:
        proposal, root, facts = self.proposal, self.root, self.facts
        outputs = () if root is None else root.outputs
        if len(proposal.outputs) > len(outputs):
            raise BrokenProposal(f"it replaces {len(proposal.outputs)} of {len(outputs)} outputs")
        wanted = [*proposal.also.items(), *zip(outputs, proposal.outputs, strict=False)]
        wanted = [(old, new) for old, new in wanted if new is not None and new is not old]
        # New nodes stand before the first of the nodes that they replace.
        makers = [maker for old, _ in wanted if (maker := old.producer()) is not None]
        makers = [maker for maker in makers if root is None or maker.graph is root.graph]
        self.anchor = min(makers, key=facts.layout.position.__getitem__, default=root)
        named: set[Source] = set()
        for old, new in wanted:
            source = self._resolve(
                new, facts.dtype(old) if type(new) in (int, float, bool) else None
            )
            if type(source) is ir.Value:
                self._check_reach(source, old.producer() or root)
            if self._times_output(old) and old.graph is not proposal.lift:
                source = self._for_output(source, old, named)
            self.mapping[old] = source
            self._visit(source)

    def _resolve(self, operand: Operand, dtype: ir.DataType | None = None) -> Source:
        source = as_source(operand, dtype)
        return self.mapping.get(source, source) if type(source) is ir.Value else source

    def _for_output(self, source: Source, output: ir.Value, named: set[Source]) -> Source:
        """A graph output keeps its name: its source takes that name, or an Identity does."""
        existing = type(source) is ir.Value
        lift = self.proposal.lift
        if source in named or (existing and self.facts.renaming_obstacle(source, output, lift)):  # type: ignore[arg-type]
            source = op.Identity(source)[0]
            self.aliased.append(output)
        elif type(source) is ir.Value:
            self.renamed.add(source)
        named.add(source)
        return source

    def _check_reach(self, value: ir.Value, node: ir.Node | None) -> None:
        lifted = value.graph is not None and value.graph is self.proposal.lift
        if node is None or lifted or value in self.proposal.exports:
            return
        if not self.facts.layout.visible(value, node):
            raise BrokenProposal(f"the value {value.name} is not available at that place")

    def _visit(self, source: Source | None) -> None:
        if isinstance(source, NewConstant):
            self.constants[source] = None
        if not isinstance(source, DraftOutput) or source.draft in self.drafts:
            return
        spelled = self._spell(source.draft)
        for index, given in enumerate(spelled.inputs):
            if type(given) is ir.Value:
                if self.proposal.lift is not None:
                    given = spelled.inputs[index] = self._resolve(given)
                if type(given) is ir.Value:
                    self._check_reach(given, self.anchor)
                    self.loosened[given] += 1
            self._visit(given)
        self.drafts[source.draft] = spelled

    def _spell(self, draft: Draft) -> Spelled:
        if self.anchor is None or self.anchor.graph is None:
            raise BrokenProposal("a new node has no place to stand")
        own = self.facts.layout.opsets[self.anchor.graph].get(draft.domain)
        if own is None and draft.domain:
            raise BrokenProposal(f"the model does not import the domain {draft.domain!r}")
        # Rules take it that these broadcast, which they do only from opset 8 on.
        first = max(own or 1, 8 if draft.op_type in ("Max", "Mean", "Min", "Sum") else 1)
        for opset in [own or 0] if draft.domain else range(first, operators.NEWEST_OPSET + 1):
            if (spelled := spell(draft, opset, self.facts)) is not None:
                if opset != own:
                    needed = self.needs_opset.get(draft.op_type, 0)
                    self.needs_opset[draft.op_type] = max(needed, opset)
                return spelled
        raise BrokenProposal(f"no opset has a {draft.op_type} with those inputs and attributes")

    def readers_left(self, value: ir.Value) -> int:
        if value in self.mapping:
            return 0
        return len(uses(value)) + self._times_output(value) + self.loosened.get(value, 0)

    def _times_output(self, value: ir.Value) -> int:
        if not value.is_graph_output():
            return 0
        graph = value.graph
        if graph is None or (graph is not self.proposal.lift and graph not in self.prunes):
            return 1  # none of the graph's outputs goes, so the count does not matter
        if graph not in self._outputs:
            gone = self.prunes[graph].outputs if graph in self.prunes else ()
            self._outputs[graph] = Counter(v for i, v in enumerate(graph.outputs) if i not in gone)
        return self._outputs[graph][value]

    def _drop_the_moot(self) -> None:
        """What goes whole needs no pruning, and an input with no reader left no constant."""
        owners = self.facts.layout.owner
        for target in list(self.prunes):
            if (owners.get(target) if isinstance(target, ir.Graph) else target) in self.dying:
                del self.prunes[target]
        for old in list(self.mapping):
            if old.graph is not self.proposal.lift and owners.get(old.graph) in self.dying:  # type: ignore[arg-type,operator]
                del self.mapping[old]
        needed = {given for spelled in self.drafts.values() for given in spelled.inputs}
        needed.update(
            source
            for old, source in self.mapping.items()
            if not old.is_graph_input() or any(use.node not in self.dying for use in uses(old))
        )
        for old, source in list(self.mapping.items()):
            if isinstance(source, NewConstant) and source not in needed:
                del self.mapping[old], self.constants[source]

    def _release(self, values: Iterable[ir.Value | None]) -> None:
        for value in values:
            source = self.mapping.get(value, value)  # type: ignore[arg-type]
            if type(source) is ir.Value:
                self.loosened[source] -= 1
                self._pending.append(source)

    def _kill(self, node: ir.Node) -> None:
        self.dying[node] = None
        if node in self.prunes:
            released = self.prunes[node].inputs
            self._release([v for index, v in enumerate(node.inputs) if index not in released])
        else:
            self._release(node.inputs)
        for graph in self.facts.layout.subgraphs.get(node, ()):
            if graph is self.proposal.lift:
                self._release(graph.outputs)
            else:
                self.dying_initializers += graph.initializers.values()
                for inner in graph:
                    if inner not in self.dying:
                        self._kill(inner)

    def _find_the_dead(self) -> None:
        proposal, mapping, loosened = self.proposal, self.mapping, self.loosened
        pending = self._pending = list(mapping)
        for old, source in mapping.items():
            if type(source) is ir.Value:
                loosened[source] += len(uses(old)) + self._times_output(old)
        for target, inputs, outputs, _ in proposal.prune:
            if isinstance(target, ir.Node):
                self._release([target.inputs[index] for index in inputs])
            else:
                pending += [target.outputs[index] for index in outputs]
        for values in proposal.exports.values():
            for value in values:
                loosened[value] += 1
        for part in proposal.remove:
            if isinstance(part, ir.Value):
                pending.append(part)
            elif not isinstance(part, str):
                for node in [part] if isinstance(part, ir.Node) else part:
                    if node not in self.dying:
                        self._kill(node)
        if proposal.lift is not None and self.root is not None:
            self._kill(self.root)
        seen = set(self.dying_initializers)
        while pending:
            value = pending.pop()
            maker = value.producer()
            if maker in self.dying or self.readers_left(value) > 0:
                continue
            if maker is None:
                if (
                    value.is_initializer()
                    and value not in seen
                    and not self.facts.is_overridable(value)
                ):
                    seen.add(value)
                    self.dying_initializers.append(value)
            elif not any(map(self.readers_left, maker.outputs)):
                if maker is self.root:
                    if not proposal.exports:
                        self._kill(maker)
                elif not effects.may_have_effects(maker, self.facts):
                    # A signature can shrink without the pinned node that fed it.
                    if not (self.prunes and maker in self.facts.pins):
                        self._kill(maker)
        # One may lose its last reader first, and then the whole body that holds it.
        self.dying_initializers = list(dict.fromkeys(self.dying_initializers))

    @property
    def removed(self) -> int:
        return sum(node.op_type != "Constant" for node in self.dying)

    @property
    def added(self) -> int:
        return sum(draft.op_type != "Constant" for draft in self.drafts) + len(self.copied)

    def dying_constants(self) -> list[ir.Value]:
        made = [
            node.outputs[0] for node in self.dying if node.op_type == "Constant" and node.outputs
        ]
        return [
            value
            for value in made + self.dying_initializers
            if self.facts.tensor(value) is not None
        ]
