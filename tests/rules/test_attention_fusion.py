"""Attention and rotary embeddings, on masks that hide whole rows too."""

# ruff: noqa: E501 (a case reads best as one row of its table)

import numpy as np
import pytest
from support import assert_equivalent, feeds_for, ops, optimized, parse, reasons

LOWEST = float(np.finfo(np.float32).min)
SWAP = "Transpose<perm = [0, 2, 1, 3]>"
CONSTANTS = f"""int64[4] split = {{0, 0, 2, 4}}, int64[3] join = {{0, 0, 8}}, int64[2] spread = {{1, 2}},
    int64[1] third = {{2}}, int64[5] twice = {{1, 1, 2, 1, 1}}, float zero = {{0}}, float one = {{1}},
    float two = {{2}}, float lowest = {{{LOWEST}}}, float never = {{-inf}}, float weak = {{-10000}}"""
SIZES = {"B": (1, 2), "L": (1, 3), "T": (1, 3)}


def model(inputs, body, output="B, L, 8", constants=""):
    return parse(f"""<ir_version: 11, opset_import: ["": 23]>
        g ({inputs}) => (float[{output}] y) <{CONSTANTS} {constants}> {{ {body} }}""")


def layer(masking="", mask="", softmax="p = Softmax(m)"):
    return model(
        f"float[B, L, 8] q, float[B, T, 8] k, float[B, T, 8] v {mask}",
        f"""q4 = Reshape(q, split) k4 = Reshape(k, split) v4 = Reshape(v, split)
        qh = {SWAP}(q4) kh = Transpose<perm = [0, 2, 3, 1]>(k4) vh = {SWAP}(v4)
        raw = MatMul(qh, kh) s = Div(raw, two) {masking or "m = Identity(s)"} {softmax}
        o = MatMul(p, vh) back = {SWAP}(o) y = Reshape(back, join)""",
    )


def fused(original, **options):
    """The operators left, once the result has agreed on masks with every kind of row."""
    report = optimized(original, dims=SIZES, opset=23, **options)
    feeds, rng = [], np.random.default_rng(1)
    for feed in feeds_for(original, SIZES):
        for name in {"mask", "bias"} & feed.keys():
            is_float = feed[name].dtype.kind == "f"
            choices = [0, LOWEST, LOWEST, -np.inf] if is_float else [0, 0, 1]
            feed[name] = rng.choice(choices, feed[name].shape).astype(feed[name].dtype)
        feeds.append(feed)
    assert_equivalent(original, report.model, feeds, 1e-5)
    return ops(report.model)


def test_the_heads_and_the_scale_go_into_one_node():
    assert fused(layer()) == ["Attention"]


PADDING = "u = Unsqueeze(mask, spread) c = Cast<to = 1>(u) n = Sub(one, c) a = Mul(n, lowest) "
MASKS = [
    (PADDING + "m = Add(s, a)", ", bool[B, T] mask"),
    ("m = Add(mask, s)", ", float[B, 1, L, T] mask"),
    ("m = Add(s, mask)", ", float[B, 1, 1, T] mask"),
    ("m = Add(s, mask)", ", float[2, L, 1] mask"),
    ("m = Add(s, mask)", ", float[T] mask"),
    ("m = Where(mask, s, lowest)", ", bool[L, T] mask"),
    ("m = Where(mask, lowest, s)", ", bool[B, 1, 1, T] mask"),
    ("m = Where(mask, s, never)", ", bool[B, 2, L, T] mask"),
    ("w = Where(mask, s, lowest) m = Add(w, bias)", ", bool[L, T] mask, float[B, 1, L, T] bias"),
    ("w = Add(s, bias) m = Where(mask, lowest, w)", ", bool[L, T] mask, float[B, 1, L, T] bias"),
]


@pytest.mark.parametrize(("masking", "mask"), MASKS)
def test_masked_rows_give_what_they_gave(masking, mask):
    left = fused(layer(masking, mask))
    assert "Attention" in left and "Transpose" not in left


def test_rows_that_pytorch_sets_to_zero_stay_zero():
    softmax = "r = Softmax(m) nan = IsNaN(r) p = Where(nan, zero, r)"
    masking = "a = Where(mask, zero, never) m = Add(s, a)"
    left = fused(layer(masking, ", bool[L, T] mask", softmax))
    assert "Attention" in left and not {"IsNaN", "ReduceMax"} & {*left}


def test_a_fill_that_scores_could_outweigh_stays():
    report = optimized(layer("m = Where(mask, s, weak)", ", bool[L, T] mask"), opset=23)
    assert reasons(report, "fuse_attention") == ["weak-mask"]


def test_a_softmax_over_the_queries_stays():
    assert "Attention" not in fused(layer(softmax="p = Softmax<axis = 2>(m)"))


def test_by_default_an_empty_batch_still_runs():
    report = optimized(layer(), dims={"B": (0, 2)})
    assert [(row.reason, row.option) for row in report.run.kept] == [("narrows-inputs", "opset=23")]
    assert "Attention" not in ops(report.model)


def test_by_default_a_masked_score_may_still_be_nan():
    inputs = "float[1, 2, 3, 4] q, float[1, 2, 4, 3] k, float[1, 2, 3, 4] v, bool[3] mask"
    body = "s = MatMul(q, k) m = Where(mask, s, lowest) p = Softmax(m) y = MatMul(p, v)"
    assert reasons(optimized(model(inputs, body, "1, 2, 3, 4"))) == ["narrows-inputs"]


