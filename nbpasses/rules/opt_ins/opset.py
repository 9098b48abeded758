"""Upgrade a model to a newer opset.

onnx's converter copies the weights, skips functions, drops metadata and changes what some nodes
mean, so the nodes are respelled here, in place.
"""

import onnx
import onnx_ir as ir

from nbpasses.engine.names import Names
from nbpasses.engine.plan import Options
from nbpasses.engine.proposal import Draft, DraftOutput
from nbpasses.engine.rule import opt_in
from nbpasses.engine.spelling import NewConstant, Source, Spelled, spell
from nbpasses.errors import OptionError
from nbpasses.facts import Facts, operators
from nbpasses.facts.graphs import bodies, node_name, walk
from nbpasses.io import Snapshot
from nbpasses.rules.opt_ins.adapters import NoEquivalent, adapted


def _least_ir_version(opset: int) -> int:
    return min(version for _, version, newest, *_ in onnx.helper.VERSION_TABLE if newest >= opset)


class _Respelling:
    """The nodes that say in a newer opset what one node said. Making it changes nothing yet."""

    def __init__(self, node: ir.Node, result: Draft, opset: int, facts: Facts) -> None:
        self._node, self._result = node, result
        self._spelled: dict[Draft, Spelled] = {}
        self._made: dict[Source, ir.Value] = {}
        pending = [result]
        while pending:
            draft = pending.pop()
            if (spelled := spell(draft, opset, facts)) is None:
                raise NoEquivalent(f"{draft.op_type} has no such inputs or attributes there")
            self._spelled[draft] = spelled
            pending += [given.draft for given in spelled.inputs if isinstance(given, DraftOutput)]

    def apply(self, names: Names) -> None:
        """The node itself becomes the last of them, and so keeps its outputs."""
        node, (sources, attributes) = self._node, self._spelled[self._result]
        inputs = [self._value(source, names) for source in sources]
        node.op_type = self._result.op_type
        node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            node.replace_input_with(index, value)
        node.attributes.clear()
        for attr in attributes:
            node.attributes.add(attr)

    def _value(self, source: Source | None, names: Names) -> ir.Value | None:
        node = self._node
        if source is None or isinstance(source, ir.Value):
            return source
        if source not in self._made:
            if isinstance(source, NewConstant):
                kind, (sources, attributes) = (
                    "Constant",
                    Spelled([], [ir.AttrTensor("value", source.tensor)]),
                )
            else:
                kind, (sources, attributes) = source.draft.op_type, self._spelled[source.draft]
            inputs = [self._value(given, names) for given in sources]
            output = self._made[source] = ir.Value(name=names.fresh(f"{node_name(node)}_{kind}"))
            new = ir.Node("", kind, inputs, attributes, outputs=[output], name="")
            node.prepend(new)
            if isinstance(source, DraftOutput) and source.draft.heir_of is node and node.name:
                new.name, node.name = node.name, names.fresh(f"{node.name}_{self._result.op_type}")
        return self._made[source]


def _respellings(model: ir.Model, facts: Facts, opset: int) -> list[_Respelling]:
    found = []
    for body in bodies(model):
        own = facts.layout.opsets[body].get("", opset)
        for node in walk(body) if own < opset else ():
            if node.domain or facts.layout.callee(node) is not None:
                continue
            try:
                if (draft := adapted(node, own, opset, facts)) is not None:
                    found.append(_Respelling(node, draft, opset, facts))
            except NoEquivalent as cause:
                raise OptionError(
                    f"The {node.op_type} node {node_name(node)!r} cannot go from opset {own} to "
                    f"{opset}: {cause}."
                ) from None
    return found


@opt_in(
    example="""<ir_version: 6, opset_import: ["": 11]>
        g (float[2, 3] x) => (float[2, 1] y) { y = ReduceMax<axes = [1]>(x) }""",
    example_options={"opset": 18},
)
def upgrade_opset(source: Snapshot, options: Options) -> tuple[Snapshot, str] | None:
    """With opset=, every node is spelled for that opset, so that its operators can be used."""
    opset = options.opset
    if opset is None:
        return None
    if not 1 <= opset <= operators.NEWEST_OPSET:
        raise OptionError(
            f"There is no opset {opset}; the newest known is {operators.NEWEST_OPSET}."
        )
    owners = (source.skeleton, *source.skeleton.functions)
    used = [
        i.version for owner in owners for i in owner.opset_import if i.domain in ("", "ai.onnx")
    ]
    if max(used, default=0) > opset:
        raise OptionError(f"opset={opset} would be a downgrade: the model is in opset {max(used)}.")
    if min(used, default=opset) == opset:
        return None
    if source.skeleton.training_info:
        raise OptionError("opset= cannot upgrade a model that holds training information.")
    model = source.to_ir()
    facts, names = Facts(model), Names(model)
    names.remember_existing()
    respellings = _respellings(model, facts, opset)
    for respelling in respellings:
        respelling.apply(names)
    for imports in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
        if "" in imports:
            imports[""] = opset
    why = f"opset= upgrades the model from opset {min(used)} to {opset}"
    if (version := _least_ir_version(opset)) > model.ir_version:
        why += f", which needs IR version {version}"
        for graph in facts.layout.graphs if model.ir_version < 4 else ():
            # They were listed as inputs only because they had to be, and are to stay constants.
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
        model.ir_version = version
    return source.with_ir(model), f"{why}."
