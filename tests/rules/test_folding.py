import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import fired, ops, optimized, parse, reasons

import nbpasses as nbp

RNG = np.random.default_rng(0)


def on_constants(op, inputs, opset=20, outputs=1, **attributes):
    """A model of one node whose inputs are all initializers."""
    names = ["" if array is None else f"c{index}" for index, array in enumerate(inputs)]
    stored = [
        numpy_helper.from_array(np.asarray(array), name)
        for array, name in zip(inputs, names, strict=True)
        if name
    ]
    node = onnx.helper.make_node(op, names, [f"y{index}" for index in range(outputs)], **attributes)
    results = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = onnx.helper.make_graph([node], "g", [], results, stored)
    imports = [onnx.helper.make_opsetid("", opset)]
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=imports)
    model = onnx.shape_inference.infer_shapes(model)
    for output in model.graph.output:
        output.type.tensor_type.shape.SetInParent()
    return model


def floats(*shape):
    return RNG.normal(0, 2, shape).astype(np.float32)


def positive(*shape):
    return np.abs(floats(*shape)) + np.float32(0.1)


EDGES = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 0.5, 1.5, 2.5, -2.5, 3e38])
EXACT = [
    *((op, [EDGES], {}) for op in ["Abs", "Ceil", "Floor", "Neg", "Reciprocal", "Round", "Sqrt"]),
    *((op, [positive(200)], {}) for op in ("Reciprocal", "Sqrt", "Relu", "Sign")),
    *((op, [EDGES[:, None], EDGES], {}) for op in ("Add", "Sub", "Mul", "Div", "Less", "Equal")),
    *((op, [floats(3, 4), floats(4)], {}) for op in ("Min", "Max")),
    ("Cast", [EDGES], {"to": 10}),
    ("Cast", [EDGES], {"to": 9}),
    ("Cast", [np.float32([-2.7, 2.7])], {"to": 6}),
    ("Cast", [[-129, 300]], {"to": 3}),
    ("Slice", [floats(5), [-100], [-200], [0], [-1]], {}),
    ("Slice", [floats(5), [100], [-200], [0], [-2]], {}),
    ("Slice", [floats(5), [1], [3], [0], [-1]], {}),
    ("Slice", [floats(0, 2), [-1], [-9], [0], [-1]], {}),
    ("Gather", [floats(3, 2), [[-1, 0]]], {"axis": 1}),
    ("Unsqueeze", [floats(3, 2), [3, 0]], {}),
    ("Squeeze", [floats(1, 3, 1), [2, 0]], {}),
    ("Split", [floats(7)], {"num_outputs": 3, "outputs": 3}),
    ("Tile", [floats(2, 1), [2, 3]], {}),
    ("Pad", [floats(2, 3), [1, 0, 0, 2]], {"mode": "reflect"}),
    ("Pad", [floats(2, 3)], {"pads": [1, 0, 0, 2], "value": 3.0, "opset": 9}),
    ("Trilu", [floats(3, 3), 1], {}),
    ("TopK", [np.float32([1, 3, 3, 2]), [2]], {"outputs": 2}),
    ("ArgMax", [np.float32([[1, 3, 3]])], {"axis": 1, "select_last_index": 1}),
    ("NonZero", [[[1, 0], [0, 2]]], {}),
    ("CumSum", [[1, 2, 3], 0], {"reverse": 1}),
    ("Clip", [floats(6)], {"min": -1.0, "opset": 9}),
    ("Range", [np.float32(5), np.float32(0), np.float32(-2)], {}),
    ("Pow", [[2, -3], [5, 3]], {}),
    ("Concat", [np.array(["a", ""], object), np.array(["é"], object)], {"axis": 0}),
]
ROUNDING = [
    *(
        (op, [positive(9)], {})
        for op in ["Exp", "Log", "Tanh", "Erf", "Sigmoid", "Softplus", "Gelu"]
    ),
    *((op, [floats(2, 3, 2)], {"opset": v}) for op in ("Softmax", "LogSoftmax") for v in (11, 13)),
    ("MatMul", [floats(2, 3), floats(3)], {}),
    ("Gemm", [floats(3, 2), floats(3, 4), floats(4)], {"transA": 1, "beta": 0.5}),
    ("ReduceMean", [floats(2, 3)], {"axes": [1], "opset": 13}),
    ("LayerNormalization", [floats(2, 3), floats(3)], {}),
    *(
        (
            "Resize",
            [floats(1, 2, 5, 6), None, *target],
            {"mode": mode, "coordinate_transformation_mode": how},
        )
        for mode in ("linear", "cubic")
        for how in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
        for target in ([None, [1, 2, 3, 9]], [np.float32([1, 1, 1.5, 0.6])])
    ),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), EXACT)
def test_folding_gives_the_same_bits_as_onnxruntime(op, inputs, attributes):
    assert ops(optimized(on_constants(op, inputs, **attributes), exact=True).model) == []


