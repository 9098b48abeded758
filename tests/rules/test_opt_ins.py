"""The options that change what a model accepts or needs."""

# ruff: noqa: E501 (a case reads best as one row of its table)

import numpy as np
import onnx
import pytest
from support import assert_equivalent, feeds_for, fired, ops, optimized, outputs_of, parse

import nbpasses as nbp
from nbpasses.errors import OptionError


def applied(model, **options):
    """The result of the opt-ins alone, and with all the rules; both are valid and settled."""
    onnx.checker.check_model(optimized(model, runs=False, **options).model, full_check=True)
    result = optimized(model, runs=False, only=[], **options).model
    onnx.checker.check_model(result, full_check=True)
    return result


def shapes(values):
    return {
        value.name: [
            d.dim_param or (d.dim_value if d.HasField("dim_value") else None) for d in dims
        ]
        for value in values
        for dims in [value.type.tensor_type.shape.dim]
    }


TWO_INPUTS = """g (float[N, L] a, float[N, 3] b) => (float[N, M] y, int64[2, K] where) {
    t = Relu(a)  y = Concat<axis = 1>(t, b)  where = NonZero(b)
}"""


@pytest.mark.parametrize(
    ("given", "a", "b", "y"),
    [
        ({"N": 2}, [2, "L"], [2, 3], [2, "M"]),
        ({"a": [2, 5]}, [2, 5], [2, 3], [2, 8]),
        ({"a": [None, 5]}, ["N", 5], ["N", 3], ["N", 8]),
        ({"a": ["batch", None]}, ["batch", "L"], ["batch", 3], ["batch", "M"]),
        ({"a": ["batch", 0], "batch": 4}, [4, 0], [4, 3], [4, 3]),
    ],
)
def test_a_dimension_is_fixed_wherever_it_appears(given, a, b, y):
    graph = applied(TWO_INPUTS, input_shapes=given).graph
    assert shapes([*graph.input, *graph.output]) == {"a": a, "b": b, "y": y, "where": [2, "K"]}


def test_placeholders_are_not_names():
    model = parse('g (float[-1, "?"] a, float[-1, "?"] b) => (float[?, ?] y) { y = Add(a, b) }')
    graph = applied(model, input_shapes={"a": [1, 4]}).graph
    assert shapes(graph.input) == {"a": [1, 4], "b": [-1, "?"]}


@pytest.mark.parametrize("placeholder", ["None", "*", "-1"])
def test_no_placeholder_ties_two_inputs_together(placeholder):
    model = parse(f"""g (float["{placeholder}"] a, float["{placeholder}"] b) => (float[?] y)
        {{ y = Concat<axis = 0>(a, b) }}""")
    graph = applied(model, input_shapes={"a": [4]}).graph
    assert shapes(graph.input) == {"a": [4], "b": [placeholder]}


@pytest.mark.parametrize("names", [["B", "N"], ["L", "N"]])
def test_renaming_does_not_make_two_dimensions_one(names):
    with pytest.raises(nbp.OptionError, match="gives one dimension the names"):
        nbp.optimize(parse(TWO_INPUTS), input_shapes={"a": names})


def test_an_input_can_be_given_its_shape_and_frozen_twice():
    text = "g (float[2] x, float[K] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"
    report = optimized(text, runs=False, input_shapes={"w": [2]}, freeze_initializers=True)
    assert [value.name for value in report.model.graph.input] == ["x"]


def test_a_marked_node_without_a_name_is_not_cut_off():
    model = parse("g (float[3] x) => (float[3] y, float[3] z) { y = Sin(x)  z = Cos(x) }")
    model.graph.node[0].metadata_props.add(key="nbpasses.keep", value="1")
    assert "Sin" in ops(nbp.optimize(model, outputs="z").model)
    assert ops(nbp.optimize(model, outputs="z", force=True).model) == ["Cos"]


def test_constant_nodes_can_be_avoided():
    text = "g () => (float[2] y) <float[2] a = {1, 2}> { y = Add(a, a) }"
    assert [node.op_type for node in optimized(text, avoid_ops="Constant").model.graph.node] == [
        "Add"
    ]


