"""Operators that move, select or make elements, and those that read a shape."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.facts import dims, parameters
from nbpasses.facts.dims import Dim, Shape
from nbpasses.facts.fact import (
    CONTENT_SIZE,
    CONTENT_TYPES,
    ConstantFact,
    Fact,
    constant_tensor,
    infers,
)
from nbpasses.facts.facts import Facts
from nbpasses.facts.graphs import attribute, producer
from nbpasses.facts.infer.elementwise import broadcast_shapes
from nbpasses.facts.parameters import normalize

INT64 = ir.DataType.INT64


def _is_small(shape: Sequence[Any] | None) -> bool:
    small = shape is not None and dims.is_static(shape) and max(shape, default=0) <= CONTENT_SIZE
    return small and dims.at_most(dims.product(shape or ()), CONTENT_SIZE)


def _reshaped(source: Fact, shape: Sequence[Any] | None) -> Fact:
    content = source.content
    if content is None or shape is None or not _is_small(shape):
        return Fact(source.dtype, shape)
    return Fact(source.dtype, shape, content.reshape(shape))


def _unknown_dims(shape_input: Fact) -> list[None] | None:
    """As many unknown dimensions as a shape input has elements."""
    shape = shape_input.shape
    return [None] * shape[0] if shape and len(shape) == 1 and _is_small(shape) else None


def _sizes(node: ir.Node, facts: Facts, index: int) -> Sequence[Any] | None:
    """An input that lists sizes, none of which may be negative."""
    fact = facts.of(node.inputs[index])
    if fact.content is None:
        return _unknown_dims(fact)
    sizes = []
    for item in fact.content.flat:
        size = dims.opaque_size("at least 0", item) if dims.is_wild(item) else item
        facts.assume_equal(node, size, item)
        facts.assume_at_least(node, size, 0)
        sizes.append(size)
    return sizes


@infers("Constant")
def constant(node: ir.Node, facts: Facts) -> Fact:
    tensor = constant_tensor(node)
    return Fact() if tensor is None else ConstantFact(tensor)


@infers("Shape")
def shape_of(node: ir.Node, facts: Facts) -> Fact:
    shape = facts.shape(node.inputs[0])
    if shape is None:
        return Fact(INT64, [None])
    part = shape[attribute(node, "start", 0) : attribute(node, "end")]
    return Fact(INT64, [len(part)], np.array(part, object))


@infers("Size")
def size_of(node: ir.Node, facts: Facts) -> Fact:
    shape = facts.shape(node.inputs[0])
    size = None if shape is None else dims.product(shape)
    known = size is not None and not dims.at_most(2**63, size)
    return Fact(INT64, (), np.array(size, object) if known else None)


def reshape_result(source: Shape | None, target: Sequence[Dim], allowzero: bool) -> list[Any]:
    """The shape that a Reshape gives, with None where it is unknown. Raises if none is legal."""
    if target.count(-1) > 1 or any(dims.at_most(item, -2) for item in target):
        raise ValueError("a shape may hold one -1, and nothing lower")
    result: list[Any] = []
    for axis, item in enumerate(target):
        if not dims.at_most(0, item):
            result.append(None)
        elif allowzero or dims.at_most(1, item):
            result.append(item)
        elif source is None:
            result.append(None)
        elif axis >= len(source):  # a 0 would have nothing to copy
            if item == 0:
                raise ValueError("a 0 in the shape has no dimension to copy")
            result.append(item)
        elif item == 0:
            result.append(source[axis])
        else:  # a size that turns out to be 0 copies a dimension instead
            result.append(item if _is_itself_at_zero(source, target, axis) else None)
    if source is not None and result.count(None) <= 1:
        total, rest = dims.product(source), dims.product(d for d in result if d is not None)
        if None not in result:
            if dims.is_static((total, rest)) and total != rest:
                raise ValueError(f"the shape holds {rest} elements, and the tensor {total}")
        elif target[axis := result.index(None)] == -1 or dims.at_most(1, rest):
            result[axis] = dims.divide(total, rest)
            if result[axis] is None and dims.is_static((total, rest)):
                raise ValueError(f"-1 cannot be inferred from {total} elements in groups of {rest}")
            if result[axis] is None and isinstance(rest, int) and rest:
                result[axis] = dims.floor_divide(total, rest)
    return result


def _is_itself_at_zero(source: Shape, target: Sequence[Dim], axis: int) -> bool:
    """Whether a target size of 0 either copies a 0 or makes the Reshape fail."""
    item = target[axis]
    if dims.divide(source[axis], item) is not None:
        return True
    others = [other for index, other in enumerate(target) if index != axis]
    empties = dims.divide(dims.product(source), item) is not None
    return empties and all(dims.at_most(1, other) for other in others)


@infers("Reshape")
def reshape(node: ir.Node, facts: Facts) -> Fact:
    source, target = facts.of(node.inputs[0]), facts.parameter(node, "shape")
    if target is None:
        return Fact(source.dtype, _unknown_dims(facts.of(node.inputs[-1])))
    allowzero = bool(attribute(node, "allowzero", 0))
    if allowzero and -1 in target and 0 in target:
        facts.knowledge.doubted[node] = None  # onnxruntime runs it, unless the target is a constant
    if not allowzero and source.shape is not None:
        source = _knowing_none_is_zero(node, target[len(source.shape) :], facts)
    try:
        shape = reshape_result(source.shape, target, allowzero)
    except ValueError:  # fold_constant_reshape says why it is illegal
        return Fact(source.dtype)
    if -1 in target and not allowzero:
        # -1 cannot be inferred beside an empty dimension.
        for axis, item in enumerate(target):
            if item != -1 and isinstance(shape[axis], dims.Expr):
                facts.assume_at_least(node, shape[axis], 1)
    elif -1 in target and not _zeros_cancel(source.shape or (), target):
        # Still, equal tensors get an equal size from equal targets.
        key = (*(source.shape or ()), "into", *target)
        known = source.shape is not None and dims.Expr in map(type, key)
        shape[target.index(-1)] = dims.opaque_size("beside a 0", *key) if known else None
    return _reshaped(source, shape)


def _knowing_none_is_zero(node: ir.Node, sizes: Sequence[Dim], facts: Facts) -> Fact:
    """A Reshape's input, given sizes beyond its rank, where a 0 would have nothing to copy."""
    epoch = facts.knowledge.epoch
    for size in sizes:
        if isinstance(size, dims.Expr) and dims.at_most(0, size):
            facts.assume_at_least(node, size, 1)
    # Exporters merge axes for a Transpose and then part them again, which now can be followed.
    moved = producer(node.inputs[0], "Transpose") if facts.knowledge.epoch > epoch else None
    if moved is not None and (merged := producer(moved.inputs[0], "Reshape")) is not None:
        facts.infer(merged)
        facts.infer(moved)
    return facts.of(node.inputs[0])


