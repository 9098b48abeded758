"""Neighbours that one operator can do the work of merge, and lookalikes stay."""

import numpy as np
import pytest
from support import fired, ops, optimized, reasons
from support.cases import case

import nbpasses as nbp

SIZES = {"N": (0, 1, 5), "M": (0, 1, 4)}
EDGES = {"e": [[-0.0, 0.0, np.nan, np.inf, -np.inf, -7.5, 0.25, 9.0]], "k": [[-128, -3, 0, 127]]}
E, K = "float[8] e", "int8[4] k"
SWAP = "Transpose<perm = [0, 2, 1]>"


def run(inputs, body, opset=20, **options):
    model = case(inputs, body, opset)
    sizes = {name: sizes for name, sizes in SIZES.items() if name in inputs}
    only = ["merge_chains", "eliminate_noops"]
    return optimized(model, dims=sizes, given=EDGES, only=only, **options)


EXACT = [
    # Reshapes
    ("float[N,6] x", "a = Reshape(x, [0, 2, 3]) y = Reshape(a, [0, 3, 2])", "Reshape"),
    ("float[N,6] x", "a = Reshape(x, [-1, 3]) y = Reshape(a, [-1, 1, 3])", "Reshape"),
    ("float[N,M] x", "a = Unsqueeze(x, [-1]) y = Unsqueeze(a, [0, 2])", "Unsqueeze"),
    ("float[N,1,M] x", "a = Squeeze(x, [1]) b = Unsqueeze(a, [1]) y = Relu(b)", "Relu"),
    ("float[N,M,1] x", "a = Squeeze(x, [2]) y = Flatten<axis = 0>(a)", "Reshape"),
    ("float[N,3] x", f"a = Unsqueeze(x, [2]) y = {SWAP}(a)", "Unsqueeze"),
    ("float[N,1] x", "a = Gather<axis = 1>(x, 0) b = Unsqueeze(a, [1]) y = Relu(b)", "Relu"),
    ("float[N,3] x", "a = ReduceMax(x, [1]) y = Squeeze(a, [1])", "ReduceMax"),
    (
        "float[N,6] x",
        "a = Reshape(x, [-1, 2, 3]) b = Tanh(a) c = Mul(a, b) y = Reshape(c, [0, 6])",
        "Tanh Mul",
    ),
    (
        "float[N,3] x",
        "a = ReduceSum<keepdims = 0>(x, [1]) b = Mul(a, 0.5) y = Unsqueeze(b, [1])",
        "ReduceSum Mul",
    ),
    # Transposes
    ("float[2,3,4] x", f"a = {SWAP}(x) b = {SWAP}(a) y = Relu(b)", "Relu"),
    ("float[2,3,4] x", f"a = Transpose(x) y = {SWAP}(a)", "Transpose"),
    (
        "float[3,3] x",
        f"a = Transpose(x) b = Unsqueeze(a, [0]) y = {SWAP}(b)",
        "Unsqueeze",
    ),
    ("float[N,3,3] x", f"a = {SWAP}(x) b = Mul(a, [1.0, 2.0, 3.0]) y = {SWAP}(b)", "Mul"),
    ("float[N,3,3] x", f"a = {SWAP}(x) b = Softmax(a) y = {SWAP}(b)", "Softmax"),
    (
        "float[N,3,3] x",
        f"a = {SWAP}(x) b = Pad(a, [0, 1, 0, 0, 0, 2]) c = Slice(b, [1], [3], [-1]) y = {SWAP}(c)",
        "Pad Slice",
    ),
    (
        "float[2,3] p, float[2,3] q",
        "a = Transpose(p) b = Transpose(q) y = Concat<axis = 0>(a, b)",
        "Concat Transpose",
    ),
    # Slices, Splits and Concats
    ("float[N] x", "a = Slice(x, [1], [-1]) y = Slice(a, [1], [-1])", "Slice"),
    ("float[N] x", "a = Slice(x, [1], [END], [0], [2]) y = Slice(a, [1], [3])", "Slice"),
    (E, "a = Slice(e, [-2], [-99], [0], [-1]) y = Slice(a, [2], [END], [0], [2])", "Slice"),
    (
        "float[N] x",
        "a = Slice(x, [-1], [-END], [0], [-1]) b = Slice(a, [-1], [-END], [0], [-1]) y = Relu(b)",
        "Relu",
    ),
    ("float[N,M] x", "a = Slice(x, [-1], [END], [1]) y = Squeeze(a, [-1])", "Gather"),
    ("float[2,N] x", "a = Gather(x, [0]) b = Gather(x, [-1]) y = Sub(a, b)", "Split Sub"),
    (
        "float[N] x",
        "a = Slice(x, [0], [2]) b = Slice(x, [2], [END]) c = Concat<axis = 0>(a, b) y = Relu(c)",
        "Relu",
    ),
    (E, "a, b = Split(e, [3, 5]) y = Concat<axis = -1>(b, a, b)", "Split Concat"),
    (
        E,
        "a = Concat<axis = 0>(e, e) b = Concat<axis = -1>(e, a) y = Concat<axis = 0>(b, e)",
        "Concat",
    ),
    (
        "float[N] p, float[N] q",
        "a = Unsqueeze(p, [0]) b = Unsqueeze(q, [0]) c = Concat<axis = 0>(a, b)"
        " d = Gather(c, -1) y = Relu(d)",
        "Relu",
    ),
    ("float[2] p, float[4] q", "a = Concat<axis = 0>(p, q) y = Slice(a, [3], [5])", "Slice"),
    (E, "a, b = Split(e, [4, 4]) c = Add(a, 1.0) d = Add(2.0, b) y = Div(c, d)", "Add Split Div"),
    (
        E,
        "a, b, c = Split(e, [2, 2, 4]) p = Add(a, 1.0) q = Add(b, 2.0)"
        " y = Concat<axis = 0>(c, q, p)",
        "Add Split Concat",
    ),
    (
        "float[N,8] x",
        "a, b = Split<axis = 1>(x, [4, 4]) p = Reshape(a, [0, 2, 2]) q = Reshape(b, [0, 2, 2])"
        " y = Sub(p, q)",
        "Reshape Split Sub",
    ),
    ("float[N] x", "a = Pad(x, [1, 0]) y = Pad(a, [1, 2], 0.0)", "Pad"),
    (
        "float[2,3] x, float[2,3] new",
        "r = Range(0, 2, 1) c = Range(0, 3, 1) column = Unsqueeze(r, [1])"
        " a = Expand(column, [2, 3]) b = Expand(c, [2, 3]) p = Unsqueeze(a, [2])"
        " q = Unsqueeze(b, [2]) i = Concat<axis = 2>(p, q) t = ScatterND(x, i, new) y = Relu(t)",
        "Relu",
    ),
    # Casts and broadcasts
    (E, "a = Cast<to = 11>(e) b = Cast<to = 1>(a) y = Relu(b)", "Relu"),
    (K, "a = Cast<to = 7>(k) b = Cast<to = 6>(a) y = Cast<to = 1>(b)", "Cast"),
    ("float[N,3] x, float[3] r", "s = Shape(x) a = Expand(r, s) y = Sub(a, x)", "Sub"),
    ("float[N,3] x, float[3] r", "a = Unsqueeze(r, [0]) y = Sub(a, x)", "Sub"),
    ("float[N,3] x, float[N,1] c", "a = Tile(c, [1, 3]) y = Mul(a, x)", "Mul"),
    ("float[N] x", "s = Shape(x) a = ConstantOfShape(s) y = Sub(a, x)", "Sub"),
    ("float[N] x", "s = Shape(x) a = ConstantOfShape(s) y = Sub(2.0, a)", "Shape ConstantOfShape"),
    ("float[N] x", "a = Tile(x, [2]) y = Tile(a, [3])", "Tile"),
    # Arithmetic and logic
    (E, "a = Neg(e) y = Sub(e, a)", "Add"),
    (E, "a = Neg(e) b = Div(a, 3.0) y = Neg(b)", "Div"),
    (E, "a = Neg(e) b = Abs(a) y = Relu(b)", "Abs"),
    (K, "a = Mul(k, int8:0) y = Cast<to = 1>(a)", "Expand Cast"),
    (E, "a = Round(e) y = Ceil(a)", "Round"),
    (E, "a = Clip(e, -1.0, 6.0) y = Relu(a)", "Clip"),
    (E, "a = Max(e, -2.0) y = Min(3.0, a)", "Clip"),
    (E, "a = Min(e, 3.0) y = Min(a, 2.0)", "Min"),
    (E, "a = Clip(e, 1.0, 2.0) y = Clip(a, 3.0, 4.0)", "Clip"),
    (K, "a = Add(k, int8:100) b = Sub(int8:-100, a) y = Cast<to = 1>(b)", "Sub Cast"),
    (K, "a = Div(k, int8:2) b = Div(a, int8:5) y = Cast<to = 1>(b)", "Div Cast"),
    (E, "a = Neg(e) b = Where(bool:0, a, e) y = Tanh(b)", "Tanh"),
    (E, "c = IsNaN(e) n = Not(c) a = Where(n, e, 0.0) y = Exp(a)", "IsNaN Where Exp"),
    (E, "a = Neg(e) i = ArgMax(a) y = Cast<to = 1>(i)", "ArgMin Cast"),
]

