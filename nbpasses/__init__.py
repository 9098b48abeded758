"""Optimize ONNX models in a notebook, and see what changed and why."""
