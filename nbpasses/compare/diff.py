"""What differs between two models, as plain data."""

from collections.abc import Sequence
from typing import NamedTuple

from nbpasses.engine.record import Change, Patch
from nbpasses.io import Snapshot


class Difference(NamedTuple):
    """One thing that differs. Its text comes from the models, and is not escaped."""

    kind: str  # "removed", "added", "changed" or "rewired"
    what: str  # "node", "attribute", "weight", "input", "output", "opset", "function", ...
    scope: str  # "main", "main/<node>.then_branch", "<domain>::<function>", ...
    name: str  # of the node, weight, input, ...: in the first model, unless it was added
    op: str  # empty for what is not a node or part of one
    before: str
    after: str
    detail: str
    patch: int | None = None  # an index into `Comparison.patches`


class Comparison(NamedTuple):
    """Every difference between two models."""

    names: tuple[str, str]
    differences: tuple[Difference, ...]
    op_counts: dict[str, tuple[int, int]]  # before and after, Constant nodes not counted
    patches: Sequence[Patch]  # built when asked for; neighbouring differences share one


def compare(a: Snapshot, b: Snapshot) -> Comparison:
    """The differences between two models, whatever their internal names and node order."""
    raise NotImplementedError


def of_change(change: Change) -> Comparison:
    """The differences that one change made."""
    raise NotImplementedError
