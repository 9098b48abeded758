"""Tell honest rounding from a wrong answer, by what rounding does to the original itself.

Every float that a node of the original reads is shaken by a few units in the last place. Where
that moves an output (at a cancellation, a discontinuity, an overflow or a zero's sign), the result
may move about as far. Where it does not, the result may not.
"""

import itertools

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from properties import runtime
from properties.elements import F16, F32, F64, FLOATS, I64, numpy_type
from properties.splicing import opset_of
from properties.walking import (
    copy_of,
    defined_names,
    forget_shapes,
    graphs_of,
    nodes_of,
    rename,
    subgraphs,
)

_TRIALS, _ULPS, _ROOM = 40, 2, 6
# Beyond the first, these operators' inputs are settings and not data.
_SETTINGS = ("Resize", "Dropout", "OneHot", "Pow", "Range", "CastLike")
# onnxruntime gets these to within an absolute error, of about so many units in the last place.
_APPROXIMATED = (
    "Cos Elu Erf Gelu HardSigmoid Log LogSoftmax Mish ReduceLogSumExp Selu Sigmoid Sin "
    "Softplus Tanh"
)
_ERRORS = dict.fromkeys(_APPROXIMATED.split(), _ULPS) | {"Resize": 16}


def differing(expected, actual):
    """Where the bits differ. All NaNs count as one."""
    if expected.dtype.kind != "f":
        return np.asarray(expected != actual)
    unequal = (expected != actual) | (np.signbit(expected) != np.signbit(actual))
    return unequal & ~(np.isnan(expected) & np.isnan(actual))


def _distance(expected, actual):
    if expected.dtype.kind != "f":
        return np.where(expected != actual, np.inf, 0)
    with np.errstate(all="ignore"):
        gap = np.abs(expected.astype(np.float64) - actual)
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


class Shaker:
    def __init__(self, model):
        self.model, self.session = model, None

    def beyond_rounding(self, feed, name, expected, actual):
        """Where an output is further from the original's than rounding explains."""
        if expected.shape != actual.shape:
            return np.array(all(run.shape == expected.shape for run in self._runs(feed, name)))
        gap = _distance(expected, actual)
        size = allowed = np.zeros(expected.shape)
        if expected.dtype.kind == "f":
            size = np.where(np.isfinite(expected), np.abs(expected), 0).astype(np.float64)
            allowed = 8 * float(np.finfo(expected.dtype).eps) * size
        for run in self._runs(feed, name) if (gap > allowed).any() else ():
            moved = _distance(expected, run) if run.shape == expected.shape else np.inf
            with np.errstate(over="ignore"):
                # An output that moves by more than its own size is noise, and may be anything.
                allowed = np.maximum(allowed, np.where(moved > size + 0.1, np.inf, _ROOM * moved))
            if not (gap > allowed).any():
                break
        return gap > allowed

    def _load(self):
        try:  # stale shapes may contradict those of the noise
            return runtime.session(_shaken(self.model, forget=True))
        except Exception:  # but onnx's Resize may need to be told how many sizes it gets
            return runtime.session(_shaken(self.model, forget=False))

    def _runs(self, feed, name):
        with runtime.blaming_the_original():
            self.session = self.session or self._load()
        for _ in range(_TRIALS):
            try:
                with runtime.blaming_the_original():
                    (output,) = self.session.run([name], feed)
            except Exception:  # rounding decides whether the original runs at all
                output = np.zeros([0] * 9)
            yield output


def _shaken(model, forget):
    model = copy_of(runtime.standard(model))
    if model.functions:
        _fill_in_defaults(model)
        model = onnx.inliner.inline_local_functions(model)
    serial = itertools.count()
    for graph in graphs_of(model):
        for body in (body for node in graph.node for body in subgraphs(node)):
            rename(body, {name: f"inner{next(serial)}" for name in defined_names(body)})
    if forget:
        forget_shapes(model)
    model = onnx.shape_inference.infer_shapes(model)
    types = {}
    for graph in graphs_of(model):
        values = (*graph.input, *graph.value_info, *graph.output)
        types |= {value.name: value.type.tensor_type.elem_type for value in values}
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for graph in graphs_of(model)[::-1]:
        noise = _Noise(opset_of(model), serial)
        for node in graph.node:
            data = node.input[:1] if node.op_type in _SETTINGS else node.input
            for slot, name in enumerate(data):
                if types.get(name) in FLOATS and node.op_type != "Range":
                    node.input[slot] = noise.shake(name, types[name])
            noise.nodes.append(node)
            for slot, name in enumerate(node.output):
                if types.get(name) in FLOATS and node.op_type != "Constant":
                    node.output[slot] = f"calm{next(serial)}"
                    noise.shake(node.output[slot], types[name], _ERRORS.get(node.op_type))
                    noise.nodes[-1].output[0] = name
        nodes = [copy_of(node) for node in noise.nodes]
        del graph.node[:]
        graph.node.extend(nodes)
    return model


def _fill_in_defaults(model):
    """onnx's inliner forgets the default values of a function's attributes."""
    defaults = {function.name: function.attribute_proto for function in model.functions}
    for node in nodes_of(model):
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(a for a in defaults.get(node.op_type, ()) if a.name not in given)


class _Noise:
    def __init__(self, opset, serial):
        self.opset, self.serial, self.nodes = opset, serial, []

    def add(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"noise{next(self.serial)}"], **attributes))
        return self.nodes[-1].output[0]

    def number(self, value, dtype):
        return self.add(
            "Constant", value=numpy_helper.from_array(np.array(value, numpy_type(dtype)))
        )

    def draw(self, name, dtype, most):
        """Random numbers between -most and most, in the shape of a value."""
        seed = next(self.serial)
        if self.opset < 22:
            unit = self.add("RandomUniformLike", name, dtype=F32, low=-1.0, seed=float(seed))
        else:  # onnxruntime has no newer RandomUniformLike
            one = numpy_helper.from_array(np.ones(1, np.float32))
            # The first few draws of a Dropout are the same in every run, so the fourth row is used.
            shape = self.add("Concat", self.number([4], I64), self.add("Shape", name), axis=0)
            ones = self.add("ConstantOfShape", shape, value=one)
            settings = self.number(0.5, F32), self.number(True, onnx.TensorProto.BOOL)
            unit = self.add("Sub", self.add("Dropout", ones, *settings, seed=seed), ones)
            unit = self.add("Gather", unit, self.number(3, I64))
        return self.add("Mul", self.add("Cast", unit, to=dtype), self.number(most, dtype))

    def shake(self, name, dtype, error=None):
        limits = np.finfo(numpy_type(dtype))
        # An infinity becomes finite, since a rule may give the true value where one overflowed.
        bound = float(limits.max) / (1.01 if dtype == F16 else 4)
        if self.opset >= 12 or (self.opset == 11 and dtype != F64):
            name = self.add("Clip", name, self.number(-bound, dtype), self.number(bound, dtype))
        elif dtype != F64:
            name = self.add("Clip", name, min=-bound, max=bound)
        factor = self.add("Add", self.draw(name, dtype, _ULPS * limits.eps), self.number(1, dtype))
        least = error * limits.eps if error else limits.tiny
        return self.add("Add", self.add("Mul", name, factor), self.draw(name, dtype, least))
