"""Element types, what onnxruntime can do with each, and the numbers that fill feeds."""

import functools
from collections import defaultdict

import numpy as np
import onnx
from onnx import TensorProto as T
from onnxruntime.capi import _pybind_state as runtime

F32, F16, F64, I64, I32, BOOL = T.FLOAT, T.FLOAT16, T.DOUBLE, T.INT64, T.INT32, T.BOOL
FLOATS = (F32, F64, F16)
INTEGERS = (I64, I32, T.INT8, T.UINT8, T.INT16, T.UINT16, T.UINT32, T.UINT64)
NUMBERS = (*FLOATS, *INTEGERS)
FED = (*NUMBERS, BOOL, T.STRING)  # the types that numpy and onnxruntime can exchange
ALL = tuple(dtype for dtype in T.DataType.values() if dtype)

numpy_type = functools.cache(onnx.helper.tensor_dtype_to_np_dtype)

# What the feeds hold, in order: see `fill`.
KINDS = ("plain", "ties", "nan", "extreme", "plain")


@functools.cache
def schema(op, opset):
    try:
        found = onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None
    return None if found.deprecated else found


@functools.cache
def formals(op, opset):
    """The names of an operator's inputs, and those of its attributes."""
    found = schema(op, opset)
    return [each.name for each in found.inputs], set(found.attributes)


@functools.cache
def _kernels():
    table = defaultdict(list)
    for kernel in runtime.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            table[kernel.op_name].append((kernel.version_range, kernel.type_constraints))
    return table


@functools.cache
def runs(op, opset, inputs, output):
    """Whether the standard allows these types, and onnxruntime has a kernel for them."""
    if op == "MaxPool" and opset < 8:  # its only kernel loses NaN: see `runtime.standard`
        return False
    found, bound = schema(op, opset), {}
    pairs = [(found.inputs[min(i, len(found.inputs) - 1)], t) for i, t in enumerate(inputs) if t]
    for formal, dtype in [*pairs, (found.outputs[0], output)]:
        name = f"tensor({T.DataType.Name(dtype).lower()})"
        if name not in formal.types or bound.setdefault(formal.type_str, name) != name:
            return False
    widened = {key: name.replace("(float16", "(float") for key, name in bound.items()}
    kernels = [
        types for (first, last), types in _kernels()[op] if first <= found.since_version <= last
    ]
    if not kernels:
        return found.has_function or found.has_context_dependent_function
    return any(
        all(name in types.get(key, [name]) for key, name in choice.items())
        for types in kernels
        for choice in (bound, widened)
    )


def fill(random, dtype, shape, kind="plain"):
    """Random elements. Ties are zeros of both signs, halves and constant rows."""
    numpy = numpy_type(dtype)
    if dtype == BOOL:
        return np.asarray(random.random(shape) < 0.5)
    if dtype == T.STRING:
        return np.asarray(random.choice(["", "1", "2.5", "-3"], shape)).astype(object)
    if dtype in INTEGERS:
        limits = np.iinfo(numpy)
        plain = np.asarray(random.integers(max(limits.min, -7), 8, shape)).astype(numpy)
        # The least integer is left out: dividing it by -1 kills the process.
        odd = [limits.min + 1, limits.max, limits.max // 2 + 2, limits.max // 100]
    else:
        plain = np.asarray(random.normal(0, 2, shape))
        if dtype not in FLOATS:
            return np.abs(plain).astype(np.float32).astype(numpy)
        if kind == "ties":
            rows = (*shape[:-1], 1) if shape and random.random() < 0.3 else shape
            ties = random.choice([0.0, -0.0, -0.0, 1, -1, 0.5, 2, -3, 3, 6], rows)
            return np.broadcast_to(ties, shape).astype(numpy, order="C")
        limits, plain = np.finfo(numpy), plain.astype(numpy)
        large = float(limits.max) ** random.choice([1, 0.7, 0.3, 0.3])
        odd = [np.inf, -np.inf, -0.0, large, -large, limits.tiny, 100, -100]
        odd = [np.nan, -0.0] if kind == "nan" else odd
    if kind == "extreme" or (kind == "nan" and dtype in FLOATS):
        return np.where(
            random.random(shape) < 0.2, random.choice(np.array(odd, numpy), shape), plain
        )
    return plain
