"""Rotary position embeddings."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Operand, Outcome, Replace, op
from nbpasses.engine.record import ROUNDING
from nbpasses.facts import Facts, operators, parameters
from nbpasses.facts.dims import Dim, Shape
from nbpasses.facts.graphs import attribute, operand, producer, sole_reader, uses
from nbpasses.rules.fusions.formulas import both_orders, family, is_float, line, other_operand
from nbpasses.rules.fusions.heads import shape_from, size_of

_LARGEST_TABLE = 1 << 20


def _window(part: ir.Value, facts: Facts) -> tuple[ir.Value, Dim, Dim] | None:
    """The 4-D tensor, the start and the size, if the value is a stretch of its last axis."""
    node = producer(part, "Slice", "Split")
    shape = node and facts.shape(node.inputs[0])
    if node is None or not shape or len(shape) != 4:
        return None
    if node.op_type == "Split":
        sizes, place = parameters.split_sizes(node, facts), node.outputs.index(part)
        if sizes is None or attribute(node, "axis", 0) not in (-1, 3):
            return None
        return operand(node), sum(sizes[:place]), sizes[place]
    cuts = parameters.cuts(node, facts) or {}
    window = cuts[3].window(shape[3]) if cuts.keys() == {3} and cuts[3].step == 1 else None
    return window and (operand(node), *window)


def _repeats_its_half(table: ir.Value, facts: Facts) -> bool:
    """Whether the two halves of the last axis are proven equal."""
    for _ in range(12):
        shape = facts.shape(table)
        if not shape:
            return False
        if facts.tensor(table) is not None:
            if (table, "halves") not in facts.memo:
                array = facts.array(table, _LARGEST_TABLE)
                halves = [] if array is None else np.split(array, 2, axis=-1)
                facts.memo[table, "halves"] = bool(halves) and np.array_equal(halves[0], halves[1])
            return facts.memo[table, "halves"]
        node, last = table.producer(), (-1, len(shape) - 1)
        if node is None or node.version is None:
            return False
        if node.op_type == "Concat":
            twice = len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
            return twice and attribute(node, "axis") in last
        if (step := line(node, facts)) is not None:
            table = step.source
            continue
        if node.op_type == "Gather":
            rank = facts.rank(node.inputs[0])
            keeps = rank is not None and attribute(node, "axis", 0) not in (-1, rank - 1)
        elif node.op_type == "Slice":
            keeps = last[1] not in (parameters.cuts(node, facts) or last)
        else:
            keeps = node.op_type in (*operators.RESHAPES, "Cast", "Cos", "Expand", "Sin")
        if not keeps or (facts.shape(node.inputs[0]) or ())[-1:] != shape[-1:]:
            return False
        table = operand(node)
    return False


def _padded(table: ir.Value, facts: Facts) -> Shape:
    shape = facts.shape(table) or ()
    return (1,) * (4 - len(shape)) + shape


def _unspread(table: ir.Value, facts: Facts) -> ir.Value:
    """A table before it got an axis for the heads."""
    spread, own = producer(table, *operators.RESHAPES), _padded(table, facts)
    fits = spread is not None and facts.shape(spread.inputs[0]) == (own[0], *own[2:])
    return operand(spread) if spread is not None and fits else table


def _caches(tables: Sequence[ir.Value], x: ir.Value, half: int, facts: Facts) -> Iterator[Operand]:
    """Half of each table, as [batch, length, half]: onnxruntime does not broadcast them."""
    batch, _, length, _ = _padded(x, facts)
    short = any(_padded(table, facts)[2] != length for table in tables)
    rows = size_of(x, 2, length, facts) if short else [1]
    target = shape_from(size_of(x, 0, batch, facts), rows, [1])
    for table in tables:
        source = _unspread(table, facts)
        rank = facts.rank(source) or 0
        cache = op.Slice(source, starts=[0], ends=[half], axes=[rank - 1])
        if rank == 4:
            cache = op.Squeeze(cache, axes=[1])
        fits = rank >= 3 and _padded(table, facts)[::2] == (batch, length)
        yield cache if fits else op.Expand(cache, target)


@family.rule(
    "Neg",
    safety=ROUNDING,
    example="""<ir_version: 11, opset_import: ["": 23]>
        g (float[1, 2, 3, 4] x, float[1, 3, 2] angles) => (float[1, 2, 3, 4] y) {
            both = Concat<axis = -1>(angles, angles)  cos = Cos(both)  sin = Sin(both)
            first, second = Split<axis = -1, num_outputs = 2>(x)
            minus = Neg(second)  turned = Concat<axis = -1>(minus, first)
            a = Mul(x, cos)  b = Mul(turned, sin)  y = Add(a, b)
        }""",
    near_miss="""<ir_version: 11, opset_import: ["": 23]>
        g (float[1, 2, 3, 4] x, float[3, 4] cos, float[3, 4] sin) => (float[1, 2, 3, 4] y) {
            first, second = Split<axis = -1, num_outputs = 2>(x)
            minus = Neg(second)  turned = Concat<axis = -1>(minus, first)
            a = Mul(x, cos)  b = Mul(turned, sin)  y = Add(a, b)
        }""",
)
def fuse_rotary_embedding(node: ir.Node, facts: Context) -> Outcome:
    """x * cos + rotate_half(x) * sin is a RotaryEmbedding."""
    turn = sole_reader(node.outputs[0], "Concat")
    if turn is None or len(turn.inputs) != 2 or attribute(turn, "axis") not in (-1, 3):
        return None
    first, second = _window(operand(turn, 1), facts), _window(operand(node), facts)
    if first is None or not isinstance(half := first[2], int) or not half:
        return None
    x, product = first[0], sole_reader(turn.outputs[0], "Mul")
    if (first, second) != ((x, 0, half), (x, half, half)) or _padded(x, facts)[3] != 2 * half:
        return None
    total = product and sole_reader(product.outputs[0], "Add")
    if product is None or total is None or not is_float(x, facts):
        return None
    straight = producer(other_operand(total, product.outputs[0]), "Mul")
    cos = next((table for value, table in both_orders(straight) if value is x), None)
    if straight is None or cos is None:
        return None
    tables = cos, other_operand(product, turn.outputs[0])
    same_shape = facts.shape(total.outputs[0]) == facts.shape(x)
    if not same_shape or any(_padded(t, facts)[1::2] != (1, 2 * half) for t in tables):
        return Keep("may-broadcast", "RotaryEmbedding needs one table for all heads, that fits x")
    if not all(_repeats_its_half(table, facts) for table in tables):
        return Keep("unequal-halves", "the two halves of its tables are not proven to be equal")
    fused = op.RotaryEmbedding(x, *_caches(tables, x, half, facts))
    # Where every layer reads the same tables, they will share the nodes that cut them to size.
    shared = any(len(uses(table)) > 1 for table in (cos, _unspread(cos, facts)))
    least = None if shared else 0
    return Replace(also={total.outputs[0]: fused}, absorbs=[straight], min_saving=least)
