"""What must hold of every run. A broken promise is raised as a Fault."""

import functools
from typing import NamedTuple

import numpy as np
import onnx
from support.judge import interface, ops

import nbpasses as nbp
from properties import quirks, runtime
from properties.elements import F16
from properties.rounding import Shaker, differing
from properties.splicing import INVALID
from properties.walking import defined_names, graphs_of, nodes_of

_OPT_INS = {"input_shapes", "outputs", "freeze_initializers"}  # these change the interface


def _shown(arrays):
    """Arrays on one line."""
    with np.printoptions(threshold=40, linewidth=10_000):
        return " ".join(str(arrays).replace("array", "").replace(", dtype=float32", "").split())


class Fault(Exception):
    def __init__(self, kind, detail=""):
        super().__init__(f"{kind}: {detail}")
        self.kind, self.detail = kind, str(detail)


class Trial(NamedTuple):
    """How to optimize: the keywords, and the change ids or rules that are then rejected."""

    options: dict
    rejected: tuple = ()


def expect(holds, kind, detail=""):
    if not holds:
        raise Fault(kind, detail)


def complaint(model, full):
    try:
        onnx.checker.check_model(runtime.standard(model), full_check=full)
    except (*INVALID, ValueError) as error:
        return str(error)
    return None


def _fits(shape, declared, named):
    return len(shape) == len(declared) and all(
        size == (dim.dim_value if dim.HasField("dim_value") else named.get(dim.dim_param, size))
        for size, dim in zip(shape, declared, strict=True)
    )


def _named_sizes(model, feed):
    fed = (value for value in model.graph.input if value.name in feed)
    return {
        dim.dim_param: size
        for value in fed
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=False)
        if dim.dim_param not in ("", "?")
    }


class Original:
    """A model, and what it gives on each of the feeds on which it runs."""

    def __init__(self, model, feeds):
        self.model, self.bytes = model, model.SerializeToString()
        self.is_strictly_valid = complaint(model, full=True) is None
        valid = self.is_strictly_valid or complaint(model, full=False) is None
        self.runs = runtime.outputs_by_feed(model, feeds) if valid else []
        self.shaker = Shaker(model)
        # The outputs' declarations must stay, and in a simpler graph onnx sees that they are false.
        self.is_strictly_valid &= all(
            _fits(
                outputs[out.name].shape, out.type.tensor_type.shape.dim, _named_sizes(model, feed)
            )
            for feed, outputs in self.runs
            for out in model.graph.output
        )
        # onnx takes defaults for constants, so it may also see that the model fails with those.
        defaults = {tensor.name for tensor in model.graph.initializer}
        self.is_strictly_valid &= any(defaults.isdisjoint(feed) for feed, _ in self.runs)

    @functools.cached_property
    def has_float16(self):
        """onnxruntime computes float16 in float32 and rounds only where a node has a float16
        kernel, so there even removing an Identity changes the last bit."""
        graphs = graphs_of(self.model)
        types = [value.type.tensor_type.elem_type for graph in graphs for value in graph.input]
        types += [tensor.data_type for graph in graphs for tensor in graph.initializer]
        attributes = [attribute for node in nodes_of(self.model) for attribute in node.attribute]
        return F16 in types or any(
            F16 in (each.t.data_type, each.name == "to" and each.i) for each in attributes
        )


def optimize(model, trial):
    try:
        report = nbp.optimize(model, **trial.options)
        report = report.reject(*trial.rejected) if trial.rejected else report
        return report.run, report.model
    except Exception as error:
        raise Fault(f"raises {type(error).__name__}", error) from error


