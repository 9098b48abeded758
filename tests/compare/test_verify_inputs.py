"""Inputs are invented from the graph alone, so every name here says nothing."""

import numpy as np
import onnx
import pytest
from test_verify import RNG, check, model


def feeds(proto, **keywords):
    result = check(proto, proto, **keywords)
    assert result.status == "identical", result
    return list(result.inputs.values())


def test_indices_span_the_table_that_they_index():
    body = "r = Reshape(a, s) u = Gather(big, r) v = Gather(two, b) y = Add(u, v)"
    signature = "(int64[N, L] a, int64[N, L] b) => (float[N, L, 4] y)"
    found = feeds(model(body, signature, s=[0, -1], big=np.ones((900, 4)), two=np.ones((2, 4))))
    assert max(feed["a"].max() for feed in found) == 899
    assert {value for feed in found for value in feed["b"].flat} == {0, 1}


def test_a_mask_has_padding_and_no_empty_row():
    body = "u = Gather(t, a) f = Cast<to=1>(b) y = Mul(u, f)"
    signature = "(int64[N, L] a, int64[N, L] b) => (float[N, L] y)"
    masks = [feed["b"] for feed in feeds(model(body, signature, t=RNG.normal(size=30)))]
    assert all(mask[:, 0].all() and mask.max() == 1 for mask in masks)
    assert not all(mask.all() for mask in masks)


def test_an_image_gets_the_size_that_its_position_table_needs():
    body = "c = Conv<strides=[13, 13]>(a, w) f = Reshape(c, s) y = Add(f, table)"
    signature = "(float[N, C, H, W] a) => (float[N, 2, P] y)"
    proto = model(body, signature, w=np.ones((2, 3, 13, 13)), s=[0, 2, -1], table=np.ones((2, 81)))
    found = feeds(proto)
    assert {feed["a"].shape[1] for feed in found} == {3}
    assert any((feed["a"].shape[2] // 13) * (feed["a"].shape[3] // 13) == 81 for feed in found)


def test_a_skip_connection_gets_sizes_that_its_stride_divides():
    body = (
        "p = MaxPool<kernel_shape=[32, 32], strides=[32, 32]>(a) u = Resize(p, , s) y = Add(a, u)"
    )
    proto = model(body, "(float[N, 1, H, W] a) => (float[N, 1, H, W] y)", s=[1.0, 1, 32, 32])
    assert len({feed["a"].shape[2] for feed in feeds(proto)}) > 1


def test_a_mask_is_as_long_as_the_past_and_the_present():
    body = "k = Concat<axis=1>(b, a) y = Mul(k, c)"
    signature = "(float[N, A] a, float[N, B] b, float[N, C] c) => (float[N, C] y)"
    found = feeds(model(body, signature))
    assert all(f["c"].shape[1] == f["a"].shape[1] + f["b"].shape[1] for f in found)
    assert len({feed["b"].shape[1] for feed in found}) > 2


def test_unnamed_dimensions_that_must_agree_do():
    signature = "(float[?, 4] a, float[2, ?, 4] b) => (float[2, ?, 4] y)"
    found = feeds(model("y = Add(a, b)", signature))
    assert len({feed["a"].shape[0] for feed in found if feed["b"].shape[1] > 1}) > 1


@pytest.mark.parametrize(
    ("body", "signature"),
    [
        ("y = Reshape(a, b)", "(float[3, 4] a, int64[2] b) => (float[?, ?] y)"),
        ("y, i = TopK(a, b)", "(float[N, 2] a, int64[1] b) => (float[N, ?] y)"),
        ("y = Div(a, b)", "(int32[N, 50] a, int32[N, 50] b) => (int32[N, 50] y)"),
        ("y = ConcatFromSequence<axis=0>(a)", "(seq(float[N]) a) => (float[?] y)"),
        ("y = OptionalHasElement(a)", "(optional(float[N]) a) => (bool y)"),
        ("y = Identity(a)", "(bfloat16[N] a) => (bfloat16[N] y)"),
        ("y = GlobalAveragePool(a)", "(float[] a) => (float[] y)"),
        ("y = Add(a, a)", "(float16[N] a) => (float16[N] y)"),
    ],
)
def test_inputs_of_every_kind_are_invented(body, signature):
    assert len(feeds(model(body, signature))) > 3


def test_categories_are_taken_from_the_graph_and_maps_are_compared():
    def classifier(labels):
        body = f"""h = ai.onnx.ml.LabelEncoder<keys_strings=["red", "blue"],
            values_floats=[1.0, 2.0]>(a) p = Mul(h, w)
            y = ai.onnx.ml.ZipMap<classlabels_strings={labels}>(p)"""
        return model(body, "(string[N, 1] a) => (seq(map(string, float)) y)", w=[1.0, 3.0])

    original = classifier('["no", "yes"]')
    assert {"red", "blue"} <= {word for feed in feeds(original) for word in feed["a"].flat}
    assert check(original, classifier('["yes", "no"]')).status == "different"


def test_given_inputs_and_sizes_are_used_and_the_rest_is_invented():
    proto = model("y = Add(a, b)", "(float[N, M] a, float[N, M] b) => (float[N, M] y)")
    (feed,) = feeds(proto, inputs={"a": [[1, 2, 3]]})
    assert (feed["a"].tolist(), feed["b"].shape) == ([[1, 2, 3]], (1, 3))
    assert {f["a"].shape[0] for f in feeds(proto, dims={"N": [11, 12]})} == {11, 12}
    assert {f["b"].shape for f in feeds(proto, dims={"a": (4, 6)})} == {(4, 6)}
    first, again, other = (feeds(proto, seed=seed)[0]["a"].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_weights_in_external_data_are_found(tmp_path):
    proto = model("y = MatMul(x, w)", "(float[N, 64] x) => (float[N, 64] y)", w=np.eye(64))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True)
    before = sorted(tmp_path.iterdir())
    assert feeds(tmp_path / "m.onnx")
    assert sorted(tmp_path.iterdir()) == before


def test_a_model_that_never_runs_says_what_to_pass():
    proto = model("y = Gather(t, i)", "(float[N] x) => (float y)", t=[1.0], i=5)
    result = check(proto, proto)
    assert result.status == "unverified"
    assert "inputs= or dims=" in repr(result)
