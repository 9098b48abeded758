import base64
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import graphviz
import numpy as np
import pytest
import records as r

from nbpasses.engine.record import Patch
from nbpasses.io import deferred
from nbpasses.views import groups, html, picture, tables, text
from nbpasses.views.text import printable


class Page(HTMLParser):
    """What a browser would make of some HTML."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.open_text, self.titles, self.pictures = set(), "", "", [], []
        self._folds = 0
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.update([tag, *attributes])
        self._folds += tag == "details"
        self.titles += filter(None, [attributes.get("title")])
        if tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(attributes["src"].split(",")[1]))
            self.pictures.append([each.text for each in svg.iterfind(".//{*}text")])

    def handle_endtag(self, tag):
        self._folds -= tag == "details"

    def handle_data(self, data):
        self.text += data
        self.open_text += "" if self._folds else data


def words_in(patch):
    return [word.strip() for word in Page(picture.image(patch)).pictures[0]]


def busy_run(changes=300):
    fusions = [r.change(10**6 + i, "fuse", r.chain(5), safety="rounding") for i in range(100)]
    kept = [r.kept(f"ln{i}", option="opset=17", saves=8) for i in range(50)]
    kept += [r.kept("w", "fold", "overridable", "it is an input", "freeze_initializers=True", 1)]
    return r.run([*map(r.change, range(changes)), *fusions], kept)


def test_tables_have_their_columns_even_when_empty():
    for run in (r.run(), busy_run()):
        changes, kept = tables.changes(run), tables.kept(run)
        assert " ".join(changes) == "id pass rule safety scope node op why removed added"
        assert " ".join(kept) == "rule scope node op reason why"
        assert changes.removed.dtype == np.int64
        assert len(changes[changes.node.str.contains("node")]) == (300 if run.changes else 0)
    assert changes.iloc[-1].tolist()[1:4] == ["tidy", "fuse", "rounding"]


def test_a_small_report_as_text():
    run = r.run([r.change(1)], [r.kept("sum", option="opset=17", saves=8)])
    assert text.report(run, ["A decision no longer applies."]).splitlines() == [
        "model.onnx: 11 -> 10 nodes, 2.5 MB -> 1.2 kB, 1 change (exact)",
        "Note: A decision no longer applies.",
        "Changed",
        "  bypass (exact): 1 change, -1 node",
        "    c0000000001 Identity node1: it returns its input",
        "Kept",
        "  fuse (opset): 1 place",
        "    Add sum: it needs opset 17",
        "To go further",
        "  opset=17 would save about 8 nodes in 1 place",
    ]


def test_a_small_report_shows_everything_without_a_click_in_few_bytes():
    source = html.report(r.run([r.change(1)], [r.kept("sum")]), ["Stale decision."])
    page = Page(source)
    assert "details" not in page.tags
    assert len(page.pictures) == 1
    for expected in ("bypass", "node1", "c0000000001", "it needs opset 17", "Stale decision."):
        assert expected in page.open_text
    assert len(source) < 8000


def test_a_large_report_is_grouped_with_the_largest_saving_first_and_ends_with_options():
    page = Page(html.report(busy_run()))
    assert page.open_text.index("fuse") < page.open_text.index("bypass")
    assert re.findall(f"{picture.TIMES} (\\d+)", page.open_text) == ["100", "300"]
    assert page.open_text.endswith(
        "opset=17 would save about 400 nodes in 50 places"
        "freeze_initializers=True would save about 1 node in 1 place"
    )


def test_displays_are_bounded_and_repeatable():
    wide = [r.change(i, f"rule{i % 500}", r.bypass("n" * 5000), "w" * 5000) for i in range(5000)]
    run = r.run(wide, [r.kept("k" * 5000, f"rule{i}", why="w" * 5000) for i in range(500)])
    assert len(html.report(run).encode()) < 500_000
    assert len(text.report(run).splitlines()) < 500
    assert html.report(run) == html.report(run)


def test_two_rules_that_want_one_node_do_not_promise_it_twice():
    rivals = [r.kept("a", rule, option="opset=17", saves=n) for rule, n in (("f", 8), ("g", 3))]
    assert groups.offers(rivals) == [("opset=17", 8, 1)]


def test_a_higher_opset_promises_what_a_lower_one_does_too():
    rows = [r.kept("a", option="opset=20", saves=4), r.kept("b", option="opset=9", saves=8)]
    rows.append(r.kept("c", option="force=True", saves=1))
    assert groups.offers(rows) == [("opset=20", 12, 2), ("opset=9", 8, 1), ("force=True", 1, 1)]


def test_structure_ignores_names_but_not_operators_or_wiring():
    chain = r.chain(3)
    last, *rest = chain.removed
    forked = chain._replace(removed=(last._replace(inputs=rest[1].inputs), *rest))
    assert groups.structure(r.bypass("a")) == groups.structure(r.bypass("b"))
    assert groups.structure(r.bypass("a")) != groups.structure(r.bypass("a", "Cast"))
    assert groups.structure(chain) != groups.structure(forked)


def test_the_page_lists_every_row_under_its_whole_name_and_loads_nothing():
    long = "/encoder/layer.0/" * 40
    run = r.run([*map(r.change, range(200)), r.change(999, patch=r.bypass(long))], [r.kept("k")])
    source = html.report_page(run)
    page = Page(source)
    assert all(f"{c.id}" in page.open_text and c.node in page.open_text for c in run.changes)
    assert not page.tags & {"script", "link", "href"}
    assert set(re.findall(r'src="(\w+):', source)) == {"data"}


@pytest.mark.parametrize("name", r.HOSTILE)
def test_text_from_a_model_stays_text(name):
    run, shown = r.hostile_run(name), printable(name)
    assert shown.isprintable()
    assert all(line.isprintable() for line in text.report(run, [name]).split("\n"))
    for render in (html.report, html.report_page):
        page = Page(render(run, [name]))
        assert page.tags == Page(render(r.hostile_run("plain" * 9), ["note"])).tags
        assert f"Note: {shown}" in page.text
        assert any(shown in word for word in page.pictures[0])
    long = Page(picture.image(r.bypass(name + "." * 30)))
    assert any(shown + "." * 30 in title.split("\n") for title in long.titles)


def test_each_role_has_a_sign():
    assert {"\N{MINUS SIGN} Identity", "» Tanh", "before", "after"} <= {*words_in(r.bypass("a"))}
    assert "+ Gelu" in words_in(r.chain(2))
    old, new = (r.bypass("a", "Elu", alpha=alpha).removed[0] for alpha in (1.0, 1.0000001))
    words = words_in(Patch(changed=((old, new),)))
    assert {"~ Elu", "alpha = 1.0", "alpha = 1.0000001", "float[N,4]"} <= {*words}


def test_small_constants_show_values_and_large_or_deferred_ones_are_not_read():
    def never():
        raise AssertionError("a picture computed a weight")

    small, large = r.constant("s", [0, -1]), r.constant("w", np.ones((30, 30), np.float32))
    lazy = small._replace(name="d", tensor=deferred(never, large.dtype, [2]))
    patch = Patch(removed=(r.node("n", "Op", [small, large, lazy], [r.value("y")]),))
    assert {"#0 = [0, -1]", "#1 = float[30,30]", "#2 = float[2]"} <= {*words_in(patch)}


def test_a_huge_edit_is_cut_down_and_says_so():
    words = words_in(r.chain(5000))
    assert "… 4,995 more removed" in words
    assert len(words) < 40
    assert "Neg" not in words  # what feeds the drawn nodes is removed too, and is not shown as kept
    inputs = [r.value(f"v{i}") for i in range(3000)]
    words = words_in(Patch(removed=(r.node("n", "Concat", inputs, [r.value("y")]),)))
    assert "2,995 more inputs" in words


def test_a_node_that_keeps_its_name_has_changed_and_a_folded_value_is_a_constant():
    old, new = (r.bypass("a", "Cast", to=to).removed[0] for to in (1, 7))
    assert {"~ Cast", "to = float", "to = int64"} <= {*words_in(Patch((old,), (new,)))}
    reader = r.node("next", "Abs", old.outputs, [r.value("y")])
    folded = Patch((old,), context=(reader,), added_constants=(r.constant("a.out", [3]),))
    assert {"+ constant", "int64[1]", "[3]"} <= {*words_in(folded)}


def test_a_subgraph_is_a_cluster():
    assert "main/if.then_branch" in words_in(r.bypass("a", scope="main/if.then_branch"))


def test_a_graph_displays_pipes_and_renders_without_a_dot_program(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    graph = picture.draw(groups.by_structure(busy_run().changes))
    assert isinstance(graph, graphviz.Digraph)
    graph.graph_attr["bgcolor"] = "ivory"
    assert "ivory" in graph.copy()._repr_mimebundle_()["image/svg+xml"]
    assert graph.pipe(format="png").startswith(b"\x89PNG")
    assert graph.render(tmp_path / "a", format="svg", cleanup=True) == str(tmp_path / "a.svg")
    graph.render(outfile=tmp_path / "b.pdf")
    assert f"fuse {picture.TIMES} 100" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert (tmp_path / "b.pdf").read_bytes().startswith(b"%PDF")


def test_the_first_picture_is_silent_and_heavy_libraries_wait_for_their_use():
    script = (
        "import sys\n"
        "from nbpasses.views import diff, html, picture, progress, tables, text, why\n"
        "with progress.progress('quick') as advance: advance(1, 2)\n"
        "assert not {'pandas', 'graphviz', 'ipywidgets', 'tqdm'} & set(sys.modules)\n"
        "graph = picture.draw([]); graph.node('a'); graph.pipe(format='svg')\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