ROUNDING = [
    ("float[N,3] x", "a = Mul(x, 3.0) y = Div(a, [2.0, 4.0, 7.0])", "Mul"),
    ("float[N] x", "a = Sub(1.0, x) y = Sub(5.0, a)", "Add"),
    ("float[N] x", "a = Mul(x, 2.0) b = Sub(1.0, a) c = Mul(b, 3.0) y = Add(c, 0.5)", "Mul Sub"),
    ("float[2,N,4] x", "a = ReduceMean(x, [0]) y = ReduceMean(a, [2])", "ReduceMean"),
    ("float[2,3,4] x", "a = ReduceL1(x, [0]) y = ReduceSum<keepdims = 0>(a, [0, 2])", "ReduceL1"),
    ("float[N,3,3] x", f"a = {SWAP}(x) b = ReduceSum(a, [1]) y = {SWAP}(b)", "ReduceSum"),
    (E, "a = Neg(e) b = Where(bool:1, e, a) y = Tanh(b)", "Tanh"),
]

LOOKALIKES = [
    # -1 cannot be inferred where N is 0, and 0 would copy the wrong size.
    ("float[N,M,2] x", "a = Flatten(x) y = Reshape(a, [0, 0, 1])", "dynamic-target"),
    ("float[2,3] x", "a = Transpose(x) y = Reshape(a, [2, 3])", None),
    ("float[2,3] x", "a = Reshape(x, [3, 2]) b = Transpose(a) y = Reshape(b, [6])", None),
    ("float[N] x", "a = Slice(x, [-3], [END]) y = Slice(a, [1], [2])", "unknown-size"),
    ("float[N] x", "a = Slice(x, [-3], [END]) y = Squeeze(a, [0])", None),
    (E, "a = Slice(e, [0], [4]) b = Slice(e, [3], [7]) y = Sub(a, b)", None),
    (E, "a, b = Split(e, [4, 4]) y = Concat<axis = 0>(b, a)", None),
    ("float[2,2] x", "a, b = Split(x, [1, 1]) y = Concat<axis = 1>(a, b)", None),
    ("float[2,2] x", "a = Concat<axis = 0>(x, x) y = Concat<axis = 1>(a, a)", None),
    ("float[N] p, float[3] q", "a = Concat<axis = 0>(p, q) y = Slice(a, [0], [2])", None),
    (E, "a = Pad(e, [-1, 0]) y = Pad(a, [1, 0])", "crops"),
    (E, "a = Pad(e, [1, 0], -0.0) y = Pad(a, [1, 0])", "different-fill"),
    (
        E,
        'a = Pad<mode = "reflect">(e, [1, 0]) y = Pad<mode = "reflect">(a, [2, 0])',
        "different-fill",
    ),
    ("float[2] x, float[2] new", "i = Unsqueeze([1, 0], [1]) y = ScatterND(x, i, new)", None),
    (E, "a = Cast<to = 10>(e) y = Cast<to = 1>(a)", "lossy"),
    (K, "a = Cast<to = 2>(k) y = Cast<to = 1>(a)", "lossy"),
    ("float[N] x, float[1] r", "a = Expand(r, [5]) y = Add(a, x)", None),
    ("float[3] x, float[3] r", "a = Unsqueeze(r, [0]) y = Add(a, x)", None),
    ("float[4] x, float[2] r", "a = Tile(r, [2]) y = Add(a, x)", None),
    (E, "s = Shape(e) a = ConstantOfShape(s) y = Max(a, e)", None),
    (E, "y = Mul(e, 0.0)", None),
    (E, "a = Relu(e) y = Abs(a)", None),
    (E, "a = Reciprocal(e) y = Reciprocal(a)", None),
    (E, "a = Sub(e, e) y = Neg(a)", None),
    (K, "a = Mul(k, int8:2) b = Div(a, int8:2) y = Cast<to = 1>(b)", None),
    (K, "a = Div(k, int8:16) b = Div(a, int8:16) y = Cast<to = 1>(b)", "extreme-constants"),
    (E, "a = Mul(e, 1.0e30) y = Mul(a, 1.0e30)", "extreme-constants"),
    (E, "a = Sub(1.0, e) y = Add(a, 1.0e-12)", "extreme-constants"),
    (E, "a = Div(e, 3.0) b = Mul(a, 3.0) y = Floor(b)", "decides-size"),
    (E, "a = Neg(e) b = Where(bool:1, e, a) y = Reciprocal(b)", "signed-zero"),
    (
        "float[2,3,3] x",
        f"a = {SWAP}(x) m = ReduceMean(a, [2]) s = Sqrt(m) b = Div(a, s) y = {SWAP}(b)",
        None,
    ),
]


