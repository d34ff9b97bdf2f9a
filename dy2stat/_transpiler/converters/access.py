"""Calls, and every read or write of something that may outlive the call, go through operators.

`a.b` becomes `at(a).b` and `a[i]` becomes `at(a)[i]`, as targets too. A variable of another scope
is named by a lambda, which carries its cell or its globals.
"""

import gast

from dy2stat._transpiler.analysis import names
from dy2stat._transpiler.converters.expressions import symbol_of
from dy2stat._transpiler.syntax import (
    Converter,
    Node,
    assign,
    at,
    constant,
    generated,
    is_generated,
    load,
    operator,
    thunk,
    words,
)


class Access(Converter):
    def __init__(self, scope: names.Scope) -> None:
        self._scope = scope
        self._private: set[str] = set()  # The variables of the comprehensions that we are in.

    def visit_Name(self, node: Node) -> Node:
        if is_generated(node) or node.id in self._private or isinstance(node.ctx, gast.Param):
            return node
        if node.id not in self._scope.locals:
            variable = operator(_view(node, "variable"), thunk(load(node.id)))
            return gast.Attribute(variable, "value", node.ctx)
        if isinstance(node.ctx, gast.Load) and node.id in self._scope.merged:
            return operator("defined", node)
        return node

    def visit_Attribute(self, node: Node) -> Node:
        if is_generated(node):
            return node
        node.value.is_base = True
        self.generic_visit(node)
        node.value = at(node.value, operator(_view(node, "at"), node.value))
        return node

    visit_Subscript = visit_Attribute

    def visit_Assign(self, node: Node) -> Node:
        self.generic_visit(node)
        target = node.targets[0]
        if len(node.targets) == 1 and hasattr(target, "elts") and not hasattr(node.value, "elts"):
            count = len(target.elts)
            star = next(
                (i for i, x in enumerate(target.elts) if isinstance(x, gast.Starred)), count
            )
            after = None if star == count else count - star - 1
            node.value = operator("unpacked", node.value, constant(star), constant(after))
        return node

    def visit_AugAssign(self, node: Node) -> Node:
        target = node.target
        target.is_updated = True
        self.generic_visit(node)
        if not isinstance(node.target, gast.Name):
            return node
        old = operator("defined", load(target.id))
        return assign(target.id, operator("binary", old, symbol_of(node, "="), node.value))

    def visit_NamedExpr(self, node: Node) -> Node:
        self._scope.merged.add(node.target.id)
        return operator("assign", thunk(load(node.target.id)), self.visit(node.value))

    def visit_ImportFrom(self, node: Node) -> list[Node]:
        module = constant("." * (node.level or 0) + (node.module or ""))
        watch = operator("imported", thunk(module), words(alias.name for alias in node.names))
        return [node, gast.Expr(watch)]

    def visit_ExceptHandler(self, node: Node) -> Node:
        node.type = node.type and self.visit(node.type)
        node.body = self.block(node.body)
        return node

    def visit_Expr(self, node: Node) -> Node:
        node.value.is_discarded = True
        return self.generic_visit(node)

    def visit_Call(self, node: Node) -> Node:
        self.generic_visit(node)
        if not is_generated(node):
            name = "perform" if getattr(node, "is_discarded", False) else "call"
            node.func = at(node.func, operator(name, node.func))
        return node

    def definition(self, node: Node) -> Node:
        super().definition(node)
        decorators = getattr(node, "decorator_list", [])
        decorators[:] = [at(value, operator("call", value)) for value in decorators]
        return node

    def visit_ListComp(self, node: Node) -> Node:
        first, outer = node.generators[0], self._private
        source, first.iter = self.visit(first.iter), generated(load("_"))
        self._private = outer | names.bound(clause.target for clause in node.generators)
        self.generic_visit(node)
        first.iter, self._private = source, outer
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp


def _view(node: Node, stem: str) -> str:
    """A container that is only looked into need not be guarded whole."""
    if getattr(node, "is_updated", False):
        return f"{stem}_updated"
    return f"{stem}_base" if getattr(node, "is_base", False) else stem
