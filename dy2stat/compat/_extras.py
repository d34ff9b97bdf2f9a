"""Names that Paddle's clients reach for, and that are no part of dy2stat's own API."""

from collections.abc import Callable, Sequence
from typing import Any

from dy2stat._core.tensor import Tensor
from dy2stat.compat import _amp, _fleet
from dy2stat.distributed._data_parallel import DataParallel
from dy2stat.nn import Layer, Parameter
from dy2stat.optimizer import LBFGS
from dy2stat.static import _program

API_LEVEL = "3.3.0"


def _nothing(*_: Any, **__: Any) -> None:
    """A switch or a mark for machinery that dy2stat lacks, and that never changes a result."""


def _no_bytes(device: object = None) -> int:
    return 0


def _unchanged(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


class Compose:
    """Applies each transform to the result of the one before."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data


_CORE = dict.fromkeys(
    [
        "nvprof_start",
        "nvprof_stop",
        "nvprof_enable_record_event",
        "nvprof_disable_record_event",
        "nvprof_nvtx_push",
        "nvprof_nvtx_pop",
        # Paddle needs its "prim" mode for higher derivatives. Here they always exist.
        "set_prim_eager_enabled",
        "_set_prim_all_enabled",
        "_set_prim_forward_enabled",
        "_set_prim_backward_enabled",
    ],
    _nothing,
)
_FRAMEWORK = {"in_dynamic_mode": _program.in_dynamic_mode, "use_pir_api": lambda: True}

# Each module's members, besides those of dy2stat's module of that name if there is one.
EXTRAS: dict[str, dict[str, Any]] = {
    "paddle": {"__version__": API_LEVEL},
    "paddle.amp": {
        "GradScaler": _amp.GradScaler,
        "auto_cast": _amp.auto_cast,
        "decorate": _amp.decorate,
    },
    "paddle.base": {},
    "paddle.base.core": _CORE,
    "paddle.base.core.eager": {"Tensor": Tensor},
    "paddle.base.framework": {
        **_FRAMEWORK,
        "EagerParamBase": Parameter,
        "non_static_only": _unchanged,
    },
    "paddle.device": {"synchronize": _nothing},
    "paddle.device.cuda": {
        "device_count": lambda: 0,
        "empty_cache": _nothing,
        "max_memory_allocated": _no_bytes,
        "max_memory_reserved": _no_bytes,
    },
    "paddle.distributed.fleet": {
        "distributed_model": DataParallel,
        "distributed_optimizer": _fleet.distributed_optimizer,
        "init": _fleet.init,
    },
    "paddle.distributed.fleet.utils": {"recompute": _fleet.recompute},
    "paddle.distributed.fleet.utils.hybrid_parallel_util": {
        "fused_allreduce_gradients": _fleet.fused_allreduce_gradients
    },
    "paddle.framework": _FRAMEWORK,
    "paddle.framework.core": _CORE,
    "paddle.framework.core.eager": {"Tensor": Tensor},
    "paddle.framework.io": {"EagerParamBase": Parameter},
    "paddle.incubate.optimizer": {"LBFGS": LBFGS},
    "paddle.jit": {"set_code_level": _nothing, "set_verbosity": _nothing},
    "paddle.nn.layer": {"Layer": Layer},
    "paddle.pir": {"Value": Tensor},
    "paddle.static": {"Variable": Tensor},
    "paddle.version": {"full_version": API_LEVEL},
    "paddle.vision": {"Compose": Compose},
    "paddle.vision.transforms": {"Compose": Compose},
}
