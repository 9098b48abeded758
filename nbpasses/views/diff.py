"""What differs between two models, for the eye."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from markupsafe import Markup

from nbpasses.compare.diff import Comparison, Difference
from nbpasses.io.pages import write_page
from nbpasses.views import groups, picture, tables
from nbpasses.views import markup as m
from nbpasses.views.html import NAME_WIDTH, OPEN_ROWS, PAGE_PICTURES, WHOLE
from nbpasses.views.text import LISTED_WHOLE
from nbpasses.views.words import LONGEST, count, place, shorten, signed, tally

if TYPE_CHECKING:
    import graphviz
    import ipywidgets
    import pandas as pd

EXAMPLES = 20  # of each kind of difference
GRAPH_PARTS = 12
MOST_OPERATORS = 40
_KINDS = "removed", "added", "changed", "rewired"
_GROWTH = {("removed", "node"): -1, ("added", "node"): 1}


class Diff:
    """The differences between two models. It is true if there are any."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison

    def __bool__(self) -> bool:
        return bool(self.comparison.differences)

    @property
    def table(self) -> pd.DataFrame:
        """One row for each difference: kind, what, scope, name, op, before, after, detail."""
        columns = "kind what scope name op before after detail"
        return tables.frame(self.comparison.differences, columns)

    @property
    def op_counts(self) -> pd.DataFrame:
        """How many nodes of each operator there are: op, before, after, change."""
        return tables.op_counts(self.comparison.op_counts)

    @property
    def graph(self) -> graphviz.Digraph:
        """The largest kinds of edit as one graph, to restyle, `pipe` or `render`."""
        graph = picture.draw(self._groups(GRAPH_PARTS))
        if rest := self._edits[GRAPH_PARTS:]:
            graph.attr(label=f"and {count(len(rest), 'smaller kind')} of edit")
        return graph

    def explore(self) -> ipywidgets.Widget:
        """A widget to filter the differences and see the picture of each."""
        from nbpasses.views.browser import Browser, stack

        def detail(row: Difference) -> Markup:
            patches = self.comparison.patches
            drawn = m.NOTHING if row.patch is None else picture.image(patches[row.patch])
            title = m.tag("div", _kind(row), " ", m.place(row.op, row.name, row.scope, LONGEST))
            return m.root(title, m.tag("div", _values(row, LONGEST)), drawn)

        facets = {"kind": "kind", "subject": "what", "operator": "op", "scope": "scope"}
        browser = Browser(facets, lambda row: _subject(row, 60), detail)
        browser.show(self._rows)
        return stack(m.root(self._headline()), browser)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one file that opens offline, with every difference and no weights."""
        pictures = self._gallery(20, PAGE_PICTURES, "the table")
        body = m.root(self._headline(), self._operators(WHOLE), pictures, _table(self._rows, WHOLE))
        write_page(path, m.page(" → ".join(self.comparison.names), body))

    def __repr__(self) -> str:
        first, second = map(shorten, self.comparison.names)
        lines = [f"{first} -> {second}: {self._verdict()}"]
        if moved := self._moved_operators()[:MOST_OPERATORS]:
            counts = (f"{shorten(op)} {before:,} -> {after:,}" for op, before, after in moved)
            lines.append(f"Operators: {', '.join(counts)}")
        lines += (f"  {_line(row)}" for row in self._rows[:LISTED_WHOLE])
        if len(self._rows) > LISTED_WHOLE:
            lines.append(f"  and {len(self._rows) - LISTED_WHOLE:,} more")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        few = len(self._rows) <= OPEN_ROWS
        table = _table(self._rows, NAME_WIDTH) if few else _overview(self._kinds)
        pictures = self._gallery(2, 8, "diff.explore()")
        return str(m.root(self._headline(), self._operators(MOST_OPERATORS), table, pictures))

    @functools.cached_property
    def _kinds(self) -> list[list[Difference]]:
        """The rarest kinds first: one changed input must not drown among removed nodes."""
        kinds = groups.collect(self.comparison.differences, lambda row: (row.kind, _what(row)))
        return sorted(kinds, key=len)

    @functools.cached_property
    def _rows(self) -> list[Difference]:
        return [row for same in self._kinds for row in same]

    @functools.cached_property
    def _edits(self) -> list[tuple[int, int, int]]:
        """For each kind of edit, the largest saving first: its nodes, its count, and one patch."""
        growth: Counter[int] = Counter()
        for row in self.comparison.differences:
            if row.patch is not None:
                growth[row.patch] += _GROWTH.get((row.kind, row.what), 0)
        kinds = groups.collect(growth, self.comparison.structure)
        edits = ((growth[same[0]] * len(same), len(same), same[0]) for same in kinds)
        return sorted(edits, key=lambda edit: (edit[0], -edit[1]))

    def _groups(self, most: int) -> list[groups.Group]:
        """The first kinds of edit. Only their patches are built."""
        found = []
        for nodes, times, index in self._edits[:most]:
            patch = self.comparison.patches[index]
            caption = groups.node_change(nodes) if nodes else ""
            found.append(groups.Group(picture.describe(patch), patch, times, caption))
        return found

    def _gallery(self, shown: int, most: int, rest: str) -> Markup:
        return picture.gallery(self._groups(most), shown, most, rest, len(self._edits))

    def _verdict(self) -> str:
        kinds = [row.kind for row in self.comparison.differences]
        parts = ", ".join(f"{kinds.count(kind):,} {kind}" for kind in _KINDS if kind in kinds)
        return f"{count(len(kinds), 'difference')} ({parts})" if kinds else "no differences"

    def _headline(self) -> Markup:
        title = " → ".join(shorten(name, 60) for name in dict.fromkeys(self.comparison.names))
        counts = self.comparison.op_counts.values()
        before, after = (sum(pair[side] for pair in counts) for side in (0, 1))
        nodes = m.nowrap(f"{before:,} → ", m.tag("b", count(after, "node")))
        return m.headline(title, nodes, m.muted(self._verdict()))

    def _moved_operators(self) -> list[tuple[str, int, int]]:
        moved = [(op, a, b) for op, (a, b) in self.comparison.op_counts.items() if a != b]
        return sorted(moved, key=lambda row: (row[2] - row[1], row[0]))

    def _operators(self, most: int) -> Markup:
        style = "display:inline-block;margin:2px 4px 2px 0;padding:0 6px;font-size:0.9em;"
        style += "border-radius:4px;background-color:rgba(128,128,128,0.14)"
        moved = self._moved_operators()
        chips = (
            m.tag(
                "span",
                f"{shorten(op, 60)} ",
                m.muted(f"{before:,} → {after:,} "),
                m.coloured(signed(after - before), m.RED if after < before else m.GREEN),
                style=style,
            )
            for op, before, after in moved[:most]
        )
        return m.tag("div", *chips, m.left_out(len(moved) - most, "diff.op_counts"))


def _change(row: Difference, width: int, arrow: str) -> str:
    values = f" {arrow} ".join(shorten(text, width) for text in (row.before, row.after) if text)
    return "; ".join(filter(None, (values, shorten(row.detail, max(width, LONGEST)))))


def _values(row: Difference, width: int) -> str:
    return _change(row, width, "→")


def _subject(row: Difference, width: int) -> str:
    return f"{row.kind} {row.what} {place(row.op, row.name, row.scope, width)}"


def _line(row: Difference) -> str:
    return ": ".join(filter(None, (_subject(row, LONGEST), _change(row, LONGEST, "->"))))


def _kind(row: Difference) -> Markup:
    look = picture.LOOKS[row.kind]
    return m.nowrap(m.coloured(look.sign + row.kind, look.colour), " ", _what(row))


def _what(row: Difference) -> str:
    """A branch's output must not be taken for one of the model's."""
    inner = row.what in ("input", "output") and row.scope != "main"
    return f"inner {row.what}" if inner else row.what


def _table(rows: Sequence[Difference], width: int) -> Markup:
    lines = (
        (_kind(row), m.place(row.op, row.name, row.scope, width), _values(row, 2 * width))
        for row in rows
    )
    return m.table(("difference", "where", "detail"), lines) if rows else m.NOTHING


def _overview(kinds: Sequence[Sequence[Difference]]) -> Markup:
    """One line for each kind of difference, which opens on its first rows."""

    def spelled(row: Difference) -> Markup:
        where = m.place(row.op, row.name, row.scope, NAME_WIDTH)
        return m.tag("div", where, " ", _values(row, 2 * NAME_WIDTH))

    def examples(same: Sequence[Difference]) -> Markup:
        if len(same) == 1:
            return spelled(same[0])
        names = (row.op or shorten(row.name, NAME_WIDTH, start=0) for row in same)
        summary = tally(names, 7 if same[0].op else 2)
        more = m.left_out(len(same) - EXAMPLES, "diff.table")
        return m.fold(shorten(summary), m.callout(m.GREY, *map(spelled, same[:EXAMPLES]), more))

    lines = ((_kind(same[0]), f"{len(same):,}", examples(same)) for same in kinds)
    return m.table(("difference", "count", "where"), lines)
