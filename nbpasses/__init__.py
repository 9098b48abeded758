"""Optimize ONNX models in a notebook, and see what changed and why.

import nbpasses as nbp

report = nbp.optimize("model.onnx")
report.save("smaller.onnx")
"""

from nbpasses import passes
from nbpasses.engine.proposal import Keep, Replace, op
from nbpasses.engine.record import EXACT, ROUNDING
from nbpasses.errors import Error, ModelError, OptionError, RuleError, SourceChangedError
from nbpasses.facts.graphs import attribute, producer

# `rules` is bound last, so that here it names the function and not the subpackage.
from nbpasses.pipeline import Pass, Pipeline, optimize, rule, rules
from nbpasses.report import Report

__all__ = [
    "EXACT",
    "ROUNDING",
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
    "attribute",
    "op",
    "optimize",
    "passes",
    "producer",
    "rule",
    "rules",
]
