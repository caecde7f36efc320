"""The native Metal device against PoCL; launches, builds, a whole model; the checking devices."""

import functools
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from ctypes import c_char_p, c_double, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from harness import Benchmark, Contender, build_cpp, seconds
from metal import checking, clang, model
from metal.cases import Case, aligned_zeros, cases
from metal.pocl import Pocl, Program
from results import OURS, WORK

import bedplate.metal

# Metal compiles with fast math, so PoCL may too. Each case takes whichever is faster there.
POCL_OPTIONS = {"PoCL": "", "PoCL, fast math": "-cl-fast-relaxed-math"}
RUNS_PER_ROUND = 3

LAUNCH_REPEATS = 100_000
TINY_KERNEL = """
struct tiny_args_t { int step[2]; };
kernel void tiny(device int* in [[buffer(0)]], device int* out [[buffer(1)]],
                 constant tiny_args_t& arg [[buffer(2)]], uint at [[thread_position_in_grid]]) {
  out[at] = (in[at] & 255) + arg.step[0];
}
"""


def milliseconds(run: Callable[[], object]) -> float:
    """The best of a few runs in a row; the first also wakes the threads and warms the caches."""
    return 1e3 * min(seconds(run) for _ in range(RUNS_PER_ROUND))


def run_all(launches: list[Callable[[], None]]) -> None:
    for launch in launches:
        launch()


def ours(case: Case, check: Callable[..., None]) -> Contender:
    arrays = case.arrays()
    run = functools.partial(run_all, case.launches(arrays))
    run()
    check(arrays["out"])
    return functools.partial(milliseconds, run)


def against_pocl(bench: Benchmark, pocl: Pocl | None, chosen: list[Case]) -> None:
    speed_ups = []
    for case in chosen:
        if pocl and (case.opencl_source is None or (case.is_half and not pocl.has_half)):
            reason = "PoCL has no half type" if case.opencl_source else "TVM makes no OpenCL of it"
            print(f"\n{case.name}: not compared, because {reason}")
            continue
        check = case.checker()
        contenders = {OURS: ours(case, check)}
        programs = []
        for name, options in POCL_OPTIONS.items() if pocl else ():
            program = Program(pocl, case.opencl_source, case.opencl_plan, case.arrays(), options)
            program.run()
            check(program.output())
            contenders[name] = functools.partial(milliseconds, program.run)
            programs.append(program)
        row = bench.measure(case.name, "ms", contenders, lower_is_better=True)
        for program in programs:
            program.free()
        if row.peers:
            speed_ups.append(min(map(row.speed_up, row.peers)))
    if len(speed_ups) > 1:
        print(f"\ngeometric mean over the faster PoCL: {statistics.geometric_mean(speed_ups):.2f}")


def against_twins(bench: Benchmark, chosen: list[Case]) -> None:
    for case in (each for each in chosen if each.is_half):
        pair = {OURS: case, "float32 twin": case.twin()}
        contenders = {name: ours(each, each.checker()) for name, each in pair.items()}
        bench.measure(f"{case.name} against its twin", "ms", contenders, lower_is_better=True)


def tiny_launches(bench: Benchmark) -> None:
    loops = build_cpp(Path(__file__).parent / "metal" / "launch_loops.cpp")
    loops.time_launch.argtypes = [c_char_p, c_size_t, c_void_p, c_void_p, *[c_size_t] * 3]
    loops.time_empty_parallel_for.argtypes = [c_size_t, c_size_t]
    loops.time_plain_kernel.argtypes = [c_void_p, c_void_p, c_size_t, c_size_t]
    for function in (loops.time_launch, loops.time_empty_parallel_for, loops.time_plain_kernel):
        function.restype = c_double
    entry = bedplate.metal.Function(["handle", "handle", "int32"], ["blockIdx.x", "threadIdx.x"])
    blob = bedplate.metal.Module.from_source(TINY_KERNEL, {"tiny": entry}).to_bytes()
    count = 256
    values, out = aligned_zeros([count], "int32"), aligned_zeros([count], "int32")
    values[:] = np.arange(count) * 7
    pointers = (values.ctypes.data, out.ctypes.data)

    def launch(groups: int) -> float:
        out[:] = 0
        time = loops.time_launch(
            blob, len(blob), *pointers, groups, count // groups, LAUNCH_REPEATS
        )
        if time < 0 or not np.array_equal(out, (values & 255) + 1):
            raise AssertionError("the tiny kernel failed")
        return float(time)

    contenders = {
        f"{OURS}, 1 group of 256": lambda: launch(1),
        f"{OURS}, 8 groups of 32": lambda: launch(8),
        f"{OURS}, empty parallel_for": lambda: loops.time_empty_parallel_for(count, LAUNCH_REPEATS),
        "plain C++ loop": lambda: loops.time_plain_kernel(*pointers, count, LAUNCH_REPEATS),
    }
    bench.measure("tiny launch from C", "ns", contenders, lower_is_better=True)


def first_launch_seconds(cache: str, chosen: list[Case]) -> dict[str, float]:
    """In a new process: what each case's slowest kernel takes to load, build and run once."""
    os.environ["BEDPLATE_CACHE_DIR"] = cache
    bedplate.metal.find_device("native")
    times = {}
    for case in chosen:
        arrays, launches = case.arrays(), []
        loading = seconds(lambda: launches.extend(case.launches(arrays)))  # noqa: B023
        times[case.name] = loading + max(map(seconds, launches))
        case.checker()(arrays["out"])
    return times


def builds(bench: Benchmark, chosen: list[Case]) -> None:
    with tempfile.TemporaryDirectory(dir=WORK) as cache:

        def in_new_process() -> tuple[dict[str, float], set[tuple[Path, int]]]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                times = executor.submit(first_launch_seconds, cache, chosen).result()
            # Loading an entry renews its time, while building one replaces its inode.
            return times, {(path, path.stat().st_ino) for path in Path(cache).rglob("*")}

        (cold, built), (warm, afterwards) = in_new_process(), in_new_process()
    if afterwards != built:
        raise AssertionError("the second process built something")
    for name in cold:
        samples = {
            f"{OURS}, empty cache": [1e3 * cold[name]],
            f"{OURS}, second process": [1e3 * warm[name]],
        }
        bench.record(f"build {name}", "ms", samples, lower_is_better=True)


def main() -> None:
    bench = Benchmark("metal", __doc__, rounds=7)
    os.environ.setdefault("BEDPLATE_CACHE_DIR", str(WORK / "cache"))
    pocl = Pocl() if bench.has_peers else None

    def chosen(section: str) -> list[Case]:
        return [case for case in cases() if bench.only in f"{section} {case.name}"]

    against_pocl(bench, pocl, chosen("pocl"))
    if bench.has_peers:
        against_twins(bench, chosen("twin"))
    if bench.only in "tiny launch":
        tiny_launches(bench)
    if to_build := chosen("build"):
        builds(bench, to_build)
    model.run(bench)
    clang.run(bench)
    checking.run(bench)
    device = bedplate.metal.find_device("native").description
    bench.finish(f"{device}; {pocl.version if pocl else 'no peers'}")


if __name__ == "__main__":
    main()
