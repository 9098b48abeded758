"""What is stored or computed twice."""

import functools
import struct
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import onnx_ir as ir

from nbpasses import io
from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep, Outcome, Replace
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import ANY, CONSTANT, Family
from nbpasses.facts import effects, operators
from nbpasses.facts.declared import is_stale
from nbpasses.facts.graphs import is_used, node_name, uses

family = Family("eliminate_duplicates", "Store each constant, and compute each value, once.")

_COMMUTATIVE = operators.names("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Mul Or Sum Xor")
# Their `axis` counts in the rank of their first input.
_AXIS_OF_INPUT = operators.names(
    "ArgMax ArgMin Concat Flatten Gather GatherElements LayerNormalization LogSoftmax Softmax "
    "Split TopK"
)
_SMALL = 64  # elements up to which a constant is told by its bytes, and not by its name
_KINDS = ir.AttributeType


@family.rule(
    CONSTANT,
    safety=EXACT,
    example="""g (float[2] x) => (float[2] y) <float[2] a = {1, 2}, float[2] b = {1, 2}> {
        t = Add(x, a)
        y = Mul(t, b) }""",
)
def merge_duplicate_constants(value: ir.Value, facts: Context) -> Outcome:
    """Constants of one graph with the same type, shape and bytes can be one."""
    tensor = facts.tensor(value)
    if tensor is None or value.graph is None:
        return None
    group = _lookalikes(value.graph, facts).get(value, ())
    if len(group) < 2 or not is_used(value) or value in facts.apart:
        return None
    copies = [
        other
        for other in group[group.index(value) + 1 :]
        if other.graph is not None
        and not other.is_graph_output()
        and other not in facts.pins
        and other.producer() not in facts.pins
        and io.same_bytes(tensor, facts.tensor(other))  # type: ignore[arg-type]
    ]
    if not copies:
        return None
    why = f"{len(copies) + 1} constants have the same type, shape and bytes."
    return Replace(also=dict.fromkeys(copies, value), why=why)


def _lookalikes(graph: ir.Graph, facts: Context) -> dict[ir.Value, list[ir.Value]]:
    """For each constant, those that may equal it, the earliest first. No weight is read whole."""
    key = graph, "lookalikes", facts.sweeps
    if key not in facts.memo:
        made = (node.outputs[0] for node in graph if node.op_type == "Constant" and node.version)
        by_form = defaultdict(list)
        for value in (*graph.initializers.values(), *made):
            tensor = facts.tensor(value)
            if tensor is not None and not io.is_deferred(tensor):
                by_form[tensor.dtype, io.dims_of(tensor)].append((value, tensor))
        groups = defaultdict(list)
        for pairs in by_form.values():
            for value, tensor in pairs if len(pairs) > 1 else ():
                groups[io.fingerprint(tensor)].append(value)
        facts.memo[key] = {value: group for group in groups.values() for value in group}
    return facts.memo[key]


@family.rule(
    ANY,
    safety=EXACT,
    since=1,
    example="g (float[3] x) => (float[3] y) { a = Tanh(x)  b = Tanh(x)  y = Mul(a, b) }",
    near_miss="""g (float[3] x) => (float[3] y) {
        a = RandomNormalLike(x)
        b = RandomNormalLike(x)
        y = Sub(a, b) }""",
)
def merge_common_subexpression(node: ir.Node, facts: Context) -> Outcome:
    """A node that repeats an earlier one, on the same inputs, can read that one's result."""
    if node.op_type == "Identity" and not node.domain:
        return None
    # The latest twin in each enclosing scope is enough: an earlier one would have absorbed it.
    table, graph = facts.memo.setdefault("expressions", {}), node.graph
    for value in node.inputs:
        if value is not None and len(uses(value)) == 1 and facts.tensor(value) is None:
            table[value] = node  # it has no twin, and needs no key unless that value gains readers
            return None
    for value in node.inputs:
        if (earlier := table.pop(value, None)) is not None and earlier.graph is not None:
            table.setdefault((earlier.graph, node_key(earlier, facts, {})), earlier)
    key = node_key(node, facts, {})
    while graph is not None:
        twin = table.get((graph, key))
        if twin is not None and twin is not node and _can_stand_in(twin, node, key, facts):
            return _merge(node, twin, facts)
        owner = facts.layout.owner.get(graph)
        graph = None if owner is None else owner.graph
    table[node.graph, key] = node
    return None


def _can_stand_in(twin: ir.Node, node: ir.Node, key: Hashable, facts: Context) -> bool:
    if twin.graph is None or not twin.outputs or not facts.layout.visible(twin.outputs[0], node):
        return False
    return node_key(twin, facts, {}) == key  # it may have been edited since


