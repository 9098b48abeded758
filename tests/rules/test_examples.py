"""A rule's example is its first test."""

import onnx
import pytest
from support import fired, optimized, parse, reasons

import nbpasses as nbp
from nbpasses.engine.rule import Rule, members
from nbpasses.pipeline import default_stages

MEMBERS = {member.name: member for member in members(default_stages())}


def has_known_operators(model):
    local = {"", *(function.domain for function in model.functions)}
    return all(node.domain in local for node in model.graph.node)


@pytest.mark.parametrize("name", MEMBERS)
def test_the_example_fires_its_rule_alone_and_among_the_defaults(name):
    member = MEMBERS[name]
    model = parse(member.example)
    runs = isinstance(member, Rule) and has_known_operators(model)
    for options in ({"only": name}, {}):
        report = optimized(model, runs=runs, **options, **member.example_options)
        assert name in fired(report)
        onnx.checker.check_model(report.model)


@pytest.mark.parametrize("name", [name for name, member in MEMBERS.items() if member.near_miss])
def test_the_near_miss_stays_with_a_reason(name):
    member = MEMBERS[name]
    report = nbp.optimize(parse(member.near_miss), only=name, **member.example_options)
    assert name not in fired(report)
    assert reasons(report, name)
