"""Gradient hooks under a trace.

While its block is open, a hook is Python state, and each `grad` runs it as eager mode would. When
the block ends, a hook that is still registered is *sealed*: it becomes a `custom_vjp` op.
"""

import functools
from collections.abc import Callable, Hashable
from dataclasses import replace
from types import CellType
from typing import Any

from dy2stat._core.graph.cotangents import checked_gradient
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedTensor
from dy2stat._tracer.callbacks.lessons import Retrace
from dy2stat._tracer.callbacks.objects import KeptHook
from dy2stat._tracer.callbacks.request import Request
from dy2stat._tracer.callbacks.results import AnyNumber, AnyTensor
from dy2stat._tracer.merging.values import TracedHandle, number
from dy2stat._tracer.operators.branches import and_, select
from dy2stat._tracer.policy import name_of
from dy2stat._tracer.state.places import Cell
from dy2stat._tracer.state.records import TracedHook
from dy2stat._tracer.state.session import Session
from dy2stat.autograd._traced import gradient_value
from dy2stat.program import primitives as prim
from dy2stat.program.gradients.cotangent import Cotangent
from dy2stat.program.gradients.reverse import HookRunner, before_hooks
from dy2stat.program.ir import Block, Builder, Op, Origin, Value, current_builder, originating
from dy2stat.program.location import ConversionError, user_location
from dy2stat.program.regions import custom_vjp
from dy2stat.program.types import BOOL


def register(session: Session, tensor: Tensor, function: Callable[..., Any]) -> TracedHandle:
    target, location = session.stand_in(tensor), user_location()
    value, builder = before_hooks(target._symbol.value), current_builder()
    if value in session.stacks.taken_from:
        raise ConversionError(
            "this hook is on an item of a list whose length a tensor decides",
            hint="register it before the tensor goes into the list",
        )
    builder.block.hooked.append((value, location))
    loops, flag = session.iteration.loops, Cell(CellType(False), None, "a hook")
    is_top_level = value.block is session.program.body
    hook = TracedHook(
        len(session.hooks), function, target, value, target.is_leaf, location, flag, is_top_level
    )
    session.hooks.append(hook)
    # A hook that each trip adds to a tensor from outside the loop is refused if it stays so.
    if loops and not _is_inside(value.block, loops[-1].body):
        hook.is_sealed = True
    else:
        session.assign(flag, True)
    return TracedHandle(hook)


def _is_inside(block: Block, region: Block) -> bool:
    """For two open blocks, whether the first is the region or lies in it."""
    builder: Builder | None = current_builder()
    while builder is not None and builder.block not in (block, region):
        builder = builder.parent
    return builder is not None and builder.block is block


def runners(session: Session, on_leaves: bool) -> dict[Value, HookRunner]:
    """For a gradient that is taken now, what each hooked value does to its cotangent."""
    hooks: dict[Value, list[tuple[Any, Callable[[], Any]]]] = {}
    for given in session.inputs if on_leaves else ():
        node = None if given.tensor is None else given.tensor._node
        if node and node.hooks and not node.edges:
            hooks[given.initial.source or given.initial.value] = [
                (x, lambda: True) for x in _outside_hooks(session, given.tensor)
            ]
    for hook in session.hooks:
        if not hook.is_sealed and (on_leaves or not hook.is_on_leaf):
            hooks.setdefault(hook.value, []).append((hook.function, hook.registered.get))
    return {value: functools.partial(_run_now, session, each) for value, each in hooks.items()}


def _outside_hooks(session: Session, leaf: Any) -> list[Any]:
    source, functions = session.guards.source(leaf), [*leaf._node.hooks]
    assert source is not None
    session.guards.admit(
        f"[*({source.variable}._node.hooks or ())]", f"the hooks of {source.label}", functions
    )
    session.guards.open(functions)
    return functions


def _run_now(
    session: Session, hooks: list[tuple[Any, Callable[[], Any]]], cotangent: Cotangent
) -> Cotangent:
    present = True if cotangent.present is None else number(cotangent.present)
    value = cotangent.value
    # As in eager mode, a hook that an earlier one removes still runs in this pass.
    for function, is_registered in [(function, flag()) for function, flag in hooks]:
        given = session.result(
            (prim.copy if state.grad_enabled else prim.detach)(value), state.grad_enabled
        )
        with originating(None):
            test = and_(is_registered, lambda: present)
            value = session.operand(_applied_if(session, test, session.call, function, given))
    return cotangent.after_hook(value)


def _applied_if(
    session: Session, test: Any, call: Callable[..., Any], function: Any, given: TracedTensor
) -> Tensor:
    def apply() -> Tensor:
        returned = call(function, given)
        value = gradient_value(session, given if returned is None else returned, given, "a hook")
        return session.result(value, recorded=state.grad_enabled)

    result: Tensor = select(test, apply, lambda: given)
    return result


