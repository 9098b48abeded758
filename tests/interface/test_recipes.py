import contextlib
import json
import random
import warnings
from pathlib import Path

import pytest
from interface_samples import changed, data, id_at, names, sample
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from support import parse

import nbpasses as nbp
from nbpasses.steering import recipe

pytestmark = pytest.mark.filterwarnings("error::nbpasses.DecisionWarning")
STORED = Path(__file__).with_name("recipe-version-1.json")


def replayed(report, model=None, **keywords):
    report.save_recipe("r.json")
    return nbp.optimize(model or sample(), recipe="r.json", **keywords)


def written(**fields):
    Path("r.json").write_text(json.dumps({"nbpasses_recipe": 1, **fields}))
    return "r.json"


def test_a_recipe_replays_to_the_same_bytes_and_the_same_recipe(report):
    first, cos, tan = (id_at(report, node) for node in ("first", "cos2", "tan2"))
    for made in (
        report,
        report.reject(first),
        report.reject(tan).reject(cos),
        report.reject("eliminate_identity"),
        report.accept(),
        report.accept("eliminate_identity", cos).reject(first),
        nbp.optimize(sample(), only=[]),
        nbp.optimize(sample(), protect="sec*", exact=True, input_shapes={"x": [2, None]}),
        nbp.passes.eliminate_identity.explain(sample()).reject(first),
        nbp.Pipeline(nbp.passes.eliminate_duplicates, nbp.passes.eliminate_identity).explain(
            sample()
        ),
    ):
        again = replayed(made)
        assert data(again) == data(made)
        assert again.changes.equals(made.changes)
        again.save_recipe("again.json")
        assert Path("again.json").read_bytes() == Path("r.json").read_bytes()


def test_the_stored_version_1_recipe_opens():
    """Never edit that file: it stands for those that users keep."""
    report = nbp.optimize(sample(), recipe=STORED)
    assert names(report) == ["relu", "first", "sin", "cos1", "tan1", "tan2", "sum"]
    assert report.run.plan.options.exact


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_loads_as_editors_save_it(encoding):
    Path("R.JSON").write_text(STORED.read_text("utf-8"), encoding, newline="\r\n")
    assert "first" in names(nbp.optimize(sample(), recipe="R.JSON"))


def test_odd_names_survive():
    model = sample()
    model.graph.node[1].name = 'дом"\\\n\x1b\u202e'
    report = nbp.optimize(model)
    made = report.reject(id_at(report, model.graph.node[1].name))
    assert data(replayed(made, model)) == data(made)
    assert Path("r.json").read_text("utf-8").replace("\n", "").isprintable()


def test_an_explicit_keyword_wins_and_says_so():
    made = nbp.optimize(sample(), protect="first")
    assert changed(replayed(made, protect="first", skip="eliminate_duplicates")) == ["second"]
    assert "first" in names(replayed(made, protect=None))
    with pytest.warns(nbp.DecisionWarning, match=r"protect=\[\] replaces .*\['first'\]"):
        assert "first" not in names(replayed(made, protect=[]))


def test_a_rejection_whose_node_is_gone_is_told_and_kept(report):
    first = id_at(report, "first")
    without = sample(("[first] b = Identity(a)", ""), ("Sin(b)", "Sin(a)"))
    with pytest.warns(nbp.DecisionWarning, match=f"{first}.*first.*no longer applies.*second"):
        again = replayed(report.reject(first), without)
    assert first in repr(again) and first in again.reject("fold_constants")._repr_html_()
    assert "first" in names(replayed(again))


def test_a_rejection_follows_its_renamed_node(report):
    made = report.reject(id_at(report, "first"))
    value, node = [("b = ", "v7 = "), ("Sin(b)", "Sin(v7)")], [("[first]", "[n7]")]
    assert "n7" in names(replayed(made, sample(*node)))  # the id does not change
    for edits, name in ((value, "first"), (value + node, "n7")):
        with pytest.warns(nbp.DecisionWarning, match=f"no longer applies.*{name}.*is rejected"):
            again = replayed(made, sample(*edits))
        assert name in names(again) and "second" not in names(again)


def test_an_id_that_now_means_another_node_is_told(report):
    swapped = sample(
        ("[first] b", "[second] d"),
        ("[second] d = Identity(c)", "[first] b = Identity(c)"),
        ("Sin(b)", "Sin(d)"),
        ("Cos(d)", "Cos(b)"),
    )
    first = id_at(report, "first")
    with pytest.warns(nbp.DecisionWarning, match="another node.*Relu > Identity > Sin"):
        again = replayed(report.reject(first), swapped)
    assert names(again)[:3] == ["relu", "second", "sin"]
    with pytest.warns(nbp.DecisionWarning, match="acceptance.*another node"):
        replayed(report.accept(first), swapped)


