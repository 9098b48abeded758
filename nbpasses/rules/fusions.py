"""Replace a spelled-out formula with the standard operator for it."""

from nbpasses.engine.rule import Family

family = Family(
    "fuse_operators", "Replace a spelled-out formula with the standard operator for it."
)
