"""What is done to each part of a Split, and can be done once to the whole."""

from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import dims, operators, parameters
from nbpasses.facts.dims import Shape
from nbpasses.facts.graphs import attribute, is_used, operand, producer, sole_reader
from nbpasses.rules.chains.links import (
    ELEMENTWISE,
    PLAIN,
    can_run,
    gives_plain,
    is_same_anywhere,
    reshaping,
)

family = Family("splits", __doc__)

_MOST_PARTS = 512
_NEUTRAL = {"Add": -0.0, "Mul": 1.0}


def _layout(split: ir.Node, facts: Context) -> tuple[Shape, int, list[int]] | None:
    """The shape of the whole, the axis, and the size of each part."""
    shape, sizes = facts.shape(split.inputs[0]), parameters.split_sizes(split, facts)
    if not shape or sizes is None or producer(split.inputs[0], "DequantizeLinear"):
        return None
    known = [size for size in sizes if isinstance(size, int) and size > 0]
    return (shape, attribute(split, "axis", 0) % len(shape), known) if known == sizes else None


def _split(like: ir.Node, source: Any, axis: int, sizes: list[int]) -> Draft:
    return op.Split(source, outputs=len(sizes), axis=axis, split=sizes).named_after(like)


def _reader(part: ir.Value, facts: Context, *ops: str) -> ir.Node | None:
    reader = sole_reader(part, *ops)
    return reader if reader and reader not in facts.pins and can_run(reader, facts) else None


@family.rule(
    "Split",
    safety=EXACT,
    example="""g (float[4] x) => (float[2] a, float[1] b, float[1] c)
        { a, t = Split<num_outputs = 2>(x)  b, c = Split<num_outputs = 2>(t) }""",
)
def merge_splits(node: ir.Node, facts: Context) -> Outcome:
    """Splitting the parts of a Split again along the same axis is one Split."""
    readers = [_reader(part, facts, "Split") for part in node.outputs]
    outer = _layout(node, facts) if any(readers) and len(readers) <= _MOST_PARTS else None
    if outer is None:
        return None
    parts: dict[ir.Value, int] = {}
    for part, size, reader in zip(node.outputs, outer[2], readers, strict=True):
        inner = _layout(reader, facts) if reader and reader.inputs[0] is part else None
        if reader and inner and inner[1] == outer[1]:
            parts.update(zip(reader.outputs, inner[2], strict=True))
        else:
            parts[part] = size
    if len(parts) == len(node.outputs):
        return None
    split = _split(node, node.inputs[0], outer[1], [*parts.values()])
    return Replace(also={part: split[i] for i, part in enumerate(parts) if is_used(part)})


def _step(part: ir.Value, facts: Context) -> tuple[ir.Node, list[np.ndarray | None]] | None:
    """A part's only reader, if its other inputs are single numbers; None stands for the part."""
    reader = _reader(part, facts, *ELEMENTWISE)
    if reader is None or facts.rank(reader.outputs[0]) != facts.rank(part):
        return None
    if not gives_plain(reader, facts):
        return None
    numbers = [None if value is part else facts.array(value, 1) for value in reader.inputs]
    single = sum(number is not None and number.size == 1 for number in numbers)
    return (reader, numbers) if single == len(numbers) - 1 else None


def _spelling(reader: ir.Node, numbers: list[np.ndarray | None]) -> Any:
    attributes = {name: attr.value for name, attr in reader.attributes.items()}
    return reader.op_type, attributes, [n if n is None else (n.dtype, n.tobytes()) for n in numbers]


@family.rule(
    "Split",
    safety=EXACT,
    example="""g (float[4] x) => (float[2] y)
        { a, b = Split<num_outputs = 2>(x)  p = Relu(a)  q = Relu(b)  y = Sub(p, q) }""",
)
def hoist_step_above_split(node: ir.Node, facts: Context) -> Outcome:
    """An elementwise step that follows the parts of a Split can come once, before it.

    Parts that are shifted or scaled by different numbers, or not at all, share one vector.
    """
    found = {i: step for i, part in enumerate(node.outputs) if (step := _step(part, facts))}
    layout = _layout(node, facts) if len(found) > 1 else None
    if layout is None:
        return None
    steps = [*found.values()]
    first, numbers = steps[0]
    if len(found) == len(node.outputs) and is_same_anywhere(first, facts):
        if all(_spelling(*step) == _spelling(first, numbers) for step in steps):
            inputs = [
                node.inputs[0] if number is None else number.reshape(()) for number in numbers
            ]
            split = _split(node, op.like(first, *inputs), *layout[1:])
            return Replace(also={step[0].outputs[0]: split[i] for i, step in found.items()})
    for kind in _NEUTRAL:
        chosen = {place: step for place, step in found.items() if step[0].op_type == kind}
        if len(chosen) > 1 and (shared := _shared_vector(node, kind, chosen, layout, facts)):
            return shared
    return None


