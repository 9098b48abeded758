"""A working copy loses nothing and invents nothing, and shares nothing that can change."""

import types

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from io_samples import parse, weighted, weights_of, write
from onnx import TensorProto, helper, numpy_helper

from nbpasses import io
from nbpasses.errors import ModelError

LARGE = numpy_helper.from_array(np.arange(3000, dtype="f"), "large")


def relu():
    return parse("g (float[2] x) => (float[2] y) { t = Relu(x) y = Relu(t) }")


def sparse(name):
    values = numpy_helper.from_array(np.arange(2000, dtype="f"), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.arange(2000)), [4000])


def zipmap():
    model = relu()
    scores = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(1, []))
    model.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(scores))
    model.graph.node[1].CopyFrom(
        helper.make_node("ZipMap", ["t"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[0, 1])
    )
    model.opset_import.extend([helper.make_opsetid("ai.onnx.ml", 1), helper.make_opsetid("", 21)])
    return model


def sparse_initializer():
    model = parse("g (float[4000] x) => (float[4000] y) { y = Add(x, s) }")
    model.graph.sparse_initializer.append(sparse("s"))
    return model


def with_attributes(**attributes):
    model = relu()
    model.graph.node.append(helper.make_node("Op", ["x", ""], ["", "z", ""], domain="local"))
    model.graph.node[-1].attribute.extend(
        map(helper.make_attribute, attributes, attributes.values())
    )
    return model


def sparse_attributes():
    return with_attributes(one=sparse("s"), many=[sparse("s"), sparse("r")])


def binary_strings():
    return with_attributes(one=b"\xff\0", many=[b"a", b"\xfe"])


def other_attributes():
    kind = helper.make_tensor_type_proto(1, ["N"])
    body = parse("inner () => (float[2] r) { r = Neg(x) }").graph
    body.initializer.append(LARGE)
    return with_attributes(
        f=0.1, fs=[-0.0, 1e-40], tp=kind, tps=[kind], t=LARGE, ts=[LARGE, LARGE], gs=[body, body]
    )


def training():
    model = weighted()
    info = model.training_info.add()
    info.algorithm.CopyFrom(parse("step () => (float[N] next) { next = Sub(a, y) }").graph)
    info.algorithm.initializer.append(LARGE)
    info.update_binding.add(key="a", value="next")
    return model


def annotated():
    model = weighted()
    annotation = model.graph.quantization_annotation.add(tensor_name="y")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="c")
    return model


def notes():
    model = weighted()
    graph = model.graph
    graph.value_info.append(helper.make_tensor_value_info("a", 1, [2048]))
    parts = (*graph.node, *graph.input, *graph.output, *graph.initializer, *graph.value_info)
    for part in (model, graph, *parts):
        part.doc_string = "notes"
        part.metadata_props.add(key="z", value="1")
        part.metadata_props.add(key="a", value="2")
    model.producer_name, model.producer_version, model.domain = "p", "1", "d"
    model.model_version = 3
    return model


def odd_types():
    model = relu()
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, [-1, "?", "", None, "N"]))
    model.graph.input[0].type.denotation = "IMAGE"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.graph.input.add(name="opaque").type.opaque_type.name = "thing"
    model.graph.input.add(name="future").type.tensor_type.elem_type = 999
    model.graph.value_info.add(name="t").type.tensor_type.shape.dim.add(dim_value=2)
    return model


def declared_twice():
    return parse("g (float[N] x) => (float[M] x, float[?] y) <float[N] y> { y = Relu(x) }")


def long_domain():
    model = relu()
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    return model


def future_opset():
    model = relu()
    model.opset_import[0].version, model.ir_version = 99, 99
    return model


def functions():
    model = parse("""
        g (float[2] x) => (float[2] y) { y = local.f<alpha = 0.5>(x) }
        <domain: "local", opset_import: ["": 21]>
        f <alpha, beta: float = 2.0> (p) => (q, p) <float[2] q> {
            k = Constant<value: tensor = @beta>()
            q = LeakyRelu<alpha: float = @alpha>(p)
        }""")
    model.functions[0].node.append(helper.make_node("Constant", [], ["w"], value=LARGE))
    return model


def old_function_types():
    model = functions()
    model.ir_version = 9
    model.functions[0].ClearField("value_info")
    model.graph.value_info.append(helper.make_tensor_value_info("local::f/q", 1, [2]))
    return model


