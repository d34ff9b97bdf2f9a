"""One example of each graph fuzzer, as a function of a seed and a size."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.native.library.interface import MOST_AXES
from dy2stat.executor.native.llvm.target import TARGETS, current_target, use_target
from dy2stat.executor.native.runner import NativeRunner
from dy2stat.executor.native.thread_count import get_num_threads, set_num_threads
from dy2stat.executor.run import Executable, run_program
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import choose_modes, gradients, vjp_program
from dy2stat.program.gradients.reached_inputs import with_reach
from dy2stat.program.ir import Builder, Program, literal
from dy2stat.program.regions import Replay
from dy2stat.program.simplify import simplify
from dy2stat.program.strips import chains
from dy2stat.program.types import TensorType, type_of
from dy2stat.program.verifier import verify
from tests.fuzz import free_sizes, large_shapes
from tests.fuzz.agreement import Reference, check_slope, outcome
from tests.fuzz.arrays import laid_out, random_array
from tests.fuzz.drawn import drawn
from tests.fuzz.graphs import MOST_ELEMENTS, Graph
from tests.fuzz.moves import MOVES
from tests.fuzz.networks import training_step
from tests.fuzz.stencils import scheme
from tests.program.support import build, total
from tests.shipping.c_library import Library


def check_graph(seed, size):
    """Native code, on any ops in any order."""
    g, program = generate(seed, size)
    return "agrees on an error" if _check_native(g, program).fails else "agrees"


def check_xla_graph(seed, size):
    """XLA, on any ops in any order."""
    return _check_xla(*generate(seed, size))


def check_xla_network(seed, size):
    return _check_xla(*generate(seed, size, training_step))


def _check_xla(g, program):
    reference, _ = _check_simplified(program, g.arrays)
    if not reference.fails and g.chance(0.3):
        program, arrays = _backward(g, program, reference)
        reference, _ = _check_simplified(program, arrays)
    convolves = any(op.primitive.name.startswith("conv") for op in program.body.walk())
    if convolves and not all(np.isfinite(array).all() for array in reference.inputs):
        return "may multiply a convolution's padding by NaN, which docs/xla.md leaves open"
    if not reference.fails and any(map(_has_subnormals, reference.expected)):
        return "has subnormal results, which XLA flushes"
    executable = Executable(program, "xla")
    inputs = [laid_out(g.random, array) for array in reference.inputs]
    reference.check("XLA", outcome(run_program, executable, inputs))
    if reference.fails:
        return "agrees on an error"
    return "left XLA" if "not on XLA" in executable.latest.explain() else "agrees"


def _has_subnormals(x):
    return x.dtype.kind == "f" and ((x != 0) & (np.abs(x) < np.finfo(x.dtype).tiny)).any()


def check_passes(seed, size):
    """What the passes make of a graph. It needs no native code, so it is far quicker."""
    return _check_passes(*generate(seed, size))


def check_short_passes(seed, size):
    """The same on a few moves and small arrays, which is quicker still."""
    return _check_passes(*generate(seed, size + 1, _grown_small))


def _grown_small(g, size):
    shape = tuple(g.pick([0, *[1, 2, 2, 3, 3, 4, 5] * 3]) for _ in range(g.pick([0, 1, 2, 2, 3])))
    g.values.append(g.fresh(shape, g.any_dtype()))
    return _grown(g, size)


def _check_passes(g, program):
    if g.chance(0.5):
        program = _with_unknown_sizes(g, program)
    reference, _ = _check_simplified(program, g.arrays)
    if reference.fails:
        return "agrees on an error"
    if g.chance(0.3):
        _check_reach(program, reference)
    elif g.chance(0.5):
        _check_simplified(*_backward(g, program, reference))
    else:
        _check_simplified(verified(simplify(program)), g.arrays)
    return "agrees"


def check_network(seed, size):
    """Native code, on the chains that it tiles."""
    g, program = generate(seed, size, training_step)
    reference = _check_native(g, verified(choose_modes(program).program))
    return "agrees on an error" if reference.fails else "agrees"


def check_stencil(seed, size):
    """Native code, on the pads, joins and shifts that it reads in place."""
    _check_native(*generate(seed, size, scheme))
    return "agrees"


def check_large(seed, size):
    g, program = generate(seed, size, large_shapes.KINDS[seed % len(large_shapes.KINDS)])
    if g.chance(0.25):
        return _check_free(g, program)
    _check_native(g, program)
    return "agrees"


def check_strips(seed, size):
    """Native code, where every value of a few bytes counts as huge and any chain as a gain."""
    kinds = [large_shapes.scores] * 3 + [large_shapes.pairs, _grown, _grown, scheme]
    g, program = generate(seed, size, kinds[seed % len(kinds)])
    huge = g.pick([32, 100, 300])
    limits = {"_HUGE": huge, "_STRIP_PER_THREAD": huge // g.pick([3, 4, 8]), "_PORT_COST": 0}
    with mock.patch.multiple(chains, **limits, _work=lambda op: 0):
        if g.chance(0.3):
            return _check_free(g, program)
        _check_native(g, program)
    return "agrees"


def check_free_stencil(seed, size):
    return _check_free(*generate(seed, size, scheme))


def check_free_graph(seed, size):
    """One executable, called at several sizes, against the interpreter at each."""
    return _check_free(*generate(seed, size))


def check_free_network(seed, size):
    return _check_free(*generate(seed, size, training_step))


def check_library(seed, size):
    """A C library, which has planned for all sizes before its first call."""
    g, program = generate(seed, size, [_grown, _grown, _grown, training_step, scheme][seed % 5])
    if max(value.ndim for value in (*program.inputs, *program.outputs)) > MOST_AXES:
        return "has too many axes"
    if g.chance(0.7):
        return _check_free(g, program, _in_c)
    reference, _ = _check_simplified(program, g.arrays)
    with any_machine(g):
        library = _in_c(program)
    for _ in range(2):
        results = outcome(library, *g.arrays)
        if not (reference.fails and isinstance(results, Exception)):  # its messages are its own
            reference.check("the C library", results)
    return "agrees"


def _in_c(program):
    return Library.of_program(program, cpu=current_target().name, threads=get_num_threads())


def _in_python(program):
    executable = Executable(program, "native")
    return lambda *arrays: run_program(executable, arrays)


def _check_free(g, program, compiled=_in_python):
    free = free_sizes.choose_free(g)
    program = free_sizes.freed(program, free)
    compared = 0
    with any_machine(g):
        run = compiled(program)
        for sizes in free_sizes.other_sizes(g, free):
            if (arrays := free_sizes.resized(g.arrays, sizes)) is None:
                continue
            exact = outcome(simplify, program, [type_of(array) for array in arrays])
            if not isinstance(exact, Exception) and _is_too_large(exact):
                continue
            results = outcome(run, *[laid_out(g.random, x) for x in arrays])
            retyped = outcome(_retyped, program, arrays)
            if isinstance(exact, Exception) or isinstance(retyped, Exception):
                continue  # the sizes do not fit, if only in code that never runs
            reference = Reference(retyped, arrays)
            if not reference.fails:
                if any(map(_has_lost_its_shape, reference.expected, exact.outputs)):
                    continue
                reference.check(f"native code at sizes {sizes}", results)
            elif _fails_in_live_code(exact, arrays):
                assert isinstance(results, Exception), f"native code did not raise at {sizes}"
            compared += 1
    return "agrees" if compared > 1 else "fits one size only"


def _fails_in_live_code(program, arrays):
    """A part of a decomposition is dead too, if only an empty result is made from it."""
    lowered = simplify(program, is_lowered=lambda op: op is not prim.solve)
    return isinstance(outcome(Interpreter(lowered), *arrays), Exception)


def _has_lost_its_shape(array, value):
    """As written, a loop that makes no trip has 0 for each size that only `simplify` works out."""
    return not array.size and not value.type.admits(type_of(array))


def _is_too_large(program):
    sizes = [value.type.size or 0 for op in program.body.walk() for value in op.results]
    return max(sizes, default=0) > 4 * MOST_ELEMENTS


def check_modes(seed, size):
    """Forward mode, and the rewrites that only networks meet."""
    g, program = generate(seed, size, training_step)
    cheapest = verified(choose_modes(program).program)
    reference, _ = _check_simplified(cheapest, g.arrays)
    if cheapest is program:
        return "agrees"
    constants = [op.attrs["value"] for op in program.body.walk() if op.primitive is prim.constant]
    is_wild = not all(np.isfinite(array).all() for array in (*g.arrays, *constants))
    Reference(program, g.arrays).check_where_finite("forward mode", reference.expected, is_wild)
    return "agrees in forward mode"


def check_derivatives(seed, size):
    """Eager mode and programs share their rules, so only differences can show a wrong one."""
    g, program = generate(seed, size, smooth=True)
    if g.chance(0.3):
        program = _with_unknown_sizes(g, program)
    directions = [g.rng.normal(size=a.shape) if a.dtype.kind == "f" else None for a in g.arrays]

    def derivatives(*inputs):
        floats = [(x, d) for x, d in zip(inputs, directions) if d is not None]
        results = [sum(map(g.summary, Replay().block(program.body, inputs)), literal(0.0))]
        for _ in range(2):
            grads = gradients(results[-1:], [x for x, _ in floats]) if floats else []
            terms = [total(grad * d) for grad, (_, d) in zip(grads, floats) if grad]
            results.append(sum(terms, literal(0.0)))
        return results

    series = build(derivatives, *[value.type for value in program.inputs])
    run = Interpreter(verified(simplify(series, [type_of(array) for array in g.arrays])))
    known = {}

    def at(step):
        if step not in known:
            pairs = zip(g.arrays, directions)
            known[step] = run(*[a if d is None else np.asarray(a + step * d) for a, d in pairs])
        return known[step]

    is_smooth = all(check_slope(lambda t, n=n: at(t)[n], at(0)[n + 1]) for n in range(2))
    return "agrees" if is_smooth else "too rough"


def _grown(g, size):
    g.grow(size)
    return g.results()


def generate(seed, size, grow=_grown, smooth=False):
    with Builder() as builder:
        g = Graph(seed, builder.block, MOVES, smooth)
        builder.block.results = grow(g, size)
    return g, drawn(verified(Program(builder.block)))


def verified(program):
    verify(program)
    return program


def _with_unknown_sizes(g, program):
    types = [
        TensorType(x.dtype, tuple(None if g.chance(0.4) else size for size in x.shape))
        for x in program.inputs
    ]
    return _retyped(program, types)


def _retyped(program, types):
    """The same ops. A loop that makes no trip takes the shape of its outputs from their types."""
    return build(lambda *inputs: Replay().block(program.body, inputs), *types)


def _backward(g, program, reference):
    wanted = [x.is_float and g.chance(0.8) for x in program.inputs]
    seeded = [y.is_float and g.chance(0.8) for y in program.outputs]
    outputs = [y for y, is_seeded in zip(reference.expected, seeded) if is_seeded]
    cotangents = [random_array(g.rng, y.shape, y.dtype) for y in outputs]
    return verified(vjp_program(program, wanted, seeded)), [*g.arrays, *cotangents]


def _check_reach(program, reference):
    inputs = sum(x.is_float << position for position, x in enumerate(program.inputs))
    count = len(program.outputs)
    extended = verified(with_reach(program, inputs, range(count)))
    results = Interpreter(_retyped(extended, reference.inputs))(*reference.inputs)
    reference.check("with_reach", results[:count])


def _check_simplified(program, arrays):
    types = [type_of(array) for array in arrays]
    is_exact = types == [value.type for value in program.inputs]
    reference = Reference(program if is_exact else _retyped(program, types), arrays)
    simplified = verified(simplify(program, types))
    reference.check("the simplified program", outcome(Interpreter(simplified), *arrays))
    return reference, simplified


def _check_native(g, program):
    reference, simplified = _check_simplified(program, g.arrays)
    inputs = [laid_out(g.random, array) for array in g.arrays]
    with any_machine(g):
        runner = NativeRunner(simplified)
        for _ in range(2):  # the second call finds the first one's leavings in its scratch memory
            reference.check("native code", outcome(runner, *inputs))
    assert [x.tobytes() for x in inputs] == [x.tobytes() for x in g.arrays], "an input was written"
    return reference


@contextmanager
def any_machine(g):
    with ExitStack() as stack:
        stack.callback(set_num_threads, get_num_threads())
        set_num_threads(g.pick([1, 2, 2, 3]))
        name = g.pick([None, None, "avx2", "sse2"])
        if name and TARGETS[name].runs_here:
            stack.enter_context(use_target(name))
        yield
