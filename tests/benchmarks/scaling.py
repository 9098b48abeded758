"""What ten times the nodes costs, for the shapes of graph that make optimizers quadratic."""

import tempfile

import onnx
from onnx.helper import make_function, make_graph, make_node, make_opsetid

from benchmarks.interfaces import display
from benchmarks.measure import best_time, in_new_process, peak_mib, print_table

OPSETS = [make_opsetid("", 18), make_opsetid("local", 1)]


def tensor(name):
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", 3])


def chain(steps):
    """Each step is a function from the names of its input and output to a node."""
    names = ["x", *(f"t{index}" for index in range(1, len(steps))), "y"]
    return [step(a, b) for step, a, b in zip(steps, names, names[1:], strict=False)]


def unary(op, **more):
    return lambda a, b: make_node(op, [a], [b], **more)


def identity_chain(count):
    return chain([unary("Identity")] * count), []


def mixed_chain(count):
    kinds = [
        unary("Transpose"),
        unary("Tanh"),
        unary("Transpose"),
        unary("Identity"),
        unary("Softmax"),
    ]
    return chain(kinds * (count // 5)), []


def many_users(count):
    nodes = [make_node("Identity", ["x"], [f"c{i}"]) for i in range(count // 2)]
    nodes += [make_node("Elu", [f"c{i}"], [f"e{i}"], alpha=1.0 + i // 2) for i in range(count // 2)]
    return [*nodes, make_node("Sum", [f"e{i}" for i in range(count // 2)], ["y"])], []


def many_subgraphs(count):
    def branch(op, source, name):
        nodes = [make_node("Identity", [source], [f"{name}i"]), make_node(op, [f"{name}i"], [name])]
        return make_graph(nodes, name, [], [tensor(name)])

    def step(a, b):
        branches = {
            "then_branch": branch("Sin", a, f"{b}p"),
            "else_branch": branch("Cos", a, f"{b}q"),
        }
        return make_node("If", ["c"], [b], **branches)

    return chain([step] * (count // 5)), []


def many_functions(count):
    body = chain([unary("Identity"), unary("Sin"), unary("Cos")])
    names = [f"F{index}" for index in range(count // 4)]
    functions = [make_function("local", name, ["x"], ["y"], body, OPSETS[:1]) for name in names]
    return chain([unary(name, domain="local") for name in names]), functions


SHAPES = {
    f.__name__: f for f in (identity_chain, mixed_chain, many_users, many_subgraphs, many_functions)
}


def write(shape, count, path):
    nodes, functions = SHAPES[shape](count)
    inputs = [tensor("x"), onnx.helper.make_tensor_value_info("c", onnx.TensorProto.BOOL, [])]
    graph = make_graph(nodes, shape, inputs, [tensor("y")])
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=OPSETS, functions=functions, ir_version=10),
        path,
    )


def costs(path, warm_up):
    import nbpasses as nbp

    display(nbp.optimize(warm_up))
    idle, reports = peak_mib(), []
    found = {"optimize": best_time(lambda: reports.append(nbp.optimize(path)), 1)}
    found["MiB"] = peak_mib() - idle
    found["display"] = best_time(lambda: display(reports[0]), 1)
    reports.pop().save(f"{path}.out.onnx")
    found["diff"] = best_time(lambda: nbp.diff(path, f"{path}.out.onnx").table, 1)
    return found


def report():
    large, growth = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for shape in SHAPES:
            paths = [f"{folder}/{count}.onnx" for count in (100, 10_000, 100_000)]
            for count, path in zip((100, 10_000, 100_000), paths, strict=True):
                write(shape, count, path)
            small, large[shape] = (in_new_process(costs, path, paths[0]) for path in paths[1:])
            growth[shape] = {name: large[shape][name] / small[name] for name in small}
    print_table("Seconds and memory at 100,000 nodes", large, 2)
    print_table("Over the same at 10,000 nodes", growth, 1)
