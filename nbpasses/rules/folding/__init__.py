"""Compute now whatever depends on constants alone."""

import math

import numpy as np
import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.engine.rule import ALL_STORED, ANY, Family
from nbpasses.facts import Facts, dims, effects, operators
from nbpasses.facts.fact import as_tensor, computed, reshaped, size_in_bytes
from nbpasses.facts.graphs import operands, subgraphs
from nbpasses.rules.folding.kernels import Kernel, Undefined, kernel_for
from nbpasses.rules.patterns import overridable

family = Family("fold_constants", "Compute now whatever depends on constants alone.")

_VIEWS = ("Flatten", "Squeeze", "Unsqueeze")


@family.rule(
    ANY,
    after=(ALL_STORED,),
    safety=EXACT,
    example="""g (float[2] x) => (float[2] y) <float[2] a = {1, 2}, float[2] b = {3, 4}> {
        total = Add(a, b)
        y = Mul(x, total) }""",
    near_miss="""g (float[1] x) => (float[512,512] y) <int64[2] size = {512, 512}> {
        ones = ConstantOfShape<value = float[1] {1}>(size)
        y = Max(x, ones) }""",
)
def fold_exactly(node: ir.Node, facts: Context) -> Outcome:
    """Moving constants about, and integer or correctly rounded arithmetic, can be done now."""
    if node.version is None or node.op_type in ("Identity", "Reshape") or subgraphs(node):
        return None  # those have rules of their own
    if not effects.is_repeatable(node, facts):
        return Keep("not-repeatable", "it may give another result each time it runs")
    if node.op_type in operators.QUANTIZATION:
        return Keep("quantization", "it marks the weights as quantized, and they stay so")
    tensors = [*map(facts.tensor, operands(node))]
    if not tensors or any(tensor is None for tensor in tensors):
        return overridable(facts, *node.inputs)
    shape = facts.shape(node.outputs[0])
    if node.op_type in _VIEWS and shape is not None and dims.is_static(shape):
        return Replace(reshaped(tensors[0], shape))  # type: ignore[arg-type]
    kernel = kernel_for(node, facts)
    if kernel is None:
        return Keep("no-kernel", f"nbpasses cannot compute this {node.op_type} as back ends do")
    return evaluate(node, kernel, facts, facts.allowance) if kernel.exact else None


@family.rule(
    ANY,
    after=(ALL_STORED,),
    safety=ROUNDING,
    example="""g (float[2] x) => (float[2] y) <float[2] logs = {1, 2}> {
        scale = Exp(logs)
        y = Mul(x, scale) }""",
)
def fold_with_rounding(node: ir.Node, facts: Context) -> Outcome:
    """Functions, sums and products of constants can be done now, though the last bit may differ."""
    for value in node.inputs:
        if value is not None and facts.tensor(value) is None:
            return None
    kernel = kernel_for(node, facts) if node.version is not None and node.inputs else None
    if kernel is None or kernel.exact:
        return None
    return evaluate(node, kernel, facts, facts.allowance)


@family.rule(
    "Identity",
    safety=EXACT,
    since=1,
    example="g () => (float[2] y) <float[2] w = {1, 2}> { y = Identity(w) }",
)
def fold_constant_output(node: ir.Node, facts: Context) -> Outcome:
    """An output that only repeats a constant can be that constant."""
    tensor = facts.tensor(node.inputs[0]) if node.outputs[0].is_graph_output() else None
    if tensor is None or (facts.options.keep_boundaries and node.graph in facts.layout.owner):
        return None
    if (node.version or 0) < 9 and not tensor.dtype.is_floating_point():
        return None  # a Constant held only floats then
    return Replace(reshaped(tensor, tensor.shape.numpy()))


def evaluate(node: ir.Node, kernel: Kernel, facts: Facts, allowance: int) -> Outcome:
    """Replace a node on constants by its results, unless they are far larger than its inputs."""
    sources = [facts.of(value).tensor for value in operands(node)[: kernel.reads]]
    tensors = [tensor for tensor in sources if tensor is not None]
    results = [facts.of(value) for value in node.outputs]
    # Refuse before computing: a few bytes can ask for terabytes.
    sizes = [
        math.prod(fact.shape) * (1 if fact.dtype is ir.DataType.STRING else fact.dtype.itemsize)
        for fact in results
        if fact.dtype is not None and fact.shape is not None and dims.is_static(fact.shape)
    ]
    growth = int(sum(sizes)) - sum(map(size_in_bytes, tensors))
    if growth > 2 * allowance:
        return Keep("would-grow", f"the model would grow by {growth:,} bytes")
    if len(sizes) < len(results) and not kernel.bounded:
        return Keep("unknown-size", "the size of its result is not known in advance")
    try:
        if kernel.infallible and len(sizes) == len(results) == 1:
            return Replace(computed(kernel.function, tensors, results[0].dtype, results[0].shape))  # type: ignore[arg-type]
        with np.errstate(all="ignore"):
            arrays = kernel.function(*(tensor.numpy() for tensor in tensors))
    except (Undefined, IndexError, ValueError) as error:
        return Keep("undefined", f"back ends fail or differ on these constants: {error}")
    folded = [np.array(array) for array in (arrays if isinstance(arrays, list) else [arrays])]
    for fact, array in zip(results, folded, strict=True):
        expected = array.shape if fact.shape is None else fact.shape
        if (
            fact.dtype is None
            or len(expected) != array.ndim
            or any(map(dims.differ, expected, array.shape))
        ):
            return Keep("undefined", "back ends differ on the shape of its result")
    typed = (array.astype(fact.dtype.numpy()) for fact, array in zip(results, folded, strict=True))  # type: ignore[union-attr]
    return Replace(
        *(as_tensor(a) if v.name else None for a, v in zip(typed, node.outputs, strict=True))
    )
