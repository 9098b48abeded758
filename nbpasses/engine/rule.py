"""The contract of a rule, and of a step that rewrites the whole model at once."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from nbpasses.engine.plan import Options
from nbpasses.engine.proposal import Keep, Outcome
from nbpasses.engine.record import OPT_IN
from nbpasses.io import Snapshot

# Roots other than an operator ("Add", or "com.example::Add"), and what the rule is then given.
ANY = "<any>"  # every node but a Constant
CALL = "<call>"  # a node that calls a local function
UNUSED = "<unused>"  # a node whose outputs nobody reads
MALFORMED = "<malformed>"  # a standard operator that departs from its schema
CONSTANT = "<constant>"  # the value of an initializer or of a Constant node
FUNCTION = "<function>"  # a local function
MODEL = "<model>"  # the model

# Besides the operators that make a node's inputs, what a rule's `after` may ask for.
ALL_STORED = "<all stored>"  # every input is a constant or an initializer
SMALL_INTEGERS = "<small integers>"  # the facts follow the result element by element

OPT_IN_PASS = "opt_in"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Member:
    """What the catalogue lists of a rule or a step."""

    name: str
    pass_name: str
    safety: str
    doc: str
    # ONNX text on which it fires, and on which it gives a kept row. The header may be left out.
    example: str = ""
    near_miss: str = ""
    example_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    built_in: bool = True

    @functools.cached_property
    def summary(self) -> str:
        return " ".join(self.doc.split("\n\n")[0].split())


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Rule(Member):
    match: Callable[[Any, Any], Outcome]  # (root, facts); it changes nothing
    roots: tuple[str, ...]
    after: tuple[str, ...] = ()  # it is tried only behind one of these operators, if any are given
    since: int = 7  # before opset 7, operators broadcast differently and few rules hold
    # Also tried from the outputs backward first, so that one change takes a whole chain with it.
    backward: bool = False
    late: bool = False  # tried only when the other rules have been through the whole graph
    speculative: bool = False  # it offers another spelling, and saving nothing is no near miss


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Step(Member):
    # The new model and a sentence about it; a Keep; or None if there is nothing to do.
    rewrite: Callable[[Snapshot, Options], tuple[Snapshot, str] | Keep | None]


def describe(function: Callable[..., Any]) -> dict[str, Any]:
    return {"name": function.__name__, "doc": inspect.getdoc(function) or function.__name__}


class Family:
    """The rules of one pass. `@family.rule(...)` adds one; they are tried in the order added."""

    def __init__(self, name: str, summary: str) -> None:
        self.name, self.summary = name, summary
        self.rules: list[Rule] = []

    def rule(
        self, *roots: str, safety: str, **more: Any
    ) -> Callable[[Callable[..., Outcome]], Rule]:
        def add(match: Callable[..., Outcome]) -> Rule:
            fields = describe(match) | more
            self.rules.append(
                Rule(match=match, roots=roots, safety=safety, pass_name=self.name, **fields)
            )
            return self.rules[-1]

        return add

    def include(self, *topics: "Family") -> None:
        """Take in the rules of a family's files, in this order."""
        rules = (rule for topic in topics for rule in topic.rules)
        self.rules += (dataclasses.replace(rule, pass_name=self.name) for rule in rules)


def opt_in(**more: Any) -> Callable[[Callable[..., Any]], Step]:
    """Make a Step of a function that does nothing unless its option is given."""

    def make(rewrite: Callable[..., Any]) -> Step:
        return Step(
            rewrite=rewrite, safety=OPT_IN, pass_name=OPT_IN_PASS, **describe(rewrite), **more
        )

    return make


def members(stages: Iterable[tuple[Rule, ...] | Step]) -> Iterator[Rule | Step]:
    """Every rule and step of the stages, once each."""
    found = (stage if isinstance(stage, tuple) else (stage,) for stage in stages)
    return iter(dict.fromkeys(member for stage in found for member in stage))
