"""Recurrent cells: one time step, from an input and a state to an output and the next state."""

from collections.abc import Callable, Sequence
from typing import Any

from dy2stat import _ops as ops
from dy2stat._core.dispatch import sizes
from dy2stat._core.dtypes import DTypeLike
from dy2stat._core.state import call_user
from dy2stat._core.tensor import Tensor
from dy2stat._core.trees import Tree, leaves
from dy2stat._ops.rearranging import window
from dy2stat.nn import functional as F
from dy2stat.nn._layer import Layer
from dy2stat.nn._parameter import AttrLike
from dy2stat.nn.functional._arguments import check_shape, one_of
from dy2stat.nn.initializer import Constant, Uniform

Advance = Callable[[Tensor, Sequence[Tensor]], list[Tensor]]


class RNNCellBase(Layer):
    """The base class of cells.

    A subclass defines `forward(inputs, states)`, which returns (outputs, new states), and the
    property `state_shape`: the shape of a state without its batch axis, or a tuple of such.
    """

    @property
    def state_shape(self) -> Tree:
        """The shapes of the states of one row."""
        raise NotImplementedError(f"{type(self).__name__} must define state_shape")

    def get_initial_states(
        self,
        batch_ref: Tree,
        shape: Tree = None,
        dtype: DTypeLike | None = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Tree:
        """States full of `init_value`, with as many rows as `batch_ref` has on that axis."""
        rows = sizes(leaves(batch_ref)[0])[batch_dim_idx]

        def filled(shapes: Tree) -> Tree:
            if not all(isinstance(size, int) for size in shapes):
                return type(shapes)(map(filled, shapes))
            row = shapes[1:] if shapes and shapes[0] == -1 else shapes
            return ops.full([rows, *row], init_value, self._dtype if dtype is None else dtype)

        return filled(call_user(getattr, self, "state_shape") if shape is None else shape)


class GatedCell(RNNCellBase):
    """A cell whose gates are linear in the input and in its first state, which is its output."""

    _gates: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
        *,
        _output_size: int = 0,
    ) -> None:
        super().__init__()
        if hidden_size <= 0:
            raise ValueError(f"{type(self).__name__}: hidden_size must be positive: {hidden_size}")
        self.input_size, self.hidden_size = input_size, hidden_size
        width = self._gates * hidden_size
        self.weight_ih = self._parameter([width, input_size], weight_ih_attr)
        self.weight_hh = self._parameter([width, _output_size or hidden_size], weight_hh_attr)
        self.bias_ih = self._parameter([width], bias_ih_attr)
        self.bias_hh = self._parameter([width], bias_hh_attr)

    def _parameter(self, shape: list[int], attr: AttrLike) -> Tensor:
        is_bias, bound = len(shape) == 1, self.hidden_size**-0.5
        if attr is not False:
            return self.create_parameter(shape, attr, None, is_bias, Uniform(-bound, bound))
        # Paddle's checkpoints hold a frozen stand-in.
        frozen = self.create_parameter(shape, None, None, is_bias, Constant(float(not is_bias)))
        frozen.stop_gradient = True
        return frozen

    @property
    def state_shape(self) -> Tree:
        return (self.hidden_size,)

    def _recurrence(self) -> tuple[Tensor, Advance]:
        """The bias of the input's part of the gates, and the step from that part and the states.

        Parameters are read here, once for all the steps of a sequence.
        """
        raise NotImplementedError

    def _checked_states(self, x: Tensor, states: Tree, batch_axis: int = 0) -> list[Tensor]:
        check_shape("inputs", x, [*[None] * (x.ndim - 1), self.input_size])
        shapes = self.state_shape
        widths, rows = leaves(shapes), sizes(x)[batch_axis]
        if states is None:
            return [ops.zeros([rows, width], x.dtype) for width in widths]
        given = leaves(states)
        if len(given) != len(widths):
            raise ValueError(f"{type(self).__name__} has {len(widths)} states, not {len(given)}")
        for state, width in zip(given, widths):
            check_shape("each state", state, [rows, width])
        return given

    def forward(self, inputs: Tensor, states: Tree = None) -> tuple[Tensor, Tree]:
        """From inputs [batch, input_size] and states, zeros by default, to (output, states)."""
        check_shape("inputs", inputs, [None, None])
        states = self._checked_states(inputs, states)
        bias, advance = self._recurrence()
        states = advance(projected(inputs, self.weight_ih) + bias, states)
        return states[0], packed(states)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


def projected(x: Tensor, weight: Tensor) -> Tensor:
    return ops.matmul(x, weight, transpose_y=True)


def packed(states: Sequence[Tensor]) -> Tree:
    return states[0] if len(states) == 1 else tuple(states)


def _split(gates: Tensor, width: int) -> list[Tensor]:
    return [window(gates, 1, start, width) for start in range(0, sizes(gates)[1], width)]


class SimpleRNNCell(GatedCell):
    """Elman's cell: `h = activation(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`."""

    _gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, activation: str = "tanh", *args: Any, **kwargs: Any
    ) -> None:
        one_of("activation", activation, "tanh", "relu")
        super().__init__(input_size, hidden_size, *args, **kwargs)
        self.activation = activation

    def _recurrence(self) -> tuple[Tensor, Advance]:
        weight, activation = self.weight_hh, getattr(F, self.activation)
        return self.bias_ih + self.bias_hh, lambda x, h: [activation(x + projected(h[0], weight))]


class LSTMCell(GatedCell):
    """Long short-term memory, with the states (h, c) and the gates input, forget, cell, output.

    With `proj_size`, h is multiplied by `weight_ho` to give it that width.
    """

    _gates = 4

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        if proj_size and not 0 < proj_size < hidden_size:
            raise ValueError(f"proj_size must be positive and below hidden_size, not {proj_size}")
        super().__init__(input_size, hidden_size, *attrs, _output_size=proj_size)
        self.proj_size = proj_size
        if proj_size:
            self.weight_ho = self._parameter([hidden_size, proj_size], weight_hh_attr)

    @property
    def state_shape(self) -> Tree:
        return (self.proj_size or self.hidden_size,), (self.hidden_size,)

    def _recurrence(self) -> tuple[Tensor, Advance]:
        weight, width = self.weight_hh, self.hidden_size
        narrowing = self.weight_ho if self.proj_size else None

        def advance(x: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
            h, c = states
            i, f, g, o = _split(x + projected(h, weight), width)
            c = F.sigmoid(f) * c + F.sigmoid(i) * ops.tanh(g)
            h = F.sigmoid(o) * ops.tanh(c)
            return [h if narrowing is None else h @ narrowing, c]

        return self.bias_ih + self.bias_hh, advance


class GRUCell(GatedCell):
    """The gated recurrent unit, with the gates reset, update and candidate."""

    _gates = 3

    def _recurrence(self) -> tuple[Tensor, Advance]:
        weight, bias, width = self.weight_hh, self.bias_hh, self.hidden_size

        def advance(x: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
            (h,) = states
            x_r, x_z, x_c = _split(x, width)
            h_r, h_z, h_c = _split(projected(h, weight) + bias, width)
            candidate = ops.tanh(x_c + F.sigmoid(x_r + h_r) * h_c)
            return [(h - candidate) * F.sigmoid(x_z + h_z) + candidate]

        return self.bias_ih, advance
