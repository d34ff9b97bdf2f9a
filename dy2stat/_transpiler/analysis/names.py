"""Which names a piece of a function reads, binds and leaves to closures."""

import itertools
from collections.abc import Iterable, Iterator

import gast

from dy2stat._transpiler.syntax import Node, is_generated

FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)
SUSPENSIONS = (gast.Yield, gast.YieldFrom, gast.Await, gast.AsyncFor, gast.AsyncWith)


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes that run as part of this function: nested definitions, but not their bodies."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, FUNCTIONS) and not is_generated(node):
            defaults = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            pending += [*defaults, *getattr(node, "decorator_list", ())]
        elif not isinstance(node, gast.ClassDef):
            pending += gast.iter_child_nodes(node)


def contains(nodes: Iterable[Node], kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(node, kinds) for node in walk(nodes))


def body_of(function: Node) -> list[Node]:
    return [function.body] if isinstance(function, gast.Lambda) else function.body


def parameters(function: Node) -> list[str]:
    args = function.args
    every = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    return [parameter.id for parameter in every if parameter]


def bound(nodes: Iterable[Node]) -> set[str]:
    """The names that may be assigned or deleted."""
    names: set[str] = set()
    everything = list(walk(nodes))
    targets = (node.target for node in everything if isinstance(node, gast.comprehension))
    private = set(walk(targets))
    for node in everything:
        if isinstance(node, gast.Name):
            if isinstance(node.ctx, gast.Store | gast.Del) and node not in private:
                names.add(node.id)
        elif isinstance(node, gast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, gast.MatchMapping):
            names.add(node.rest)
        elif isinstance(node, gast.stmt | gast.pattern) and not is_generated(node):
            names.add(getattr(node, "name", ""))
    return set(filter(None, names))


def read(nodes: Iterable[Node]) -> set[str]:
    """The names whose present value may be needed."""
    names = set()
    for node in walk(nodes):
        if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Load | gast.Del):
            names.add(node.id)
        elif isinstance(node, gast.AugAssign) and isinstance(node.target, gast.Name):
            names.add(node.target.id)
    return names


def captured(nodes: Iterable[Node]) -> set[str]:
    """The names that nested functions, classes and generators may use at any later time."""
    names: set[str] = set()
    for node in walk(nodes):
        if isinstance(node, FUNCTIONS) and not is_generated(node):
            body = body_of(node)
            used = read(body) | captured(body) | _declared(body, gast.Nonlocal)
            names |= used - Scope(node).locals
        elif isinstance(node, gast.ClassDef | gast.GeneratorExp):
            names |= {inner.id for inner in gast.walk(node) if isinstance(inner, gast.Name)}
    return names


def _declared(nodes: Iterable[Node], kind: type[gast.Global | gast.Nonlocal]) -> set[str]:
    return {name for node in walk(nodes) if isinstance(node, kind) for name in node.names}


class Scope:
    """The variables of one function."""

    def __init__(self, function: Node) -> None:
        body = body_of(function)
        self.parameters = parameters(function)
        self.globals = _declared(body, gast.Global)
        self.nonlocals = _declared(body, gast.Nonlocal)
        self.locals = {*self.parameters, *bound(body)} - self.globals - self.nonlocals
        self.merged: set[str] = set()
        """Locals that control flow may leave with a value that depends on the path."""
        self.temporaries: set[str] = set()
        self._numbers = itertools.count(1)

    def number(self) -> int:
        return next(self._numbers)

    def temporary(self, stem: str) -> str:
        """A new local, spelled so that it meets none of the user's."""
        name = f"_{stem}_{self.number()}_"
        self.locals.add(name)
        self.temporaries.add(name)
        return name
