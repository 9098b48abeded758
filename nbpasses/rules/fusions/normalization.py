"""Layer, instance and root-mean-square normalization."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Keep, Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts import Facts, dims, operators
from nbpasses.facts.graphs import (
    is_op,
    operand,
    operands,
    producer,
    sole_reader,
    uses,
)
from nbpasses.rules.fusions.affine import LARGEST_FILLER, parameter, spans, split_flat
from nbpasses.rules.fusions.formulas import (
    Reduction,
    both_orders,
    close,
    count,
    family,
    is_float,
    line,
    number,
    other_operand,
    reduction,
    squared,
    unscaled,
)

_ROOM = 2 * 4 * LARGEST_FILLER


@dataclasses.dataclass
class _Norm:
    """`end` is (x - mean) / sqrt(variance + epsilon) * scale + bias, or that without the mean."""

    x: ir.Value
    axes: list[int]
    epsilon: float
    is_centred: bool
    end: ir.Value
    scale: ir.Value | None = None
    bias: ir.Value | None = None


def _mean(
    value: ir.Value, facts: Facts, keepdims: int, total: str = "ReduceSum"
) -> Reduction | None:
    """What the value is the mean of; with ReduceSumSquare, the mean square."""
    if keepdims and (restore := producer(value, *operators.RESHAPES)) is not None:
        found = _mean(operand(restore), facts, 0, total)
        return found if found and found.keeps_axes(value, facts) else None
    if total == "ReduceSum" and (found := reduction(value, "ReduceMean", facts, keepdims=keepdims)):
        return found
    source, factor = unscaled(value, facts)
    found = reduction(source, total, facts, keepdims=keepdims)
    size = found and count(*found, facts)
    return found if size and close(factor * size, 1, value, facts) else None


def _mean_square(value: ir.Value, facts: Facts, keepdims: int) -> Reduction | None:
    if (found := _mean(value, facts, keepdims)) is None:
        return _mean(value, facts, keepdims, "ReduceSumSquare")
    base = squared(found.source, facts)
    return None if base is None else Reduction(base, found.axes)


def _centred(value: ir.Value, facts: Facts) -> Reduction | None:
    """What the value is, less its own mean."""
    node = producer(value, "Sub")
    found = node and _mean(operand(node, 1), facts, 1)
    return found if node and found and found.source is node.inputs[0] else None


def _statistics(
    variance: ir.Value, facts: Facts, keepdims: int = 1
) -> tuple[Reduction, bool] | None:
    """What a variance is taken of, and whether it is about the mean rather than about 0."""
    if keepdims and (restore := producer(variance, *operators.RESHAPES)) is not None:
        inner = _statistics(operand(restore), facts, 0)
        return inner if inner and inner[0].keeps_axes(variance, facts) else None
    if (found := _mean_square(variance, facts, keepdims)) is not None:
        whole = _centred(found.source, facts)
        return (whole, True) if whole and whole.axes == found.axes else (found, False)
    # The mean of the squares less the square of the mean, often kept from falling below 0.
    if (relu := producer(variance, "Relu")) is not None:
        variance = operand(relu)
    for value, floor in both_orders(producer(variance, "Max")):
        if number(floor, value, facts) == 0:
            variance = value
    if (difference := producer(variance, "Sub")) is None:
        return None
    found = _mean_square(operand(difference), facts, keepdims)
    mean = squared(operand(difference, 1), facts)
    fits = found and mean is not None and _mean(mean, facts, keepdims) == found
    return (found, True) if found and fits else None


def _read(root: ir.Node, facts: Facts) -> _Norm | None:
    """The normalization around a square root. Several rules ask, so failing must be quick."""
    power = 0.5 if root.op_type == "Sqrt" else number(root.inputs[1], operand(root), facts)
    step = line(operand(root).producer(), facts) if power in (0.5, -0.5) else None
    if step is None or step.slope != 1 or step.offset <= 0 or not is_float(step.source, facts):
        return None
    found = _statistics(step.source, facts)
    if found is None or facts.shape(found[0].source) is None:
        return None
    norm = _Norm(*found[0], step.offset, found[1], root.outputs[0])
    factors = []
    if power == 0.5:
        quotient = sole_reader(norm.end, "Div", "Reciprocal")
        if quotient is None or quotient.inputs[-1] is not norm.end:
            return None
        factors = [v for v in operands(quotient)[:-1] if number(v, norm.end, facts) != 1]
        norm.end = quotient.outputs[0]
    return norm if _read_product(norm, factors, facts) else None


def _read_product(norm: _Norm, factors: list[ir.Value], facts: Facts) -> bool:
    """Move `end` on, from one over the deviation to its product with the centred input."""

    def is_centred(value: ir.Value) -> bool:
        if not norm.is_centred:
            return value is norm.x
        return _centred(value, facts) == (norm.x, norm.axes)

    for _ in range(3):
        if len(factors) == 1 and not is_centred(factors[0]):
            pairs = both_orders(producer(factors[0], "Mul"))
            factors = next(([*pair] for pair in pairs if is_centred(pair[0])), factors)
        others = [value for value in factors if not is_centred(value)]
        if len(others) > 1 or len(factors) > len(others) + 1:
            return False
        norm.scale = others[0] if others else None
        if len(factors) > len(others):
            return True
        if (product := sole_reader(norm.end, "Mul")) is None:
            return _read_distributed(norm, facts)
        factors.append(other_operand(product, norm.end))
        norm.end = product.outputs[0]
    return False


def _read_distributed(norm: _Norm, facts: Facts) -> bool:
    """TensorFlow writes x * gain + (bias - mean * gain)."""
    gain = norm.end
    if len(uses(gain)) != 2 or not norm.is_centred:
        return False
    products = {other_operand(n, gain): n.outputs[0] for n, _ in uses(gain) if is_op(n, "Mul")}
    mean = next((v for v in products if _mean(v, facts, 1) == (norm.x, norm.axes)), None)
    if mean is None or norm.x not in products:
        return False
    total, shift = sole_reader(products[norm.x], "Add"), sole_reader(products[mean], "Sub")
    if total is None or shift is None or shift.inputs[1] is not products[mean]:
        return False
    norm.end, norm.bias = total.outputs[0], operand(shift)
    return shift.outputs[0] in total.inputs


def _with_parameters(
    norm: _Norm, axes: Sequence[int], facts: Facts, *, bias: bool = True
) -> _Norm | None:
    """The norm with the scale and the bias that follow it, if all that it has span these axes."""
    norm = dataclasses.replace(norm)
    if not all(v is None or spans(v, norm.x, axes, facts) for v in (norm.scale, norm.bias)):
        return None
    for field, kind in [("scale", "Mul"), ("bias", "Add")][: 1 + bias]:
        node = sole_reader(norm.end, kind)
        if node is not None and getattr(norm, field) is None and norm.bias is None:
            if spans(value := other_operand(node, norm.end), norm.x, axes, facts):
                setattr(norm, field, value)
                norm.end = node.outputs[0]
    return norm


def _unfit(norm: _Norm, axes: Sequence[int], facts: Facts) -> Keep | None:
    size = count(norm.x, [*axes], facts)
    if size is None:
        return Keep("unknown-size", "the operator's scale needs a size that is not fixed here")
    if size > LARGEST_FILLER and norm.scale is None:
        return Keep("would-grow", f"the operator would need a scale of {size:,} ones")
    return None


def _along_last_axes(kind: str, norm: _Norm | None, facts: Facts) -> Outcome:
    """A LayerNormalization or an RMSNormalization, between Transposes if it needs them."""
    norm = norm and _with_parameters(norm, norm.axes, facts, bias=norm.is_centred)
    if norm is None:
        return None
    x, axes = norm.x, norm.axes
    if (keep := _unfit(norm, axes, facts)) is not None:
        return keep
    order = [axis for axis in range(facts.rank(x) or 0) if axis not in axes] + axes
    moved = order != sorted(order)
    inputs = [
        op.Transpose(x, perm=order) if moved else x,
        parameter(norm.scale, 1, x, axes, facts),
    ]
    if norm.bias is not None:
        inputs.append(parameter(norm.bias, 0, x, axes, facts))
    result = Draft(kind, inputs, {"axis": -len(axes), "epsilon": norm.epsilon})
    if (last := norm.end.producer()) is not None:
        result.named_after(last)
    if moved:
        result = op.Transpose(result, perm=np.argsort(order).tolist())
    return Replace(also={norm.end: result}, min_saving=1, max_growth=_ROOM)


def _example(shape: str, parameter: str, centre: str) -> str:
    return f"""<ir_version: 11, opset_import: ["": 23]>
        g (float[{shape}] x, float[{parameter}] scale) => (float[{shape}] y)
        <int64[1] last = {{-1}}, float epsilon = {{1e-5}}> {{
            {centre}
            square = Mul(d, d)  variance = ReduceMean(square, last)
            padded = Add(variance, epsilon)  deviation = Sqrt(padded)
            normal = Div(d, deviation)  y = Mul(normal, scale)
        }}"""


_CENTRED = "mean = ReduceMean(x, last)  d = Sub(x, mean)"


@family.rule(
    "Sqrt",
    "Pow",
    safety=ROUNDING,
    example=_example("N, 3, 4", "3, 1", _CENTRED),
    near_miss=_example("2, 3, L", "3, 1", _CENTRED),
)
def fuse_instance_norm(node: ir.Node, facts: Context) -> Outcome:
    """Giving each channel a mean of 0 and a variance of 1 is an InstanceNormalization."""
    bare = _read(node, facts)
    if bare is None or not bare.is_centred or bare.axes != [*range(2, facts.rank(bare.x) or 0)]:
        return None
    norm, layer = (_with_parameters(bare, axes, facts) for axes in ([1], bare.axes))
    if norm is None or _unfit(norm, [1], facts):
        return None
    if layer is not None and not _unfit(layer, bare.axes, facts):
        can_be_layer = (node.version or 0) >= 17 or sole_reader(bare.end, "Mul") is not None
        if layer.end is not bare.end or (
            can_be_layer and norm.scale is None and len(bare.axes) == 1
        ):
            return None  # it is a layer normalization, which back ends look for as it stands
    if not all(dims.at_most(1, size) for size in (facts.shape(norm.x) or ())[2:]):
        return Keep("may-be-empty", "onnxruntime's InstanceNormalization crashes on an empty axis")
    scale, bias = split_flat(norm.scale, norm.bias, facts) or (
        parameter(value, fill, norm.x, [1], facts)
        for value, fill in ((norm.scale, 1), (norm.bias, 0))
    )
    result = op.InstanceNormalization(norm.x, scale, bias, epsilon=norm.epsilon)
    return Replace(also={norm.end: result}, min_saving=1, max_growth=_ROOM)


@family.rule(
    "Sqrt",
    "Pow",
    safety=ROUNDING,
    example=_example("2, 4", "4", _CENTRED),
    near_miss=_example("2, N", "N", _CENTRED),
)
def fuse_layer_norm(node: ir.Node, facts: Context) -> Outcome:
    """(x - mean) / sqrt(variance + epsilon), with its scale and bias, is a LayerNormalization."""
    norm = _read(node, facts)
    centred = norm is not None and norm.is_centred
    return _along_last_axes("LayerNormalization", norm, facts) if centred else None


@family.rule(
    "Sqrt",
    "Pow",
    safety=ROUNDING,
    example=_example("2, 4", "4", "d = Sin(x)"),
    near_miss=_example("2, N", "N", "d = Sin(x)"),
)
def fuse_rms_norm(node: ir.Node, facts: Context) -> Outcome:
    """x / sqrt(mean(x * x) + epsilon), with its scale, is an RMSNormalization."""
    norm = _read(node, facts)
    plain = norm is not None and not norm.is_centred
    return _along_last_axes("RMSNormalization", norm, facts) if plain else None
