"""Bad input gets one sentence that names the cause."""

import contextlib
import random

import onnx
import pytest
from io_samples import HEADER, files, parse, refusal, weighted, weights_of, write
from onnx import helper

from nbpasses import io
from nbpasses.errors import ModelError, OptionError

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
WHOLE = weighted().SerializeToString()
GRAPH = "g (bool c, float x) => (float y) "
FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]> '
TEXT = HEADER + "# a comment\n" + GRAPH + '<float w = {2}> {\n  ["é"] y = Mul(x, w)\n}\n'


def branches(body):
    return f"y = If(c) <then_branch = a () => (float r) {{ {body} }}>"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", None, "does not exist"),
        ("m.onnx", b"", "is empty"),
        ("m.onnx", WHOLE[:9000], "is truncated"),
        ("m.onnx", WHOLE[:2], "has no graph"),
        ("m.onnx", b"<!DOCTYPE html>", "not an ONNX model"),
        ("m.onnx", b"PK\3\4" + bytes(100), "not an ONNX model"),
        ("m.onnx", POINTER, "Git LFS pointer"),
        ("m.onnxtxt", POINTER, "Git LFS pointer"),
        ("m.onnxtxt", (HEADER + GRAPH + "{ y = Relu(x }").encode(), "at line 2, column 47"),
        ("m.onnxtxt", TEXT.encode("utf-16"), "not UTF-8"),
        ("m.onnxtxt", b"g (" + b"seq(" * 100_000, "recursion depth"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model(name, content, cause, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert cause in (message := refusal(tmp_path / name))
    assert name in message


def test_what_is_no_file(tmp_path):
    assert "is a folder" in refusal(tmp_path)
    assert "not 'int'" in refusal(3)
    assert "no graph" in refusal(onnx.ModelProto())
    assert "not a valid path" in refusal("a\0.onnx")
    assert "ONNX text" in refusal(TEXT)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{ y = Add(x, t) t = Neg(y) }", "cycle through the"),
        ("{ y = Neg(y) }", "cycle through the 'Neg' node 'y'"),
        ("{ " + branches("r = Neg(y)") + " }", "cycle"),
        ("{ [n] y = Add(x, t) }", "'t', which the 'Add' node 'n' uses, is not defined"),
        ("{ " + branches("r = Neg(t)") + " }", "'t', which the 'If' node"),
        ("{ t = Neg(x) }", "output 'y' of 'g' is not defined"),
        ("{ y = Neg(x) y = Abs(x) }", "'y' is defined twice"),
        ("{ x = Neg(c) y = Abs(x) }", "'x' is defined twice"),
        ("{ r = Neg(x) " + branches("r = Abs(x)") + " }", "'r' is defined twice"),
        ("<float w = {1}, float w = {2}> { y = Neg(w) }", "'w' is defined twice"),
        ("<float[3] w = {1, 2}> { y = Neg(w) }", "holds 2 values, but its type and shape need 3"),
        ("{ y = Elu<alpha = 1.0, alpha = 2.0>(x) }", "given twice"),
        ("{ y = local.f(x) }" + FUNCTION + "f (p) => (q) { q = local.f(p) }", "'f' is recursive"),
        ("{ y = local.f(x) }" + FUNCTION + "f (p) => (q) { q = Neg(x) }", "in the function 'f'"),
        ("{ y = Neg(x) }" + 2 * (FUNCTION + "f (p) => (q) { q = Neg(p) }"), "'f' is defined twice"),
    ],
)
def test_a_broken_graph(body, cause):
    assert cause in refusal(parse(GRAPH + body))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [1 << 40], "raw_data": b"1234"}, "holds 4 bytes"),
        ({"dims": [2], "raw_data": bytes(8000)}, "holds 8,000 bytes"),
        ({"dims": [-1]}, "negative size"),
        ({"dims": [1 << 60] * 100_000}, "limit of 64"),
        ({"data_type": 999}, "element type 999"),
    ],
)
def test_a_broken_tensor(fields, cause, tmp_path):
    model = weighted()
    model.graph.initializer.add(**{"name": "w", "data_type": 1} | fields)
    assert cause in refusal(model)
    assert cause in refusal(write(model, tmp_path / "model.onnx"))


