"""What all hosts share: each call becomes a step of the log, which a recomputation recalls."""

from collections.abc import Sequence

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._tracer.callbacks.log import CallKey, CallLog, LogStep, Record, find_step
from dy2stat.program.primitives import Host
from dy2stat.program.types import Array


class LoggedHost:
    key: CallKey
    is_discarded = False

    def run(self, log: CallLog, previous: Record | None, operands: Sequence[Array]) -> Record:
        """Make the call. `previous` is that whose ticket was given."""
        raise NotImplementedError

    def outputs(self, record: Record) -> list[Tensor]:
        raise NotImplementedError

    def pullback(self, seeded: Sequence[int]) -> Host:
        raise NotImplementedError

    def reach(self, results: int) -> Host:
        raise NotImplementedError

    def perform(self, ticket: Array, operands: Sequence[Array]) -> tuple[Array, ...]:
        log, previous = find_step(ticket)
        record = self.run(log, previous.record, operands)
        step = log.add_step(record)
        step.operands, step.results = operands, [y._data for y in self.outputs(record)]
        previous.following[self].append(step)
        return log.ticket(step.number), *step.results

    def recall(self, ticket: Array, operands: Sequence[Array]) -> tuple[Array, ...]:
        log, previous = find_step(ticket)
        # Each backward pass calls with the same ticket. Recomputed operands may differ by rounding.
        steps = previous.following[self]
        step = min(steps, key=lambda each: _distance(each, operands)) if steps[1:] else steps[0]
        return log.ticket(step.number), *step.results


def _distance(step: LogStep, operands: Sequence[Array]) -> float:
    if any(a.shape != b.shape for a, b in zip(step.operands, operands)):
        return np.inf
    pairs = zip(step.operands, operands)
    return float(sum(np.nansum(np.abs(np.subtract(a, b, dtype=float))) for a, b in pairs))
