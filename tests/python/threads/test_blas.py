"""share_blas: OpenBLAS's threaded calls on the pool."""

import os
import re
import subprocess
import sys

import pytest
from isolation import FEW_BLAS_THREADS, run_python

SETTINGS = {"BEDPLATE_BLAS": None, "BEDPLATE_NUM_THREADS": 2, "OPENBLAS_NUM_THREADS": 1}


@pytest.mark.parametrize(
    "name",
    [
        "numpy_and_scipy_run_on_the_pool_wherever_they_are_called",
        "blas_runs_inside_a_prange",
        pytest.param("lu_runs_inside_a_prange", marks=pytest.mark.full),
        pytest.param("too_many_threads_stay_with_openblas", marks=pytest.mark.full),
    ],
)
def test_scenario(name):
    run_python(f"import blas_scenarios; blas_scenarios.{name}()", env=SETTINGS)


def test_the_variable_shares_without_importing_numpy_early():
    source = """
        import sys
        assert "numpy" not in sys.modules
        import blas_scenarios
        blas_scenarios.set_blas_threads(2)
        assert blas_scenarios.multiply() == [(1, 2)]
    """
    run_python(source, env=SETTINGS | {"BEDPLATE_BLAS": 1})


OPENBLAS = """
#include <stdlib.h>
const char *openblas_get_config(void) { return "OpenBLAS %s MAX_THREADS=64"; }
int openblas_get_parallel(void) { return %d; }
void openblas_set_threads_callback_function(void *callback) { abort(); }
"""
STAND_INS = {
    "libmkl_rt.so.2": ("int mkl;", "MKL", "only OpenBLAS"),
    "libopenblas_old.so": (OPENBLAS % ("0.3.28", 1), "OpenBLAS 0.3.28", "older than 0.3.29"),
    "libopenblas_omp.so": (OPENBLAS % ("0.3.30", 2), "OpenBLAS 0.3.30", "built for OpenMP"),
    "libblas.so.3": (OPENBLAS % ("0.4.0", 1), "OpenBLAS 0.4.0", "does not export blas_num_threads"),
}


def build(source, path, *flags):
    command = ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)


def test_another_blas_is_named_once_and_left_alone(tmp_path):
    for file, (source, _, _) in STAND_INS.items():
        build(source, tmp_path / file)
    source = """
        import ctypes, sys, warnings
        import bedplate
        loaded = [ctypes.CDLL(path) for path in sys.argv[1:]]
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: print(message)
        for _ in range(2):
            assert [it.path for it in bedplate.share_blas() if not it.shared] == sys.argv[1:]
    """
    printed = run_python(source, *(tmp_path / file for file in STAND_INS), env=SETTINGS)
    for line, (_, name, reason) in zip(printed.splitlines(), STAND_INS.values(), strict=True):
        assert f"leaves {name} (" in line and reason in line


HIDING_OPENBLAS = """
#include <pthread.h>
static unsigned thread_timeout = 1 << 28;
static pthread_mutex_t server_lock = PTHREAD_MUTEX_INITIALIZER;
static void (*callback)(int, void (*)(int, int *, int), int, size_t, int *, int);
const char *openblas_get_config(void) { return "OpenBLAS 0.3.34 MAX_THREADS=64"; }
int openblas_get_parallel(void) { return 1; }
void openblas_set_threads_callback_function(void *function) { callback = function; }
unsigned spin(void) { return thread_timeout; }
static void job(int slot, int *held, int data) { *held = !!pthread_mutex_trylock(&server_lock); }
int lock_is_held_for_a_batch(void) {
    int held[2] = {0, 0};
    callback(1, job, 2, sizeof(int), held, 0);
    return held[0] && held[1] && !pthread_mutex_trylock(&server_lock);
}
#pragma GCC visibility push(hidden)
int blas_num_threads = %d;
void exec_blas_async(void) {}
void exec_blas_async_wait(void) {}
"""


def test_hidden_symbols_are_read_from_the_file_that_was_loaded(tmp_path):
    for name in ("whole", "replaced", "newer"):
        build(HIDING_OPENBLAS % 2, tmp_path / f"libopenblas_{name}.so")
    build(HIDING_OPENBLAS % 2, tmp_path / "libopenblas_stripped.so", "-s")
    build(HIDING_OPENBLAS % 41, tmp_path / "libopenblas_wide.so")
    source = """
        import ctypes, os, warnings
        import bedplate
        names = ["whole", "wide", "stripped", "replaced"]
        loaded = [ctypes.CDLL(f"./libopenblas_{name}.so") for name in names]
        os.replace("libopenblas_newer.so", "libopenblas_replaced.so")
        warnings.simplefilter("ignore")
        whole, wide, *unreadable = (it for it in bedplate.share_blas() if it.path[0] == ".")
        assert whole.shared and "it has 41 threads" in wide.reason
        assert ["does not export" in it.reason for it in unreadable] == [True, True]
        assert [it.spin() for it in loaded] == [1 << 17] + [1 << 28] * 3
        assert loaded[0].lock_is_held_for_a_batch()
    """
    run_python(source, env=SETTINGS, cwd=tmp_path)


def test_hidden_symbols_of_another_layout_are_not_used(tmp_path):
    source = HIDING_OPENBLAS % 2
    variants = {
        "long": source.replace("int blas_num_threads", "long blas_num_threads"),
        "local": source.replace("int blas_num_threads", "__thread int blas_num_threads"),
        "data": source.replace("void exec_blas_async(void) {}", "int exec_blas_async;"),
        "constant": source.replace("static unsigned", "static const unsigned"),
        "hidden": source,
        "other": source.replace("static unsigned", "static int pad[99] = {1}; static unsigned"),
    }
    for name, text in variants.items():
        build(text, tmp_path / f"libopenblas_{name}.so")
    source = """
        import ctypes, os, warnings
        import bedplate
        names = ["long", "local", "data", "constant", "hidden"]
        loaded = [ctypes.CDLL(f"./libopenblas_{name}.so") for name in names]
        # The path that the kernel reports now leads to another build, as it can after a mount.
        os.remove("libopenblas_hidden.so")
        os.rename("libopenblas_other.so", "libopenblas_hidden.so (deleted)")
        warnings.simplefilter("ignore")
        *unknown, constant, hidden = (it for it in bedplate.share_blas() if it.path[0] == ".")
        assert ["unknown type" in it.reason for it in unknown] == [True] * 3
        assert constant.shared and "has been replaced" in hidden.reason
        assert [it.spin() for it in loaded] == [1 << 28] * 5
    """
    run_python(source, env=SETTINGS, cwd=tmp_path)


COUNTING_PLUGIN = """
import pytest, scipy.linalg, threadpoolctl
import bedplate

@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    assert [library.shared for library in bedplate.share_blas()] == [True, True]
    with threadpoolctl.threadpool_limits(2, user_api="blas"), bedplate.profile() as report:
        result = yield
    print("\\nbatches:", sum(loop.calls for loop in report.loops))
    return result
"""


@pytest.mark.full
def test_scipys_linalg_tests_pass(tmp_path):
    (tmp_path / "count_batches.py").write_text(COUNTING_PLUGIN)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "count_batches", "-m", "not slow"]
    command += [
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path / 'temp'}",
        "--pyargs",
        "scipy.linalg",
    ]
    environment = os.environ | FEW_BLAS_THREADS | {"PYTHONPATH": path}
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    print(done.stdout[-300:])
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 5000
    assert int(re.search(r"batches: (\d+)", done.stdout)[1]) > 1000
