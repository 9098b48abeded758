"""Write docs/rules.md from the rules themselves: `python tests/docs/catalogue.py`."""

from pathlib import Path

import nbpasses as nbp
from nbpasses.engine.examples import example_model
from nbpasses.engine.rule import OPT_IN_PASS
from nbpasses.rules import FAMILIES, OPT_INS

PAGE = Path(__file__).parents[2] / "docs" / "rules.md"
HEAD = """# The rules

`python tests/docs/catalogue.py` writes this page from the rules. `only=`, `skip=` and `reject` take
the name of a pass or of a rule. [Promises](promises.md) explains the safeties, and the
[notebooks](../notebooks/README.md) show each rule at work. The last column has one reason for which
the rule leaves a node alone.
"""


def row(member):
    kept = ""
    if member.near_miss:
        model = example_model(member.near_miss)
        rows = nbp.optimize(model, only=member.name, **member.example_options).kept
        kept = f"`{rows[rows.rule == member.name].reason.iloc[0]}`"
    summary = member.summary.replace("|", r"\|").replace("*", r"\*")
    return f"| `{member.name}` | {member.safety} | {summary} | {kept} |"


def text():
    sections = [(family.name, family.summary, family.rules) for family in FAMILIES]
    sections.append((OPT_IN_PASS, "Each runs only if its option is given.", OPT_INS))
    lines = [HEAD]
    for name, summary, members in sections:
        lines += [f"## `{name}`\n\n{summary}\n", "| Rule | Safety | What it does | Near miss |"]
        lines += ["|---|---|---|---|", *map(row, members), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8", newline="\n")
