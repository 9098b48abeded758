"""One change or one kept node in full, as `why` and the explorer show it."""

from markupsafe import Markup

from nbpasses.engine.record import Change, Kept
from nbpasses.views import groups, html, picture
from nbpasses.views import markup as m
from nbpasses.views.words import LONGEST, count, shorten


def change(row: Change, remark: str = "", *, drawn: bool = True) -> Markup:
    facts = " · ".join(filter(None, (groups.effect([row]), remark, row.id)))
    title = m.tag("div", m.tag("b", row.rule), " ", html.safety(row.safety), m.muted(" · ", facts))
    whole = m.muted("See it with ", m.code(f"report.diff({row.id!r})")) if row.models else ""
    card = m.callout(m.GREEN, title, _reason(row), whole)
    return card + picture.image(groups.patch_of(row)) if drawn else card


def kept(row: Kept) -> Markup:
    title = m.tag("div", m.tag("b", row.rule), m.muted(" is stopped · ", row.reason))
    way_out = m.tag("div", m.tag("b", m.name(row.option, LONGEST)), " ", promise(row))
    return m.callout(m.AMBER, title, _reason(row), way_out if row.option else "")


def promise(row: Kept) -> str:
    """What the row's option would do."""
    return "would let it go" + (f", and save {count(row.saves, 'node')}" if row.saves > 0 else "")


def _reason(row: Change | Kept) -> Markup:
    return m.tag("div", m.place(row.op, row.node, row.scope, LONGEST), ": ", shorten(row.why, 1000))
