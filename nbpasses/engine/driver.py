"""Run a set of rules on a model until none of them finds anything more."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence

import onnx_ir as ir

from nbpasses.engine import rule as roots
from nbpasses.engine import surgery
from nbpasses.engine.commit import Root, Workbench, commit
from nbpasses.engine.context import Context, find_pins
from nbpasses.engine.declarations import forget_stale_shapes
from nbpasses.engine.ledger import Ledger, LimitReached, Place
from nbpasses.engine.names import Names
from nbpasses.engine.plan import Options
from nbpasses.engine.proposal import Keep, Replace
from nbpasses.engine.rule import Rule
from nbpasses.engine.sketch import Sketcher
from nbpasses.engine.spelling import BrokenProposal
from nbpasses.errors import Error, RuleError
from nbpasses.facts.failures import may_not_load
from nbpasses.facts.graphs import is_used, op_name
from nbpasses.facts.knowledge import Knowledge
from nbpasses.io import Snapshot

Progress = Callable[[int, int], None]

_MOST_ROUNDS = 200
_MOST_CHANGES_PER_NODE = 20


class Driver:
    """A round visits each node once, and again wherever a change lands beside it.

    Rounds repeat with fresh facts until one changes and learns nothing. That last round is the
    proof that a second run would find nothing, and its near misses are the kept rows.
    """

    def __init__(
        self,
        model: ir.Model,
        source: Snapshot,
        rules: Sequence[Rule],
        options: Options,
        ledger: Ledger,
        progress: Progress | None,
    ) -> None:
        self._model, self._source, self._options = model, source, options
        self._rules, self._ledger, self._progress = rules, ledger, progress
        self._pins = find_pins(model, source, options)
        self._knowledge, self._names = Knowledge(), Names(model)
        self._apart: dict[ir.Value, Keep] = {}
        self._first_names: dict[ir.Value, str] = {}
        self._by_root: dict[str, list[Rule]] = defaultdict(list)
        for rule in rules:
            for root in rule.roots:
                self._by_root[root].append(rule)
        self._by_kind: dict[Hashable, list[Rule]] = {}
        self._order = {rule: index for index, rule in enumerate(rules)}
        self._misses: list[tuple[Rule, Root, Keep]] = []
        self._budget = self._visits = 0

    def run(self) -> None:
        changes = self._ledger.changes
        start = len(changes)
        try:
            for count in range(_MOST_ROUNDS):
                state = len(changes), self._knowledge.epoch, len(self._pins)
                self._round(first=count == 0)
                surgery.dismantle(n for n in self._bench.facts.layout.position if n.graph is None)
                if state == (len(changes), self._knowledge.epoch, len(self._pins)):
                    if len(changes) == start or not forget_stale_shapes(self._bench.facts):
                        break
            else:
                raise self._restless()
            for rule, root, keep in self._misses:
                self._ledger.keep(rule, self._bench.place(root), keep)
        finally:
            if len(changes) > start:
                self._names.separate(self._pins)

    def discard(self) -> None:
        """Free the working copy, once it has been written out."""
        surgery.dismantle(n for n in self._bench.facts.layout.position if n.graph is not None)
        self._knowledge.forget()

    def failing_node(self) -> Place | None:
        """After a run, the first node that onnx may refuse, though the model might run."""
        facts = self._bench.facts
        bodies = (graph for graph in facts.layout.graphs if graph is not self._model.graph)
        failing = [node for body in bodies for node in body if may_not_load(node, facts)]
        failing += (node for node in self._knowledge.doubted if node.graph is not None)
        return next(map(self._bench.place, failing), None)

    def _round(self, *, first: bool) -> None:
        model = self._model
        facts = Context(model, self._knowledge, self._source, self._options, self._pins)
        facts.apart = self._apart
        sketcher = Sketcher(facts, infer=False)
        self._bench = Workbench(facts, sketcher, self._names, self._ledger, self._first_names)
        self._misses = []
        nodes = [node for node in facts.layout.nodes if node.op_type != "Constant" or node.domain]
        if first:
            self._budget = len(self._ledger.changes) + 1000 + _MOST_CHANGES_PER_NODE * len(nodes)
        # Dead code goes first, so that nothing is learned from it or spent on it.
        self._sweep(roots.UNUSED, (n for n in reversed(nodes) if not any(map(is_used, n.outputs))))
        if first:
            self._sweep(roots.CONSTANT, self._constants())
            kinds = {root for rule in self._rules if rule.backward for root in rule.roots}
            for node in reversed(nodes):
                if node.graph is not None and node.op_type in kinds:
                    self._try(self._rules_for(node, backward=True), node)
        self._work_through([node for node in facts.layout.position if node.graph is not None])
        self._try_late_rules()
        self._sweep(roots.CONSTANT, self._constants())
        self._sweep(roots.FUNCTION, list(model.functions.values()))
        self._sweep(roots.MODEL, [model])

    def _try_late_rules(self) -> None:
        late = [rule for rule in self._rules if rule.late]
        kinds = {root for rule in late for root in rule.roots}
        position = self._bench.facts.layout.position
        again: list[ir.Node] = []
        nodes = [node for node in position if node.op_type in kinds and node.graph is not None]
        for node in sorted(nodes, key=position.__getitem__, reverse=True):
            for rule in late:
                fits = node.op_type in rule.roots and (node.version or 0) >= rule.since
                while fits and node.graph is not None:
                    again += (touched := self._try([rule], node)) or ()
                    fits = touched is not None
        self._work_through(again)

    def _constants(self) -> Iterable[ir.Value]:
        layout = self._bench.facts.layout
        for graph in layout.graphs:
            if graph not in layout.owner or layout.is_attached(graph):
                yield from list(graph.initializers.values())
                yield from [n.outputs[0] for n in graph if n.op_type == "Constant" and n.version]

    def _sweep(self, kind: str, candidates: Iterable[Root]) -> None:
        rules = self._by_root.get(kind)
        self._bench.facts.sweeps += 1
        for root in candidates if rules else ():
            if root.graph is not None:
                self._try(rules or (), root)

    def _work_through(self, nodes: list[ir.Node]) -> None:
        facts = self._bench.facts
        position = facts.layout.position.__getitem__
        waiting = set(nodes)
        queue = deque(sorted(waiting, key=position))
        while queue:
            node = queue.popleft()
            waiting.discard(node)
            if node.graph is None or (node.op_type == "Constant" and not node.domain):
                continue
            if again := self._try(self._rules_for(node, backward=False), node):
                fresh = sorted(
                    {other for other in (*again, node) if other not in waiting}, key=position
                )
                queue.extendleft(reversed(fresh))
                waiting.update(fresh)
            self._visits += 1
            if self._progress is not None and self._visits % 256 == 0:
                self._progress(self._visits, self._visits + len(queue))

    def _rules_for(self, node: ir.Node, *, backward: bool) -> list[Rule]:
        facts = self._bench.facts
        facts.refresh(node)
        kind = node.op_type
        if node.version is None:
            is_call = facts.layout.callee(node) is not None
            kind = roots.CALL if is_call else op_name(node) if node.domain else roots.MALFORMED
        traits = _traits(node, facts)
        key = kind, node.version, backward, traits
        if key not in self._by_kind:
            self._by_kind[key] = [
                rule
                for rule in (*self._by_root[kind], *self._by_root[roots.ANY])
                if (node.version or rule.since) >= rule.since
                and not (rule.after and traits.isdisjoint(rule.after))
                and (rule.backward or not backward)
                and not rule.late
            ]
            self._by_kind[key].sort(key=self._order.__getitem__)
        return self._by_kind[key]

    def _try(self, rules: Iterable[Rule], root: Root) -> list[ir.Node] | None:
        """Commit the first proposal that is not vetoed, and give the nodes to look at again."""
        bench = self._bench
        for rule in rules:
            try:
                outcome = rule.match(root, bench.facts)
                if outcome is None:
                    continue
                if not isinstance(outcome, Keep | Replace):
                    raise BrokenProposal(f"it answered {outcome!r}, not None, Keep or Replace")
                result = (
                    outcome if isinstance(outcome, Keep) else commit(bench, rule, root, outcome)
                )
            except (Error, LimitReached, MemoryError):
                raise
            except Exception as error:
                place = bench.place(root)
                broke = isinstance(error, BrokenProposal)
                what = "would break the graph" if broke else f"raised {type(error).__name__}"
                message = f"The rule {rule.name} {what} at {place.node!r} ({place.op}): {error}"
                raise RuleError(message) from error
            if isinstance(result, Keep):
                if not (rule.speculative and result.code == "no-saving"):
                    self._misses.append((rule, root, result))
            elif len(self._ledger.changes) > self._budget:
                raise self._restless()
            else:
                return result
        return None

    def _restless(self) -> RuleError:
        recent = Counter(change.rule for change in self._ledger.changes[-100:])
        own = {rule.name for rule in self._rules if not rule.built_in}
        names = sorted(recent, key=lambda name: (name not in own, -recent[name]))[:3]
        others = f", with {' and '.join(names[1:])}" if names[1:] else ""
        return RuleError(
            f"The rule {names[0]} never settles: it keeps finding more to change{others}."
        )


def _traits(node: ir.Node, facts: Context) -> frozenset[str]:
    """What the rules' `after` can ask for, so that most rules need not be called at most nodes."""
    traits, stored = [], True
    for value in node.inputs:
        if value is None:
            continue
        if (maker := value.producer()) is None:
            stored &= value.is_initializer()
        elif maker.op_type != "Constant":
            stored = False
            traits.append(maker.op_type)
    if stored:
        traits.append(roots.ALL_STORED)
    if node.outputs and facts.of(node.outputs[0]).content is not None:
        traits.append(roots.SMALL_INTEGERS)
    return frozenset(traits)
