"""`match` becomes a chain of `if`s. Python still matches the structure; values are compared."""

import copy
from collections.abc import Iterator

import gast

from dy2stat._transpiler.analysis.names import Scope
from dy2stat._transpiler.syntax import Converter, Node, assign, at, constant, load, operator


class Match(Converter):
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def visit_Match(self, node: Node) -> list[Node]:
        self.generic_visit(node)
        subject = self._scope.temporary("subject")
        patterns = (inner for case in node.cases for inner in gast.walk(case.pattern))
        by_class = any(isinstance(pattern, gast.MatchClass) for pattern in patterns)
        chain: list[Node] = []
        for case in reversed(node.cases):
            chain = self._case(subject, case, otherwise=chain)
        return [assign(subject, operator("subject", node.subject, constant(by_class))), *chain]

    def _case(self, subject: str, case: Node, otherwise: list[Node]) -> list[Node]:
        tests: list[Node] = []
        pattern = self._without_values(case.pattern, tests)
        tests += filter(None, [case.guard])
        if isinstance(pattern, gast.MatchAs) and pattern.pattern is None:
            steps = [assign(pattern.name, load(subject))] if pattern.name else []
        else:
            fits = self._scope.temporary("fits")
            attempt = gast.match_case(pattern, None, [assign(fits, constant(True))])
            steps = [assign(fits, constant(False)), *_lookups(pattern)]
            steps.append(gast.Match(load(subject), [attempt]))
            tests.insert(0, load(fits))
        if not tests:
            return [*steps, *case.body]
        test = gast.BoolOp(gast.And(), tests) if len(tests) > 1 else tests[0]
        return [at(case.pattern, step) for step in [*steps, gast.If(test, case.body, otherwise)]]

    def _without_values(self, pattern: Node, tests: list[Node]) -> Node:
        """Capture where the pattern has a value, and add the comparison to `tests`."""
        if _is_value(pattern):
            name = self._scope.temporary("part")
            tests.append(_comparison(name, pattern))
            return gast.MatchAs(None, name)
        if isinstance(pattern, gast.MatchAs) and pattern.pattern:
            pattern.pattern = self._without_values(pattern.pattern, tests)
        elif not isinstance(pattern, gast.MatchOr):
            for field in ("patterns", "kwd_patterns"):
                parts = getattr(pattern, field, [])
                parts[:] = [self._without_values(part, tests) for part in parts]
        return pattern


def _lookups(pattern: Node) -> Iterator[Node]:
    """Statements that read the classes and keys that a pattern names, so that they are guarded."""
    for part in gast.iter_child_nodes(pattern):
        if isinstance(part, gast.pattern):
            yield from _lookups(part)
        elif isinstance(part, gast.Name | gast.Attribute):
            yield gast.Expr(copy.deepcopy(part))


def _is_value(pattern: Node) -> bool:
    if isinstance(pattern, gast.MatchOr):
        return all(map(_is_value, pattern.patterns))
    return isinstance(pattern, gast.MatchValue | gast.MatchSingleton)


def _comparison(name: str, pattern: Node) -> Node:
    if isinstance(pattern, gast.MatchOr):
        return gast.BoolOp(gast.Or(), [_comparison(name, part) for part in pattern.patterns])
    if isinstance(pattern, gast.MatchSingleton):
        return gast.Compare(load(name), [gast.Is()], [constant(pattern.value)])
    return gast.Compare(load(name), [gast.Eq()], [pattern.value])
