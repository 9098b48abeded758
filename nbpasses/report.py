"""The result of a run, and what a user can do with it."""

from collections.abc import Mapping
from typing import Any

from nbpasses import io
from nbpasses.engine.plan import Options, Plan
from nbpasses.engine.rule import Rule, Step
from nbpasses.engine.run import Run, run


class Report:
    def __init__(self, run: Run) -> None:
        self.run = run

    @property
    def model(self) -> Any:
        return self.to_proto() if self.run.source.was_proto else self.run.result.public_ir()

    def to_proto(self) -> Any:
        return self.run.result.to_proto()

    def save(self, path: Any, external_data: Any = None) -> Any:
        return self.run.result.save(path, external_data)


def explain(
    model: Any, stages: tuple[tuple[Rule, ...] | Step, ...], keywords: Mapping[str, Any], call: str
) -> Report:
    return Report(run(io.load(model), Plan(stages, Options.parse(keywords))))
