"""Splice the rules' own examples and near misses into a graph, mutated, resized and retyped."""

import contextlib
import functools

import numpy as np
import onnx
from onnx import numpy_helper

from nbpasses.engine.examples import example_model
from nbpasses.engine.rule import members
from nbpasses.pipeline import default_stages
from properties import elements
from properties.builder import Value
from properties.elements import F32, I64, NUMBERS
from properties.motifs.registry import motif
from properties.mutation import mutate
from properties.sizes import FEEDS, Unfit, at, is_static, require, size_of
from properties.walking import copy_of, defined_names, graphs_of, nodes_of, rename

INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


@functools.cache
def examples():
    """Every example that is made of tensors and of operators that onnx knows."""
    texts = [text for m in members(default_stages()) for text in (m.example, m.near_miss) if text]
    return [model for model in map(example_model, texts) if is_usable(model)]


def is_usable(model):
    limits = {node.input[0] for node in nodes_of(model) if node.op_type == "Loop"}
    trips = [numpy_helper.to_array(t).item() for t in model.graph.initializer if t.name in limits]
    return (
        opset_of(model) >= 7
        and max(trips, default=0) < 10_000
        and all(value.type.tensor_type.elem_type for value in model.graph.input)
        and all(node.domain in ("", "local") for node in nodes_of(model))
    )


def opset_of(model):
    return next((each.version for each in model.opset_import if not each.domain), 0)


def _respell(model, opset):
    """Move to another opset, turning constant inputs into attributes where it wants those."""
    stored, written = {tensor.name: tensor for tensor in model.graph.initializer}, opset_of(model)
    for node in nodes_of(model):
        if node.domain or opset == written:
            continue
        require(elements.schema(node.op_type, opset) and elements.schema(node.op_type, written))
        known = elements.formals(node.op_type, opset)[1]
        pairs = list(zip(elements.formals(node.op_type, written)[0], node.input, strict=False))
        for formal, name in reversed(pairs):
            if formal in known and name in stored:
                value = numpy_helper.to_array(stored[name]).tolist()
                require(value != [])
                node.attribute.append(onnx.helper.make_attribute(formal, value))
                node.input.pop()
    for owner in (model, *model.functions):
        for each in owner.opset_import:
            each.version = each.version if each.domain else opset


def _retype(model, dtype):
    for graph in graphs_of(model):
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == F32:
                value.type.tensor_type.elem_type = dtype
        for tensor in graph.initializer:
            if tensor.data_type == F32:
                with np.errstate(all="ignore"):
                    array = numpy_helper.to_array(tensor).astype(elements.numpy_type(dtype))
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _input_shapes(b, model, vary):
    """Shapes for the inputs: as written, with one size changed, or those of the latest value."""
    named = {}
    shapes = [
        tuple(
            dim.dim_value
            if dim.HasField("dim_value")
            else named.setdefault(dim.dim_param, b.draft.dynamic_size())
            for dim in value.type.tensor_type.shape.dim
        )
        for value in model.graph.input
    ]
    if not vary or not any(shapes):
        return shapes
    chosen = b.rng.choice([shape for shape in shapes if shape])
    if b.pool and b.chance(0.5):
        return [b.pool[-1].shape if shape == chosen else shape for shape in shapes]
    if b.chance(0.3):
        return [b.narrowed(shape) if shape is chosen else shape for shape in shapes]
    old, new = b.rng.choice(chosen), b.size()
    return [tuple(new if size == old else size for size in shape) for shape in shapes]


def _infer(model, shapes):
    """The type and the shape of each value of the main graph, if onnx finds all feeds valid."""
    found = {}
    for feed in range(1 if all(map(is_static, shapes)) else FEEDS):
        for value, shape in zip(model.graph.input, shapes, strict=True):
            dtype = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, at(shape, feed)))
        inferred = onnx.shape_inference.infer_shapes(model, True, True, True)
        for value in inferred.graph.value_info:
            if (tensor := value.type.tensor_type).HasField("shape"):
                sizes = [d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim]
                require(all(size is None or 0 <= size < 200 for size in sizes))
                found.setdefault((value.name, tensor.elem_type), []).append(sizes)
    require(all(len({*map(len, rows)}) == 1 for rows in found.values()))
    return {
        name: (dtype, tuple(map(size_of, zip(*rows, strict=True))))
        for (name, dtype), rows in found.items()
    }


