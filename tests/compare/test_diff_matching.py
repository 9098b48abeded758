"""Matching by structure, on graphs that are made to mislead it."""

import itertools
import random
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.scrambling import model_of, repetitive_model, scrambled

from nbpasses.compare.diff import compare
from nbpasses.compare.matching import matched_values
from nbpasses.io import load

SEEDS = range(40)


def rows(a, b):
    comparison = compare(load(a), load(b))
    return [(row.kind, row.what) for row in comparison.differences]


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], **attributes)


def reroute(graph, old, new):
    for each in graph.node:
        each.input[:] = [new if name == old else name for name in each.input]


def pick(graph, rng, *ops):
    return rng.choice([each for each in graph.node if each.op_type in ops])


def insert_node(graph, rng):
    value = pick(graph, rng, "Relu", "Sub", "Mul").output[0]
    reroute(graph, value, "new")
    graph.node.append(node(rng.choice(["Relu", "Neg"]), value, "new"))
    return "added", "node"


def remove_node(graph, rng):
    victim = pick(graph, rng, "Relu", "Mul")
    reroute(graph, victim.output[0], victim.input[0])
    graph.node.remove(victim)
    return "removed", "node"


def change_operator(graph, rng):
    pick(graph, rng, "Sub").op_type = "Div"
    return "changed", "node"


def change_attribute(graph, rng):
    pick(graph, rng, "Elu").attribute.append(helper.make_attribute("alpha", 0.5))
    return "changed", "attribute"


def change_weight(graph, rng):
    rng.choice(graph.initializer).raw_data = np.full(4, 7, np.float32).tobytes()
    return "changed", "weight"


def swap_operands(graph, rng):
    pick(graph, rng, "Mul").input.reverse()
    return "rewired", "node"


EDITS = [insert_node, remove_node, change_operator, change_attribute, change_weight, swap_operands]


def test_a_scrambled_copy_has_no_differences():
    for seed in SEEDS:
        model = repetitive_model(seed, 60)
        assert rows(model, scrambled(model, seed)) == [], seed


@pytest.mark.parametrize("edit", EDITS)
def test_one_edit_is_one_row(edit):
    for seed in SEEDS:
        before, after = repetitive_model(seed, 50), repetitive_model(seed, 50)
        expected = edit(after.graph, random.Random(seed))
        assert rows(before, scrambled(after, seed)) == [expected], seed


def same_graph(a, b):
    """By exhaustive search, whether renaming the nodes of one repetitive model gives the other."""
    weights = {each.name: each.raw_data for each in a.graph.initializer}

    def search(nodes, names):
        if not nodes:
            return names["y"] == "y"
        first = nodes[0]
        wanted = [weights.get(name) or names[name] for name in first.input]
        return any(
            search(nodes[1:], names | {first.output[0]: other.output[0]})
            for other in b.graph.node
            if other.op_type == first.op_type
            and other.output[0] not in names.values()
            and [weights.get(name, name) for name in other.input] == wanted
        )

    return search(a.graph.node[:], {"x": "x"})


def test_a_diff_is_empty_exactly_if_the_graphs_are_the_same():
    verdicts = []
    for seed in range(300):
        before, after, rng = (
            repetitive_model(seed, 9),
            repetitive_model(seed, 9),
            random.Random(seed),
        )
        for index in rng.sample(range(1, 10), rng.choice([1, 2])):
            after.graph.node[index].input[0] = f"v{rng.randrange(index)}"
        verdicts.append(same_graph(before, after))
        assert (rows(before, scrambled(after, seed)) == []) == verdicts[-1], seed
    assert 20 < sum(verdicts) < 280


def dead_pairs(pairs):
    """Twins that nothing tells apart but how dead nodes join them."""
    twins = [node("Relu", "x", f"t{i}") for i in sorted({i for pair in pairs for i in pair})]
    joints = [node("Sub", f"t{i} t{j}", f"d{i}_{j}") for i, j in pairs]
    return model_of([*twins, *joints, node("Neg", "x", "y")], ["y"])


def rings(*sizes):
    starts = itertools.accumulate(sizes, initial=0)
    return [(s + i, s + (i + 1) % n) for s, n in zip(starts, sizes, strict=False) for i in range(n)]


