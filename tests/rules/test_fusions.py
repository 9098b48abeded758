"""Formulas that must become one operator, and look-alikes that must not."""

# ruff: noqa: E501 (a case reads best as one row of its table)

import numpy as np
import pytest
from support import assert_equivalent, feeds_for, ops, optimized, outputs_of, parse, reasons

import nbpasses as nbp
from nbpasses.rules.fusions import family

CONSTANTS = {
    "zero": 0,
    "one": 1,
    "two": 2,
    "three": 3,
    "four": 4,
    "six": 6,
    "twenty": 20,
    "half": 0.5,
    "minus_half": -0.5,
    "quarter": 0.25,
    "sixth": 1 / 6,
    "root": 2**0.5,
    "inverse_root": 0.5**0.5,
    "rough_root": 1.4142,
    "cubic": 0.044715,
    "slope": 0.7978845608,
    "eps": 1e-3,
}


def model(body, shape="N, 3, 4", opset=24, inputs="", result=None):
    used = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    constants = [f"float {name} = {{{c!r}}}" for name, c in CONSTANTS.items() if name in used]
    constants += [
        "int64[1] last = {-1}",
        "int64[1] middle = {1}",
        "int64[2] both = {1, 2}",
        "float[4] w = {1, 2, -3, 0.5}",
        "float[4] b = {0.1, 0, -2, 7}",
        "float[3, 1] column = {2, -1, 3}",
        "float[1, 1, 1, 1] deep_one = {1}",
    ]
    return parse(f"""<ir_version: 11, opset_import: ["": {opset}]>
        g (float[{shape}] x {inputs}) => (float[{result or shape}] y)
        <{", ".join(constants)}> {{ {body} }}""")


ERF = "s = Div(x, root) e = Erf(s) "
TANH = "u = Mul(t, slope) h = Tanh(u) g = Add(one, h) a = Mul(x, half) y = Mul(a, g)"
RELU6 = "s = Add(x, three) c = Clip(s, zero, six) "
ACTIVATIONS = [
    ("Gelu", ERF + "g = Add(e, one) p = Mul(x, g) y = Mul(p, half)"),
    ("Gelu", ERF + "g = Add(one, e) p = Mul(half, x) y = Mul(g, p)"),
    ("Gelu", ERF + "g = Add(one, e) p = Div(g, two) y = Mul(x, p)"),
    ("Gelu", ERF + "h = Mul(e, half) g = Add(h, half) y = Mul(x, g)"),
    ("Gelu", "n = Neg(x) s = Mul(n, inverse_root) e = Erf(s) g = Sub(one, e) p = Mul(x, half) y = Mul(p, g)"),
    ("Gelu Mul", ERF + "g = Add(e, one) p = Mul(x, g) y = Mul(p, three)"),
    ("Gelu", "c = Pow(x, three) d = Mul(c, cubic) t = Add(x, d) " + TANH),
    ("Gelu", "c = Mul(cubic, x) d = Mul(x, c) f = Mul(x, d) t = Add(x, f) " + TANH),
    ("Gelu", "c = Mul(x, cubic) d = Mul(c, x) f = Add(d, one) t = Mul(x, f) " + TANH),
    ("HardSwish", RELU6 + "p = Mul(x, c) y = Div(p, six)"),
    ("HardSwish", RELU6 + "p = Mul(c, sixth) y = Mul(p, x)"),
    ("HardSwish", "g = HardSigmoid<alpha = 0.16666667>(x) y = Mul(g, x)"),
    ("HardSigmoid", RELU6 + "y = Div(c, six)"),
    ("HardSigmoid", "m = Mul(x, quarter) s = Add(m, half) y = Clip(s, zero, one)"),
    ("HardSigmoid Mul", "s = Add(x, two) c = Clip(s, zero, six) p = Mul(x, c) y = Div(p, six)"),
    ("Softplus", "e = Exp(x) s = Add(one, e) y = Log(s)"),
    ("Softplus", "s = Softplus(x) c = Greater(x, twenty) y = Where(c, x, s)"),
    ("Mish", "e = Exp(x) s = Add(one, e) l = Log(s) t = Tanh(l) y = Mul(t, x)"),
    ("Swish", "m = Mul(x, three) s = Sigmoid(m) y = Mul(s, x)"),
    ("LeakyRelu", "m = Mul(quarter, x) y = Max(m, x)"),
    ("LeakyRelu", "m = Mul(three, x) c = Less(x, zero) y = Where(c, m, x)"),
    ("LeakyRelu", "m = Mul(three, x) c = LessOrEqual(zero, x) y = Where(c, x, m)"),
    ("Softsign", "a = Abs(x) s = Add(one, a) y = Div(x, s)"),
    ("Div", "r = Div(one, x) y = Mul(r, w)"),
    ("Softmax", "e = Exp(x) s = ReduceSum(e, middle) y = Div(e, s)"),
    ("Softmax", "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)"),
    ("LogSoftmax", "p = Softmax<axis = 1>(x) y = Log(p)"),
    ("LogSoftmax", "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) l = Log(s) y = Sub(d, l)"),
]  # fmt: skip


