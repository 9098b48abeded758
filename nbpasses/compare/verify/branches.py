"""Replace each If with the branch that a trial takes, so that values inside it can be compared."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx

from nbpasses.compare.verify.evidence import Trial
from nbpasses.compare.verify.local import record
from nbpasses.compare.verify.model import Model, graphs
from nbpasses.compare.verify.runtime import Failure, Runtime

_MOST_FORCED = 8


class Path(NamedTuple):
    """A model without Ifs, and the trials on which it stands for the whole."""

    model: Model
    trials: list[Trial]
    taken: frozenset[tuple[str, bool]]  # each condition on the way, and its value


def paths(
    model: Model,
    trials: Sequence[Trial],
    runtime: Runtime,
    forced: Mapping[str, bool],
    taken: frozenset[tuple[str, bool]] = frozenset(),
) -> Iterator[Path]:
    """Group the trials by the way that they take. A `forced` condition has the given value."""
    names = sorted({node.input[0] for node in model.nodes if node.op_type == "If"})
    if not names:
        yield Path(model, list(trials), taken)
        return
    groups = collections.defaultdict(list)
    for trial, probed in zip(trials, record(model, names, trials, runtime), strict=True):
        groups[tuple(forced.get(name, bool(probed.feed[name])) for name in names)].append(trial)
    for values, members in groups.items():
        chosen = dict(zip(names, values, strict=True))
        yield from paths(
            _splice(model, chosen), members, runtime, forced, taken | {*chosen.items()}
        )


def shared_paths(
    a: Model, b: Model, trials: Sequence[Trial], runtime: Runtime, pairs: Mapping[str, str]
) -> Iterator[tuple[Model, Model, list[Trial], bool]]:
    """Both models along each way that a trial takes, and along those that data could take.

    The last item tells the second kind, on which the original may well fail.
    """

    def both(trials: Sequence[Trial], forced: dict[str, bool]) -> list[tuple[Path, Path]]:
        twins = {twin: forced[name] for twin, name in pairs.items() if name in forced}
        return [
            (first, second)
            for first in paths(a, trials, runtime, forced)
            for second in paths(b, first.trials, runtime, twins)
        ]

    found = both(trials, {})
    yield from ((first.model, second.model, second.trials, False) for first, second in found)
    seen = {step for first, _ in found for step in first.taken}
    missed = {
        (name, not value): second.trials[0]
        for first, second in reversed(found)
        for name, value in sorted(first.taken)
        if (name, not value) not in seen
        and name in first.model.varying
        and any(pairs.get(twin) == name for twin, _ in second.taken)
    }
    most = 0 if runtime.settings.inputs else _MOST_FORCED
    for (name, value), trial in list(missed.items())[:most]:
        label = f"{trial.label}, with {name} forced to be {str(value).lower()}"
        with contextlib.suppress(Failure):
            for first, second in both([trial._replace(label=label)], {name: value}):
                yield first.model, second.model, second.trials, True


def _splice(model: Model, chosen: Mapping[str, bool]) -> Model:
    result = model.copy()
    graph = result.proto.graph
    uses = collections.Counter(_defined(graph))
    nodes = []
    for at, node in enumerate(graph.node):
        if node.op_type != "If":
            nodes.append(node)
            continue
        wanted = "then_branch" if chosen[node.input[0]] else "else_branch"
        branch = next(attribute.g for attribute in node.attribute if attribute.name == wanted)
        # Only within its branch does a name have to be unique.
        _rename(branch, {x: f"{x}/{node.output[0]}/{at}" for x in _defined(branch) if uses[x] > 1})
        nodes += branch.node
        for inner, outer in zip(branch.output, node.output, strict=True):
            nodes.append(onnx.helper.make_node("Identity", [inner.name], [outer]))
        graph.initializer.extend(branch.initializer)
        graph.sparse_initializer.extend(branch.sparse_initializer)
        graph.value_info.extend(branch.value_info)
    spliced = onnx.GraphProto(node=nodes)
    for node in spliced.node:
        node.name = next(filter(None, node.output), "")
    del graph.node[:]
    graph.node.extend(spliced.node)
    return result


def _defined(graph: onnx.GraphProto) -> Iterator[str]:
    for inner in graphs(graph):
        yield from {value.name for value in (*inner.input, *inner.initializer)}
        yield from (name for node in inner.node for name in node.output if name)


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for inner in graphs(graph) if names else ():
        for value in (*inner.input, *inner.output, *inner.initializer, *inner.value_info):
            value.name = names.get(value.name, value.name)
        for node in inner.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
