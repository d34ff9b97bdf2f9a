"""`break`, `continue` and `return` set flags, and what they would skip tests those flags.

The jumps themselves stay in the tree for the liveness analysis; `control_flow` drops them.
"""

import gast

from dy2stat._transpiler.analysis.jumps import LOOPS, TRIES, blocks, escaping, falls_through
from dy2stat._transpiler.analysis.names import Scope
from dy2stat._transpiler.syntax import Node, assign, at, constant, load, operator

RESULT = "_result_"
RETURNED = "_returned_"

# Nesting keeps values in one region, where `grad` can see how they depend on each other, but
# the derivative of nested branches grows with their depth.
_MAX_NESTING = 4


def lower_jumps(body: list[Node], scope: Scope) -> list[Node]:
    body = _reachable(body)
    if not any(escaping([node]) for node in body if not isinstance(node, gast.Return)):
        return _Lowering(scope).block(body, lower_returns=False)
    scope.locals |= {RESULT, RETURNED}
    scope.temporaries |= {RESULT, RETURNED}
    if falls_through(body):
        body = [*body, at(body[-1], gast.Return(None))]
    start = [assign(RESULT, operator("no_result")), assign(RETURNED, constant(False))]
    return [*start, *_Lowering(scope).block(body), at(body[-1], gast.Return(load(RESULT)))]


def _reachable(statements: list[Node]) -> list[Node]:
    """A `break` that never runs would make what follows its loop look reachable."""
    for position, statement in enumerate(statements, start=1):
        for block in blocks(statement):
            block[:] = _reachable(block)
        if not falls_through([statement]):
            return statements[:position]
    return statements


def unless(flag: str, body: list[Node]) -> Node:
    return at(body[0], gast.If(gast.UnaryOp(gast.Not(), load(flag)), body, []))


class _Lowering:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._loops: list[Node] = []

    def block(self, statements: list[Node], lower_returns: bool = True) -> list[Node]:
        if not lower_returns:
            return [
                new
                for node in statements
                for new in ([node] if isinstance(node, gast.Return) else self._statement(node))
            ]
        result: list[Node] = []
        jumps: set[type] = set()
        always_jumps = not falls_through(statements)
        for run in _runs(statements):
            earlier, jumps = jumps, jumps | escaping(run)
            result += self._skipped_by(earlier, self._nested(run))
        if always_jumps and jumps and not hasattr(result[-1], "lowered"):
            # Merged paths do not show that, and what no path reaches would be traced.
            result += self._set(set.intersection(*map(self._flags_of, jumps)), True)
        return result

    def _nested(self, statements: list[Node]) -> list[Node]:
        """Lower statements, moving those after a jump to where it has not been taken."""
        result: list[Node] = []
        for position, statement in enumerate(statements, start=1):
            jumps = escaping([statement])
            if not jumps:
                result += self._statement(statement)
                continue
            rest = statements[position:]
            if isinstance(statement, gast.If) and not falls_through(statement.body):
                statement.orelse, rest = statement.orelse + rest, []
            elif isinstance(statement, gast.If) and not falls_through(statement.orelse):
                statement.body, rest = statement.body + rest, []
            return result + self._statement(statement) + self._skipped_by(jumps, self._nested(rest))
        return result

    def _skipped_by(self, jumps: set[type], body: list[Node]) -> list[Node]:
        if not jumps or not body:
            return body
        guard = unless(self._loops[-1].skip if self._loops else RETURNED, body)
        guard.skipped_by = jumps
        return [guard]

    def _statement(self, node: Node) -> list[Node]:
        if isinstance(node, gast.Return):
            result = at(node, assign(RESULT, node.value or constant(None)))
            flags = self._set(self._flags_of(gast.Return), True)
            return [result, *flags, _marker(gast.Return(None))]
        if isinstance(node, gast.Break | gast.Continue):
            return [*self._set(self._flags_of(type(node)), True), _marker(node)]
        if isinstance(node, LOOPS):
            return self._loop(node)
        jumps = escaping(node.body) if isinstance(node, TRIES) else set()
        for block in blocks(node):
            block[:] = self.block(block)
        if jumps:
            node.orelse = self._skipped_by(jumps, node.orelse)
            farthest = gast.Return if gast.Return in jumps else gast.Break
            for handler in node.handlers:  # An exception on the way out cancels the jump.
                handler.body[:0] = self._set(self._flags_of(farthest), False)
        return [node]

    def _loop(self, node: Node) -> list[Node]:
        jumps = escaping(node.body)
        node.stop = self._scope.temporary("stop") if jumps - {gast.Continue} else None
        node.skip = self._scope.temporary("skip") if gast.Continue in jumps else node.stop
        self._loops.append(node)
        node.body = self._set({node.skip} - {node.stop}, False) + self.block(node.body)
        self._loops.pop()
        node.orelse = self.block(node.orelse)
        return [*self._set({node.stop}, False), node]

    def _flags_of(self, jump: type) -> set[str | None]:
        if jump is gast.Continue:
            return {self._loops[-1].skip}
        loops = self._loops if jump is gast.Return else self._loops[-1:]
        flags = {flag for loop in loops for flag in (loop.stop, loop.skip)}
        return flags | {RETURNED} if jump is gast.Return else flags

    @staticmethod
    def _set(flags: set[str | None], value: bool) -> list[Node]:
        return [assign(flag, constant(value)) for flag in sorted(filter(None, flags))]


def _marker(jump: Node) -> Node:
    jump.lowered = True
    return jump


def _runs(statements: list[Node]) -> list[list[Node]]:
    """Split the statements into runs with few jumps each."""
    runs: list[list[Node]] = [[]]
    jumping = 0
    for statement in statements:
        if escaping([statement]):
            jumping += 1
            if jumping > _MAX_NESTING:
                runs.append([])
                jumping = 1
        runs[-1].append(statement)
    return runs
