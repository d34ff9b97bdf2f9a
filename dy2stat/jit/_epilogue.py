"""The code that follows the guards: run the program, rebuild the result, repeat the writes."""

from collections import Counter
from typing import Any

from dy2stat._core.program_call import ProgramFunction
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedTensor
from dy2stat._core.tracing import Input
from dy2stat._core.writes import storage_of
from dy2stat._ops.sampling import Run, generator_key, with_leased_key
from dy2stat._tracer import hooks
from dy2stat._tracer.callbacks.call_arguments import places_read, shared_code
from dy2stat._tracer.merging.forms import Leaf
from dy2stat._tracer.merging.values import TracedHandle
from dy2stat._tracer.rendering import Renderer
from dy2stat._tracer.state.places import Elements, ListItems, Place, TensorState
from dy2stat._tracer.state.records import TracedHook
from dy2stat._tracer.state.session import Session
from dy2stat._tracer.tracer import TRACING
from dy2stat.jit._dropped import SoleHolderCheck, dropped_caches
from dy2stat.jit._running import (
    anchor,
    with_new_leaves,
    with_recording,
    write_data,
    write_recorded,
)
from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.gradients.hooks import install_hook
from dy2stat.program.host_calls import hosts_in, take_trailing_calls
from dy2stat.program.ir import Value
from dy2stat.program.location import ConversionError, Location


