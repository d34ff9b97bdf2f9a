"""Plans a program ahead of time, for calls of any sizes.

Python plans for the sizes that it meets, and interprets a step that faults. A library can do
neither. It holds fast plans for a few likely sizes, and a plain one that takes whatever they leave.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dy2stat.executor.native.library.steps import fast_schedule, is_plainly_lowered, plain_schedule
from dy2stat.executor.native.ops import is_lowered
from dy2stat.executor.native.program_code import Image, Translation
from dy2stat.executor.native.runtime.causes import Cause
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Builder, Op, Program, Value
from dy2stat.program.loops.driver import optimise_loops
from dy2stat.program.rare_paths import without_rare_paths
from dy2stat.program.regions import Replay
from dy2stat.program.simplify import simplify
from dy2stat.program.simplify.specialise import FreeSizes, specialise
from dy2stat.program.sizes import SizeMismatch, UndecidedSize, symbols_in, value_of
from dy2stat.program.types import FLOAT32, FLOAT64, TensorType

FINAL_CAUSES = (Cause.MEMORY, Cause.RAISED)  # any other fault sends the call on to the next tier

# Guesses have many divisors, in case the model splits an axis.
_USUAL = {1: 960, 2: 96}  # by the number of free axes of an input
_USUAL_OF_MANY = 24
_SMALL = 12
_LARGE_FACTOR = 64  # shared among the free axes of an input
_INDICES_PER_ROW = 16  # as a neighbour list is longer than the list of atoms

Sizes = tuple[int, ...]  # one for each free axis of the inputs, in order


class Plan(NamedTuple):
    code: Translation
    free: FreeSizes | None = None


def plan_tiers(
    program: Program, names: Sequence[str], image: Image, threads: int, sizes: Mapping[str, int]
) -> list[list[Plan]]:
    """A call runs on one plan of the first tier that has one for it. `names` are of the inputs."""
    axes = _FreeAxes(program.inputs, names, sizes)
    usual = without_rare_paths(program)
    tiers = [_fast_plans(usual, axes, list(axes.probes()), image, threads)]
    if usual is not program:
        tiers.append(_fast_plans(program, axes, [(axes.usual, False)], image, threads))
    if axes.usual or not tiers[-1] or tiers[-1][0].code.unit.causes.difference(FINAL_CAUSES):
        plain = _factorising_in_float64(simplify(program, is_lowered=is_plainly_lowered))
        tiers.append([Plan(Translation(plain, threads, None, image, plain_schedule))])
    return tiers


class _FreeAxes:
    """Guesses the sizes that calls will have. The user's go by the name of a size or an input."""

    def __init__(self, inputs: Sequence[Value], names: Sequence[str], given: Mapping[str, int]):
        self.inputs = inputs
        self.axes = [(x, i) for x in inputs for i, size in enumerate(x.shape) if size is None]
        labels = [(x.size_name(i), names[inputs.index(x)]) for x, i in self.axes]
        _check_sizes(given, [label for pair in labels for label in pair if label])
        self.given = [given.get(size or name, given.get(name)) for size, name in labels]
        has_rows = any(x.dtype.kind != "i" for x, _ in self.axes)
        self.guessed = self._tied(
            _USUAL.get(x.shape.count(None), _USUAL_OF_MANY)
            * (_INDICES_PER_ROW if has_rows and x.dtype.kind == "i" else 1)
            for x, _ in self.axes
        )
        self.usual = self._tied(mine or guess for mine, guess in zip(self.given, self.guessed))

    def probes(self) -> Iterator[tuple[Sizes, bool]]:
        """Sizes to plan for, and whether a plan that is right for them but slow will do."""
        count = len(self.axes)
        growth = [round(_LARGE_FACTOR ** (1 / x.shape.count(None))) for x, _ in self.axes]
        yield self.usual, False
        yield self.guessed, False
        yield (_SMALL,) * count, False
        yield self._tied(size * factor for size, factor in zip(self.guessed, growth)), False
        yield (1,) * count, True
        for order in (range(1, count + 1), range(count, 0, -1)):  # for a model that compares sizes
            yield self._tied(_USUAL_OF_MANY * rank for rank in order), True

    def types(self, sizes: Sizes) -> list[TensorType]:
        each = iter(sizes)
        return [
            TensorType(x.dtype, tuple(next(each) if n is None else n for n in x.shape))
            for x in self.inputs
        ]

    def mended(self, sizes: Sizes, gap: int) -> Sizes | None:
        """The sizes with one changed so that `gap` is 0. Its symbols number the free axes."""

        def at(position: int, size: int) -> int:
            return value_of(gap, lambda x: size if x.serial == position else sizes[x.serial])

        positions = [symbol.serial for symbol in symbols_in([gap])]
        for i in sorted(positions, key=lambda i: (self.given[i] is not None, -sizes[i])):
            slope = at(i, sizes[i] + 1) - at(i, sizes[i])
            size = sizes[i] - at(i, sizes[i]) // slope if slope else 0
            if size > 0 and at(i, size) == 0:
                return tuple(size if j in self._group(i) else n for j, n in enumerate(sizes))
        return None

    def _group(self, position: int) -> list[int]:
        """The axes that share this one's name."""
        names = [x.size_name(axis) for x, axis in self.axes]
        name = names[position]
        return [i for i, other in enumerate(names) if other == name] if name else [position]

    def _tied(self, sizes: Iterator[int]) -> Sizes:
        listed = list(sizes)
        return tuple(min(listed[j] for j in self._group(i)) for i in range(len(listed)))


