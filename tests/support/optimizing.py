"""Optimize a small model, and hold the result to every promise of the defaults."""

import nbpasses as nbp
from nbpasses.engine.examples import example_model
from support.judge import assert_equivalent, feeds_for


def optimized(model, *, dims=None, given=None, tolerance=1e-5, runs=True, **options):
    """The Report for ONNX text or a ModelProto. `runs=False` is for what onnxruntime cannot run."""
    model = example_model(model) if isinstance(model, str) else model
    untouched = model.SerializeToString()
    report = nbp.optimize(model, **options)
    assert model.SerializeToString() == untouched
    if runs:
        exact = all(change.safety == nbp.EXACT for change in report.run.changes)
        feeds = list(feeds_for(model, dims, given))
        assert_equivalent(model, report.model, feeds, 0 if exact else tolerance)
    again = {name: value for name, value in options.items() if name != "recipe"}
    assert fired(nbp.optimize(report.model, **again)) == [], "a second run found more to do"
    return report


def fired(report):
    return [change.rule for change in report.run.changes]


def reasons(report, rule=None):
    return [row.reason for row in report.run.kept if rule in (None, row.rule)]
