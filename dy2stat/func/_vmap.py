"""`vmap`: its arguments, its random numbers, and its eager form."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dy2stat._core import writes
from dy2stat._core.dispatch import sizes
from dy2stat._core.lanes import map_lanes
from dy2stat._core.promotion import as_tensor, is_number
from dy2stat._core.state import call_user, eagerly, state
from dy2stat._core.tensor import Tensor
from dy2stat._core.trees import Tree, aligned, filled, leaves, transformed
from dy2stat._ops.extents import are_same
from dy2stat._ops.sampling import generator_key
from dy2stat._ops.shapes import moveaxis
from dy2stat.jit._function import Options, StaticFunction
from dy2stat.program import primitives as prim
from dy2stat.program.ir import current_builder
from dy2stat.program.location import ConversionError
from dy2stat.program.primitives.random import random_bits

RANDOMNESS = ("error", "different", "same")


class _Mapping(NamedTuple):
    in_dims: Tree
    out_dims: Tree
    randomness: str
    chunk_size: int | None


def vmap(
    func: Callable[..., Any],
    in_dims: Tree = 0,
    out_dims: Tree = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that runs `func` on each item, or lane, of its arguments, all at once.

    `in_dims` and `out_dims` give the axis of the lanes, or None, for a tensor or a container.
    Random numbers are an "error", or are "different" or the "same" in each lane. `chunk_size`
    lanes run at a time. `func` may branch and loop on tensors, and may call `grad`.
    """
    if randomness not in RANDOMNESS:
        raise ValueError(f"vmap: randomness must be one of {RANDOMNESS}, not {randomness!r}")
    if chunk_size is not None and (type(chunk_size) is not int or chunk_size < 1):
        raise ValueError(f"vmap: chunk_size must be None or a positive int, not {chunk_size!r}")
    mapped: Callable[..., Any] = transformed(
        _vmap, func, _Mapping(in_dims, out_dims, randomness, chunk_size)
    )
    return mapped


class _SingleUse(StaticFunction):
    enabled = True


def _vmap(func: Callable[..., Any], mapping: _Mapping, /, *args: Any, **kwargs: Any) -> Tree:
    if state.trace is not None:
        return _traced(func, mapping, args, kwargs)
    # Only a trace can follow an `if` into both arms, so an eager call makes one.
    with eagerly():
        once = _SingleUse(_once, Options(backend="interpreter", full_graph=True))
        return once(func, mapping, args, kwargs)


def _once(func: Callable[..., Any], mapping: _Mapping, args: Any, kwargs: Any) -> Tree:
    if state.trace is None:
        raise ConversionError("what this function reads has changed while vmap was tracing it")
    state.trace.is_single_use = True
    return _traced(func, mapping, args, kwargs)


def _traced(func: Callable[..., Any], mapping: _Mapping, args: Any, kwargs: Any) -> Tree:
    given = leaves(args)
    dims = [*aligned(mapping.in_dims, args, "vmap: in_dims")]
    mapped = {i: _lanes_first(given[i], dim) for i, dim in enumerate(dims) if dim is not None}
    count = _common_count([*mapped.values()])
    keys = [] if mapping.randomness == "error" else [_lane_keys(count, mapping.randomness)]
    results: Tree = None

    def one_lane(lanes: list[Tensor]) -> list[Tensor]:
        nonlocal results
        if keys:
            writes.overwrite(generator_key, lanes.pop() if keys[0].ndim else keys[0])
        replaced = dict(zip(mapped, lanes))
        arguments = filled(args, (replaced.get(i, x) for i, x in enumerate(given)))
        returned = call_user(func, *arguments, **kwargs)
        if not keys:
            _check_draws_nothing()
        # The trace takes back what the lane did to its containers, so these are copies.
        results = filled(returned, leaves(returned))
        return [as_tensor(x) for x in leaves(returned) if _is_data(x)]

    tensors = [*mapped.values(), *(key for key in keys if key.ndim)]
    outputs = map_lanes(one_lane, tensors, mapping.chunk_size, own_state=[generator_key])
    out_dims = mapping.out_dims
    if isinstance(out_dims, tuple) and len(out_dims) == 1 and not isinstance(results, list | tuple):
        (out_dims,) = out_dims
    unplaced = iter(outputs)
    placed = [
        _placed(*next(unplaced), count, dim) if _is_data(x) else _unmapped(x, dim)
        for x, dim in zip(leaves(results), aligned(out_dims, results, "vmap: out_dims"))
    ]
    return filled(results, placed)


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) or is_number(leaf)


def _unmapped(leaf: Any, dim: Any) -> Any:
    if dim is not None or not (leaf is None or isinstance(leaf, str)):
        kind = type(leaf).__name__
        raise ValueError(
            f"vmap: the result holds a {kind}. Beside tensors it may hold only None and strings, "
            "which need None in out_dims"
        )
    return leaf


def _lanes_first(x: Any, dim: Any) -> Tensor:
    if not isinstance(x, Tensor):
        kind = type(x).__name__
        raise ValueError(f"vmap: cannot map over a {kind}; give that argument None in in_dims")
    if type(dim) is not int or not -x.ndim <= dim < x.ndim:
        raise ValueError(f"vmap: in_dims has {dim!r} for a tensor of shape {x.shape}")
    return moveaxis(x, dim, 0) if dim else x


def _common_count(tensors: list[Tensor]) -> Any:
    if not tensors:
        raise ValueError("vmap: no argument is mapped; in_dims needs an axis for at least one")
    counts = [sizes(x)[0] for x in tensors]
    fixed = [count for count in counts if isinstance(count, int)]
    message = "vmap: the mapped axes of the arguments must have one size"
    if len(set(fixed)) > 1:
        raise ValueError(f"{message}, not {fixed}")
    first = (fixed or counts)[0]
    for count in counts:
        if not are_same(count, first):
            state.trace.raise_if(count != first, ValueError(message))
    return first


def _lane_keys(count: Any, randomness: str) -> Tensor:
    """Where the lanes' own generators start. That takes one draw from the generator outside."""
    key = prim.copy(generator_key)
    writes.overwrite(generator_key, key + 1)
    if randomness == "same":
        return random_bits(key[None], 1)[0, 0]
    keys: Tensor = random_bits(key[None], count)[0]
    return keys


def _check_draws_nothing() -> None:
    for op in current_builder().block.walk():
        if op.primitive is prim.random and op.operands[0].constant is None:
            raise ConversionError(
                "this draws random numbers under vmap",
                at=op.location,
                hint='say how the lanes share them: randomness="different" or "same"',
            )


def _placed(x: Tensor, is_batched: bool, count: Any, dim: Any) -> Tensor:
    if dim is None:
        if is_batched:
            raise ValueError("vmap: out_dims has None for a result that differs from lane to lane")
        return x
    if not is_batched:
        x = prim.broadcast(x, sizes=(count, *sizes(x)))
    if type(dim) is not int or not -x.ndim <= dim < x.ndim:
        raise ValueError(f"vmap: out_dims has {dim!r} for a result with {x.ndim} axes")
    return moveaxis(x, 0, dim) if dim else x
