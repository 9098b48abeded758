"""Feeds on which onnxruntime itself departs from the standard, so that it cannot be the judge."""

from collections import Counter

import numpy as np
import onnx
from support.judge import ops

from properties import runtime
from properties.splicing import INVALID
from properties.walking import copy_of, forget_shapes, graphs_of, nodes_of

_NORMS = {"InstanceNormalization", "LayerNormalization", "RMSNormalization"}
_MAXIMA = {"MaxPool", "ReduceMax", "ReduceMin"}
_SOFTMAXES = {"Attention", "LogSoftmax", "Softmax"}


def explain(original, result, feed, rounds):
    stored = [tensor for graph in graphs_of(original) for tensor in graph.initializer]
    stored += [a.t for node in nodes_of(original) for a in node.attribute if a.HasField("t")]
    arrays = [*feed.values(), *map(onnx.numpy_helper.to_array, stored)]
    floats = [array for array in arrays if array.dtype.kind == "f"]
    before, after = Counter(ops(original)), Counter(ops(result))
    return (
        # onnxruntime joins Casts itself, and a float beyond an integer type is undefined.
        ((rounds or "Cast" in before - after) and any(map(_is_about_to_overflow, floats)))
        or any(
            _overflows_in_a_kernel(a, (after - before).keys()) for a in (*floats, *feed.values())
        )
        or any(_is_summed_as_doubles(array, before - after) for array in feed.values())
        or (rounds and any(_wins_by_place(array, before - after, after) for array in floats))
        or breaks_the_standard(original, feed)
    )


def is_collected_from_no_trip(model, name, expected, actual):
    """The shape of such an output is whatever onnxruntime happens to infer for the body."""
    loops = [node for node in model.graph.node if node.op_type == "Loop"]
    collected = any(name in node.output[len(node.input) - 2 :] for node in loops)
    return collected and expected.shape[:1] == actual.shape[:1] == (0,)


def _is_about_to_overflow(array):
    """So near the greatest float, any other order of a sum or a product may overflow."""
    return (np.isfinite(array) & (np.abs(array) > np.finfo(array.dtype).max / 100)).any()


def _overflows_in_a_kernel(array, gained):
    """The standard defines these operators by the very formulas that they replace. onnxruntime
    works in another order, and gives NaN for numbers whose squares overflow."""
    if array.dtype.kind not in "fiu":
        return False
    # An integer may be cast to the narrowest float.
    limit = np.sqrt(np.finfo(array.dtype if array.dtype.kind == "f" else np.float16).max)
    return (gained & _NORMS and (np.abs(array) > limit).any()) or (
        gained & _SOFTMAXES and (array > limit).any()
    )


def _is_summed_as_doubles(array, lost):
    """onnxruntime's reductions of integers round and saturate, where its Add and Mul wrap."""
    large = array.dtype.kind in "iu" and (np.abs(array) > np.iinfo(array.dtype).max // 200).any()
    return large and not lost.keys().isdisjoint(
        ("ReduceL1", "ReduceMean", "ReduceProd", "ReduceSum")
    )


def _wins_by_place(array, lost, left):
    """In onnxruntime's maxima of many elements, a NaN wins or loses by the place that it has."""
    moved = lost.keys() & {"Pad", "ReduceMax", "ReduceMin", "Transpose"}
    return moved and left.keys() & _MAXIMA and not np.isfinite(array).all()


def breaks_the_standard(model, feed):
    """onnxruntime's Concat takes empty inputs of any shape, which onnx refuses."""
    if _joins_unequal_shapes(copy_of(model), feed):
        return True
    model = copy_of(runtime.standard(model))
    forget_shapes(model)
    stored = {tensor.name: copy_of(tensor) for tensor in model.graph.initializer}
    stored |= {name: onnx.numpy_helper.from_array(array, name) for name, array in feed.items()}
    del model.graph.input[:], model.graph.initializer[:]
    model.graph.initializer.extend(stored.values())
    model.ir_version = max(model.ir_version, 4)
    try:
        onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    except INVALID as error:
        return "op_type:Concat" in str(error)
    return False


def _joins_unequal_shapes(model, feed):
    """The same, where only running the model tells the shapes."""
    joins = [node for node in model.graph.node if node.op_type == "Concat"]
    made = {name for node in model.graph.node for name in node.output}
    names = sorted({name for node in joins for name in node.input} & made)
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    shapes |= {name: array.shape for name, array in feed.items()}
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    for _, outputs in runtime.outputs_by_feed(model, [feed] if names else []):
        shapes |= {name: array.shape for name, array in outputs.items()}
        for node in joins:
            if (
                len({tuple(np.delete(shapes[name], node.attribute[0].i)) for name in node.input})
                > 1
            ):
                return True
    return False
