"""What both branches of an If do alike is done once, before the If or after it.

These rules are late: a node that moves out can no longer merge with its neighbour in each branch.
"""

from collections import Counter
from collections.abc import Hashable

import onnx_ir as ir

from nbpasses.engine.context import Context
from nbpasses.engine.proposal import Draft, Operand, Outcome, Replace, op
from nbpasses.engine.record import EXACT
from nbpasses.engine.rule import Family
from nbpasses.facts import effects, operators
from nbpasses.facts.graphs import is_used, operands, subgraphs, uses
from nbpasses.facts.slots import Slot, fits_its_bodies
from nbpasses.rules.chains.links import PLAIN
from nbpasses.rules.control_flow.bodies import same_value
from nbpasses.rules.duplicates import node_key
from nbpasses.rules.unused_args.signatures import without

family = Family("common work", __doc__)

_LONGEST_TAIL = 100  # nodes that one change moves behind an If
# Back ends fuse these with the node that reads them, which they cannot do across a boundary.
_FUSES_WITH_READER = operators.QUANTIZATION | {
    *("BatchNormalization", "Conv", "ConvInteger", "ConvTranspose"),
    *("Gemm", "MatMul", "MatMulInteger"),
}


def _can_move(node: ir.Node, facts: Context) -> bool:
    if node.version is None or node.op_type in ("Constant", "Identity") or subgraphs(node):
        return False
    if node in facts.pins or node.op_type in operators.QUANTIZATION:
        return False
    return all(value.name for value in node.outputs) and effects.is_repeatable(node, facts)


def _from_outside(value: ir.Value | None, branch: ir.Graph, facts: Context) -> Operand:
    """An input that a branch does not compute, as a node outside it can read it."""
    return facts.tensor(value) if value is not None and value.graph is branch else value


def _is_computed(value: ir.Value | None, branch: ir.Graph, facts: Context) -> bool:
    return value is not None and value.graph is branch and facts.tensor(value) is None


@family.rule(
    "If",
    safety=EXACT,
    late=True,
    example="""g (bool c, float[3] x) => (float[3] y) {
        y = If(c) <
            then_branch = yes () => (float[3] a) { t = Tanh(x)  a = Sin(t) },
            else_branch = no () => (float[3] b) { u = Tanh(x)  b = Cos(u) }> }""",
)
def hoist_common_start(node: ir.Node, facts: Context) -> Outcome:
    """What both branches of an If compute from outer values can be computed once, before it."""
    if not fits_its_bodies(node):
        return None
    one, other = subgraphs(node)
    # Values are numbered by how they are computed, so equal ones of both branches share a number.
    numbers: dict[ir.Value, Hashable] = {}
    kinds: dict[Hashable, list[ir.Node]] = {}
    for branch in (one, other):
        for inner in branch:
            inputs = operands(inner)
            if any(v not in numbers and _is_computed(v, branch, facts) for v in inputs):
                continue
            if _can_move(inner, facts) and not any(v.is_graph_output() for v in inner.outputs):
                alike = kinds.setdefault(node_key(inner, facts, numbers), [])
                alike.append(inner)
                numbers.update(zip(inner.outputs, alike[0].outputs, strict=True))
    moved: dict[ir.Value, Operand] = {}
    for first, *twins in kinds.values():
        if first.graph is one and twins and twins[-1].graph is other:
            given = [moved[v] if v in moved else _from_outside(v, one, facts) for v in first.inputs]
            draft = op.like(first, *given)
            for twin in (first, *twins):
                moved.update((value, draft[index]) for index, value in enumerate(twin.outputs))
    return Replace(also=moved) if moved else None


