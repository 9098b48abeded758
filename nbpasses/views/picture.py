"""The picture of an edit: its neighbourhood before and after, drawn by Graphviz.

Boxes have their own fill and ink, and what lies between them is mid-grey, so one picture reads in
a light and a dark theme. Each role has a sign and an outline as well as a colour.
"""

from __future__ import annotations

import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from markupsafe import Markup

from nbpasses.engine.record import Patch
from nbpasses.views import labels
from nbpasses.views import markup as m
from nbpasses.views.groups import Group, collect
from nbpasses.views.scene import Arrow, Box, Side
from nbpasses.views.words import count, shorten, tally

if TYPE_CHECKING:
    from nbpasses.views.layout import Digraph

WIDTH = 24  # characters of a line in a box
DIMENSION_WIDTH = 6
MOST_LINES = 4
TIMES = "\N{MULTIPLICATION SIGN}"


class Look(NamedTuple):
    sign: str
    colour: str
    fill: str
    style: str = "solid"
    pen: str = "1"


LOOKS = {
    "removed": Look("\N{MINUS SIGN} ", m.RED, "#fde4e1", "dashed"),
    "added": Look("+ ", m.GREEN, "#d9f5df", pen="2"),
    "changed": Look("~ ", m.AMBER, "#fdf0c8", pen="1.5"),
    "rewired": Look("» ", m.BLUE, "#dfebfd", pen="1.5"),
    "context": Look("", m.GREY, "#eceef1"),
    "port": Look("", m.GREY, "#ffffff", "rounded"),
    "note": Look("… ", m.GREY, "#eceef1", "dotted"),
}


def draw(groups: Iterable[Group]) -> Digraph:
    """One graph with a titled part for each group."""
    from nbpasses.views.layout import FONT, Digraph

    scenes = [(group, [Side(group.patch, after=a) for a in (False, True)]) for group in groups]
    across = _fits_across([side for _, sides in scenes for side in sides])
    text = {"fontname": FONT, "fontsize": "9", "fontcolor": m.GREY}
    graph = Digraph(
        graph_attr={
            **text,
            "rankdir": "LR" if across else "TB",
            "bgcolor": "transparent",
            "color": m.GREY + "66",
            "labeljust": "l",
            "nodesep": "0.12",
            "ranksep": "0.3" if across else "0.2",
            "pad": "0.02",
        },
        node_attr={**text, "shape": "box", "margin": "0.06,0.02", "height": "0.2", "width": "0.5"},
        edge_attr={**text, "fontsize": "8", "arrowsize": "0.6"},
    )
    ids = map(str, itertools.count())
    order = -1 if across else 1  # dot stacks the clusters of a sideways graph from the bottom
    for group, sides in scenes[::order]:
        with graph.subgraph(name=f"cluster{next(ids)}" if group.title else None) as part:
            if group.title:
                times = f" {TIMES} {group.times:,}" if group.times > 1 else ""
                part.attr(label=f"<<b>{_escape(shorten(group.title, 80) + times)}</b>>")
            for title, side in [*zip(("before", "after"), sides, strict=True)][::order]:
                with part.subgraph(name=f"cluster{next(ids)}") as panel:
                    panel.attr(label=title, margin="6", style="filled", color=m.GREY + "14")
                    _draw_side(panel, side, ids, across)
    return graph


def _fits_across(sides: Sequence[Side]) -> bool:
    """Sideways takes less of a notebook's height, but only a few boxes fit in a row."""
    depth = max((side.depth for side in sides), default=0)
    texts = (text for side in sides for box in side.boxes for text in (box.name, *box.lines))
    narrow = all(len(text) <= 18 for text in texts)
    return 1 < depth <= (6 if narrow else 4)


def _draw_side(panel: Digraph, side: Side, ids: Iterator[str], across: bool) -> None:
    boxes = side.boxes or [Box("note", "nothing")]
    names = dict(zip(boxes, ids, strict=False))
    for same in collect(boxes, lambda box: box.scope):
        scope = same[0].scope
        with panel.subgraph(name=None if scope == "main" else f"cluster{next(ids)}") as cluster:
            if scope != "main":
                cluster.attr(label=f"<{_escape(shorten(scope, 36))}>", style="dashed", color=m.GREY)
            for box in same:
                cluster.node(names[box], **_box(box, side.crowded))
    for arrow, text in zip(side.arrows, _types(side.arrows), strict=True):
        panel.edge(names[arrow.tail], names[arrow.head], **_arrow(arrow, text, across))


def _types(arrows: Sequence[Arrow]) -> Iterator[str]:
    """Each arrow's type, unless a sibling said it, or it only runs on through removed nodes."""
    said = set()
    entering = {(arrow.head, labels.type_of(arrow.value)) for arrow in arrows}
    for arrow in arrows:
        key = arrow.tail, labels.type_of(arrow.value)
        runs_on = key in entering and arrow.tail.role == arrow.head.role
        silent = key in said or runs_on or arrow.tail.title == "constant"
        yield "" if silent else shorten(labels.type_of(arrow.value, DIMENSION_WIDTH), 40)
        said.add(key)


