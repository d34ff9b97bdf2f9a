"""Which variables are still needed where paths meet. It errs on the side of needed.

Each `if` gets `live`, a pair of sets for the ends of its two arms, and each loop gets `live` for
the end of an iteration and `live_else` for the two ways past its `else` clause. An arm that jumps
needs only what its destination needs, so it may leave anything in the other variables.
"""

from dataclasses import dataclass, replace

import gast

from dy2stat._transpiler.analysis import names
from dy2stat._transpiler.analysis.jumps import (
    LOOPS,
    TRIES,
    blocks,
    escaping,
    falls_through,
    is_endless,
)
from dy2stat._transpiler.syntax import Node


@dataclass(frozen=True)
class _Context:
    always: set[str]
    at_jump: dict[type, set[str]]

    def keeping(self, extra: set[str]) -> "_Context":
        return replace(self, always=self.always | extra)

    def after_jumps(self, kinds: set[type]) -> set[str]:
        return self.always.union(*(self.at_jump[kind] for kind in kinds))

    def at_end(self, statements: list[Node], after: set[str]) -> set[str]:
        live = self.after_jumps(escaping(statements))
        return live | after if falls_through(statements) else live


def annotate(body: list[Node], always: set[str]) -> None:
    _block(body, set(), _Context(always | names.captured(body), {gast.Return: set()}))


def _block(statements: list[Node], after: set[str], context: _Context) -> set[str]:
    live = set(after)
    for statement in reversed(statements):
        if isinstance(statement, gast.If):
            live = _branch(statement, live, context)
        elif isinstance(statement, LOOPS):
            live = _loop(statement, live, context)
        elif isinstance(statement, TRIES):
            live = _try(statement, live, context)
        elif isinstance(statement, gast.With):
            live = _block(statement.body, live, context) - names.bound(statement.items)
            live |= names.read(statement.items)
        elif type(statement) in context.at_jump:
            live = context.at_jump[type(statement)] | names.read([statement])
        elif isinstance(statement, gast.Raise):
            live = names.read([statement])
        else:
            for block in blocks(statement):
                live |= _block(block, live, context)
            live -= _overwritten(statement)
            live |= names.read([statement])
    return live


def _overwritten(statement: Node) -> set[str]:
    if isinstance(statement, gast.Assign):
        return names.bound(statement.targets)
    return {statement.name} if isinstance(statement, gast.FunctionDef) else set()


def _branch(node: Node, after: set[str], context: _Context) -> set[str]:
    live = _block(node.body, after, context) | names.read([node.test])
    if skipped_by := getattr(node, "skipped_by", None):
        node.live = (context.at_end(node.body, after), context.after_jumps(skipped_by))
        return live
    node.live = (context.at_end(node.body, after), context.at_end(node.orelse, after))
    return live | _block(node.orelse, after, context)


def _loop(node: Node, after: set[str], context: _Context) -> set[str]:
    is_for = isinstance(node, gast.For)
    if is_endless(node):
        node.orelse = []  # It can never run.
    head = set() if is_endless(node) else _block(node.orelse, after, context)
    head |= names.read([node.target if is_for else node.test])
    flags = {*filter(None, (getattr(node, "stop", None), getattr(node, "skip", None)))}
    # What an iteration needs does not depend on what the next one needs, so two rounds settle.
    for _ in range(2):
        jumps = {**context.at_jump, gast.Break: after, gast.Continue: head}
        entry = _block(node.body, head, _Context(context.always | flags, jumps))
        head = head | (entry - names.bound([node.target]) if is_for else entry)
    left = context.after_jumps(escaping(node.body) & {gast.Return})
    if gast.Break in escaping(node.body):
        left |= after
    node.live = head | left | (flags & {getattr(node, "stop", None)})
    node.live_else = (context.at_end(node.orelse, after), left)
    return head | names.read([node.iter]) if is_for else head


def _try(node: Node, after: set[str], context: _Context) -> set[str]:
    after = _block(node.finalbody, after, context)
    caught = names.read(node.finalbody)
    context = context.keeping(set(caught))
    for handler in node.handlers:
        caught |= _block(handler.body, after, context) | names.read(filter(None, [handler.type]))
    return caught | _block(node.body, _block(node.orelse, after, context), context.keeping(caught))
