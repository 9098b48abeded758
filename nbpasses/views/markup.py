"""Small functions that emit escaped HTML.

An untrusted notebook keeps only tags and plain inline styles. So there is no style sheet and no
script, text inherits the theme's colour, and every other colour reads on white and on black.
"""

from collections.abc import Iterable, Sequence

from markupsafe import Markup, escape

from nbpasses.views.words import printable, shorten

GREEN, RED, AMBER, BLUE, GREY = "#2a9147", "#d9453d", "#b7791f", "#3b7ddd", "#787f87"
NOTHING = Markup()

_UNBROKEN = 40  # characters of a name that is not worth wrapping
_CELL = "text-align:left;padding:3px 8px;vertical-align:top"
_PAGE = Markup(
    '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width,initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
    "<title>{title}</title><style>:root{{color-scheme:light dark}}"
    "body{{font:14px/1.45 system-ui,sans-serif;max-width:1200px;margin:24px auto;padding:0 16px}}"
    "table{{font-size:13px}}tbody tr:nth-child(odd){{background:#8881}}"
    "</style></head><body>{body}</body></html>\n"
)


def join(parts: Iterable[str]) -> Markup:
    """Markup as it is, and any other string as text."""
    return NOTHING.join(part if isinstance(part, Markup) else printable(part) for part in parts)


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    spelled = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items() if value)
    return Markup(f"<{name}{spelled}>{join(children)}</{name}>")


def root(*children: str) -> Markup:
    """The outside of a display. Its classes keep MathJax away from names with dollar signs."""
    classes = {"class": "nbpasses tex2jax_ignore mathjax_ignore"}
    return tag("div", *children, style="overflow-wrap:break-word", **classes)


def headline(title: str, *rest: str) -> Markup:
    spaced = (tag("span", " ", part, style="margin-left:14px") for part in rest)
    return tag("div", tag("b", title), *spaced, style="font-size:1.1em;margin-bottom:4px")


def heading(*title: str) -> Markup:
    return tag("div", *title, style="font-weight:bold;margin:10px 0 2px")


def muted(*children: str) -> Markup:
    return tag("span", *children, style="opacity:0.7")


def coloured(text: str, colour: str) -> Markup:
    return tag("b", text, style=f"color:{colour};white-space:nowrap")


def code(text: str) -> Markup:
    return tag("samp", text)


def name(text: str, width: int) -> Markup:
    """A name from a model: shortened to the width, and then whole on hover."""
    short = shorten(text, width, start=0)  # names differ most at their end
    return tag("samp", short, title="" if short == printable(text) else shorten(text, 1000))


def place(op: str, node: str, scope: str, width: int) -> Markup:
    """A node and, outside the main graph, where it is."""
    inside = muted(" in ", name(scope, width)) if scope not in ("main", "") else ""
    both = shorten(op, width), " ", muted(name(node, width))
    return join([nowrap(*both) if width <= _UNBROKEN else join(both), inside])


def callout(colour: str, *children: str) -> Markup:
    style = f"border-left:4px solid {colour};background-color:rgba(128,128,128,0.1);"
    return tag("div", *children, style=style + "padding:4px 10px;margin:6px 0")


def bar(share: float, colour: str) -> Markup:
    style = f"display:inline-block;height:8px;margin-left:6px;background-color:{colour}"
    return tag("span", style=f"{style};width:{max(1, round(60 * share))}px")


def nowrap(*children: str) -> Markup:
    return tag("span", *children, style="white-space:nowrap")


def fold(summary: str, *children: str) -> Markup:
    """Content behind one click."""
    return tag("details", tag("summary", summary, style="cursor:pointer"), *children)


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    def line(cell: str, cells: Sequence[str]) -> Markup:
        return tag("tr", *(tag(cell, content, style=_CELL) for content in cells))

    head = tag("thead", line("th", columns)) if columns else ""
    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("table", head, body, style="margin:2px 0;border-collapse:collapse;table-layout:auto")


def left_out(number: int, where: str) -> Markup:
    return tag("div", muted(f"and {number:,} more: see ", code(where))) if number > 0 else NOTHING


def page(title: str, body: Markup) -> str:
    """A whole document that loads nothing and runs nothing."""
    return str(_PAGE.format(title=shorten(title), body=body))
