"""A thousand readers on one folder against one, at the same total rate of tokens."""

import asyncio
import functools
import os
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable

import numpy as np
from harness import Benchmark
from numpy.typing import NDArray
from results import OURS, WORK

import bedplate
from bedplate.save import StepReader

CROWDS = {OURS: 1000, "one reader": 1}
TOKENS = 2000
"""Timed in each round. Before them, each reader gets one that is not."""
PAUSE_SECONDS = 0.0005
SETTLE_SECONDS = 0.1

Receive = Callable[[int, NDArray[np.int64]], None]
Follow = Callable[[list[StepReader], Receive], None]


def in_threads(readers: list[StepReader], receive: Receive) -> None:
    def follow(number: int) -> None:
        for tokens in readers[number]:
            receive(number, tokens)

    threads = [threading.Thread(target=follow, args=[n]) for n in range(len(readers))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def in_tasks(readers: list[StepReader], receive: Receive) -> None:
    async def follow(number: int) -> None:
        async for tokens in readers[number]:
            receive(number, tokens)

    async def follow_all() -> None:
        await asyncio.gather(*map(follow, range(len(readers))))

    asyncio.run(follow_all())


def produce(prefix: str, count: int, wait_for_readers: Callable[[], object]) -> None:
    """Each token holds its reader, its step and the time at which its save began."""

    def save(number: int, step: int) -> None:
        tokens = np.array([number, step, time.monotonic_ns()])
        bedplate.save_with_output(tokens, number, step, prefix, 0, copy=False)

    last_step, chance = TOKENS // count, random.Random(0)
    for number in range(count):
        save(number, 0)
    wait_for_readers()
    for step in range(1, last_step + 1):
        for number in chance.sample(range(count), count):
            time.sleep(PAUSE_SECONDS)
            save(number, step)
    wait_for_readers()
    for number in range(count):
        bedplate.save.finish(prefix, 0, last_step, number)


def run_round(follow: Follow, count: int) -> tuple[float, float]:
    """The reading process's CPU time for each token, and the median delay, in microseconds."""
    delays: list[int] = []
    cpu_times: list[float] = []
    next_steps, received = [0] * count, iter(range(1, count + TOKENS + 1))
    (orders, order) = os.pipe()

    def receive(number: int, tokens: NDArray[np.int64]) -> None:
        now, (reader, step, saved_at) = time.monotonic_ns(), tokens.tolist()
        assert (reader, step) == (number, next_steps[number])
        next_steps[number] += 1
        if step > 0:
            delays.append(now - saved_at)
        if (total := next(received)) == count:
            threading.Timer(SETTLE_SECONDS, note_cpu_and_go_on).start()
        elif total == count + TOKENS:
            note_cpu_and_go_on()

    def note_cpu_and_go_on() -> None:
        cpu_times.append(time.process_time())
        os.write(order, b".")

    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        prefix = f"{folder}/ids"
        if (producer := os.fork()) == 0:
            try:
                os.close(order)
                produce(prefix, count, lambda: os.read(orders, 1))
            finally:
                os._exit(0)
        readers = [
            StepReader(prefix, batch_idx=number, start=0, timeout=60, remove=True)
            for number in range(count)
        ]
        follow(readers, receive)
        os.waitpid(producer, 0)
        assert len(delays) == TOKENS and os.listdir(folder) == []
    os.close(orders)
    os.close(order)
    return (cpu_times[1] - cpu_times[0]) / TOKENS * 1e6, statistics.median(delays) / 1e3


def bench_crowd(bench: Benchmark, case: str, follow: Follow) -> None:
    delays: dict[str, list[float]] = {name: [] for name in CROWDS}

    def cpu_per_token(name: str) -> float:
        cpu, delay = run_round(follow, CROWDS[name])
        delays[name].append(delay)
        return cpu

    contenders = {name: functools.partial(cpu_per_token, name) for name in CROWDS}
    rounds = max(1, bench.rounds // 6)
    bench.measure(f"{case}: CPU", "us a token", contenders, rounds, lower_is_better=True)
    bench.record(f"{case}: delay", "us", delays, lower_is_better=True)


def bench_crowds(bench: Benchmark) -> None:
    for way, follow in {"asyncio": in_tasks, "threads": in_threads}.items():
        # The other build of a comparison may be a release without `finish`.
        if bench.has_peers and bench.only in (case := f"1,000 readers, {way}"):
            bench_crowd(bench, case, follow)
