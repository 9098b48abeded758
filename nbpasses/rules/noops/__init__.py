"""Remove operators that provably do nothing."""

from nbpasses.engine.rule import Family
from nbpasses.rules.noops import arithmetic, calls, movement

family = Family("eliminate_noops", "Remove operators that provably do nothing.")
family.include(calls.family, movement.family, arithmetic.family)
