"""save_with_output against the original's method, the reader against polling, and many readers."""

import ctypes
import functools
import itertools
import mmap
import os
import tempfile
import time
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_double, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from harness import Benchmark, build_cpp
from numpy.typing import NDArray
from results import OURS, WORK
from save.crowd import bench_crowds
from save.system_calls import print_profile

import bedplate

ORIGINAL = "the original's method"
BARE_CALLS = "bare system calls"
# Seconds between two looks for the file. The original's own reader spins.
POLLERS = {"polling every 1 ms": 1e-3, "polling every 0.1 ms": 1e-4, "spinning": 0.0}

# Bytes per save, and saves per round.
SIZES = {"32 B": (32, 50), "4 KiB": (4 << 10, 50), "1 MiB": (1 << 20, 10), "64 MiB": (64 << 20, 1)}
# Where a tensor starts in its page: where malloc puts a large one, and where Paddle does.
MALLOC_OFFSET, PADDLE_OFFSET = 16, 0
LARGE = 1 << 20
WAKE_STEPS = 20
PAUSE_SECONDS = (0.004, 0.006)

Timer = Callable[[int, int, bytes, int, int], float]
"""Takes ``x, count, prefix, first_step, steps``, and returns seconds."""

Follower = Callable[[str, NDArray[np.float64], NDArray[np.int64]], float]
"""Takes a prefix, fills in each step's time and value, and returns its share of a core."""


def load_loops() -> ctypes.CDLL:
    loops = build_cpp(Path(__file__).parent / "save" / "save_loops.cpp")
    saves = (c_void_p, c_size_t, c_char_p, c_int64, c_int64)
    steps = (c_char_p, c_int64, c_void_p, c_void_p)
    for function, arguments in [
        (loops.time_original, saves),
        (loops.time_bare_calls, saves),
        (loops.time_direct, (*saves, c_bool, c_bool)),
        (loops.time_asynchronous, (*saves, c_bool)),
        (loops.follow_with_reader, steps),
        (loops.follow_by_polling, (c_double, *steps)),
    ]:
        function.argtypes, function.restype = arguments, c_double
    loops.produce.argtypes, loops.produce.restype = steps, None
    return loops


def make_tokens(size: int, page_offset: int) -> NDArray[np.int64]:
    x = np.frombuffer(
        mmap.mmap(-1, page_offset + size, mmap.MAP_PRIVATE), np.int64, -1, page_offset
    )
    x[:] = np.random.default_rng(0).integers(0, 50257, x.size)
    return x