@pytest.mark.parametrize(("expected", "body"), ACTIVATIONS)
def test_an_activation_is_fused(expected, body):
    assert ops(optimized(model(body)).model) == expected.split()


CENTRE = "m = ReduceMean(x, {0}) d = Sub(x, m) q = Pow(d, two) v = ReduceMean(q, {0}) "
DEVIATION = CENTRE + "p = Add(v, eps) s = Sqrt(p) "
LAST = DEVIATION.format("last")
RMS = "q = Mul(x, x) v = ReduceMean(q, last) p = Add(eps, v) "
NORMS = [
    ("LayerNormalization", LAST + "n = Div(d, s) a = Mul(w, n) y = Add(b, a)"),
    ("LayerNormalization", LAST + "y = Div(d, s)"),
    ("LayerNormalization", LAST + "n = Div(d, s) y = Add(n, b)"),
    ("LayerNormalization", LAST + "a = Mul(w, d) n = Div(a, s) y = Add(n, b)"),
    ("LayerNormalization", LAST + "r = Reciprocal(s) g = Mul(r, w) a = Mul(d, g) y = Add(a, b)"),
    ("LayerNormalization", LAST + "r = Reciprocal(s) g = Mul(r, w) a = Mul(x, g) c = Mul(m, g) e = Sub(b, c) y = Add(a, e)"),
    ("LayerNormalization", LAST + "n = Div(d, s) c = Cast<to = 1>(n) a = Mul(c, w) y = Add(a, b)"),
    ("LayerNormalization", DEVIATION.format("both") + "y = Div(d, s)"),
    ("LayerNormalization Add", LAST + "n = Div(d, s) a = Mul(n, w) y = Add(a, x)"),
    ("LayerNormalization", """t = ReduceSum<keepdims = 0>(x, last) m = Div(t, four)
        q = Mul(x, x) u = ReduceMean<keepdims = 0>(q, last) mm = Mul(m, m) v = Sub(u, mm)
        f = Max(zero, v) k = Unsqueeze(f, last) p = Add(k, eps) s = Sqrt(p)
        mean = Unsqueeze(m, last) d = Sub(x, mean) y = Div(d, s)"""),
    ("Transpose LayerNormalization Transpose", DEVIATION.format("middle") + "n = Div(d, s) y = Mul(n, column)"),
    ("InstanceNormalization", LAST + "n = Div(d, s) a = Mul(n, column) y = Add(a, column)"),
    ("RMSNormalization", RMS + "s = Sqrt(p) r = Div(one, s) n = Mul(x, r) y = Mul(w, n)"),
    ("RMSNormalization", RMS + "r = Pow(p, minus_half) y = Mul(r, x)"),
    ("RMSNormalization Add", RMS + "s = Sqrt(p) n = Div(x, s) a = Mul(n, w) y = Add(a, b)"),
    ("RMSNormalization", "q = Mul(x, x) t = ReduceSum(q, last) v = Mul(t, quarter) p = Add(v, eps) s = Sqrt(p) y = Div(x, s)"),
]  # fmt: skip


