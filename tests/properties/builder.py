"""Build a valid model node by node, knowing each value's type and its shape in every feed."""

import itertools
import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from properties import elements
from properties.elements import BOOL, F32, FED, FLOATS, I64, KINDS, NUMBERS, numpy_type
from properties.sizes import FEEDS, Size, at, broadcast, is_static, lift, most_elements, require

COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
_MOST_ELEMENTS = 1500


class Value(NamedTuple):
    name: str
    dtype: int
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)


class Draft:
    """What all the scopes of one model share."""

    def __init__(self, seed, opset, dtype, plain=False):
        self.rng, self.random = random.Random(seed), np.random.default_rng(seed)
        self.opset, self.dtype = opset, dtype
        least = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
        self.model = onnx.ModelProto(ir_version=self.rng.choice([least, least, max(least, 10)]))
        self.domains = {"": opset}
        self.feeds = [{} for _ in range(FEEDS)]
        self.read, self.names = set(), {}
        self.serial = itertools.count()
        self.plain = plain  # no constant is overridable, and no declared shape hides or lies
        self.stale = not plain and self.rng.random() < 0.1
        self.sizes = [self.dynamic_size() for _ in range(self.rng.choice([0, 1, 2, 2, 3]))]
        self.main = Scope(self, self.model.graph, None)

    def dynamic_size(self):
        rest = self.rng.sample([1, 1, 2, 3, 4, self.rng.choice([0, 0, 5])], FEEDS - 1)
        return Size((self.rng.choice([2, 3, 4]), *rest))

    def declare(self, infos, value, hide=0.0, stale=False):
        """Add a value to a list of inputs, outputs or value infos. `hide` leaves sizes open."""
        tensor = infos.add(name=value.name).type.tensor_type
        tensor.elem_type = value.dtype
        tensor.shape.SetInParent()
        for size in at(value.shape, 0) if stale else value.shape:
            dim = tensor.shape.dim.add()
            if size is None or (not self.plain and self.rng.random() < hide):
                if name := self.rng.choice(["", "?", f"u{next(self.serial)}"]):
                    dim.dim_param = name
            elif isinstance(size, int):
                dim.dim_value = size
            else:
                dim.dim_param = self.names.setdefault(size, f"N{len(self.names)}")
        return tensor

    def finish(self):
        main, graph = self.main, self.model.graph
        outputs = [
            value
            for value in main.made
            if main.chance(0.05 if value.name in self.read else 0.95 + self.plain)
            and not (self.plain and value.name in self.read)
        ]
        outputs += [value for value in main.wanted if value not in outputs]
        for value in outputs or main.made[-1:]:
            value = value if value.dtype in FED else main.cast(value, F32)
            self.declare(graph.output, value, main.one(0, 0, 1), self.stale and main.chance(0.5))
        main.annotate()
        if self.model.functions:
            self.model.ir_version = max(self.model.ir_version, 8)
        imports = [helper.make_opsetid(*pair) for pair in self.domains.items()]
        for owner in (self.model, *self.model.functions):
            owner.opset_import.extend(imports)
        graph.name = "g"
        return self.model


