"""Nodes that hand their input on under another name."""

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import MALFORMED, Family
from nbpasses.errors import ModelError
from nbpasses.facts import operators
from nbpasses.facts.graphs import node_name, operand, subgraphs, uses

family = Family("eliminate_identity", "Remove nodes that only give a value another name.")

TENSORFLOW = "ai.onnx.converters.tensorflow"


def _boundary(node: ir.Node, facts: Context) -> Keep | None:
    """With keep_boundaries=True, what holds a pass-through node in place."""
    if not facts.options.keep_boundaries:
        return None
    sources = [value for value in node.inputs if value is not None]
    edge = any(v.is_graph_input() and v.graph in facts.layout.owner for v in sources) or (
        node.graph in facts.layout.owner and any(v.is_graph_output() for v in node.outputs)
    )
    neighbours = [v.producer() for v in sources] + [
        use.node for v in node.outputs for use in uses(v)
    ]
    if edge or any(other is not None and subgraphs(other) for other in neighbours):
        return Keep("boundary", "it stands at a subgraph's boundary", "keep_boundaries=False", 1)
    return None


@family.rule(
    "Identity",
    MALFORMED,
    safety=EXACT,
    since=1,
    example="g (float[3] x) => (float[3] y) { t = Identity(x)  y = Relu(t) }",
    near_miss="g (float[3] x) => (float[3] y) { t = Identity(x, x)  y = Relu(t) }",
)
def bypass_identity(node: ir.Node, facts: Context) -> Outcome:
    """The readers of an Identity can read its input."""
    if node.version is None:
        if node.op_type != "Identity" or node.graph is None:
            return None
        fault = operators.defect(node, facts.layout.opsets[node.graph].get("", 0))
        return Keep("malformed", fault or "it departs from its schema")
    if node.outputs[0].is_graph_output():
        return None
    return _boundary(node, facts) or Replace(node.inputs[0])


@family.rule(
    "Identity",
    safety=EXACT,
    since=1,
    example="g (float[3] x) => (float[3] y) { t = Relu(x)  y = Identity(t) }",
    near_miss="g (float[3] x) => (float[3] y) { y = Identity(x) }",
)
def rename_to_output(node: ir.Node, facts: Context) -> Outcome:
    """The source of an Identity that makes a graph output can take the output's name."""
    source, output = operand(node), node.outputs[0]
    if not output.is_graph_output():
        return None
    return facts.renaming_obstacle(source, output) or _boundary(node, facts) or Replace(source)


@family.rule(
    *(f"{TENSORFLOW}::{name}" for name in ("Identity", "IdentityN", "ReadVariableOp")),
    safety=EXACT,
    example=f"""<ir_version: 10, opset_import: ["": 18, "{TENSORFLOW}": 1]>
        g (float[3] a, float[3] b) => (float[3] y) {{
            p, q = {TENSORFLOW}.IdentityN(a, b)
            y = Add(p, q)
        }}""",
    near_miss=f"""<ir_version: 10, opset_import: ["": 18, "{TENSORFLOW}": 1]>
        g (float[3] variable, float[3] x) => (float[3] y) {{
            before = {TENSORFLOW}.ReadVariableOp(variable)
            done = {TENSORFLOW}.AssignVariableOp(variable, x)
            y = Add(before, x)
        }}""",
)
def bypass_tensorflow_identity(node: ir.Node, facts: Context) -> Outcome:
    """TensorFlow's Identity, IdentityN and ReadVariableOp hand each input on unchanged."""
    if len(node.inputs) != len(node.outputs):
        raise ModelError(
            f"The {node.op_type} node {node_name(node)!r} has {len(node.inputs)} inputs and "
            f"{len(node.outputs)} outputs, but must have as many of each."
        )
    if not node.inputs or None in node.inputs:
        return Keep("malformed", "an input is missing")
    if node.op_type == "ReadVariableOp" and _writes_variables(facts):
        return Keep(
            "variable-is-written", "the model writes variables, so the time of a read matters"
        )
    return _boundary(node, facts) or Replace(*node.inputs)


def _writes_variables(facts: Context) -> bool:
    if "writes variables" not in facts.memo:
        ops = {node.op_type for node in facts.layout.nodes if node.domain == TENSORFLOW}
        writers = ("Assign", "ResourceApply", "ResourceScatter", "ResourceSparseApply", "Scatter")
        others = (
            "ResourceStridedSliceAssign",
            "ResourceCountUpTo",
            "DestroyResourceOp",
            "Stateful",
        )
        facts.memo["writes variables"] = any(op.startswith(writers + others) for op in ops)
    return facts.memo["writes variables"]
