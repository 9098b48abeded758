"""Records made by hand, so that a view's test does not depend on what the rules do today."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir as ir

from nbpasses.engine.plan import Plan
from nbpasses.engine.record import EXACT, Change, Kept, NodeSketch, Patch, Rewire, ValueSketch
from nbpasses.io import load

HOSTILE = (
    "<script>alert(1)</script>",
    '"><img src=x onerror=1>',
    "a\\N\\l\\",
    "$x^2$ {y} }{ %s",
    "&amp; &foo; &#1;",
    "'; a -> b [",
    "two\nlines\r\x1b[31m\x00",
    "\u202eevil\ufffe",
    "模型/طبقة/🙂",
)


def value(name, source="Relu", *, shape=("N", 4), output=False):
    return ValueSketch(name, ir.DataType.FLOAT, shape, None, source, output)


def constant(name, array):
    tensor = ir.tensor(np.asarray(array))
    return ValueSketch(name, tensor.dtype, tuple(tensor.shape), tensor, "initializer", False)


def node(name, op, inputs, outputs, scope="main", **attributes):
    made = tuple(ir.convenience.convert_attributes(attributes))
    return NodeSketch(name, op, made, tuple(inputs), tuple(outputs), scope)


def bypass(name, op="Identity", scope="main", **attributes):
    """The patch of a node whose reader now reads its input."""
    old, new = value(f"{name}.out", op), value(f"{name}.in")
    reader = node(f"{name}.next", "Tanh", [old], [value(f"{name}.end", "Tanh")], scope)
    removed = node(name, op, [new], [old], scope, **attributes)
    return Patch(removed=(removed,), rewired=(Rewire(old, new, (reader,), 1),))


def chain(length, op="Neg"):
    """The patch of a chain of nodes that becomes one."""
    values = [value("x", "input"), *(value(f"v{i}", op) for i in range(length))]
    removed = [node(f"n{i}", op, [values[i]], [values[i + 1]]) for i in range(length)]
    fused = node("fused", "Gelu", values[:1], values[-1:])
    return Patch(removed=tuple(reversed(removed)), added=(fused,))


def change(number, rule="bypass", patch=None, why="it returns its input", safety=EXACT):
    patch = patch or bypass(f"node{number}")
    root = patch.removed[0]
    sizes = len(patch.removed), len(patch.added), 0
    where = root.scope, root.name, root.op
    return Change(f"c{number:010x}", "tidy", rule, safety, *where, why, *sizes, patch)


def kept(name, rule="fuse", reason="opset", why="it needs opset 17", option="", saves=0):
    return Kept("fusions", rule, "main", name, "Add", reason, why, option, saves, ())


def run(changes=(), kept=(), name="model.onnx"):
    saved = sum(c.removed - c.added for c in changes)
    source = SimpleNamespace(name=name, node_count=saved + 10, nbytes=2_500_000)
    result = SimpleNamespace(name=name, node_count=10, nbytes=1_200)
    return SimpleNamespace(
        source=source, result=result, plan=Plan(()), changes=tuple(changes), kept=tuple(kept)
    )


def hostile_run(text):
    """A run in which every string that can come from a model is this one."""
    patch = bypass(text, text, scope=text, note=text)
    old, new, readers, total = patch.rewired[0]
    new = new._replace(shape=(text,))
    patch = patch._replace(rewired=(Rewire(old, new, readers, total),))
    row = kept(text, why=text, option=f"protect={text}", saves=1)
    return run([change(1, patch=patch, why=text)], [row], name=text)


def snapshot(body, signature="(float[N, 4] x) => (float[N, 4] y)"):
    text = f'<ir_version: 10, opset_import: ["" : 18]> g {signature} {body}'
    return load(onnx.parser.parse_model(text))
