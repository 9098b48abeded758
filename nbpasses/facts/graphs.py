"""Ways to look around a graph. None of them changes it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

if TYPE_CHECKING:
    from onnx_ir._core import Usage

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def uses(value: ir.Value) -> Collection[Usage]:
    """Who reads a value, and as which input. A live view, where `Value.uses` makes a copy."""
    return value._uses


def is_used(value: ir.Value) -> bool:
    return bool(uses(value)) or value.is_graph_output()


def is_op(node: ir.Node, *ops: str) -> bool:
    """Whether the node is a well-formed one of these standard operators."""
    return node.op_type in ops and node.version is not None


def producer(value: ir.Value | None, *ops: str) -> ir.Node | None:
    """The node that makes the value, if it is a well-formed one of these standard operators."""
    node = None if value is None else value.producer()
    return node if node and node.op_type in ops and node.version is not None else None


def sole_reader(value: ir.Value, *ops: str) -> ir.Node | None:
    """The only use of a value, if it is one of these operators (or any, if none is given)."""
    if len(uses(value)) != 1 or value.is_graph_output():
        return None
    ((node, _),) = uses(value)
    return node if node.graph is value.graph and (not ops or is_op(node, *ops)) else None


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    """An input that the operator requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are present."""
    return [value for value in node.inputs if value is not None]


def optional(node: ir.Node, index: int) -> ir.Value | None:
    """An input that may be left out."""
    inputs = node.inputs
    return inputs[index] if index < len(inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.data.get(name)
    return default if found is None else found.value


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attr in node.attributes.data.values():
        kind = attr.type
        if (kind is _GRAPH or kind is _GRAPHS) and attr.value is not None:
            found += [attr.value] if kind is _GRAPH else attr.value
    return found


def bodies(model: ir.Model) -> list[ir.Graph]:
    """The main graph, then the body of each function."""
    return [model.graph, *(function.graph for function in model.functions.values())]


def walk(where: ir.Graph | ir.Model) -> Iterator[ir.Node]:
    """Every node at any depth, each before the nodes of its subgraphs."""
    for graph in bodies(where) if isinstance(where, ir.Model) else [where]:
        for node in graph:
            yield node
            for subgraph in subgraphs(node):
                yield from walk(subgraph)


def inner_nodes(node: ir.Node) -> list[ir.Node]:
    """The nodes of a node's subgraphs, at any depth."""
    return [inner for graph in subgraphs(node) for inner in walk(graph)]


def captured(node: ir.Node) -> list[ir.Value]:
    """The values of outer scopes that a node's subgraphs read."""
    inner = inner_nodes(node)
    own = {graph for owner in (node, *inner) for graph in subgraphs(owner)}
    read = (value for reader in inner for value in operands(reader))
    return list(dict.fromkeys(value for value in read if value.graph not in own))


def op_name(node: ir.Node) -> str:
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def node_name(node: ir.Node) -> str:
    """A node's name; an unnamed node goes by its first named output."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)
