"""onnxruntime, set up to run a graph exactly as it is written.

Some kernels end the whole process on inputs that they do not expect, and a notebook must outlive
that. So this file also runs as a script, which answers pickled calls and imports little.
"""

import os
import pickle
import sys
import threading
from typing import Any

import onnxruntime as ort


class Worker:
    """Holds one model at a time."""

    def answer(self, method: str, *arguments: Any) -> tuple[Any, str | None]:
        """The result of a call, or the message of its error."""
        try:
            return getattr(self, method)(*arguments), None
        except Exception as error:  # onnxruntime's errors share no base class
            return None, str(error)

    def open(self, path: str, providers: list[Any], libraries: list[str]) -> None:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        # In file order, the node that fails tells how far a set of inputs got.
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = False
        options.log_severity_level = 4
        # Repacked weights are summed in another order than computed ones.
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        for library in libraries:
            options.register_custom_ops_library(library)
        self._session = ort.InferenceSession(path, options, providers, enable_fallback=False)

    def run(self, feed: dict[str, Any], seconds: float) -> list[Any]:
        options = ort.RunOptions()
        options.log_severity_level = 4
        timer = threading.Timer(seconds, setattr, (options, "terminate", True))
        timer.start()
        try:
            return self._session.run(None, feed, options)
        finally:
            timer.cancel()
            if options.terminate:
                raise TimeoutError(f"it does not finish in {seconds} seconds")

    def close(self) -> None:
        self._session = None


def _serve() -> None:
    worker = Worker()
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # whatever a kernel prints must stay out of the answers
        while True:
            call = pickle.load(sys.stdin.buffer)
            pickle.dump(worker.answer(*call), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


if __name__ == "__main__":
    _serve()