def test_fixed_shapes_let_shape_arithmetic_fold():
    text = "g (float[N, 3] x) => (int64[2] y) { y = Shape(x) }"
    result = optimized(text, runs=False, input_shapes={"N": 5}).model
    assert ops(result) == []
    assert outputs_of(result, {"x": np.zeros((5, 3), np.float32)})[0].tolist() == [5, 3]


DEFAULTS = """g (float[2] x, float[N] w, float[2] b) => (float[2] y)
    <float[2] w = {1, 2}, float[2] b = {3, 4}> { s = Neg(w)  t = Mul(x, s)  y = Add(t, b) }"""
BRANCHES = """g (float[N, 3] x, bool c, float[N, 3] late, float[1] idle) => (float[N, 3] y) {
    [first] a = Relu(x)
    b = If(c) <then_branch = t () => (float[N, 3] p) { p = Neg(a) },
               else_branch = e () => (float[N, 3] q) { q = Abs(a) }>
    y = Add(b, late)
}"""


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TWO_INPUTS, {"input_shapes": {"aa": [1, 2]}}, "no input 'aa'; did you mean 'a'"),
        (TWO_INPUTS, {"input_shapes": {"NN": 1}}, "no dimension 'NN'; did you mean 'N'"),
        (TWO_INPUTS, {"input_shapes": {"a": 1}}, "needs a shape"),
        (TWO_INPUTS, {"input_shapes": {"a": [1]}}, "has rank 2"),
        (TWO_INPUTS, {"input_shapes": {"b": [1, 4]}}, "fixed at 3"),
        (TWO_INPUTS, {"input_shapes": {"a": [1, 2], "b": [2, 3]}}, "'N' is also set to 1"),
        (TWO_INPUTS, {"input_shapes": {"a": [1, 2], "N": 2}}, "'N' is also set to 1"),
        (TWO_INPUTS, {"input_shapes": {"b": [1, "C"]}}, "cannot open axis 1 of 'b'"),
        (DEFAULTS, {"input_shapes": {"w": [1]}}, "default of 'w'"),
        ("g (float[N] a, float[3] b) => (float y) { y = MatMul(a, b) }", {"input_shapes": {"N": 2}}, "MatMul"),
        (DEFAULTS, {"freeze_initializers": ["x"]}, "no default"),
        (DEFAULTS, {"freeze_initializers": ["ww"]}, "did you mean 'w'"),
        (BRANCHES, {"outputs": []}, "at least one"),
        (BRANCHES, {"outputs": ["aa"]}, "did you mean 'a'"),
        (BRANCHES, {"outputs": ["first"]}, "node that makes 'a'"),
        (BRANCHES, {"outputs": ["p"]}, "inside a subgraph"),
        (BRANCHES, {"opset": 19}, "downgrade"),
        (BRANCHES, {"opset": 1000}, "no opset 1000"),
    ],
)  # fmt: skip
def test_an_option_that_cannot_be_followed_says_why(text, options, message):
    with pytest.raises(OptionError, match=message):
        nbp.optimize(parse(text), **options)


@pytest.mark.parametrize(("given", "left"), [(True, ["x"]), (["w"], ["x", "b"])])
def test_a_frozen_default_is_a_constant(given, left):
    assert [v.name for v in applied(DEFAULTS, freeze_initializers=given).graph.input] == left
    result = nbp.optimize(parse(DEFAULTS), freeze_initializers=given).model
    assert "Neg" not in ops(result)
    assert outputs_of(result, {"x": np.ones(2, np.float32)})[0].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("outputs", "inputs", "left"),
    [
        (["b"], ["x", "c", "idle"], ["Abs", "If", "Neg", "Relu"]),
        (["a"], ["x", "idle"], ["Relu"]),
        (["y", "a"], ["x", "c", "late", "idle"], ["Abs", "Add", "If", "Neg", "Relu"]),
        (["x"], ["x", "idle"], []),
    ],
)
def test_a_cut_keeps_what_its_outputs_need(outputs, inputs, left):
    result = applied(BRANCHES, outputs=outputs)
    assert shapes(result.graph.output) == {name: ["N", 3] for name in outputs}
    assert [value.name for value in result.graph.output] == outputs
    assert [value.name for value in result.graph.input] == inputs
    assert sorted(ops(result)) == left


