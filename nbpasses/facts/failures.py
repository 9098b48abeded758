"""Nodes that fail on every input. A model runs in spite of one, if its body is never entered."""

import onnx_ir as ir

from nbpasses.facts import operators
from nbpasses.facts.facts import Facts
from nbpasses.facts.graphs import is_used
from nbpasses.facts.infer.long_tail import type_error

# To ask onnx is slow, and most nodes are of these kinds.
_AS_STRICT_AS_ONNX = (
    operators.UNARY
    | operators.BROADCASTING
    | operators.names("Concat Constant Identity MatMul Reshape Shape Size")
)


def must_fail(node: ir.Node, facts: Facts) -> bool:
    """Whether both our inference and onnx's refuse the shapes that a node is given."""
    if node.domain or node.graph is None or not node.outputs:
        return False
    shapeless = facts.shape(node.outputs[0]) is None
    if not shapeless or (node.version is not None and node.op_type != "Reshape"):
        return False
    # onnx lets a Pad cut off more than there is, and then fails on the negative size.
    is_overcut = node.op_type == "Pad" and node in facts.knowledge.doubted
    return any(map(is_used, node.outputs)) and (is_overcut or _is_refused(node, facts))


def may_not_load(node: ir.Node, facts: Facts) -> bool:
    """Whether onnx refuses a node, as it does some in which our inference sees no fault."""
    if node.op_type in _AS_STRICT_AS_ONNX:
        return must_fail(node, facts)
    return not node.domain and _is_refused(node, facts)


def _is_refused(node: ir.Node, facts: Facts) -> bool:
    opset = facts.layout.opsets[node.graph].get("", 0)  # type: ignore[index]
    if operators.takes_caller_attributes(node) or operators.defect(node, opset):
        return False
    return type_error(node, facts, opset) is not None
