"""Small models whose changes are known, and that few rules can touch."""

import onnx
from support import parse

# Two Identity nodes, which do not depend on each other, and a repeated pair, which does.
TEXT = """
g (float[N, 3] x) => (float[N, 3] y) {
    [relu] a = Relu(x)
    [first] b = Identity(a)
    [sin] c = Sin(b)
    [second] d = Identity(c)
    [cos1] p = Cos(d)
    [cos2] q = Cos(d)
    [tan1] r = Tan(p)
    [tan2] s = Tan(q)
    [sum] y = Add(r, s)
}
"""


def sample(*replacements):
    """The model, with pairs of old and new text replaced in turn."""
    text = TEXT
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return parse(text)


def saved(path, model=None):
    onnx.save(model or sample(), path)
    return path


def id_at(report, node):
    (found,) = (change.id for change in report.run.changes if change.node == node)
    return found


def changed(report):
    return sorted(change.node for change in report.run.changes)


def names(report):
    return [node.name for node in report.to_proto().graph.node]


def data(report):
    return report.to_proto().SerializeToString()
