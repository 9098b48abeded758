"""What a run did and did not do, as frozen data. Every view reads this and nothing else."""

from typing import NamedTuple

import onnx_ir as ir

from nbpasses.io import Snapshot

EXACT = "exact"  # the outputs stay the same, bit for bit
ROUNDING = "rounding"  # the outputs stay the same up to floating-point rounding
OPT_IN = "opt-in"  # changes what the model accepts or needs, because an option asked for it
FOREIGN = "foreign"  # another library's pass, of which nothing is promised


class ValueSketch(NamedTuple):
    """A value as it was at one moment."""

    name: str
    dtype: ir.DataType | None
    shape: tuple[object, ...] | None  # str() of an item spells that dimension
    tensor: ir.TensorProtocol | None  # its contents, if it is a constant
    source: str  # the operator that produces it, or "input" or "initializer"
    is_output: bool


class NodeSketch(NamedTuple):
    """A node as it was at one moment. An unnamed node goes by the name of its first output."""

    name: str
    op: str  # "Add", or "com.example::Add" outside the default domain
    attributes: tuple[ir.Attr, ...]  # of a graph attribute, read the name alone
    inputs: tuple[ValueSketch | None, ...]
    outputs: tuple[ValueSketch, ...]
    scope: str  # "main", "main/<node>.then_branch", "<domain>::<function>", ...


class Rewire(NamedTuple):
    """The readers of one value now read another."""

    old: ValueSketch
    new: ValueSketch
    readers: tuple[NodeSketch, ...]  # the first few, as they were before
    total: int  # how many readers there were


class Patch(NamedTuple):
    """The neighbourhood of one edit. Values with the same name are the same edge."""

    removed: tuple[NodeSketch, ...] = ()
    added: tuple[NodeSketch, ...] = ()
    changed: tuple[tuple[NodeSketch, NodeSketch], ...] = ()  # one node, before and after
    rewired: tuple[Rewire, ...] = ()
    context: tuple[NodeSketch, ...] = ()  # a few untouched readers of what was added or changed
    removed_constants: tuple[ValueSketch, ...] = ()  # initializers and Constant nodes
    added_constants: tuple[ValueSketch, ...] = ()


class Change(NamedTuple):
    """One committed edit. As everywhere, Constant nodes are not counted as nodes."""

    id: str
    pass_name: str
    rule: str
    safety: str
    scope: str
    node: str  # the root: a node, or the name of a constant or a function
    op: str
    why: str
    removed: int  # nodes, those inside removed subgraphs and functions too
    added: int
    bytes_saved: int  # in constants
    patch: Patch
    models: tuple[Snapshot, Snapshot] | None = None  # around a whole-model step, with no patch


class Kept(NamedTuple):
    """A near miss: a rule knew the pattern, and something stopped it."""

    pass_name: str
    rule: str
    scope: str
    node: str
    op: str
    reason: str  # a short, stable code
    why: str
    option: str  # the keyword that would let it go, as Python ("opset=17"), or ""
    saves: int  # the nodes that the option would save here
    involves: tuple[str, ...]  # the names of the other nodes and values in the pattern
