import contextlib
import dataclasses
import os
import random
from pathlib import Path

import onnx
import pytest
from interface_samples import TEXT, changed, names, sample, saved
from IPython.core.interactiveshell import InteractiveShell
from jupyter_client.manager import run_kernel
from traitlets.config import Config

import nbpasses as nbp
from nbpasses import magic
from nbpasses.engine.examples import HEADER
from nbpasses.engine.plan import Options
from nbpasses.parsing import flags, magic_line

EVERY = ["cos2", "first", "second", "tan2"]
POSIX = pytest.mark.skipif(os.sep != "/", reason="such a file name is not legal on Windows")


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    nbp.load_ipython_extension(shell)
    shell.user_ns.update(model=sample(), load=lambda path, **_: onnx.load(path), p=saved("m.onnx"))
    yield shell
    shell.restore_sys_module_state()


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("model.onnx", "model.onnx"),
        ("no suffix", "no suffix"),
        ("my model (1).onnx", "my model (1).onnx"),
        ("my model.onnx", '"my model.onnx"'),
        ("a #1 -b.onnx", "'a #1 -b.onnx'  # a comment, with --flags"),
        ("it's.onnx", "it's.onnx --exact"),
        ("smile ).onnx", "--exact smile ).onnx"),
        ("open(.onnx", "open(.onnx --exact"),
        ("$p{p}.onnx", "$p{p}.onnx"),
        ("модель.onnx", "модель.onnx"),
        ("home.onnx", "~/home.onnx"),
        pytest.param("my model.onnx", r"my\ model.onnx", marks=POSIX),
        pytest.param(r"C:\new\t.onnx", r'"C:\new\t.onnx"', marks=POSIX),
        pytest.param(r"C:\new\t.onnx", r"C:\new\t.onnx", marks=POSIX),
    ],
)
def test_paths(shell, monkeypatch, file, line):
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(Path.cwd()))
    saved(file)
    assert shell.run_line_magic("optimize", line).run.source.name == file


@pytest.mark.parametrize(
    "line",
    [
        "model",
        "p",
        "$p",
        "{p}",
        "${model}",
        "{p[0]}.onnx",
        '"$p"',
        'f"{p}"',
        "r'm.onnx'",
        "'m' + '.onnx'",
        "load(p, x=1)",
        "load( p , x = -p.count('--skip') , y={'#': \"\\\")\"} )  # why",
        "[model][0]",
        "{'a': model}['a']",
        "model if p else None",
        "__import__('pathlib').Path('.') / 'm.onnx'",
    ],
)
def test_expressions_with_flags_on_either_side(shell, line):
    assert changed(shell.run_line_magic("optimize", line)) == EVERY
    bare = line.removesuffix("# why")
    for both in (f"--protect first {bare} --exact", f"--exact {bare} --protect=first"):
        assert "first" in names(shell.run_line_magic("optimize", both))


def test_a_line_in_a_function_sees_its_variables(shell):
    shell.run_cell("def f(local):\n  r = %optimize local\n  return r\nr = f(model)").raise_error()
    assert shell.user_ns["r"].as_python() == "nbp.optimize(local)"


def keywords(line):
    return flags.keywords(magic_line.parse(line, magic.PARSER, str))


def test_every_option_has_a_flag():
    found = keywords(
        "--only a,b --only c --skip=d --protect 'x, y' --protect /n/* --exact --avoid_ops Gemm "
        "--max-constant-bytes 0 --keep-boundaries --force --outputs o --freeze-initializers m "
        "--input-shapes in:0=1,N,? --input-shapes 'v=[5]' --input-shapes batch=2 "
        "--inline-functions --opset 20"
    )
    assert set(found) == {field.name for field in dataclasses.fields(Options)}
    assert Options.parse(found).keywords() == {
        "only": ("a", "b", "c"),
        "skip": ("d",),
        "protect": ("x, y", "/n/*"),
        "avoid_ops": ("Gemm",),
        "max_constant_bytes": 0,
        "input_shapes": {"in:0": (1, "N", None), "v": (5,), "batch": 2},
        "outputs": ("o",),
        "opset": 20,
        **dict.fromkeys(
            ("exact", "keep_boundaries", "force", "freeze_initializers", "inline_functions"), True
        ),
    }
    assert keywords("--freeze w m") == {"freeze_initializers": ["w"]}
    assert keywords("m") == {}


def test_binding_and_saving(shell):
    shell.user_ns["out"] = "small one"
    line = "model -o r --save $out.onnx --html '$out.html' --save-recipe \"{out}.json\""
    assert shell.run_line_magic("optimize", line) is shell.user_ns["r"]
    assert len(onnx.load("small one.onnx").graph.node) == 5
    assert Path("$out.html").exists() and Path("small one.json").exists()
    with pytest.raises(nbp.Error):
        shell.run_line_magic("optimize", "model -o kept --save no/folder.onnx")
    assert changed(shell.user_ns["kept"]) == EVERY


