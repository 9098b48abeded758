"""`%optimize` and `%%optimize`."""

import ast
import keyword
import os
import re
from typing import Any

import onnx
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from nbpasses.engine.examples import HEADER
from nbpasses.errors import OptionError
from nbpasses.io import text
from nbpasses.parsing import flags, magic_line
from nbpasses.pipeline import default_stages
from nbpasses.report import OPTIMIZE, Report, explain
from nbpasses.steering import choices
from nbpasses.views.words import shorten

_ABOUT = """\
Optimize an ONNX model, and show what changed and why. The result is the Report.

  %optimize model.onnx --skip eliminate_noops -o report
  %optimize load(path, version=2) --save small.onnx

MODEL is a path or a Python expression. The cell of %%optimize holds ONNX text, or Python whose
last expression is the model. Repeat a flag to give it several values. In a path or a value,
$name and {expression} are filled in, except between single quotes."""


def _parser() -> flags.Parser:
    usage = "%%optimize [flags] MODEL"
    parser = flags.Parser(prog="optimize", usage=usage, description=_ABOUT, add_help=False)
    parser.add_argument("-h", "--help", action="store_true", help="show this help")
    parser.add_argument("-o", dest="name", metavar="NAME", help="bind the Report to this variable")
    parser.add_argument("--save", metavar="PATH", help="write the optimized model")
    flags.add_layout(parser)
    flags.add_files(parser)
    flags.add_options(parser)
    return parser


PARSER = _parser()
_FIELD = re.compile(r"\$([^\W\d]\w*)|\$?\{([^{}]+)\}")
_SEVERAL = re.compile(r"^(\w+\()?[\[({]['\"]|^\[\]$|\n")  # how Python prints lists and tables


@magics_class
class OptimizeMagics(Magics):
    @line_cell_magic
    @no_var_expand
    @needs_local_scope
    def optimize(self, line: str, cell: str | None = None, local_ns: Any = None) -> Report | None:
        __tracebackhide__ = True  # IPython then leaves this frame out of a user's traceback
        scope = _Scope(self.shell, local_ns)
        arguments = magic_line.parse(line, PARSER, scope.expand)
        if arguments.help:
            print(PARSER.format_help(), end="")
            return None
        name = arguments.name
        if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
            raise OptionError(f"-o takes the name of a variable, not {name!r}; --save writes.")
        if cell is None:
            model, spelling = scope.model_of_line(arguments.model), arguments.model
        elif arguments.model:
            raise OptionError(f"The cell holds the model, so {arguments.model!r} is one too many.")
        else:
            model, spelling = scope.model_of_cell(cell), "model"
        report = explain(model, default_stages(), flags.keywords(arguments), OPTIMIZE, spelling)
        if name is not None:
            scope.shell.user_ns[name] = report  # first, so that a failed save loses no work
        if arguments.save is not None:
            report.save(arguments.save, arguments.external_data)
        flags.write_files(report, arguments)
        return None if arguments.quiet else report

    optimize.__doc__ = PARSER.format_help()


class _Scope:
    """The user's variables, and the models that a line or a cell names among them."""

    def __init__(self, shell: Any, local: dict[str, Any] | None) -> None:
        self.shell = shell
        self.names = shell.user_ns
        if local is not None and local is not shell.user_ns:  # inside a function
            self.names = {**shell.user_ns, **local}

    def expand(self, word: str) -> str:
        """IPython's own way leaves a typo in place, to name a file, and fails on `$stem.onnx`."""

        def fill(field: re.Match[str]) -> str:
            return eval("f" + repr(f"{{{field[1] or field[2]}}}"), self.names)

        try:
            filled = _FIELD.sub(fill, word)
        except Exception as error:
            raise OptionError(
                f"{word!r} cannot be filled in ({error}); between single quotes it stays as it is."
            ) from None
        # As one name, the text of a list would be a glob that matches something else.
        if _FIELD.fullmatch(word) and _SEVERAL.search(filled):
            raise OptionError(f"{word!r} holds several values; repeat the flag, or use {OPTIMIZE}.")
        return filled

    def model_of_line(self, source: str) -> Any:
        __tracebackhide__ = True
        if not source:
            raise OptionError("%optimize needs a model, as a path or an expression; see --help.")
        if field := _FIELD.fullmatch(source):  # as it is, since it may be a model and no path
            source = (field[1] or field[2]).strip()
        if source in self.names:
            return self.names[source]
        literal = magic_line.text_of(source, str)
        if os.path.isfile(os.path.expanduser(literal)):
            return literal
        if magic_line.is_quoted(source):
            return magic_line.text_of(source, self.expand)
        is_path = re.search(r"^\$|\.onnx\w*$", source, re.IGNORECASE) is not None
        try:
            return eval(compile(source, "<%optimize>", "eval"), self.names)
        except Exception as error:
            if is_path:
                return magic_line.text_of(source, self.expand)
            if not isinstance(error, SyntaxError | NameError) and _depth(error) > 2:
                raise  # from inside a function of the user's, where a traceback helps
            cause = error.msg if isinstance(error, SyntaxError) else error
            raise OptionError(
                f"{shorten(source)!r} is no file, and as Python it fails: {cause}."
            ) from None

    def model_of_cell(self, cell: str) -> Any:
        __tracebackhide__ = True
        python = self.shell.transform_cell(cell)
        try:
            tree = ast.parse(python)
        except (SyntaxError, ValueError) as error:
            code = re.sub(r"(?m)^\s*#.*", "", cell).lstrip()
            if code.startswith("<"):
                return text.parse(cell, "The cell")
            if "=>" in code:
                return text.parse(cell, "The cell", HEADER.strip())
            raise OptionError(f"The cell is neither ONNX text nor Python: {error}.") from None
        if not tree.body or not isinstance(last := tree.body.pop(), ast.Expr):
            raise OptionError("The cell must be ONNX text, or Python that ends with the model.")
        file = self.shell.compile.cache(python)  # so that a traceback can show the lines
        exec(compile(tree, file, "exec"), self.names)
        return eval(compile(ast.Expression(last.value), file, "eval"), self.names)


def _depth(error: BaseException) -> int:
    depth, step = 0, error.__traceback__
    while step is not None:
        depth, step = depth + 1, step.tb_next
    return depth


def complete(shell: Any, event: Any) -> list[str] | None:
    """Flags, and the names that a flag takes. None leaves paths and variables to IPython."""
    typed = re.search(r"(--[\w-]+)[ =]+[\w,]*$", event.text_until_cursor)
    action = PARSER.flags.get(typed[1].replace("_", "-")) if typed else None
    if event.symbol.startswith("-"):
        return sorted(PARSER.flags)
    if action and action.metavar == "RULE":
        return sorted(choices.rule_names(default_stages()))
    if action and action.metavar == "OP":
        return sorted({schema.name for schema in onnx.defs.get_all_schemas()})
    return None


def register(shell: Any) -> None:
    shell.register_magics(OptimizeMagics)
    for name in ("%optimize", "%%optimize"):
        shell.set_hook("complete_command", complete, str_key=name)
