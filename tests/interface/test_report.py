import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from interface_samples import changed, data, id_at, names, sample, saved
from support import assert_equivalent, feeds_for, parse

import nbpasses as nbp
from nbpasses.views import progress

pytestmark = pytest.mark.filterwarnings("error::nbpasses.DecisionWarning")
EVERY = ["cos2", "first", "second", "tan2"]


def test_the_sample_has_the_changes_that_these_tests_count_on(report):
    assert changed(report) == EVERY
    assert report.notes == ()


def test_tables_and_models_are_safe_to_edit(report):
    table, model, before = report.changes, report.model, data(report)
    table.loc[0, "id"] = "edited"
    del model.graph.node[:]
    assert report.changes.id[0] == report.run.changes[0].id
    assert report.model.SerializeToString() == before


def test_the_kind_of_model_follows_the_input():
    one = nbp.passes.eliminate_identity
    assert isinstance(one.apply(sample()), onnx.ModelProto)
    assert isinstance(one.apply(ir.from_proto(sample())), ir.Model)
    assert len(one.apply(saved("m.onnx")).graph) == 7


def test_diff_of_everything_and_of_one_change(report):
    assert sorted(report.diff().table.query("kind == 'removed'").name) == EVERY
    for one in (id_at(report, "first"), report.changes.query("node == 'first'")):
        assert list(report.diff(one).table.name) == ["first"]
    with pytest.raises(nbp.OptionError, match="takes one change"):
        report.diff(report.changes)
    with pytest.raises(nbp.OptionError, match="did not make"):
        report.reject(id_at(report, "first")).diff(id_at(report, "first"))


def test_any_two_models_or_reports_compare(report):
    assert isinstance(nbp.diff(sample(), report), nbp.Diff)
    assert not nbp.diff(report.model, report)
    assert isinstance(report.verify(), nbp.Verification)
    assert nbp.verify(sample(), report).status == "identical"
    assert nbp.verify(sample(), sample(("Sin", "Cos"))).status == "different"


SELECTIONS = {
    "id": lambda rows: rows.id.iloc[0],
    "list": lambda rows: list(rows.id),
    "set": lambda rows: set(rows.id),
    "array": lambda rows: rows.id.to_numpy(),
    "series": lambda rows: rows.id,
    "table": lambda rows: rows,
    "indexed table": lambda rows: rows.set_index("id"),
    "row": lambda rows: rows.iloc[0],
    "tuples": lambda rows: rows.itertuples(),
    "records": lambda rows: rows.to_dict("records"),
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_every_way_to_select_one_change(report, select):
    rows = report.changes.query("node == 'second'")
    assert changed(report.accept(select(rows))) == ["second"]
    rejected = report.reject(select(rows))
    assert changed(rejected) == ["cos2", "first", "tan2"]
    assert "second" in names(rejected)
    assert changed(report) == EVERY


def test_rules_and_passes_select(report):
    rule = report.changes.query("node == 'first'").rule.item()
    for name in (rule, "eliminate_identity", nbp.passes.eliminate_identity):
        assert changed(report.reject(name)) == ["cos2", "tan2"]
        assert changed(report.accept(name)) == ["first", "second"]


def test_an_empty_selection_is_meaningful(report):
    for nothing in (report.changes.query("node == 'none'"), []):
        assert data(report.reject(nothing)) == data(report)
        assert changed(report.accept(nothing)) == []
    assert data(report.accept(report.changes)) == data(report)


def test_every_subset_of_rejections_is_valid(report):
    model = sample()
    for mask in range(16):
        chosen = [c.id for bit, c in enumerate(report.run.changes) if mask >> bit & 1]
        steered = report.reject(chosen)
        assert not set(chosen) & set(steered.changes.id)
        assert_equivalent(model, steered.model, list(feeds_for(model))[:1], 0)


def test_chains_compose(report):
    first, second, cos, tan = (id_at(report, n) for n in ("first", "second", "cos2", "tan2"))
    identity = "eliminate_identity"
    assert changed(report.reject(first).reject(second)) == ["cos2", "tan2"]
    assert changed(report.reject(cos).reject(tan)) == ["first", "second"]  # it no longer arises
    assert changed(report.accept(first, second).reject(first)) == ["second"]
    assert changed(report.accept(first, cos).accept(identity)) == ["first"]
    assert changed(report.reject(first).accept(identity)) == ["second"]
    assert changed(report.reject(first).accept(first)) == ["first"]
    assert changed(report.reject(identity).accept(first)) == ["first"]
    assert changed(report.accept(first).accept(second)) == ["second"]
    rule = report.run.changes[[c.id for c in report.run.changes].index(first)].rule
    assert changed(report.reject(rule).accept(identity, first)) == ["first"]


def test_accepting_a_change_without_what_it_needs_is_never_silent(report):
    cos, tan = id_at(report, "cos2"), id_at(report, "tan2")
    with pytest.warns(nbp.DecisionWarning, match=f"{tan}.*not made.*{cos}") as caught:
        lone = report.accept(tan)
    assert caught[0].filename == __file__
    assert changed(lone) == []
    assert tan in repr(lone).splitlines()[1] and lone.notes[0] in lone._repr_html_()
    assert lone.accept(cos, tan).notes == ()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("eliminate_identiy", "did you mean 'eliminate_identity'"),
        ("c0123456789", "has no change 'c0123456789'"),
        ("first", "is a node; name its change, 'c"),
        (3, "not by 3"),
        (None, "not by None"),
        ([True, False], "not by True"),
    ],
)
def test_unknown_selections_are_refused(report, given, message):
    for steer in (report.reject, report.accept):
        with pytest.raises(nbp.OptionError, match=message):
            steer(given)


