"""Merge neighbouring operators that one can do the work of."""

from nbpasses.engine.rule import Family

family = Family("merge_chains", "Merge neighbouring operators that one can do the work of.")