def _shared_vector(
    node: ir.Node,
    kind: str,
    steps: dict[int, tuple[ir.Node, list[np.ndarray | None]]],
    layout: tuple[Shape, int, list[int]],
    facts: Context,
) -> Replace | None:
    (shape, axis, sizes), source = layout, operand(node)
    dtype = facts.dtype(source)
    # The other parts get work that they did not have, so they may not be most of the whole.
    if dtype is None or dtype not in PLAIN or 3 * sum(sizes[i] for i in steps) < sum(sizes):
        return None
    # After a Gemm the vector is as large as a bias, however long that is.
    inner = producer(source, *operators.RESHAPES) if sole_reader(source) else None
    start = source if inner is None else operand(inner)
    gemm = producer(start, "Gemm") and (facts.shape(start) or ())[-1:] == (sum(sizes),)
    gemm = gemm and set(shape[axis + 1 :]) <= {1}
    if not gemm and sum(sizes) * dtype.itemsize > facts.allowance:
        return None
    each = np.full(len(sizes), _NEUTRAL[kind]).astype(dtype.numpy())
    for place, (_, numbers) in steps.items():
        each[place] = next(number for number in numbers if number is not None).item()
    vector, combine = np.repeat(each, sizes), getattr(op, kind)
    if gemm and inner is not None:
        whole = op.like(inner, combine(start, vector), *inner.inputs[1:])
    else:
        whole = combine(source, vector.reshape(-1, *[1] * len(shape[axis + 1 :])))
    split = _split(node, whole, axis, sizes)
    results = {
        steps[place][0].outputs[0] if place in steps else part: split[place]
        for place, part in enumerate(node.outputs)
        if is_used(part)
    }
    return Replace(also=results, max_growth=facts.allowance + vector.nbytes)


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _split_as(node: ir.Node, model: int, after: Shape, facts: Context) -> Replace | None:
    """The Split under the shape in which its part `model` has the shape `after`."""
    layout = _layout(node, facts)
    if layout is None:
        return None
    shape, axis, sizes = layout
    rows = dims.product(shape[:axis])
    places = [place for place in range(len(after)) if dims.product(after[:place]) == rows]
    count = after[places[-1]] if places else None
    if not isinstance(count, int) or not count or any(s * count % sizes[model] for s in sizes):
        return None
    # Attention is looked for with a Reshape into heads for each part: by back ends before opset 13,
    # and by the rules here from opset 23 on.
    if count != sizes[model] and not 13 <= (node.version or 0) < 23:
        return None
    place, counts = places[-1], [size * count // sizes[model] for size in sizes]
    whole = reshaping(operand(node), shape, _with(after, place, sum(counts)))
    split, results = _split(node, whole, place, counts), {}
    saved = (
        0 if producer(node.inputs[0], *operators.RESHAPES) and sole_reader(operand(node)) else -1
    )
    for index, part in enumerate(node.outputs):
        if is_used(part):
            reader = _reader(part, facts, *operators.RESHAPES)
            old = part if reader is None or reader.inputs[0] is not part else reader.outputs[0]
            new, wanted = split[index], facts.shape(old)
            if wanted is None:
                return None
            results[old] = reshaping(new, _with(after, place, counts[index]), wanted)
            saved += (old is not part) - (results[old] is not new)
    if whole is None or saved < 1 or any(result is None for result in results.values()):
        return None
    return Replace(also=results, min_saving=0)


@family.rule(
    "Split",
    safety=EXACT,
    example="""g (float[N,4] x) => (float[N,2,1] y) <int64[1] last = {-1}> {
        a, b = Split<axis = 1, num_outputs = 2>(x)
        p = Unsqueeze(a, last)
        q = Unsqueeze(b, last)
        y = Sub(p, q) }""",
)
def hoist_reshape_above_split(node: ir.Node, facts: Context) -> Outcome:
    """Where the parts of a Split are reshaped alike, the whole can be reshaped once instead."""
    by_rank: dict[int, tuple[int, Shape]] = {}
    for index, part in enumerate(node.outputs):
        reader = sole_reader(part, *operators.RESHAPES)
        if reader is not None and (after := facts.shape(reader.outputs[0])):
            by_rank.setdefault(len(after), (index, after))
    if facts.dtype(node.inputs[0]) not in PLAIN:
        return None
    found = (_split_as(node, index, after, facts) for index, after in by_rank.values())
    return next(filter(None, found), None)
