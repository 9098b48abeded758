"""A list to filter and step through, with the detail of the selected row. Both explorers use it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import ipywidgets as w

from nbpasses.views import markup as m
from nbpasses.views.words import shorten

PAGE = 100  # rows that the front end holds at once, however many there are
MOST_CHOICES = 200  # in one filter; the text filter finds the rest


def stack(*parts: str | w.Widget) -> w.VBox:
    return w.VBox([w.HTML(part) if isinstance(part, str) else part for part in parts])


def row_of(*widgets: w.Widget) -> w.HBox:
    return w.HBox(widgets, layout={"flex_flow": "row wrap", "align_items": "center"})


class Browser(w.VBox):
    """Filters, a list, a slider and a detail pane, over rows that are named tuples.

    `facets` maps the title of each filter to the field that it reads. `label` gives a row's line in
    the list and `detail` its HTML. `controls` go above the detail, and `on_select` hears of each
    row that is selected, or None.
    """

    def __init__(
        self,
        facets: Mapping[str, str],
        label: Callable[[Any], str],
        detail: Callable[[Any], str],
        controls: Sequence[w.Widget] = (),
        on_select: Callable[[Any], None] = lambda row: None,
    ) -> None:
        self._facets, self._label, self._detail, self._on_select = facets, label, detail, on_select
        self._rows: Sequence[Any] = ()
        self._matches: Sequence[Any] = ()
        self._updating = False
        self.selected: Any = None
        self.filters = {title: w.Dropdown(layout={"width": "180px"}) for title in facets}
        self.search = w.Text(placeholder="Search names and reasons", layout={"flex": "1 1 160px"})
        self.list = w.Select(rows=8, layout={"width": "auto"})
        self.slider = w.IntSlider(1, 1, 1, readout=False, layout={"flex": "1 1 160px"})
        self.position = w.HTML()
        self.detail = w.HTML()
        steps = [self._stepper("Previous", -1), self._stepper("Next", 1)]
        for control in (*self.filters.values(), self.search):
            self._listen(control, lambda _: self._filter())
        self._listen(self.slider, lambda number: self._go(number - 1))
        self._listen(self.list, lambda index: self._go(index or 0))
        filters = row_of(*self.filters.values(), self.search)
        stepping = row_of(*steps, self.slider, self.position)
        super().__init__([filters, self.list, stepping, *controls, self.detail])

    def show(self, rows: Sequence[Any]) -> None:
        """List these rows, keeping the filters and the selection where they still apply."""
        self._rows = rows
        with self._quietly():
            for title, menu in self.filters.items():
                found = dict.fromkeys(getattr(row, self._facets[title]) for row in rows)
                values = sorted(filter(None, found))[:MOST_CHOICES]
                chosen = menu.value
                menu.options = [(f"Any {title}", ""), *((shorten(v, 60), v) for v in values)]
                menu.value = chosen if chosen in values else ""
        self._filter()

    def _listen(self, control: w.Widget, react: Callable[[Any], None]) -> None:
        control.observe(lambda event: None if self._updating else react(event.new), "value")

    def _stepper(self, title: str, step: int) -> w.Button:
        button = w.Button(description=title, layout={"width": "84px"})
        button.on_click(lambda _: self._go(self.slider.value - 1 + step))
        return button

    def _filter(self) -> None:
        rows = self._rows
        for title, menu in self.filters.items():
            if wanted := menu.value:
                field = self._facets[title]
                rows = [row for row in rows if getattr(row, field) == wanted]
        for word in self.search.value.casefold().split():
            rows = [row for row in rows if word in _text(row)]
        self._matches = rows
        self._go(next((index for index, row in enumerate(rows) if row is self.selected), 0))

    def _go(self, index: int) -> None:
        rows = self._matches
        index = max(0, min(index, len(rows) - 1))
        page = range(len(rows))[index - index % PAGE :][:PAGE]
        self.selected = rows[index] if rows else None
        with self._quietly():
            options = tuple((shorten(self._label(rows[at]), 200), at) for at in page)
            if options != self.list.options:
                self.list.options = options
            self.list.value = index if rows else None
            self.slider.max = max(1, len(rows))
            self.slider.value = index + 1
        position = f"{index + 1:,} of {len(rows):,}" if rows else "Nothing to show"
        if len(rows) > PAGE:
            position += m.muted(f" (the list holds {page[0] + 1:,} to {page[-1] + 1:,})").__html__()
        self.position.value = position
        pane = self._detail(self.selected) if rows else ""
        self.detail.value = f'<div style="line-height:1.5">{pane}</div>'
        self._on_select(self.selected)

    @contextlib.contextmanager
    def _quietly(self) -> Iterator[None]:
        """Set controls without taking that for the user's doing."""
        self._updating = True
        try:
            yield
        finally:
            self._updating = False


def _text(row: Sequence[object]) -> str:
    return "\n".join(field for field in row if isinstance(field, str)).casefold()
