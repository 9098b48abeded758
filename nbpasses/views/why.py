"""What became of one node or value, or what keeps it as it is."""

from __future__ import annotations

import dataclasses
import heapq
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

import onnx

from nbpasses.engine.plan import Plan
from nbpasses.engine.record import Change, Kept, NodeSketch
from nbpasses.engine.rule import Rule, members
from nbpasses.errors import OptionError, suggestion
from nbpasses.io import Snapshot, protos
from nbpasses.io.protos import Body
from nbpasses.views import cards
from nbpasses.views import markup as m
from nbpasses.views.words import count, place, printable, shorten

if TYPE_CHECKING:
    from nbpasses.engine.run import Run

MOST_ROWS = 20
MOST_PICTURES = 3


@dataclasses.dataclass(frozen=True, repr=False)
class Answer:
    """What a run did with one name. `str()` gives it as text."""

    name: str
    verdict: str
    steps: tuple[tuple[str, Change], ...] = ()  # each change, after what it did to the name
    kept: tuple[Kept, ...] = ()

    def __repr__(self) -> str:
        lines = [f"{shorten(self.name)} {self.verdict}"]
        for did, c in self.steps[:MOST_ROWS]:
            where = place(c.op, c.node, c.scope)
            lines.append(f"  {c.rule} ({c.safety}, {c.id}) {did}, at {where}: {c.why}")
        for k in self.kept[:MOST_ROWS]:
            where = place(k.op, k.node, k.scope)
            lines.append(f"  {k.rule} is stopped ({k.reason}) at {where}: {k.why}")
            if k.option:
                lines.append(f"    {k.option} {cards.promise(k)}")
        if self._left_out:
            lines.append(f"  and {self._left_out:,} more")
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        steps = (
            cards.change(change, did, drawn=index < MOST_PICTURES)
            for index, (did, change) in enumerate(self.steps[:MOST_ROWS])
        )
        title = m.tag("div", m.tag("b", m.name(self.name, 200)), " ", self.verdict)
        more = m.left_out(self._left_out, "report.explore()")
        return str(m.root(title, *steps, *map(cards.kept, self.kept[:MOST_ROWS]), more))

    @property
    def _left_out(self) -> int:
        return sum(max(0, len(rows) - MOST_ROWS) for rows in (self.steps, self.kept))


class Entry(NamedTuple):
    """Something in a model that has a name."""

    kind: str  # "a Relu node", "an initializer", ...
    node: str  # the name under which the record knows it, or its producer
    owners: tuple[str, ...]  # the nodes and the function that it lies inside
    op: str = ""
    value: str = ""  # a node's first output


def why(run: Run, name: str) -> Answer:
    """The story of a node, a value or a function, or of the change with this id."""
    if not isinstance(name, str):
        raise OptionError(f"why() takes the name of a node or a value, not {name!r}.")
    for change in run.changes:
        if change.id == name:
            return Answer(name, "is a change.", (("made it", change),))
    if name in run.vetoed:
        return Answer(name, "is a change that was not made.", kept=(_vetoed(run, name),))
    before, after = _find(run.source, name), _find(run.result, name)
    # The record knows a Constant node by its value.
    value = next((entry.value for entry in before if entry.op == "Constant"), name)
    steps = list(_steps(run, value, before))
    if not (before or after or steps):
        raise OptionError(f"The model has no node or value named {name!r}{_suggest(run, name)}")
    names = {name, *(entry.node for entry in after)}
    kept = [row for row in run.kept if row.node in names]
    kept += [r for r in run.kept if r.node not in names and not names.isdisjoint(r.involves)]
    # A change may have been stopped at a moment that later changes have since put out of reach.
    told = {row.rule for row in kept}
    stopped = (key for key, s in run.vetoed.items() if s.node in names and s.rule not in told)
    kept += (_vetoed(run, key) for key in stopped)
    if before and not after and (renamed := _renaming(run, name)):
        heir, change = renamed
        verdict = f"was {before[0].kind}, and took over the name of the output {shorten(heir)}."
        return Answer(name, verdict, (*steps, ("renamed it", change)))
    if not after and not steps:
        steps = [("changed what held it", change) for change in _on_owners(run, before)]
    verdict = _verdict(before, after, len(steps))
    if after and not kept:
        verdict += _no_near_miss(run.plan, after[0].op)
    return Answer(name, verdict, tuple(steps), tuple(kept))


def _vetoed(run: Run, change_id: str) -> Kept:
    why = f"the change {change_id} was rejected, or not accepted"
    return Kept(*run.vetoed[change_id], "rejected", why, "", 0, ())


def _verdict(before: list[Entry], after: list[Entry], steps: int) -> str:
    through = f", through {count(steps, 'change')}" if steps else ""
    if not after:
        was = f"was {before[0].kind}" if before else "was made on the way"
        return f"{was}, and is gone{through}."
    if not before:
        return f"is new: {after[0].kind}{through}."
    if len(before) > 1:
        return f"names {count(len(before), 'thing')}, and {len(after):,} in the result{through}."
    if before[0].kind != after[0].kind:
        return f"was {before[0].kind}, and is now {after[0].kind}{through}."
    if steps:
        return f"is still {after[0].kind}, after {count(steps, 'change')}."
    return f"is {after[0].kind}, and stays as it was."