@pytest.mark.parametrize(("inputs", "body", "left"), EXACT)
def test_a_chain_merges_bit_for_bit(inputs, body, left):
    assert ops(run(inputs, body, exact=True).model) == left.split()


@pytest.mark.parametrize(("inputs", "body", "left"), ROUNDING)
def test_a_chain_merges_up_to_rounding(inputs, body, left):
    report = run(inputs, body)
    assert ops(report.model) == left.split()
    assert nbp.ROUNDING in {change.safety for change in report.run.changes}


@pytest.mark.parametrize(("inputs", "body", "reason"), LOOKALIKES)
def test_a_lookalike_stays(inputs, body, reason):
    report = run(inputs, body)
    assert fired(report) == []
    assert set(reasons(report)) == ({reason} if reason else set())


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Unsqueeze<axes = [0]>(e) y = Unsqueeze<axes = [2]>(a)", "Unsqueeze"),
        ("a = Slice<starts = [1], ends = [7]>(e) y = Slice<starts = [1], ends = [-1]>(a)", "Slice"),
        ("a = Pad<pads = [1, 0], value = 2.0>(e) y = Pad<pads = [1, 1], value = 2.0>(a)", "Pad"),
        ("a = Relu(e) y = Clip<max = 6.0>(a)", "Clip"),
    ],
)
def test_parameters_as_attributes(body, left):
    assert ops(run(E, body, 9).model) == [left]


