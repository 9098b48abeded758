"""Walks over protos, at every depth."""

import onnx


def bodies_of(owner):
    """A graph or a function and all graphs inside it; for a model, those of all its parts."""
    if isinstance(owner, onnx.ModelProto):
        return [body for part in (owner.graph, *owner.functions) for body in bodies_of(part)]
    found = [owner]
    for body in found:
        found += (graph for node in body.node for graph in subgraphs(node))
    return found


def subgraphs(node):
    if node.op_type not in ("If", "Loop", "Scan", "SequenceMap"):
        return []
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_of(owner):
    return [body for body in bodies_of(owner) if isinstance(body, onnx.GraphProto)]


def nodes_of(owner):
    return [node for body in bodies_of(owner) for node in body.node]


def defined_names(owner):
    names = [name for node in nodes_of(owner) for name in node.output if name]
    return names + [
        v.name for graph in graphs_of(owner) for v in (*graph.input, *graph.initializer)
    ]


def free_names(graph):
    """What a graph reads from outside, given that no name is defined twice."""
    own = {"", *defined_names(graph)}
    return [name for node in nodes_of(graph) for name in node.input if name not in own]


def rename(owner, names):
    for body in bodies_of(owner):
        lists = [names for node in body.node for names in (node.input, node.output)]
        if isinstance(body, onnx.FunctionProto):
            lists += [body.input, body.output]
        else:
            for part in (*body.input, *body.output, *body.initializer, *body.value_info):
                part.name = names.get(part.name, part.name)
        for each in lists:
            each[:] = [names.get(name, name) for name in each]


def forget_shapes(model):
    for graph in graphs_of(model):
        del graph.value_info[:]
        for output in graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")


def copy_of(proto):
    copy = type(proto)()
    copy.CopyFrom(proto)
    return copy