def test_each_replay_warns_and_the_display_stays_small():
    path = written(reject=[f"c{index:010x}" for index in range(500)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        reports = [nbp.optimize(sample(), recipe=path) for _ in range(2)]
    assert len(caught) == 2
    assert len(reports[0].notes) == 500
    assert "490 more in report.notes" in repr(reports[0])


@pytest.mark.parametrize("fields", [{"reject": ["old_rule"]}, {"options": {"skip": ["old_rule"]}}])
def test_a_rule_that_is_gone_is_told(fields):
    with pytest.warns(nbp.DecisionWarning, match="'old_rule', which no longer applies"):
        nbp.optimize(sample(), recipe=written(**fields))


def test_another_pass_runs_as_itself_and_says_so(report):
    report.reject(id_at(report, "first")).save_recipe("r.json")
    with pytest.warns(nbp.DecisionWarning, match="made by other passes"):
        again = nbp.passes.eliminate_identity.explain(sample(), recipe="r.json")
    assert changed(again) == ["second"]


def test_users_rules_must_be_as_they_were(report):
    @nbp.rule("Relu")
    def as_max(node, facts):
        return nbp.Replace(nbp.op.Max(node.inputs[0], 0.0))

    @nbp.rule("Erf")
    def idle(node, facts):
        return None

    with pytest.warns(nbp.DecisionWarning, match="made without as_max, idle"):
        assert data(replayed(report)) == data(report)
    made = nbp.optimize(sample())
    idle.remove()
    assert data(replayed(made)) == data(made) != data(report)
    as_max.remove()
    with pytest.raises(nbp.OptionError, match="needs 'as_max'"):
        replayed(made)
    assert data(replayed(made, skip="as_max")) == data(report)
    assert data(replayed(made.reject("as_max"))) == data(report)


def test_a_foreign_pass_needs_its_pipeline():
    model = sample()
    model.graph.doc_string = "notes"
    pipeline = nbp.Pipeline(ClearMetadataAndDocStringPass(), nbp.passes.eliminate_identity)
    made = pipeline.explain(model)
    with pytest.raises(nbp.OptionError, match="needs 'ClearMetadataAndDocStringPass'"):
        replayed(made, model)
    assert data(pipeline.explain(model, recipe="r.json")) == data(made)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON at line 1"),
        ('{"nbpasses_recipe": 1,\nreject}', "not valid JSON at line 2"),
        ("[]", "not a recipe"),
        ('{"nbpasses_recipe": true}', "not a recipe"),
        ('{"nbpasses_recipe": 2, "new": 1}', "format 2.*upgrade nbpasses"),
        ('{"nbpasses_recipe": 1, "rejects": []}', "did you mean 'reject'"),
        ('{"nbpasses_recipe": 1, "reject": ["a"], "reject": []}', "'reject' twice"),
        ('{"nbpasses_recipe": 1, "reject": "a"}', "'reject', a list"),
        ('{"nbpasses_recipe": 1, "reject": [{"rule": "a"}]}', "'id', a string"),
        ('{"nbpasses_recipe": 1, "options": {"exact": 1}}', "exact= takes"),
        ('{"nbpasses_recipe": 1, "options": {"recipe": "r.json"}}', "no option 'recipe'"),
        ('{"nbpasses_recipe": 1, "stages": [["other"]]}', "name no pass"),
        pytest.param("[" * 100_000, "not a JSON text", id="deep"),
    ],
)
def test_a_bad_recipe_gets_one_sentence(text, message):
    Path("r.json").write_text(text)
    with pytest.raises(nbp.OptionError, match=message):
        nbp.optimize(sample(), recipe="r.json")


def test_what_is_no_recipe_file_is_refused(monkeypatch):
    for given, message in (("none.json", "cannot be read"), (".", "cannot be read"), ({}, "path")):
        with pytest.raises(nbp.OptionError, match=message):
            nbp.optimize(sample(), recipe=given)
    monkeypatch.setattr(recipe, "MAX_BYTES", 10)
    with pytest.raises(nbp.OptionError, match="past the limit"):
        nbp.optimize(sample(), recipe=STORED)


def mutated(value, rng):
    """The JSON value with one part replaced or dropped."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        odd = [None, True, -1, 1.5, 10**30, "", "\0", "\ud800", "c0123456789", "first"]
        return rng.choice([*odd, [], {}, [rng.choice(odd)], {"id": rng.choice(odd)}, [[]]])
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = mutated(value[key], rng)
    if rng.random() < 0.1:
        del value[key]
    return value


def test_fuzzed_recipes_are_followed_or_refused():
    rng, model, followed = random.Random(0), sample(), 0
    for round_ in range(600):
        text = bytearray(json.dumps(mutated(json.loads(STORED.read_bytes()), rng)).encode())
        if round_ % 3 == 0:
            at = rng.randrange(len(text))
            text[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        Path("r.json").write_bytes(text)
        with contextlib.suppress(nbp.OptionError), warnings.catch_warnings(action="ignore"):
            report = nbp.optimize(model, recipe="r.json")
            repr(report).encode()
            report.save_recipe("again.json")
            assert recipe.read("again.json").options == recipe.read("r.json").options
            followed += 1
    assert 30 < followed < 570


TRANSPOSES = "g (float[2,3] x) => (float[2,3] y) {{ a = Transpose(x)  {}  y = Sin(c) }}"


@pytest.mark.parametrize("last", ["back", "renamed"])
def test_a_rejection_that_another_kept_from_arising_is_not_dropped_silently(last):
    exported = parse(TRANSPOSES.format("b = Identity(a)  [back] t = Transpose(b)  c = Cos(t)"))
    report = nbp.optimize(exported)
    assert replayed(report.reject(report.changes), exported).changes.empty
    again = parse(TRANSPOSES.format(f"[{last}] u = Transpose(a)  c = Cos(u)"))
    with pytest.warns(nbp.DecisionWarning, match=r"merge_transposes at Transpose back\) no longer"):
        replay = nbp.optimize(again, recipe="r.json")
    assert replay.changes.empty == (last == "back")


def test_a_misspelled_stage_gets_a_note():
    path = written(stages=[["eliminate_identiy"], ["fold_constants"]])
    with pytest.warns(nbp.DecisionWarning, match="did you mean 'eliminate_identity'"):
        nbp.optimize(sample(), recipe=path)
