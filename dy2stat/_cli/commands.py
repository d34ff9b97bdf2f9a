"""The commands `inspect`, `run`, `export` and `compile`."""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

import dy2stat
from dy2stat._cli.arrays import read_inputs, write_outputs
from dy2stat._ops.sampling import generator_key
from dy2stat.executor.run import BACKENDS, Executable, run_program
from dy2stat.program.dot import format_dot
from dy2stat.program.file import SUFFIX, Model, read_model
from dy2stat.program.file.fields import printable
from dy2stat.program.location import ConversionError
from dy2stat.program.types import type_of


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status. A mistake is one line on standard error."""
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            arguments.command(read_model(arguments.model), arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; the exit must not try to flush again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # a program can raise any builtin exception
        _complain(f"error: {_one_line(error)}")
        return 1
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"dy2stat: error: {message} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="dy2stat", description="Work with a model that jit.save wrote.")
    parser.add_argument("--version", action="version", version=f"dy2stat {dy2stat.__version__}")
    commands = parser.add_subparsers(required=True, metavar="{inspect,run,export,compile}")
    inspect = commands.add_parser("inspect", help="show its signature, parameters and program")
    run = commands.add_parser("run", help="call it on .npy or .npz files")
    export = commands.add_parser("export", help="write it as ONNX")
    library = commands.add_parser("compile", help="write it as a C library")
    for each, command in ((inspect, _inspect), (run, _run), (export, _export), (library, _compile)):
        each.add_argument("model", help=f"the file, with or without {SUFFIX}")
        each.set_defaults(command=command)

    inspect.add_argument("--dot", action="store_true", help="print a Graphviz picture instead")
    inspect.add_argument("--train", action="store_true", help="show the program of train mode")
    run.add_argument(
        "inputs",
        nargs="*",
        help="a .npy file for each input, in order or as NAME=FILE, or a .npz file of them",
    )
    run.add_argument("-o", "--output", help="a .npy or .npz file (default: print the outputs)")
    run.add_argument("--backend", choices=BACKENDS)
    export.add_argument("-o", "--output", help="the .onnx file (default: beside the model)")
    library.add_argument(
        "-o", "--output", help="FOLDER/NAME, for NAME.h and NAME.o (default: beside the model)"
    )
    library.add_argument(
        "--cpu",
        default="native",
        help="native (the default), generic, avx512, avx2, sse2 or aarch64",
    )
    library.add_argument(
        "--threads", type=int, help="the most that a context may use (default: this machine's)"
    )
    library.add_argument(
        "--sizes", type=_sizes, metavar="NAME=N,...", help="typical free sizes, to tune for"
    )
    return parser


def _sizes(text: str) -> dict[str, int]:
    pairs = [item.rpartition("=")[::2] for item in text.split(",")]
    if not all(name and size.strip().isdecimal() for name, size in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not like atoms=500,pairs=20000")
    return {name.strip(): int(size) for name, size in pairs}


def _inspect(model: Model, arguments: argparse.Namespace) -> None:
    program = (model.train if arguments.train else model.eval).program
    print(format_dot(program) if arguments.dot else "\n".join([*_summary(model), "", str(program)]))


def _summary(model: Model) -> Iterator[str]:
    method = model.eval
    modes = "one program" if model.train is method else "programs for eval and for train mode"
    yield f"{method.program.name}: format version {model.version}, {modes}"
    yield from _section("inputs", list(zip(method.input_names, map(type_of, method.arguments))))
    results = method.flattened().outputs
    yield from _section("outputs", list(zip(method.named_outputs, map(type_of, results))))
    for role, title in (
        ("parameter", "parameters"),
        ("buffer", "buffers"),
        ("captured", "captured"),
    ):
        if variables := [variable for variable in model.variables if variable.role == role]:
            count = sum(variable.array.size for variable in variables)
            rows = [(variable.name, type_of(variable.array)) for variable in variables]
            yield from _section(f"{title} ({count:,} elements)", rows)


def _section(title: str, rows: Sequence[tuple[str, object]]) -> Iterator[str]:
    width = max((len(name) for name, _ in rows), default=0)
    yield f"{title}:"
    yield from (f"  {name:{width}}  {type}" for name, type in rows)


def _run(model: Model, arguments: argparse.Namespace) -> None:
    method = model.eval
    types = {name: value.type for name, value in zip(method.input_names, method.arguments)}
    arrays = read_inputs(arguments.inputs, types)
    variables = [model.variables[position] for position in method.reads]
    arrays += [generator_key._data if each.role == "random" else each.array for each in variables]
    results = run_program(Executable(method.flattened(), arguments.backend), arrays)
    outputs = dict(zip(method.named_outputs, results))
    if arguments.output is not None:
        write_outputs(arguments.output, outputs)
        return
    for name, array in outputs.items():
        print(f"{name}: {type_of(array)}\n{np.array2string(array, separator=', ')}")


def _export(model: Model, arguments: argparse.Namespace) -> None:
    from dy2stat.program.onnx import write_onnx  # an optional dependency

    print(write_onnx(model, arguments.output or arguments.model.removesuffix(SUFFIX)))


def _compile(model: Model, arguments: argparse.Namespace) -> None:
    from dy2stat.executor.native.library import write_library  # slow to import

    path = arguments.output or arguments.model.removesuffix(SUFFIX)
    print(*write_library(model, path, arguments.cpu, arguments.threads, arguments.sizes), sep="\n")


def _one_line(error: Exception) -> str:
    text = error.reason if isinstance(error, ConversionError) else str(error)
    if not text or not isinstance(error, ValueError | OSError | ImportError | ConversionError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    location = getattr(error, "location", None)
    where = f" ({location.file}, line {location.line})" if location else ""
    return " ".join(text.split()) + where


def _complain(message: str) -> None:
    print(f"dy2stat: {printable(message)}", file=sys.stderr)
