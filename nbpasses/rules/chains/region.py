"""A region of operators that can work in another layout, so that the changes around it cancel."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Replace, op
from nbpasses.facts import operators
from nbpasses.facts.graphs import is_op, is_used, operand, operands, producer, uses
from nbpasses.rules.chains.links import can_run

MOST_READERS = 16
_MOST_NODES = 48


class Region(ABC):
    """Connected nodes, each of whose values would be computed in the new layout.

    A hook gives None for what cannot be said in one node.
    """

    changers: tuple[str, ...]  # the operators that change the layout
    key: Hashable  # equal for regions that change their layout alike

    def __init__(self, root: ir.Node, facts: Context) -> None:
        self.graph, self.facts = root.graph, facts
        self.nodes: dict[ir.Node, dict[str, Any]] = {}  # each with the parameters that change

    @abstractmethod
    def parameters(self, node: ir.Node) -> dict[str, Any] | None:
        """What changes in a node in the new layout. None keeps it out of the region."""

    @abstractmethod
    def data(self, node: ir.Node) -> list[ir.Value]:
        """The leading inputs, which change their layout with the node."""

    @abstractmethod
    def constant(self, value: ir.Value) -> Any:
        """An input in the new layout, if that takes no node."""

    @abstractmethod
    def enter(self, value: ir.Value, changer: ir.Node | None) -> Any:
        """A value in the new layout, made from the input of its changer if it has one."""

    @abstractmethod
    def leave(self, new: Any, changer: ir.Node | None) -> Any:
        """From a value in the new layout, the old value, or what a changer made of that."""

    def is_sealed(self) -> bool:
        """Whether back ends look for the region as it is."""
        for node in self.nodes:
            if any(producer(value, "DequantizeLinear") for value in self.data(node)):
                return True
            for value in node.outputs:
                if len(uses(value)) > MOST_READERS:
                    return True
                if any(use.node.op_type in operators.QUANTIZATION for use in uses(value)):
                    return True
        return False

    def _is_free(self, node: ir.Node) -> bool:
        return (
            node.graph is self.graph and node not in self.facts.pins and can_run(node, self.facts)
        )

    def _changer(self, node: ir.Node | None) -> ir.Node | None:
        return node if node and is_op(node, *self.changers) and self._is_free(node) else None

    def _is_inside(self, reader: ir.Node, index: int) -> bool:
        return reader in self.nodes and index < len(self.data(reader))

    def grow(self, seeds: list[ir.Node | None], *, forward: bool) -> None:
        """Take in what the seeds are computed from, and with `forward` what reads that too."""
        for node in seeds:
            if node is None or node in self.nodes or len(self.nodes) == _MOST_NODES:
                continue
            if not self._is_free(node) or (changed := self.parameters(node)) is None:
                continue
            self.nodes[node] = changed
            data = self.data(node)
            seeds += (value.producer() for value in data if forward or len(uses(value)) == 1)
            entries = [value for value in data if self._changer(value.producer())]
            for value in (*node.outputs, *entries) if forward else ():
                if len(uses(value)) <= MOST_READERS:
                    seeds += (use.node for use in uses(value))

    def _entry(self, value: ir.Value, read: list[ir.Value]) -> tuple[Any, int]:
        """An input of the region in the new layout, and the nodes that this saves."""
        if (free := self.constant(value)) is not None:
            read.append(value)
            return free, 0
        changer = self._changer(value.producer())
        if changer is None or (new := self.enter(value, changer)) is None:
            read.append(value)
            return self.enter(value, None), -1
        source = operand(changer)
        if source.producer() in self.nodes or producer(source, "DequantizeLinear"):
            return None, 0
        read.append(source)
        few = len(uses(value)) <= MOST_READERS and not value.is_graph_output()
        goes = few and all(self._is_inside(*use) for use in uses(value))
        return new, goes - (new is not source)

    def _exits(self, value: ir.Value, new: Any, also: dict[ir.Value, Any]) -> int:
        """Give the readers outside the region their value, and count the nodes that this saves."""
        saved, needed = 0, value.is_graph_output()
        for reader, index in uses(value):
            changer = None if index or not is_used(reader.outputs[0]) else self._changer(reader)
            if changer is not None and (result := self.leave(new, changer)) is not None:
                also[reader.outputs[0]] = result
                saved += result is new
            elif not self._is_inside(reader, index):
                needed = True
        if needed:
            also[value] = self.leave(new, None)
        return saved - needed

    def _gains_at_most(self) -> int:
        """Counted quickly: a changer at the edge may go, and any other input needs one."""
        inputs = {v for n in self.nodes for v in self.data(n) if v.producer() not in self.nodes}
        made = [v for n in self.nodes for v in n.outputs if len(uses(v)) <= MOST_READERS]
        gains = sum(use.node.op_type in self.changers for value in made for use in uses(value))
        for value in inputs:
            if self._changer(value.producer()):
                gains += 1
            elif self.facts.tensor(value) is None and self.facts.rank(value):
                gains -= 1
        return gains

    def rewrite(self) -> Replace | None:
        """The region in the new layout, if that leaves fewer nodes."""
        if self._gains_at_most() < 1 or self.is_sealed():
            return None
        layout, saved = self.facts.layout, 0
        new: dict[ir.Value, Any] = {}
        also: dict[ir.Value, Any] = {}
        read: list[ir.Value] = []
        for node in sorted(self.nodes, key=layout.position.__getitem__):
            data = self.data(node)
            for value in data:
                if value not in new:
                    new[value], gain = self._entry(value, read)
                    saved += gain
            read += operands(node)[len(data) :]
            inputs = [*map(new.get, data), *node.inputs[len(data) :]]
            draft = op.like(node, *inputs, **self.nodes[node])
            for index, value in enumerate(node.outputs):
                new[value] = draft[index]
                saved += self._exits(value, new[value], also)
        if saved < 1 or not also or any(v is None for v in (*new.values(), *also.values())):
            return None
        # The new nodes all stand before the first value that they replace.
        makers = [maker for value in also if (maker := value.producer()) is not None]
        anchor = min(makers, key=layout.position.__getitem__)
        if all(layout.visible(v, anchor) and v.producer() not in self.nodes for v in read):
            return Replace(also=also, min_saving=1)
        return None
