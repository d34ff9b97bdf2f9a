"""Whole Jacobians, as `vmap` of a product with each unit vector."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from dy2stat._core.dispatch import sizes
from dy2stat._core.lanes import noted_jacobian
from dy2stat._core.promotion import convert
from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor
from dy2stat._core.trees import Tree, filled, transformed
from dy2stat._ops.extents import product
from dy2stat._ops.rearranging import permuted, positions, reshaped, window
from dy2stat.autograd._jacobian import check_real
from dy2stat.func._derivatives import ArgNums, Linearised, pulled_back
from dy2stat.func._vmap import vmap

Linear = Callable[[Sequence[Tensor]], list[Tensor]]


def jacrev(
    func: Callable[..., Any],
    argnums: ArgNums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Any:
    """A function that gives the Jacobian of `func`, in reverse mode: best for few results.

    For each tensor of the result it has the containers of the arguments at `argnums`, and there a
    tensor with the axes of the result and then those of the argument.
    """
    return transformed(_jacobian, func, argnums, has_aux, False, chunk_size)


def jacfwd(
    func: Callable[..., Any],
    argnums: ArgNums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Any:
    """`jacrev` in forward mode: best for small arguments. `func` runs, and draws, only once."""
    vmap(func, randomness=randomness)  # Checks the setting.
    return transformed(_jacobian, func, argnums, has_aux, True, None)


def hessian(func: Callable[..., Any], argnums: ArgNums = 0) -> Any:
    """A function that gives the Jacobian of the Jacobian of `func`."""
    return jacrev(jacrev(func, argnums), argnums)


def _jacobian(
    func: Any,
    argnums: ArgNums,
    has_aux: bool,
    is_forward: bool,
    chunk_size: int | None,
    /,
    *args: Any,
    **kwargs: Any,
) -> Tree:
    call = Linearised.of_arguments(func, argnums, has_aux, args, kwargs)
    xs, ys = call.inputs, call.outputs
    check_real([*xs, *ys])
    with recording(True):
        if is_forward:
            columns = _on_unit_vectors(call.transposed(), xs, None)
            blocks = [
                [_rotated(each[i], x.ndim) for each, x in zip(columns, xs)] for i in range(len(ys))
            ]
        else:
            blocks = _by_reverse_mode(ys, xs, chunk_size)
    rows = [filled(call.primals, call.settled(row)) for row in blocks]
    jacobian = filled(call.result, [row[0] if isinstance(argnums, int) else row for row in rows])
    return (jacobian, *call.settled_tree(call.aux)) if has_aux else jacobian


def _by_reverse_mode(
    ys: Sequence[Tensor], xs: Sequence[Tensor], chunk_size: int | None
) -> list[list[Tensor]]:
    def blocks() -> list[list[Tensor]]:
        return _on_unit_vectors(lambda seeds: pulled_back(ys, xs, seeds), ys, chunk_size)

    if len(ys) == len(xs) == 1:
        return [[noted_jacobian(lambda: blocks()[0][0], ys[0], xs[0], batch_axes=0)]]
    return blocks()


def _on_unit_vectors(
    linear: Linear, likes: Sequence[Tensor], chunk_size: int | None
) -> list[list[Tensor]]:
    """For each of the tensors, the results for all its elements, with its axes before theirs."""
    counts = [product(sizes(x)) for x in likes]
    *starts, count = itertools.accumulate(counts, initial=0)

    def of_element(place: Tensor) -> list[Tensor]:
        hits = [positions(n) == place - start for n, start in zip(counts, starts)]
        return linear([reshaped(convert(hit, x.dtype), sizes(x)) for hit, x in zip(hits, likes)])

    if isinstance(count, int) and count == 1:
        results = [y[None] for y in of_element(positions(1)[0])]
    else:
        results = vmap(of_element, chunk_size=chunk_size)(positions(count))
    return [
        [reshaped(window(y, 0, start, n), (*sizes(x), *sizes(y)[1:])) for y in results]
        for x, start, n in zip(likes, starts, counts)
    ]


def _rotated(x: Tensor, count: int) -> Tensor:
    """The tensor with its first `count` axes moved to the end."""
    return permuted(x, [*range(count, x.ndim), *range(count)])
