"""The shapes that a file declares for its values, which are often stale."""

from itertools import repeat

import onnx_ir as ir

from nbpasses.facts.dims import Atom, Dim, Expr
from nbpasses.facts.facts import Facts


def is_stale(declared: ir.Shape | None, value: ir.Value, facts: Facts) -> bool:
    """Whether a shape contradicts the facts of a value, or fixes a size that the caller chooses."""
    known = None if declared is None else facts.shape(value)
    if declared is None or known is None:
        return False
    return len(declared) != len(known) or any(map(_is_false, declared, known, repeat(facts)))


def corrected(declared: ir.Shape, value: ir.Value, facts: Facts) -> ir.Shape:
    """A stale shape in which each false size is the proven number, or is left open."""
    known = facts.shape(value) or ()
    proven = [size if isinstance(size, int) else None for size in known]
    if len(declared) != len(known):
        return ir.Shape(proven)
    sizes = [
        number if _is_false(claim, size, facts) else claim
        for claim, size, number in zip(declared, known, proven, strict=True)
    ]
    return ir.Shape(sizes, denotations=[*map(declared.get_denotation, range(len(declared)))])


def _is_false(claim: int | ir.SymbolicDim, size: Dim, facts: Facts) -> bool:
    if not isinstance(claim, int):
        return _misnames(claim, size, facts)
    if claim < 0 or claim == size:
        return False
    return isinstance(size, int) or not _chosen_by_caller(facts).isdisjoint(size.atoms())


def _misnames(claim: ir.SymbolicDim, size: Dim, facts: Facts) -> bool:
    """Whether it gives an input's dimension for another size. Back ends share buffers by name."""
    if "input names" not in facts.memo:
        facts.memo["input names"] = {
            dim.value: known
            for value in facts.model.graph.inputs
            for dim, known in zip(value.shape or (), facts.shape(value) or (), strict=False)
            if not isinstance(dim, int) and repr(known) == dim.value != "?"
        }
    named = facts.memo["input names"].get(claim.value)
    if named is None or facts.knowledge.resolve(named) == size:
        return False
    return isinstance(size, int) or _chosen_by_caller(facts).issuperset(size.atoms())


def _chosen_by_caller(facts: Facts) -> set[Atom]:
    if "input atoms" not in facts.memo:
        sizes = (size for value in facts.model.graph.inputs for size in facts.shape(value) or ())
        atoms = {atom for size in sizes if isinstance(size, Expr) for atom in size.atoms()}
        facts.memo["input atoms"] = atoms
    return facts.memo["input atoms"]


def completed(shape: ir.Shape | None, source: ir.Value, facts: Facts) -> ir.Shape | None:
    """A declared shape, with what it leaves open filled in from another name of the same value."""
    other = source.shape
    if other is None or is_stale(other, source, facts):
        return shape
    if shape is None or len(shape) != len(other):
        return other if shape is None else shape
    blank = [not isinstance(dim, int) and dim.value is None for dim in shape]
    if not any(blank):
        return shape
    filled = [
        theirs if empty else ours for ours, theirs, empty in zip(shape, other, blank, strict=True)
    ]
    return ir.Shape(filled, denotations=[*map(shape.get_denotation, range(len(shape)))])
