"""`why`, `Diff`, the explorers and the progress bar, on real runs."""

import io
import sys

import onnx
import pytest
import records as r

import nbpasses as nbp
from nbpasses.errors import OptionError
from nbpasses.views import browser, markup, progress
from nbpasses.views.explorer import explore
from nbpasses.views.text import printable

CHAIN = """{
    [first] a = Identity(x)
    [act] b = Relu(a)
    [second] c = Identity(b)
    [unread] d = Sin(c)
    [last] y = Tanh(c)
}"""
BRANCHES = """{
    [choice] unread = If(flag) <
        then_branch = yes () => (float[N, 4] t) { [inner] t = Sin(x) },
        else_branch = no () => (float[N, 4] e) { e = Cos(x) }
    >
    [through] y = Identity(x)
}"""


def model(body=CHAIN, *signature):
    return r.snapshot(body, *signature).to_proto()


def branches():
    return nbp.optimize(model(BRANCHES, "(float[N, 4] x, bool flag) => (float[N, 4] y)"))


def ops(proto):
    return [node.op_type for node in proto.graph.node]


def test_why_names_the_change_that_removed_a_node_or_a_value():
    report = nbp.optimize(model())
    change = report.changes.set_index("node").loc["first"]
    assert str(report.why("first")).startswith("first was an Identity node, and is gone")
    assert str(report.why("a")).startswith("a was the output of an Identity node, and is gone")
    for name in ("first", "a", change.id):
        answer = report.why(name)
        for shown in (str(answer), answer._repr_html_()):
            assert change.id in shown and change.rule in shown


def test_why_follows_a_node_into_the_removal_of_what_held_it():
    report = branches()
    answer = str(report.why("inner"))
    assert "is gone" in answer
    assert report.changes.set_index("node").loc["choice"].id in answer


def test_why_tells_of_a_value_that_took_over_the_name_of_an_output():
    answer = str(nbp.optimize(model("{ t = Relu(x) y = Identity(t) }")).why("t"))
    assert answer.startswith("t was a Relu node, and took over the name of the output y.")


def test_why_finds_the_change_that_dropped_the_input_of_a_body():
    body = """{ y, unread = Loop(n, , x, x) <
        body = b (int64 i, bool go, float[N, 4] p, float[N, 4] q)
        => (bool on, float[N, 4] p2, float[N, 4] q2) { on = Identity(go) p2 = Sin(p) q2 = Cos(q) }>
    }"""
    report = nbp.optimize(model(body, "(float[N, 4] x, int64 n) => (float[N, 4] y)"))
    assert "is gone" in str(report.why("q")) and "changed what held it" in str(report.why("q"))


def test_a_whole_model_step_on_a_small_model_has_a_picture():
    report = nbp.optimize(model("{ t = Relu(x) y = Sin(t) }"), outputs="t")
    assert "<img" in report._repr_html_()
    assert "report.diff(" in report.why("y")._repr_html_()


def test_why_says_what_stops_a_rule():
    report = branches()
    row = report.kept.set_index("node").loc[["through"]].iloc[0]
    for name in ("through", "y"):
        assert f"{row.rule} is stopped ({row.reason})" in str(report.why(name))


def test_why_names_the_option_that_would_let_a_node_go():
    proto = model()
    proto.graph.node[0].metadata_props.add(key="nbpasses.keep", value="1")
    assert "force=True would let it go" in str(nbp.optimize(proto).why("first"))


def test_why_tells_of_rules_that_were_left_out():
    answer = str(nbp.optimize(model(), skip="eliminate_identity").why("first"))
    assert "stays as it was" in answer and "only= or skip= left out" in answer


@pytest.mark.parametrize(("asked", "meant"), [("secnod", "second"), ("UNR", "unread")])
def test_why_suggests_names(asked, meant):
    with pytest.raises(OptionError, match=f"did you mean '{meant}'"):
        nbp.optimize(model()).why(asked)


def test_a_diff_of_equal_models_is_false_and_says_so():
    diff = nbp.diff(model(), model())
    assert not diff and diff.table.empty
    assert "no differences" in str(diff) and "no differences" in diff._repr_html_()
    assert b"<svg" in diff.graph.pipe(format="svg")
    assert diff.explore().children[-1].selected is None


def test_a_diff_shows_one_changed_attribute_in_every_view(tmp_path):
    diff = nbp.diff(*(model(f"{{ [act] y = Elu<alpha = {alpha}>(x) }}") for alpha in (0.5, 0.25)))
    assert diff
    assert diff.table[["kind", "what", "name"]].values.tolist() == [["changed", "attribute", "act"]]
    assert diff.op_counts.values.tolist() == [["Elu", 1, 1, 0]]
    diff.to_html(tmp_path / "diff.html")
    page = (tmp_path / "diff.html").read_text(encoding="utf-8")
    detail = diff.explore().children[-1].detail.value
    for shown in (str(diff), diff._repr_html_(), diff.graph.source, page, detail):
        assert "0.25" in shown and "act" in shown


