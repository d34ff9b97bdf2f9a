"""Which sizes of a function's tensors have changed between its traces, and so are left free."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from dy2stat.program.location import ConversionError

LooseShape = tuple[int | str | None, ...]
"""A shape in which None is any size. So is a name, but one and the same wherever it stands."""


class TensorAxis(NamedTuple):
    label: str
    occurrence: int  # of that label, within a trace
    ndim: int
    axis: int


class _Past(NamedTuple):
    size: int
    has_changed: bool
    kin: Hashable  # the same for axes that have been equal in every trace


class SizeHistory:
    """Any choice of free sizes is right, since guards check it. A good one saves traces."""

    def __init__(self) -> None:
        self.past: dict[TensorAxis, _Past] = {}
        self.pinned: list[set[TensorAxis]] = []
        """Groups of axes that have always been equal, and whose size the code needs in Python."""
        self.reason: ConversionError | None = None
        self.suspects: list[list[set[TensorAxis]]] = []
        """After a refusal, what to pin in turn, until a trace works."""

    @property
    def first_suspect(self) -> list[set[TensorAxis]]:
        return self.suspects[0] if self.suspects else []

    def record(self, attempt: "Freeing") -> None:
        """Keep what a trace saw."""
        fresh: dict[Hashable, object] = defaultdict(object)
        for axis, past in attempt.seen.items():
            self.past[axis] = past._replace(kin=fresh[past.kin])
        # Once the axes of a group have parted, perhaps only some of them are needed.
        self.pinned = [x for x in self.pinned if len({self.past[axis].kin for axis in x}) == 1]

    def blame(self, refused: "Freeing", reason: ConversionError) -> None:
        """The function traces with fixed sizes, but not with these free."""
        self.reason = reason
        if self.suspects:
            self.suspects.pop(0)
        elif len(groups := list(refused.groups.values())) > 1:
            self.suspects = [*([group] for group in groups), groups]
        if not self.suspects:
            self.pinned += refused.groups.values()

    def confirm(self) -> None:
        """A trace has worked with the first suspect pinned."""
        self.pinned += self.first_suspect
        self.suspects = []


class Freeing:
    """The choice of free sizes in one trace."""

    def __init__(self, history: SizeHistory, frees: bool = True) -> None:
        self.seen: dict[TensorAxis, _Past] = {}
        self.groups: dict[str, set[TensorAxis]] = defaultdict(set)
        """The free axes, by name."""
        self._history, self._frees = history, frees
        self._pinned: set[TensorAxis] = set().union(*history.pinned, *history.first_suspect)
        self._labels: Counter[str] = Counter()
        self._names: dict[Hashable, str] = {}

    def loosen(self, label: str, shape: Sequence[int]) -> LooseShape:
        self._labels[label] += 1
        axes = (TensorAxis(label, self._labels[label], len(shape), i) for i in range(len(shape)))
        return tuple(map(self._size_or_name, axes, shape))

    def _size_or_name(self, axis: TensorAxis, size: int) -> int | str:
        before = self._history.past.get(axis, _Past(size, False, None))
        now = _Past(size, before.has_changed or before.size != size, (before.kin, size))
        self.seen[axis] = now
        if not (self._frees and now.has_changed) or axis in self._pinned:
            return size
        name = self._names.setdefault(now.kin, f"size_{len(self._names)}")
        self.groups[name].add(axis)
        return name
