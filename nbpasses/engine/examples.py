"""The small models that stand beside each rule."""

import onnx

HEADER = '<ir_version: 10, opset_import: ["": 20]>\n'


def example_model(text: str) -> onnx.ModelProto:
    """A rule's example or near miss. Without a header of its own it is in opset 20."""
    return onnx.parser.parse_model(text if text.lstrip().startswith("<") else HEADER + text)
