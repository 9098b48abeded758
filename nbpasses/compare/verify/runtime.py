"""Running models, and telling why one failed."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

import onnx
from onnx import TensorProto

from nbpasses.compare.verify.evidence import Feed
from nbpasses.compare.verify.model import NUMPY_TYPES, Model, is_random
from nbpasses.compare.verify.settings import Settings
from nbpasses.errors import OptionError, suggestion

_SECONDS = 600  # for one run; invented inputs can keep a Loop going for ever
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^(]*?\(.*?\)(?: const)?(?: \[with .*?\])?|\w+) "
)
_UNSUPPORTED = re.compile(r"NOT_IMPLEMENTED|is not a registered|Unsupported model IR|official")


class Failure(Exception):
    """onnxruntime would not load or run a model."""

    def __init__(self, message: str) -> None:
        nodes: list[tuple[str, str]] = re.findall(
            r"running (\w+) node\. Name:'(.*?)' Status Message:", message
        )
        self.op, self.node = nodes[-1] if nodes else ("", "")
        self.unsupported = bool(_UNSUPPORTED.search(message))  # no fault of the model's
        self.detail = _NOISE.sub("", " ".join(message.rpartition("Status Message:")[2].split()))
        self.kind = self.node, re.sub(r"-?\d+", "", self.detail)  # the same whatever the sizes
        where = f"{self.op} {self.node!r}: " if nodes else ""
        super().__init__(where + self.detail.strip().rstrip(".")[:300])


class Runtime:
    """onnxruntime, in a process of its own until the end of a `with` block."""

    def __init__(self, settings: Settings) -> None:
        """Raises ImportError without onnxruntime."""
        import onnxruntime

        from nbpasses.compare.verify import worker

        available = onnxruntime.get_available_providers()
        for provider in settings.providers:
            name = provider[0] if isinstance(provider, tuple) else provider
            if name not in available:
                hint = suggestion(str(name), available)
                raise OptionError(f"This onnxruntime has no provider {name!r}{hint}")
        self.settings, self._script = settings, worker.__file__
        self._process: subprocess.Popen[bytes] | None = None
        # Providers and operator libraries may need what the user loaded into this process.
        here = settings.custom_ops or settings.providers != Settings.providers
        self._worker = worker.Worker() if here else None

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *_: object) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()

    @property
    def is_running(self) -> bool:
        return bool(self._worker or self._process)

    def call(self, *call: Any) -> Any:
        result, error = self._worker.answer(*call) if self._worker else self._ask(call)
        if error is not None:
            raise Failure(error)
        return result

    def _ask(self, call: tuple[Any, ...]) -> Any:
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", self._script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        assert process.stdin and process.stdout
        try:
            pickle.dump(call, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except BaseException as error:  # after an interrupt too, its next answer would be stale
            self.__exit__()
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise Failure("onnxruntime crashed or ran out of memory") from None
            raise


class Session:
    """The one model that a runtime holds, until the end of a `with` block."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self._model, self._runtime = _with_numpy_types(model), runtime
        self._open()

    def _open(self) -> None:
        path, settings = str(self._model.write()), self._runtime.settings
        self._runtime.call("open", path, [*settings.providers], [*settings.custom_ops])

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        if self._runtime.is_running:
            self._runtime.call("close")

    def run(self, feed: Feed, seconds: float = _SECONDS) -> list[Any]:
        """The outputs in order. Whatever else `feed` holds besides inputs is left out."""
        if not self._runtime.is_running:
            self._open()
        taken = {name: value for name, value in feed.items() if name in self._model.inputs}
        return self._runtime.call("run", taken, seconds)


def _with_numpy_types(model: Model) -> Model:
    """The model with a Cast at each input and output, such as bfloat16, that numpy cannot hold."""

    def exotic(values: Iterable[onnx.ValueInfoProto]) -> list[onnx.ValueInfoProto]:
        return [v for v in values if v.type.tensor_type.elem_type not in {0, *NUMPY_TYPES}]

    graph = model.proto.graph
    typed = [v for v in graph.output if not v.HasField("type")]
    untyped = {v.name for v in typed} & {v.name for v in exotic(graph.value_info)}
    if not (exotic(graph.input) or exotic(graph.output) or untyped):
        return model
    model = model.copy()
    graph = model.proto.graph
    for value in graph.output:
        if value.name in untyped or exotic([value]):
            name = f"{value.name}/nbpasses.float"
            graph.node.append(onnx.helper.make_node("Cast", [value.name], [name], to=1))
            value.CopyFrom(onnx.ValueInfoProto(name=name))
    inner = {}
    for value in exotic(graph.input):
        if value.name in model.inputs and value.name not in model.defaults:
            inner[value.name] = value.type.tensor_type.elem_type
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in model.all_nodes():
        node.input[:] = [f"{name}/nbpasses.cast" if name in inner else name for name in node.input]
    for name, kind in inner.items():
        cast = onnx.helper.make_node("Cast", [name], [f"{name}/nbpasses.cast"], to=kind)
        graph.node.insert(0, cast)
    return model


def name_nodes(model: Model) -> None:
    """Name the unnamed nodes, so that a failure says where it happened."""
    taken = {node.name for node in model.all_nodes()}
    for node in model.all_nodes():
        if not node.name:
            name = next(filter(None, node.output), node.op_type)
            while name in taken:
                name += "'"
            node.name = name
            taken.add(name)


def seed_alike(a: Model, b: Model, seed: int) -> None:
    """Give each random node of `b` the seed of its counterpart in `a`: by name, else in order."""

    def unseeded(model: Model) -> list[onnx.NodeProto]:
        nodes = filter(is_random, model.all_nodes())
        return [node for node in nodes if all(a.name != "seed" for a in node.attribute)]

    first, second = unseeded(a), unseeded(b)
    shared = sorted({node.output[0] for node in first} & {node.output[0] for node in second})
    for nodes in (first, second):
        numbers = {name: number for number, name in enumerate(shared)}
        for node in nodes:
            number = numbers.setdefault(node.output[0], len(numbers))
            value = (seed + 7919 * (number + 1)) % 2**24
            given = value if node.op_type == "Dropout" else float(value)
            node.attribute.append(onnx.helper.make_attribute("seed", given))
