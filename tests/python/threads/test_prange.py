"""How a prange is shared, stopped and seeded. The scenarios are in prange_scenarios.py."""

import functools

import pytest
from numba_suite import run_scenario

run = functools.partial(run_scenario, module="prange_scenarios")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("numba-cache")


@pytest.mark.parametrize("threads", [pytest.param(2, marks=pytest.mark.full), 64])
def test_every_thread_gets_a_share_of_uneven_work(threads, cache):
    run("balance", cache, NUMBA_NUM_THREADS=threads, BEDPLATE_NUM_THREADS=threads)


@pytest.mark.parametrize(
    "name",
    [
        "exceptions",
        "ids_get_equal_shares",
        "ctrl_c_stops_every_kind_of_loop",
        "seeded_generators_repeat",
        pytest.param("reductions_repeat_whatever_the_timing", marks=pytest.mark.full),
        pytest.param("fast_math_rounds_the_same_on_every_run", marks=pytest.mark.full),
        pytest.param("only_arithmetic_is_taken_for_cheap", marks=pytest.mark.full),
        pytest.param("cleaning_up_after_a_failure", marks=pytest.mark.full),
    ],
)
def test_scenario(name, cache):
    run(name, cache)


@pytest.mark.full
@pytest.mark.parametrize(("first", "second"), [("tbb", "workqueue"), ("workqueue", "tbb")])
def test_cached_loops_move_between_layers(first, second, tmp_path):
    run("compiles_loops", tmp_path, NUMBA_THREADING_LAYER=first)
    run("loads_loops", tmp_path, NUMBA_THREADING_LAYER=second)
