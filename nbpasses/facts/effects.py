"""What running a node may do besides computing its outputs from its inputs."""

from collections.abc import Callable

import onnx_ir as ir

from nbpasses.facts import operators
from nbpasses.facts.facts import Facts
from nbpasses.facts.graphs import attribute, optional


def _anywhere(node: ir.Node, facts: Facts, test: Callable[[ir.Node, Facts], bool]) -> bool:
    """Whether the test holds of a node, or of one in its subgraphs or in the function it calls."""
    function = None if node.version is not None else facts.layout.callee(node)
    if function is None and test(node, facts):
        return True
    if function is not None:
        if (function, test) not in facts.memo:
            facts.memo[function, test] = any(_anywhere(inner, facts, test) for inner in function)
        if facts.memo[function, test]:
            return True
    bodies = facts.layout.subgraphs.get(node)
    return bodies is not None and any(_anywhere(n, facts, test) for body in bodies for n in body)


def _is_unknown(node: ir.Node, facts: Facts) -> bool:
    if node.version is not None or node.graph is None:
        return False
    opset = facts.layout.opsets[node.graph].get(node.domain, 0)
    return operators.signature(node.op_type, opset, node.domain) is None


def _is_unrepeatable(node: ir.Node, facts: Facts) -> bool:
    if node.op_type == "Dropout" and node.version is not None:
        if node.version < 7:
            return not attribute(node, "is_test", 0)
        training = optional(node, 2)
        return training is not None and facts.ints(training) != [0]
    if node.op_type == "BatchNormalization":
        return len(node.outputs) > 1 or (
            "training_mode" in node.attributes and attribute(node, "training_mode") != 0
        )
    return node.op_type in operators.RANDOM or node.op_type == "Dropout" or _is_unknown(node, facts)


def may_have_effects(node: ir.Node, facts: Facts) -> bool:
    """Whether the node holds an operator that we do not know, and so must run even if unread."""
    return _anywhere(node, facts, _is_unknown)


def is_repeatable(node: ir.Node, facts: Facts) -> bool:
    """Whether equal inputs give equal outputs: nothing in it is random, training or unknown."""
    return not _anywhere(node, facts, _is_unrepeatable)
