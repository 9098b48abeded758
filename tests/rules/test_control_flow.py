"""Branches and loops whose course is known are opened up; the others stay."""

import onnx
import pytest
from support import fired, ops, optimized, parse, reasons
from support.flow import LOCAL, branch, function, graph, loop, scan

PASS = "simplify_control_flow"
STORED = """bool on = {1}, bool off = {0}, int64 zero = {0}, int64 one = {1}, int64 five = {5},
    int64 minus = {-1}, int64 endless = {9223372036854775807}, float[3] k = {1, 2, 3}"""
SIN, COS = ("a", "a = Sin(x)"), ("b", "b = Cos(x)")
ROWS = "float[T,3] y;"


def model(body, outputs="y", header=LOCAL):
    return header + graph("int64 n, bool f, bool h, x", outputs, body, STORED)


def alone(text, **options):
    """This pass, with its count of nodes checked; the defaults must get it right too."""
    optimized(text, given={"n": [0, 1, 3]}, **options)
    report = optimized(text, given={"n": [0, 1, 3]}, only=PASS, **options)
    removed = sum(change.removed - change.added for change in report.run.changes)
    assert removed == len(ops(parse(text))) - len(ops(report.model))
    return report


def step(operands, body="w = Sin(v)", results="w", **more):
    return loop(operands, "v", results, body, **more)


