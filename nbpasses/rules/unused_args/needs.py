"""Which values are needed, through loops and calls, where having a reader proves nothing."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep
from nbpasses.facts import effects
from nbpasses.facts.graphs import attribute, is_used, node_name, uses
from nbpasses.facts.slots import (
    Owner,
    Slot,
    bodies_of,
    fits_its_bodies,
    nodes_of,
    slot_of_input,
    slot_of_result,
)
from nbpasses.rules.unused_args.signatures import SETS_TRIP_COUNT


class Argument(NamedTuple):
    """What one call passes in one slot. It is needed only if both of them are."""

    call: ir.Node
    slot: Slot


Part = ir.Value | ir.Node | Slot | Argument
FOR_AN_OUTPUT = Keep("needed", "an output of the model depends on it")


def _only_counts_trips(slot: Slot) -> bool:
    """Whether it is the one scan input of a Scan, and the body does not read it."""
    owner, given, result = slot
    if not isinstance(owner, ir.Node) or owner.op_type != "Scan" or result is not None:
        return False
    read = given is None or is_used(bodies_of(owner)[0].inputs[given])
    return not read and attribute(owner, "num_scan_inputs") == 1


class Needs:
    """A part is needed if it feeds an output of the model, or something that must stay.

    Only needs are remembered. An edit can make one out of date, which costs a round and no more;
    that a part is not needed is always worked out on the graph as it is.
    """

    def __init__(self, facts: Context) -> None:
        self._facts = facts
        self.why: dict[Part, Keep] = {}
        self._fitting: dict[ir.Node, bool] = {}
        self._held = dict(facts.pins)  # the pins, and the nodes whose subgraphs hold one
        for part, keep in facts.pins.items():
            graph = part.graph
            while graph in facts.layout.owner:
                owner = facts.layout.owner[graph]
                self._held.setdefault(owner, keep)
                graph = owner.graph

    def unneeded(self, start: Iterable[Part]) -> dict[Part, list[Part]]:
        """What nothing needs of these parts and of all that they feed, with what each feeds."""
        why = self.why
        feeds: dict[Part, list[Part]] = {}
        fed_by: dict[Part, list[Part]] = defaultdict(list)
        places: dict[ir.Graph, dict[ir.Value, list[int]]] = {}
        pending, needed = list(start), {}
        while pending:
            part = pending.pop()
            if part in feeds or part in needed:
                continue
            if part in why or self._is_output(part):
                needed[part] = why.setdefault(part, FOR_AN_OUTPUT)
                continue
            feeds[part] = self._fed_by(part, places)
            for other in feeds[part]:
                fed_by[other].append(part)
            pending += feeds[part]
        # Outputs go first, so that a part is said to be held only if nothing else needs it.
        self._spread([part for part in needed if why[part] is FOR_AN_OUTPUT], fed_by)
        self._spread([part for part in needed if why[part] is not FOR_AN_OUTPUT], fed_by)
        for part in feeds:
            if part not in why and (keep := self._hold(part)) is not None:
                why[part] = keep
                self._spread([part], fed_by)
        return {part: fed for part, fed in feeds.items() if part not in why}

    def _spread(self, pending: list[Part], fed_by: dict[Part, list[Part]]) -> None:
        why = self.why
        while pending:
            part = pending.pop()
            for source in fed_by.get(part, ()):
                if source in why:
                    continue
                reasons = [*map(why.get, source if isinstance(source, Argument) else [part])]
                if None not in reasons:
                    why[source] = max(filter(None, reasons), key=FOR_AN_OUTPUT.__ne__)
                    pending.append(source)

    def _is_output(self, part: Part) -> bool:
        is_value = isinstance(part, ir.Value)
        return is_value and part.is_graph_output() and part.graph is self._facts.model.graph  # type: ignore[union-attr]

    def _fed_by(self, part: Part, places: dict[ir.Graph, dict[ir.Value, list[int]]]) -> list[Part]:
        """The parts that would need this one."""
        layout = self._facts.layout
        if isinstance(part, ir.Node):
            return list(part.outputs)
        if isinstance(part, Argument):
            return list(part)
        if isinstance(part, Slot):
            owner, given, result = part
            found: list[Part] = [] if given is None else [bodies_of(owner)[0].inputs[given]]
            if result is not None:
                nodes = nodes_of(owner, layout)
                found += [node.outputs[result] for node in nodes if result < len(node.outputs)]
            return found
        found = [self._reader(*use) for use in uses(part)]
        if part.is_graph_output() and (graph := part.graph) is not None:
            if graph not in places:
                places[graph] = defaultdict(list)
                for index, value in enumerate(graph.outputs):
                    places[graph][value].append(index)
            holder: Owner = layout.owner.get(graph) or layout.function_of[graph]
            opaque = isinstance(holder, ir.Node) and not self._fits(holder)
            for index in places[graph][part]:
                found.append((not opaque and slot_of_result(holder, index)) or holder)  # type: ignore[arg-type]
        return found

    def _reader(self, node: ir.Node, index: int) -> Part:
        if node.version is not None:
            return (self._fits(node) and slot_of_input(node, index)) or node
        function = self._facts.layout.callee(node)
        if function is None or index >= len(function.inputs):
            return node
        return Argument(node, Slot(function, index, None))

    def _fits(self, node: ir.Node) -> bool:
        if node not in self._fitting:
            self._fitting[node] = fits_its_bodies(node)
        return self._fitting[node]

    def _hold(self, part: Part) -> Keep | None:
        """Why a part must stay although no output depends on it."""
        facts = self._facts
        if isinstance(part, Slot):
            nodes = nodes_of(part.owner, facts.layout)
            if isinstance(part.owner, ir.Function) and (facts.has_training_graphs or not nodes):
                return Keep("unseen-callers", "the function's callers are not in the graph")
            if _only_counts_trips(part):
                return SETS_TRIP_COUNT
            return next(filter(None, map(facts.pins.get, nodes)), None)
        if isinstance(part, ir.Node) and effects.may_have_effects(part, facts):
            why = f"the node {node_name(part)!r} holds an unknown operator, which may have effects"
            return Keep("unknown-operator", why, involves=(node_name(part),))
        return None if isinstance(part, Argument) else self._held.get(part)