@family.rule(
    "If",
    safety=EXACT,
    late=True,
    since=11,  # from when the branches may give different shapes
    example="""g (bool c, float[3] x) => (float[3] y) {
        y = If(c) <
            then_branch = yes () => (float[3] a) { t = Sin(x)  a = Tanh(t) },
            else_branch = no () => (float[3] b) { u = Cos(x)  b = Tanh(u) }> }""",
)
def sink_common_end(node: ir.Node, facts: Context) -> Outcome:
    """The last steps that both branches of an If take alike can be taken once, after it."""
    if not fits_its_bodies(node):
        return None
    tail = _Tail(node, facts)
    found = {}
    for index, (a, b) in enumerate(zip(tail.one.outputs, tail.other.outputs, strict=True)):
        if is_used(node.outputs[index]) and (result := tail.after(a, b, 0)) is not None:
            found[Slot(node, None, index)] = result
    # onnxruntime holds an output to the size that onnx infers, which for such a pool may be wrong.
    pools = (n for body in subgraphs(node) for n in body if "ceil_mode" in n.attributes)
    if tail.exports and any(pool.attributes["ceil_mode"].value for pool in pools):
        return None
    stays = bool(tail.exports) or len(found) < len(node.outputs)
    if not found or (not stays and effects.may_have_effects(node, facts)):
        return None
    return Replace(
        also={node.outputs[slot.output or 0]: result for slot, result in found.items()},
        prune=without(node, found, facts),
        exports={value: pair for pair, value in tail.exports.items()},
        remove=() if stays else [node],
        min_saving=1,
    )


class _Tail:
    """The common end of two branches, as new nodes that read new outputs of the If."""

    def __init__(self, node: ir.Node, facts: Context) -> None:
        self.one, self.other = subgraphs(node)
        self.exports: dict[tuple[ir.Value, ir.Value], ir.Value] = {}
        self._facts = facts
        self._times_given = Counter((*self.one.outputs, *self.other.outputs))
        # A branch gives a value once, so each value has one partner in the other branch.
        self._partner: dict[ir.Value, ir.Value] = {}
        self._room = _LONGEST_TAIL

    def after(self, a: ir.Value, b: ir.Value, readers: int) -> Draft | None:
        """The node that can make these two values outside, if only the tail reads them."""
        facts, first, second = self._facts, a.producer(), b.producer()
        if first is None or second is None or first.op_type != second.op_type or not self._room:
            return None
        for value, maker in ((a, first), (b, second)):
            if (len(uses(value)), self._times_given[value]) != (readers, 0 if readers else 1):
                return None
            if len(maker.outputs) > 1 or not _can_move(maker, facts):
                return None
        if len(first.inputs) != len(second.inputs):
            return None
        pairs = list(zip(first.inputs, second.inputs, strict=True))
        if not all(self._can_pass(*pair) for pair in pairs):
            return None
        blank = dict.fromkeys((*operands(first), *operands(second)), 0)
        if node_key(first, facts, blank) != node_key(second, facts, blank):  # type: ignore[arg-type]
            return None
        self._room -= 1
        inputs = {pair: self._input(*pair, count) for pair, count in Counter(pairs).items()}
        return op.like(first, *map(inputs.get, pairs))

    def _can_pass(self, a: ir.Value | None, b: ir.Value | None) -> bool:
        """Whether a node after the If could read this pair of inputs as one value."""
        facts = self._facts
        computed = _is_computed(a, self.one, facts), _is_computed(b, self.other, facts)
        if a is None or b is None or not any(computed):
            return same_value(a, b, facts)
        makers = a.producer(), b.producer()
        if not all(computed) or any(m is None or m.op_type in _FUSES_WITH_READER for m in makers):
            return False
        if a.is_graph_output() or b.is_graph_output():
            return False
        # Sizes that a branch computes tell a back end more there than as an output of the If.
        if facts.content(a) is not None or facts.content(b) is not None:
            return False
        if self._partner.setdefault(a, b) is not b or self._partner.setdefault(b, a) is not a:
            return False
        forms = [(facts.dtype(value), facts.rank(value)) for value in (a, b)]
        return forms[0] == forms[1] and None not in forms[0] and forms[0][0] in PLAIN

    def _input(self, a: ir.Value | None, b: ir.Value | None, readers: int) -> Operand:
        if a is None or b is None or not _is_computed(a, self.one, self._facts):
            return _from_outside(a, self.one, self._facts)
        if (a, b) not in self.exports:
            if (draft := self.after(a, b, readers)) is not None:
                return draft
            self.exports[a, b] = ir.Value(type=ir.TensorType(self._facts.dtype(a)))  # type: ignore[arg-type]
        return self.exports[a, b]
