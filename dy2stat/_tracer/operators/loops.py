"""`while`, `for` and comprehensions. They run in Python until a tensor has a say."""

import builtins
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType
from typing import Any

from dy2stat._core.tensor import Tensor
from dy2stat._tracer.merging.branch import branch
from dy2stat._tracer.merging.loop import Loop
from dy2stat._tracer.merging.paths import Variables
from dy2stat._tracer.merging.rolled_loop import RolledLoop
from dy2stat._tracer.merging.values import Choice, is_dynamic, is_traced, number, scalar
from dy2stat._tracer.operators import opaque
from dy2stat._tracer.operators.branches import and_, dispatch, not_, select, truth
from dy2stat._tracer.operators.counted import (
    Counted,
    counted,
    has_unknown_length,
    item_at,
    without_first,
)
from dy2stat._tracer.operators.long_loops import Indexed, Roller, trips_before_free_rest
from dy2stat._tracer.operators.lookahead import lists_behind, mark_spent, taken_early
from dy2stat._tracer.policy import Kind, classify, is_users_method
from dy2stat._tracer.state.places import Cell, Cursor, ListItems, Place
from dy2stat._tracer.state.session import current
from dy2stat.program.ir import Value
from dy2stat.program.location import ConversionError


def while_(
    test: Callable[[], Any], body: Callable[[], None], writes: str, live: str, stop: str = ""
) -> None:
    variables = Variables(writes, body)
    _run_while(test, body, variables, live, variables.places.get(stop))


def _run_while(
    test: Callable[[], Any],
    body: Callable[[], None],
    variables: Variables,
    live: str,
    flag: Place | None,
) -> None:
    def proceed() -> Any:
        return and_(_is_running(flag), lambda: truth(test()))

    def step(*_: Any) -> Any:
        _restart(flag)
        body()
        return proceed()

    roller, again = Roller(), proceed()
    while again is True:
        body()
        is_long, again = roller.rolls_while(), proceed()
        if is_long and again is True:
            roots = [test, body]
            RolledLoop(current(), step, variables, live, roots, trips_before=roller.trips).run()
            return
    if again is not False:
        Loop(current(), step, variables, live, [test, body]).run(again)


def _is_running(flag: Place | None) -> Any:
    return True if flag is None else not_(flag.get())


def _restart(flag: Place | None) -> None:
    """Inside an iteration, the loop has not been left."""
    if flag is not None:
        current().assign(flag, False)


def for_(
    iterable: Any,
    body: Callable[[Any], Any],
    writes: str,
    live: str,
    stop: str = "",
    live_if_stopped: str = "",
) -> None:
    variables = Variables(writes, body)
    _For(body, variables, (live, live_if_stopped), variables.places.get(stop)).run(iterable)


class _For:
    def __init__(
        self,
        body: Callable[[Any], Any],
        variables: Variables,
        live: tuple[str, str],
        flag: Place | None,
    ) -> None:
        self._body, self._variables, self._live, self._flag = body, variables, live, flag

    def run(self, iterable: Any) -> None:
        if type(iterable) is Choice:
            iterable = dispatch(iterable, lambda option: option if iter(option) else None)
        if current().is_opaque(iterable) and type(iterable := _as_tuple(iterable)) is not tuple:
            stepper = opaque.Stepper(iterable)
            _run_while(
                stepper.advance,
                lambda: self._body(stepper.item()),
                self._variables,
                self._live[0],
                self._flag,
            )
            return
        if has_unknown_length(iterable):
            iterable = counted(iterable)
            if iterable.length.constant is None:
                self._of_unknown_length(iterable)
                return
            iterable = Indexed(number(iterable.length), partial(item_at, iterable))
        items, session = iter(iterate(iterable)), current()
        outer, session.iteration.lists = (
            session.iteration.lists,
            [*session.iteration.lists, *lists_behind(items)],
        )
        try:
            self._in_python(items)
        finally:
            session.iteration.lists = outer

    def _in_python(self, items: Iterator[Any]) -> None:
        roller = Roller()
        for item in items:
            self._body(item)
            running = _is_running(self._flag)
            if running is not True:
                if running is not False:
                    self._finish(items, roller)
                return
            if (rest := roller.rest_to_roll(items)) is not None:
                self._compile(rest, partial(RolledLoop, trips_before=roller.trips))
                mark_spent(items)
                return

    def _of_unknown_length(self, items: Counted) -> None:
        """If only free sizes decide it, the result must be that of a trace at fixed sizes."""
        first_trips = trips_before_free_rest(items)
        for position in range(first_trips):
            if not current().decide(items.length > position, "whether this loop runs", None):
                return
            self._body(item_at(items, position))
            if (running := _is_running(self._flag)) is not True:
                if running is not False:
                    self._compile(without_first(items, position + 1))
                return
        self._compile(without_first(items, first_trips), RolledLoop if first_trips else Loop)

    def _finish(self, items: Iterator[Any], roller: Roller) -> None:
        """Run the remaining items of a loop that a tensor may already have ended."""
        if type(items) is itertools.count:
            self._compile(counted(items))
        elif (rest := roller.rest_after_break(items)) is not None:
            with roller.on_trial(rest):
                self._compile(rest)
            mark_spent(items)
        else:
            self._unroll(items)

    def _unroll(self, items: Any) -> None:
        for item in taken_early(iter(items)):
            running = _is_running(self._flag)
            if running is False:
                return
            arms = (lambda item=item: self._iteration(item)), lambda: None
            if running is True:
                arms[0]()
            else:
                branch(current(), scalar(running), arms, self._variables, self._live)

    def _iteration(self, item: Any) -> None:
        _restart(self._flag)
        self._body(item)

    def _compile(self, items: Counted, make: Callable[..., Loop] = Loop) -> None:
        def step(index: Value, rows: list[Value]) -> Any:
            self._iteration(items.item(index, rows))
            return _is_running(self._flag)

        if items.length.constant == 0:  # There may be no item to trace the body with.
            return
        loop = make(current(), step, self._variables, self._live[0], [self._body], items.columns)
        loop.run(_is_running(self._flag), items.length)


