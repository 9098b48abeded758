"""What the record of a run says about its values, and the search for the change that broke it."""

import bisect
import functools
from collections.abc import Callable, Sequence

from nbpasses.engine.record import EXACT, Change


def _written(change: Change) -> set[str]:
    """The values that a change made, replaced, or gave other inputs."""
    patch = change.patch
    nodes = (*patch.removed, *patch.added, *(node for pair in patch.changed for node in pair))
    constants = (*patch.removed_constants, *patch.added_constants)
    values = (*(v for node in nodes for v in node.outputs), *(r.old for r in patch.rewired))
    return {value.name for value in (*values, *constants)}


def rounded_values(changes: Sequence[Change]) -> set[str] | None:
    """The values that rules may have rounded differently, or None if that could be any."""
    rounded: set[str] = set()
    for change in changes:
        written = _written(change)
        if change.safety != EXACT and (not written or "::" in change.scope):
            return None  # a step on the whole model, or in a function that any call may reach
        # What reads a rounded value may take it in, or take over its name.
        read = {value.name for node in change.patch.removed for value in node.inputs if value}
        heirs = {rewire.new.name for rewire in change.patch.rewired}
        if change.safety != EXACT or not rounded.isdisjoint(written | read | heirs):
            rounded |= written | heirs
    return rounded


def first_bad(changes: Sequence[Change], place: str, is_bad: Callable[[int], bool]) -> int:
    """The least k for which the first k changes are bad, given that all of them are."""
    is_bad = functools.cache(is_bad)
    low, high = 0, len(changes)

    def narrow(candidates: Sequence[int]) -> None:
        nonlocal low, high
        inside = [k for k in candidates if low <= k < high]
        at = bisect.bisect_left(inside, True, key=is_bad)
        low = inside[at - 1] + 1 if at else low
        high = inside[at] if at < len(inside) else high

    # The changes at the place that shows the fault, and those to the whole model, are the likely
    # ones. Trying them first saves most of the runs.
    near = [at for at, change in enumerate(changes) if change.models or place in _near(change)]
    narrow(sorted({k for at in near for k in (at, at + 1)}))
    narrow(range(len(changes)))
    return high


def _near(change: Change) -> set[str]:
    """The names of the nodes and values in and right after a change."""
    patch = change.patch
    readers = (*patch.context, *(node for rewire in patch.rewired for node in rewire.readers))
    nodes = (*readers, *patch.added, *(after for _, after in patch.changed))
    return _written(change).union(*({n.name, *(v.name for v in n.outputs)} for n in nodes))
