"""How a prange is shared, stopped and seeded. Like those of numba_scenarios, each needs a process.

Nothing here is timed. A body that waits for other iterations gives up after a minute, and says so.
"""

import ctypes
import errno
import os
import pickle
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba import njit, prange, vectorize
from numba.core.unsafe.refcount import get_refcount

import bedplate

if os.environ.get("NUMBA_THREADING_LAYER") != "workqueue":
    bedplate.numba.install()

parallel = njit(parallel=True, nogil=True)
cached = njit(parallel=True, nogil=True, cache=True)
usleep = numba.types.ExternalFunction("usleep", numba.int32(numba.uint32))
send_signal = numba.types.ExternalFunction("kill", numba.int32(numba.int32, numba.int32))


@njit(cache=True)
def wait_for(flags, count):
    """1 once `count` of the flags are set, or 0 if that never happens."""
    for _ in range(60_000):
        if np.count_nonzero(flags) >= count:
            return 1
        usleep(1000)
    return 0


@njit(cache=True)
def meet(i, first, arrived, count):
    """The iterations from `first` on, one for each flag, wait until `count` of them have begun."""
    if first <= i < first + arrived.size:
        arrived[i - first] = 1
        return wait_for(arrived, count)
    return 1


@cached
def meet_in_loop(out, first, arrived, count):
    for i in prange(out.size):
        out[i] = meet(i, first, arrived, count)


@cached
def meet_in_sum(length, first, arrived, count):
    result = 0.0
    for i in prange(length):
        result += meet(i, first, arrived, count)
    return result