def test_a_cut_may_drop_an_input_whose_shape_was_given():
    result = applied(BRANCHES, outputs=["a"], input_shapes={"late": [2, 3]})
    assert shapes(result.graph.output) == {"a": [2, 3]}


def test_a_cut_does_not_declare_a_stale_shape():
    text = "g (float[N, 3] x) => (float[N, 3] y) <float[1, 3] a> { a = Relu(x)  y = Neg(a) }"
    assert shapes(applied(text, outputs=["a"]).graph.output) == {"a": ["N", 3]}


def test_a_sequence_can_be_an_output():
    text = "g (float[4] x) => (int64 n) { s = SplitToSequence(x)  n = SequenceLength(s) }"
    assert applied(text, outputs=["s"]).graph.output[0].type.HasField("sequence_type")


FUNCTIONS = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
g (float[2, 3] x, bool c) => (float[2, 3] y, float[2, 3] z) {
    t, "" = local.Outer<slope = 0.5>(x, c)
    inner = local.Leak(t)
    y, z = local.Outer<slope = 0.25>(inner, c)
}
<domain: "local", opset_import: ["": 18, "local": 1]>
Outer <slope> (a, flag) => (b, t) {
    t = local.Leak<alpha: float = @slope>(a)
    b = If(flag) <then_branch = p () => (float[2, 3] inner) { inner = Neg(t) },
                  else_branch = q () => (float[2, 3] x) { x = Abs(t) }>
}
<domain: "local", opset_import: ["": 17]>
Leak <alpha: float = 0.125> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }
"""


def test_inlining_keeps_attributes_and_tells_names_apart():
    original = parse(FUNCTIONS)
    result = applied(original, inline_functions=True)
    assert not result.functions and [i.domain for i in result.opset_import] == [""]
    runnable = parse(
        FUNCTIONS.replace('t, ""', "t, unread").replace(
            "(float[2, 3] x) { x", "(float[2, 3] r) { r"
        )
    )
    assert_equivalent(runnable, result)


def test_inlining_a_function_that_returns_its_input_renames_nothing():
    text = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[2] x) => (float[2] y, float[2] z) { y, z = local.Both(x) }
        <domain: "local", opset_import: ["": 18]> Both (a) => (a, b) { b = Neg(a) }"""
    result = applied(text, inline_functions=True)
    found = outputs_of(result, {"x": np.array([1, 2], np.float32)})
    assert [array.tolist() for array in found] == [[1, 2], [-1, -2]]


def old(opset, body, rank=4, constants="", dtype="float"):
    return parse(f"""<ir_version: 6, opset_import: ["": {opset}]>
        g ({dtype}[N, 4, 5, 6] x) => ({dtype}[{", ".join("?" * rank)}] y) <{constants}> {{ {body} }}""")


