"""The quick mode: fixed seeds, with every variation on every graph."""

import numpy as np
import pytest
from support import parse

import nbpasses as nbp
from nbpasses.facts import fact
from properties.claims import check_facts
from properties.promises import Fault, Original, Trial, check
from properties.shrinking import shrink
from properties.splicing import examples
from properties.trials import examine
from properties.workers import described, outcomes

LAP = 2 * len(examples())  # the seeds in which each example comes once, as it is written


@pytest.fixture(scope="module")
def quick():
    return [
        *outcomes(range(1, LAP, 2), thorough=True, shrunk=1),
        *outcomes(range(LAP, LAP + 200), thorough=True, shrunk=1),
    ]


def test_every_promise_is_kept(quick):
    assert not [described(outcome) for outcome in quick if outcome.fault]
    assert sum(outcome.feeds > 0 for outcome in quick) > 0.85 * len(quick)


def test_every_rule_fires(quick):
    assert {*nbp.rules()["rule"]} == {rule for outcome in quick for rule in outcome.fired}


def test_another_process_gives_the_same_bytes_and_ids(quick):
    """The two hash strings with different seeds, and keep their objects at other addresses."""
    for there in [outcome for outcome in quick if outcome.digest][-60:]:
        assert examine(there.seed).digest == there.digest


@pytest.fixture
def with_rule():
    """Add a rule that gives what a function makes of a node's inputs."""
    added = []

    def add(root, make, safety):
        def planted(node, facts):
            return nbp.Replace(make(*node.inputs))

        added.append(nbp.rule(root, safety=safety)(planted))

    yield add
    for rule in added:
        rule.remove()


def original(body, *rows):
    model = parse(f"g (float[N] x) => (float[N] y) <float k = {{3}}> {{ {body} }}")
    return Original(model, [{"x": np.array(row, np.float32)} for row in rows])


@pytest.mark.parametrize(
    ("body", "root", "make", "safety", "row"),
    [
        ("t = Abs(x) y = Sin(t)", "Abs", lambda x: x, nbp.EXACT, [1, -0.0]),
        ("y = Div(x, k)", "Div", lambda x, k: nbp.op.Mul(x, 1 / 3), nbp.EXACT, range(9)),
        ("y = Div(x, k)", "Div", lambda x, k: nbp.op.Mul(x, 0.3333), nbp.ROUNDING, [1, 2]),
        (
            "y = Sub(x, x)",
            "Sub",
            lambda x, _: nbp.op.Cast(nbp.op.Less(x, x), to=1),
            nbp.ROUNDING,
            [np.nan],
        ),
    ],
    ids=["the sign of zero", "the last bit", "the fourth digit", "a lost NaN"],
)
def test_the_judge_sees_a_wrong_rule(with_rule, body, root, make, safety, row):
    with_rule(root, make, safety)
    with pytest.raises(Fault, match="wrong values"):
        check(original(body, row), Trial({}))


def test_the_judge_allows_rounding_at_a_pole(with_rule):
    with_rule("Div", lambda x, k: nbp.op.Mul(x, np.float32(0.33333328)), nbp.ROUNDING)
    before = original("t = Div(x, k) y = ThresholdedRelu<alpha = 2.9999998>(t)", [3, 9])
    _, result = check(before, Trial({}))
    feed, outputs = before.runs[0]
    assert Original(result, [feed]).runs[0][1]["y"].tolist() != outputs["y"].tolist()


def test_a_false_fact_is_seen(monkeypatch):
    monkeypatch.setitem(fact.INFERENCES, "Concat", fact.INFERENCES["Identity"])
    with pytest.raises(Fault, match="false size"):
        check_facts(original("t = Concat<axis = 0>(x, x) y = Relu(t)", [1, 2]))


def test_a_fault_shrinks_to_its_node(with_rule):
    with_rule("Sqrt", nbp.op.Abs, nbp.EXACT)
    wrong = (o for o in map(examine, range(0, 400, 2)) if o.fault == "wrong values" and o.nodes > 9)
    *_, text = shrink(next(wrong))
    assert text.partition("becomes")[0].count(" (") < 8
    assert "Sqrt" in text