def sharded():
    model = relu()
    model.ir_version = 11
    model.configuration.add(name="two", num_devices=2)
    configuration = model.graph.node[0].device_configurations.add(configuration_id="two")
    configuration.sharding_spec.add(tensor_name="x", device=[0, 1])
    return model


def element_types():
    model = relu()
    for dtype in set(TensorProto.DataType.values()) - {TensorProto.UNDEFINED}:
        for count in (0, 3, 20_001):
            array = np.array([b"a\0"] * count, object) if dtype == 8 else np.arange(count) % 2 + 1
            array = array.astype(helper.tensor_dtype_to_np_dtype(dtype))
            model.graph.initializer.append(numpy_helper.from_array(array, f"raw{dtype}_{count}"))
            if count == 3:
                model.graph.initializer.append(helper.make_tensor(f"v{dtype}", dtype, [3], array))
    return model


DISGUISED = [zipmap, sparse_initializer, sparse_attributes, binary_strings, training, odd_types]
NATIVE = [other_attributes, annotated, notes, declared_twice, long_domain, future_opset]
NATIVE += [functions, old_function_types, sharded, element_types]


def plain(message):
    """The content of a message, in which a field at its default is as good as absent."""
    content = {}
    for field, value in message.ListFields():
        if field.message_type:
            content[field.name] = list(map(plain, value if field.is_repeated else [value]))
        elif field.containing_oneof or value not in ("", b"", 0):
            content[field.name] = repr(value)
    return content


@pytest.mark.parametrize("build", DISGUISED + NATIVE)
@pytest.mark.parametrize("external", [False, True])
def test_nothing_is_lost_or_invented(build, external, tmp_path):
    model = build()
    for given in (model, write(model, tmp_path / "in.onnx")):
        source = io.load(given)
        result = source.with_ir(source.to_ir())
        assert plain(result.to_proto()) == plain(model)
        assert result.node_count == source.node_count
        path = result.save(tmp_path / "out.onnx", external)
        assert plain(io.load(path).to_proto()) == plain(model)
        if not external:
            assert path.read_bytes() == result.to_proto().SerializeToString()
            assert path.stat().st_size == result.nbytes


@pytest.mark.parametrize("build", DISGUISED)
def test_a_public_model_is_refused_where_onnx_ir_would_lose_something(build):
    with pytest.raises(ModelError, match=r"cannot hold this model's .*to_proto\(\)"):
        io.load(build()).public_ir()


@pytest.mark.parametrize("build", [notes, annotated, element_types])
@pytest.mark.parametrize("data", [None, "out.data"])
def test_onnx_ir_saves_a_public_model_whole(build, data, tmp_path):
    model = build()
    for tensor in model.graph.initializer[:]:
        if tensor.data_type == TensorProto.STRING:
            model.graph.initializer.remove(tensor)
    source = write(model, tmp_path / "in" / "model.onnx", "data")
    ir.save(io.load(source).public_ir(), tmp_path / "out.onnx", external_data=data)
    saved = onnx.load(tmp_path / "out.onnx")
    assert weights_of(saved) == weights_of(model)
    assert saved.graph.quantization_annotation == model.graph.quantization_annotation


def test_a_sparse_initializer_is_unknown_and_can_be_renamed():
    source = io.load(sparse_initializer())
    value = (copy := source.to_ir()).graph.initializers["s"]
    assert (value.const_value, value.type, value.shape) == (None, None, None)
    value.name = "renamed"
    assert source.with_ir(copy).skeleton.graph.sparse_initializer[0].values.name == "renamed"
    assert source.to_proto() == sparse_initializer()


def test_names_that_only_training_or_annotations_use_are_reserved():
    assert io.load(training()).reserved == {"a", "y", "next", "large"}
    assert io.load(training()).mutable == {"a"}
    assert io.load(annotated()).reserved == {"y", "c"}


def test_unsorted_nodes_are_sorted_in_every_scope_and_stay_unnamed():
    source = io.load(
        parse("""g (bool c, float[2] x) => (float[2] y) {
            k = Constant<value_int = 1>()
            y = If(c) <then_branch = a () => (float[2] r) { r = Abs(q) q = Neg(t) },
                       else_branch = b () => (float[2] s) { s = Abs(x) }>
            t = Relu(x)
            u = Exp(x)
        }""")
    )
    result = source.with_ir(source.to_ir()).to_proto()
    onnx.checker.check_model(result)
    assert [node.op_type for node in result.graph.node] == ["Constant", "Relu", "If", "Exp"]
    assert {node.name for node in result.graph.node} == {""}
    assert source.node_count == 6


