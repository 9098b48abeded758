"""Merge neighbouring operators that one can do the work of."""

from nbpasses.engine.rule import Family
from nbpasses.rules.chains import (
    algebra,
    bounds,
    broadcasts,
    casts,
    constants,
    joins,
    layouts,
    logic,
    reductions,
    reshapes,
    slices,
    splits,
    transposes,
)

family = Family("merge_chains", "Merge neighbouring operators that one can do the work of.")
family.include(
    transposes.family,
    reshapes.family,
    slices.family,
    splits.family,
    joins.family,
    casts.family,
    broadcasts.family,
    algebra.family,
    logic.family,
    bounds.family,
    constants.family,
    reductions.family,
    layouts.family,
)
