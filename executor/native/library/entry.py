"""The functions that a C program calls. They are portable, and test the processor for the rest."""

from collections.abc import Sequence

import numpy as np

from dy2stat.executor.native import posix
from dy2stat.executor.native.library import context
from dy2stat.executor.native.library.attempt import DECLINED, SharedWords, define_attempt
from dy2stat.executor.native.library.context import ContextLayout, Status
from dy2stat.executor.native.library.faults import define_report
from dy2stat.executor.native.library.inputs import check_inputs, fail_if, stage_inputs
from dy2stat.executor.native.library.interface import Interface
from dy2stat.executor.native.library.module import LibraryModule
from dy2stat.executor.native.library.plans import FINAL_CAUSES, Plan
from dy2stat.executor.native.library.processor import has_instructions
from dy2stat.executor.native.library.text import string
from dy2stat.executor.native.llvm import Callee, Function, Numeric, Pointer, pointer
from dy2stat.executor.native.memory import aligned
from dy2stat.executor.native.program_code import Image
from dy2stat.executor.native.runtime.cpython import call_c
from dy2stat.executor.native.runtime.services import define_reserve
from dy2stat.executor.native.runtime.sizes import define_evaluate
from dy2stat.executor.native.threads import pool
from dy2stat.program.primitives.random import RANDOM_STRIDE

_WORDS = pointer("int64")


