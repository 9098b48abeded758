"""Dimensions as polynomials over unknown integers. Two are `==` only if they are proven equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from nbpasses.facts.knowledge import Knowledge


class Atom:
    """An integer that is unknown until the model runs, with what has been learned about it."""

    __slots__ = "alias args depth function high id knowledge low name owner wild".split()  # noqa: SIM905

    def __init__(self, knowledge: Knowledge, name: str, owner: object) -> None:
        self.knowledge, self.name, self.id = knowledge, name, next(knowledge.counter)
        self.owner = owner  # the graph whose nodes may teach us about it
        self.low: float = 0
        self.high: float = math.inf
        self.wild = False  # any integer at all, not a size: arithmetic on it may overflow
        self.alias: Dim | None = None
        self.function: Callable[..., Dim] | None = None  # it is function(*args)
        self.args: tuple[Any, ...] = ()
        self.depth = 0


Monomial: TypeAlias = tuple[Atom, ...]  # sorted by id


class Expr:
    """A polynomial that is not a constant. Arithmetic gives a plain int wherever it can."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Expr and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        if other == 0:
            return self
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self if other == 1 else from_terms({m: f * other for m, f in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in terms_of(other).items():
                monomial = tuple(sorted(left + right, key=_atom_id)) if right else left
                terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __repr__(self) -> str:
        def term(monomial: Monomial, factor: int) -> str:
            number = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            return "-+"[factor > 0] + "*".join(number + [atom.name for atom in monomial])

        ordered = sorted(self.terms, key=_monomial_order, reverse=True)
        text = "".join(term(monomial, self.terms[monomial]) for monomial in ordered)
        return "?" if "?" in text else text.removeprefix("+")

    @property
    def atom(self) -> Atom | None:
        """The atom, if the polynomial is nothing more than one."""
        if len(self.terms) != 1:
            return None
        ((monomial, factor),) = self.terms.items()
        return monomial[0] if factor == 1 and len(monomial) == 1 else None

    def atoms(self) -> list[Atom]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial))


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]

_ONLY_INT = frozenset((int,))
_MOST_FACTORS = 48  # a longer polynomial becomes one atom, so that work stays bounded


def _atom_id(atom: Atom) -> int:
    return atom.id


def _monomial_order(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.id for atom in reversed(monomial)]


