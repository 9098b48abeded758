"""Facts that cross a boundary: model inputs, If, Loop and Scan bodies, and function calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.facts import dims
from nbpasses.facts.fact import INFERENCES, Fact, infers
from nbpasses.facts.facts import CALL, GRAPH_INPUT, Facts
from nbpasses.facts.graphs import attribute, operand, optional, producer, walk
from nbpasses.facts.parameters import normalize
from nbpasses.facts.slots import fits_its_bodies

_LARGEST_CALL = 500  # nodes that one call may expand to and still be looked into


def _common(facts: Sequence[Fact]) -> Fact:
    """What holds of a value that is one of these."""
    first = facts[0]
    dtype = first.dtype if all(fact.dtype == first.dtype for fact in facts) else None
    shapes = [fact.shape for fact in facts if fact.shape is not None]
    if len(shapes) < len(facts) or len(set(map(len, shapes))) > 1:
        return Fact(dtype)
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    same = dtype is not None and all(np.array_equal(f.content, first.content) for f in facts)  # type: ignore[arg-type]
    return Fact(dtype, shape, first.content if same else None)


def _static_part(fact: Fact) -> Fact:
    """The fact without its unknowns, which mean nothing outside one run of their graph."""
    return Fact(fact.dtype, fact.shape and [d if isinstance(d, int) else None for d in fact.shape])


def graph_input(value: ir.Value, facts: Facts) -> Fact:
    graph = value.graph
    if graph is None or not value.is_graph_input():
        return Fact()
    if graph is facts.model.graph:
        return _declared(value, facts)
    if (graph, "inputs") not in facts.memo:
        owner = facts.layout.owner.get(graph)
        found: list[Fact] = []
        if owner is None:
            found = _from_callers(facts.layout.function_of[graph], facts)
        elif owner.op_type != "If" and fits_its_bodies(owner):
            found = _body_inputs(owner, facts)
        facts.memo[graph, "inputs"] = dict(zip(graph.inputs, found, strict=False))
    return facts.memo[graph, "inputs"].get(value) or Fact()


INFERENCES[GRAPH_INPUT] = graph_input  # type: ignore[assignment]


def _declared(value: ir.Value, facts: Facts) -> Fact:
    """A model input. Dimensions of one name are equal; "?", "" and -1 are each a fresh unknown."""
    if not isinstance(value.type, ir.TensorType) or value.shape is None:
        return Fact()
    shape: list[Any] = []
    for dim in value.shape:
        if isinstance(dim, int):
            shape.append(dim if dim >= 0 else None)
        elif dim.value is not None and dims.is_name(dim.value):
            shape.append(facts.knowledge.symbol(dim.value, value.graph, dim.value.strip()))
        else:
            shape.append(None)
    return Fact(None, shape)


def _from_callers(function: ir.Function, facts: Facts) -> list[Fact]:
    calls = facts.layout.callers(function)
    unknowns: dict[tuple[Any, ...], Any] = {}  # sizes that are equal in each call share one
    found = []
    for index, value in enumerate(function.inputs if calls else ()):
        given = [facts.of(optional(call, index)) for call in calls]
        fact = _static_part(_common(given))
        shape = list(fact.shape or ())
        for axis in (axis for axis, size in enumerate(shape) if size is None):
            sizes = tuple(each.shape[axis] for each in given if each.shape)
            own = facts.knowledge.symbol((value, axis), function.graph)
            shape[axis] = unknowns.setdefault(sizes, own)
        found.append(Fact(fact.dtype, fact.shape and shape))
    return found


@infers(CALL)
def call(node: ir.Node, facts: Facts) -> list[Fact]:
    function = facts.layout.callee(node)
    if function is None or _expanded_size(function, facts) > _LARGEST_CALL:
        return []
    given = {value: facts.of(optional(node, index)) for index, value in enumerate(function.inputs)}
    body = facts.suppose(function.graph, given)
    return [Fact(fact.dtype, fact.shape, fact.content) for fact in map(body.of, function.outputs)]


def _expanded_size(function: ir.Function, facts: Facts) -> int:
    while facts.outer is not None:
        facts = facts.outer
    if (function, "size") not in facts.memo:
        callees = map(facts.layout.callee, walk(function.graph))
        sizes = (1 if callee is None else 10 + _expanded_size(callee, facts) for callee in callees)
        facts.memo[function, "size"] = sum(sizes)
    return facts.memo[function, "size"]


@infers("If")
def if_(node: ir.Node, facts: Facts) -> list[Fact]:
    if not fits_its_bodies(node):
        return []
    branches = [attribute(node, "else_branch"), attribute(node, "then_branch")]
    if (condition := facts.ints(node.inputs[0])) in ([0], [1]):
        branches = [branches[condition[0]]]
    outputs = zip(*(branch.outputs for branch in branches), strict=True)
    found = [_common([*map(facts.of, values)]) for values in outputs]
    if (node.version or 0) < 11 and any(f.shape is None or None in f.shape for f in found):
        facts.knowledge.doubted[node] = None  # its branches had to give the same shapes then
    return found


def _body_inputs(node: ir.Node, facts: Facts) -> list[Fact]:
    if node.op_type == "Loop":
        return [*_counters(attribute(node, "body")), *_carried(node, facts)]
    count = attribute(node, "num_scan_inputs")
    found = [Fact(fact.dtype, fact.shape) for fact in map(facts.of, node.inputs)]
    axes = attribute(node, "scan_input_axes", [0] * count)
    for fact, axis in zip(found[len(found) - count :], axes, strict=False):
        if fact.shape is not None and -len(fact.shape) <= axis < len(fact.shape):
            axis %= len(fact.shape)
            fact.shape = fact.shape[:axis] + fact.shape[axis + 1 :]
    return found


def _counters(body: ir.Graph) -> list[Fact]:
    """The trip's number, which onnxruntime gives the declared rank, and the condition."""
    declared = body.inputs[0].shape
    is_scalar = declared is not None and len(declared) == 0
    return [Fact(ir.DataType.INT64, () if is_scalar else None), Fact(ir.DataType.BOOL)]


