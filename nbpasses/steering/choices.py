"""From what a user names to the decisions of a plan, and what then became of them."""

import copyreg
import inspect
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from nbpasses.engine.ledger import Subject
from nbpasses.engine.plan import Decisions, Plan
from nbpasses.engine.record import Change
from nbpasses.engine.rule import OPT_IN_PASS, Rule, Step, members
from nbpasses.engine.run import Run
from nbpasses.errors import OptionError, suggestion
from nbpasses.rules import FAMILIES, OPT_INS
from nbpasses.views.words import place, shorten

Stages = tuple[tuple[Rule, ...] | Step, ...]

USER_PASS = "user_rules"
BUILT_IN_RULES = tuple(rule for family in FAMILIES for rule in family.rules)
_MOST_NOTES = 10


class DecisionWarning(UserWarning):
    """A decision, or an option of a recipe, did not have the effect that was asked for."""


def is_id(name: str) -> bool:
    return re.fullmatch("c[0-9a-f]{10}", name) is not None


def rule_names(stages: Stages) -> set[str]:
    """The names of these rules and passes, and of all the built-in ones."""
    names = {USER_PASS, OPT_IN_PASS, *(family.name for family in FAMILIES)}
    for member in members((*OPT_INS, BUILT_IN_RULES, *stages)):
        names |= {member.name, member.pass_name}
    return names


def built_in(name: str) -> Rule | Step:
    return next(member for member in (*OPT_INS, *BUILT_IN_RULES) if member.name == name)


def _pickled(member: Rule | Step) -> Any:
    """A built-in rule travels by name: its module knows the rule by that name, not its function."""
    return (built_in, (member.name,)) if member.built_in else member.__reduce_ex__(2)


copyreg.pickle(Rule, _pickled)
copyreg.pickle(Step, _pickled)


def check_rule_names(names: Iterable[str], stages: Stages) -> None:
    """A misspelled name would choose nothing, without a word."""
    known = rule_names(stages)
    for name in names:
        if name not in known:
            raise OptionError(f"There is no rule or pass {name!r}{suggestion(name, known)}")


def subjects(run: Run) -> dict[str, Subject]:
    """Every change that a run made or stopped, by id."""
    made = {c.id: Subject(c.pass_name, c.rule, c.scope, c.node, c.op) for c in run.changes}
    return {**run.vetoed, **made}


def selected(selection: Any, plan: Plan, known: Mapping[str, Subject]) -> list[str]:
    """The ids and names in a selection, once each. All of them must be known."""
    names = list(dict.fromkeys(names_in(selection)))
    decided = plan.decisions.rejected | (plan.decisions.accepted or frozenset())
    rules = rule_names(plan.stages)
    for name in names:
        if name in known or name in decided or name in rules:
            continue
        if there := [key for key, subject in known.items() if subject.node == name]:
            ids = " or ".join(map(repr, there[:3]))
            raise OptionError(f"{name!r} is a node; name its change, {ids}, or use protect=.")
        if re.fullmatch("c?[0-9a-f]+", name):
            alike = [key for key in known if name[:4] in key or name[-4:] in key]
            raise OptionError(f"This report has no change {name!r}{suggestion(name, alike)}")
        raise OptionError(f"There is no change, rule or pass {name!r}{suggestion(name, rules)}")
    return names


def names_in(selection: Any) -> Iterator[str]:
    """The strings that a selection stands for. Tables are known by duck type, to spare pandas."""
    if isinstance(selection, str):
        yield str(selection)
    elif hasattr(selection, "columns") and hasattr(selection, "reset_index"):
        table = selection.reset_index() if "id" in selection.index.names else selection
        if "id" not in table.columns:
            raise OptionError("A table of changes needs the column 'id' of report.changes.")
        yield from names_in(table["id"].tolist())
    elif isinstance(selection, Mapping) and "id" in selection:
        yield from names_in(selection["id"])
    elif isinstance(getattr(selection, "id", None), str):  # a row, or a culprit
        yield selection.id
    elif isinstance(selection, Iterable) and not isinstance(selection, bytes | Mapping):
        for item in selection:
            yield from names_in(item)
    elif hasattr(selection, "stages"):
        yield selection.name
    else:
        raise OptionError(
            "Changes are chosen by id, by the name of a rule or a pass, or as rows of "
            f"report.changes, not by {shorten(repr(selection), 60)}."
        )


