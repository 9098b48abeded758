"""Which values of two models should be equal. Pairs go from names in `b` to names in `a`."""

import collections
import math
from collections.abc import Iterable, Mapping

import numpy as np
import onnx

from nbpasses.compare.matching import matched_values
from nbpasses.compare.verify.distance import distance, sample
from nbpasses.compare.verify.evidence import DIFFERENT, Row, Trial
from nbpasses.compare.verify.local import ROUNDING, record
from nbpasses.compare.verify.model import Model, walk
from nbpasses.compare.verify.regions import Alignment, same_operation
from nbpasses.compare.verify.runtime import Runtime
from nbpasses.io import load, same_bytes

Pairs = Mapping[str, str]
STORED = "the stored weights"


def by_name(a: Model, b: Model) -> Pairs:
    """In a run, a value that keeps its name keeps its meaning."""
    return {name: name for node in walk(b.proto.graph) for name in node.output if name}


def by_structure(a: Model, b: Model) -> Pairs:
    """The values that stand in the same place. Most are equal, but they need not be."""
    return {twin: name for name, twin in matched_values(load(a.write()), load(b.write()))}


def _inputs(first: onnx.NodeProto, second: onnx.NodeProto, matches: Pairs) -> list[tuple[str, str]]:
    straight = list(zip(first.input, second.input, strict=False))
    crossed = list(zip(first.input, second.input[::-1], strict=False))

    def score(inputs: list[tuple[str, str]]) -> int:
        return sum(matches.get(y) == x for x, y in inputs)

    return max(straight, crossed, key=score) if first.op_type in ("Add", "Mul") else straight


def unequal(alignment: Alignment, twins: Iterable[str], trial: Trial, runtime: Runtime) -> set[str]:
    """Those of these values of `b` that were not meant to equal their pairs.

    With both models left to themselves, they have another shape, or differ far more than a
    value that is computed from them.
    """
    a, b = alignment.a, alignment.b
    shared = ((twin, alignment.shared.get(twin, "")) for twin in twins)
    pairs = {twin: name for twin, name in shared if twin in b.producers and name in a.producers}
    (first,) = record(a, sorted(set(pairs.values())), [trial], runtime)
    (second,) = record(b, sorted(pairs), [trial], runtime)
    found: set[str] = set()
    least: dict[str, float] = {}  # the least error among the values computed from each
    for node, reads in zip(reversed(b.nodes), reversed(b.reads), strict=True):
        after = min(least.get(name, math.inf) for name in node.output)
        for twin in pairs.keys() & node.output:
            want, got = first.feed[pairs[twin]], second.feed[twin]
            error = distance(want, got).relative
            if want.shape != got.shape or error > max(1000 * after, 1e-3):
                found.add(twin)
            elif want.dtype.kind == "f" and twin in b.varying and len(sample(want)) > 2:
                after = min(after, error)
        for name in reads:
            least[name] = min(after, least.get(name, math.inf))
    return found


def beyond(model: Model, starts: set[str], ends: set[str], steps: int) -> set[str]:
    """`starts`, the values a few steps after them, and those on the way from them to `ends`."""
    behind = model.upstream(ends, set())[1]
    distances = dict.fromkeys(starts, 0)
    for node, reads in zip(model.nodes, model.reads, strict=True):
        near = [distances[name] for name in reads if name in distances]
        for name in node.output if near else ():
            distances.setdefault(name, min(near) + 1)
    return {name for name, far in distances.items() if far <= steps or name in behind}


def edited_weight(alignment: Alignment) -> Row | None:
    """A weight that differs in a few elements, between nodes that are otherwise the same.

    No rewrite does that, and no likely input reads one given row of a large table.
    """
    a, b, matches = alignment.a, alignment.b, alignment.pairs
    first_readers, second_readers = _readers(a), _readers(b)
    for second in alignment.changed:
        name = matches.get(second.output[0], "")
        if name not in a.producers:
            continue
        first = a.nodes[a.producers[name]]
        if not same_operation(first, second):
            continue
        if first_readers[name] != second_readers[second.output[0]]:
            continue
        inputs = _inputs(first, second, matches)
        if any(y in b.computed and alignment.shared.get(y) != x for x, y in inputs):
            continue
        for x, y in inputs:
            if x in a.constants and y in b.constants:
                row = _few_differ(a, b, x, y, name)
                if row:
                    return row
    return None


def _readers(model: Model) -> Mapping[str, set[str]]:
    found = collections.defaultdict(set)
    for node, reads in zip(model.nodes, model.reads, strict=True):
        for name in reads if node.op_type != "Shape" else ():
            found[name].add(node.op_type)
    return found


def _few_differ(a: Model, b: Model, weight: str, twin: str, value: str) -> Row | None:
    first, second = a.tensor(a.constants[weight]), b.tensor(b.constants[twin])
    alike = (first.dtype, first.shape) == (second.dtype, second.shape)
    if not alike or first.size < 64 or first.dtype.is_string() or same_bytes(first, second):
        return None
    x, y = first.numpy().ravel(), second.numpy().ravel()
    (at,) = np.nonzero(x != y)
    if len(at) > max(1, int(np.count_nonzero(x)) // 100):
        return None
    old, new = x[at].astype(float), y[at].astype(float)
    error = np.abs(old - new)
    relative = error / np.maximum(np.maximum(abs(old), abs(new)), 1e-30)
    real = relative > (ROUNDING.get(x.itemsize, 0) if x.dtype.kind == "f" else 0)
    if not real.any():
        return None
    place = [int(i) for i in np.unravel_index(at[real][0], first.shape.numpy())]
    note = f"{weight!r} was changed at {place}"
    return Row(
        STORED, value, DIFFERENT, float(error[real].max()), float(relative[real].max()), note
    )