def test_a_missing_opset():
    model = weighted()
    model.ClearField("opset_import")
    assert "imports no opset" in refusal(model)


def test_fields_of_a_newer_ir_version_are_not_dropped_in_silence():
    model = weighted()
    model.ir_version = 99
    model.graph.node[0].MergeFromString(b"\xf8\x07\x01")
    assert "upgrade onnx" in refusal(model)


def nested(levels):
    model = parse(GRAPH + "{ }")
    graph = model.graph
    for level in range(levels):
        node = graph.node.add(op_type="If", input=["c"], output=[graph.output[0].name])
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add().CopyFrom(helper.make_tensor_value_info(f"y{level}", 1, [1]))
    graph.initializer.add(name="w", data_type=1, dims=[2048], raw_data=bytes(8192))
    graph.node.add(op_type="Neg", input=["w"], output=[graph.output[0].name])
    return model


def test_the_limit_on_nesting(tmp_path):
    source = io.load(write(nested(30), tmp_path / "model.onnx"))
    saved = io.load(source.public_ir()).save(tmp_path / "out.onnx")
    assert onnx.load(saved) == nested(30)
    for levels in (31, 32, 500):
        assert "limit of 30 levels" in refusal(nested(levels))
        (tmp_path / "model.onnx").write_bytes(nested(levels).SerializeToString())
        assert "limit of 30 levels" in refusal(tmp_path / "model.onnx")


def test_the_limit_on_calls():
    def chain(length):
        calls = (f"f{i} (p) => (q) {{ q = local.f{i + 1}(p) }}" for i in range(length))
        return parse(GRAPH + "{ y = local.f0(x) }" + "".join(FUNCTION + call for call in calls))

    assert io.load(chain(100)).node_count == 101
    assert "limit of 100 levels" in refusal(chain(101))


def test_damage_anywhere_gives_a_model_or_a_sentence(tmp_path):
    model = nested(2)
    model.graph.node.append(helper.make_node("Op", ["x"], ["z"], domain="local", i=[1], s="a"))
    whole = model.SerializeToString()
    structure = [i for i in range(len(whole)) if any(whole[max(i - 2, 0) : i + 2])]
    rng, path, loaded = random.Random(0), tmp_path / "model.onnx", 0
    for _ in range(1500):
        damaged = bytearray(whole)
        for index in rng.sample(structure, rng.randint(1, 2)):
            damaged[index] = rng.choice(
                [rng.randrange(256), damaged[index] ^ 1 << rng.randrange(8)]
            )
        path.write_bytes(damaged)
        with contextlib.suppress(ModelError):
            source = io.load(path)
            result = source.with_ir(source.to_ir())
            assert result.nbytes == result.to_proto().ByteSize()
            loaded += 1
    assert 50 < loaded < 1000


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.onnxtxt", TEXT.encode("utf-8-sig")),
        ("model.onnxtxt", TEXT.replace("\n", "\r\n").encode()),
        ("MODEL.ONNXTXT", TEXT.encode()),
    ],
    ids=["mark", "crlf", "upper"],
)
def test_text_as_editors_save_it(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert io.load(tmp_path / name).to_proto() == parse(TEXT)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "float8_e4m3fn"])
def test_saved_text_holds_the_same_weights(dtype, tmp_path):
    model = weighted()
    array = (onnx.numpy_helper.to_array(model.graph.initializer[0]) * 5).astype(dtype)
    model.graph.initializer.append(onnx.numpy_helper.from_array(array, "a/b"))
    path = io.load(model).save(tmp_path / "model.onnxtxt")
    assert weights_of(parse(path.read_text())) == weights_of(model)


def test_what_text_cannot_spell_is_refused(tmp_path):
    model = weighted()
    model.training_info.add().update_binding.add(key="a", value="y")
    with pytest.raises(ModelError, match="cannot spell"):
        io.load(model).save(tmp_path / "model.onnxtxt")
    model = weighted()
    model.graph.initializer.append(helper.make_tensor("w", onnx.TensorProto.INT4, [2], [1, 2]))
    with pytest.raises(ModelError, match="cannot spell"):
        io.load(model).save(tmp_path / "model.onnxtxt")
    with pytest.raises(OptionError, match="one file"):
        io.load(weighted()).save(tmp_path / "model.onnxtxt", external_data=True)
    assert not files(tmp_path)
