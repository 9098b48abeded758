import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The rule forgets that two random draws differ, and nothing else about it changes.
FAULT = """
from nbpasses import Keep, Replace
from nbpasses.rules.duplicates import merge_common_subexpression as rule

def careless(node, facts, careful=rule.match):
    outcome = careful(node, facts)
    if isinstance(outcome, Keep) and outcome.code == "not-repeatable":
        return Replace(*node.graph[0].outputs)
    return outcome

object.__setattr__(rule, "match", careless)
"""


def test_a_changed_rule_fails_its_cell_of_the_notebook_and_no_other(tmp_path):
    startup = tmp_path / "profile_default" / "startup"  # a kernel runs these files first
    startup.mkdir(parents=True)
    (startup / "fault.py").write_text(FAULT)
    lesson = "notebooks/passes/eliminate_duplicates.ipynb"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "--nbval", "-q", "-p", "no:cacheprovider", lesson],
        cwd=ROOT,
        env={**os.environ, "IPYTHONDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert re.search(r"\b1 failed, \d+ passed", run.stdout), run.stdout
    assert "Cell outputs differ" in run.stdout
    assert "RandomNormalLike" in run.stdout