@pytest.mark.parametrize(("expected", "body"), NORMS)
def test_a_normalization_is_fused_with_its_epsilon(expected, body):
    original = model(body)
    result = optimized(original, dims={"N": (0, 1, 3)}, tolerance=1e-4).model
    assert ops(result) == expected.split()
    faint = np.random.default_rng(0).normal(0, 0.01, (2, 3, 4)).astype(np.float32)
    assert_equivalent(original, result, [{"x": faint}, {"x": faint * 0}], 1e-4)


def test_a_computed_style_goes_into_an_instance_normalization():
    style = "u = Unsqueeze(style, last) g, beta = Split<axis = 1, num_outputs = 2>(u) "
    body = style + LAST + "gamma = Add(g, one) n = Div(d, s) a = Mul(gamma, n) y = Add(a, beta)"
    result = optimized(model(body, "N, 3, 5", inputs=", float[1, 6] style"), dims={"N": (0, 2)})
    assert ops(result.model) == ["Reshape", "Split", "Add", "InstanceNormalization"]


def test_a_float16_norm_loses_its_casts():
    original = parse("""<ir_version: 11, opset_import: ["": 23]>
        g (float16[N, 4] h, float16[4] w) => (float16[N, 4] y) <int64[1] last = {-1}, float e = {1e-6}> {
            x = Cast<to = 1>(h) q = Mul(x, x) v = ReduceMean(q, last) p = Add(v, e) s = Sqrt(p)
            n = Div(x, s) c = Cast<to = 10>(n) y = Mul(w, c)
        }""")
    result = optimized(original, tolerance=2e-3).model
    assert ops(result) == ["RMSNormalization"]
    loud = {"h": np.full((1, 4), 6e4, np.float16), "w": np.ones(4, np.float16)}
    assert_equivalent(original, result, [loud], 2e-3)


@pytest.mark.parametrize(
    ("expected", "body"),
    [
        ("ReduceL2", "q = Pow(x, two) s = ReduceSum(q, last) y = Sqrt(s)"),
        ("ReduceSumSquare", "q = Mul(x, x) y = ReduceSum(q, last)"),
        ("ReduceL1", "q = Abs(x) y = ReduceSum(q, last)"),
        ("ReduceLogSumExp", "q = Exp(x) s = ReduceSum(q, last) y = Log(s)"),
        ("ReduceMean", "s = ReduceSum(x, last) y = Div(s, four)"),
        ("ReduceSum Div", "s = ReduceSum(x, last) y = Div(s, three)"),
    ],
)
@pytest.mark.parametrize("opset", [13, 18])
def test_a_sum_takes_in_its_neighbours(expected, body, opset):
    report = optimized(model(body, opset=opset, result="N, 3, 1"), dims={"N": (0, 2)})
    assert ops(report.model) == expected.split()


LOOK_ALIKES = [
    ("Gelu", "s = Div(x, rough_root) e = Erf(s) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)"),
    ("Gelu", ERF + "g = Add(e, two) p = Mul(x, g) y = Mul(p, half)"),
    ("Gelu", ERF + "g = Sub(one, e) p = Mul(x, g) y = Mul(p, half)"),
    ("Gelu", ERF + "g = Add(e, one) p = Mul(w, g) y = Mul(p, half)"),
    ("Gelu", "c = Pow(x, two) d = Mul(c, cubic) t = Add(x, d) " + TANH),
    ("HardSwish", "g = HardSigmoid(x) y = Mul(g, x)"),
    ("HardSigmoid", "s = Add(x, three) c = Clip(s, one, six) y = Div(c, six)"),
    ("Softplus", "e = Exp(x) s = Add(two, e) y = Log(s)"),
    ("Mish", "s = Softplus(x) t = Tanh(s) y = Mul(t, w)"),
    ("LeakyRelu", "m = Mul(three, x) y = Max(m, x)"),
    ("LeakyRelu", "m = Mul(half, x) c = Less(x, zero) y = Where(c, x, m)"),
    ("LeakyRelu", "m = Mul(half, x) c = Greater(x, one) y = Where(c, x, m)"),
    ("Softmax", "e = Exp(x) s = ReduceSum(e, both) y = Div(e, s)"),
    ("Normalization", CENTRE.format("last") + "s = Sqrt(v) p = Add(s, eps) y = Div(d, p)"),
    ("Normalization", LAST + "y = Div(x, s)"),
    ("Normalization", LAST + "y = Div(s, d)"),
    ("Normalization", RMS + "s = Sqrt(p) y = Div(q, s)"),
    ("LayerNormalization", "m = ReduceMean(x, middle) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, last) p = Add(v, eps) s = Sqrt(p) y = Div(d, s)"),
    ("Normalization", "q = Mul(x, x) v = ReduceSum(q, last) p = Add(v, eps) s = Sqrt(p) y = Div(x, s)"),
]  # fmt: skip


