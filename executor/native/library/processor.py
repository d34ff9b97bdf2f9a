"""Which processor a library is compiled for, and its test of the one that it finds."""

from contextlib import AbstractContextManager

from dy2stat.executor.native.llvm import TARGETS, Function, Numeric, Target, use_target, vector
from dy2stat.executor.native.llvm.target import host_target

# Other names, as C compilers have them, for each of `TARGETS`.
_ALIASES = {
    "sse2": "x86-64 x86-64-v2 nehalem sandybridge ivybridge",
    "avx2": "x86-64-v3 haswell broadwell skylake alderlake znver1 znver2 znver3",
    "avx512": "x86-64-v4 skylake-avx512 cascadelake icelake-server sapphirerapids znver4 znver5",
}

# The bits that announce a feature: in ecx of cpuid's leaf 1, in ebx of its leaf 7, and in XCR0,
# which says what registers the system saves.
_FEATURE_BITS = {
    "fma": (1 << 12, 0, 0x06),
    "avx2": (1 << 28, 1 << 5, 0x06),
    "avx512f": (0, 1 << 16, 0xE6),
    "avx512dq": (0, 1 << 17, 0xE6),
    "avx512bw": (0, 1 << 30, 0xE6),
    "avx512vl": (0, 1 << 31, 0xE6),
}
_HAS_XGETBV = 1 << 27


def compiling_for(cpu: str) -> AbstractContextManager[Target]:
    host = host_target()
    if cpu == "native":
        return use_target(host.name, tuning=host.cpu)
    if cpu == "generic":
        return use_target("sse2" if host.is_x86 else "aarch64")
    name = next((name for name, aliases in _ALIASES.items() if cpu in aliases.split()), cpu)
    if name not in TARGETS:
        choices = ", ".join(["native", "generic", *TARGETS, *" ".join(_ALIASES.values()).split()])
        raise ValueError(f"unknown processor {cpu!r}: choose from {choices}")
    if TARGETS[name].is_x86 and not host.is_x86:  # LLVM has loaded no assembler for the test
        raise ValueError(f"a library for {cpu} can only be compiled on an x86-64 machine")
    return use_target(name, tuning="" if name == cpu else cpu)


def has_instructions(f: Function) -> Numeric:
    """Whether the processor that runs `f`, which is portable, can run the rest of its module."""
    no = f.const(False, "bool")
    if not f.target.features:
        return ~no
    basic = _cpuid(f, 1)[2]
    with f.when((_cpuid(f, 0)[0] >= 7) & ((basic & _HAS_XGETBV) != 0), default=[no]) as asked:
        found = basic, _cpuid(f, 7)[1], _instruction(f, "xgetbv", ["ax", "dx"], cx=0)[0]
        has_all = ~no
        for feature in sorted(f.target.features):
            for word, bits in zip(found, _FEATURE_BITS[feature]):
                has_all &= (word & bits) == bits
        asked.give(has_all)
    result: Numeric = asked.results[0]
    return result


def _cpuid(f: Function, leaf: int) -> list[Numeric]:
    return _instruction(f, "cpuid", ["ax", "bx", "cx", "dx"], ax=leaf, cx=0)


def _instruction(f: Function, name: str, outputs: list[str], **inputs: int) -> list[Numeric]:
    results = "{" + ", ".join(["i32"] * len(outputs)) + "}"
    registers = ",".join([*(f"={{{x}}}" for x in outputs), *(f"{{{x}}}" for x in inputs)])
    arguments = ", ".join(f"i32 {number}" for number in inputs.values())
    both = f.assign(f'call {results} asm sideeffect "{name}", "{registers}"({arguments})')
    parts = (f.assign(f"extractvalue {results} {both}, {i}") for i in range(len(outputs)))
    return [Numeric(f, part, vector("int32")) for part in parts]
