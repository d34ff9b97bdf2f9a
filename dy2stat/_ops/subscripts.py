"""`x[key]` and `x[key] = value`."""

import sys
from collections.abc import Sequence
from typing import Any

from dy2stat._core import writes
from dy2stat._core.dispatch import apply, named, sizes
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, tensor_method
from dy2stat._ops.arguments import TensorLike, as_size, as_values, invalid, shown
from dy2stat._ops.creation import assign
from dy2stat._ops.extents import Size, is_exactly, known, may_match
from dy2stat._ops.rearranging import distinct, reshaped, stretched
from dy2stat._ops.selection import Picker, entries_of, select
from dy2stat.program import primitives as prim

_WORTH_REUSING = 1024  # elements: a smaller array is as quickly copied


@tensor_method
def __getitem__(x: Tensor, key: object) -> Tensor:
    selection = select(x, key)
    return writes.view(x, selection.read) if selection.is_view else selection.read(x)


@tensor_method
def __setitem__(x: Tensor, key: object, value: TensorLike) -> None:
    entries = entries_of(key)
    if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        value = assign(value)
    value = as_values(value, x.dtype)
    if _is_unshared(x) and (value.stop_gradient or not state.grad_enabled):
        _write_into_array(x, entries, value)
    else:
        writes.update(x, lambda old: with_items(old, entries, value))


def with_items(x: Tensor, entries: Sequence[Any], value: Tensor) -> Tensor:
    """`x` with the part that the entries pick replaced."""
    mask = _sole_mask(x, entries)
    if mask is not None and set(known(sizes(value))) <= {1}:
        covered = sizes(x)[: mask.ndim]
        mask = reshaped(mask, (*covered, *[1] * (x.ndim - mask.ndim)))
        return apply(prim.select, mask, reshaped(value, ()), x)
    selection = select(x, tuple(entries))
    return distinct(selection.write(x, spread(value, selection.shape)), value)


def _sole_mask(x: Tensor, entries: Sequence[Any]) -> Tensor | None:
    if len(entries) != 1 or type(entries[0]) is not Picker or not entries[0].is_mask:
        return None
    mask = entries[0].array
    return mask if may_match(sizes(mask), sizes(x)[: mask.ndim]) else None


def spread(value: Tensor, shape: Sequence[Size]) -> Tensor:
    """`value` broadcast to the shape of the elements that it is written to."""
    given = sizes(value)
    if not given:
        return stretched(value, shape)
    while len(given) > len(shape) and (is_exactly(given[0], 1) or known(given)[0] is None):
        given = given[1:]
    pairs = zip(reversed(known(given)), reversed(known(shape)))
    if len(given) > len(shape) or any(a not in (1, None, b) and b is not None for a, b in pairs):
        raise invalid(f"cannot write shape {shown(value)} to elements of shape {shown(shape)}")
    return stretched(reshaped(value, given), shape)


def _is_unshared(x: Tensor) -> bool:
    """Whether `x` is large, and nothing else could see a write to its array."""
    if state.trace is not None or x._data.size < _WORTH_REUSING:
        return False
    if state.grad_enabled and not x._stopped:
        return False
    # Any other tensor, graph node or numpy view on the array would hold a reference.
    return x._data.flags.owndata and x._data.flags.writeable and _holders(x) == _SOLE_HOLDER


def _holders(x: Tensor) -> int:
    return sys.getrefcount(x._data)


_SOLE_HOLDER = _holders(Tensor([0]))


def _write_into_array(x: Tensor, entries: Sequence[Any], value: Tensor) -> None:
    part = spread(value, select(x, tuple(entries)).shape)

    def _write(old: Tensor) -> Tensor:
        try:
            old._data[tuple(map(_for_numpy, entries))] = part._data
        except IndexError as error:
            raise named(error) from None
        return old

    writes.update(x, _write)


def _for_numpy(entry: Any) -> Any:
    if type(entry) is slice:
        bounds = (entry.start, entry.stop, entry.step)
        return slice(*[None if bound is None else as_size(bound) for bound in bounds])
    return entry.array._data if type(entry) is Picker else entry
