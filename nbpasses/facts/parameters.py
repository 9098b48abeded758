"""The parameters of a node, in one form whatever the opset. None means that one is not known."""

from typing import NamedTuple

import onnx_ir as ir

from nbpasses.facts import dims
from nbpasses.facts.dims import Dim
from nbpasses.facts.facts import Facts
from nbpasses.facts.graphs import attribute, optional

END = 2**63 - 1  # as the end of a Slice: all the way
_TO_THE_END = (2**31 - 1, END)  # onnxruntime reads both so, whatever the step


def normalize(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def axes(node: ir.Node, facts: Facts) -> list[int] | None:
    """The axes of a Squeeze, an Unsqueeze or a reduction, sorted and counted from the front.

    Those of an Unsqueeze refer to its output. Axes that are left out are spelled out.
    """
    given, shape = facts.parameter(node, "axes", ()), facts.shape(node.inputs[0])
    if given is None or not dims.is_static(given):
        return None
    if not given and node.op_type == "Squeeze":
        # Back ends differ on whether an empty list means "none" or "all".
        if given == [] or shape is None or not all(d == 1 or dims.differ(d, 1) for d in shape):
            return None
        return [axis for axis, dim in enumerate(shape) if dim == 1]
    if not given and node.op_type != "Unsqueeze":
        if attribute(node, "noop_with_empty_axes", 0):
            return []
        return None if shape is None else list(range(len(shape)))
    if shape is not None:
        rank = len(shape) + (len(given) if node.op_type == "Unsqueeze" else 0)
        given = [normalize(axis, rank) for axis in given]
    if len(set(given)) != len(given):
        raise ValueError("an axis is given twice")
    return sorted(given) if min(given, default=0) >= 0 else None


def perm(node: ir.Node, facts: Facts) -> list[int] | None:
    """The order of a Transpose."""
    given, rank = attribute(node, "perm"), facts.rank(node.inputs[0])
    if given is None:
        return None if rank is None else list(reversed(range(rank)))
    if sorted(given) != list(range(len(given) if rank is None else rank)):
        raise ValueError("perm is no permutation of the axes")
    return list(given)


class Cut(NamedTuple):
    """What a Slice does to one axis, as written."""

    start: Dim
    end: Dim
    step: int

    def window(self, size: Dim) -> tuple[Dim, Dim] | None:
        """The first index and the number of elements taken from an axis of this size."""
        if self.step < 0:
            if self.start == -1 and self.step == -1 and dims.at_most(self.end, -(2**62)):
                return size - 1, size
            if not dims.is_static((self.start, self.end, size)):
                return None
        first, last = _clamp(self.start, size, self.step, 0), _clamp(self.end, size, self.step, -1)
        if first is None or last is None:
            return None
        span = dims.maximum(last - first if self.step > 0 else first - last, 0)
        return first, dims.floor_divide(span + abs(self.step) - 1, abs(self.step))


def _clamp(index: Dim, size: Dim, step: int, lowest_backward: int) -> Dim | None:
    if dims.is_wild(index):
        return None
    low, high = (0, size) if step > 0 else (lowest_backward, size - 1)
    far = isinstance(index, int) and (index in _TO_THE_END or abs(index) >= 2**62)
    if far and not isinstance(size, int):
        return high if dims.at_most(0, index) else low
    if dims.at_most(0, index):
        return dims.minimum(index, high)
    return dims.minimum(dims.maximum(index + size, low), high) if dims.at_most(index, -1) else None


def cuts(node: ir.Node, facts: Facts) -> dict[int, Cut] | None:
    """What a Slice does to each axis that it names. Axes count from the front."""
    starts, ends = facts.parameter(node, "starts"), facts.parameter(node, "ends")
    if starts is None or ends is None:
        return None
    named = facts.parameter(node, "axes", range(len(starts)))
    steps = facts.parameter(node, "steps", [1] * len(starts))
    if named is None or steps is None or not dims.is_static((*named, *steps)):
        return None
    if (rank := facts.rank(node.inputs[0])) is not None:
        named = [normalize(axis, rank) for axis in named]
    found = {axis: Cut(*cut) for axis, *cut in zip(named, starts, ends, steps, strict=True)}
    if len(found) != len(starts) or 0 in steps:
        raise ValueError("a Slice has a step of 0, or names an axis twice")
    # onnxruntime reverses the whole axis here, where the specification takes nothing.
    disputed = any(cut.step < 0 and cut.end in _TO_THE_END for cut in found.values())
    return None if disputed or min(found, default=0) < 0 else found


def pads(node: ir.Node, facts: Facts) -> list[tuple[Dim, Dim]] | None:
    """What a Pad adds before and after each axis of its input."""
    amounts, rank = facts.parameter(node, "pads"), facts.rank(node.inputs[0])
    if amounts is None:
        return None
    half = len(amounts) // 2
    pairs = list(zip(amounts[:half], amounts[half:], strict=True))
    if optional(node, 3) is None:
        if rank not in (None, half):
            raise ValueError("a Pad needs two amounts for each axis")
        return pairs
    named = facts.ints(node.inputs[3])
    if named is None or rank is None:
        return None
    by_axis = dict(zip((normalize(axis, rank) for axis in named), pairs, strict=True))
    return [by_axis.get(axis, (0, 0)) for axis in range(rank)]


def split_sizes(node: ir.Node, facts: Facts) -> list[Dim] | None:
    """The size of each part of a Split."""
    given, shape = facts.parameter(node, "split", ()), facts.shape(node.inputs[0])
    count = len(node.outputs)
    if given is None and (listed := facts.array(optional(node, 1), count)) is not None:
        given = listed.astype(int).ravel().tolist()  # more sizes than contents are followed for
    if given is None or given:
        if given and len(given) != count:
            raise ValueError("a Split needs one size for each output")
        return None if given is None or any(map(dims.is_wild, given)) else given
    if shape is None:
        return None
    size = shape[normalize(attribute(node, "axis", 0), len(shape))]
    if attribute(node, "num_outputs", count) != count:
        raise ValueError("num_outputs is not the number of outputs")
    part = dims.floor_divide(size + count - 1, count)
    return [part] * (count - 1) + [size - part * (count - 1)]
