"""`paddle.amp`. Mixed precision would change results, so it can only be left switched off."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from dy2stat._core.tensor import Tensor
from dy2stat.optimizer import Optimizer


def _check_off(enabled: bool, remedy: str) -> None:
    if enabled:
        raise NotImplementedError(
            f"dy2stat has no mixed precision, and computes in the tensors' own dtypes: {remedy}, "
            "or in PaddleScience use_amp=False"
        )


def auto_cast(
    enable: bool = True,
    custom_white_list: Any = None,
    custom_black_list: Any = None,
    level: str = "O1",
    dtype: str = "float16",
    use_promote: bool = True,
) -> AbstractContextManager[None]:
    _check_off(enable and level != "O0", "pass enable=False to auto_cast")
    return nullcontext()


def decorate(models: Any, optimizers: Any = None, level: str = "O1", *_: Any, **__: Any) -> Any:
    """Only level O2 casts the parameters."""
    _check_off(level == "O2", "leave out amp.decorate")
    return models if optimizers is None else (models, optimizers)


class GradScaler:
    def __init__(self, enable: bool = True, *_: Any, **__: Any) -> None:
        _check_off(enable, "pass enable=False to GradScaler")

    def is_enable(self) -> bool:
        return False

    def scale(self, var: Tensor) -> Tensor:
        return var

    def minimize(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        return optimizer.minimize(*args, **kwargs)

    def step(self, optimizer: Optimizer) -> Any:
        return optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        return {}

    def update(self, *_: Any) -> None:
        """There is no scale to keep."""

    unscale_ = load_state_dict = update
