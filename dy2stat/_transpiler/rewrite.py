"""Runs the converters over a function and compiles the result in the original's place."""

import ast
import warnings
from types import CodeType

import gast

from dy2stat._transpiler import OPERATORS, source, syntax
from dy2stat._transpiler.analysis import liveness, names
from dy2stat._transpiler.analysis.jumps import needs_real_jumps
from dy2stat._transpiler.converters.access import Access
from dy2stat._transpiler.converters.classes import Classes
from dy2stat._transpiler.converters.comprehensions import Comprehensions
from dy2stat._transpiler.converters.control_flow import ControlFlow
from dy2stat._transpiler.converters.exceptions import Exceptions
from dy2stat._transpiler.converters.expressions import Expressions
from dy2stat._transpiler.converters.jumps import RESULT, RETURNED, lower_jumps
from dy2stat._transpiler.converters.match import Match
from dy2stat._transpiler.converters.spelling import Spelling, mangle_private_names
from dy2stat._transpiler.syntax import Node


def rewrite(
    definition: source.Definition, owner: str | None, original: CodeType
) -> tuple[ast.AST, CodeType]:
    function = gast.ast_to_gast(definition)
    if owner:
        mangle_private_names(function, owner)
    if isinstance(function, gast.Lambda):
        body = [syntax.at(function.body, gast.Return(function.body))]
        function = syntax.at(
            function, gast.FunctionDef("_", function.args, body, [], None, None, [])
        )
        function.name = "_lambda_"
    function.lineno, function.decorator_list, function.type_params = original.co_firstlineno, [], []
    _rewrite(function)
    tree = gast.gast_to_ast(function)
    return tree, _compile(tree, original)


def _rewrite(function: Node) -> None:
    body = names.body_of(function)
    if isinstance(function, gast.Lambda) and names.contains(body, gast.NamedExpr):
        return  # It has nowhere to declare the variable, so it runs like code without source.
    nested = [node for node in names.walk(body) if isinstance(node, names.FUNCTIONS)]
    scope = names.Scope(function)
    for converter in (Spelling(scope), Match(scope), Exceptions(), Comprehensions(scope)):
        converter.convert(function)
    if not isinstance(function, gast.Lambda):
        _rewrite_statements(function, scope)
    Expressions().convert(function)
    Access(scope).convert(function)
    Classes().convert(function)
    for inner in nested:
        _rewrite(inner)


def _rewrite_statements(function: Node, scope: names.Scope) -> None:
    docstring = function.body[:1] if gast.get_docstring(function) else []
    body = function.body[len(docstring) :]
    walrus = {node.target.id for node in names.walk(body) if isinstance(node, gast.NamedExpr)}
    scope.merged |= walrus | names.captured(body) & scope.locals - set(scope.parameters)
    real_jumps = needs_real_jumps(body)
    if not real_jumps:
        body = lower_jumps(body, scope)
    liveness.annotate(body, always={RESULT, RETURNED})
    moved = names.bound(node for node in body if hasattr(node, "body")) | walrus
    body = ControlFlow(scope, real_jumps).block(body)
    function.body = docstring + _declarations(scope, moved) + body


def _declarations(scope: names.Scope, moved: set[str]) -> list[Node]:
    """Keep each name in its scope, although the statements that bind it have moved."""
    result = [gast.Global(sorted(scope.globals))] if scope.globals else []
    if scope.nonlocals:
        result.append(gast.Nonlocal(sorted(scope.nonlocals)))
    for name in sorted(moved & scope.locals - set(scope.parameters)):
        result.append(gast.AnnAssign(syntax.store(name), syntax.constant(...), None, 1))
    return result


def _compile(tree: ast.FunctionDef, original: CodeType) -> CodeType:
    """Compile inside a function that binds the free variables, then take the code out."""
    module = ast.parse(f"def _({', '.join([OPERATORS, *original.co_freevars])}): pass")
    name, tree.name = tree.name, "_converted_"  # Its own name must not become a free variable.
    module.body[0].body = [tree]  # type: ignore[attr-defined]
    with warnings.catch_warnings(action="ignore"):
        flags = original.co_flags & source.FUTURE_FLAGS
        ast.fix_missing_locations(module)
        code = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    tree.name = name
    converted = next(inner for inner in source.nested_code(code) if inner.co_name == "_converted_")
    return _renamed(converted, original.co_name, original.co_qualname)


def _renamed(code: CodeType, name: str, qualname: str) -> CodeType:
    """Tracebacks should name the user's function, not the pieces that it was cut into."""

    def inner(constant: CodeType) -> CodeType:
        if constant.co_name.startswith(("_then_", "_else_", "_body_")):
            return _renamed(constant, name, qualname)
        return _renamed(constant, constant.co_name, f"{qualname}.<locals>.{constant.co_name}")

    constants = tuple(inner(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_name=name, co_qualname=qualname, co_consts=constants)
