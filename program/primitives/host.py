"""Calls from a running program into Python.

Each call takes a ticket and gives a new one, so tickets put calls in order and name them. A
recomputation must not call again: it recalls, by the ticket, what the first call gave.
"""

import itertools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from dy2stat.program.ir import Value
from dy2stat.program.primitive import PRIMITIVES, Operand, Primitive, Raises
from dy2stat.program.types import COUNT, Array, TensorType


class Host(Protocol):
    """The Python side of one `host_call`."""

    differentiable: Sequence[int]
    """The positions, after the ticket, of the operands that take gradients."""
    is_discarded: bool
    """Whether nothing looks at what the callee returns."""

    def result_types(self, operands: Sequence[TensorType]) -> list[TensorType]: ...

    def perform(self, ticket: Array, operands: Sequence[Array]) -> tuple[Array, ...]:
        """Make the call. Returns the new ticket and the results."""

    def recall(self, ticket: Array, operands: Sequence[Array]) -> tuple[Array, ...]:
        """What `perform` has returned for this ticket."""

    def pullback(self, seeded: Sequence[int]) -> "Host":
        """Takes the differentiable operands and a cotangent for each of these results."""

    def reach(self, results: int) -> "Host":
        """Takes a call's new ticket, and a bit mask for each differentiable operand.

        For each result, it recalls the union of the masks of those that the call made it from.
        """


def _host_type(ticket: TensorType, *operands: TensorType, host: Host) -> list[TensorType]:
    return [COUNT, *host.result_types(operands)]


def _host_vjp(
    grads: list[Operand | None],
    out: list[Operand],
    _ticket: Operand,
    *operands: Operand,
    host: Host,
) -> list[Operand | None]:
    cotangents = {position: grad for position, grad in enumerate(grads[1:]) if grad is not None}
    inputs = [operands[position] for position in host.differentiable]
    _, *found = host_call(out[0], *inputs, *cotangents.values(), host=host.pullback([*cotangents]))
    by_position = dict(zip(host.differentiable, found))
    if not isinstance(out[0], Value):  # The eager engine can ask at once what the call has used.
        masks = list(np.eye(len(inputs), dtype=bool))
        _, *reached = host.reach(len(out) - 1).recall(np.asarray(out[0]), masks)
        used = np.any([reached[position] for position in cotangents], axis=0)
        by_position = dict(itertools.compress(by_position.items(), used))
    return [None, *map(by_position.get, range(len(operands)))]


def _perform(ticket: Array, *operands: Array, host: Host) -> tuple[Array, ...]:
    return host.perform(ticket, operands)


def _recall(ticket: Array, *operands: Array, host: Host) -> tuple[Array, ...]:
    return host.recall(ticket, operands)


# operands: ticket, *operands
# results:  ticket, *results
host_call = Primitive("host_call", _host_type, _perform, _host_vjp, effect=True, takes_complex=True)
host_recall = Primitive(
    "host_recall", _host_type, _recall, _host_vjp, raises=Raises(LookupError), takes_complex=True
)

# Host ops hold Python objects, so no file may name them.
del PRIMITIVES[host_call.name], PRIMITIVES[host_recall.name]
