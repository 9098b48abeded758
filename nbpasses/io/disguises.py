"""How what onnx-ir cannot hold travels in a working copy."""

import onnx
import onnx_ir as ir

ORIGIN = "nbpasses.origin"
"""In the `meta` of a graph: the GraphProto or FunctionProto that it was read from."""

WORKING_COPY = "nbpasses.working_copy"
"""In the `meta` of a model that only the engine edits, and keeps valid."""

SPARSE = "nbpasses.sparse"
"""In the `meta` of an initializer that has no `const_value`: its SparseTensorProto."""

QUANTIZATION = "quant_parameter_tensor_names"
"""In the `meta` of a value, where onnx-ir keeps it too: its quantization annotation."""

LONG_DOMAIN = "nbpasses.long_domain"
"""In the `meta` of a node that spelled the default domain as "ai.onnx"."""


class ForeignType(ir.OpaqueType):
    """A type that onnx-ir has no class for, such as a map."""

    def __init__(self, proto: onnx.TypeProto) -> None:
        super().__init__(domain="nbpasses", name=proto.SerializeToString().hex())
        self.proto = proto

    def __repr__(self) -> str:
        return " ".join(str(self.proto).split())
