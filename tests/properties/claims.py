"""Hold the facts, on which every rule rests, to what onnxruntime computes for each value."""

import numpy as np

from nbpasses import io
from nbpasses.facts import Facts, dims
from properties import quirks, runtime
from properties.elements import FED, numpy_type
from properties.promises import expect


def check_facts(original):
    """Gives the number of values that were compared."""
    model = io.load(original.model).to_ir()
    facts = Facts(model)
    values = [*model.graph.inputs, *(v for node in model.graph for v in node.outputs if v.name)]
    for value in values:  # a later node can teach something about an earlier value
        facts.of(value)
    known = {value.name: facts.of(value) for value in values}
    known = {name: fact for name, fact in known.items() if fact.dtype in FED}
    feeds = [
        feed for feed, _ in original.runs if not quirks.breaks_the_standard(original.model, feed)
    ]
    compared = 0
    for _, arrays in runtime.outputs_by_feed(
        runtime.with_all_outputs(original.model, known), feeds
    ):
        claims = []
        for name, fact in known.items():
            array = arrays[name]
            expect(array.dtype == numpy_type(fact.dtype), "false type", name)
            if fact.shape is not None:
                expect(len(fact.shape) == array.ndim, "false rank", (name, fact.shape, array.shape))
                claims += ((name, *pair) for pair in zip(fact.shape, array.shape, strict=True))
            if fact.content is not None:
                expect(fact.content.shape == array.shape, "false content", name)
                items = array.astype(np.int64).ravel().tolist()
                claims += ((name, *pair) for pair in zip(fact.content.flat, items, strict=True))
        _check_sizes(claims)
        compared += len(known)
    return compared


def _check_sizes(claims):
    """One number for each unknown must make every claim true."""
    seen = {}
    for name, claimed, actual in claims:
        low, high = dims.bounds(claimed)
        holds = low <= actual <= high and seen.setdefault(claimed, actual) == actual
        expect(holds, "false size", f"{name} has {actual} for {claimed}, in [{low}, {high}]")

    def value_of(atom):
        if atom.function is None:
            return seen[dims.of_atom(atom)]
        return atom.function(*(dims.substitute(arg, value_of) for arg in atom.args))

    for name, claimed, actual in claims:
        try:
            worked_out = dims.substitute(claimed, value_of)
        except KeyError:  # no value shows that unknown by itself
            continue
        expect(worked_out == actual, "false size", f"{name} has {actual}, not {worked_out}")
