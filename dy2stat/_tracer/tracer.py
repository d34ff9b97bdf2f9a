"""The trace that converted code runs in."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from dy2stat._core.tensor import Tensor, wrap
from dy2stat._core.traced import TracedTensor
from dy2stat._tracer import hooks, operators
from dy2stat._tracer.callbacks.recording import record_call, traced_if_possible
from dy2stat._tracer.callbacks.request import Request
from dy2stat._tracer.merging.padding import drop_needless_checks
from dy2stat._tracer.merging.raising import defer
from dy2stat._tracer.merging.values import Choice, TracedHandle
from dy2stat._tracer.observer import Observer
from dy2stat._tracer.operators import numbers, numpy_ops
from dy2stat._tracer.operators.branches import dispatch
from dy2stat._tracer.operators.opaque import call_python
from dy2stat._tracer.state.first_grads import FirstGrads
from dy2stat._tracer.state.guards import Source
from dy2stat._tracer.state.records import Callbacks, Strategy
from dy2stat._tracer.state.session import Session
from dy2stat._tracer.state.size_history import Freeing, LooseShape
from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.gradients.reverse import HookRunner
from dy2stat.program.ir import Op, Program, Value
from dy2stat.program.location import ConversionError
from dy2stat.program.primitive import Attrs, Primitive
from dy2stat.program.sizes import SizeSymbol, as_python
from dy2stat.program.system import at_fork
from dy2stat.program.types import INT64, TensorType, type_of

T = TypeVar("T")


class _Lock:
    """A trace changes Python objects for a while, so only one runs at a time."""

    def __init__(self) -> None:
        self.renew()
        at_fork(after_in_child=self.renew)

    def renew(self) -> None:
        self.held = threading.RLock()


TRACING = _Lock()


class Tracer(Session):
    can_roll = True

    def __init__(self, name: str, strategy: Strategy, python: Callbacks) -> None:
        super().__init__(name)
        self.strategy, self.python = strategy, python
        self._observer = Observer(self)
        self.guards_sizes = False
        """Whether an entry checks each call, so that the sizes of this one may decide things."""
        self._size_guards = 0
        self.first_grads = FirstGrads()
        self._freeing: Freeing | None = None

    def free_changed_sizes(self, freeing: Freeing) -> None:
        """Applies to all outside tensors but parameters, whose sizes shape the kernels."""

        def loosen(label: str, tensor: Tensor) -> LooseShape | None:
            is_data = type(tensor) is Tensor and not self.has_stand_in(tensor)
            return freeing.loosen(label, tensor._data.shape) if is_data else None

        self.guards.loosen, self.guards_sizes, self._freeing = loosen, True, freeing

    def has_freed_sizes(self) -> bool:
        return bool(self._freeing and self._freeing.groups)

    def add_input(
        self,
        tensor: Tensor | None,
        type: TensorType,
        stop_gradient: bool,
        name: str = "",
        grad_of: Tensor | None = None,
    ) -> TracedTensor:
        loose = self.guards.loose_shapes.get(id(tensor))
        if tensor is None or loose is None:
            return super().add_input(tensor, type, stop_gradient, name, grad_of)
        type = TensorType(type.dtype, tuple(None if isinstance(n, str) else n for n in loose))
        stand_in = super().add_input(tensor, type, stop_gradient, name, grad_of)
        param = self.program.inputs[-1]
        if any(isinstance(size, str) for size in loose):
            param.size_names = tuple(size if isinstance(size, str) else None for size in loose)
        if self.guards_sizes:
            self.size_analysis.examples[param] = tensor._data.shape
        return stand_in

    def decide(self, condition: Value, what: str, usually: bool | None) -> bool:
        holds = super().decide(condition, what, usually)
        guards = list(self.size_analysis.scope.guards)
        for guard in guards[self._size_guards :]:
            self.guards.script.miss_if(f"{as_python(guard, self._size_in_call)} < 0", what)
        self._size_guards = len(guards)
        return holds

    def _size_in_call(self, symbol: SizeSymbol) -> str:
        param, axis = self.size_analysis.sources[symbol]
        tensor = self.inputs[self.program.inputs.index(param)].tensor
        return f"{self.guards.expression(tensor)}._data.shape[{axis}]"

    @contextmanager
    def running(self) -> Iterator[None]:
        """Whatever happens inside, every write is undone at the end."""
        try:
            with self.active():
                yield
        finally:
            self._observer.close()
            self.journal.undo()

    def converts(self) -> bool:
        return True

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return operators.call(function)(*args, **kwargs)

    def dispatch(self, choice: Any, use: Callable[[Any], Any]) -> Any:
        return dispatch(choice, use)

    def bind(self, primitive: Primitive, operands: Sequence[Any], attrs: Attrs) -> Tensor:
        if self.rolling.open:
            lengths = attrs.get("sizes", ())[primitive is prim.slice_ :]  # Its start may vary.
            if any(isinstance(n, Tensor) and self.rolling.varies(self.cut(n)) for n in lengths):
                self.rolling.forbid("a size differs from trip to trip")
        return super().bind(primitive, operands, attrs)

    def raise_if(self, failed: Tensor, error: Exception) -> None:
        defer(self, error, self.cut(failed))

    def check_query(self, outputs: Sequence[Value], targets: Sequence[Value]) -> None:
        for target in filter(self.stacks.taken_from.__contains__, targets):
            others = _same_tensors(self.stacks.taken_from[target])
            if ops_between(outputs, others, frozenset([target]))[1]:
                raise ConversionError(
                    "an input of this grad() is an item of a list whose length a tensor decides",
                    hint="call grad() inside the loop that builds the list",
                )

    def may_lack_history(self, outputs: Sequence[Value]) -> bool:
        drafts = [
            loop
            for loop in self.iteration.loops
            if loop.is_draft and ops_between(outputs, loop.body.params)[1]
        ]
        for loop in drafts:
            loop.has_guessed = True
        return bool(drafts)

    def call_python(self, request: Request) -> Any:
        return record_call(self, request)

    def traced_if_possible(
        self, key: Hashable, attempt: Callable[[], T], whole: Request, may_call: bool = False
    ) -> T:
        return traced_if_possible(self, key, attempt, whole, may_call)

    def in_python(self, method: Callable[..., Any], tensor: Tensor, *args: Any) -> Any:
        if self.stand_in(tensor)._symbol.value.constant is not None:
            return super().in_python(method, tensor, *args)
        if method.__name__ == "item" and not args:
            return numbers.item(tensor)
        array = numpy_ops.array_of(tensor, "numpy") if method.__name__ == "numpy" else None
        return call_python(method, [prim.detach(tensor), *args]) if array is None else array

    def register_hook(self, tensor: Tensor, hook: Callable[[Tensor], Any]) -> TracedHandle:
        self.rolling.forbid("each trip registers a hook")
        return hooks.register(self, tensor, hook)

    def hook_runners(self, on_leaves: bool) -> dict[Value, HookRunner]:
        return hooks.runners(self, on_leaves)

    def seal_hooks(self) -> list[Op]:
        return hooks.seal_block(self)

    def if_reached(self, reached: Value, grad: Tensor) -> Any:
        self.has_merged = True
        return Choice(prim.cast(reached, dtype=INT64), [None, grad], "this gradient")

    def read_grad(self, tensor: Tensor) -> Any:
        self.first_grads.cleared.pop(self.stand_in(tensor), None)
        grad: Any = super().read_grad(tensor)
        if not isinstance(grad, Tensor | Choice | None):
            raise ConversionError(
                "a tensor decides which gradient this tensor has",
                hint="read `.grad` inside the branch or the loop",
            )
        return grad

    def write_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        target = self.stand_in(tensor)
        if not isinstance(target._grad, Tensor | None):
            self.store(target, "_grad", None)
        super().write_grad(tensor, grad)

    def clear_grad(self, tensor: Tensor, zeros: Callable[[], Tensor | None]) -> None:
        target = self.stand_in(tensor)
        is_unseen, guard = self._with_unseen_none(target), self.guards.script.next_guard
        super().clear_grad(tensor, zeros)
        if is_unseen:
            self.first_grads.cleared[target] = guard

    def add_to_grad(self, tensor: Tensor, grad: Tensor, reached: Value | None) -> None:
        target, first = self.stand_in(tensor), self.first_grads
        if reached is None and target in first.cleared and not self.journal.in_region:
            first.replaced[target] = first.cleared[target]
        if reached is not None or (source := self._with_unseen_none(target)) is None:
            return super().add_to_grad(tensor, grad, reached)
        outside, name = source.value, source.variable
        zeros = wrap(np.zeros(outside._data.shape, outside._data.dtype))
        held = f"({self.guards.script.constant(zeros)} if {name}._grad is None else {name}._grad)"
        self.guards.admit(held, f"{source.label}.grad", zeros)
        self.grads_used[target] = outside
        target._grad = self.add_input(zeros, type_of(zeros._data), True, grad_of=outside)
        total = self.stand_in(target._grad + grad)
        assert total._symbol.value.producer is not None
        first.added_to[target] = total._symbol.value.producer, name
        self.write_grad(target, total)

    def _with_unseen_none(self, target: TracedTensor) -> Source | None:
        """The source of a tensor of fixed shape whose `.grad` is None, and as yet unguarded."""
        source = self.guards.source(self.original(target))
        if source is None or source.value._grad is not None or target in self.grads_used:
            return None
        is_fixed = id(source.value) not in self.guards.loose_shapes
        return source if is_fixed and self.guards_sizes and not self.journal.in_region else None

    def dense_grad(self, tensor: Tensor) -> Tensor | None:
        grad: Any = self.read_grad(tensor)
        options = grad.options if type(grad) is Choice else [grad]
        return next((option for option in options if option is not None), None)

    def with_grad(self, tensor: Tensor, use: Callable[[Any], T]) -> T:
        grad: Any = self.read_grad(tensor)
        result: T = dispatch(grad, use) if type(grad) is Choice else use(grad)
        return result

    def finish(self, outputs: Sequence[Value]) -> Program:
        self.program.body.results = list(outputs)
        drop_needless_checks(self)
        return super().finish(outputs)

    def meet(self, instance: Any) -> None:
        self._observer.watch(instance)

    @contextmanager
    def deferred(self, what: str) -> Iterator[None]:
        with self.journal.scratch():
            with super().deferred(what):
                yield
            for place in self.changes_of_rule(()):
                raise ConversionError(
                    f"{what} changes {place.label}, which a saved gradient cannot do",
                    hint="return the value from the function, or use grad() to look at it",
                )


def _same_tensors(stack: Value) -> list[Value]:
    """The values under which the program may also know the items of a stack."""
    found = [stack]
    for value in found:
        if (op := value.producer) and op.primitive.name in ("concat", "reshape", "slice", "put"):
            found += [x for x in op.operands if x.is_differentiable and x not in found]
        elif op and op.regions:
            found += [x for x in op.results if x not in found]
    return found
