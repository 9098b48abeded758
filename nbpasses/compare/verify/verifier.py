"""Run two models, and weigh what they gave."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from nbpasses.compare.verify.distance import Distance, distance, sample
from nbpasses.compare.verify.evidence import (
    AMPLIFIED,
    CLOSE,
    DIFFERENT,
    IDENTICAL,
    UNVERIFIED,
    Evidence,
    Row,
    Suspect,
    Trial,
)
from nbpasses.compare.verify.feeds import Inventor
from nbpasses.compare.verify.inspection import Inspection, Kinship
from nbpasses.compare.verify.local import ROUGH, ZEROED, Finding
from nbpasses.compare.verify.model import FLOATS, Model, walk
from nbpasses.compare.verify.runtime import Failure, Runtime, Session, name_nodes, seed_alike
from nbpasses.compare.verify.search import Search
from nbpasses.compare.wording import counted

_SATURATING = frozenset({"Clip", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Tanh"})
_SELECTING = frozenset({"Compress", "NonMaxSuppression", "NonZero"})
_NEAR = 1e-3  # an output that is further off than this needs an explanation
_NEAR_IN_HALF = 5e-2


class Verifier:
    """An original model with inputs that it runs on, against which others can be judged."""

    def __init__(
        self, original: Model, signature: Model, runtime: Runtime, names: tuple[str, str]
    ) -> None:
        self._a, self._names = original, names
        self._runtime, self._settings = runtime, runtime.settings
        self.trials: list[Trial] = []
        self._expected: dict[str, list[Any]] = {}
        self._obstacle = self._prepare(signature)

    def _prepare(self, signature: Model) -> str:
        """Find the trials, or say why there are none."""
        named, settings = self._a.copy(), self._settings
        name_nodes(named)
        inventor = Inventor(self._a, signature, settings.seed)
        try:
            with Session(named, self._runtime) as session:
                search = Search(named, inventor, session, settings)
                search.run()
        except Failure as failure:
            return f"onnxruntime cannot load {self._names[0]}: {failure}"
        self.trials = search.trials
        self._expected = {t.label: v for t, v in zip(search.trials, search.outputs, strict=True)}
        if self.trials:
            return ""
        if settings.inputs:
            return f"{self._names[0]} fails on the given inputs: {search.failure}"
        advice = "ran on no invented inputs, so pass inputs= or dims="
        return f"{self._names[0]} {advice}: {search.failure}"

    def judge(self, b: Model, kinship: Kinship, trials: Sequence[Trial]) -> Evidence:
        """The verdict on `b`. If they differ, the culprit holds the value that showed it."""
        a, second = self._a, self._names[1]
        if mismatch := _interface_mismatch(a, b):
            return Evidence(DIFFERENT, f"{second} {mismatch}", culprit=Suspect(None, "", ""))
        if self._obstacle:
            return Evidence(UNVERIFIED, self._obstacle)
        expected = self._expected
        if a.draws or b.draws:
            a, b = a.copy(), b.copy()
            seed_alike(a, b, self._settings.seed)
            expected = {}
            with Session(a, self._runtime) as session:
                for trial in trials:
                    with contextlib.suppress(Failure):  # a draw can decide a size
                        expected[trial.label] = session.run(trial.feed)
        errors: dict[tuple[str, str], tuple[Distance, bool]] = {}
        stage = f"onnxruntime cannot load {second}"
        try:
            named = b.copy()
            name_nodes(named)
            with Session(named, self._runtime) as session:
                for trial in (trial for trial in trials if trial.label in expected):
                    stage = f"{second} fails on input set {trial.label}"
                    pairs = zip(expected[trial.label], session.run(trial.feed), strict=True)
                    for name, (want, got) in zip(a.outputs, pairs, strict=True):
                        errors[trial.label, name] = self._distance(want, got, trial)
        except Failure as failure:
            status = UNVERIFIED if failure.unsupported else DIFFERENT
            suspect = Suspect(None, failure.node, failure.op)
            return Evidence(status, f"{stage}: {failure}", (), (), tuple(trials), suspect)
        verdict = _Verdict(a, tuple(trials), errors)
        if self._settings.has_tolerance:
            return verdict.by_tolerance(any(map(sample, expected.values())))
        try:
            inspection = Inspection(a, b, kinship, self._runtime).run(trials)
        except Failure as failure:
            return verdict.by_outputs_alone(failure)
        return verdict.by_regions(inspection)

    def _distance(self, want: Any, got: Any, trial: Trial) -> tuple[Distance, bool]:
        """The error, and whether the user's tolerance covers it."""
        rtol, atol = self._settings.rtol, self._settings.atol
        error = distance(want, got, extreme=trial.extreme)
        if not self._settings.has_tolerance:
            near = _NEAR_IN_HALF if self._a.has_float16 else ROUGH if trial.extreme else _NEAR
            return error, error.relative <= near
        return error, distance(want, got, extreme=trial.extreme, rtol=rtol, atol=atol).relative <= 1


def _interface_mismatch(a: Model, b: Model) -> str:
    for what, first, second in (("input", a.inputs, b.inputs), ("output", a.outputs, b.outputs)):
        for name in first:
            if name not in second:
                return f"lacks the {what} {name!r}"
        for name in second:
            if name not in first:
                return f"has an extra {what} {name!r}"
    for name in a.defaults.keys() - b.defaults.keys():
        return f"has no default for the input {name!r}"
    for name in (*a.inputs, *a.outputs):
        if a.dtype(name) and b.dtype(name) and a.dtype(name) != b.dtype(name):
            return f"has another element type for {name!r}"
    return "has its outputs in another order" if a.outputs != b.outputs else ""


