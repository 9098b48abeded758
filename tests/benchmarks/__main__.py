"""Measure nbpasses beside other optimizers, and print Markdown tables."""

import argparse
from pathlib import Path

from benchmarks import corpus, interfaces, large, peers, scaling


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("what", choices=["build", "peers", "interfaces", "scaling", "large"])
    parser.add_argument("models", nargs="*", help="names in the corpus; by default all of a set")
    parser.add_argument("--set", choices=corpus.SETS, default="main")
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache" / "nbpasses-corpus")
    parser.add_argument("--tools", default=",".join(peers.TOOLS))
    parser.add_argument("--latency", action="store_true", help="also time our results")
    args = parser.parse_args()
    names = args.models or list(corpus.SETS[args.set])
    paths = [args.folder / f"{name}.onnx" for name in names]
    match args.what:
        case "build":
            corpus.build(paths)
        case "peers":
            peers.report(paths, args.tools.split(","), args.latency)
        case "interfaces":
            interfaces.report(paths)
        case "scaling":
            scaling.report()
        case "large":
            large.report()


main()
