"""Right answers from Numba on our pool. The scenarios are in tests/support/numba_scenarios.py."""

import pytest
from isolation import REPOSITORY, run_script
from numba_suite import run_scenario


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("numba-cache")


@pytest.mark.parametrize(
    "name",
    [
        "loops_give_right_answers",
        "masks_and_chunk_sizes_belong_to_their_thread",
        "float_sums_repeat_bit_for_bit",
        "ufuncs_take_any_strides_and_overlap",
        "exceptions_reach_the_caller_from_every_iteration",
        "python_code_inside_a_kernel_keeps_its_own_exceptions",
        "errstate_sees_flags_raised_on_workers",
        "fork_works_from_any_thread_while_loops_run",
        "children_are_on_our_layer",
        "python_exits_while_a_daemon_thread_is_in_a_nested_loop",
        "an_idle_pool_sleeps",
        "kernels_gather_rows",
    ],
)
def test_scenario(name, cache):
    run_scenario(name, cache)


@pytest.mark.parametrize(("asked", "real"), [(1, 1), (8, 1), (3, 2), (64, 64)])
def test_any_number_of_threads(asked, real, cache):
    threads = {"NUMBA_NUM_THREADS": asked, "BEDPLATE_NUM_THREADS": real}
    run_scenario("loops_give_right_answers", cache, **threads)


def test_the_example_that_gathers_in_a_kernel():
    assert "match NumPy" in run_script(REPOSITORY / "examples/gather_in_kernel.py")
