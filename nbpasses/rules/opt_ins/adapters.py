"""How each operator is said in a newer opset."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from nbpasses.engine.proposal import Draft, Operand, op
from nbpasses.facts import Facts, dims, operators
from nbpasses.facts.graphs import is_used, operand, optional


class NoEquivalent(Exception):
    """The newer opset cannot say what a node means. The message says why."""


class _Upgrade:
    """A node on its way up. Adapters edit `draft`, and may put further nodes after it."""

    def __init__(self, node: ir.Node, opset: int, facts: Facts) -> None:
        self.node, self.opset, self.facts = node, opset, facts
        self.draft = self.result = op.like(node, *node.inputs)
        self.settings = self.draft.parameters

    def get(self, name: str, default: Any = None) -> Any:
        found = self.settings.get(name)
        if isinstance(found, ir.Attr) and found.is_ref():
            raise NoEquivalent(f"its {name} is set by a caller; try inline_functions=True")
        found = found.value if isinstance(found, ir.Attr) else found
        return default if found is None else found

    def take(self, name: str, default: Any = None) -> Any:
        found = self.get(name, default)
        self.settings.pop(name, None)
        return found

    def as_input(self, name: str, dtype: type, default: Any = None) -> Operand:
        """Take an attribute as a constant. One that every caller sets can stay theirs to set."""
        attr = self.settings.get(name)
        if isinstance(attr, ir.Attr) and self.opset >= 12 and self._is_always_given(attr):
            form = f"value_{attr.type.name.lower()}"
            reference = ir.RefAttr(form, attr.ref_attr_name or "", attr.type)
            del self.settings[name]
            return Draft("Constant", (), {form: reference})
        found = self.take(name, default)
        return None if found is None or not np.size(found) else np.array(found, dtype)

    def _is_always_given(self, attr: ir.Attr) -> bool:
        layout, graph, name = self.facts.layout, self.node.graph, attr.ref_attr_name
        while graph in layout.owner:
            graph = layout.owner[graph].graph
        if not name or graph not in layout.function_of:
            return False
        function = layout.function_of[graph]
        default = function.attributes.get(name)
        given = [call.attributes.get(name, default) for call in layout.callers(function)]
        return all(attr is not None and attr.value not in (None, (), []) for attr in given)

    def like_input(self, number: Operand) -> Operand:
        """A 32-bit number in the type of the node's first input."""
        x = operand(self.node)
        dtype = self.facts.dtype(x)
        if number is None or dtype is ir.DataType.FLOAT:
            return number
        if dtype is not None and isinstance(number, np.ndarray):
            with np.errstate(over="ignore"):
                return number.astype(dtype.numpy())
        if dtype is not None:
            return op.Cast(number, to=int(dtype))
        if self.opset < 15:
            raise NoEquivalent("the type of its input is not known; try opset=15 or later")
        return op.CastLike(number, x)


Adapter = Callable[[_Upgrade], None]
_ADAPTERS: dict[str, list[tuple[int, Adapter]]] = {}


def _adapts(since: int, *ops: str) -> Callable[[Adapter], Adapter]:
    """Register what these operators need in order to enter an opset. Older opsets come first."""

    def register(adapter: Adapter) -> Adapter:
        for name in ops:
            _ADAPTERS.setdefault(name, []).append((since, adapter))
        return adapter

    return register


def adapted(node: ir.Node, old: int, new: int, facts: Facts) -> Draft | None:
    """What stands for the node in the new opset, or None if it can stay as it is."""
    adapters, changed = _path(node.op_type, old, new)
    if not adapters and not changed:
        return None
    upgrade = _Upgrade(node, new, facts)
    upgrade.settings.pop("consumed_inputs", None)  # a hint of the first opsets, without meaning
    for adapter in adapters:
        adapter(upgrade)
    return upgrade.result


@functools.cache
def _path(op_type: str, old: int, new: int) -> tuple[list[Adapter], bool]:
    """The adapters between two opsets, and whether the operator no longer takes all that it did."""
    if not onnx.defs.has(op_type, old):
        raise NoEquivalent("its own opset has no such operator")
    before, after = onnx.defs.get_schema(op_type, old), onnx.defs.get_schema(op_type, new)
    pairs = zip(before.inputs, after.inputs, strict=False)
    changed = any(not set(a.types) <= set(b.types) for a, b in pairs) or any(
        name not in after.attributes or attr.type != after.attributes[name].type
        for name, attr in before.attributes.items()
    )
    return [adapter for since, adapter in _ADAPTERS.get(op_type, ()) if old < since <= new], changed


def _moves_to_inputs(since: int, ops: str, *names: str, default: Any = None) -> None:
    @_adapts(since, *ops.split())
    def move(upgrade: _Upgrade) -> None:
        for name in names:
            upgrade.settings[name] = upgrade.as_input(name, np.int64, default)


