"""Activation functions."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Operand, Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts import Facts
from nbpasses.facts.graphs import attribute, operand, operands, optional, producer, sole_reader
from nbpasses.rules.fusions.formulas import (
    Line,
    Polynomial,
    agrees,
    both_orders,
    family,
    is_float,
    is_ordinary,
    line,
    number,
    other_operand,
    polynomial,
    scaled_on,
    times,
    unscalings,
)

_GELU_ARGUMENTS = {
    "Erf": {1: math.sqrt(0.5)},
    "Tanh": {1: math.sqrt(2 / math.pi), 3: math.sqrt(2 / math.pi) * 0.044715},
}
_HARD_SWISH_ARGUMENT = {1: 1 / 6, 0: 0.5}
_LARGEST_OFFSET = 4  # beyond it, alpha * x + beta would lose digits that (x + c) * alpha keeps
_SWISH_OPSET = 24
_SOFTPLUS_IS_X = 15  # from here on, Softplus(x) rounds to x in 32 bits


class _Gated(NamedTuple):
    """`end` is factor * x * gate, where the gate's argument is a polynomial in x."""

    end: ir.Value
    factor: float
    x: ir.Value
    argument: Polynomial

    def becomes(self, result: Operand) -> Replace:
        return Replace(also={self.end: times(result, self.factor)}, min_saving=1)


def _gated(gate: ir.Value, factor: float, argument: ir.Value, facts: Facts) -> Iterator[_Gated]:
    """The ways to read what follows `factor * gate` as a product with the gate's own input."""
    gate, factor = scaled_on(gate, factor, facts)
    product = sole_reader(gate, "Mul")
    if product is None or not is_float(gate, facts):
        return
    for x, scale in unscalings(other_operand(product, gate), facts):
        if (found := polynomial(argument, x, facts)) is not None:
            end, rest = scaled_on(product.outputs[0], factor * scale, facts)
            if is_ordinary(rest, x, facts):
                yield _Gated(end, rest, x, found)


@family.rule(
    "Erf",
    "Tanh",
    safety=ROUNDING,
    example="""g (float[2, 3] x) => (float[2, 3] y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
            scaled = Div(x, root)  erf = Erf(scaled)  gate = Add(erf, one)
            twice = Mul(x, gate)  y = Mul(twice, half)
        }""",
    near_miss="""g (float[2, 3] x) => (float[2, 3] y)
        <float root = {1.41}, float one = {1}, float half = {0.5}> {
            scaled = Div(x, root)  erf = Erf(scaled)  gate = Add(erf, one)
            twice = Mul(x, gate)  y = Mul(twice, half)
        }""",
)
def fuse_gelu(node: ir.Node, facts: Context) -> Outcome:
    """x * (1 + erf(x / sqrt(2))) / 2, or its approximation with tanh, is a Gelu."""
    value, slope, offset = node.outputs[0], 1.0, 0.0
    for _ in range(2):  # 1 + t, or 0.5 + 0.5 * t
        reader = sole_reader(value)
        if reader is None or (step := line(reader, facts)) is None:
            return None
        value, slope, offset = reader.outputs[0], slope * step.slope, step.offset
        if offset:
            break
    if not offset or abs(slope) != abs(offset):
        return None
    # Both functions are odd, so 1 - f(-u) is 1 + f(u).
    wanted = {d: c * slope / offset for d, c in _GELU_ARGUMENTS[node.op_type].items()}
    outcome = None
    for found in _gated(value, 2 * offset, operand(node), facts):
        if agrees(found.argument, wanted, value, facts):
            form = "tanh" if node.op_type == "Tanh" else None
            return found.becomes(op.Gelu(found.x, approximate=form))
        if found.argument.keys() == wanted.keys():
            outcome = Keep("other-constant", "it has the form of a Gelu, but not its constants")
    return outcome


def _ceiling(clip: ir.Node, facts: Facts) -> float | None:
    """The upper bound of a Clip that starts at 0."""
    low = attribute(clip, "min", facts.scalar(optional(clip, 1)))
    high = attribute(clip, "max", facts.scalar(optional(clip, 2)))
    return float(high) if low == 0 and high is not None and 0 < high < 1e4 else None


