"""Sequences and optionals that are built only to be taken apart."""

import pytest
from support import fired, ops, optimized
from support.cases import case
from support.flow import graph, loop

PASS = "simplify_control_flow"
INPUTS = "float[2,3] a, float[2,3] b, float[N,3] x, float[5,3] w, int64 i, int64[2] sizes"
GIVEN = {"i": [0, -1], "sizes": [[2, 3], [5, 0]]}
PAIR = "s = SequenceConstruct(a, b) "
GROWN = "e = SequenceEmpty() r = SequenceInsert(e, a) s = SequenceInsert(r, b) "


def result(body, outputs="float[] y", opset=20):
    text = case(INPUTS, body, opset, outputs.replace("float[] ", "float[A,B] "))
    optimized(text, given=GIVEN)
    return optimized(text, given=GIVEN, only=PASS)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (PAIR + "t = SequenceAt(s, -2) y = Sub(t, b)", "Sub"),
        (GROWN + "t = SequenceAt(s, 1) y = Sub(t, a)", "Sub"),
        (GROWN + "y = ConcatFromSequence<axis = -1>(s)", "Concat"),
        (PAIR + "t = SequenceInsert(s, x, -1) y = ConcatFromSequence<axis = 0>(t)", "Concat"),
        (
            PAIR
            + "t = SequenceInsert(s, x, 0) u = SequenceErase(t) "
            + "y = ConcatFromSequence<axis = 0>(u)",
            "Concat",
        ),
        (PAIR + "t = SequenceErase(s, -2) y = ConcatFromSequence<axis = 0>(t)", "Identity"),
        (GROWN + "y = SequenceAt(s, i)", "SequenceConstruct SequenceAt"),
        (GROWN + "n = SequenceLength(s) y = Trilu(w, n)", "Trilu"),
        ("s = SplitToSequence(w, 2) n = SequenceLength(s) y = Trilu(w, n)", "Trilu"),
        (
            "s = SplitToSequence(w, 2) p = SequenceAt(s, 0) q = SequenceAt(s, -1) y = Sub(p, q)",
            "Split Sub",
        ),
        (
            "s = SplitToSequence(w, [1, 4]) p = SequenceAt(s, 0) q = SequenceAt(s, 1) "
            "y = Sub(p, q)",
            "Split Sub",
        ),
        ("s = SplitToSequence(w, sizes) y = SequenceAt(s, 1)", "Split"),
        ("s = SplitToSequence(x, 2) y = SequenceAt(s, 1)", "Slice"),
        (
            "s = SplitToSequence<axis = -1, keepdims = 0>(x) t = SequenceAt(s, i) "
            "y = Unsqueeze(t, [0])",
            "Gather Unsqueeze",
        ),
        ("s = SplitToSequence(x, 2) t = ConcatFromSequence<axis = -2>(s) y = Neg(t)", "Neg"),
        (
            "s = SplitToSequence<keepdims = 0>(x) "
            "t = ConcatFromSequence<axis = 0, new_axis = 1>(s) "
            "y = Neg(t)",
            "Neg",
        ),
        ("o = Optional(a) t = OptionalGetElement(o) y = Neg(t)", "Neg"),
        ("o = Optional(a) t = OptionalHasElement(o) y = Where(t, a, b)", "Where"),
        ("o = Optional<type = float[2,3]>() t = OptionalHasElement(o) y = Where(t, a, b)", "Where"),
        ("t = OptionalHasElement(a) y = Where(t, a, b)", "Where"),
    ],
)
def test_goes(body, left):
    assert ops(result(body).model) == left.split()


@pytest.mark.parametrize(
    "body",
    [
        PAIR + "y = SequenceAt(s, i)",
        PAIR + "t = SequenceInsert(s, x, i) y = SequenceAt(t, 0)",
        PAIR + "t = SequenceErase(s, i) y = SequenceAt(t, 0)",
        PAIR + "t = ConcatFromSequence<axis = 0, new_axis = 1>(s) y = Flatten(t)",
        "s = SplitToSequence(x, 2) y = SequenceAt(s, -1)",
        "s = SplitToSequence(x) n = SequenceLength(s) y = Trilu(w, n)",
        "s = SplitToSequence(x) y = ConcatFromSequence<axis = 1>(s)",
        "s = SplitToSequence<keepdims = 0>(x) y = ConcatFromSequence<axis = 1, new_axis = 1>(s)",
        # onnxruntime drops the axis here, and the specification keeps it.
        "s = SplitToSequence<keepdims = 0>(x, 1) t = SequenceAt(s, 0) y = Flatten(t)",
    ],
)
def test_stays(body):
    assert fired(result(body)) == []


def test_a_split_is_spelled_for_an_old_opset():
    body = "s = SplitToSequence(w, 2) p = SequenceAt(s, 0) q = SequenceAt(s, 2) y = Sub(p, q)"
    assert ops(result(body, opset=11).model) == ["Split", "Sub"]


def test_an_optional_input_may_be_empty():
    text = "g (optional(float[2]) o) => (bool y) { y = OptionalHasElement(o) }"
    assert fired(optimized(text)) == []


def collecting(body, stack="axis = 0, new_axis = 1", first="e"):
    inner = loop(
        f"n, go, {first}, x", "seq(float[3]) s, v", "seq(float[3]) t, w", f"w = Sin(v) {body}"
    )
    text = f"""e = SequenceEmpty() f = SequenceConstruct(x) rows, z = {inner}
        r = ConcatFromSequence<{stack}>(rows) y = Flatten(r)"""
    report = optimized(
        graph("int64 n, x", "float[A,B] y; z", text, "bool go = {1}"), given={"n": [0, 1, 4]}
    )
    saved = sum(change.removed - change.added for change in report.run.changes)
    assert saved == len(ops(report.run.source.to_proto())) - len(ops(report.model))
    return " ".join(op for op in ops(report.model) if op not in ("Flatten", "Reshape"))


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        (["u = Cos(v) t = SequenceInsert(s, u)"], "Loop Sin Cos"),
        (["t = SequenceInsert(s, w)"], "Loop Sin Identity"),
        (["t = SequenceInsert(s, v)"], "Loop Sin Identity"),
        (["t = SequenceInsert(s, x)", "axis = -1, new_axis = 1"], "Loop Sin Identity Transpose"),
    ],
)
def test_a_stacked_sequence_becomes_a_scan_output(arguments, left):
    assert collecting(*arguments) == left


@pytest.mark.parametrize(
    "arguments",
    [
        ["front = Constant<value_int = 0>() t = SequenceInsert(s, w, front)"],
        ["u = SequenceInsert(s, w) t = SequenceInsert(u, v)"],
        ["t = SequenceInsert(s, w)", "axis = 0"],
        ["t = SequenceInsert(s, w)", "axis = 0, new_axis = 1", "f"],
    ],
)
def test_any_other_sequence_stays_in_its_loop(arguments):
    assert "SequenceInsert" in collecting(*arguments)


def test_two_sequences_that_grow_from_one_stay_apart():
    body = """p = SequenceInsert(s, x) q = SequenceInsert(s, w) u = SequenceAt(p, 2)
        v = SequenceAt(q, 2) t = SequenceAt(s, -1) y = Concat<axis = 0>(u, v, t)"""
    (node,) = result(GROWN + body).model.graph.node
    assert node.input == ["x", "w", "b"]