_moves_to_inputs(5, "Reshape", "shape")
_moves_to_inputs(10, "Slice", "starts", "ends", "axes")
_moves_to_inputs(11, "Pad", "pads")
_moves_to_inputs(13, "Split", "split")
_moves_to_inputs(13, "ReduceSum Squeeze Unsqueeze", "axes")
_moves_to_inputs(18, " ".join(operators.REDUCTIONS - {"ReduceSum"}), "axes")
_moves_to_inputs(20, "DFT", "axis", default=1)


def _has_no_successor(upgrade: _Upgrade) -> None:
    raise NoEquivalent("that version of the operator meant something else")


for _since, _name in (
    (2, "Pad"),
    (2, "LpPool"),
    (2, "GlobalLpPool"),
    (6, "Tile"),
    (7, "Upsample"),
    (9, "Scan"),
):
    _adapts(_since, _name)(_has_no_successor)


@_adapts(4, "Concat")
def _concat(upgrade: _Upgrade) -> None:
    upgrade.settings.setdefault("axis", 1)


@_adapts(6, "Cast")
def _cast(upgrade: _Upgrade) -> None:
    upgrade.settings["to"] = int(onnx.TensorProto.DataType.Value(upgrade.get("to")))


@_adapts(7, *"Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor PRelu".split())  # noqa: SIM905
def _broadcast(upgrade: _Upgrade) -> None:
    """The second operand used to line up with the first at a given axis, not at the last."""
    is_prelu = upgrade.node.op_type == "PRelu"
    broadcasts, axis = upgrade.take("broadcast", is_prelu), upgrade.take("axis")
    if not broadcasts or (axis is None and not is_prelu):
        return
    a, b = upgrade.node.inputs
    rank, own = upgrade.facts.rank(a), upgrade.facts.rank(b)
    if rank is None or own is None:
        raise NoEquivalent("how it broadcasts depends on a rank that is not known")
    missing = (rank - 2) * (own == 1) if is_prelu else rank - own - axis % max(rank, 1)
    if missing > 0:
        upgrade.draft.inputs = [a, op.Unsqueeze(b, axes=[*range(own, own + missing)])]


@_adapts(7, "BatchNormalization", "Dropout")
def _is_test(upgrade: _Upgrade) -> None:
    if not upgrade.take("is_test"):
        raise NoEquivalent("it is in training mode")


@_adapts(9, "BatchNormalization")
def _spatial(upgrade: _Upgrade) -> None:
    if not upgrade.take("spatial", 1):
        raise NoEquivalent("spatial=0 no longer exists")


@_adapts(14, "BatchNormalization")
def _training_outputs(upgrade: _Upgrade) -> None:
    if len(upgrade.node.outputs) > 1:
        raise NoEquivalent("its outputs for training have changed")


@_adapts(10, "Dropout")
@_adapts(12, "Dropout")
def _dropout(upgrade: _Upgrade) -> None:
    if any(map(is_used, upgrade.node.outputs[1:])):
        raise NoEquivalent("its mask is read, which has changed in type and in content")
    if upgrade.opset >= 12:
        upgrade.settings.pop("ratio", None)  # it drops nothing without a training_mode


@_adapts(10, "TopK")
def _top_k(upgrade: _Upgrade) -> None:
    k = upgrade.as_input("k", np.int64)
    upgrade.settings["K"] = k.reshape(1) if isinstance(k, np.ndarray) else op.Reshape(k, [1])


@_adapts(11, "Clip")
def _clip(upgrade: _Upgrade) -> None:
    # A bound that is left out was the largest 32-bit float, and is now the largest of the type.
    is_float = upgrade.facts.dtype(upgrade.node.inputs[0]) is ir.DataType.FLOAT
    limits = np.finfo(np.float32)
    for name, default in (("min", limits.min), ("max", limits.max)):
        bound = upgrade.as_input(name, np.float32, None if is_float else default)
        upgrade.settings[name] = upgrade.like_input(bound)


@_adapts(11, "ArgMax", "ArgMin", *operators.REDUCTIONS)
def _axis_of_scalar(upgrade: _Upgrade) -> None:
    has_axis = upgrade.node.op_type.startswith("Arg") or "axes" in upgrade.node.attributes
    if has_axis and upgrade.facts.rank(upgrade.node.inputs[0]) == 0:
        raise NoEquivalent("it is no longer allowed on a scalar")


@_adapts(11, "Pad")
def _pad_value(upgrade: _Upgrade) -> None:
    upgrade.settings["constant_value"] = upgrade.like_input(upgrade.as_input("value", np.float32))


@_adapts(11, "Scatter")
def _scatter(upgrade: _Upgrade) -> None:
    upgrade.draft.op_type = "ScatterElements"


@_adapts(9, "Upsample")
def _upsample_scales(upgrade: _Upgrade) -> None:
    upgrade.draft.inputs = [*upgrade.draft.inputs, upgrade.as_input("scales", np.float32)]


