"""Look inside two models: check every rewritten region, along every branch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from nbpasses.compare.verify import pairing
from nbpasses.compare.verify.branches import shared_paths
from nbpasses.compare.verify.evidence import Row, Trial
from nbpasses.compare.verify.local import ZEROED, Check, Finding, check_regions
from nbpasses.compare.verify.model import FLOATS, Model
from nbpasses.compare.verify.regions import Alignment, Region
from nbpasses.compare.verify.runtime import Failure, Runtime

_GROSS = 1e-2  # values that were never meant to be equal differ by more
# How far downstream a gross difference may vanish on each further look. None finds out by a run.
_STEPS = (None, 0, 8)


@dataclasses.dataclass(frozen=True)
class Kinship:
    """What is known of how the second model came from the first."""

    certain: bool = False  # values of the same name are equal, unless something is wrong
    rounded: set[str] | None = None  # all that may differ by rounding; None if anything may


@dataclasses.dataclass
class Inspection:
    """The findings on all regions of two models."""

    a: Model
    b: Model
    kinship: Kinship
    runtime: Runtime
    findings: dict[str, Finding] = dataclasses.field(default_factory=dict)
    edited: Row | None = None

    def run(self, trials: Sequence[Trial]) -> Inspection:
        """Fill `findings`. Raises Failure if the models cannot be taken apart."""
        a, b = self.a, self.b
        match = pairing.by_name if self.kinship.certain else pairing.by_structure
        whole = Alignment(a, b, match(a, b))
        if not any("If" in region.ops for region in whole.regions(set())):
            self._look(whole, list(trials))
            return self
        conditions = {name: name for name in (*b.inputs, *pairing.by_name(a, b))} | whole.pairs
        for x, y, members, forced in shared_paths(a, b, trials, self.runtime, conditions):
            try:
                self._look(Alignment(x, y, match(x, y)), members)
            except Failure:
                if not forced:
                    raise
        return self

    def _look(self, whole: Alignment, trials: list[Trial]) -> None:
        alignment = whole
        try:
            findings = self._check(alignment, trials, set())
        except Failure:  # a region was fed a value that only seemed to be its own
            try:
                unequal = pairing.unequal(whole, whole.shared, trials[0], self.runtime)
                alignment = self._without(whole, unequal)
                findings = self._check(alignment, trials, set())
            except Failure:
                alignment = Alignment(whole.a, whole.b, {})
                findings = self._check(alignment, trials, set())
        if not self.kinship.certain:
            findings = self._look_again(alignment, findings, trials)
        for finding in findings:
            known = self.findings.setdefault(finding.region.name, Finding(finding.region))
            known.checks += finding.checks
            known.seen |= finding.seen
            known.filled |= finding.filled
        if all(finding.worst.passed for finding in findings):
            self.edited = self.edited or pairing.edited_weight(alignment)

    def _without(self, alignment: Alignment, twins: set[str]) -> Alignment:
        pairs = {twin: name for twin, name in alignment.pairs.items() if twin not in twins}
        return Alignment(alignment.a, alignment.b, pairs)

    def _check(self, alignment: Alignment, trials: list[Trial], marks: set[str]) -> list[Finding]:
        rounded = self.kinship.rounded

        def is_exact(region: Region) -> bool:
            # onnxruntime computes float16 in float32, and rounds only where it has to.
            return rounded is not None and not region.marked and not region.half

        regions = alignment.regions(rounded or marks)
        return check_regions(alignment, regions, trials, self.runtime, is_exact)

    def _look_again(
        self, alignment: Alignment, findings: list[Finding], trials: list[Trial]
    ) -> list[Finding]:
        """The findings with wider regions, as far as gross differences vanish within them.

        A scale or a transpose that moved leaves different values behind it, and no fault.
        """
        b, best, marks = alignment.b, findings, set[str]()
        failed = _failed(findings)
        for steps in _STEPS:
            gross = {
                twin
                for twin, check in failed.items()
                if check.error.relative > _GROSS and check.label != ZEROED
            }.difference(b.outputs)
            if not gross:
                break
            try:
                if steps is None:
                    near = pairing.beyond(b, set(failed), set(), _STEPS[-1] or 0)
                    dropped = pairing.unequal(alignment, near, trials[0], self.runtime)
                else:  # behind a fault or an amplifier, nothing agrees by itself
                    dropped = pairing.beyond(b, gross, set(failed), steps)
                    marks = marks | dropped
                if not dropped:
                    continue
                alignment = self._without(alignment, dropped)
                findings = self._check(alignment, trials, marks)
            except Failure:
                break
            if _failed(findings):
                failed, best = _failed(findings), findings if steps is None else best
            elif all(_is_telling(f, alignment.a) for f in findings if f.region.marked):
                return findings
        return best


def _failed(findings: list[Finding]) -> dict[str, Check]:
    return {f.region.twin: f.worst for f in findings if not f.worst.passed}


def _is_telling(finding: Finding, model: Model) -> bool:
    """A noisy or saturated value would agree whatever came before it."""
    name = finding.region.name
    varied = len(finding.seen) > (2 if model.dtype(name) in FLOATS else 1)
    checks = (check for check in finding.checks if check.noise < _GROSS / 10)
    return (varied or name not in model.varying) and any(c.label != ZEROED for c in checks)
