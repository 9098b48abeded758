"""The algebra of dimensions, held against plain integers."""

import itertools
import operator
import random

import pytest

from nbpasses.facts import dims
from nbpasses.facts.knowledge import Knowledge
from nbpasses.facts.parameters import END, Cut

GRID = list(itertools.product(range(7), repeat=2))
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
    (lambda a, b: dims.floor_divide(a, 3), lambda a, b: a // 3),
]


def symbols():
    knowledge = Knowledge()
    return knowledge, knowledge.symbol("n", "main", "n"), knowledge.symbol("m", "main", "m")


@pytest.mark.parametrize("seed", range(20))
def test_whatever_is_proven_holds_for_every_size(seed):
    rng, (_, n, m) = random.Random(seed), symbols()
    pool = [(n, [a for a, _ in GRID]), (m, [b for _, b in GRID])]
    pool += [(k, [k] * len(GRID)) for k in (-2, 1, 2)]
    for _ in range(40):
        (a, left), (b, right) = rng.choices(pool, k=2)
        symbolic, plain = rng.choice(OPERATIONS)
        pool.append((symbolic(a, b), [*map(plain, left, right)]))
    for (a, left), (b, right) in itertools.product(pool, repeat=2):
        assert a != b or left == right
        assert not dims.at_most(a, b) or all(map(operator.le, left, right))
        assert not dims.differ(a, b) or all(map(operator.ne, left, right))


def test_equal_expressions_are_equal_and_read_well():
    _, n, m = symbols()
    assert (n + 1) * (2 * n - 1) == 2 * n * n + n - 1
    assert dims.divide(2 * n * n + n - 1, n + 1) == 2 * n - 1
    assert dims.divide(n * m + 1, n) is None
    assert (str(n * m), str(n + 1), n - n) == ("n*m", "n+1", 0)


def test_a_broadcast_is_neither_operand_unless_that_is_proven():
    _, n, m = symbols()
    both = dims.broadcast(n, m)
    assert both not in (n, m)
    assert dims.broadcast(both, n) == both == dims.broadcast(m, n)
    assert dims.broadcast(dims.minimum(n, 512), n) == n
    assert dims.broadcast(n, 5) == 5


def test_a_graph_teaches_only_about_its_own_unknowns():
    knowledge, n, m = symbols()
    knowledge.assume_equal(n, m, "a branch")
    knowledge.assume_at_least(n, 1, "a branch")
    assert knowledge.resolve(m) != n and not dims.at_most(1, n)
    knowledge.assume_at_least(m, 1, "main")
    knowledge.assume_equal(n, m, "main")
    assert knowledge.resolve(m + 1) == n + 1 and dims.at_most(1, n)


def test_a_slice_window_is_pythons_for_forward_steps():
    for start, end, step, size in itertools.product(
        range(-6, 7), (*range(-6, 7), END), (1, 2), (0, 4)
    ):
        assert Cut(start, end, step).window(size)[1] == len(range(size)[start:end:step])
