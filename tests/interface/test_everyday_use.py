"""What users do with a report besides reading it: undo a change, copy it, pickle it, save it."""

import copy
import io
import pickle
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from interface_samples import data, id_at, sample
from support import parse

import nbpasses as nbp
from nbpasses.io import text
from nbpasses.views import progress

TRIPLETS = """g (float[2] x) => (float[2] y)
    <float[2] a = {1, 2}, float[2] b = {1, 2}, float[2] c = {1, 2}> {
    p = Pow(x, a)  q = Pow(p, b)  y = Pow(q, c) }"""
TWIN_CHAINS = """g (float[2] x) => (float[2] y) <float[2] a = {1, 2}, float[2] b = {1, 2}> {
    p = Pow(x, a)  q = Pow(x, b)  y = Div(p, q) }"""
CHAIN = "g (float[2] x) => (float[2] y) { a = Identity(x)  b = Identity(a)  y = Identity(b) }"
UNNAMED_IF = """g (bool c, float[2] x) => (float[2] y) {
    first = If(c) <
        then_branch = t () => (float[2] p) { p = Sin(x) },
        else_branch = e () => (float[2] q) { q = Cos(x) }>
    y = Tanh(first) }"""


def weighted():
    model = parse("g (float[2000] x) => (float[2000] y) { t = Identity(x)  y = Add(t, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(2000.0, dtype="f"), "w"))
    return model


@pytest.mark.parametrize("source", [TRIPLETS, TWIN_CHAINS])
def test_constants_whose_merger_is_rejected_all_stay(source):
    model = parse(source)
    report = nbp.optimize(model)
    rejected = report.reject(id_at(report, "a"))
    assert rejected.model.graph.initializer == model.graph.initializer
    assert list(rejected.kept.reason) == ["rejected"]


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_rejected_link_of_an_identity_chain_stays(name):
    report = nbp.optimize(parse(CHAIN))
    rejected = report.reject(id_at(report, name))
    assert [node.output[0] for node in rejected.model.graph.node] == [name, "y"]
    assert not rejected.notes


def test_a_rejection_without_effect_says_so():
    report = nbp.optimize(parse(CHAIN))
    same = report.reject("bypass_identity")
    assert data(same) == data(report)
    assert "leaves the result as it was" in repr(same)
    assert not same.reject("rename_to_output").notes


def test_the_explorer_says_why_the_totals_did_not_move():
    explorer = nbp.optimize(parse(CHAIN)).explore()
    explorer.rule_switch.value = False
    assert "leaves the result as it was" in explorer.totals.value


def test_a_mistake_on_the_first_line_is_placed_without_the_header():
    with pytest.raises(nbp.Error, match="line 1, column 44"):
        text.parse("g (float[2] x) => (float[2] y) { y = Sin(x }", header="<ir_version: 10>")


def test_a_pickled_report_works_in_another_process_without_its_source(tmp_path):
    onnx.save(weighted(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    report = nbp.optimize(tmp_path / "m.onnx")
    expected, pickled = report.to_proto(), pickle.dumps(report)
    (tmp_path / "m.data").unlink()
    script = "import pickle, sys; pickle.load(sys.stdin.buffer).save('out.onnx', False)"
    subprocess.run([sys.executable, "-c", script], input=pickled, cwd=tmp_path, check=True)
    assert not nbp.diff(tmp_path / "out.onnx", expected)


def test_reports_models_and_passes_can_be_copied(tmp_path):
    onnx.save(weighted(), tmp_path / "m.onnx")
    report = nbp.optimize(tmp_path / "m.onnx")
    for clone in (copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))):
        assert data(clone(report)) == data(report)
        assert clone(report.reject("eliminate_identity")).changes.empty
        assert len(clone(nbp.passes.eliminate_identity).explain(weighted()).changes) == 1
        weight = clone(report.model.graph.initializers["w"].const_value)
        assert isinstance(weight, ir.TensorProtocol) and weight.numpy()[-1] == 1999


def test_a_report_stands_for_its_result():
    assert nbp.optimize(nbp.optimize(sample())).changes.empty


@pytest.mark.parametrize("field", ["doc_string", "metadata_props"])
def test_text_that_would_lose_a_note_is_not_written(field, tmp_path):
    model = sample()
    if field == "doc_string":
        model.graph.node[0].doc_string = "A note."
    else:
        model.graph.node[0].metadata_props.add(key="nbpasses.keep", value="1")
    with pytest.raises(nbp.Error, match=f"{field} of the node 'relu'"):
        nbp.optimize(model).save(tmp_path / "m.onnxtxt")
    assert not list(tmp_path.iterdir())


def test_text_keeps_the_notes_of_the_model_itself(tmp_path):
    model = sample()
    model.doc_string = "A note."
    model.metadata_props.add(key="author", value="nobody")
    saved = nbp.optimize(nbp.optimize(model).save(tmp_path / "m.onnxtxt")).to_proto()
    assert (saved.doc_string, saved.metadata_props) == (model.doc_string, model.metadata_props)


@pytest.mark.parametrize("name", ["m.json", "m.textproto", None])
def test_a_path_that_onnx_could_not_load_is_refused(name, tmp_path):
    with pytest.raises(nbp.Error):
        nbp.optimize(sample()).save(name and tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_branch_has_one_name_in_a_diff():
    other = UNNAMED_IF.replace("first", "second").replace("p = Sin(x)", "s = Sin(x)  p = Abs(s)")
    found = nbp.diff(parse(UNNAMED_IF), parse(other))
    assert list(found.table.scope) == ["main/first.then_branch"]
    assert "second.then_branch" not in found.graph.source


def test_a_diff_builds_only_the_patches_that_it_draws(monkeypatch):
    from nbpasses.compare import patches

    def chain(link):
        steps = " ".join(f"t{i} = Sin(v{i})  " + link.format(i, i + 1) for i in range(30))
        return parse(f"g (float[2] v0) => (float[2] y) {{ {steps}  y = Cos(v30) }}")

    built, build = [], patches._Builder.patch
    monkeypatch.setattr(patches._Builder, "patch", lambda *a: built.append(a) or build(*a))
    found = nbp.diff(chain("u{0} = Neg(t{0})  v{1} = Tan(u{0})"), chain("v{1} = Tan(t{0})"))
    assert "30</" in found._repr_html_() and "-30 nodes" in found._repr_html_()
    assert len(built) == 1


def test_a_group_is_headed_by_a_sentence_that_holds_for_all_of_it():
    twins = " ".join(
        f"a{i} = Sin(v{i}) b{i} = Sin(v{i}) v{i + 1} = Div(a{i}, b{i})" for i in range(8)
    )
    page = nbp.optimize(parse(f"g (float[2] v0) => (float[2] v8) {{ {twins} }}"))._repr_html_()
    heading = page[page.index("<summary") : page.index("</summary>")]
    assert "A node that repeats an earlier one" in heading
    assert "It repeats a0." in page and ".explore()" in page


def test_long_work_shows_a_clock_and_erases_it(monkeypatch):
    class Terminal(io.StringIO):
        drawn = threading.Event()

        def isatty(self):
            return True

        def write(self, line):
            self.drawn.set()
            return super().write(line)

    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.waiting("Verifying"):
        assert terminal.drawn.wait(60)
    assert "Verifying 00:" in terminal.getvalue()
    assert not terminal.getvalue().split("\r")[-2].strip()
