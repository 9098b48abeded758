"""Replace a spelled-out formula with the standard operator for it.

A rule's root is the rarest operator of its formula, such as the Erf of a Gelu. From there it looks
both ways, so that an ordinary Add or Mul costs nothing and a formula gives one row.
"""

from nbpasses.rules.fusions import activations, affine, attention, normalization, reductions, rotary
from nbpasses.rules.fusions.formulas import family

__all__ = ["activations", "affine", "attention", "family", "normalization", "reductions", "rotary"]