class _Verdict:
    def __init__(
        self,
        a: Model,
        trials: tuple[Trial, ...],
        errors: dict[tuple[str, str], tuple[Distance, bool]],
    ) -> None:
        self._a, self._trials = a, trials
        self._errors = {key: error for key, (error, _) in errors.items()}
        self._rows = [
            Row(*key, _status(error, near), error.absolute, error.relative, error.note)
            for key, (error, near) in errors.items()
        ]
        self._regions: list[Row] = []
        self._scope = f"{counted(len(a.outputs), 'output')} on {counted(len(trials), 'input set')}"

    def _say(self, status: str, summary: str, culprit: Suspect | None = None) -> Evidence:
        return Evidence(status, summary, (*self._rows,), (*self._regions,), self._trials, culprit)

    def _differs(self, row: Row, why: str = "") -> Evidence:
        nodes = (node for node in walk(self._a.proto.graph) if row.value in node.output)
        node = next(nodes, None)
        where = (node.name or row.value, node.op_type) if node else ("", "")
        what = "output" if row.value in self._a.outputs else "value"
        on = f"input set {row.inputs}" if row.inputs[0].isdigit() else row.inputs
        detail = row.note or why
        if row.inputs == ZEROED:
            on, detail = "zeros in place of what it normalizes", "an epsilon is gone or changed"
        summary = f"the {what} {row.value!r} differs on {on}" + (f" ({detail})" if detail else "")
        return self._say(DIFFERENT, summary, Suspect(row.value, *where))

    def _first(self, *statuses: str) -> Row | None:
        return next((row for row in self._rows if row.status in statuses), None)

    def by_tolerance(self, has_numbers: bool) -> Evidence:
        if row := self._first(DIFFERENT):
            return self._differs(row)
        if not has_numbers:
            return self._say(UNVERIFIED, "every output is empty or not finite; pass better inputs=")
        if self._first(CLOSE):
            return self._say(CLOSE, f"{self._scope}, within the given tolerance")
        return self._say(IDENTICAL, f"{self._scope}, bit for bit")

    def by_outputs_alone(self, failure: Failure) -> Evidence:
        if row := self._first(DIFFERENT):
            return self._differs(row)
        why = f"the outputs agree, but the rewritten regions cannot be run: {failure}"
        return self._say(UNVERIFIED, why)

    def by_regions(self, inspection: Inspection) -> Evidence:
        nodes = walk(self._a.proto.graph)
        order = {name: at for at, node in enumerate(nodes) for name in node.output}
        findings = sorted(inspection.findings.values(), key=lambda f: order.get(f.region.name, -1))
        self._regions = [finding.row() for finding in findings]
        self._regions += filter(None, [inspection.edited])
        for finding in findings:
            if not finding.worst.passed:
                slight = not finding.worst.allowed and finding.worst.error.relative < _NEAR
                return self._differs(finding.row(), "exact rules must keep every bit" * slight)
        if inspection.edited:
            return self._differs(inspection.edited)
        # An output may be off only on inputs where some region rounded differently.
        rounded = {c.label for finding in findings for c in finding.checks if not c.error.identical}
        for at, row in enumerate(self._rows):
            explained = row.inputs in rounded or self._a.has_float16
            if row.status == CLOSE and not explained and inspection.kinship.rounded == set():
                return self._differs(row, "exact rules must keep every bit")
            if row.status == DIFFERENT:
                if not explained or self._errors[row.inputs, row.value].broke:
                    return self._differs(row)
                self._rows[at] = row._replace(status=AMPLIFIED)
        for finding in findings:
            if why := self._no_evidence(finding):
                name = finding.region.name
                return self._say(UNVERIFIED, f"{name!r} {why} on all inputs; pass better inputs=")
        if findings and not any(finding.filled for finding in findings):
            return self._say(UNVERIFIED, "every value is empty; pass better inputs= or dims=")
        regions = counted(len(findings), "rewritten region")
        if self._first(AMPLIFIED):
            on = counted(len(self._trials), "input set")
            why = "which the model amplifies on the way to its outputs"
            return self._say(CLOSE, f"{regions} on {on}, up to rounding, {why}")
        scope = self._scope + (f", and {regions}" if findings else "")
        if self._first(CLOSE) or rounded:
            return self._say(CLOSE, f"{scope}, up to rounding")
        return self._say(IDENTICAL, f"{scope}, bit for bit")

    def _no_evidence(self, finding: Finding) -> str:
        """Why agreement on this region shows nothing, if so."""
        name, a = finding.region.name, self._a
        if finding.too_noisy:
            return "is too sensitive to rounding"
        if name not in a.outputs or name not in a.varying or a.dtype(name) not in FLOATS:
            return ""
        selects = any(node.op_type in _SELECTING for node in a.all_nodes())
        if not finding.seen and (finding.filled or selects):
            return "is not finite" if finding.filled else "is empty"
        saturated = len(finding.seen) == 1 and not finding.region.ops.isdisjoint(_SATURATING)
        return "is saturated" if saturated and len(self._trials) > 1 else ""


def _status(error: Distance, near: bool) -> str:
    return IDENTICAL if error.identical else CLOSE if near else DIFFERENT
