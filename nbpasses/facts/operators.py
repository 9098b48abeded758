"""What the ONNX specification says of each operator."""

import functools
from typing import NamedTuple

import onnx
import onnx_ir as ir

# An operator that changed after this opset may mean something that no rule has been checked for.
NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# One input, and each output element depends on the input element in its place alone.
UNARY = names(
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Cos Cosh Elu Erf Exp Expm1 "
    "Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu "
    "Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
)
COMPARISONS = names("Equal Greater GreaterOrEqual Less LessOrEqual")
# Elementwise over inputs that all broadcast against each other.
BROADCASTING = COMPARISONS | names(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow Sub Sum "
    "Where Xor"
)
REDUCTIONS = names(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
# The same elements in the same order, under another shape.
RESHAPES = names("Flatten Reshape Squeeze Unsqueeze")
RANDOM = names(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
)
QUANTIZATION = names("DequantizeLinear DynamicQuantizeLinear QuantizeLinear")


class Signature(NamedTuple):
    """An operator's schema in one opset, read once: the schema object is slow to ask."""

    schema: onnx.defs.OpSchema
    inputs: dict[str, int]  # the position of each formal input
    input_types: tuple[frozenset[str], ...]  # as in "tensor(float)"
    input_counts: range
    output_counts: range
    needed_inputs: tuple[int, ...]
    variadic: bool  # and none of the inputs may be left out
    attributes: dict[str, ir.AttributeType]
    needed_attributes: frozenset[str]


@functools.cache
def signature(op_type: str, opset: int, domain: str = "") -> Signature | None:
    """The operator as the opset defines it, or None if it does not, as far as we know."""
    if (not domain and opset > NEWEST_OPSET) or not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    if schema.deprecated:
        return None
    options, kinds = [formal.option for formal in schema.inputs], schema.FormalParameterOption
    return Signature(
        schema,
        {formal.name: index for index, formal in enumerate(schema.inputs)},
        tuple(frozenset(formal.types) for formal in schema.inputs),
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        tuple(index for index, option in enumerate(options) if option != kinds.Optional),
        kinds.Variadic in options and kinds.Optional not in options,
        {name: ir.AttributeType(int(attr.type)) for name, attr in schema.attributes.items()},  # type: ignore[call-overload]
        frozenset(name for name, attr in schema.attributes.items() if attr.required),
    )


def defect(node: ir.Node, opset: int) -> str | None:
    """How a node of the default domain departs from its schema, if it does."""
    formal = signature(node.op_type, opset)
    if formal is None:
        return f"opset {opset} has no {node.op_type} that nbpasses knows"
    inputs, attributes = node.inputs, node.attributes.data
    if len(inputs) not in formal.input_counts or len(node.outputs) not in formal.output_counts:
        return f"{node.op_type} cannot have {len(inputs)} inputs and {len(node.outputs)} outputs"
    if None in inputs:
        needed = range(len(inputs)) if formal.variadic else formal.needed_inputs
        if any(inputs[index] is None for index in needed if index < len(inputs)):
            return f"{node.op_type} lacks an input that it needs"
    for name, attr in attributes.items():
        if formal.attributes.get(name) is not attr.type:
            return f"{node.op_type} has no attribute {name!r} of type {attr.type.name}"
    if formal.needed_attributes and not formal.needed_attributes <= attributes.keys():
        return f"{node.op_type} lacks the attribute {min(formal.needed_attributes - {*attributes})}"
    return None


def takes_caller_attributes(node: ir.Node) -> bool:
    """Whether an attribute of a node in a function is only known at each call."""
    return any(attr.is_ref() for attr in node.attributes.data.values())
