"""Puts the differences between two matched models into words."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import onnx
import onnx_ir as ir

from nbpasses.compare.contents import Stored
from nbpasses.compare.edits import Edit
from nbpasses.compare.matching import Matching
from nbpasses.compare.outline import (
    INPUT,
    NODE,
    OUTPUT,
    SCOPE,
    WEIGHT,
    Link,
    Outline,
    Vertex,
    value_name,
)
from nbpasses.compare.wording import (
    call_text,
    counted,
    gap_text,
    listed,
    type_text,
    value_text,
)
from nbpasses.io.protos import opsets


class Difference(NamedTuple):
    """One thing that differs. Its text comes from the models, and is not escaped."""

    kind: str  # "removed", "added", "changed" or "rewired"
    what: str  # "node", "attribute", "weight", "input", "output", "opset", "function", ...
    scope: str  # "main", "main/<node>.then_branch", "<domain>::<function>", ...
    name: str  # of the node, weight, input, ...: in the first model, unless it was added
    op: str  # empty for what is not a node or part of one
    before: str
    after: str
    detail: str
    patch: int | None = None  # an index into `Comparison.patches`


class Rows:
    """Makes the rows of one matching."""

    def __init__(self, matching: Matching) -> None:
        self._a, self._b = matching.a, matching.b
        self._inside: Counter[Vertex] = Counter()  # how many nodes each node or scope holds
        for vertex in self._a.vertices + self._b.vertices:
            if vertex.home and not vertex.mate:
                self._inside[vertex.home] += self._inside[vertex] + (vertex.role == NODE)
        self._stand_ins: dict[Vertex, str] = {}
        for x, slot in matching.edits.seams:
            old, new = x.operand(slot), x.mate and x.mate.operand(slot)
            if old and new:
                self._stand_ins.setdefault(old[0], f"its readers now read {_operand_text(new)}")
                self._stand_ins.setdefault(new[0], f"read in place of {_operand_text(old)}")

    def of_header(self) -> Iterator[Difference]:
        """The differences outside the graphs."""
        a, b = self._a.model, self._b.model
        yield from _entries("IR version", "main", {"": a.ir_version}, {"": b.ir_version})
        yield from _entries("opset", "main", _opsets(a), _opsets(b))
        metadata = ({entry.key: entry.value for entry in each.metadata_props} for each in (a, b))
        yield from _entries("metadata", "main", *metadata)
        if a.training_info != b.training_info:
            before, after = (counted(len(each.training_info), "step") for each in (a, b))
            yield Difference("changed", "training", "main", "training_info", "", before, after, "")
        for x in self._a.functions.values():
            if y := x.mate:
                yield from _entries("opset", x.name, _opsets(x.proto), _opsets(y.proto))
                yield from self._parameters(x, y)

    def of_edit(self, edit: Edit, patch: int | None) -> Difference:
        subject = edit.old or edit.new
        assert subject is not None
        before = self._text(edit, edit.old, self._a) if edit.old else ""
        after = self._text(edit, edit.new, self._b) if edit.new else ""
        op = subject.op if subject.role == NODE else ""
        detail = self._detail(edit, subject)
        return Difference(
            edit.kind, edit.what, subject.scope, subject.name, op, before, after, detail, patch
        )

    def _parameters(self, x: Vertex, y: Vertex) -> Iterator[Difference]:
        """The attributes that a function takes, and their defaults."""
        keys, texts = [], []
        for function, outline in ((x.proto, self._a), (y.proto, self._b)):
            defaults = {each.name: each for each in function.attribute_proto}
            names = dict.fromkeys(function.attribute, "no default")
            keys.append(names | {n: outline.contents.default_key(d) for n, d in defaults.items()})
            texts.append(names | {n: _attribute_text(d, outline) for n, d in defaults.items()})
        for row in _entries("attribute", x.name, *keys):
            before, after = (side.get(row.name, "") for side in texts)
            yield row._replace(before=before, after=after, detail="a parameter of the function")

    def _text(self, edit: Edit, vertex: Vertex, outline: Outline) -> str:
        """One side of an edit."""
        if edit.what == "attribute":
            (name,) = edit.about
            attribute = outline.contents.attributes(vertex.proto).get(name)
            return f"{name}={_attribute_text(attribute, outline)}" if attribute else f"no {name}"
        if vertex.role == WEIGHT:
            if edit.about:
                return counted(edit.about[vertex is edit.new], "copy", "copies")
            return value_text(_loaded(vertex.proto, outline))
        if vertex.role == SCOPE:
            if edit.about:
                return listed([port.name for port in vertex.ports(*edit.about)])
            return call_text(vertex.op or vertex.name, [x.name for x in vertex.ports(INPUT)])
        if vertex.role == NODE:
            outputs = vertex.proto.output if edit.kind == "changed" else ()
            return call_text(vertex.op, vertex.proto.input, outputs)
        if edit.kind == "rewired":
            return _operand_text(vertex.operand(0))
        if isinstance(vertex.proto, str):  # a function declares no types
            return vertex.name
        return f"{vertex.name}: {type_text(vertex.proto.type)}"

    def _detail(self, edit: Edit, subject: Vertex) -> str:
        old, new = edit.old, edit.new
        if not old or not new:
            if subject.role == WEIGHT:
                return "nothing reads it"
            inside = self._inside[subject]
            parts = [f"with {counted(inside, 'node')} inside" if inside else ""]
            return "; ".join(filter(None, [*parts, self._stand_ins.get(subject)]))
        if edit.what == "attribute":
            return edit.about[0]
        if subject.role == WEIGHT:
            return self._weight_detail(edit, old, new)
        if edit.kind == "rewired":
            if subject.role != NODE:
                return "another value" if subject.role == OUTPUT else "another default"
            return listed([_slot_text(old, new, slot) for slot in edit.about])
        if subject.role == NODE:
            return "another operator" if old.op != new.op else "other outputs"
        if subject.role == SCOPE:
            return ""
        retyped = type_text(old.proto.type) != type_text(new.proto.type)
        parts = ["another name" * (old.name != new.name), "another type or shape" * retyped]
        return "; ".join(filter(None, parts))

    def _weight_detail(self, edit: Edit, old: Vertex, new: Vertex) -> str:
        before, after = _loaded(old.proto, self._a), _loaded(new.proto, self._b)
        if edit.about:
            return f"equal constants: {value_text(before)}"
        if isinstance(before, onnx.SparseTensorProto) and isinstance(after, onnx.SparseTensorProto):
            ours, theirs = self._a.contents, self._b.contents
            if before.dims != after.dims:
                return "another shape"
            if ours.identify(before.indices) != theirs.identify(after.indices):
                return "values in other places"
            return gap_text(ours.tensor(before.values), theirs.tensor(after.values))
        if isinstance(before, onnx.SparseTensorProto) or isinstance(after, onnx.SparseTensorProto):
            return "only one is sparse"
        return gap_text(before, after)


def _entries(
    what: str, scope: str, before: Mapping[str, object], after: Mapping[str, object]
) -> Iterator[Difference]:
    for name in sorted({*before, *after}):
        if before.get(name) != after.get(name):
            kind = "added" if name not in before else "changed" if name in after else "removed"
            old, new = (str(side.get(name, "")) for side in (before, after))
            yield Difference(kind, what, scope, name or what, "", old, new, "")


def _opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain or "ai.onnx": version for domain, version in opsets(owner.opset_import).items()}


def _loaded(stored: Stored, outline: Outline) -> ir.TensorProtocol | onnx.SparseTensorProto:
    return outline.contents.tensor(stored) if isinstance(stored, onnx.TensorProto) else stored


def _attribute_text(attribute: onnx.AttributeProto, outline: Outline) -> str:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.TENSORS:
        return value_text([_loaded(tensor, outline) for tensor in value])
    return value_text(_loaded(value, outline) if attribute.type == attribute.TENSOR else value)


def _operand_text(operand: Link | None) -> str:
    return value_name(operand) if operand else "nothing"


def _slot_text(old: Vertex, new: Vertex, slot: int) -> str:
    before, after = _operand_text(old.operand(slot)), _operand_text(new.operand(slot))
    return f"input {slot} was {before} and is {after}"
