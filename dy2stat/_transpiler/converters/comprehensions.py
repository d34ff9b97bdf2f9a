"""List comprehensions become loops, so that their length may depend on a tensor."""

import gast

from dy2stat._transpiler.analysis.names import SUSPENSIONS, Scope, contains
from dy2stat._transpiler.syntax import (
    Converter,
    Node,
    generated,
    is_generated,
    load,
    method,
    operator,
    pack,
    thunk,
)

# Builtins that take all of a generator at once, or stop at the first item that decides.
_CONSUMERS = {"all", "any", "list", "max", "min", "sorted", "sum", "tuple"}


class Comprehensions(Converter):
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def visit_ListComp(self, node: Node) -> Node:
        if not _can_move(node):
            return self.generic_visit(node)
        return operator("collect", self._producer(node))

    def visit_Call(self, node: Node) -> Node:
        first = node.args[0] if node.args else None
        consumes = isinstance(node.func, gast.Name) and node.func.id in _CONSUMERS
        if consumes and isinstance(first, gast.GeneratorExp) and _can_move(first):
            node.args = node.args[1:]
            self.generic_visit(node)
            consumer = gast.Name(node.func.id, gast.Load(), None, None)
            node.args.insert(0, operator("feed", consumer, self._producer(first)))
            return node
        return self.generic_visit(node)

    def visit_comprehension(self, node: Node) -> Node:
        self.generic_visit(node)
        if not node.is_async and not is_generated(node):
            node.iter = operator("iterate", node.iter)
            node.ifs = [operator("decide", test) for test in node.ifs]
        return node

    def _producer(self, node: Node) -> Node:
        """`lambda out: out.each(xs, lambda item: [out.add(f(x)) for x in (item,)])`."""
        out, item = (f"_{stem}_{self._scope.number()}_" for stem in ("out", "item"))
        step = method(out, "add", self.visit(node.elt))
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                step = method(out, "when", self.visit(test), thunk(step))
            # A comprehension over one item is the only expression that can unpack it.
            unpack = generated(gast.comprehension(clause.target, pack([load(item)]), [], 0))
            body = thunk(gast.ListComp(step, [unpack]), item)
            step = method(out, "each", self.visit(clause.iter), body)
        return thunk(step, out)


def _can_move(node: Node) -> bool:
    """Closures must go on sharing one loop variable, and a suspension needs its own frame."""
    is_async = any(clause.is_async for clause in node.generators)
    return not is_async and not contains([node], (gast.Lambda, *SUSPENSIONS))
