"""Store a constant in the shape that it is read in."""

from nbpasses.engine.rule import Family

family = Family("fold_constant_reshape", "Store a constant in the shape that it is read in.")
