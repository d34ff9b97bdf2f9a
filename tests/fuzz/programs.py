"""Writes random Python functions, as source text.

Every function ends, and reads only what it has assigned. It keeps vectors in `a`, `b` and `c`, a
scalar tensor in `t`, Python numbers in `i`, `r` and `flag`, and in `u` a number that may become a
tensor. `x`, `y` and the global `w` are the vectors to differentiate by, and `n` is an int tensor.
"""

import itertools
import re
import textwrap
from random import Random
from typing import NamedTuple

from tests.fuzz.drawn import drawn

HEADER = """\
import math
from types import SimpleNamespace

import dy2stat as ds

w = ds.nn.Parameter(ds.to_tensor([0.3, -0.8, 0.5], dtype="float64"))
state = SimpleNamespace(calls=0, seen=ds.zeros([3], dtype="float64"))


def folded(v, limit=0.2):
    if v.sum() > limit:
        return v * 0.5
    return ds.cos(v)


def waves(v, count):
    for k in range(count):
        yield ds.sin(v * (k + 1))


class Cube(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return v * v * v

    @staticmethod
    def backward(ctx, grad):
        (v,) = ctx.saved_tensor()
        return 3 * grad * v * v


def function(x, y, n):
"""

# Only those that a function mentions are set up.
VARIABLES = {
    "a": "x * 0.9",
    "b": "y",
    "c": "ds.ones([3], dtype='float64')",
    "t": "y.mean()",
    "u": "0",
    "i": "1",
    "r": "0.5",
    "flag": "False",
    "items": "[x]",
    "pair": "[x * 0.5, y]",
    "table": "{'p': y * 0.5, 'count': 0}",
    "box": "SimpleNamespace(v=ds.sin(x))",
    "buffer": "ds.zeros([3], dtype='float64')",
    "alias": "buffer",
    "twin": "pair",
    "best": "None",
    "trail": "y[:1]",
}

# Each kind of expression: its simplest forms, then those with `<parts>` of other kinds.
EXPRESSIONS = {
    "vector": (
        ["a", "a", "a", "b", "b", "c", "x", "y", "w", "pair[0]", "table['p']", "box.v"],
        [
            *["ds.sin(<vector>)", "ds.tanh(<vector>)", "(<vector> + <vector>)"],
            *["(<vector> * ds.cos(<vector>))", "(<vector> - <scalar>)", "(<vector> * <real>)"],
            *["(<vector> if <test> else <vector>)", "folded(<vector>)", "(buffer * 0.5)"],
            *["items[-1]", "pair[<integer> % 2]", "<vector>[::-1]", "<vector>.detach()"],
            *["ds.where(<vector> > 0.11, <vector>, <vector>)", "(<vector> + u)"],
            "sum(ds.sin(<vector> * e) for e in (0.5, 2))",
            "(lambda v, s=<real>: ds.sin(v) * s + <vector>)(<vector>)",
            *["Cube.apply(ds.sin(<vector>))", "sum(waves(<vector>, 2))", "twin[0]", "(alias + 1)"],
            *[
                "(x if best is None else best)",
                "(state.seen * 0.5)",
                "items[<integer> % len(items)]",
            ],
            "sum([e for e in (<vector>, <vector>) if <test>], x)",
        ],
    ),
    "scalar": (
        ["t", "a.sum()", "b.mean()", "x[0]"],
        [
            "<vector>.sum()",
            "<vector>[<integer> % 3]",
            "ds.sin(<scalar> * <real>)",
            "(u + <scalar>)",
            *["<vector>[: <integer> % 4].sum()", "<vector>[<vector> > 0.11].sum()", "trail.mean()"],
            "max(<scalar>, <scalar> + 0.17)",
        ],
    ),
    "integer": (
        ["i", "i", "1", "2", "-3"],
        [
            *["(<integer> + <integer>)", "(<integer> * <integer> % 5)", "(<integer> // 2)"],
            *["min(<integer>, <integer>)", "abs(<integer>)", "int(n)", "len(items)"],
            *["table['count']", "(<integer> if <test> else <integer>)", "int(<test>)"],
            *["int(<scalar> * 1.7 + 0.01)", "(<integer> or <integer>)", "(<integer> & 3)"],
            *["divmod(<integer>, 3)[1]", "round(<real> * 2.3)", "len(trail)", "(<integer> + flag)"],
        ],
    ),
    "real": (
        ["r", "r", "0.7", "-1.1"],
        [
            "(<integer> % 4 / 3)",
            "(<real> * 0.5 + 0.2)",
            "max(<real>, 0.1)",
            "math.cos(<real>)",
            "<real> ** 2 % 1.3",
            "math.sin(float(<scalar>))",
        ],
    ),
    "test": (
        ["a.sum() > 0.13", "x[0] > 0.1", "y[1] < -0.1", "t < 0.07", "n > 1", "flag", "i % 2 == 0"],
        [
            *["<scalar> > 0.13", "<scalar> < -0.07", "<integer> < <integer>", "(not <test>)"],
            *["(<test> and <test>)", "(<test> or <test>)", "-0.53 < <scalar> < 0.61"],
            *["(<vector> > 0.93).any()", "<integer> in (0, 2)"],
        ],
    ),
}

