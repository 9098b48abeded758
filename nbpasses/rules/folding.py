"""Compute now whatever depends on constants alone."""

from nbpasses.engine.rule import Family

family = Family("fold_constants", "Compute now whatever depends on constants alone.")
