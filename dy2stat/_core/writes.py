"""In-place writes, and the views that see them.

A write gives the tensor a new array (or Value), and is then passed on to the tensors that share
its elements. The same code serves eager mode and traces, so the two agree.
"""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.graph.node import clock
from dy2stat._core.state import recording, state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program import primitives as prim

Selector = Callable[[Tensor], Tensor]


@dataclass(slots=True)
class _View:
    """How a tensor's elements are picked from another's."""

    base: "Tensor | weakref.ref[Tensor]"
    steps: tuple[Selector, ...]
    detached: bool

    def select(self, x: Tensor) -> Tensor:
        for step in self.steps:
            x = step(x)
        return x


def view(base: Tensor, select: Selector) -> Tensor:
    """`select(base)`, sharing elements with `base`. It may only pick and rearrange them."""
    return _link(select(base), base if state.trace is None else base._current(), (select,), False)


def as_view(selected: Tensor, base: Tensor, select: Selector) -> Tensor:
    """`view`, for a result of `select(base)` that has been got in another way."""
    return _link(selected, base._current(), (select,), False)


def detached_view(base: Tensor) -> Tensor:
    """The same elements, with no history."""
    if state.trace is None:
        return _link(wrap(base._data), base, (), True)
    return _link(prim.detach(base), base._current(), (), True)


def _link(result: Tensor, base: Tensor, steps: tuple[Selector, ...], detached: bool) -> Tensor:
    while (up := base._view) and isinstance(up.base, Tensor) and (detached or not up.detached):
        base, steps = up.base, up.steps + steps
    # A detached tensor must not keep the graph that it was cut from alive.
    holds_graph = detached and base._node is not None and bool(base._node.edges)
    result._view = _View(weakref.ref(base) if holds_graph else base, steps, detached)
    views = base._views
    if views is None:
        views = base._views = set()
    views.add(weakref.ref(result, views.discard))
    return result


def update(target: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """An in-place op: `target` becomes `compute(target)`, of the same shape and dtype.

    It is differentiated, and a backward pass that needed the old value fails.
    """
    held = target._current()
    if state.grad_enabled:
        _check_not_trainable_leaf(held)
    new = compute(prim.copy(held))  # a copy, so that this write does not spoil its own gradient
    tracked = not (held.stop_gradient and new.stop_gradient)
    _spread(held, new, recorded=state.grad_enabled and tracked, stamped=True)
    return target


def overwrite(target: Tensor, new: Tensor) -> None:
    """Replace the data alone, as optimizers do. Graphs recorded earlier keep the old value."""
    if state.trace is None and target._view is None and not target._views:
        target._data = new._data
        return
    with recording(False):
        _spread(target._current(), new, recorded=False, stamped=False)


def _check_not_trainable_leaf(target: Tensor) -> None:
    base = _base_of(target) if target._view and not target._view.detached else None
    for tensor in (target, base):
        if tensor is not None and tensor.is_leaf and not tensor.stop_gradient:
            raise ValueError(
                "a leaf that takes gradients cannot be written in place while they are recorded; "
                "write under no_grad(), or to a clone() of it"
            )


def _base_of(tensor: Tensor) -> Tensor | None:
    base = tensor._view and tensor._view.base
    return base() if isinstance(base, weakref.ref) else base


def storage_of(tensor: Tensor) -> Tensor:
    """The tensor whose elements this one shares, or itself if it is no view."""
    while (base := _base_of(tensor)) is not None:
        tensor = base
    return tensor


def _spread(target: Tensor, new: Tensor, recorded: bool, stamped: bool) -> None:
    """Write to a tensor, then to its base and its views, and so on."""
    if target._view is None and not target._views:
        _replace(target, new, recorded, stamped)
        return
    pending, done = [(target, new, recorded)], {target}
    while pending:
        tensor, new, recorded = pending.pop()
        _replace(tensor, new, recorded, stamped)
        base = _base_of(tensor)
        if base is not None and base not in done:
            done.add(base)
            follows = recorded and not tensor._view.detached
            pending.append((base, _scatter(base, tensor._view, tensor), follows))
        for reference in list(tensor._views or ()):
            other = reference()
            if other is not None and other not in done and _is_in_scope(other):
                done.add(other)
                follows = recorded and not other._view.detached
                pending.append((other, other._view.select(tensor), follows))


def _is_in_scope(view: Tensor) -> bool:
    """Under a trace, a view may have been left behind in a branch or a loop that has ended."""
    return state.trace is None or state.trace.can_see(view)


def _scatter(base: Tensor, link: _View, part: Tensor) -> Tensor:
    """`base` with the elements that the view picks replaced by those of `part`."""
    if not link.steps:
        return part
    shape = sizes(base)
    whole, picked = (math.prod(shape),), (math.prod(sizes(part)),)
    places = link.select(prim.reshape(apply(prim.iota, sizes=whole), sizes=shape))
    flat = prim.put(
        prim.reshape(base, sizes=whole),
        prim.reshape(places, sizes=picked),
        prim.reshape(part, sizes=picked),
        axis=0,
    )
    result: Tensor = prim.reshape(flat, sizes=shape)
    return result


def _replace(target: Tensor, new: Tensor, recorded: bool, stamped: bool) -> None:
    if state.trace is not None:
        state.trace.write(target, new, keep_history=not recorded)
        return
    target._data = new._data
    if stamped and target._stamp:
        target._stamp[0] = next(clock)
    if recorded:
        target._node, target._stopped, target._stamp = new._node, new._stopped, new._stamp
