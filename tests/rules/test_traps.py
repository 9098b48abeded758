"""Models that look simplifiable, or look safe and are not.

A trap is ONNX text under comment lines: `max_nodes` (the nodes that may be left), `keep` (an
operator that must survive), `dims` (sizes to try) and `feed` (fixed input values).
"""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest
from support import ops, optimized, parse

TRAPS = sorted((Path(__file__).parents[1] / "traps").glob("*.onnxtxt"))


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_trap(path):
    text = path.read_text(encoding="utf-8")
    header = defaultdict(list)
    for key, value in re.findall(r"^# (max_nodes|keep|dims|feed): (.*)", text, re.MULTILINE):
        header[key].append(value)
    sizes = (item.split("=") for line in header["dims"] for item in line.split())
    dims = {name: json.loads(f"[{values}]") for name, values in sizes}
    given = defaultdict(list)
    for name, value in (line.split("=", 1) for line in header["feed"]):
        given[name].append(json.loads(value))
    model = parse(text[text.index("<ir_version") :])

    result = optimized(model, dims=dims, given=given).model

    assert len(ops(result)) <= int(header["max_nodes"][0])
    assert set(header["keep"]) <= set(ops(result))
    assert result.ByteSize() <= model.ByteSize() + 64 * 1024
