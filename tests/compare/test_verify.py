"""Verdicts on pairs of models: no false alarm, and no fault missed."""

import sys

import numpy as np
import onnx
import pytest

from nbpasses.compare.verify import verify
from nbpasses.errors import OptionError
from nbpasses.io import load
from nbpasses.views.verification import Verification

RNG = np.random.default_rng(0)


def model(body, signature="(float[N, 8] x) => (float[N, 8] y)", opset=20, **weights):
    text = f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 3]> g {signature} {{{body}}}'
    proto = onnx.parser.parse_model(text)
    for name, value in weights.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == float else array
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def check(a, b, **keywords):
    return Verification(verify(load(a), load(b), **keywords))


def layer_norm(epsilon, before="h = Identity(x)", **keywords):
    guard = "w = Add(v, e) s = Sqrt(w)" if epsilon else "s = Sqrt(v)"
    body = f"""{before} m = ReduceMean(h, last) d = Sub(h, m) q = Mul(d, d)
        v = ReduceMean(q, last) {guard} y = Div(d, s)"""
    return model(body, last=[-1], e=epsilon, **keywords)


def fused_norm(epsilon):
    return model(f"y = LayerNormalization<epsilon={epsilon:e}>(x, g)", g=np.ones(8))


def test_a_model_is_identical_to_itself():
    result = check(layer_norm(1e-5), layer_norm(1e-5))
    assert (result.status, result.ok, bool(result), result.culprit) == ("identical", 1, 1, None)
    assert list(result.table) == ["inputs", "output", "status", "max_abs", "max_rel", "note"]
    assert list(result.table.inputs) == list(result.inputs)
    assert len({feed["x"].shape for feed in result.inputs.values()}) >= 3


@pytest.mark.parametrize("epsilon", [1e-5, 1e-12])
def test_a_fused_layer_norm_is_close(epsilon):
    assert check(layer_norm(epsilon), fused_norm(epsilon)).status == "close"


@pytest.mark.parametrize("wrong", [layer_norm(0.0), fused_norm(0), fused_norm(1e-5)])
def test_another_epsilon_is_different(wrong):
    assert check(layer_norm(1e-12), wrong).status == "different"


def test_an_epsilon_that_is_still_added_but_no_longer_read_counts_as_deleted():
    rest = {
        "before": "h = Gather(table, ids)",
        "signature": "(int64[N] ids) => (float[N, 8] y)",
        "table": RNG.normal(size=(50, 8)),
    }
    right, wrong = layer_norm(1e-12, **rest), layer_norm(1e-12, **rest)
    next(node for node in wrong.graph.node if node.op_type == "Sqrt").input[0] = "v"
    assert check(right, wrong).status == "different"


def test_a_deleted_epsilon_shows_behind_an_embedding():
    rest = {
        "before": "h = Gather(table, ids)",
        "signature": "(int64[N] ids) => (float[N, 8] y)",
        "table": RNG.normal(size=(50, 8)),
    }
    result = check(layer_norm(1e-12, **rest), layer_norm(0.0, **rest))
    assert set(result.table.status) == {"identical"}
    assert (result.status, result.culprit.value) == ("different", "s")


def test_a_folded_batch_norm_is_close_and_a_wrong_fold_is_not():
    w, (scale, bias, mean) = RNG.normal(size=(4, 3, 3, 3)), RNG.normal(size=(3, 4))
    signature = "(float[N, 3, H, W] x) => (float[N, 4, A, B] y)"
    body = "c = Conv(x, w) n = BatchNormalization(c, s, b, m, v) y = Relu(n)"
    original = model(body, signature, w=w, s=scale, b=bias, m=mean, v=np.full(4, 0.01))

    def folded(epsilon):
        factor = scale / np.sqrt(0.01 + epsilon)
        weights = {"w": w * factor[:, None, None, None], "b": bias - mean * factor}
        return model("c = Conv(x, w, b) y = Relu(c)", signature, **weights)

    assert check(original, folded(1e-5)).status == "close"
    assert check(original, folded(0)).status == "different"


