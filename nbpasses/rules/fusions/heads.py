"""How exporters split a sequence into attention heads, and join the heads again."""

from typing import Any, NamedTuple

import onnx_ir as ir

from nbpasses.engine.proposal import Draft, Operand, op
from nbpasses.facts import Facts, dims, operators, parameters
from nbpasses.facts.dims import Dim
from nbpasses.facts.graphs import attribute, operand, producer, sole_reader
from nbpasses.rules.fusions.formulas import unscaled

_SWAP_HEADS = (0, 2, 1, 3)  # between [batch, heads, length, size] and [batch, length, heads, size]
_PACKED = [2, 0, 3, 1, 4]  # from [batch, length, part, heads, size]
_MOST_STEPS = 6


class Heads(NamedTuple):
    """`factor * Transpose(source, perm)`, whose shape is [batch, heads, length, size]."""

    source: ir.Value
    perm: tuple[int, ...]
    factor: float = 1

    def shape(self, facts: Facts) -> tuple[Dim, ...]:
        own = facts.shape(self.source) or ()
        return tuple(own[axis] for axis in self.perm)

    def operand(self) -> Operand:
        """Without the factor."""
        in_order = list(self.perm) == sorted(self.perm)
        return self.source if in_order else op.Transpose(self.source, perm=list(self.perm))


def traced(start: Heads, facts: Facts, *, scales: bool) -> list[Heads]:
    """The same heads in terms of ever earlier values, back through Transposes and scales."""
    found = [start]
    for _ in range(_MOST_STEPS):
        source, perm, factor = found[-1]
        if (moved := _transposed(source, facts)) is not None:
            found.append(Heads(moved[0], tuple(moved[1][axis] for axis in perm), factor))
        elif scales and (plain := unscaled(source, facts))[0] is not source and plain[1] > 0:
            found.append(Heads(plain[0], perm, factor * plain[1]))
        else:
            break
    return found


def _transposed(value: ir.Value, facts: Facts) -> tuple[ir.Value, list[int]] | None:
    node = producer(value, "Transpose")
    if node is None or facts.rank(node.inputs[0]) is None:
        return None
    perm = parameters.perm(node, facts)
    return (operand(node), perm) if perm else None


def cheapest(spellings: list[Heads]) -> Heads:
    """The earliest spelling that needs no Transpose, or else the earliest."""
    return next((h for h in reversed(spellings) if h.operand() is h.source), spellings[-1])


def unrepeated(heads: Heads, facts: Facts) -> Heads | None:
    """The fewer heads of grouped attention, of which these repeat each a number of times."""
    merge = producer(heads.source, "Reshape") if heads.operand() is heads.source else None
    repeat = merge and producer(merge.inputs[0], "Expand")
    spread = repeat and producer(repeat.inputs[0], *operators.RESHAPES)
    if repeat is None or spread is None:
        return None
    batch, total, length, size = heads.shape(facts)
    repeated = facts.shape(repeat.outputs[0]) or ()
    if len(repeated) != 5 or not dims.is_static(repeated[1:3]):
        return None
    groups, copies = repeated[1:3]
    fits = (
        repeated == (batch, groups, copies, length, size)
        and groups * copies == total
        and facts.shape(spread.outputs[0]) == (batch, groups, 1, length, size)
        and facts.shape(spread.inputs[0]) == (batch, groups, length, size)
    )
    return heads._replace(source=operand(spread)) if fits else None


