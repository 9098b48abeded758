import numpy as np
import onnx_ir as ir
import pytest
from interface_samples import changed, data, names, sample
from onnx_ir.passes import common
from support import ops, parse

import nbpasses as nbp

DOUBLING = """
g (float[N] x, float[N] z) => (float[N] y) <float two = {2}, float three = {3}> {
    [double] a = Mul(x, two)
    [triple] b = Mul(z, three)
    [join] y = Max(a, b)
}
"""


def define_doubling(factor=2):
    @nbp.rule("Mul", safety=nbp.EXACT)
    def double_by_adding(node, facts):
        """Twice x is x + x."""
        x, other = node.inputs
        if facts.scalar(other) != factor:
            return nbp.Keep("not-two", "the factor is not 2")
        return nbp.Replace(nbp.op.Add(x, x))

    return double_by_adding


def test_a_rule_gets_everything():
    rule = define_doubling()
    for report in (nbp.optimize(parse(DOUBLING)), rule.explain(parse(DOUBLING))):
        assert ops(report.model) == ["Add", "Mul", "Max"]
        assert report.changes.why.item() == "Twice x is x + x."
        assert report.kept.query("rule == 'double_by_adding'").node.item() == "triple"
        assert "not-two" in str(report.why("triple"))
        assert "<img" in report._repr_html_()
        assert report.verify().status == "identical"
        assert changed(report.reject(rule)) == changed(report.reject(report.changes)) == []
    assert changed(nbp.optimize(parse(DOUBLING), skip="double_by_adding")) == []


def test_defining_it_again_replaces_it_and_verify_names_the_wrong_one():
    define_doubling()
    rule = define_doubling(factor=3)
    assert list(nbp.rules().rule).count("double_by_adding") == 1
    report = nbp.optimize(parse(DOUBLING))
    culprit = report.verify().culprit
    assert (culprit.rule, culprit.node) == ("double_by_adding", "triple")
    assert report.reject(culprit).verify().ok
    rule.remove()
    assert "double_by_adding" not in set(nbp.rules().rule)


def raises(node, facts):
    return node.attributes["missing"]


def writes_to_a_constant(node, facts):
    facts.array(node.inputs[1])[...] = 0


FAULTS = {
    "raised KeyError at 'double' .Mul., in line": raises,
    "raised ValueError.*read-only": writes_to_a_constant,
    "raised TypeError": lambda node: None,
    "never settles": lambda node, facts: nbp.Replace(nbp.op.Mul(*node.inputs[::-1])),
    "answered True": lambda node, facts: True,
    "break the graph.*INT64": lambda n, facts: nbp.Replace(nbp.op.Cast(n.inputs[0], to=7)),
    "break the graph.*shape": lambda node, facts: nbp.Replace(node.inputs[1]),
    "break the graph.*Nonsense": lambda n, facts: nbp.Replace(nbp.op.Nonsense(n.inputs[0])),
    "break the graph.*not available": lambda node, facts: nbp.Replace(node.graph.outputs[0]),
    "break the graph at 'double'": lambda node, facts: nbp.Replace(ir.Value(name="stray")),
    "break the graph at": lambda node, facts: nbp.Replace(nbp.op.Neg(node.outputs[0])),
}
EDITS = {
    "input": lambda node: node.replace_input_with(1, node.inputs[0]),
    "operator": lambda node: setattr(node, "op_type", "Add"),
    "attribute": lambda node: node.attributes.add(ir.AttrInt64("axis", 0)),
    "name": lambda node: setattr(node.inputs[1], "name", "other"),
    "type": lambda node: setattr(node.inputs[0], "dtype", ir.DataType.INT8),
    "shape": lambda node: setattr(node.inputs[0], "shape", ir.Shape([7])),
    "weight": lambda node: setattr(node.inputs[1], "const_value", ir.tensor(np.float32(5))),
    "readers": lambda node: node.outputs[0].replace_all_uses_with(node.inputs[0]),
    "removal": lambda node: node.graph.remove(node),
    "stray node": lambda node: ir.node("Relu", node.inputs[:1]),
    "outputs": lambda node: node.graph.outputs.append(node.outputs[0]),
    "opset": lambda node: node.graph.opset_imports.update({"": 9}),
}


