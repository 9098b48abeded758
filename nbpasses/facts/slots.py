"""How the inputs and outputs of an If, a Loop, a Scan or a call line up with those of its body."""

from typing import NamedTuple

import onnx_ir as ir

from nbpasses.facts.graphs import attribute, is_op, subgraphs
from nbpasses.facts.layout import Layout

Owner = ir.Node | ir.Function


class Slot(NamedTuple):
    """One argument, result or carried value: its place among a node's inputs and its outputs."""

    owner: Owner
    input: int | None
    output: int | None


def fits_its_bodies(node: ir.Node) -> bool:
    """Whether the node is an If, a Loop or a Scan whose bodies take and give what it does."""
    # Before opset 9, a Scan had a batch axis and other inputs.
    if not is_op(node, "If", "Loop", "Scan") or (node.op_type, node.version) == ("Scan", 8):
        return False
    if node.op_type == "Scan" and not _scan_attributes_fit(node):
        return False
    given = 0 if node.op_type == "If" else len(node.inputs)
    return 0 <= carried_count(node) <= len(node.outputs) and all(
        len(body.inputs) == given and len(body.outputs) == len(node.outputs) + _offset(node)
        for body in subgraphs(node)
    )


def _scan_attributes_fit(node: ir.Node) -> bool:
    counts = {
        "input": attribute(node, "num_scan_inputs"),
        "output": len(node.outputs) - carried_count(node),
    }
    return counts["input"] > 0 and all(
        len(attribute(node, f"scan_{side}_{what}", range(count))) == count
        for side, count in counts.items()
        for what in ("axes", "directions")
    )


def _offset(owner: Owner) -> int:
    """A Loop's body gives its condition first, and takes that and the trip's number."""
    return int(isinstance(owner, ir.Node) and owner.op_type == "Loop")


def carried_count(owner: Owner) -> int:
    """How many values go from one trip to the next."""
    if isinstance(owner, ir.Function) or owner.op_type == "If":
        return 0
    return len(owner.inputs) - (2 if _offset(owner) else attribute(owner, "num_scan_inputs"))


def slot_of_input(owner: Owner, index: int) -> Slot | None:
    """None for a condition or a trip count."""
    place = index - 2 * _offset(owner)
    if place < 0 or (isinstance(owner, ir.Node) and owner.op_type == "If"):
        return None
    return Slot(owner, index, place if place < carried_count(owner) else None)


def slot_of_result(owner: Owner, index: int) -> Slot | None:
    """The slot of a body's output. None for a Loop's condition."""
    place = index - _offset(owner)
    if place < 0:
        return None
    return Slot(owner, place + 2 * _offset(owner) if place < carried_count(owner) else None, place)


def slots(owner: Owner) -> list[Slot]:
    body = bodies_of(owner)[0]
    inputs = (slot_of_input(owner, index) for index in range(len(body.inputs)))
    results = (slot_of_result(owner, index) for index in range(len(body.outputs)))
    return [slot for slot in dict.fromkeys((*inputs, *results)) if slot is not None]


def result_place(slot: Slot) -> int:
    """Where a body gives the slot's value."""
    assert slot.output is not None
    return slot.output + _offset(slot.owner)


def bodies_of(owner: Owner) -> list[ir.Graph]:
    return [owner.graph] if isinstance(owner, ir.Function) else subgraphs(owner)


def nodes_of(owner: Owner, layout: Layout) -> list[ir.Node]:
    return layout.callers(owner) if isinstance(owner, ir.Function) else [owner]
