"""Remove the arguments and results of Loop, Scan, If and functions that nothing needs."""

from collections import defaultdict

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import FUNCTION, Family
from nbpasses.facts.graphs import is_used, node_name
from nbpasses.facts.slots import Owner, Slot, bodies_of, fits_its_bodies, nodes_of, slots
from nbpasses.rules.unused_args.needs import FOR_AN_OUTPUT, Argument, Needs, Part
from nbpasses.rules.unused_args.signatures import indispensable, without

family = Family(
    "eliminate_unused_args",
    "Remove the arguments and results of Loop, Scan, If and functions that nothing needs.",
)

_NAMES_SHOWN = 4


@family.rule(
    "Loop",
    safety=EXACT,
    since=1,
    backward=True,
    example="""g (float[3] x) => (float[3] y) <int64 n = {4}, bool go = {1}> {
        total, y = Loop(n, go, x, x) <body = step (int64 i, bool c, float[3] sum, float[3] v)
            => (bool c, float[3] next_sum, float[3] next_v) {
            next_sum = Add(sum, v)
            next_v = Sin(v)
        }> }""",
    near_miss="""<ir_version: 10, opset_import: ["": 18, "custom": 1]>
        g (float[3] x) => (float[3] y) <int64 n = {4}, bool go = {1}> {
        total, y = Loop(n, go, x, x) <body = step (int64 i, bool c, float[3] sum, float[3] v)
            => (bool c, float[3] next_sum, float[3] next_v) {
            next_sum = Add(sum, v)
            done = custom.Print(next_sum)
            next_v = Sin(v)
        }> }""",
)
def remove_unused_loop_values(node: ir.Node, facts: Context) -> Outcome:
    """A Loop need not carry or collect a value that nothing needs, or that only feeds itself."""
    return _trim(node, facts)


@family.rule(
    "Scan",
    safety=EXACT,
    since=9,
    backward=True,
    example="""g (float[2] start, float[3,2] p, float[3,2] q) => (float[2] y) {
        y = Scan(start, p, q) <num_scan_inputs = 2,
            body = step (float[2] v, float[2] a, float[2] b) => (float[2] w) {
                w = Add(v, b) }> }""",
    near_miss="""g (float[2] start, float[3,2] p) => (float[2] y) {
        y = Scan(start, p) <num_scan_inputs = 1,
            body = step (float[2] v, float[2] a) => (float[2] w) { w = Sin(v) }> }""",
)
def remove_unused_scan_values(node: ir.Node, facts: Context) -> Outcome:
    """A Scan can do without the inputs, states and outputs that nothing needs."""
    return _trim(node, facts)


@family.rule(
    "If",
    safety=EXACT,
    since=1,
    backward=True,
    example="""g (bool c, float[3] x) => (float[3] y) {
        spare, y = If(c) <
            then_branch = yes () => (float[3] a, float[3] b) { a = Sin(x)  b = Neg(x) },
            else_branch = no () => (float[3] p, float[3] q) { p = Cos(x)  q = Abs(x) }> }""",
    near_miss="""<ir_version: 10, opset_import: ["": 18, "custom": 1]>
        g (bool c, float[3] x) => (float[3] y) {
        spare = If(c) <
            then_branch = yes () => (float[3] a) { done = custom.Print(x)  a = Sin(x) },
            else_branch = no () => (float[3] p) { p = Cos(x) }>
        y = Relu(x) }""",
)
def remove_unused_if_outputs(node: ir.Node, facts: Context) -> Outcome:
    """An output of an If that nothing needs can go from both branches."""
    return _trim(node, facts)


