"""The result of a run, and what a user can do with it. Each view loads when it is first shown."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbpasses import io
from nbpasses.engine.ledger import Subject
from nbpasses.engine.plan import Decisions, Options, Plan
from nbpasses.engine.record import ROUNDING
from nbpasses.engine.run import Run, run
from nbpasses.errors import OptionError
from nbpasses.io.pages import write_page
from nbpasses.steering import choices, recipe, replay
from nbpasses.views import tables
from nbpasses.views.progress import progress, waiting

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir
    import pandas as pd

    from nbpasses.views.diff import Diff
    from nbpasses.views.explorer import Explorer
    from nbpasses.views.verification import Verification
    from nbpasses.views.why import Answer

PathLike = str | os.PathLike[str]

OPTIMIZE = "nbp.optimize"
_TO_NO_EFFECT = (
    "The rejection leaves the result as it was, since other changes do the same work; "
    "protect= keeps a node or a value from all of them."
)
_ROUNDS_ANEW = (
    "In place of what was rejected, other changes that round have arisen; "
    "exact=True leaves out all of that kind, and accept() all that you do not name."
)


class Report:
    """What a run changed, what it kept, and why. Nothing changes a report: steering makes new ones.

    See it      changes, kept, notes, why(name), diff(), explore(), to_html(path)
    Steer it    reject(...), accept(...), as_python(), save_recipe(path)
    Ship it     verify(), model, to_proto(), save(path)
    """

    def __init__(
        self,
        run: Run,
        python: str = f"{OPTIMIZE}(model)",
        notes: Sequence[str] = (),
        earlier: Mapping[str, Subject] | None = None,
    ) -> None:
        self.run = run
        self.notes = tuple(notes)
        """What a recipe or a decision asked for and did not get, a sentence each."""
        self._python = python
        self._recipe_notes: tuple[str, ...] = self.notes  # these hold for steered reports too
        self._earlier = earlier or {}  # the ids of the reports and the recipe that led here

    @property
    def changes(self) -> pd.DataFrame:
        """A new table of the changes: id, pass, rule, safety, scope, node, op, why, and counts."""
        return tables.changes(self.run)

    @property
    def kept(self) -> pd.DataFrame:
        """A new table of the near misses: rule, scope, node, op, reason, why."""
        return tables.kept(self.run)

    @property
    def model(self) -> onnx.ModelProto | ir.Model:
        """A new copy of the result: a ModelProto for a ModelProto, else an `onnx_ir.Model`."""
        return self.to_proto() if self.run.source.was_proto else self.run.result.public_ir()

    def to_proto(self) -> onnx.ModelProto:
        """A new ModelProto of the result, with all its weights."""
        return self.run.result.to_proto()

    def save(self, path: PathLike, external_data: bool | str | None = None) -> Path:
        """Write the result. What was at `path` is replaced only once that has succeeded.

        `external_data` is True or a file name for weights beside the model, and False for one
        file. By default the source's layout is kept, unless the model is too large for one file.
        """
        with waiting("Saving"):
            return self.run.result.save(path, external_data)

    def why(self, name: str) -> Answer:
        """What became of a node or a value; if nothing, what stops each rule that came near."""
        from nbpasses.views.why import why

        return why(self.run, name)

    def diff(self, change: Any = None) -> Diff:
        """The differences between input and result, or those of one change (an id or a row)."""
        from nbpasses.compare.diff import of_change
        from nbpasses.views.diff import Diff

        if change is None:
            return diff(self.run.source, self.run.result)
        names = choices.selected(change, self.run.plan, self._known)
        if len(names) != 1 or not choices.is_id(names[0]):
            raise OptionError("diff() takes one change of report.changes, or nothing for all.")
        for made in self.run.changes:
            if made.id == names[0]:
                return Diff(of_change(made))
        raise OptionError(f"This report did not make the change {names[0]!r}.")

    def verify(self, **keywords: Any) -> Verification:
        """Run the input and the result, and name the change to blame if they differ.

        The keywords are those of `nbpasses.verify`.
        """
        from nbpasses.compare.verify import verify_run
        from nbpasses.views.verification import Verification

        with waiting("Verifying"):
            return Verification(verify_run(self.run, **keywords))

    def explore(self) -> Explorer:
        """A widget to filter the changes, see each, and switch them off. See its `.report`."""
        from nbpasses.views.explorer import explore

        return explore(self)

    def reject(self, *changes: Any) -> Report:
        """A new report without these changes, nor those that arise only after them.

        Give ids, names of rules or passes, rows of `report.changes`, or lists of them.
        """
        names = choices.selected(changes, self.run.plan, self._known)
        decisions = choices.after_reject(self.run.plan.decisions, names)
        if not names:
            return self
        report = self._steered("reject", names, decisions)
        undone = {change.id for change in self.run.changes} - {c.id for c in report.run.changes}
        if undone and report.run.result.skeleton == self.run.result.skeleton:
            report.notes += (_TO_NO_EFFECT,)
        if any(c.safety == ROUNDING and c.id not in self._known for c in report.run.changes):
            report.notes += (_ROUNDS_ANEW,)
        return report

    def accept(self, *changes: Any) -> Report:
        """A new report with only these changes, given as for `reject`. With none, nothing changes.

        A change that needs another, which is not accepted, is left out with a warning and a note.
        """
        names = choices.selected(changes, self.run.plan, self._known)
        decisions = choices.after_accept(self.run.plan, names, self._known)
        report = self._steered("accept", names, decisions)
        unmet = choices.unmet(self.run, report.run, names, self._known)
        report.notes = (*self._recipe_notes, *unmet)
        choices.warn(unmet)
        return report

    def as_python(self) -> str:
        """The line that makes this report again. A model that was no path is called `model`."""
        return self._python

    def save_recipe(self, path: PathLike) -> None:
        """Write the options and decisions as a small JSON file, which `recipe=` replays."""
        write_page(path, recipe.dumps(replay.record(self.run, self._known)))

    def to_html(self, path: PathLike) -> None:
        """Write one page that opens offline, with every change and no weights."""
        from nbpasses.views import html

        write_page(path, html.report_page(self.run, self.notes))

    def __copy__(self) -> Report:
        return self

    def __deepcopy__(self, memo: object) -> Report:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """The source and the plan, from which the run is made again."""
        state = {key: value for key, value in vars(self).items() if key != "run"}
        return _replayed, (self.run.source, self.run.plan), state

    def __repr__(self) -> str:
        from nbpasses.views import text

        return text.report(self.run, choices.brief(self.notes))

    def _repr_html_(self) -> str:
        from nbpasses.views import html

        return html.report(self.run, choices.brief(self.notes))

    @functools.cached_property
    def _known(self) -> dict[str, Subject]:
        return {**self._earlier, **choices.subjects(self.run)}

    def _steered(self, verb: str, names: Sequence[str], decisions: Decisions) -> Report:
        plan = dataclasses.replace(self.run.plan, decisions=decisions)
        steered = self.run if plan == self.run.plan else _run(self.run.source, plan)
        python = f"{self._python}.{verb}({', '.join(map(repr, names))})"
        notes = [note for note in self.notes if note not in (_TO_NO_EFFECT, _ROUNDS_ANEW)]
        report = Report(steered, python, notes, self._known)
        report._recipe_notes = self._recipe_notes
        return report


def explain(
    model: Any,
    stages: choices.Stages,
    keywords: Mapping[str, Any],
    call: str,
    model_spelling: str = "model",
) -> Report:
    """Run the stages. `call` and `model_spelling` are how Python spells what the user did."""
    keywords = dict(keywords)
    path = keywords.pop("recipe", None)
    options = Options.parse(keywords)
    stored = None if path is None else recipe.read(path)
    needed = stored.needs if stored else ()
    chosen = (*(options.only or ()), *(name for name in options.skip if name not in needed))
    choices.check_rule_names(chosen, stages)

    given = {key: getattr(options, key) for key, value in keywords.items() if value is not None}
    given |= {"recipe": os.fspath(path)} if stored else {}
    arguments = [repr(os.fspath(model)) if isinstance(model, str | os.PathLike) else model_spelling]
    arguments += (f"{key}={list(v) if type(v) is tuple else v!r}" for key, v in given.items())
    python = f"{call}({', '.join(arguments)})"
    if stored is None:
        return Report(_run(_snapshot(model), Plan(stages, options)), python)

    given.pop("recipe")
    plan, notes = replay.plan(stored, stages, given, restage=call == OPTIMIZE)
    again = functools.partial(_run, _snapshot(model))
    replayed, lapsed = replay.follow(stored, again(plan), again)
    choices.warn(notes := lapsed + notes)
    return Report(replayed, python, notes, replay.subjects(stored, plan.stages))


def _run(source: io.Snapshot, plan: Plan) -> Run:
    with progress(source.name) as advance:
        return run(source, plan, progress=advance)


def _replayed(source: io.Snapshot, plan: Plan) -> Report:
    return Report(_run(source, plan))


def diff(a: Any, b: Any) -> Diff:
    """What differs between any two models, whatever their internal names and node order.

    Each is a path, a ModelProto, an `onnx_ir.Model`, or a Report, which stands for its result.
    """
    from nbpasses.compare.diff import compare
    from nbpasses.views.diff import Diff

    return Diff(compare(_snapshot(a), _snapshot(b)))


def verify(a: Any, b: Any, **keywords: Any) -> Verification:
    """Run any two models in onnxruntime, and say whether they compute the same.

    Args:
        inputs: a dict from input names to arrays, or a list of them. By default they are invented.
        dims: sizes for named dimensions, or shapes for inputs, as in `{"batch": 2}`.
        rtol, atol: tolerances, in place of the judgement from the model's own rounding.
        seed: of the invented inputs.
        providers: onnxruntime's execution providers.
        custom_ops: the paths of operator libraries.
    """
    from nbpasses.compare.verify import verify as gather
    from nbpasses.views.verification import Verification

    with waiting("Verifying"):
        return Verification(gather(_snapshot(a), _snapshot(b), **keywords))


def _snapshot(model: Any) -> io.Snapshot:
    return model.run.result if isinstance(model, Report) else io.load(model)
