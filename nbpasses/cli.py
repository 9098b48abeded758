"""The command line. Results go to standard output, and everything else to standard error."""

import argparse
import contextlib
import errno
import json
import math
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import nbpasses as nbp
from nbpasses.engine.rule import members
from nbpasses.errors import suggestion
from nbpasses.parsing import flags
from nbpasses.pipeline import default_stages
from nbpasses.views.words import printable

# As for diff(1), and as a shell reports an interrupt.
SAME, DIFFERENT, TROUBLE, INTERRUPTED = 0, 1, 2, 130
_VERDICTS = {"identical": SAME, "close": SAME, "different": DIFFERENT}


class Result(NamedTuple):
    shown: object  # its str() is the text
    data: Callable[[], object]  # for --json
    status: int = SAME


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        result = arguments.command(arguments)
        _print(json.dumps(result.data(), indent=2) if arguments.json else str(result.shown))
        return result.status
    except (nbp.Error, OSError) as error:
        _tell(str(error))
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        traceback.print_exc()  # left to Python, the status would be 1, which means "different"
    return TROUBLE


def _print(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # Or Python would try again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` has had enough, which Windows reports as EINVAL.
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise


def _tell(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"nbpasses: {printable(message)}", file=sys.stderr)


def _parse(words: Sequence[str]) -> argparse.Namespace:
    top = flags.Parser(
        prog="nbpasses",
        description="Optimize ONNX models, and see what changed and why.",
        epilog="The exit status is 0 for success or the same, 1 for different, and 2 for an error.",
    )
    top.add_argument("--version", action="version", version=f"nbpasses {nbp.__version__}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[argparse.Namespace], Result], *models: str) -> flags.Parser:
        name, about = command.__name__.removeprefix("_"), command.__doc__
        parser = commands.add_parser(name, help=about, description=about)
        parser.set_defaults(command=command)
        for model in models:
            parser.add_argument(model.lower(), metavar=model)
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
        return parser

    optimize, explain = add(_optimize, "IN", "OUT"), add(_explain, "IN")
    diff, verify = add(_diff, "A", "B"), add(_verify, "A", "B")
    add(_rules)
    flags.add_layout(optimize)
    explain.add_argument("--why", metavar="NAME", help="tell only of this node or value")
    for parser in (optimize, explain):
        flags.add_files(parser)
        flags.add_options(parser)
        about = "run both models; unless they agree, write no model and fail"
        parser.add_argument("--verify", action="store_true", help=about)
    for parser in (diff, verify):
        parser.add_argument("--html", metavar="PATH", help="write the result as one page")
    for parser in (optimize, explain, verify):
        _add_verify_flags(parser)

    if not words or words[0].startswith("-"):
        return top.parse_args(words)
    if words[0] not in commands.choices:
        hint = suggestion(words[0], commands.choices)
        raise nbp.OptionError(f"There is no command {words[0]!r}{hint}")
    return commands.choices[words[0]].parse_words(words[1:])


_VERIFY_FLAGS: dict[str, dict[str, Any]] = {
    "inputs": {"metavar": "NPZ", "action": "append", "help": "a numpy.savez file of inputs"},
    "dims": {
        "metavar": "NAME=SIZES",
        "action": "append",
        "type": flags.sizes,
        "help": "a size or a shape",
    },
    "rtol": {"metavar": "X", "type": float, "help": "a relative tolerance"},
    "atol": {"metavar": "X", "type": float, "help": "an absolute tolerance"},
    "seed": {"metavar": "N", "type": int, "help": "the seed of invented inputs"},
    "providers": {"metavar": "NAME", "action": "append", "help": "an execution provider"},
    "custom_ops": {"metavar": "PATH", "action": "append", "help": "an operator library"},
}


def _add_verify_flags(parser: flags.Parser) -> None:
    for name, settings in _VERIFY_FLAGS.items():
        about = {"help": f"to verify: {settings['help']}"}
        parser.add_argument("--" + name.replace("_", "-"), **settings | about)


def _verify_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    found = {name: getattr(arguments, name) for name in _VERIFY_FLAGS}
    found["dims"] = flags.by_name(found["dims"])
    found["inputs"] = found["inputs"] and list(map(_arrays, found["inputs"]))
    return {name: value for name, value in found.items() if value is not None}


def _arrays(path: str) -> dict[str, Any]:
    import zipfile

    import numpy as np

    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise nbp.OptionError(f"{path!r} is not a numpy.savez file of plain arrays.") from None


def _optimize(arguments: argparse.Namespace) -> Result:
    """Write the optimized model, and say what changed."""
    report, result = _report(arguments)
    if result.status == SAME:
        report.save(arguments.out, arguments.external_data)
    else:
        _tell(f"{arguments.out!r} was not written, since the result did not pass --verify.")
    return result


def _explain(arguments: argparse.Namespace) -> Result:
    """Say what would change, what would stay, and why."""
    report, result = _report(arguments)
    if arguments.why is None:
        return result
    answer = report.why(arguments.why)
    changes = _rows(change for _, change in answer.steps)
    data = {"name": answer.name, "verdict": answer.verdict, "changes": changes}
    return Result(answer, lambda: data | {"kept": _rows(answer.kept)}, result.status)


def _report(arguments: argparse.Namespace) -> tuple[nbp.Report, Result]:
    settings = _verify_keywords(arguments)
    if settings and not arguments.verify:
        raise nbp.OptionError(f"--{min(settings).replace('_', '-')} needs --verify.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nbp.DecisionWarning)
        report = nbp.optimize(getattr(arguments, "in"), **flags.keywords(arguments))
    for note in report.notes:
        _tell(f"warning: {note}")
    flags.write_files(report, arguments)
    verdict = _verdict(report.verify(**settings)) if arguments.verify else None
    run = report.run

    def data() -> dict[str, Any]:
        return {
            "model": run.source.name,
            "nodes": {"before": run.source.node_count, "after": run.result.node_count},
            "bytes": {"before": run.source.nbytes, "after": run.result.nbytes},
            "notes": report.notes,
            "changes": _rows(run.changes),
            "kept": _rows(run.kept),
            "verification": verdict and verdict.data(),
        }

    if verdict is None:
        return report, Result(report, data)
    return report, Result(f"{report}\n{verdict.shown}", data, verdict.status)


def _diff(arguments: argparse.Namespace) -> Result:
    """Compare the structure and the weights of two models."""
    found = nbp.diff(arguments.a, arguments.b)
    if arguments.html is not None:
        found.to_html(arguments.html)
    comparison = found.comparison

    def data() -> dict[str, Any]:
        counts = {op: {"before": a, "after": b} for op, (a, b) in comparison.op_counts.items()}
        return {"differences": _rows(comparison.differences), "op_counts": counts}

    return Result(found, data, DIFFERENT if found else SAME)


def _verify(arguments: argparse.Namespace) -> Result:
    """Run two models, and compare what they compute."""
    found = nbp.verify(arguments.a, arguments.b, **_verify_keywords(arguments))
    if arguments.html is not None:
        found.to_html(arguments.html)
    return _verdict(found)


def _verdict(found: "nbp.Verification") -> Result:
    evidence, culprit = found.evidence, found.culprit
    if found.status not in _VERDICTS:
        _tell(f"Nothing was verified: {evidence.summary}")
    blamed = ("id", "rule", "node", "op", "value")
    data = {
        "status": found.status,
        "summary": evidence.summary,
        "culprit": culprit and {field: getattr(culprit, field) for field in blamed},
        "outputs": _rows(evidence.rows),
    }
    return Result(found, lambda: data, _VERDICTS.get(found.status, TROUBLE))


def _rules(arguments: argparse.Namespace) -> Result:
    """List every rule."""
    rules = list(members(default_stages()))
    lines, last = [], None
    for rule in rules:
        lines += [rule.pass_name] * (rule.pass_name != last)
        lines.append(f"  {rule.name} ({rule.safety}): {rule.summary}")
        last = rule.pass_name
    rows = [
        {"pass": rule.pass_name, "rule": rule.name, "safety": rule.safety, "summary": rule.summary}
        for rule in rules
    ]
    return Result("\n".join(lines), lambda: rows)


def _rows(records: Iterable[Any]) -> list[dict[str, Any]]:
    """Records as JSON can hold them: no pictures, and null for a number that is not finite."""

    def plain(value: object) -> object:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return [
        {
            field.replace("pass_name", "pass"): plain(value)
            for field, value in record._asdict().items()
            if field not in ("patch", "models")
        }
        for record in records
    ]
