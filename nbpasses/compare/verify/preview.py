"""What a model would do with inputs of given shapes, worked out without running it."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from nbpasses import io
from nbpasses.compare.verify.model import Model
from nbpasses.facts import Facts, dims
from nbpasses.facts.graphs import attribute
from nbpasses.facts.infer.layers import windows_of

_POOLS = ("AveragePool", "LpPool", "MaxPool")


class Outlook(NamedTuple):
    largest: int  # the elements of the largest value that is computed, as far as is known
    irregular: bool  # onnxruntime lets a node off that the specification refuses


class Preview:
    """It loads the model when first asked, and works out each set of shapes once."""

    def __init__(self, model: Model) -> None:
        self._path = model.staged
        self._outlooks: dict[str, Outlook] = {}

    @functools.cached_property
    def _model(self) -> ir.Model:
        return io.load(self._path).to_ir()

    def of(self, shapes: Mapping[str, Sequence[int]]) -> Outlook:
        if (key := repr(shapes)) not in self._outlooks:
            self._outlooks[key] = self._infer(shapes)
        return self._outlooks[key]

    def _infer(self, shapes: Mapping[str, Sequence[int]]) -> Outlook:
        for value in self._model.graph.inputs:
            if (shape := shapes.get(value.name or "")) is not None:
                value.shape = ir.Shape(shape)
        facts, nodes = Facts(self._model), self._model.graph
        computed = (value for node in nodes if node.op_type != "Constant" for value in node.outputs)
        sizes = (math.prod(_static(value, facts) or (0,)) for value in computed)
        return Outlook(max(sizes, default=0), any(_is_irregular(node, facts) for node in nodes))


def _static(value: ir.Value | None, facts: Facts) -> list[int] | None:
    shape = facts.shape(value)
    return [*shape] if shape is not None and dims.is_static(shape) else None  # type: ignore[list-item]


def _is_irregular(node: ir.Node, facts: Facts) -> bool:
    """Such a Concat gives memory that nothing has written, and such a pool differs by opset."""
    if node.domain or node.op_type not in ("Concat", *_POOLS):
        return False
    shapes = [*filter(None, (_static(value, facts) for value in node.inputs))]
    if node.op_type == "Concat":
        axis = attribute(node, "axis", 1)
        rests = {(*s[: axis % len(s)], *s[axis % len(s) + 1 :]) for s in shapes}
        return len(rests) > 1
    if not shapes or node.version is None or attribute(node, "auto_pad", "").startswith("SAME"):
        return False
    rows = zip(shapes[0][2:], windows_of(node, attribute(node, "kernel_shape")), strict=False)
    return any(not dims.at_most(reach, size + padding) for size, (reach, _, padding) in rows)