SCALED = ("r", "t = Mul(x, m) r = Sin(t)", "float[1] m = {2}")
GOES = {
    "true": (model("y = " + branch("on", SIN, COS)), "Sin"),
    "false": (model("y = " + branch("off", SIN, COS)), "Cos"),
    "nested": (
        model("y = " + branch("on", ("r", "r = " + branch("off", SIN, COS)), SIN)),
        "Cos",
    ),
    "holds an open branch": (
        model(
            "y = "
            + branch("on", ("r", "t = Neg(x) r = " + branch("f", ("a", "a = Sin(t)"), COS)), SIN)
        ),
        "Neg If Sin Cos",
    ),
    "a lifted name is used in a later body": (
        model(
            "u = "
            + branch("on", SCALED, COS)
            + "y = "
            + loop("n, on, u", "t", "m", "m = Add(t, u)")
        ),
        "Mul Sin Loop Add",
    ),
    "namesakes fold to different constants": (
        model(
            "u = "
            + branch("on", ("r", "t = Neg(k) r = Mul(x, t)"), COS)
            + "y = "
            + branch("on", ("r", "t = Add(k, k) r = Mul(u, t)"), COS)
        ),
        "Neg Mul Add Mul",
    ),
    "gives one value twice": (
        model(
            "y, z = " + branch("on", ("a, p", SIN[1] + " p = Identity(a)"), ("b, b", COS[1])),
            "y, z",
        ),
        "Sin Identity",
    ),
    "gives an initializer": (
        model("y = " + branch("on", ("m", "", "float[3] m = {4, 5, 6}"), COS)),
        "Identity",
    ),
    "has an unread output": (
        model("junk, y = " + branch("on", ("p, a", "p = Exp(x) a = Sin(x)"), ("b, b", COS[1]))),
        "Sin",
    ),
    "is the output of a branch": (
        model("y = " + branch("f", ("r", "r = " + branch("on", SCALED, COS)), COS)),
        "If Mul Sin Cos",
    ),
    "is in a function": (
        model("y = local.F(x)")
        + function(
            "F", "x", "y", "yes = Constant<value = bool {1}>() y = " + branch("yes", SCALED, COS)
        ),
        "F Mul Sin",
    ),
    "holds a call": (
        model("y = " + branch("on", ("r", "e = Exp(x) r = local.F(e, x)"), COS))
        + function("F", "p, q", "r", "r = Sin(q)"),
        "Exp F Sin",
    ),
    "has equal branches with their own constants": (
        model("y = " + branch("f", SCALED, SCALED)),
        "Mul Sin",
    ),
    "is negated twice": (model("g = Not(f) e = Not(g) y = " + branch("e", SIN, COS)), "If Sin Cos"),
    "forwards a model input to an output": (
        model(
            "y, z = "
            + branch(
                "f", ("p, a", "p = Identity(x) a = Sin(x)"), ("q, b", "q = Identity(x) b = Cos(x)")
            ),
            "y, z",
        ),
        "Identity If Sin Cos",
    ),
    "forwards equal constants": (
        model(
            "t, u = "
            + branch(
                "f",
                ("m, a", SIN[1], "float[3] m = {1, 2, 3}"),
                ("q, b", "q = Identity(k) b = Cos(x)"),
            )
            + "y = Add(t, u)"
        ),
        "If Sin Cos Add",
    ),
    "starts alike": (
        model(
            "y = "
            + branch(
                "f",
                ("a", "t = Mul(x, m) u = Tanh(t) a = Sin(u)", "float[1] m = {2}"),
                ("b", "u = Mul(w, x) t = Tanh(u) b = Sub(t, u)", "float[1] w = {2}"),
            )
        ),
        "Mul Tanh If Sin Sub",
    ),
    "ends alike": (
        model(
            "y = "
            + branch(
                "f",
                ("a", "t = Sin(x) u = Tanh(t) v = Sub(u, t) a = Mul(v, k)"),
                ("b", "t = Cos(x) u = Tanh(t) v = Sub(u, t) b = Mul(v, k)"),
            )
        ),
        "If Sin Cos Tanh Sub Mul",
    ),
    "gives one output alike": (
        model(
            "y, z = "
            + branch("f", ("p, a", "p = Exp(x) a = Sin(x)"), ("q, b", "q = Exp(x) b = Cos(x)")),
            "y, z",
        ),
        "Exp If Sin Cos",
    ),
    "no trip": (model("y = " + step("zero, f, x")), "Identity"),
    "a negative trip count": (model("t = " + step('minus, "", x') + "y = Neg(t)"), "Neg"),
    "a false condition": (model("t, y = " + step("n, off, x", results="w, w"), ROWS), ""),
    "one trip": (model("y = " + step("one, on, x")), "Sin"),
    "one trip and no condition": (
        model("y = " + step('one, "", x', "d = Not(c) w = Sin(v)", go="d")),
        "Sin",
    ),
    "stops after one trip": (
        model("y = " + step('"", on, x', "d = Identity(off) w = Sin(v)", go="d")),
        "Sin",
    ),
    "one trip with a scan output": (
        model("t, y = " + step("one, on, x", results="w, w"), ROWS),
        "Sin Unsqueeze",
    ),
    "one trip that reads its number": (
        model("y = " + step("one, on, x", "t = Cast<to = 1>(i) w = Add(v, t)")),
        "Cast Add",
    ),
    "one trip that swaps its values": (
        model("e = Exp(x) a, b = " + loop("one, on, x, e", "p, q", "q, p", "") + "y = Sub(a, b)"),
        "Exp Sub",
    ),
    "one trip that shadows its input": (
        model("t = " + loop("one, on, k", "y", "w", "w = Sub(y, x)") + "y = Neg(t)"),
        "Sub Neg",
    ),
    "an invariant that is given back directly": (
        model("e = Exp(x) z, y = " + loop("n, on, e, x", "a, v", "a, w", "w = Mul(v, a)"), "y, z"),
        "Exp Loop Mul",
    ),
    "an invariant that is set to its initial value": (
        model(
            "z, y = " + loop("n, on, x, x", "a, v", "b, w", "b = Identity(x) w = Mul(v, a)"), "y, z"
        ),
        "Identity Loop Mul",
    ),
    "only invariants": (model("t = " + step("n, on, x", "w = Identity(v)") + "y = Neg(t)"), "Neg"),
    "an invariant of a Scan": (
        graph(
            "x; float[4,3] p",
            "z; float[4,3] y",
            "z, y = " + scan("x, p", 1, "v, a", "w, s", "w = Identity(v) s = Mul(v, a)"),
        ),
        "Identity Scan Mul",
    ),
    "constant trips": (
        model("t, y = " + step("five, on, k", "u = Cast<to = 1>(i) w = Add(v, u)", "w, w"), ROWS),
        "",
    ),
    "constant trips that end early": (
        model("t, y = " + step("five, on, k", "d = Less(i, one) w = Exp(v)", "w, w", go="d"), ROWS),
        "",
    ),
}


