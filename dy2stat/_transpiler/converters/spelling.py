"""Spells out what depends on where the code stands, so that it can be moved."""

import gast

from dy2stat._transpiler.analysis.names import Scope
from dy2stat._transpiler.syntax import Converter, Node, load


def mangle_private_names(function: Node, owner: str) -> None:
    """`__x` in class `C` means `_C__x`. Nested classes are left to the compiler."""

    def mangle(name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and owner.strip("_")
        return f"_{owner.lstrip('_')}{name}" if is_private else name

    pending = list(gast.iter_child_nodes(function))
    while pending:
        node = pending.pop()
        if isinstance(node, gast.Name):
            node.id = mangle(node.id)
        elif isinstance(node, gast.Attribute):
            node.attr = mangle(node.attr)
        elif isinstance(node, gast.Global | gast.Nonlocal):
            node.names = [mangle(name) for name in node.names]
        elif isinstance(node, gast.FunctionDef | gast.MatchAs | gast.MatchStar) and node.name:
            node.name = mangle(node.name)
        if not isinstance(node, gast.ClassDef):
            pending += gast.iter_child_nodes(node)


class Spelling(Converter):
    """Gives `super()` its arguments, and drops declarations and annotations of variables."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def visit_Call(self, node: Node) -> Node:
        is_super = isinstance(node.func, gast.Name) and node.func.id == "super"
        if is_super and not node.args and self._scope.parameters:
            node.args = [load("__class__"), load(self._scope.parameters[0])]
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: Node) -> Node:
        if node.value is None:
            return gast.Pass()
        return self.generic_visit(gast.Assign([node.target], node.value, None))

    def visit_Global(self, node: Node) -> Node:
        return gast.Pass()

    visit_Nonlocal = visit_Global
