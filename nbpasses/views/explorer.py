"""The widget in which a user questions a report and switches changes off."""

from __future__ import annotations

import itertools
import re
from typing import TYPE_CHECKING, Any, Protocol, Self

import ipywidgets as w
from markupsafe import Markup

from nbpasses.engine.record import Change, Kept
from nbpasses.errors import Error
from nbpasses.io.external import as_path
from nbpasses.views import cards, groups, html
from nbpasses.views import markup as m
from nbpasses.views.browser import Browser, row_of
from nbpasses.views.words import count, place

if TYPE_CHECKING:
    from nbpasses.engine.run import Run

_COPY = Markup(
    '<button class="jupyter-button" style="width:84px;margin:0 8px 0 0" '
    'onclick="navigator.clipboard.writeText(this.nextSibling.textContent)">Copy</button>'
)
_NOTES = 3  # the latest, which are of the current choice
_FACETS = {"pass": "pass_name", "rule": "rule", "scope": "scope"}


class Steerable(Protocol):
    """What the explorer needs of a report."""

    @property
    def run(self) -> Run: ...

    @property
    def notes(self) -> tuple[str, ...]: ...

    def reject(self, *names: str) -> Self:
        """The report without these changes or rules."""

    def save(self, path: str) -> object: ...

    def as_python(self) -> str:
        """The line that reproduces this report."""


def explore(report: Steerable) -> Explorer:
    """A widget over the report, whose `.report` is the current choice."""
    return Explorer(report)


class Explorer(w.VBox):
    """Filter a report's changes, see each one, and switch them off. `.report` is the result."""

    def __init__(self, report: Steerable) -> None:
        self.report = self._original = report
        self._off: frozenset[str] = frozenset()  # change ids and rule names
        # Every change met so far: one that is switched off stays listed, to be switched on again.
        self._known: dict[str, Change] = {}
        self._landed: dict[str, tuple[Change, int]] = {}  # with the nodes left after each
        self.totals, self.python, self.status = w.HTML(), w.HTML(), w.HTML()
        self.change_switch, self.rule_switch = (
            w.Checkbox(True, description=title, indent=False, layout={"width": "170px"})
            for title in ("Apply this change", "Apply this rule")
        )
        self.change_switch.observe(lambda event: self._switch("id", event.new), "value")
        self.rule_switch.observe(lambda event: self._switch("rule", event.new), "value")
        switches = [row_of(self.change_switch, self.rule_switch)]
        self.changes = Browser(_FACETS, self._label, self._detail, switches, self._set_switches)
        self.kept = Browser(_FACETS, _kept_label, lambda row: m.root(cards.kept(row)))
        self.tabs = w.Tab([self.changes, self.kept])

        stem = re.sub(r"[^\w.-]+", "_", report.run.source.name.removesuffix(".onnx"))[:80]
        self.path = w.Text(f"{stem}.optimized.onnx", layout={"width": "320px"})
        self.save = w.Button(description="Save", button_style="primary", layout={"width": "84px"})
        self.path.observe(lambda _: self._say(""), "value")
        self.save.on_click(self._save)
        saving = row_of(self.save, self.path, self.status)
        super().__init__([self.totals, self.python, saving, self.tabs])
        self._refresh()

    def _repr_keys(self) -> list[str]:
        return []  # the default lists every child, pictures too, and notebooks store that

    def _refresh(self) -> None:
        run = self.report.run
        steps = (change.added - change.removed for change in run.changes)
        left = itertools.accumulate(steps, initial=run.source.node_count)
        next(left)
        self._landed = {c.id: (c, nodes) for c, nodes in zip(run.changes, left, strict=True)}
        for change in run.changes:
            self._known.setdefault(change.id, change)
        self.totals.value = m.root(html.totals(run), *html.callouts(self.report.notes[-_NOTES:]))
        line = m.tag("code", self.report.as_python(), style="user-select:all")
        self.python.value = m.root(_COPY, line)
        self.tabs.titles = f"Changes ({len(run.changes):,})", f"Kept ({len(run.kept):,})"
        self.changes.show(list(self._known.values()))
        self.kept.show(run.kept)

    def _state(self, change: Change) -> str:
        if change.id in self._landed:
            return ""
        return "off" if self._off & {change.id, change.rule} else "no longer arises"

    def _label(self, change: Change) -> str:
        state = self._state(change)
        mark = f"✗ ({state})" if state else "✓"
        where = place(change.op, change.node, change.scope, 80)
        return f"{mark} {change.rule} · {where} · {groups.effect([change])}"

    def _detail(self, change: Change) -> Markup:
        if state := self._state(change):
            said = "is switched off" if state == "off" else f"{state}, after what is switched off"
            return m.root(m.callout(m.AMBER, f"This change {said}."), cards.change(change))
        change, left = self._landed[change.id]
        return m.root(cards.change(change, f"{count(left, 'node')} left after it"))

    def _set_switches(self, change: Change | None) -> None:
        self.rule_switch.disabled = change is None
        self.change_switch.disabled = change is None or change.rule in self._off
        if change is not None:
            self.change_switch.value = change.id not in self._off
            self.rule_switch.value = change.rule not in self._off

    def _switch(self, field: str, on: bool) -> None:
        if self.changes.selected is None:
            return
        name = getattr(self.changes.selected, field)
        off = self._off - {name} if on else self._off | {name}
        if off == self._off:
            return
        self._say(m.muted("Running again…"))
        try:
            self.report, self._off = self._choose(off), off
            self._say("")
        except Error as error:
            self._say(m.tag("span", str(error), style=f"color:{m.RED}"))
        finally:
            self._refresh()

    def _choose(self, off: frozenset[str]) -> Steerable:
        """Reject in rounds, since some changes only arise once others are off."""
        report, waiting = self._original, set(off)
        while ready := waiting & {name for c in report.run.changes for name in (c.id, c.rule)}:
            report = report.reject(*sorted(ready))
            waiting -= ready
        return report

    def _save(self, _: Any) -> None:
        path = self.path.value
        try:
            if as_path(path).is_file() and self.save.description != "Replace":
                self._say("That file exists.", button="Replace")
                return
            self.report.save(path)
        except (Error, OSError) as error:
            self._say(m.tag("span", str(error), style=f"color:{m.RED}"))
        else:
            self._say(m.join([m.coloured("Saved ", m.GREEN), m.code(path)]))

    def _say(self, message: str, button: str = "Save") -> None:
        self.status.value = m.root(message)
        self.save.description = button


def _kept_label(row: Kept) -> str:
    return f"{row.rule} ({row.reason}) · {place(row.op, row.node, row.scope, 80)}"
