"""Operators that do nothing go, and those that only seem to stay."""

import numpy as np
import onnx
import pytest
from support import fired, ops, optimized, parse, reasons
from support.cases import case

import nbpasses as nbp

EDGES = {"x": [[[-0.0, 0.0, np.nan], [np.inf, -np.inf, -1.5]]]}
X = "float[2,3] x"


def run(inputs, body, opset=20, **options):
    kind = inputs.split("[")[0]
    model = case(inputs, body, opset, f"{kind} y")
    given = EDGES if inputs.startswith(X) else None
    return optimized(model, given=given, only="eliminate_noops", **options)


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (X, "Mul([1.0, 1.0, 1.0], x)", 20),
        (X, "Div(x, 1.0)", 7),
        (X, "Add(x, -0.0)", 20),
        (X, "Sub(x, 0.0)", 20),
        (X, "Pow(x, 1)", 20),
        (X, "Max(x, -inf)", 20),
        (X, "Min(inf, x)", 20),
        (X, "PRelu(x, 1.0)", 20),
        (X, "Clip(x, -inf, inf)", 20),
        (X, "Flatten(x)", 20),
        (X, "Gather(x, [0, -1])", 20),
        (X, "Slice(x, [-9, 0], [2, 7])", 20),
        (X, "Pad<pads = [0, 0, 0, 0]>(x)", 9),
        (X, "Dropout(x, 0.0, bool:1)", 20),
        (X, "Resize(x, , , [2, 3])", 20),
        (X, "Resize(x, [1.0, 1.0])", 10),
        (X, "ReduceMean<noop_with_empty_axes = 1>(x)", 20),
        ("int32[3] x", "Clip(x)", 20),
        ("int32[3] x", "Max(x, int32:-2147483648)", 20),
        ("int32[3] x", "BitwiseAnd(x, int32:-1)", 20),
        ("int64[N,1] x", "ReduceSum(x, [1])", 20),
        ("bool[N] x", "And(bool:1, x)", 20),
        ("bool[N] x", "Or(x, bool:[0])", 20),
        ("float[N,1] x", "ReduceMax<axes = [-1]>(x)", 13),
        ("float[1,N,1] x", "Transpose(x)", 20),
        ("float[N,1] x", "Slice(x, [-1], [-9], [1], [-1])", 20),
        ("float[N,M] x", "Reshape(x, s)", 20),
        ("float[N,M] x", "Expand(x, s)", 20),
        ("float[N,M] x", "Slice(x, [0, 0], s)", 20),
    ],
)
def test_a_noop_goes(inputs, body, opset):
    measure = "s = Shape(x)" if "s)" in body else ""
    last = "Not" if inputs.startswith("bool") else "Neg"
    report = run(inputs, f"{measure} t = {body} y = {last}(t)", opset)
    assert ops(report.model) == [last]
    assert {change.safety for change in report.run.changes} == {nbp.EXACT}


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        (X, "y = Add(x, 0.0)", "signed-zero"),
        (X, "y = Sub(x, -0.0)", "signed-zero"),
        (X, "t = Add(x, 0.0) u = Relu(t) y = Div(1.0, u)", "signed-zero"),
        (X, "t = Add(x, 0.0) y = Pow(t, -1.0)", "signed-zero"),
        (X, "t = Add(x, 0.0) y = Add(t, [1.0, -0.0, 2.0])", "signed-zero"),
        (X, "y = Clip(x)", "clips-infinity"),
        (X, "y = Max(x, -3.4028235e38)", None),
        (X, "y = Mul(x, [1.0, 2.0, 1.0])", None),
        (X, "y = Gather(x, [1, 0])", None),
        (X, "y = Slice(x, [-1], [-9], [1], [-1])", None),
        (X, "y = Pad(x, [1, 0, -1, 0])", None),
        (X, "y = ReduceL1<noop_with_empty_axes = 1>(x)", None),
        (X, 'y = Resize<mode = "linear">(x, , [1.2, 1.2])', None),
        ("float[N] x", "y = Mul(x, [1.0, 1.0, 1.0])", "broadcasts"),
        ("float[N] x", "y = Expand(x, [3])", None),
        ("float[N] x", "y = Slice(x, [0], [END], [0], [2])", None),
        ("float[1,3] x", "y = ReduceMax<keepdims = 0>(x, [0])", None),
        ("float[1,1,4] x", "y = MaxPool<kernel_shape = [1], strides = [2]>(x)", None),
        ("int64[3] x", "y = Pow(x, 1)", "wide-integer"),
    ],
)
def test_a_lookalike_stays(inputs, body, reason):
    report = run(inputs, body)
    assert fired(report) == []
    assert reasons(report) == ([reason] if reason else [])


