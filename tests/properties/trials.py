"""Examine the graph of one seed: with the defaults, and in other ways."""

import hashlib
import random
import traceback
from collections import Counter
from typing import NamedTuple

from support.judge import ops

from properties.claims import check_facts
from properties.generate import generate
from properties.promises import Fault, Original, Trial, check, expect, names_in, optimize
from properties.splicing import opset_of

FACTS, AGAIN = "facts", "again"  # the trials that are not a way to optimize


class Outcome(NamedTuple):
    seed: int
    feeds: int = 0  # on which the original ran
    nodes: int = 0
    trials: int = 0
    fired: tuple = ()
    digest: str = ""  # of the result and the record
    fault: str = ""
    detail: str = ""
    trial: object = None


def _some(rng, items):
    items = list(dict.fromkeys(items))
    return rng.sample(items, min(len(items), rng.choice([1, 1, 2, 3, len(items) // 2 + 1])))


def variations(rng, original, run, result):
    model, rules = original.model, [change.rule for change in run.changes]
    # Of namesakes in two bodies that become one scope, one must take another name.
    unique = [name for name, count in Counter(names_in(model)).items() if count == 1]
    feed = rng.choice(original.runs)[0]
    opt_ins = [
        {"opset": rng.randint(opset_of(model), 24)},
        {"input_shapes": {name: list(feed[name].shape) for name in _some(rng, feed)}},
        {"outputs": _some(rng, [output.name for output in model.graph.output])},
        {"freeze_initializers": True},
        *[{"inline_functions": True}] * 4 * bool(model.functions),
    ]
    restraints = [
        {"exact": True},
        {"avoid_ops": sorted({*ops(result)} - {*ops(model)})},
        {"max_constant_bytes": rng.choice([0, 8, 64])},
        {"keep_boundaries": True},
    ]
    return [
        FACTS,
        Trial({}, tuple(_some(rng, [change.id for change in run.changes]))),
        Trial({"protect": _some(rng, unique)}),
        Trial({"only": _some(rng, rules)} if rng.random() < 0.6 else {"skip": _some(rng, rules)}),
        Trial(rng.choice(opt_ins)),
        rng.choice([AGAIN, Trial({"exact": True}), Trial(rng.choice(restraints))]),
    ]


def digest(run, result):
    record = [(change.id, change.why) for change in run.changes], run.kept
    return hashlib.sha256(result.SerializeToString() + repr(record).encode()).hexdigest()


def attempt(original, trial):
    """The rules that fire in one trial. Raises a Fault."""
    if trial == FACTS:
        check_facts(original)
    elif trial == AGAIN:
        digests = {digest(*optimize(original.model, Trial({}))) for _ in range(2)}
        expect(len(digests) == 1, "not deterministic")
    else:
        try:
            return [change.rule for change in check(original, trial)[0].changes]
        except Fault as fault:
            # No opset from 11 on can say this node, so to refuse the upgrade is right.
            if "no longer allowed on a scalar" not in str(fault.__cause__):
                raise
    return []


def examine(seed, thorough=False):
    """Try the defaults, and on every other graph one variation; or all of them if `thorough`."""
    case = generate(seed)
    original = case and Original(case.model, case.feeds)
    if not original or not original.runs:
        return Outcome(seed)
    outcome = Outcome(seed, len(original.runs), len(ops(case.model)))
    rng, trial = random.Random(f"trials {seed}"), Trial({})
    try:
        run, result = check(original, trial)
        fired = [change.rule for change in run.changes]
        trials = variations(rng, original, run, result)
        trials = trials if thorough else rng.sample(trials, rng.randrange(2))
        for trial in trials:
            fired += attempt(original, trial)
    except Fault as fault:
        detail = fault.detail
        if fault.__cause__ is not None:
            detail = "".join(traceback.format_exception(fault.__cause__, limit=-4))
        return outcome._replace(fault=fault.kind, detail=detail, trial=trial)
    return outcome._replace(trials=1 + len(trials), fired=(*{*fired},), digest=digest(run, result))