@pytest.mark.parametrize(
    "cell",
    [
        TEXT,
        HEADER + TEXT,
        "# $p and {p}, => as they are\n" + HEADER + TEXT,
        "import onnx\narrow = '=>'\nloaded = onnx.load(p)\nloaded  # the last expression",
        "%pwd\n[load(name) for name in [p]][0]",
    ],
)
def test_cells(shell, cell):
    assert changed(shell.run_cell_magic("optimize", "--protect tan2 # why", cell)) == EVERY[:3]


def test_nothing_in_onnx_text_is_expanded(shell):
    cell = TEXT.replace("[relu]", '["$p {p}"]')
    assert names(shell.run_cell_magic("optimize", "", cell))[0] == "$p {p}"


@pytest.mark.parametrize(
    ("line", "cell", "message"),
    [
        ("", None, "needs a model"),
        ("model.onnx", None, "'model.onnx' does not exist"),
        ("modle", None, "no file, and as Python it fails: name 'modle'"),
        ("load(p", None, "never closed"),
        ("3", None, "A model is a path"),
        ("model --skp x", None, "did you mean '--skip'"),
        ("model --skip", None, "--skip needs a value"),
        ("--skip --exact model", None, "--skip needs a value"),
        ("model --skip a b", None, "repeat a flag"),
        ("model --skip eliminate_nops", None, "did you mean 'eliminate_noops'"),
        ("model --opset new", None, "--opset: invalid int"),
        ("model --exact=no", None, "--exact"),
        ("model --input-shapes 1,2", None, "not like batch=1"),
        ("model --input-shapes x=8.0,4", None, "not like batch=1"),
        ("model --input-shapes N=1 --input-shapes N=2", None, "given twice"),
        ("model --protect {['first','second']}", None, "holds several values"),
        ("model -o small.onnx", None, "--save writes"),
        ("model --save $typo", None, "cannot be filled in"),
        ("model", TEXT, "one too many"),
        ("", "x = 1", "ends with the model"),
        ("", "load(p", "neither ONNX text nor Python"),
        ("", TEXT.replace("Sin(b)", "Sin(b"), "not valid ONNX text at line 6"),
    ],
)
def test_mistakes_get_one_sentence_and_write_nothing(shell, line, cell, message):
    before = set(Path().iterdir())
    with pytest.raises(nbp.Error, match=message) as caught:
        shell.find_line_magic("optimize")(line, cell)
    assert "\n" not in str(caught.value)
    assert set(Path().iterdir()) == before


def test_a_fault_inside_the_users_function_keeps_its_traceback(shell):
    with pytest.raises(FileNotFoundError):
        shell.run_line_magic("optimize", "load('none')")


def test_fuzzed_lines_are_parsed_or_refused():
    rng, parsed = random.Random(0), 0
    pieces = [*"\"'\\()[]{}#;=$,-~\t\0é²", *["a", "1", " ", "--"] * 6, *magic.PARSER.flags]
    for _ in range(5000):
        line = rng.choice(["", " "]).join(rng.choices(pieces, k=rng.randrange(9)))
        with contextlib.suppress(nbp.OptionError):
            arguments = magic_line.parse(line, magic.PARSER, str)
            flags.keywords(arguments)
            assert arguments.model in line
            parsed += 1
    assert 1000 < parsed < 4900


def test_a_quoted_value_arrives_as_it_was_typed():
    rng = random.Random(0)
    for _ in range(1000):
        name = "n" + "".join(rng.choices('ab \\"#;()[{$=-', k=rng.randrange(1, 8)))
        assert keywords(f"--protect '{name}' m") == {"protect": [name]}
        assert keywords(f"m --protect='{name}' # c") == {"protect": [name]}


def test_in_a_real_kernel(tmp_path):
    saved("my model.onnx")
    private = os.environ | {"IPYTHONDIR": str(tmp_path / ".ipython")}
    with run_kernel(kernel_name="python3", env=private) as kernel:

        def run(code):
            messages = []
            kernel.execute_interactive(code, output_hook=messages.append, timeout=120)
            shown = ("execute_result", "error", "stream")
            return [message["content"] for message in messages if message["msg_type"] in shown]

        def completions(code):
            return kernel.complete(code, reply=True, timeout=120)["content"]["matches"]

        assert run("%load_ext nbpasses") == []
        (result,) = run('%optimize "my model.onnx" -o report --save out.onnx  # {a} $b')
        assert result["data"]["text/plain"].startswith("my model.onnx: 9 -> 5 nodes")
        assert "<img" in result["data"]["text/html"]
        assert run("%optimize out.onnx;") == []
        assert "9 -> 5" in run(f"%%optimize --exact\n{TEXT}")[0]["data"]["text/plain"]
        (error,) = run("%optimize report.model --skp")
        assert error["traceback"] == [
            "OptionError: There is no option '--skp'; did you mean '--skip'?"
        ]
        assert "--avoid-ops" in run("%optimize --help")[0]["text"]
        assert completions("%optimize m --sk") == ["--skip"]
        assert completions("%%optimize --skip eliminate_id")[0] == "eliminate_identity"
        assert "MatMul" in completions("%optimize --avoid-ops Gemm,Mat")
        assert "out.onnx" in completions("%optimize ou")
