"""Fold and share the arithmetic on shapes."""

from nbpasses.engine.rule import Family

family = Family("simplify_shapes", "Fold and share the arithmetic on shapes.")
