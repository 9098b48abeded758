"""What a comparison sees, what it ignores, and how it says so."""

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper
from support.scrambling import model_of, scrambled

from nbpasses.compare.diff import compare, of_change
from nbpasses.engine.record import Change, Patch
from nbpasses.io import blobs, deferred, load

MODEL = """
<ir_version: 10, opset_import: ["": 18, "my": 1]>
g (float[N, 2] x, float[N, 2] z, bool c, float[2] bias = {1, 1}) => (float[N, 2] y, float[N, 2] s)
<float[2] w = {1, 0}, float[3] unused = {1, 2, 3}, int64 trips = {3}>
{
    [scale] a = Mul(x, w)
    [shift] s = Sub(a, z)
    [leak] l = LeakyRelu<alpha = 0.0>(s)
    again = Add(l, w)
    biased = Add(again, bias)
    [call] f = my.Soft(biased)
    [choose] y = If(c) <
        then_branch = yes () => (float[N, 2] t) { [inner] t = Exp(f) },
        else_branch = no () => (float[N, 2] e) {
            [repeat] e = Loop(trips, "", f) <
                body = step (int64 i, bool go, float[N, 2] v) => (bool on, float[N, 2] next) {
                    on = Identity(go)
                    idle = Cos(v)
                    [deep] next = Div(v, a)
                }>
        }>
}
<domain: "my", opset_import: ["": 18]>
Soft <slope: float = 0.25> (p) => (q) { r = Elu<alpha: float = @slope>(p) [last] q = Tanh(r) }
"""
BODY = "main/choose.else_branch/repeat.body"


def parse(*replacements, text=MODEL):
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return onnx.parser.parse_model(text)


def diff(a, b):
    comparison = compare(load(a), load(b))
    used = {row.patch for row in comparison.differences} - {None}
    assert used == set(range(len(comparison.patches)))
    assert all(map(any, comparison.patches))
    return comparison


def only(a, b):
    (row,) = diff(a, b).differences
    return row


def weighted(*arrays):
    weights = [numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(arrays)]
    nodes = [helper.make_node("Shape", [w.name], [f"dead_{w.name}"]) for w in weights]
    return model_of([*nodes, helper.make_node("Relu", ["x"], ["y"])], ["y"], weights)


@pytest.mark.parametrize(
    "replacements",
    [
        (),
        ("float[2] w = {1, 0}, ", "", "[scale]", "w = Constant<value = float[2] {1, 0}>() [scale]"),
        ("float[2] w = {1, 0}, ", "", "[scale]", "w = Constant<value_floats = [1.0, 0.0]>() [b]"),
        (", int64 trips = {3}", "", "[repeat]", "trips = Constant<value_int = 3>() [repeat]"),
        ("my.Soft(", "my.Soft<slope = 0.25>("),
        ("<float[2] w", "<float[N, 2] again, float[2] w"),
    ],
)
def test_other_spellings_are_no_difference(replacements):
    assert diff(parse(), scrambled(parse(*replacements))).differences == ()


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("LeakyRelu(x)", "LeakyRelu<alpha = 0.01>(x)", True),
        ("Clip(x)", 'Clip(x, "", "")', True),
        (
            "Conv(x, x)",
            'Conv<strides = [1], pads = [0, 0], group = 1, auto_pad = "NOTSET">(x, x)',
            True,
        ),
        ("Conv(x, x)", "Conv<pads = [0, 1]>(x, x)", False),
        ('Clip(x, "", x)', "Clip(x, x)", False),
        ("Softmax(x)", "Softmax<axis = 1>(x)", False),
    ],
)
def test_defaults(old, new, same):
    text = '<ir_version: 10, opset_import: ["": 18]> g (float[1,1,2] x) => (float y) { y = %s }'
    assert len(diff(parse(text=text % old), parse(text=text % new)).differences) == (not same)


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        (("{1, 0}", "{1, 0.5}"), ("changed", "weight", "main", "w")),
        (("{1, 0}", "{1, -0.0}"), ("changed", "weight", "main", "w")),
        (("{1, 1}", "{1, 2}"), ("changed", "weight", "main", "bias")),
        (("{1, 2, 3}", "{1, 2, 4}"), ("changed", "weight", "main", "unused")),
        (("float[3] unused = {1, 2, 3}, ", ""), ("removed", "weight", "main", "unused")),
        (("alpha = 0.0", "alpha = -0.0"), ("changed", "attribute", "main", "leak")),
        (("<alpha = 0.0>", ""), ("changed", "attribute", "main", "leak")),
        (("Sub(a, z)", "Sub(z, a)"), ("rewired", "node", "main", "shift")),
        (("Sub(a, z)", "Sub(a, x)"), ("rewired", "node", "main", "shift")),
        (("Exp(f)", "Log(f)"), ("changed", "node", "main/choose.then_branch", "inner")),
        (("Exp(f)", "Exp(a)"), ("rewired", "node", "main/choose.then_branch", "inner")),
        (("float[N, 2] next)", "float[N, 2] idle)"), ("rewired", "output", BODY, "next")),
        (("Div(v, a)", "Div(a, v)"), ("rewired", "node", BODY, "deep")),
        (("idle = Cos(v)", ""), ("removed", "node", BODY, "idle")),
        (("Tanh(r)", "Sin(r)"), ("changed", "node", "my::Soft", "last")),
        (("= 0.25", "= 0.5"), ("changed", "attribute", "my::Soft", "slope")),
        (("alpha: float = @slope", "alpha = 0.25"), ("changed", "attribute", "my::Soft", "r")),
        (("my.Soft(", "my.Soft<slope = 0.5>("), ("changed", "attribute", "main", "call")),
        (("] z,", "] k,", "a, z)", "a, k)"), ("changed", "input", "main", "z")),
        (("[N, 2] z", "[M, 2] z"), ("changed", "input", "main", "z")),
        (("float[N, 2] z", "double[N, 2] z"), ("changed", "input", "main", "z")),
        (("bias = {1, 1}", "bias"), ("rewired", "input", "main", "bias")),
        (("bool c,", "bool c, bool d,"), ("added", "input", "main", "d")),
        (("] x, float[N, 2] z", "] z, float[N, 2] x"), ("changed", "input order", "main", "main")),
        (("] y, float[N, 2] s", "] s, float[N, 2] y"), ("changed", "output order", "main", "main")),
        (("] y,", "] out,", "y = If", "out = If"), ("changed", "output", "main", "y")),
        (("[N, 2] y", "[3, 2] y"), ("changed", "output", "main", "y")),
        ((", float[N, 2] s)", ")"), ("removed", "output", "main", "s")),
        (('"my": 1', '"my": 2'), ("changed", "opset", "main", "my")),
        (("ir_version: 10", "ir_version: 9"), ("changed", "IR version", "main", "IR version")),
    ],
)
def test_one_difference_is_one_row(replacements, expected):
    assert only(parse(), scrambled(parse(*replacements)))[:4] == expected


