"""A Trace turns ops on tensors into a Program, with the gradients that eager mode would record.

Tensors from outside are never touched: each gets a stand-in, which is an input of the program.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar, cast

from dy2stat._core.dispatch import named
from dy2stat._core.state import eagerly, recording, state
from dy2stat._core.tensor import Shape, Tensor, wrap
from dy2stat._core.traced import Symbol, TracedNumber, TracedTensor, tracked_symbol
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import check_hidden_paths, choose_modes
from dy2stat.program.gradients.reverse import HookRunner
from dy2stat.program.ir import Builder, Op, Program, Value, current_builder, emit, literal
from dy2stat.program.location import ConversionError
from dy2stat.program.primitive import Attrs, Primitive
from dy2stat.program.regions import custom_vjp
from dy2stat.program.size_analysis import SizeAnalysis
from dy2stat.program.types import COUNT, INT64, Array, TensorType, type_of

T = TypeVar("T")


class DataNeeded(ConversionError):
    def __init__(self, operation: str) -> None:
        super().__init__(
            f"{operation} needs the data of a tensor, which does not exist until the call runs",
            hint="keep computing with tensors, and do this outside the compiled function",
        )
        self.operation = operation


class Input(NamedTuple):
    """One input of the program."""

    tensor: Tensor | None  # what it was made from, unless only its type was given
    stand_in: TracedTensor
    initial: Symbol  # differs from the stand-in's symbol once that has been written to
    grad_of: Tensor | None = None  # set if each call must fetch it from this tensor's `.grad`


class Trace:
    is_single_use = False  # whether its program runs once, and so may build on the eager graph
    is_static_mode = False  # whether `enable_static` opened it, and it outlasts any one call

    def __init__(self, name: str = "main") -> None:
        self.builder = Builder()
        self.program = Program(self.builder.block, name)
        self.inputs: list[Input] = []
        self.size_analysis = SizeAnalysis(self.program.body)
        self.modes: list[str] = []  # a line on each `grad`, once the trace is finished
        self.counters: dict[Value, Value] = {}  # of the rolled loops, each with its limit
        # The tensors that `backward` accumulates into, or would continue from.
        self.leaves: dict[TracedTensor, None] = {}
        # For each stand-in whose `.grad` was read or written: its outside tensor.
        self.grads_used: dict[TracedTensor, Tensor] = {}
        self._stand_ins: dict[Tensor, TracedTensor] = {}
        self._outside: dict[TracedTensor, Tensor] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        previous, state.trace = state.trace, self
        try:
            with self.builder:
                yield
        finally:
            state.trace = previous

    def finish(self, outputs: Sequence[Value]) -> Program:
        self.builder.check_visible(outputs)
        self.program.body.results = list(outputs)
        check_hidden_paths(self.program)
        if self.is_single_use:
            return self.program
        cheapest, self.modes = choose_modes(self.program)
        return cheapest

    # Inputs

    def add_input(
        self,
        tensor: Tensor | None,
        type: TensorType,
        stop_gradient: bool,
        name: str = "",
        grad_of: Tensor | None = None,
    ) -> TracedTensor:
        value = self.builder.block.add_param(type, name)
        is_leaf = tensor is None or tensor._node is None or not tensor._node.edges
        if not value.is_differentiable:
            symbol = Symbol(value, stop_gradient)
        elif stop_gradient:
            with self.builder:
                symbol = Symbol(prim.detach(value), is_leaf=is_leaf, source=value)
        else:
            symbol = Symbol(value, stop_gradient=False, is_leaf=is_leaf, is_cut=False)
        stand_in = TracedTensor(symbol)
        self.inputs.append(Input(tensor, stand_in, symbol, grad_of))
        self.leaves[stand_in] = None
        if tensor is not None:
            stand_in._name = tensor._name
            self._stand_ins[tensor], self._outside[stand_in] = stand_in, tensor
        return stand_in

    def stand_in(self, tensor: Tensor) -> TracedTensor:
        """The traced form of any tensor. One from outside is captured on first sight."""
        if isinstance(tensor, TracedTensor):
            return tensor
        known = self._stand_ins.get(tensor)
        if known is None:
            return self.add_input(tensor, type_of(tensor._data), tensor._stopped, tensor._name)
        return known

    def check_new_state(self, what: str) -> None:
        """Called before a parameter or the like is made, with real data, outside the program."""
        raise ConversionError(
            f"{what} would be made once, while compiling, and not on each call",
            hint="make it outside the compiled function, as in the layer's __init__",
        )

    def has_stand_in(self, tensor: Tensor) -> bool:
        return tensor in self._stand_ins

    def outside(self, stand_in: TracedTensor) -> Tensor | None:
        return self._outside.get(stand_in)

    def can_see(self, tensor: Tensor) -> bool:
        return self.stand_in(tensor)._symbol.value.block in current_builder().visible

    def check_query(self, outputs: Sequence[Value], targets: Sequence[Value]) -> None:
        """Refuse a gradient that the program would get wrong."""

    def may_lack_history(self, outputs: Sequence[Value]) -> bool:
        """Whether a gradient that finds no path may find one when its loop is traced again."""
        return False

    def hook_runners(self, on_leaves: bool) -> dict[Value, HookRunner]:
        """The hooks that a gradient must run, besides those that are ops of the program."""
        return {}

    def seal_hooks(self) -> Sequence[Op]:
        """Called at the end of a region. Returns the ops that now stand for its hooks."""
        return ()

    # Ops

    def operand(self, tensor: Tensor) -> Value:
        """The tensor's value as an op sees it now: detached, unless the op would be recorded."""
        symbol = self.stand_in(tensor)._symbol
        if symbol.is_cut or (state.grad_enabled and not symbol.stop_gradient):
            return symbol.value
        detached: Value = prim.detach(symbol.value)
        return detached

    def is_recorded(self, tensor: Tensor) -> bool:
        symbol = self.stand_in(tensor)._symbol
        return state.grad_enabled and not symbol.stop_gradient and symbol.value.is_differentiable

    def result(self, value: Value, recorded: bool) -> TracedTensor:
        return TracedTensor(
            tracked_symbol(value) if recorded and value.is_differentiable else Symbol(value)
        )

    def bind(self, primitive: Primitive, operands: Sequence[Any], attrs: Attrs) -> Tensor:
        values = [self.operand(x) if isinstance(x, Tensor) else x for x in operands]
        if "sizes" in attrs:
            attrs = attrs | {"sizes": tuple(map(self._size, attrs["sizes"]))}
        try:
            value = emit(primitive, values, attrs)
        except (TypeError, ValueError) as error:
            raise named(error) from None
        recorded = any(
            isinstance(x, Tensor) and primitive.rule(position) and self.is_recorded(x)
            for position, x in enumerate(operands)
        )
        if isinstance(value, list):
            return cast("Tensor", [self.result(each, recorded) for each in value])
        return self.result(value, recorded)

    def _size(self, size: Any) -> Any:
        if not isinstance(size, Tensor):
            return size
        value = self.operand(size)
        return (
            value if value.type == COUNT else prim.reshape(prim.cast(value, dtype=INT64), sizes=())
        )

    def constant(self, array: Array) -> TracedTensor:
        return TracedTensor(Symbol(literal(array)))

    def sizes(self, tensor: Tensor) -> tuple[Any, ...]:
        sizes = prim.shape_of(self.stand_in(tensor)._symbol.value)
        return tuple(TracedNumber(Symbol(s)) if isinstance(s, Value) else s for s in sizes)

    def decide(self, condition: Value, what: str, usually: bool | None) -> bool:
        """The outcome of a comparison of sizes, on which `what` depends."""
        holds = self.size_analysis.decide(condition)
        if holds is not None:
            return holds
        if usually is None:
            raise ConversionError(
                f"{what} depends on a size that is not known yet",
                hint="fix that size in the InputSpec, or say what is meant by reshape or an index",
            )
        error = ValueError(f"{what} comes out differently at these sizes than when it was compiled")
        emit(prim.raise_, [prim.not_(condition) if usually else condition], prim.raise_attrs(error))
        return usually

    def shape(self, tensor: Tensor) -> Shape:
        """What the user sees as `.shape`."""
        return Shape(self.sizes(tensor))

    def read(self, tensor: Tensor, operation: str) -> Array:
        array = self.stand_in(tensor)._symbol.value.constant
        if array is None:
            raise DataNeeded(operation)
        return array

    def in_python(self, method: Callable[..., Any], tensor: Tensor, *args: Any) -> Any:
        """Call a method, such as `numpy`, that hands a tensor's data to Python."""
        array = self.read(tensor, f"{method.__name__}()")
        with eagerly():
            return method(wrap(array), *args)

    def raise_if(self, failed: Tensor, error: Exception) -> None:
        """Raise a builtin exception at run time, if a bool scalar is true."""
        emit(prim.raise_, [self.cut(failed)], prim.raise_attrs(error))

    # Writes. Each goes through `store`.

    def store(self, tensor: TracedTensor, field: str, new: Any) -> None:
        """Set a traced tensor's `_symbol` or `_grad`."""
        setattr(tensor, field, new)

    def write(self, tensor: Tensor, new: Tensor, keep_history: bool) -> None:
        """Give a tensor new contents: with the history of `new`, or with that which it has."""
        target = self.stand_in(tensor)
        old = target._symbol
        if not keep_history:
            symbol = self.stand_in(new)._symbol
        elif old.is_cut:
            symbol = old._replace(value=self.cut(new), source=None)
        else:
            # Gradients still flow to the tensor as it was, as they do through its eager node.
            (value,) = custom_vjp([self.cut(new)], [old.value], lambda _, grads: grads, hook=True)
            symbol = old._replace(value=value)
        self.store(target, "_symbol", symbol)

    def is_overwritten(self, tensor: Tensor) -> bool:
        """Whether the user's code is known to have written to it in place."""
        return False

    def cut(self, tensor: Tensor) -> Value:
        with recording(False):
            return self.operand(tensor)

    def set_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        target = self.stand_in(tensor)
        symbol = target._symbol
        if symbol.stop_gradient == stop:
            return
        if not stop and symbol.is_cut and symbol.value.is_differentiable:
            # A new leaf needs a value of its own, which its earlier uses do not depend on.
            symbol = Symbol(symbol.source or prim.detach(symbol.value), is_cut=False)
            self.leaves[target] = None
        self.store(target, "_symbol", symbol._replace(stop_gradient=stop))

    def read_grad(self, tensor: Tensor) -> Tensor | None:
        target = self.stand_in(tensor)
        outside = self.outside(target)
        if outside is not None and target not in self.grads_used:
            self.grads_used[target] = outside
            if (grad := outside._grad) is not None:
                target._grad = self.add_input(grad, type_of(grad._data), True, grad_of=outside)
        return target._grad

    def write_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        self.read_grad(tensor)
        held = self.stand_in(grad) if isinstance(grad, Tensor) else grad
        self.store(self.stand_in(tensor), "_grad", held)

    def clear_grad(self, tensor: Tensor, zeros: Callable[[], Tensor | None]) -> None:
        """A gradient that is not None becomes what `zeros` gives."""
        if self.read_grad(tensor) is not None:
            new = zeros()
            self.write_grad(tensor, self.with_grad(tensor, lambda x: None if x is None else new))

    def add_to_grad(self, tensor: Tensor, grad: Tensor, reached: Value | None) -> None:
        """What `backward` does to a leaf. It does nothing if `reached`, a bool scalar, is false."""

        def added_to(old: Tensor | None) -> Any:
            if old is not None:
                return old + grad
            return grad if reached is None else self.if_reached(reached, grad)

        self.write_grad(tensor, self.with_grad(tensor, added_to))

    # A gradient that the path taken may leave as None

    def if_reached(self, reached: Value, grad: Tensor) -> Any:
        """What stands for `grad` if a bool scalar is true, and otherwise for None."""
        raise ConversionError(
            "the path taken decides whether backward() gives a tensor a gradient",
            hint="use static.gradients, which gives zeros",
        )

    def with_grad(self, tensor: Tensor, use: Callable[[Tensor | None], T]) -> T:
        return use(self.read_grad(tensor))

    def dense_grad(self, tensor: Tensor) -> Tensor | None:
        return self.read_grad(tensor)

    def gradients_to_apply(
        self, loss: Tensor, parameters: Sequence[Tensor], skipped: Collection[Tensor]
    ) -> dict[Tensor, Tensor | None] | None:
        """The gradients for an optimizer's `minimize`, if not those that `backward` left."""
        return None

    # The user's code, called by ours

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def call_whole(
        self, function: Any, attempt: Callable[[], T], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> T:
        """`attempt()` traces a call. If that is refused, Python may run all of the function."""
        return attempt()

    @contextmanager
    def in_lanes(self, own_state: Collection[Tensor] = ()) -> Iterator[None]:
        """Around code that `vmap` runs. It may write to no older tensor but `own_state`."""
        yield

    @contextmanager
    def deferred(self, what: str) -> Iterator[None]:
        """Around code that eager mode would run during a later backward pass, if at all."""
        with recording(True):
            yield
