"""Stockham's FFT: each pass takes one factor of the length, from one buffer into the other.

After the passes for factors whose product is `done`, item `k * n / done + j` is mode k of every
`n / done`th point from j on. So the last pass leaves the modes in order.
"""

import cmath
import math
from collections.abc import Iterator, Sequence
from functools import partial

from dy2stat.executor.native.fourier.lines import Complex, Points
from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.matrix import call_shared
from dy2stat.executor.native.ops.iteration import each_vector

_WIDEST_RUN = 8  # points; the pass before the last has no more
ANY_RADIX = 0  # a pass that takes p operations a point for a factor p
RADICES = (8, 4, 2, 3, 5, ANY_RADIX)  # in the order in which they are tried


def radices_of(n: int) -> tuple[int, ...]:
    """The radices that the passes for this length use."""
    used = []
    for radix in RADICES[:-1]:
        if n % radix == 0:
            used.append(radix)
        while n % radix == 0:
            n //= radix
    return (*used, ANY_RADIX) if n > 1 else tuple(used)


def transform(
    f: Function, data: Points, spare: Points, roots: Points, n: Numeric, radices: Sequence[int]
) -> tuple[Points, Points]:
    """Gives the buffer with the result, and then the other. `roots` are those of order 2 n."""
    with f.while_([data.data, spare.data, f.const(1), n]) as loop:
        source, goal, done, left = loop.carried
        loop.proceed_if(left > 1)
        radix = _next_radix(f, left, radices)
        rest = left // radix
        for choice in radices:
            is_chosen = radix == choice if choice else (radix > 5) & (radix != 8)
            with f.when(is_chosen):
                arguments = goal, source, roots.data, done, rest, radix
                call_shared(f, _pass, *arguments, lanes=data.lanes, fixed=choice)
        loop.next(goal, source, done * radix, rest)
    result, other = loop.results[:2]
    return Points(result, data.lanes), Points(other, data.lanes)


def _next_radix(f: Function, left: Numeric, radices: Sequence[int]) -> Numeric:
    radix = f.const(0)
    for choice in reversed([choice for choice in radices if choice]):
        radix = f.select(left % choice == 0, f.const(choice), radix)
    if ANY_RADIX not in radices:
        return radix
    with f.when(radix == 0, default=[radix]) as searched:
        with f.while_([f.const(7)]) as trial:
            trial.proceed_if(left % trial.carried[0] != 0)
            trial.next(trial.carried[0] + 2)
        searched.give(*trial.results)
    found: Numeric = searched.results[0]
    return found


def _pass(
    f: Function,
    goal: Pointer,
    source: Pointer,
    roots: Pointer,
    done: Numeric,
    rest: Numeric,
    radix: Numeric,
    lanes: int,
    fixed: int,
) -> None:
    emit = partial(_fixed_pass, radix=fixed) if fixed else partial(_any_pass, radix=radix)
    emit(f, Points(goal, lanes), Points(source, lanes), Points(roots), done, rest)


def _fixed_pass(
    f: Function,
    goal: Points,
    source: Points,
    roots: Points,
    done: Numeric,
    rest: Numeric,
    radix: int,
) -> None:
    """A single line has no other lines to fill a vector, so its neighbouring points do."""
    lanes, pitch = goal.lanes, 2 * goal.lanes
    read_step, write_step = rest * pitch, done * rest * pitch
    widest = min(f.target.lanes(goal.data.dtype), _WIDEST_RUN) if lanes == 1 else 1
    with f.loop(done) as mode:
        first = mode.index * rest
        for point, width in each_vector(f, rest, widest) if widest > 1 else _each_point(f, rest):
            read, write = source.at(first * radix + point), goal.at(first + point)
            terms = [Points(read + read_step * q, lanes).load(width) for q in range(radix)]
            terms[1:] = [terms[q] * roots[first * (2 * q)] for q in range(1, radix)]
            for p, z in enumerate(_butterfly(terms)):
                Points(write + write_step * p, lanes).store(z)


def _each_point(f: Function, count: Numeric) -> Iterator[tuple[Numeric, int]]:
    with f.loop(count) as loop:
        yield loop.index, 1


def _any_pass(
    f: Function,
    goal: Points,
    source: Points,
    roots: Points,
    done: Numeric,
    rest: Numeric,
    radix: Numeric,
) -> None:
    """The twiddle and the root of the small transform are one root of the table."""
    order, zero = 2 * done * rest * radix, f.const(0, goal.data.dtype, goal.lanes)
    with f.loop(radix) as p, f.loop(done) as mode, f.loop(rest) as point:
        place = (p.index * done + mode.index) * rest
        terms = source + (mode.index * rest * radix + point.index)
        with f.loop(radix, carry=[f.const(0), *[zero] * 4]) as q:
            turn, *sums = q.carried
            z, root = terms[q.index * rest], roots[turn]
            products = [a * b for a in (z.re, z.im) for b in (root.re, root.im)]
            turn += 2 * place
            q.next(
                f.select(turn < order, turn, turn - order), *map(Numeric.__add__, sums, products)
            )
        _, re_re, re_im, im_re, im_im = q.results
        goal[place + point.index] = Complex(re_re - im_im, re_im + im_re)


def _butterfly(x: Sequence[Complex]) -> list[Complex]:
    """The transform of a few points, in registers."""
    n = len(x)
    if n % 2:
        return _odd_butterfly(x)
    evens, odds = _butterfly(x[::2]), _butterfly(x[1::2])
    odds = [_turned(z, k, n) for k, z in enumerate(odds)]
    return [a + b for a, b in zip(evens, odds)] + [a - b for a, b in zip(evens, odds)]


def _turned(z: Complex, k: int, n: int) -> Complex:
    """`z` times exp(-2 pi i k / n), for a multiple of an eighth of a turn."""
    quarters, eighths = divmod(8 * k // n, 2)
    z = (z + z.times_minus_i()).scaled(math.sqrt(0.5)) if eighths else z
    return z.times_minus_i() if quarters else z


def _odd_butterfly(x: Sequence[Complex]) -> list[Complex]:
    """Modes k and n - k share their cosine terms, and their sine terms up to a sign."""
    n, half = len(x), range(1, len(x) // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in half], [x[j] - x[-j] for j in half]
    modes = [sum(sums, x[0])] * n
    for k in half:
        roots = [cmath.rect(1, math.tau * j * k / n) for j in half]
        even = sum((z.scaled(root.real) for z, root in zip(sums, roots)), x[0])
        first, *others = (z.scaled(root.imag) for z, root in zip(differences, roots))
        odd = sum(others, first).times_minus_i()
        modes[k], modes[-k] = even + odd, even - odd
    return modes
