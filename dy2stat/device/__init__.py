"""Where tensors live, which is always the CPU."""

from typing import Any

__all__ = ["CPUPlace", "get_device", "is_compiled_with_cuda", "set_device"]


class CPUPlace:
    """The CPU, as the place of a tensor."""

    def __repr__(self) -> str:
        return "Place(cpu)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CPUPlace)

    def __hash__(self) -> int:
        return hash(CPUPlace)

    def is_cpu_place(self) -> bool:
        """True."""
        return True

    def is_gpu_place(self) -> bool:
        """False."""
        return False

    is_cuda_pinned_place = is_gpu_place


def check_cpu(device: Any) -> None:
    if device is not None and device != CPUPlace() and str(device).lower() not in ("cpu", "cpu:0"):
        raise ValueError(f'dy2stat runs on the CPU alone: use "cpu", not {device!r}')


def get_device(input: Any = None) -> str:
    """The name of the device in use: "cpu"."""
    return "cpu"


def set_device(device: str | CPUPlace) -> CPUPlace:
    """Accept the CPU, and refuse any other device."""
    check_cpu(device)
    return CPUPlace()


def is_compiled_with_cuda() -> bool:
    """False: there is no GPU back end."""
    return False
