"""Random programs of nested branches, loops, scans and calls. Sibling scopes share names."""

import random

from support.flow import LOCAL, branch, function, graph, loop, scan

_CONSTANTS = """on = Constant<value = bool {1}>() off = Constant<value = bool {0}>()
    zero = Constant<value_int = 0>() one = Constant<value_int = 1>() two = Constant<value_int = 2>()
    k = Constant<value_floats = [1.0, -2.0, 0.5]>() nf = Not(f)
    rows = Constant<value = float[2,3] {1, 2, 3, 4, 5, 6}>() """


def program(seed):
    writer = _Writer(random.Random(seed))
    for _ in range(writer.rng.randrange(3)):
        inputs = [f"p{index}" for index in range(writer.count())]
        outputs, body = writer.body([*inputs, "k"], writer.count(), 2)
        name = f"F{len(writer.functions)}"
        text = function(name, ", ".join(["n", "f", *inputs]), outputs, _CONSTANTS + body)
        writer.functions.append((name, len(inputs), outputs.count(",") + 1, text))
    outputs, body = writer.body(["x", "z", "k"], writer.rng.choice((1, 2)), 0)
    main = graph("int64 n, bool f, x, z", outputs, _CONSTANTS + body)
    return LOCAL + main + "".join(text for *_, text in writer.functions)


class _Writer:
    def __init__(self, rng):
        self.rng, self.functions = rng, []

    def count(self):
        return self.rng.randint(1, 3)

    def pick(self, scope, count=1):
        return [self.rng.choice(scope[-self.rng.choice((2, 4, 99)) :]) for _ in range(count)]

    def body(self, scope, results, depth, carried=()):
        scope, lines = list(scope), []
        for step in range(self.rng.randint(0 if depth else 2, 4)):
            count, text = self.node(scope, depth)
            made = [f"v{depth}_{step}_{index}" for index in range(count)]
            lines.append(f"{', '.join(made)} = {text}")
            scope += made
        outputs = []
        for index, value in enumerate(self.pick(scope, results)):
            if index < len(carried) and self.rng.random() < 0.3:
                value = carried[index]
            if not value.startswith(f"v{depth}_") or value in outputs:
                kind = self.rng.choice(("Identity", "Identity", "Neg"))
                lines.append(f"r{depth}_{index} = {kind}({value})")
                value = f"r{depth}_{index}"
            outputs.append(value)
        return ", ".join(outputs), "\n".join(lines)

    def node(self, scope, depth):
        rng, count, inner = self.rng, self.count(), depth + 1
        kind = rng.choice("uubbcIILS" if depth < 3 else "uubbc")
        given = ", ".join(self.pick(scope, count))
        carried = [f"a{inner}_{index}" for index in range(count)]
        if kind == "I":
            # Branches that are written from one seed, or from two, are alike in whole or in part.
            state = rng.getstate()
            first = self.body(scope, count, inner)
            if alike := rng.random() < 0.5:
                rng.setstate(state)
            outputs, body = self.body(scope, count, inner)
            second = outputs, body.replace("Abs", "Relu", 1) if alike else body
            return count, branch(rng.choice(("f", "f", "nf", "on", "off")), first, second)
        if kind == "L":
            outputs, body = self.body(scope + carried, count, inner, carried)
            head = (
                f"{rng.choice(('n', 'n', 'zero', 'one', 'two'))}, {rng.choice(('on', 'on', 'f'))}"
            )
            names = {"i": f"i{inner}", "c": f"c{inner}"}
            return count, loop(f"{head}, {given}", ", ".join(carried), outputs, body, **names)
        if kind == "S":
            inputs = [*carried, f"s{inner}", f"t{inner}"]
            outputs, body = self.body(scope + inputs, count, inner, carried)
            return count, scan(f"{given}, rows, rows", 2, ", ".join(inputs), outputs, body)
        if kind == "c" and self.functions:
            name, inputs, outputs, _ = rng.choice(self.functions)
            return outputs, f"local.{name}(n, f, {', '.join(self.pick(scope, inputs))})"
        if kind == "b":
            return 1, f"{rng.choice(('Add', 'Sub'))}({', '.join(self.pick(scope, 2))})"
        return 1, f"{rng.choice(('Abs', 'Abs', 'Floor', 'Identity'))}({self.pick(scope)[0]})"
