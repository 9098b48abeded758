"""A short Loop over constants alone is computed now, trip by trip."""

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.engine.rule import Family
from nbpasses.facts import Facts, dims, effects, operators
from nbpasses.facts.fact import ConstantFact, as_tensor, reshaped
from nbpasses.facts.graphs import attribute, captured, operands, subgraphs
from nbpasses.facts.slots import carried_count, fits_its_bodies
from nbpasses.rules.control_flow.bodies import if_read
from nbpasses.rules.control_flow.loops import DISPUTED_CONDITION, counters
from nbpasses.rules.folding import evaluate
from nbpasses.rules.folding.kernels import kernel_for

family = Family("constant loops", __doc__)

_MOST_STEPS = 2000  # nodes computed, over all trips
_LARGEST = 4096  # elements in any one tensor

_EXAMPLE = """g (float[2] x) => (float[2] y) <int64 n = {%d}, bool go = {1}, float[2] k = {1, 2}> {
    t = Loop(n, go, k) <body = step (int64 i, bool c, float[2] v) => (bool c, float[2] w) {
        w = %s }>
    y = Add(x, t) }"""


class _GiveUp(Exception):
    """Its one argument is the rule's answer."""


@family.rule(
    "Loop",
    safety=EXACT,
    example=_EXAMPLE % (5, "Add(v, k)"),
    near_miss=_EXAMPLE % (10**12, "Add(v, k)"),
)
def fold_loop_exactly(node: ir.Node, facts: Context) -> Outcome:
    """A short Loop that reads only constants can be computed now."""
    return _fold(node, facts, exact=True)


@family.rule("Loop", safety=ROUNDING, example=_EXAMPLE % (5, "Sin(v)"))
def fold_loop_with_rounding(node: ir.Node, facts: Context) -> Outcome:
    """A short Loop that reads only constants can be computed now, but the last bit may differ."""
    outcome = _fold(node, facts, exact=False)
    return outcome if isinstance(outcome, Replace) else None


def _fold(node: ir.Node, facts: Context, *, exact: bool) -> Outcome:
    if any(facts.tensor(value) is None for value in operands(node)) or not fits_its_bodies(node):
        return None
    body: ir.Graph = attribute(node, "body")
    trips, outer = facts.scalar(node.inputs[0]), captured(node)
    if trips is None or trips < 1 or any(facts.tensor(value) is None for value in outer):
        return None
    if node.inputs[1] is not None and facts.ints(node.inputs[1]) != [1]:
        return None
    if not effects.is_repeatable(node, facts):
        return Keep("not-repeatable", "it may give another result each time it runs")
    if trips * max(len(body), 1) > _MOST_STEPS:
        return Keep("too-long", f"its {trips:,} trips would take too long to compute now")
    try:
        results, rounded = _run(node, body, trips, facts)
    except _GiveUp as stop:
        return stop.args[0]
    return None if rounded == exact else Replace(*if_read(node, results), remove=[node])


def _run(
    node: ir.Node, body: ir.Graph, trips: int, facts: Context
) -> tuple[list[ir.TensorProtocol], bool]:
    """The Loop's outputs, and whether a back end might round them differently."""
    carried = [_known(value, facts) for value in operands(node)]
    carried = carried[len(carried) - carried_count(node) :]
    rows, rounded = [], False
    for trip in range(trips):
        if (first := counters(body, trip)) is None:
            raise _GiveUp(None)
        now = facts.suppose(body, {})
        for value, tensor in zip(body.inputs, (*map(as_tensor, first), *carried), strict=True):
            now.set(value, ConstantFact(tensor))
        for inner in body:
            rounded |= not _compute(inner, now)
        go, *results = (_known(value, now) for value in body.outputs)
        if go.shape.numpy() != first[1].shape:
            raise _GiveUp(None)
        carried = results[: len(carried)]
        rows.append([tensor.numpy() for tensor in results[len(carried) :]])
        if not go.numpy().item():
            if node.inputs[1] is None and trip + 1 < trips:
                raise _GiveUp(DISPUTED_CONDITION)
            break
    columns = list(zip(*rows, strict=True))
    if any(len({array.shape for array in column}) > 1 for column in columns):
        raise _GiveUp(None)
    stacked = [as_tensor(np.stack(column)) for column in columns]
    return [*(reshaped(tensor, tensor.shape.numpy()) for tensor in carried), *stacked], rounded


def _known(value: ir.Value, facts: Facts) -> ir.TensorProtocol:
    tensor = facts.of(value).tensor
    if tensor is None:
        raise _GiveUp(None)
    if tensor.size > _LARGEST:
        raise _GiveUp(Keep("too-large", f"{value.name} is too large to compute at each trip"))
    return tensor


def _compute(node: ir.Node, now: Facts) -> bool:
    """Record a node's outputs as constants, and say whether every back end would agree on them."""
    unable = Keep("no-kernel", f"nbpasses cannot compute this {node.op_type} as back ends do")
    if node.version is None or subgraphs(node) or node.op_type in operators.QUANTIZATION:
        raise _GiveUp(unable)
    if node.op_type == "Constant":
        return True
    given = [_known(value, now) for value in operands(node)]
    now.infer(node)
    fact, exact = now.of(node.outputs[0]), True
    is_view = node.op_type == "Identity" or node.op_type in operators.RESHAPES
    if is_view and fact.shape is not None and dims.is_static(fact.shape):
        results = [reshaped(given[0], fact.shape)]
    elif node.op_type in ("Shape", "Size") and fact.content is not None:
        results = [as_tensor(np.array(fact.content, np.int64))]
    elif (kernel := kernel_for(node, now)) is not None:
        outcome = evaluate(node, kernel, now, allowance=8 * _LARGEST)
        if not isinstance(outcome, Replace):
            raise _GiveUp(outcome)
        results, exact = list(outcome.outputs), kernel.exact
    else:
        raise _GiveUp(unable)
    for value, tensor in zip(node.outputs, results, strict=True):
        if tensor is not None:
            # A recipe would compute all the earlier trips again.
            stored = as_tensor(tensor.numpy()) if tensor.size <= _LARGEST else tensor
            now.set(value, ConstantFact(stored))
    return exact