def test_the_words_of_rows():
    weight = only(parse(), parse("{1, 0}", "{1, 0.5}"))
    assert weight[5:8] == ("float[2] {1.0, 0.0}", "float[2] {1.0, 0.5}", "largest difference 0.5")
    attribute = only(parse(), parse("<alpha = 0.0>", ""))
    assert attribute[4:8] == ("LeakyRelu", "alpha=0.0", "alpha=0.01", "alpha")
    shape = only(parse(), parse("[N, 2] z", "[?, 2] z"))
    assert shape[5:7] == ("z: float[N, 2]", "z: float[?, 2]")


def test_an_inserted_node_brings_its_constant_and_its_picture():
    after = parse("[call]", "k = Constant<value_float = 5.0>() more = Pow(biased, k) [call]",
                  "Soft(biased)", "Soft(more)")  # fmt: skip
    comparison = diff(parse(), scrambled(after))
    assert [(row.kind, row.op) for row in comparison.differences] == [("added", "Pow")]
    assert comparison.op_counts["Pow"] == (0, 1)
    assert comparison.op_counts["Div"] == (1, 1)
    assert "Constant" not in comparison.op_counts
    (patch,) = comparison.patches
    (added,), (move,) = patch.added, patch.rewired
    assert added.inputs[0].name == move.old.name == "biased"  # by its name in the first model
    assert added.outputs[0] == move.new
    assert [reader.name for reader in move.readers] == ["call"]
    assert [value.tensor.numpy() for value in patch.added_constants] == [5]


def test_neighbours_share_a_patch():
    after = parse("LeakyRelu<alpha = 0.0>(s)", "Abs(s)", "Add(l, w)", "Neg(l)", "Tanh", "Sin")
    comparison = diff(parse(), after)
    assert [len(patch.removed + patch.changed) for patch in comparison.patches] == [2, 1]


def test_what_holds_nodes_goes_as_one_row():
    text = MODEL[: MODEL.index("[call]")] + "y = Identity(biased) }"
    found = {row.name: row for row in diff(parse(), parse(text=text)).differences}
    assert found["choose"].detail.startswith("with 5 nodes inside")
    assert found["my::Soft"][:2] == ("removed", "function")
    assert {row.scope for row in found.values()} == {"main", "my::Soft"}


def test_a_dropped_loop_variable_does_not_disturb_the_others():
    text = """<ir_version: 10, opset_import: ["": 18]> g (float x, int64 n) => (float y) {
        a, b = Loop(n, "", x, x) <body = step (int64 i, bool c, float p, float q)
            => (bool d, float r, float s) { d = Identity(c) r = Sin(p) s = Cos(q) }>
        y = Neg(b) }"""
    drops = ("a, b", "b", "x, x", "x", "float p, ", "", "float r, ", "", "r = Sin(p)", "")
    found = diff(parse(text=text), parse(*drops, text=text)).differences
    assert {row.name for row in found} == {"a", "p", "r"}


