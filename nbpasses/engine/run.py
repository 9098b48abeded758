"""Carry out a plan on a model. The same model and plan always give the same run."""

import contextlib
import dataclasses
import gc
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from nbpasses.engine.back_ends import is_refused
from nbpasses.engine.context import check_protected_names, find_pins, named_parts
from nbpasses.engine.driver import Driver, Progress
from nbpasses.engine.ledger import Ledger, LimitReached, Place, Subject
from nbpasses.engine.plan import Options, Plan
from nbpasses.engine.proposal import Keep
from nbpasses.engine.record import Change, Kept, Patch
from nbpasses.engine.rule import OPT_IN_PASS, Member, Rule, Step
from nbpasses.errors import Error, RuleError
from nbpasses.io import Snapshot


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    source: Snapshot
    result: Snapshot
    plan: Plan
    changes: tuple[Change, ...]
    kept: tuple[Kept, ...]
    vetoed: Mapping[str, Subject]  # by id, what was proposed, and stopped by a decision


def run(
    source: Snapshot, plan: Plan, *, limit: int | None = None, progress: Progress | None = None
) -> Run:
    """With a limit, replay only the first so many changes."""
    ledger, options = Ledger(plan.decisions, limit), plan.options
    current, outdated = source, False
    with collector_paused(), contextlib.suppress(LimitReached):
        if options.protect:
            check_protected_names(source.to_ir(), options)
        for stage in plan.stages:
            earlier, had_rows = current, bool(ledger.kept)
            if isinstance(stage, Step):
                if _is_chosen(stage, options):
                    current = _take_step(stage, current, options, ledger)
            elif rules := [rule for rule in stage if _is_chosen(rule, options)]:
                current = _apply_rules(rules, current, options, ledger, progress)
            outdated |= had_rows and current is not earlier
    kept = tuple(dict.fromkeys(_still_there(ledger.kept, current) if outdated else ledger.kept))
    return Run(source, current, plan, tuple(ledger.changes), kept, ledger.vetoed)


def _is_chosen(member: Member, options: Options) -> bool:
    names = {member.name, member.pass_name}
    # An opt-in is asked for by its own keyword, whatever else is to run.
    asked = (
        options.only is None
        or member.pass_name == OPT_IN_PASS
        or not names.isdisjoint(options.only)
    )
    return asked and names.isdisjoint(options.skip)


def _apply_rules(
    rules: list[Rule], before: Snapshot, options: Options, ledger: Ledger, progress: Progress | None
) -> Snapshot:
    model, count = before.to_ir(), len(ledger.changes)
    driver = Driver(model, before, rules, options, ledger, progress)
    rows, failing = len(ledger.kept), None
    # Rules meet NaN and overflow in constants as a matter of course, and check for themselves.
    with contextlib.suppress(LimitReached), np.errstate(all="ignore"):
        driver.run()
        failing = driver.failing_node() if len(ledger.changes) > count else None
    after = before.with_ir(model) if len(ledger.changes) > count else before
    driver.discard()
    if failing is not None and is_refused(after) and not is_refused(before):
        first = next(rule for rule in rules if rule.name == ledger.changes[count].rule)
        del ledger.changes[count:], ledger.kept[rows:]
        why = "its shapes are not legal, and in a simpler model back ends would refuse to load it"
        ledger.keep(first, failing, Keep("would-not-load", f"{why}, so nothing was changed"))
        return before
    return after


def _take_step(step: Step, before: Snapshot, options: Options, ledger: Ledger) -> Snapshot:
    try:
        outcome = step.rewrite(before, options)
    except Error:
        raise
    except Exception as error:
        raise RuleError(f"The pass {step.name} raised {type(error).__name__}: {error}") from error
    if outcome is None:
        return before
    place = Place("main", before.skeleton.graph.name, "model", "")
    if isinstance(outcome, Keep):
        ledger.keep(step, place, outcome)
        return before
    after, why = outcome
    verdict = _lost_pin(before, after, options) or ledger.admit(step, place)
    if isinstance(verdict, Keep):
        ledger.keep(step, place, verdict)
        return before
    growth = after.node_count - before.node_count
    figures = max(-growth, 0), max(growth, 0), before.nbytes - after.nbytes
    head = (verdict, step.pass_name, step.name, step.safety, *place[:3])
    ledger.changes.append(Change(*head, why, *figures, Patch(), (before, after)))
    return after


def _lost_pin(before: Snapshot, after: Snapshot, options: Options) -> Keep | None:
    pins = find_pins(before.to_ir(), before, options)
    left = {mark for part in named_parts(after.to_ir()) for mark in _marks(part)} if pins else set()
    return next((keep for part, keep in pins.items() if _marks(part)[0] not in left), None)


def _marks(part: ir.Node | ir.Value) -> list[object]:
    """What a part is known by in another copy of its model, the best first."""
    named: list[object] = [(type(part), part.name)]
    if isinstance(part, ir.Value):
        return named
    return [*(named if part.name else ()), (part.op_type, *(v.name for v in part.outputs[:1]))]


def _still_there(rows: list[Kept], result: Snapshot) -> list[Kept]:
    """The kept rows, without those whose nodes a later stage removed."""
    names = {part.name for part in named_parts(result.to_ir())}
    return [row for row in rows if row.node in names or row.op in ("model", "function")]


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A run makes many linked objects and frees few, so collecting would only cost time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
