"""How far one value is from another."""

import math
from typing import Any, NamedTuple

import numpy as np

# Attention masks add this much or more. They must not set the scale of the scores beside them.
_MASK = 1e4


class Distance(NamedTuple):
    """The largest errors. The relative one is against the element plus the typical element."""

    identical: bool
    absolute: float = 0.0
    relative: float = 0.0
    note: str = ""  # a difference in kind, which no tolerance covers
    broke: bool = False  # a finite number became NaN or infinite


def _unlike(note: str, broke: bool = False) -> Distance:
    return Distance(False, math.inf, math.inf, note, broke)


def arrays(value: Any) -> list[np.ndarray]:
    """The tensors in whatever onnxruntime returns: a tensor, a sequence, a map or nothing."""
    if isinstance(value, dict):
        keys = sorted(value)
        return [np.array(keys), np.array([value[key] for key in keys], np.float32)]
    if isinstance(value, list):
        return [array for item in value for array in arrays(item)]
    return [] if value is None else [np.asarray(value)]


def distance(
    expected: Any,
    actual: Any,
    *,
    extreme: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
) -> Distance:
    """Compare two values. With a tolerance, `relative` is in units of it, so 1 is the limit.

    Where `expected` overflowed, a finite `actual` is no error. On `extreme` inputs that
    goes for NaN too, which is what an overflow soon turns into.
    """
    left, right = arrays(expected), arrays(actual)
    if len(left) != len(right):
        return _unlike(f"{len(right)} tensors in place of {len(left)}")
    parts = [_compare(a, b, extreme, rtol, atol) for a, b in zip(left, right, strict=True)]
    return Distance(
        all(part.identical for part in parts),
        max((part.absolute for part in parts), default=0.0),
        max((part.relative for part in parts), default=0.0),
        next((part.note for part in parts if part.note), ""),
        any(part.broke for part in parts),
    )


def _compare(
    a: np.ndarray, b: np.ndarray, extreme: bool, rtol: float | None, atol: float | None
) -> Distance:
    if a.shape != b.shape:
        return _unlike(f"shape {list(b.shape)} in place of {list(a.shape)}")
    if a.dtype.kind in "OUS" or b.dtype.kind in "OUS":
        return Distance(True) if np.array_equal(a, b) else _unlike("other strings")
    if a.dtype != b.dtype:
        return _unlike(f"{b.dtype} in place of {a.dtype}")
    bits = f"u{a.dtype.itemsize}"
    a, b = a.ravel(), b.ravel()
    same = a.view(bits) == b.view(bits)
    if same.all():
        return Distance(True)
    if a.dtype.kind != "f":
        gap = float(np.abs(a[~same].astype(object) - b[~same].astype(object)).max())
        if rtol is None and atol is None:
            return Distance(False, gap, math.inf)
        a, b = a.astype(float), b.astype(float)
    finite = np.isfinite(a) & np.isfinite(b)
    if not finite.all():
        same |= np.isnan(a) & np.isnan(b)
        if same.all():
            return Distance(True)
        odd = a[~finite & ~same]
        if np.isfinite(odd).any():
            return _unlike("NaN or infinity in place of a number", broke=True)
        if not extreme and not (np.isinf(odd) & np.isfinite(b[~finite & ~same])).all():
            return _unlike("other values in place of NaN or infinity")
        a, b = a[finite], b[finite]
    wide = np.promote_types(a.dtype, np.float32)
    with np.errstate(all="ignore"):
        error, size = np.abs(np.subtract(a, b, dtype=wide)), np.abs(a, dtype=wide)
        if rtol is None and atol is None:
            limit = size + max(_typical(size), float(np.finfo(a.dtype).tiny))
        else:
            floor = (rtol or 0) * _typical(size) if atol is None else atol
            limit = size * (rtol or 0) + floor
        relative = np.fmax.reduce(error / limit, initial=0)
    return Distance(False, float(error.max(initial=0)), float(relative))


def _typical(sizes: np.ndarray) -> float:
    for counted in ((sizes > 0) & (sizes < _MASK), sizes > 0):
        if count := np.count_nonzero(counted):
            return float(np.sum(sizes * counted, dtype=float)) / count
    return 0.0


def sample(value: Any) -> set[Any]:
    """Some of the distinct elements of a value, without NaN and infinity."""
    found: set[Any] = set()
    for array in arrays(value):
        flat = array.ravel()
        flat = flat[:: flat.size // 251 + 1]
        found.update((flat[np.isfinite(flat)] if flat.dtype.kind == "f" else flat).tolist())
    return found
