"""The passes that edit signatures and move bodies, on random nested programs."""

import pytest
from support import ops, optimized, parse
from support.nesting import program


@pytest.mark.parametrize("only", ["eliminate_unused_args", "simplify_control_flow", None])
@pytest.mark.parametrize("seed", range(25))
def test_a_random_program_keeps_its_meaning_and_its_changes_add_up(seed, only):
    model = parse(program(seed))
    report = optimized(model, given={"n": [0, 1, 3]}, only=only)
    saved = sum(change.removed - change.added for change in report.run.changes)
    assert saved == len(ops(model)) - len(ops(report.model))