@pytest.mark.parametrize(("op", "inputs", "attributes"), ROUNDING)
def test_folding_that_rounds_is_close_and_says_so(op, inputs, attributes):
    model = on_constants(op, inputs, **attributes)
    assert fired(optimized(model)) == ["fold_with_rounding"]
    assert reasons(nbp.optimize(model, exact=True)) == ["not-exact"]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason"),
    [
        ("Div", [[1], [0]], {}, "undefined"),
        ("Div", [[-(2**63)], [-1]], {}, "undefined"),
        ("Cast", [np.float32([np.nan])], {"to": 7}, "undefined"),
        ("Cast", [np.float32([-1])], {"to": 2}, "undefined"),
        ("Cast", [np.float32([0.1])], {"to": 8}, "no-kernel"),
        ("Gather", [floats(100), np.arange(101)], {}, None),
        ("Max", [np.float32([np.nan]), np.float32([1])], {}, "undefined"),
        ("Slice", [floats(5), [-1], [2**63 - 1], [0], [-1]], {}, "no-kernel"),
        ("ConstantOfShape", [[2**40, 2**20]], {}, "would-grow"),
        ("Range", [0, 2**60, 1], {}, "would-grow"),
        ("Tile", [floats(2), [2**50]], {}, "would-grow"),
        ("Cast", [np.zeros(5000, np.int8)], {"to": 1}, "would-grow"),
        ("RandomNormalLike", [floats(2)], {}, "not-repeatable"),
    ],
)
def test_what_must_not_be_folded_stays(op, inputs, attributes, reason):
    report = nbp.optimize(on_constants(op, inputs, **attributes), only="fold_constants")
    assert ops(report.model) == [op]
    assert reason is None or reasons(report) == [reason]


def test_max_constant_bytes_leaves_a_row_that_names_the_size():
    report = optimized(on_constants("Neg", [floats(100)]), max_constant_bytes=100)
    assert [(row.reason, row.option) for row in report.run.kept] == [
        ("constant-too-large", "max_constant_bytes=400")
    ]


def test_a_long_chain_on_a_large_constant_neither_recurses_nor_doubles():
    steps = " ".join(f"t{index + 1} = Add(t{index}, t{index})" for index in range(100))
    model = parse(f"g (float[1] x) => (float[8192] y) {{ {steps} y = Mul(t100, x) }}")
    model.graph.initializer.append(numpy_helper.from_array(floats(8192) * np.float32(1e-20), "t0"))
    assert ops(optimized(model).model) == ["Mul"]


def reshape_of(array, shape, extra="", opset=21, attributes=""):
    model = parse(f"""<ir_version: 10, opset_import: ["": {opset}]>
        g () => (float[?,?] y{extra and ", float[?] z"})
        {{ y = Reshape{attributes}(w, s) {extra} }}""")
    model.graph.initializer.append(numpy_helper.from_array(array, "w"))
    model.graph.initializer.append(numpy_helper.from_array(np.int64(shape), "s"))
    model.graph.output[0].type.tensor_type.elem_type = model.graph.initializer[0].data_type
    return model


@pytest.mark.parametrize("kind", sorted(set(onnx.helper.get_all_tensor_dtypes())))
def test_reshape_folds_for_every_element_type(kind):
    items = np.array([*"abcdef"], object) if kind == 8 else np.array([1, 0, 1, 1, 0, 1])
    array = items.astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
    result = nbp.passes.fold_constant_reshape.apply(reshape_of(array, [-1, 3], opset=25))
    (constant,) = result.graph.node
    folded = numpy_helper.to_array(constant.attribute[0].t)
    assert (folded.dtype, folded.shape) == (array.dtype, (2, 3))
    assert str(folded.ravel().tolist()) == str(array.tolist())


def test_reshape_in_its_attribute_form_folds():
    result = nbp.passes.fold_constant_reshape.apply(
        parse("""<ir_version: 3, opset_import: ["": 4]> g (float[2,2] x) => (float[2,2] y) {
            w = Constant<value = float[4] {1, 2, 3, 4}>()
            r = Reshape<shape = [2, -1]>(w)
            y = Add(x, r) }""")
    )
    onnx.checker.check_model(result)
    assert ops(result) == ["Add"]
    assert numpy_helper.to_array(result.graph.initializer[0]).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (reshape_of(floats(6), [4, -1]), "illegal-shape"),
        (reshape_of(floats(6), [-1, -1]), "illegal-shape"),
        (reshape_of(floats(6), [-2, -3]), "illegal-shape"),
        (reshape_of(floats(6), [6, 0]), "illegal-shape"),
        (reshape_of(floats(0), [0, -1], attributes="<allowzero = 1>"), "illegal-shape"),
        (reshape_of(floats(100), [10, 10], "z = Neg(w)"), "would-grow"),
    ],
)
def test_a_reshape_that_stays_says_why(model, reason):
    report = nbp.passes.fold_constant_reshape.explain(model)
    assert (fired(report), reasons(report)) == ([], [reason])
