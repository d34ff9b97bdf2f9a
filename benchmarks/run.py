"""Time the workloads on several engines, side by side, and check that their results agree.

Every engine gets a process of its own and all cores; rounds alternate between the engines, so a
drift in the machine's speed touches all alike. The first engine named is the one being judged.
"""

import argparse
import importlib
import itertools
import json
import multiprocessing
import os
import resource
import statistics
import time

import numpy as np
from engines import ENGINES

SUITES = ("workloads", "field")  # each is a module here
DEFAULT_ENGINES = "dy2stat,dy2stat-backward,jax,jax-forward,torch-eager,torch-compile"
ROUND_SECONDS = 0.25
# glibc's defaults hand large arrays back to the kernel after every step, which halves the speed
# of some peers. Every engine runs with these settings instead.
ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(2**32),
    "MALLOC_TRIM_THRESHOLD_": str(2**33),
    "MALLOC_TOP_PAD_": str(2**28),
}


def load(suite, **settings):
    return importlib.import_module(suite).suite(**settings)


def serve(pipe, engine, name, settings):
    module, build = ENGINES[engine]
    try:
        importlib.import_module(module)
        workload = load(**settings)[name]
        start = time.perf_counter()
        call = build(workload)
        first = [np.array(a) for a in call(0)]
        pipe.send((time.perf_counter() - start, first + call(1)))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {' '.join(str(error).split())[-110:]}")
        return
    turn = itertools.count(2)
    while pipe.recv():
        times, deadline = [], time.perf_counter() + ROUND_SECONDS
        while len(times) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            call(next(turn))
            times.append(time.perf_counter() - start)
        pipe.send((statistics.median(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))


def disagreement(results, reference):
    if [np.shape(a) for a in results] != [np.shape(a) for a in reference]:
        return float("inf")
    floor = 1e-4 * max(np.abs(b).max() for b in reference)
    gaps = [np.abs(a - b).max() / max(np.abs(b).max(), floor) for a, b in zip(results, reference)]
    return float(np.max(gaps))


def measure(name, engines, settings, rounds, patience):
    context = multiprocessing.get_context("spawn")
    rows, pipes, results, processes = {}, {}, {}, []
    for engine in engines:
        pipe, child = context.Pipe()
        processes.append(context.Process(target=serve, args=(child, engine, name, settings)))
        processes[-1].start()
        child.close()
        try:
            answer = pipe.recv() if pipe.poll(patience) else f"no answer in {patience} s"
        except EOFError:
            answer = "its process died"
        if isinstance(answer, str):
            rows[engine] = {"error": answer}
            processes[-1].kill()
        else:
            rows[engine], results[engine], pipes[engine] = {"first_s": answer[0]}, answer[1], pipe
    samples = {engine: [] for engine in pipes}
    for _ in range(rounds):
        for engine, pipe in pipes.items():
            pipe.send(True)
            seconds, peak_kb = pipe.recv()
            samples[engine].append(seconds)
            rows[engine].update(step_s=statistics.median(samples[engine]), peak_mb=peak_kb / 1024)
            time.sleep(0.05)  # let spinning worker threads go to sleep
    for pipe in pipes.values():
        pipe.send(False)
    for process in processes:
        process.join()
    reference = next((e for e in ("torch-eager", "jax") if e in results), None)
    for engine in results if reference else ():
        gap = disagreement(results[engine], results[reference])
        if not gap < 5e-3:
            rows[engine] = {"error": f"differs from {reference} by {gap:.1e}"}
    return rows


def speedup(rows, judged):
    """The fastest other library's step time over the judged engine's; 0 where it failed."""
    library = ENGINES[judged][0]
    peers = [r["step_s"] for e, r in rows.items() if ENGINES[e][0] != library and "step_s" in r]
    return min(peers) / rows[judged]["step_s"] if peers and "step_s" in rows[judged] else 0.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--suite", default=SUITES[0], choices=SUITES)
    parser.add_argument("--engines", default=DEFAULT_ENGINES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--patience", type=int, default=300, help="seconds for a first call")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--activation", default="tanh", choices=["tanh", "sin", "silu", "gelu"])
    parser.add_argument("--dtype", choices=["float32", "float64"], help="in place of their own")
    parser.add_argument("--json", help="also write the figures to this file")
    args = parser.parse_args()
    os.environ.update(ALLOCATOR)
    engines = args.engines.split(",")
    settings = {key: vars(args)[key] for key in ("suite", "seed", "scale", "activation", "dtype")}
    suite = load(**settings)
    if unknown := [name for name in args.workloads if name not in suite]:
        parser.error(f"the suite {args.suite} has no {unknown[0]}; it has {', '.join(suite)}")

    report = {}
    for name in args.workloads or suite:
        able = [engine for engine in engines if engine not in suite[name].skip]
        rows = measure(name, able, settings, args.rounds, args.patience)
        report[name] = {"engines": rows, "speedup": speedup(rows, engines[0])}
        ratio = report[name]["speedup"]
        verdict = f"runs at {ratio:.2f}x the fastest peer" if ratio else "could not be compared"
        print(f"{name}: {engines[0]} {verdict}")
        for engine, row in rows.items():
            figures = row.get("error") or (
                f"step {row['step_s'] * 1e3:9.3f} ms   first call {row['first_s']:6.2f} s"
                f"   peak {row['peak_mb']:5.0f} MB"
            )
            print(f"  {engine:16} {figures}", flush=True)
    if args.json:
        with open(args.json, "w") as file:
            json.dump(report, file, indent=1)
    ratios = [row["speedup"] for row in report.values() if row["speedup"]]
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"geometric mean of {len(ratios)} out of {len(report)}: {mean:.2f}x the fastest peer")


if __name__ == "__main__":
    main()
