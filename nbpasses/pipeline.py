"""Passes as users hold them: explain, apply, compose, and write their own."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir

from nbpasses import io
from nbpasses.engine.plan import Options
from nbpasses.engine.proposal import Outcome
from nbpasses.engine.purity import guarded
from nbpasses.engine.record import EXACT, FOREIGN, ROUNDING
from nbpasses.engine.rule import Rule, Step, describe, members
from nbpasses.errors import ModelError, OptionError, RuleError, suggestion
from nbpasses.report import OPTIMIZE, Report, explain
from nbpasses.rules import OPT_INS
from nbpasses.steering import choices

if TYPE_CHECKING:
    import pandas as pd

Stage = tuple[Rule, ...] | Step

_user_rules: dict[str, Rule] = {}


class Pass(ir.passes.FunctionalPass):
    """A set of rules. It is also an `onnx_ir` pass, and never changes the model it is given."""

    def __init__(self, name: str, summary: str, stages: tuple[Stage, ...], spelling: str) -> None:
        self.name, self.summary, self.stages = name, summary, stages
        self.__doc__ = summary
        self._spelling = spelling  # how a user writes this pass in Python

    def __repr__(self) -> str:
        return f"<Pass {self.name}: {self.summary}>"

    def explain(self, model: Any, **options: Any) -> Report:
        """What this pass would change in a model, what stays, and why. See `nbpasses.optimize`."""
        return explain(model, (*OPT_INS, *self.stages), options, f"{self._spelling}.explain")

    def apply(self, model: Any, **options: Any) -> onnx.ModelProto | ir.Model:
        """The new model: a ModelProto for a ModelProto, and otherwise an `onnx_ir.Model`."""
        return self.explain(model, **options).model

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        run = self.explain(model).run
        return ir.passes.PassResult(run.result.public_ir(), modified=bool(run.changes))


class Pipeline(Pass):
    """Passes that run one after another: ours, or any `onnx_ir` pass, whose effect is one change.

    Example: `Pipeline(nbp.passes.eliminate_identity, NameFixPass()).explain(model)`
    """

    def __init__(self, *passes: ir.passes.PassBase | list[ir.passes.PassBase]) -> None:
        flat = [
            one for item in passes for one in (item if isinstance(item, list | tuple) else [item])
        ]
        if not flat:
            raise OptionError("A Pipeline needs at least one pass.")
        parts = [one if isinstance(one, Pass) else _foreign(one) for one in flat]
        stages = tuple(stage for part in parts for stage in part.stages)
        spelling = f"nbp.Pipeline({', '.join(part._spelling for part in parts)})"
        super().__init__("pipeline", ", then ".join(part.name for part in parts), stages, spelling)


def _foreign(foreign: ir.passes.PassBase) -> Pass:
    if isinstance(foreign, type):
        raise OptionError(f"A Pipeline takes a pass, not its class; write {foreign.__name__}().")
    if not isinstance(foreign, ir.passes.PassBase):
        raise OptionError(f"A Pipeline takes passes of nbpasses or of onnx_ir, not {foreign!r}.")
    name = type(foreign).__name__

    def rewrite(before: io.Snapshot, options: Options) -> tuple[io.Snapshot, str] | None:
        model = before.public_ir()
        untouched = before.with_ir(model)
        result = foreign(model)
        try:
            after = before.with_ir(result.model)
        except ModelError as error:
            raise RuleError(f"The pass {name} broke the model: {error}") from error
        # Its own word on whether it modified anything is not needed, and not always true.
        if after.skeleton == untouched.skeleton:
            return None
        return after, f"The onnx_ir pass {name} changed the model."

    doc = describe(type(foreign))["doc"]
    step = Step(name=name, pass_name=name, safety=FOREIGN, doc=doc, built_in=False, rewrite=rewrite)
    return Pass(name, step.summary, (step,), f"{name}()")


class UserRule(Pass):
    """A rule that `@nbp.rule` has added to `optimize`. It also runs alone, as a pass."""

    def __init__(self, added: Rule) -> None:
        super().__init__(added.name, added.summary, ((added,),), added.name)

    def remove(self) -> None:
        """Take the rule out of `optimize` and `rules()` again."""
        _user_rules.pop(self.name, None)


def rule(*operators: str, safety: str = ROUNDING) -> Callable[[Callable[..., Outcome]], UserRule]:
    """Add a rule of your own to `optimize`. Defining it again under the same name replaces it.

    The function gets each node of these operators and the facts, and changes nothing itself. It
    answers None (not my pattern), `Keep(code, why)` (a near miss) or `Replace(new outputs)`:

        @nbp.rule("Mul", safety=nbp.EXACT)
        def double_by_adding(node, facts):
            "Twice x is x + x."
            x, factor = node.inputs
            if facts.scalar(factor) == 2 and facts.rank(factor) == 0:
                return nbp.Replace(nbp.op.Add(x, x))

    Args:
        operators: such as "Add", or "com.example::Add" outside the default domain.
        safety: `EXACT` if outputs stay bit-identical, which `verify` then checks; else `ROUNDING`.
    """
    if not operators or not all(isinstance(name, str) for name in operators):
        raise OptionError('A rule names the operators that it looks at, as in @nbp.rule("Add").')
    for name in operators:
        if not re.search("::|^<", name) and not onnx.defs.has(name):
            known = (schema.name for schema in onnx.defs.get_all_schemas())
            raise OptionError(f"ONNX has no operator {name!r}{suggestion(name, known)}")
    if safety not in (EXACT, ROUNDING):
        raise OptionError(f"safety= takes {EXACT!r} or {ROUNDING!r}, not {safety!r}.")

    def add(match: Callable[..., Outcome]) -> UserRule:
        fields = describe(match)
        if fields["name"] in choices.rule_names(()):
            raise OptionError(
                f"nbpasses has a rule or pass {fields['name']!r}; choose another name."
            )
        added = _user_rules[fields["name"]] = Rule(
            match=guarded(match),
            roots=operators,
            safety=safety,
            pass_name=choices.USER_PASS,
            built_in=False,
            since=1,
            **fields,
        )
        return UserRule(added)

    return add


def default_stages() -> tuple[Stage, ...]:
    return (*OPT_INS, (*_user_rules.values(), *choices.BUILT_IN_RULES))


def optimize(model: Any, **options: Any) -> Report:
    """Run every default pass, and report what changed, what stayed, and why.

    Args:
        model: a path (.onnx or .onnxtxt), a ModelProto, an `onnx_ir.Model`, or what
            `torch.onnx.export` returns. It is never changed.
        only, skip: the passes or rules to run, or not to run. `nbpasses.rules()` lists them.
        protect: nodes or values that must stay, as names or globs.
        exact: use only rules that keep the outputs bit-identical.
        avoid_ops: operators that no rule may introduce.
        max_constant_bytes: the largest constant that a rule may compute.
        keep_boundaries: keep an Identity beside a subgraph's boundary.
        force: also rewrite nodes whose metadata has `nbpasses.keep`.
        recipe: a file from `Report.save_recipe`, whose options and decisions are replayed.
        input_shapes: fix shapes, as in `{"x": [1, 3, 224, 224]}` or `{"batch": 1}`.
        outputs: make these values the only outputs.
        freeze_initializers: treat inputs that have a default as constants.
        inline_functions: replace each call of a local function with its body.
        opset: upgrade to this opset, and fuse into the operators that it has.
    """
    return explain(model, default_stages(), options, OPTIMIZE)


def rules() -> pd.DataFrame:
    """Every rule, with its pass, its safety and a summary."""
    from nbpasses.views import tables

    return tables.rules(members(default_stages()))