class Scope:
    """A graph under construction. A method raises Unfit rather than add what cannot run."""

    def __init__(self, draft, graph, outer):
        self.draft, self.graph, self.outer = draft, graph, outer
        self.rng, self.opset = draft.rng, draft.opset
        self.depth = 0 if outer is None else outer.depth + 1
        self.pool = [] if outer is None else list(outer.pool)  # what later motifs may read
        self.constants = {} if outer is None else dict(outer.constants)
        self.made, self.wanted = [], []

    # Choices

    def chance(self, probability):
        return self.rng.random() < probability

    def one(self, *options):
        return self.rng.choice(options)

    def size(self):
        if self.draft.sizes and self.chance(0.4):
            return self.rng.choice(self.draft.sizes)
        return 0 if self.chance(0.015) else self.one(1, 1, 2, 2, 3, 3, 4, 6)

    def axis(self, rank):
        require(rank)
        return self.spelled(self.rng.randrange(rank), rank)

    def spelled(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.35) else axis

    def axes(self, rank):
        require(rank)
        chosen = self.rng.sample(range(rank), min(rank, self.one(1, 1, 1, 2, 2, 3)))
        return [self.spelled(axis, rank) for axis in chosen]

    def dtype(self, among):
        usual = self.draft.dtype in among and self.chance(0.9)
        return self.draft.dtype if usual else self.one(among[0], self.rng.choice(among))

    def pick(self, among=elements.ALL, ranks=range(6), where=None):
        """A value to go on from: mostly the latest that fits, so that patterns meet."""
        fitting = [
            value
            for value in self.pool
            if value.dtype in among and value.rank in ranks and (where is None or where(value))
        ]
        if fitting and self.chance(0.95):
            return fitting[-1] if self.chance(0.75) else self.rng.choice(fitting)
        rank = self.rng.choice([r for r in (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5) if r in ranks])
        shape = [self.size() for _ in range(rank)]
        value = (self.weights if self.chance(0.15) else self.input)(self.dtype(among), shape)
        require(where is None or where(value))
        return value

    def like(self, dtype, shape):
        """Some value of just this type and shape."""
        fitting = [v for v in self.pool if v.dtype == dtype and v.shape == tuple(shape)]
        if fitting and self.chance(0.6):
            return self.rng.choice(fitting)
        return (self.weights if self.chance(0.2) else self.input)(dtype, shape)

    def narrowed(self, shape):
        """A shape that broadcasts with this one, and now and then widens it."""
        sizes = []
        for size in shape[self.one(0, 0, self.rng.randint(0, len(shape))) :]:
            if self.chance(0.08):  # a size that is 1 in some feeds only
                size = self.size() if size == 1 else lift(lambda n, m: n if m else 1, size, _SOME)
            sizes.append(1 if self.chance(0.3) else size)
        return (self.one(1, 1, 2), *sizes) if self.chance(0.06) else tuple(sizes)

    # Sources

    def name(self, stem="v"):
        return f"{stem}{next(self.draft.serial)}"

    def input(self, dtype, shape, each=None):
        """A new input of the model. `each` lists its contents, feed by feed."""
        if dtype not in FED:
            return self.cast(self.input(F32, shape), dtype)
        require(most_elements(shape) <= _MOST_ELEMENTS)
        value, draft = Value(self.name("x"), dtype, tuple(shape)), self.draft
        draft.declare(draft.model.graph.input, value, hide=0.06)
        for index, (feed, kind) in enumerate(zip(draft.feeds, KINDS, strict=True)):
            if each is None:
                feed[value.name] = elements.fill(draft.random, dtype, at(shape, index), kind)
            else:
                feed[value.name] = np.array(each[index], numpy_type(dtype)).reshape(shape)
        if each is None:
            self.pool.append(value)
        return value

    def weights(self, dtype, shape):
        if not is_static(shape):
            return self.input(dtype, shape)
        require(most_elements(shape) <= _MOST_ELEMENTS)
        kind = self.one(*["plain"] * 12, "ties", "ties", "ties", self.one("nan", "extreme"))
        return self.constant(elements.fill(self.draft.random, dtype, tuple(shape), kind), dtype)

    def constant(self, data, dtype=I64):
        """A constant in one of its spellings. A few are shared, and a few can be overridden."""
        with np.errstate(all="ignore"):
            array = np.asarray(data).astype(numpy_type(dtype))
        key = (dtype, array.shape, str(array) if array.dtype == object else array.tobytes())
        if key in self.constants and self.chance(0.6):
            return self.constants[key]
        draft, value = self.draft, Value(self.name("k"), dtype, array.shape)
        require(dtype in FED or elements.runs("Cast", self.opset, (dtype,), F32))
        tensor, listed = numpy_helper.from_array(array, value.name), draft.model.ir_version < 4
        if self.opset >= 9 and not draft.plain and self.chance(0.25):
            short = {I64: "value_int", F32: "value_float"}.get(dtype)
            if short and self.opset >= 12 and array.ndim < 2 and array.size and self.chance(0.4):
                attribute = helper.make_attribute(short + "s" * array.ndim, array.tolist())
            else:
                attribute = helper.make_attribute("value", tensor)
            self.graph.node.add(op_type="Constant", output=[value.name], attribute=[attribute])
        else:
            overridable = not listed and not draft.plain and dtype in NUMBERS and self.chance(0.03)
            local = not (listed or overridable) and self.chance(0.5)
            (self.graph if local else draft.model.graph).initializer.append(tensor)
            if listed or overridable:
                draft.declare(draft.model.graph.input, value)
            if overridable:
                with np.errstate(all="ignore"):
                    other = array + 1 if dtype in FLOATS else np.flip(array) // 2 + (array == 1) * 2
                draft.feeds[-1][value.name] = np.array(other, array.dtype)
        self.constants[key] = value
        return value

    # Nodes

    def node(self, op, inputs, results, domain="", **attributes):
        """Add a node as it is given. `results` holds a type and a shape for each output."""
        values = [Value(self.name(), dtype, tuple(shape)) for dtype, shape in results]
        require(all(v.rank <= 6 and most_elements(v.shape) <= _MOST_ELEMENTS for v in values))
        names = [value.name if value else "" for value in inputs]
        node = self.graph.node.add(op_type=op, input=names, output=[v.name for v in values])
        if domain:
            node.domain, self.draft.domains[domain] = domain, 1
        if self.chance(0.5):
            node.name = self.name("n")
        for name, given in attributes.items():
            kind = onnx.AttributeProto.INTS if isinstance(given, list) and not given else None
            node.attribute.append(helper.make_attribute(name, given, attr_type=kind))
        self.draft.read.update(names)
        self.adopt(values)
        return values

    def adopt(self, values):
        values = [value for value in values if value.dtype]  # sequences and optionals have none
        self.made += values
        self.pool += [value for value in values if None not in value.shape]

    def ops(self, op, inputs, results, **parameters):
        """Add a standard node. A parameter becomes an attribute or an input, by the opset."""
        require(elements.schema(op, self.opset))
        names, known = elements.formals(op, self.opset)
        inputs, attributes = list(inputs), {}
        for name, given in parameters.items():
            if given is None:
                continue
            if name in known:
                require(not isinstance(given, Value))
                attributes[name] = given
            else:
                require(name in names)
                inputs += [None] * (names.index(name) + 1 - len(inputs))
                if not isinstance(given, Value):
                    given = self.constant(
                        given, I64 if isinstance(given, list) else inputs[0].dtype
                    )
                inputs[names.index(name)] = given
        types = tuple(value and value.dtype for value in inputs)
        require(elements.runs(op, self.opset, types, results[0][0]))
        return self.node(op, inputs, results, **attributes)

    def op(self, op, *inputs, gives=None, dtype=None, **parameters):
        """A node with one output, which is like the first input unless `gives` or `dtype` say."""
        result = (dtype or inputs[0].dtype, inputs[0].shape if gives is None else gives)
        return self.ops(op, inputs, [result], **parameters)[0]

    def math(self, op, *operands, **parameters):
        """A broadcasting node. Plain numbers become constants."""
        dtype = next(each.dtype for each in reversed(operands) if isinstance(each, Value))
        values = [
            each
            if isinstance(each, Value)
            else self.constant(np.full(self.one(*[()] * 12, (1,), (1,), (1, 1, 1)), each), dtype)
            for each in operands
        ]
        if op in ("Add", "Mul", "Min", "Max", "And", "Or", "Equal") and self.chance(0.4):
            values.reverse()
        shape = broadcast(*(value.shape for value in values))
        require(self.opset >= 8 or op not in ("Min", "Max", "Sum", "Mean"))
        dtype = BOOL if op in COMPARISONS else dtype
        return self.op(op, *values, gives=shape, dtype=dtype, **parameters)

    def cast(self, value, dtype):
        return self.op("Cast", value, dtype=dtype, to=dtype)

    def inner(self):
        return Scope(self.draft, onnx.GraphProto(name=self.name("body")), self)

    def annotate(self):
        """Declare the shapes of inner values, as an exporter that saw one feed might."""
        if self.draft.stale or self.chance(0.3):
            outputs = {output.name for output in self.graph.output}
            for value in self.made:
                if value.name not in outputs and self.chance(0.7):
                    self.draft.declare(self.graph.value_info, value, stale=self.draft.stale)


_SOME = Size((1, 0, 1, 1, 0))
