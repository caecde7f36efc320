"""Checks of Numba on our pool. Each needs a process of its own, since a layer launches once."""

import multiprocessing
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba import guvectorize, njit, prange, vectorize

import bedplate

bedplate.numba.install()

parallel = njit(parallel=True, nogil=True, cache=True)


@parallel
def total(values):
    result = 0.0
    for i in prange(values.size):
        result += values[i]
    return result


@parallel
def nested_totals(table):
    result = 0.0
    for i in prange(len(table)):
        before = numba.get_thread_id()
        row_total = total(table[i])
        result += row_total + (numba.get_thread_id() - before)
    return result


# Not cached: Numba reads the mask and the chunk size through addresses.
@njit(parallel=True, nogil=True)
def observe(count):
    seen = np.zeros((count, 3), np.int64)
    for i in prange(count):
        seen[i, 0] = numba.get_thread_id()
        seen[i, 1] = numba.get_num_threads()
        seen[i, 2] = numba.get_parallel_chunksize()
    return seen


@njit(cache=True)
def reject_negative(value):
    if value < 0:
        raise KeyError("negative")
    return value


@parallel
def checked_total(values):
    result = 0.0
    for i in prange(values.size):
        result += reject_negative(values[i])
    return result


@parallel
def nested_checked_total(table):
    result = 0.0
    for i in prange(len(table)):
        result += checked_total(table[i])
    return result


@parallel
def count_visits(visits):
    for i, j, k in numba.pndindex(visits.shape):
        visits[i, j, k] += 1


@parallel
def signed_total(low, high):
    result = 0
    for i in prange(low, high):
        result += i
    return result


def parallel_ufunc(function):
    return vectorize(["float64(float64, float64)"], target="parallel", identity=0)(function)


def assert_on_our_layer():
    assert bedplate.numba.is_active()
    assert numba.threading_layer() == "tbb"
    assert "libtbb" not in Path("/proc/self/maps").read_text()


def pool_threads():
    names = [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]
    return names.count("bedplate-pool")


def loops_give_right_answers():
    assert pool_threads() == 0
    for size in (0, 1, 2, 3, 7, 64, 1000, 100_001):
        assert total(np.arange(size, dtype=float)) == size * (size - 1) / 2
    for low, high in ((-10, 10), (-1000, -3), (5, 5), (9, 2)):
        assert signed_total(low, high) == sum(range(low, high))
    for shape in ((1, 1, 1), (3, 3, 3), (2, 500, 2), (0, 4, 4), (100, 1, 7)):
        visits = np.zeros(shape, np.int64)
        count_visits(visits)
        assert (visits == 1).all()
    table = np.arange(16 * 5000, dtype=float).reshape(16, -1)
    with ThreadPoolExecutor(8) as callers:
        assert set(callers.map(nested_totals, [table] * 200)) == {table.sum()}
    assert_on_our_layer()


def masks_and_chunk_sizes_belong_to_their_thread():
    max_threads = numba.config.NUMBA_NUM_THREADS
    numba.set_num_threads(1)

    def caller(mask, chunk_size):
        assert (numba.get_num_threads(), numba.get_parallel_chunksize()) == (max_threads, 0)
        numba.set_num_threads(mask)
        numba.set_parallel_chunksize(chunk_size)
        for _ in range(30):
            ids, masks, chunk_sizes = observe(3000).T
            assert ids.max() < mask and (masks == mask).all() and not chunk_sizes.any()
            assert total(np.ones(3000)) == 3000
        assert (numba.get_num_threads(), numba.get_parallel_chunksize()) == (mask, chunk_size)
        finished.append(mask)

    finished = []
    settings = [(mask, chunk) for mask in range(1, max_threads + 1) for chunk in (0, 1, 17)]
    threads = [threading.Thread(target=caller, args=setting) for setting in settings]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == len(settings)
    assert (numba.get_num_threads(), numba.get_thread_id()) == (1, 0)


def float_sums_repeat_bit_for_bit():
    generator = np.random.default_rng(0)
    for size in (40, 200_000):
        values = generator.standard_normal(size) * 10.0 ** generator.integers(-8, 8, size)
        with ThreadPoolExecutor(4) as callers:
            results = {*map(total, [values] * 300), *callers.map(total, [values] * 300)}
        assert len(results) == 1
    # Otherwise the order of additions would not matter for this data.
    numba.set_num_threads(1)
    assert total(values) not in results


