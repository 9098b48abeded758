"""Do the work in other processes, since onnxruntime crashes or hangs on some valid graphs."""

import gc
import multiprocessing
import queue
import traceback
from concurrent.futures import ThreadPoolExecutor

from properties import runtime
from properties.shrinking import shrink
from properties.trials import Outcome, examine

# Seconds to wait for what takes a hundredth of one. Giving up on the original only skips a graph.
_PATIENCE, _PATIENCE_WITH_ORIGINAL = 60, 2
RUNTIME_DIED = "onnxruntime died on the original"


def _serve(pipe, on_original):
    runtime.on_original = on_original
    gc.freeze()
    while True:
        task, arguments = pipe.recv()
        for answer in task(*arguments):
            pipe.send(answer)
        pipe.send(None)


def _examine(seed, thorough):
    try:
        yield examine(seed, thorough)
    except Exception:
        yield Outcome(seed, fault="the test itself raises", detail=traceback.format_exc(limit=-5))


def _context():
    """Where it can, a new worker starts from a process that has done the imports."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    return context


class Worker:
    def __init__(self):
        self.process = None

    def _ask(self, task, *arguments):
        """The task's last answer, even if the process then died."""
        if self.process is None:
            context = _context()
            (self.pipe, theirs), self.on_original = context.Pipe(), context.RawValue("b")
            self.process = context.Process(
                target=_serve, args=(theirs, self.on_original), daemon=True
            )
            self.process.start()
            theirs.close()
        self.pipe.send((task, arguments))
        last = None
        try:
            while self._has_answer():
                if (answer := self.pipe.recv()) is None:
                    return last
                last = answer
        except (EOFError, ConnectionError):
            pass
        self.close()
        return last

    def _has_answer(self):
        for waited in range(_PATIENCE):
            if self.pipe.poll(1):
                return True
            if self.on_original.value and waited >= _PATIENCE_WITH_ORIGINAL:
                break
        return False

    def examine(self, seed, thorough):
        outcome = self._ask(_examine, seed, thorough)
        if outcome is None and self.on_original.value:
            return Outcome(seed, detail=RUNTIME_DIED)
        return outcome or Outcome(seed, fault="crash or hang")

    def shrunk(self, outcome):
        """The outcome, with the smallest graph that shows its fault."""
        text = None if outcome.trial is None else self._ask(shrink, outcome)
        return outcome._replace(detail=text or outcome.detail)

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.process = None


def outcomes(seeds, jobs=1, thorough=False, shrunk=0):
    """The outcome of each seed, in order. The first so many faults of each kind are shrunk."""
    workers, idle, faults = [Worker() for _ in range(jobs)], queue.SimpleQueue(), []
    for worker in workers:
        idle.put(worker)

    def one(seed):
        worker = idle.get()
        try:
            outcome = worker.examine(seed, thorough)
            if outcome.fault:
                faults.append(outcome.fault)
                if faults.count(outcome.fault) <= shrunk:
                    return worker.shrunk(outcome)
            return outcome
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(jobs)
    try:
        yield from pool.map(one, seeds)
    finally:
        pool.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()


def described(outcome):
    return f"Seed {outcome.seed}: {outcome.fault}, in {outcome.trial}\n{outcome.detail}\n"
