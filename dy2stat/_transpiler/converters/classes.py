"""A `class` statement runs as it is. Its methods are converted when they are called.

An outline of the statement, in a function that is never called, shows what it reads and writes.
"""

import copy

import gast

from dy2stat._transpiler.analysis import names
from dy2stat._transpiler.syntax import Converter, Node, at, function, load, operator

_OUTLINE = "_outline_"


class Classes(Converter):
    def visit(self, node: Node) -> Node:
        if not isinstance(node, gast.ClassDef):
            return super().visit(node)
        item = gast.withitem(operator("defining", load(_OUTLINE)), None)
        statements = [function(_OUTLINE, [_outline(node)]), gast.With([item], [node], None)]
        return [at(node, statement) for statement in statements]


def _outline(definition: Node) -> Node:
    """A copy without the bodies of the methods, which the statement does not run."""
    outline = copy.deepcopy(definition)
    outline.name = f"___{outline.name}"  # It hides no variable, and mangles names as before.
    used = names.read(outline.body)
    for node in outline.body:
        if isinstance(node, names.FUNCTIONS) and node.name not in used:
            node.body = [gast.Pass()]
    return outline
