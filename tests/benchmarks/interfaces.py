"""What a user waits for, through each way in."""

import contextlib
import io
import subprocess
import sys
import tempfile

from benchmarks.measure import best_time, in_new_process, print_table


def display(thing):
    from IPython.core.formatters import DisplayFormatter

    return DisplayFormatter().format(thing)


def in_a_notebook(path, folder):
    import onnx
    import onnx_ir
    import onnxsim
    from IPython.core.interactiveshell import InteractiveShell

    import nbpasses as nbp

    target, proto, model = f"{folder}/out.onnx", onnx.load(path), onnx_ir.load(path)
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "nbpasses")
    times = {"file to file": best_time(lambda: nbp.optimize(path).save(target))}
    times["explain"] = best_time(lambda: nbp.optimize(path))
    with contextlib.redirect_stdout(io.StringIO()):
        times["%optimize"] = best_time(lambda: shell.run_line_magic("optimize", path))
    report = nbp.optimize(path)
    change = report.run.changes[len(report.run.changes) // 2]
    # Once each: the first time is the one that is felt, and it loads the libraries.
    times["first display"] = best_time(lambda: display(report), 1)
    times["why"] = best_time(lambda: display(report.why(change.node)), 1)
    explorer = report.explore()
    times["click"] = best_time(lambda: click(explorer), 1)
    times["reject"] = best_time(lambda: report.reject(change.id))
    times["diff"] = best_time(lambda: nbp.diff(path, target).table)
    times["ModelProto"] = best_time(lambda: nbp.optimize(proto).model)
    times["ir.Model"] = best_time(lambda: nbp.optimize(model).model)
    times["onnxsim, ModelProto"] = best_time(lambda: onnxsim.simplify(proto), patience=3)
    return times


def click(widget):
    """Select another row in the explorer's list."""
    import ipywidgets

    if isinstance(widget, ipywidgets.Select):
        widget.index = len(widget.options) // 2
        return True
    return any(map(click, getattr(widget, "children", ())))


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def report(paths):
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            command = ("-m", "nbpasses", "optimize", path, f"{folder}/cli.onnx")
            rows[path.stem] = in_new_process(in_a_notebook, path, folder)
            rows[path.stem]["command line"] = best_time(lambda command=command: python(*command))
    print_table("Seconds", rows, 3)
    imports = {
        name: best_time(lambda name=name: python("-c", f"import {name}"), 9, 20)
        for name in ("onnx_ir", "nbpasses")
    }
    imports["ratio"] = imports["nbpasses"] / imports["onnx_ir"]
    print_table("Seconds to start Python and import", {"import": imports}, 3)