class PublicFunctions:
    """Defines the public functions around the plans, which are in the image already."""

    def __init__(
        self, module: LibraryModule, image: Image, interface: Interface, threads: int
    ) -> None:
        self.module, self.image, self.interface, self.threads = module, image, interface, threads
        self.layout = layout = ContextLayout()
        self.inputs = [*interface.inputs, *interface.state_ports]
        self.outputs = [*interface.outputs, *interface.state_ports]
        arrays = layout.arrays(len(self.inputs)), layout.arrays(len(self.outputs))
        self.shared = SharedWords(*arrays, [layout.buffer() for _ in self.outputs], layout.buffer())
        self.state_arrays = self.shared.inputs[len(interface.inputs) :]
        self.state_places = [image.constants.place(each.array) for each in interface.state]
        self.constants = module.bulk_data(image.constants.block())
        self.current = module.thread_local("dy2stat_context")

    def define(self, tiers: Sequence[Sequence[Plan]]) -> None:
        define_evaluate(self.module, define_reserve(self.module))
        define_report(self.image)
        pool.define_launch(self.module, self._find_pool)
        self._define_run(self._define_call(tiers))
        self._define_create()
        self._define_error()
        self._define_destroy()
        if (position := self.interface.random_state) is not None:
            self._define_seed(self.state_arrays[position])

    def _find_pool(self, f: Function) -> tuple[Pointer, Numeric]:
        """A worker has no context, so a launch within a launch stays on its thread."""
        current = f.thread_local(self.current)[0]
        words = current.to_pointer("int64")
        with f.when(current != 0, default=[words, f.const(1)]) as found:
            found.give((words + context.POOL).load_pointer("int64"), words[context.THREADS])
        return found.results[0], found.results[1]

    def _constants(self, f: Function) -> Pointer:
        return Pointer(f, f'@"{self.constants}"', pointer())

    def _define_run(self, call: Callee) -> None:
        f = self.module.public_function("run", [_WORDS] * 3)
        with f.when(f.params[0].address() == 0, rare=True):
            f.return_early(f.const(Status.INPUT, "int32"))
        with f.when(f.params[0][context.STATUS] == Status.PROCESSOR, rare=True):
            f.return_early(f.const(Status.PROCESSOR, "int32"))
        f.finish(f.call(call, *f.params))

    def _define_call(self, tiers: Sequence[Sequence[Plan]]) -> Callee:
        """The caller's two lists of arrays may be one, so the outputs are written last."""
        f, shared = self.module.function("call", [_WORDS] * 3), self.shared
        words, inputs, outputs = f.params
        _clear_message(words)
        words[context.PRINTS_DONE] = 0
        for name, given, ports in (
            ("inputs", inputs, self.interface.inputs),
            ("outputs", outputs, self.interface.outputs),
        ):
            if ports:
                fail_if(f, words, given.address() == 0, Status.INPUT, f"`{name}` is NULL")
        for position, array in enumerate(shared.inputs[: len(self.interface.inputs)]):
            f.copy(words + array, inputs + position * context.ARRAY_WORDS, context.ARRAY_WORDS)
        check_inputs(f, words, self.inputs, shared.inputs)
        staged = dict(zip(shared.inputs, self.inputs))
        stage_inputs(f, words, self.layout, staged, self.outputs, shared.outputs)
        f.thread_local(self.current).store(words)
        status = f.call(self._define_dispatch(tiers), words)
        with f.when(status == Status.OK):
            count = len(self.interface.outputs)
            goals = [outputs + position * context.ARRAY_WORDS for position in range(count)]
            for goal, array in zip(goals + [words + x for x in self.state_arrays], shared.outputs):
                f.copy(goal, words + array, context.ARRAY_WORDS)
        return f.finish(status)

    def _define_dispatch(self, tiers: Sequence[Sequence[Plan]]) -> Callee:
        """In a tier, the first plan that suits the sizes runs, or else the first that is valid."""
        f = self.module.function("dispatch", [_WORDS])
        (words,) = f.params
        for plans in tiers:
            _clear_message(words)
            attempts = [define_attempt(plan.code, self.layout, self.shared) for plan in plans]
            status = f.const(DECLINED, "int32")
            for is_lenient in (0, 1):
                for attempt in attempts:
                    with f.when(status == DECLINED, default=[status]) as tried:
                        tried.give(f.call(attempt, words, self._constants(f), is_lenient))
                    (status,) = tried.results
            for final in (Status.OK, *(Status[cause.name] for cause in FINAL_CAUSES)):
                with f.when(status == final):
                    f.return_early(status)
        return f.finish(status)

    def _define_create(self) -> None:
        f = self.module.public_function("create", ["int32"])
        pool_start = aligned(8 * self.layout.words, pool.STATE_ALIGNMENT)
        size = aligned(pool_start + pool.state_bytes(self.threads), pool.STATE_ALIGNMENT)
        address = call_c(f, "aligned_alloc", f.const(pool.STATE_ALIGNMENT), f.const(size))
        words, asked = address.to_pointer("int64"), f.params[0].cast("int64")
        with f.when(address != 0):
            f.zero(words.cast("uint8"), size)
            wanted = f.select(asked > 0, asked, posix.online_cores(f))
            words[context.THREADS] = f.minimum(wanted, self.threads)
            words[context.POOL] = address + pool_start
            self._initialise_state(f, words)
            with f.when(~has_instructions(f)):
                words[context.STATUS] = int(Status.PROCESSOR)
        f.finish(words)

    def _initialise_state(self, f: Function, words: Pointer) -> None:
        for variable, start, place in zip(
            self.interface.state, self.state_arrays, self.state_places
        ):
            array = words + start
            array[context.DATA] = self._constants(f) + place.offset
            for word, number in enumerate((variable.array.ndim, *variable.array.shape)):
                array[context.RANK + word] = number
            if variable.role == "random":
                posix.fill_randomly(f, words + context.KEY)
                array[context.DATA] = words + context.KEY

    def _define_error(self) -> None:
        f, name = self.module.public_function("error", [_WORDS]), self.module.target.name
        (words,) = f.params
        with f.when(words.address() == 0):
            create = self.module.public["create"]
            f.return_early(string(f, f"the context is NULL, as when {create} finds no memory"))
        unfit = (
            f"this processor lacks the {name} instructions that the library was compiled for: "
            f"compile it again with --cpu {'avx2 or ' if name == 'avx512' else ''}sse2"
        )
        is_unfit = words[context.STATUS] == Status.PROCESSOR
        f.finish(f.select(is_unfit, string(f, unfit), (words + context.MESSAGE).cast("uint8")))

    def _define_destroy(self) -> None:
        f = self.module.public_function("destroy", [_WORDS])
        (words,) = f.params
        with f.when(words.address() != 0):
            pool.stop_workers(f, (words + context.POOL).load_pointer("int64"))
            owned = f.data(np.array(self.layout.owned, np.int64))
            with f.loop(len(self.layout.owned)) as each:
                call_c(f, "free", words[owned[each.index]], returns=None)
            call_c(f, "free", words, returns=None)
        f.finish()

    def _define_seed(self, array: int) -> None:
        f = self.module.public_function("seed", [_WORDS, "int64"])
        words, seed = f.params
        with f.when(words.address() != 0):
            words[context.KEY] = seed * RANDOM_STRIDE
            words[array + context.DATA] = words + context.KEY
        f.finish()


def _clear_message(words: Pointer) -> None:
    words[context.MESSAGE_LENGTH] = words[context.MESSAGE] = 0
