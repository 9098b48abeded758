"""Rare types, attributes and inputs, on which a rule that looks sound would be wrong."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import assert_equivalent, fired, parse

import nbpasses as nbp

INF, NAN = np.inf, np.nan
WORDS = np.array([["a", "b"], ["c", "d"]], object)


def floats(*rows):
    return np.array(rows, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def at(opset, text):
    return f'<ir_version: 10, opset_import: ["": {opset}]> {text}'


CORNERS = {
    "a row of strings is sliced out": (
        """g (string[2,2] x) => (string[2] y) <int64[1] zero = {0}, int64[1] one = {1}>
        { t = Slice(x, zero, one, zero)  y = Squeeze(t, zero) }""",
        {"x": WORDS},
    ),
    "rows of strings are repeated": (
        """g (string[2,2] x) => (string[4,2] y)
        <int64[1] one = {1}, int64[3] copies = {1, 2, 1}, int64[2] merged = {4, 2}>
        { t = Unsqueeze(x, one)  u = Expand(t, copies)  y = Reshape(u, merged) }""",
        {"x": WORDS},
    ),
    "a Loop appends the same strings to a sequence": (
        """g (string[2] x, int64 n) => (string[?,?] y) <bool go = {1}> {
        none = SequenceEmpty<dtype = 8>()
        rows = Loop(n, go, none) <body = b (int64 i, bool c, seq(string[?]) s)
            => (bool d, seq(string[?]) more) { d = Identity(c)  more = SequenceInsert(s, x) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(rows) }""",
        {"x": WORDS[0], "n": np.array(3)},
    ),
    "twin outputs are sequences of opset 13": (
        at(13, """g (float[3] x) => (seq(float[3]) y, seq(float[3]) z)
        { y = SequenceConstruct(x, x)  z = SequenceConstruct(x, x) }"""),
        {"x": ones(3)},
    ),
    "twin outputs are optionals of opset 15": (
        at(15, """g (float[3] x) => (optional(float[3]) y, optional(float[3]) z)
        { y = Optional(x)  z = Optional(x) }"""),
        {"x": ones(3)},
    ),
    "an epsilon is too small for float16": (
        """g (float16[2] x) => (float16[2] y) <float epsilon = {1e-10}>
        { e = Cast<to = 10>(epsilon)  t = Add(x, e)  y = Log(t) }""",
        {"x": np.zeros(2, np.float16)},
    ),
    "a mask is too large for float16": (
        """g (float16[2] x) => (float16[2] y) <float mask = {-1e9}>
        { m = Cast<to = 10>(mask)  t = Add(x, m)  y = Softmax(t) }""",
        {"x": np.zeros(2, np.float16)},
    ),
    "a bound of a Slice of opset 10 is computed": (
        at(10, """g (float[B,T,8] x) => (float[?,?,?] y)
        <int64[1] one = {1}, int64[1] end = {9999}, int64 start = {1}> {
        s = Unsqueeze<axes = [0]>(start)  t = Slice(x, s, end, one)
        m = ReduceMean<axes = [1]>(t)  d = Sub(x, m)  y = Softmax<axis = 2>(d) }"""),
        {"x": ones(3, 6, 8)},
    ),
    "auto_pad is empty": (
        """g (float[1,1,5] x, float[1,1,3] w) => (int64[3] y)
        { t = Conv<auto_pad = "", pads = [1, 1]>(x, w)  y = Shape(t) }""",
        {"x": ones(1, 1, 5), "w": ones(1, 1, 3)},
    ),
    "transposed values are cast to float8": (
        at(19, """g (float[2,3] a, float[2,3] b) => (float[3,2] y) {
        p = Transpose(a)  q = Transpose(b)  s = Add(p, q)  t = Cast<to = 17>(s)
        y = Cast<to = 1>(t) }"""),
        {"a": ones(2, 3), "b": ones(2, 3)},
    ),
    "unsqueezed values are cast to int4": (
        at(23, """g (float[6] a, float[6] b) => (float[1,6] y) <int64[1] zero = {0}> {
        p = Unsqueeze(a, zero)  q = Unsqueeze(b, zero)  s = Mul(p, q)  t = Cast<to = 22>(s)
        y = Cast<to = 1>(t) }"""),
        {"a": ones(6), "b": ones(6)},
    ),
    "the parts of a Split are cast to float8": (
        at(23, """g (float[6] x) => (float[3] y, double[3] z) {
        a, b = Split<num_outputs = 2>(x)  p = Cast<to = 17>(a)  q = Cast<to = 17>(b)
        y = Cast<to = 1>(p)  z = Cast<to = 11>(q) }"""),
        {"x": ones(6)},
    ),
    "a Sum of opset 7 does not broadcast": (
        at(7, """g (float[2,3] x, float[1,3] row) => (float[2,3] y) <int64[2] copies = {2, 1}>
        { t = Tile(row, copies)  y = Sum(x, t) }"""),
        {"x": ones(2, 3), "row": ones(1, 3)},
    ),
    "an empty past has another batch size": (
        """g (float[1,P] past, float[B,L] x) => (float[?,?] t, int64[1] y)
        { t = Concat<axis = 1>(past, x)  y = Shape<end = 1>(x) }""",
        {"past": ones(1, 0), "x": ones(3, 2)},
    ),
    "a broadcast size is not negative, and still 0": (
        """g (float[1,1,N] x, float[M] b) => (float[?,?,?] y, bool[1] empty) <int64[1] zero = {0}> {
        p = MaxPool<kernel_shape = [3]>(x)  t = Add(p, b)  s = Shape(t)  y = ConstantOfShape(s)
        m = Shape(b)  empty = Equal(m, zero) }""",
        {"x": ones(1, 1, 3), "b": ones(0)},
    ),
    "a slope widens its PRelu": (
        """g (float[N] x) => (float[?] y, int64[1] size) <float[3] slope = {1, 1, 1}>
        { t = PRelu(x, slope)  y = Neg(t)  size = Shape(t) }""",
        {"x": ones(1)},
    ),
    "an odd exponent does not fit a float": (
        "g () => (float[1] y) <float[1] a = {-1}, int64[1] b = {16777217}> { y = Pow(a, b) }",
        {},
    ),
    "a Range starts at -0.0": (
        """g () => (float[?] y) <float a = {-0.0}, float b = {3}, float one = {1}>
        { t = Range(a, b, one)  y = Reciprocal(t) }""",
        {},
    ),
    "a padded input is smaller than its pool": (
        at(18, """g (float[1,1,H,4] x) => (float[1,1,A,B] y)
        <int64[8] pads = {0, 0, 0, 0, 0, 0, 0, 1}> { t = Pad(x, pads)
        y = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(t) }"""),
        {"x": ones(1, 1, 2, 4)},
    ),
    "a MaxPool with unread indices meets -inf and NaN": (
        """g (float[1,1,4] x) => (float[1,1,2] y)
        { y, indices = MaxPool<kernel_shape = [2], strides = [2]>(x) }""",
        {"x": floats([[-INF, -INF, NAN, 1]])},
    ),
    "a branch that is not taken asks for more than there is": (
        """g (float[3] x, bool c) => (float[M] y) <int64[1] two = {2}> {
        y = If(c) <then_branch = t () => (float[?] a) { k = Add(two, two)  a, i = TopK(x, k) },
            else_branch = e () => (float[?] b) { b = Neg(x) }> }""",
        {"x": ones(3), "c": np.array(False)},
    ),
    "a branch runs a -1 beside a real 0": (
        """g (bool c, float[0,3] x) => (float y) <int64[2] k = {0, 1}> {
        y = If(c) <then_branch = t () => (float a) { n = Neg(k)  r = Reshape<allowzero = 1>(x, n)
                s = ReduceSum<keepdims = 0>(r)  a = Cos(s) },
            else_branch = e () => (float b) { b = ReduceSum<keepdims = 0>(x) }> }""",
        {"x": ones(0, 3), "c": np.array(True)},
    ),
    "both branches end in a type that their If cannot give": (
        at(13, """g (bool c, float[2] x, int32[2] z) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] a) { u = Cast<to = 16>(z)  a = Cast<to = 1>(u) },
            else_branch = e () => (float[2] b) { w = Cast<to = 16>(x)  b = Cast<to = 1>(w) }> }"""),
        {"c": np.array(True), "x": ones(2), "z": np.ones(2, np.int32)},
    ),
    "two Loops differ in the rank of their counter": (
        """g (int64 n, bool go) => (int64[A] y, int64[A,1] z) {
        y = Loop(n, go) <body = b (int64 i, bool c) => (bool d, int64 s)
            { d = Identity(c)  s = Neg(i) }>
        z = Loop(n, go) <body = b (int64[1] i, bool c) => (bool d, int64[1] s)
            { d = Identity(c)  s = Neg(i) }> }""",
        {"n": np.array(3), "go": np.array(True)},
    ),
    "a huge factor follows a product of huge and tiny values": (
        """g (float[1,1,2] x, float[1,2,2] v) => (float[1,1,2] y)
        <float[2,2] w = {1, 2, 3, 4}, float k = {1e10}>
        { t = MatMul(x, w)  u = MatMul(t, v)  y = Mul(u, k) }""",
        {"x": ones(1, 1, 2) * 1e29, "v": ones(1, 2, 2) * 1e-29},
    ),
}  # fmt: skip


def check(model, feed, tolerance=1e-6):
    result = nbp.optimize(model).model
    onnx.checker.check_model(result, full_check=True)
    assert_equivalent(model, result, [feed], tolerance)
    assert fired(nbp.optimize(result)) == []


@pytest.mark.parametrize("name", CORNERS)
def test_the_result_is_right_where(name):
    text, feed = CORNERS[name]
    check(parse(text), feed)


def test_no_channel_of_float16_weights_is_scaled_into_nothing():
    model = parse("""g (float16[1,2] x) => (float16[1,1] y)
        <float[2] k = {60000, 1}, float[2,1] w = {0.001, 0.001}>
        { t = Div(x, k)  y = MatMul(t, w) }""")
    for tensor in model.graph.initializer:
        half = numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(numpy_helper.from_array(half, tensor.name))
    check(model, {"x": np.array([[60000, 1]], np.float16)}, 5e-3)


def test_a_scale_stops_at_a_sparse_bias():
    model = parse("""g (float[2,3,2] x) => (float[2,2,3] y)
        <float[2,2] w = {1, 2, 3, 4}, float k = {8}> { t = MatMul(x, w)
        a = Add(t, bias)  u = Transpose<perm = [0, 2, 1]>(a)  y = Div(u, k) }""")
    values, places = numpy_helper.from_array(floats(5), "bias"), np.array([1], np.int64)
    bias = helper.make_sparse_tensor(values, numpy_helper.from_array(places), [2])
    model.graph.sparse_initializer.append(bias)
    assert fired(nbp.optimize(model)) == []


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        ("seq(map(int64, float))", "ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2]>"),
        ("int4[1,2]", "Cast<to = 22>"),
    ],
)
def test_twin_outputs_that_no_identity_takes_stay_apart(kind, step):
    model = parse(f"""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
        g (float[1,2] x) => ({kind} y, {kind} z) {{ y = {step}(x)  z = {step}(x) }}""")
    assert nbp.optimize(model).kept.reason.tolist() == ["no-identity"]
