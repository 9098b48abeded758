import numpy as np
import pytest
from onnx import numpy_helper
from support import ops, optimized, parse, reasons

import nbpasses as nbp

BRANCH = """If(c) <then_branch = a () => (float[3] {0}) {{ {0} = {2}(x) }},
    else_branch = b () => (float[3] {1}) {{ {1} = Neg(x) }}>"""


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("Add(x, z)", "Add(z, x)", True),
        ("Sub(x, z)", "Sub(z, x)", False),
        ("LeakyRelu<alpha = 0.0>(x)", "LeakyRelu<alpha = -0.0>(x)", False),
        (BRANCH.format("p", "q", "Sin"), BRANCH.format("r", "s", "Sin"), True),
        (BRANCH.format("p", "q", "Sin"), BRANCH.format("r", "s", "Cos"), False),
        (
            BRANCH.format("p", "q", "RandomNormalLike"),
            BRANCH.format("r", "s", "RandomNormalLike"),
            False,
        ),
        ("Dropout(x, half, c)", "Dropout(x, half, c)", False),
    ],
)
def test_two_nodes_merge_only_if_they_must_agree(first, second, merged):
    model = parse(f"""g (bool c, float[3] x, float[3] z) => (float[3] y) <float half = {{0.5}}> {{
        t = {first}  u = {second}  y = Div(t, u) }}""")
    result = nbp.passes.eliminate_duplicates.apply(model)
    assert len(result.graph.node) == (2 if merged else 3)


def test_a_branch_reads_an_earlier_outer_twin_but_not_a_later_one():
    inner = """r = If(c) <then_branch = a () => (float[3] p) { s = Sin(x) p = Abs(s) },
        else_branch = b () => (float[3] q) { q = Neg(x) }>"""
    for body, count in ((f"t = Sin(x) {inner}", 1), (f"{inner} t = Sin(x)", 2)):
        text = f"g (bool c, float[3] x) => (float[3] y) {{ {body} y = Add(t, r) }}"
        assert ops(optimized(text, only="eliminate_duplicates").model).count("Sin") == count


@pytest.mark.parametrize(("changed", "left"), [(None, 1), (777, 2)])
def test_large_weights_merge_only_if_every_byte_agrees(changed, left):
    model = parse("g (float[4096] x) => (float[4096] y) { t = Max(x, a)  y = Div(t, b) }")
    weights = np.arange(1, 4097, dtype=np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "a"))
    if changed:
        weights[changed] = -1
    model.graph.initializer.append(numpy_helper.from_array(weights, "b"))
    assert len(optimized(model).model.graph.initializer) == left


def test_each_reader_keeps_its_own_dequantize():
    report = optimized("""g (int8[3] q) => (float[3] y) <float s = {0.5}> {
        a = DequantizeLinear(q, s)  b = DequantizeLinear(q, s)  y = Mul(a, b) }""")
    assert reasons(report) == ["quantization"]
