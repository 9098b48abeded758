"""The reasons for which a sound proposal is still not made. Each gives a kept row."""

import onnx_ir as ir

from nbpasses.engine.back_ends import not_supported
from nbpasses.engine.forecast import Forecast
from nbpasses.engine.proposal import Keep, op
from nbpasses.engine.record import ROUNDING
from nbpasses.engine.rule import Rule
from nbpasses.facts.fact import size_in_bytes
from nbpasses.facts.graphs import node_name, operands, subgraphs
from nbpasses.facts.sensitivity import sensitive_values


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
    if (unsupported := not_supported(forecast)) is not None:
        return unsupported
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