SCALES = "float[4] s = {1, 1, 0.6, 1.7}"
UPGRADES = [
    old(11, "y = Softmax(x)"),
    old(9, "y = Clip<min = 0.0>(x)", dtype="float16"),
    old(10, "y = Resize(x, s)", constants="float[4] s = {1, 1, 0.5, 1.15}"),
    old(10, "t = Abs(s) y = Resize(x, t)", constants="float[4] s = {1, 1, 1, 1.15}"),
    old(11, "y = LogSoftmax<axis = 3>(x)"),
    old(11, "y = Hardmax<axis = -2>(x)"),
    old(11, "u = Unsqueeze<axes = [4, 0]>(x) y = Squeeze<axes = [0]>(u)", 5),
    old(11, "a = ReduceSum<axes = [1]>(x) b = ReduceMax<axes = [-1]>(a) y = ReduceMean(b)"),
    old(11, "a, b = Split<axis = 1>(x) y, c = Split<axis = 2, split = [2, 3]>(b)"),
    old(9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)"),
    old(9, "y = Clip<max = 0.5>(x)"),
    old(9, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5>(x)"),
    old(9, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5>(x)", dtype="double"),
    old(9, "y, i = TopK<k = 2>(x)"),
    old(9, "y = Dropout<ratio = 0.3>(x)"),
    old(9, "y = Scatter<axis = 1>(x, i, u)", constants="int64[1, 1, 1, 1] i = {2}, float[1, 1, 1, 1] u = {9}"),
    old(7, "y = Upsample<scales = [1.0, 1.0, 1.7, 2.0]>(x)"),
    old(9, 'y = Upsample<mode = "linear">(x, s)', constants="float[4] s = {1, 1, 2, 1.5}"),
    old(7, "y = BatchNormalization<spatial = 1>(x, s, s, s, s)", constants=SCALES),
    old(10, "y = Resize(x, s)", constants=SCALES),
    old(10, "y = Resize(x, s)", constants="float[4] s = {1, 1, 0.6, 0.7}"),
    old(10, "t = Abs(s) y = Resize(x, t)", constants=SCALES),
    old(10, 'y = Resize<mode = "linear">(x, s)', constants=SCALES),
    old(11, "y = Resize(x, e, e, s)", constants="float[0] e = {}, int64[4] s = {1, 4, 7, 3}"),
    old(10, "y = RoiAlign(x, r, i)", constants="float[1, 4] r = {0.5, 1, 3, 4}, int64[1] i = {0}"),
    old(16, 't = Slice(x, a, b, c) y = GridSample<mode = "bicubic">(x, t)', constants="int64[1] a = {0}, int64[1] b = {2}, int64[1] c = {3}"),
    old(17, "t = Unsqueeze(x, a) y = DFT(t)", 5, "int64[1] a = {4}"),
]  # fmt: skip


@pytest.mark.parametrize("original", UPGRADES, ids=lambda model: "-".join(ops(model)))
def test_an_upgrade_keeps_the_meaning(original):
    has_kernel = 21 if {"RoiAlign", "GridSample"} & {*ops(original)} else 23
    for opset in (10, 11, 13, 18, has_kernel):
        if opset > original.opset_import[0].version:
            result = applied(original, opset=opset)
            assert result.opset_import[0].version == opset
            assert_equivalent(original, result, list(feeds_for(original))[::4], 1e-6)


def test_a_float16_clip_without_a_bound_keeps_infinity():
    original = old(9, "y = Clip<min = 0.0>(x)", dtype="float16")
    feed = {"x": np.full((1, 4, 5, 6), np.inf, np.float16)}
    assert np.isinf(outputs_of(applied(original, opset=13), feed)[0]).all()


def test_a_reduction_of_a_scalar_along_an_axis_has_no_newer_form():
    original = parse("""<ir_version: 6, opset_import: ["": 9]>
        g (float x) => (float y) { y = ReduceMean<axes = [-1]>(x) }""")
    with pytest.raises(nbp.OptionError, match="no longer allowed on a scalar"):
        nbp.optimize(original, opset=18)


def test_a_softmax_over_axes_that_may_be_empty_needs_opset_14():
    original = parse("""<ir_version: 6, opset_import: ["": 11]>
        g (float[2, 3, N] x) => (float[2, 3, N] y) { y = Softmax(x) }""")
    with pytest.raises(nbp.OptionError, match="try opset=14"):
        nbp.optimize(original, opset=13)
    feed = {"x": np.zeros((2, 3, 0), np.float32)}
    assert outputs_of(applied(original, opset=14), feed)[0].shape == (2, 3, 0)


def test_a_split_whose_sizes_a_caller_leaves_out_is_upgraded_only_inlined():
    original = parse("""<ir_version: 8, opset_import: ["": 13, "local": 1]>
        g (float[4] x) => (float[2] y, float[2] z) { y, z = local.Halves(x) }
        <domain: "local", opset_import: ["": 13]> Halves (a, s) => (b, c) { b, c = Split(a, s) }""")
    with pytest.raises(nbp.OptionError, match="try inline_functions=True"):
        nbp.optimize(original, opset=18)
    assert_equivalent(original, nbp.optimize(original, opset=18, inline_functions=True).model)


def test_a_function_that_is_given_a_graph_is_optimized_but_not_inlined():
    text = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (bool c, float[1] x) => (float[1] y)
            { y = local.Pick<a = t () => (float[1] p) { p = Constant<value_floats = [1.0]>() }>(c, x) }
        <domain: "local", opset_import: ["": 18]> Pick <a> (c, x) => (y) { u = Identity(x)
            y = If(c) <then_branch: graph = @a, else_branch = e () => (float[1] q) { q = Sin(u) }> }"""
    assert "Identity" not in ops(optimized(text).model)
    with pytest.raises(nbp.OptionError, match="a caller sets the graph 'then_branch'"):
        nbp.optimize(parse(text), inline_functions=True)


def test_a_scale_for_each_group_becomes_one_for_each_channel():
    original = old(18, "y = GroupNormalization<num_groups = 2>(x, s, s)", 4, "float[2] s = {2, -3}")
    feed = next(feeds_for(original))
    groups = feed["x"].reshape(1, 2, -1)
    normal = (groups - groups.mean(-1, keepdims=True)) / groups.std(-1, keepdims=True)
    expected = (normal + 1) * np.array([[2], [-3]])
    (found,) = outputs_of(nbp.optimize(original, opset=21).model, feed)
    np.testing.assert_allclose(found.reshape(1, 2, -1), expected, atol=1e-4)


def test_an_old_broadcast_keeps_its_axis():
    original = old(6, "y = Add<broadcast = 1, axis = 1>(x, s)", constants=SCALES)
    feed = next(feeds_for(original))
    expected = feed["x"] + np.array([1, 1, 0.6, 1.7], np.float32)[:, None, None]
    np.testing.assert_array_equal(outputs_of(applied(original, opset=13), feed)[0], expected)


def test_an_upgrade_reaches_functions_and_subgraphs_and_keeps_names():
    original = parse("""<ir_version: 8, opset_import: ["": 12, "local": 1], metadata_props: ["k": "v"]>
        g (float[2, 3, 4] x, bool c) => (float[?, ?, ?] y) {
            [soft] s = Softmax(x)
            y = If(c) <then_branch = p () => (float[?, ?, ?] a) { a = ReduceMax<axes = [1]>(s) },
                       else_branch = q () => (float[?, ?, ?] b) { b = local.Sum<over = [2]>(s) }>
        }
        <domain: "local", opset_import: ["": 12]>
        Sum <over> (a) => (b) { t = Softmax(a)  b = ReduceSum<axes: ints = @over>(t) }""")
    result = applied(original, opset=21)
    assert_equivalent(original, result, tolerance=1e-6)
    assert [node.op_type for node in result.graph.node if node.name == "soft"] == ["Softmax"]
    assert result.metadata_props == original.metadata_props and len(result.functions) == 1


@pytest.mark.parametrize(("opset", "version"), [(12, 7), (14, 7), (17, 8), (20, 9), (23, 11)])
def test_the_ir_version_rises_only_as_far_as_needed(opset, version):
    assert applied(old(11, "y = Relu(x)"), opset=opset).ir_version == version


def test_the_constants_of_an_old_model_do_not_become_inputs():
    original = parse(f'<ir_version: 3, opset_import: ["": 8]> {DEFAULTS}')
    result = applied(original, opset=13)
    assert [value.name for value in result.graph.input] == ["x"]
    assert_equivalent(original, result)


def test_what_a_newer_opset_cannot_say_is_refused():
    original = old(7, "y = BatchNormalization<spatial = 0>(x, s, s, s, s)", constants=SCALES)
    with pytest.raises(OptionError, match="BatchNormalization node 'y' cannot go from opset 7"):
        nbp.optimize(original, opset=13)


def test_an_option_with_nothing_to_do_is_no_change():
    options = {"opset": 20, "inline_functions": True, "freeze_initializers": True}
    same = {"outputs": ["y", "where"], "input_shapes": {"b": [None, 3]}}
    assert fired(nbp.optimize(parse(TWO_INPUTS), **options, **same)) == []