@pytest.mark.parametrize(
    "body",
    [
        "t = Add(x, 0.0) y = Softmax(t)",
        "t = Add(x, 0.0) u = Transpose(t) v = Mul(u, u) y = Add(v, 2.0)",
        "t = Abs(x) u = Add(t, 0.0) y = Reciprocal(u)",
    ],
)
def test_adding_zero_goes_where_the_sign_cannot_be_seen(body):
    assert fired(run(X, body)) == ["remove_neutral_operand"]


def test_a_whole_slice_needs_no_rank():
    body = "s = Compress([3, 2], m) r = Reshape(x, s) t = Slice(r, [0], [END], [-1]) y = Neg(t)"
    model = case(f"{X}, bool[2] m", body)
    assert fired(optimized(model, given={"m": [[1, 1]]})) == ["remove_whole_slice"]


def test_of_two_added_zeros_one_must_stay():
    assert ops(run(X, "t = Add(x, 0.0) y = Add(t, 0.0)").model) == ["Add"]


def test_an_overridable_one_names_the_option():
    text = "g (float[3] x, float k) => (float[3] y) <float k = {1.0}> { y = Mul(x, k) }"
    (row,) = optimized(text, only="eliminate_noops").run.kept
    assert (row.reason, row.option) == ("overridable", "freeze_initializers=True")


def test_a_call_stays_for_the_output_that_it_computes():
    report = optimized(
        """<ir_version: 10, opset_import: ["": 20, "local": 1]>
        g (float[3] a, float[3] b) => (float[3] y) { p, q = local.F(a, b)  y = Sub(p, q) }
        <domain: "local", opset_import: ["": 20]>
        F (u, v) => (r, s) { t = Identity(v)  r = Identity(t)  s = Neg(u) }""",
        only="eliminate_noops",
    )
    assert list(report.model.graph.node[-1].input) == ["b", "q"]


@pytest.mark.parametrize(("text", "left"), [("@0", 1), ("neg(@0)", 2)])
def test_an_expression_as_pnnx_writes_it(text, left):
    model = parse(f'g (float[3] x) => (float[3] y) {{ t = E<expr = "{text}">(x)  y = Relu(t) }}')
    model.graph.node[0].op_type = "pnnx.Expression"
    assert len(ops(optimized(model, runs=False).model)) == left


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("layer", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize(("start", "weight"), [(0.0, 1), (0.5, 1), (0.0, np.nan)])
def test_only_a_state_of_zeros_is_left_out(layer, gates, direction, start, weight):
    ways, states = 1 + (direction == "bidirectional"), ", s" * (1 + (layer == "LSTM"))
    text = f"""g (float[3,2,2] x, int32[2] lengths)
        => (float[3,{ways},2,2] y, float[{ways},2,2] h) <int64[3] size = {{{ways}, 2, 2}}> {{
        s = ConstantOfShape<value = float[1] {{{start}}}>(size)
        y, h = {layer}<hidden_size = 2, direction = "{direction}">
            (x, v, w, "", lengths{states}) }}"""
    model = parse(text)
    weights = np.linspace(-1, weight, ways * gates * 4, dtype=np.float32).reshape(ways, -1, 2)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones_like(weights), "v"))
    report = optimized(model, given={"lengths": [[3, 3], [1, 2], [0, 3]]})
    goes = start == 0 and (layer != "RNN" or weight == 1)
    assert (len(report.model.graph.node[-1].input) == 5) == goes
