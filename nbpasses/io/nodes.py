"""The nodes of a working copy."""

from typing import TYPE_CHECKING

import onnx_ir as ir


class WorkingNode(ir.Node):
    """An `ir.Node` whose fields are read from their slots: the properties cost a tenth of a run."""

    __slots__ = ()

    if not TYPE_CHECKING:
        attributes, domain, graph = ir.Node._attributes, ir.Node._domain, ir.Node._graph
        inputs, name, op_type = ir.Node._inputs, ir.Node._name, ir.Node._op_type
        outputs, overload, version = ir.Node._outputs, ir.Node._overload, ir.Node._version
