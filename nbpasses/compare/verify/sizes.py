"""The choices that fix the shapes of a feed, and the ways to change them after a failure."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from nbpasses.compare.verify.feeds import Input, Shape

# A choice maps ("size", dimension) to a size, or to a tuple of dimensions and sizes to add up;
# ("fill", input) to a way to fill integers; and ("rank", input) to a rank that is not declared.
Choice = dict[tuple[str, str], Any]

_COMMON = (1, 2, 3, 4, 8, 16, 32, 48, 64, 80, 96, 128, 160, 224, 256, 288, 320, 336, 384, 448)
_LARGE = (512, 518, 576, 640, 768, 1024, 1536, 2048, 3000, 4096, 8000, 16000)
_UNDECIDED = 3


def dims(item: Input, choice: Choice) -> list[int | str]:
    if item.dims is not None:
        return item.dims
    return [item.axis_name(axis) for axis in range(choice.get(("rank", item.name), 2))]


def axes(inputs: Sequence[Input], choice: Choice) -> dict[str, int]:
    """Each dynamic dimension, with the first axis on which it appears."""
    found: dict[str, int] = {}
    for item in inputs:
        for axis, dim in enumerate(dims(item, choice)):
            if isinstance(dim, str):
                found[dim] = min(axis, found.get(dim, axis))
    return found


def size(choice: Choice, dim: int | str) -> int:
    given = dim if isinstance(dim, int) else choice.get(("size", dim), _UNDECIDED)
    return sum(size(choice, term) for term in given) if isinstance(given, tuple) else given


def is_circular(choice: Choice) -> bool:
    """Whether a sum has a term that is itself a sum, and so might depend on itself."""
    sums = {name: v for (what, name), v in choice.items() if what == "size" and type(v) is tuple}
    return any(term in sums for total in sums.values() for term in total)


def shapes(inputs: Sequence[Input], choice: Choice) -> dict[str, Shape]:
    return {item.name: [size(choice, dim) for dim in dims(item, choice)] for item in inputs}


def moves(inputs: Sequence[Input], choice: Choice, message: str) -> Iterator[Choice]:
    """Changes that might get past a failure with this message, the likeliest first."""
    for item in inputs:
        if item.is_integer:
            fills = _fills(item, shapes(inputs, choice))
            yield from ({("fill", item.name): fill} for fill in fills)
    groups = _groups(inputs, choice)
    yield from _relations(inputs, choice, groups)
    told = [int(number) for number in re.findall(r"(?<![\w.])\d{1,6}\b", message)]
    told = [number for number in dict.fromkeys(told) if number > 1][:8]
    # A batch never needs to be large.
    batches = {dims(item, choice)[0] for item in inputs if len(dims(item, choice)) > 2}
    tries = []
    for group in groups:
        now = size(choice, group[0])
        near = sorted(_COMMON, key=lambda other: abs(math.log(other / max(now, 1))))
        scaled = sorted(_scaled(now, told, len(group)))
        # Of two numbers, one is what a node got and the other what it wanted.
        likely = [s for s in scaled if s <= _LARGE[-1] and len(told) == 2]
        sizes = [*told, *likely, *near, *sorted([*_LARGE, *scaled])]
        sizes = [s for s in sizes if s <= 64 or batches.isdisjoint(group)]
        tries.append([{("size", name): s for name in group} for s in dict.fromkeys(sizes)])
    yield from filter(None, itertools.chain(*itertools.zip_longest(*tries)))
    for item in inputs:
        if item.dims is None:
            yield from ({("rank", item.name): rank} for rank in (1, 3, 4, 0, 5))


def strided(inputs: Sequence[Input], choice: Choice) -> set[int | str]:
    """The dimensions of images and signals, apart from the batch."""
    signals = (item for item in inputs if item.role.convolved and not item.role.limit)
    return {dim for item in signals for dim in dims(item, choice)[1:]}


def _relations(
    inputs: Sequence[Input], choice: Choice, groups: list[tuple[str, ...]]
) -> Iterator[Choice]:
    """Make dimensions equal to one of another input, or to the sum of two."""
    first_axes, signal = axes(inputs, choice), strided(inputs, choice)
    for group in groups:
        owners = [own for item in inputs if group[0] in (own := dims(item, choice))]
        if len(group) > 1 and not any(group[1] in own for own in owners):
            yield {("size", name): group[:1] for name in group[1:]}
        barred = {*group, *itertools.chain(*owners)}
        others = [name for name in first_axes if name not in barred][:6]
        lengths: list[int | str] = [x for x in others if first_axes[x] and group[0] not in signal]
        totals = [*zip(others), *itertools.combinations([*lengths, 1], 2)]
        yield from ({("size", name): total for name in group} for total in totals)


def _groups(inputs: Sequence[Input], choice: Choice) -> list[tuple[str, ...]]:
    """The dimensions that may have to change together, the last axes first."""
    images, alike = [], dict[Any, list[str]]()
    for item in inputs:
        declared = dims(item, choice)
        names = [dim for dim in declared[2:] if isinstance(dim, str)]
        if len(names) < 2:  # the channels may come last
            names = [dim for dim in declared[1:] if isinstance(dim, str)]
        images += [tuple(names)] * (len(names) > 1 and len(declared) > 3)
        pattern = tuple(dim if isinstance(dim, int) else None for dim in declared)
        for axis, dim in enumerate(declared):
            if isinstance(dim, str):
                alike.setdefault((pattern, axis), []).append(dim)
    order = axes(inputs, choice)
    singles = [(name,) for name in sorted(order, key=lambda name: -order[name])]
    together = [tuple(dict.fromkeys(names)) for names in alike.values()]
    return list(dict.fromkeys([*images[:2], *(g for g in together if len(g) > 2), *singles[:12]]))


def _fills(item: Input, known: dict[str, Shape]) -> list[Any]:
    fills: list[Any] = ["small", "mask", 1, 0, "counting"]
    if len(known[item.name]) <= 1:  # perhaps a length or a shape
        length = math.prod(known[item.name])
        fills += [size for shape in known.values() for size in shape][:8]
        alike = [tuple(shape) for shape in known.values() if 1 < len(shape) == length]
        fills += [*(shape[::-1] for shape in alike), *alike, (-1, *[1] * (min(length, 8) - 1))]
    return list(dict.fromkeys(fills))


def _scaled(now: int, told: list[int], count: int) -> Iterator[int]:
    """Sizes of `count` axes that would turn one number of an error message into another."""
    for got, wanted in itertools.permutations([*told, 1], 2):
        # In proportion, or so apart from one extra token, or by the difference.
        ratios = wanted / got, (wanted - 1) / max(got - 1, 1)
        for guess in (*(now * ratio ** (1 / count) for ratio in ratios), now + wanted - got):
            if 1 <= guess <= 2**20 and abs(guess - round(guess)) < 1e-6:
                yield round(guess)
