"""When two constants, or two sets of attributes, are the same however they are spelled."""

import functools
import hashlib
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import AttributeProto, SparseTensorProto, TensorProto

from nbpasses.io import Snapshot, fingerprint, is_deferred, same_bytes
from nbpasses.io.protos import canonical, opsets
from nbpasses.io.tensors import blob_of

Stored = TensorProto | SparseTensorProto

_HEAVY = 8  # elements; smaller constants, such as shapes and axes, recur by chance
_CONSTANT_TYPES = {
    "value_int": TensorProto.INT64,
    "value_float": TensorProto.FLOAT,
    "value_string": TensorProto.STRING,
}
# Defaults that depend on the rank, so that the schemas give them only in prose.
_FILLERS = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}


def identifier(domain: str, name: str, overload: str) -> tuple[str, str, str]:
    """What a node calls, or what a function is called."""
    return canonical(domain), name, overload


class Catalogue:
    """Gives the same number to the same things, in both of the models that are compared."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._first: dict[Hashable, ir.TensorProtocol] = {}

    def number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def tensor_number(self, tensor: ir.TensorProtocol) -> int:
        """Reads a large tensor only if another has its fingerprint."""
        mark = fingerprint(tensor)
        first = self._first.setdefault(mark, tensor)
        if first is tensor or same_bytes(first, tensor):
            return self.number((mark, None))
        digest = hashlib.sha256()
        for chunk in blob_of(tensor).chunks():
            digest.update(chunk)
        return self.number((mark, digest.digest()))


class Contents:
    """The constants and attributes of one model."""

    def __init__(self, snapshot: Snapshot, catalogue: Catalogue) -> None:
        self._snapshot = snapshot
        self._catalogue = catalogue
        self._opsets = opsets(snapshot.skeleton.opset_import)
        self._functions = {}
        for function in snapshot.skeleton.functions:
            self._functions[identifier(function.domain, function.name, function.overload)] = (
                function
            )
            self._opsets = opsets(function.opset_import) | self._opsets
        self._small: dict[Hashable, tuple[int, bool]] = {}

    def identify(self, stored: Stored) -> tuple[int, bool]:
        """A number for a constant's contents, and whether it is unlikely to recur by chance."""
        dims = tuple(stored.dims)
        if isinstance(stored, SparseTensorProto):
            parts = (self.identify(stored.values), self.identify(stored.indices))
            return self._catalogue.number((dims, parts)), True
        heavy = math.prod(dims) >= _HEAVY
        if heavy or not stored.HasField("raw_data"):
            return self._catalogue.tensor_number(self._snapshot.tensor(stored)), heavy
        key = (stored.data_type, dims, stored.raw_data)
        if key not in self._small:
            self._small[key] = self._catalogue.tensor_number(self._snapshot.tensor(stored)), False
        return self._small[key]

    def tensor(self, stored: TensorProto) -> ir.TensorProtocol:
        return self._snapshot.tensor(stored)

    def computes_the_same(self, stored: Stored, other: "Contents", theirs: Stored) -> bool:
        """Whether two constants with different numbers are equal after all, once computed."""
        if isinstance(stored, SparseTensorProto) or isinstance(theirs, SparseTensorProto):
            return False
        x, y = self.tensor(stored), other.tensor(theirs)
        return (is_deferred(x) or is_deferred(y)) and same_bytes(x, y)

    def attributes(self, node: onnx.NodeProto) -> dict[str, AttributeProto]:
        """The attributes in force, with the defaults of those that are left out."""
        return self._defaults(node) | {attribute.name: attribute for attribute in node.attribute}

    def settings(self, node: onnx.NodeProto) -> dict[str, Hashable]:
        """A key for each attribute that is not at its default."""
        defaults = self._defaults(node) if node.attribute else {}
        settings = {}
        for attribute in node.attribute:
            name, key = attribute.name, self.key(attribute)
            if name in defaults and self.key(defaults[name]) == key:
                continue
            if not _is_filler(node, attribute):
                settings[name] = key
        return settings

    def key(self, attribute: AttributeProto) -> Hashable:
        """What an attribute holds. Of subgraphs, which are compared apart, only how many."""
        if attribute.ref_attr_name:
            return "reference", attribute.ref_attr_name
        if graphs := graphs_in(attribute):
            return attribute.type, len(graphs)
        if not attribute.type:
            return attribute.SerializeToString()
        value = onnx.helper.get_attribute_value(attribute)
        return attribute.type, *map(self._item_key, value if isinstance(value, list) else [value])

    def default_key(self, attribute: AttributeProto) -> Hashable:
        """What a function's default holds. A graph there is in no scope, so its bytes stand in."""
        return attribute.SerializeToString() if graphs_in(attribute) else self.key(attribute)

    def _item_key(self, item: Any) -> Hashable:
        if isinstance(item, float):
            return np.float32(item).tobytes()  # tells -0.0 from 0.0, and NaN equals itself
        if isinstance(item, Stored):
            return self.identify(item)
        return item.SerializeToString() if isinstance(item, onnx.TypeProto) else item

    def _defaults(self, node: onnx.NodeProto) -> dict[str, AttributeProto]:
        domain = canonical(node.domain)
        if function := self._functions.get((domain, node.op_type, node.overload)):
            return {each.name: each for each in function.attribute_proto if not graphs_in(each)}
        return _schema_defaults(domain, node.op_type, self._opsets.get(domain, 0))


def graphs_in(attribute: AttributeProto) -> list[tuple[str, onnx.GraphProto]]:
    """The subgraphs that an attribute holds, each with a name for its scope."""
    if attribute.type == AttributeProto.GRAPH and not attribute.ref_attr_name:
        return [(attribute.name, attribute.g)]
    if attribute.type == AttributeProto.GRAPHS:
        return [(f"{attribute.name}[{i}]", graph) for i, graph in enumerate(attribute.graphs)]
    return []


def constant_in(attribute: AttributeProto) -> Stored | None:
    """The tensor that a Constant node with this attribute gives, unless a caller decides it."""
    if attribute.ref_attr_name:
        return None
    name = attribute.name
    if name == "value":
        return attribute.t
    if name == "sparse_value":
        return attribute.sparse_tensor
    dtype = _CONSTANT_TYPES.get(name.removesuffix("s"))
    if dtype is None:
        return None
    value = onnx.helper.get_attribute_value(attribute)
    items, dims = (value, [len(value)]) if isinstance(value, list) else ([value], [])
    tensor = TensorProto(data_type=dtype, dims=dims)
    getattr(tensor, onnx.helper.tensor_dtype_to_field(dtype)).extend(items)
    return tensor


@functools.cache
def _schema_defaults(domain: str, op_type: str, version: int) -> dict[str, AttributeProto]:
    if not onnx.defs.has(op_type, version, domain):
        return {}
    attributes = onnx.defs.get_schema(op_type, version, domain).attributes
    return {
        name: each.default_value for name, each in attributes.items() if each.default_value.type
    }


def _is_filler(node: onnx.NodeProto, attribute: AttributeProto) -> bool:
    return (
        attribute.name in _FILLERS
        and not canonical(node.domain)
        and any(family in node.op_type for family in ("Conv", "Pool", "Unpool", "Col2Im"))
        and set(attribute.ints) == {_FILLERS[attribute.name]}
    )
