"""A run as plain text: the same on every machine, and bounded however large the model is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from nbpasses.engine.record import EXACT, FOREIGN, OPT_IN, ROUNDING, Change, Kept
from nbpasses.views import groups
from nbpasses.views.words import count, place, printable, shorten, size

if TYPE_CHECKING:
    from nbpasses.engine.run import Run

__all__ = ["printable", "report", "summary"]

T = TypeVar("T")

LISTED_WHOLE = 40  # rows up to which every one is listed
EXAMPLES = 2  # rows listed for each rule past that
MOST_GROUPS = 60


def summary(run: Run) -> str:
    """One line: nodes and bytes before and after."""
    source, result = run.source, run.result
    return (
        f"{shorten(source.name)}: {source.node_count:,} -> {count(result.node_count, 'node')}, "
        f"{size(source.nbytes)} -> {size(result.nbytes)}, {verdict(run.changes)}"
    )


def verdict(changes: Sequence[Change]) -> str:
    """How many changes there are, and what they promise of the outputs."""
    if not changes:
        return "no changes"
    safeties = [change.safety for change in changes]
    found = [kind for kind in (EXACT, ROUNDING, OPT_IN, FOREIGN) if kind in safeties]
    parts = found if len(found) == 1 else [f"{safeties.count(kind):,} {kind}" for kind in found]
    return f"{count(len(changes), 'change')} ({', '.join(parts)})"


def report(run: Run, notes: Sequence[str] = ()) -> str:
    """The summary, the changes by rule, what was kept, and the options that would save most."""
    lines = [summary(run), *(f"Note: {printable(note)}" for note in notes)]
    lines += _section("Changed", groups.by_rule(run.changes), _rule_heading, _change_line)
    lines += _section("Kept", groups.by_reason(run.kept), _reason_heading, _kept_line)
    if offers := groups.offers(run.kept):
        lines += ["To go further", *(f"  {shorten(o.option)} {o.promise}" for o in offers)]
    return "\n".join(lines)


def _section(
    title: str, grouped: list[list[T]], heading: Callable[[list[T]], str], line: Callable[[T], str]
) -> Iterator[str]:
    if grouped:
        yield title
    most = LISTED_WHOLE if sum(map(len, grouped)) <= LISTED_WHOLE else EXAMPLES
    for rows in grouped[:MOST_GROUPS]:
        yield f"  {printable(heading(rows))}"
        yield from (f"    {line(row)}" for row in rows[:most])
        if len(rows) > most:
            yield f"    and {len(rows) - most:,} more"
    if rest := grouped[MOST_GROUPS:]:
        yield f"  and {sum(map(len, rest)):,} more, of {count(len(rest), 'other kind')}"


def _rule_heading(changes: list[Change]) -> str:
    first = changes[0]
    return (
        f"{first.rule} ({first.safety}): {count(len(changes), 'change')}, {groups.effect(changes)}"
    )


def _change_line(change: Change) -> str:
    return f"{change.id} {place(change.op, change.node, change.scope)}: {shorten(change.why)}"


def _reason_heading(rows: list[Kept]) -> str:
    return f"{rows[0].rule} ({rows[0].reason}): {count(len(rows), 'place')}"


def _kept_line(row: Kept) -> str:
    return f"{place(row.op, row.node, row.scope)}: {shorten(row.why)}"
