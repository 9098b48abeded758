"""A Reshape of a constant is a constant, and needs no copy of its bytes."""

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import dims
from nbpasses.facts.fact import reshaped
from nbpasses.facts.graphs import attribute, optional
from nbpasses.facts.infer.movement import reshape_result
from nbpasses.rules.patterns import overridable

family = Family("fold_constant_reshape", "Store a constant in the shape that it is read in.")


@family.rule(
    "Reshape",
    safety=EXACT,
    since=1,
    example="""g (float[2,2] x) => (float[2,2] y)
        <float[4] w = {1, 2, 3, 4}, int64[2] shape = {2, -1}> {
        square = Reshape(w, shape)
        y = Add(x, square) }""",
    near_miss="""g (int64[2] shape) => (float[?,?] y) <float[4] w = {1, 2, 3, 4}> {
        y = Reshape(w, shape) }""",
)
def reshape_constant(node: ir.Node, facts: Context) -> Outcome:
    """A constant that is read through a Reshape can be stored in that shape."""
    tensor = facts.tensor(node.inputs[0])
    if tensor is None:
        return overridable(facts, node.inputs[0])
    target, given = facts.parameter(node, "shape"), optional(node, 1)
    if target is None or not dims.is_static(target):
        return overridable(facts, given) or Keep(
            "shape-not-constant", "the new shape is only known when the model runs"
        )
    try:
        if given is not None and facts.rank(given) != 1:
            raise ValueError("a shape must be a list")
        shape = reshape_result(facts.shape(node.inputs[0]), target, attribute(node, "allowzero", 0))
    except ValueError as error:
        return Keep("illegal-shape", f"{list(tensor.shape)} cannot become {target}: {error}")
    # If others read the constant too, the file would hold it twice.
    return Replace(reshaped(tensor, shape), max_growth=0)
