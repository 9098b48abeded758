"""What a graph does with each input, which tells what values it accepts and which matter."""

import collections
import contextlib
import dataclasses
import math
from typing import Any

import onnx
import onnx.inliner

from nbpasses.compare.verify.model import SHAPE_OPS, Model, constant, subgraphs, walk
from nbpasses.facts.operators import COMPARISONS

# Operators that hand on the values of their first input; Concat and Where, of any.
_MOVES = frozenset(
    {
        *("Cast", "CastLike", "Concat", "Expand", "Flatten", "Gather", "Identity", "Pad"),
        *("Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"),
    }
)
# From this position on, the inputs of an operator decide how large its result is.
_SIZES = {
    **dict.fromkeys(("ConstantOfShape", "Range"), slice(0, None)),
    **dict.fromkeys(("Expand", "OneHot", "Pad", "Reshape", "Tile", "TopK"), slice(1, 2)),
    **dict.fromkeys(("Resize", "Upsample"), slice(1, None)),
    "Loop": slice(0, 1),
}
# Attributes that list the categories or the words that an operator knows.
_VOCABULARIES = ("cats_", "keys_", "pool_", "string_vocabulary", "int64_vocabulary")


@dataclasses.dataclass
class Role:
    """How one input is used."""

    limit: int | None = None  # it indexes a table with this many rows
    decides_size: bool = False
    convolved: bool = False  # strides shrink it, so it should not start small
    extended_axis: int | None = None  # a Concat appends to it, as to a decoder's past
    known: list[Any] = dataclasses.field(default_factory=list)  # what it is matched against
    # The only values that it should hold, by position along the last axis.
    categories: dict[int, list[Any]] = dataclasses.field(default_factory=dict)
    thresholds: list[Any] = dataclasses.field(default_factory=list)  # values that flip an If
    sizes: list[int] = dataclasses.field(default_factory=list)  # dimensions that flip an If


def roles(model: Model) -> dict[str, Role]:
    """Follow every input through the graph, its subgraphs and its functions."""
    if model.proto.functions:
        with contextlib.suppress(RuntimeError, onnx.checker.ValidationError):
            model = Model(onnx.inliner.inline_local_functions(model.proto), model.folder)
    return _Tracer(model).roles


