"""Run each rewritten region of both models on the original's own intermediate values.

Errors cannot build up or fade from one region to the next, so rounding stays small in a model that
amplifies it, and a fault shows in a model whose outputs hide it.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbpasses.compare.verify.distance import Distance, arrays, distance, sample
from nbpasses.compare.verify.evidence import CLOSE, DIFFERENT, IDENTICAL, Feed, Row, Trial
from nbpasses.compare.verify.model import Model
from nbpasses.compare.verify.regions import Alignment, Region
from nbpasses.compare.verify.runtime import Failure, Runtime, Session

# The relative error that rounding alone explains, by the size of an element in bytes.
ROUNDING = {2: 8e-3, 4: 1e-5, 8: 1e-7}
ROUGH = 2e-2  # on extreme inputs, where the original loses digits to underflow
_NUDGE = 4  # how far the inputs of a region are moved to measure its noise, in units of last place
_NOISE_FACTOR = 4
_TRIES = 16
_TOO_NOISY = 0.05
_RECORDED_BYTES = 2**30
_NORMALIZING = frozenset(
    {
        *("Div", "Log", "Pow", "Reciprocal", "Sqrt"),
        *("GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"),
    }
)
_CLAMPS = frozenset({"Clip", "Max", "Min", "Where"})
_ORDERING = frozenset({"Clip", "Max", "Min", "Relu"})
ZEROED = "zeros inside the model"


@dataclasses.dataclass
class Check:
    """One region on one trial."""

    label: str
    error: Distance
    allowed: float | None  # None asks for equal bits
    noise: float = 0.0

    @property
    def passed(self) -> bool:
        if self.error.identical or self.allowed is None:
            return self.error.identical
        limit = self.allowed + _NOISE_FACTOR * self.noise
        return self.error.relative <= limit and self.error.relative < math.inf


@dataclasses.dataclass
class Finding:
    """One region on all trials."""

    region: Region
    checks: list[Check] = dataclasses.field(default_factory=list)
    seen: set[Any] = dataclasses.field(default_factory=set)  # some of the original's elements
    filled: bool = False  # it had elements, finite or not

    @property
    def worst(self) -> Check:
        failed = [check for check in self.checks if not check.passed]
        if failed:
            return failed[0]
        return max(self.checks, key=lambda c: (not c.error.identical, c.error.relative))

    @property
    def too_noisy(self) -> bool:
        checks = [check for check in self.checks if check.label != ZEROED]
        return all(check.noise > _TOO_NOISY for check in checks)

    def row(self) -> Row:
        check = self.worst
        error = check.error
        status = IDENTICAL if error.identical else CLOSE if check.passed else DIFFERENT
        name, label = self.region.name, check.label
        return Row(label, name, status, error.absolute, error.relative, error.note)


def record(
    model: Model, names: Sequence[str], trials: Sequence[Trial], runtime: Runtime
) -> list[Trial]:
    """The first trials, as many as fit in memory, with these values added to each feed."""
    if not names:
        return list(trials)
    recorded, size = [], 0
    for trial, values in _run(model.cut(names, set()), trials, runtime):
        recorded.append(trial._replace(feed=trial.feed | dict(zip(names, values, strict=True))))
        size += sum(array.nbytes for array in arrays(values))
        if size > _RECORDED_BYTES:
            break
    return recorded


def check_regions(
    alignment: Alignment,
    regions: Sequence[Region],
    trials: Sequence[Trial],
    runtime: Runtime,
    is_exact: Callable[[Region], bool],
) -> list[Finding]:
    """Compare the regions. Raises Failure if they cannot be run apart from the rest."""
    if not regions:
        return []
    a, b, shared = alignment.a, alignment.b, alignment.shared
    first = a.cut(list(dict.fromkeys(region.name for region in regions)), set(shared.values()))
    second = b.cut([region.twin for region in regions], set(shared))
    needed = {*first.inputs, *(shared.get(name, name) for name in second.inputs)}
    zeroed = set() if runtime.settings.inputs else _zeroable(a, regions)
    findings = [Finding(region) for region in regions]
    while trials:
        batch = record(a, sorted(needed & a.producers.keys()), trials, runtime)
        trials = trials[len(batch) :]
        if zeroed:
            zeros = {name: np.zeros_like(batch[0].feed[name]) for name in zeroed}
            batch.append(Trial(ZEROED, batch[0].feed | zeros, extreme=True))
        names = dict.fromkeys(region.name for region in regions)
        done = [(t, dict(zip(names, v, strict=True))) for t, v in _run(first, batch, runtime)]
        expected = {trial.label: values for trial, values in done}
        renamed = [
            t._replace(feed=t.feed | {y: t.feed[x] for y, x in shared.items() if x in t.feed})
            for t, _ in done
        ]
        for trial, results in _run(second, renamed, runtime):
            for finding, actual in zip(findings, results, strict=True):
                region, value = finding.region, expected[trial.label][finding.region.name]
                if trial.label != ZEROED:
                    finding.seen |= sample(value)
                elif not (_normalizes(region) and zeroed.issuperset(region.sources or ())):
                    continue
                finding.filled |= any(array.size for array in arrays(value))
                check = _check(region, trial, value, actual, is_exact(region))
                inner = region.name not in a.outputs
                # An empty value may have any shape on the way, as after a Loop that never ran.
                if inner and not any(array.size for array in arrays([value, actual])):
                    check.error = Distance(True)
                if check.error.broke and trial.label != ZEROED and _overflowed(trial):
                    continue  # the second model was fed an infinity that it would not have made
                finding.checks.append(check)
        _measure_noise(first, findings, done, runtime)
        zeroed = set()
    return findings


def _run(
    model: Model, trials: Sequence[Trial], runtime: Runtime
) -> Iterator[tuple[Trial, list[Any]]]:
    with Session(model, runtime) as session:
        for trial in trials:
            try:
                yield trial, session.run(trial.feed)
            except Failure:
                if trial.label != ZEROED:
                    raise


def _check(region: Region, trial: Trial, expected: Any, actual: Any, exact: bool) -> Check:
    error = distance(expected, actual, extreme=trial.extreme)
    if exact:  # ONNX does not say which of 0.0 and -0.0 is the larger
        return Check(trial.label, error, None if region.ops.isdisjoint(_ORDERING) else 0.0)
    return Check(trial.label, error, max(_rounding(region, expected), trial.extreme * ROUGH))


def _overflowed(trial: Trial) -> bool:
    values = (x for x in arrays([*trial.feed.values()]) if x.dtype.kind == "f")
    return trial.extreme and not all(np.isfinite(x).all() for x in values)


def _rounding(region: Region, value: Any) -> float:
    sizes = [array.itemsize for array in arrays(value) if array.dtype.kind == "f"]
    allowed = ROUNDING[2 if region.half else min(sizes, default=4)]
    # A folded table of sines is as far off as the last place of its largest angle.
    folded_waves = len(region.ops) > 2 and not region.ops.isdisjoint({"Sin", "Cos"})
    grown = allowed * min(max(region.depth / 10, 1), 100 if allowed < 1e-3 else 5)
    return max(grown, 1e-3) if folded_waves else grown


def _normalizes(region: Region) -> bool:
    return bool(region.sources) and not region.ops.isdisjoint(_NORMALIZING)


def _zeroable(model: Model, regions: Sequence[Region]) -> set[str]:
    """What the regions that normalize read. An epsilon matters only where that is zero."""
    sources = {name for region in filter(_normalizes, regions) for name in region.sources or ()}
    return {
        name
        for name in sources & model.producers.keys()
        if model.nodes[model.producers[name]].op_type not in _CLAMPS
    }


def _measure_noise(
    model: Model,
    findings: list[Finding],
    done: list[tuple[Trial, dict[str, Any]]],
    runtime: Runtime,
) -> None:
    """Where a check failed, see how far the original moves when its inputs are barely changed."""
    doubts = collections.defaultdict(list)
    for finding in findings:
        for check in finding.checks:
            if not check.passed and check.allowed and check.error.relative < math.inf:
                doubts[check.label].append((finding.region.name, check))
    if not any(trial.label in doubts for trial, _ in done):
        return
    rng = np.random.default_rng(runtime.settings.seed)
    settled: set[str] = set()  # one failure is enough
    with Session(model, runtime) as session:
        for trial, values in done:
            here = [(name, check) for name, check in doubts[trial.label] if name not in settled]
            # Random nodes repeat their draws only if the runs come in the same order as before.
            for tries in range(1 if model.draws else _TRIES):
                if not model.draws and not any(_is_open(c, values[x], tries) for x, c in here):
                    break
                with contextlib.suppress(Failure):
                    moved = dict(zip(values, session.run(_nudged(trial.feed, rng)), strict=True))
                    for name, check in here:
                        noise = distance(values[name], moved[name], extreme=True)
                        check.noise = max(check.noise, 0 if noise.note else noise.relative)
            settled.update(name for name, check in here if not check.passed)


def _is_open(check: Check, value: Any, tries: int) -> bool:
    """Whether more noise could show. In a small tensor, a try can be quiet by chance."""
    small = sum(array.size for array in arrays(value)) < 1000
    within_reach = check.error.relative < 100 * (check.noise + (check.allowed or 0))
    return not check.passed and tries < (
        (_TRIES if within_reach else 4) if small else 1 + within_reach
    )


def _nudged(feed: Feed, rng: np.random.Generator) -> Feed:
    def nudge(value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
            return value
        steps = rng.integers(-_NUDGE, _NUDGE + 1, value.shape, np.int8).astype(value.dtype)
        with np.errstate(all="ignore"):
            moved = value * (1 + steps * np.finfo(value.dtype).eps)
            # Counts, masks and scales are exact, and may decide a size.
            return np.where(value * 16 == np.rint(value * 16), value, moved).astype(value.dtype)

    return {name: nudge(value) for name, value in feed.items()}