def _zeros_cancel(source: Shape, target: Sequence[Dim]) -> bool:
    """Whether -1 means the same beside a real 0: onnxruntime then leaves all the zeros out."""
    asked = Counter(item for item in target if item != -1 and not dims.at_most(1, item))
    return not asked or asked == Counter(size for size in source if not dims.at_most(1, size))


@infers("Flatten")
def flatten(node: ir.Node, facts: Facts) -> Fact:
    source, axis = facts.of(node.inputs[0]), attribute(node, "axis", 1)
    if source.shape is None:
        return Fact(source.dtype, [None, None])
    if abs(axis) > len(source.shape):
        raise ValueError("the axis is outside the tensor")
    return _reshaped(source, [dims.product(source.shape[:axis]), dims.product(source.shape[axis:])])


@infers("Squeeze", "Unsqueeze")
def squeeze(node: ir.Node, facts: Facts) -> Fact:
    source, axes = facts.of(node.inputs[0]), parameters.axes(node, facts)
    if source.shape is None or axes is None:
        return Fact(source.dtype)
    shape = list(source.shape)
    if node.op_type == "Squeeze":
        for axis in reversed(axes):
            facts.assume_equal(node, shape.pop(axis), 1)
    else:
        for axis in axes:
            shape.insert(axis, 1)
    return _reshaped(source, shape)


