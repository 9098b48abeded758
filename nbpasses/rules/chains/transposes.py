"""Chains of Transposes, with or without reshapes between them."""

from typing import Any

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import dims, operators, parameters
from nbpasses.facts.dims import Shape
from nbpasses.facts.graphs import operand, producer, sole_reader
from nbpasses.rules.chains.links import PLAIN, absorbed, reshaping

family = Family("transposes", __doc__)

_MOVES = (*sorted(operators.RESHAPES), "Transpose")
_LONGEST = 6  # nodes that are looked back through


def transposed(source: Any, perm: list[int]) -> Any:
    return source if perm == sorted(perm) else op.Transpose(source, perm=perm)


@family.rule(
    "Transpose",
    safety=EXACT,
    example="""g (float[2,3,4] x) => (float[3,4,2] y)
        { t = Transpose<perm = [1, 0, 2]>(x)  y = Transpose<perm = [0, 2, 1]>(t) }""",
    near_miss="""g (float[2,3,4] x) => (float[3,4,2] y, float[3,2,4] t)
        { t = Transpose<perm = [1, 0, 2]>(x)  y = Transpose<perm = [0, 2, 1]>(t) }""",
)
def merge_transposes(node: ir.Node, facts: Context) -> Outcome:
    """Two Transposes in a row are one, or none if the second undoes the first."""
    inner = producer(node.inputs[0], "Transpose")
    if inner is None:
        return None
    first, second = parameters.perm(inner, facts), parameters.perm(node, facts)
    if second is None:  # both reverse the axes, however many there are
        return Replace(inner.inputs[0])
    first = list(reversed(range(len(second)))) if first is None else first
    if len(first) != len(second):
        return Keep("unknown-rank", "the two orders are for tensors of different ranks")
    perm = [first[axis] for axis in second]
    if perm == sorted(perm):
        return Replace(inner.inputs[0])
    return Replace(op.Transpose(inner.inputs[0], perm=perm), absorbs=absorbed(inner, ["Transpose"]))


def _grouped(order: list[int], sizes: Shape, shape: Shape) -> list[list[int]] | None:
    """The source axes, which lie in this order, that make up each axis of a shape."""
    rest, groups = order[::-1], []
    for size in shape:
        group: list[int] = []
        while dims.product(sizes[axis] for axis in group) != size:
            if not rest:
                return None
            group.append(rest.pop())
        groups.append(group)
    return None if rest else groups


def _order_after(chain: list[ir.Node], sizes: Shape, facts: Context) -> list[int] | None:
    """The order in which a chain leaves the source's axes, but for those of size 1."""
    order = [axis for axis, size in enumerate(sizes) if size != 1]
    for node in chain:
        if node.op_type == "Transpose":
            shape, perm = facts.shape(node.inputs[0]), parameters.perm(node, facts)
            groups = None if shape is None else _grouped(order, sizes, shape)
            if groups is None or perm is None:
                return None
            order = [axis for place in perm for axis in groups[place]]
    return order


def _rearranged(chain: list[ir.Node], facts: Context) -> tuple[Any, int] | None:
    """What a chain gives, as a Transpose and a reshape at most, and how many nodes that takes."""
    source = operand(chain[0])
    before, after = facts.shape(source), facts.shape(chain[-1].outputs[0])
    order = None if before is None or after is None else _order_after(chain, before, facts)
    if before is None or after is None or order is None:
        return None
    ones = [axis for axis, size in enumerate(before) if size == 1]
    if order == sorted(order):
        perm = list(range(len(before)))
    elif len(after) == len(before) and [before[i] for i in order] == [d for d in after if d != 1]:
        perm = [(ones if size == 1 else order).pop(0) for size in after]
    else:
        perm = [axis if axis in ones else order.pop(0) for axis in range(len(before))]
    moved = transposed(source, perm)
    result = reshaping(moved, tuple(before[axis] for axis in perm), after)
    return None if result is None else (result, (moved is not source) + (result is not moved))


@family.rule(
    *_MOVES,
    after=_MOVES,
    backward=True,
    safety=EXACT,
    example="""g (float[2,3,4,5] x) => (float[2,3,5,4] y)
        <int64[3] stack = {6, 4, 5}, int64[4] heads = {2, 3, 5, 4}> {
        a = Reshape(x, stack)
        b = Transpose<perm = [0, 2, 1]>(a)
        y = Reshape(b, heads) }""",
)
def merge_rearrangements(node: ir.Node, facts: Context) -> Outcome:
    """Transposes and reshapes that only reorder and group whole axes need one of each at most."""
    chain, best, most = [node], None, 0
    while len(chain) < _LONGEST and (inner := producer(chain[0].inputs[0], *_MOVES)) is not None:
        if sole_reader(inner.outputs[0]) is None:
            break
        chain.insert(0, inner)
        # Chains of one kind have rules of their own.
        if 0 < sum(link.op_type == "Transpose" for link in chain) < len(chain):
            found = _rearranged(chain, facts) if facts.dtype(node.inputs[0]) in PLAIN else None
            if found is not None and len(chain) - found[1] > most:
                best, most = found[0], len(chain) - found[1]
    return None if best is None else Replace(best)
