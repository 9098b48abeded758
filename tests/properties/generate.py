"""One graph and its feeds for each seed."""

import contextlib
import random
from typing import NamedTuple

import onnx

from properties import elements
from properties.builder import Draft
from properties.elements import F16, F32, F64, I32, I64
from properties.motifs import grow, scopes
from properties.mutation import mutate
from properties.sizes import Unfit
from properties.splicing import INVALID, examples, opset_of, splice
from properties.walking import copy_of, defined_names, nodes_of, rename, subgraphs

_OPSETS = (*range(7, 25), 11, 13, 13, 17, 17, 18, 18, 20, 21, 23, 23, 23, 24)


class Case(NamedTuple):
    seed: int
    model: onnx.ModelProto
    feeds: list


def generate(seed):
    """Even seeds grow from motifs. Odd ones take each example in turn, at first as written."""
    rng = random.Random(f"plan {seed}")
    opset = rng.choice(_OPSETS)
    dtype = rng.choice([*[F32] * 14, F64, F16, I64, I32, *rng.choices(elements.ALL, k=2)])
    if seed % 2 == 0:
        draft = Draft(seed, opset, dtype)
        grow(draft.main, rng.choice([2, 3, 3, 4, 5, 7]))
    else:
        lap, index = divmod(seed // 2, len(examples()))
        example = examples()[index]
        if lap == 0 or rng.random() < 0.6:
            opset = opset_of(example)
        draft = Draft(seed, opset, dtype if lap else F32, plain=lap == 0)
        _around(draft.main, example)
    if rng.random() < 0.03:
        draft.domains["ai.onnx.ml"] = 1
    with contextlib.suppress(Unfit):
        model = draft.finish()
        if rng.random() < 0.3:
            _reuse_names(model)
        return Case(seed, _mutant(rng, model) if seed % 8 == 0 else model, draft.feeds)
    return None


def _around(b, example):
    def fill(scope, count):
        grow(scope, scope.one(0, 0, 1))
        splice(scope, example)
        grow(scope, scope.one(0, 0, 1, 2))

    with contextlib.suppress(Unfit):
        if b.draft.plain:
            splice(b, example)
        elif b.chance(0.2):
            b.one(scopes.branches, scopes.loop, scopes.scan, scopes.function)(b, fill)
        else:
            fill(b, 1)


def _reuse_names(model):
    """Give the values of sibling bodies the same names, as exporters do."""
    for node in model.graph.node:
        for body in subgraphs(node):
            rename(body, {name: f"t{i}" for i, name in enumerate(defined_names(body))})


def _mutant(rng, model):
    mutant = copy_of(model)
    if nodes_of(mutant):
        mutate(rng, mutant)
    try:
        onnx.checker.check_model(mutant, full_check=True)
    except (*INVALID, ValueError):
        return model
    return mutant