SIMPLE_STATEMENTS = [
    *["<name> = <vector>"] * 6,
    *["<name> += ds.sin(<vector>)", "<name> *= <real>", "a, b = b, <vector>", "t = <scalar>"],
    *["u = u + ds.sin(<scalar>)", "u += <real>", "i = <integer>", "i += 1", "r = <real>"],
    *["flag = bool(<test>)", "flag = not flag", "items.append(<vector>)", "pair[0] = <vector>"],
    *["pair = [pair[1], <vector>]", "table['p'] = <vector>", "table['count'] += 1"],
    *["box.v = <vector>", "buffer[<integer> % 3] = <scalar>", "buffer[1:] = <vector>[:2]"],
    *["buffer.add_(<vector>)", "a = (c := <vector>) * 0.5", "a, *_ = [<vector> for _ in range(2)]"],
    *["alias[0] += 1", "buffer[:2].scale_(0.5)", "twin[1] = <vector>", "pair.reverse()"],
    *["best = <vector>", "trail = ds.concat([ds.sin(trail), <vector>[:2]])", "print(i, flag)"],
    *["state.calls += 1", "state.seen = ds.sin(<vector>).detach()", "table.update(p=<vector>)"],
    *["if len(items) > 1:\n    <name> = items.pop()", "items.extend([<vector>, <vector>])"],
    "if best is None or <test>:\n    best = <vector>",
    "<name> = <vector>.clone()\nbuffer[0] += 1",
    "hooked = <vector> + x\nhooked.register_hook(lambda grad: grad * 2)\n<name> = ds.sin(hooked)",
    "root = ds.sqrt((<scalar> ** 2 + 0.3) * bool(<test>))\nif root > 0.1:\n    <name> = b / root",
    "assert <scalar> < 2.51, 'too large'",
    "with ds.no_grad():\n    <name> = <vector> * 0.5",
]


class Scope(NamedTuple):
    depth: int = 0
    in_loop: bool = False
    may_return: bool = True
    extra: tuple[tuple[str, str], ...] = ()  # further simple expressions, each with its kind

    def inner(self, *extra, **changes):
        return self._replace(depth=self.depth + 1, extra=self.extra + extra, **changes)


class Grammar(NamedTuple):
    header: str = HEADER
    expressions: dict = EXPRESSIONS
    statements: list = SIMPLE_STATEMENTS

    def without(self, *parts):
        def kept(forms):
            return [form for form in forms if not any(part in form for part in parts)]

        expressions = {kind: [*map(kept, forms)] for kind, forms in self.expressions.items()}
        return self._replace(expressions=expressions, statements=kept(self.statements))


PLAIN = Grammar()


