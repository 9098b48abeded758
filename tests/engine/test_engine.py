import gc
import sys

import numpy as np
import onnx
import pytest
from support import assert_equivalent, ops, optimized, parse, reasons

import nbpasses as nbp
from nbpasses.engine.run import run

MODEL = """g (float[2,3] x) => (float[2,3] y) <float one = {1}> {
    [copy] a = Identity(x)
    [there] b = Transpose<perm = [1, 0]>(a)
    [back] c = Transpose<perm = [1, 0]>(b)
    [times] d = Mul(c, one)
    [dead] e = Sin(d)
    [last] y = Relu(d) }"""


def test_the_record_adds_up_and_repeats():
    first, second = optimized(MODEL), optimized(MODEL)
    changes = first.run.changes
    assert sum(change.removed - change.added for change in changes) == 5
    assert [change.id for change in changes] == [change.id for change in second.run.changes]
    assert first.model.SerializeToString() == second.model.SerializeToString()


def test_each_prefix_of_the_changes_is_a_valid_model():
    whole = optimized(MODEL).run
    for count in range(len(whole.changes) + 1):
        part = run(whole.source, whole.plan, limit=count)
        assert [c.id for c in part.changes] == [c.id for c in whole.changes[:count]]
        assert_equivalent(parse(MODEL), part.result.to_proto())


def test_a_rejected_change_keeps_its_node_and_the_other_ids():
    report = optimized(MODEL)
    ids = {change.node: change.id for change in report.run.changes}
    after = report.reject(ids.pop("copy"))
    assert ops(after.model) == ["Identity", "Relu"]
    assert {change.node: change.id for change in after.run.changes} == ids
    assert reasons(after) == ["rejected"]


def test_a_protected_producer_is_not_left_dangling():
    result = optimized(MODEL, protect="there").model
    assert [node.name for node in result.graph.node] == ["there", "back", "last"]


def test_a_misspelled_protected_name_is_an_error():
    with pytest.raises(nbp.OptionError, match="did you mean 'there'"):
        nbp.optimize(parse(MODEL), protect="their")


def test_an_opset_newer_than_we_know_passes_through():
    model = parse(f'<ir_version: 10, opset_import: ["": 999]> {MODEL}')
    assert ops(nbp.optimize(model).model) == ops(model)


def test_a_run_leaves_the_garbage_collector_on():
    optimized(MODEL)
    assert gc.isenabled()


def chain(count):
    nodes = [onnx.helper.make_node("Identity", [f"t{i}"], [f"t{i + 1}"]) for i in range(count)]
    return nodes, [f"t{count}"]


def fan(count):
    nodes = [onnx.helper.make_node("Identity", ["t0"], [f"c{i}"]) for i in range(count)]
    return [*nodes, onnx.helper.make_node("Sum", [f"c{i}" for i in range(count)], ["y"])], ["y"]


def many_outputs(count):
    nodes = [onnx.helper.make_node("Elu", ["t0"], [f"e{i}"], alpha=i + 1.0) for i in range(count)]
    nodes += [onnx.helper.make_node("Identity", [f"e{i}"], [f"y{i}"]) for i in range(count)]
    return nodes, [f"y{i}" for i in range(count)]


def calls_made(shape, count):
    nodes, outputs = shape(count)
    model = parse("g (float[3] t0) => () {}")
    model.graph.node.extend(nodes)
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, 1, [3]) for name in outputs)
    calls = 0

    def count_call(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count_call)
    try:
        report = nbp.optimize(model)
    finally:
        sys.setprofile(None)
    assert len(report.run.changes) >= count - 1
    return calls


@pytest.mark.parametrize("shape", [chain, fan, many_outputs])
def test_work_is_linear_and_needs_no_recursion(shape):
    assert calls_made(shape, 1500) < 11 * calls_made(shape, 150)


def test_a_model_that_would_no_longer_load_is_left_as_it_is():
    model = parse("""g (float[2,3] x) => (float[2,M] y) <int64[1] zero = {0}, int64[1] two = {2}> {
        axis = Neg(two)  none = Slice(x, zero, zero, axis)  y = Concat<axis = 1>(none, x) }""")
    report = nbp.optimize(model)
    assert report.changes.empty
    assert report.kept[["node", "reason"]].values.tolist() == [["y", "would-not-load"]]


def test_a_flag_may_be_a_numpy_truth_value():
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    assert nbp.optimize(model, exact=np.True_).as_python() == "nbp.optimize(model, exact=True)"
