"""Cut a failing graph down, for as long as it fails in the same way."""

import contextlib

import numpy as np
import onnx

from properties import runtime
from properties.generate import generate
from properties.promises import Fault, Original, Trial, optimize
from properties.trials import attempt
from properties.walking import bodies_of, copy_of, graphs_of, nodes_of


def shrink(outcome):
    """Ever smaller descriptions of a fault, so that a crash on the way loses little."""
    _, model, feeds = generate(outcome.seed)

    def fault_of(model, feeds):
        original = Original(model, feeds)
        try:
            if original.runs:
                attempt(original, outcome.trial)
        except Fault as fault:
            return fault if fault.kind == outcome.fault else None
        except Exception:
            return None

    smaller = True
    while smaller:
        smaller = False
        for candidate in _candidates(model, feeds):
            if fault := fault_of(*candidate):
                (model, feeds), smaller = candidate, True
                yield _describe(model, fault, outcome.trial)
                break


def _describe(model, fault, trial):
    text = f"{fault.detail[:900]}\n{onnx.printer.to_text(model)}"
    if isinstance(trial, Trial):
        with contextlib.suppress(Fault):
            run, result = optimize(model, trial)
            rules = ", ".join(change.rule for change in run.changes)
            text += f"\nbecomes, by {rules}:\n{onnx.printer.to_text(result.graph)}"
    return text


def _candidates(model, feeds):
    edits = [_prune, *_output_edits(model), *_node_edits(model, feeds), _forget_shapes]
    for edit in edits:
        copy, fed = copy_of(model), [dict(feed) for feed in feeds]
        edit(copy, fed)
        for candidate in (_prune(copy_of(copy), [dict(feed) for feed in fed]), (copy, fed)):
            if _weight(candidate[0]) < _weight(model):
                yield candidate
    if len(feeds) > 1:
        yield from ((model, [feed]) for feed in feeds)


def _weight(model):
    return len(nodes_of(model)), len(model.graph.output), model.ByteSize()


def _keep(field, wanted):
    for index in reversed(range(len(field))):
        if not wanted(field[index]):
            del field[index]


def _prune(model, feeds):
    size = None
    while size != (size := model.ByteSize()):
        read = {name for node in nodes_of(model) for name in (*node.input, node.op_type)}
        read |= {getattr(out, "name", out) for body in bodies_of(model) for out in body.output}
        for body in bodies_of(model)[::-1]:
            _keep(body.node, lambda node, read=read: not read.isdisjoint(node.output))
        lists = [part for g in graphs_of(model) for part in (g.initializer, g.value_info)]
        for field in (*lists, model.graph.input, model.functions):
            _keep(field, lambda part, read=read: part.name in read)
    for node in nodes_of(model):
        node.ClearField("name")
    inputs = {value.name for value in model.graph.input}
    return model, [{name: feed[name] for name in feed if name in inputs} for feed in feeds]


def _forget_shapes(model, feeds):
    for graph in graphs_of(model):
        del graph.value_info[:]


def _output_edits(model):
    names = [output.name for output in model.graph.output]
    for name in names if len(names) > 1 else ():
        yield lambda model, _, name=name: _keep(model.graph.output, lambda o: o.name == name)
    for name in names if len(names) > 2 else ():
        yield lambda model, _, name=name: _keep(model.graph.output, lambda o: o.name != name)


def _node_edits(model, feeds):
    """End the graph at a value, start it at one, or skip a node."""
    made = [name for node in model.graph.node for name in node.output if name]
    typed = onnx.shape_inference.infer_shapes(runtime.standard(model)).graph.value_info
    odd = {v.name for v in typed if v.type.tensor_type.elem_type not in range(1, 14)}
    made = [name for name in made if name not in odd]
    runs = runtime.outputs_by_feed(runtime.with_all_outputs(model, made), feeds)

    def declared(name):
        arrays = [outputs[name] for _, outputs in runs]
        shape = [
            sizes[0] if len({*sizes}) == 1 else "N" + "_".join(map(str, sizes))
            for sizes in zip(*map(np.shape, arrays), strict=False)
        ]
        dtype = onnx.helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        return onnx.helper.make_tensor_value_info(name, dtype, shape)

    def end_at(model, _, name):
        del model.graph.output[:]
        model.graph.output.append(declared(name))

    def start_at(model, fed, name):
        for node in model.graph.node:
            node.output[:] = [each + "_" * (each == name) for each in node.output]
        model.graph.input.append(declared(name))
        fed[:] = [feed | {name: outputs[name]} for feed, outputs in runs]

    def skip(model, _, index):
        skipped = nodes_of(model)[index]
        for node in nodes_of(model):
            node.input[:] = [skipped.input[0] if n in skipped.output else n for n in node.input]

    for edit, names in ((end_at, made), (start_at, made[::-1])) if runs else ():
        yield from (lambda m, f, edit=edit, name=name: edit(m, f, name) for name in names)
    for index, node in enumerate(nodes_of(model)):
        if node.input:
            yield lambda m, f, index=index: skip(m, f, index)