@pytest.mark.parametrize(("absent", "body"), LOOK_ALIKES)
def test_a_look_alike_is_not_fused(absent, body):
    assert not [name for name in ops(optimized(model(body)).model) if name.endswith(absent)]


def test_a_low_threshold_of_a_softplus_stays():
    body = "s = Softplus(x) c = Greater(x, two) y = Where(c, x, s)"
    assert "Where" in ops(optimized(model(body)).model)


def test_a_mean_that_broadcasts_along_another_axis_is_no_normalization():
    body = """m = ReduceMean<keepdims = 0>(x, last) d = Sub(x, m) q = Mul(d, d)
        v = ReduceMean<keepdims = 0>(q, last) p = Add(v, eps) s = Sqrt(p) y = Div(d, s)"""
    assert "Sqrt" in ops(optimized(model(body, "4, 4")).model)


def test_a_constant_that_raises_the_rank_stays():
    body = ERF + "g = Add(e, deep_one) p = Mul(x, g) y = Mul(p, half)"
    assert "Erf" in ops(optimized(model(body, result="1, N, 3, 4")).model)


def test_an_old_softmax_is_not_used_along_an_inner_axis():
    body = "e = Exp(x) s = ReduceSum<axes = [1]>(e) y = Div(e, s)"
    assert reasons(optimized(model(body, opset=11)), "fuse_softmax") == ["opset-too-old"]


def test_an_old_opset_gets_one_row_with_the_saving():
    body = LAST.replace("ReduceMean", "ReduceMean<axes = [-1]>").replace(", last", "")
    original = model(body + "n = Div(d, s) a = Mul(n, w) y = Add(a, b)", opset=11)
    report = optimized(original)
    assert ops(report.model) == ops(original)
    assert [(row.reason, row.option, row.saves) for row in report.run.kept] == [
        ("opset-too-old", "opset=17", 8)
    ]
    assert ops(optimized(original, opset=17).model) == ["LayerNormalization"]


def test_an_old_opset_still_gets_the_gate_of_a_hard_swish():
    report = optimized(model(RELU6 + "p = Mul(x, c) y = Div(p, six)", opset=12))
    assert ops(report.model) == ["HardSigmoid", "Mul"]
    assert reasons(report) == ["opset-too-old"]


@pytest.mark.parametrize("body", [body for _, body in ACTIVATIONS + NORMS])
def test_a_finite_result_stays_finite(body):
    original = model(body)
    result = optimized(original, runs=False).model
    rows = [[c, -c, c / 3, 0] for c in (1e-30, 90, 1e10, 1e19, 1e25, 3e38)]
    rows += [[c] * 4 for c in (0, 1234.567, -1e15)]
    feed = {"x": np.array(rows, np.float32)[:, None].repeat(3, 1)}
    (before,), (after,) = outputs_of(original, feed), outputs_of(result, feed)
    assert np.isfinite(after[np.isfinite(before)]).all()


@pytest.mark.parametrize("rule", family.rules, ids=lambda rule: rule.name)
def test_onnxruntime_runs_the_fused_operator_in_every_later_opset(rule):
    original = parse(rule.example)
    for opset in range(original.opset_import[0].version, 29):
        original.opset_import[0].version = opset
        feeds = [next(feeds_for(original))]
        assert_equivalent(original, nbp.optimize(original).model, feeds, 2e-3)