def _merge(node: ir.Node, twin: ir.Node, facts: Context) -> Outcome:
    involves = (node_name(twin),)
    if not effects.is_repeatable(node, facts):
        why = "a random, training or unknown operator may give another result each time"
        return Keep("not-repeatable", why, involves=involves)
    if node.op_type in ("DequantizeLinear", "QuantizeLinear"):
        why = "back ends look for a quantize/dequantize pair of its own at each reader"
        return Keep("quantization", why, involves=involves)
    if any(v.is_graph_output() and is_stale(v.shape, v, facts) for v in twin.outputs):
        if any(uses(value) for value in node.outputs):
            why = "its readers would get the stale shape that an output declares"
            return Keep("stale-output-shape", why, involves=involves)
    outputs = [
        new if old.name else None for old, new in zip(node.outputs, twin.outputs, strict=True)
    ]
    return Replace(*outputs, why=f"It repeats {node_name(twin)}.")


def node_key(node: ir.Node, facts: Context, local: dict[ir.Value, Hashable]) -> Hashable:
    """Equal for nodes that compute the same. `local` numbers the values of enclosing bodies."""
    inputs = [local[v] if v in local else _number(v, facts) for v in node.inputs]
    while inputs and inputs[-1] is None and node.version is not None:
        inputs.pop()
    commutes = node.op_type in _COMMUTATIVE and len(inputs) == 2 and (node.version or 0) >= 7
    ordered = frozenset(inputs) if commutes else (*inputs,)
    given: dict[str, Any] = {
        name: _setting(attr, facts, local) for name, attr in node.attributes.data.items()
    }
    if node.version is not None:
        given = _defaults(node.op_type, node.version) | given
        if node.op_type in _AXIS_OF_INPUT and given.get("axis", 0) < 0 and not local:
            given["axis"] += facts.rank(node.inputs[0]) or 0
    settings = sorted(given.items())
    named = [bool(value.name) for value in node.outputs]
    return node.op_type, node.domain, node.overload, ordered, *settings, *named


@functools.cache
def _defaults(op_type: str, opset: int) -> dict[str, Any]:
    """The settings of the attributes that a node may leave out."""
    formal = operators.signature(op_type, opset)
    written = [] if formal is None else [a.default_value for a in formal.schema.attributes.values()]
    attributes = (ir.serde.deserialize_attribute(proto) for proto in written if proto.type)
    return {attr.name: _plain_setting(attr) for attr in attributes}


def _number(value: ir.Value | None, facts: Context) -> Hashable:
    tensor = facts.tensor(value)
    return value if tensor is None or value in facts.apart else _tensor_key(tensor, value, facts)


def _tensor_key(tensor: ir.TensorProtocol, identity: Hashable, facts: Context) -> Hashable:
    known = facts.memo.setdefault("numbers", {})
    if identity not in known:
        whole = tensor.dtype != ir.DataType.STRING and tensor.size <= _SMALL
        known[identity] = (
            (tensor.dtype, io.dims_of(tensor), tensor.tobytes()) if whole else identity
        )
    return known[identity]


def _setting(attr: ir.Attr, facts: Context, local: dict[ir.Value, Hashable]) -> Hashable:
    kind, value = attr.type, attr.value
    if attr.is_ref():
        return "@", attr.ref_attr_name
    if kind is _KINDS.TENSOR:
        return _tensor_key(value, _Same(value), facts)
    return graph_key(value, facts, local) if kind is _KINDS.GRAPH else _plain_setting(attr)


def _plain_setting(attr: ir.Attr) -> Hashable:
    kind, value = attr.type, attr.value
    if kind in (_KINDS.INT, _KINDS.INTS, _KINDS.STRING, _KINDS.STRINGS):
        return value
    if kind in (_KINDS.FLOAT, _KINDS.FLOATS):  # by their bits: 0.0 is not -0.0
        numbers = value if kind is _KINDS.FLOATS else (value,)
        return kind, struct.pack(f"{len(numbers)}d", *numbers)
    return _Same(attr)


def graph_key(graph: ir.Graph, facts: Context, outer: dict[ir.Value, Hashable]) -> Hashable:
    """Equal for subgraphs that do the same steps in the same order, whatever their names."""
    local = dict(outer)
    local.update((value, len(outer) + index) for index, value in enumerate(graph.inputs))
    steps = []
    for node in graph:
        if node.op_type != "Constant" or facts.tensor(node.outputs[0]) is None:
            steps.append(node_key(node, facts, local))
            local.update([(value, len(local) + index) for index, value in enumerate(node.outputs)])
    results = [local[v] if v in local else _number(v, facts) for v in graph.outputs]
    # A Loop gives its counter and its condition the rank that the body declares.
    ranks = [None if value.shape is None else len(value.shape) for value in graph.inputs]
    return (*ranks,), (*steps,), (*results,)


class _Same:
    """Equal only to a wrapper of the very same object, which it keeps alive."""

    def __init__(self, wrapped: object) -> None:
        self.wrapped = wrapped

    def __hash__(self) -> int:
        return id(self.wrapped)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.wrapped is self.wrapped