def compare_saves(
    bench: Benchmark, case: str, timers: dict[str, Timer], x: NDArray[np.int64], steps: int
) -> None:
    """Saves per second. All write new files to one folder, and every file is checked."""
    expected = b"11" + x.tobytes()
    first_steps = itertools.count(0, steps)

    def run_round(timer: Timer, prefix: str) -> float:
        first = next(first_steps)
        elapsed = timer(x.ctypes.data, x.size, os.fsencode(prefix), first, steps)
        for step in range(first, first + steps):
            path = Path(bedplate.save.output_path(-1, step, prefix, 0))
            assert path.read_bytes() == expected, path
            # Kept, large files would soon have both sides waiting for the disk.
            if x.nbytes >= LARGE:
                path.unlink()
        return steps / elapsed

    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        contenders = {
            name: functools.partial(run_round, timer, f"{folder}/ids")
            for name, timer in timers.items()
        }
        # A durable save takes up to thirty times as long.
        rounds = max(1, bench.rounds // 4) if case.startswith("durable") else bench.rounds
        bench.measure(case, "saves/s", contenders, rounds)


def bench_saves(bench: Benchmark, loops: ctypes.CDLL) -> None:
    def atomic(*saves: object) -> float:
        return loops.time_direct(*saves, False, False)

    ways: dict[str, Timer] = {
        "atomic": atomic,
        "atomic, page-aligned": atomic,
        "in place": lambda *saves: loops.time_direct(*saves, True, False),
        "asynchronous": lambda *saves: loops.time_asynchronous(*saves, False),
        "queued and flushed": lambda *saves: loops.time_asynchronous(*saves, True),
        "durable": lambda *saves: loops.time_direct(*saves, False, True),
    }
    for way, timer in ways.items():
        for label, (size, steps) in SIZES.items():
            if bench.only in (case := f"{way}, {label}"):
                x = make_tokens(size, PADDLE_OFFSET if "aligned" in way else MALLOC_OFFSET)
                timers = {OURS: timer, ORIGINAL: loops.time_original}
                if way == "in place" and size < LARGE:
                    timers[BARE_CALLS] = loops.time_bare_calls
                compare_saves(bench, case, timers, x, steps)


def follow_in_cpp(loop: Callable[[bytes, int, int, int], float]) -> Follower:
    return lambda prefix, read_at, values: loop(
        os.fsencode(prefix), len(values), read_at.ctypes.data, values.ctypes.data
    )


def follow_in_python(read_step: Callable[[str], NDArray[np.int64]]) -> Follower:
    def follow(prefix: str, read_at: NDArray[np.float64], values: NDArray[np.int64]) -> float:
        start, cpu_start = time.monotonic(), time.thread_time()
        for step in range(len(values)):
            tokens = read_step(f"{prefix}_rank_0_step_{step}")
            read_at[step] = time.monotonic()
            values[step] = tokens[0]
        return (time.thread_time() - cpu_start) / (time.monotonic() - start)

    return follow


def poll_in_python(pause: float, path: str) -> NDArray[np.int64]:
    while not os.path.exists(path):
        if pause:
            time.sleep(pause)
    with open(path, "rb") as file:
        return np.frombuffer(file.read(), np.int64, offset=2)


def bench_wake(
    bench: Benchmark, loops: ctypes.CDLL, case: str, followers: dict[str, Follower]
) -> None:
    """From the start of a save in another process until its elements are read."""
    random = np.random.default_rng(0)
    cpu_percent: dict[str, list[float]] = {name: [] for name in followers}
    started_at = np.frombuffer(mmap.mmap(-1, WAKE_STEPS * 8), np.float64)
    serials = itertools.count()

    def run_round(name: str, folder: str) -> float:
        prefix = f"{folder}/ids{next(serials)}"
        pauses = random.uniform(*PAUSE_SECONDS, WAKE_STEPS)
        read_at, values = np.zeros(WAKE_STEPS), np.zeros(WAKE_STEPS, np.int64)
        if (producer := os.fork()) == 0:
            loops.produce(
                os.fsencode(prefix), WAKE_STEPS, pauses.ctypes.data, started_at.ctypes.data
            )
            os._exit(0)
        cpu_percent[name].append(100 * followers[name](prefix, read_at, values))
        os.waitpid(producer, 0)
        assert values.tolist() == list(range(WAKE_STEPS))
        return float(np.median(read_at - started_at)) * 1e6

    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        contenders = {name: functools.partial(run_round, name, folder) for name in followers}
        bench.measure(case, "us", contenders, max(1, bench.rounds // 2), lower_is_better=True)
    measured = {name: figures for name, figures in cpu_percent.items() if figures}
    bench.record(f"{case}: CPU", "% of a core", measured, lower_is_better=True)


def main() -> None:
    bench = Benchmark("save", __doc__, rounds=31)
    loops = load_loops()
    languages = {
        "C++": (follow_in_cpp, loops.follow_with_reader, loops.follow_by_polling),
        "Python": (follow_in_python, bedplate.read_output, poll_in_python),
    }
    for language, (follow, read, poll) in languages.items():
        if bench.only in (case := f"reader wake, {language}"):
            peers = {
                name: follow(functools.partial(poll, pause)) for name, pause in POLLERS.items()
            }
            bench_wake(bench, loops, case, {OURS: follow(read), **peers})
    bench_crowds(bench)
    bench_saves(bench, loops)
    print_profile(bench)
    bench.finish(f"NumPy {np.__version__}")


if __name__ == "__main__":
    main()
