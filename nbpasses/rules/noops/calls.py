"""Expressions and calls that only return their argument."""

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import CALL, MALFORMED, Family
from nbpasses.facts import effects
from nbpasses.facts.graphs import attribute, is_used, optional, producer

family = Family("calls", __doc__)


@family.rule(
    "pnnx::Expression",
    "pnnx::pnnx.Expression",
    MALFORMED,  # pnnx itself writes the whole name as the operator, in the default domain
    safety=EXACT,
    example="""<ir_version: 10, opset_import: ["": 20, "pnnx": 1]>
        g (float[3] x) => (float[3] y) { t = pnnx.Expression<expr = "@0">(x)  y = Relu(t) }""",
    near_miss="""<ir_version: 10, opset_import: ["": 20, "pnnx": 1]>
        g (float[3] x) => (float[3] y) { y = pnnx.Expression<expr = "@0">(x, x) }""",
)
def remove_plain_expression(node: ir.Node, facts: Context) -> Outcome:
    """A pnnx.Expression whose whole text is `@0` returns its argument."""
    if not node.domain and node.op_type != "pnnx.Expression":
        return None
    if attribute(node, "expr") not in ("@0", b"@0"):
        return None
    if len(node.inputs) != 1 or len(node.outputs) != 1 or node.inputs[0] is None:
        return Keep("malformed", "it does not have exactly one input and one output")
    return Replace(node.inputs[0])


def _returned_input(output: ir.Value, facts: Context) -> ir.Value | None:
    """The input of its function that an output is another name for."""
    value: ir.Value | None = output
    while (node := producer(value, "Identity")) is not None and node not in facts.pins:
        value = node.inputs[0]
    return value if value is not None and value.is_graph_input() else None


@family.rule(
    CALL,
    safety=EXACT,
    example="""<ir_version: 10, opset_import: ["": 20, "local": 1]>
        g (float[3] x) => (float[3] y) { t = local.Same(x)  y = Relu(t) }
        <domain: "local", opset_import: ["": 20]>
        Same (a) => (b) { b = Identity(a) }""",
    near_miss="""<ir_version: 10, opset_import: ["": 20, "local": 1, "custom": 1]>
        g (float[3] x) => (float[3] y) { t = local.Logged(x)  y = Relu(t) }
        <domain: "local", opset_import: ["": 20, "custom": 1]>
        Logged (a) => (b) { done = custom.Print(a)  b = Identity(a) }""",
)
def bypass_plain_call(node: ir.Node, facts: Context) -> Outcome:
    """Where a function returns its input, the readers of the call can read the argument."""
    function = facts.layout.callee(node)
    if function is None:
        return None
    sources: dict[ir.Value, ir.Value] = {}
    for result, output in zip(node.outputs, function.outputs, strict=False):
        returned = _returned_input(output, facts) if is_used(result) else None
        if returned is not None and (given := optional(node, function.inputs.index(returned))):
            sources[result] = given
    if any(is_used(result) and result not in sources for result in node.outputs):
        # The call stays, so it may as well go on making the outputs of the graph.
        sources = {old: new for old, new in sources.items() if not old.is_graph_output()}
    if not sources:
        return None
    if effects.may_have_effects(node, facts):
        return Keep("unknown-operator", "the function also runs an operator that is not known")
    return Replace(also=sources)
