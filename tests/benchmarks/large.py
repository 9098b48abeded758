"""A 3 GB model with external data, under a cap on private memory. Linux only."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

from benchmarks.measure import best_time, in_new_process, peak_mib, print_table

WIDTH, LAYERS, CAP = 4096, 45, 500 * 10**6
PAUSE = 8  # seconds: for a moment after a removal, a virtual machine writes three times as fast


def write(folder):
    """Of every three weights, one is read through a Reshape and one through a Transpose."""
    graph = onnx.parser.parse_graph(f"g (float[N,{WIDTH}] t0) => (float[N,{WIDTH}] t{LAYERS}) {{}}")
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([WIDTH, WIDTH]), "square"))
    data = np.random.default_rng(0).standard_normal(WIDTH * WIDTH, np.float32)
    with open(folder / "model.data", "wb") as file:
        for layer in range(LAYERS):
            op = ("Identity", "Reshape", "Transpose")[layer % 3]
            dims = [WIDTH * WIDTH] if op == "Reshape" else [WIDTH, WIDTH]
            weight = graph.initializer.add(
                name=f"w{layer}", data_type=1, dims=dims, data_location=1
            )
            for key, value in (
                ("location", "model.data"),
                ("offset", file.tell()),
                ("length", data.nbytes),
            ):
                weight.external_data.add(key=key, value=str(value))
            file.write(data + layer)
            inputs = [weight.name, "square"][: 1 + (op == "Reshape")]
            graph.node.append(make_node(op, inputs, [f"m{layer}"]))
            graph.node.append(make_node("MatMul", [f"t{layer}", f"m{layer}"], [f"t{layer + 1}"]))
    opsets = [onnx.helper.make_opsetid("", 18)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def capped(source, target):
    import resource

    import nbpasses as nbp

    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    before = bytes_read()
    nbp.optimize(source)
    read = bytes_read() - before
    seconds = best_time(lambda: nbp.optimize(source).save(target), 1)
    return {
        "optimize and save, s": seconds,
        "peak MiB": peak_mib(),
        "MiB read to explain": read / 2**20,
    }


def report():
    rows = {}
    with tempfile.TemporaryDirectory() as name:
        source, target = Path(name, "source"), Path(name, "target")
        source.mkdir()
        write(source)
        for attempt in range(1, 4):
            time.sleep(PAUSE)
            copy = best_time(lambda: shutil.copytree(source, target), 1)
            shutil.rmtree(target)
            target.mkdir()
            time.sleep(PAUSE)
            ours = in_new_process(capped, source / "model.onnx", target / "model.onnx")
            shutil.rmtree(target)
            rows[f"run {attempt}"] = {"copy, s": copy} | ours
    print_table("3 GB with external data, under a 500 MB cap", rows, 2)