def after_reject(decisions: Decisions, names: Iterable[str]) -> Decisions:
    return Decisions(decisions.rejected.union(names), decisions.accepted)


def after_accept(plan: Plan, names: Collection[str], known: Mapping[str, Subject]) -> Decisions:
    """Only these. A name brings back what it names, but not the parts that were switched off."""
    rules = {member.name: member.pass_name for member in members(plan.stages)}
    groups: dict[str, tuple[str, ...]] = {rule: (group,) for rule, group in rules.items()}
    groups |= {key: (subject.rule, subject.pass_name) for key, subject in known.items()}
    narrowed: dict[str, set[str]] = {}
    for earlier in plan.decisions.accepted or ():
        for group in (earlier, *groups.get(earlier, ())):
            narrowed.setdefault(group, set()).add(earlier)
    accepted = {item for name in names for item in narrowed.get(name, (name,))}
    around = {group for name in names for group in groups.get(name, ())} - set(names)
    lifted = plan.decisions.rejected & around
    for group in {rules[rule] for rule in lifted if rule in rules} & accepted:
        # One change of a rejected rule comes back, and the rule's pass must not bring the rest.
        accepted.remove(group)
        accepted |= {rule for rule in rules if rules[rule] == group and rule not in lifted}
    return Decisions(plan.decisions.rejected - lifted - set(names), frozenset(accepted))


def unmet(before: Run, after: Run, names: Iterable[str], known: Mapping[str, Subject]) -> list[str]:
    """A note for each change that was accepted, and that the new run did not make."""
    allow = after.plan.decisions.allow
    earlier = {change.id: change for change in before.changes}
    wanted = [key for key, c in earlier.items() if allow(key, c.rule, c.pass_name)]
    made = {change.id for change in after.changes}
    needs = _prerequisites(before.changes)
    notes = []
    for key in dict.fromkeys([*wanted, *filter(is_id, names)]):
        if key not in made:
            missing = [other for other in needs.get(key, ()) if other not in made]
            which = f", such as {' and '.join(missing[:3])}" if missing else ""
            notes.append(
                f"The accepted change {spell(key, known.get(key))} was not made: "
                f"it arises only after changes that were not made{which}."
            )
    return notes


def _prerequisites(changes: Sequence[Change]) -> dict[str, list[str]]:
    """For each change, the earlier ones that last touched the values around it."""
    last: dict[str, str] = {}
    needs = {}
    for change in changes:
        patch = change.patch
        nodes = (*patch.removed, *patch.added, *(node for pair in patch.changed for node in pair))
        values = [value.name for n in nodes for value in (*n.inputs, *n.outputs) if value]
        values += (value.name for move in patch.rewired for value in (move.old, move.new))
        needs[change.id] = list(dict.fromkeys(last[name] for name in values if name in last))
        last |= dict.fromkeys(values, change.id)
    return needs


def spell(change_id: str, subject: Subject | None) -> str:
    if subject is None:
        return change_id
    where = place(subject.op, subject.node, subject.scope)
    return f"{change_id} ({shorten(subject.rule)} at {where})"


def brief(notes: Sequence[str]) -> list[str]:
    """As many notes as a display can hold."""
    rest = len(notes) - _MOST_NOTES
    return [*notes[:_MOST_NOTES], *[f"There are {rest:,} more in report.notes."] * (rest > 0)]


def warn(notes: Sequence[str]) -> None:
    """Warn at the user's own line, and each time, where `warnings.warn` would say it once."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("nbpasses."):
        frame = frame.f_back
    if notes and frame:
        where = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "user")
        warnings.warn_explicit("\n".join(brief(notes)), DecisionWarning, *where)
