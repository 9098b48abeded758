"""Copies of a model that differ only in what a diff must ignore, and random graphs to try it on."""

import itertools
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper


def scrambled(model, seed=0):
    """A copy with other internal names, and with its nodes and initializers in another order."""
    rng, serial = random.Random(seed), itertools.count()
    copy = onnx.ModelProto()
    copy.CopyFrom(model)

    def fresh():
        return f"t{rng.randrange(1000)}_{next(serial)}"

    def shuffle(field):
        items = list(field)
        rng.shuffle(items)
        del field[:]
        field.extend(items)

    def rename(body, outer, public=()):
        is_graph = isinstance(body, onnx.GraphProto)
        tensors = []
        if is_graph:
            tensors = [*body.initializer, *(sparse.values for sparse in body.sparse_initializer)]
        own = [getattr(each, "name", each) for each in (*body.input, *tensors)]
        own += [name for node in body.node for name in node.output]
        names = outer | {name: name if name in public else fresh() for name in own} | {"": ""}
        for node in body.node:
            node.name = fresh()
            node.input[:] = [names[name] for name in node.input]
            node.output[:] = [names[name] for name in node.output]
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    rename(attribute.g, names)
        for each in (*tensors, *body.value_info, *((*body.input, *body.output) * is_graph)):
            each.name = names.get(each.name, each.name)
        if is_graph:
            shuffle(body.initializer)
        else:
            body.input[:] = [names[name] for name in body.input]
            body.output[:] = [names[name] for name in body.output]
        shuffle(body.node)

    rename(copy.graph, {}, {each.name for each in (*copy.graph.input, *copy.graph.output)})
    for function in copy.functions:
        rename(function, {})
    shuffle(copy.functions)
    return copy


def model_of(nodes, outputs, initializers=(), inputs=("x",)):
    """A model whose inputs and outputs are all float[4]."""
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4]) for name in names]
        for names in (inputs, outputs)
    ]
    graph = helper.make_graph(nodes, "g", *ends, initializer=initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def repetitive_model(seed, size=30):
    """A random graph of few operators, so that it is full of twins, with some dead nodes."""
    rng = random.Random(seed)
    values, nodes, weights = ["x"], [], []
    reach = rng.choice([2, 4, size])
    for index in range(size):
        op = rng.choice(["Relu", "Relu", "Elu", "Sub", "Sub", "Mul"])
        inputs = [rng.choice(values[-reach:]) for _ in range(2 if op == "Sub" else 1)]
        if op == "Mul":
            array = np.full(4, rng.choice([2, 3]), np.float32)
            weights.append(numpy_helper.from_array(array, f"w{index}"))
            inputs.append(f"w{index}")
        nodes.append(helper.make_node(op, inputs, [f"v{index}"], f"n{index}"))
        values.append(f"v{index}")
    nodes.append(helper.make_node("Sum", rng.sample(values[-8:], 3), ["y"], "last"))
    return model_of(nodes, ["y"], weights)