def check(original, trial):
    """Hold one run to every promise. Gives the run and its result."""
    model, options = original.model, trial.options
    run, result = optimize(model, trial)
    expect(model.SerializeToString() == original.bytes, "input changed")
    _check_the_record(model, trial, run, result)
    if not run.changes:
        return run, result
    problem = complaint(result, original.is_strictly_valid)
    expect(problem is None, "invalid", problem)
    if _OPT_INS.isdisjoint(options):
        expect(interface(result) == interface(model), "interface changed")
    versions = {each.domain: each.version for each in model.opset_import}
    versions[""] = options.get("opset", versions[""])
    expect(all(versions.get(o.domain) == o.version for o in result.opset_import), "opset changed")
    _check_the_outputs(original, options, result, {change.safety for change in run.changes})
    if not trial.rejected:
        again = [change.rule for change in optimize(result, trial)[0].changes]
        expect(not again, "not a fixed point", again)
    return run, result


def _check_the_record(model, trial, run, result):
    changes, options = run.changes, trial.options
    saved = sum(change.removed - change.added for change in changes)
    counts = len(ops(model)), len(ops(result))
    expect(counts[0] - saved == counts[1], "counts", f"{counts} nodes, but {saved} are recorded")
    expect(len({change.id for change in changes}) == len(changes), "ids repeat")
    for change in changes:
        expect(not {change.id, change.rule} & {*trial.rejected}, "rejected", change.rule)
        expect(change.rule in options.get("only", [change.rule]), "not asked for", change.rule)
        expect(not (options.get("exact") and change.safety == nbp.ROUNDING), "inexact", change.rule)
    if "protect" in options:
        left = {*names_in(result)}
        expect(left.issuperset(options["protect"]), "unprotected", {*options["protect"]} - left)
    for op in options.get("avoid_ops", ()):
        expect(op in ops(model) or op not in ops(result), "not avoided", op)


def names_in(model):
    return [*defined_names(model), *(node.name for node in nodes_of(model) if node.name)]


def _check_the_outputs(original, options, result, safeties):
    try:
        session = runtime.session(result)
    except Exception as error:
        # An upgrade was asked for, and onnxruntime lacks some kernels of the newest opsets.
        expect("opset" in options and "NOT_IMPLEMENTED" in str(error), "does not load", error)
        return
    names = [output.name for output in result.graph.output]
    expect(names == list(options.get("outputs", names)), "interface changed")
    # For a newer opset, onnxruntime may have another kernel.
    rounds = nbp.ROUNDING in safeties or "opset" in options
    defaults = {tensor.name for tensor in original.model.graph.initializer}
    for feed, outputs in original.runs:
        shapes = options.get("input_shapes", {})
        if any(name in feed and [*feed[name].shape] != shape for name, shape in shapes.items()):
            continue
        if options.get("freeze_initializers") and not defaults.isdisjoint(feed):
            continue
        try:
            _compare(original, feed, outputs, session, rounds)
        except Fault:
            if not quirks.explain(original.model, result, feed, rounds):
                raise


def _compare(original, feed, outputs, session, rounds):
    names = [output.name for output in session.get_outputs()]
    inputs = {
        each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())
    }
    try:
        found = session.run(names, {name: feed[name] for name in feed if name in inputs})
    except Exception as error:
        cause = str(error).rpartition("Status Message:")[2][-400:]
        raise Fault("does not run", f"{cause}\non {_shown(feed)}") from None
    for name, actual in zip(names, found, strict=True):
        expected = outputs[name]
        expect(expected.dtype == actual.dtype, "wrong type", name)
        alike = expected.shape == actual.shape
        if alike and expected.tobytes() == actual.tobytes():
            continue
        if quirks.is_collected_from_no_trip(original.model, name, expected, actual):
            continue
        wrong = differing(expected, actual) if alike else np.array(True)
        if wrong.any() and (rounds or original.has_float16):
            wrong = original.shaker.beyond_rounding(feed, name, expected, actual)
        if wrong.any() and not runtime.varies(original.model, feed, name):
            pair = (expected[wrong], actual[wrong]) if alike else (expected.shape, actual.shape)
            detail = (
                f"{name} should be {_shown(pair[0])}, not {_shown(pair[1])},\non {_shown(feed)}"
            )
            raise Fault("wrong values" if alike else "wrong shape", detail)
