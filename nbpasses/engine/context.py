"""The facts that a rule is given: those of the model, and what the user asked of this run."""

import fnmatch
import re
from collections.abc import Iterator

import onnx_ir as ir

from nbpasses.engine.plan import Options
from nbpasses.engine.proposal import Keep
from nbpasses.errors import OptionError, suggestion
from nbpasses.facts import Facts
from nbpasses.facts.declared import is_stale
from nbpasses.facts.graphs import bodies, node_name, subgraphs, uses, walk
from nbpasses.facts.knowledge import Knowledge
from nbpasses.io import Snapshot

KEEP_MARK = "nbpasses.keep"
Pins = dict[ir.Node | ir.Value, Keep]  # what must stay, and why


def named_parts(model: ir.Model) -> Iterator[ir.Node | ir.Value]:
    """Every node and value of a model."""
    graphs = bodies(model)
    for node in walk(model):
        yield node
        yield from node.outputs
        graphs += subgraphs(node)
    for graph in graphs:
        yield from (*graph.inputs, *graph.initializers.values())


def check_protected_names(model: ir.Model, options: Options) -> None:
    """A misspelled name would protect nothing, without a word."""
    literal = [name for name in options.protect if not re.search(r"[*?\[]", name)]
    names = {part.name or "" for part in named_parts(model)} if literal else set()
    for name in literal:
        if name not in names:
            raise OptionError(f"protect= names no node or value {name!r}{suggestion(name, names)}")


def find_pins(model: ir.Model, source: Snapshot, options: Options) -> Pins:
    pins: Pins = {}
    if not options.force:
        for node in walk(model):
            if KEEP_MARK in node.metadata_props:
                pins[node] = Keep(
                    "marked-keep", f"{node_name(node)} is marked {KEEP_MARK}", "force=True"
                )
    if options.protect or source.reserved:
        glob = re.compile("|".join(map(fnmatch.translate, options.protect)) or "(?!)")
        for part in named_parts(model):
            if part.name and (part.name in options.protect or glob.match(part.name)):
                pins[part] = Keep("protected", f"protect= covers {part.name}")
            elif isinstance(part, ir.Value) and part.name in source.reserved:
                why = f"the model's training or quantization notes refer to {part.name}"
                pins[part] = Keep("referenced", why)
    for part, keep in list(pins.items()):
        if isinstance(part, ir.Value) and (maker := part.producer()) is not None:
            pins.setdefault(maker, keep)
    return pins


class Context(Facts):
    """Facts that stay up to date while rules edit the graph."""

    def __init__(
        self, model: ir.Model, knowledge: Knowledge, source: Snapshot, options: Options, pins: Pins
    ) -> None:
        super().__init__(model, knowledge, source.mutable)
        self.options, self.pins = options, pins
        self.has_training_graphs = bool(source.skeleton.training_info)  # which rules cannot see
        # The bytes by which one change may grow the model: 1 kB, or at most 0.01% of its weights.
        weights = sum(blob.nbytes for blob in source.weights.values())
        self.allowance = max(1024, 2 ** (weights // 20_000).bit_length())
        # The constants that a rejected change would have merged. Unlike a pin, they may still die.
        self.apart: dict[ir.Value, Keep] = {}
        self.sweeps = 0  # over roots other than nodes; an index that one builds serves only it
        self.outdated: set[ir.Node] = set()  # their facts hold, but better ones may follow now

    def refresh(self, node: ir.Node) -> None:
        """Infer a node that has not been, or again one whose inputs have changed."""
        if node not in self.outdated:
            if node.outputs:
                self.of(node.outputs[0])
            return
        self.outdated.discard(node)
        before = [*map(self._summary, node.outputs)]
        self.infer(node)
        for value, summary in zip(node.outputs, before, strict=True):
            if summary is not None and summary != self._summary(value):
                self.outdated.update(use.node for use in uses(value))

    def _summary(self, value: ir.Value) -> object:
        fact = self.peek(value)
        return fact and (fact.dtype, fact.shape, self.content(value))

    def renaming_obstacle(
        self, source: ir.Value, output: ir.Value, lifted: ir.Graph | None = None
    ) -> Keep | None:
        """Why a value cannot take over the name of a graph output that equals it, if it cannot."""
        maker = source.producer()
        moves = lifted is not None and source.graph is lifted
        if source.graph is not output.graph and not moves:
            return Keep("outer-value", "a subgraph must produce its outputs, and this one is outer")
        if source.is_initializer():
            return Keep("initializer-to-output", "it gives an initializer an output's name")
        if maker is None:
            return Keep("input-to-output", "an input and an output both need their own name")
        if source.is_graph_output() and not moves:
            return Keep("output-to-output", "two outputs both need their own name")
        if len(uses(source)) > 1 and is_stale(output.shape, source, self):
            return Keep("stale-output-shape", "other readers would get the output's stale shape")
        return self.pins.get(source)
