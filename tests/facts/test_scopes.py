"""What is known across the boundary of an If, a Loop, a Scan or a call, and what is not."""

import numpy as np
import pytest
from support import feeds_for, outputs_of, parse
from support.flow import LOCAL, branch, function, graph, loop, scan

from nbpasses import io
from nbpasses.engine.context import named_parts
from nbpasses.facts import Facts

INPUTS = "int64 n; bool f; float[N,3] x; float[2,3] w; float[M,3] u"
STORED = "bool on = {1}, int64[1] first = {0}"


def known(body, name="y", functions=""):
    """A value's shape: "N" for the rows of x, "?" for any other unknown. That of y is run too."""
    model = parse(LOCAL + graph(INPUTS, "float[] y;", body, STORED) + functions)
    model.graph.output[0].type.tensor_type.shape.SetInParent()
    working = io.load(model).to_ir()
    model.graph.output[0].type.tensor_type.ClearField("shape")
    facts = Facts(working)
    value = next(part for part in named_parts(working) if part.name == name)
    shape, rows = facts.shape(value), facts.shape(working.graph.inputs[2])[0]
    if shape is None:
        return None
    found = [size if isinstance(size, int) else "N" if size == rows else "?" for size in shape]
    for feed in feeds_for(model, {"N": [1, 4], "M": [4]}, {"n": [0, 1, 2]}) if name == "y" else ():
        for claim, size in zip(found, np.shape(outputs_of(model, feed)[0]), strict=True):
            assert claim in (size, "?") or (claim, size) == ("N", len(feed["x"]))
    return found


def either(condition, then, otherwise):
    return "y = " + branch(
        condition, ("float[] a", f"a = {then}"), ("float[] b", f"b = {otherwise}")
    )


def carrying(body, start="x"):
    return "y = " + loop(f"n, on, {start}", "float[] v", "float[] t", body)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        (either("f", "Sin(x)", "Cos(x)"), ["N", 3]),
        (either("f", "Sin(x)", "Cos(u)"), ["?", 3]),
        (either("f", "Sin(x)", "Unsqueeze(x, first)"), None),
        (either("on", "Sin(w)", "Unsqueeze(x, first)"), [2, 3]),
        (carrying("t = Sin(v)"), ["N", 3]),
        (carrying("t = Concat<axis = 0>(v, v)"), ["?", 3]),
        (carrying("t = Sin(w)"), ["?", 3]),
        (carrying("t = Transpose(v)", "w"), ["?", "?"]),
        (carrying("t = Unsqueeze(v, first)"), None),
        ("y = " + loop("n, on", "", "float[] s", "s = Sin(x)"), None),
        (
            "j1, j2, y = "
            + loop(
                "n, on, w, w, w",
                "float[] a, float[] b, float[] v",
                "float[] p, float[] q, float[] t",
                "p = Concat<axis = 0>(a, a) q = Sin(a) t = Sin(b)",
            ),
            None,
        ),
        ("y = " + scan("w, x", 1, "float[] v, float[] a", "float[] t", "t = Add(v, a)"), [2, 3]),
    ],
)
def test_the_shape_of_a_result(body, shape):
    assert known(body) == shape


def test_a_body_input_has_what_holds_on_every_trip():
    assert known(carrying("t = Sin(v)"), "v") == ["N", 3]
    assert known(carrying("t = Concat<axis = 0>(v, v)"), "v") == ["?", 3]
    assert known(carrying("t = Sin(v)"), "i") == []


def test_a_scanned_input_lacks_its_axis():
    body = scan("x", 1, "float[] a", "float[] t", "t = Sin(a)", "scan_input_axes = [-1]")
    assert known(f"y = {body}", "a") == ["N"]


def test_a_body_that_may_never_run_teaches_nothing_outside():
    needs_two_rows = "Concat<axis = 1>(x, w)"
    for holder in (either("f", needs_two_rows, "Sin(w)"), carrying(f"t = {needs_two_rows}")):
        assert known(holder + "z = Sin(x)", "z") == ["N", 3]


def test_each_call_has_its_own_result_and_the_body_what_all_calls_share():
    twice = function("F", "p", "r", "r = Concat<axis = 1>(p, p)")
    calls = "y = local.F(x) z = local.F(w)"
    assert known(calls, "y", twice) == ["N", 6]
    assert known(calls, "z", twice) == [2, 6]
    assert known(calls, "p", twice) == ["?", 3]
    assert known("y = local.F(w) z = local.F(n)", "p", twice) is None


def test_a_body_that_does_not_fit_its_node_gives_no_facts():
    assert known("y = " + loop("n, on, x, w", "float[] v", "float[] t", "t = Sin(v)")) is None
