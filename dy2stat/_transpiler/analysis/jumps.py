"""How control can leave a list of statements."""

from collections.abc import Iterable, Iterator

import gast

from dy2stat._transpiler.analysis.names import FUNCTIONS, SUSPENSIONS, contains, walk
from dy2stat._transpiler.syntax import Node

LOOPS = (gast.For, gast.While)
TRIES = (gast.Try, gast.TryStar)


def blocks(statement: Node) -> Iterator[list[Node]]:
    """The lists of statements directly inside a compound statement."""
    if isinstance(statement, (*FUNCTIONS, gast.ClassDef)):
        return
    for part in [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]:
        for field in ("body", "orelse", "finalbody"):
            if block := getattr(part, field, None):
                yield block


def escaping(statements: Iterable[Node]) -> set[type]:
    """Which of Break, Continue and Return may jump out of these statements."""
    kinds: set[type] = set()
    for statement in statements:
        if isinstance(statement, gast.Break | gast.Continue | gast.Return):
            kinds.add(type(statement))
        elif isinstance(statement, LOOPS):
            kinds |= escaping(statement.body) & {gast.Return} | escaping(statement.orelse)
        else:
            kinds = kinds.union(*map(escaping, blocks(statement)))
    return kinds


def falls_through(statements: list[Node]) -> bool:
    """Whether control may reach the end of these statements."""
    return all(map(_completes, statements))


def _completes(statement: Node) -> bool:
    if isinstance(statement, gast.Break | gast.Continue | gast.Return | gast.Raise):
        return False
    if isinstance(statement, gast.If):
        return falls_through(statement.body) or falls_through(statement.orelse)
    if isinstance(statement, LOOPS):
        may_end = not is_endless(statement) and falls_through(statement.orelse)
        return may_end or gast.Break in escaping(statement.body)
    if isinstance(statement, TRIES):
        paths = [statement.body + statement.orelse, *(part.body for part in statement.handlers)]
        return any(map(falls_through, paths))
    return True


def is_endless(loop: Node) -> bool:
    test = getattr(loop, "test", None)
    return isinstance(test, gast.Constant) and bool(test.value)


def needs_real_jumps(body: list[Node]) -> bool:
    """Generators, and jumps that cancel an exception, cannot be expressed with flags."""
    cancels = any(isinstance(node, TRIES) and escaping(node.finalbody) for node in walk(body))
    return cancels or contains(body, SUSPENSIONS)