def every_thread_works_on_a_cluster_wherever_it_is():
    threads = numba.get_num_threads()
    length = 400 * threads
    width = length // 20
    for first in (0, length // 7, length // 2 - 3, length - width):
        out = np.zeros(length)
        meet_in_loop(out, first, np.zeros(width), threads)
        assert out.all()
        assert meet_in_sum(length, first, np.zeros(width), threads) == length


@njit(cache=True)
def outlast(i, slow, finished):
    finished[i] = 1
    return wait_for(finished, finished.size * 0.99) if i == slow else 1


@cached
def sum_with_one_slow_iteration(slow, finished):
    result = 0.0
    for i in prange(finished.size):
        result += outlast(i, slow, finished)
    return result


def one_slow_iteration_holds_back_little_of_a_sum():
    for slow in (0, 777, 1999):
        assert sum_with_one_slow_iteration(slow, np.zeros(2000)) == 2000


def a_loop_that_was_tiny_gets_its_workers_when_it_blocks():
    threads = numba.get_num_threads()
    out, nobody = np.zeros(threads), np.zeros(0)
    for _ in range(3):
        # Alone, since on a busy machine each shared run may wait for a worker that has no CPU.
        numba.set_num_threads(1)
        for _ in range(3000):
            meet_in_loop(out, 0, nobody, 0)
        numba.set_num_threads(threads)
        meet_in_loop(out, 0, np.zeros(threads), threads)
        assert out.all()


def only_arithmetic_is_taken_for_cheap():
    """Cheap iterations come in large chunks, and a running chunk cannot be shared or stopped."""
    from bedplate.numba import _analysis

    def arithmetic(out):
        for i in prange(out.size):
            out[i] = np.sqrt(i) + 1

    def external_call(out):
        for i in prange(out.size):
            out[i] = usleep(1)

    verdicts, judge = [], _analysis.has_cheap_iterations
    _analysis.has_cheap_iterations = lambda *loop: verdicts.append(judge(*loop)) or verdicts[-1]
    for function in (arithmetic, external_call):
        parallel(function)(np.zeros(4))
    assert verdicts == [True, False]


def fast_math_rounds_the_same_on_every_run():
    @njit(parallel=True, fastmath=True)
    def ratios(left, right):
        out = np.empty_like(left)
        for index in numba.pndindex(left.shape):
            out[index] = left[index] / right[index]
        return out

    generator = np.random.default_rng(0)
    limit = ctypes.CDLL(bedplate.library_path()).bedplate_pool_set_limit
    for shape in ((1, 1003), (1, 100_003), (301, 333)):
        left, right = 1 + generator.random((2, *shape), np.float32)
        results = set()
        for run in range(24):
            limit(ctypes.c_size_t(run % 4))
            results.add(ratios(left, right).tobytes())
        assert len(results) == 1
        np.testing.assert_allclose(ratios(left, right), left / right, rtol=1e-5)


def balance():
    every_thread_works_on_a_cluster_wherever_it_is()
    one_slow_iteration_holds_back_little_of_a_sum()
    a_loop_that_was_tiny_gets_its_workers_when_it_blocks()


@njit
def delayed(value, microseconds):
    if microseconds:
        usleep(microseconds)
    return value


def reductions_repeat_whatever_the_timing():
    def scalars(values, delays):
        total, small, largest = 0.0, np.float32(0), -np.inf
        for i in prange(values.size):
            total += delayed(values[i], delays[i])
            small -= np.float32(values[i])
            largest = max(largest, values[i])
        return total, small, largest

    @njit(parallel=True, fastmath=True)
    def vectorised(values, _delays):
        total = 0.0
        for i in prange(values.size):
            total += values[i]
        return total

    @parallel
    def arrays(values, delays):
        in_place, by_id = np.zeros(3), np.zeros(numba.get_num_threads())
        for i in prange(values.size):
            in_place += np.full(3, delayed(values[i], delays[i]))
            by_id[numba.get_thread_id()] += values[i]
        return in_place[2], by_id.sum()

    @parallel
    def nest(values, _delays):
        total, table = 0.0, values.reshape((values.size // 10, 5, 2))
        for i, j, k in numba.pndindex(table.shape):
            total += table[i, j, k]
        return total

    generator = np.random.default_rng(0)
    limit = ctypes.CDLL(bedplate.library_path()).bedplate_pool_set_limit
    loops = [
        parallel(scalars),
        njit(parallel=True, fastmath=True)(scalars),
        vectorised,
        arrays,
        nest,
    ]
    for size in (10, 1030, 30_010):
        values = generator.standard_normal(size) * 10.0 ** generator.integers(-8, 8, size)
        for loop in loops:
            results = set()
            for run in range(12):
                delays = np.zeros(size, np.uint32)
                delays[generator.integers(0, size, run % 4)] = 200
                limit(ctypes.c_size_t(run % 3))
                results.add(loop(values, delays))
            (result,) = results
            expected = [values.sum()] * 2 if loop is arrays else values.sum()
            if loop.py_func is scalars:
                expected = [values.sum(), -values.sum(), values.max()]
            np.testing.assert_allclose(result, expected, atol=1e-6 * np.abs(values).sum())


class RowError(LookupError):
    def __init__(self, row, reason):
        super().__init__(f"row {row}: {reason}")
        self.row = row


@njit(cache=True)
def visit(i, bad, visited):
    if 0 <= bad <= i:
        raise ValueError("bad item", bad)
    if bad >= 0:
        usleep(1000)
    visited[i] = 1
    return 1


@cached
def visit_all(bad, visited, after):
    scratch = np.zeros(visited.size)
    count = 0
    for i in prange(visited.size):
        count += visit(i, bad, visited) + scratch[i]
    after[0] += 1
    return count + scratch.sum()


def an_exception_stops_the_loop_and_the_function():
    @parallel
    def nested(bad, visited, after):
        for i in prange(len(visited)):
            visit_all(bad if i == 1 else visited.shape[1], visited[i], after)
        after[0] += 1

    @njit
    def catches(bad, visited, after):
        try:
            return visit_all(bad, visited, after)
        except Exception:
            return -1

    # At 1 ms each, the iterations of a loop that did not stop would take minutes.
    visited, after = np.zeros(400_000), np.zeros(1)
    references = sys.getrefcount(visited)
    for bad in (0, 3, visited.size // 2):
        with pytest.raises(ValueError, match="bad item") as raised:
            visit_all(bad, visited, after)
        error = raised.value
        assert isinstance(error, SystemError) and error.args == ("bad item", bad)
        assert type(error.__cause__) is ValueError and error.__cause__.args == error.args
        assert repr(pickle.loads(pickle.dumps(error))) == repr(error) == repr(error.__cause__)
        assert catches(bad, visited, after) == -1
    del raised, error
    assert sys.getrefcount(visited) == references
    with pytest.raises(ValueError, match="bad item") as raised:
        nested(3, visited.reshape(2, -1), after)
    assert type(raised.value.__cause__) is ValueError
    assert visited.mean() < 0.5 and after[0] == 0
    assert catches(-1, visited, after) == visited.size and after[0] == 1


ERRORS = [
    RowError(7, "missing"),
    FileNotFoundError(errno.ENOENT, "No such file", "table.npy"),
    UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"),
    SystemError("itself"),
    Exception("plain"),
    MemoryError(),
    SystemExit(3),
]


def throw(index):
    raise ERRORS[index]


def any_kind_of_exception_keeps_its_fields():
    @njit
    def through_python(i, index):
        if i == 70:
            with numba.objmode():
                throw(index)

    @parallel
    def loop(index, out):
        for i in prange(out.size):
            through_python(i, index)
            out[i] = 1

    for index, error in enumerate(ERRORS):
        with pytest.raises(type(error)) as raised:
            loop(index, np.zeros(100))
        assert (str(raised.value), vars(raised.value)) == (str(error), vars(error))
        if isinstance(error, Exception):
            assert isinstance(raised.value, SystemError) and raised.value.__cause__ is error
        else:
            assert raised.value is error


@njit
def slow_step(i, process, visited):
    if i == 0:
        send_signal(process, signal.SIGINT)
    usleep(1000)
    visited[i] = 1
    return 1.0


def ctrl_c_stops_every_kind_of_loop():
    @parallel
    def plain(process, visited, after):
        for i in prange(visited.size):
            slow_step(i, process, visited)
        after[0] = 1

    @njit(parallel=True, fastmath=True)
    def reduction(process, visited, after):
        total = 0.0
        for i in prange(visited.size):
            total += slow_step(i, process, visited)
        after[0] = total

    @parallel
    def only_workers_have_work(process, visited, after):
        for i in prange(visited.size):
            if numba.get_thread_id() == 1:
                slow_step(i * visited[0], process, visited)
                visited[0] = 1
            elif i == 1:
                # The caller's first block ends only when a worker has taken id 1.
                wait_for(visited[:1], 1)
        after[0] = 1

    @njit
    def many_loops_that_catch(process, visited, after):
        try:
            for _ in range(visited.size):
                plain(process, visited[:2], visited[2:])
                visited[np.count_nonzero(visited)] = 1
            after[0] = 1
        except Exception:
            pass

    @vectorize(["float64(int64, int64)"], target="parallel")
    def slow_ufunc(i, process):
        if i == 0:
            send_signal(process, signal.SIGINT)
        usleep(1000)
        return 1.0

    def ufunc(process, visited, after):
        slow_ufunc(np.arange(visited.size), process, visited)
        after[0] = 1

    signal.signal(signal.SIGINT, signal.default_int_handler)
    for threads in (1, 4):
        numba.set_num_threads(threads)
        loops = [plain, reduction, many_loops_that_catch, ufunc]
        for loop in loops + [only_workers_have_work] * (threads > 1):
            visited, after = (
                np.zeros(100_000, np.int64 if loop is not ufunc else float),
                np.zeros(1),
            )
            with pytest.raises(KeyboardInterrupt) as raised:
                loop(os.getpid(), visited, after)
            assert raised.type is KeyboardInterrupt
            assert 0 < visited.mean() < 0.2 and after[0] == 0, loop

    # A handler that does not raise lets the loop finish, and may run loops of its own.
    handled = []
    signal.signal(signal.SIGINT, lambda *_: handled.append(draw(100).size))
    visited = np.zeros(1000, np.int64)
    plain(os.getpid(), visited, after)
    assert handled == [100] and visited.all() and after[0] == 1


def ctrl_c_inside_a_try_frees_nothing_that_is_still_used():
    @parallel
    def catches(process, values, caught):
        send_signal(process, signal.SIGINT)
        # Longer than the interval at which a loop looks for signals.
        usleep(150_000)
        try:
            doubled = values * 2
        except Exception:
            caught[0] = 1
            doubled = values
        return doubled[0] + values[1]

    @njit
    def count_references(process, values, caught, counts):
        counts[0] = get_refcount(values)
        catches(process, values, caught)
        counts[1] = get_refcount(values)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    caught, counts = np.zeros(1), np.zeros(2)
    with pytest.raises(KeyboardInterrupt):
        count_references(os.getpid(), np.ones(1000), caught, counts)
    assert caught[0] == 1 and counts[1] >= counts[0] > 0


def a_failed_loop_leaves_the_chunk_size_as_it_was():
    @parallel
    def chunked(visited):
        with numba.parallel_chunksize(7):
            for i in prange(visited.size):
                visit(i, 0, visited)

    for before in (3, 0):
        numba.set_parallel_chunksize(before)
        with pytest.raises(ValueError, match="bad item"):
            chunked(np.zeros(100))
        assert numba.get_parallel_chunksize() == before


def cleaning_up_after_a_failure():
    ctrl_c_inside_a_try_frees_nothing_that_is_still_used()
    a_failed_loop_leaves_the_chunk_size_as_it_was()


def ids_get_equal_shares():
    @parallel
    def shares(length):
        counts = np.zeros(numba.get_num_threads(), np.int64)
        for _ in prange(length):
            counts[numba.get_thread_id()] += 1
        return counts

    for length in (1, 10, 1000, 100_001):
        counts = shares(length)
        assert counts.sum() == length and np.ptp(counts) <= 1, counts


def exceptions():
    an_exception_stops_the_loop_and_the_function()
    any_kind_of_exception_keeps_its_fields()


@cached
def seed_threads(seed, threads):
    for thread in prange(threads):
        np.random.seed(seed + thread)
        random.seed(seed - thread)


@njit(cache=True)
def draw_sometimes(i):
    return np.random.standard_normal() + random.random() if i % 7 == 6 else 0.0


@cached
def draw(count):
    out = np.empty(count)
    for i in prange(count):
        out[i] = draw_sometimes(i)
    return out


def seeded_generators_repeat():
    noise = vectorize(["float64(int64)"], target="parallel")(lambda i: draw_sometimes(i))
    threads = numba.get_num_threads()

    def experiment(seed):
        seed_threads(seed, threads)
        drawn = [draw(7 * threads), draw(70_000), noise(np.arange(70_000))]
        with numba.parallel_chunksize(50):
            drawn.append(draw(70_000))
        drawn = np.concatenate(drawn)[6::7]
        assert np.unique(drawn).size == drawn.size
        return drawn.tobytes(), draw_sometimes(6)

    unseeded = draw(7000)[6::7]
    assert np.unique(unseeded).size == unseeded.size and 0.3 < unseeded.mean() < 0.7
    with ThreadPoolExecutor(3) as callers:
        results = {*map(experiment, [7] * 10), *callers.map(experiment, [7] * 10)}
    assert len(results) == 1 and experiment(1000) not in results

    # As under Numba's own layers, a forked child seeds itself afresh.
    seed_threads(7, threads)
    reader, writer = os.pipe()
    if os.fork() == 0:
        os.write(writer, draw(700).tobytes())
        os._exit(0)
    assert not np.intersect1d(np.frombuffer(os.read(reader, 5600))[6::7], draw(700)[6::7]).size
    os.wait()


@cached
def totals(table):
    total, columns = 0.0, np.zeros(table.shape[1])
    for i in prange(len(table)):
        total += table[i].sum()
    for i in prange(len(table)):
        columns += table[i]
    return total, columns


def cached_loops_work(compiled_here):
    """For a cache that is shared between layers."""
    table = np.arange(15_000.0).reshape(-1, 3)
    total, columns = totals(table)
    assert total == table.sum() and (columns == table.sum(axis=0)).all()
    visited, after = np.zeros(100), np.zeros(1)
    assert visit_all(-1, visited, after) == 100
    assert len(totals.stats.cache_hits) == len(visit_all.stats.cache_hits) != compiled_here
    if bedplate.numba.is_active():
        with pytest.raises(SystemError) as raised:
            visit_all(3, np.zeros(400_000), after)
        assert type(raised.value.__cause__) is ValueError
        results = set()
        for _ in range(10):
            seed_threads(7, numba.get_num_threads())
            results.add(draw(70_000).tobytes())
        assert len(results) == 1
    else:
        seed_threads(7, 1), draw(1)


def compiles_loops():
    cached_loops_work(compiled_here=True)


def loads_loops():
    cached_loops_work(compiled_here=False)