@infers("Transpose")
def transpose(node: ir.Node, facts: Facts) -> Fact:
    source, perm = facts.of(node.inputs[0]), parameters.perm(node, facts)
    if perm is None:
        return Fact(source.dtype)
    shape = [None if source.shape is None else source.shape[axis] for axis in perm]
    content = None if source.content is None else source.content.transpose(perm)
    return Fact(source.dtype, shape, content)


@infers("Concat")
def concat(node: ir.Node, facts: Facts) -> Fact:
    inputs = [*map(facts.of, node.inputs)]
    dtype = next((fact.dtype for fact in inputs if fact.dtype), None)
    shapes = [fact.shape for fact in inputs if fact.shape is not None]
    if not shapes:
        return Fact(dtype)
    axis = normalize(attribute(node, "axis"), len(shapes[0]))
    total = sum(shape[axis] for shape in shapes) if len(shapes) == len(inputs) else None
    # onnxruntime does not hold an empty input to the sizes of the others.
    binding = [shape for shape in shapes if dims.at_most(1, shape[axis])]
    proven = bool(binding)
    binding = binding or [shape for shape in shapes if shape[axis] != 0] or shapes
    shape: list[Any] = []
    for index, sizes in enumerate(zip(*binding, strict=True)):
        if index == axis:
            shape.append(total)
        elif not proven and not dims.is_static(sizes):
            shape.append(sizes[0] if len(set(sizes)) == 1 else None)
        else:
            for size in sizes[1:]:
                facts.assume_equal(node, sizes[0], size)
            shape.append(next((size for size in sizes if isinstance(size, int)), sizes[0]))
    contents = [fact.content for fact in inputs if fact.content is not None]
    known = len(contents) == len(inputs) and _is_small(shape)
    return Fact(dtype, shape, np.concatenate(contents, axis) if known else None)


@infers("Split")
def split(node: ir.Node, facts: Facts) -> list[Fact]:
    source, sizes = facts.of(node.inputs[0]), parameters.split_sizes(node, facts)
    if source.shape is None:
        return [Fact(source.dtype) for _ in node.outputs]
    axis = normalize(attribute(node, "axis", 0), len(source.shape))
    before, after = source.shape[:axis], source.shape[axis + 1 :]
    if sizes is None:
        return [Fact(source.dtype, (*before, None, *after)) for _ in node.outputs]
    facts.assume_equal(node, source.shape[axis], sum(sizes))
    parts = [Fact(source.dtype, (*before, size, *after)) for size in sizes]
    for size in sizes:
        facts.assume_at_least(node, size, 0)
    if source.content is not None and dims.is_static(sizes):
        contents = np.split(source.content, np.cumsum(np.array(sizes))[:-1], axis)
        for part, content in zip(parts, contents, strict=True):
            part.content = content
    return parts


def take_windows(array: np.ndarray, cuts: dict[int, parameters.Cut]) -> np.ndarray:
    """Slice an array by cuts that hold plain numbers."""
    index: list[Any] = [slice(None)] * array.ndim
    for axis, cut in cuts.items():
        window: Any = cut.window(array.shape[axis])
        stop = window[0] + window[1] * cut.step
        index[axis] = slice(window[0], None if stop < 0 else stop, cut.step)
    return array[(*index, ...)]


@infers("Slice")
def slice_(node: ir.Node, facts: Facts) -> Fact:
    source, cuts = facts.of(node.inputs[0]), parameters.cuts(node, facts)
    if source.shape is None:
        return Fact(source.dtype)
    shape: list[Any] = list(source.shape)
    if cuts is None:
        named = facts.parameter(node, "axes")
        known = named is not None and dims.is_static(named)
        for axis in named if known else range(len(shape)):
            shape[axis] = None
        return Fact(source.dtype, shape)
    for axis, cut in cuts.items():
        window = cut.window(shape[axis])
        shape[axis] = dims.opaque_size("slice", shape[axis], *cut) if window is None else window[1]
    known = source.content is not None and all(map(dims.is_static, cuts.values()))
    return Fact(source.dtype, shape, take_windows(source.content, cuts) if known else None)  # type: ignore[arg-type]


