"""Layer, instance and root-mean-square normalization."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Keep, Operand, Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts import Facts
from nbpasses.facts.fact import reshaped
from nbpasses.facts.graphs import (
    attribute,
    is_op,
    operand,
    operands,
    optional,
    producer,
    sole_reader,
    uses,
)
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

_LARGEST_FILLER = 16384  # elements in a scale of ones, which the operators cannot do without
_ROOM = 2 * 4 * _LARGEST_FILLER


@dataclasses.dataclass
class _Norm:
    """`end` is (x - mean) / sqrt(variance + epsilon) * scale + bias, or that without the mean."""

    x: ir.Value
    axes: list[int]
    epsilon: float
    mean: ir.Value | None
    end: ir.Value
    scale: ir.Value | None = None
    bias: ir.Value | None = None


def _mean(value: ir.Value, facts: Facts, total: str = "ReduceSum") -> Reduction | None:
    if total == "ReduceSum" and (found := reduction(value, "ReduceMean", facts)) is not None:
        return found
    source, factor = unscaled(value, facts)
    found = reduction(source, total, facts)
    size = found and count(*found, facts)
    return found if size and close(factor * size, 1, value, facts) else None


def _mean_square(value: ir.Value, facts: Facts) -> Reduction | None:
    if (found := _mean(value, facts)) is None:
        return _mean(value, facts, "ReduceSumSquare")
    base = squared(found.source, facts)
    return None if base is None else Reduction(base, found.axes)


def _statistics(variance: ir.Value, facts: Facts) -> tuple[Reduction, ir.Value | None] | None:
    """What a variance is taken of, and the mean about which, if any."""
    if (found := _mean_square(variance, facts)) is not None:
        centred = producer(found.source, "Sub")
        if centred and _mean(operand(centred, 1), facts) == (operand(centred), found.axes):
            return Reduction(operand(centred), found.axes), operand(centred, 1)
        return found, None
    # The mean of the squares less the square of the mean, often kept from falling below 0.
    if (relu := producer(variance, "Relu")) is not None:
        variance = operand(relu)
    for value, floor in both_orders(producer(variance, "Max")):
        if number(floor, value, facts) == 0:
            variance = value
    if (difference := producer(variance, "Sub")) is None:
        return None
    found, mean = _mean_square(operand(difference), facts), squared(operand(difference, 1), facts)
    return (found, mean) if found and mean is not None and _mean(mean, facts) == found else None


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
        if norm.mean is None:
            return value is norm.x
        node = producer(value, "Sub")
        return node is not None and tuple(node.inputs) == (norm.x, norm.mean)

    for _ in range(3):
        if len(factors) == 1 and not is_centred(factors[0]):
            pairs = both_orders(producer(factors[0], "Mul"))
            factors = next(([*pair] for pair in pairs if is_centred(pair[0])), factors)
        others = [value for value in factors if not is_centred(value)]
        if len(others) > 1:
            return False
        norm.scale = others[0] if others else None
        if len(factors) > len(others):
            return True
        if (product := sole_reader(norm.end, "Mul")) is None:
            return _read_distributed(norm)
        factors.append(other_operand(product, norm.end))
        norm.end = product.outputs[0]
    return False


def _read_distributed(norm: _Norm) -> bool:
    """TensorFlow writes x * gain + (bias - mean * gain)."""
    gain = norm.end
    if len(uses(gain)) != 2 or norm.mean is None:
        return False
    products = {other_operand(n, gain): n.outputs[0] for n, _ in uses(gain) if is_op(n, "Mul")}
    if products.keys() != {norm.x, norm.mean}:
        return False
    total, shift = sole_reader(products[norm.x], "Add"), sole_reader(products[norm.mean], "Sub")
    if total is None or shift is None or shift.inputs[1] is not products[norm.mean]:
        return False
    norm.end, norm.bias = total.outputs[0], operand(shift)
    return shift.outputs[0] in total.inputs


def _spans(value: ir.Value, x: ir.Value, axes: Sequence[int], facts: Facts) -> bool:
    """Whether a value has one element for each place along these axes of x, and no others."""
    own, shape = facts.shape(value), facts.shape(x)
    if own is None or shape is None or len(own) > len(shape):
        return False
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return (1,) * (len(shape) - len(own)) + own == wanted


def _with_parameters(
    norm: _Norm, axes: Sequence[int], facts: Facts, *, bias: bool = True
) -> _Norm | None:
    """The norm with the scale and the bias that follow it, if all that it has span these axes."""
    norm = dataclasses.replace(norm)
    if not all(v is None or _spans(v, norm.x, axes, facts) for v in (norm.scale, norm.bias)):
        return None
    for field, kind in [("scale", "Mul"), ("bias", "Add")][: 1 + bias]:
        node = sole_reader(norm.end, kind)
        if node is not None and getattr(norm, field) is None and norm.bias is None:
            if _spans(value := other_operand(node, norm.end), norm.x, axes, facts):
                setattr(norm, field, value)
                norm.end = node.outputs[0]
    return norm


def _parameter(
    value: ir.Value | None, fill: int, x: ir.Value, axes: Sequence[int], facts: Facts
) -> Operand:
    """A scale or a bias in the shape of these axes alone: back ends broadcast little else."""
    shape: Any = [size for axis, size in enumerate(facts.shape(x) or ()) if axis in axes]
    if value is None:
        return np.full(shape, fill, (facts.dtype(x) or ir.DataType.FLOAT).numpy())
    if facts.rank(value) == len(shape):
        return value
    tensor = facts.tensor(value)
    return op.Reshape(value, shape) if tensor is None else reshaped(tensor, shape)


def _unfit(norm: _Norm, axes: Sequence[int], facts: Facts) -> Keep | None:
    size = count(norm.x, [*axes], facts)
    if size is None:
        return Keep("unknown-size", "the operator's scale needs a size that is not fixed here")
    if size > _LARGEST_FILLER and norm.scale is None:
        return Keep("would-grow", f"the operator would need a scale of {size:,} ones")
    return None


def _along_last_axes(kind: str, norm: _Norm | None, facts: Facts) -> Outcome:
    """A LayerNormalization or an RMSNormalization, between Transposes if it needs them."""
    norm = norm and _with_parameters(norm, norm.axes, facts, bias=norm.mean is not None)
    if norm is None:
        return None
    x, axes = norm.x, norm.axes
    if (keep := _unfit(norm, axes, facts)) is not None:
        return keep
    order = [axis for axis in range(facts.rank(x) or 0) if axis not in axes] + axes
    moved = order != sorted(order)
    inputs = [
        op.Transpose(x, perm=order) if moved else x,
        _parameter(norm.scale, 1, x, axes, facts),
    ]
    if norm.bias is not None:
        inputs.append(_parameter(norm.bias, 0, x, axes, facts))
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


@family.rule("Sqrt", "Pow", safety=ROUNDING, example=_example("2, 3, L", "3, 1", _CENTRED))
def fuse_instance_norm(node: ir.Node, facts: Context) -> Outcome:
    """Giving each channel a mean of 0 and a variance of 1 is an InstanceNormalization."""
    bare = _read(node, facts)
    if bare is None or bare.mean is None or bare.axes != [*range(2, facts.rank(bare.x) or 0)]:
        return None
    norm, layer = (_with_parameters(bare, axes, facts) for axes in ([1], bare.axes))
    if norm is None or _unfit(norm, [1], facts):
        return None
    if layer is not None and not _unfit(layer, bare.axes, facts):
        if layer.end is not bare.end or (norm.scale is None and len(bare.axes) == 1):
            return None  # it is a layer normalization, which back ends look for as it stands
    scale, bias = (
        _parameter(value, fill, norm.x, [1], facts)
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
    centred = norm is not None and norm.mean is not None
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
    plain = norm is not None and norm.mean is None
    return _along_last_axes("RMSNormalization", norm, facts) if plain else None


def _is_filled(value: ir.Value | None, fill: int, facts: Facts) -> bool:
    array = facts.array(value, _LARGEST_FILLER)
    return array is not None and bool((array == fill).all())


@family.rule(
    "LayerNormalization",
    "RMSNormalization",
    "InstanceNormalization",
    safety=ROUNDING,
    example="""g (float[2, 3] x, float[3] scale) => (float[2, 3] y) <float[3] ones = {1, 1, 1}> {
            normal = LayerNormalization(x, ones)  y = Mul(normal, scale)
        }""",
)
def fuse_norm_parameters(node: ir.Node, facts: Context) -> Outcome:
    """A normalization without a scale or a bias of its own can take the one that follows it."""
    reader = sole_reader(node.outputs[0], "Mul", "Add")
    x, scale, bias = operand(node), operand(node, 1), optional(node, 2)
    if reader is None or len(node.outputs) > 1 or (rank := facts.rank(x)) is None:
        return None
    is_instance = node.op_type == "InstanceNormalization"
    axes = [1] if is_instance else [*range(rank)][attribute(node, "axis", -1) :]
    value = other_operand(reader, node.outputs[0])
    if not _spans(value, x, axes, facts):
        return None
    if count(x, axes, facts) is None or facts.dtype(scale) is not facts.dtype(x):
        return None
    if bias is not None and not _is_filled(bias, 0, facts):
        return None
    given = _parameter(value, 0, x, axes, facts)
    if isinstance(given, Draft):
        return None
    if reader.op_type == "Mul" and _is_filled(scale, 1, facts):
        return Replace(also={reader.outputs[0]: op.like(node, x, given, bias)})
    if reader.op_type == "Add" and node.op_type != "RMSNormalization":
        return Replace(also={reader.outputs[0]: op.like(node, x, scale, given)})
    return None


@family.rule(
    "LayerNormalization",
    "RMSNormalization",
    safety=ROUNDING,
    example="""g (float16[2, 2] x) => (float16[2, 2] y) <float[2] ones = {1, 1}> {
            wide = Cast<to = 1>(x)  normal = LayerNormalization(wide, ones)
            y = Cast<to = 10>(normal)
        }""",
)
def fuse_norm_casts(node: ir.Node, facts: Context) -> Outcome:
    """A normalization computes in 32 bits by itself, so it needs no Casts from and to float16."""
    widen, narrow = producer(node.inputs[0], "Cast"), sole_reader(node.outputs[0], "Cast")
    if widen is None or narrow is None or len(node.outputs) > 1 or optional(node, 2) is not None:
        return None
    types = [facts.dtype(v) for v in (operand(widen), operand(node), narrow.outputs[0])]
    half, full = ir.DataType.FLOAT16, ir.DataType.FLOAT
    if types != [half, full, half] or attribute(node, "stash_type", full) != full:
        return None
    if not _is_filled(node.inputs[1], 1, facts):
        return None
    ones = np.ones_like(facts.array(node.inputs[1]), np.float16)
    return Replace(also={narrow.outputs[0]: op.like(node, operand(widen), ones)})