def _carried(node: ir.Node, facts: Facts) -> list[Fact]:
    """What holds of a Loop's carried values before the first trip and after each, by induction."""
    body: ir.Graph = attribute(node, "body")
    guess = [Fact(fact.dtype, fact.shape) for fact in map(facts.of, node.inputs[2:])]
    for _ in range(3 if facts.depth < 2 else 0):
        trial = facts.suppose(body, dict(zip(body.inputs, [*_counters(body), *guess], strict=True)))
        after = map(trial.of, body.outputs[1:])
        shapes = [_common(pair).shape for pair in zip(guess, after, strict=False)]
        if shapes == [fact.shape for fact in guess]:
            return guess
        guess = [Fact(fact.dtype, shape) for fact, shape in zip(guess, shapes, strict=True)]
    return [Fact(fact.dtype) for fact in guess]


@infers("Loop")
def loop(node: ir.Node, facts: Facts) -> list[Fact]:
    if not fits_its_bodies(node):
        return []
    body: ir.Graph = attribute(node, "body")
    carried = _carried(node, facts)
    limit, condition = node.inputs[:2]
    starts = condition is None or facts.ints(condition) == [1]
    goes_on = body.outputs[0]
    while (copy := producer(goes_on, "Identity")) is not None:
        goes_on = operand(copy)
    counts = starts and (goes_on is body.inputs[1] or facts.ints(goes_on) == [1])
    trips = (facts.content(limit) or [0])[0] if counts else 0
    rows = (_static_part(facts.of(value)) for value in body.outputs[1 + len(carried) :])
    return carried + [_stacked(row, trips, 0) for row in rows]


@infers("Scan")
def scan(node: ir.Node, facts: Facts) -> list[Fact]:
    if not fits_its_bodies(node):
        return []
    body: ir.Graph = attribute(node, "body")
    inputs = _body_inputs(node, facts)
    states = inputs[: len(inputs) - attribute(node, "num_scan_inputs")]
    scanned = facts.shape(node.inputs[len(states)])
    trips = scanned[attribute(node, "scan_input_axes", [0])[0]] if scanned else 0
    rows = [_static_part(facts.of(value)) for value in body.outputs[len(states) :]]
    axes = attribute(node, "scan_output_axes", [0] * len(rows))
    return states + [_stacked(row, trips, axis) for row, axis in zip(rows, axes, strict=True)]


def _stacked(row: Fact, trips: dims.Dim, axis: int) -> Fact:
    """A scan output. With no trips, even its rank is up to the back end."""
    if row.shape is None or not dims.at_most(1, trips):
        return Fact(row.dtype)
    axis = normalize(axis, len(row.shape) + 1)
    return Fact(row.dtype, (*row.shape[:axis], trips, *row.shape[axis:]))
