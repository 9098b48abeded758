"""Steps that narrow what a model accepts."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from nbpasses.engine.context import named_parts
from nbpasses.engine.plan import Options
from nbpasses.engine.rule import opt_in
from nbpasses.errors import OptionError, suggestion
from nbpasses.facts import Facts, dims
from nbpasses.facts.graphs import node_name
from nbpasses.io import Snapshot
from nbpasses.rules.opt_ins.spent import is_spent, spend

Size = int | str | None  # fixed, named or open


def sizes_of(shape: ir.Shape | None) -> list[Size]:
    """A declared shape. A placeholder such as "?" and a negative size leave a dimension open."""
    sizes = [dim if isinstance(dim, int) else dim.value for dim in shape or ()]
    return [s if (s >= 0 if isinstance(s, int) else dims.is_name(s or "")) else None for s in sizes]


def _declare(value: ir.Value, sizes: Sequence[Size]) -> bool:
    """Set the dimensions that differ, and say whether any did. Denotations stay."""
    if value.shape is None:
        value.shape = ir.Shape(sizes)
        return True
    shape, old = value.shape.copy(), sizes_of(value.shape)
    for axis, size in enumerate(sizes):
        if size != old[axis]:
            shape[axis] = size
    value.shape = shape
    return old != list(sizes)


class _Meanings:
    """What each named dimension becomes: a number, or another name."""

    def __init__(self) -> None:
        self.of: dict[str, int | str] = {}

    def resolve(self, size: Size) -> Size:
        while isinstance(size, str) and size in self.of:
            size = self.of[size]
        return size

    def equate(self, declared: int | str, wanted: int | str, what: str) -> None:
        old, new = self.resolve(declared), self.resolve(wanted)
        if old == new or old is None or new is None:
            return
        if isinstance(old, str):
            self.of[old] = new
        elif isinstance(new, str):
            self.of[new] = old
        else:
            cause = (
                f"{declared!r} is also set to {old}" if old != declared else f"it is fixed at {old}"
            )
            raise OptionError(f"input_shapes= sets {what} to {new}, but {cause}.")


def _wanted_shape(
    value: ir.Value, given: Sequence[Size], meanings: _Meanings, model: ir.Model
) -> list[Size]:
    if not isinstance(value.type, ir.TensorType):
        raise OptionError(f"input_shapes= gives a shape for {value.name!r}, which is no tensor.")
    declared = [None] * len(given) if value.shape is None else sizes_of(value.shape)
    if len(declared) != len(given):
        raise OptionError(
            f"input_shapes= gives {value.name!r} rank {len(given)}; it has rank {len(declared)}."
        )
    given = sizes_of(ir.Shape(given))
    for axis, (old, new) in enumerate(zip(declared, given, strict=True)):
        what = f"axis {axis} of {value.name!r}"
        if isinstance(old, int) and isinstance(new, str) and not is_spent(model, new, old):
            raise OptionError(f"input_shapes= cannot open {what}, which is fixed at {old}.")
        if old is not None and new is not None:
            meanings.equate(old, new, what)
    return [new if old is None else old for old, new in zip(declared, given, strict=True)]


def _fix_inputs(
    model: ir.Model, asked: Mapping[str, int | Sequence[Size]], meanings: _Meanings
) -> list[ir.Value]:
    """Declare the new shapes, and give the inputs that they change."""
    inputs = {value.name or "": value for value in model.graph.inputs}
    shapes = {value: sizes_of(value.shape) for value in inputs.values() if value.shape is not None}
    for name, given in asked.items():
        if not isinstance(given, int) and name in inputs:
            shapes[inputs[name]] = _wanted_shape(inputs[name], given, meanings, model)
        elif not isinstance(given, int) and not is_spent(model, name):
            raise OptionError(f"input_shapes= names no input {name!r}{suggestion(name, inputs)}")
    coined = {s for g in asked.values() if not isinstance(g, int) for s in g if isinstance(s, str)}
    for name in sorted(coined):
        if isinstance(other := meanings.resolve(name), str) and other != name:
            raise OptionError(
                f"input_shapes= gives one dimension the names {name!r} and {other!r}."
            )
    named = coined | {size for shape in shapes.values() for size in shape if isinstance(size, str)}
    for name, given in asked.items():
        if not isinstance(given, int):
            continue
        if name in named:
            meanings.equate(name, given, f"the dimension {name!r}")
        elif name in inputs and not is_spent(model, name, given):
            raise OptionError(
                f"input_shapes= needs a shape for the input {name!r}, as in [{given}]."
            )
        elif not is_spent(model, name, given):
            raise OptionError(f"input_shapes= names no dimension {name!r}{suggestion(name, named)}")
    sizes = {name: meanings.resolve(name) for name in (*coined, *asked)}
    spend(model, [(name, size) for name, size in sizes.items() if isinstance(size, int)])
    return [v for v, shape in shapes.items() if _declare(v, [*map(meanings.resolve, shape)])]


def _check_default(value: ir.Value) -> None:
    default = value.const_value
    sizes = () if default is None else zip(default.shape, sizes_of(value.shape), strict=False)
    if default is not None and any(isinstance(new, int) and new != old for old, new in sizes):
        raise OptionError(
            f"input_shapes= does not fit the default of {value.name!r}: {[*default.shape]}."
        )


def _cannot_run(facts: Facts) -> list[ir.Node]:
    nodes = [node for node in facts.model.graph if node.version is not None and node.outputs]
    for node in nodes:
        facts.of(node.outputs[0])
    return [node for node in nodes if node.version is None]


@opt_in(
    example="g (float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }",
    example_options={"input_shapes": {"x": [1, 3]}},
)
def fix_input_shapes(source: Snapshot, options: Options) -> tuple[Snapshot, str] | None:
    """With input_shapes=, the inputs get these shapes, and a named dimension its size everywhere.

    In a shape, None leaves a dimension as it is, and a string names it.
    """
    if not options.input_shapes:
        return None
    model, meanings = source.to_ir(), _Meanings()
    changed = _fix_inputs(model, options.input_shapes, meanings)
    if not changed:
        return None
    for value in changed:
        _check_default(value)
    facts = Facts(model, mutable=source.mutable)
    if broken := _cannot_run(facts):
        already = {*map(node_name, _cannot_run(Facts(source.to_ir(), mutable=source.mutable)))}
        for node in broken:
            if node_name(node) not in already:
                raise OptionError(
                    f"input_shapes= does not fit the {node.op_type} node {node_name(node)!r}."
                )
    for part in named_parts(model):
        if isinstance(part, ir.Value) and part.shape is not None:
            if part.graph is not model.graph or not part.is_graph_input():
                _declare(part, _updated(part, meanings, facts))
    shapes = ", ".join(f"{value.name} to {sizes_of(value.shape)}" for value in changed)
    return source.with_ir(model), f"input_shapes= sets the shape of {shapes}."


def _updated(value: ir.Value, meanings: _Meanings, facts: Facts) -> list[Size]:
    declared, known = sizes_of(value.shape), facts.shape(value)
    is_output = value.graph is facts.model.graph and value.is_graph_output()
    sizes: list[Size] = []
    for axis, old in enumerate(declared):
        proven = known[axis] if known is not None and len(known) == len(declared) else None
        new = meanings.resolve(old)
        if isinstance(proven, int):
            new = proven
        elif isinstance(new, int) and (new != old or proven is not None) and not is_output:
            new = None  # a back end would believe the number, which may be that of other inputs
        sizes.append(new)
    return sizes


@opt_in(
    example="g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }",
    example_options={"freeze_initializers": True},
)
def freeze_initializers(source: Snapshot, options: Options) -> tuple[Snapshot, str] | None:
    """With freeze_initializers=, an input that has a default becomes that constant."""
    asked = options.freeze_initializers
    if not asked:
        return None
    model = source.to_ir()
    graph = model.graph
    defaults = {value.name or "" for value in graph.inputs if value.is_initializer()}
    for name in () if asked is True else asked:
        if name not in graph.initializers and not is_spent(model, name):
            if any(value.name == name for value in graph.inputs):
                raise OptionError(f"The input {name!r} has no default to freeze.")
            raise OptionError(
                f"freeze_initializers= names no initializer {name!r}{suggestion(name, defaults)}"
            )
    frozen = defaults if asked is True else defaults.intersection(asked)
    if not frozen or model.ir_version < 4:  # until then, they are constants already
        return None
    for value in graph.inputs:
        if value.name in frozen and value.const_value is not None:
            value.shape = ir.Shape(value.const_value.shape.numpy())
    graph.inputs[:] = [value for value in graph.inputs if value.name not in frozen]
    named = frozen.intersection(options.input_shapes or ()).union(() if asked is True else asked)
    spend(model, [(name, None) for name in named])
    what = f"{min(frozen)} a constant" if len(frozen) == 1 else f"{len(frozen):,} inputs constants"
    return source.with_ir(model), f"freeze_initializers= makes {what}."
