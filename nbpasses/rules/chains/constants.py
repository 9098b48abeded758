"""Chains of Add, Sub, Mul and Div with constants."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Keep, Outcome, Replace, op
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.engine.rule import Family
from nbpasses.facts.graphs import attribute, is_op, operands, producer, uses
from nbpasses.rules.chains.links import PLAIN
from nbpasses.rules.elements import MOST_ELEMENTS, is_whole
from nbpasses.rules.weights.affine import ends_a_formula

family = Family("constants", __doc__)

_SHIFTS, _SCALES = ("Add", "Sub"), ("Div", "Mul")
_ARITHMETIC = _SHIFTS + _SCALES
_CANCELS = Keep("constants-cancel", "the constants cancel, which is a way to round")
_EXTREME = Keep("extreme-constants", "merged, a constant would overflow, vanish or lose its digits")
_WIDEST = 2.0**24  # the factor by which an intermediate result may stray from the first and last


class _Step(NamedTuple):
    """An operator between a value and a constant, which `flipped` puts on the left."""

    node: ir.Node
    source: ir.Value
    constant: np.ndarray
    flipped: bool


def _step(node: ir.Node | None, facts: Context) -> _Step | None:
    if node is None:
        return None
    left, right = operands(node)
    flipped = facts.tensor(right) is None
    array = facts.array(left if flipped else right, MOST_ELEMENTS)
    if array is None or not array.size or (flipped and node.op_type == "Div"):
        return None
    return _Step(node, right if flipped else left, array, flipped)


def _pair(node: ir.Node, facts: Context) -> tuple[_Step, _Step] | None:
    left, right = node.inputs
    before = producer(left, *_ARITHMETIC) or producer(right, *_ARITHMETIC)
    if before is None or (facts.tensor(left) is None and facts.tensor(right) is None):
        return None
    inner = _step(before, facts)
    outer = None if inner is None else _step(node, facts)
    return (inner, outer) if inner and outer and _fit(inner, outer) else None


def _fit(*steps: _Step) -> bool:
    """Whether the constants broadcast to no more elements than one of them has."""
    try:
        size = np.broadcast(*(step.constant for step in steps)).size
    except ValueError:
        return False
    return size == max(step.constant.size for step in steps)


def _shifts(inner: _Step, outer: _Step, dtype: Any) -> tuple[bool, np.ndarray, np.ndarray]:
    """Two shifts as `x + a + b`, or as `-x + a + b` if the first result is true."""
    a, b = (
        -step.constant.astype(dtype)
        if step.node.op_type == "Sub" and not step.flipped
        else step.constant.astype(dtype)
        for step in (inner, outer)
    )
    first, second = (step.node.op_type == "Sub" and step.flipped for step in (inner, outer))
    return first != second, -a if second else a, b


def _shifted(source: ir.Value, negated: bool, total: Any) -> Draft:
    return op.Sub(np.asarray(total), source) if negated else op.Add(source, np.asarray(total))


@family.rule(
    *_ARITHMETIC,
    after=_ARITHMETIC,
    safety=EXACT,
    example="""g (int64[N] x) => (int64[N] y) <int64 two = {2}, int64 five = {5}>
        { t = Add(x, five)  y = Sub(t, two) }""",
)
def merge_integer_constants(node: ir.Node, facts: Context) -> Outcome:
    """Two integer constants that are added, multiplied or divided by in turn are one."""
    pair = _pair(node, facts)
    dtype = None if pair is None else facts.dtype(node.outputs[0])
    if pair is None or dtype is None or dtype not in PLAIN or not is_whole(dtype):
        return None
    inner, outer = pair
    kinds = {inner.node.op_type, node.op_type}
    with np.errstate(all="ignore"):  # both ways wrap around alike
        if kinds <= set(_SHIFTS):
            negated, a, b = _shifts(inner, outer, dtype.numpy())
            return Replace(_shifted(inner.source, negated, a + b), absorbs=[inner.node])
        product = np.asarray(inner.constant * outer.constant)
    if kinds == {"Div"}:
        true = inner.constant.astype(object) * outer.constant.astype(object)
        if min(inner.constant.min(), outer.constant.min()) <= 0 or np.any(true != product):
            return _EXTREME
    if len(kinds) > 1:
        return None
    return Replace(op.like(node, inner.source, product), absorbs=[inner.node])


def _factor(step: _Step) -> np.ndarray:
    wide = step.constant.astype(np.float64)
    return 1 / wide if step.node.op_type == "Div" else wide


def _is_ordinary(array: np.ndarray, widest: float) -> bool:
    return bool(np.all((np.abs(array) <= widest) & (np.abs(array) >= 1 / widest)))


def _merged_floats(inner: _Step, outer: _Step, facts: Context) -> Replace | Keep | None:
    dtype = outer.constant.dtype
    scales = [step.node.op_type in _SCALES for step in (inner, outer)]
    if not any(scales):
        negated, a, b = _shifts(inner, outer, dtype)
        total = a + b
        if np.abs(a).max() > 16 * np.abs(total).max():
            return _CANCELS
        # A small constant beside a large one matters where the large one cancels the input.
        lost = np.maximum(np.abs(total - a - b), np.abs(total - b - a))
        if not np.all(lost <= np.minimum(np.abs(a), np.abs(b)) / 4096):
            return _EXTREME
        return Replace(_shifted(inner.source, negated, total), absorbs=[inner.node])
    if not scales[1]:
        return _merged_shifts(inner, outer, facts)
    if scales[0]:
        if ends_a_formula(inner.source):
            return None
        a, b = _factor(inner), _factor(outer)
        strays = np.minimum(np.abs(np.log2(np.abs(a))), np.abs(np.log2(np.abs(b))))
        factors = (a * b)[(a != 0) & (b != 0)]
        if not _is_ordinary(factors, _WIDEST**4) or not np.all(strays < np.log2(_WIDEST)):
            return _EXTREME
        product = np.asarray(a * b, dtype)
        return Replace(op.Mul(inner.source, product), absorbs=[inner.node])
    # (x * a + b) * c is x * (a * c) + b * c.
    first = _step(producer(inner.source, *_SCALES), facts)
    if first is None or not _fit(first, outer):
        return None
    a, b, c = _factor(first), inner.constant.astype(np.float64), _factor(outer)
    if not (_is_ordinary(a, _WIDEST) and _is_ordinary(c, _WIDEST) and np.abs(b).max() <= 16):
        return None
    scaled, shift = op.Mul(first.source, np.asarray(a * c, dtype)), np.asarray(b * c, dtype)
    inputs = (shift, scaled) if inner.flipped else (scaled, shift)
    return Replace(op.like(inner.node, *inputs), absorbs=[first.node, inner.node])


def _merged_shifts(scale: _Step, last: _Step, facts: Context) -> Replace | None:
    """(x + a) * b + c is x * b + (a * b + c)."""
    first = _step(producer(scale.source, *_SHIFTS), facts)
    if first is None or not _fit(first, scale, last):
        return None
    if any(step.flipped and step.node.op_type == "Sub" for step in (first, last)):
        return None
    (_, a, c), b = _shifts(first, last, np.float64), _factor(scale)
    # What is left of a large `a`, or of an x close to -a, would drown in the new rounding.
    if not (_is_ordinary(b, _WIDEST) and np.abs(a).max() <= 16 and _is_ordinary(c / b, 4096)):
        return None
    total = np.asarray(a * b + c, last.constant.dtype)
    if np.abs(a * b).max() > 16 * np.abs(total).max():
        return None
    inputs = [first.source if value is scale.source else value for value in scale.node.inputs]
    merged = op.Add(op.like(scale.node, *inputs), total)
    return Replace(merged, absorbs=[first.node, scale.node])


def _merged_halves(inner: _Step, outer: _Step, facts: Context) -> Replace | Keep | None:
    """In float16, only factors whose product needs no rounding merge."""
    if not {inner.node.op_type, outer.node.op_type} <= set(_SCALES):
        return None
    product = _factor(inner) * _factor(outer)
    held = np.array_equal(product.astype(np.float16), product)
    return _merged_floats(inner, outer, facts) if held else _EXTREME


def _is_stepped(value: ir.Value, facts: Context) -> bool:
    """Whether a reader turns the last bit of the value into a whole step."""
    return len(uses(value)) <= 16 and any(
        is_op(node, "QuantizeLinear")
        or (is_op(node, "Cast") and attribute(node, "to") == ir.DataType.BOOL)
        for node, _ in uses(value)
    )


@family.rule(
    *_ARITHMETIC,
    after=_ARITHMETIC,
    safety=ROUNDING,
    example="""g (float[3] x) => (float[3] y) <float two = {2.0}, float five = {5.0}>
        { t = Mul(x, five)  y = Div(t, two) }""",
    near_miss="""g (float[3] x) => (float[3] y) <float big = {12582912.0}>
        { t = Add(x, big)  y = Sub(t, big) }""",
)
def merge_float_constants(node: ir.Node, facts: Context) -> Outcome:
    """Constants that scale or shift a value in turn can be combined first."""
    pair = _pair(node, facts)
    if pair is None or pair[1].constant.dtype not in (np.float16, np.float32, np.float64):
        return None
    with np.errstate(all="ignore"):
        half = pair[1].constant.dtype == np.float16
        outcome = (_merged_halves if half else _merged_floats)(*pair, facts)
    if isinstance(outcome, Replace) and _is_stepped(node.outputs[0], facts):
        return Keep("rounded-next", "its result is rounded or compared, where the last bit matters")
    return outcome
