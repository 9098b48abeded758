"""If, Loop, Scan, local functions, sequences and optionals."""

import onnx

from properties.builder import Value
from properties.elements import BOOL, F32, FED, I64, NUMBERS
from properties.motifs.registry import grow, motif
from properties.motifs.shapes import scalar
from properties.sizes import FEEDS, Size, at, replaced, require
from properties.walking import free_names, nodes_of, rename

_DEEPEST = 3


def flag(b):
    """A scalar condition: fed, constant, negated, or decided by a size."""
    match b.one("fed", "fed", "fed", "constant", "not", "size"):
        case "fed":
            return b.input(BOOL, [], each=b.rng.sample([0, 1, 0, 1, 1], FEEDS))
        case "constant":
            return b.constant(b.chance(0.5), BOOL)
        case "not":
            return b.op("Not", flag(b))
    size = scalar(b, b.one(b.size(), *b.pick().shape))
    return b.op(b.one("Equal", "Greater"), size, b.constant(b.one(0, 1, 2, -1)), dtype=BOOL)


def result_like(b, value):
    """Something of a value's type and shape: mostly the latest that this scope has made."""
    fitting = [each for each in b.made if each[1:] == value[1:]]
    return fitting[-1] if fitting and b.chance(0.85) else value


def close(b, results, passed=()):
    """Make these the outputs of a body. Only a value in `passed` may be an input of it too."""
    taken = set()
    for value in results:
        if value.name in taken or (value not in b.made and value not in passed):
            (value,) = b.node("Identity", [value], [value[1:]])
        taken.add(value.name)
        tensor = b.draft.declare(b.graph.output, value, b.one(0, 0, 1))
        if b.chance(0.2):
            tensor.ClearField("shape")
    b.annotate()
    return b.graph


def parameter(b, dtype, shape):
    value = Value(b.name("p"), dtype, tuple(shape))
    b.draft.declare(b.graph.input, value, b.one(0, 0, 1))
    if None not in value.shape:
        b.pool.append(value)
    return value


def leaves(b, otherwise):
    unread = [v for v in b.made if v.name not in b.draft.read and v.dtype in FED]
    return unread[-3:] or [otherwise]


def sometimes_unread(b, values):
    b.draft.read.update(value.name for value in values[b.chance(0.5) :] if b.chance(0.3))


@motif(4)
def branches(b, fill=grow):
    require(b.depth < _DEEPEST)
    test, x = flag(b), b.pick(FED)
    first, second = b.inner(), b.inner()
    state = b.rng.getstate()
    fill(first, b.one(1, 2, 3))
    if b.chance(0.4):  # the same start in both
        later = b.rng.random()
        b.rng.setstate(state)
        fill(second, b.one(1, 2, 3))
        b.rng.seed(later)
    grow(second, b.one(0, 1, 2))
    ones = [value for value in leaves(first, x) if b.opset >= 11 or None not in value.shape] or [x]
    ones, others, results = ones + [x] * b.one(0, 0, 1), [], []
    for one in ones:
        kin = [v for v in (x, *second.made) if v.dtype == one.dtype and v.rank == one.rank]
        twins = [v for v in kin if v.shape == one.shape and None not in v.shape]
        if not (kin if b.opset >= 11 else twins):  # an older If gives one shape either way
            kin = [second.like(one.dtype, [2 if size is None else size for size in one.shape])]
        others.append(x if one is x and b.chance(0.7) else (twins or kin)[-1])
        sizes = zip(one.shape, others[-1].shape, strict=True)
        results.append((one.dtype, [m if m == n else None for m, n in sizes]))
    if ones[0].dtype == F32 and b.chance(0.25):  # the same end in both
        ones[0], others[0] = first.op("Tanh", ones[0]), second.op("Tanh", others[0])
    bodies = b.rng.sample([close(first, ones), close(second, others)], 2)
    sometimes_unread(b, b.node("If", [test], results, then_branch=bodies[0], else_branch=bodies[1]))


def step(body, states):
    """The next values of a loop's states: new, unchanged, or one another's."""
    results = []
    for state in states:
        twins = [other for other in states if other[1:] == state[1:]]
        if state.dtype == F32 and body.chance(0.3):
            results.append(body.op("Add", body.op("Sin", state), body.one(*twins)))
        else:
            results.append(body.one(result_like(body, state), result_like(body, state), *twins))
    return results


