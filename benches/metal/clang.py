"""Kernels through clang: against the built-in front end, their first launch, and beside NumPy."""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from unittest import mock

import numpy as np
from harness import Benchmark, Contender, seconds
from metal import ggml
from metal.cases import TWIN, Case, cases
from results import OURS, WORK

BUILTIN = "built-in front end"
RUNS_PER_ROUND = 3
CACHED_PROCESSES = 3

MAX_TIME_OVER_BUILTIN = 1.2
MAX_FIRST_LAUNCH_MS = {"empty cache": 2000, "warm cache": 100}
COUNTED = ("with Library", "kernel only")

BESIDE_NUMPY = {
    "softmax 256 x 2048": lambda: ggml.softmax(256),
    "rms_norm 256 x 2048": lambda: ggml.rms_norm(256),
    "q4_0 matvec 2048 x 2048": lambda: ggml.matvec(2048),
}


def best_of_a_few(run: Callable[[], object]) -> Contender:
    return lambda: 1e3 * min(seconds(run) for _ in range(RUNS_PER_ROUND))


def print_target(what: str, found: float, limit: float) -> None:
    verdict = "met" if found <= limit else "MISSED"
    print(f"\n{what}: {found:,.2f}; the target of at most {limit:,} is {verdict}")


def through(front_end: str, case: Case, arrays: dict[str, np.ndarray]) -> Contender:
    with mock.patch.dict(os.environ, BEDPLATE_METAL_FRONT_END=front_end):
        launches = case.launches(arrays)

    def run() -> None:
        for launch in launches:
            launch()

    arrays["out"][...] = 0
    run()
    case.checker()(arrays["out"])
    return best_of_a_few(run)


def against_builtin(bench: Benchmark) -> None:
    ratios = []
    for case in cases():
        if TWIN not in case.name and bench.only in (name := f"clang {case.name}"):
            # Shared, since where a large array lies in memory changes the time too.
            arrays = case.arrays()
            sides = {
                OURS: through("clang", case, arrays),
                BUILTIN: through("builtin", case, arrays),
            }
            row = bench.measure(name, "ms", sides, lower_is_better=True)
            ratios.append(1 / row.speed_up(BUILTIN))
    if ratios:
        print_target(
            "clang's time over the built-in's, at worst", max(ratios), MAX_TIME_OVER_BUILTIN
        )


def first_launch_ms(name: str, cache: str) -> tuple[float, float]:
    """In a new process: with the making of the library, and without."""
    command, environment = [sys.executable, ggml.__file__, name], {"BEDPLATE_CACHE_DIR": cache}
    library, launch = json.loads(subprocess.check_output(command, env=os.environ | environment))
    return 1e3 * (library + launch), 1e3 * launch


def first_launches(bench: Benchmark) -> None:
    medians: dict[tuple[str, str], list[float]] = {}
    for name in ggml.SMALL:
        if bench.only not in (case := f"clang first launch {name}"):
            continue
        with tempfile.TemporaryDirectory(dir=WORK) as cache:
            first, *later = (first_launch_ms(name, cache) for _ in range(1 + CACHED_PROCESSES))
        samples = {}
        for state, processes in zip(MAX_FIRST_LAUNCH_MS, ([first], later), strict=True):
            for counted, times in zip(COUNTED, zip(*processes, strict=True), strict=True):
                samples[f"{OURS}, {state}, {counted}"] = list(times)
                medians.setdefault((state, counted), []).append(statistics.median(times))
        bench.record(case, "ms", samples, lower_is_better=True)
    for (state, counted), each in medians.items():
        what = f"median ms to a first launch, {state}, {counted}"
        print_target(what, statistics.median(each), MAX_FIRST_LAUNCH_MS[state])


def beside_numpy(bench: Benchmark) -> None:
    for name, make in BESIDE_NUMPY.items():
        if bench.only in (case := f"clang ggml {name}"):
            launch = make()
            runs = {OURS: launch.bound("native"), "NumPy": launch.with_numpy}
            runs[OURS]()
            launch.check()
            if "q4_0" in name:
                weights, vector = launch.arguments[1:3]
                product = functools.partial(np.matmul, ggml.dequantised(weights), vector)
                runs["NumPy, weights kept as float32"] = product
            sides = {side: best_of_a_few(run) for side, run in runs.items()}
            bench.measure(case, "ms", sides, lower_is_better=True)


def run(bench: Benchmark) -> None:
    """Measures the cases whose name contains ``bench.only``. Another build may lack clang."""
    if bench.has_peers:
        against_builtin(bench)
        first_launches(bench)
        beside_numpy(bench)
