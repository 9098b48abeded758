"""An immutable model: a small skeleton, and references to its weights."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from nbpasses.errors import ModelError
from nbpasses.io import protos, saving, tensors, wire
from nbpasses.io.blobs import Blob
from nbpasses.io.check import check
from nbpasses.io.disguises import WORKING_COPY
from nbpasses.io.from_ir import Writer
from nbpasses.io.names import renamings
from nbpasses.io.nodes import WorkingNode
from nbpasses.io.to_ir import Reader


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """A checked and sorted model that nothing can change."""

    skeleton: onnx.ModelProto
    """The model with a stub for each large tensor. Never edit it. Equal stubs mean equal bytes."""
    weights: Mapping[str, Blob]
    name: str
    """The file's or the graph's name, for display."""
    node_count: int
    """The nodes of all graphs and functions, without Constant nodes."""
    reserved: frozenset[str] = frozenset()
    """The names that training information or a quantization annotation refers to."""
    mutable: frozenset[str] = frozenset()
    """The initializers that training assigns to, which are not constants."""
    external: bool = False
    """Whether the source kept weights in external data."""
    was_proto: bool = False
    """Whether the user gave a ModelProto."""

    def __repr__(self) -> str:
        return f"<Snapshot {self.name!r}: {self.node_count:,} nodes>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Out of a pickle, the weights have new keys."""
        vars(self).update(state, weights={blob.key: blob for blob in state["weights"].values()})
        for tensor in protos.tensors(protos.roots(self.skeleton)):
            if tensor.data_location == tensors.EXTERNAL:
                tensor.external_data[0].value = tensors.blob_of_stub(tensor, state["weights"]).key

    @functools.cached_property
    def nbytes(self) -> int:
        """The size as one file. No weight is read."""
        return wire.total_size(saving.pieces(self.skeleton, self.weights))

    def tensor(self, proto: onnx.TensorProto) -> ir.TensorProtocol:
        """A tensor of the skeleton, lazy if it is a stub."""
        return tensors.from_proto(proto, self.weights)

    def to_ir(self) -> ir.Model:
        """A private working copy, in which what onnx-ir cannot hold travels in disguise.

        A sparse initializer has no `const_value`, a sparse attribute's value is bytes, and a map
        is an opaque type.
        """
        model = Reader(self.weights, WorkingNode).model(self.skeleton)
        model.meta[WORKING_COPY] = True
        return model

    def public_ir(self) -> ir.Model:
        """A copy that onnx-ir can save whole, for users and for foreign passes."""
        reader = Reader(self.weights)
        model = reader.model(self.skeleton)
        if reader.disguised:
            lost = " and ".join(sorted(reader.disguised))
            raise ModelError(
                f"An onnx_ir.Model cannot hold this model's {lost}; "
                "use the report's to_proto() or save(), or give a ModelProto."
            )
        return model

    def with_ir(self, model: ir.Model) -> "Snapshot":
        """A snapshot of an edited copy, which stays usable.

        A copy from `to_ir` is trusted to be valid and sorted. Any other is checked.
        """
        if WORKING_COPY not in model.meta:
            writer = Writer(self.skeleton, renamings(model))
            return self._checked(writer.model(model), writer.weights)
        writer = Writer(self.skeleton, {}, annotated=bool(self.reserved))
        skeleton = writer.model(model)
        return dataclasses.replace(
            self, skeleton=skeleton, weights=writer.weights, node_count=writer.node_count
        )

    def with_skeleton(self, skeleton: onnx.ModelProto) -> "Snapshot":
        """A snapshot of an edited copy of the skeleton, which it checks and takes over."""
        return self._checked(skeleton, dict(self.weights))

    def _checked(self, skeleton: onnx.ModelProto, weights: dict[str, Blob]) -> "Snapshot":
        survey = check(skeleton, weights, None)
        return dataclasses.replace(
            self,
            skeleton=skeleton,
            weights=weights,
            node_count=survey.node_count,
            reserved=survey.reserved,
            mutable=survey.mutable,
        )

    def to_proto(self) -> onnx.ModelProto:
        """A new ModelProto that holds all its weights."""
        return saving.whole(self.skeleton, self.weights)

    def save(self, path: str | os.PathLike[str], external_data: bool | str | None = None) -> Path:
        """Write the model, and replace what was at `path` only once that has succeeded.

        `external_data` is True or a file name for weights beside the model, and False for one
        file. By default the source's layout is kept, unless the model is too large for one file.
        """
        return saving.save(self.skeleton, self.weights, path, external_data, self.external)