def test_a_mistyped_id_and_a_table_without_ids_are_refused(report):
    right = id_at(report, "first")
    with pytest.raises(nbp.OptionError, match=f"did you mean '{right}'"):
        report.reject(right[:-1])
    with pytest.raises(nbp.OptionError, match="column 'id'"):
        report.reject(report.kept)


def test_an_opt_in_is_rejected_like_any_change():
    report = nbp.optimize(sample(), input_shapes={"N": 2})
    rejected = report.reject(report.changes.query("safety == 'opt-in'"))
    sizes = [r.model.graph.input[0].type.tensor_type.shape.dim[0] for r in (report, rejected)]
    assert (sizes[0].dim_value, sizes[1].dim_param) == (2, "N")
    assert changed(rejected) == EVERY
    assert rejected.verify().ok


@pytest.mark.parametrize("option", ["only", "skip"])
def test_a_misspelled_rule_is_refused_before_the_model_is_read(option):
    for run in (nbp.optimize, nbp.passes.eliminate_identity.explain):
        with pytest.raises(nbp.OptionError, match="did you mean 'eliminate_noops'"):
            run("missing.onnx", **{option: ["eliminate_nops"]})
    nbp.passes.eliminate_identity.explain(sample(), **{option: "eliminate_noops"})


def test_as_python_makes_the_report_again(report):
    first, cos = id_at(report, "first"), id_at(report, "cos2")
    report.reject(first).save_recipe("r.json")
    pipeline = nbp.Pipeline(nbp.passes.eliminate_identity, nbp.passes.eliminate_duplicates)
    for made in (
        report.reject(first).accept("eliminate_identity", cos),
        nbp.optimize(Path(saved("it's.onnx")), protect={"second"}, exact=True).accept(),
        nbp.optimize(sample(), recipe="r.json").reject(cos),
        pipeline.explain(sample(), skip=nbp.passes.eliminate_identity),
    ):
        again = eval(made.as_python(), {"nbp": nbp, "model": sample()})
        assert data(again) == data(made) != data(report)
    assert report.reject(first).as_python() == f"nbp.optimize(model).reject('{first}')"


def test_a_page_or_a_recipe_never_replaces_a_model(report):
    before = Path(saved("m.onnx")).read_bytes()
    for write in (report.to_html, report.save_recipe):
        with pytest.raises(nbp.OptionError, match="name of a model"):
            write("m.onnx")
        with pytest.raises(nbp.OptionError, match="folder does not exist"):
            write("no/such")
    report.to_html("m.html")
    assert "tan2" in Path("m.html").read_text("utf-8")
    assert Path("m.onnx").read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["m.html", "m.onnx"]


def test_long_work_draws_a_bar_which_an_interrupt_closes(monkeypatch):
    class Bar:
        n, closed = 0, False

        def update(self, step):
            raise KeyboardInterrupt

        def close(self):
            self.closed = True

    bar = Bar()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_open", lambda *_: bar)
    chain = "\n".join(f"v{index + 1} = Sin(v{index})" for index in range(600))
    with pytest.raises(KeyboardInterrupt):
        nbp.optimize(parse(f"g (float[2] v0) => (float[2] v600) {{ {chain} }}"))
    assert bar.closed


def test_nothing_heavy_loads_until_it_is_shown():
    script = """
import sys, nbpasses as nbp, nbpasses.cli
report = nbp.optimize("m.onnx")
report.reject("eliminate_identity").save("out.onnx")
nbpasses.cli.main(["optimize", "m.onnx", "out.onnx", "--json"])
nbpasses.cli.main(["explain", "m.onnx"])
nbpasses.cli.main(["rules"])
heavy = {"pandas", "IPython", "ipywidgets", "graphviz", "jinja2", "tqdm", "onnxruntime"}
sys.exit(" ".join(heavy & set(sys.modules)) or 0)
"""
    saved("m.onnx")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_every_public_name_exists():
    assert all(getattr(nbp, name) is not None for name in nbp.__all__)
    assert nbp.__version__[0].isdigit()
    assert not hasattr(nbp, "nothing")


def test_a_note_tells_of_rounding_that_takes_the_place_of_a_rejected_change():
    model = parse("""g (float[1,2] x) => (float[1,2] y)
        <float[2,2] w = {1, 2, 3, 4}, float[2,2] v = {4, 3, 2, 1}, float[2] gain = {2, 3}>
        { t = MatMul(x, w)  u = Mul(t, gain)  y = MatMul(u, v) }""")
    report = nbp.optimize(model)
    steered = report.reject("fuse_into_matrix_output")
    assert steered.changes.safety.tolist() == ["rounding"]
    assert "other changes that round" in steered.notes[0]
    assert steered.reject(steered.changes).notes == ()


@pytest.mark.parametrize("write", ["save", "to_html", "save_recipe"])
def test_nothing_is_written_over_a_models_weights_or_in_place_of_a_folder(write):
    model = parse("g (float[99] x) => (float[99] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(99, np.float32), "w"))
    nbp.optimize(model).save("m.onnx", external_data=True)
    weights, report = Path("m.onnx.data").read_bytes(), nbp.optimize("m.onnx")
    with pytest.raises(nbp.OptionError, match=r"holds the weights of 'm\.onnx'"):
        getattr(report, write)("m.onnx.data")
    with pytest.raises(nbp.OptionError, match="name of a folder"):
        getattr(report, write)("out/")
    assert Path("m.onnx.data").read_bytes() == weights
    assert not Path("out").exists()
