"""nbpasses beside its peers, from file to file: nodes left, time, memory, size and agreement."""

import tempfile
from collections import defaultdict

import numpy as np
import onnx

from benchmarks.corpus import feeds_of
from benchmarks.measure import best_time, in_new_process, print_table
from benchmarks.tools import PEERS, TOOLS, cost

__all__ = ["TOOLS", "report"]


def largest_error(expected, model, feeds):
    """As a share of each output's peak."""
    from support import session

    try:
        runner = session(model)
    except Exception:
        return "does not load"
    errors = [
        np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf
        for feed, outputs in zip(feeds, expected, strict=True)
        for want, got in zip(outputs, runner.run(None, feed), strict=True)
    ]
    return f"{max(errors):.0e}" if max(errors) else "0"


def latency_ratio(original, optimized, feed):
    """The result's inference time over the input's, in turn, under onnxruntime's own optimizer."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    pair = [onnxruntime.InferenceSession(str(path), options) for path in (original, optimized)]
    times = [[], []]
    while len(times[0]) < 3 or sum(times[0]) < 2:
        for runner, spent in zip(pair, times, strict=True):
            spent.append(best_time(lambda runner=runner: runner.run(None, feed), 1))
    return min(times[1]) / min(times[0])


def report(paths, tools, latency):
    from support import ops, session

    nodes, seconds, memory, errors, ratios = (defaultdict(dict) for _ in range(5))
    for path in paths:
        name, original, feeds = path.stem, onnx.load(path), feeds_of(path)
        runner = session(original)
        expected = [runner.run(None, feed) for feed in feeds]
        nodes[name]["input"] = len(ops(original))
        del original, runner
        with tempfile.TemporaryDirectory() as folder:
            for number, tool in enumerate(tools):
                target = f"{folder}/{number}.onnx"
                if (figures := in_new_process(cost, tool, path, target)) is None:
                    continue
                result = onnx.load(target)
                nodes[name][tool] = len(ops(result))
                seconds[name][tool], memory[name][tool] = figures
                if tool not in PEERS:
                    errors[name][tool] = largest_error(expected, result, feeds)
                if tool == "nbpasses":
                    ratios[name]["file size"] = result.ByteSize() / path.stat().st_size
                    if latency:
                        ratios[name]["inference time"] = latency_ratio(path, target, feeds[0])
        if best := [count for tool, count in nodes[name].items() if tool in PEERS]:
            for tool in errors[name]:
                runs = errors[name][tool] != "does not load"
                ratios[name][f"nodes, {tool}"] = nodes[name][tool if runs else "nbpasses"] / min(
                    best
                )
    print_table("Nodes left", nodes)
    print_table("Over the input, and nodes over the best peer's", ratios, 3, mean=True)
    print_table("Largest error, as a share of the output's peak", errors)
    print_table("Seconds", seconds, 3, mean=True)
    large = {p.stem: seconds[p.stem] for p in paths if p.stat().st_size > 50 * 2**20}
    if large:
        print_table("Seconds, above 50 MiB", large, 3, mean=True)
    print_table("Peak MiB", memory)
