"""The one function through which a rule changes a graph."""

import dataclasses

import onnx_ir as ir

from nbpasses.engine import vetoes
from nbpasses.engine.context import Context
from nbpasses.engine.edit import Edit
from nbpasses.engine.forecast import Forecast
from nbpasses.engine.ledger import Ledger, Place
from nbpasses.engine.names import Names
from nbpasses.engine.proposal import Keep, Replace
from nbpasses.engine.record import Change
from nbpasses.engine.rule import Rule
from nbpasses.engine.sketch import Sketcher, function_name
from nbpasses.engine.spelling import BrokenProposal
from nbpasses.facts import dims, operators
from nbpasses.facts.fact import Fact
from nbpasses.facts.graphs import node_name, op_name, operands, uses
from nbpasses.facts.infer.long_tail import type_error

Root = ir.Node | ir.Value | ir.Function | ir.Model


@dataclasses.dataclass
class Workbench:
    """A model being edited, with what the edits share."""

    facts: Context
    sketcher: Sketcher
    names: Names
    ledger: Ledger
    first_names: dict[ir.Value, str]  # of the values that have taken over an output's name

    def place(self, root: Root) -> Place:
        if type(root) is ir.Value and (maker := root.producer()) is not None:
            root = maker
        if isinstance(root, ir.Node):
            first = next((self.first_names.get(v, v.name) for v in root.outputs if v.name), None)
            name = node_name(root)
            return Place(self.sketcher.scope(root.graph), name, op_name(root), first or name)
        if isinstance(root, ir.Value):
            name = root.name or ""
            return Place(self.sketcher.scope(root.graph), name, "initializer", name)
        if isinstance(root, ir.Function):
            return Place(function_name(root), root.name, "function", root.name)
        return Place("main", root.graph.name or "", "model", "")


def commit(bench: Workbench, rule: Rule, root: Root, proposal: Replace) -> Keep | list[ir.Node]:
    """Make and record a change, and give the nodes worth another look; or say why not."""
    facts = bench.facts
    forecast = Forecast(root, proposal, facts)
    if not (forecast.mapping or proposal.remove or proposal.prune or proposal.lift is not None):
        raise BrokenProposal("it changes nothing")
    removed, added, saved = forecast.removed, forecast.added, vetoes.bytes_saved(forecast)
    place = bench.place(root)
    veto = vetoes.not_worth_it(forecast, saved) or vetoes.not_allowed(forecast, rule)
    verdict = veto or bench.ledger.admit(rule, place)
    if isinstance(verdict, Keep):
        if verdict.code == "rejected":
            _hold(root, forecast, verdict)
        involves = verdict.involves or tuple(node_name(n) for n in forecast.dying if n is not root)
        return verdict._replace(
            saves=max(removed - added, 0) if verdict.option else 0, involves=involves
        )

    promised = {} if rule.built_in else {old: facts.of(old) for old in forecast.mapping}
    for value in forecast.renamed:
        bench.first_names.setdefault(value, value.name or "")
    bench.names.remember_existing()
    edit = Edit(forecast, bench.names, bench.sketcher)
    if not rule.built_in:
        _check_result(edit, forecast, promised)
    sensitive = facts.memo.get("sensitive")
    if sensitive is not None and not sensitive.isdisjoint(forecast.mapping):
        sensitive.update(map(edit.value_of, forecast.mapping.values()), edit.made.values())
    why = proposal.why or rule.summary
    head = (verdict, rule.pass_name, rule.name, rule.safety, *place[:3])
    bench.ledger.changes.append(Change(*head, why, removed, added, saved, edit.patch))
    # A value that is down to one reader may now be part of a pattern.
    lonely = (
        value for value, delta in forecast.loosened.items() if delta < 0 and len(uses(value)) == 1
    )
    return [*edit.nodes, *edit.readers, *(use.node for value in lonely for use in uses(value))]


def _hold(root: Root, forecast: Forecast, rejection: Keep) -> None:
    """Keep other changes from doing what the rejected one would have done."""
    facts = forecast.facts
    if isinstance(root, ir.Node):
        facts.pins[root] = rejection
    for old, new in forecast.mapping.items():
        if not isinstance(new, ir.Value):
            continue
        if new is root:
            facts.apart[old] = rejection
        elif old.producer() is root and facts.renaming_obstacle(new, old):
            facts.pins[old] = rejection  # or an output's Identity, which had to stay, goes instead


def _check_result(edit: Edit, forecast: Forecast, promised: dict[ir.Value, Fact]) -> None:
    """Hold a user's rule to the schemas, and to the types and shapes of what it replaced."""
    facts = forecast.facts
    for node in edit.nodes:
        if not node.domain and node.graph is not None:
            fault = operators.defect(node, facts.layout.opsets[node.graph][""]) or type_error(
                node, facts
            )
            if fault or (node.version is None and not operators.takes_caller_attributes(node)):
                names = ", ".join(value.name or "" for value in operands(node))
                raise BrokenProposal(fault or f"{node.op_type} cannot run on the shapes of {names}")
    for old, before in promised.items():
        after = facts.of(edit.value_of(forecast.mapping[old]))
        if before.dtype and after.dtype and before.dtype != after.dtype:
            raise BrokenProposal(
                f"{old.name} would become {after.dtype.name}, not {before.dtype.name}"
            )
        if before.shape is not None and after.shape is not None:
            if len(before.shape) != len(after.shape) or any(
                map(dims.differ, before.shape, after.shape)
            ):
                raise BrokenProposal(
                    f"{old.name} would have the shape {[*after.shape]}, not {[*before.shape]}"
                )
