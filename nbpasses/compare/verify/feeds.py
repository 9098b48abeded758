"""Values for the inputs of a model, given their sizes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from nbpasses.compare.verify.evidence import Feed
from nbpasses.compare.verify.model import NUMPY_TYPES, Model
from nbpasses.compare.verify.roles import Role, roles
from nbpasses.errors import OptionError, suggestion

Shape = Sequence[int]
_WORDS = ("a", "Bb", "two words", "")
_LARGEST_OVERRIDE = 2**16


class Input:
    """One input: its declared type and shape, and its role."""

    def __init__(self, name: str, kind: onnx.TypeProto, role: Role) -> None:
        self.name, self.role = name, role
        self.optional = kind.HasField("optional_type")
        kind = kind.optional_type.elem_type if self.optional else kind
        self.sequence = kind.HasField("sequence_type")
        kind = kind.sequence_type.elem_type if self.sequence else kind
        self.map_key = kind.map_type.key_type
        element = kind.tensor_type.elem_type
        known = onnx.helper.tensor_dtype_to_np_dtype(element) if element in NUMPY_TYPES else "f4"
        self.dtype = np.dtype(known)
        # Each dimension is a size or the name of one. The rank may be unknown too.
        self.dims: list[int | str] | None = None
        if kind.tensor_type.HasField("shape") or self.map_key:
            self.dims = [self._dim(*item) for item in enumerate(kind.tensor_type.shape.dim)]

    def _dim(self, axis: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return dim.dim_param if dim.dim_param not in ("", "?") else self.axis_name(axis)

    def axis_name(self, axis: int) -> str:
        return f"{self.name}[{axis}]"

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"


class Inventor:
    """Makes feeds for `model`, in the shapes that `signature` declares."""

    def __init__(self, model: Model, signature: Model, seed: int) -> None:
        self._model, self._seed = model, seed
        found = roles(model)
        declared = {name: signature.inputs.get(name, kind) for name, kind in model.inputs.items()}
        self._all = {name: Input(name, kind, found[name]) for name, kind in declared.items()}
        self.inputs = [item for name, item in self._all.items() if name not in model.defaults]
        self._flags = [item.name for item in self.inputs if item.dtype == bool or item.optional]

    @property
    def variants(self) -> int:
        """How many feeds it takes to try each setting of the flags."""
        return 2 ** min(len(self._flags), 4)

    def fills(self, item: Input) -> list[str]:
        """The usual ways to fill an integer input, to be taken in turn."""
        if item.role.limit:
            return ["index"]
        if item.role.decides_size:
            return ["small"]
        if len(item.role.known) > 4:
            return ["known"]
        if any(other.role.limit for other in self.inputs):
            return ["mask" if len(item.dims or ()) > 1 else "small"]
        return ["wide", "wide", "mask", "wide", "small"]

    def given(self, feed: Mapping[str, Any]) -> Feed:
        """A user's values, in the types that the model takes."""
        converted = {}
        for name, value in feed.items():
            if name not in self._all:
                raise OptionError(f"The model has no input {name!r}{suggestion(name, self._all)}")
            item = self._all[name]
            try:
                if value is None or item.map_key:
                    converted[name] = value
                elif item.sequence:
                    converted[name] = [_convert(part, item.dtype) for part in value]
                else:
                    converted[name] = _convert(value, item.dtype)
            except (TypeError, ValueError):
                raise OptionError(f"The input {name!r} takes an array of {item.dtype}.") from None
        return converted

    def feed(
        self, kind: str, number: int, shapes: Mapping[str, Shape], fills: Mapping[str, Any]
    ) -> Feed:
        """Feed number `number`, with floats of the given kind."""
        rng = np.random.default_rng([self._seed, number])
        feed: Feed = {}
        for item in self.inputs:
            shape, fill = shapes[item.name], fills.get(item.name)
            on = item.name not in self._flags or not number >> self._flags.index(item.name) % 4 & 1
            if item.optional and not on:
                feed[item.name] = None
            elif item.map_key:
                spare = _WORDS if item.map_key == onnx.TensorProto.STRING else range(3)
                feed[item.name] = {key: rng.normal() for key in item.role.known or spare}
            else:
                count = 2 + number % 2 if item.sequence else 1
                parts = [_values(item, shape, kind, fill, number, on, rng) for _ in range(count)]
                feed[item.name] = parts if item.sequence else parts[0]
        if kind == "overrides":
            for name, proto in self._model.defaults.items():
                if proto.data_type in NUMPY_TYPES and math.prod(proto.dims) <= _LARGEST_OVERRIDE:
                    feed[name] = _other_than(self._model.tensor(proto).numpy(), number, rng)
        return feed


