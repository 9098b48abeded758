"""Remove operators that provably do nothing."""

from nbpasses.engine.rule import Family

family = Family("eliminate_noops", "Remove operators that provably do nothing.")
