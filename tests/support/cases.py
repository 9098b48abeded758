"""One-line models for tables of cases."""

import re

_NUMBER = r"(?:-?inf|nan|-?\d[\d.e+-]*)"
_LITERAL = re.compile(rf"(?:(\w+):)?(\[[-\w., +]*\]|{_NUMBER})(?=[,)])")


def case(inputs, body, opset=20, outputs="float y"):
    """ONNX text in which an operand may be a literal: `Mul(x, 2.0)`, `Tile(x, int64:[1, 2])`.

    The sizes of the outputs are left open, so that no rule can lean on them.
    """
    constants = []

    def store(match):
        kind, text = match.groups()
        text = text.replace("END", str(2**63 - 1))
        kind = kind or ("float" if re.search(r"\.|inf|nan", text) else "int64")
        items = text.strip("[]")
        shape = f"[{len(items.split(',')) if items else 0}]" if text[0] == "[" else ""
        constants.append(f"{kind}{shape} k{len(constants)} = {{{items}}}")
        return f"k{len(constants) - 1}"

    def operands(match):
        return re.sub(rf"(?<=[( ]){_LITERAL.pattern}", store, match[0])

    body = re.sub(r"\([^()]*\)", operands, body)
    stored = f"<{', '.join(constants)}>" if constants else ""
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    return f"{header} g ({inputs}) => ({outputs}) {stored} {{ {body} }}"