# Sealing


def open_hooks(session: Session) -> list[TracedHook]:
    """The hooks on values of the open block that may still be registered."""
    block = current_builder().block
    hooks = [x for x in session.hooks if not x.is_sealed and x.value.block is block]
    return [hook for hook in hooks if hook.registered.get() is not False]


def runs_in_python(session: Session, hook: TracedHook) -> bool:
    return _key(hook) in session.python.lessons.untraceable


def seal_block(session: Session) -> list[Op]:
    """Append the ops for the open block's hooks. `install_hook` then moves each to its place."""
    ops = [seal(session, hook) for hook in open_hooks(session)]
    for hook in session.hooks:
        hook.is_sealed |= hook.value.block is current_builder().block
    return ops


def seal(session: Session, hook: TracedHook) -> Op:
    rule = _python_rule if runs_in_python(session, hook) else _traced_rule
    with originating(Origin(hook.location)):
        (hooked,) = custom_vjp(
            [hook.value], [hook.value], lambda _, grads: [rule(session, hook, grads[0])], hook=True
        )
    assert hooked.producer is not None
    return hooked.producer


def _key(hook: TracedHook) -> Hashable:
    return hook.location, name_of(hook.function)


def _traced_rule(session: Session, hook: TracedHook, grad: Value) -> Value:
    python, test = session.python, hook.registered.get()
    removes_itself = _key(hook) in python.lessons.self_removing

    def call(function: Any, given: TracedTensor) -> Any:
        python.forbidding += 1
        try:
            with session.journal.scratch():
                hook.registered.set(True)
                returned = session.call(function, given)
                _check_effects(session, hook, given, removes_itself)
                # The hook may have written to its argument, and that write is about to be undone.
                return (
                    TracedTensor(given._symbol)
                    if returned is None or returned is given
                    else returned
                )
        finally:
            hook.registered.set(test)
            python.forbidding -= 1

    try:
        with session.deferred("a hook"):
            is_live = test
            if removes_itself or hook.has_escaped:
                is_live = and_(test, lambda: _ask_handle(session, hook, removes_itself))
            given = session.result(grad, recorded=True)
            return session.operand(_applied_if(session, is_live, call, hook.function, given))
    except ConversionError as refusal:
        if python.log is None or refusal.is_final:
            raise
        python.lessons.untraceable.add(_key(hook))
        raise Retrace from None


def _check_effects(session: Session, hook: TracedHook, given: Tensor, removes_itself: bool) -> None:
    if hook.registered.get() is False and not removes_itself:
        session.python.lessons.self_removing.add(_key(hook))
        raise Retrace
    changed = [
        place
        for place in session.changes_of_rule([hook.function])
        if place != hook.registered and place.owner is not given
    ]
    if not changed:
        return
    # Python gets copies of what a branch or a loop holds, and of the history of any tensor.
    is_local = not hook.is_top_level and any(
        not session.guards.is_outside(place.owner) for place in changed
    )
    refusal = ConversionError(
        f"this hook changes {changed[0].label}, which a compiled gradient cannot do here",
        at=hook.location,
        hint="store what it finds in an object from outside the compiled function",
    )
    refusal.is_final = is_local or bool(current_builder().block.queries)
    raise refusal


def _ask_handle(session: Session, hook: TracedHook, removes_itself: bool) -> Any:
    """Whether the hook is registered when a backward pass reaches it."""
    method = KeptHook.remove if removes_itself else KeptHook.is_registered
    request = Request("the handle of a hook", method, [TracedHandle(hook)])
    return session.call_python(replace(request, in_backward=True, expected=AnyNumber(BOOL)))


def _python_rule(session: Session, hook: TracedHook, grad: Value) -> Value:
    # At the top level the epilogue rebuilds the hook, so it shares objects with the results.
    expected = AnyTensor(grad.type, takes_gradient=True)

    def call(function: Any, given: Tensor) -> Any:
        request = Request(f"the hook {name_of(hook.function)}", _run_hook, [function, given])
        return session.call_python(replace(request, in_backward=True, expected=expected))

    with session.deferred("a hook"):
        function, given = (
            TracedHandle(hook) if hook.is_top_level else hook.function,
            session.result(grad, True),
        )
        return session.operand(_applied_if(session, hook.registered.get(), call, function, given))


def _run_hook(hook: Callable[[Tensor], Any], grad: Tensor) -> Any:
    given = prim.copy(grad)
    returned = hook(given)
    replacement = given if returned is None else returned
    return checked_gradient(replacement, grad._data.shape, grad.dtype, "a hook", True)
