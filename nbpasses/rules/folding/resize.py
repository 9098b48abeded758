"""Linear and cubic Resize of a constant, as vision transformers do to position embeddings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from nbpasses.facts import Facts, dims
from nbpasses.facts.graphs import attribute, optional

_PLAIN = {"antialias": 0, "axes": None, "exclude_outside": 0, "keep_aspect_ratio_policy": "stretch"}
_COORDINATES = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")
_LONGEST_AXIS = 4096


def resizer(node: ir.Node, facts: Facts) -> Callable[[np.ndarray], np.ndarray] | None:
    """The function that a Resize applies to its data, if it is one of the plain kinds."""
    before: Any = facts.shape(node.inputs[0])
    after: Any = facts.shape(node.outputs[0])
    mode, tension = attribute(node, "mode"), attribute(node, "cubic_coeff_a", -0.75)
    coordinates = attribute(node, "coordinate_transformation_mode", "half_pixel")
    plain = all(attribute(node, name, default) == default for name, default in _PLAIN.items())
    if (
        (node.version or 0) < 11
        or mode not in ("linear", "cubic")
        or coordinates not in _COORDINATES
    ):
        return None
    if not plain or after is None or not dims.is_static(after):
        return None
    if not all(
        (1 < new <= _LONGEST_AXIS and 0 < old <= _LONGEST_AXIS) or old == new
        for old, new in zip(before, after, strict=True)
    ):
        return None
    given = facts.array(optional(node, 2))
    scales = given.ravel() if given is not None and given.size else np.divide(after, before)
    if any(
        old == new and scale != 1 for old, new, scale in zip(before, after, scales, strict=True)
    ):
        return None  # onnxruntime may copy such an axis, where the specification resamples it

    def resize(data: np.ndarray) -> np.ndarray:
        for axis, (old, new) in enumerate(zip(before, after, strict=True)):
            if old != new:
                places = _places(coordinates, old, new, float(scales[axis]))
                weights = _weights(places, old, tension if mode == "cubic" else None)
                data = np.moveaxis(
                    np.tensordot(weights.astype(data.dtype), data, (1, axis)), 0, axis
                )
        return data

    return resize


def _places(coordinates: str, old: int, new: int, scale: float) -> np.ndarray:
    """Where each new element lies among the old ones."""
    index = np.arange(new)
    if coordinates == "align_corners":
        return index * (old - 1) / (new - 1)
    return index / scale if coordinates == "asymmetric" else (index + 0.5) / scale - 0.5


def _weights(places: np.ndarray, old: int, tension: float | None) -> np.ndarray:
    """How much of each old element goes into each new one. Past an edge, the edge repeats."""
    taps = np.floor(places).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - places[:, None])
    if tension is None:
        shares = np.maximum(1 - gap, 0)
    else:
        near = ((tension + 2) * gap - (tension + 3)) * gap**2 + 1
        shares = np.where(gap <= 1, near, tension * (gap - 1) * (gap - 2) ** 2)
    weights = np.zeros((len(places), old))
    np.add.at(weights, (np.arange(len(places))[:, None], taps.clip(0, old - 1)), shares)
    return weights
