"""A dimension is an int, or the sizes that it takes in each of a graph's feeds."""

import math
import operator

FEEDS = 5


class Unfit(Exception):
    """What was asked for does not exist in this opset, for this type, or for this shape."""


class Size(tuple):
    def __add__(self, other):
        return lift(operator.add, self, other)

    def __mul__(self, other):
        return lift(operator.mul, self, other)

    def __sub__(self, other):
        return lift(operator.sub, self, other)

    def __floordiv__(self, other):
        return lift(operator.floordiv, self, other)

    __radd__, __rmul__ = __add__, __mul__


def size_of(each):
    """The dimension that has these sizes. None is a size that only a run can tell."""
    each = tuple(each)
    return None if None in each else each[0] if len(set(each)) == 1 else Size(each)


def at(shape, feed):
    return tuple(size[feed] if isinstance(size, Size) else size for size in shape)


def lift(function, *sizes):
    if Size not in map(type, sizes):
        return function(*sizes)
    return size_of(function(*at(sizes, feed)) for feed in range(FEEDS))


def is_static(shape):
    return all(isinstance(size, int) for size in shape)


def most_elements(shape):
    return math.prod(max(size) if isinstance(size, Size) else size or 1 for size in shape)


def require(condition):
    if not condition:
        raise Unfit


def broadcast(*shapes):
    def one(*sizes):
        others = set(sizes) - {1}
        require(len(others) <= 1)
        return others.pop() if others else 1

    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(lift(one, *sizes) for sizes in zip(*padded, strict=True))


def replaced(shape, axis, *sizes):
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
