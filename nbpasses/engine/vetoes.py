"""The reasons for which a sound proposal is still not made. Each gives a kept row."""

from math import inf

import onnx_ir as ir

from nbpasses.engine.forecast import Forecast
from nbpasses.engine.proposal import Keep, op
from nbpasses.engine.record import ROUNDING
from nbpasses.engine.rule import Rule
from nbpasses.facts import Facts
from nbpasses.facts.fact import size_in_bytes
from nbpasses.facts.graphs import is_op, node_name, operands, subgraphs
from nbpasses.facts.sensitivity import sensitive_values

_COPIED_TYPES = {
    dtype
    for dtype in ir.DataType
    if not dtype.name.endswith(("INT2", "INT4", "E8M0")) and not dtype.name.startswith("FLOAT4")
}


def bytes_saved(forecast: Forecast) -> int:
    """In constants."""
    freed = (forecast.facts.tensor(value) for value in forecast.dying_constants())
    spent = sum(size_in_bytes(constant.tensor) for constant in forecast.constants)
    return sum(size_in_bytes(tensor) for tensor in freed if tensor is not None) - spent


def not_worth_it(forecast: Forecast, saved: int) -> Keep | None:
    proposal = forecast.proposal
    for node in proposal.absorbs:
        if node not in forecast.dying:
            why = f"the result of {node_name(node)} is needed elsewhere too"
            return Keep("shared", why, involves=(node_name(node),))
    if proposal.min_saving is not None and forecast.removed - forecast.added < proposal.min_saving:
        return Keep("no-saving", "it would leave as many nodes: a part of the pattern is shared")
    allowed = forecast.facts.allowance if proposal.max_growth is None else proposal.max_growth
    if -saved > allowed:
        growth = -saved - sum(map(_written_size, forecast.dying))
        if growth > allowed:
            return Keep("would-grow", f"the model would grow by {growth:,} bytes")
    return None


def _written_size(node: ir.Node) -> int:
    """About what a node takes in a file. Its outputs' names stay, so they do not count."""
    names = (node.op_type, node.name, *(value.name for value in operands(node)))
    return sum(len(name) + 2 for name in names if name)


def _dying_bodies(forecast: Forecast) -> list[ir.Graph]:
    functions = [part.graph for part in forecast.proposal.remove if isinstance(part, ir.Function)]
    return functions + [body for node in forecast.dying for body in subgraphs(node)]


def _is_string_in_collecting_loop(value: ir.Value, facts: Facts) -> bool:
    """onnxruntime empties the strings that a Loop collects, so a copy on their way matters."""
    owner = None if value.graph is None else facts.layout.owner.get(value.graph)
    if owner is None or facts.dtype(value) is not ir.DataType.STRING:
        return False
    while owner is not None and not (
        is_op(owner, "Loop") and len(owner.outputs) + 2 > len(owner.inputs)
    ):
        owner = None if owner.graph is None else facts.layout.owner.get(owner.graph)
    return owner is not None


def _gathers_strings(forecast: Forecast) -> bool:
    """Of each row of strings, onnxruntime's Gather copies the first alone."""
    facts = forecast.facts
    of_rows = (n for n in forecast.dying if n.op_type == "Gather" and facts.rank(n.inputs[0]) != 1)
    if not any(of_rows) and all(draft.op_type != "Gather" for draft in forecast.drafts):
        return False
    return ir.DataType.STRING in map(facts.dtype, forecast.mapping)


def _identity_takes(value: ir.Value, forecast: Forecast) -> bool:
    """Identity took sequences and optionals late, and onnxruntime has none for the small types."""
    dtype, kind, since = forecast.facts.dtype(value), value.type, 1
    if dtype is not None:
        return dtype in _COPIED_TYPES
    while isinstance(kind, ir.SequenceType | ir.OptionalType):
        since, kind = max(since, 14 if isinstance(kind, ir.SequenceType) else 16), kind.elem_type
    return forecast.opset >= (16 if kind is None else since if type(kind) is ir.TensorType else inf)


def not_allowed(forecast: Forecast, rule: Rule) -> Keep | None:
    """What the model or the user's options forbid."""
    facts, options = forecast.facts, forecast.facts.options
    dropped: list[ir.Value] = []
    for target, inputs, outputs, _ in forecast.prunes.values():
        values, places = (
            (target.outputs, outputs) if isinstance(target, ir.Node) else (target.inputs, inputs)
        )
        dropped += [values[index] for index in places]
    if facts.pins:
        for part in (
            *forecast.dying,
            *forecast.dying_initializers,
            *(value for body in _dying_bodies(forecast) for value in body.inputs),
            *forecast.mapping,
            *forecast.prunes,
            *dropped,
        ):
            if (pin := facts.pins.get(part)) is not None:  # type: ignore[arg-type]
                return pin
    for value in dropped:
        if forecast.readers_left(value) > 0:
            return Keep("still-read", f"a node that must stay reads {value.name}")
    if facts.layout.owner and any(
        _is_string_in_collecting_loop(v, facts) for v in forecast.mapping
    ):
        return Keep("collected-strings", "onnxruntime empties the strings that a Loop collects")
    if not all(_identity_takes(value, forecast) for value in forecast.aliased):
        return Keep("no-identity", "the output would need an Identity, which cannot take its type")
    if _gathers_strings(forecast):
        return Keep("gathered-strings", "onnxruntime's Gather loses strings, as no other node does")
    if rule.safety == ROUNDING and not sensitive_values(facts).isdisjoint(forecast.mapping):
        return Keep(
            "decides-size",
            "it rounds differently, and its result decides a size, an index or a step",
        )
    stored = forecast.constant_nodes() if options.avoid_ops else ()
    for draft in (*forecast.drafts, *map(op.Identity, forecast.copied), *map(op.Constant, stored)):
        name = f"{draft.domain}::{draft.op_type}" if draft.domain else draft.op_type
        # Another node of a kind that goes with the change introduces nothing.
        if name in options.avoid_ops and all(n.op_type != draft.op_type for n in forecast.dying):
            rest = [other for other in options.avoid_ops if other != name]
            return Keep("avoided-op", f"avoid_ops= rules out {name}", f"avoid_ops={rest!r}")
    if options.max_constant_bytes is not None:
        size = max((size_in_bytes(constant.tensor) for constant in forecast.constants), default=0)
        if size > options.max_constant_bytes:
            why = f"it needs a constant of {size:,} bytes, more than max_constant_bytes="
            return Keep("constant-too-large", why, f"max_constant_bytes={size}")
    if rule.safety == ROUNDING and options.exact:
        return Keep("not-exact", "it rounds differently, which exact=True rules out", "exact=False")
    if forecast.needs_opset:
        name, opset = max(forecast.needs_opset.items(), key=lambda pair: pair[1])
        return Keep("opset-too-old", f"this {name} needs opset {opset}", f"opset={opset}")
    return None
