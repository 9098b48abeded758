"""The rules, one family a pass. A rule is a short function with its example beside it."""

from nbpasses.rules import (
    chains,
    constant_reshape,
    control_flow,
    dead_code,
    duplicates,
    folding,
    fusions,
    identity,
    noops,
    opt_ins,
    shapes,
    unused_args,
    weights,
)

# At each node, rules are tried in this order: removing comes before rewriting.
FAMILIES = tuple(
    module.family
    for module in (
        dead_code,
        identity,
        noops,
        constant_reshape,
        folding,
        shapes,
        duplicates,
        control_flow,
        unused_args,
        fusions,
        weights,
        chains,
    )
)
OPT_INS = opt_ins.STEPS
