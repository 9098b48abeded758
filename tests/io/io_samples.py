"""Small models and file layouts for the tests of loading and saving."""

import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from nbpasses import io
from nbpasses.errors import ModelError

HEADER = '<ir_version: 10, opset_import: ["": 21, "local": 1]>\n'


def parse(text):
    return onnx.parser.parse_model(text if text.lstrip().startswith("<") else HEADER + text)


def weighted(seed=0, size=2048):
    """Two large weights and a small one."""
    model = parse("g (float[N] x) => (float[N] y) { y = Sum(x, a, b, c) }")
    rng = np.random.default_rng(seed)
    for name, count in (("a", size), ("b", size), ("c", 1)):
        model.graph.initializer.append(numpy_helper.from_array(rng.random(count, "f"), name))
    return model


def too_large_to_read_whole(seed=0):
    return weighted(seed, size=600_000)


def write(model, path, location=None, **options):
    """Save with onnx, which would otherwise edit the model."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    path.parent.mkdir(parents=True, exist_ok=True)
    if location or options:
        options |= {"save_as_external_data": True, "location": location}
    onnx.save(copy, path, **options)
    return path


def referring_to(location, path, count=2048, **entries):
    """A model file whose one weight is said to be at `location`."""
    model = parse("g (float[N] x) => (float[N] y) { y = Add(x, w) }")
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[count], data_location=1)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def weights_of(model):
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    return {t.name: numpy_helper.to_array(t).tobytes() for t in model.graph.initializer}


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def refusal(model):
    with pytest.raises(ModelError) as caught:
        io.load(model)
    message = str(caught.value)
    assert message.isprintable()
    assert message.endswith(".")
    return message


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("this account cannot make symbolic links")


def in_process(script, folder):
    """Run a script in `folder`. The time limit only keeps a hang from stopping the tests."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
