"""Steps that change what a model accepts or needs. Each runs only if its option is given."""

from nbpasses.engine.rule import Step
from nbpasses.rules.opt_ins.functions import inline_functions
from nbpasses.rules.opt_ins.inputs import fix_input_shapes, freeze_initializers
from nbpasses.rules.opt_ins.opset import upgrade_opset
from nbpasses.rules.opt_ins.outputs import select_outputs

# Names refer to the model as given, so inputs come before the cut that may drop some. A cut takes
# its shapes from the fixed inputs, and only what is left of the model needs an upgrade.
STEPS: tuple[Step, ...] = (
    fix_input_shapes,
    freeze_initializers,
    select_outputs,
    inline_functions,
    upgrade_opset,
)
