"""Averages gradients across the ranks while a backward pass runs."""

import copy
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2stat._core.flat import joined_gradients, pieces
from dy2stat._core.graph.passes import at_end_of_pass
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.distributed._collectives import Comparison, begin, summable
from dy2stat.distributed._job import Job, Ticket, current_job
from dy2stat.program.types import DIFFERENTIABLE, Array

Bucket = list[Tensor]

_PURPOSE = "a backward pass"
_serials = itertools.count()


class Reducer:
    """Listens to the parameters' accumulation nodes. Every rank has one for the same model."""

    def __init__(
        self, job: Job, parameters: Sequence[Tensor], limit: float, last_limit: float
    ) -> None:
        self.job, self.channel = job, job.new_channel()
        self.enabled = True
        self._serial = next(_serials)
        self._parameters = [each for each in parameters if each.dtype.kind in DIFFERENTIABLE]
        self._limit, self._last_limit = limit, last_limit
        for parameter in self._parameters:
            # A frozen parameter gets a hook too, in case it is trained later.
            stopped, parameter.stop_gradient = parameter.stop_gradient, False
            parameter._register_backward_hook(functools.partial(self._on_gradient, parameter))
            parameter.stop_gradient = stopped

    def __deepcopy__(self, memo: dict[int, Any]) -> "Reducer":
        """A copied model gets a reducer of its own, so every rank must make the copy."""
        if current_job() is None:  # in a rank's child, where it does nothing
            return self
        begin("deepcopy of a DataParallel", None)
        parameters = copy.deepcopy(self._parameters, memo)
        return Reducer(self.job, parameters, self._limit, self._last_limit)

    def _on_gradient(self, parameter: Tensor) -> None:
        if self.enabled and current_job() is not None:
            at_end_of_pass(self._serial, lambda: _Round(self)).mark_ready(parameter)

    def buckets(self) -> list[Bucket]:
        """Runs of parameters of one dtype, in the order in which backward tends to reach them.

        The last one is small, since no computing is left to overlap with it.
        """
        buckets: list[Bucket] = []
        room = 0.0
        for parameter in self._parameters:
            if not parameter.stop_gradient:
                if room <= 0 or parameter.dtype != buckets[-1][0].dtype:
                    room = self._limit if buckets else self._last_limit
                    buckets.append([])
                buckets[-1].append(parameter)
                room -= parameter._data.nbytes
        return buckets[::-1]


class _Transfer(NamedTuple):
    ticket: Ticket
    mean: Array
    grads: list[Tensor | None]  # as they were when sent


class _Round:
    """One backward pass. Buckets leave in order, so that the ranks' messages pair up."""

    def __init__(self, reducer: Reducer) -> None:
        self._job, self._channel = reducer.job, reducer.channel
        self._buckets = reducer.buckets()
        self._unready = [set(bucket) for bucket in self._buckets]
        self._sent: list[_Transfer] = []
        sizes = str([[parameter.size for parameter in bucket] for bucket in self._buckets])
        self._layout = Comparison(self._job, self._channel, _PURPOSE, sizes)

    def mark_ready(self, parameter: Tensor) -> None:
        for unready in self._unready:
            unready.discard(parameter)
        while len(self._sent) < len(self._buckets) and not self._unready[len(self._sent)]:
            self._sent.append(self._send(self._buckets[len(self._sent)]))

    def __call__(self) -> None:
        """Once the pass is over: send what waited for an unused parameter, and take the means."""
        if not self._layout.agrees():
            raise RuntimeError("DataParallel: the ranks differ in which parameters are trainable")
        self._sent += map(self._send, self._buckets[len(self._sent) :])
        parameters = [parameter for bucket in self._buckets for parameter in bucket]
        # A nested pass, as in a PyLayer that recomputes, may add to a gradient that has left.
        sent = [grad for transfer in self._sent for grad in transfer.grads]
        stale = any(parameter.grad is not grad for parameter, grad in zip(parameters, sent))
        stale, *have_grads = self._on_any_rank([stale, *[p.grad is not None for p in parameters]])
        for transfer in self._sent:
            self._job.wait(transfer.ticket)
        used = set(itertools.compress(parameters, have_grads))
        for bucket, transfer in zip(self._buckets, self._sent):
            if stale:
                transfer = self._send(bucket)
                self._job.wait(transfer.ticket)
            for parameter, mean in zip(bucket, pieces(transfer.mean, bucket)):
                if parameter in used:  # the others keep their None, so that optimizers skip them
                    parameter._grad = wrap(mean)

    def _send(self, bucket: Bucket) -> _Transfer:
        mean = joined_gradients(bucket).astype(summable(bucket[0].dtype), copy=False)
        mean /= self._job.size
        return _Transfer(self._start_sum(mean), mean, [parameter.grad for parameter in bucket])

    def _start_sum(self, array: Array) -> Ticket:
        request = self._channel.communicator.Iallreduce(self._job.mpi.IN_PLACE, array)
        return self._job.start(request, _PURPOSE, self._channel.number)

    def _on_any_rank(self, flags: list[bool]) -> list[bool]:
        counts = np.array(flags, np.int32)
        self._job.wait(self._start_sum(counts))
        return [count > 0 for count in counts.tolist()]
