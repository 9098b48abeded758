"""Judge a result against its original, without any of the product's code."""

import itertools

import numpy as np
import onnx
import onnxruntime as ort


def ops(model):
    """The operator of every node but the Constants, over all scopes and functions."""

    def walk(body):
        for node in body.node:
            yield node.op_type
            for attribute in node.attribute:
                for graph in (attribute.g, *attribute.graphs):
                    yield from walk(graph)

    return [op for body in (model.graph, *model.functions) for op in walk(body) if op != "Constant"]


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def outputs_of(model, feed):
    return session(model).run(None, feed)


def interface(model):
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [i for i in model.graph.input if model.ir_version >= 4 or i.name not in stored]
    outputs = [
        (o.name, o.type.WhichOneof("value"), o.type.tensor_type.elem_type)
        for o in model.graph.output
    ]
    return [(i.name, i.type, i.name in stored) for i in inputs], outputs


def feeds_for(model, dims=None, given=None):
    """Random feeds for each choice of `dims` sizes and each row of `given` values.

    A named dimension that `dims` leaves out is tried at 1 and 3. Odd draws override defaults.
    """
    rng, given = np.random.default_rng(0), given or {}
    tensors = {
        value.name: (
            value.type.optional_type.elem_type
            if value.type.HasField("optional_type")
            else value.type
        ).tensor_type
        for value in model.graph.input
    }
    named = {d.dim_param: (1, 3) for t in tensors.values() for d in t.shape.dim if d.dim_param}
    sizes = named | (dims or {})
    defaults = {tensor.name for tensor in model.graph.initializer}
    rows = range(max(map(len, given.values()), default=1))
    for choice, row, draw in itertools.product(itertools.product(*sizes.values()), rows, range(4)):
        size_of, feed, flags = dict(zip(sizes, choice, strict=True)), {}, itertools.count()
        for name, tensor in tensors.items():
            if name in defaults and (draw % 2 == 0 or model.ir_version < 4):
                continue
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            shape = [size_of.get(d.dim_param, d.dim_value) for d in tensor.shape.dim]
            if name in given:
                data = given[name][row % len(given[name])]
            elif dtype.kind == "b":
                data = np.full(shape, draw >> next(flags) & 1)
            elif dtype.kind in "iu":
                data = rng.integers(-9 * (dtype.kind == "i"), 10, shape)
            else:
                data = rng.normal(0, 2, shape)
            feed[name] = np.array(data, dtype)
        yield feed


def assert_same_output(expected, actual, tolerance):
    """With tolerance 0 the bits agree, NaNs apart; else the error is a share of the peak."""
    if isinstance(expected, list):
        assert len(expected) == len(actual)
        for pair in zip(expected, actual, strict=True):
            assert_same_output(*pair, tolerance)
    elif not isinstance(expected, np.ndarray):
        assert expected == actual
    elif expected.dtype.kind != "f" or not tolerance:
        np.testing.assert_array_equal(actual, expected, strict=True)
        if expected.dtype.kind == "f":
            zeros = expected == 0
            assert np.array_equal(np.signbit(expected[zeros]), np.signbit(actual[zeros]))
    else:
        peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, 0, tolerance * float(peak), strict=True)


def assert_equivalent(original, result, feeds=None, tolerance=0.0):
    """The result is valid, has the same interface, and agrees wherever the original runs."""
    onnx.checker.check_model(result)
    assert interface(result) == interface(original)
    before, after, compared = session(original), session(result), 0
    for feed in feeds or feeds_for(original):
        try:
            expected = before.run(None, feed)
        except Exception:
            continue
        assert_same_output(expected, after.run(None, feed), tolerance)
        compared += 1
    assert compared, "the original ran on none of the feeds"