def test_merged_copies_of_a_constant_are_one_row():
    split = parse("Add(l, w)", "Add(l, w2)", "<float[2] w", "<float[2] w2 = {1, 0}, float[2] w")
    assert only(split, parse())[5:7] == ("2 copies", "1 copy")


@pytest.mark.parametrize(("ir_version", "expected"), [(3, []), (4, [("removed", "input")])])
def test_an_initializer_is_an_input_only_where_it_can_be_overridden(ir_version, expected):
    text = f"""<ir_version: {ir_version}, opset_import: ["": 9]>
        g (float[1] x, float[1] w = {{2}}) => (float[1] y) {{ y = Mul(x, w) }}"""
    frozen = (", float[1] w = {2}", "", "y =", "w = Constant<value = float[1] {2}>() y =")
    found = diff(parse(text=text), parse(*frozen, text=text)).differences
    assert [row[:2] for row in found] == expected


def test_metadata():
    after = parse()
    after.metadata_props.add(key="labels", value="cat")
    assert only(parse(), after)[:4] == ("added", "metadata", "main", "labels")


def test_sparse_initializers():
    def model(values, indices):
        result = parse("float[2] w = {1, 0}, ", "")
        parts = (
            numpy_helper.from_array(np.float32(values), "w"),
            numpy_helper.from_array(np.int64(indices)),
        )
        result.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2]))
        return result

    assert diff(model([1], [0]), scrambled(model([1], [0]))).differences == ()
    assert only(model([1], [0]), model([3], [0])).detail == "largest difference 2"
    assert only(model([1], [0]), model([1], [1])).detail == "values in other places"


@pytest.mark.parametrize(
    ("dtype", "old", "new", "detail"),
    [
        (np.float32, 1, 1.25, "largest difference 0.25"),
        (np.float32, 1, np.nan, "largest difference inf"),
        (np.float32, 0.0, -0.0, "the same numbers in other bits, as in -0.0"),
        (np.float16, 60000, -60000, "largest difference 1.2e+05"),
        (ml_dtypes.bfloat16, 1, 3, "largest difference 2"),
        (ml_dtypes.int4, -8, 7, "largest difference 15"),
        (np.int8, -128, 127, "largest difference 255"),
        (np.int64, 2**62, 2**62 + 1, "largest difference 1"),
        (np.bool_, False, True, "largest difference 1"),
    ],
)
def test_one_element_of_a_large_weight(dtype, old, new, detail):
    before = np.full(400_000, old, dtype)
    after = before.copy()
    after[300_001] = new
    assert only(weighted(before), weighted(after)).detail == detail


def test_weights_that_a_sample_cannot_tell_apart():
    arrays = list(np.eye(5000, dtype=np.float32)[100:106])
    assert diff(weighted(*arrays), weighted(*arrays[::-1])).differences == ()


def test_weights_are_read_once_and_shared_ones_never(tmp_path, monkeypatch):
    onnx.save(weighted(np.arange(2_000_000, dtype=np.float32)), path := tmp_path / "model.onnx")
    first, second = load(path), load(path)
    reads = []
    chunks = blobs.FileRange.chunks
    monkeypatch.setattr(blobs.FileRange, "chunks", lambda blob: reads.append(blob) or chunks(blob))
    monkeypatch.delattr(blobs.FileRange, "read")
    assert compare(first, first.with_ir(first.to_ir())).differences == ()
    assert reads == []
    assert compare(first, second).differences == ()
    assert len(reads) == 2


@pytest.mark.parametrize(("offset", "count"), [(0, 0), (1, 1)])
def test_a_weight_that_is_yet_to_be_computed(offset, count):
    array = np.arange(5000, dtype=np.float32)
    source = load(weighted(array))
    copy = source.to_ir()
    copy.graph.initializers["w0"].const_value = deferred(
        lambda: array + offset, ir.DataType.FLOAT, [5000]
    )
    assert len(diff(source, source.with_ir(copy)).differences) == count


def change(patch, models=None):
    return Change(
        "c0", "pass", "rule", "exact", "main", "leak", "Op", "why", 0, 0, 0, patch, models
    )


@pytest.mark.parametrize(
    "replacements",
    [
        ("alpha = 0.0", "alpha = 0.5"),
        ("[leak] l = LeakyRelu<alpha = 0.0>(s)", "", "Add(l, w)", "Add(s, w)"),
        ("float[3] unused = {1, 2, 3}, ", ""),
    ],
)
def test_a_change_reads_like_the_diff_around_it(replacements):
    models = load(parse()), load(parse(*replacements))
    whole = compare(*models)
    (row,) = of_change(change(whole.patches[0])).differences
    assert row[:7] == whole.differences[0][:7]
    assert of_change(change(Patch(), models)).differences == whole.differences
