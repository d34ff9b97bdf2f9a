"""Layers that take a cell through a sequence."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import as_tensor, promote
from dy2stat._core.state import call_user
from dy2stat._core.tensor import Tensor
from dy2stat._core.trees import Tree, filled, leaves
from dy2stat._ops.arguments import as_index, check_ndim, require
from dy2stat._ops.rearranging import permuted, positions, reshaped, swapped_perm
from dy2stat._ops.stepping import scan
from dy2stat._tracer.operators import polyfills
from dy2stat.nn import functional as F
from dy2stat.nn._layer import Layer
from dy2stat.nn._layers.cells import GatedCell, GRUCell, LSTMCell, SimpleRNNCell, packed, projected
from dy2stat.nn._layers.containers import LayerList
from dy2stat.nn._parameter import AttrLike, Parameter
from dy2stat.nn.functional._arguments import check_shape, one_of
from dy2stat.program import primitives as prim


class RNN(Layer):
    """Runs a cell over [batch, time, ...], or with `time_major` over [time, batch, ...]."""

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self,
        inputs: Tree,
        initial_states: Tree = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Tree, Tree]:
        """The outputs of all steps, and the last states. `kwargs` go to the cell.

        A row's states stay as they are at the steps past its `sequence_length`.
        """
        return _run(
            self.cell, inputs, initial_states, sequence_length, self, self.is_reverse, kwargs
        )


class BiRNN(Layer):
    """Runs one cell forwards and another backwards, and joins their outputs on the last axis."""

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self,
        inputs: Tree,
        initial_states: Tree = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Tree, Tree]:
        """As for `RNN`, with a pair of states: the forward cell's and the backward cell's."""
        first, second = (None, None) if initial_states is None else call_user(list, initial_states)
        forwards, first = _run(self.cell_fw, inputs, first, sequence_length, self, False, kwargs)
        backwards, second = _run(self.cell_bw, inputs, second, sequence_length, self, True, kwargs)
        joined = [ops.concat(pair, -1) for pair in zip(leaves(forwards), leaves(backwards))]
        return filled(forwards, joined), (first, second)


def _run(
    cell: Layer,
    inputs: Tree,
    states: Tree,
    lengths: Tensor | None,
    owner: RNN | BiRNN,
    reverse: bool,
    kwargs: dict[str, Any],
) -> tuple[Tree, Tree]:
    def swapped(tree: Tree) -> Tree:
        return filled(tree, [_swap_batch_and_time(x, owner.time_major) for x in leaves(tree)])

    inputs = swapped(inputs)
    first = leaves(inputs)[0]
    require(sizes(first)[0] > 0, "the sequences have no steps")
    running = [] if lengths is None else [_running(first, lengths)]
    if _is_plain(cell) and not kwargs:
        assert isinstance(cell, GatedCell)
        outputs, states = _run_gated(cell, inputs, states, running, reverse)
    else:
        outputs, states = _run_any(cell, inputs, states, running, reverse, kwargs)
    return swapped(outputs), states


def _swap_batch_and_time(x: Tensor, time_major: bool) -> Tensor:
    x = as_tensor(x)
    check_ndim(x, 2)
    return x if time_major else permuted(x, swapped_perm(x.ndim, 0, 1))


def _running(x: Tensor, lengths: Tensor) -> Tensor:
    """For time-major sequences, whether each step of each row is within its length."""
    lengths = as_index(lengths)
    check_shape("sequence_length", lengths, sizes(x)[1:2])
    return positions(sizes(x)[0], trailing=1) < lengths


def _where_running(running: Tensor, new: Tensor, old: Any) -> Tensor:
    flags = reshaped(running, (*sizes(running), *[1] * (new.ndim - running.ndim)))
    return apply(prim.where, flags, new, old)


def _is_plain(cell: Layer) -> bool:
    """Whether calling the cell runs none of the user's code."""
    is_ours = type(cell) in (SimpleRNNCell, LSTMCell, GRUCell) and "forward" not in vars(cell)
    return is_ours and not (cell._forward_pre_hooks or cell._forward_post_hooks)


