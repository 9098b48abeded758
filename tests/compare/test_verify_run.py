"""Verifying a run: exact rules keep every bit, opt-ins verify, and a wrong change is named."""

import numpy as np
import pytest
from test_verify import RNG, layer_norm, model

import nbpasses as nbp
from nbpasses import pipeline
from nbpasses.compare.verify.culprit import first_bad


@pytest.fixture(autouse=True)
def no_lasting_rules(monkeypatch):
    monkeypatch.setattr(pipeline, "_user_rules", {})


def chain(length=12):
    steps = (f"i{k} = Identity(v{k}) v{k + 1} = Sin(i{k})" for k in range(length))
    return model(f"v0 = Neg(x) {' '.join(steps)} y = Abs(v{length})")


def test_an_exact_run_is_identical():
    result = nbp.optimize(chain(), exact=True).verify()
    assert (result.status, result.culprit) == ("identical", None)


def test_a_rounding_run_is_close():
    body = "c = Conv(x, w) y = BatchNormalization(c, s, s, s, s)"
    signature = "(float[N, 3, 9, 9] x) => (float[N, 4, 7, 7] y)"
    proto = model(body, signature, w=RNG.normal(size=(4, 3, 3, 3)), s=RNG.uniform(1, 2, 4))
    assert nbp.optimize(proto).verify().status == "close"


def test_a_wrong_rule_is_named_with_the_line_that_undoes_it():
    @nbp.rule("Sin")
    def small_angles(node, facts):
        "The sine of x is about x."
        if node.outputs[0].name == "v7":
            return nbp.Replace(nbp.op.Tanh(node.inputs[0]))

    report = nbp.optimize(chain())
    result = report.verify()
    (wrong,) = report.changes.query("rule == 'small_angles'").itertuples()
    culprit = result.culprit
    assert result.status == "different"
    assert len(report.changes) > 12
    assert (culprit.id, culprit.rule, culprit.node) == (wrong.id, "small_angles", wrong.node)
    assert culprit.reject in repr(result)
    assert "<img" in culprit.picture
    assert str(culprit.picture) in result._repr_html_()
    assert eval(culprit.reject).verify().ok


@pytest.mark.parametrize(("safety", "status"), [(nbp.EXACT, "different"), (nbp.ROUNDING, "close")])
def test_an_exact_rule_is_held_to_every_bit_beside_rounding_ones(safety, status):
    @nbp.rule("Div", safety=safety)
    def by_reciprocal(node, facts):
        "Multiply by the reciprocal."
        return nbp.Replace(nbp.op.Mul(node.inputs[0], nbp.op.Reciprocal(node.inputs[1])))

    @nbp.rule("Tan")
    def by_sine_and_cosine(node, facts):
        "The tangent is the sine times the reciprocal of the cosine."
        (x,) = node.inputs
        return nbp.Replace(nbp.op.Mul(nbp.op.Sin(x), nbp.op.Reciprocal(nbp.op.Cos(x))))

    rules = ["by_reciprocal", "by_sine_and_cosine"]
    report = nbp.optimize(model("s = Sin(x) t = Tan(s) e = Exp(t) y = Div(x, e)"), only=rules)
    result = report.verify()
    assert result.status == status
    assert result.ok or result.culprit.rule == "by_reciprocal"


def test_a_rule_that_makes_the_result_fail_is_named():
    @nbp.rule("Neg")
    def one_row(node, facts):
        "A batch has one row."
        rows = nbp.op.Reshape(node.inputs[0], np.array([1, 8]))
        return nbp.Replace(nbp.op.Mul(rows, np.float32(-1)))

    result = nbp.optimize(chain(3)).verify()
    assert (result.status, result.culprit.rule) == ("different", "one_row")
    assert "the result fails on input set 0" in repr(result)


@pytest.mark.parametrize(
    "options",
    [
        {"input_shapes": {"N": 4}},
        {"input_shapes": {"x": [7, 8]}},
        {"outputs": ["a"]},
        {"outputs": ["y", "b"]},
        {"freeze_initializers": True},
        {"freeze_initializers": True, "outputs": ["b"], "input_shapes": {"N": 1}},
        {"opset": 22},
    ],
)
def test_opt_ins_verify(options):
    body = "i = Identity(x) a = Sin(i) j = Neg(k) b = Mul(a, j) y = Add(b, z)"
    signature = "(float[N, 8] x, float[N, 8] z, float k) => (float[N, 8] y)"
    assert nbp.optimize(model(body, signature, k=2.0), **options).verify().ok


@pytest.mark.parametrize(
    "body",
    [
        "s = Softmax(x) y = Log(s)",
        "e = Exp(x) a = Add(e, one) l = Log(a) g = Less(x, far) w = Where(g, l, x) y = Div(w, l)",
        "s = Softmax(x) a = Min(s, far) y = Max(a, zero)",
        "a = Mul(x, far) b = Mul(a, far) p = Pad(b, pads) y = Slice(p, second, end)",
    ],
)
def test_underflow_overflow_and_renaming_raise_no_alarm(body):
    constants = {"one": 1.0, "far": 20.1, "zero": -0.0, "pads": [1, 0, 0, 0], "second": [1]}
    result = nbp.optimize(model(body, end=[2**40], **constants)).verify()
    assert result.ok, result


def test_a_fusion_in_a_newer_opset_verifies():
    assert nbp.optimize(layer_norm(1e-12), opset=23).verify().ok


def test_a_result_that_onnxruntime_cannot_load_is_not_ok():
    @nbp.rule("Tanh")
    def other_kernel(node, facts):
        "onnxruntime has no Atan for doubles."
        return nbp.Replace(nbp.op.Atan(node.inputs[0]))

    result = nbp.optimize(model("y = Tanh(x)", "(double[2] x) => (double[2] y)")).verify()
    assert (result.status, result.culprit.rule) == ("unverified", "other_kernel")
    assert "cannot load the result: Could not find an implementation for Atan" in repr(result)


@pytest.mark.parametrize("first", range(1, 13))
def test_bisection_finds_the_first_bad_change_whatever_the_hint(first):
    changes = nbp.optimize(chain()).run.changes
    for hint in ("", "v1", "v6", "v12"):
        assert first_bad(changes, hint, lambda count: count >= first) == first