def ufuncs_take_any_strides_and_overlap():
    add = parallel_ufunc(lambda x, y: x + y)
    values = np.random.default_rng(0).integers(0, 100, 600_000).astype(float)
    table = values.reshape(600, 1000)
    np.testing.assert_array_equal(add(values[::-1], 3.0), values[::-1] + 3)
    np.testing.assert_array_equal(add(values[::-3], values[::3]), values[::-3] + values[::3])
    for _ in range(10):
        assert add.reduce(values) == values.sum()
        np.testing.assert_array_equal(add.accumulate(values), values.cumsum())
        for axis in (0, 1):
            np.testing.assert_array_equal(add.reduce(table, axis), table.sum(axis))
            np.testing.assert_array_equal(add.accumulate(table, axis), table.cumsum(axis))
        cuts = [0, 10, 300_000]
        np.testing.assert_array_equal(add.reduceat(values, cuts), np.add.reduceat(values, cuts))
        for shift in (1, 200_000):
            shifted = values.copy()
            add(shifted[shift:], 1.0, shifted[:-shift])
            np.testing.assert_array_equal(shifted[:-shift], values[shift:] + 1)

    # Overlap that is harmless stays parallel.
    thread_ids = parallel_ufunc(lambda x, y: numba.get_thread_id())
    pairs = np.zeros((1_000_000, 2))
    for source, out in ((pairs[:, 0], pairs[:, 0]), (pairs[:, 0], pairs[:, 1])):
        assert any(thread_ids(source, 0.0, out).any() for _ in range(1000))


def root_cause(error):
    """Numba reports an exception from a prange as a SystemError caused by it."""
    return error.__cause__ if isinstance(error, SystemError) else error


def exceptions_reach_the_caller_from_every_iteration():
    @guvectorize(["void(float64[:], float64[:])"], "(n)->()", target="parallel")
    def row_total(row, out):
        out[0] = reject_negative(row.sum())

    checked = parallel_ufunc(lambda x, y: reject_negative(x))
    values = np.zeros(400_000)
    table = values.reshape(8, -1)
    calls = [
        lambda: checked_total(values),
        lambda: nested_checked_total(table),
        lambda: checked(values, 0.0),
        lambda: row_total(table),
    ]
    references = sys.getrefcount(KeyError)
    for index in [*np.linspace(0, values.size - 1, 25, dtype=int), slice(None, None, 9999)]:
        values[index] = -1
        for call in calls:
            with pytest.raises((KeyError, SystemError)) as raised:
                call()
            assert repr(root_cause(raised.value)) == "KeyError('negative')"
        values[index] = 0
        assert not any(np.any(call()) for call in calls)
    del raised
    assert sys.getrefcount(KeyError) <= references + 10


def python_code_inside_a_kernel_keeps_its_own_exceptions():
    checked = parallel_ufunc(lambda x, y: reject_negative(x))

    def catches():
        try:
            checked(np.full(2000, -1.0), 0.0)
        except KeyError:
            return 1
        return 0

    @njit
    def through_python():
        with numba.objmode(caught="int64"):
            caught = catches()
        return caught

    @njit(parallel=True)
    def count_caught(count):
        caught = 0
        for _ in prange(count):
            caught += through_python()
        return caught

    assert count_caught(200) == 200


def errstate_sees_flags_raised_on_workers():
    divide = parallel_ufunc(lambda x, y: x / y)
    values = np.ones(400_000)
    with np.errstate(all="raise"):
        for index in np.linspace(0, values.size - 1, 50, dtype=int):
            values[index] = 0
            with pytest.raises(FloatingPointError, match="divide by zero"):
                divide(1.0, values)
            values[index] = 1
            assert divide(1.0, values).all()
        # The scheduler raises none itself, however short the loop.
        assert all(divide(1.0, values[:size]).all() for size in range(1, 3000))


def fork_works_from_any_thread_while_loops_run():
    table = np.ones((8, 20_000))
    assert nested_totals(table) == table.size
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            assert nested_totals(table) == table.size

    def fork_and_check(mask, generations=2):
        numba.set_num_threads(mask)
        child = os.fork()
        if child == 0:
            right = numba.get_num_threads() == mask and nested_totals(table) == table.size
            right = right and (generations == 1 or fork_and_check(mask, generations - 1))
            os._exit(0 if right else 1)
        return os.waitpid(child, 0)[1] == 0

    with ThreadPoolExecutor(3) as threads:
        busy = [threads.submit(keep_busy) for _ in range(2)]
        try:
            for mask in [2, 3, 4] * 5:
                assert fork_and_check(mask)
                assert threads.submit(fork_and_check, mask).result()
        finally:
            stop.set()
        for thread in busy:
            thread.result()


