"""What the rules for branches and for loops share."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx_ir as ir

from nbpasses import io
from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Operand, Outcome, Replace
from nbpasses.facts import effects
from nbpasses.facts.graphs import is_used, operand, producer
from nbpasses.facts.slots import Slot, bodies_of
from nbpasses.rules.unused_args.signatures import indispensable, without


def origin(value: ir.Value, facts: Context) -> ir.Value:
    """What a body hands on. It needs an Identity to give a value that it did not make."""
    graph = value.graph
    if facts.options.keep_boundaries:
        return value
    while value.graph is graph and (node := producer(value, "Identity")) is not None:
        value = operand(node)
    return value


def same_value(a: ir.Value | None, b: ir.Value | None, facts: Context) -> bool:
    """Whether two values are one, or are equal constants."""
    if a is b:
        return True
    first, second = facts.tensor(a), facts.tensor(b)
    if first is None or second is None or io.is_deferred(first) or io.is_deferred(second):
        return False
    return io.same_bytes(first, second)


def if_read(node: ir.Node, results: Iterable[Operand]) -> list[Operand]:
    """The results that stand for a node's outputs, with None for those that nobody reads."""
    return [new if is_used(old) else None for old, new in zip(node.outputs, results, strict=True)]


def lift(node: ir.Node, body: ir.Graph, results: Iterable[Operand], **more: Any) -> Outcome:
    """Put a body in the place of the node that holds it."""
    if any(value.const_value is None for value in body.initializers.values()):
        return Keep("sparse", "its body holds a sparse initializer, which nbpasses does not move")
    return Replace(*if_read(node, results), lift=body, **more)


def bypass(node: ir.Node, known: Mapping[Slot, Operand], facts: Context) -> Outcome:
    """Drop the slots whose values are known outside the node, and read those values instead."""
    known = dict(known)
    # A node with no other work goes whole. One that stays must stay valid.
    stays = len(known) < len(node.outputs) or effects.may_have_effects(node, facts)
    while known and stays and (held := indispensable(node, known)) is not None:
        del known[held[0]]
        if not known:
            return held[1]
    if not known:
        return None
    also: dict[ir.Value, Operand] = {}
    for (_, given, result), value in known.items():
        assert result is not None
        inner = [] if given is None else [bodies_of(node)[0].inputs[given]]
        also.update((old, value) for old in (*inner, node.outputs[result]) if is_used(old))
    return Replace(also=also, prune=without(node, known, facts), remove=() if stays else [node])