def terms_of(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def from_terms(terms: dict[Monomial, int]) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    factors = sum(map(len, terms))
    if not factors:
        return terms.get((), 0)
    if factors > _MOST_FACTORS:
        return _derive(None, (Expr(terms),), *bounds(Expr(terms)))
    return Expr(terms)


def of_atom(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


def substitute(dim: Dim, value_of: Callable[[Atom], Dim]) -> Dim:
    if isinstance(dim, int):
        return dim
    return sum(factor * product(map(value_of, monomial)) for monomial, factor in dim.terms.items())


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def is_static(dims: Iterable[object]) -> bool:
    return _ONLY_INT.issuperset(map(type, dims))


def is_name(text: str) -> bool:
    """Whether a declared dimension has a name, and not a placeholder that exporters repeat."""
    return text.strip() not in ("", "?", "*", "None") and not text.strip().startswith("-")


def is_wild(dim: Dim) -> bool:
    return isinstance(dim, Expr) and any(atom.wild for atom in dim.atoms())


def bounds(dim: Dim) -> tuple[float, float]:
    """A range that holds every value of the dimension."""
    if isinstance(dim, int):
        return dim, dim
    if (lone := dim.atom) is not None:
        return lone.low, lone.high
    low: float = 0
    high: float = 0
    for monomial, factor in dim.terms.items():
        least: float = factor
        most: float = factor
        for atom in monomial:
            corners = [
                a * b if a and b else 0 for a in (least, most) for b in (atom.low, atom.high)
            ]
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return max(low, dim.atoms()[0].knowledge.floors.get(dim, low)), high


def at_most(a: Dim, b: Dim) -> bool:
    """Whether a <= b is proven."""
    if isinstance(a, int) and bounds(b)[0] >= a:
        return True
    gap = b - a
    if isinstance(gap, int):
        return gap >= 0
    if bounds(gap)[0] >= 0:
        return True
    if any(len(monomial) > 1 for monomial in gap.terms):
        # In `n*n - n` the ranges of the terms say nothing; count each atom from its least value.
        if all(atom.low >= 0 for atom in gap.atoms()):
            shifted = substitute(gap, lambda atom: of_atom(atom) + int(atom.low))
            if all(factor >= 0 for factor in terms_of(shifted).values()):
                return True
    return any(bounds(b - arg)[0] >= 0 for arg in _args(a, minimum)) or any(
        bounds(arg - a)[0] >= 0 for arg in _args(b, maximum)
    )


def differ(a: Dim, b: Dim) -> bool:
    """Whether a != b is proven."""
    gap = a - b
    if isinstance(gap, int):
        return gap != 0
    step = math.gcd(*(factor for monomial, factor in gap.terms.items() if monomial))
    return gap.terms.get((), 0) % step != 0 or at_most(1, gap) or at_most(gap, -1)


def divide(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q with q * b == a, if there is one."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b and a % b == 0 else None
    if b == 0:
        return None
    lead = max(terms_of(b), key=_monomial_order)
    quotient: Dim = 0
    for _ in range(_MOST_FACTORS):
        if a == 0:
            return quotient
        top = max(terms_of(a), key=_monomial_order)
        rest = list(top)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        factor, remainder = divmod(terms_of(a)[top], terms_of(b)[lead])
        if remainder:
            return None
        step = from_terms({tuple(rest): factor})
        quotient, a = quotient + step, a - step * b
    return None


def floor_divide(a: Dim, divisor: int) -> Dim:
    """a // divisor, for a positive divisor."""
    parts = {monomial: divmod(factor, divisor) for monomial, factor in terms_of(a).items()}
    whole = from_terms({monomial: part[0] for monomial, part in parts.items()})
    rest = from_terms({monomial: part[1] for monomial, part in parts.items()})
    if isinstance(rest, int):
        return whole
    low, high = (end if math.isinf(end) else end // divisor for end in bounds(rest))
    return whole + _derive(floor_divide, (rest, divisor), low, high)


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b) or at_most(b, a):
        return a if at_most(a, b) else b
    return _derive(minimum, _unordered((a, b)), *map(min, bounds(a), bounds(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b) or at_most(b, a):
        return b if at_most(a, b) else a
    return _derive(maximum, _unordered((a, b)), *map(max, bounds(a), bounds(b)))


def broadcast(*dims: Dim) -> Dim:
    """The size that sizes broadcast to, given that they do."""
    parts = list(dict.fromkeys(p for dim in dims for p in _args(dim, broadcast) or [dim] if p != 1))
    if len(parts) <= 1:
        return parts[0] if parts else 1
    for part in sorted(parts, key=lambda part: isinstance(part, Expr)):
        if differ(part, 1):
            return part
    for part in list(parts):
        if any(other is not part and _is_one_with(part, other) for other in parts):
            parts.remove(part)
    if len(parts) == 1:
        return parts[0]
    lows, highs = zip(*map(bounds, parts), strict=True)
    return _derive(broadcast, _unordered(parts), min(lows), max(highs))


def _is_one_with(dim: Dim, other: Dim) -> bool:
    """Whether `dim` is 1 whenever `other` is, so that `other` decides their broadcast."""
    ones = {atom for monomial in terms_of(other) for atom in monomial}
    if list(terms_of(other).values()) != [1] or any(atom.low < 0 for atom in ones):
        return False

    def value_of(atom: Atom) -> Dim:
        if atom in ones:
            return 1
        if atom.function is None or atom.depth > 3:
            return of_atom(atom)
        return atom.function(*(substitute(arg, value_of) for arg in atom.args))

    return substitute(dim, value_of) == 1


def opaque_size(*key: object) -> Dim:
    """A size that these dimensions and parameters decide, in a way that we do not model."""
    return _derive(None, key, 0, math.inf)


def _args(dim: Dim, function: Callable[..., Dim]) -> tuple[Dim, ...]:
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.args if atom is not None and atom.function is function else ()


def _unordered(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    def order(dim: Dim) -> list[Any]:
        return sorted((_monomial_order(key), factor) for key, factor in terms_of(dim).items())

    return tuple(sorted(dims, key=order))


def _derive(
    function: Callable[..., Dim] | None, args: tuple[Any, ...], low: float, high: float
) -> Dim:
    """The one atom that stands for this function of these arguments."""
    atoms = [atom for arg in args if isinstance(arg, Expr) for atom in arg.atoms()]
    knowledge = atoms[0].knowledge
    atom = knowledge.derived.get((function, args))
    if atom is None:
        owners = {atom.owner for atom in atoms}
        atom = Atom(knowledge, "?", owners.pop() if len(owners) == 1 else None)
        knowledge.derived[function, args] = atom
        atom.low = -math.inf
        depth = 1 + max(atom.depth for atom in atoms)
        if function is not None and depth < 10 and len(args) < 10:
            atom.function, atom.args, atom.depth = function, args, depth
    atom.low, atom.high = max(atom.low, low), min(atom.high, high)
    return int(atom.low) if atom.low == atom.high else of_atom(atom)