def test_one_changed_weight_is_located():
    first, second = RNG.normal(size=(2, 8, 8))
    body = "a = MatMul(x, u) b = Tanh(a) c = MatMul(b, w) y = Tanh(c)"
    changed = second.copy()
    changed[3, 4] += 1e-3
    result = check(model(body, u=first, w=second), model(body, u=first, w=changed))
    assert (result.status, result.culprit.value, result.culprit.op) == ("different", "c", "MatMul")
    assert (result.culprit.id, result.culprit.reject) == (None, None)


def test_a_changed_row_that_no_input_reads_is_found():
    table = RNG.normal(size=(20_000, 8))
    changed = table.copy()
    changed[12_345, 2] += 0.5
    parts = "y = Gather(t, ids)", "(int64[N] ids) => (float[N, 8] y)"
    result = check(model(*parts, t=table), model(*parts, t=changed))
    assert result.status == "different"
    assert "[12345, 2]" in repr(result)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_frozen_batch_is_different(size):
    original = model("y = Relu(x)")
    declared = model("y = Relu(x)", f"(float[{size}, 8] x) => (float[{size}, 8] y)")
    baked = model("r = Relu(x) y = Reshape(r, s)", s=[size, 8])
    assert check(original, declared).status == check(original, baked).status == "different"
    assert check(original, declared, dims={"N": size}).ok


@pytest.mark.parametrize(
    ("extra", "condition"),
    [
        (", bool c", ""),
        (", int64 rate", "k = Constant<value_int=16000>() c = Equal(rate, k)"),
        ("", "k = Constant<value_float=1e6>() t = ReduceSum<keepdims=0>(x) c = Greater(t, k)"),
        ("", "k = Constant<value_float=42.5>() t = ReduceSum<keepdims=0>(x) c = Equal(t, k)"),
        ("", "k = Constant<value_int=100>() t = Shape<end=1>(x) c = Greater(t, k)"),
    ],
)
def test_a_fault_in_either_branch_is_found(extra, condition):
    def branching(then, otherwise):
        body = f"""{condition} y = If(c) <
            then_branch = a () => (float[N, 8] p) {{ i = Neg(x) p = {then}(i) }},
            else_branch = b () => (float[N, 8] q) {{ i = Abs(x) q = {otherwise}(i) }}>"""
        return model(body, f"(float[N, 8] x{extra}) => (float[N, 8] y)")

    original = branching("Sin", "Cos")
    assert check(original, branching("Sin", "Cos")).status == "identical"
    assert check(original, branching("Cos", "Cos")).status == "different"
    assert check(original, branching("Sin", "Sin")).status == "different"


def test_a_saturated_output_does_not_hide_a_fault():
    body = "t = Tanh(x) a = Mul(t, k) b = Sub(a, far) y = Sigmoid(b)"
    result = check(model(body, k=2.0, far=200.0), model(body, k=3.0, far=200.0))
    assert set(result.table.status) == {"identical"}
    assert (result.status, result.culprit.value) == ("different", "a")


def test_an_output_that_shows_nothing_is_unverified():
    original = model("t = Tanh(x) b = Sub(t, far) y = Relu(b)", far=200.0)
    result = check(original, model("y = Sub(x, x)"))
    assert (result.status, result.ok) == ("unverified", False)


def test_a_huge_mask_does_not_hide_a_fault():
    mask = np.array([0, 0, 0, -3e38, -3e38, -3e38, -3e38, -3e38])
    body = "a = Add(x, m) y = Softmax(a)"
    wrong = model("s = Mul(x, k) a = Add(s, m) y = Softmax(a)", m=mask, k=1.001)
    assert check(model(body, m=mask), wrong).status == "different"