def _box(box: Box, crowded: bool) -> dict[str, str]:
    look = LOOKS[box.role]
    rows = [f"<b>{_escape(look.sign + shorten(box.title, WIDTH + 6))}</b>"]
    terse = crowded and box.role in ("removed", "added")
    if box.name and not terse:
        name = _escape(shorten(box.name, WIDTH, start=0))
        rows.append(f'<font point-size="8" color="#59636e">{name}</font>')
    lines = [", ".join(box.lines)] if terse and box.lines else list(box.lines)
    if len(lines) > MOST_LINES + 1:
        lines[MOST_LINES:] = [f"and {len(lines) - MOST_LINES:,} more"]
    for line in lines:
        text = _escape(shorten(line, WIDTH + 6, start=1))
        text = f"<b>{text}</b>" if line in box.stressed else text
        rows.append(f'<font point-size="8">{text}</font>')
    attributes = {
        "label": _stacked(rows, "left"),
        "style": f"filled,{look.style}",
        "color": look.colour,
        "fillcolor": look.fill,
        "fontcolor": "#1f2328",
        "penwidth": look.pen,
    }
    types = [labels.type_of(value) for value in box.outputs[:2]]
    cut = types != [labels.type_of(value, DIMENSION_WIDTH) for value in box.outputs[:2]]
    whole = [box.title, box.name, *box.lines[:12], *types]
    if terse or len(lines) < len(box.lines) or any(len(text) > WIDTH for text in whole) or cut:
        attributes["tooltip"] = _tooltip(filter(None, whole))
    return attributes


def _arrow(arrow: Arrow, text: str, across: bool) -> dict[str, str]:
    look = LOOKS[arrow.role]
    attributes = {"color": look.colour, "style": look.style, "penwidth": min(look.pen, "1.5")}
    if arrow.role == "rewired":
        attributes["arrowhead"] = "normalnormal"
    if text:
        element, bracket, sizes = _escape(text).partition("[")
        rows = [element, bracket + sizes] if len(text) > 14 else [_escape(text)]
        attributes["label"] = _stacked(
            (f" {row} " for row in rows if row), "center" if across else "left"
        )
    return attributes


def _stacked(rows: Iterable[str], align: str) -> str:
    cells = "".join(f'<tr><td align="{align}">{row}</td></tr>' for row in rows)
    return f'<<table border="0" cellspacing="1" cellpadding="0" cellborder="0">{cells}</table>>'


def _escape(text: str) -> str:
    """Printable text inside an HTML-like label, where Graphviz still reads backslashes."""
    return html.escape(text).replace("\\", "\\\\")


def _tooltip(lines: Iterable[str]) -> str:
    """Graphviz decodes a tooltip's entities, and after that its backslashes twice."""
    text = "\n".join(map(shorten, lines)).replace("\\", "\\" * 4)
    return re.sub(r'[&<>"\\\n]', lambda found: f"&#{ord(found[0])};", text)


def describe(patch: Patch) -> str:
    """An edit in a few words."""
    removed, added = (tally(node.op for node in nodes) for nodes in (patch.removed, patch.added))
    if not removed and patch.removed_constants:
        removed = count(len(patch.removed_constants), "constant")
    if not added and patch.added_constants:
        added = count(len(patch.added_constants), "constant")
    if removed and added:
        return f"{removed} → {added}"
    if removed or added:
        return f"{removed} removed" if removed else f"{added} added"
    return f"{tally(node.op for node, _ in patch.changed)} changed" if patch.changed else "rewired"


def image(patch: Patch) -> Markup:
    """One edit as an `<img>` in HTML, or nothing for an edit that touched no node or value."""
    from nbpasses.views.layout import embed

    if not any(patch):
        return m.NOTHING
    return embed(draw([Group("", patch)]), shorten(describe(patch)))


def gallery(groups: Sequence[Group], shown: int, most: int, rest: str, total: int = 0) -> Markup:
    """The first pictures, more behind a click, and where to look for the rest of the `total`."""
    if len(groups) == 1 and groups[0].times == 1:
        return m.tag("div", image(groups[0].patch), style="margin-top:6px")
    figures = [_figure(group) for group in groups[:most]]
    if len(groups) <= shown + 1:
        return m.join(figures)
    summary = m.muted(count(len(figures) - shown, "more picture"))
    more = m.left_out(max(total, len(groups)) - most, rest)
    return m.join([*figures[:shown], m.fold(summary, *figures[shown:], more)])


def _figure(group: Group) -> Markup:
    times = m.coloured(f" {TIMES} {group.times:,}", m.BLUE) if group.times > 1 else ""
    caption = m.muted(" · ", group.caption) if group.caption else ""
    title = m.tag("div", m.tag("b", shorten(group.title)), times, caption)
    style = "display:inline-block;vertical-align:top;max-width:100%;margin:8px 16px 0 0"
    return m.tag("div", title, image(group.patch), style=style)