class Joiner:
    """Spells heads side by side, as [batch, length, heads * size], where that saves their split."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._splits: dict[ir.Value, Draft] = {}

    def joined(self, heads: Heads, *, scales: bool) -> tuple[Operand, float] | None:
        """The operand, and the factor that it lacks."""
        facts = self._facts
        source, perm, factor = heads = traced(heads, facts, scales=scales)[-1]
        batch, count, length, size = heads.shape(facts)
        if not isinstance(count, int) or not isinstance(size, int) or not count * size:
            return None
        flat = (batch, length, count * size)
        if perm == _SWAP_HEADS:
            split = producer(source, "Reshape")
            if split is None or facts.shape(split.inputs[0]) != flat:
                return op.Reshape(source, [0, 0, count * size]), factor
            whole, more = unscaled(operand(split), facts)
            return (whole, factor * more) if scales and more > 0 else (operand(split), factor)
        if heads.operand() is not source:
            return None
        rotary = producer(source, "RotaryEmbedding")
        if rotary is not None and sole_reader(source) is not None:
            inner = self.joined(Heads(operand(rotary), perm), scales=False)
            return inner and (
                op.like(rotary, inner[0], *rotary.inputs[1:], num_heads=count),
                factor,
            )
        part = self._unpacked(source, flat)
        return None if part is None else (part, factor)

    def _unpacked(self, value: ir.Value, flat: tuple[Dim, ...]) -> Operand:
        """One of query, key and value, where a single projection makes all three."""
        facts = self._facts
        picked = _picked(value, facts)
        move = picked and producer(picked[0], "Transpose")
        split = move and producer(move.inputs[0], "Reshape")
        if not picked or not move or not split or parameters.perm(move, facts) != _PACKED:
            return None
        whole, parts = operand(split), (facts.shape(picked[0]) or (0,))[0]
        if parts not in (2, 3) or facts.shape(whole) != (*flat[:2], parts * flat[2]):
            return None
        sizes: Any = [flat[2]] * int(parts)  # type: ignore[arg-type]
        draft = op.Split(whole, outputs=len(sizes), axis=2, split=sizes)
        return self._splits.setdefault(whole, draft)[picked[1]]


def _picked(value: ir.Value, facts: Facts) -> tuple[ir.Value, int] | None:
    """The tensor and the index, if the value is `tensor[index]`."""
    if (gather := producer(value, "Gather")) is not None:
        index, shape = facts.ints(gather.inputs[1]), facts.shape(gather.inputs[0])
        if not index or facts.rank(gather.inputs[1]) != 0 or attribute(gather, "axis", 0):
            return None
        inside = shape and isinstance(shape[0], int) and -shape[0] <= index[0] < shape[0]
        return (operand(gather), index[0]) if inside else None
    squeeze = producer(value, *operators.RESHAPES)
    cut = squeeze and producer(squeeze.inputs[0], "Slice", "Split")
    if squeeze is None or cut is None:
        return None
    part, shape = operand(squeeze), facts.shape(cut.inputs[0])
    if not shape or facts.shape(part) != (1, *shape[1:]) or facts.shape(value) != shape[1:]:
        return None
    if cut.op_type == "Split":
        even = parameters.split_sizes(cut, facts) == [1] * len(cut.outputs)
        return (operand(cut), cut.outputs.index(part)) if even else None
    cuts = parameters.cuts(cut, facts) or {}
    window = cuts[0].window(shape[0]) if cuts.keys() == {0} else None
    return (operand(cut), window[0]) if window and isinstance(window[0], int) else None


def rejoined(output: ir.Value, result: Draft, facts: Facts) -> dict[ir.Value, Operand] | None:
    """What to replace with a result whose heads are side by side, if the model joins them too."""
    move, shape = sole_reader(output, "Transpose"), facts.shape(output)
    if move is None or shape is None or parameters.perm(move, facts) != list(_SWAP_HEADS):
        return None
    batch, count, length, size = shape
    join = sole_reader(move.outputs[0], "Reshape")
    if join is not None and facts.shape(join.outputs[0]) == (batch, length, count * size):
        return {join.outputs[0]: result}
    static = dims.is_static((count, size))
    return {move.outputs[0]: op.Reshape(result, [0, 0, count, size])} if static else None


def size_of(x: Operand, axis: int, size: Dim, facts: Facts) -> Operand:
    """One size of a tensor, as a list of one."""
    if isinstance(size, int):
        return [size]
    # Reading it from before the heads were split lets that split go.
    for _ in range(_MOST_STEPS):
        node = producer(x, "Reshape", "Transpose") if isinstance(x, ir.Value) else None
        if node is None or size not in (shape := facts.shape(node.inputs[0]) or ()):
            break
        x, axis = operand(node), shape.index(size)
    return op.Shape(x, start=axis, end=axis + 1)


def shape_from(*sizes: Operand) -> Operand:
    if all(isinstance(size, list) for size in sizes):
        return [number for size in sizes for number in size]
    return op.Concat(*sizes, axis=0)
