"""Hashes that say where a vertex stands in its graph, whatever the names and the order.

They sum over neighbours, which ignores order. They sum squares, because the hash of a tuple is so
nearly linear that plain sums collide.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

from nbpasses.compare.outline import Vertex

_SWEEPS = 4  # a bound that keeps the work linear


def hash_both_ways(vertices: Sequence[Vertex], label: Callable[[Vertex], Hashable]) -> None:
    """Hash all that is above each vertex, and all that is below it."""
    for vertex in vertices:
        total = 0
        for source, edge in vertex.sources:
            total += hash((source.up, edge)) ** 2
        vertex.up = hash((label(vertex), total))
    for vertex in reversed(vertices):
        total = 0
        for user, edge in vertex.users:
            total += hash((user.down, edge)) ** 2
        vertex.down = hash((label(vertex), total))


class Colours:
    """Colours of the unpaired vertices of two graphs. Those that differ are not interchangeable.

    A region is a connected group of unpaired vertices, each listed after a neighbour.
    """

    def __init__(self, left: Sequence[Vertex], right: Sequence[Vertex]) -> None:
        self._rank = {vertex: rank for rank, vertex in enumerate((*left, *right))}
        ours, theirs = list(_regions(left)), list(_regions(right))
        self.region_of = {vertex: region for region in ours + theirs for vertex in region}
        self.of = {v: hash((v.label, v.context, len(self.region_of[v]))) for v in self._rank}
        shared = {self.of[x] for x in left} & {self.of[y] for y in right}
        # Only a region whose every colour is on both sides can have a twin.
        self.regions, theirs = (
            [region for region in side if all(self.of[vertex] in shared for vertex in region)]
            for side in (ours, theirs)
        )
        self.refine([vertex for region in self.regions + theirs for vertex in region])

    def refine(self, vertices: list[Vertex]) -> None:
        """Mix into each colour those of the neighbours, until that tells no more apart."""
        colours = self.of
        vertices = sorted((v for v in vertices if not v.mate), key=self._rank.__getitem__)
        classes = 0
        for _ in range(_SWEEPS):
            for vertex in vertices + vertices[::-1]:
                above = sum(hash((colours[v], e)) ** 2 for v, e in vertex.sources if not v.mate)
                below = sum(hash((colours[v], e)) ** 2 for v, e in vertex.users if not v.mate)
                colours[vertex] = hash((colours[vertex], vertex.context, above, below))
            before, classes = classes, len({colours[vertex] for vertex in vertices})
            if classes == before:
                break


def _regions(vertices: Sequence[Vertex]) -> Iterator[list[Vertex]]:
    seen = set()
    for first in vertices:
        if first in seen:
            continue
        seen.add(first)
        region = [first]
        for vertex in region:
            for near, _ in vertex.sources + vertex.users:
                if not near.mate and near not in seen:
                    seen.add(near)
                    region.append(near)
        yield region
