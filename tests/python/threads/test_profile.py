"""profile: the report of parallel loops, and its trace."""

import json

from isolation import run_script

import bedplate

PROGRAM = """\
import ctypes, os, sys, threading, warnings
import numba, numpy as np, pytest
import bedplate

bedplate.numba.install()

@numba.njit(parallel=True, cache=True)
def double(values):
    for index in numba.prange(values.size):
        values[index] *= 2

@numba.vectorize(["f8(f8)"], target="parallel", cache=True)
def halve(value):
    return value / 2

both_present = threading.Barrier(2)

@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
def meet(data, index):
    both_present.wait()

values = np.ones(1000)
double(values)
with bedplate.profile() as outer:
    double(values)
    with pytest.raises(KeyError), bedplate.profile() as inner:
        caller = threading.Thread(target=double, args=[values])
        caller.start()
        caller.join()
        raise KeyError
    halve(values)
    library = ctypes.CDLL(bedplate.library_path())
    assert library.bedplate_pool_run_together(meet, None, ctypes.c_size_t(2)) == 0
    with pytest.raises(RuntimeError, match="after its `with` block"):
        outer.loops
    warnings.simplefilter("ignore")
    child = os.fork()
    if child == 0:
        double(values)
if child == 0:
    os._exit(0)
assert os.wait()[1] == 0
double(values)

assert [(loop.name, loop.calls) for loop in inner.loops] == [("double (program.py:9)", 1)]
loops = {loop.name: loop for loop in outer.loops}
assert (loops.pop("double (program.py:9)").calls, loops.pop("halve").calls) == (2, 1), loops
assert [(loop.calls, loop.threads) for loop in loops.values()] == [(1, 2)]
for loop in outer.loops:
    assert 0 < loop.busy_seconds <= loop.seconds * loop.threads
    assert 1 <= loop.imbalance <= loop.threads + 0.01 and loop.name in str(outer)
assert outer.loops == sorted(outer.loops, key=lambda loop: -loop.seconds)
assert outer.untraced_calls == 0
outer.write_trace("trace.json")
print(sum(double.stats.cache_hits.values()))
"""


def test_loops_are_counted_by_name_also_when_they_come_from_the_cache(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    settings = {"NUMBA_CACHE_DIR": tmp_path, "OPENBLAS_NUM_THREADS": 1}
    for cache_hits in (0, 1):
        assert int(run_script("program.py", cwd=tmp_path, env=settings)) == cache_hits

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    calls = [event for event in events if event["cat"] == "call"]
    assert [call["name"] for call in calls[:3]] == ["double (program.py:9)"] * 2 + ["halve"]
    assert len(calls) == 4 and calls[0]["tid"] != calls[1]["tid"]
    for event in events:
        if event["cat"] == "call":
            call = event
        assert event["ph"] == "X" and event["name"] == call["name"]
        assert call["ts"] <= event["ts"] <= call["ts"] + call["dur"] - event["dur"] + 0.002
    assert len({event["tid"] for event in events[-2:]}) == 2


def test_an_empty_report_says_how_to_put_loops_on_the_pool():
    with bedplate.profile() as report:
        pass
    assert report.loops == [] and "call bedplate.numba.install()" in str(report)
