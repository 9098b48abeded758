"""The facts of one model, worked out on demand, in the order of each graph."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.facts import dims, operators
from nbpasses.facts.dims import Dim, Expr, Shape
from nbpasses.facts.fact import INFERENCES, ConstantFact, Fact, constant_tensor
from nbpasses.facts.graphs import is_op, optional
from nbpasses.facts.knowledge import Knowledge
from nbpasses.facts.layout import Layout

# The pseudo-operators under which inference registers its general cases.
ANY_OPERATOR, CALL, GRAPH_INPUT = "*", "()", "<input>"
_ONE_MEANING = (
    "Constant",
    "Identity",
    "Reshape",
)  # the others broadcast differently before opset 7
_WILD_SIZE = 8


class Facts:
    """Sound or silent: each answer holds on every input on which the model runs, or is None.

    Of the shapes that a file declares, only those of the model's inputs are believed.
    """

    def __init__(
        self,
        model: ir.Model,
        knowledge: Knowledge | None = None,
        mutable: frozenset[str] = frozenset(),
        layout: Layout | None = None,
    ) -> None:
        self.model = model
        self.layout = layout or Layout(model)
        self.knowledge = knowledge or Knowledge()
        self.memo: dict[Hashable, Any] = {}  # for analyses that hold as long as these facts do
        self.outer: Facts | None = None  # of a supposition, the facts that it was made under
        self.depth = 0  # how many suppositions deep
        self._mutable = mutable
        self._known: dict[ir.Value, Fact] = {}
        self._cursors: dict[ir.Graph, Iterator[ir.Node]] = {}
        self._supposed: ir.Graph | None = None

    # What rules ask

    def dtype(self, value: ir.Value | None) -> ir.DataType | None:
        return self.of(value).dtype

    def shape(self, value: ir.Value | None) -> Shape | None:
        return self.of(value).shape

    def rank(self, value: ir.Value | None) -> int | None:
        shape = self.of(value).shape
        return None if shape is None else len(shape)

    def tensor(self, value: ir.Value | None) -> ir.TensorProtocol | None:
        """The tensor of a constant. Asking reads none of its bytes."""
        known = self._known.get(value) or self._constant(value)  # type: ignore[arg-type]
        return None if known is None else known.tensor

    def _constant(self, value: ir.Value | None) -> Fact | None:
        """The fact of a constant, which holds in every round and under every supposition."""
        if value is None:
            return None
        fact = self.knowledge.constants.get(value)
        if fact is None:
            if (node := value.producer()) is not None:
                tensor = constant_tensor(node) if is_op(node, "Constant") else None
            elif value.name in self._mutable or self.is_overridable(value):
                return None
            else:
                tensor = value.const_value if value.is_initializer() else None
            if tensor is None:
                return None
            fact = self.knowledge.constants[value] = ConstantFact(tensor)
        self._known[value] = fact
        return fact

    def is_overridable(self, value: ir.Value) -> bool:
        """Whether the value is an initializer that a caller may replace."""
        listed = value.is_initializer() and value.is_graph_input()
        return listed and (self.model.ir_version >= 4 or value.graph is not self.model.graph)

    def array(self, value: ir.Value | None, most: float = math.inf) -> np.ndarray | None:
        """The elements of a constant that has at most this many. Do not write to them."""
        tensor = self.tensor(value)
        return None if tensor is None or tensor.size > most else tensor.numpy()

    def scalar(self, value: ir.Value | None) -> Any:
        """The Python number in a constant of one element, whatever its rank."""
        array = self.array(value, 1)
        return None if array is None or array.size != 1 else array.item()

    def content(self, value: ir.Value | None) -> list[Dim] | None:
        """The elements of a small integer tensor, flat, as numbers or symbolic dimensions."""
        content = self.of(value).content
        return None if content is None else content.ravel().tolist()

    def ints(self, value: ir.Value | None) -> list[int] | None:
        """The elements of a small integer tensor, flat, if every one is known."""
        content: Any = self.content(value)
        return content if content is not None and dims.is_static(content) else None

    def parameter(self, node: ir.Node, name: str, default: Any = None) -> Any:
        """A list of integers that some opsets spell as an attribute and others as an input.

        It is `default` where it is left out and None where it is unknown, and may be symbolic.
        """
        attr = node.attributes.data.get(name)
        if attr is not None:
            return list(attr.value)
        formal = operators.signature(node.op_type, node.version)
        index = None if formal is None else formal.inputs.get(name)
        value = None if index is None else optional(node, index)
        return default if value is None else self.content(value)

    # Keeping them

    def of(self, value: ir.Value | None) -> Fact:
        fact = self._known.get(value)  # type: ignore[arg-type]
        if fact is None:
            fact = Fact() if value is None else self._work_out(value)
        if fact.epoch != self.knowledge.epoch:
            self._respell(fact)
        return fact

    def peek(self, value: ir.Value) -> Fact | None:
        """The fact, if it is at hand without inferring any node."""
        return self.of(value) if value in self._known or self._constant(value) else None

    def _work_out(self, value: ir.Value) -> Fact:
        node, graph = value.producer(), value.graph
        if self.outer is not None and not self._is_supposed(graph):
            return self.outer.of(value)
        if (constant := self._constant(value)) is not None:
            return constant
        if node is None or graph is None:
            self.set(value, INFERENCES[GRAPH_INPUT](value, self))  # type: ignore[arg-type]
        else:
            # Inferring in order keeps the recursion flat, however long the chain.
            if graph not in self._cursors:
                self._cursors[graph] = iter(graph)
            for earlier in self._cursors[graph]:
                if earlier is node:
                    break
                if earlier.op_type != "Constant" and not any(map(self._has, earlier.outputs)):
                    self.infer(earlier)
            self.infer(node)
        return self._known[value]

    def _has(self, value: ir.Value) -> bool:
        return value in self._known

    def infer(self, node: ir.Node) -> None:
        """Work out a node's outputs from what is known of its inputs now."""
        found = None
        try:
            if node.version is not None and (node.version >= 7 or node.op_type in _ONE_MEANING):
                inference = INFERENCES.get(node.op_type)
                found = inference and inference(node, self)
            if found is None:
                found = INFERENCES[CALL if self.layout.callee(node) else ANY_OPERATOR](node, self)
        except (ValueError, IndexError):
            if self.outer is None:
                node.version = None  # it cannot run as it stands, so no rule should touch it
            self.knowledge.doubted[node] = None
        results = [found] if isinstance(found, Fact) else found or []
        for index, value in enumerate(node.outputs):
            self.set(value, results[index] if index < len(results) else Fact())

    def set(self, value: ir.Value, fact: Fact) -> None:
        """Record a fact, giving a fresh unknown to whatever it leaves open."""
        symbol = self._symbol
        if fact.dtype is None and type(value.type) is ir.TensorType and value.dtype:
            fact.dtype = value.dtype
        shape = fact.shape
        if shape is not None and fact.tensor is None:
            if None in shape:
                fact.shape = tuple(
                    symbol(value, i) if dim is None else dim for i, dim in enumerate(shape)
                )
            elif fact.content is None and fact.dtype is ir.DataType.INT64 and len(shape) <= 1:
                count = shape[0] if shape else 1
                if type(count) is int and 0 <= count <= _WILD_SIZE:
                    items = [symbol(value, ~index, wild=True) for index in range(count)]
                    fact.content = np.array(items, object).reshape(shape)
        self._known[value] = fact

    def _symbol(self, value: ir.Value, index: int, *, wild: bool = False) -> Dim:
        key = (value, index) if self.outer is None else (value, index, self)
        return self.knowledge.symbol(key, value.graph if self.outer is None else None, wild=wild)

    def _respell(self, fact: Fact) -> None:
        resolve, fact.epoch = self.knowledge.resolve, self.knowledge.epoch
        if fact.tensor is not None or not fact.epoch:
            return
        if fact.shape is not None and Expr in map(type, fact.shape):
            fact.shape = tuple(map(resolve, fact.shape))
        if fact.content is not None and Expr in map(type, fact.content.flat):
            items = [*map(resolve, fact.content.flat)]
            fact.content = np.array(items, object).reshape(fact.content.shape)

    # What inference asks

    def suppose(self, graph: ir.Graph, inputs: Mapping[ir.Value, Fact]) -> Facts:
        """Throwaway facts of a body, as they would be with these inputs. They teach nothing."""
        supposed = Facts(self.model, self.knowledge, self._mutable, self.layout)
        supposed.outer, supposed.depth, supposed._supposed = self, self.depth + 1, graph
        for value, fact in inputs.items():
            supposed.set(value, Fact(fact.dtype, fact.shape, fact.content))
        return supposed

    def _is_supposed(self, graph: ir.Graph | None) -> bool:
        while graph is not None and graph is not self._supposed:
            owner = self.layout.owner.get(graph)
            graph = None if owner is None else owner.graph
        return graph is not None

    def assume_equal(self, node: ir.Node, a: Dim, b: Dim) -> Dim:
        """The node runs only if a == b. Gives the better spelling of the two."""
        if a == b:
            return a
        if isinstance(a, int) and isinstance(b, int):
            raise ValueError("two sizes that must agree do not")
        if self.outer is None:
            self.knowledge.assume_equal(a, b, node.graph)
        return b if isinstance(b, int) else a

    def assume_at_least(self, node: ir.Node, dim: Dim, least: int) -> None:
        """The node runs only if dim >= least."""
        if isinstance(dim, int):
            if dim < least:
                raise ValueError("a size is too small")
        elif self.outer is None:
            self.knowledge.assume_at_least(dim, least, node.graph)