def _no_near_miss(plan: Plan, op: str) -> str:
    """Why no rule has anything more to say."""
    options = plan.options
    ran: list[str] = []
    left_out: list[str] = []
    for rule in members(plan.stages):
        if isinstance(rule, Rule) and op in rule.roots:
            names = {rule.name, rule.pass_name}
            asked = options.only is None or not names.isdisjoint(options.only)
            (ran if asked and names.isdisjoint(options.skip) else left_out).append(rule.name)
    said = f" It does not fit the pattern of {', '.join(ran)}." if ran else " No rule came near it."
    return said + (f" only= or skip= left out {', '.join(left_out)}." if left_out else "")


def _steps(run: Run, name: str, before: list[Entry]) -> Iterator[tuple[str, Change]]:
    """The changes that touched the name, what held it, or what took its place."""
    owners = {owner for entry in before for owner in entry.owners}
    heirs: set[str] = set()
    for change in run.changes:
        patch = change.patch
        if did := _did(change, name):
            if did == "replaced it":
                heirs.update(node.name for node in patch.added)
            yield did, change
        elif heirs and any(node.name in heirs for node in patch.removed):
            heirs.update(node.name for node in patch.added)
            yield "rewrote what took its place", change
        elif owners and any(node.name in owners for node in patch.removed):
            yield "removed what held it", change


def _renaming(run: Run, name: str) -> tuple[str, Change] | None:
    """The graph output whose name the value took, and the change that made it so."""
    for change in run.changes:
        for old, new, _, _ in change.patch.rewired:
            if new.name == name and old.is_output:
                return old.name, change
    return None


def _on_owners(run: Run, before: list[Entry]) -> list[Change]:
    """The changes to what lay around a name, such as the Loop of a body's input."""
    owners = {entry.owners[-1] for entry in before if entry.owners}
    return [change for change in run.changes if change.node in owners]


def _did(change: Change, name: str) -> str:
    def named(node: NodeSketch) -> bool:
        return node.name == name or any(value.name == name for value in node.outputs)

    if change.models:
        before, after = ([e.kind for e in _find(model, name)] for model in change.models)
        if before == after:
            return ""
        return "changed it" if before and after else "removed it" if before else "made it"
    patch = change.patch
    if any(map(named, patch.removed)) or any(v.name == name for v in patch.removed_constants):
        return "replaced it" if patch.added or patch.added_constants else "removed it"
    if any(map(named, patch.added)) or any(v.name == name for v in patch.added_constants):
        return "made it"
    if change.node == name or any(named(node) for pair in patch.changed for node in pair):
        return "changed it"
    for rewire in patch.rewired:
        if rewire.old.name == name:
            return f"moved its readers to {shorten(rewire.new.name)}"
        if any(node.name == name for node in rewire.readers):
            return f"made it read {shorten(rewire.new.name)}"
    return ""


def _find(model: Snapshot, name: str) -> list[Entry]:
    found = []
    for body, owners in _bodies(model.skeleton):
        stored = isinstance(body, onnx.GraphProto) and any(t.name == name for t in body.initializer)
        if stored or name in _inputs(body):
            found.append(Entry("an initializer" if stored else "an input", name, owners))
        elif isinstance(body, onnx.FunctionProto) and name in (body.name, owners[0]):
            found.append(Entry("a function", owners[0], ()))
        for node in body.node:
            if node.name == name or name in node.output:
                op = shorten(_op(node))
                kind = f"{'an' if op[:1] in 'AEIOaeio' else 'a'} {op} node"
                kind = kind if _name(node) == name else f"the output of {kind}"
                found.append(Entry(kind, _name(node), owners, _op(node), *node.output[:1]))
    return found if name else []


def _bodies(model: onnx.ModelProto) -> Iterator[tuple[Body, tuple[str, ...]]]:
    """Every graph and function, with the names of what it lies inside."""
    pending: list[tuple[Body, tuple[str, ...]]] = [(model.graph, ())]
    pending += ((f, (f"{f.domain}::{f.name}", f.name)) for f in model.functions)
    for body, owners in pending:
        yield body, owners
        for node in body.node:
            for attribute in node.attribute:
                if attribute.type in (attribute.GRAPH, attribute.GRAPHS):
                    graphs = protos.graphs_in(attribute)
                    pending += ((graph, (*owners, _name(node))) for graph in graphs)


def _inputs(body: Body) -> list[str]:
    return [value if isinstance(value, str) else value.name for value in body.input]


def _name(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")


def _op(node: onnx.NodeProto) -> str:
    return "::".join(filter(None, (protos.canonical(node.domain), node.op_type)))


def _suggest(run: Run, name: str) -> str:
    known: set[str] = set()
    for body, _ in _bodies(run.source.skeleton):
        known.update(_inputs(body), (tensor.name for tensor in getattr(body, "initializer", ())))
        for node in body.node:
            known.update((node.name, *node.output))
    known.discard("")
    close = suggestion(name, _likeliest(name, known))
    if close == "." and (longer := [other for other in known if name.lower() in other.lower()]):
        first = heapq.nsmallest(3, longer, key=lambda other: (len(other), other))
        return f"; did you mean {' or '.join(map(repr, first))}?"
    return close


def _likeliest(name: str, known: Collection[str]) -> list[str]:
    """A short list by shared pieces, since difflib takes seconds over thousands of long names."""
    pieces = {name[start : start + 3] for start in range(0, min(len(name), 200), 2)}

    def distance(other: str) -> tuple[int, int, str]:
        return -sum(piece in other for piece in pieces), abs(len(other) - len(name)), other

    return heapq.nsmallest(50, known, key=distance)
