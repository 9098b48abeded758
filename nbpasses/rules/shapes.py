"""Arithmetic on shapes: fold what is known, share what is equal, and spell targets as constants."""

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Keep, Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import SMALL_INTEGERS, Family
from nbpasses.facts import dims, operators, parameters
from nbpasses.facts.dims import Dim, Shape
from nbpasses.facts.graphs import attribute, operand, operands, producer, sole_reader

family = Family("simplify_shapes", "Fold and share the arithmetic on shapes.")

_ANCESTORS = 24

# The operators through which the facts follow the elements of a shape.
ON_SHAPES = (
    *sorted(operators.BROADCASTING | operators.RESHAPES),
    *("Abs", "Cast", "CastLike", "Concat", "ConstantOfShape", "Expand", "Gather", "Neg", "Not"),
    *("Range", "ReduceProd", "Shape", "Size", "Slice", "Split", "Transpose"),
)


@family.rule(
    *ON_SHAPES,
    after=(SMALL_INTEGERS,),
    safety=EXACT,
    backward=True,
    example="""g (float[N,3] x) => (float[N,3] y) <int64 last = {-1}> {
        shape = Shape(x)
        width = Gather(shape, last)
        factor = Cast<to = 1>(width)
        y = Mul(x, factor) }""",
)
def fold_known_shape(node: ir.Node, facts: Context) -> Outcome:
    """Sizes, and arithmetic on them, that come out the same on every input are constants."""
    arrays = []
    for value in node.outputs:
        fact = facts.of(value)
        if fact.content is None or fact.dtype is None or not dims.is_static(fact.content.flat):
            return None
        arrays.append(fact.content.astype(fact.dtype.numpy()) if value.name else None)
    if all(facts.tensor(value) is not None for value in operands(node)):
        return None  # plain folding
    return Replace(*arrays)


@family.rule(
    "Reshape",
    safety=EXACT,
    backward=True,
    example="""g (float[N,L,4] x) => (float[N,L,2,2] y) <int64[2] heads = {2, 2}> {
        leading = Shape<end = 2>(x)
        target = Concat<axis = 0>(leading, heads)
        y = Reshape(x, target) }""",
    near_miss="""g (float[N,L,4] x) => (float[L,N,4] y) <int64[3] order = {1, 0, 2}> {
        shape = Shape(x)
        target = Gather(shape, order)
        y = Reshape<allowzero = 1>(x, target) }""",
)
def make_reshape_target_constant(node: ir.Node, facts: Context) -> Outcome:
    """A computed Reshape target can be a constant: 0 copies a size, and -1 takes what is left."""
    source, given = node.inputs
    written = None if facts.tensor(given) is not None else facts.content(given)
    result = facts.shape(node.outputs[0])
    if written is None or result is None or dims.is_static(written):
        return None
    # Beside a -1, the model itself fails unless every other size is positive.
    rest = written.index(-1) if -1 in written and not attribute(node, "allowzero") else None
    target = constant_target(facts.shape(source) or (), result, rest)
    if target is None:
        if any(map(dims.is_wild, written)):
            return None
        why = f"0 and one -1 cannot say {list(result)} for every input, empty ones included"
        return Keep("dynamic-target", why)
    return Replace(op.like(node, source, target, allowzero=None))


def constant_target(source: Shape, result: Shape, rest: int | None = None) -> list[int] | None:
    """A Reshape target that gives one shape from the other. Axis `rest` is known to take a -1."""
    target = [
        size
        if isinstance(size, int) and size > 0
        else 0
        if source[axis : axis + 1] == (size,)
        else -1
        for axis, size in enumerate(result)
    ]
    if -1 not in target:
        return target
    axis = target.index(-1)
    others = result[:axis] + result[axis + 1 :]
    inferable = axis == rest or all(dims.at_most(1, size) for size in others)
    return target if inferable and target.count(-1) == 1 else None


@family.rule(
    "Expand",
    safety=EXACT,
    backward=True,
    example="""g (float[N,1] x) => (float[N,4] y) <int64[1] four = {4}> {
        rows = Shape<end = 1>(x)
        target = Concat<axis = 0>(rows, four)
        y = Expand(x, target) }""",
)
def make_expand_target_constant(node: ir.Node, facts: Context) -> Outcome:
    """Where an Expand asks for a size that its input has anyway, it can ask for 1."""
    source, given = node.inputs
    written = None if facts.tensor(given) is not None else facts.content(given)
    before, after = facts.shape(source), facts.shape(node.outputs[0])
    if written is None or before is None or after is None or dims.is_static(written):
        return None
    padded = (1,) * (len(after) - len(before)) + before
    target = [1 if old == new else new for old, new in zip(padded, after, strict=True)]
    return Replace(op.like(node, source, target)) if dims.is_static(target) else None


