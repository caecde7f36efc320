"""How many threads really work: affinity, cgroup quota and threadpoolctl."""

import os
from pathlib import Path

import pytest
from isolation import run_python
from needs import needs_two_cpus

# Defines `threads_used`: the number of threads that take part in a slow loop. The loop waits for
# `awaited` of them, since a busy machine may start a worker late.
PRELUDE = """
import ctypes, os, threading, time
import bedplate

library = ctypes.CDLL(bedplate.library_path())

def threads_used(threads, awaited=1):
    seen, deadline = set(), time.monotonic() + 60

    @ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
    def kernel(*_):
        seen.add(threading.get_native_id())
        time.sleep(0.01)
        while len(seen) < awaited and time.monotonic() < deadline:
            time.sleep(0.01)

    count, zero = ctypes.c_size_t(40), ctypes.c_size_t(0)
    library.parallel_for(kernel, None, ctypes.byref(count), None, None, zero, zero, threads)
    return len(seen)
"""


@needs_two_cpus
def test_workers_stay_within_the_affinity_and_a_child_counts_afresh():
    run_python(
        PRELUDE
        + """
first, second = sorted(os.sched_getaffinity(0))[:2]
os.sched_setaffinity(0, {first, second})
assert threads_used(8, awaited=2) == 2
if os.fork() == 0:
    os.sched_setaffinity(0, {first})
    os._exit(threads_used(8))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
""",
        env={"PYTHONWARNINGS": "ignore"},
    )


@needs_two_cpus
def test_a_pinned_thread_does_not_pin_the_workers_that_it_starts():
    run_python(
        PRELUDE
        + """
all_cpus = os.sched_getaffinity(0)
library.bedplate_pool_get_limit()
def pin_and_loop():
    os.sched_setaffinity(0, {min(all_cpus)})
    threads_used(2, awaited=2)
pinned = threading.Thread(target=pin_and_loop)
pinned.start()
pinned.join()
tasks = [int(task) for task in os.listdir("/proc/self/task") if int(task) != pinned.native_id]
assert len(tasks) > 1 and all(os.sched_getaffinity(task) == all_cpus for task in tasks)
"""
    )


@pytest.fixture
def one_cpu_cgroup():
    """A new child of this process's cgroup with a quota of one CPU."""
    own = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    for _, controllers, path in own:
        if "cpu" in controllers.split(","):
            parent, limit, value = f"/sys/fs/cgroup/cpu{path}", "cpu.cfs_quota_us", "100000"
            break
    else:
        parent, limit, value = f"/sys/fs/cgroup{own[-1][2]}", "cpu.max", "100000 100000"
    group = Path(parent) / f"bedplate-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        if not (group / limit).exists():
            pytest.skip("the CPU controller is not delegated to this cgroup")
        (group / limit).write_text(value)
        yield group
    finally:
        group.rmdir()


@needs_two_cpus
def test_workers_stay_within_the_cgroup_quota(one_cpu_cgroup):
    joining = f"open({str(one_cpu_cgroup / 'cgroup.procs')!r}, 'w').write(str(os.getpid()))"
    run_python(f"{PRELUDE}\n{joining}\nassert threads_used(8) == 1")


@pytest.mark.parametrize("first", ["", "import threadpoolctl"])
def test_threadpoolctl_sees_and_limits_the_pool(first):
    run_python(
        first
        + PRELUDE
        + """
import threadpoolctl
def seen():
    (pool,) = [one for one in threadpoolctl.threadpool_info() if one["user_api"] == "bedplate"]
    assert pool["version"] == bedplate.__version__
    return pool["num_threads"]

assert seen() == threads_used(8, awaited=4) == 4
for limit in (1, 2):
    with threadpoolctl.threadpool_limits(limit):
        assert seen() == threads_used(8, awaited=limit) == limit
assert seen() == threads_used(8, awaited=4) == 4
""",
        env={"BEDPLATE_NUM_THREADS": 4},
    )