ATTEND = "s = MatMul(q, kt) p = Softmax(s) y = MatMul(p, v)"
SWAP_LAST = "kt = Transpose<perm = [0, 1, 3, 2]>(k) "


@pytest.mark.parametrize(
    ("inputs", "body", "output"),
    [
        ("float[B, 4, L, 4] q, float[B, 1, T, 4] k, float[B, 1, T, 6] v", SWAP_LAST + ATTEND, "B, 4, L, 6"),
        ("float[B, L, 4] q, float[B, T, 4] k, float[B, T, 6] v", "kt = Transpose<perm = [0, 2, 1]>(k) " + ATTEND, "B, L, 6"),
        (
            "float[B, 4, L, 4] q, float[B, 2, 3, 4] k0, float[B, 2, 3, 4] v0",
            "".join(
                f"{x}1 = Unsqueeze({x}0, third) {x}2 = Expand({x}1, twice) {x} = Reshape({x}2, heads) "
                for x in "kv"
            ) + SWAP_LAST + ATTEND,
            "B, 4, L, 4",
        ),
        (
            "float[2, 2, 3, 4] q0, float[2, 2, 3, 4] k, float[2, 2, 3, 4] v",
            """f = Reshape(k, folded) t = Transpose<perm = [0, 2, 1]>(f) u = Reshape(t, unfolded)
            kt = Div(u, two) q = Div(q0, two) """ + ATTEND,
            "2, 2, 3, 4",
        ),
    ],
)  # fmt: skip
def test_other_layouts_are_one_node_too(inputs, body, output):
    constants = """, int64[4] heads = {0, 4, 3, 4}, int64[3] folded = {-1, 3, 4},
        int64[4] unfolded = {2, 2, 4, 3}"""
    assert fused(model(inputs, body, output, constants)) == ["Attention"]


def test_heads_that_repeat_in_turn_are_not_groups():
    body = "".join(
        f"{x}1 = Unsqueeze({x}0, second) {x}2 = Expand({x}1, turns) {x} = Reshape({x}2, heads) "
        for x in "kv"
    )
    constants = (
        ", int64[1] second = {1}, int64[5] turns = {1, 2, 1, 1, 1}, int64[4] heads = {0, 4, 3, 4}"
    )
    inputs = "float[B, 4, L, 4] q, float[B, 2, 3, 4] k0, float[B, 2, 3, 4] v0"
    assert "Expand" in fused(model(inputs, body + SWAP_LAST + ATTEND, "B, 4, L, 4", constants))


def test_a_mask_of_single_head_attention_goes_with_its_batch():
    inputs = "float[B, L, 4] q, float[B, T, 4] k, float[B, T, 4] v, bool[B, L, T] mask"
    body = """kt = Transpose<perm = [0, 2, 1]>(k) r = MatMul(q, kt) s = Div(r, two)
        m = Where(mask, s, lowest) p = Softmax(m) y = MatMul(p, v)"""
    assert "Attention" in fused(model(inputs, body, "B, L, 4"))


def test_one_projection_for_query_key_and_value_is_split():
    body = f"""five = Reshape(x, packed) all = Transpose<perm = [2, 0, 3, 1, 4]>(five)
        k = Gather(all, i0) q = Gather(all, i1) v = Gather(all, i2) {SWAP_LAST}
        s = MatMul(q, kt) p = Softmax(s) o = MatMul(p, v) back = {SWAP}(o) y = Reshape(back, join)"""
    constants = (
        ", int64[5] packed = {0, 0, 3, 2, 4}, int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}"
    )
    assert fused(model("float[B, L, 24] x", body, constants=constants)) == ["Split", "Attention"]


def rotary(angles, tables, halves="minus#, first#"):
    turn = f"""first# = Slice(IN, start, middle, last) second# = Slice(IN, middle, end, last)
        minus# = Neg(second#) turned# = Concat<axis = -1>({halves})
        a# = Mul(cos, IN) b# = Mul(sin, turned#) # = Add(b#, a#) """
    body = tables + "".join(turn.replace("IN", x).replace("#", y) for x, y in ("xz", "zy"))
    constants = """, int64[1] start = {0}, int64[1] middle = {2}, int64[1] end = {1000},
        int64[1] last = {-1}, int64[1] head = {1}"""
    return model(f"float[B, 2, L, 4] x, float[{angles}] f", body, "B, 2, L, 4", constants)


TABLES = "e = Concat<axis = -1>(f, f) cos = Cos(e) sin = Sin(e)"


@pytest.mark.parametrize("angles", ["L, 2", "2", "1, L, 2", "B, 1, L, 2", "B, 1, 1, 2"])
def test_a_rotation_is_fused_however_its_tables_broadcast(angles):
    report = optimized(rotary(angles, TABLES), dims={"B": (0, 1, 2), "L": (0, 1, 3)})
    assert ops(report.model).count("RotaryEmbedding") == 2


@pytest.mark.parametrize(
    "original",
    [
        rotary("2, L, 2", TABLES),
        rotary("L, 4", "cos = Cos(f) sin = Sin(f)"),
        rotary("L, 2", TABLES, halves="first#, minus#"),
    ],
)
def test_another_rotation_stays(original):
    assert "RotaryEmbedding" not in ops(optimized(original).model)
