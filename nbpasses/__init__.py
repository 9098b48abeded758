"""Optimize ONNX models in a notebook, and see what changed and why.

import nbpasses as nbp

report = nbp.optimize("model.onnx")
report.save("smaller.onnx")
"""

import importlib
from typing import TYPE_CHECKING, Any

from nbpasses import passes
from nbpasses.engine.proposal import Keep, Replace, op
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.errors import Error, ModelError, OptionError, RuleError, SourceChangedError
from nbpasses.facts.graphs import attribute, producer

# `rules` is bound last, so that here it names the function and not the subpackage.
from nbpasses.pipeline import Pass, Pipeline, optimize, rule, rules
from nbpasses.report import Report, diff, verify
from nbpasses.samples import sample
from nbpasses.steering.choices import DecisionWarning

if TYPE_CHECKING:
    from nbpasses.views.diff import Diff
    from nbpasses.views.verification import Verification

__version__ = "0.1.0"

__all__ = [
    "EXACT",
    "ROUNDING",
    "DecisionWarning",
    "Diff",
    "Error",
    "Keep",
    "ModelError",
    "OptionError",
    "Pass",
    "Pipeline",
    "Replace",
    "Report",
    "RuleError",
    "SourceChangedError",
    "Verification",
    "attribute",
    "diff",
    "op",
    "optimize",
    "passes",
    "producer",
    "rule",
    "rules",
    "sample",
    "verify",
]

_ON_FIRST_USE = {"Diff": "nbpasses.views.diff", "Verification": "nbpasses.views.verification"}


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return getattr(importlib.import_module(_ON_FIRST_USE[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext nbpasses` calls this, to add `%optimize` and `%%optimize`."""
    from nbpasses.magic import register

    register(shell)
