"""The few edits that onnx-ir's public methods make in time proportional to a node or a graph.

A Concat with 100,000 inputs, or a graph with as many outputs, would make a run quadratic. This is
the only place that writes to onnx-ir's private fields.
"""

from collections.abc import Collection, Iterable
from typing import Any

import onnx_ir as ir

from nbpasses.facts.graphs import uses

_WIDE = 32
_NO_ATTRIBUTES = ir.Node("", "", ()).attributes


def set_input(node: ir.Node, index: int, value: ir.Value | None) -> None:
    inputs: Any = node._inputs
    if len(inputs) < _WIDE or node.device_configurations:
        node.replace_input_with(index, value)
        return
    if isinstance(inputs, tuple):
        inputs = node._inputs = list(inputs)  # type: ignore[assignment]
    if inputs[index] is not None:
        inputs[index]._remove_usage(node, index)
    inputs[index] = value
    if value is not None:
        value._add_usage(node, index)


def redirect(old: ir.Value, new: ir.Value) -> None:
    """Make every node that reads one value read another."""
    for node, index in tuple(uses(old)):
        set_input(node, index, new)


def remove(node: ir.Node) -> None:
    for index, value in enumerate(node._inputs):
        if value is not None:
            value._remove_usage(node, index)
    node._inputs = ()
    unlink(node)


def unlink(node: ir.Node) -> None:
    """Take a node out of its graph, with its inputs as they are."""
    if node.graph is not None:
        node.graph._nodes.remove(node)
        node.graph = None


def dismantle(nodes: Iterable[ir.Node]) -> None:
    """Break the cycles of nodes that nothing will look at again.

    Their parts are then freed at once, which takes a fraction of the garbage collector's time.
    """
    for node in nodes:
        node._inputs, node._outputs, node._attributes = (), (), _NO_ATTRIBUTES


def drop_inputs(node: ir.Node, positions: Collection[int]) -> None:
    kept = [value for index, value in enumerate(node.inputs) if index not in positions]
    for index in range(len(node.inputs)):
        set_input(node, index, kept[index] if index < len(kept) else None)
    node._inputs = tuple(kept)


def add_output(node: ir.Node, value: ir.Value) -> None:
    value._producer, value._index = node, len(node.outputs)
    node._outputs = (*node.outputs, value)


def drop_outputs(node: ir.Node, positions: Collection[int]) -> None:
    for index in positions:  # or an index of earlier values would take them to be still there
        node.outputs[index]._producer = None
    node._outputs = tuple(v for index, v in enumerate(node.outputs) if index not in positions)
    for index, value in enumerate(node.outputs):
        value._index = index
