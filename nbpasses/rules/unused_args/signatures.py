"""Take slots out of a signature, and keep what is left of it valid."""

from collections.abc import Collection

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Prune
from nbpasses.facts.graphs import attribute
from nbpasses.facts.slots import Owner, Slot, bodies_of, carried_count, nodes_of, result_place

SETS_TRIP_COUNT = Keep("sets-trip-count", "a Scan's last input sets the number of trips")


def indispensable(node: ir.Node, slots: Collection[Slot]) -> tuple[Slot, Keep] | None:
    """One of these slots that must stay if the node does, and why."""
    if isinstance(next(iter(slots)).owner, ir.Node):
        scanned = [slot for slot in slots if slot.output is None]
        if node.op_type == "Scan" and len(scanned) == attribute(node, "num_scan_inputs"):
            return scanned[-1], SETS_TRIP_COUNT
        carried = [slot for slot in slots if slot.input is not None]
        if node.op_type == "Loop" and (node.version or 0) < 11:
            if carried and len(carried) == carried_count(node):
                why = "before opset 11, a Loop must carry a value"
                return carried[0], Keep("last-carried-value", why, "opset=11")
    named = {index for index, value in enumerate(node.outputs) if value.name}
    results = [slot for slot in slots if slot.output in named]
    if results and len(results) == len(named):
        return results[0], Keep("last-output", "the node has to run, and needs at least one output")
    return None


def without(owner: Owner, slots: Collection[Slot], facts: Context) -> list[Prune]:
    """The edits that take these slots out of the bodies, and out of the node or of every call."""
    inputs = {slot.input for slot in slots if slot.input is not None}
    outputs = {slot.output for slot in slots if slot.output is not None}
    results = {result_place(slot) for slot in slots if slot.output is not None}
    is_scan = isinstance(owner, ir.Node) and owner.op_type == "Scan"
    edits = [Prune(body, inputs, results) for body in bodies_of(owner)]
    for node in nodes_of(owner, facts.layout):
        edit = Prune(
            node,
            {index for index in range(len(node.inputs)) if index in inputs},
            {index for index in range(len(node.outputs)) if index in outputs},
            _scan_attributes(node, inputs, outputs) if is_scan else (),
        )
        if edit.inputs or edit.outputs:
            edits.append(edit)
    return edits


def _scan_attributes(node: ir.Node, inputs: set[int], outputs: set[int]) -> list[ir.Attr]:
    """Those that count the scan inputs, or have an entry for each scan input or output."""
    first = carried_count(node)
    left = sum(index not in inputs for index in range(first, len(node.inputs)))
    found = [ir.AttrInt64("num_scan_inputs", left)]
    for side, gone in (("input", inputs), ("output", outputs)):
        for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
            if (items := attribute(node, name)) is not None:
                kept = [item for index, item in enumerate(items, first) if index not in gone]
                found.append(ir.AttrInt64s(name, kept))
    return found
