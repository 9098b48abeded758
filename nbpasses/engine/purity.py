"""Hold a user's rule to its promise that it changes nothing itself.

It is handed real nodes, and an edit that bypasses the engine would be in no record. So what it can
have touched is compared before and after each call: the whole model while that stays cheap, and
from then on the nodes nearest to the one that it was given.
"""

import functools
import itertools
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import onnx_ir as ir

from nbpasses.engine.proposal import Outcome
from nbpasses.errors import RuleError, SourceChangedError
from nbpasses.facts import Facts
from nbpasses.facts.graphs import node_name, op_name, uses, walk

_NEAREST = 16
_WHOLE_BUDGET = 4000  # nodes compared in a round, after which only the nearest are
_FEW = 16  # of a graph's inputs, outputs and initializers, which can be many


def guarded(match: Callable[[Any, Any], Outcome]) -> Callable[[Any, Any], Outcome]:
    """The rule, raising a RuleError that names it if it raises or edits the model."""
    name = match.__name__

    @functools.wraps(match)
    def call(root: Any, facts: Facts) -> Outcome:
        is_node = isinstance(root, ir.Node)
        at = f" at {node_name(root)!r} ({op_name(root)})" if is_node else ""
        spent = facts.memo.get(call, 0)
        if spent < _WHOLE_BUDGET:
            nodes = list(walk(facts.model))
            facts.memo[call] = spent + len(nodes) + 1
        else:
            nodes = _nearest(root) if is_node else []
        before = _state(facts.model, nodes)
        try:
            outcome = match(root, facts)
        except (MemoryError, SourceChangedError):
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            line = f", in line {frames[1].lineno}" if len(frames) > 1 else ""
            kind = type(error).__name__
            raise RuleError(f"The rule {name} raised {kind}{at}{line}: {error}") from error
        if _state(facts.model, nodes) != before:
            raise RuleError(
                f"The rule {name} edited the model itself{at}; "
                "it must only describe the change, with nbp.Replace and nbp.op."
            )
        return outcome

    return call


def _nearest(root: ir.Node) -> list[ir.Node]:
    found = [root]
    for node in found:
        makers = (value.producer() for value in node.inputs[:_NEAREST] if value is not None)
        readers = (use.node for value in node.outputs[:_NEAREST] for use in _first(uses(value), 4))
        found += [n for n in dict.fromkeys((*makers, *readers)) if n is not None and n not in found]
        if len(found) >= _NEAREST:
            break
    return found


def _first(items: Iterable[Any], count: int = _FEW) -> list[Any]:
    return list(itertools.islice(items, count))


def _state(model: ir.Model, nodes: list[ir.Node]) -> list[object]:
    state: list[object] = [model.ir_version, dict(model.opset_imports), len(model.functions)]
    for graph in dict.fromkeys((model.graph, *(node.graph for node in nodes))):
        if graph is not None:
            state += graph.name, len(graph)
            for values in (graph.inputs, graph.outputs, graph.initializers.values()):
                state += len(values), [*map(_value, _first(values))]
    for node in nodes:
        attributes = [(key, a.name, _held(a.value)) for key, a in node.attributes.data.items()]
        ends = (*node.inputs[:_FEW], *node.outputs[:_FEW])
        state += node.graph, node.name, node.op_identifier(), attributes, [*map(_value, ends)]
        state += len(node.inputs), len(node.outputs), node.doc_string, dict(node.metadata_props)
    return state


def _held(value: object) -> object:
    """Tensors and graphs count by identity, and a list, which can be edited, by its items."""
    return [*map(id, value)] if isinstance(value, list) else id(value)


def _value(value: ir.Value | None) -> object:
    if value is None:
        return None
    shape = value.shape
    dims = None if shape is None else shape.dims
    return id(value), value.name, value.dtype, dims, id(value.const_value), len(uses(value))