def _check_sizes(given: Mapping[str, int], known: Sequence[str]) -> None:
    for name, size in given.items():
        if name not in known:
            choices = f"choose from {', '.join(dict.fromkeys(known))}" if known else "it has none"
            raise ValueError(
                f"the model has no free size or input with one named {name}: {choices}"
            )
        if not isinstance(size, int) or size < 1:
            raise ValueError(f"the size {name} must be a positive integer, not {size!r}")


def _fast_plans(
    program: Program,
    axes: _FreeAxes,
    probes: Sequence[tuple[Sizes, bool]],
    image: Image,
    threads: int,
) -> list[Plan]:
    plans: list[Plan] = []
    for probe, leniently in probes:
        sizes: Sizes | None = probe
        for _ in range(2 * len(probe) + 1):
            if sizes is None or _is_covered(axes.types(sizes), plans, leniently):
                break
            try:
                fitted, free = specialise(program, axes.types(sizes), is_lowered)
                optimise_loops(fitted)
                plans.append(Plan(Translation(fitted, threads, free, image, fast_schedule), free))
            except SizeMismatch as mismatch:
                sizes = axes.mended(sizes, mismatch.gap)
            except (TypeError, ValueError, MemoryError, UndecidedSize):
                sizes = None  # the model cannot take these, and the plain plan will say why
    return plans


def _is_covered(types: Sequence[TensorType], plans: Sequence[Plan], leniently: bool) -> bool:
    return any(free is None or free.accepts(types, leniently) for _, free in plans)


def _factorising_in_float64(program: Program) -> Program:
    """`lu` and `cholesky` work in float64, as in eager mode, so that the same matrices fail."""
    with Builder() as builder:
        block = builder.block
        block.results = _Float64Factors().block(program.body, block.add_params_like(program.inputs))
    return Program(block, program.name)


class _Float64Factors(Replay):
    def op(self, op: Op, operands: list[Value]) -> list[Value]:
        if op.primitive not in (prim.lu, prim.cholesky) or operands[0].dtype != FLOAT32:
            return super().op(op, operands)
        factors, other = super().op(op, [prim.cast(*operands, dtype=FLOAT64)])
        return [prim.cast(factors, dtype=FLOAT32), other]
