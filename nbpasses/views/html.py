"""A run as static HTML: the default display, and the page that `to_html` writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from markupsafe import Markup

from nbpasses.engine.record import EXACT, Change, Kept
from nbpasses.engine.rule import members
from nbpasses.views import groups, picture, text
from nbpasses.views import markup as m
from nbpasses.views.words import count, shorten, size, tally

if TYPE_CHECKING:
    from nbpasses.engine.run import Run

T = TypeVar("T")

FEW = 6  # rows up to which each has a line of its own
OPEN_ROWS = 8  # lines of a table that show without a click
MOST_ROWS = 40
EXAMPLES = 5  # of each rule or reason
NAME_WIDTH = 30
WHOLE = 10**9
PAGE_PICTURES = 100


def report(run: Run, notes: Sequence[str] = ()) -> str:
    """The default display. It is bounded, and needs no script, style sheet or kernel."""
    pictures = picture.gallery(groups.by_structure(run.changes), 2, 8, "report.explore()")
    parts = _changes(run), pictures, _kept(run.kept), _next_steps(run), _offers(run.kept)
    return str(m.root(totals(run), *callouts(notes), *parts))


def report_page(run: Run, notes: Sequence[str] = ()) -> str:
    """A document that opens offline, with every change and every kept node under its whole name."""
    keywords = ", ".join(f"{key}={value!r}" for key, value in run.plan.options.keywords().items())
    parts = [
        totals(run),
        m.code(keywords),
        *callouts(notes),
        _changes(run),
        _offers(run.kept),
    ]
    if kinds := groups.by_structure(run.changes):
        parts += [m.heading("Pictures"), picture.gallery(kinds, 20, PAGE_PICTURES, "Every change")]
    if run.changes:
        rows = (
            (m.code(c.id), c.rule, c.safety, _place(c, WHOLE), c.why, groups.effect([c]))
            for c in run.changes
        )
        columns = "id", "rule", "safety", "node", "why", "effect"
        parts += [m.heading("Every change"), m.table(columns, rows)]
    if run.kept:
        kept = ((k.rule, k.reason, _place(k, WHOLE), k.why, m.code(k.option)) for k in run.kept)
        parts += [m.heading("Kept"), m.table(("rule", "reason", "node", "why", "option"), kept)]
    return m.page(f"{run.source.name}: what changed", m.root(*parts))


def totals(run: Run) -> Markup:
    """One line: nodes and bytes before and after."""
    before, after = run.source.node_count, run.result.node_count
    nodes = [f"{before:,} → ", m.tag("b", count(after, "node"))]
    if before and before != after:
        percent = max(-99, round(100 * (after - before) / before)) if after else -100
        colour = m.GREEN if after < before else m.AMBER
        nodes += [" ", m.coloured(f"{percent:+}%" if percent else "", colour)]
    return m.headline(
        shorten(run.source.name, 60),
        m.nowrap(*nodes),
        m.nowrap(f"{size(run.source.nbytes)} → {size(run.result.nbytes)}"),
        m.muted(text.verdict(run.changes)),
    )


def safety(kind: str) -> Markup:
    return m.muted(kind) if kind == EXACT else m.coloured(kind, m.AMBER)


def callouts(notes: Sequence[str]) -> list[Markup]:
    return [m.callout(m.AMBER, m.tag("b", "Note: "), note) for note in notes]


def _place(row: Change | Kept, width: int = NAME_WIDTH) -> Markup:
    return m.place(row.op, row.node, row.scope, width)


def _id_and_place(change: Change) -> Markup:
    return m.join([m.code(change.id), " ", _place(change)])


def _next_steps(run: Run) -> Markup:
    """Where the display cannot hold every change, how to go on from it."""
    if len(run.changes) <= FEW:
        return m.NOTHING
    calls = m.code(".explore()  .why(name)  .verify()  .save(path)")
    return m.tag("div", m.muted("This report also has ", calls), style="margin-top:6px")


def _changes(run: Run) -> Markup:
    changes = run.changes
    summaries = {member.name: member.summary for member in members(run.plan.stages)}
    few = len(changes) <= FEW
    grouped = [[change] for change in changes] if few else groups.by_rule(changes)
    largest = max((groups.saving(same)[0] for same in grouped), default=0)

    def line(same: list[Change]) -> Sequence[str]:
        first, saved = same[0], groups.saving(same)[0]
        bar = m.bar(saved / largest, m.GREEN) if saved > 0 and not few else ""
        rule = m.tag("b", first.rule, title=f"in the pass {first.pass_name}")
        effect = m.nowrap(groups.effect(same), bar)
        if few:
            why = shorten(first.why)
            return rule, _place(first), effect, safety(first.safety), why, m.muted(m.code(first.id))
        about = summaries.get(first.rule, "")
        examples = _examples(same, _id_and_place, "changes", about)
        return rule, f"{len(same):,}", effect, safety(first.safety), examples

    columns = ("rule", "node" if few else "changes", "effect", "safety", "why", *["id"] * few)
    return _table(columns, grouped, line, "rule")


def _kept(kept: Sequence[Kept]) -> Markup:
    def line(same: list[Kept]) -> Sequence[str]:
        first = same[0]
        if len(same) == 1:
            return m.tag("b", first.rule), _place(first), m.nowrap(first.reason), shorten(first.why)
        nodes = shorten(tally((row.op for row in same), 2), 60)
        return (
            m.tag("b", first.rule),
            nodes,
            m.nowrap(first.reason),
            _examples(same, _place, "kept"),
        )

    grouped = [[row] for row in kept] if len(kept) <= FEW // 2 else groups.by_reason(kept)
    table = _table(("kept by", "node", "reason", "why"), grouped, line, "reason", FEW)
    return m.tag("div", table, style="margin-top:8px") if kept else m.NOTHING


def _examples(
    same: Sequence[Change] | Sequence[Kept], where: Callable, attribute: str, about: str = ""
) -> Markup:
    """A sentence that holds for all the rows, which opens on the first few."""
    first = same[0].why
    shared = all(row.why == first for row in same)
    sentence = first if shared else about or f"for example, {first}"
    rows = (m.tag("div", where(row), ": ", shorten(row.why)) for row in same[:EXAMPLES])
    more = m.left_out(len(same) - EXAMPLES, f"report.{attribute}")
    return m.fold(shorten(sentence), m.callout(m.GREY, *rows, more))


def _table(
    columns: Sequence[str],
    grouped: list[list[T]],
    line: Callable[[list[T]], Sequence[str]],
    noun: str,
    shown: int = OPEN_ROWS,
) -> Markup:
    lines = [line(same) for same in grouped[:MOST_ROWS]]
    if len(lines) <= shown + 2:
        return m.table(columns, lines) if lines else m.NOTHING
    rest = m.table(columns, lines[shown:]), m.left_out(len(grouped) - MOST_ROWS, "report.explore()")
    summary = m.muted(count(len(grouped) - shown, f"more {noun}"))
    return m.table(columns, lines[:shown]) + m.fold(summary, *rest)


def _offers(kept: Sequence[Kept]) -> Markup:
    lines = [
        m.tag("div", m.tag("b", m.name(offer.option, 100)), " ", offer.promise)
        for offer in groups.offers(kept)
    ]
    return m.callout(m.BLUE, m.muted("To go further"), *lines) if lines else m.NOTHING
