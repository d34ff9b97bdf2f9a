"""What a function that is not converted may touch, as far as its bytecode tells."""

import dis
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

from dy2stat._transpiler.source import nested_code

_WRITING_OPCODES = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
_REFLECTION = frozenset(
    """__delattr__ __dict__ __setattr__ asdict astuple attrgetter delattr dir format getattr
    hasattr methodcaller setattr vars""".split()  # noqa: SIM905
)


@dataclass
class Mentions:
    attributes: set[str] = field(default_factory=set)
    stored_attributes: set[str] = field(default_factory=set)
    globals: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)
    """What it imports, with a leading dot for each level."""
    strings: list[str] = field(default_factory=list)
    stored_cells: set[str] = field(default_factory=set)
    stores_globals: bool = False
    global_uses: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each global, how it is used: "called", as the "base" of an attribute, or as a "value"."""
    has_class_body: bool = False
    reflects: bool = False
    """Whether the code may reach an attribute that it does not name."""
    catches: bool = False


def mentions_of(code: CodeType) -> Mentions:
    found = Mentions()
    for inner in nested_code(code):
        found.reflects |= not _REFLECTION.isdisjoint(inner.co_names)
        found.strings += _strings_in(inner.co_consts)
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            if step.opname in _WRITING_OPCODES or step.argrepr.endswith("="):
                found.attributes.add("__setitem__")
            elif step.opname.endswith("_ATTR") or step.opname in ("LOAD_METHOD", "IMPORT_FROM"):
                found.attributes.add(step.argval)
                if step.opname in ("STORE_ATTR", "DELETE_ATTR"):
                    found.stored_attributes.add(step.argval)
            elif step.opname.endswith("_GLOBAL") or step.opname == "LOAD_NAME":
                found.globals.append(step.argval)
                found.stores_globals |= not step.opname.startswith("LOAD")
                found.has_class_body |= step.opname == "LOAD_NAME"
                found.global_uses[step.argval].add(_use_of_global(step, steps[position + 1]))
            elif step.opname == "MATCH_CLASS":
                found.reflects = True
                found.attributes.add("__match_args__")
            elif step.opname == "IMPORT_NAME":
                found.modules.append("." * steps[position - 2].argval + step.argval)
            elif step.opname == "STORE_DEREF":
                found.stored_cells.add(step.argval)
            elif step.opname == "PUSH_EXC_INFO":
                found.catches = True
    return found


def _use_of_global(load: dis.Instruction, following: dis.Instruction) -> str:
    if following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return "base"
    # The low bit of the argument pushes the NULL that a call needs.
    return "called" if load.opname == "LOAD_GLOBAL" and (load.arg or 0) & 1 else "value"


def _strings_in(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, tuple | frozenset):
        for item in constant:
            yield from _strings_in(item)
