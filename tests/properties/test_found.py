"""The faults that random graphs have found, each cut down to a few nodes."""

import pytest
from support import feeds_for, parse

from properties.promises import Original, Trial, check

OLD = '<ir_version: 3, opset_import: ["": 7]>'
NORM = """m = ReduceMean(t, last)  d = Sub(t, m)  q = Mul(d, d)  v = ReduceMean(q, last)
    p = Add(v, epsilon)  s = Sqrt(p)  y = Div(d, s)"""

FOUND = {
    "a Constant holds no integers before opset 9": OLD
    + "g (float[4,3] x) => (int64[2] y) { y = Shape(x) }",
    "a loop that goes whole gives its own input": """
        g (bool go, float[2] x) => (float[2] y) <int64 n = {3}> {
            y = Loop(n, go, x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] v) {}>
        }""",
    "an initializer loses its reader, and then its body": """
        g (bool go, float[2] x) => (float[2] y) <int64 n = {3}> {
            t = Loop(n, go, x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] w)
                <float k = {2}> { w = Mul(v, k) }>
            u = Sin(t)
            y = Cos(x)
        }""",
    "a body decides a size, and a rule rounds": """
        g (bool c, float[2] x) => (float[?] y) <float k = {3}> {
            size = If(c) <then_branch = a () => (int64[1] p) { p = Constant<value_ints = [1]>() },
                else_branch = b () => (int64[1] q) { q = Constant<value_ints = [2]>() }>
            t = Mul(x, k)
            u = Mul(t, k)
            y = Tile(u, size)
        }""",
    "a Pad fills an empty axis for a pool": """
        g (float[1,1,N] x) => (float[1,1,M] y) <int64[6] pads = {0, 0, 1, 0, 0, 1}> {
            t = Pad(x, pads)
            y = AveragePool<kernel_shape = [2]>(t)
        }""",
    "the scales of a Resize are a matrix": """
        g (float[1,1,2,2] x) => (float[1,1,4,4] y) <float[1,4] scales = {1, 1, 2, 2}> {
            y = Resize(x, "", scales)
        }""",
    "a sequence joins an empty tensor of another rank": """
        g (float[2] a, float[4,2,0] b) => (float[M] y) {
            s = SequenceConstruct(a, b)
            y = ConcatFromSequence<axis = 0>(s)
        }""",
    "an instance norm of an empty axis": f"""
        g (float[3,2,N] x) => (float[3,2,N] y) <int64[1] last = {{-1}}, float epsilon = {{1e-5}}>
        {{ t = Sin(x)  {NORM} }}""",
    "a constant of a higher rank is reduced before a Transpose": """
        g () => (int32[1,2] y) <int32[2,1,2] k = {2, 6, 4, 8}, int64[1] last = {-1}> {
            t = ReduceMean<keepdims = 0>(k, last)
            y = Transpose(t)
        }""",
    "the logarithm of a Softmax of doubles with a NaN": """
        g (double[2,3] x) => (double[2,3] y) { r = Sqrt(x)  t = Softmax(r)  y = Log(t) }""",
    "an infinity in a constant that is resized": """
        g () => (float[1,1,1,8] y) <float[1,1,1,4] k = {1, 2, 3, inf}, float[4] s = {1, 1, 1, 2}> {
            y = Resize<mode = "linear">(k, "", s)
        }""",
    "folding shows that a branch which is not taken would fail": """
        g (bool c, float[4] x) => (float[M] y) <int64[1] two = {2}> {
            y = If(c) <else_branch = b () => (float[M] q) { q = Cos(x) },
                then_branch = a () => (float[M] p) {
                    size = Abs(two)  t = ConstantOfShape(size)  p = Add(x, t) }>
        }""",
    "a Resize reads a part of a shape whose rank onnx does not know": """
        g (bool go, float[N,2] x, float[1,1,2,2] image) => (float[1,1,2,M] y)
        <int64 n = {2}, int64[1] first = {0}, int64[3] head = {1, 1, 2}> {
            t = Loop(n, go, x) <body = b (int64 i, bool c, float[N,2] v) => (bool c, float[N,2] w)
                { w = Sin(v) }>
            shape = Shape(t)
            rows = Gather(shape, first)
            sizes = Concat<axis = 0>(head, rows)
            y = Resize(image, "", "", sizes)
        }""",
    "a Scan and the Scan in it need their inputs only to count trips": """
        g (float[2] x, float[2,3] a, float[2] b) => (float[2,3,2] y) {
            y = Scan(a, b) <num_scan_inputs = 2, body = o (float[3] p, float q) => (float[3,2] t) {
                t = Scan(p) <num_scan_inputs = 1, body = i (float r) => (float[2] u) { u = Sin(x) }>
            }>
        }""",
    "the scales of a constant's Resize are a matrix": """
        g () => (float[1,1,4] y) <float[1,1,2] k = {1, 2}, float[1,3] scales = {1, 1, 2}> {
            y = Resize<mode = "linear">(k, "", scales)
        }""",
    "folding shows that a loop which makes no trip would fail": """
        g (bool go, float[4] x) => (float[M] y) <int64 n = {3}, int64[1] two = {2}> {
            y = Loop(n, go, x) <body = b (int64 i, bool c, float[4] v) => (bool c, float[M] w) {
                size = Abs(two)  t = ConstantOfShape(size)  w = Add(v, t) }>
        }""",
    "an old Softmax of a constant vector": """<ir_version: 6, opset_import: ["": 11]>
        g () => (float[2] y) <float[2] k = {1, 2}> { y = Softmax<axis = -1>(k) }""",
    "one Scan only counts the trips of the next": """
        g (float[2] x, float[3] a, float[3] b) => (float[3,2] y) {
            t = Scan(a, b) <num_scan_inputs = 2,
                body = one (float p, float q) => (float u) { u = Sin(p) }>
            y = Scan(a, t) <num_scan_inputs = 2,
                body = two (float r, float s) => (float[2] v) { v = Cos(x) }>
        }""",
    "a size equals an output that an If no longer has": """
        g (bool c, float[N] x) => (int64 size, float[N] y) {
            size, spare, y = If(c) <
                then_branch = a () => (int64 m, float[N] d, float[N] p) {
                    m = Size(x)  d = Abs(x)  t = Sin(x)  p = Tanh(t) },
                else_branch = b () => (int64 n, float[N] e, float[N] q) {
                    n = Size(x)  e = Neg(x)  u = Cos(x)  q = Tanh(u) }>
        }""",
    "a Reshape target with a real 0 and a -1 becomes a constant": """
        g (float[0,6] x) => (float[0,M] y) <int64[1] rest = {-1}> {
            rows = Shape<end = 1>(x)
            target = Concat<axis = 0>(rows, rest)
            y = Reshape<allowzero = 1>(x, target)
        }""",
    "a LayerNormalization of constant doubles": """
        g () => (double[3] y) <double[3] k = {0.1, 0.7, 2.3}> { y = LayerNormalization(k, k) }""",
    "a -1 stands beside a real 0": """
        g (float[2,N,N] x, int64[3] b = {1, -1, 0}) => (float[A,B,C] y)
            <int64[4] a = {1, 1, 0, 0}> {
            t = Reshape<allowzero = 1>(x, a)
            y = Reshape<allowzero = 1>(t, b)
        }""",
    "the branches of an old If differ in size": """<ir_version: 5, opset_import: ["": 10]>
        g (bool c) => (float[M] y) <float[1] k = {2}, int64[1] two = {-2}> {
            y = If(c) <then_branch = a () => (float[P] p) { n = Abs(two)  p = ConstantOfShape(n) },
                else_branch = b () => (float[Q] q) { q = Neg(k) }>
        }""",
    "folding shows that a Concat has an empty input of another shape": """
        g (float[2,3] x) => (float[2,M] y) <int64[1] zero = {0}, int64[1] two = {2}> {
            axis = Neg(two)
            none = Slice(x, zero, zero, axis)
            y = Concat<axis = 1>(none, x)
        }""",
    "only a declared shape tells how many sizes a Resize gets": """
        g (float[1,1,2,2] x, int64[N] last) => (float[1,1,A,B] y)
            <int64[3] first = {1, 1, 4}, int64[4] sizes> {
            t = Identity(x)
            sizes = Concat<axis = 0>(first, last)
            y = Resize(t, "", "", sizes)
        }""",
    "only a Reshape tells onnxruntime the rank of a Scan's output": """
        g (float[2] x, float[2,3] z, int64[1] axes = {-1}) => (float[2,2,3] y)
            <int64[2] same = {2, 3}> {
            y = Scan(x) <num_scan_inputs = 1, body = b (float step) => (float[] u) {
                m = ReduceMean(z, axes)  p = Max(z, m)  r = Reshape(p, same)  u = Sin(r) }>
        }""",
    "a Scan reads an output whose declared size is stale": """
        g (float[2,N] x) => (float[2,1] e, float[2,N] y) <int64 n = {1}, bool go = {1}> {
            e = Neg(x)
            y = Scan(e) <num_scan_inputs = 1, body = b (float[] row) => (float[?] u) {
                u = Loop(n, go, row) <body = l (int64 i, bool c, float[?] v)
                    => (bool c, float[?] w) { w = Sin(v) }> }>
        }""",
    "an output's stale shape stops a rule, and is then corrected": """
        g (float[N,2] x) => (float[1,2] e, float[N,2] f, float[N,2] y) {
            t = Sin(x)  e = Identity(t)  f = Cos(t)  u = Identity(e)  y = Neg(u)
        }""",
    "a branch's stale shape stops a rule, and is then left out": """
        g (bool c, float[N,2] x) => (float[N,2] y, float[N,2] z) {
            y, z = If(c) <then_branch = a () => (float[1,2] e, float[N,2] f) {
                    t = Sin(x)  e = Identity(t)  u = Identity(t)  f = Cos(u) },
                else_branch = b () => (float[N,2] p, float[N,2] q) { p = Neg(x)  q = Abs(x) }>
        }""",
    "an outer constant shows that a loop which makes no trip would fail": """
        g (float[N,0,1] x, bool go) => (int64[?] y) <int64[2] target = {-1, 0}, int64 one = {1}> {
            trips = Cast<to = 7>(go)
            y = Loop(trips, go) <body = b (int64 i, bool c) => (bool d, int64 size) {
                s = Shape(x)  t = Reshape(x, s)  u = Reshape(t, target)
                sizes = Shape(u)  size = Gather(sizes, one)  d = Identity(c) }>
        }""",
    "a branch declares a size that is false, and that nothing refutes": """
        g (bool c, float[N,6,M] x) => (float[?,?,?] y)
            <int64[3] target = {3, 0, -1}, int64[1] zero = {0}, int64[1] one = {1}> {
            y = If(c) <then_branch = a () => (float[3,K,6] p) {
                    t = Reshape(x, target)  s = Shape(t)  k = Gather(s, one)
                    same = Concat<axis = 0>(zero, k, zero)  p = Reshape(t, same) },
                else_branch = b () => (float[?,?,?] q) { q = Neg(x) }>
        }""",
    "a branch pads away more than there is": """
        g (bool c, float[4,0] x) => (float[4,0] y)
            <int64[4] pads = {0, 0, 0, -1}, int64[1] zero = {0}, int64[2] ends = {4, 0}> {
            y = If(c) <then_branch = a () => (float[4,0] p) { p = Neg(x) },
                else_branch = b () => (float[4,0] q) { k = Abs(zero)  t = Pad(x, pads)
                    starts = Concat<axis = 0>(k, k)  q = Slice(t, starts, ends) }>
        }""",
    "a loop collects a copy of outer strings": """
        g (int64[2] x) => (string[M,2] y) <int64 n = {3}, bool go = {1}, int64[1] one = {1}> {
            s = Cast<to = 8>(x)
            y = Loop(n, go) <body = b (int64 i, bool c) => (bool c, string[2] u)
                { u = Tile(s, one) }>
        }""",
    "a difference that is nearly zero becomes a truth value": """
        g (float[9,1] x, bool[1] like) => (bool[9,1] y) <int64[1] one = {1}> {
            e = Exp(x)  s = ReduceSum(e, one)  l = Log(s)  d = Sub(x, l)  y = CastLike(d, like)
        }""",
    "a loop collects the strings that it carries": """
        g (int64[2] x) => (string[M,2] y) <int64 n = {3}, bool go = {1}, int64[1] all = {-1}> {
            s = Cast<to = 8>(x)
            p, q, y = Loop(n, go, s, s) <body = b (int64 i, bool c, string[2] v, string[2] w)
                => (bool c, string[2] a, string[2] d, string[2] u) {
                a = Reshape(v, all)  d = Identity(w)  u = Identity(a) }>
        }""",
    "a value with a stale shape becomes the output of a branch": """
        g (bool c, float[N] x) => (float[1] y) <int64[1] i = {0}> {
            y = If(c) <
                then_branch = a () => (float[1] p) <float[3] t> { t = Sin(x)  p = Gather(t, i) },
                else_branch = b () => (float[1] q) <float[3] u> { u = Cos(x)  q = Gather(u, i) }>
        }""",
    "a pool whose size onnx gets wrong becomes the output of a branch": """
        <ir_version: 9, opset_import: ["": 19]>
        g (bool c, float[1,1,3] x, float[1,1,3] z) => (int64[3] y) {
            y = If(c) <
                then_branch = a () => (int64[3] p) {
                    t = AveragePool<ceil_mode = 1, kernel_shape = [2], strides = [3]>(x)
                    p = Shape(t) },
                else_branch = b () => (int64[3] q) {
                    u = AveragePool<ceil_mode = 1, kernel_shape = [2], strides = [3]>(z)
                    q = Shape(u) }>
        }""",
}  # fmt: skip

