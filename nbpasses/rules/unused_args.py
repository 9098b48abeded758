"""Remove the arguments and results of Loop, Scan, If and functions that nothing needs."""

from nbpasses.engine.rule import Family

family = Family(
    "eliminate_unused_args",
    "Remove the arguments and results of Loop, Scan, If and functions that nothing needs.",
)