CHILD = """
import numba, bedplate
numba.get_num_threads()
assert bedplate.numba.is_active()
"""


def children_are_on_our_layer():
    # `exec` is the whole job, so the child never imports this module or calls install().
    for method in ("spawn", "forkserver"):
        child = multiprocessing.get_context(method).Process(target=exec, args=(CHILD, {}))
        child.start()
        child.join()
        assert child.exitcode == 0
    assert os.spawnv(os.P_WAIT, sys.executable, [sys.executable, "-c", CHILD]) == 0


def python_exits_while_a_daemon_thread_is_in_a_nested_loop():
    table = np.ones((5000, 100))
    nested_totals(table)

    def forever():
        while True:
            nested_totals(table)

    threading.Thread(target=forever, daemon=True).start()
    time.sleep(0.05)


def an_idle_pool_sleeps():
    total(np.ones(1_000_000))
    time.sleep(0.2)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.03


@parallel
def gathered_total(array, ids):
    result = 0.0
    for i in prange(len(ids)):
        result += array[ids[i]].sum()
    return result


@njit(cache=True)
def first_or_minus_one(array, row):
    try:
        return array[row][0, 0]
    except Exception:
        return -1


def kernels_gather_rows():
    @njit(nogil=True)
    def select(array, ids, out):
        return array.index_select(ids, out)

    describe = njit(lambda array: (len(array), array.shape, array.ndim, array[-1], array))
    table = np.arange(6000, dtype=np.float32).reshape(1000, 2, 3)
    ids = np.random.default_rng(0).integers(-1000, 1000, (64, 5))
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/table.npy", table)
        np.save(f"{folder}/swapped.npy", table.astype(">f4"))
        array = bedplate.NpyArray(f"{folder}/table.npy")
        # This must be Numba's first sight of the type.
        assert "bedplate.numba._npy" not in sys.modules
        assert njit(lambda: len(array))() == 1000
        for io in ("auto", "mapped", "pread"):
            opened = bedplate.NpyArray(f"{folder}/table.npy", io=io)
            assert gathered_total(opened, ids) == table[ids].sum(dtype=float)
        swapped = bedplate.NpyArray(f"{folder}/swapped.npy")
        with pytest.raises(numba.TypingError, match="native_order=True"):
            njit(lambda: swapped[0])()
        with pytest.raises(TypeError, match="native_order=True"):
            gathered_total(swapped, ids)
        np.save(f"{folder}/long.npy", table.astype(np.longdouble))
        with pytest.raises(Exception, match="float128"):
            gathered_total(bedplate.NpyArray(f"{folder}/long.npy"), ids)
        overwritten = bedplate.NpyArray(f"{folder}/swapped.npy", native_order=True)
        np.save(f"{folder}/swapped.npy", table.astype(np.int64))
        with pytest.raises(ValueError, match="different array"):
            select(overwritten, ids[0], np.empty((5, 2, 3), np.float32))

    references = sys.getrefcount(array)
    length, shape, ndim, last_row, same = describe(array)
    assert (length, shape, ndim) == (1000, table.shape, 3) and same is array
    np.testing.assert_array_equal(last_row, table[-1])
    del same
    assert sys.getrefcount(array) == references
    row_7_of_a_global = njit(lambda: array[7])
    np.testing.assert_array_equal(row_7_of_a_global(), table[7])

    out = np.empty((64, 2, 3), np.float32)
    np.testing.assert_array_equal(select(array, ids.astype(np.int16)[:, 0], out), table[ids[:, 0]])
    with pytest.raises(ValueError, match="shape"):
        select(array, ids[0], out)
    with pytest.raises(numba.TypingError, match="float32"):
        select(array, ids[0], out.astype(float))
    with pytest.raises(IndexError):
        select(array, np.full(64, 2**64 - 1, np.uint64), out)
    assert first_or_minus_one(array, 1000) == -1
    for index in (0, 20, 63, slice(None)):
        wrong = ids.copy()
        wrong[index, 0] = 1000
        with pytest.raises((IndexError, SystemError)) as raised:
            gathered_total(array, wrong)
        assert isinstance(root_cause(raised.value), IndexError)
        assert "table.npy" in str(root_cause(raised.value))

    @njit
    def close_then_read(array):
        with numba.objmode():
            array.close()
        return array[3]

    np.testing.assert_array_equal(close_then_read(opened), table[3])
    with pytest.raises(ValueError, match="closed"):
        describe(opened)
    array.close()
    np.testing.assert_array_equal(row_7_of_a_global(), table[7])