@_adapts(10, "Upsample")
def _upsample(upgrade: _Upgrade) -> None:
    upgrade.draft.op_type = "Resize"


@_adapts(11, "Resize", "Upsample")
def _resize(upgrade: _Upgrade) -> None:
    """Coordinates were asymmetric, and rounded down where an axis grows and up where it shrinks."""
    x, scales = upgrade.draft.inputs
    roi = np.zeros(0, np.float32) if upgrade.opset < 13 else None
    upgrade.settings["coordinate_transformation_mode"] = "asymmetric"
    if upgrade.get("mode", "nearest") == "nearest":
        grows = upgrade.node.op_type == "Upsample"
        known = np.ones(1) if grows else upgrade.facts.array(scales, 64)
        shrinks = known is not None and known.min(initial=1) < 1
        if known is None or (shrinks and known.max() > 1):
            # onnxruntime skips a step that changes no size, so what shrank is doubled and halved.
            one, settings = np.float32(1), upgrade.settings
            is_less = op.Less(scales, one)
            x = op.Resize(x, roi, op.Min(scales, one), **settings, nearest_mode="ceil")
            x = op.Resize(
                x, roi, op.Where(is_less, 2 * one, scales), **settings, nearest_mode="floor"
            )
            scales, shrinks = op.Where(is_less, one / 2, one), False
        upgrade.settings["nearest_mode"] = "ceil" if shrinks else "floor"
    upgrade.draft.inputs = [x, roi, scales]


@_adapts(13, "Resize")
def _resize_placeholders(upgrade: _Upgrade) -> None:
    """An empty tensor used to stand for an input that is left out."""
    if upgrade.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise NoEquivalent("the mode tf_half_pixel_for_nn no longer exists")
    x, *rest = upgrade.draft.inputs
    is_empty = (isinstance(v, ir.Value) and upgrade.facts.shape(v) == (0,) for v in rest)
    upgrade.draft.inputs = [
        x,
        *(None if empty else v for v, empty in zip(rest, is_empty, strict=True)),
    ]


@_adapts(13, "Hardmax", "LogSoftmax", "Softmax")
def _softmax(upgrade: _Upgrade) -> None:
    """It used to span all the axes from its own on."""
    x, settings = operand(upgrade.node), upgrade.settings
    axis, shape = settings.setdefault("axis", 1), upgrade.facts.shape(x)
    known = axis.value if isinstance(axis, ir.Attr) else axis
    if known == -1 or (
        known is not None and shape and all(size == 1 for size in shape[known:][1:])
    ):
        return
    if upgrade.opset < 14 and not (shape and all(dims.at_most(1, size) for size in shape[1:])):
        raise NoEquivalent("its shape could not be restored if it is empty; try opset=14 or later")
    upgrade.draft.inputs, settings["axis"] = [op.Flatten(x, axis=axis)], -1
    keeps_zero = 1 if upgrade.opset >= 14 else None
    upgrade.result = op.Reshape(upgrade.draft, op.Shape(x), allowzero=keeps_zero)


@_adapts(16, "RoiAlign")
def _roi_align(upgrade: _Upgrade) -> None:
    upgrade.settings["coordinate_transformation_mode"] = "output_half_pixel"


@_adapts(18, "Split")
def _split(upgrade: _Upgrade) -> None:
    if upgrade.settings.get("split") is None and not any(upgrade.node.inputs[1:]):
        upgrade.settings["num_outputs"] = len(upgrade.node.outputs)
    elif _may_be_left_out(optional(upgrade.node, 1), upgrade.facts):
        raise NoEquivalent("a caller leaves out its sizes; try inline_functions=True")


def _may_be_left_out(value: ir.Value | None, facts: Facts) -> bool:
    if value is None or not value.is_graph_input():
        return False
    function = facts.layout.function_of.get(value.graph)  # type: ignore[arg-type]
    if function is None or function.graph is not value.graph:
        return False
    place = function.inputs.index(value)
    given = (optional(call, place) for call in facts.layout.callers(function))
    return any(argument is None or _may_be_left_out(argument, facts) for argument in given)


@_adapts(20, "GridSample")
def _grid_sample(upgrade: _Upgrade) -> None:
    upgrade.settings["mode"] = upgrade.get("mode", "bilinear").removeprefix("bi")


@_adapts(21, "GroupNormalization")
def _group_normalization(upgrade: _Upgrade) -> None:
    """The scale and the bias had one element for each group, and now have one for each channel."""
    x, *per_group = upgrade.draft.inputs
    copies = op.Div(op.Shape(x, start=1, end=2), [upgrade.get("num_groups")])
    columns = (op.Expand(op.Reshape(value, [-1, 1]), copies) for value in per_group)
    upgrade.draft.inputs = [x, *(op.Reshape(column, [-1]) for column in columns)]
