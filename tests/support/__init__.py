"""What many tests need: small models, and a judge that uses onnx and onnxruntime alone."""

from nbpasses.engine.examples import example_model as parse
from support.judge import assert_equivalent, feeds_for, interface, ops, outputs_of, session
from support.optimizing import fired, optimized, reasons

__all__ = [
    "assert_equivalent",
    "feeds_for",
    "fired",
    "interface",
    "ops",
    "optimized",
    "outputs_of",
    "parse",
    "reasons",
    "session",
]
