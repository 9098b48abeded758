"""Loops that run at most once, and values that a loop carries without changing them."""

from collections import Counter

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Operand, Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import dims
from nbpasses.facts.graphs import attribute, is_used, operand
from nbpasses.facts.slots import carried_count, fits_its_bodies, result_place, slots
from nbpasses.rules.control_flow.bodies import bypass, if_read, lift, origin, same_value
from nbpasses.rules.patterns import overridable

family = Family("loops", __doc__)

DISPUTED_CONDITION = Keep(
    "undefined", "back ends differ on whether a Loop with no condition obeys its body's"
)
_OPTIONAL_CARRIED = Keep("optional", "it takes an optional, and may give what is in it instead")


def counters(body: ir.Graph, trip: int) -> list[np.ndarray] | None:
    """The first two inputs of a body. onnxruntime gives them the ranks declared for them."""
    shapes = [value.shape for value in body.inputs[:2]]
    if any(shape is None or len(shape) > 1 for shape in shapes):
        return None
    first, second = ([1] * len(shape or ()) for shape in shapes)
    return [np.full(first, trip, np.int64), np.full(second, True)]


def _carries_an_optional(node: ir.Node) -> bool:
    values = (*node.inputs, *attribute(node, "body").inputs)
    return any(value is not None and isinstance(value.type, ir.OptionalType) for value in values)


@family.rule(
    "Loop",
    safety=EXACT,
    since=1,
    example="""g (float[3] x) => (float[3] y) <int64 n = {0}, bool go = {1}> {
        t = Loop(n, go, x) <body = step (int64 i, bool c, float[3] v) => (bool c, float[3] w) {
            w = Exp(v) }>
        y = Tanh(t) }""",
    near_miss="""g (float[N] x) => (float[T,N] ys) <int64 n = {0}, bool go = {1}> {
        ys = Loop(n, go) <body = step (int64 i, bool c) => (bool c, float[N] s) {
            s = Exp(x) }> }""",
)
def remove_loop_that_never_runs(node: ir.Node, facts: Context) -> Outcome:
    """A Loop that makes no trip gives its initial values."""
    if not fits_its_bodies(node):
        return None
    trips = facts.content(node.inputs[0]) or []
    if facts.ints(node.inputs[1]) != [0] and not (len(trips) == 1 and dims.at_most(trips[0], 0)):
        return None
    if _carries_an_optional(node):
        return _OPTIONAL_CARRIED
    results: list[Operand] = list(node.inputs[2:])
    collected = attribute(node, "body").outputs[1 + len(results) :]
    for value, output in zip(collected, node.outputs[len(results) :], strict=True):
        results.append(_nothing_collected(value, facts))
        if results[-1] is None and is_used(output):
            why = f"with no trip, back ends differ on the shape of {output.name}"
            return Keep("unknown-shape", why)
    return Replace(*if_read(node, results), remove=[node])


def _nothing_collected(value: ir.Value, facts: Context) -> np.ndarray | None:
    """Back ends take the shape of an empty scan output from what the body declares."""
    dtype, shape = facts.dtype(value), facts.shape(value)
    if dtype is None or shape is None or value.shape is None or not dims.is_static(shape):
        return None
    return np.zeros((0, *shape), dtype.numpy()) if shape == value.shape.dims else None  # type: ignore[type-var]


@family.rule(
    "Loop",
    safety=EXACT,
    since=1,
    example="""g (float[3] x) => (float[3] y) <int64 n = {1}, bool go = {1}> {
        y = Loop(n, go, x) <body = step (int64 i, bool c, float[3] v) => (bool c, float[3] w) {
            w = Exp(v) }> }""",
    near_miss="""g (float[3] x) => (float[3] y) <int64 n = {5}, bool stop = {0}> {
        y = Loop(n, "", x) <body = step (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
            d = Identity(stop)
            w = Exp(v) }> }""",
)
def inline_loop_that_runs_once(node: ir.Node, facts: Context) -> Outcome:
    """A Loop that makes exactly one trip is its body."""
    if not fits_its_bodies(node):
        return None
    body: ir.Graph = attribute(node, "body")
    limit, condition = node.inputs[:2]
    trips = facts.content(limit) or []
    starts = limit is None or (len(trips) == 1 and dims.at_most(1, trips[0]))
    if not starts or (condition is not None and facts.ints(condition) != [1]):
        return overridable(facts, limit) if limit and _default_is_short(limit, facts) else None
    if trips != [1]:
        if facts.ints(body.outputs[0]) != [0]:
            return None
        if condition is None:
            return DISPUTED_CONDITION
    if _carries_an_optional(node):
        return _OPTIONAL_CARRIED
    if (first := counters(body, 0)) is None:
        return Keep("unknown-rank", "the body does not declare the ranks of its first two inputs")
    given = dict(zip(body.inputs, (*first, *node.inputs[2:]), strict=True))
    last = 1 + carried_count(node)
    results = [*body.outputs[1:last], *(op.Unsqueeze(v, axes=[0]) for v in body.outputs[last:])]
    return lift(node, body, results, also=given, min_saving=0)


def _default_is_short(limit: ir.Value, facts: Context) -> bool:
    default = limit.const_value if facts.is_overridable(limit) else None
    return default is not None and default.size == 1 and default.numpy().item() <= 1


@family.rule(
    "Loop",
    "Scan",
    safety=EXACT,
    since=1,
    example="""g (float[3] k, float[3] x) => (float[3] y) <int64 n = {4}, bool go = {1}> {
        same, t = Loop(n, go, k, x) <body = step (int64 i, bool c, float[3] a, float[3] v)
            => (bool c, float[3] b, float[3] w) { b = Identity(a)  w = Mul(v, a) }>
        y = Sub(t, same) }""",
    near_miss="""<ir_version: 5, opset_import: ["": 10]>
        g (int64 n, bool go, float[3] k) => (float[3] y, float[T,3] ys) {
        y, ys = Loop(n, go, k) <body = step (int64 i, bool c, float[3] a)
            => (bool c, float[3] b, float[3] s) { b = Identity(a)  s = Sin(a) }> }""",
)
def bypass_loop_invariant(node: ir.Node, facts: Context) -> Outcome:
    """A value that a loop hands on unchanged is its initial value, inside the loop and after it."""
    if not fits_its_bodies(node):
        return None
    body: ir.Graph = attribute(node, "body")
    found, times_given = {}, Counter(body.outputs)
    for slot in slots(node):
        if slot.input is None or slot.output is None:
            continue
        initial, inner = operand(node, slot.input), body.inputs[slot.input]
        result = body.outputs[result_place(slot)]
        source = origin(result, facts)
        # A body cannot give an outer value directly, so it must not give this input elsewhere.
        if times_given[inner] > (inner is result):
            continue
        if source is inner or same_value(source, initial, facts):
            found[slot] = initial
    return _OPTIONAL_CARRIED if found and _carries_an_optional(node) else bypass(node, found, facts)
