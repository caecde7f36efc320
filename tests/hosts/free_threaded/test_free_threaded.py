"""The pool on a Python without the GIL."""

import pytest
from isolation import FEW_BLAS_THREADS, run_python
from numba_suite import run_scenario

pytestmark = pytest.mark.full


def test_threads_run_loops_and_profiles_at_once_and_the_gil_stays_off():
    run_python(
        """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        import bedplate
        from numba_scenarios import total

        def add_up(size):
            with bedplate.profile() as own:
                assert all(total(np.ones(size)) == size for _ in range(200))
            assert own.loops[0].calls >= 200

        total(np.ones(1))
        with bedplate.profile() as report, ThreadPoolExecutor(8) as threads:
            list(threads.map(add_up, range(1, 80_000, 10_000)))
        assert [loop.calls for loop in report.loops] == [8 * 200]
        assert bedplate.numba.is_active() and not sys._is_gil_enabled()
        """,
        env={"BEDPLATE_NUM_THREADS": 4, "NUMBA_NUM_THREADS": 4},
    )


@pytest.mark.parametrize(
    "name",
    [
        "loops_give_right_answers",
        "masks_and_chunk_sizes_belong_to_their_thread",
        "float_sums_repeat_bit_for_bit",
        "exceptions_reach_the_caller_from_every_iteration",
        "python_code_inside_a_kernel_keeps_its_own_exceptions",
        "fork_works_from_any_thread_while_loops_run",
        "kernels_gather_rows",
    ],
)
def test_scenario(name, tmp_path_factory):
    run_scenario(name, tmp_path_factory.getbasetemp() / "numba-cache")


@pytest.mark.parametrize(
    "scenario",
    [
        "numpy_and_scipy_run_on_the_pool_wherever_they_are_called",
        "too_many_threads_stay_with_openblas",
    ],
)
def test_shared_blas(scenario):
    """This NumPy's OpenBLAS exports none of its internals."""
    run_python(f"import blas_scenarios; blas_scenarios.{scenario}()", env=FEW_BLAS_THREADS)
