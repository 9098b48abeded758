"""The declared shapes of a changed model, which a back end would believe."""

import onnx_ir as ir

from nbpasses.facts import Facts
from nbpasses.facts.declared import corrected, is_stale
from nbpasses.facts.graphs import uses


def forget_stale_shapes(facts: Facts) -> None:
    """Edits may have given a value with a stale shape new readers, or a stricter producer."""
    for node in facts.layout.nodes:
        owner = None if node.graph is None else facts.layout.owner.get(node.graph)
        for value in node.outputs:
            if value.is_graph_output() and node.graph is facts.model.graph:
                # The interface stays as it is, unless nodes would be held to a false size in it.
                if value.shape is not None and uses(value) and is_stale(value.shape, value, facts):
                    value.shape = corrected(value.shape, value, facts)
            elif owner is not None and owner.op_type == "Scan" and value.is_graph_output():
                _restate(value, facts)
            elif is_stale(value.shape, value, facts):
                # onnx refuses a Resize unless it is told how many sizes there are.
                if not any(reader.op_type == "Resize" and index for reader, index in uses(value)):
                    value.shape = None


def _restate(value: ir.Value, facts: Facts) -> None:
    """onnxruntime needs the rank of a Scan body's output, and holds it to each declared size."""
    known = facts.shape(value)
    if known is not None and value.type is not None:
        if value.shape is None or [*map(str, value.shape)] != [*map(str, known)]:
            value.shape = ir.Shape([size if isinstance(size, int) else None for size in known])
