"""The record as it is being written: ids, the user's decisions, changes and kept rows."""

import hashlib
from collections import Counter
from typing import NamedTuple

from nbpasses.engine.plan import Decisions
from nbpasses.engine.proposal import Keep
from nbpasses.engine.record import Change, Kept
from nbpasses.engine.rule import Member


class Place(NamedTuple):
    """The root of a proposal, as the record names it."""

    scope: str
    node: str
    op: str
    label: str  # the name that its result first had, which other edits leave alone


class Subject(NamedTuple):
    """What a change id stands for."""

    pass_name: str
    rule: str
    scope: str
    node: str
    op: str


class LimitReached(Exception):
    """A replay has made all the changes that it was asked for."""


class Ledger:
    def __init__(self, decisions: Decisions, limit: int | None) -> None:
        self.changes: list[Change] = []
        self.kept: list[Kept] = []
        self.vetoed: dict[str, Subject] = {}
        self._decisions, self._limit = decisions, limit
        self._made: Counter[str] = Counter()

    def admit(self, member: Member, place: Place) -> str | Keep:
        """The id of the change that is about to be made, or the decision that stops it."""
        if len(self.changes) == self._limit:
            raise LimitReached
        # An id says what is done where, not when, so that it survives other changes' rejection.
        key = repr((member.name, place.scope, place.op, place.label))
        digest = hashlib.blake2b(f"{key}{self._made[key]}".encode(), digest_size=5)
        change_id = f"c{digest.hexdigest()}"
        if self._decisions.allow(change_id, member.name, member.pass_name):
            self._made[key] += 1
            return change_id
        self.vetoed.setdefault(change_id, Subject(member.pass_name, member.name, *place[:3]))
        if change_id in self._decisions.rejected:
            return Keep("rejected", f"the change {change_id} was rejected")
        if not self._decisions.rejected.isdisjoint((member.name, member.pass_name)):
            return Keep("rule-rejected", f"the rule {member.name} was rejected")
        return Keep("not-accepted", f"the change {change_id} was not accepted")

    def keep(self, member: Member, place: Place, keep: Keep) -> None:
        self.kept.append(Kept._make((member.pass_name, member.name, *place[:3], *keep)))
