"""What the layers that wrap one function share."""

from collections.abc import Callable
from typing import Any

from dy2stat.nn._layer import Layer


class FunctionLayer(Layer):
    """Calls a function with keyword arguments that are the layer's attributes of the same name."""

    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        super().__init__()
        self._function = function
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names}

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **self._settings() | kwargs)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings().items())