@infers("Gather")
def gather(node: ir.Node, facts: Facts) -> Fact:
    source, indices = map(facts.of, node.inputs)
    if source.shape is None or indices.shape is None:
        return Fact(source.dtype)
    axis = normalize(attribute(node, "axis", 0), len(source.shape))
    shape = (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :])
    picks = facts.ints(node.inputs[1])
    if picks and 0 not in shape:
        least = max(max(picks) + 1, -min(picks))
        if all(dims.at_most(1, size) for size in shape):
            facts.assume_at_least(node, source.shape[axis], least)
    if source.content is None or picks is None or not _is_small(shape):
        return Fact(source.dtype, shape)
    return Fact(source.dtype, shape, source.content.take(picks, axis).reshape(shape))


@infers("GatherElements")
def gather_elements(node: ir.Node, facts: Facts) -> Fact:
    return Fact(facts.dtype(node.inputs[0]), facts.shape(node.inputs[1]))


@infers("Expand")
def expand(node: ir.Node, facts: Facts) -> Fact:
    source, target = facts.of(node.inputs[0]), _sizes(node, facts, 1)
    if source.shape is None or target is None:
        return Fact(source.dtype)
    if None in target:
        padded = (1,) * (len(target) - len(source.shape)) + source.shape
        return Fact(source.dtype, [size if dims.differ(size, 1) else None for size in padded])
    shape: Any = broadcast_shapes(node, facts, [source.shape, tuple(target)])
    if source.content is None or not _is_small(shape):
        return Fact(source.dtype, shape)
    return Fact(source.dtype, shape, np.broadcast_to(source.content, shape))


@infers("Tile")
def tile(node: ir.Node, facts: Facts) -> Fact:
    source, repeats = facts.of(node.inputs[0]), _sizes(node, facts, 1)
    if source.shape is None or repeats is None or None in repeats:
        return Fact(source.dtype, source.shape and [None] * len(source.shape))
    return Fact(source.dtype, [a * b for a, b in zip(source.shape, repeats, strict=True)])


@infers("ConstantOfShape")
def constant_of_shape(node: ir.Node, facts: Facts) -> Fact:
    shape, fill = _sizes(node, facts, 0), attribute(node, "value")
    dtype = ir.DataType.FLOAT if fill is None else fill.dtype
    if dtype not in CONTENT_TYPES or shape is None or not _is_small(shape):
        return Fact(dtype, shape)
    return Fact(dtype, shape, np.full(shape, int(fill.numpy().item()), object))


@infers("Range")
def range_(node: ir.Node, facts: Facts) -> Fact:
    dtype, contents = facts.dtype(node.inputs[0]), [*map(facts.content, node.inputs)]
    if any(content is None for content in contents):
        return Fact(dtype, [None])
    (start,), (limit,), (step,) = contents  # type: ignore[misc]
    if dims.is_wild(limit) and (start, step) == (0, 1):
        return Fact(dtype, [dims.opaque_size("at least 0", limit)])
    if not isinstance(step, int) or not step or dims.is_wild(start) or dims.is_wild(limit):
        return Fact(dtype, [None])
    span = dims.maximum(limit - start if step > 0 else start - limit, 0)
    count: Any = dims.floor_divide(span + abs(step) - 1, abs(step))
    if not _is_small([count]):
        return Fact(dtype, [count])
    return Fact(dtype, [count], np.array([start + step * i for i in range(count)], object))


@infers("Pad")
def pad(node: ir.Node, facts: Facts) -> Fact:
    source, pads = facts.of(node.inputs[0]), parameters.pads(node, facts)
    if source.shape is None or pads is None:
        return Fact(source.dtype, source.shape and [None] * len(source.shape))
    shape: list[Dim | None] = []
    for size, (before, after) in zip(source.shape, pads, strict=True):
        if dims.is_wild(before) or dims.is_wild(after):
            shape.append(None)
        else:
            shape.append(size + before + after)
            facts.assume_at_least(node, size + before + after, 0)
    return Fact(source.dtype, shape)


@infers("NonZero")
def nonzero(node: ir.Node, facts: Facts) -> Fact:
    # Back ends differ on the rows for a scalar.
    return Fact(INT64, [facts.rank(node.inputs[0]) or None, None])