def fails(match, message, model):
    def faulty(node, facts):
        return match(node, facts)

    nbp.rule("Mul")(faulty)
    given = ir.from_proto(model)
    before = model.SerializeToString(), ir.to_proto(given).SerializeToString()
    for either in (model, given):
        with pytest.raises(nbp.RuleError, match=f"The rule faulty .*{message}"):
            nbp.optimize(either)
    assert (model.SerializeToString(), ir.to_proto(given).SerializeToString()) == before


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_rule_is_named(message):
    fails(FAULTS[message], message, parse(DOUBLING))


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("whole_budget", [0, 1000], ids=["nearest", "whole"])
def test_a_rule_that_edits_the_graph_is_named(edit, whole_budget, monkeypatch):
    def match(node, facts):
        edit(node)

    monkeypatch.setattr("nbpasses.engine.purity._WHOLE_BUDGET", whole_budget)
    fails(match, "edited the model itself", parse(DOUBLING))


def test_an_edit_far_from_the_node_is_seen():
    chain = "\n".join(f"v{index + 1} = Sin(v{index})" for index in range(60))
    model = parse(f"g (float[2] x, float[2] z) => (float[2] v60) {{ v0 = Mul(x, z) {chain} }}")
    fails(lambda node, facts: setattr(node.graph[50], "op_type", "Cos"), "edited", model)


def test_asking_for_facts_is_no_edit():
    @nbp.rule("Relu", "Sin", "Cos", "Add")
    def curious(node, facts):
        for other in node.graph:
            facts.shape(other.outputs[0]), facts.ints(other.inputs[0]), str(other), other.meta

    assert changed(nbp.optimize(sample())) == ["cos2", "first", "second", "tan2"]


def test_a_rule_is_declared_properly():
    def eliminate_identity(node, facts):
        return None

    for declare, message in (
        (lambda: nbp.rule(eliminate_identity), "names the operators"),
        (lambda: nbp.rule("Matmul"), "did you mean 'MatMul'"),
        (lambda: nbp.rule("Add", safety="safe"), "safety= takes"),
        (lambda: nbp.rule("Add")(eliminate_identity), "choose another name"),
    ):
        with pytest.raises(nbp.OptionError, match=message):
            declare()


def test_every_family_is_a_public_pass():
    for name in set(nbp.rules()["pass"]) - {"opt_in"}:
        assert getattr(nbp.passes, name).name == name


def test_our_passes_run_in_the_pass_manager_of_onnx_ir():
    model = ir.from_proto(sample())
    ours = [nbp.passes.eliminate_identity, nbp.Pipeline(nbp.passes.eliminate_duplicates)]
    manager = ir.passes.PassManager([*ours, common.CheckerPass()], steps=3)
    result = manager(model)
    assert (result.modified, len(result.model.graph), len(model.graph)) == (True, 5, 9)
    assert not manager(result.model).modified


def test_a_foreign_pass_is_one_change_with_a_diff():
    model = sample()
    before = model.SerializeToString()
    pipeline = nbp.Pipeline(
        common.CheckerPass(), common.IdentityEliminationPass(), nbp.passes.eliminate_duplicates
    )
    report = pipeline.explain(model)
    foreign = report.changes.query("safety == 'foreign'")
    assert (foreign.rule.item(), foreign.removed.item()) == ("IdentityEliminationPass", 2)
    assert list(report.diff(foreign).table.name) == ["first", "second"]
    assert "first" in names(report.reject(foreign))
    assert "first" in names(pipeline.explain(model, protect="first"))
    assert report.verify().ok
    assert data(report) == pipeline.apply(model).SerializeToString()
    assert model.SerializeToString() == before


def test_a_foreign_pass_that_changes_nothing_is_no_change():
    model = parse(DOUBLING)
    model.graph.initializer.append(ir.to_proto(ir.tensor(np.ones(5000, np.float32), name="big")))
    assert changed(nbp.Pipeline(common.TopologicalSortPass()).explain(model)) == []


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda graph: graph.remove(graph[0]), "broke the model"),
        (lambda graph: graph[99], "raised IndexError"),
    ],
)
def test_a_faulty_foreign_pass_is_named(harm, message):
    class Faulty(ir.passes.InPlacePass):
        def call(self, model):
            harm(model.graph)
            return ir.passes.PassResult(model, True)

    with pytest.raises(nbp.RuleError, match=f"The pass Faulty {message}"):
        nbp.Pipeline(Faulty()).explain(sample())


def test_a_pipeline_takes_only_passes():
    for given, message in (
        ((), "at least one"),
        (("x",), "not 'x'"),
        ((common.NameFixPass,), "class"),
    ):
        with pytest.raises(nbp.OptionError, match=message):
            nbp.Pipeline(*given)
