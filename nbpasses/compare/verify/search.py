"""Find inputs on which a model runs.

A graph rarely declares which sizes its strides, reshapes and tables accept. So the search starts
small, and when a run fails it keeps the first change that makes the run get further.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbpasses.compare.verify import sizes
from nbpasses.compare.verify.distance import arrays
from nbpasses.compare.verify.evidence import Feed, Trial
from nbpasses.compare.verify.feeds import Inventor, Shape
from nbpasses.compare.verify.model import Model, walk
from nbpasses.compare.verify.preview import Preview
from nbpasses.compare.verify.runtime import Failure, Session
from nbpasses.compare.verify.settings import Settings
from nbpasses.compare.verify.sizes import Choice
from nbpasses.errors import OptionError, suggestion

# The size of the first axis, the second, and so on.
_SIZES = {"usual": (2, 5, 7, 9), "distinct": (3, 4, 6, 8), "ones": (1,), "long": (5, 19, 17, 11)}
_ESSENTIAL = (
    ("random", "usual"),
    ("positive", "distinct"),
    ("zeros", "ones"),
    ("constant rows", "ones"),
)
_THOROUGH = (
    ("negative", "usual"),
    ("large", "distinct"),
    ("tiny", "usual"),
    ("edges", "distinct"),
    ("zeros", "usual"),
    ("negative zeros", "usual"),
    ("constant rows", "distinct"),
    ("random", "long"),
    ("large", "usual"),
)
_LONG = (131, 19)  # the second is for a model that refuses the first
_SQUARE = 64  # where the axes of a convolved input start
_MAX_ELEMENTS = 2**23  # in one input, unless the model or the user asks for more
_MAX_VALUE = 2**27  # elements in any value that the model computes, likewise
_PATIENCE = 45  # seconds of failed runs before the search gives up
_SLOW = 2  # seconds of one failed run, after which larger inputs are not tried
_ENDLESS = 20  # seconds after which a small model is taken to loop for ever


class _Success(NamedTuple):
    choice: Choice
    feed: Feed
    outputs: list[Any]


class Search:
    """Collects trials, and the outputs of the model on each."""

    def __init__(
        self, model: Model, inventor: Inventor, session: Session, settings: Settings
    ) -> None:
        self._model, self._inventor, self._session = model, inventor, session
        self._settings, self._inputs = settings, inventor.inputs
        self._positions = {node.name: at for at, node in enumerate(walk(model.proto.graph))}
        self._given: Feed = {}
        self._fixed: Choice = {}  # by the user
        self._learned: Choice = {}  # from failures
        self._found: list[Choice] = []
        self._preview = Preview(model)
        self._number = 0
        self._wasted, self._largest = 0.0, math.inf
        self.trials: list[Trial] = []
        self.outputs: list[list[Any]] = []
        self.failure = Failure("its inputs are too large to invent")

    def run(self) -> None:
        """Fill `trials`. If that stays empty, `failure` tells why."""
        for feed in self._settings.inputs:
            self._given = self._inventor.given(feed)
            if not self._add("given", self._start("usual")):
                self.trials.clear()
                break
        if self._settings.inputs:
            return
        plans = [*_ESSENTIAL, *(_THOROUGH if self._model.is_small else ())]
        listed = [len(v) for k, v in self._settings.dims.items() if k not in self._model.inputs]
        plans += [("random", "usual")] * (max([self._inventor.variants, *listed]) - len(plans))
        thresholds = max((len(item.role.thresholds) for item in self._inputs), default=0)
        plans += [("thresholds", "usual")] * min(thresholds, 12)
        plans += [("overrides", "usual")] * (2 if self._model.defaults else 0)
        for kind, style in plans:
            self._add(kind, self._start(style), repair=kind != "overrides")
        if self._found:
            self._vary(self._found[0])
            self._lengthen(self._found[0])
            self._start_afresh(self._found[0])

    def _vary(self, base: Choice) -> None:
        """Try each dimension alone: at a second size, at 1, and where it decides a branch."""
        for name in list(sizes.axes(self._inputs, base))[:8]:
            key, size = ("size", name), sizes.size(base, name)
            if key in self._fixed or isinstance(base.get(key), tuple):
                continue
            if all(sizes.size(found, name) == size for found in self._found):
                twins = [k for k in self._learned if k[0] == "size" and base.get(k) == size]
                for other, keys in itertools.product((2 * size, size + 1), ([key], twins)):
                    if keys and self._add("random", base | dict.fromkeys(keys, other), False):
                        break
            owners = [item for item in self._inputs if name in sizes.dims(item, base)]
            others = dict.fromkeys([1, *(other for item in owners for other in item.role.sizes)])
            for other in list(others)[:10] if self._model.is_small else ():
                self._add("random", base | {key: other}, False)

    def _lengthen(self, base: Choice) -> None:
        """Try one long item: windows, position buckets and patch counts show only there."""
        axes, strided = sizes.axes(self._inputs, base), sizes.strided(self._inputs, base)
        free = [name for name in axes if self._is_free(name, base)]
        inner = [name for name in free if axes[name]]
        # Where the data decides a size, as in speech, a short input makes a long output.
        lengths = _LONG[any(item.role.decides_size for item in self._inputs) :]
        for length in lengths if inner else ():
            longer = {("size", n): 3 * base["size", n] if n in strided else length for n in inner}
            batch = {("size", name): 1 for name in free if not axes[name]}
            if self._add("random", base | longer | batch, False):
                return

    def _start_afresh(self, base: Choice) -> None:
        """Try a decoder's first step, in which the past that it extends is empty."""
        pasts, others = set[int | str](), set[int | str]()
        for item in self._inputs:
            dims, joined = sizes.dims(item, base), item.role.extended_axis
            for axis, dim in enumerate(dims):
                (pasts if joined in (axis, axis - len(dims)) and axis else others).add(dim)
        free = [n for n in pasts - others if isinstance(n, str) and self._is_free(n, base)]
        if free:
            self._add("random", base | {("size", name): 0 for name in free}, False)

    def _is_free(self, name: str, choice: Choice) -> bool:
        """Whether neither the user nor other dimensions settle a size."""
        return ("size", name) not in self._fixed and type(choice.get(("size", name))) is int

    def _start(self, style: str) -> Choice:
        self._fixed = self._asked()
        # A size that once repaired a run may not be needed again, but a relation will be.
        known = {k: v for k, v in self._learned.items() if k[0] != "size" or type(v) is tuple}
        known |= self._fixed
        choice: Choice = {}
        for item in self._inputs:
            if item.is_integer:
                fills = self._inventor.fills(item)
                choice["fill", item.name] = fills[self._number % len(fills)]
        usual, taken = _SIZES[style], set[int]()
        strided = sizes.strided(self._inputs, known)
        for name, axis in sizes.axes(self._inputs, known).items():
            size = usual[min(axis, len(usual) - 1)]
            while style == "distinct" and size in taken and len(taken) < 6:
                size += 1
            taken.add(size)
            if axis and name in strided and style != "ones":
                size = _SQUARE if style == "usual" else size * 8
            choice["size", name] = size
        return choice | known

    def _asked(self) -> Choice:
        """What the user settled, by `dims=` or by giving an input."""
        fixed: Choice = {("fill", name): 0 for name in self._given}
        by_name = {item.name: item for item in self._inputs}
        dynamic = sizes.axes(self._inputs, {})
        shapes = {k: v.shape for k, v in self._given.items() if isinstance(v, np.ndarray)}
        for name, asked in self._settings.dims.items():
            if name in dynamic:
                fixed["size", name] = asked[self._number % len(asked)]
            elif name in by_name:
                dims = by_name[name].dims or asked
                fits = (isinstance(d, str) or d == s for d, s in zip(dims, asked, strict=True))
                if len(dims) != len(asked) or not all(fits):
                    raise OptionError(f"The input {name!r} has the shape {dims}, not {[*asked]}.")
                shapes.setdefault(name, asked)
            else:
                hint = suggestion(name, [*dynamic, *by_name])
                raise OptionError(f"The model has no dynamic dimension or input {name!r}{hint}")
        for name, item in by_name.items():
            if name in shapes:
                fixed["rank", name] = len(shapes[name])
                pairs = zip(sizes.dims(item, fixed), shapes[name], strict=False)
                fixed |= {("size", dim): size for dim, size in pairs if isinstance(dim, str)}
        return fixed

    def _add(self, kind: str, start: Choice, repair: bool = True) -> bool:
        """Add one trial, if one can be found from `start`."""
        outcome = self._solve(kind, start) if repair else self._attempt(kind, start)
        self._number += 1
        if isinstance(outcome, Failure):
            self.failure = outcome if outcome.detail else self.failure
            return False
        choice = outcome.choice
        # An integer that failed by chance, such as a zero divisor, is worth another try.
        self._learned |= {
            key: value
            for key, value in choice.items()
            if value != start.get(key) and not (key[0] == "fill" and self._model.is_small)
        }
        self._found.append(choice)
        names = list(sizes.axes(self._inputs, choice))[:6]
        label = ", ".join([kind, *(f"{name}={sizes.size(choice, name)}" for name in names)])
        extreme = kind in ("large", "tiny")
        self.trials.append(Trial(f"{len(self.trials)}: {label}", outcome.feed, extreme))
        self.outputs.append(outcome.outputs)
        return True

    def _solve(self, kind: str, choice: Choice) -> _Success | Failure:
        best = self._attempt(kind, choice)
        # Once some inputs are known, a large model is not worth many more failed runs.
        attempts = 1500 if self._model.is_small or not self.trials else 40
        if self._number > len(self.trials) + 1:  # searches have failed before
            attempts = min(attempts, 100)
        seen = set()
        while isinstance(best, Failure):
            failure, poor = best, None
            seen.add(failure.kind)
            for move in self._moves(choice, failure):
                attempts -= 1
                if attempts < 0 or self._wasted > _PATIENCE:
                    break
                outcome = self._attempt(kind, choice | move)
                novel = not self._found  # later, sizes only return to ones that worked
                if novel and isinstance(outcome, _Success) and self._is_poor(outcome, choice):
                    poor, attempts = poor or outcome, min(attempts, 100)
                elif isinstance(outcome, _Success) or self._further(outcome, failure, seen):
                    choice, best = choice | move, outcome
                    break
            if best is failure:
                return poor or failure
        return best

    def _is_poor(self, success: _Success, before: Choice) -> bool:
        """A size that strides shrink to 1 or 0 gets past any broadcast, and shows little."""
        old, new = (sizes.shapes(self._inputs, choice) for choice in (before, success.choice))
        strided = (item.name for item in self._inputs if item.role.convolved)
        shrunk = any(2 * math.prod(new[name][2:]) < math.prod(old[name][2:]) for name in strided)
        return shrunk or not any(array.size for array in arrays(success.outputs))

    def _moves(self, choice: Choice, failure: Failure) -> Iterator[Choice]:
        first = self._found[0] if self._found else {}
        worked = {k: sizes.size(first, k[1]) if k[0] == "size" else v for k, v in first.items()}
        order = sizes.axes(self._inputs, first)
        inner = {k: v for k, v in first.items() if k[0] == "size" and order.get(k[1])}
        proven = [self._learned, inner, *({key: value} for key, value in worked.items())]
        for move in itertools.chain(proven, sizes.moves(self._inputs, choice, failure.detail)):
            move = {key: value for key, value in move.items() if key not in self._fixed}
            if not move.items() <= choice.items() and not sizes.is_circular(choice | move):
                yield move

    def _further(self, new: Failure, old: Failure, seen: set[tuple[str, str]]) -> bool:
        if new.node != old.node and new.node in self._positions and old.node in self._positions:
            return self._positions[new.node] > self._positions[old.node]
        # The next check of the same node, or another node of a function.
        return bool(new.node) and new.kind not in seen

    def _attempt(self, kind: str, choice: Choice) -> _Success | Failure:
        shapes = sizes.shapes(self._inputs, choice)
        free = [
            math.prod(shapes[item.name])
            for item in self._inputs
            if any(
                isinstance(dim, str) and ("size", dim) not in self._fixed
                for dim in sizes.dims(item, choice)
            )
        ]
        if sum(free) > self._largest or max(free, default=0) > _MAX_ELEMENTS:
            return Failure("")
        if self._found and kind != "given" and not self._is_worth_running(shapes):
            return Failure("")
        fills = {name: fill for (what, name), fill in choice.items() if what == "fill"}
        try:
            feed = self._inventor.feed(kind, self._number, shapes, fills) | self._given
        except MemoryError:
            raise OptionError("Inputs of the sizes in dims= do not fit in memory.") from None
        limit = [_ENDLESS] if self._model.is_small and not self._fixed else []
        began = time.monotonic()
        try:
            return _Success(choice, feed, self._session.run(feed, *limit))
        except Failure as failure:
            spent = time.monotonic() - began
            self._wasted += spent
            if spent > _SLOW:
                self._largest = max(sum(free), 1000)
            return failure

    def _is_worth_running(self, shapes: Mapping[str, Shape]) -> bool:
        """Once the model runs, further shapes are not to be ruinous, nor to run by luck alone."""
        proven = sizes.shapes(self._inputs, self._found[0])
        if shapes == proven:
            return True
        first, other = self._preview.of(proven), self._preview.of(shapes)
        fits = bool(self._settings.dims) or other.largest <= max(2 * first.largest, _MAX_VALUE)
        return fits and (first.irregular or not other.irregular)