@pytest.mark.parametrize("name", GOES)
def test_goes(name):
    text, left = GOES[name]
    assert ops(alone(text).model) == left.split()


STAYS = {
    "an open condition": (model("y = " + branch("f", SIN, COS)), None),
    "branches with different constants": (
        model(
            "y = "
            + branch(
                "f",
                ("a", "a = Mul(x, m)", "float m = {0.0}"),
                ("b", "b = Mul(x, m)", "float m = {-0.0}"),
            )
        ),
        None,
    ),
    "operands in another order": (
        model("y = " + branch("f", ("a", "a = Sub(x, k)"), ("b", "b = Sub(k, x)"))),
        None,
    ),
    "ends with different attributes": (
        model(
            "y = "
            + branch(
                "f", ("a", "t = Sin(x) a = Elu<alpha = 2.0>(t)"), ("b", "t = Cos(x) b = Elu(t)")
            )
        ),
        None,
    ),
    "ends alike on different types": (
        model(
            "y = "
            + branch(
                "f",
                ("a", "t = Cast<to = 6>(x) a = Cast<to = 1>(t)"),
                ("b", "t = Cast<to = 11>(x) b = Cast<to = 1>(t)"),
            )
        ),
        None,
    ),
    "an end that fuses with a MatMul": (
        model(
            "y = "
            + branch(
                "f",
                ("a", "t = MatMul(x, x) a = Add(t, k)"),
                ("b", "t = MatMul(x, k) b = Add(t, k)"),
            )
        ),
        None,
    ),
    "different values forwarded": (
        model("y = " + branch("f", ("a", "a = Identity(x)"), ("b", "b = Identity(k)"))),
        None,
    ),
    "a negation that is read elsewhere": (
        model("g = Not(f) y = " + branch("g", SIN, COS), "y, bool g"),
        None,
    ),
    "one trip or none": (model("y = " + step("one, f, x")), None),
    "a false body condition on an open trip count": (
        model("y = " + step("n, on, x", "d = Identity(off) w = Sin(v)", go="d")),
        None,
    ),
    "values that swap": (
        model(
            "y, z = " + loop("n, on, x, k", "p, q", "r, s", "r = Identity(q) s = Identity(p)"),
            "y, z",
        ),
        None,
    ),
    "a value set to another than its initial one": (
        model("y = " + step("n, on, x", "w = Identity(k)")),
        None,
    ),
    "a condition that back ends may ignore": (
        model("y = " + step('five, "", k', "d = Less(i, one) w = Neg(v)", go="d")),
        "undefined",
    ),
    "a huge trip count": (
        model("y = " + step("endless, on, k", "d = Less(i, one) w = Neg(v)", go="d")),
        "too-long",
    ),
    "an empty scan output of an open shape": (
        graph(
            "float[N] x",
            "float[T,N] y;",
            "y = " + loop("zero, on", "", "float[N] s", "s = Sin(x)"),
            STORED,
        ),
        "unknown-shape",
    ),
}


@pytest.mark.parametrize("name", STAYS)
def test_stays(name):
    text, reason = STAYS[name]
    report = alone(text)
    assert fired(report) == []
    assert reasons(report) == ([reason] if reason else [])


def test_a_loop_whose_values_explode_is_not_computed():
    body = loop("many, on, k", "float[A] v", "float[B] w", "w = Concat<axis = 0>(v, v)")
    report = alone(
        graph("x", "float[N] y", f"y = {body}", STORED + ", int64 many = {60}"), runs=False
    )
    assert (fired(report), reasons(report)) == ([], ["too-large"])


