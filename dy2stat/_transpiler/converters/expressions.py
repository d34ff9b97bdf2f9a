"""Operators: `and`, `or`, `not`, `if`, arithmetic, comparisons, and formatted text."""

import gast

from dy2stat._transpiler.analysis.names import SUSPENSIONS, contains
from dy2stat._transpiler.converters.control_flow import condition
from dy2stat._transpiler.syntax import Converter, Node, at, constant, operator, pack, thunk

_SYMBOLS = {
    gast.Eq: "==",
    gast.NotEq: "!=",
    gast.Lt: "<",
    gast.LtE: "<=",
    gast.Gt: ">",
    gast.GtE: ">=",
    gast.Is: "is",
    gast.IsNot: "is not",
    gast.In: "in",
    gast.NotIn: "not in",
}
_ARITHMETIC = {
    gast.Add: "+", gast.Sub: "-", gast.Mult: "*", gast.Div: "/", gast.FloorDiv: "//",
    gast.Mod: "%", gast.Pow: "**", gast.MatMult: "@", gast.BitAnd: "&", gast.BitOr: "|",
    gast.BitXor: "^", gast.LShift: "<<", gast.RShift: ">>",
    gast.USub: "-", gast.UAdd: "+", gast.Invert: "~",
}  # fmt: skip


def symbol_of(node: Node, suffix: str = "") -> Node:
    """The sign of an arithmetic operator, as a string."""
    return constant(_ARITHMETIC[type(node.op)] + suffix)


class Expressions(Converter):
    def visit_BoolOp(self, node: Node) -> Node:
        if contains(node.values, SUSPENSIONS):
            return self.generic_visit(node)
        if getattr(node, "is_condition", False):
            values = [operator("truth", self.visit(condition(value))) for value in node.values]
        else:
            values = [self.visit(value) for value in node.values]
        name = "and_" if isinstance(node.op, gast.And) else "or_"
        return operator(name, values[0], *map(thunk, values[1:]))

    def visit_UnaryOp(self, node: Node) -> Node:
        if isinstance(node.op, gast.Not):
            return operator("not_", self.visit(condition(node.operand)))
        if isinstance(node.operand, gast.Constant):
            return node
        return operator("unary", symbol_of(node), self.visit(node.operand))

    def visit_IfExp(self, node: Node) -> Node:
        condition(node.test)
        self.generic_visit(node)
        if contains([node.body, node.orelse], SUSPENSIONS):
            return node
        return operator("select", node.test, thunk(node.body), thunk(node.orelse))

    def visit_Compare(self, node: Node) -> Node:
        self.generic_visit(node)
        symbols = [constant(_SYMBOLS[type(op)]) for op in node.ops]
        if len(symbols) > 1 and not contains(node.comparators, SUSPENSIONS):
            links = (pack(link) for link in zip(symbols, map(thunk, node.comparators)))
            return operator("chain", node.left, *links)
        if len(symbols) == 1:
            return operator("compare", node.left, symbols[0], node.comparators[0])
        return node

    def visit_JoinedStr(self, node: Node) -> Node:
        return operator("text", *(self.visit(part) for part in node.values))

    def visit_FormattedValue(self, node: Node) -> Node:
        conversion = constant(chr(node.conversion) if node.conversion > 0 else "")
        spec = self.visit(node.format_spec) if node.format_spec else constant("")
        return operator("field", self.visit(node.value), conversion, spec)

    def visit_BinOp(self, node: Node) -> Node:
        self.generic_visit(node)
        is_text = isinstance(node.left, gast.Constant) and isinstance(node.left.value, str)
        if is_text and isinstance(node.op, gast.Mod):
            return operator("percent", node.left, node.right)
        return operator("binary", node.left, symbol_of(node), node.right)

    def visit_keyword(self, node: Node) -> Node:
        self.generic_visit(node)
        if node.arg is None:
            node.value = at(node.value, operator("entries", node.value))
        return node

    def visit_Starred(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(node.ctx, gast.Load):
            node.value = at(node, operator("iterate", node.value))
        return node