def test_text_that_is_not_utf8_is_escaped(tmp_path):
    model = weighted()
    model.doc_string = model.graph.input[0].name = model.graph.node[0].input[0] = "caf@"
    data = model.SerializeToString().replace(b"caf@", b"caf\xe9")
    (path := tmp_path / "model.onnx").write_bytes(data)
    for given in (path, onnx.load(path)):
        source = io.load(given)
        result = source.with_ir(source.to_ir()).to_proto()
        assert result.doc_string == result.graph.node[0].input[0] == "caf\\xe9"
        assert weights_of(result) == weights_of(model)


def test_edits_of_a_working_copy_reach_nothing_else():
    model = weighted()
    source = io.load(model)
    copy, other = source.to_ir(), source.to_ir()
    for value in list(copy.graph.initializers.values()):
        value.name += "2"
    copy.graph.inputs[0].dtype = ir.DataType.DOUBLE
    edited = source.with_ir(copy)
    copy.graph.initializers["c2"].name = "c3"
    assert list(weights_of(edited.to_proto())) == ["a2", "b2", "c2"]
    assert edited.skeleton.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
    assert model == weighted() == source.to_proto()
    assert plain(source.with_ir(other).to_proto()) == plain(model)


def test_one_tensor_can_back_two_initializers():
    source = io.load(weighted())
    values = (copy := source.to_ir()).graph.initializers
    values["b"].const_value = values["a"].const_value
    weights = weights_of(source.with_ir(copy).to_proto())
    assert weights["a"] == weights["b"] == weights_of(weighted())["a"]


def test_later_edits_of_a_proto_do_not_reach_its_snapshot():
    source = io.load(model := weighted())
    model.CopyFrom(weighted(seed=1))
    assert source.was_proto
    assert source.to_proto() == weighted()


@pytest.mark.parametrize("wrap", [lambda model: model, lambda m: types.SimpleNamespace(model=m)])
def test_an_ir_model_is_copied_and_left_alone(wrap):
    model = ir.from_proto(weighted())
    array = np.ones(2048, "f")
    model.graph.initializers["a"].const_value = tensor = ir.Tensor(array, name="its own")
    source = io.load(wrap(model))
    array[:] = 2
    assert tensor.name == "its own"
    assert not source.was_proto
    assert weights_of(source.to_proto()) == weights_of(weighted()) | {
        "a": np.ones(2048, "f").tobytes()
    }


def test_values_of_an_ir_model_that_share_a_name_stay_apart():
    model = ir.from_proto(
        parse("""g (int64 n, float x) => (float y) {
            t = Neg(x)
            y = Loop(n, , x) <body = b (int64 i, bool c, float v) => (bool c, float r) {
                r = Sub(v, t)
            }>
        }""")
    )
    body = model.graph[1].attributes["body"].as_graph()
    body.inputs[2].name = "t"
    model.graph[0].outputs[0].name = "t"
    body.outputs[1].name = "x"
    sub = io.load(model).skeleton.graph.node[1].attribute[0].g.node[0]
    assert (sub.input, sub.output) == (["t_1", "t"], ["x_1"])
    assert body.inputs[2].name == "t"


def test_what_a_foreign_pass_returns_is_checked():
    source = io.load(relu())
    model = source.public_ir()
    model.graph.remove(model.graph[0])
    with pytest.raises(ModelError, match=r"'t'.* is not defined"):
        source.with_ir(model)


def test_an_edited_skeleton_keeps_its_weights_name_and_layout(tmp_path):
    source = io.load(write(weighted(), tmp_path / "model.onnx", "data"))
    result = source.with_skeleton(onnx.version_converter.convert_version(source.skeleton, 22))
    assert (result.name, result.external) == ("model.onnx", True)
    assert result.skeleton.opset_import[0].version == 22
    assert weights_of(result.to_proto()) == weights_of(weighted())


def test_large_lists_of_floats_become_references(tmp_path):
    model = relu()
    for dtype in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.COMPLEX64):
        array = np.arange(2000).astype(helper.tensor_dtype_to_np_dtype(dtype))
        model.graph.initializer.append(helper.make_tensor(f"w{dtype}", dtype, [2000], array))
    for given in (model, ir.from_proto(model), write(model, tmp_path / "model.onnx")):
        source = io.load(given)
        assert source.skeleton.ByteSize() < 1000
        assert weights_of(source.to_proto()) == weights_of(model)