def test_the_old_softmax_flattens_so_transposes_stay_around_it():
    assert fired(run("float[2,3,3] x", f"a = {SWAP}(x) b = Softmax(a) y = {SWAP}(b)", 11)) == []


@pytest.mark.parametrize(
    ("opset", "axes", "left"), [(12, "<axes = [{}]>({})", 2), (13, "({1}, [{0}])", 1)]
)
def test_a_mask_stays_as_onnxruntime_fuses_it(opset, axes, left):
    first, second = axes.format(1, "mask"), axes.format(2, "a")
    body = f"a = Unsqueeze{first} b = Unsqueeze{second} c = Cast<to = 1>(b) y = Sub(1.0, c)"
    assert ops(run("int64[N,M] mask", body, opset).model).count("Unsqueeze") == left


def test_transposes_stay_between_quantizers():
    body = (
        f"d = DequantizeLinear(x, 0.5) a = {SWAP}(d) b = Relu(a) c = {SWAP}(b)"
        " q = QuantizeLinear(c, 0.5) y = Cast<to = 1>(q)"
    )
    assert fired(run("uint8[2,3,3] x", body)) == []


def test_a_split_into_many_parts_keeps_their_sizes():
    parts = [f"p{i}" for i in range(70)]
    steps = " ".join(f"u{part} = Unsqueeze({part}, [0])" for part in parts)
    joined = ", ".join(f"u{part}" for part in reversed(parts))
    body = f"{', '.join(parts)} = Split(x, {[2] * 70}) {steps} y = Concat<axis = 1>({joined})"
    assert ops(run("float[140] x", body).model) == ["Unsqueeze", "Split", "Concat"]
    whole = f"{', '.join(parts)} = Split(x, {[2] * 70}) y = Gather(p69, [0, 1])"
    assert ops(run("float[140] x", whole).model) == ["Split"]


@pytest.mark.parametrize(
    "body",
    [
        "a = Slice(x, [0], [1]) b = Slice(x, [1], [2], [7]) y = Add(a, b)",
        "a = Transpose(x) b = Relu(a) c = Transpose<perm = [0, 0]>(b) y = Transpose(c)",
        "a, b = Split(x, [1, 1]) c, d = Split(b, [1]) y = Add(a, c)",
    ],
)
def test_a_later_node_that_cannot_run_is_left_alone(body):
    assert fired(run("float[2,2] x", body, runs=False)) == []


def test_a_bound_of_negative_zero_is_not_exact():
    assert fired(run(E, "a = Abs(e) b = Clip(a, , 2.0) y = Min(-0.0, b)", exact=True)) == []


def test_a_long_chain_of_concats_is_one_change():
    links = " ".join(f"t{i + 1} = Concat<axis = 0>(t{i}, t0)" for i in range(2000))
    assert fired(run("float[1] t0", f"{links} y = Relu(t2000)")) == ["merge_concats"]
