"""Run two models in onnxruntime, and say whether they compute the same."""

from __future__ import annotations

import contextlib
import copy
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbpasses.compare.verify.culprit import first_bad, rounded_values
from nbpasses.compare.verify.evidence import UNVERIFIED, Evidence, Suspect
from nbpasses.compare.verify.inspection import Kinship
from nbpasses.compare.verify.model import Model
from nbpasses.compare.verify.runtime import Runtime
from nbpasses.compare.verify.settings import Settings
from nbpasses.compare.verify.verifier import Verifier
from nbpasses.engine.record import OPT_IN
from nbpasses.io import Snapshot

if TYPE_CHECKING:
    from nbpasses.engine.run import Run

__all__ = ["Evidence", "verify", "verify_run"]

_NO_RUNTIME = Evidence(UNVERIFIED, "onnxruntime is missing; run pip install onnxruntime")


def verify(a: Snapshot, b: Snapshot, **keywords: Any) -> Evidence:
    """Compare any two models. The culprit is the first matched value that differs."""
    runtime = _runtime(keywords)
    if runtime is None:
        return _NO_RUNTIME
    with runtime, _staged(a) as first, _staged(b) as second:
        verifier = Verifier(first, first, runtime, ("the first model", "the second model"))
        evidence = verifier.judge(second, Kinship(), verifier.trials)
    named = evidence.culprit and (evidence.culprit.value or evidence.culprit.node)
    return evidence if named else evidence._replace(culprit=None)


def verify_run(run: Run, **keywords: Any) -> Evidence:
    """Compare the result of a run with its source. The culprit is the first change to blame."""
    from nbpasses.engine.run import run as replay

    runtime = _runtime(keywords)
    if runtime is None:
        return _NO_RUNTIME
    with runtime, _staged(run.source) as source, _staged(run.result) as result:
        original = _as_asked(source, run)
        signature = result if run.plan.options.input_shapes else original
        verifier = Verifier(original, signature, runtime, ("the original", "the result"))

        def judge(model: Model, count: int) -> Evidence:
            changes = run.changes[:count]
            model = _as_asked(model, run)
            # A foreign pass does not promise that a name keeps its meaning.
            certain = all(not change.models or change.safety == OPT_IN for change in changes)
            rounded = rounded_values(changes) if certain else None
            return verifier.judge(model, Kinship(certain, rounded), verifier.trials)

        def is_bad(count: int) -> bool:
            with _staged(replay(run.source, run.plan, limit=count).result) as model:
                return judge(model, count).culprit is not None

        evidence = judge(result, len(run.changes))
        if evidence.culprit is None:
            return evidence
        count = first_bad(run.changes, evidence.culprit.value or evidence.culprit.node, is_bad)
    if not count:
        return evidence
    change = run.changes[count - 1]
    return evidence._replace(
        culprit=Suspect(evidence.culprit.value, change.node, change.op, change)
    )


def _runtime(keywords: dict[str, Any]) -> Runtime | None:
    try:
        return Runtime(Settings.parse(keywords))
    except ImportError:
        return None


@contextlib.contextmanager
def _staged(snapshot: Snapshot) -> Iterator[Model]:
    with tempfile.TemporaryDirectory(prefix="nbpasses-", ignore_cleanup_errors=True) as folder:
        yield Model.stage(snapshot, Path(folder))


def _as_asked(model: Model, run: Run) -> Model:
    """The model with the inputs and outputs that the options of the run ask for."""
    options, wanted = run.plan.options, run.result.skeleton.graph
    if not (options.outputs or options.freeze_initializers):
        return model
    model = model.returning([v.name for v in wanted.output] if options.outputs else model.outputs)
    graph = model.proto.graph
    source = run.source.skeleton.graph
    frozen = {t.name for t in source.initializer} - {value.name for value in wanted.input}
    # An input that the chosen outputs do not need may have gone, and is no loss.
    values = (*(source.input if options.outputs else ()), *graph.input)
    inputs = {value.name: copy.copy(value) for value in values if value.name not in frozen}
    if model.proto.ir_version >= 4:
        del graph.input[:]
        graph.input.extend(inputs.values())
    return model