@pytest.mark.parametrize(
    "pairs",
    [
        rings(3, 6, 3, 4),
        list(itertools.product(range(4), range(4, 9))),
        [(i // 2, i) for i in range(2, 32)],
        list(itertools.permutations(range(5), 2)),
        [(i, (i + step) % 11) for i in range(11) for step in (1, 3)],
    ],
    ids=["rings", "grid", "tree", "clique", "chords"],
)
def test_symmetric_dead_nodes_match(pairs):
    model = dead_pairs(pairs)
    for seed in range(8):
        assert rows(model, scrambled(model, seed)) == []


def test_graphs_that_look_alike_locally_still_differ():
    assert rows(dead_pairs(rings(6)), dead_pairs(rings(3, 3)))


def test_merged_twins_are_one_row():
    twins = [node("Relu", "x", "a"), node("Relu", "x", "b"), node("Add", "a b", "y")]
    merged = [node("Relu", "x", "a"), node("Add", "a a", "y")]
    assert rows(model_of(twins, ["y"]), model_of(merged, ["y"])) == [("removed", "node")]


def layers(count, padding=0, alpha=lambda layer: 1.0):
    """Residual layers with no weight to tell one from another."""
    nodes, value = [], "x"
    for layer in range(count):
        nodes.append(node("Elu", value, f"e{layer}_0", alpha=alpha(layer)))
        for i in range(padding):
            nodes.append(node("Identity", f"e{layer}_{i}", f"e{layer}_{i + 1}"))
        nodes.append(node("Tanh", f"e{layer}_{padding}", f"t{layer}"))
        nodes.append(node("Add", f"t{layer} {value}", f"v{layer}"))
        value = f"v{layer}"
    return model_of([*nodes, node("Neg", value, "y")], ["y"])


@pytest.mark.parametrize("padding", [1, 50])
def test_an_edit_in_every_layer(padding):
    found = rows(layers(20, padding), scrambled(layers(20)))
    assert found == [("removed", "node")] * 20 * padding


def test_changes_in_some_layers_do_not_shift_the_matching():
    after = layers(30, alpha=lambda layer: 0.5 if layer % 7 == 3 else 1.0)
    assert rows(layers(30), scrambled(after)) == [("changed", "attribute")] * 4


def test_layers_stay_aligned_when_every_weight_changes():
    def model(folded):
        nodes, weights, value = [], [], "x"
        for layer in range(12):
            scale = np.float32(layer + 2)
            matrix = np.full((4, 4 + layer % 2), scale if folded else -scale)
            weights += map(numpy_helper.from_array, (matrix, scale), (f"w{layer}", f"s{layer}"))
            nodes.append(node("MatMul", f"{value} w{layer}", value := f"m{layer}"))
            for step in range(0 if folded else 5):
                nodes.append(node("Mul", f"{value} s{layer}", value := f"m{layer}_{step}"))
            nodes.append(node("Mul", f"{value} {value}", value := f"v{layer}"))
        return model_of([*nodes, node("Neg", value, "y")], ["y"], weights)

    found = Counter(rows(model(folded=False), scrambled(model(folded=True))))
    assert found == {("removed", "node"): 60, ("changed", "weight"): 12}


def test_of_merged_twins_the_one_whose_name_is_gone_was_removed():
    readers = [node("Sin", "a", "s"), node("Cos", "b", "c"), node("Add", "s c", "y")]
    before = model_of([node("Relu", "x", "a"), node("Relu", "x", "b"), *readers], ["y"])
    for stays, goes in ("ab", "ba"):
        after = model_of([node("Relu", "x", stays), *readers], ["y"])
        reroute(after.graph, goes, stays)
        assert [row.name for row in compare(load(before), load(after)).differences] == [goes]


def test_a_removed_layer():
    assert rows(layers(12), scrambled(layers(11))) == [("removed", "node")] * 3


def chain(size):
    names = ["x", *(f"v{i}" for i in range(size - 1)), "y"]
    return model_of([node("Relu", a, b) for a, b in itertools.pairwise(names)], ["y"])


def fan(size):
    nodes = [node("Relu", "x", f"v{i}") for i in range(size)]
    return model_of([*nodes, node("Sum", " ".join(n.output[0] for n in nodes[::2]), "y")], ["y"])


def test_changed_operators_in_a_uniform_chain():
    after = chain(50)
    for each in after.graph.node[3::5]:
        each.op_type = "Abs"
    assert rows(chain(50), scrambled(after)) == [("changed", "node")] * 10


def lines_run(function):
    """A measure of work that does not depend on the machine."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize("shape", [chain, fan])
def test_work_is_linear(shape):
    def work(size):
        before, after = shape(size), shape(size)
        for each in after.graph.node[3:-1:5]:
            each.op_type = "Abs"
        a, b = load(before), load(scrambled(after))
        return lines_run(lambda: compare(a, b))

    assert work(800) < 12 * work(80)


def test_matched_values_follow_a_fusion():
    text = """<ir_version: 10, opset_import: ["": 18]> g (float[4] x) => (float[4] y)
        <float[1] w = {%s}, float[1] k = {3}> { %s }"""
    before = text % (2, "a = Abs(x) i = Identity(a) m = Mul(i, w) n = Div(m, k) y = Relu(n)")
    after = text % (0.667, "p = Abs(x) q = Mul(p, w) y = Relu(q)")
    a, b = (load(onnx.parser.parse_model(each)) for each in (before, after))
    assert matched_values(a, b) == [("a", "p"), ("n", "q"), ("y", "y")]


def test_matched_values_include_the_node_whose_weight_changed():
    def model(weight, name):
        nodes = [node("Mul", "x w", name), node("Relu", name, "y")]
        return load(model_of(nodes, ["y"], [numpy_helper.from_array(np.float32([weight]), "w")]))

    assert matched_values(model(1, "a"), model(2, "b")) == [("a", "b"), ("y", "y")]
