import onnx
import pytest
from support import fired, ops, optimized, parse, reasons

import nbpasses as nbp

explain = nbp.passes.eliminate_identity.explain
TF = "ai.onnx.converters.tensorflow"
BRANCH = """g (bool c, float[3] x) => (float[3] y) {
    flag = Identity(c)
    far = Identity(x)
    t = Relu(far)
    r = If(flag) <
        then_branch = a () => (float[3] p) { n = Neg(t)  p = Identity(n) },
        else_branch = b () => (float[3] q) { q = Identity(t) }>
    s = Identity(r)
    y = Abs(s) }"""


def with_domain(domain, body):
    header = f'<ir_version: 10, opset_import: ["": 18, "{domain}": 1]>'
    return parse(f"{header} g (float[3] x) => (float[3] y) {{ {body} }}")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[3] x) => (float[3] y) { y = Identity(x) }", "input-to-output"),
        ("g () => (float[1] y) <float[1] w = {1}> { y = Identity(w) }", "initializer-to-output"),
        (
            "g (float[3] x) => (float[3] t, float[3] y) { t = Neg(x) y = Identity(t) }",
            "output-to-output",
        ),
        (BRANCH, "outer-value"),
    ],
)
def test_an_identity_that_must_stay_says_why(text, reason):
    report = optimized(text, only="eliminate_identity")
    assert (ops(report.model).count("Identity"), reasons(report)) == (1, [reason])


def test_keep_boundaries_keeps_only_those_beside_a_subgraph():
    report = optimized(BRANCH, keep_boundaries=True, only="eliminate_identity")
    assert [change.node for change in report.run.changes] == ["far"]
    assert sorted(reasons(report)) == ["boundary"] * 3 + ["outer-value"]


def test_the_output_gets_the_better_shape_and_keeps_its_dynamic_dimensions():
    model = parse(
        "g (float[2,3] x) => (float[N,?] y) <float[2,3] t> { t = Neg(x) y = Identity(t) }"
    )
    (output,) = explain(model).model.graph.output
    assert [d.dim_param or d.dim_value for d in output.type.tensor_type.shape.dim] == ["N", 3]


@pytest.mark.parametrize("op", ["Identity", "IdentityN", "ReadVariableOp"])
def test_tensorflow_pass_throughs_go_unless_their_counts_differ(op):
    assert ops(nbp.optimize(with_domain(TF, f"t = {TF}.{op}(x)  y = Neg(t)")).model) == ["Neg"]
    with pytest.raises(nbp.ModelError, match=r"'odd' has 2 inputs and 1 outputs"):
        explain(with_domain(TF, f"[odd] t = {TF}.{op}(x, x)  y = Neg(t)"))


def test_an_identity_of_another_domain_is_an_unknown_operator():
    assert fired(nbp.optimize(with_domain("other", "t = other.Identity(x)  y = Neg(t)"))) == []


def test_a_marked_node_stays_unless_forced_and_a_protected_one_always():
    model = parse("g (float[3] x) => (float[3] y) { [copy] t = Identity(x)  y = Neg(t) }")
    onnx.helper.set_metadata_props(model.graph.node[0], {"nbpasses.keep": ""})
    assert reasons(nbp.optimize(model)) == ["marked-keep"]
    assert ops(nbp.optimize(model, force=True).model) == ["Neg"]
    for name in ("copy", "t", "co*"):
        assert reasons(nbp.optimize(model, force=True, protect=name)) == ["protected"]


def test_a_single_pass_leaves_other_dead_code_and_skipping_it_leaves_identities():
    model = parse("""g (float[3] x) => (float[3] y) {
        dead = Sin(x)  t = Identity(x)  u = Identity(x)  y = Sub(t, u) }""")
    assert ops(explain(model).model) == ["Sin", "Sub"]
    assert ops(nbp.optimize(model, skip="eliminate_identity").model) == ["Identity"] * 2 + ["Sub"]
