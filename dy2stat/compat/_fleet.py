"""The data parallelism of `paddle.distributed.fleet`, on MPI."""

from collections.abc import Callable, Sequence
from typing import Any

from dy2stat._core.flat import joined_gradients, pieces
from dy2stat._core.state import call_user
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.distributed import ReduceOp, all_reduce, init_parallel_env
from dy2stat.optimizer import Optimizer


def _check_plain(strategy: object) -> None:
    if strategy is not None:
        raise NotImplementedError("dy2stat has only data parallelism, which takes no strategy")


def init(role_maker: object = None, is_collective: bool = False, strategy: object = None) -> None:
    _check_plain(strategy)
    if not is_collective:
        raise NotImplementedError("dy2stat has no parameter servers: pass is_collective=True")
    init_parallel_env()


def distributed_optimizer(optimizer: Optimizer, strategy: object = None) -> Optimizer:
    _check_plain(strategy)
    return optimizer


def fused_allreduce_gradients(parameter_list: Sequence[Tensor], hcg: None) -> None:
    """Average the gradients. As in Paddle, all ranks must have them for the same parameters."""
    used = [parameter for parameter in parameter_list if parameter.grad is not None]
    if used:
        mean = wrap(joined_gradients(used))
        all_reduce(mean, ReduceOp.AVG)
        for parameter, piece in zip(used, pieces(mean._data, used)):
            parameter._grad = wrap(piece)


def recompute(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The same values and gradients as in Paddle. Only a compiled call also saves the memory."""
    for option in ("preserve_rng_state", "use_reentrant"):
        kwargs.pop(option, None)
    return call_user(function, *args, **kwargs)