@motif(4)
def loop(b, fill=grow):
    require(b.depth < _DEEPEST)
    trips = b.one(0, 1, 1, 2, 3, 3, -1, Size((2, 1, 0, 3, 1)), b.size())
    limit = b.constant(trips) if isinstance(trips, int) else scalar(b, trips)
    go = b.one(None, True, True, True, flag)
    go, certain = (flag(b), False) if go is flag else (go and b.constant(True, BOOL), True)
    starts = [b.pick(FED) for _ in range(b.one(1, 1, 2, 3))]
    if b.chance(0.15):
        starts = [b.weights(b.dtype(NUMBERS), [2])]
    body = b.inner()
    counter, going = parameter(body, I64, []), parameter(body, BOOL, [])
    states = [parameter(body, *start[1:]) for start in starts]
    fill(body, b.one(0, 1, 2, 3))
    results, ends = step(body, states), [start[1:] for start in starts]
    if b.chance(0.2) and (start := b.pick(FED, range(1, 3))):  # a state that grows
        grown = parameter(body, start.dtype, (None, *start.shape[1:]))
        more = body.node("Concat", [grown, start], [grown[1:]], axis=0)
        body.op("Shape", grown, gives=[grown.rank], dtype=I64)
        starts, results, ends = [*starts, start], results + more, [*ends, grown[1:]]
    stops = go is not None and b.chance(0.3)
    if stops:
        going = b.one(
            lambda: body.op("Less", counter, body.constant(1), dtype=BOOL), lambda: flag(body)
        )()
    # With no trip, the shape of what is collected is whatever onnxruntime happens to infer.
    if certain and (trips if isinstance(trips, int) else min(trips)) > 0:
        for value in [v for v in leaves(body, counter) if None not in v.shape]:
            results.append(value)
            ends.append((value.dtype, (None if stops else trips, *value.shape)))
    graph = close(
        body, [going, *results], [going, *states] if b.chance(0.3) and going.name[0] == "p" else ()
    )
    sometimes_unread(b, b.node("Loop", [limit, go, *starts], ends, body=graph))


@motif(2)
def scan(b, fill=grow):
    require(b.depth < _DEEPEST and b.opset >= 9)
    x = b.pick(NUMBERS, range(1, 4))
    axis = b.axis(x.rank)
    length, starts = x.shape[axis], [b.pick(NUMBERS) for _ in range(b.one(0, 1, 2))]
    require(all(0 not in at(x.shape, feed) for feed in range(FEEDS)))  # onnxruntime would crash
    scanned = [(x, axis), *[(b.like(x.dtype, (length, 2)), 0) for _ in range(b.one(0, 1))]]
    b.rng.shuffle(scanned)
    body = b.inner()
    states = [parameter(body, *start[1:]) for start in starts]
    rows = [parameter(body, each.dtype, replaced(each.shape, axis)) for each, axis in scanned]
    fill(body, b.one(1, 2))
    collected = [value for value in leaves(body, rows[0]) if None not in value.shape] or rows
    places = [b.one(0, 0, value.rank) for value in collected]
    ends = [start[1:] for start in starts] + [
        (value.dtype, (*value.shape[:place], length, *value.shape[place:]))
        for value, place in zip(collected, places, strict=True)
    ]
    attributes = {
        "body": close(body, [*step(body, states), *collected]),
        "num_scan_inputs": len(scanned),
        "scan_input_axes": [axis for _, axis in scanned],
        "scan_output_axes": places,
    }
    if b.chance(0.5):
        attributes["scan_input_directions"] = [b.one(0, 1) for _ in scanned]
        attributes["scan_output_directions"] = [b.one(0, 1) for _ in collected]
    inputs = [*starts, *(each for each, _ in scanned)]
    sometimes_unread(b, b.node("Scan", inputs, ends, **attributes))


