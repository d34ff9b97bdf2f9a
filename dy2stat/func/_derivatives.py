"""Gradients of functions, and products with their Jacobians."""

from collections.abc import Callable, Sequence
from typing import Any

from dy2stat import autograd
from dy2stat._core.dispatch import sizes
from dy2stat._core.graph.accumulation import AccumulationNode, edge_to
from dy2stat._core.graph.node import Edges, Gradient, Node, clock
from dy2stat._core.graph.traversal import ancestors
from dy2stat._core.promotion import convert
from dy2stat._core.state import call_user, recording, state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedTensor
from dy2stat._core.trees import Tree, aligned, filled, leaves, tensors_in, transformed
from dy2stat._ops.arguments import fits, shown
from dy2stat._ops.creation import zeros_like
from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.ir import current_builder
from dy2stat.program.types import DIFFERENTIABLE

ArgNums = int | tuple[int, ...]


def grad(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Any:
    """A function that gives the gradient of the one number that `func` returns.

    It is by the arguments at `argnums`, and has their containers. With `has_aux`, `func` returns
    `(number, aux)`, and the new function `(gradient, aux)`.
    """
    return transformed(_grad, func, argnums, has_aux)


def grad_and_value(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Any:
    """Like `grad`, but the new function gives the gradient and then all that `func` returns."""
    return transformed(_grad_and_value, func, argnums, has_aux)


def vjp(func: Callable[..., Any], *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from a cotangent like that to a gradient for each primal."""
    call = Linearised(func, primals, has_aux)

    def pull_back(cotangents: Tree, retain_graph: bool = True, create_graph: Any = None) -> Tree:
        seeds = _like(call.outputs, call.result, cotangents, "vjp: the cotangent")
        with recording(state.grad_enabled if create_graph is None else create_graph):
            return filled(primals, call.settled(pulled_back(call.outputs, call.inputs, seeds)))

    return call.settled_tree(call.result), pull_back, *call.settled_tree(call.aux)


def jvp(
    func: Callable[..., Any],
    primals: tuple[Tree, ...],
    tangents: tuple[Tree, ...],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)`, and its Jacobian times the `tangents`, which are like the primals.

    With `strict`, a result that depends on no primal is an error.
    """
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise TypeError("jvp: primals and tangents must be tuples, as in jvp(f, (x,), (v,))")
    call = Linearised(func, primals, has_aux)
    directions = _like(call.inputs, primals, tangents, "jvp: the tangent")
    slopes = call.settled(call.transposed(strict)(directions))
    return call.settled_tree(call.result), filled(call.result, slopes), *call.settled_tree(call.aux)


def _grad(func: Any, argnums: ArgNums, has_aux: bool, /, *args: Any, **kwargs: Any) -> Tree:
    gradient, value = _grad_and_value(func, argnums, has_aux, *args, **kwargs)
    return (gradient, value[1]) if has_aux else gradient


def _grad_and_value(
    func: Any, argnums: ArgNums, has_aux: bool, /, *args: Any, **kwargs: Any
) -> tuple[Tree, Tree]:
    call = Linearised.of_arguments(func, argnums, has_aux, args, kwargs)
    if not isinstance(call.result, Tensor) or call.result.ndim:
        found = f"shape {shown(call.result)}" if isinstance(call.result, Tensor) else "a container"
        raise ValueError(f"grad: the function must return a 0-d tensor, not {found}; use jacrev")
    gradients = filled(call.primals, call.settled(pulled_back(call.outputs, call.inputs, [None])))
    value = call.settled_tree((call.result, *call.aux) if has_aux else call.result)
    return gradients[0] if isinstance(argnums, int) else gradients, value


class Linearised:
    """One call of a function, recorded from copies of its arguments."""

    def __init__(self, func: Callable[..., Any], primals: tuple[Tree, ...], has_aux: bool) -> None:
        self.primals = primals
        self._start = next(clock)
        self._older_leaves = [] if state.trace is None else [*state.trace.leaves]
        self.inputs = [*map(self._variable, tensors_in(primals, "what is differentiated"))]
        with recording(True):
            returned = call_user(func, *filled(primals, self.inputs))
        if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
            raise TypeError("with has_aux=True the function must return a pair: (result, aux)")
        self.result = returned[0] if has_aux else returned
        self.aux: list[Tree] = [returned[1]] if has_aux else []
        self.outputs = tensors_in(self.result, "the result", takes_numbers=True)
        self.result = filled(self.result, self.outputs)

    @classmethod
    def of_arguments(
        cls, func: Any, argnums: ArgNums, has_aux: bool, args: Sequence[Any], kwargs: Any
    ) -> "Linearised":
        numbers = argnums if isinstance(argnums, tuple) else (argnums,)
        is_valid = all(type(n) is int and -len(args) <= n < len(args) for n in numbers)
        positions = [n % len(args) for n in numbers] if is_valid else []
        if not positions or len(set(positions)) < len(positions):
            raise ValueError(f"argnums={argnums!r} must name some of {len(args)} arguments, once")

        def of_chosen(*chosen: Tree) -> Any:
            replaced = dict(zip(positions, chosen))
            return call_user(func, *[replaced.get(i, x) for i, x in enumerate(args)], **kwargs)

        return cls(of_chosen, tuple(args[position] for position in positions), has_aux)

    def _variable(self, x: Tensor) -> Tensor:
        """A tensor of its own, so that its gradient leaves out other uses of the argument."""
        if x.dtype.kind not in DIFFERENTIABLE:
            raise TypeError(f"cannot differentiate by a tensor of {x.dtype}; make it a float")
        with recording(True):
            copy: Tensor = prim.copy(x)
        if copy.stop_gradient:
            copy.stop_gradient = False
            if state.trace is None:
                copy._node = _OwnLeaf((), copy._data.shape)
            with recording(True):  # The function may write to it, as it may not to a leaf.
                copy = prim.copy(copy)
        return copy

    def transposed(self, strict: bool = False) -> Callable[[Sequence[Tensor]], list[Tensor]]:
        """Forward mode: the gradient of a gradient by its seeds, in which that is linear."""
        floats = [y for y in self.outputs if y.dtype.kind in DIFFERENTIABLE]
        seeds = [self._variable(zeros_like(y)) for y in floats]
        gradients = pulled_back(floats, self.inputs, seeds)

        def push_forward(tangents: Sequence[Tensor]) -> list[Tensor]:
            slopes = iter(pulled_back(gradients, seeds, tangents, strict))
            return [
                next(slopes) if y.dtype.kind in DIFFERENTIABLE else zeros_like(y)
                for y in self.outputs
            ]

        return push_forward

    def settled(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Results for the caller. They take gradients only if something of the caller's does."""
        return [y if y.stop_gradient or self._is_tracked(y) else prim.detach(y) for y in tensors]

    def settled_tree(self, tree: Tree) -> Tree:
        return filled(
            tree, [self.settled([x])[0] if isinstance(x, Tensor) else x for x in leaves(tree)]
        )

    def _is_tracked(self, y: Tensor) -> bool:
        if not state.grad_enabled:
            return False
        if not isinstance(y, TracedTensor):
            nodes = ancestors(filter(None, [edge_to(y)]), self._start)
            ends = [*nodes, *(edge for node in nodes for edge in node.edges if edge)]
            return any(x.serial < self._start or type(x) is AccumulationNode for x in ends)
        older = [x._symbol.value for x in self._older_leaves if not x.stop_gradient]
        older += [param for block in current_builder().visible for param in block.params]
        return bool(older and ops_between([y._symbol.value], older)[1])


class _OwnLeaf(Node):
    """The node of a tensor that takes gradients only for the sake of a transform."""

    def backward(self, grad: Gradient, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        return ()


def pulled_back(
    ys: Sequence[Tensor],
    xs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    strict: bool = False,
) -> list[Tensor]:
    """The gradient for each of `xs`, which is zeros if there is none."""
    # A function may return one tensor twice, which `grad` does not take.
    weights: dict[Tensor, Any] = {}
    with recording(True):
        for y, seed in zip(ys, seeds):
            if not y.stop_gradient:
                weights[y] = weights[y] + seed if y in weights else seed
    found = [None] * len(xs)
    if weights and xs:
        found = autograd.grad([*weights], xs, [*weights.values()], None, True, allow_unused=True)
    if strict and any(each is None for each in found):
        raise ValueError("jvp: a result does not depend on the primals, which strict=True forbids")
    return [zeros_like(x) if each is None else each for each, x in zip(found, xs)]


def _like(tensors: Sequence[Tensor], tree: Tree, given: Tree, what: str) -> list[Tensor]:
    """What is given for each of the tensors of a tree."""
    matched = tensors_in([*aligned(given, tree, what, is_exact=True)], what)
    for x, like in zip(matched, tensors):
        if not fits(sizes(x), sizes(like)):
            raise ValueError(f"{what} has shape {shown(x)} for a tensor of shape {shown(like)}")
    return [convert(x, like.dtype) for x, like in zip(matched, tensors)]
