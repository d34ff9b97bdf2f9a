"""The bodies of `if`, `while` and `for` become functions that an operator calls."""

import gast

from dy2stat._transpiler import syntax
from dy2stat._transpiler.analysis import names
from dy2stat._transpiler.analysis.jumps import escaping
from dy2stat._transpiler.converters.jumps import unless
from dy2stat._transpiler.syntax import Converter, Node, at, constant, load, operator, words


class ControlFlow(Converter):
    """With `real_jumps`, a statement that jumps or yields stays as it is."""

    def __init__(self, scope: names.Scope, real_jumps: bool) -> None:
        self._scope = scope
        self._real_jumps = real_jumps

    def visit_Return(self, node: Node) -> Node:
        return gast.Pass() if getattr(node, "lowered", False) else node

    visit_Break = visit_Continue = visit_Return

    def visit_If(self, node: Node) -> Node:
        if self._must_stay(node):
            node.test = operator("decide", node.test)
            return self.generic_visit(node)
        writes = self._writes(node.body + node.orelse, node.live[0] | node.live[1])
        number = self._scope.number()
        then = self._function(f"_then_{number}_", node.body)
        otherwise = self._function(f"_else_{number}_", node.orelse)
        live = syntax.pack(words(arm & writes) for arm in node.live)
        arms = load(then.name), load(otherwise.name)
        call = operator("if_", condition(node.test), *arms, writes=words(writes), live=live)
        return [then, otherwise, gast.Expr(call)]

    def visit_While(self, node: Node) -> Node:
        if self._must_stay(node):
            node.test = operator("decide", node.test)
            return self.generic_visit(node)
        return self._loop(node, "while_", syntax.thunk(condition(node.test)), node.body)

    def visit_For(self, node: Node) -> Node:
        if self._must_stay(node):
            node.iter = operator("iterate", node.iter)
            return self.generic_visit(node)
        item = f"_item_{self._scope.number()}_"
        unpack = at(node.target, gast.Assign([node.target], load(item), None))
        return self._loop(node, "for_", node.iter, [unpack, *node.body], item)

    def _loop(self, node: Node, kind: str, head: Node, body: list[Node], *item: str) -> list[Node]:
        writes = self._writes(body, node.live)
        function = self._function(f"_body_{self._scope.number()}_", body, *item)
        options = {"writes": words(writes), "live": words(node.live & writes)}
        orelse = node.orelse
        if stop := getattr(node, "stop", None):
            options["stop"] = constant(stop)
            if kind == "for_":
                options["live_if_stopped"] = words((node.live_else[1] | {stop}) & writes)
            if orelse:
                orelse = [unless(stop, orelse)]
                orelse[0].live = node.live_else
        call = operator(kind, head, load(function.name), **options)
        return [function, gast.Expr(call), *self.block(orelse)]

    def _must_stay(self, node: Node) -> bool:
        if not self._real_jumps:
            return False
        return bool(escaping(node.body + node.orelse)) or names.contains([node], names.SUSPENSIONS)

    def _writes(self, body: list[Node], live: set[str]) -> set[str]:
        writes = names.bound(body) & self._scope.locals
        self._scope.merged |= writes & live
        return writes

    def _function(self, name: str, body: list[Node], *parameters: str) -> Node:
        bound = names.bound(body)
        outer = sorted(bound - self._scope.globals)
        declarations = [gast.Nonlocal(outer)] if outer else []
        if shared := sorted(bound & self._scope.globals):
            declarations.append(gast.Global(shared))
        statements = [node for node in self.block(body) if not isinstance(node, gast.Pass)]
        return syntax.function(name, declarations + statements, *parameters)


def condition(test: Node) -> Node:
    """Mark an expression of which only the truth matters."""
    test.is_condition = True
    return test