def test_amplified_rounding_is_close_and_a_fault_behind_it_is_not():
    def chaotic(start, gain):
        body = f"{start} c = Mul(b, big) s = Sin(c) y = Mul(s, gain)"
        return model(body, p=1.1, q=1.3, pq=1.1 * 1.3, big=1e7, gain=gain)

    original = chaotic("a = Mul(x, p) b = Mul(a, q)", 2.0)
    result = check(original, chaotic("b = Mul(x, pq)", 2.0))
    assert result.status == "close"
    assert "amplified" in set(result.table.status)
    assert check(original, chaotic("b = Mul(x, pq)", 2.001)).culprit.value == "y"


def test_constants_that_cancel_are_no_rounding():
    original = model("a = Add(x, k) y = Sub(a, k)", k=1e8)
    assert check(original, model("y = Identity(x)")).status == "different"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a = Mul(x, k) b = Relu(a) y = Neg(b)", "a = Relu(x) b = Neg(a) y = Mul(b, k)"),
        (
            "s = Sin(x) a = Transpose(s) b = Relu(a) c = Transpose(b) y = Cos(c)",
            "s = Sin(x) b = Relu(s) y = Cos(b)",
        ),
        (
            "s = Sin(x) a = Add(s, k) b = Neg(a) y = Softmax(b)",
            "s = Sin(x) b = Neg(s) y = Softmax(b)",
        ),
    ],
)
def test_intermediates_may_differ_where_the_difference_vanishes(first, second):
    assert check(model(first, k=3.0), model(second, k=3.0)).ok


def test_random_draws_are_repeated_but_not_confused():
    two = "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)"
    renamed = "i = Identity(x) u = RandomNormalLike(i) v = RandomNormalLike(x) y = Sub(u, v)"
    assert check(model(two), model(renamed)).status == "identical"
    assert check(model(two), model("a = RandomNormalLike(x) y = Sub(a, a)")).status == "different"


def test_a_default_that_was_folded_in_is_different():
    signature = "(float[N, 8] x, float k) => (float[N, 8] y)"
    original = model("y = Mul(x, k)", signature, k=2.0)
    assert check(original, model("y = Mul(x, c)", signature, k=2.0, c=2.0)).status == "different"


def test_another_interface_is_different():
    result = check(model("y = Relu(x)"), model("z = Relu(x)", "(float[N, 8] x) => (float[N, 8] z)"))
    assert repr(result) == "different: the second model lacks the output 'y'"


def test_a_tolerance_replaces_the_default_judgement():
    a, b = model("y = Mul(x, k)", k=1.0), model("y = Mul(x, k)", k=1.001)
    feed = {"x": np.ones((2, 8))}
    assert check(a, b).status == check(a, b, rtol=1e-4).status == "different"
    assert check(a, b, rtol=1e-2).status == check(a, b, inputs=feed, atol=1e-2).status == "close"
    assert check(a, b, inputs=feed).table.max_abs.tolist() == [pytest.approx(1e-3, rel=1e-3)]


def test_what_cannot_run_is_unverified_with_the_cause(monkeypatch):
    no_kernel = model("y = Atan(x)", "(double[2] x) => (double[2] y)")
    assert repr(check(no_kernel, no_kernel)).startswith("unverified: onnxruntime cannot load")
    plain = model("y = Relu(x)")
    result = check(plain, plain, inputs={"x": np.ones((2, 3))})
    assert repr(result).startswith("unverified: the first model fails on the given inputs")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in repr(check(plain, plain))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rtoll": 1}, "did you mean 'rtol'"),
        ({"atol": -1}, "not negative"),
        ({"inputs": [1]}, "takes a dict"),
        ({"inputs": {"xx": [1]}}, "no input 'xx'"),
        ({"inputs": {"x": "text"}}, "takes an array of float32"),
        ({"dims": {"M": 2}}, "no dynamic dimension"),
        ({"dims": {"x": (2, 9)}}, "has the shape"),
        ({"providers": "CPUProvider"}, "no provider"),
        ({"custom_ops": "missing.so"}, "no operator library"),
    ],
)
def test_bad_keywords_get_a_sentence(keywords, message):
    with pytest.raises(OptionError, match=message):
        check(model("y = Relu(x)"), model("y = Relu(x)"), **keywords)


