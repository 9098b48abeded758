import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from interface_samples import id_at, sample, saved
from support import parse

import nbpasses as nbp
from nbpasses.cli import main


@pytest.fixture
def run(capsys):
    saved("m.onnx")
    saved("other.onnx", sample(("Sin", "Cos")))

    def run(line):
        status = main(line.split())
        return status, *capsys.readouterr()

    return run


def test_optimize_writes_what_python_would(run):
    status, out, err = run(
        "optimize --protect first m.onnx --keep_boundaries out.onnx --html r.html"
    )
    report = nbp.optimize("m.onnx", protect="first")
    assert (status, out, err) == (0, f"{report}\n", "")
    assert Path("out.onnx").read_bytes() == report.save("python.onnx").read_bytes()
    assert "second" in Path("r.html").read_text("utf-8")


def test_explain_writes_nothing(run):
    found = json.loads(run("explain m.onnx --json --protect first")[1])
    table = nbp.optimize("m.onnx", protect="first").changes
    assert [{key: row[key] for key in table} for row in found["changes"]] == table.to_dict(
        "records"
    )
    assert found["nodes"] == {"before": 9, "after": 6}
    assert "protected" in [row["reason"] for row in found["kept"]]
    assert "is gone" in run("explain m.onnx --why first")[1]
    assert json.loads(run("explain m.onnx --why first --json")[1])["changes"][0]["node"] == "first"
    assert sorted(os.listdir()) == ["m.onnx", "other.onnx"]


def test_a_lapsed_rejection_goes_to_standard_error(run, report):
    report.reject(id_at(report, "first")).save_recipe("r.json")
    assert run("optimize m.onnx out.onnx --recipe r.json")[::2] == (0, "")
    assert len(onnx.load("out.onnx").graph.node) == 6
    saved("new.onnx", sample(("b = Identity", "b = Abs")))
    status, out, err = run("explain new.onnx --recipe r.json --json")
    assert (status, err) == (0, f"nbpasses: warning: {json.loads(out)['notes'][0]}\n")
    assert "no longer applies" in err


@pytest.mark.parametrize("command", ["diff", "verify"])
def test_statuses_follow_diff(run, command):
    assert run(f"{command} m.onnx m.onnx")[::2] == (0, "")
    status, out, _ = run(f"{command} m.onnx other.onnx --json --html page.html")
    assert status == 1 and "sin" in json.dumps(json.loads(out, parse_constant=pytest.fail))
    assert "sin" in Path("page.html").read_text("utf-8")
    assert run(f"{command} m.onnx none.onnx")[:2] == (2, "")


def test_verify_takes_inputs_and_never_passes_without_evidence(run):
    np.savez("feed.npz", x=np.ones((2, 3), np.float32))
    assert run("verify m.onnx other.onnx --inputs feed.npz --atol 1e9 --seed 1")[0] == 0
    assert run("verify m.onnx m.onnx --dims N=4")[0] == 0
    text = '<ir_version: 10, opset_import: ["": 20, "x": 1]> g (float a) => (float b) {b = x.F(a)}'
    saved("custom.onnx", parse(text))
    status, out, err = run("verify custom.onnx custom.onnx")
    assert status == 2 and out.startswith("unverified") and "Nothing was verified" in err


def test_a_result_that_fails_verify_is_not_written(run):
    assert run("optimize m.onnx good.onnx --verify")[0] == 0

    @nbp.rule("Sin")
    def wrong(node, facts):
        return nbp.Replace(node.inputs[0])

    status, out, err = run("optimize m.onnx bad.onnx --verify --json")
    assert (status, json.loads(out)["verification"]["culprit"]["rule"]) == (1, "wrong")
    assert "not written" in err
    assert Path("good.onnx").exists() and not Path("bad.onnx").exists()


def test_rules(run):
    assert json.loads(run("rules --json")[1]) == nbp.rules().to_dict("records")
    assert all(f"  {name} (" in run("rules")[1] for name in nbp.rules().rule[:3])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("optimise m.onnx o.onnx", "did you mean 'optimize'"),
        ("optimize m.onnx", "required: OUT"),
        ("optimize m.onnx o.onnx --skp x", "did you mean '--skip'"),
        ("optimize m.onnx o.onnx --only eliminate_nops", "did you mean 'eliminate_noops'"),
        ("optimize m.onnx o.onnx --recipe m.onnx", "cannot be followed"),
        ("optimize m.onnx o.onnx --seed 1", "needs --verify"),
        ("optimize m.onnx no/o.onnx", "folder does not exist"),
        ("explain none\x1b.onnx", r"none\x1b.onnx"),
        ("diff m.onnx m.onnx --html other.onnx", "name of a model"),
        ("verify m.onnx m.onnx --inputs other.onnx", "numpy.savez"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(run, line, message):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert sorted(os.listdir()) == ["m.onnx", "other.onnx"]


@pytest.mark.parametrize(("raised", "status"), [(KeyboardInterrupt, 130), (ZeroDivisionError, 2)])
def test_a_crash_never_reads_as_different(run, monkeypatch, raised, status):
    def crash(*_):
        raise raised

    monkeypatch.setattr(nbp, "diff", crash)
    assert run("diff m.onnx m.onnx")[0] == status


@pytest.mark.parametrize("line", ["--help", "--version", "optimize -h", "verify --help"])
def test_help(run, capsys, line):
    with pytest.raises(SystemExit, match="0"):
        run(line)
    assert "nbpasses" in capsys.readouterr().out


def test_a_terminal_that_is_not_utf_8():
    saved("m.onnx", sample(("[first]", '["дом"]')))
    command = [sys.executable, "-m", "nbpasses", "explain", "m.onnx"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"\u0434\u043e\u043c" in done.stdout


def test_a_closed_pipe_is_quiet_and_keeps_the_status(run):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        command = [sys.executable, "-m", "nbpasses", "diff", "m.onnx", "other.onnx"]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"")
