"""Whatever no output needs."""

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Prune, Replace
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import CONSTANT, FUNCTION, MODEL, UNUSED, Family
from nbpasses.facts import effects
from nbpasses.facts.graphs import is_used

family = Family("eliminate_dead_code", "Remove whatever no output needs.")


@family.rule(
    UNUSED,
    safety=EXACT,
    example="g (float[3] x) => (float[3] y) { a = Sin(x)  b = Cos(a)  y = Relu(x) }",
    near_miss="""<ir_version: 10, opset_import: ["": 18, "custom": 1]>
        g (float[3] x) => (float[3] y) { done = custom.Print(x)  y = Relu(x) }""",
)
def remove_dead_node(node: ir.Node, facts: Context) -> Outcome:
    """A node whose results nobody reads can go, with all that only it needed."""
    if effects.may_have_effects(node, facts):
        return Keep("unknown-operator", "an operator that we do not know may have side effects")
    return Replace(remove=[node])


@family.rule(
    CONSTANT,
    safety=EXACT,
    example="g (float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Relu(x) }",
    near_miss="g (float[3] x, float[3] w = {1, 2, 3}) => (float[3] y) { y = Relu(x) }",
)
def remove_unused_constant(value: ir.Value, facts: Context) -> Outcome:
    """An initializer or a Constant that nobody reads can go."""
    if is_used(value):
        return None
    if facts.is_overridable(value):
        return Keep(
            "overridable", "it is an input that callers may feed", "freeze_initializers=True"
        )
    return Replace(remove=[value])


@family.rule(
    "LayerNormalization",
    "Dropout",
    "Unique",
    safety=EXACT,
    example="""g (float[2,4] x, float[4] gain) => (float[2,4] y) {
        y, mean = LayerNormalization(x, gain) }""",
)
def remove_unused_optional_output(node: ir.Node, facts: Context) -> Outcome:
    """An optional last output that nobody reads need not be computed.

    MaxPool keeps its indices: without them onnxruntime treats -inf and NaN differently.
    """
    last = max((index for index, value in enumerate(node.outputs) if is_used(value)), default=0)
    unused = range(last + 1, len(node.outputs))
    if not any(node.outputs[index].name for index in unused):
        return None
    return Replace(prune=[Prune(node, outputs=unused)])


@family.rule(
    FUNCTION,
    safety=EXACT,
    example="""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[3] x) => (float[3] y) { y = Relu(x) }
        <domain: "local", opset_import: ["": 18]>
        Twice (a) => (b) { b = Add(a, a) }""",
)
def remove_unused_function(function: ir.Function, facts: Context) -> Outcome:
    """A function that nobody calls can go."""
    if facts.layout.callers(function) or facts.has_training_graphs:
        return None
    return Replace(remove=[function])


@family.rule(
    MODEL,
    safety=EXACT,
    example="""<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 3]>
        g (float[3] x) => (float[3] y) { y = Relu(x) }""",
)
def remove_unused_opset_import(model: ir.Model, facts: Context) -> Outcome:
    """The import of a domain that no node uses can go."""
    if set(model.opset_imports) <= {""} or facts.has_training_graphs:
        return None
    used = {"", *(node.domain for node in facts.layout.position if node.graph is not None)}
    for function in model.functions.values():
        used.update((function.domain, *function.opset_imports))
    unused = [domain for domain in model.opset_imports if domain not in used]
    if not unused or len(unused) == len(model.opset_imports):
        return None
    return Replace(remove=unused, why=f"No node uses the domain {' or '.join(unused)}.")
