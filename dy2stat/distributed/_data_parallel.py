"""One model, trained by several ranks on their own shares of each batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dy2stat._core.state import call_user
from dy2stat._core.tensor import Tensor
from dy2stat.distributed._collectives import agree, broadcast
from dy2stat.distributed._job import check_group, current_job
from dy2stat.distributed._reducer import Reducer
from dy2stat.nn import Layer

_MEGABYTE = 2**20


class DataParallel(Layer):
    """Wraps a layer so that every `backward()` averages its gradients across the ranks.

    All ranks start from the weights of rank 0. Gradients travel in buckets of `comm_buffer_size`
    megabytes while the pass goes on. A parameter that a rank did not use counts as a gradient of
    zero there, with or without `find_unused_parameters`.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: Any = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: None = None,
    ) -> None:
        super().__init__()
        if not isinstance(layers, Layer):
            raise TypeError(f"DataParallel wraps a Layer, not {type(layers).__name__}")
        check_group(group)
        self._layers = layers
        self._reducer: Reducer | None = None
        job = current_job()
        if job is None:
            return
        tensors = list(dict.fromkeys(layers.state_dict().values()))
        if not agree(
            job, "DataParallel", str([(x.dtype, x.shape, x.stop_gradient) for x in tensors])
        ):
            raise RuntimeError(
                "DataParallel: the ranks' models differ in the number, shapes or dtypes of their "
                "parameters, or in which are trainable"
            )
        for tensor in tensors:
            broadcast(tensor, 0)
        limits = (comm_buffer_size * _MEGABYTE, last_comm_buffer_size * _MEGABYTE)
        self._reducer = Reducer(job, layers.parameters(), *limits)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return call_user(self._layers, *inputs, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """In this block gradients only add up locally. The next pass outside averages the sums."""
        if self._reducer is None:
            yield
            return
        previous, self._reducer.enabled = self._reducer.enabled, False
        try:
            yield
        finally:
            self._reducer.enabled = previous

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """The wrapped layer's state, so a checkpoint loads with or without the wrapper."""
        return self._layers.state_dict(*args, **kwargs)