@family.rule(
    "Clip",
    "HardSigmoid",
    safety=ROUNDING,
    example="""g (float[2, 3] x) => (float[2, 3] y)
        <float zero = {0}, float three = {3}, float six = {6}> {
            shifted = Add(x, three)  gate = Clip(shifted, zero, six)
            product = Mul(x, gate)  y = Div(product, six)
        }""",
)
def fuse_hard_swish(node: ir.Node, facts: Context) -> Outcome:
    """x * clip(x + 3, 0, 6) / 6 is a HardSwish."""
    if node.op_type == "Clip":
        if (top := _ceiling(node, facts)) is None:
            return None
        slope, offset = 1 / top, 0.0
    else:
        top, slope, offset = 1, attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
    for found in _gated(node.outputs[0], top, operand(node), facts):
        argument = {degree: c * slope for degree, c in found.argument.items()}
        argument[0] = argument.get(0, 0) + offset
        if agrees(argument, _HARD_SWISH_ARGUMENT, found.x, facts):
            return found.becomes(op.HardSwish(found.x))
    return None


@family.rule(
    "Clip",
    safety=ROUNDING,
    example="""g (float[2, 3] x) => (float[2, 3] y)
        <float zero = {0}, float three = {3}, float six = {6}> {
            shifted = Add(x, three)  clipped = Clip(shifted, zero, six)  y = Div(clipped, six)
        }""",
)
def fuse_hard_sigmoid(node: ir.Node, facts: Context) -> Outcome:
    """A shifted value that is clipped and then scaled to lie between 0 and 1 is a HardSigmoid."""
    top, clipped = _ceiling(node, facts), node.outputs[0]
    if top is None or not is_float(clipped, facts):
        return None
    inner = Line(operand(node), 1 / top)
    for _ in range(2):
        step = line(inner.source.producer(), facts)
        if step is None or sole_reader(inner.source) is None:
            break
        slope, offset = inner.slope * step.slope, inner.slope * step.offset + inner.offset
        if abs(offset) > _LARGEST_OFFSET or not is_ordinary(slope, clipped, facts):
            break
        inner = Line(step.source, slope, offset)
    gate = op.HardSigmoid(inner.source, alpha=inner.slope, beta=inner.offset)
    end, factor = scaled_on(clipped, top, facts)
    if factor == 1 and (end is not clipped or inner.source is not operand(node)):
        return Replace(also={end: gate}, min_saving=1)
    for found in _gated(clipped, top, operand(node), facts) if inner.offset else ():
        return found.becomes(op.Mul(found.x, gate))
    return None


@family.rule(
    "Log",
    "Where",
    safety=ROUNDING,
    example="""g (float[2, 3] x) => (float[2, 3] y) <float one = {1}> {
            e = Exp(x)  sum = Add(e, one)  y = Log(sum)
        }""",
)
def fuse_softplus(node: ir.Node, facts: Context) -> Outcome:
    """log(exp(x) + 1) is a Softplus, which needs no separate case for a large x."""
    if node.op_type == "Where":
        x, softplus = operand(node, 1), producer(node.inputs[2], "Softplus")
        if softplus is None or softplus.inputs[0] is not x or not is_float(x, facts):
            return None
        test = _threshold(operand(node), x, facts)
        is_idle = test is not None and test[0] and test[1] >= _SOFTPLUS_IS_X
        return Replace(softplus.outputs[0]) if is_idle else None
    step = line(operand(node).producer(), facts)
    exp = producer(step.source, "Exp") if step is not None and step[1:] == (1, 1) else None
    if exp is None or not is_float(operand(exp), facts):
        return None
    return Replace(op.Softplus(operand(exp)), absorbs=[exp])


@family.rule(
    "Tanh",
    safety=ROUNDING,
    example="""g (float[2, 3] x) => (float[2, 3] y) {
            soft = Softplus(x)  gate = Tanh(soft)  y = Mul(x, gate)
        }""",
)
def fuse_mish(node: ir.Node, facts: Context) -> Outcome:
    """x * tanh(softplus(x)) is a Mish."""
    softplus = producer(node.inputs[0], "Softplus")
    if softplus is None or sole_reader(operand(node)) is None:
        return None
    for found in _gated(node.outputs[0], 1, operand(softplus), facts):
        if found.argument == {1: 1}:
            return found.becomes(op.Mish(found.x))
    return None