def random_source(seed, size, grammar=PLAIN, writer_class=None):
    """A module whose `function` has about `size` statements."""
    writer = (writer_class or Writer)(Random(seed), size, grammar)
    body = []
    while writer.budget > 0:
        body.append(writer.statement(Scope()))
    text = "\n".join(body)
    assigned = _mentioned(text) or ["a"]
    text += "\nreturn " + " + ".join(_RESULTS[name] for name in assigned)
    setup = [f"{name} = {VARIABLES[name]}\n" for name in _mentioned(text, through_setup=True)]
    if not any(name in "abc" for name in assigned):
        text += " + x.detach()"
    return grammar.header + drawn(_indented("".join(setup) + text)) + "\n"


_RESULTS = {
    **{name: name for name in ("a", "t", "u", "r", "buffer")},
    "b": "ds.sin(b)",
    "c": "c * 0.3",
    "i": "i * 0.1",
    "flag": "int(flag)",
    "items": "ds.stack(items).sum(0)",
    "pair": "pair[0] * pair[1]",
    "table": "table['p'] * (table['count'] + 1)",
    "box": "box.v",
    "alias": "alias",
    "twin": "twin[1]",
    "best": "(y if best is None else best)",
    "trail": "trail.sum()",
}


def _mentioned(text, through_setup=False):
    names = [name for name in VARIABLES if re.search(rf"\b{name}\b", text)]
    return _mentioned(" ".join([text, *map(VARIABLES.get, names)])) if through_setup else names


def _indented(text):
    return textwrap.indent(text, "    ")


