"""Keep only the part of a model that computes some of its values."""

import onnx
import onnx_ir as ir

from nbpasses.engine import surgery
from nbpasses.engine.plan import Options
from nbpasses.engine.rule import opt_in
from nbpasses.errors import OptionError, suggestion
from nbpasses.facts import Facts
from nbpasses.facts.declared import is_stale
from nbpasses.facts.graphs import captured, inner_nodes, operands
from nbpasses.io import Snapshot
from nbpasses.rules.opt_ins.inputs import sizes_of
from nbpasses.rules.opt_ins.spent import spend


def _find(graph: ir.Graph, names: tuple[str, ...]) -> list[ir.Value]:
    made = (value for node in graph for value in node.outputs)
    values = {v.name: v for v in (*graph.inputs, *graph.initializers.values(), *made) if v.name}
    for name in names:
        if name in values:
            continue
        for node in graph:
            if node.name == name and node.outputs:
                output = node.outputs[0].name
                raise OptionError(
                    f"outputs= takes values, and {name!r} is the node that makes {output!r}."
                )
            if any(value.name == name for inner in inner_nodes(node) for value in inner.outputs):
                raise OptionError(f"outputs= cannot reach {name!r}, which is inside a subgraph.")
        raise OptionError(f"outputs= names no value {name!r}{suggestion(name, values)}")
    return [values[name] for name in names]


def _needed(outputs: list[ir.Value]) -> set[ir.Value | ir.Node]:
    found: set[ir.Value | ir.Node] = set()
    pending = list(outputs)
    while pending:
        found.add(value := pending.pop())
        if (node := value.producer()) is not None and node not in found:
            found.add(node)
            pending += (*operands(node), *captured(node))
    return found


def _describe(value: ir.Value, facts: Facts, names: set[object]) -> None:
    """Declare what is proven of a new output. Its own declaration serves for the type and rank."""
    dtype, shape = facts.dtype(value), facts.shape(value)
    if dtype is not None:
        value.type = value.type if value.dtype == dtype else ir.TensorType(dtype)
    if shape is not None and (value.shape is None or is_stale(value.shape, value, facts)):
        sizes = (size if isinstance(size, int) else repr(size) for size in shape)
        value.shape = ir.Shape([s if isinstance(s, int) or s in names else None for s in sizes])


def _is_described(value: ir.Value) -> bool:
    is_tensor = isinstance(value.type, ir.TensorType)
    return value.type is not None and (value.shape is not None or not is_tensor)


def _ask_onnx(values: list[ir.Value], source: Snapshot) -> None:
    """onnx's inference also knows sequences, and believes more of what a file declares."""
    graph = onnx.shape_inference.infer_shapes(source.skeleton).graph
    found = {info.name: info.type for info in graph.value_info}
    for value in values:
        if value.name in found:
            value.type = value.type or ir.serde.deserialize_type_proto_for_type(found[value.name])
            shape = ir.serde.deserialize_type_proto_for_shape(found[value.name])
            value.shape = None if shape is None else ir.Shape([None] * len(shape))
        if not _is_described(value):
            raise OptionError(
                f"An output needs a type and a rank, and those of {value.name!r} cannot be "
                "inferred; declare them in the graph's value_info."
            )


@opt_in(
    example="g (float[3] x, float[3] b) => (float[3] y) { t = Relu(x)  y = Add(t, b) }",
    example_options={"outputs": ["t"]},
)
def select_outputs(source: Snapshot, options: Options) -> tuple[Snapshot, str] | None:
    """With outputs=, these values become the only outputs, and what they do not need goes.

    That includes the inputs that only the rest of the model read.
    """
    if options.outputs is None:
        return None
    names = tuple(dict.fromkeys(options.outputs))
    if not names:
        raise OptionError("outputs= needs at least one name.")
    if names == tuple(output.name for output in source.skeleton.graph.output):
        return None
    if source.skeleton.training_info:
        raise OptionError("outputs= cannot cut a model that holds training information.")
    model = source.to_ir()
    graph, facts = model.graph, Facts(model)
    outputs = _find(graph, names)
    dimensions: set[object] = {size for value in graph.inputs for size in sizes_of(value.shape)}
    new = [value for value in outputs if not value.is_graph_output() and not value.is_graph_input()]
    for value in new:
        _describe(value, facts, dimensions)
    if vague := [value for value in new if not _is_described(value)]:
        _ask_onnx(vague, source)

    needed = _needed(outputs)
    dropped = [value for value in graph.inputs if value not in needed and value.uses()]
    graph.outputs[:] = outputs
    for node in reversed(list(graph)):
        if node not in needed:
            for inner in (node, *inner_nodes(node)):
                surgery.remove(inner)
    gone = set(dropped)
    graph.inputs[:] = [value for value in graph.inputs if value not in gone]
    for name, value in list(graph.initializers.items()):
        if value not in needed and not value.is_graph_input():
            del graph.initializers[name]
    spend(
        model,
        [(v.name, None) for v in dropped if v.name and v.name in (options.input_shapes or ())],
    )
    why = f"outputs= keeps only what computes {', '.join(names)}."
    if unfed := [value.name or "" for value in dropped if value.const_value is None]:
        why += f" The model no longer takes {', '.join(unfed)}."
    return source.with_ir(model), why
