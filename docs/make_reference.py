"""Writes docs/api.md from the docstrings of every public name."""

import inspect
from pathlib import Path
from types import ModuleType

import dy2stat
import dy2stat.ase
import dy2stat.compat

PAGE = Path(__file__).with_name("api.md")
HEADING = """# API reference

Made from the docstrings by `python docs/make_reference.py`. These names are the public surface;
anything else, `dy2stat.program` and `dy2stat.executor` included, may change. Tensor functions also
take the keywords `name` (ignored), `out`, `device` and `requires_grad`.
"""


def modules(module):
    yield module
    for name in sorted(module.__all__):
        if isinstance(member := getattr(module, name), ModuleType):
            yield from modules(member)


def signature(function, skip=0):
    """Without annotations, which would double its length."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[skip:]
    except ValueError:
        return ""
    plain = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return str(inspect.Signature(plain))


def entry(title, member, indent=""):
    text = " ".join((inspect.getdoc(member) or "").split())
    return f"{indent}- `{title}`" + (f": {text}" if text else "")


def is_ours(member):
    return getattr(member, "__module__", "").startswith("dy2stat")


def members(owner, functions):
    """A class's own public members. Those that are functions too are only named."""
    twins = []
    for name in sorted(name for name in vars(owner) if not name.startswith("_")):
        member = getattr(owner, name)
        if isinstance(member, property):
            yield entry(name, member, "  ")
        elif inspect.isroutine(member) and member in functions:
            twins.append(f"`{name}`")
        elif inspect.isroutine(member) and member.__doc__:
            is_plain = inspect.isfunction(vars(owner)[name])
            yield entry(name + signature(member, skip=int(is_plain)), member, "  ")
    if twins:
        yield f"  - Also as methods: {', '.join(twins)}."


def reference():
    public = [*modules(dy2stat), dy2stat.ase, dy2stat.compat]
    values = [getattr(module, name) for module in public for name in module.__all__]
    functions = {value for value in values if inspect.isfunction(value)}
    lines, first_names = [HEADING], {}
    for module in public:
        lines += [f"## {module.__name__}", "", " ".join(module.__doc__.split()), ""]
        named = {name: getattr(module, name) for name in sorted(module.__all__)}
        named = {name: x for name, x in named.items() if not isinstance(x, ModuleType)}
        if constants := [f"`{name}`" for name, x in named.items() if not is_ours(x)]:
            lines.append(f"- Constants and types: {', '.join(constants)}.")
        for name, member in named.items():
            if not is_ours(member):
                continue
            first = first_names.setdefault(member, f"{module.__name__}.{name}")
            if first != f"{module.__name__}.{name}":
                lines.append(f"- `{name}`: the same as `{first}`.")
                continue
            lines.append(entry(name + signature(member), member))
            lines += members(member, functions) if inspect.isclass(member) else []
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
