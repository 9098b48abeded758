"""Optimize random graphs, and hold each result to every promise. Run it from the tests folder."""

import argparse
import contextlib
import sys
import time
from collections import Counter

import nbpasses as nbp
from properties.workers import RUNTIME_DIED, described, outcomes


def main():
    parser = argparse.ArgumentParser("python -m properties", description=__doc__)
    parser.add_argument("--graphs", type=int, default=1000, help="how many graphs that run")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first graph")
    parser.add_argument("--seeds", type=int, nargs="+", help="just these seeds")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument(
        "--thorough", action="store_true", help="try every variation on every graph"
    )
    parser.add_argument("--shrink", type=int, default=5, help="faults to shrink, of each kind")
    given = parser.parse_args()

    seeds = given.seeds or range(given.seed, given.seed + 2 * given.graphs + 100)
    counts, faults, started = Counter(), {}, time.monotonic()
    fired = Counter(dict.fromkeys(nbp.rules()["rule"], 0))
    with contextlib.closing(outcomes(seeds, given.jobs, given.thorough, given.shrink)) as found:
        for outcome in found:
            fired.update(outcome.fired)
            counts.update(seeds=1, graphs=int(outcome.feeds > 0), nodes=outcome.nodes)
            counts.update(feeds=outcome.feeds, trials=outcome.trials)
            if outcome.detail == RUNTIME_DIED:
                counts[RUNTIME_DIED] += 1
                print(f"Seed {outcome.seed} is skipped: {RUNTIME_DIED}", file=sys.stderr)
            if outcome.fault:
                faults.setdefault(outcome.fault, []).append(outcome.seed)
                print(described(outcome), flush=True)
            if counts["seeds"] % 1000 == 0:
                print(f"{counts['graphs']} graphs so far", file=sys.stderr, flush=True)
            if counts["graphs"] == given.graphs:
                break

    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    rarest = ", ".join(f"{rule} {count}" for rule, count in fired.most_common()[:-11:-1])
    if not given.seeds:
        print(f"{len(+fired)} of {len(fired)} rules fired. In the fewest graphs: {rarest}")
    for kind, failed in faults.items():
        print(f"{kind}: seeds", *failed)
    print(f"{sum(map(len, faults.values()))} faults in {time.monotonic() - started:.0f} s")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