WITH_OPTIONS = {
    "the input of a dead body is protected": ({"protect": ["v"]}, """
        g (bool go, float[2] x) => (float[2] y) <int64 n = {3}> {
            t = Loop(n, go, x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] w)
                { w = Sin(v) }>
            y = Cos(x)
        }"""),
    "a new output of a body needs an Identity": ({"avoid_ops": ["Identity"]}, """
        g (float[3] x) => (float[M,3] y) <int64 n = {3}, bool go = {1}> {
            none = SequenceEmpty()
            all, last = Loop(n, go, none, x)
                <body = b (int64 i, bool c, seq(float[3]) s, float[3] v)
                => (bool c, seq(float[3]) more, float[3] w) {
                w = Sin(v)
                more = SequenceInsert(s, w) }>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
        }"""),
    "a branch that would fail has to stay": (
        {"skip": "drop_failing_branch"},
        FOUND["folding shows that a branch which is not taken would fail"],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", [*FOUND, *WITH_OPTIONS])
def test_a_fault_that_was_found_is_gone(name):
    options, text = WITH_OPTIONS.get(name) or ({}, FOUND[name])
    model = parse(text)
    sizes = {"N": (0, 1, 3)}
    original = Original(model, list(feeds_for(model, sizes)))
    assert original.runs
    check(original, Trial(options))
