"""The declared shapes of a changed model, which a back end would believe."""

import onnx_ir as ir

from nbpasses.facts import Facts
from nbpasses.facts.declared import corrected, is_stale
from nbpasses.facts.graphs import operand, producer, uses


def forget_stale_shapes(facts: Facts) -> bool:
    """Edits may have given a value with a stale shape new readers, or a stricter producer.

    Says whether that changed an output of any graph, whose shape may have stopped a rule.
    """
    changed = False
    for node in facts.layout.nodes:
        for value in node.outputs:
            if value.is_graph_output():
                declared = value.shape
                _mend_output(value, facts)
                changed |= str(declared) != str(value.shape)
            elif value.shape is not None:
                _forget(value, facts)
    return changed


def _is_in_body_of(op: str, value: ir.Value, facts: Facts) -> bool:
    owner = None if value.graph is None else facts.layout.owner.get(value.graph)
    return owner is not None and owner.op_type == op


def _mend_output(value: ir.Value, facts: Facts) -> None:
    if value.graph is facts.model.graph:
        # The interface stays as it is, unless nodes would be held to a false size in it.
        if value.shape is not None and uses(value) and is_stale(value.shape, value, facts):
            value.shape = corrected(value.shape, value, facts)
    elif _is_in_body_of("Scan", value, facts):
        _restate(value, facts)
    else:
        _forget(value, facts)
        # A branch's copy of an outer value is held to the sizes that that one declares.
        if (copy := producer(value, "Identity")) is not None:
            if (source := operand(copy)).producer() is not None and not source.is_graph_output():
                _open_unproven(source, facts)


def _open_unproven(value: ir.Value, facts: Facts) -> None:
    """Leave open each declared number that nothing proves."""
    declared, known = value.shape, facts.shape(value)
    if declared is not None and known is not None and len(declared) == len(known):
        value.shape = declared.copy()
        for axis, (claim, size) in enumerate(zip(declared, known, strict=True)):
            if isinstance(claim, int) and 0 <= claim != size:
                value.shape[axis] = None


def _forget(value: ir.Value, facts: Facts) -> None:
    if is_stale(value.shape, value, facts):
        # onnx refuses a Resize unless it is told how many sizes there are.
        if not any(reader.op_type == "Resize" and index for reader, index in uses(value)):
            value.shape = None
    # onnxruntime holds a branch's outputs to the sizes that it infers from those declared in it.
    if _is_in_body_of("If", value, facts):
        _open_unproven(value, facts)


def _restate(value: ir.Value, facts: Facts) -> None:
    """onnxruntime needs the rank of a Scan body's output, and holds it to each declared size."""
    known = facts.shape(value)
    if known is not None and value.type is not None:
        if value.shape is None or [*map(str, value.shape)] != [*map(str, known)]:
            value.shape = ir.Shape([size if isinstance(size, int) else None for size in known])
