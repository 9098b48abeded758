"""What a successful run implies about dimensions: which are equal, and which are not empty.

The promise covers only inputs on which the original model runs, so a node that would fail teaches
something. It teaches only about the unknowns of its own graph: a branch may never be taken.
"""

import itertools
import math
from collections.abc import Hashable
from typing import Any

from nbpasses.facts import dims
from nbpasses.facts.dims import Atom, Dim, Expr


class Knowledge:
    """The unknowns of one model. It outlives edits, since they keep the meaning of every value."""

    def __init__(self) -> None:
        self.counter = itertools.count()
        self.derived: dict[Hashable, Atom] = {}
        self.floors: dict[Dim, int] = {}  # the least value of a sum, such as past+length
        self.constants: dict[Any, Any] = {}  # the fact of each constant value
        self.epoch = 0  # grows with each thing learned
        self._symbols: dict[Hashable, Expr] = {}
        self._resolved: dict[Dim, Dim] = {}
        self.merged: dict[object, object] = {}  # the graph into which each body has been lifted
        self.doubted: dict[Any, None] = {}  # nodes that onnx may come to refuse

    def symbol(self, key: Hashable, owner: object, name: str = "?", *, wild: bool = False) -> Dim:
        """The unknown size (or, if wild, any integer) that goes by this key."""
        found = self._symbols.get(key)
        if found is not None:
            return self.resolve(found)
        atom = Atom(self, name, owner)
        if wild:
            atom.low, atom.wild = -math.inf, True
        found = self._symbols[key] = dims.of_atom(atom)
        return found

    def forget(self) -> None:
        """Let go of the model: the dimensions in a record keep this object alive."""
        for table in (self.derived, self.constants, self._symbols, self._resolved, self.merged):
            table.clear()

    def resolve(self, dim: Dim) -> Dim:
        """The dimension, spelled with all that is known by now."""
        if isinstance(dim, int):
            return dim
        found = self._resolved.get(dim)
        if found is None:
            self._resolved[dim] = dim  # equalities may run in a circle
            found = self._resolved[dim] = dims.substitute(dim, self._resolve_atom)
        return found

    def _resolve_atom(self, atom: Atom) -> Dim:
        if atom.alias is not None:
            return self.resolve(atom.alias)
        if atom.function is None:
            return dims.of_atom(atom)
        again = atom.function(*map(self.resolve, atom.args))
        return again if again == dims.of_atom(atom) else self.resolve(again)

    def _owns(self, graph: object, atom: Atom) -> bool:
        while atom.owner in self.merged:
            atom.owner = self.merged[atom.owner]
        return atom.owner is graph

    def _learned(self) -> None:
        self.epoch += 1
        self._resolved = {}

    def assume_equal(self, a: Dim, b: Dim, graph: object) -> None:
        if a == b:
            return
        gap = self.resolve(a) - self.resolve(b)
        if isinstance(gap, int):
            return
        # Spell the newest unknown in terms of older ones, which are closer to the inputs.
        for atom in sorted(gap.atoms(), key=lambda atom: (not atom.wild, -atom.id)):
            factor = gap.terms.get((atom,), 0)
            if not self._owns(graph, atom) or not factor:
                continue
            value = dims.divide(dims.of_atom(atom) * factor - gap, factor)
            if value is not None and not dims.is_wild(value) and not _mentions(value, atom):
                atom.alias = value
                self._learned()
                if atom.low > -math.inf:
                    self.assume_at_least(value, int(atom.low), graph)
                return

    def assume_at_least(self, dim: Dim, least: int, graph: object) -> None:
        if isinstance(dim, int) or dims.bounds(dim)[0] >= least:
            return
        terms = dict(dim.terms)
        offset = terms.pop((), 0)
        if len(terms) != 1:
            if all(self._owns(graph, atom) and not atom.wild for atom in dim.atoms()):
                self.floors[dim] = least
                self._learned()
            return
        least -= offset
        ((monomial, factor),) = terms.items()
        if len(monomial) == 1 and factor > 0:
            self._raise(monomial[0], -(-least // factor), graph)
        elif factor > 0 and least > 0 and all(atom.low >= 0 for atom in monomial):
            for atom in monomial:
                self._raise(atom, 1, graph)

    def _raise(self, atom: Atom, least: int, graph: object) -> None:
        if not self._owns(graph, atom) or atom.wild or atom.low >= least:
            return
        atom.low = least
        self._learned()
        if atom.function is dims.floor_divide:
            self.assume_at_least(atom.args[0], least * atom.args[1], graph)
        elif atom.function is dims.minimum or (atom.function is dims.broadcast and least > 0):
            for arg in atom.args:
                self.assume_at_least(arg, least if atom.function is dims.minimum else 1, graph)


def _mentions(dim: Dim, wanted: Atom) -> bool:
    seen, pending = set(), [dim]
    while pending:
        part = pending.pop()
        for atom in part.atoms() if isinstance(part, Expr) else ():
            if atom not in seen:
                seen.add(atom)
                pending += atom.args
    return wanted in seen
