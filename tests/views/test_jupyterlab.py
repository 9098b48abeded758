"""The views in a real JupyterLab, in a real browser."""

import re

import lab
import nbconvert
import nbformat
import onnx
import pytest
from nbformat import v4

NAME = "long/" * 12 + "$a$ <script>x()</script>"
MODEL = """
<ir_version: 10, opset_import: ["" : 18]>
g (float[N, 4] x) => (float[N, 4] y) {
    a = Relu(x)
    b = Identity(a)
    c = Tanh(b)
    [second] d = Identity(c)
    y = Sin(d)
}
"""
SLOW = """
import time
from nbpasses.views.progress import progress
with progress("Working") as advance:
    for done in range(15):
        time.sleep(0.1)
        advance(done, 15)
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """A notebook that has run, in the page that ran it."""
    folder = tmp_path_factory.mktemp("lab")
    model = onnx.parser.parse_model(MODEL)
    model.graph.node[1].name = NAME
    onnx.save(model, folder / "model.onnx")
    cells = "%load_ext nbpasses", "%optimize -o report model.onnx", SLOW, "report.explore()"
    kernel = {"name": "python3", "display_name": "Python 3"}
    notebook = v4.new_notebook(
        cells=[*map(v4.new_code_cell, cells)], metadata={"kernelspec": kernel}
    )
    nbformat.write(notebook, folder / "live.ipynb")
    with lab.browser_page() as page, lab.jupyterlab(folder) as open_notebook:
        open_notebook(page, "live.ipynb")
        lab.command(page, "notebook:run-all-cells")
        lab.command(page, "docmanager:save")
        yield page, folder, open_notebook


def saved_notebook(folder):
    return nbformat.read(folder / "live.ipynb", as_version=4)


def check_display(display):
    """The report is all there, with its picture, and the hostile name is only text."""
    display.get_by_text("3 nodes").wait_for()
    picture = display.locator("img").first
    assert picture.evaluate("async image => { await image.decode(); return image.width }") > 100
    assert display.locator("tbody tr").count() == 2
    assert "$a$ <script>" in display.inner_text()
    assert display.locator("script, mjx-container").count() == 0
    hover = display.locator("img ~ span").first
    assert NAME in hover.get_attribute("title")
    assert hover.bounding_box()["width"] > 20


def test_optimize_switch_off_a_change_and_save(session):
    page, folder, _ = session
    check_display(page.locator(".jp-RenderedHTML .nbpasses").first)
    explorer = page.locator(".jp-OutputArea-output > .widget-vbox")
    explorer.get_by_placeholder("Search").first.fill("second")
    explorer.get_by_text("1 of 1").wait_for()
    explorer.get_by_label("Apply this change").uncheck()
    explorer.get_by_text(re.compile(r"reject\(.c[0-9a-f]{10}.\)")).wait_for()
    assert "5 → 4 nodes" in explorer.inner_text()
    explorer.get_by_role("button", name="Save").click()
    explorer.get_by_text("Saved").wait_for()
    saved = onnx.load(folder / "model.optimized.onnx")
    assert [node.op_type for node in saved.graph.node] == ["Relu", "Tanh", "Identity", "Sin"]


def test_the_display_is_all_that_a_cell_leaves(session):
    _, folder, _ = session
    _, optimized, slow, _ = saved_notebook(folder).cells
    assert [output.get("data") for output in slow.outputs] == [{"text/html": ""}]
    assert not [output for output in optimized.outputs if output.output_type == "stream"]
    assert set(optimized.outputs[-1].data) == {"text/html", "text/plain"}


def test_the_display_survives_reopening_untrusted(session):
    page, folder, open_notebook = session
    notebook = saved_notebook(folder)
    canary = v4.new_output("display_data", {"text/html": "<p>canary</p><style>p {}</style>"})
    notebook.cells[2:] = [v4.new_code_cell(outputs=[canary])]
    nbformat.write(notebook, folder / "untrusted.ipynb")
    other = page.context.browser.new_page(viewport=page.viewport_size)
    open_notebook(other, "untrusted.ipynb")
    other.get_by_text("canary").wait_for()
    assert other.locator(".jp-RenderedHTML style").count() == 0  # it really was sanitized
    check_display(other.locator(".jp-RenderedHTML .nbpasses").first)


def test_the_display_survives_nbconvert(session):
    page, folder, _ = session
    document, _ = nbconvert.HTMLExporter().from_notebook_node(saved_notebook(folder))
    offline = page.context.browser.new_page(offline=True)
    offline.route("**/*", lambda request: request.abort())
    offline.set_content(document)
    check_display(offline.locator(".nbpasses").first)
