"""A result that stays on the device until something on the host reads it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dy2stat.program.types import Array


def _on_host(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.on_host, name)(*args)


class DeviceArray(NDArrayOperatorsMixin):
    """Stands in a tensor for a read-only numpy array, so no other code has to test for it.

    Guards read only its shape and dtype, and the next call on XLA takes `on_device`. Any other use
    fetches the elements, once.
    """

    def __init__(self, on_device: jax.Array) -> None:
        self.on_device = on_device
        self.shape, self.dtype = on_device.shape, on_device.dtype
        self.ndim = len(self.shape)

    @functools.cached_property
    def on_host(self) -> Array:
        return np.asarray(self.on_device)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(x, np.ndarray)` hold."""
        return np.ndarray

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.on_host, dtype) if copy else np.asarray(self.on_host, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        def fetched(x: Any) -> Any:
            return x.on_host if type(x) is DeviceArray else x

        if "out" in kwargs:
            kwargs["out"] = tuple(map(fetched, kwargs["out"]))
        options = {name: fetched(value) for name, value in kwargs.items()}
        return getattr(ufunc, method)(*map(fetched, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(np.ndarray, name) or name.startswith("__array"):
            raise AttributeError(name)
        return getattr(self.on_host, name)

    __bool__, __int__ = _on_host("__bool__"), _on_host("__int__")
    __float__, __index__ = _on_host("__float__"), _on_host("__index__")
    __len__, __iter__ = _on_host("__len__"), _on_host("__iter__")
    __getitem__, __format__ = _on_host("__getitem__"), _on_host("__format__")
    __repr__, __str__ = _on_host("__repr__"), _on_host("__str__")
    __reduce_ex__ = _on_host("__reduce_ex__")