@family.rule(
    "Sigmoid",
    safety=ROUNDING,
    example="""<ir_version: 11, opset_import: ["": 24]>
        g (float[2, 3] x) => (float[2, 3] y) { gate = Sigmoid(x)  y = Mul(x, gate) }""",
    near_miss="g (float[2, 3] x) => (float[2, 3] y) { gate = Sigmoid(x)  y = Mul(x, gate) }",
)
def fuse_swish(node: ir.Node, facts: Context) -> Outcome:
    """x * sigmoid(alpha * x) is a Swish."""
    for found in _gated(node.outputs[0], 1, operand(node), facts):
        alpha = found.argument.get(1, 0)
        if len(found.argument) == 1 and is_ordinary(alpha, found.x, facts):
            if (node.version or 0) > _SWISH_OPSET:
                return Keep("no-kernel", f"onnxruntime runs a Swish only in opset {_SWISH_OPSET}")
            return found.becomes(op.Swish(found.x, alpha=None if alpha == 1 else alpha))
    return None


def _threshold(condition: ir.Value, x: ir.Value, facts: Facts) -> tuple[bool, float] | None:
    """Whether a condition holds where x is above a number or below it, and the number."""
    test = producer(condition, "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    for swapped, (value, constant) in enumerate(both_orders(test)):
        if test is not None and value is x and (bound := number(constant, x, facts)) is not None:
            return test.op_type.startswith("Greater") != bool(swapped), bound
    return None


@family.rule(
    "Max",
    "Where",
    safety=ROUNDING,
    example="""g (float[2, 3] x) => (float[2, 3] y) <float slope = {0.1}> {
            leak = Mul(x, slope)  y = Max(x, leak)
        }""",
)
def fuse_leaky_relu(node: ir.Node, facts: Context) -> Outcome:
    """A choice of x where it is positive, and of a multiple of x elsewhere, is a LeakyRelu."""
    if len(node.inputs) != (2 if node.op_type == "Max" else 3):
        return None
    choices = operands(node)[-2:]
    for swapped, (x, leak) in enumerate((choices, choices[::-1])):
        step = line(leak.producer(), facts)
        if step is None or step.source is not x or step.offset or not is_float(x, facts):
            continue
        if node.op_type == "Max":
            fits = 0 < step.slope < 1
        else:
            fits = _threshold(operand(node), x, facts) == (not swapped, 0)
        if fits and is_ordinary(step.slope, x, facts):
            return Replace(op.LeakyRelu(x, alpha=step.slope), min_saving=1)
    return None


@family.rule(
    "Abs",
    safety=ROUNDING,
    example="""g (float[2, 3] x) => (float[2, 3] y) <float one = {1}> {
            size = Abs(x)  sum = Add(size, one)  y = Div(x, sum)
        }""",
)
def fuse_softsign(node: ir.Node, facts: Context) -> Outcome:
    """x / (1 + |x|) is a Softsign."""
    x, add = operand(node), sole_reader(node.outputs[0], "Add")
    if add is None or line(add, facts) != (node.outputs[0], 1, 1) or not is_float(x, facts):
        return None
    quotient = sole_reader(add.outputs[0], "Div")
    if quotient is None or quotient.inputs[0] is not x:
        return None
    return Replace(also={quotient.outputs[0]: op.Softsign(x)})


@family.rule(
    "Reciprocal",
    "Div",
    safety=ROUNDING,
    example="""g (float[2, 3] a, float[2, 3] b) => (float[2, 3] y) {
            inverse = Reciprocal(b)  y = Mul(a, inverse)
        }""",
)
def fuse_division(node: ir.Node, facts: Context) -> Outcome:
    """A product with a reciprocal is a Div."""
    divisor, inverse = operands(node)[-1], node.outputs[0]
    if node.op_type == "Div" and number(node.inputs[0], divisor, facts) != 1:
        return None
    product = sole_reader(inverse, "Mul")
    if product is None or not is_float(inverse, facts):
        return None
    return Replace(also={product.outputs[0]: op.Div(other_operand(product, inverse), divisor)})
