"""Libraries written in parallel Numba, unchanged on the pool and checked by brute force."""

import pytest
from isolation import run_python

SECONDS = 1200
"""Numba takes minutes to compile pynndescent, and longer on a busy machine."""

pytestmark = [pytest.mark.full, pytest.mark.timeout(SECONDS + 60)]

PRELUDE = """
import numpy as np
import bedplate
random = np.random.default_rng(0)
"""
ON_THE_POOL = """
assert bedplate.numba.is_active()
assert max(loop.threads for loop in report.loops) > 1, str(report)
"""


def run_on_the_pool(source, folder):
    settings = {"BEDPLATE_NUMBA": 1, "NUMBA_NUM_THREADS": 4, "BEDPLATE_NUM_THREADS": 4}
    settings["NUMBA_CACHE_DIR"] = folder
    run_python(PRELUDE + source + ON_THE_POOL, env=settings, timeout=SECONDS)


def test_pynndescent_finds_the_nearest_neighbours(tmp_path):
    source = """
from pynndescent import NNDescent
from scipy.spatial.distance import cdist

points, queries = random.standard_normal((2, 3000, 8), np.float32)
with bedplate.profile() as report:
    index = NNDescent(points, n_neighbors=20, random_state=0, n_jobs=4)
    found = [index.neighbor_graph, index.query(queries, k=10, epsilon=0.2)]
for asked, (ids, distances) in zip((points, queries), found):
    exact = cdist(asked, points)
    assert np.allclose(distances, np.take_along_axis(exact, ids, 1), atol=1e-4)
    recall = (distances[:, :10] <= np.sort(exact)[:, [9]] + 1e-4).mean()
    assert recall > 0.97, recall
"""
    run_on_the_pool(source, tmp_path)


def test_stumpy_gives_the_exact_matrix_profile(tmp_path):
    source = """
import stumpy
from scipy.spatial.distance import cdist
from scipy.stats import zscore

series, length = random.standard_normal(3000).cumsum(), 40
with bedplate.profile() as report:
    found = stumpy.stump(series, length)
windows = zscore(np.lib.stride_tricks.sliding_window_view(series, length), axis=1)
exact, starts = cdist(windows, windows), np.arange(len(windows))
exact[abs(starts - starts[:, None]) <= length // 4] = np.inf
assert np.allclose(found[:, 0].astype(float), exact.min(axis=1), atol=1e-6)
assert np.array_equal(found[:, 1], exact.argmin(axis=1))
"""
    run_on_the_pool(source, tmp_path)
