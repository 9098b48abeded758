"""Spell a draft for an opset: a parameter as an attribute or an input, a number as a tensor."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from nbpasses.engine.proposal import Draft, DraftOutput, Operand
from nbpasses.facts import Facts, operators
from nbpasses.facts.fact import as_tensor

_OLDER_NAMES = {("Pad", "constant_value"): "value"}
_TYPE_NAMES = {dtype: f"tensor({dtype.name.lower()})" for dtype in ir.DataType}
_KINDS = ir.AttributeType


class BrokenProposal(Exception):
    """A rule proposed something that no valid graph can hold."""


class NewConstant:
    """A constant that a proposal needs."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: ir.TensorProtocol) -> None:
        self.tensor = tensor


Source = ir.Value | DraftOutput | NewConstant


class Spelled(NamedTuple):
    inputs: list[Source | None]
    attributes: list[ir.Attr]


def as_source(operand: Operand, dtype: ir.DataType | None = None) -> Source:
    """An operand in one of its three forms. A Python number gets the dtype."""
    if type(operand) in (ir.Value, DraftOutput, NewConstant):
        return operand
    if isinstance(operand, Draft):
        return DraftOutput(operand, 0)
    if isinstance(operand, int | float) and not isinstance(operand, np.generic):
        if dtype is None:
            raise BrokenProposal(f"the type of {operand!r} is not known; give a numpy value")
        operand = np.array(operand, dtype.numpy())
    elif isinstance(operand, list | tuple | range):
        if not all(isinstance(item, int | np.integer) for item in operand):
            raise BrokenProposal(f"{operand!r} is no list of integers; give a numpy array")
        operand = np.array(operand, np.int64)
    if isinstance(operand, np.ndarray | np.generic):
        return NewConstant(as_tensor(operand))
    if not hasattr(operand, "tobytes"):
        raise BrokenProposal(f"{operand!r} is not a value, a new node or a constant")
    return NewConstant(operand)


def _dtype(operand: Operand, facts: Facts) -> ir.DataType | None:
    """The type that a Python number beside this operand should have."""
    if type(operand) is ir.Value:
        return facts.dtype(operand)
    draft = operand.draft if isinstance(operand, DraftOutput) else operand
    if not isinstance(draft, Draft):
        return None
    if "to" in draft.parameters:
        return ir.DataType(getattr(draft.parameters["to"], "value", draft.parameters["to"]))
    typed = draft.inputs[1:] if draft.op_type == "Where" else draft.inputs
    return next(filter(None, (_dtype(given, facts) for given in typed)), None)


def spell(draft: Draft, opset: int, facts: Facts) -> Spelled | None:
    """The draft's inputs and attributes, or None if the opset cannot express it."""
    formal = operators.signature(draft.op_type, opset, draft.domain)
    if formal is None and not draft.domain:
        return None
    given, attributes = list(draft.inputs), []
    for name, value in draft.parameters.items():
        if value is None:
            continue
        if formal is None:
            attributes.append(ir.convenience.convert_attribute(name, value))
        elif name in formal.inputs and type(value) is not ir.Attr:
            given += [None] * (formal.inputs[name] + 1 - len(given))
            given[formal.inputs[name]] = value
        else:
            name = _OLDER_NAMES.get((draft.op_type, name), name)
            attr = _attribute(name, value, formal.attributes.get(name), facts)
            if attr is None:
                return None
            attributes.append(attr)
    while given and given[-1] is None:
        given.pop()
    numbers = any(type(item) in (int, float, bool) for item in given)
    dtype = _dtype(Draft(draft.op_type, draft.inputs, {}), facts) if numbers else None
    inputs = [None if item is None else as_source(item, dtype) for item in given]
    return Spelled(inputs, attributes) if formal is None or _fits(formal, inputs, facts) else None


def _fits(formal: operators.Signature, inputs: list[Source | None], facts: Facts) -> bool:
    if len(inputs) not in formal.input_counts:
        return False
    for source, allowed in zip(inputs, formal.input_types, strict=False):
        dtype = facts.dtype(source) if type(source) is ir.Value else None
        if dtype is not None and _TYPE_NAMES[dtype] not in allowed:
            return False
    return True


def _attribute(
    name: str, value: Any, kind: ir.AttributeType | None, facts: Facts
) -> ir.Attr | None:
    if type(value) is ir.Value:
        value = facts.array(value)
    if kind is None or value is None or isinstance(value, Draft | DraftOutput):
        return None
    if type(value) is ir.Attr:
        return value
    if kind is _KINDS.TENSOR and isinstance(value, np.ndarray):
        value = as_tensor(value)
    elif isinstance(value, np.ndarray) and kind in (_KINDS.INT, _KINDS.FLOAT):
        value = value.item()
    if kind is _KINDS.FLOAT:
        value = np.float32(value)  # as it will be stored
    return ir.Attr(name, kind, value)
