"""Timing, memory and tables."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path


def best_time(action, repeat=3, patience=10.0):
    """The least of a few runs: on a shared machine, noise only ever adds."""
    times = []
    while len(times) < repeat and sum(times) < patience:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_mib():
    """The most memory that this process has held. Linux only."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def in_new_process(function, *arguments):
    """What `function(*arguments)` returns in a fresh interpreter, or None if it fails."""
    call = f"{function.__name__}(*{[str(argument) for argument in arguments]!r})"
    code = f"import json; from {function.__module__} import *; print('\\n' + json.dumps({call}))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if done.returncode:
        print(f"{call} failed: {done.stderr.strip().splitlines()[-1:]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def print_table(title, rows, digits=0, mean=False):
    """`rows` maps a row's name to its cells by column. `mean` adds the geometric mean."""
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    if mean:
        whole = [column for column in columns if all(column in cells for cells in rows.values())]
        means = {c: statistics.geometric_mean(cells[c] for cells in rows.values()) for c in whole}
        rows = rows | {"geometric mean": means}

    def text(cell):
        return cell if isinstance(cell, str) else f"{cell:.{digits}f}"

    print(f"\n{title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(text(cells.get(column, '-')) for column in columns)} |")
    sys.stdout.flush()