def test_a_crash_of_onnxruntime_is_survived():
    signature = "(float[1, 64, 1] x, int64 step) => (float[1, ?, ?, 2] y)"
    proto = model("y = STFT(x, step, , length)", signature, length=16)
    feed = {"x": np.ones((1, 64, 1)), "step": 0}
    assert check(proto, proto, inputs=feed).status == "unverified"
    assert check(proto, proto).status == "identical"


def test_a_provider_with_options_is_used():
    providers = [("CPUExecutionProvider", {})]
    assert check(layer_norm(1e-5), fused_norm(1e-5), providers=providers).status == "close"


def test_names_stay_text_in_the_display():
    name = "<script>$x$\x1b"
    a, b = model("y = Sin(x)"), model("y = Cos(x)")
    for proto in (a, b):
        proto.graph.node[0].output[0] = proto.graph.output[0].name = name
    result = check(a, b)
    html = result._repr_html_()
    assert "&lt;script&gt;" in html
    assert not any(text in html for text in ("<script", "<style", "<svg", "\x1b"))
    assert repr(result).isprintable()
    assert repr(result) == repr(check(a, b))


def test_a_large_model_is_tried_on_a_long_sequence():
    signature = "(float[N, L] x) => (float[N, ?] y)"
    weights = {"w": np.ones(2**22), "start": [0], "axes": [1]}
    body = "k = ReduceMax(w) t = Slice(x, start, end, axes) y = Mul(t, k)"
    whole, cut = (model(body, signature, end=[end], **weights) for end in (2**31, 100))
    assert check(whole, cut, rtol=1e-3).status == "different"


def test_a_decoder_is_tried_with_an_empty_past():
    signature = "(float[N, P] past, float[N, L] x) => (float[N, ?] y)"
    body = "y = Concat<axis = 1>(past, x)"
    feeds = check(model(body, signature), model(body, signature)).inputs.values()
    assert any(feed["x"].size and not feed["past"].size for feed in feeds)


@pytest.mark.parametrize("keywords", [{}, {"rtol": 1e-3}])
def test_empty_tensors_are_no_evidence(keywords):
    result = check(model("y = Sin(x)"), model("y = Cos(x)"), dims={"N": 0}, **keywords)
    assert result.status == "unverified"


def test_outputs_that_are_all_nan_are_within_no_tolerance():
    body = "e = Exp(x) n = Neg(e) t = Sub(n, one) y = {}(t)"
    root, logarithm = (model(body.format(op), one=1.0) for op in ("Sqrt", "Log"))
    assert check(root, logarithm, rtol=1e-3).status == "unverified"


def test_shapes_that_only_onnxruntime_lets_pass_raise_no_alarm():
    body = """even = Slice(x, zero, end, one, two) odd = Slice(x, one, end, one, two)
        y = Concat<axis = 2>(odd, even)"""
    numbers = {"zero": [0], "one": [1], "two": [2], "end": [2**31]}
    focus = model(body, "(float[1, H, 3] x) => (float[1, ?, 6] y)", **numbers)
    assert all(feed["x"].shape[1] % 2 == 0 for feed in check(focus, focus).inputs.values())
    pool = "y = AveragePool<count_include_pad = 1, kernel_shape = [2], strides = [2]>(x)"
    old, new = (model(pool, "(float[1, 1, W] x) => (float[1, 1, ?] y)", n) for n in (17, 19))
    assert check(old, new).ok


def test_no_input_is_invented_that_needs_gigabytes():
    body = """c = Conv(x, w) pixels = Reshape(c, column) row = Transpose(pixels)
        scores = MatMul(pixels, row) y = ReduceMax(scores)"""
    signature = "(float[1, 1, H, W] x) => (float[1, 1] y)"
    attention = model(body, signature, w=np.ones((1, 1, 1, 1)), column=[-1, 1])
    feeds = check(attention, attention).inputs.values()
    assert 64 * 64 <= max(feed["x"].size for feed in feeds) <= 2**13.5