def _convert(value: Any, dtype: np.dtype) -> np.ndarray:
    array = np.asarray(value)
    converted = array.astype(dtype)
    if dtype.kind in "iub" and not np.array_equal(array, converted):
        raise ValueError
    return converted


def _values(
    item: Input, shape: Shape, kind: str, fill: Any, number: int, on: bool, rng: np.random.Generator
) -> np.ndarray:
    role, single = item.role, math.prod(shape) == 1
    values: Any
    if item.dtype.kind == "O":
        words = [word for word in role.known if isinstance(word, str)] or list(_WORDS)
        picks = rng.choice(words, (math.prod(shape), 1 if number % 2 == 0 else 4))
        values = np.array([" ".join(pick) for pick in picks], object).reshape(shape)
    elif item.dtype == bool:
        values = on if single or kind == "zeros" else _mask(shape, rng) ^ (number % 4 == 3)
    elif role.thresholds and (kind == "thresholds" or (single and item.is_integer)):
        values = role.thresholds[number % len(role.thresholds)]
    elif item.is_integer:
        values = _integers(item, shape, fill, kind, rng)
    elif role.decides_size:
        # A speed or a scale far from 1 can ask for an enormous output.
        values = rng.uniform(1, 1.2, shape) if math.prod(shape) <= 4 else rng.normal(0, 0.1, shape)
    else:
        values = _floats(shape, kind, rng)
    numbers = [value for value in role.known if not isinstance(value, str)]
    if kind == "edges" and numbers and item.dtype.kind in "iuf":
        values = np.where(rng.random(shape) < 0.5, rng.choice(numbers, shape), values)
    with np.errstate(all="ignore"):
        array = np.broadcast_to(values, shape).astype(item.dtype, order="C")
    for at, categories in role.categories.items() if shape else ():
        column = array[..., at : at + 1] if item.dims and isinstance(item.dims[-1], int) else array
        with contextlib.suppress(ValueError):  # words, where a number is cast to a string
            column[...] = rng.choice(categories, column.shape)
    return array


def _floats(shape: Shape, kind: str, rng: np.random.Generator) -> Any:
    normal = rng.standard_normal(shape)
    match kind:
        case "zeros":
            return 0
        case "negative zeros":
            return -0.0
        case "constant rows":
            return -np.abs(normal[..., :1] if len(shape) else normal)
        case "negative":
            return -np.abs(normal) * 2
        case "positive":
            return rng.uniform(0.01, 1, shape)
        case "large":
            return normal * 10 ** rng.uniform(1, 3, shape)
        case "tiny":
            return normal * 1e-4
        case "edges":
            return rng.choice([0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2.5, 3, 6, 7], shape)
    return normal


def _integers(item: Input, shape: Shape, fill: Any, kind: str, rng: np.random.Generator) -> Any:
    info, size = np.iinfo(item.dtype), math.prod(shape)
    match fill:
        case "index":
            rows = min(item.role.limit or 1, info.max)
            values = rng.integers(0, rows, size)
            if size > 2:  # the first and last rows, which chance would never pick
                values[1], values[-1] = 0, rows - 1
            return values.reshape(shape)
        case "known":
            return rng.choice([v for v in item.role.known if not isinstance(v, str)] or [0], shape)
        case "mask":
            return _mask(shape, rng)
        case "small":
            return rng.integers(2, 5, shape)
        case "counting":
            return np.arange(size).reshape(shape)
        case "wide":
            top = info.max if info.bits == 8 else 1000 if kind == "large" else 9
            values = rng.integers(max(-top, info.min), top + 1, shape)
            signed = {"zeros": 0, "positive": abs(values), "negative": -abs(values)}
            return signed.get(kind, values) if info.min or kind == "zeros" else values
    return np.resize(fill, shape)


def _mask(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Ones, and then padding in all rows but the first."""
    if len(shape) < 2:
        return np.arange(math.prod(shape)).reshape(shape) % 3 != 1
    lengths = rng.integers(1, max(shape[-1], 2), (*shape[:-1], 1))
    lengths.flat[:1] = shape[-1]
    return np.arange(shape[-1]) < lengths


def _other_than(default: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    values: Any = default
    if default.dtype.kind == "f":
        values = default * rng.uniform(0.5, 1.5, default.shape) + (default == 0) / 4
    elif default.dtype.kind == "b":
        values = ~default
    elif default.dtype.kind in "iu":
        values = default + 1 if number % 2 else np.flip(default)
    return np.array(values, default.dtype)
