"""The pool beyond Numba: C++ against oneTBB, and shared OpenBLAS against its own threads."""

import ctypes
import functools
import math
import os
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

from harness import SETTLE_SECONDS, Benchmark, build_cpp, seconds
from results import OURS, WORK

import bedplate

FOLDER = Path(__file__).parent / "pool"

# The name in cpp_cases.cpp, the size, and the grain, cutoff or inner size.
CPP_CASES = {
    "parallel_for over 1e3": ("for", 1000, 1),
    "parallel_for over 1e5, grain 1000": ("for", 100_000, 1000),
    "parallel_for over 1e6": ("for", 1_000_000, 1),
    "triangular parallel_for of 1000": ("triangle", 1000, 0),
    "parallel_reduce over 1e3": ("reduce", 1000, 0),
    "parallel_reduce over 1e4": ("reduce", 10_000, 0),
    "parallel_reduce over 1e6": ("reduce", 1_000_000, 0),
    "16 nested reductions over 1e4": ("nested", 16, 10_000),
    "parallel_invoke, quicksort of 1e5": ("sort", 100_000, 0),
    "parallel_invoke, Fibonacci 28 down to 12": ("invoke", 28, 12),
    "parallel_invoke, Fibonacci 20 with no cutoff": ("invoke", 20, 2),
    "task_group, Fibonacci 28 down to 12": ("group", 28, 12),
    "task_group, Fibonacci 20 with no cutoff": ("group", 20, 2),
    "task_group, 1000 sums of 1000": ("flat", 1000, 1000),
    "task_group, 1e4 empty tasks": ("flat", 10_000, 1),
}
CPP_SECONDS = 0.012

BLAS_CASES = {
    "400 x 400 dot, then a prange": "alternate 400",
    "400 x 400 dot": "dot 400",
    "128 x 128 dot": "dot 128",
    "1000 x 1000 matrix times vector": "gemv 1000",
    "500 x 500 solve": "solve 500",
    "300 x 300 eigvalsh": "eigh 300",
}
# OpenBLAS's threads spin for up to 2^28 cycles after a call.
OPENBLAS_SETTLE_SECONDS = 0.13


def run_cpp_cases(bench: Benchmark) -> None:
    cases = {f"C++: {title}": case for title, case in CPP_CASES.items()}
    cases = {title: case for title, case in cases.items() if bench.only in title}
    if not cases:
        return
    prefix = Path(sys.prefix)
    flags = [f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltbb"]
    repeat = build_cpp(FOLDER / "cpp_cases.cpp", flags).repeat
    repeat.argtypes = [ctypes.c_bool, ctypes.c_char_p, *[ctypes.c_size_t] * 3]
    repeat.restype = ctypes.c_double

    def measure(on_tbb: bool, case: tuple[bytes, int, int], calls: int, expected: float) -> float:
        time.sleep(SETTLE_SECONDS)
        repeat(on_tbb, *case, 1 + calls // 8)
        start = time.perf_counter()
        checksum = repeat(on_tbb, *case, calls)
        elapsed = time.perf_counter() - start
        assert math.isclose(checksum, expected * calls), case
        return elapsed / calls * 1e6

    for title, (name, *sizes) in cases.items():
        case = (name.encode(), *sizes)
        expected = repeat(True, *case, 1)
        calls = math.ceil(3 * CPP_SECONDS / seconds(functools.partial(repeat, True, *case, 3)))
        contenders = {
            name: functools.partial(measure, name != OURS, case, calls, expected)
            for name in (OURS, "oneTBB")
        }
        bench.measure(title, "microseconds per call", contenders, lower_is_better=True)


class Process:
    """Runs blas_cases.py, with Numba on the pool."""

    def __init__(self, mode: str, settle_seconds: float = SETTLE_SECONDS, **settings: str) -> None:
        self._settle_seconds = settle_seconds
        settings |= {"BEDPLATE_BLAS": "0", "NUMBA_CACHE_DIR": str(WORK / "numba" / OURS)}
        self._process = subprocess.Popen(
            [sys.executable, FOLDER / "blas_cases.py", mode],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def measure(self, request: str, checksums: list[float]) -> float:
        assert self._process.stdout is not None
        print(request, file=self._process.stdin, flush=True)
        figure, checksum = map(float, self._process.stdout.readline().split())
        checksums.append(checksum)
        assert math.isclose(checksum, checksums[0], rel_tol=1e-6), request
        time.sleep(self._settle_seconds)
        return figure

    def close(self) -> None:
        self._process.communicate()


def run_python_cases(
    bench: Benchmark, cases: dict[str, str], processes: dict[str, Process]
) -> None:
    for process in processes.values():
        process.measure("fill 8", [])
    for title, request in cases.items():
        checksums: list[float] = []
        contenders = {
            name: functools.partial(process.measure, request, checksums)
            for name, process in processes.items()
        }
        rounds = min(bench.rounds, 7)
        bench.measure(title, "microseconds per call", contenders, rounds, lower_is_better=True)
    for process in processes.values():
        process.close()


def main() -> None:
    bench = Benchmark("pool", __doc__, rounds=15)
    if not hasattr(bedplate, "share_blas"):
        bench.finish("this build has none of the cases")
        return
    run_cpp_cases(bench)
    cases = {f"BLAS: {title}": request for title, request in BLAS_CASES.items()}
    if cases := {title: request for title, request in cases.items() if bench.only in title}:
        processes = {
            OURS: Process("shared"),
            "own threads": Process("own", OPENBLAS_SETTLE_SECONDS),
            "own threads, no spinning": Process("own", OPENBLAS_THREAD_TIMEOUT="4"),
        }
        run_python_cases(bench, cases, processes)
    if bench.only in (title := "profile: tiny prange"):
        processes = {OURS: Process("own"), f"{OURS}, recording": Process("profiled")}
        run_python_cases(bench, {title: "fill 8"}, processes)
    bench.finish(f"oneTBB {version('tbb')}, NumPy {version('numpy')}")


if __name__ == "__main__":
    main()
