"""From a run to a recipe, and from a recipe to a run on a model that may have changed since."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nbpasses.engine.ledger import Subject
from nbpasses.engine.plan import Decisions, Options, Plan
from nbpasses.engine.rule import OPT_IN_PASS, Member, Rule, Step, members
from nbpasses.engine.run import Run
from nbpasses.engine.sketch import Sketcher
from nbpasses.errors import OptionError, suggestion
from nbpasses.facts import Facts
from nbpasses.facts.graphs import node_name, op_name, operands, uses, walk
from nbpasses.io import Snapshot
from nbpasses.rules import OPT_INS
from nbpasses.steering import choices
from nbpasses.steering.choices import BUILT_IN_RULES, Stages, is_id, spell
from nbpasses.steering.recipe import EVERY_PASS, Decision, Recipe
from nbpasses.views.words import shorten

Sites = Mapping[tuple[str, str], str]  # by scope and node


def record(run: Run, known: Mapping[str, Subject]) -> Recipe:
    """The recipe of a run. `known` also tells of the decided ids that no longer arise."""
    decisions, arose = run.plan.decisions, choices.subjects(run)
    decided = decisions.rejected | (decisions.accepted or frozenset())
    sites = _sites(run.source) if any(map(is_id, decided)) else {}
    made = {change.id for change in run.changes}
    rewritten = {(change.rule, change.scope, change.node) for change in run.changes}

    def decision(name: str) -> Decision:
        if (subject := known.get(name)) is None:
            return Decision(name)
        site = sites.get((subject.scope, subject.node), "")
        if name in arose:
            return Decision(name, *subject[1:], site)
        # With a site, a replay would take the rule's other change there for this one.
        is_taken = (subject.rule, subject.scope, subject.node) in rewritten
        return Decision(name, *subject[1:], "" if is_taken else site, dormant=True)

    def listed(names: Iterable[str]) -> tuple[Decision, ...]:
        return tuple(sorted(map(decision, names), key=lambda item: (item[1:], item.id)))

    # A rejected change keeps its node from other rules too, so its rule has a say.
    active = {s.rule for key, s in arose.items() if key in made or key in decisions.rejected}
    return Recipe(
        _outline(run.plan.stages),
        tuple(m.name for m in members(run.plan.stages) if not m.built_in and m.name in active),
        run.plan.options,
        listed(decisions.rejected),
        None if decisions.accepted is None else listed(decisions.accepted),
    )


def _outline(stages: Stages) -> tuple[tuple[str, ...], ...]:
    """The stages by name. Opt-ins are left out, since their options ask for them."""
    outline = []
    for stage in stages:
        parts = [member for member in members([stage]) if member.pass_name != OPT_IN_PASS]
        whole = set(parts).issuperset(BUILT_IN_RULES)
        names = (EVERY_PASS if whole and part.built_in else _unit(part) for part in parts)
        if parts:
            outline.append(tuple(dict.fromkeys(names)))
    return tuple(outline)


def _unit(member: Member) -> str:
    return member.pass_name if member.built_in else member.name


def plan(
    recipe: Recipe, stages: Stages, keywords: Mapping[str, Any], *, restage: bool
) -> tuple[Plan, list[str]]:
    """The recipe's plan under explicit keywords, with notes on where it departs from the recipe.

    With `restage`, the recipe chooses among the stages' rules. Otherwise they run as they are.
    """
    stored = recipe.options.keywords()
    given = {key: value for key, value in keywords.items() if value is not None}
    options = Options.parse(stored | given)
    notes = [
        f"{key}={_show(getattr(options, key))} replaces the recipe's {key}={_show(value)}."
        for key, value in stored.items()
        if getattr(options, key) != value
    ]
    if restage:
        own = {member.name for member in members(stages) if not member.built_in}
        stages = _restaged(recipe, stages, options)
        if unused := own.difference(member.name for member in members(stages)):
            notes.append(f"The recipe was made without {', '.join(sorted(unused))}: not run.")
    elif _outline(stages) != recipe.stages:
        made_by = ", ".join(name for stage in recipe.stages for name in stage)
        notes.append(f"The recipe was made by other passes ({shorten(made_by)}).")
    rejected = frozenset(decision.id for decision in recipe.reject)
    accepted = None if recipe.accept is None else frozenset(item.id for item in recipe.accept)
    known = choices.rule_names(stages)
    staged = [name for stage in recipe.stages for name in stage]
    # Beside all the built-in passes stand only users' rules, which matter if they are needed.
    known.update(staged if EVERY_PASS in staged or not restage else recipe.needs)
    named = {*rejected, *(accepted or ()), *(options.only or ()), *options.skip, *staged}
    for name in sorted(named):
        if name not in known and not is_id(name):
            notes.append(
                f"The recipe names {name!r}, which no longer applies: "
                f"there is no such rule or pass{suggestion(name, known)}"
            )
    return Plan(stages, options, Decisions(rejected, accepted)), notes


def _show(value: object) -> str:
    return shorten(repr(list(value) if isinstance(value, tuple) else value))


def _restaged(recipe: Recipe, stages: Stages, options: Options) -> Stages:
    pool: dict[str, list[Rule]] = defaultdict(list, {EVERY_PASS: list(BUILT_IN_RULES)})
    for member in members(stages):
        if not isinstance(member, Step):
            pool[_unit(member)].append(member)
    for name in recipe.needs:
        if name not in pool and name not in options.skip:
            raise OptionError(
                f"The recipe needs {name!r}, which is not part of nbpasses; define that rule "
                f"first, give the recipe to the Pipeline that made it, or add skip={name!r}."
            )
    chosen = [tuple(rule for name in stage for rule in pool[name]) for stage in recipe.stages]
    if not any(chosen) and not recipe.needs:
        named = _show([name for stage in recipe.stages for name in stage])
        raise OptionError(f"The recipe's stages name no pass or rule that exists: {named}.")
    return (*OPT_INS, *chosen)


def subjects(recipe: Recipe, stages: Stages) -> dict[str, Subject]:
    """What the recipe's ids stood for."""
    passes = {member.name: member.pass_name for member in members(stages)}
    return {
        item.id: Subject(passes.get(item.rule, ""), item.rule, item.scope, item.node, item.op)
        for item in (*recipe.reject, *(recipe.accept or ()))
        if item.rule
    }


