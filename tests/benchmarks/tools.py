"""Each optimizer as a function from one file to another. The peers have their default settings."""

import functools

import onnx

from benchmarks.measure import best_time, peak_mib

WARM_UP = """<ir_version: 9, opset_import: ["": 18]> g (float[N,2] x) => (float[N,2] y) {
    c = Constant<value_floats = [1.0, 2.0]>()  d = Neg(c)  e = Add(x, d)  y = Identity(e) }"""


def ours(source, target, **options):
    import nbpasses

    nbpasses.optimize(source, **options).save(target)


def onnxsim(source, target):
    from onnxsim import simplify

    onnx.save(simplify(source)[0], target)


def onnxslim(source, target):
    from onnxslim import slim

    slim(source, target)


def onnxscript(source, target):
    import onnx_ir
    from onnxscript.optimizer import optimize

    onnx_ir.save(optimize(onnx_ir.load(source)), target)


def onnxoptimizer(source, target):
    from onnxoptimizer import optimize

    onnx.save(optimize(onnx.load(source)), target)


def ort_basic(source, target):
    """onnxruntime's offline mode, at the level that is meant to stay portable."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = target
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


PEERS = {tool.__name__: tool for tool in (onnxsim, onnxslim, onnxscript, onnxoptimizer, ort_basic)}
TOOLS = {
    "nbpasses": ours,
    "exact=True": functools.partial(ours, exact=True),
    "opset=23": functools.partial(ours, opset=23),
    **PEERS,
}


def cost(tool, source, target):
    """Seconds and peak memory, after one tiny model has warmed the tool, as in a second cell."""
    onnx.save(onnx.parser.parse_model(WARM_UP), f"{target}.tiny.onnx")
    TOOLS[tool](f"{target}.tiny.onnx", target)
    first, peak = best_time(lambda: TOOLS[tool](source, target), 1), peak_mib()
    return min(
        first, best_time(lambda: TOOLS[tool](source, target), 2) if first < 5 else first
    ), peak
