"""Open up branches, loops, sequences and optionals whose course is known."""

from nbpasses.engine.rule import Family

family = Family(
    "simplify_control_flow",
    "Open up branches, loops, sequences and optionals whose course is known.",
)
