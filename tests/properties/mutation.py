"""Small random edits, which turn a pattern into its neighbours. The result may be invalid."""

import numpy as np
import onnx
from onnx import numpy_helper

from properties.walking import bodies_of, graphs_of, nodes_of

_KIN = [
    group.split()
    for group in (
        "Add Sub Mul Div Min Max",
        "Abs Neg Relu Floor Ceil Round Sign Identity Sqrt Exp Log Tanh Sigmoid Erf Reciprocal Sin",
        "Less Greater LessOrEqual GreaterOrEqual Equal",
        "And Or Xor",
        "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare",
        "Softmax LogSoftmax Hardmax",
        "ArgMax ArgMin",
        "MaxPool AveragePool LpPool",
        "Squeeze Unsqueeze",
        "Expand Tile Reshape",
        "Conv ConvTranspose",
        "LayerNormalization RMSNormalization",
    )
]
_FLAGS = (
    "keepdims transA transB allowzero ceil_mode count_include_pad select_last_index new_axis "
    "noop_with_empty_axes fmod is_causal interleaved upper"
)
_ATTRIBUTES = {
    **dict.fromkeys(_FLAGS.split(), (0, 1)),
    **dict.fromkeys(("axis", "start", "end"), (0, 1, 2, -1, -2)),
    **dict.fromkeys(("alpha", "beta", "epsilon", "scale"), (0.0, 0.5, 1.0, -1.0, 2.0)),
    "auto_pad": ("VALID", "SAME_UPPER", "SAME_LOWER"),
    "to": (1, 2, 3, 6, 7, 9, 10, 11),
}


def _tensors(model):
    stored = [tensor for graph in graphs_of(model) for tensor in graph.initializer]
    held = [a.t for node in nodes_of(model) for a in node.attribute if a.name == "value"]
    return [tensor for tensor in stored + held if tensor.data_type in (1, 6, 7, 9, 10, 11)]


def change_an_element(rng, model):
    tensor = rng.choice(_tensors(model))
    array = numpy_helper.to_array(tensor).copy()
    old = rng.choice(array.ravel().tolist())
    if array.dtype.kind == "f":
        choices = (
            0.0,
            -0.0,
            1.0,
            -old,
            old * 1.01,
            old * 2,
            old + 1,
            np.inf,
            -np.inf,
            np.nan,
            1e-20,
        )
    else:
        choices = (0, 1, -1, 2, *((old + 1, old - 1, -old) if abs(old) < 99 else ()))
    with np.errstate(all="ignore"):
        array.flat[rng.choice([slice(None), rng.randrange(array.size)])] = rng.choice(choices)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_a_rank(rng, model):
    tensor = rng.choice(_tensors(model))
    dims = list(tensor.dims)
    tensor.dims[:] = rng.choice([[1, *dims], [*dims, 1], [1, 1, 1, *dims], dims[::-1]])


def change_an_operator(rng, model):
    node, kin = rng.choice([(n, kin) for n in nodes_of(model) for kin in _KIN if n.op_type in kin])
    node.op_type = rng.choice(kin)


def change_an_attribute(rng, model):
    node = rng.choice([node for node in nodes_of(model) if onnx.defs.has(node.op_type)])
    lists = [each for each in node.attribute if each.ints]
    if lists and rng.random() < 0.6:
        ints = rng.choice(lists).ints
        if rng.random() < 0.5:
            ints[:] = rng.sample(list(ints), len(ints))
        else:
            place = rng.randrange(len(ints))
            ints[place] = min(ints[place] + 1, 2**63 - 1)
        return
    name = rng.choice(sorted(_ATTRIBUTES.keys() & onnx.defs.get_schema(node.op_type).attributes))
    others = [each for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend(
        [*others, onnx.helper.make_attribute(name, rng.choice(_ATTRIBUTES[name]))]
    )


def swap_operands(rng, model):
    inputs = rng.choice([node for node in nodes_of(model) if len(node.input) > 1]).input
    inputs[-2:] = inputs[-2:][::-1]


def read_another_value(rng, model):
    body = rng.choice(bodies_of(model))
    index = rng.choice(range(len(body.node)))
    earlier = [name for node in body.node[:index] for name in (*node.input[:1], *node.output)]
    inputs = body.node[index].input
    inputs[rng.choice(range(len(inputs)))] = rng.choice(earlier)


def insert_a_node(rng, model):
    body = rng.choice(bodies_of(model))
    index = rng.choice(range(len(body.node)))
    inputs, name = body.node[index].input, f"m{rng.getrandbits(30)}"
    slot = rng.choice([slot for slot, given in enumerate(inputs) if given])
    op = rng.choice(["Identity", "Identity", "Neg", "Relu", "Abs", "Transpose"])
    node = onnx.helper.make_node(op, [inputs[slot]], [name])
    inputs[slot] = name
    body.node.insert(index, node)


_MUTATIONS = (
    *[change_an_element] * 3,
    *[change_an_attribute, change_an_operator] * 2,
    *(change_a_rank, swap_operands, read_another_value, insert_a_node),
)


def mutate(rng, model):
    for mutation in rng.sample(_MUTATIONS, len(_MUTATIONS)):
        try:
            return mutation(rng, model)
        except IndexError:  # the model has nothing of that kind to choose from
            continue
