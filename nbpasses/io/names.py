"""Distinct names for the values of an onnx-ir model, which tells them apart by identity alone."""

import collections
import itertools

import onnx_ir as ir

from nbpasses.errors import ModelError
from nbpasses.io.limits import MAX_NESTING, TOO_DEEP


def renamings(model: ir.Model) -> dict[ir.Value, str]:
    """A new name for each value that has the name of another in its own or an outer scope."""
    taken: set[str | None] = set()
    clashing: list[ir.Value] = []

    def visit(graph: ir.Graph, outer: list[dict[str, ir.Value]]) -> None:
        if len(outer) > MAX_NESTING:
            raise ModelError(TOO_DEEP)
        nodes = list(graph)
        produced = (value for node in nodes for value in node.outputs)
        scope: dict[str, ir.Value] = {}
        # Inputs and outputs come first, and so keep their names.
        for value in (*graph.inputs, *graph.outputs, *graph.initializers.values(), *produced):
            if (name := value.name) and (
                scope.setdefault(name, value) is not value
                or (outer and any(names.get(name, value) is not value for names in outer))
            ):
                clashing.append(value)
        taken.update(scope)
        for node in nodes:
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
                    visit(attribute.value, [*outer, scope])
                elif attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
                    for inner in attribute.value:
                        visit(inner, [*outer, scope])

    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        visit(graph, [])
    numbers: dict[str | None, itertools.count[int]] = collections.defaultdict(itertools.count)
    renamed = {}
    for value in dict.fromkeys(clashing):
        candidates = (f"{value.name}_{number + 1}" for number in numbers[value.name])
        renamed[value] = next(name for name in candidates if name not in taken)
    return renamed
