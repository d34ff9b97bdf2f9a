"""The rules under which our kernels use numpy: no float warnings, and numpy 2's promotion.

Under those, a Python number takes the dtype of the array beside it, even of a 0-d one.
`with quiet():` holds them for a block, and `quiet_context().run(f, ...)`, far faster, for a call.
"""

import contextvars
import functools
import importlib
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numpy as np

IS_NUMPY_1 = np.__version__.startswith("1.")
multiarray: Any = importlib.import_module(
    f"numpy.{'core' if IS_NUMPY_1 else '_core'}._multiarray_umath"
)


class _Numpy1Rules:
    """numpy 1.26 keeps its error state per thread, and numpy 2's promotion behind a switch.

    That switch belongs to the process, so it stays on until the last thread has left.
    """

    _lock = threading.RLock()
    _entered: ClassVar[int] = 0
    _users_promotion: ClassVar[str]

    def __enter__(self) -> None:
        self._users_errors = multiarray.geterrobj()
        buffer_size, _, callback = self._users_errors
        multiarray.seterrobj([buffer_size, 0, callback])  # 0 ignores all four kinds
        with self._lock:
            if not _Numpy1Rules._entered:
                _Numpy1Rules._users_promotion = multiarray._get_promotion_state()
                multiarray._set_promotion_state("weak")
            _Numpy1Rules._entered += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            _Numpy1Rules._entered -= 1
            if not _Numpy1Rules._entered:
                multiarray._set_promotion_state(self._users_promotion)
        multiarray.seterrobj(self._users_errors)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self:
            return function(*args, **kwargs)


quiet: Callable[[], AbstractContextManager[Any]]
quiet_context: Callable[[], contextvars.Context | _Numpy1Rules]
if IS_NUMPY_1:
    quiet = quiet_context = _Numpy1Rules
else:
    _context = contextvars.Context()
    _context.run(np.seterr, all="ignore")
    quiet, quiet_context = functools.partial(np.errstate, all="ignore"), _context.copy


def _where_1(condition: Any, x: Any, y: Any) -> Any:
    """The switch reaches ufuncs, but `where` would still take a Python number as 64 bits wide."""
    dtype = _Numpy1Rules().run(np.result_type, x, y)
    return np.where(condition, np.asarray(x, dtype), np.asarray(y, dtype))


numpy_where: Callable[[Any, Any, Any], Any] = _where_1 if IS_NUMPY_1 else np.where
"""`np.where`, for a kernel that may give it a Python number."""
