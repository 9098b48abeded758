"""Arguments and results that nothing needs go, through any nesting; the others stay."""

import onnx
import pytest
from support import fired, ops, optimized, parse, reasons
from support.flow import LOCAL, branch, function, graph, loop, scan

PASS = "eliminate_unused_args"
TRIPS = {"n": [0, 1, 3]}
GO = "bool go = {1}"


def alone(text, **options):
    report = optimized(text, given=TRIPS, only=PASS, **options)
    onnx.checker.check_model(report.model)
    removed = sum(change.removed - change.added for change in report.run.changes)
    assert removed == len(ops(parse(text))) - len(ops(report.model))
    return report


def looping(body, outputs="y"):
    return LOCAL + graph("int64 n, bool f, x", outputs, body, GO)


def inner_loop(body):
    return loop("n, go, a, v", "p, q", "p2, q2", body, i="j", c="d")


GOES = {
    "feeds itself through an inner loop": (
        looping(
            "e = Exp(x) junk, y = "
            + loop(
                "n, go, e, x",
                "a, v",
                "a2, v2",
                "a2, v2 = " + inner_loop("p2 = Add(p, q) q2 = Sin(q)"),
            )
        ),
        ["Loop", "Loop", "Sin"],
    ),
    "feeds itself through an inner loop that goes whole": (
        looping(
            "junk, y = "
            + loop(
                "n, go, x, x",
                "a, v",
                "a2, v2",
                "v2 = Sin(v) a2, w = " + inner_loop("p2 = Add(p, q) q2 = Cos(p)"),
            )
        ),
        ["Loop", "Sin"],
    ),
    "decides only a branch that nothing needs": (
        looping(
            "junk, y = "
            + loop(
                "n, go, f, x",
                "bool a, v",
                "bool a2, v2",
                "v2 = Sin(v) a2 = "
                + branch("a", ("bool p", "p = Not(a)"), ("bool q", "q = Not(f)")),
            )
        ),
        ["Loop", "Sin"],
    ),
    "feeds itself through a branch": (
        looping(
            "junk, y = "
            + loop(
                "n, go, x, x",
                "a, v",
                "a2, v2",
                "a2, v2 = "
                + branch("f", ("p, q", "p = Exp(a) q = Sin(v)"), ("r, s", "r = Neg(a) s = Cos(v)")),
            )
        ),
        ["Loop", "If", "Sin", "Cos"],
    ),
    "feeds itself through a call": (
        looping("junk, y = " + loop("n, go, x, x", "a, v", "a2, v2", "a2, v2 = local.F(a, v)"))
        + function("F", "p, q", "r, s", "r = Add(p, q) s = Sin(q)"),
        ["Loop", "F", "Sin"],
    ),
    "feeds itself through a function that another call needs": (
        looping(
            "junk, y = " + loop("n, go, x, x", "a, v", "a2, v2", "a2 = local.F(a) v2 = local.F(v)")
        )
        + function("F", "p", "r", "r = Sin(p)"),
        ["Loop", "F", "Sin"],
    ),
    "is given back as it came, and twice": (
        looping("j1, y, j2 = " + loop("n, go, x, x", "a, v", "a, v2, v2", "v2 = Sin(v)")),
        ["Loop", "Sin"],
    ),
    "is the only carried value": (
        looping(
            "junk, y = " + loop("n, go, x", "a", "a2, s", "a2 = Sin(a) s = Cos(x)"), "float[T,3] y;"
        ),
        ["Loop", "Cos"],
    ),
    "passes down three functions": (
        looping("e = Exp(x) y = local.A(e, x)")
        + function("A", "p, q", "r", "t = Neg(p) r, junk = local.B(q, t)")
        + function("B", "p, q", "r, s", "r = local.C(q, p) s = Cos(q)")
        + function("C", "p, q", "r", "r = Sin(q)"),
        ["A", "B", "C", "Sin"],
    ),
    "is left out by some calls": (
        looping('e = Exp(x) t, "" = local.F(x) u, junk = local.F(t, e) y, "" = local.F(u, "")')
        + function("F", "p, q", "r, s", "r = Sin(p) s = Cos(p)"),
        ["F", "F", "F", "Sin"],
    ),
    "is all that one call gives": (
        looping('junk, "" = local.F(x) spare, y = local.F(x)')
        + function("F", "p", "r, s", "r = Sin(p) s = Cos(p)"),
        ["F", "Cos"],
    ),
    "is every input of a function": (
        looping("e = Exp(x) k = local.F(e) y = Add(x, k)")
        + function("F", "p", "r", "r = Constant<value_float = 2.0>()"),
        ["F", "Add"],
    ),
    "is in a loop inside a function": (
        looping("e = Exp(x) y = local.F(n, go, e, x)")
        + function(
            "F",
            "m, on, p, q",
            "r",
            "junk, r = " + loop("m, on, p, q", "a, v", "a2, v2", "a2 = Neg(a) v2 = Sin(v)"),
        ),
        ["F", "Loop", "Sin"],
    ),
    "runs along a chain of branches": (
        looping(
            "a, b = "
            + branch("f", ("p, q", "p = Exp(x) q = Sin(x)"), ("p, q", "p = Neg(x) q = Cos(x)"))
            + "junk, y = "
            + branch("f", ("p, q", "p = Exp(a) q = Sin(b)"), ("p, q", "p = Neg(a) q = Cos(b)"))
        ),
        ["If", "Sin", "Cos", "If", "Sin", "Cos"],
    ),
}


@pytest.mark.parametrize("name", GOES)
def test_a_value_goes_that(name):
    text, left = GOES[name]
    assert ops(alone(text).model) == left


