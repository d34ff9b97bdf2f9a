"""Shorthand for the nodes that converters emit."""

from collections.abc import Iterable
from typing import Any

import gast

from dy2stat._transpiler import OPERATORS

# gast makes its classes at import time, so a type checker knows nothing about them.
Node = Any


def generated(node: Node) -> Node:
    """Mark a node as ours, so that later converters do not take it for the user's."""
    node.generated = True
    return node


def is_generated(node: Node) -> bool:
    return getattr(node, "generated", False)


def load(name: str) -> Node:
    return generated(gast.Name(name, gast.Load(), None, None))


def store(name: str) -> Node:
    return gast.Name(name, gast.Store(), None, None)


def constant(value: object) -> Node:
    return gast.Constant(value, None)


def words(names: Iterable[str]) -> Node:
    """Variable names as one string, which keeps converted code short."""
    return constant(" ".join(sorted(names)))


def pack(items: Iterable[Node]) -> Node:
    return gast.Tuple(list(items), gast.Load())


def assign(name: str, value: Node) -> Node:
    return gast.Assign([store(name)], value, None)


def method(owner: str, name: str, *arguments: Node, **options: Node) -> Node:
    callee = generated(gast.Attribute(load(owner), name, gast.Load()))
    keywords = [gast.keyword(key, value) for key, value in options.items()]
    return generated(gast.Call(callee, list(arguments), keywords))


def operator(name: str, *arguments: Node, **options: Node) -> Node:
    """A call of one of the run-time operators."""
    return method(OPERATORS, name, *arguments, **options)


def _signature(parameters: Iterable[str]) -> Node:
    names = [gast.Name(name, gast.Param(), None, None) for name in parameters]
    return gast.arguments(names, [], None, [], [], None, [])


def thunk(body: Node, *parameters: str) -> Node:
    return generated(gast.Lambda(_signature(parameters), body))


def function(name: str, body: list[Node], *parameters: str) -> Node:
    body = body or [gast.Pass()]
    return generated(gast.FunctionDef(name, _signature(parameters), body, [], None, None, []))


def at(origin: Node, node: Node) -> Node:
    """Give a new node the place in the source of the one that it stands for."""
    if hasattr(origin, "lineno"):
        gast.copy_location(node, origin)
        if isinstance(origin, gast.stmt) and hasattr(origin, "body"):
            node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return node


class Converter(gast.NodeTransformer):
    """Rewrites one function's body. The functions and classes that it defines are left alone."""

    def visit(self, node: Node) -> Node:
        if isinstance(node, gast.FunctionDef | gast.AsyncFunctionDef | gast.Lambda):
            return self.generic_visit(node) if is_generated(node) else self.definition(node)
        if isinstance(node, gast.ClassDef | gast.pattern):
            return node
        result = super().visit(node)
        for new in result if isinstance(result, list) else [result]:
            if new is not None and not hasattr(new, "lineno"):
                at(node, new)
        return result

    def definition(self, node: Node) -> Node:
        """Visit the parts of a nested function that the enclosing one evaluates."""
        signature = node.args
        signature.defaults = [self.visit(value) for value in signature.defaults]
        signature.kw_defaults = [value and self.visit(value) for value in signature.kw_defaults]
        if not isinstance(node, gast.Lambda):
            node.decorator_list = [self.visit(value) for value in node.decorator_list]
        return node

    def block(self, statements: list[Node]) -> list[Node]:
        return self.generic_visit(gast.Module(list(statements), [])).body

    def convert(self, function: Node) -> None:
        if isinstance(function, gast.Lambda):
            function.body = self.visit(function.body)
        else:
            function.body = self.block(function.body)
