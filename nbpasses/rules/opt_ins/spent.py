"""The names that an option has used up, such as a dimension that is now a number.

They are noted in the model's metadata, so that the same options can be given again, while a
misspelled name is still an error.
"""

import json
from collections.abc import Iterable

import onnx_ir as ir

_KEY = "nbpasses.applied"


def _entry(name: str, size: int | None) -> str:
    return json.dumps(name) + ("" if size is None else f"={size}")


def is_spent(model: ir.Model, name: str, size: int | None = None) -> bool:
    return _entry(name, size) in model.metadata_props.get(_KEY, "").split("\n")


def spend(model: ir.Model, names: Iterable[tuple[str, int | None]]) -> None:
    earlier = model.metadata_props.get(_KEY, "").split("\n")
    if entries := {*earlier, *(_entry(*name) for name in names)} - {""}:
        model.metadata_props[_KEY] = "\n".join(sorted(entries))
