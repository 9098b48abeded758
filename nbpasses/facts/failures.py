"""Nodes that fail on every input. A model runs in spite of one, if its body is never entered."""

import onnx_ir as ir

from nbpasses.facts import operators
from nbpasses.facts.facts import Facts
from nbpasses.facts.graphs import is_used
from nbpasses.facts.infer.long_tail import type_error


def must_fail(node: ir.Node, facts: Facts) -> bool:
    """Whether both our inference and onnx's refuse the shapes that a node is given."""
    if node.domain or node.graph is None or not node.outputs:
        return False
    shapeless = facts.shape(node.outputs[0]) is None
    if not shapeless or (node.version is not None and node.op_type != "Reshape"):
        return False
    opset = facts.layout.opsets[node.graph].get("", 0)
    if operators.takes_caller_attributes(node) or operators.defect(node, opset):
        return False
    return any(map(is_used, node.outputs)) and type_error(node, facts, opset) is not None
