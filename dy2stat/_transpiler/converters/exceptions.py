"""`assert`, `raise`, `try` and `with` tell the operators what is raised and what is caught."""

import copy
import sys

import gast

from dy2stat._transpiler.syntax import Converter, Node, at, constant, operator, pack, thunk


class Exceptions(Converter):
    def visit_Assert(self, node: Node) -> Node:
        if sys.flags.optimize:
            return gast.Pass()
        self.generic_visit(node)
        failure = operator("raising", operator("assertion", *filter(None, [node.msg])))
        return gast.If(
            gast.UnaryOp(gast.Not(), node.test), [at(node, gast.Raise(failure, None))], []
        )

    def visit_Raise(self, node: Node) -> Node:
        self.generic_visit(node)
        if node.exc:
            node.exc = operator("raising", node.exc)
        return node

    def visit_Try(self, node: Node) -> Node:
        self.generic_visit(node)
        if node.handlers:
            kinds = pack(copy.deepcopy(handler.type) or constant(None) for handler in node.handlers)
            watch = gast.withitem(operator("catching", thunk(kinds)), None)
            node.body = [at(node, gast.With([watch], node.body, None))]
        return node

    visit_TryStar = visit_Try

    def visit_withitem(self, node: Node) -> Node:
        self.generic_visit(node)
        node.context_expr = at(node.context_expr, operator("manager", node.context_expr))
        return node