class Epilogue(Renderer):
    """Collects the program's outputs while it writes the code that uses them."""

    def __init__(self, session: Session, location: Location) -> None:
        super().__init__(session, session.guards.script, location)
        self.written: list[tuple[Input, int]] = []
        """The inputs that are written in place, each with the position of its new value."""
        self.trailing: list[Any] = []
        """The calls into Python that are made once the program has ended."""
        self._writes: list[str] = []
        self._python_writes: list[str] = []
        self._new_leaves: list[tuple[int, Value]] = []
        self._handed_out: set[int] = set()
        self._checks: list[str] = []

    def _outside(self, value: Any) -> str:
        self._handed_out.add(id(value))
        return super()._outside(value)

    def _tensor(self, form: Leaf, position: int) -> None:
        if form.symbol and form.is_leaf and not form.stop_gradient:
            self._new_leaves.append((position, form.symbol.value))

    # Writes

    def add_writes(self) -> None:
        session = self._session
        written = session.journal.written()
        dropped = dropped_caches(written, session.guards.is_outside)
        for place, old in written.items():
            if isinstance(place, TensorState):
                if place.key == "_grad" and not place.holds(old):
                    self._write_grad(place.owner)
            elif session.guards.is_outside(place.owner) and id(place.owner) not in dropped:
                self._write_place(place, old)
        for place, old in written.items():
            if id(place.owner) in dropped and id(place.owner) in self._handed_out:
                self._write_place(place, old)
        for key, holders in dropped.items():
            source = session.guards.sources[key]
            check = self._script.constant(SoleHolderCheck(source.label, holders, self._location))
            self._checks.append(f"{check}({source.variable}, {self._script.fetch('{}')})")
        self.add_tensor_writes()

    def add_tensor_writes(self) -> None:
        for given in self._session.inputs:
            self._write_tensor(given)

    def _write_place(self, place: Place, old: Any) -> None:
        guards, constant = self._session.guards, self._script.constant
        owner, new = guards.expression(place.owner), place.get()
        is_guarded = place in guards.read_places or guards.is_open(place.owner)
        if place.holds(old) and (is_guarded or isinstance(place, ListItems | Elements)):
            return
        what = place.label or f"`{place.key}`"
        guards.identity_matters = True
        if isinstance(place, ListItems) and not guards.is_open(place.owner):
            added = self.render(new[len(old) :], what)
            self._python_writes.append(f"list.extend({owner}, {added})")
        else:
            self._key(place.key, what)
            value = self.render(new, what)
            self._python_writes.append(
                f"{constant(type(place))}({owner}, {constant(place.key)}).set({value})"
            )

    def _write_grad(self, stand_in: TracedTensor) -> None:
        source = self._session.guards.source(self._session.original(stand_in))
        if source is None:
            return
        traced: Any = source.value._node
        if traced is None or not (traced.edges or traced.reduce_hooks):  # As backward() assumed.
            node = self._script.fetch(f"{source.variable}._node")
            more = f"{node}.edges or {node}.reduce_hooks"
            more += "" if traced and traced.hooks else f" or {node}.hooks"
            label = f"the history or the hooks of {source.label}"
            self._script.miss_if(f"{node} is not None and ({more})", label)
        grad = self.render(stand_in._grad, f"{source.label}.grad")
        self._writes.append(f"{source.variable}._grad = {grad}")

    def _write_tensor(self, given: Input) -> None:
        session, constant = self._session, self._script.constant
        symbol, tensor = given.stand_in._symbol, session.guards.expression(given.tensor)
        if (
            given.stand_in in session.tensors.overwritten
            and symbol.value is not given.initial.value
        ):
            is_recorded = session.tensors.overwritten[given.stand_in]
            position = self.output(symbol.value if is_recorded else prim.detach(symbol.value))
            self.written.append((given, position))
            writer = constant(write_recorded if is_recorded else write_data)
            if given.tensor is not generator_key:  # That is written while it is leased.
                self._writes.append(f"{writer}({tensor}, outputs[{position}])")
        if symbol.stop_gradient != given.initial.stop_gradient:
            self._writes.append(f"{tensor}._stopped = {symbol.stop_gradient}")

    # Hooks

    def add_hooks(self) -> None:
        """Let the hooks that are still registered see the backward passes after the call."""
        session, body = self._session, self._session.program.body
        inner = []
        for hook in hooks.open_hooks(session):
            if (tensor := session.outside(hook.tensor)) is not None:
                self._register_outside(hook, tensor)
            elif hook.value in ops_between(self.outputs, [hook.value])[1]:
                inner.append(hook)
        for hook in inner:
            if hooks.runs_in_python(session, hook):
                self._check_is_reached(hook)
                self._keep(hook)
        ops = [hooks.seal(session, hook) for hook in inner]
        body.results = self.outputs
        for op in ops:
            install_hook(op)
        self.outputs = body.results
        for hook in session.hooks:
            if hook.has_escaped and hook.registered.get() is False:
                self._writes.append(f"log.hook({hook.number}).remove()")

    def _keep(self, hook: TracedHook) -> str:
        handle = self.render(TracedHandle(hook), "a hook")
        self._writes.append(f"{handle}.function = {self.render(hook.function, 'a hook')}")
        return handle

    def _register_outside(self, hook: TracedHook, tensor: Tensor) -> None:
        if hook.registered.get() is not True or self._session.python.log is None:
            raise ConversionError(
                "this hook stays on a tensor from outside, which neither a saved program nor "
                "one path alone can bring about",
                at=hook.location,
                hint="register it once, outside the compiled function",
            )
        owner = self._session.guards.expression(tensor)
        self._writes.append(f"{owner}.register_hook({self._keep(hook)})")

    def _check_is_reached(self, hook: TracedHook) -> None:
        """A backward pass goes through the program only as far as it leads to a tensor outside."""
        ends = [*self._session.program.inputs, *(leaf for _, leaf in self._new_leaves)]
        if not ends or not ops_between([hook.value], ends)[1]:
            raise ConversionError(
                "this hook has an effect, and its tensor comes only from leaves that the "
                "function makes and drops",
                at=hook.location,
                hint="return that leaf too, or remove the hook before the function ends",
            )

    # Running

    def finish(self, result: str, backend: str | None) -> ProgramFunction:
        session, script = self._session, self._script
        trailing = [
            (op.attrs["host"], [self.output(prim.detach(value)) for value in op.operands[1:]])
            for op in take_trailing_calls(session.program.body)
        ]
        self.trailing = [site for site, _ in trailing]
        anchors = {at: anchor(session, leaf, self.outputs) for at, leaf in self._new_leaves}
        compiled = ProgramFunction(session.finish(self.outputs), backend, session.program)
        tensors = [given.tensor for given in session.inputs]
        inputs = script.fetch(f"[{', '.join(map(session.guards.expression, tensors))}]")
        self._guard_storage(tensors, inputs)
        calls = [
            f"{script.constant(site)}.run(log, None, [outputs[i]._data for i in {positions}])"
            for site, positions in trailing
        ]
        shared = [*map(self._shared, [*hosts_in(compiled.program), *self.trailing])]
        run = script.constant(self._runner(compiled, anchors))
        script.start_with([*filter(None, shared), f"outputs = {run}({inputs})", *calls])
        script.start_with(self._checks)
        if self.uses_log:
            script.use_log()
        if self._python_writes:  # A trace in another thread would undo them.
            script.do(f"with {script.constant(TRACING)}.held: {'; '.join(self._python_writes)}")
        for write in self._writes:
            script.do(write)
        script.do(f"return {result}")
        return compiled

    def _shared(self, site: Any) -> str:
        session = self._session
        if site not in session.python.shared:  # The gradient of a call needs only its record.
            return ""
        objects, reachable = session.python.shared[site]
        code = shared_code(session.guards, objects, places_read(session, reachable))
        return f"log.shared[{self._script.constant(site)}] = {code}"

    def _runner(self, compiled: ProgramFunction, anchors: dict[int, Any]) -> Run:
        session = self._session
        run: Run = with_new_leaves(compiled, anchors) if anchors else compiled
        cleared = [i for i, x in enumerate(session.inputs) if x.stand_in in session.tensors.cleared]
        if cleared or (session.tensors.records and not state.grad_enabled):
            run = with_recording(run, cleared)
        for given, position in self.written:
            if given.tensor is generator_key:
                run = with_leased_key(run, position)
        return run

    def _guard_storage(self, tensors: list[Any], inputs: str) -> None:
        """Inside the program, a write to one input does not show in another."""
        guards, script = self._session.guards, self._script
        sharers = Counter(id(storage_of(tensor)) for tensor in tensors if self.written)
        for given, _ in self.written:
            source = guards.sources[id(given.tensor)]
            if sharers[id(storage_of(source.value))] > 1:
                raise ConversionError(
                    f"{source.label} is written in place, and a view of the same elements is read",
                    at=self._location,
                    hint="take the view inside the compiled function, or clone() it",
                )
            name = source.variable
            shares = f"{script.constant(_shares_elements)}({name}, {inputs})"
            script.miss_if(
                f"({name}._view or {name}._views) and {shares}", f"views of {source.label}"
            )


def _shares_elements(written: Tensor, tensors: list[Tensor]) -> bool:
    return any(
        other is not written and storage_of(other) is storage_of(written) for other in tensors
    )
