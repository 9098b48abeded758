"""What differs between two models, as plain data."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from nbpasses.compare.matching import match
from nbpasses.compare.outline import NODE, SCOPE, Outline
from nbpasses.compare.patches import Patches
from nbpasses.compare.rows import Difference, Rows
from nbpasses.compare.wording import array_text, call_text, counted, tensor_text, value_text
from nbpasses.engine.record import Change, NodeSketch, Patch, ValueSketch
from nbpasses.engine.run import collector_paused
from nbpasses.io import Snapshot

__all__ = ["Comparison", "Difference", "compare", "of_change"]


class Comparison(NamedTuple):
    """Every difference between two models."""

    names: tuple[str, str]
    differences: tuple[Difference, ...]
    op_counts: dict[str, tuple[int, int]]  # before and after, Constant nodes not counted
    patches: Sequence[Patch]  # built when asked for; neighbouring differences share one
    structure: Callable[[int], Hashable] = int  # by index: equal for patches that look alike


@collector_paused()
def compare(a: Snapshot, b: Snapshot) -> Comparison:
    """The differences between two models, whatever their internal names and node order.

    Doc strings, the producer, and the declared types of internal values are not compared.
    """
    matching = match(a, b)
    _adopt_scope_names(matching.b)
    rows, patches = Rows(matching), Patches(matching)
    found = list(map(rows.of_edit, matching.edits.found, patches.places))
    found.sort(key=_reading_order)
    ops = (
        (vertex.op for vertex in outline.vertices if vertex.role == NODE)
        for outline in (matching.a, matching.b)
    )
    differences = (*rows.of_header(), *found)
    return Comparison((a.name, b.name), differences, _op_counts(*ops), patches, patches.structure)


def _adopt_scope_names(second: Outline) -> None:
    """A subgraph that both models have goes by its name in the first, whatever its owner's."""
    for scope in reversed(second.vertices):  # the outermost first
        if scope.role == SCOPE and (owner := scope.home):
            known = owner.mate or owner
            scope.name = f"{known.scope}/{known.name}.{scope.op}"


def of_change(change: Change) -> Comparison:
    """The differences that one change made. Operators are counted in its patch alone."""
    if change.models:
        return compare(*change.models)
    patch = change.patch
    rows = list(_node_rows(patch))
    # As between two models, constants and readers that only follow a node get no rows.
    if not patch.removed and not patch.added:
        rows += _value_rows(change)
    if not rows:
        rows.append(
            Difference("changed", "model", change.scope, change.node, "", "", "", change.why)
        )
    before = [node.op for node in (*patch.removed, *(old for old, _ in patch.changed))]
    after = [node.op for node in (*patch.added, *(new for _, new in patch.changed))]
    patches = (patch,) if any(patch) else ()
    differences = tuple(row._replace(patch=0 if patches else None) for row in rows)
    return Comparison(("before", "after"), differences, _op_counts(before, after), patches)


def _reading_order(row: Difference) -> tuple[int, int]:
    """The interface first, then patch by patch, and last the constants that have no picture."""
    if row.patch is not None:
        return 1, row.patch
    return 2 if row.what == "weight" else 0, 0


def _op_counts(before: Iterable[str], after: Iterable[str]) -> dict[str, tuple[int, int]]:
    old, new = Counter(before), Counter(after)
    return {op: (old[op], new[op]) for op in sorted((old | new).keys() - {"Constant"})}


def _node_rows(patch: Patch) -> Iterator[Difference]:
    stand_ins = {move.old.name: f"its readers now read {move.new.name}" for move in patch.rewired}
    for node in patch.removed:
        detail = next((stand_ins[v.name] for v in node.outputs if v.name in stand_ins), "")
        yield _row("removed", "node", node, _call(node), "", detail)
    for old, new in patch.changed:
        before, after = _attributes(old), _attributes(new)
        names = [n for n in sorted(before | after) if before.get(n) != after.get(n)]
        for name in names:
            texts = (side.get(name, f"no {name}") for side in (before, after))
            yield _row("changed", "attribute", old, next(texts), next(texts), name)
        if not names or _call(old) != _call(new) or len(old.outputs) != len(new.outputs):
            yield _row("changed", "node", old, _call(old, outputs=True), _call(new, outputs=True))
    for node in patch.added:
        yield _row("added", "node", node, "", _call(node))


def _value_rows(change: Change) -> Iterator[Difference]:
    patch, scope = change.patch, change.scope
    for value in patch.removed_constants:
        yield Difference("removed", "weight", scope, value.name, "", _constant(value), "", "")
    for value in patch.added_constants:
        yield Difference("added", "weight", scope, value.name, "", "", _constant(value), "")
    for old, new, _, total in patch.rewired:
        detail = counted(total, "reader")
        yield Difference("rewired", "value", scope, old.name, "", old.name, new.name, detail)


def _row(
    kind: str, what: str, node: NodeSketch, before: str, after: str, detail: str = ""
) -> Difference:
    return Difference(kind, what, node.scope, node.name, node.op, before, after, detail)


def _call(node: NodeSketch, *, outputs: bool = False) -> str:
    operands = [value.name if value else "" for value in node.inputs]
    return call_text(node.op, operands, [value.name for value in node.outputs] if outputs else [])


def _attributes(node: NodeSketch) -> dict[str, str]:
    return {each.name: f"{each.name}={_attribute(each)}" for each in node.attributes}


def _attribute(attribute: ir.Attr) -> str:
    return f"@{attribute.ref_attr_name}" if attribute.is_ref() else value_text(attribute.value)


def _constant(value: ValueSketch) -> str:
    if value.tensor is not None:
        return tensor_text(value.tensor)
    return array_text(value.dtype or 0, ["..."] if value.shape is None else value.shape)
