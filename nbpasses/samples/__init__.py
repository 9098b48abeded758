"""Small models to try things on, stored as ONNX text beside this file."""

from importlib import resources

import onnx

from nbpasses.errors import OptionError
from nbpasses.io import text

NAMES = ("convnet", "transformer")


def sample(name: str) -> onnx.ModelProto:
    """A small model that looks like a real export. It has random weights and needs no download.

    Args:
        name: "transformer", an encoder block with shape arithmetic and a spelled-out
            normalization; or "convnet", an image classifier with BatchNormalization.
    """
    if name not in NAMES:
        raise OptionError(f"There is no sample {name!r}; choose {' or '.join(map(repr, NAMES))}.")
    return text.parse(resources.files(__name__).joinpath(f"{name}.onnxtxt").read_text("utf-8"))
