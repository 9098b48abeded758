"""Pairs the vertices of two outlines by structure, in linear time.

Vertices that are unique in both models are paired first. The pairs then grow along the edges, and
weaker evidence is heard only when all stronger evidence is used up. Any pairing is safe, because
the differences are read off it afterwards: a poor one only makes for more of them.
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from operator import attrgetter
from typing import NamedTuple

from nbpasses.compare.colours import Colours, hash_both_ways
from nbpasses.compare.outline import INPUT, NODE, OUTPUT, SCOPE, Link, Outline, Vertex

Key = Callable[[Vertex], Hashable]
Side = Callable[[Vertex], list[Link]]
Front = tuple[Vertex, Vertex, Side]  # a pair, and a side on which both have unpaired neighbours
Move = Callable[[Vertex, Vertex, Side], None]

_SOURCES: Side = attrgetter("sources")
_USERS: Side = attrgetter("users")
_LABEL, _KIN, _OPERATOR = attrgetter("label"), attrgetter("kin"), attrgetter("operator")
_UP, _DOWN, _COLOUR = attrgetter("up"), attrgetter("down"), attrgetter("up", "down")


class Strategy(NamedTuple):
    """What to trust first.

    An edit leaves intact the hash of all that is above a vertex, or that of all that is below it.
    In a repetitive model either can mislead, and so can weights that changed places.
    """

    label: Key
    from_below: bool


def _wiring(vertex: Vertex) -> int:
    """A label that leaves only the edges to go by: of a node, just the kind of its scope."""
    return vertex.home.operator if vertex.role == NODE and vertex.home else vertex.operator


STRATEGIES = (Strategy(_LABEL, False), Strategy(_LABEL, True), Strategy(_wiring, True))

# These bounds keep the work linear.
_ROUNDS = 4  # of growing, and of refining the colours of one region
_VISITS = 6  # of one vertex, by searches past unpaired neighbours


class Matcher:
    """Sets `mate` on the vertices of two outlines."""

    def __init__(self, a: Outline, b: Outline) -> None:
        self._a, self._b = a.vertices, b.vertices  # those that may still be unpaired
        self._whole_b = b.vertices
        self._roots = [(a.main, b.main)]
        self._roots += [
            (x, b.functions[key]) for key, x in a.functions.items() if key in b.functions
        ]
        self._fresh: list[Vertex] = []  # paired, but their neighbours do not know it yet
        self._fronts: list[Front | None] = []  # None where it has closed
        self._touched: list[Vertex] = []  # those whose context has changed
        self._pairs = 0

    def run(self, strategy: Strategy) -> None:
        """Pair what can be paired, starting afresh."""
        for vertices in (self._a, self._b):
            for vertex in vertices:
                vertex.mate, vertex.context = None, 0
                vertex.loose = len(vertex.sources) + len(vertex.users)
            hash_both_ways(vertices, strategy.label)
        for x, y in self._roots:
            self._pair(x, y)
        for role in (INPUT, OUTPUT):
            ours, theirs = (main.ports(role) for main in self._roots[0])
            by_name = _grouped((y.name, y) for y in theirs)
            for x in ours:
                if namesake := _take(by_name.get(x.name)):
                    self._pair(x, namesake)
        self._anchor(_COLOUR)
        if strategy.from_below:
            self._anchor(_DOWN)
            self._grow([partial(self._reach, _DOWN, Counter())])
        self._anchor(_UP)
        self._anchor(_DOWN)
        self._anchor(lambda v: v.label if v.heavy else None)

        sure = [
            partial(self._step, lambda v, edge: (edge, v.label, v.context)),
            partial(self._step, lambda v, edge: (edge, v.label)),
            partial(self._step, lambda v, edge: v.label),
        ]
        self._grow(sure)
        self._pair_twins(sure)
        self._anchor(lambda v: v.kin if v.heavy else None)
        moves = [
            *sure,
            partial(self._step, _in_the_same_place),
            partial(self._step, lambda v, edge: (edge, v.kin)),
            partial(self._reach, _KIN, Counter()),
            partial(self._step, lambda v, edge: (edge, v.operator, v.context)),
            partial(self._step, lambda v, edge: (edge, v.operator)),
            partial(self._break_ties, lambda v, edge: (edge, v.kin)),
            partial(self._step, lambda v, edge: v.operator),
            partial(self._reach, _OPERATOR, Counter()),
            partial(self._break_ties, lambda v, edge: (edge, v.operator)),
        ]
        self._grow_in_rounds(moves)
        self._pair_islands(moves)
        self._prefer_namesakes()

    def _pair(self, x: Vertex, y: Vertex) -> None:
        """Pair two vertices and the scopes around them, unless one of these is already taken."""
        chain = []
        left: Vertex | None = x
        right: Vertex | None = y
        while left and right and not left.mate and not right.mate:
            chain.append((left, right))
            left, right = left.home, right.home
        if (left.mate if left else None) is right and bool(left) == bool(right):
            for left, right in chain:
                left.mate, right.mate = right, left
                self._fresh.append(left)

    def _anchor(self, key: Key) -> None:
        self._forget_paired()
        self._pair_unique(((key(x), x) for x in self._a), ((key(y), y) for y in self._b))

    def _forget_paired(self) -> None:
        self._a = [x for x in self._a if not x.mate]
        self._b = [y for y in self._b if not y.mate]

    def _pair_unique(
        self, left: Iterable[tuple[Hashable, Vertex]], right: Iterable[tuple[Hashable, Vertex]]
    ) -> None:
        ys = _unique(right)
        for key, x in _unique(left).items():
            if x and key is not None and (y := ys.get(key)):
                self._pair(x, y)

    def _spread(self) -> None:
        """Tell the neighbours of the new pairs, and note where these can grow."""
        for x in self._fresh:
            y = x.mate
            assert y is not None
            self._pairs += 1
            for mark, side in ((2 * self._pairs, _USERS), (2 * self._pairs + 1, _SOURCES)):
                open_ends = 0
                for end in (x, y):
                    near = _unpaired(side(end))
                    open_ends += bool(near)
                    for vertex, edge in near:
                        vertex.context += hash((mark, edge)) ** 2
                        vertex.loose -= 1
                self._touched += (vertex for vertex, _ in near)
                if open_ends == 2:
                    self._fronts.append((x, y, side))
        self._fresh.clear()

    def _grow(self, moves: Sequence[Move], start: int = 0) -> None:
        """Make each move once at each front from `start` on, always the strongest that is left."""
        fronts = self._fronts
        done = [start] * len(moves)
        while True:
            self._spread()
            level = next((level for level, at in enumerate(done) if at < len(fronts)), None)
            if level is None:
                return
            while done[level] < len(fronts) and not self._fresh:
                if front := fronts[done[level]]:
                    x, y, side = front
                    if _is_open(side(x)) and _is_open(side(y)):
                        moves[level](x, y, side)
                    else:
                        fronts[done[level]] = None
                done[level] += 1

    def _grow_in_rounds(self, moves: Sequence[Move]) -> None:
        # What was ambiguous at a front may be so no longer.
        for _ in range(_ROUNDS):
            before = self._pairs
            self._grow(moves)
            if self._pairs == before:
                break

    def _step(
        self, key: Callable[[Vertex, int], Hashable], x: Vertex, y: Vertex, side: Side
    ) -> None:
        """Pair the neighbours that the key tells apart."""
        self._pair_unique(
            [(key(v, edge), v) for v, edge in side(x) if not v.mate],
            [(key(v, edge), v) for v, edge in side(y) if not v.mate],
        )

    def _reach(self, key: Key, visits: Counter[Vertex], x: Vertex, y: Vertex, side: Side) -> None:
        """Look past what was inserted or removed, for the nearest vertices that are alike."""
        ours: dict[Hashable, tuple[int, Vertex | None]] = {}  # the nearest with each key
        theirs: dict[Hashable, tuple[int, Vertex | None]] = {}
        searches = (_layers(start, side, visits) for start in (x, y))
        for depth, layers in enumerate(zip_longest(*searches, fillvalue=())):
            keys: list[Hashable] = []
            for found, layer in zip((ours, theirs), layers, strict=True):
                for mark, vertex in _unique((key(v), v) for v in layer).items():
                    found.setdefault(mark, (depth, vertex))
                    keys.append(mark)
            alike = [(ours[mark], theirs[mark]) for mark in keys if mark in ours and mark in theirs]
            if alike:
                nearest = min(near + far for (near, _), (far, _) in alike)
                for (near, left), (far, right) in alike:
                    if left and right and near + far == nearest:
                        self._pair(left, right)
                return

    def _break_ties(
        self, key: Callable[[Vertex, int], Hashable], x: Vertex, y: Vertex, side: Side
    ) -> None:
        """Pair neighbours that are alike, by whatever still tells them apart, or else in order."""
        for hint in (_UP, _DOWN, attrgetter("name"), attrgetter("context"), lambda v: None):
            waiting = _grouped(((key(v, edge), hint(v)), v) for v, edge in _unpaired(side(y)))
            for vertex, edge in _unpaired(side(x)):
                if not vertex.mate and (
                    other := _take(waiting.get((key(vertex, edge), hint(vertex))))
                ):
                    self._pair(vertex, other)

    def _pair_twins(self, moves: Sequence[Move]) -> None:
        """Pair the parts that are the same in both, but that symmetry leaves ambiguous.

        Such vertices are interchangeable until one is chosen, so each choice is followed through
        before the next is made, and the next is made beside it.
        """
        self._forget_paired()
        if not self._a or not self._b:
            return
        colours = Colours(self._a, self._b)
        by_name = {(y.label, y.name): y for y in self._b}
        waiting: dict[Hashable, deque[Vertex]] = {}
        self._touched = list(self._b)
        for region in colours.regions:
            choices = 0
            for x in (x for x in region if not x.mate):
                for y in self._touched:
                    waiting.setdefault((colours.of[y], y.context), deque()).append(y)
                self._touched.clear()
                key = (colours.of[x], x.context)
                twin = by_name.get((x.label, x.name))
                if not twin or twin.mate or (colours.of[twin], twin.context) != key:
                    twin = _take(waiting.get(key), x.context)
                if not twin:
                    continue
                self._pair(x, twin)
                self._grow(moves, len(self._fronts))
                if (choices := choices + 1) <= _ROUNDS:
                    colours.refine(region + colours.region_of[twin])
                    self._touched += colours.region_of[twin]

    def _pair_islands(self, moves: Sequence[Move]) -> None:
        """Start anew inside stretches that are alike, but that no front has reached."""
        self._forget_paired()
        waiting = _grouped((_surroundings(y), y) for y in self._b if _is_inland(y))
        for x in self._a:
            if not x.mate and _is_inland(x) and (y := _take(waiting.get(_surroundings(x)))):
                self._pair(x, y)
                self._grow(moves, len(self._fronts))

    def _prefer_namesakes(self) -> None:
        """Of twins that were merged into one, let the one stay whose name did."""
        by_name = {(y.label, y.name): y for y in self._whole_b if y.mate and y.mate.name != y.name}
        for x in self._a:
            y = (
                None
                if x.mate or x.role != NODE or _owns_scopes(x)
                else by_name.pop((x.label, x.name), None)
            )
            if y and (twin := y.mate) and twin.up == x.up and twin.home is x.home:
                links = {*y.sources, *y.users}
                if all((v.mate, edge) in links for v, edge in x.sources + x.users if v.mate):
                    twin.mate, x.mate, y.mate = None, y, x


def _layers(start: Vertex, side: Side, visits: Counter[Vertex]) -> Iterator[list[Vertex]]:
    """The unpaired nodes on one side of a vertex, by their distance from it."""
    layer, seen = [start], set()
    while layer:
        beyond = dict.fromkeys(near for vertex in layer for near, _ in _unpaired(side(vertex)))
        layer = [v for v in beyond if v.role == NODE and v not in seen and visits[v] < _VISITS]
        seen.update(layer)
        visits.update(layer)
        yield layer


def _in_the_same_place(vertex: Vertex, edge: int) -> Hashable:
    """A key for a vertex whose neighbours are all paired: they identify it, whatever it does."""
    return None if vertex.loose else (vertex.role, vertex.context)


def _owns_scopes(node: Vertex) -> bool:
    return any(source.role == SCOPE for source, _ in node.sources)


def _is_inland(vertex: Vertex) -> bool:
    return _is_open(vertex.sources) and _is_open(vertex.users)


def _surroundings(vertex: Vertex) -> Hashable:
    above = frozenset((source.label, edge) for source, edge in vertex.sources)
    return vertex.label, above, frozenset((user.label, edge) for user, edge in vertex.users)


def _is_open(links: list[Link]) -> bool:
    return None in [vertex.mate for vertex, _ in links]


def _unpaired(links: list[Link]) -> list[Link]:
    return [link for link in links if not link[0].mate]


def _unique(items: Iterable[tuple[Hashable, Vertex]]) -> dict[Hashable, Vertex | None]:
    """The vertex that has each key, or None where several have it."""
    found: dict[Hashable, Vertex | None] = {}
    for key, vertex in items:
        if found.setdefault(key, vertex) is not vertex:
            found[key] = None
    return found


def _grouped(items: Iterable[tuple[Hashable, Vertex]]) -> dict[Hashable, deque[Vertex]]:
    groups: dict[Hashable, deque[Vertex]] = {}
    for key, vertex in items:
        groups.setdefault(key, deque()).append(vertex)
    return groups


def _take(waiting: deque[Vertex] | None, context: int | None = None) -> Vertex | None:
    """The first vertex that is still unpaired, and still has the context if one is given."""
    while waiting:
        vertex = waiting.popleft()
        if not vertex.mate and context in (None, vertex.context):
            return vertex
    return None
