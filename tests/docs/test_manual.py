"""The manual's examples run, its links lead somewhere, and its catalogue is current."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import catalogue
import onnx
import pytest

import nbpasses as nbp

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

IN_IPYTHON = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in sys.stdin.read().split("\\0"):
    shell.run_cell(cell).raise_error()
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("nbpasses ")]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "i?python") or commands(page)],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path):
    onnx.save(nbp.sample("transformer"), tmp_path / "model.onnx")
    how = {"cwd": tmp_path, "capture_output": True, "encoding": "utf-8"}
    if cells := blocks(page, "i?python"):
        python = [sys.executable, "-X", "utf8", "-c", IN_IPYTHON]
        done = subprocess.run(python, input="\0".join(cells), **how)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    for command in commands(page):
        done = subprocess.run([sys.executable, "-m", *command], **how)
        assert done.returncode == (command[1] == "diff"), done.stderr


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_catalogue_is_current():
    assert catalogue.PAGE.read_text("utf-8") == catalogue.text(), "run tests/docs/catalogue.py"


def test_importing_loads_no_heavy_library():
    heavy = {"IPython", "graphviz", "ipywidgets", "onnxruntime", "pandas", "pygraphviz", "tqdm"}
    code = "import sys, nbpasses; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert heavy.isdisjoint(loaded.stdout.split())