@family.rule(
    "Slice",
    safety=EXACT,
    backward=True,
    example="""g (float[N,3] x) => (float[M,3] y) <int64[1] one = {1}> {
        rows = Shape<end = 1>(x)
        y = Slice(x, one, rows) }""",
)
def make_slice_bounds_constant(node: ir.Node, facts: Context) -> Outcome:
    """A computed Slice bound at a fixed distance from the end of its axis can count from there."""
    if all(facts.tensor(value) is not None for value in node.inputs[1:3]):
        return None
    cuts, shape = parameters.cuts(node, facts), facts.shape(node.inputs[0])
    if cuts is None or shape is None or any(cut.step < 0 for cut in cuts.values()):
        return None
    inputs: list[Any] = list(node.inputs)
    for index in (1, 2):
        written = [cut[index - 1] for cut in cuts.values()]
        bounds = [
            _from_the_end(bound, shape[axis]) for bound, axis in zip(written, cuts, strict=True)
        ]
        if (
            not dims.is_static(written)
            and None not in bounds
            and facts.dtype(inputs[index]) is ir.DataType.INT64
        ):
            inputs[index] = np.array(bounds, np.int64)
    changed = any(isinstance(given, np.ndarray) for given in inputs)
    return Replace(op.like(node, *inputs)) if changed else None


def _from_the_end(bound: Dim, size: Dim) -> int | None:
    if isinstance(bound, int):
        return bound
    if dims.is_wild(bound) or not dims.at_most(0, bound):
        return None
    gap = bound - size
    return parameters.END if dims.at_most(0, gap) else gap if isinstance(gap, int) else None


@family.rule(
    *ON_SHAPES,
    after=(SMALL_INTEGERS,),
    safety=EXACT,
    backward=True,
    example="""g (float[N,3] x) => (float[N,3] y, int64[2] shape) {
        shape = Shape(x)
        t = Relu(x)
        again = Shape(t)
        y = ConstantOfShape(again) }""",
)
def reuse_equal_shape(node: ir.Node, facts: Context) -> Outcome:
    """A shape or a size that is proven equal to an earlier one can be that one."""
    value = node.outputs[0]
    key = content_key(value, facts)
    if key is None or len(node.outputs) > 1:
        return None
    earlier = earliest(key, node, facts)
    if earlier is None:
        _index(facts)[node.graph, key].append(value)
        return None
    return Replace(earlier, why=f"It is proven equal to {earlier.name}.")


@family.rule(
    *("Cast", "Concat", "Gather", "Reshape", "Shape", "Size", "Slice", "Unsqueeze", "Where"),
    after=(SMALL_INTEGERS,),
    safety=EXACT,
    speculative=True,
    example="""g (float[N,L] x) => (float[N,L] y) <int64 zero = {0}, int64 one = {1}> {
        shape = Shape(x)
        rows = Gather(shape, zero)
        columns = Gather(shape, one)
        first = Constant<value_ints = [0]>()
        a = Unsqueeze(rows, first)
        b = Unsqueeze(columns, first)
        swapped = Concat<axis = 0>(b, a)
        y = ConstantOfShape(swapped) }""",
)
def shorten_shape_arithmetic(node: ir.Node, facts: Context) -> Outcome:
    """A list of sizes can be put together in fewer steps, from a shape and what is at hand."""
    fact = facts.of(node.outputs[0])
    if (earlier := _measured_earlier(node, facts)) is not None:
        return Replace(earlier, min_saving=1)
    if fact.content is None or fact.dtype is not ir.DataType.INT64 or fact.content.ndim != 1:
        return None
    items, nearby = fact.content.tolist(), _ancestry(node, facts)
    if dims.is_static(items) or not any(
        sole_reader(value) for value in operands(node) if value in nearby
    ):
        return None
    whole = _picked(items, nearby, facts)
    if whole is not None:
        return Replace(whole, min_saving=1)
    pieces: list[Any] = []
    for static, run in itertools.groupby(items, lambda item: isinstance(item, int)):
        sizes = list(run)
        ready = [earliest((fact.dtype, (1,), size), node, facts) for size in sizes]
        if static:
            pieces.append(sizes)
        elif None not in ready:
            pieces += ready
        else:
            pieces.append(_picked(sizes, nearby, facts))
    if len(pieces) < 2 or any(piece is None for piece in pieces):
        return None
    return Replace(op.Concat(*pieces, axis=0), min_saving=1)