def _run_gated(
    cell: GatedCell, x: Tensor, states: Tree, running: list[Tensor], reverse: bool
) -> tuple[Tensor, Tree]:
    check_ndim(x, 3, 3)
    weight, (bias, advance) = cell.weight_ih, cell._recurrence()
    _, x, *initial = promote(weight, x, *cell._checked_states(x, states, batch_axis=1))

    def step(old: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        # Whether to multiply all the inputs at once is the compiler's choice: see `loops/items.py`.
        new = advance(projected(items[0], weight) + bias, old)
        kept = [_where_running(items[1], *pair) for pair in zip(new, old)] if running else new
        return kept, new[0]

    finals, outputs = scan(step, initial, [x, *running], reverse)
    return outputs, packed(finals)


def _run_any(
    cell: Layer,
    inputs: Tree,
    states: Tree,
    running: list[Tensor],
    reverse: bool,
    kwargs: dict[str, Any],
) -> tuple[Tree, Tree]:
    """The loop is converted like the user's own, since the cell may do anything."""
    if states is None:
        states = call_user(cell.get_initial_states, inputs, batch_dim_idx=1)
    sequences = [ops.flip(x, 0) if reverse else x for x in (*leaves(inputs), *running)]
    nest: Tree = None

    def step(old: Tree, items: list[Tensor]) -> tuple[Tree, list[Tensor]]:
        nonlocal nest
        output, new = call_user(cell, filled(inputs, items), old, **kwargs)
        if running:
            pairs = zip(leaves(new), leaves(old), strict=True)
            new = filled(new, [_where_running(items[-1], *pair) for pair in pairs])
        nest = filled(output, leaves(output))
        return new, leaves(output)

    states, stacks = call_user(polyfills.scan, step, states, sequences, ops.stack)
    return filled(nest, [ops.flip(x, 0) if reverse else x for x in stacks]), states


def _read(owner: Layer, name: str, _cell: Layer) -> Tensor:
    weight: Tensor = getattr(owner, name)
    return weight


class _Stacked(LayerList):
    """Recurrent layers on top of each other."""

    def __init__(
        self,
        new_cell: Callable[[int], GatedCell],
        input_size: int,
        num_layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
        attrs: tuple[AttrLike, ...],
    ) -> None:
        super().__init__()
        one_of("direction", direction, "forward", "bidirect", "bidirectional")
        if num_layers < 1 or not 0 <= dropout <= 1:
            raise ValueError(f"{type(self).__name__} needs num_layers > 0 and dropout in [0, 1]")
        self.input_size, self.num_layers, self.dropout = input_size, num_layers, dropout
        self.time_major, self.num_directions = time_major, 1 if direction == "forward" else 2
        for _ in range(num_layers):
            cells = [new_cell(input_size) for _ in range(self.num_directions)]
            kind: Any = RNN if direction == "forward" else BiRNN
            self.append(kind(*cells, time_major=time_major))
            input_size = self.num_directions * cells[0].weight_hh.shape[1]
        self.hidden_size, self.proj_size = cells[0].hidden_size, getattr(cells[0], "proj_size", 0)
        self._name_parameters(attrs)

    def _name_parameters(self, attrs: tuple[AttrLike, ...]) -> None:
        """Paddle's checkpoints hold each parameter under a second name, handed out in order."""
        biases = [
            name for name, attr in zip(("bias_ih", "bias_hh"), attrs[2:]) if attr is not False
        ]
        names = [
            f"{name}_l{layer}{suffix}"
            for layer in range(self.num_layers)
            for suffix in ("", "_reverse")[: self.num_directions]
            for name in ("weight_ih", "weight_hh", *biases)
        ]
        places = [
            (cell, slot)
            for cell in self.sublayers()
            for slot, _ in cell.named_parameters(include_sublayers=False)
        ]
        self._places = dict(zip(names, places))
        for name, (cell, slot) in self._places.items():
            self.add_parameter(name, getattr(cell, slot))

    def add_parameter(self, name: str, parameter: Parameter | None) -> Any:
        """A weight that is replaced under its second name is replaced in its cell too."""
        if name in self._places:
            cell, slot = self._places[name]
            cell.add_parameter(slot, parameter)
        return super().add_parameter(name, parameter)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        # The cell reads what takes its place, as a normalized weight does.
        if name in self._places:
            cell, slot = self._places[name]
            cell._vacate(slot)
            cell._computed[slot] = partial(_read, self, name)

    def forward(
        self, inputs: Tensor, initial_states: Tree = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Tree]:
        """The last layer's outputs, and the last states as [layers * directions, batch, width].

        `initial_states` are like those, and zeros by default. A row ends at its `sequence_length`,
        after which its outputs are zeros.
        """
        x = as_tensor(inputs)
        check_ndim(x, 3, 3)
        check_shape("inputs", x, [None, None, self.input_size])
        initial, finals = iter(self._unstacked(initial_states)), list[list[Tensor]]()
        x = self._without_padding(x, sequence_length)
        for position, layer in enumerate(self):
            if position:
                x = F.dropout(x, self.dropout, training=self.training)
            is_pair = self.num_directions == 2
            states = (next(initial), next(initial)) if is_pair else next(initial)
            x, last = call_user(layer, x, states, sequence_length)
            finals += map(leaves, last if is_pair else [last])
        x = self._without_padding(x, sequence_length)
        return x, packed([ops.stack(each) for each in zip(*finals)])

    def _unstacked(self, states: Tree) -> list[Tree]:
        """The states of each cell."""
        count = self.num_layers * self.num_directions
        if states is None:
            return [None] * count
        stacks = [*map(as_tensor, leaves(states))]
        for stack in stacks:
            check_shape("each of initial_states", stack, [count, None, None])
        return [packed([stack[cell] for stack in stacks]) for cell in range(count)]

    def _without_padding(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        """Zeros there, so that not even a NaN in the padding reaches a gradient."""
        if lengths is None:
            return x
        running = _running(_swap_batch_and_time(x, self.time_major), lengths)
        return _where_running(_swap_batch_and_time(running, self.time_major), x, 0)

    def flatten_parameters(self) -> None:
        """Does nothing: no kernel here needs the parameters in one block of memory."""

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"


class SimpleRNN(_Stacked):
    """Layers of `SimpleRNNCell`. `direction` is "forward" or "bidirect".

    Inputs are [batch, time, input_size], or with `time_major` [time, batch, input_size].
    In training, `dropout` acts between the layers.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        layout = (input_size, num_layers, direction, time_major, dropout, attrs)
        super().__init__(lambda n: SimpleRNNCell(n, hidden_size, activation, *attrs), *layout)


class LSTM(_Stacked):
    """Layers of `LSTMCell`, whose states are a pair (h, c). See `SimpleRNN` for the arguments."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        layout = (input_size, num_layers, direction, time_major, dropout, attrs)
        super().__init__(lambda n: LSTMCell(n, hidden_size, *attrs, proj_size), *layout)


class GRU(_Stacked):
    """Layers of `GRUCell`. See `SimpleRNN` for the arguments."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        layout = (input_size, num_layers, direction, time_major, dropout, attrs)
        super().__init__(lambda n: GRUCell(n, hidden_size, *attrs), *layout)
