"""The built-in passes. Each has `.explain(model)` and `.apply(model)`."""

from nbpasses.pipeline import Pass
from nbpasses.rules import FAMILIES

_PASSES = {
    family.name: Pass(family.name, family.summary, ((*family.rules,),), f"nbp.passes.{family.name}")
    for family in FAMILIES
}

eliminate_dead_code = _PASSES["eliminate_dead_code"]
eliminate_duplicates = _PASSES["eliminate_duplicates"]
eliminate_identity = _PASSES["eliminate_identity"]
eliminate_noops = _PASSES["eliminate_noops"]
eliminate_unused_args = _PASSES["eliminate_unused_args"]
fold_constant_reshape = _PASSES["fold_constant_reshape"]
fold_constants = _PASSES["fold_constants"]
fuse_into_weights = _PASSES["fuse_into_weights"]
fuse_operators = _PASSES["fuse_operators"]
merge_chains = _PASSES["merge_chains"]
simplify_control_flow = _PASSES["simplify_control_flow"]
simplify_shapes = _PASSES["simplify_shapes"]
