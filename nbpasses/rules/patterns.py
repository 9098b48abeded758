"""Small questions that rules of several families ask."""

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Keep


def overridable(facts: Context, *values: ir.Value | None) -> Keep | None:
    """The near miss where a rule needs constants, and one of these is only a default."""
    for value in values:
        if value is not None and facts.is_overridable(value):
            why = f"{value.name} is an input as well as an initializer, so a caller may replace it"
            return Keep("overridable", why, "freeze_initializers=True", 1, (value.name or "",))
    return None