def _variant(b, example, boldness):
    model = copy_of(example)
    _respell(model, b.opset)
    if b.draft.dtype in NUMBERS and b.draft.dtype != F32 and b.chance(boldness * 2):
        _retype(model, b.draft.dtype)
    while b.chance(boldness):
        mutate(b.rng, model)
    del model.graph.output[:], model.graph.value_info[:]
    for body in graphs_of(model)[1:]:
        for value in (*body.input, *body.output):
            if value.type.tensor_type.shape.dim:
                value.type.tensor_type.ClearField("shape")
    shapes = _input_shapes(b, model, b.chance(boldness * 1.3))
    try:
        onnx.checker.check_model(model)
        types = _infer(model, shapes)
    except (*INVALID, ValueError):
        raise Unfit from None
    dtypes = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    dtypes |= {name: dtype for name, (dtype, _) in types.items()}
    for node in model.graph.node:
        if not node.domain and node.input and node.output[0] in dtypes:
            given = tuple(map(dtypes.get, node.input))
            require(elements.runs(node.op_type, b.opset, given, dtypes[node.output[0]]))
    return model, shapes, types


@motif(8)
def splice(b, example=None):
    example = example or b.rng.choice(examples())
    require(b.draft.model.ir_version >= 4 or not (example.functions or graphs_of(example)[1:]))
    for boldness in (0,) if b.draft.plain else (0.55, 0.55, 0.4, 0.3, 0):
        with contextlib.suppress(Unfit):
            return _insert(b, example, *_variant(b, example, boldness))


def _insert(b, example, model, shapes, types):
    graph = model.graph
    names = {name: b.name("e") for name in defined_names(graph)}
    for tensor in graph.initializer:
        names[tensor.name] = b.constant(numpy_helper.to_array(tensor), tensor.data_type).name
    stored = {tensor.name for tensor in graph.initializer}
    for value, shape in zip(graph.input, shapes, strict=True):
        dtype = value.type.tensor_type.elem_type
        if dtype == I64 and is_static(shape):  # it may be a size, which must stay small
            given = b.input(dtype, shape, b.draft.random.integers(0, 3, (FEEDS, *shape)))
        elif not b.draft.plain and b.pool and b.pool[-1][1:] == (dtype, shape) and b.chance(0.7):
            given = b.pool[-1]
        else:
            given = b.input(dtype, shape) if b.draft.plain else b.like(dtype, shape)
        if value.name not in stored:
            names[value.name] = given.name
    rename(graph, names)
    called = {function.name: b.name("F") for function in model.functions}
    for node in nodes_of(model):
        node.name = ""
        node.op_type = called.get(node.op_type, node.op_type)
        b.draft.read.update(node.input)
    for function in model.functions:
        function.name, b.draft.domains[function.domain] = called[function.name], 1
        del function.opset_import[:]
        b.draft.model.functions.append(function)
    b.graph.node.extend(graph.node)
    values = {name: Value(names[name], *kind) for name, kind in types.items() if name in names}
    b.adopt(values.values())
    wanted = {output.name: output.type.tensor_type for output in example.graph.output}
    b.draft.read.update(value.name for name, value in values.items() if name not in wanted)
    for name, declared in wanted.items():
        if name in values:
            b.wanted += [values[name]] * (b.draft.plain or b.chance(0.3))
        elif declared.elem_type:  # onnx does not know its rank, so it is flattened
            loose, dtype = Value(names[name], 0, ()), declared.elem_type
            b.node("Reshape", [loose, b.constant([-1])], [(dtype, [None])])
        elif b.opset >= 11:
            b.node("SequenceLength", [Value(names[name], 0, ())], [(I64, [])])