def iterate(iterable: Any) -> Any:
    """Something that Python itself may iterate over in place of `iterable`."""
    session = current()
    session.iteration.check_order(iterable)
    if session.is_opaque(iterable):
        items = _as_tuple(iterable)
        return items if type(items) is tuple else _stepped(opaque.Stepper(items))
    if is_traced(iterable) and iterable.ndim and not has_unknown_length(iterable):
        return Indexed(iterable.shape[0], iterable.__getitem__)
    if type(iterable) in (list, tuple, range, dict, Indexed) or isinstance(iterable, Tensor):
        return iterable
    method = getattr(type(iterable), "__iter__", None)
    if isinstance(iterable, Iterator):
        session.note(Cursor(iterable))
        if is_users_method(type(iterable).__next__):
            return _converted_items(iterable)
    elif method is not None and classify(method) is not Kind.OURS:
        return iterate(session.call(method, iterable))
    elif method is None and is_users_method(getattr(type(iterable), "__getitem__", len)):
        return _indexed_items(iterable)
    return iterable


def _as_tuple(iterable: Any) -> Any:
    """An opaque sequence as a tuple, in one call. That is opaque too if its length varies."""
    if not opaque.is_sequence(iterable):
        return iterable
    return opaque.call_python(tuple, [iterable], is_read=True)


def _stepped(stepper: opaque.Stepper) -> Iterator[Any]:
    while type(has_item := stepper.advance()) is bool:
        if not has_item:
            return
        yield stepper.item()
    raise ConversionError(
        "only the running program knows how many items this iterator has",
        hint="go through it with a `for` statement or a list comprehension, on its own",
    )


def _converted_items(iterator: Any) -> Iterator[Any]:
    while True:
        try:
            yield current().call(type(iterator).__next__, iterator)
        except StopIteration:
            return


def _indexed_items(sequence: Any) -> Iterator[Any]:
    for index in itertools.count():
        try:
            yield current().call(type(sequence).__getitem__, sequence, index)
        except IndexError:
            return


class _Collector:
    """Receives the items of a comprehension."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.flag: Place | None = None

    def each(self, iterable: Any, body: Callable[[Any], Any]) -> None:
        _For(body, Variables(), ("", ""), self.flag).run(iterable)

    def when(self, test: Any, step: Callable[[], None]) -> None:
        select(test, step, lambda: None)

    def add(self, item: Any) -> None:
        current().note(ListItems(self.items, label="this list"))
        self.items.append(item)


class _Search(_Collector):
    """Stops at the first item that decides `any` or `all`."""

    def __init__(self, decides: Callable[[Any], Any]) -> None:
        self.flag: Place = Cell(CellType(False))
        self._decides = decides

    def add(self, item: Any) -> None:
        current().assign(self.flag, self._decides(item))


def collect(produce: Callable[[_Collector], None]) -> list[Any]:
    collector = _Collector()
    produce(collector)
    return collector.items


def feed(consumer: Any, produce: Callable[[_Collector], None]) -> Any:
    """The items of a generator expression, as far as the builtin that takes them can tell."""
    if consumer is not builtins.any and consumer is not builtins.all:
        items = collect(produce)
        return items if is_dynamic(items) else iter(items)
    search = _Search(truth if consumer is builtins.any else not_)
    produce(search)
    return [search.flag.get() if consumer is builtins.any else not_(search.flag.get())]