@family.rule(
    FUNCTION,
    safety=EXACT,
    example="""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[3] x) => (float[3] y) { e = Exp(x)  y = local.Twice(x, e) }
        <domain: "local", opset_import: ["": 18]>
        Twice (a, ignored) => (b) { b = Add(a, a) }""",
    near_miss="""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[3] x) => (float[3] y, float[3] z) {
            t, spare = local.Both(x)
            y, z = local.Both(t) }
        <domain: "local", opset_import: ["": 18]>
        Both (a) => (s, c) { s = Sin(a)  c = Cos(a) }""",
)
def remove_unused_function_args(function: ir.Function, facts: Context) -> Outcome:
    """An input or an output of a function that no call needs can go from it and from every call."""
    calls = facts.layout.callers(function)
    outcome = _trim(function, facts) if calls else None
    if outcome is not None:
        return outcome
    for call in calls:
        for value in call.outputs:
            if value.name and not is_used(value) and any(map(is_used, call.outputs)):
                why = f"the call {node_name(call)!r} does not need {value.name!r}, but another does"
                return Keep("other-caller", why, involves=(node_name(call), value.name))
    return None


def _trim(owner: Owner, facts: Context) -> Outcome:
    """Drop the owner's unneeded slots, with the nodes and the other slots that they feed."""
    if isinstance(owner, ir.Node) and not fits_its_bodies(owner):
        return None
    needs = facts.memo.get("needs") or facts.memo.setdefault("needs", Needs(facts))
    own, nodes = slots(owner), nodes_of(owner, facts.layout)
    emptied: list[ir.Node] = []  # unneeded nodes that could not stand without their slots
    while True:
        unneeded = needs.unneeded([*own, *nodes, *emptied])
        if all(node in unneeded for node in nodes):
            return None  # dead code, which goes whole
        spare = [slot for slot in own if slot in unneeded]
        if not spare:
            return next((needs.why[s] for s in own if needs.why[s] is not FOR_AN_OUTPUT), None)
        dead, dropped = _all_fed_by([*spare, *filter(unneeded.__contains__, emptied)], unneeded)
        invalid = {
            node: found
            for holder, some in dropped.items()
            for node in nodes_of(holder, facts.layout)
            if node not in dead and (found := indispensable(node, some)) is not None
        }
        if not invalid:
            break
        idle = needs.unneeded(invalid)
        emptied += filter(idle.__contains__, invalid)
        # The innermost go first: what they must keep may be enough for those around them.
        depths = {node: _depth(node, facts) for node in invalid if node not in idle}
        deepest = max(depths.values(), default=0)
        needs.why.update(invalid[node] for node, depth in depths.items() if depth == deepest)
    prune = [edit for holder, some in dropped.items() for edit in without(holder, some, facts)]
    return Replace(prune=prune, remove=list(dead), why=f"Nothing needs {_names(spare)}.")


def _depth(node: ir.Node, facts: Context) -> int:
    owner = None if node.graph is None else facts.layout.owner.get(node.graph)
    return 0 if owner is None else 1 + _depth(owner, facts)


def _all_fed_by(
    start: list[Part], unneeded: dict[Part, list[Part]]
) -> tuple[dict[ir.Node, None], dict[Owner, list[Slot]]]:
    """The nodes and the slots that must go at once, since each reads what another gives."""
    found: list[Part] = list(start)
    seen = set(found)
    for part in found:
        fed = unneeded[part]
        if isinstance(part, Argument):
            fed = [part.call if part.call in unneeded else part.slot]
        for other in fed:
            if other not in seen:
                seen.add(other)
                found.append(other)
    dropped = defaultdict(list)
    for slot in found:
        if isinstance(slot, Slot):
            dropped[slot.owner].append(slot)
    return dict.fromkeys(part for part in found if isinstance(part, ir.Node)), dropped


def _names(some: list[Slot]) -> str:
    names = []
    for owner, given, result in some[:_NAMES_SHOWN]:
        value = bodies_of(owner)[0].inputs[given] if result is None else owner.outputs[result]  # type: ignore[index]
        names.append(value.name or f"output {result}")
    more = len(some) - len(names)
    return " or ".join(names) + (f", or {more} more" if more else "")