def follow(recipe: Recipe, run: Run, again: Callable[[Plan], Run]) -> tuple[Run, list[str]]:
    """Hold the recipe's ids to their meaning, with a note for each that has lost it.

    A rejection follows its node to a new id, which costs another run. An acceptance does not.
    """
    asked = [("rejection", item) for item in recipe.reject if item.site or not item.dormant]
    asked += (("acceptance", item) for item in recipe.accept or () if not item.dormant)
    asked = [(kind, item) for kind, item in asked if is_id(item.id)]
    sites = _sites(run.source) if asked else {}
    arose, before = choices.subjects(run), subjects(recipe, run.plan.stages)
    by_name = {(c.rule, c.scope, c.node): c.id for c in run.changes}
    by_site = {(c.rule, sites.get((c.scope, c.node))): c.id for c in run.changes}
    by_rule: dict[str, list[str]] = defaultdict(list)
    for change in run.changes:
        by_rule[change.rule].append(change.id)

    notes, heirs = [], []
    for kind, item in asked:
        note = f"The {kind} of {spell(item.id, before.get(item.id))} "
        if (now := arose.get(item.id)) is None:
            stands = _is_same(item, before[item.id], sites) if item.dormant and item.rule else False
            if stands and (item.rule, item.scope, item.node) not in by_name:
                continue
            note += "no longer applies: that change does not arise."
        elif _is_same(item, now, sites):
            continue
        else:
            site = sites.get((now.scope, now.node), now.op)
            note += (
                f"may now mean another node: it was made for {shorten(item.site or item.op)}, "
                f"and falls on {shorten(now.node)}, which is {shorten(site)}."
            )
        if kind == "rejection":
            heir = by_site.get((item.rule, item.site))
            if heir := heir or by_name.get((item.rule, item.scope, item.node)):
                heirs.append(heir)
                note += f" {spell(heir, arose[heir])} takes its place, and is rejected."
            elif others := by_rule.get(item.rule):
                more = f" and {len(others) - 1:,} more" * (len(others) > 1)
                note += f" That rule does make {spell(others[0], arose[others[0]])}{more}."
        notes.append(note)
    if heirs:
        decisions = choices.after_reject(run.plan.decisions, heirs)
        run = again(dataclasses.replace(run.plan, decisions=decisions))
    return run, notes


def _is_same(item: Decision, now: Subject, sites: Sites) -> bool:
    if not item.site:
        return item.node in ("", now.node)
    site = sites.get((now.scope, now.node), "")
    # More nodes of its kind after it do not make it another.
    return site.rpartition(" of ")[0] == item.site.rpartition(" of ")[0]


def _sites(source: Snapshot) -> Sites:
    """Each node by what feeds it, what reads it, and its rank among the likes of it.

    Exporters number their names, so after an edit a name can be gone or belong to another node.
    """
    model = source.to_ir()
    scope = Sketcher(Facts(model), infer=False).scope
    alike = defaultdict(list)
    for node in walk(model):
        makers = (value.producer() for value in operands(node))
        feeding = {op_name(maker) for maker in makers if maker} - {"Constant"}
        reading = {op_name(use.node) for value in node.outputs for use in uses(value)}
        after, before = ("+".join(sorted(ops)) for ops in (feeding, reading))
        around = f"{after or 'input'} > {op_name(node)} > {before or 'output'}"
        alike[around].append((scope(node.graph), node_name(node)))
    return {
        node: f"{around}, {rank} of {len(nodes)}"
        for around, nodes in alike.items()
        for rank, node in enumerate(nodes, 1)
    }
