"""What a rule may answer. These are inert descriptions: only `commit` changes a graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

# An existing value, a Draft or one of its outputs, or a new constant: a tensor, a numpy array,
# a list of integers, or a Python number (of the type of the node's first input).
Operand: TypeAlias = Any


class Keep(NamedTuple):
    """A near miss, which becomes a row of `report.kept`."""

    code: str  # short and stable, as in "unknown-rank"
    why: str
    option: str = ""  # the keyword that would let it go, as in "opset=17"
    saves: int = 0  # nodes that the option would save
    involves: tuple[str, ...] = ()  # the other nodes and values of the pattern


@dataclasses.dataclass(eq=False, slots=True)
class Draft:
    """A node that does not exist yet. As an operand it stands for its first output."""

    op_type: str
    inputs: Sequence[Operand]
    # Attributes, and inputs by their formal name (axes, pads): commit spells each for the opset.
    parameters: dict[str, Any]
    outputs: int = 1
    domain: str = ""
    heir_of: ir.Node | None = None  # whose name and metadata it takes, if that node goes

    def __getitem__(self, index: int) -> DraftOutput:
        return DraftOutput(self, range(self.outputs)[index])

    def named_after(self, node: ir.Node) -> Draft:
        self.heir_of = node
        return self


class DraftOutput(NamedTuple):
    draft: Draft
    place: int


class _Operators:
    """Describes new nodes: `op.Transpose(x, perm=[1, 0])`, `op.Split(x, outputs=2, ...)[1]`."""

    def __getattr__(self, op_type: str) -> Callable[..., Draft]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)

        def draft(*inputs: Operand, outputs: int = 1, domain: str = "", **parameters: Any) -> Draft:
            return Draft(op_type, inputs, parameters, outputs, domain)

        return draft

    def like(self, node: ir.Node, *inputs: Operand, **parameters: Any) -> Draft:
        """The node's operator, attributes and name, on these inputs. None drops an attribute."""
        merged = {**node.attributes.data, **parameters}
        return Draft(node.op_type, inputs, merged, len(node.outputs), node.domain, node)


op = _Operators()


class Prune(NamedTuple):
    """Drop inputs and outputs, by position, from a node or a graph, and set a node's attributes."""

    target: ir.Node | ir.Graph
    inputs: Collection[int] = ()
    outputs: Collection[int] = ()
    attributes: Sequence[ir.Attr] = ()


class Replace:
    """One change: what each output of the root becomes (None leaves one as it is), and more.

    Whatever it leaves without a reader goes too, the root included.

    Args:
        also: other values, and what they become.
        remove: unread nodes, initializers, functions, or (as a domain) opset imports.
        prune: signatures to shorten.
        lift: a subgraph of the root whose nodes move out to stand in its place. `also` must
            say what the subgraph's inputs become, and the outputs may be its values.
        exports: new outputs of the root, each with the value that every subgraph gives for it.
            The root then stays, and the new nodes stand after it and may read these.
        absorbs: nodes that must go with it, or else their work would be done twice.
        min_saving: the fewest nodes that it must save to be worth making.
        max_growth: the bytes by which the model may grow, if not `facts.allowance`.
        why: a sentence about this change, if the rule's summary does not say enough.
    """

    def __init__(
        self,
        *outputs: Operand,
        also: Mapping[ir.Value, Operand] | None = None,
        remove: Sequence[ir.Node | ir.Value | ir.Function | str] = (),
        prune: Sequence[Prune] = (),
        lift: ir.Graph | None = None,
        exports: Mapping[ir.Value, Sequence[ir.Value]] | None = None,
        absorbs: Sequence[ir.Node] = (),
        min_saving: int | None = None,
        max_growth: int | None = None,
        why: str = "",
    ) -> None:
        self.outputs, self.also = outputs, also or {}
        self.remove, self.prune, self.lift = remove, prune, lift
        self.absorbs, self.min_saving, self.max_growth = absorbs, min_saving, max_growth
        self.exports, self.why = exports or {}, why


Outcome: TypeAlias = Keep | Replace | None
