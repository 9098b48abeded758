"""What a verification found, as plain data."""

from typing import Any, NamedTuple

from nbpasses.engine.record import Change

IDENTICAL = "identical"
CLOSE = "close"
DIFFERENT = "different"
UNVERIFIED = "unverified"
AMPLIFIED = "amplified"  # of a row alone: far apart, though no region differs beyond rounding

Feed = dict[str, Any]


class Trial(NamedTuple):
    """One set of inputs on which the original runs."""

    label: str
    feed: Feed
    extreme: bool = False  # so far from usual data that the original may overflow


class Row(NamedTuple):
    """One value on one set of inputs."""

    inputs: str
    value: str
    status: str
    max_abs: float
    max_rel: float
    note: str = ""


class Suspect(NamedTuple):
    """Where two models part: the first value that differs and, in a run, the change to blame."""

    value: str | None
    node: str
    op: str
    change: Change | None = None


class Evidence(NamedTuple):
    """The verdict on two models, and all that it rests on."""

    status: str
    summary: str  # one line, the same on every run
    rows: tuple[Row, ...] = ()  # each output on each set of inputs
    regions: tuple[Row, ...] = ()  # each rewritten region, at its worst
    trials: tuple[Trial, ...] = ()
    culprit: Suspect | None = None