@motif(3)
def function(b, fill=grow):
    """A function takes whatever its body reads from outside, and is called once or twice."""
    require(b.depth < _DEEPEST and b.draft.model.ir_version >= 4)
    x, body = b.pick(FED), b.inner()
    fill(body, b.one(1, 2, 3))
    results = [*leaves(body, x), *[x] * b.one(0, 0, 1)]
    results = [v if v in body.made else body.node("Identity", [v], [v[1:]])[0] for v in results]
    stored = [
        onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
        for tensor in body.graph.initializer
    ]
    names = list(dict.fromkeys([*free_names(body.graph), *[x.name] * b.one(0, 1)]))
    made = b.draft.model.functions.add(name=b.name("F"), domain="local", input=names)
    made.node.extend([*stored, *body.graph.node])
    made.output.extend(value.name for value in results)
    given = {}
    for node in nodes_of(made):
        for attribute in node.attribute:
            if attribute.name in ("alpha", "axis", "perm", "keepdims", "to") and b.chance(0.3):
                name = b.name("a")
                given[name] = onnx.helper.get_attribute_value(attribute)
                if b.chance(0.3):  # a default, which the calls leave alone
                    made.attribute_proto.append(
                        onnx.helper.make_attribute(name, given.pop(name), attr_type=attribute.type)
                    )
                    b.draft.model.ir_version = max(b.draft.model.ir_version, 9)
                else:
                    made.attribute.append(name)
                kept = {"name": attribute.name, "type": attribute.type, "ref_attr_name": name}
                attribute.CopyFrom(onnx.AttributeProto(**kept))
    if b.chance(0.5):
        rename(made, {name: b.name("f") for name in names})
    known = {value.name: value for value in b.pool if value.dtype == F32}
    for again in range(b.one(1, 1, 2)):
        inputs = [
            b.like(*known[name][1:]) if again and name in known else Value(name, 0, ())
            for name in names
        ]
        given = {k: 0.7 if again and isinstance(v, float) else v for k, v in given.items()}
        sometimes_unread(b, b.node(made.name, inputs, [v[1:] for v in results], "local", **given))


@motif(2)
def sequence(b):
    require(b.opset >= 11)
    x = b.pick(NUMBERS, range(1, 4))
    axis = b.axis(x.rank)

    def build(op, *inputs, **attributes):
        return b.node(op, inputs, [(0, [])], **attributes)[0]

    if b.chance(0.4):
        size, keep, chunk = x.shape[axis], b.one(0, 1), b.one(None, None, 2, "list")
        count = size if isinstance(size, int) else 1
        require(count and (chunk is None or isinstance(size, int)))
        sizes = {
            None: [1] * count,
            2: [2] * (count // 2) + [1] * (count % 2),
            "list": [1, count - 1],
        }[chunk]
        given = [] if chunk is None else [b.constant(2 if chunk == 2 else sizes)]
        keep = keep if chunk is None else 1
        held = build("SplitToSequence", x, *given, axis=axis, keepdims=keep)
        items = [Value("", x.dtype, replaced(x.shape, axis, *[n] * keep)) for n in sizes]
        whole = isinstance(size, int) and keep
    else:
        items, whole = [x, b.like(x.dtype, x.shape)][: b.one(0, 1, 2, 2)], True
        held = (
            build("SequenceConstruct", *items) if items else build("SequenceEmpty", dtype=x.dtype)
        )
        for _ in range(b.one(0, 1, 2, 3) if items else 2):
            place = b.one(None, b.rng.randint(-len(items), max(len(items) - 1, 0)))
            where = [] if place is None else [b.constant(place)]
            if len(items) > 1 and b.chance(0.3):
                items.pop(-1 if place is None else place)
                held = build("SequenceErase", held, *where)
            else:
                item = b.like(x.dtype, x.shape)
                items.insert(len(items) if place is None else place, item)
                held = build("SequenceInsert", held, item, *where)
    for _ in range(b.one(1, 2, 3)):
        use = b.one("at", "at", "at", "length", "join")
        if use == "length":
            b.node("SequenceLength", [held], [(I64, [])])
        elif use == "join" and whole:
            shape = replaced(x.shape, axis, sum(item.shape[axis] for item in items))
            stacked = int(items[0].name != "" and b.chance(0.4))
            if stacked:
                axis %= x.rank
                shape = (*x.shape[:axis], len(items), *x.shape[axis:])
            b.node("ConcatFromSequence", [held], [(x.dtype, shape)], axis=axis, new_axis=stacked)
        else:
            place = b.rng.randrange(-len(items), len(items))
            b.node("SequenceAt", [held, b.constant(place)], [items[place][1:]])


@motif()
def optional(b):
    require(b.opset >= 15 and b.chance(0.5))
    x = b.pick(NUMBERS)
    if b.chance(0.3):
        kind = onnx.helper.make_tensor_type_proto(x.dtype, None)
        return b.node(
            "OptionalHasElement", b.node("Optional", [], [(0, [])], type=kind), [(BOOL, [])]
        )
    held = b.node("Optional", [x], [(0, [])])
    b.node("OptionalHasElement", held, [(BOOL, [])])
    b.node("OptionalGetElement", held, [x[1:]])
