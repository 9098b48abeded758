"""Run models in onnxruntime, with its optimizations off."""

import contextlib
import types

import onnx
import onnxruntime as ort

from properties.walking import bodies_of, copy_of, nodes_of

# A worker shares this with its parent, which must know whom to blame for a crash or a hang.
on_original = types.SimpleNamespace(value=False)

_PASS_THROUGH = ("pnnx", "ai.onnx.converters.tensorflow")

ort.set_default_logger_severity(4)
_OPTIONS = ort.SessionOptions()
_OPTIONS.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.add_session_config_entry("session.disable_prepacking", "1")
_OPTIONS.intra_op_num_threads, _OPTIONS.log_severity_level = 1, 4
# onnxruntime shares buffers by the declared shapes, so with stale ones it fails by luck.
_OPTIONS.enable_mem_reuse = _OPTIONS.enable_mem_pattern = _OPTIONS.enable_cpu_mem_arena = False


@contextlib.contextmanager
def blaming_the_original():
    on_original.value = True
    try:
        yield
    finally:
        on_original.value = False


def standard(model):
    """The model as onnx and onnxruntime get it. Both sides of a comparison go through this."""
    if not any(n.domain in _PASS_THROUGH or n.op_type == "MaxPool" for n in nodes_of(model)):
        return model
    model = copy_of(model)
    for body in bodies_of(model)[::-1]:
        nodes = [copy_of(part) for node in body.node for part in _standard_nodes(node)]
        del body.node[:]
        body.node.extend(nodes)
    return model


def _standard_nodes(node):
    if node.domain in _PASS_THROUGH:
        pairs = zip(node.input, node.output, strict=True)
        return [onnx.helper.make_node("Identity", [source], [result]) for source, result in pairs]
    if node.op_type == "MaxPool" and len(node.output) == 1:
        # onnxruntime has two kernels. The one without indices turns NaN and -inf into -3.4e38.
        node.output.append(f"{node.output[0]} indices")
    return [node]


def session(model):
    return ort.InferenceSession(
        standard(model).SerializeToString(), _OPTIONS, ["CPUExecutionProvider"], enable_fallback=0
    )


def outputs_by_feed(model, feeds):
    """The outputs by name, for each feed on which the model runs: a list of (feed, outputs)."""
    found, names = [], [output.name for output in model.graph.output]
    with blaming_the_original(), contextlib.suppress(Exception):
        loaded = session(model)
        for feed in feeds:
            with contextlib.suppress(Exception):
                found.append((feed, dict(zip(names, loaded.run(names, feed), strict=True))))
    return found


def with_all_outputs(model, names):
    model = copy_of(model)
    shown = {output.name for output in model.graph.output}
    for name in names:
        if name not in shown:
            model.graph.output.add(name=name)
    return model


def varies(model, feed, name):
    """Whether an output changes from run to run, by a random operator or unwritten memory."""
    outputs = [found[name] for _, found in outputs_by_feed(model, [feed] * 12)]
    return len({(each.shape, str(each.tolist())) for each in outputs}) > 1
