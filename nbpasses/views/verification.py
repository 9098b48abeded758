"""The result of `verify`: a verdict, its evidence, and the change to blame."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from nbpasses.compare.verify.evidence import Evidence, Row, Suspect
from nbpasses.io.pages import write_page
from nbpasses.views import markup as m
from nbpasses.views import picture
from nbpasses.views.words import count, place, shorten

if TYPE_CHECKING:
    import pandas as pd

# From the worst to the best, which is the order in which rows are shown.
_COLOURS = {
    "different": m.RED,
    "unverified": m.AMBER,
    "amplified": m.AMBER,
    "close": m.GREEN,
    "identical": m.GREEN,
}
_MOST_ROWS = 24


class Culprit:
    """The first change after which the result is wrong, or the first value that differs.

    `id`, `rule` and `reject` are None where two unrelated models were compared. `node` and `op`
    are those of the change, or else of what computes `value` in the first model.
    """

    def __init__(self, suspect: Suspect) -> None:
        change = self._change = suspect.change
        self.id = change.id if change else None
        self.rule = change.rule if change else None
        self.node, self.op, self.value = suspect.node, suspect.op, suspect.value
        self.reject = f'report.reject("{change.id}")' if change else None

    @property
    def picture(self) -> Markup:
        """The change as an HTML image, or nothing if there is no change or it has no picture."""
        return picture.image(self._change.patch) if self._change else m.NOTHING

    def __repr__(self) -> str:
        where = place(self.op, self.node, self._change.scope if self._change else "")
        if self.rule is None:
            return where or shorten(self.value or "")
        return f"{shorten(self.rule)} at {where}; undo it with {self.reject}"

    def _repr_html_(self) -> str:
        return str(m.root(self._html()))

    def _html(self) -> Markup:
        change = self._change
        where = m.place(self.op, self.node or self.value or "", change.scope if change else "", 60)
        if change is None:
            return m.callout(m.RED, "The models part at ", where)
        return m.callout(
            m.RED,
            m.tag("div", "Caused by ", m.tag("b", shorten(change.rule)), " at ", where),
            m.tag("div", m.muted(shorten(change.why))),
            m.tag("div", self.picture),
            m.tag("div", "Undo it with ", m.code(f"report = {self.reject}")),
        )


class Verification:
    """Whether two models computed the same. It is true if they did.

    status   "identical", "close", "different" or "unverified"
    ok       True for the first two
    table    each output on each set of inputs, with the largest errors
    regions  each rewritten region, run on the original's intermediate values, at its worst
    inputs   the sets of inputs, by their labels in the tables
    culprit  the change or the value to blame, or None
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.status = evidence.status
        self.ok = evidence.status in ("identical", "close")
        self.culprit = Culprit(evidence.culprit) if evidence.culprit else None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each output and set of inputs: status, max_abs, max_rel and a note."""
        return _frame(self.evidence.rows, "output")

    @property
    def regions(self) -> pd.DataFrame:
        """A row for the value that ends each rewritten region, on the inputs where it is worst."""
        return _frame(self.evidence.regions, "value")

    @property
    def inputs(self) -> dict[str, dict[str, Any]]:
        """The sets of inputs by label. Any of them can be given to `verify` as `inputs=`."""
        return {trial.label: dict(trial.feed) for trial in self.evidence.trials}

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the display as one page that opens offline."""
        write_page(path, m.page(f"Verification: {self.status}", Markup(self._repr_html_())))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        line = f"{self.status}: {shorten(self.evidence.summary, 600)}"
        return f"{line}; caused by {self.culprit}" if self.culprit and self.culprit.id else line

    def _repr_html_(self) -> str:
        evidence = self.evidence
        verdict = m.coloured(self.status, _COLOURS[self.status])
        return str(
            m.root(
                m.tag("div", verdict, ": ", shorten(evidence.summary, 600)),
                self.culprit._html() if self.culprit else m.NOTHING,
                _folded(evidence.rows, "output", "Outputs", ".table"),
                _folded(evidence.regions, "value", "Rewritten regions", ".regions"),
            )
        )


def _frame(rows: Sequence[Row], subject: str) -> pd.DataFrame:
    import pandas as pd

    columns = [subject if name == "value" else name for name in Row._fields]
    return pd.DataFrame(list(rows), columns=columns).astype({"max_abs": float, "max_rel": float})


def _folded(rows: Sequence[Row], subject: str, title: str, attribute: str) -> Markup:
    if not rows:
        return m.NOTHING
    worst = sorted(rows, key=lambda row: list(_COLOURS).index(row.status))[:_MOST_ROWS]
    cells = (
        (
            m.name(row.value, 48),
            shorten(row.inputs, 80),
            m.coloured(row.status, _COLOURS[row.status]),
            f"{row.max_abs:.2g}",
            f"{row.max_rel:.2g}",
            shorten(row.note),
        )
        for row in worst
    )
    table = m.table((subject, "inputs", "status", "absolute error", "relative error", ""), cells)
    summary = m.muted(f"{title}: {count(len(rows), 'row')}")
    return m.fold(summary, table, m.left_out(len(rows) - _MOST_ROWS, attribute))
