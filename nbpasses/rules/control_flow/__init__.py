"""Open up branches, loops, sequences and optionals whose course is known."""

from nbpasses.engine.rule import Family
from nbpasses.rules.control_flow import branches, common_work, constant_loops, containers, loops

family = Family(
    "simplify_control_flow",
    "Open up branches, loops, sequences and optionals whose course is known.",
)
family.include(
    branches.family, loops.family, constant_loops.family, containers.family, common_work.family
)
