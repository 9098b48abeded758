"""Replace each call of a local function with the function's body."""

import onnx
import onnx_ir as ir

from nbpasses.engine.names import Names
from nbpasses.engine.plan import Options
from nbpasses.engine.rule import opt_in
from nbpasses.errors import OptionError
from nbpasses.facts.graphs import walk
from nbpasses.io import Snapshot
from nbpasses.io.disguises import WORKING_COPY


def _version(node: ir.Node, opset: int) -> int | None:
    known = onnx.defs.has(node.op_type, opset, node.domain)
    return onnx.defs.get_schema(node.op_type, opset, node.domain).since_version if known else None


def _adopt_opsets(function: ir.Function, model: ir.Model) -> None:
    """A function may import another opset than its model, if its operators are the same in both."""
    for domain, own in list(function.opset_imports.items()):
        outer = function.opset_imports[domain] = model.opset_imports.setdefault(domain, own)
        for node in walk(function.graph) if own != outer else ():
            if node.domain == domain and node.op_identifier() not in model.functions:
                if _version(node, own) != _version(node, outer) or _version(node, own) is None:
                    raise OptionError(
                        f"The function {function.name} cannot be inlined: its {node.op_type} is "
                        f"of opset {own}, and the model of opset {outer}."
                    )


def _own_outputs(function: ir.Function, names: Names) -> None:
    """The inliner renames each output, which must therefore be no input and no other output."""
    seen = set(function.inputs)
    for index, value in enumerate(list(function.outputs)):
        if value in seen:
            copy = ir.Value(name=names.fresh(value.name or "output"))
            function.append(ir.Node("", "Identity", [value], outputs=[copy], name=""))
            function.outputs[index] = copy
        seen.add(value)


def _prepare(model: ir.Model) -> None:
    names = Names(model)
    names.remember_existing()
    for function in model.functions.values():
        _adopt_opsets(function, model)
        _own_outputs(function, names)
    for node in walk(model):
        for attr in node.attributes.values():
            if attr.is_ref() and attr.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
                raise OptionError(
                    f"The functions cannot be inlined: a caller sets the graph {attr.name!r} "
                    f"of a {node.op_type}."
                )
        if (callee := model.functions.get(node.op_identifier())) is not None:
            # The body may read an output that the caller leaves out.
            node.resize_outputs(max(len(callee.outputs), len(node.outputs)))
            for value in node.outputs:
                value.name = value.name or names.fresh(f"{node.op_type}_unused")
        else:
            # The inliner would name an output that is left out, and so ask for it.
            while len(node.outputs) > 1 and not node.outputs[-1].name:
                node.resize_outputs(len(node.outputs) - 1)


@opt_in(
    example="""<ir_version: 10, opset_import: ["": 20, "local": 1]>
        g (float[3] x) => (float[3] y) { y = local.Twice(x) }
        <domain: "local", opset_import: ["": 20]>
        Twice (a) => (b) { b = Add(a, a) }""",
    example_options={"inline_functions": True},
)
def inline_functions(source: Snapshot, options: Options) -> tuple[Snapshot, str] | None:
    """With inline_functions=True, each call of a local function becomes the function's body."""
    if not options.inline_functions or not source.skeleton.functions:
        return None
    if source.skeleton.training_info:
        raise OptionError("inline_functions= cannot reach the calls in a model's training graphs.")
    from onnx_ir.passes.common import InlinePass  # slow to import

    model = source.to_ir()
    count, domains = len(model.functions), {domain for domain, *_ in model.functions}
    _prepare(model)
    try:
        InlinePass()(model)
    except (ValueError, ir.passes.InvariantError, ir.passes.PassError) as error:
        raise OptionError(f"The functions cannot be inlined: {error.__cause__ or error}.") from None
    model.functions.clear()
    for domain in domains - {"", *(node.domain for node in walk(model))}:
        model.opset_imports.pop(domain, None)
    del model.meta[WORKING_COPY]  # so that names that now clash between scopes are told apart
    what = "its function" if count == 1 else f"its {count:,} functions"
    return source.with_ir(model), f"inline_functions= leaves the model without {what}."
