import re

import numpy as np
import pytest
from onnx import numpy_helper
from support import ops, optimized, parse, reasons

import nbpasses as nbp


def model_of(inputs, body, opset=20):
    """A name such as `w_4x2x3` is a random positive constant of that shape, and `k_` a scalar."""
    model = parse(
        f'<ir_version: 10, opset_import: ["": {opset}]> g ({inputs}) => (float[] y) {{ {body} }}'
    )
    model.graph.output[0].type.tensor_type.shape.SetInParent()
    rng = np.random.default_rng(0)
    for name in dict.fromkeys(re.findall(r"\b[a-z]_[\dx]*(?!\w)", body)):
        shape = [int(size) for size in name[2:].split("x") if size]
        array = np.asarray(rng.uniform(0.5, 2, shape), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


IMAGE, ROWS, STACK = "float[N,4,5] x", "float[N,4] x", "float[N,3,4] x"
NORM = "BatchNormalization(t, a_6, b_6, c_6, d_6)"
PAD = "p = Constant<value_ints = [0, 0, 1, 0, 0, 1]>()"


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        (IMAGE, f"t = Conv<group=2>(x, w_6x2x3) y = {NORM}", "Conv"),
        (IMAGE, f"t = ConvTranspose<group=2>(x, w_4x3x3, e_6) y = {NORM}", "ConvTranspose"),
        (IMAGE, "t = Conv(x, w_6x4x3) u = Sub(a_6x1, t) y = Div(u, k_)", "Conv"),
        (IMAGE, "t = Mul(x, a_4x1) u = Sub(t, b_1x4x1) y = Conv<group=2>(u, w_6x2x3)", "Conv"),
        (IMAGE, "t = Mul(x, a_4x1) y = ConvTranspose<group=2>(t, w_4x3x3)", "ConvTranspose"),
        (IMAGE, "t = Mul(x, a_4x1) u = Add(t, k_) y = Conv<pads=[1,1]>(u, w_6x4x3)", "Add Conv"),
        (IMAGE, "t = Conv(x, w_3x4x3) y = Mul(t, a_3)", "Conv Mul"),  # along the width
        (IMAGE, "t = Conv(x, w_3x4x3) y = Div(a_3x1, t)", "Conv Div"),
        (IMAGE, "t = Conv(x, w_1x4x3) y = Mul(t, a_2x1)", "Conv Mul"),
        (IMAGE, "t = Conv(x, w_3x4x3) y = Add(t, a_1x1x1x1)", "Conv Add"),
        ("float[N,1,5] x", "t = Mul(x, a_4x1) y = Conv(t, w_3x4x3)", "Mul Conv"),
        (IMAGE, f"{PAD} t = Pad(x, p) y = Conv<strides=[2], dilations=[2]>(t, w_3x4x3)", "Conv"),
        (
            IMAGE,
            f"{PAD} t = Pad(x, p) y = ConvTranspose<strides=[2], pads=[2,3]>(t, w_4x3x3)",
            "ConvTranspose",
        ),
        (IMAGE, f'{PAD} t = Pad<mode="edge">(x, p) y = Conv(t, w_3x4x3)', "Pad Conv"),
        (IMAGE, f'{PAD} t = Pad(x, p) y = Conv<auto_pad="SAME_UPPER">(t, w_3x4x3)', "Pad Conv"),
        (
            IMAGE,
            f"{PAD} r = Relu(x) t = Pad(r, p) y = MaxPool<kernel_shape=[3]>(t)",
            "Relu MaxPool",
        ),
        (
            IMAGE,
            f"{PAD} t = Pad(x, p) y = AveragePool<kernel_shape=[3], pads=[1,0]>(t)",
            "Pad AveragePool",
        ),
        (ROWS, f"m = MatMul(x, w_4x6) t = Add(m, e_6) y = {NORM}", "Gemm"),
        (ROWS, f"t = Gemm<transB=1, alpha=2.0, beta=3.0>(x, w_6x4, e_1x6) y = {NORM}", "Gemm"),
        (ROWS, "t = Mul(x, a_4) y = Gemm<transB=1>(t, w_6x4, e_6)", "Gemm"),
        ("float[3,4] x", "t = Gemm(x, w_4x3, e_3x1) y = Mul(t, a_3)", "Gemm Mul"),
        ("float[3,4] x", "t = MatMul(x, w_4x3) y = Mul(t, a_3x1)", "MatMul Mul"),
        ("float[N,4] x, float[N,4] z", "t = Transpose(z) u = MatMul(x, t) y = Div(u, k_)", "Gemm"),
        (STACK, "t = MatMul(x, w_4x6) u = Add(t, e_6) y = Mul(a_6, u)", "MatMul Add"),
        (
            "float[N,3,4] x, float[N,6,3] z",
            "t = MatMul(x, w_4x6) q = Add(e_6, t) s = MatMul(q, z) d = Div(s, k_) y = Softmax(d)",
            "MatMul Add MatMul Softmax",
        ),
        (
            "float[1,4] x",
            """a = Gemm<transB=1>(x, u_2x4, e_2) b = Gemm<transB=1>(x, v_2x4) r = Relu(a)
            c = Gemm<transB=1>(x, w_2x4, k_) m = Mul(r, b) y = Sub(m, c)""",
            "Gemm Split Relu Mul Sub",
        ),
        (
            STACK,
            """h = Constant<value_ints = [0, 0, -1, 2]>()
            a = MatMul(x, u_4x2) b = Add(a, e_2) q = Reshape(b, h) c = MatMul(x, v_4x2)
            k = Reshape(c, h) d = MatMul(x, w_4x4) f = Add(k_, d) v = Reshape(f, h)
            y = Concat<axis=2>(v, q, k)""",
            "MatMul Add Reshape Split Concat",
        ),
        (
            STACK,
            "a = MatMul(x, u_4x2) b = MatMul(x, v_4x2) c = MatMul(x, w_4x2) y = Max(a, b, c)",
            "MatMul MatMul MatMul Max",
        ),
    ],
)
def test_what_is_left(inputs, body, expected):
    assert ops(optimized(model_of(inputs, body)).model) == expected.split()


def test_a_fused_convolution_keeps_its_name():
    model = model_of(IMAGE, f"[conv] t = Conv(x, w_6x4x3) [norm] y = {NORM}")
    assert [node.name for node in optimized(model).model.graph.node] == ["conv"]


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        ("t = MatMul(x, w_4x6) y = Add(t, e_6)", {"avoid_ops": "Gemm"}, "avoided-op"),
        ("t = MatMul(x, w_4x6) y = Add(t, e_6)", {"exact": True}, "not-exact"),
        (
            "h = Constant<value_float = 1e38>() t = MatMul(x, w_4x6) y = Mul(t, h)",
            {},
            "extreme-constants",
        ),
        (
            """t = MatMul(x, w_4x6) u = Add(t, e_6) m = ArgMax<axis=1>(u) y = Cast<to=1>(m)""",
            {},
            "decides-size",
        ),
    ],
)
def test_what_stops_a_fusion_is_named(body, options, reason):
    report = nbp.passes.fuse_into_weights.explain(model_of(ROWS, body), **options)
    assert not report.run.changes
    assert reason in reasons(report)


def test_a_large_shared_weight_is_not_copied_for_each_reader():
    body = """s = Conv(x, w_64x4x3) t = Conv(z, w_64x4x3)
        a = Mul(s, a_64x1) b = Mul(t, b_64x1) y = Sub(a, b)"""
    assert reasons(optimized(model_of(f"{IMAGE}, float[N,4,5] z", body))) == ["would-grow"] * 2