class _Tracer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.roles = {name: Role() for name in model.inputs}
        self.constants = dict(model.constants)
        # For each value, a bit for each input that it holds, depends on, or takes a size from.
        fed = [name for name in model.inputs if name not in model.defaults]
        self.bits = {name: 1 << at for at, name in enumerate(fed)}
        self.holds = collections.defaultdict(int, self.bits)
        self.data = collections.defaultdict(int, self.bits)
        self.shape: dict[str, int] = collections.defaultdict(int)
        # For a table of features, the input and the column that each of its columns came from.
        self.columns = {
            name: [(name, at) for at in range(width)]
            for name in fed
            if (width := self._size(name, -1) or 1) <= 4096
        }
        nodes = list(walk(model.proto.graph))
        self.conditions: set[str] = set()
        for node in reversed(nodes):
            self.constants |= {t.name: t for g in subgraphs(node) for t in g.initializer}
            if node.op_type == "If" or (
                node.op_type in {"And", "Or", "Not", "Xor", "ReduceMax", "ReduceMin", *_MOVES}
                and not self.conditions.isdisjoint(node.output)
            ):
                self.conditions.update(node.input)
        for node in nodes:
            self._note(node)
            self._follow(node)
            self._follow_columns(node)

    def _of(self, bits: int) -> list[Role]:
        return [self.roles[name] for name, bit in self.bits.items() if bits & bit] if bits else []

    def _follow(self, node: onnx.NodeProto) -> None:
        tensor = constant(node)
        if node.op_type in ("Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze"):
            tensor = self.constants.get(node.input[0])
        if tensor is not None:
            self.constants[node.output[0]] = tensor
        names = [*node.input, *(value.name for g in subgraphs(node) for value in g.output)]
        holds = data = shape = 0
        for at, name in enumerate(names):
            data, shape = data | self.data[name], shape | self.shape[name]
            if node.op_type in _MOVES and (at == 0 or node.op_type in ("Concat", "Where")):
                holds |= self.holds[name]
        if node.op_type in SHAPE_OPS:
            data, shape = 0, shape | data
        for name in filter(None, node.output):
            self.holds[name], self.data[name], self.shape[name] = holds, data, shape

    def _follow_columns(self, node: onnx.NodeProto) -> None:
        parts = [self.columns.get(name) for name in node.input]
        if not parts or parts[0] is None:
            return
        if node.op_type in ("Cast", "Identity", "Reshape", "Flatten"):
            self.columns[node.output[0]] = parts[0]
        elif node.op_type == "Concat" and all(parts):
            self.columns[node.output[0]] = [column for part in parts for column in part or ()]
        elif node.op_type in ("Gather", "ArrayFeatureExtractor"):
            picks = self._numbers(node.input[1])
            self.columns[node.output[0]] = [
                parts[0][at % len(parts[0])] for at in picks if parts[0]
            ]

    def _note(self, node: onnx.NodeProto) -> None:
        for name in node.input[_SIZES.get(node.op_type, slice(0))]:
            for role in self._of(self.data[name]):
                role.decides_size = True
        if node.op_type in ("Gather", "GatherElements", "GatherBlockQuantized"):
            axis = next((a.i for a in node.attribute if a.name in ("axis", "gather_axis")), 0)
            self._indexes(node.input[1], self._size(node.input[0], axis))
        elif node.op_type in ("Conv", "ConvInteger", "QLinearConv"):
            for role in self._of(self.data[node.input[0]]):
                role.convolved = True
        elif node.op_type == "Concat" and node.input[0] in self.bits:
            self.roles[node.input[0]].extended_axis = next((a.i for a in node.attribute), None)
        elif node.op_type == "OneHot":
            self._indexes(node.input[0], int(next(iter(self._numbers(node.input[1])), 0)))
        elif node.op_type in COMPARISONS:
            for name, other in (node.input, node.input[::-1]):
                self._compared(name, self._numbers(other), node.output[0] in self.conditions)
        for attribute in node.attribute:
            if attribute.name.startswith(_VOCABULARIES) and node.input:
                words = [word.decode(errors="replace") for word in attribute.strings]
                values = [*words, *attribute.ints, *attribute.floats]
                for role in self._of(self.data[node.input[0]]):
                    role.known += values
                if values and attribute.name.startswith(("cats_", "keys_")):
                    for name, at in self.columns.get(node.input[0], ()):
                        self.roles[name].categories[at] = values

    def _indexes(self, name: str, rows: int) -> None:
        for role in self._of(self.holds[name]) if rows > 0 else ():
            role.limit = min(rows, role.limit or rows)

    def _compared(self, name: str, values: list[Any], decides_branch: bool) -> None:
        for role in self._of(self.holds[name]):
            role.known += values
        if decides_branch and len(values) == 1 and not isinstance(values[0], str):
            around = [values[0], values[0] + 1, values[0] - 1]
            for role in self._of(self.data[name]):
                role.thresholds += [value for value in around if value not in role.thresholds]
            for role in self._of(0 if self.data[name] else self.shape[name]):
                role.sizes += [int(size) for size in around if 1 < size <= 4096]

    def _size(self, name: str, axis: int) -> int:
        kind = self.model.types.get(name, onnx.TypeProto())
        dims = [dim.dim_value for dim in kind.tensor_type.shape.dim]
        return dims[axis] if -len(dims) <= axis < len(dims) else 0

    def _numbers(self, name: str) -> list[Any]:
        proto = self.constants.get(name)
        if proto is None or math.prod(proto.dims) > 4096:
            return []
        if proto.data_type == onnx.TensorProto.STRING:
            return [word.decode(errors="replace") for word in proto.string_data]
        values = self.model.tensor(proto).numpy().ravel().tolist()
        return [value for value in values if math.isfinite(value)]