class Writer:
    def __init__(self, random, budget, grammar):
        self.random = random
        self.grammar = grammar
        self.pick = random.choice
        self.budget = budget
        self.serials = itertools.count()

    def chance(self, probability):
        return self.random.random() < probability

    def fill(self, template, scope, depth=2):
        def expression(match):
            kind = match[1]
            if kind == "name":
                return self.pick("aaabbc")
            simple, compound = self.grammar.expressions[kind]
            extra = [text for its_kind, text in scope.extra if its_kind == kind]
            if depth and self.chance(0.3 * depth):
                text = self.fill(self.pick(compound), scope, depth - 1)
            else:
                text = self.pick(extra if extra and self.chance(0.5) else simple)
            return f"({text})" if kind == "test" and depth < 2 else text

        return re.sub(r"<([a-z]+)>", expression, template)

    def statement(self, scope):
        self.budget -= 1
        if scope.depth >= 3 or self.budget <= 0 or self.chance(0.35):
            return self.fill(self.pick(self.grammar.statements), scope)
        kinds = [*[self.branch] * 4, *[self.for_loop] * 3, self.while_loop, self.while_loop]
        return self.pick([*kinds, self.gradient, self.gradient, self.closure, self.guarded])(scope)

    def suite(self, header, scope, may_jump=False):
        lines = [self.statement(scope)]
        while self.budget > 0 and self.chance(0.4):
            lines.append(self.statement(scope))
        jumps = ["break", "continue"] * 2 * scope.in_loop + ["return <vector>"] * scope.may_return
        if jumps and may_jump and self.chance(0.4):
            lines.append(self.fill(self.pick(jumps), scope))
        elif jumps and scope.in_loop and self.chance(0.3):
            jump = self.fill(f"if <test>:\n    {self.pick(jumps)}", scope)
            lines.insert(self.random.randint(0, len(lines)), jump)
        return f"{header}\n" + _indented("\n".join(lines))

    def branch(self, scope):
        headers = [
            "if <test>:",
            *["elif <test>:"] * self.chance(0.2),
            *["else:"] * self.chance(0.5),
        ]
        return "\n".join(self.suite(self.fill(h, scope), scope.inner(), True) for h in headers)

    def for_loop(self, scope):
        k = f"k{next(self.serials)}"
        index, row = ("integer", f"int({k})"), ("vector", f"row_{k}")
        header, *extra = self.pick(
            [
                (f"{k} in range(n)", index),
                (f"{k} in range(n)", index),
                (f"{k} in range(2)", index),
                (f"{k} in range(<integer> % 4)", index),
                (f"{k} in range(n, 0, -2)", index),
                (f"row_{k} in (<vector>, <vector>)", row),
                (f"row_{k} in ds.stack([<vector>, <vector>])", row),
                (f"row_{k} in items[:]", row),
                (f"{k}, row_{k} in zip(range(n), (<vector>, <vector>))", index, row),
                (f"{k} in reversed(range(<integer> % 3))", index),
                (f"{k}, row_{k} in enumerate([<vector>, <vector>])", index, row),
            ]
        )
        loop = self.suite(self.fill(f"for {header}:", scope), scope.inner(*extra, in_loop=True))
        return loop + self._loop_else(scope)

    def while_loop(self, scope):
        k = f"k{next(self.serials)}"
        header = self.pick(
            [
                f"while {k} < n:\n    {k} += 1",
                f"while {k} < 3 and (<test>):\n    {k} += 1",
                f"while True:\n    {k} += 1\n    if {k} > 2 or (<test>):\n        break",
            ]
        )
        inner = scope.inner(("integer", k), in_loop=True)
        return self.suite(f"{k} = 0\n{self.fill(header, scope)}", inner) + self._loop_else(scope)

    def _loop_else(self, scope):
        return "\n" + self.suite("else:", scope.inner(), True) if self.chance(0.15) else ""

    def gradient(self, scope):
        if scope.in_loop and self.chance(0.3):  # It may reach back through earlier trips.
            return self.fill("<name> = ds.tanh(ds.grad(ds.sin(<vector> + x).sum(), x)[0])", scope)
        if not scope.depth and self.chance(0.2):
            call = "ds.grad(ds.sin(row * x).sum(), x, create_graph=True)[0]"
            rows = self.fill("ds.stack([<vector>, <vector>])[:n]", scope)
            return f"for row in {rows}:\n    c = ds.tanh(c + {call})"
        if not scope.depth and self.chance(0.4):
            target = self.pick("xw")
            call = f"ds.grad(ds.sin({target} + <vector> * <vector>), {target}, create_graph=True)"
            return self.fill(f"<name> = ds.tanh({call}[0])", scope)
        z = f"z{next(self.serials)}"
        inner = scope.inner(("vector", z), in_loop=False, may_return=False)
        call = f"ds.grad(ds.sin({z} * <vector>).sum(), {z}, create_graph=True)[0]"
        if self.chance(0.25):
            options = f"create_graph={self.chance(0.7)}, retain_graph=True"
            call = f"ds.grad(ds.tanh({call}), {z}, {options})[0]"
        lines = [self.fill(f"{z} = <vector> + 0.1 * {self.pick('xyw')}", scope)]
        lines += [self.statement(inner) for _ in range(self.pick([0, 1, 1, 2]))]
        return "\n".join([*lines, self.fill(f"<name> = ds.tanh({call})", inner)])

    def closure(self, scope):
        name = f"inner{next(self.serials)}"
        inner = scope.inner(("vector", "v"), in_loop=False, may_return=True)
        definition = self.suite(f"def {name}(v):\n    nonlocal", inner)
        definition += self.fill("\n    return <vector>", inner)
        shared = _mentioned(definition) or ["a"]
        definition = definition.replace("nonlocal\n", f"nonlocal {', '.join(shared)}\n", 1)
        calls = [f"<name> = {name}(<vector>)", f"if <test>:\n    {name}(<vector>)"]
        return "\n".join([definition, *[self.fill(self.pick(calls), scope) for _ in "12"]])

    def guarded(self, scope):
        quiet = scope.inner(in_loop=False, may_return=False)
        if self.chance(0.5):
            return self.suite("try:", scope.inner(), True) + "\n" + self.suite("finally:", quiet)
        cases = [self.suite(f"case {p}:", scope.inner(), True) for p in ("0", "1 | -3")]
        return self.fill("match <integer>:\n", scope) + _indented("\n".join(cases))
