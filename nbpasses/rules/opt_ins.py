"""Steps that change what a model accepts or needs. Each runs only if its option is given."""

from nbpasses.engine.rule import Step

STEPS: tuple[Step, ...] = ()
