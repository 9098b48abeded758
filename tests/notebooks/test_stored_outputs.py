"""nbval holds the stored outputs to the product. These tests hold them to what the text teaches."""

import re
from pathlib import Path

import nbformat
import pytest

from nbpasses.engine.rule import OPT_IN_PASS, members
from nbpasses.pipeline import default_stages

FOLDER = Path(__file__).parents[2] / "notebooks"
PATHS = sorted([*FOLDER.glob("*.ipynb"), *FOLDER.glob("[!.]*/*.ipynb")])
NOTEBOOKS = {path.stem: nbformat.read(path, as_version=4) for path in PATHS}
each_file = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)


def code_cells(name):
    return [cell for cell in NOTEBOOKS[name].cells if cell.cell_type == "code"]


def promised(cell):
    return {tag for tag in cell.metadata.get("tags", ()) if re.match("fires|stays|unchanged", tag)}


def shown(cell):
    """What the report in a cell's output says, spelled as tags."""
    text = "".join(out.get("text") or out.data["text/plain"] for out in cell.outputs)
    changed, _, kept = text.partition("\nKept\n")
    heading = re.compile(r"^  (\w+) \(([\w-]+)\): ", re.MULTILINE)
    return {
        *(f"fires:{rule}" for rule, _ in heading.findall(changed)),
        *(f"stays:{rule}:{reason}" for rule, reason in heading.findall(kept)),
        *(["unchanged"] if ", no changes" in changed else []),
    }


def test_every_rule_and_its_near_miss_is_in_the_lesson_of_its_pass():
    missing = []
    for rule in members(default_stages()):
        lesson = "options" if rule.pass_name == OPT_IN_PASS else rule.pass_name
        tags = {tag for cell in code_cells(lesson) for tag in promised(cell)}
        prose = "".join(c.source for c in NOTEBOOKS[lesson].cells if c.cell_type == "markdown")
        if f"fires:{rule.name}" not in tags or f"`{rule.name}`" not in prose:
            missing.append(f"{lesson} does not name {rule.name} and show it firing")
        if rule.near_miss and not any(tag.startswith(f"stays:{rule.name}:") for tag in tags):
            missing.append(f"{lesson} shows no near miss of {rule.name}")
    assert not missing, "\n".join(missing)


@each_file
def test_each_example_shows_what_its_tags_promise(path):
    for cell in code_cells(path.stem):
        if promised(cell) or cell.source.startswith("%%optimize"):
            assert promised(cell), f"This example has no tag:\n{cell.source}"
            assert promised(cell) <= shown(cell), cell.source


@each_file
def test_a_notebook_is_stored_run_small_and_free_of_the_machine(path):
    assert path.stat().st_size < 600_000
    assert "widgets" not in NOTEBOOKS[path.stem].metadata
    for cell in code_cells(path.stem):
        # nbval compares nothing in a cell that was never run, which suits only a widget.
        assert (cell.execution_count is None) == cell.source.endswith(".explore()"), cell.source
        assert "execution" not in cell.metadata
        assert all(out.get("name") != "stderr" for out in cell.outputs), cell.source
        assert not re.search(r"/(tmp|home|Users|var)/|\b[A-Z]:\\\\|widget-view", str(cell.outputs))


@each_file
def test_a_notebook_is_in_the_index_and_its_links_lead_somewhere(path):
    assert f"({path.relative_to(FOLDER).as_posix()})" in (FOLDER / "README.md").read_text("utf-8")
    for cell in NOTEBOOKS[path.stem].cells:
        for link in re.findall(r"\]\((?!https:)([^)#]+)", cell.source):
            assert (path.parent / link).exists(), link
