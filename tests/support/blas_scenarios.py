"""OpenBLAS on the pool. Each function is for a process of its own."""

import os
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl

import bedplate

SIZE = 200
RANDOM = np.random.default_rng(0)
# Whole numbers, so that products are exact in any order. Integer products do not use BLAS.
WHOLE = RANDOM.integers(-9, 10, (SIZE, SIZE))
MATRIX, SQUARE = WHOLE.astype(float), WHOLE @ WHOLE
TALL = RANDOM.integers(-9, 10, (3000, SIZE))


def blas_calls(report):
    return [(loop.calls, loop.threads) for loop in report.loops if loop.name == "OpenBLAS"]


def multiply(matmul=np.matmul):
    with bedplate.profile() as report:
        assert np.array_equal(matmul(MATRIX, MATRIX), SQUARE)
    return blas_calls(report)


def mixed_work(seed):
    """LU uses OpenBLAS's own threads, and the others use scratch buffers without its lock."""
    tall = (TALL + seed).astype(float)
    expected = (TALL + seed) @ WHOLE[:, 0]
    for _ in range(2):
        assert np.array_equal(tall @ MATRIX[:, 0], expected)
        assert np.allclose(np.linalg.solve(MATRIX, SQUARE * seed), MATRIX * seed, atol=1e-6)
        assert np.array_equal(MATRIX @ (MATRIX * seed), SQUARE * seed)


def mixed_work_on_threads():
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(mixed_work, range(4)))


def set_blas_threads(count):
    threadpoolctl.threadpool_limits(count, user_api="blas")


def numpy_and_scipy_run_on_the_pool_wherever_they_are_called():
    set_blas_threads(2)
    assert multiply() == []
    (library,) = bedplate.share_blas()
    assert library.shared and library.name.startswith("OpenBLAS 0.") and library.reason is None
    assert os.path.exists(library.path) and os.environ["BEDPLATE_BLAS"] == "1"
    assert multiply() == [(1, 2)]

    from scipy.linalg.blas import dgbmv, dgemm

    set_blas_threads(2)
    assert multiply(lambda left, right: dgemm(1.0, left, right)) == [(1, 2)]
    assert [each.shared for each in bedplate.share_blas()] == [True, True]

    # Each job begins a batch of its own, for a dot product of over 10,000 elements.
    rows, band = 20_001, np.ones((20_001, 64), order="F")
    sums = dgbmv(rows, 64, rows - 1, 0, 1.0, band, np.ones(rows), y=np.zeros(rows), trans=1)
    assert np.array_equal(sums[:64], rows - np.arange(64))

    # Left alone, OpenBLAS's thread would spin for 2^28 cycles, which is 60 ms or more.
    np.linalg.solve(MATRIX, SQUARE)
    before = time.process_time()
    time.sleep(0.1)
    assert time.process_time() - before < 0.03

    with threadpoolctl.threadpool_limits(1, user_api="bedplate"):
        assert multiply() == [(1, 2)]
        mixed_work(1)
    mixed_work_on_threads()

    warnings.filterwarnings("ignore", "This process", DeprecationWarning)
    if os.fork() == 0:
        signal.alarm(100)
        mixed_work_on_threads()
        os._exit(multiply() != [(1, 2)])
    mixed_work_on_threads()
    assert os.wait()[1] == 0
    assert multiply() == [(1, 2)]


def blas_runs_inside_a_prange():
    import numba

    bedplate.numba.install()
    bedplate.share_blas()

    @numba.njit(parallel=True)
    def square_each(matrix, results):
        for index in numba.prange(len(results)):
            np.dot(matrix, matrix, results[index])

    results = np.zeros((6, SIZE, SIZE))
    square_each(MATRIX, results[:0])
    set_blas_threads(2)
    with bedplate.profile() as report:
        square_each(MATRIX, results)
    assert (results == SQUARE).all() and blas_calls(report) == [(6, 2)]


def lu_runs_inside_a_prange():
    import numba

    bedplate.numba.install()
    bedplate.share_blas()

    @numba.njit(parallel=True)
    def solve_each(matrix, results):
        for index in numba.prange(len(results)):
            results[index] = np.linalg.solve(matrix, np.dot(matrix, matrix))

    results = np.zeros((12, SIZE, SIZE))
    solve_each(MATRIX, results[:0])
    set_blas_threads(2)
    solve_each(MATRIX, results)
    assert np.allclose(results, MATRIX, atol=1e-6)


def too_many_threads_stay_with_openblas():
    bedplate.share_blas()
    set_blas_threads(64)
    vector = np.ones(1_000_000)
    with bedplate.profile() as report:
        assert vector @ vector == vector.size
    assert blas_calls(report) == []
    with warnings.catch_warnings(record=True) as caught:
        (library,) = bedplate.share_blas()
    assert not library.shared and "OPENBLAS_NUM_THREADS=32" in str(caught[0].message)
