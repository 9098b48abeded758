"""Models in and out: loading, the private working copy, lazy weights and atomic saving."""

from nbpasses.io.loading import load
from nbpasses.io.snapshot import Snapshot
from nbpasses.io.tensors import (
    deferred,
    dims_of,
    fingerprint,
    is_deferred,
    reshaped,
    same_bytes,
    stored,
)

__all__ = [
    "Snapshot",
    "deferred",
    "dims_of",
    "fingerprint",
    "is_deferred",
    "load",
    "reshaped",
    "same_bytes",
    "stored",
]