def test_a_page_that_cannot_be_written_gets_one_sentence(tmp_path):
    with pytest.raises(OptionError, match="its folder does not exist"):
        nbp.diff(model(), model()).to_html(tmp_path / "missing" / "diff.html")
    with pytest.raises(OptionError, match="the name of a model"):
        nbp.diff(model(), model()).to_html(tmp_path / "model.onnx")


@pytest.mark.parametrize("name", r.HOSTILE)
def test_names_stay_text_in_answers_diffs_and_explorers(name):
    proto = model()
    proto.graph.node[0].name = proto.graph.name = name
    report = nbp.optimize(proto)
    explorer = report.explore()
    explorer.changes.search.value = "identity " + name[:2]
    shown = [explorer.changes.detail.value, explorer.totals.value]
    for view in (report.why(name), report.diff()):
        assert printable(name) in str(view)
        assert all(line.isprintable() for line in str(view).split("\n"))
        shown.append(view._repr_html_())
    for source in shown:
        assert str(markup.join([name])) in source
        assert "<script" not in source and "<img src=x" not in source


def test_switches_steer_the_report_and_can_be_undone():
    report = nbp.optimize(model())
    explorer = report.explore()
    explorer.changes.search.value = "second"
    change = explorer.changes.selected
    explorer.change_switch.value = False
    assert ops(explorer.report.model) == ["Relu", "Identity", "Tanh"]
    assert change.id in explorer.python.value
    assert "3 nodes" in explorer.totals.value
    assert "(off)" in explorer.changes.list.label

    explorer.changes.search.value = "first"
    assert explorer.change_switch.value
    explorer.rule_switch.value = False
    assert ops(explorer.report.model).count("Identity") == 2
    explorer.rule_switch.value = True
    explorer.changes.search.value = "second"
    explorer.change_switch.value = True
    assert explorer.report.model == report.model


def test_saving_asks_before_it_replaces_and_reports_a_failure(tmp_path):
    explorer, target = nbp.optimize(model()).explore(), tmp_path / "precious.onnx"
    target.write_bytes(b"precious")
    explorer.path.value = str(target)
    explorer.save.click()
    assert target.read_bytes() == b"precious"
    explorer.save.click()
    assert ops(onnx.load(target)) == ["Relu", "Tanh"]
    explorer.path.value = str(tmp_path / "missing" / "model.onnx")
    explorer.save.click()
    assert "cannot be written" in explorer.status.value


def test_ten_thousand_changes_are_paged_filtered_and_stepped_through():
    class Large:
        notes = ()
        run = r.run([r.change(i, f"rule{i % 4}") for i in range(10_000)])

        def as_python(self):
            return "report"

    changes = explore(Large()).changes
    changes.slider.value = 7778
    assert len(changes.list.options) == browser.PAGE
    assert "node7777" in changes.list.label and "2,232 nodes left" in changes.detail.value
    changes.list.index = 0
    assert (changes.selected.node, changes.slider.value) == ("node7700", 7701)
    changes.filters["rule"].value = "rule1"
    assert changes.slider.max == 2500
    changes.search.value = "NODE9997"
    assert changes.selected.node == "node9997"
    changes.search.value = "nowhere"
    assert changes.selected is None and not changes.list.options


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "drawn"), [(Terminal, True), (io.StringIO, False)])
def test_progress_draws_on_a_terminal_and_erases_itself_when_interrupted(
    monkeypatch, stream, drawn
):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    with pytest.raises(KeyboardInterrupt), progress.progress("Working") as advance:
        advance(1000, 4000)
        raise KeyboardInterrupt
    written = sys.stderr.getvalue()
    assert ("Working  25%" in written) == drawn
    assert "\n" not in written and not written.rstrip("\r").rpartition("\r")[2].strip()


def test_a_constant_node_is_known_by_its_own_name():
    report = nbp.optimize(model("{ [two] k = Constant<value_float = 2.0>()  y = Relu(x) }"))
    assert [change.rule for _, change in report.why("two").steps] == ["remove_unused_constant"]


def test_a_rejected_change_can_be_asked_about():
    report = nbp.optimize(model())
    change = report.changes.query("node == 'first'").id.item()
    (row,) = report.reject(change).why(change).kept
    assert (row.node, row.reason) == ("first", "rejected")