STAYS = {
    "decides when the loop ends": looping(
        "junk, y = "
        + loop(
            "n, go, f, x",
            "bool a, v",
            "bool a2, v2",
            "a2 = Not(a) more = Or(a, f) v2 = Sin(v)",
            go="more",
        )
    ),
    "reaches an output two trips later": looping(
        "j1, j2, y = "
        + loop("n, go, x, x, x", "a, b, v", "a2, b2, v2", "a2 = Sin(a) b2 = Cos(a) v2 = Add(v, b)")
    ),
    "one branch reads": looping("e = Exp(x) y = local.F(f, e, x)")
    + function(
        "F", "on, p, q", "r", "r = " + branch("on", ("a", "a = Sin(p)"), ("b", "b = Cos(q)"))
    ),
    "another call needs": looping(
        "junk, t = "
        + loop("n, go, x, x", "a, v", "a2, v2", "a2, v2 = local.F(a, v)")
        + "y, z = local.F(t, x)",
        "y, z",
    )
    + function("F", "p, q", "r, s", "r = Sin(p) s = Cos(q)"),
}


@pytest.mark.parametrize("name", STAYS)
def test_a_value_stays_that(name):
    assert fired(alone(STAYS[name])) == []


def test_a_scan_keeps_its_attributes_aligned():
    settings = """scan_input_axes = [0, 1, -1], scan_input_directions = [0, 1, 0],
        scan_output_axes = [0, 1, 0], scan_output_directions = [0, 1, 0]"""
    body = "u2 = Add(u, a) s = Sin(a) t = Sub(b, c) w = Cos(u)"
    text = graph(
        "x; float[2,3] p; float[3,2] q; float[3,2] r",
        "float[3,2] y;",
        "j1, j2, y, j3 = " + scan("x, p, q, r", 3, "u, a, b, c", "u2, s, t, w", body, settings),
    )
    (node,) = alone(text).model.graph.node
    found = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute if a.name != "body"}
    assert (node.input, node.output) == (["q", "r"], ["y"])
    assert found == {
        "num_scan_inputs": 2,
        "scan_input_axes": [1, -1],
        "scan_input_directions": [1, 0],
        "scan_output_axes": [1],
        "scan_output_directions": [1],
    }


def test_a_scan_keeps_one_input_for_its_trip_count_with_what_makes_it():
    body = "e = Exp(p) s = Sin(p) y, junk = " + scan(
        "x, e, s", 2, "v, a, b", "w, t", "w = Cos(v) t = Add(a, b)"
    )
    report = alone(graph("x; float[N,3] p", "y", body))
    assert ops(report.model) == ["Sin", "Scan", "Cos"]
    assert reasons(report) == ["sets-trip-count"]


def test_a_loop_before_opset_11_keeps_a_carried_value():
    body = "j1, j2, y = " + loop(
        "n, go, x, x", "a, b", "a2, b2, s", "a2 = Sin(a) b2 = Neg(b) s = Cos(x)"
    )
    report = alone(
        '<ir_version: 5, opset_import: ["": 10]>' + graph("int64 n, x", "float[T,3] y;", body, GO)
    )
    assert ops(report.model) == ["Loop", "Sin", "Cos"]
    assert reasons(report) == ["last-carried-value"]


THREE = looping(
    "[seed] e = Exp(x) [loop] j1, j2, y = "
    + loop("n, go, e, x, x", "a, b, v", "a2, b2, v2", "[first] a2 = Sin(a) b2 = Cos(b) v2 = Neg(v)")
)


@pytest.mark.parametrize(
    ("protected", "left"),
    [
        ("first", ["Exp", "Loop", "Sin", "Neg"]),
        ("a", ["Exp", "Loop", "Sin", "Neg"]),
        ("seed", ["Exp", "Loop", "Neg"]),
        ("loop", ["Exp", "Loop", "Sin", "Cos", "Neg"]),
    ],
)
def test_what_is_protected_stays_and_holds_no_more_than_it_needs(protected, left):
    report = alone(THREE, protect=protected)
    assert ops(report.model) == left
    assert reasons(report) == ([] if protected == "seed" else ["protected"])


def test_an_unknown_operator_needs_what_it_reads():
    report = alone(THREE.replace("v2 = Neg(v)", "v2 = Neg(v) done = custom.Log(b2)"), runs=False)
    assert ops(report.model) == ["Loop", "Cos", "Neg", "Log"]
    assert reasons(report) == ["unknown-operator"]


def test_a_call_that_must_run_keeps_an_output():
    text = looping("j1, j2 = local.F(x) y = Relu(x)") + function(
        "F", "p", "r, s", "done = custom.Log() r = Sin(p) s = Cos(p)"
    )
    report = alone(text, runs=False)
    assert ops(report.model) == ["F", "Relu", "Log", "Sin"]
    assert reasons(report) == ["last-output"]


def test_a_change_shows_each_node_before_and_after():
    (change,) = alone(THREE).run.changes
    ((before, after),) = change.patch.changed
    assert [value.name for value in before.outputs] == ["j1", "j2", "y"]
    assert [value.name for value in (*after.inputs, *after.outputs)] == ["n", "go", "x", "y"]
    assert sorted(node.op for node in change.patch.removed) == ["Cos", "Exp", "Sin"]
    assert change.why == "Nothing needs j1 or j2."


def test_a_rejected_change_leaves_the_loop_as_it_was():
    report = alone(THREE)
    again = report.reject(report.run.changes[0].id)
    assert ops(again.model) == ops(parse(THREE))
