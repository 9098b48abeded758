"""ONNX text for branches, loops and functions, without the ceremony."""

LOCAL = '<ir_version: 10, opset_import: ["": 20, "local": 1, "custom": 1]>\n'


def typed(names, kind="float[3]"):
    """ "a, int64 b" is "float[3] a, int64 b"."""
    names = [name.strip() for name in names.split(";" if ";" in names else ",")]
    return ", ".join(name if " " in name else f"{kind} {name}" for name in names if name)


def graph(inputs, outputs, body, stored=""):
    stored = f"<{stored}>" if stored else ""
    return f"g ({typed(inputs)}) => ({typed(outputs)}) {stored} {{ {body} }}"


def branch(condition, then, otherwise):
    """Each side is (outputs, body), with its initializers as a third item."""
    sides = graph("", *then), graph("", *otherwise)
    return f"If({condition}) <then_branch = {sides[0]}, else_branch = {sides[1]}>\n"


def loop(operands, carried, results, body, stored="", i="i", c="c", go=None):
    inner = graph(
        f"int64 {i}; bool {c}; {carried.replace(',', ';')}",
        f"bool {go or c}; {results.replace(',', ';')}",
        body,
        stored,
    )
    return f"Loop({operands}) <body = {inner}>\n"


def scan(operands, count, inputs, results, body, more=""):
    inner = graph(inputs, results, body)
    return f"Scan({operands}) <num_scan_inputs = {count}, {more and more + ','} body = {inner}>\n"


def function(name, inputs, outputs, body):
    imports = '["": 20, "local": 1, "custom": 1]'
    head = f'<domain: "local", opset_import: {imports}>'
    return f"\n{head} {name} ({inputs}) => ({outputs}) {{ {body} }}"