def test_a_loop_that_draws_or_rounds_is_not_folded_exactly():
    drawn = alone(model("y = " + step("five, on, k", "w = RandomNormalLike(v)")), runs=False)
    assert (fired(drawn), reasons(drawn)) == ([], ["not-repeatable"])
    rounded = alone(model("y = " + step("five, on, k")), exact=True)
    assert (fired(rounded), reasons(rounded)) == ([], ["not-exact"])


def test_a_condition_on_a_fixed_dimension_is_known():
    body = "s = Shape(x) first = Gather(s, zero) short = Less(first, five) y = " + branch(
        "short", SIN, COS
    )
    assert ops(optimized(model(body)).model) == ["Sin"]


def test_what_a_lifted_branch_implies_is_learned_in_the_same_run():
    inner = """at = NonZero(x) t = Cast<to = 1>(at) u = MatMul(t, k) s = Shape(t)
        g = Cast<to = 1>(s) r = Mul(u, g)"""
    text = model("y = " + branch("on", ("float[2] r", inner), ("float[N] b", COS[1])), "float[N] y")
    assert "Shape" not in ops(optimized(text).model)


def test_a_body_initializer_moves_out_before_ir_version_4():
    text = '<ir_version: 3, opset_import: ["": 8]>' + graph(
        "bool on, x", "y", "y = " + branch("on", SCALED, COS), "bool on = {1}"
    )
    result = optimized(text, runs=False, only=PASS).model
    onnx.checker.check_model(result)
    assert [value.name for value in result.graph.input] == ["x", "m"]


@pytest.mark.parametrize(
    ("protected", "left"), [("t", "Mul Sin"), ("m", "Mul Sin"), ("b", "If Mul Sin Cos")]
)
def test_protected_parts_move_with_their_names_but_never_go(protected, left):
    report = alone(model("y = " + branch("on", SCALED, COS)), protect=protected)
    assert ops(report.model) == left.split()
    assert f'"{protected}"' in str(report.model.graph)


def test_a_node_with_side_effects_still_runs():
    noisy = ("a", "done = custom.Log(x) a = Identity(x)")
    quiet = ("b", "b = Identity(x)")
    assert "Log" in ops(alone(model("y = " + branch("on", noisy, quiet)), runs=False).model)
    assert "Log" in ops(alone(model("y = " + branch("f", noisy, quiet)), runs=False).model)
    body = step("n, on, x", "done = custom.Log(v) w = Identity(v)")
    assert "Log" in ops(alone(model(f"y = {body}"), runs=False).model)


def test_a_sparse_initializer_is_not_lost():
    source = parse(model("y = " + branch("on", ("a", "a = Mul(x, thin)"), COS)))
    values = onnx.helper.make_tensor("thin", onnx.TensorProto.FLOAT, [1], [2])
    places = onnx.helper.make_tensor("", onnx.TensorProto.INT64, [1], [1])
    sparse = onnx.helper.make_sparse_tensor(values, places, [3])
    source.graph.node[0].attribute[0].g.sparse_initializer.append(sparse)
    assert reasons(optimized(source, runs=False, only=PASS)) == ["sparse"]


def test_a_lift_shows_what_went():
    (change,) = alone(model("y = " + branch("on", SIN, COS))).run.changes
    assert [node.op for node in change.patch.removed] == ["If", "Cos"]
    assert [(wire.old.name, wire.new.name) for wire in change.patch.rewired] == [("y", "a")]


def test_keep_boundaries_keeps_what_a_body_hands_on():
    text = model("t = " + step("n, on, x", "w = Identity(v)") + "y = Neg(t)")
    assert fired(alone(text, keep_boundaries=True)) == []


def test_a_long_common_end_moves_whole():
    blocks = " ".join(f"u{i} = Sin(t{i}) t{i + 1} = Add(t{i}, u{i})" for i in range(300))
    sides = [("t300", f"t0 = {first}(x) {blocks}") for first in ("Tanh", "Cos")]
    assert len(ops(optimized(model("y = " + branch("f", *sides)), only=PASS).model)) == 603
