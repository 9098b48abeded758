"""The limits on a model. Each is above what real models need; docs/files.md states them."""

MAX_NESTING = 30
"""Levels of subgraphs. Protobuf itself parses no more than 31."""

MAX_CALL_DEPTH = 100
"""Levels of functions that call functions, as in the ONNX checker."""

MAX_RANK = 64
"""Dimensions of a stored tensor, as in numpy."""

MAX_FILE_BYTES = 2**31 - 1
"""The largest message that protobuf parses, and so the largest `.onnx` file."""

MAX_TEXT_BYTES = 2**28
"""The largest model that is read from or written as ONNX text."""

TOO_DEEP = f"The model nests subgraphs deeper than the limit of {MAX_NESTING} levels."
