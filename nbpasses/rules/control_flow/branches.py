"""An If whose choice is known, or makes no difference."""

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Outcome, Prune, Replace
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts.failures import must_fail
from nbpasses.facts.graphs import attribute, operand, producer, sole_reader, subgraphs
from nbpasses.facts.slots import fits_its_bodies, slots
from nbpasses.rules.control_flow.bodies import bypass, lift, origin, same_value
from nbpasses.rules.duplicates import graph_key
from nbpasses.rules.patterns import overridable

family = Family("branches", __doc__)


@family.rule(
    "If",
    safety=EXACT,
    since=1,
    example="""g (float[3] x) => (float[3] y) <bool on = {1}> {
        y = If(on) <
            then_branch = yes () => (float[3] a) { a = Sin(x) },
            else_branch = no () => (float[3] b) { b = Cos(x) }> }""",
    near_miss="""g (float[3] x, bool on = {1}) => (float[3] y) {
        y = If(on) <
            then_branch = yes () => (float[3] a) { a = Sin(x) },
            else_branch = no () => (float[3] b) { b = Cos(x) }> }""",
)
def inline_known_branch(node: ir.Node, facts: Context) -> Outcome:
    """An If whose condition is known is the branch that it takes."""
    condition = facts.ints(node.inputs[0])
    if condition is None:
        return overridable(facts, node.inputs[0])
    if len(condition) != 1 or not fits_its_bodies(node):
        return None
    side = "then_branch" if condition[0] else "else_branch"
    branch = attribute(node, side)
    why = f"The condition is always {'true' if condition[0] else 'false'}, so only {side} runs."
    return lift(node, branch, branch.outputs, why=why)


@family.rule(
    "If",
    safety=EXACT,
    example="""g (bool c, float[4] x) => (float[N] y) <int64[1] two = {2}> {
        y = If(c) <
            then_branch = yes () => (float[N] a) {
                size = Abs(two)  ones = ConstantOfShape(size)  a = Add(x, ones) },
            else_branch = no () => (float[N] b) { b = Cos(x) }> }""",
)
def drop_failing_branch(node: ir.Node, facts: Context) -> Outcome:
    """An If with a branch that fails on every input is its other branch.

    Once its shapes are folded, back ends see the failure and refuse to load the whole model.
    """
    if not fits_its_bodies(node):
        return None
    sound = [body for body in subgraphs(node) if not _fails(body, facts)]
    return lift(node, sound[0], sound[0].outputs) if len(sound) == 1 else None


def _fails(body: ir.Graph, facts: Context) -> bool:
    # onnxruntime lets a Concat off if the inputs that do not fit are empty, and a -1 beside a 0.
    strict = (n for n in body if n.op_type != "Concat" and not attribute(n, "allowzero"))
    return any(must_fail(node, facts) for node in strict)


@family.rule(
    "If",
    safety=EXACT,
    since=1,
    example="""g (bool c, float[3] x) => (float[3] y) {
        y = If(c) <
            then_branch = yes () => (float[3] a) { a = Sin(x) },
            else_branch = no () => (float[3] b) { b = Sin(x) }> }""",
)
def inline_equal_branches(node: ir.Node, facts: Context) -> Outcome:
    """An If whose branches do the same needs no condition."""
    if not fits_its_bodies(node):
        return None
    one, other = subgraphs(node)
    steps = [[n.op_type for n in branch if n.op_type != "Constant"] for branch in (one, other)]
    if steps[0] != steps[1] or graph_key(one, facts, {}) != graph_key(other, facts, {}):
        return None
    return lift(node, one, one.outputs)


@family.rule(
    "If",
    safety=EXACT,
    since=1,
    example="""g (bool c, float[3] x) => (float[3] y) {
        same, t = If(c) <
            then_branch = yes () => (float[3] a, float[3] b) { a = Identity(x)  b = Sin(x) },
            else_branch = no () => (float[3] p, float[3] q) { p = Identity(x)  q = Cos(x) }>
        y = Add(same, t) }""",
)
def bypass_forwarded_output(node: ir.Node, facts: Context) -> Outcome:
    """What both branches of an If merely hand on can be read directly."""
    if not fits_its_bodies(node):
        return None
    one, other = subgraphs(node)
    found = {}
    for slot, *results in zip(slots(node), one.outputs, other.outputs, strict=True):
        a, b = (origin(result, facts) for result in results)
        if same_value(a, b, facts):
            found[slot] = facts.tensor(a) if a.graph is one else a
    return bypass(node, found, facts)


@family.rule(
    "If",
    safety=EXACT,
    since=1,
    example="""g (bool c, float[3] x) => (float[3] y) {
        off = Not(c)
        y = If(off) <
            then_branch = yes () => (float[3] a) { a = Sin(x) },
            else_branch = no () => (float[3] b) { b = Cos(x) }> }""",
)
def swap_negated_branches(node: ir.Node, facts: Context) -> Outcome:
    """An If on a negated condition is an If on the condition, with its branches swapped."""
    condition = operand(node)
    negation = producer(condition, "Not")
    if negation is None or sole_reader(condition) is not node or not fits_its_bodies(node):
        return None
    swapped = [
        ir.AttrGraph(side, attribute(node, other), doc_string=node.attributes[other].doc_string)
        for side, other in (("then_branch", "else_branch"), ("else_branch", "then_branch"))
    ]
    return Replace(also={condition: operand(negation)}, prune=[Prune(node, attributes=swapped)])