def _measured_earlier(node: ir.Node, facts: Context) -> Draft | None:
    """The same sizes from an earlier tensor, where one is computed only to be measured."""
    measure = node if node.op_type in ("Shape", "Size") else producer(node.inputs[0], "Shape")
    content = facts.of(node.outputs[0]).content
    if measure is None or content is None or sole_reader(operand(measure)) is None:
        return None
    if facts.dtype(node.outputs[0]) is not ir.DataType.INT64 or dims.is_static(content.flat):
        return None
    items, found, sources = content.ravel().tolist(), None, [operand(measure)]
    for value in sources:
        maker = value.producer()
        if maker is None or len(sources) > _ANCESTORS or sole_reader(value) is None:
            continue
        for source in operands(maker)[:_ANCESTORS]:
            sources.append(source)
            if (shape := facts.shape(source)) is None:
                continue
            if node.op_type == "Size":
                found = op.Size(source) if [dims.product(shape)] == items else found
            elif content.ndim == 1 and items == list(shape):
                found = op.Shape(source)
            elif all(item in shape for item in items):
                places = np.array([*map(shape.index, items)], np.int64).reshape(content.shape)
                found = op.Gather(op.Shape(source), places)
    return found


def _ancestry(node: ir.Node, facts: Context) -> list[ir.Value]:
    """The nearest few computed shapes that a node's result comes from, the farthest first."""
    found: list[ir.Value] = []
    makers = [node]
    for maker in makers:
        for value in operands(maker)[:_ANCESTORS] if maker.op_type != "Shape" else ():
            if value not in found and len(found) < _ANCESTORS and content_key(value, facts):
                found.append(value)
                makers += filter(None, [producer(value, *ON_SHAPES)])
    return found[::-1]


def _picked(items: list[Dim], sources: list[ir.Value], facts: Context) -> Draft | None:
    """One node that gives these sizes, out of a shape that holds them all."""
    for value in sources:
        fact = facts.of(value)
        if fact.content is None or fact.dtype is not ir.DataType.INT64 or fact.content.ndim != 1:
            continue
        measure = producer(value, "Shape")
        if measure is not None and (measure.version or 0) >= 15:
            shape = list(facts.shape(measure.inputs[0]) or ())
            for start in range(len(shape)):
                if shape[start : start + len(items)] == items:
                    return op.Shape(measure.inputs[0], start=start, end=start + len(items))
        held = fact.content.tolist()
        if all(item in held for item in items):
            return op.Gather(value, [held.index(item) for item in items])
    return None


def content_key(value: ir.Value, facts: Context) -> Hashable | None:
    """Equal for small integer tensors whose elements, not all of them numbers, are proven equal."""
    fact = facts.of(value)
    if fact.content is None or dims.is_static(fact.content.flat):
        return None
    return fact.dtype, fact.content.shape, *fact.content.flat


def earliest(key: Hashable, reader: ir.Node, facts: Context) -> ir.Value | None:
    """The first value with this content that a node could read, from the outermost scope on."""
    index, graph, found = _index(facts), reader.graph, None
    while graph is not None:
        values = index.get((graph, key))
        while values and values[0].graph is not graph:
            values.popleft()  # it has gone
        if values and facts.layout.visible(values[0], reader):
            found = values[0]
        owner = facts.layout.owner.get(graph)
        graph = None if owner is None else owner.graph
    return found


def _index(facts: Context) -> dict[tuple[ir.Graph | None, Hashable], deque[ir.Value]]:
    if "contents" not in facts.memo:
        index = facts.memo["contents"] = defaultdict(deque)
        for graph in facts.layout.graphs:
            made = (value for node in graph if node.op_type != "Constant" for value in node.outputs)
            for value in (*graph.inputs, *made):
                if value.name and (key := content_key(value, facts)) is not None:
                    index[graph, key].append(value)
    return facts.memo["contents"]
