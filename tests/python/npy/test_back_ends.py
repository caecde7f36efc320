"""Which back end runs, what it asks of the kernel, and what happens when the file changes."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest
from descriptors import descriptors
from isolation import run_python
from needs import needs_rings
from npy_files import (
    MODES,
    UNMAPPED_MODES,
    assert_ran,
    assert_same,
    evict,
    numbered,
    require_a_disk,
    require_backend,
    saved,
)

from bedplate import NpyArray

DATA = numbered(4096, 1024)
SPREAD = np.random.default_rng(0).permutation(512) * 8
"""Rows too far apart to share a read."""


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, DATA)


@pytest.fixture
def cold_path(path):
    require_a_disk(path.parent)
    evict(path)
    return path


def opened(path, mode):
    """An array that is known to read in `mode`, or a skip that says why it cannot."""
    require_backend(mode, path)
    with NpyArray(path, io=mode) as trial:
        trial[[0]]
        assert_ran(trial, mode, path)
    return NpyArray(path, io=mode)


def backend_for(array, ids):
    assert_same(array[ids], DATA[ids])
    return array.stats()["backend"]


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_forced_back_end_runs_on_cold_and_cached_data(cold_path, mode):
    require_backend(mode, cold_path)
    array = NpyArray(cold_path, io=mode)
    assert [backend_for(array, SPREAD), backend_for(array, SPREAD)] == [mode, mode]


@needs_rings
def test_auto_reads_cold_rows_into_the_cache_and_then_maps_them(cold_path):
    array = NpyArray(cold_path)
    assert backend_for(array, SPREAD) == "ring"
    requests = array.stats()["requests"]
    assert backend_for(array, SPREAD) == "mapped"
    assert array.stats()["requests"] == requests == len(SPREAD)


@needs_rings
@pytest.mark.parametrize("mode", MODES)
def test_dense_blocks_and_scattered_rows_in_one_cold_batch(cold_path, mode):
    ids = np.concatenate([SPREAD, np.arange(500, 1600, 2), np.arange(3500, 4096)])
    array = NpyArray(cold_path, io=mode)
    assert backend_for(array, ids) == mode.replace("auto", "ring")
    assert array.stats()["bytes"] < DATA.nbytes


@needs_rings
def test_auto_reads_a_partly_cached_batch(cold_path):
    NpyArray(cold_path, io="pread")[:2048]
    assert backend_for(NpyArray(cold_path), SPREAD) == "ring"


@needs_rings
def test_auto_stops_faulting_when_small_batches_turn_cold(cold_path):
    array = NpyArray(cold_path)
    for _ in range(3):
        array[:1], array[[0]]
    assert array.stats()["backend"] == "mapped"
    assert backend_for(array, SPREAD[:200] + 4) == "ring"


@needs_rings
def test_auto_bypasses_the_cache_for_cold_data_that_is_larger_than_memory(cold_path):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    os.truncate(cold_path, 128 + 2 * memory)
    array = NpyArray(cold_path, dtype="i4", shape=(-1, 1024), offset=128)
    assert [backend_for(array, SPREAD), backend_for(array, SPREAD)] == ["direct", "direct"]


@pytest.mark.parametrize("mode", UNMAPPED_MODES)
def test_repeats_and_neighbours_share_a_read(tmp_path, mode):
    array = opened(saved(tmp_path, numbered(10_000, 100)), mode)
    array[[9000, 3, 1, 9000, 1, 5]]
    stats = array.stats()
    assert stats["requests"] == 2
    assert 6 * 400 <= stats["bytes"] <= (3 * 4096 if mode == "direct" else 6 * 400)


@pytest.mark.parametrize("mode", MODES)
def test_only_auto_and_mapped_map_the_file_and_nothing_outlives_the_array(path, mode):
    def uses():
        return str(path) in Path("/proc/self/maps").read_text(), bool(descriptors(path))

    array = opened(path, mode)
    array[SPREAD], array[5:9], array[3], array[3]
    assert uses() == (mode not in UNMAPPED_MODES, True)
    del array
    assert uses() == (False, False)


@pytest.mark.parametrize("mode", MODES)
def test_a_file_cut_short_between_calls_is_an_error(path, mode):
    array = opened(path, mode)
    array[[-1]], array[[-1]]
    os.truncate(path, 5000)
    for read in (lambda: array[[-1]], lambda: array[0], lambda: array[:], array.submit([-1]).wait):
        with pytest.raises(OSError, match=r"a\.npy was cut short .* has 5000"):
            read()


@pytest.mark.parametrize("mode", UNMAPPED_MODES)
def test_a_file_cut_short_during_a_call_is_an_error_where_nothing_is_mapped(tmp_path, mode):
    for _ in range(3):
        path = saved(tmp_path, DATA)
        array, out = opened(path, mode), np.empty_like(DATA[SPREAD])
        cutter = threading.Timer(0.005, os.truncate, (path, 8192))
        cutter.start()
        with pytest.raises(OSError, match="cut short"):
            while True:
                array.index_select(SPREAD, out)
                assert_same(out[::100], DATA[SPREAD[::100]])
        cutter.join()


@pytest.mark.parametrize("mode", MODES)
def test_new_values_are_seen_but_a_different_array_is_an_error(tmp_path, mode):
    path = saved(tmp_path, numbered(10, 4))
    os.utime(path, (0, 0))
    array = opened(path, mode)
    array[[1]]
    np.save(path, -numbered(10, 4))
    os.utime(path, (1, 1))
    assert array[1].tolist() == [-4, -5, -6, -7]
    np.save(path, numbered(8, 5))
    with pytest.raises(ValueError, match="overwritten with a different array"):
        array[1]


@pytest.mark.parametrize("mode", MODES)
def test_an_overwrite_that_keeps_the_modification_time_is_noticed(tmp_path, mode):
    path = saved(tmp_path, numbered(10, 4))
    os.utime(path, (0, 0))
    array = opened(path, mode)
    path.chmod(0o600)
    path = path.rename(tmp_path / "b.npy")
    assert array[1].tolist() == [4, 5, 6, 7]
    verified_at = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == verified_at:  # File times may tick only every few ms.
        np.save(path, numbered(10, 4, np.float64))
        os.utime(path, (0, 0))
    with pytest.raises(ValueError, match="overwritten with a different array"):
        array[1]


@pytest.mark.parametrize("mode", MODES)
def test_a_file_whose_name_was_taken_by_another_is_still_read(tmp_path, path, mode):
    array = opened(path, mode)
    os.replace(saved(tmp_path, -DATA, "b.npy"), path)
    assert_same(array[SPREAD], DATA[SPREAD])


PEAK_GROWTH = """
    import re, sys, threading
    import numpy as np
    from bedplate import NpyArray

    def kibibytes(name):
        return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

    array, count, threads = NpyArray(sys.argv[1], io=sys.argv[2]), *map(int, sys.argv[3:])
    ids = np.random.default_rng(0).integers(0, len(array), count, np.int64)
    outs = [np.ones((count, *array.shape[1:]), array.dtype) for _ in range(threads)]
    workers = [threading.Thread(target=array.index_select, args=(ids, out)) for out in outs]
    before = kibibytes("VmRSS")
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    print((kibibytes("VmHWM") - before) >> 10)
    assert all((out[:, 0] == ids * array.shape[1]).all() for out in outs)
    assert array.stats()["backend"] == sys.argv[2]
"""


@pytest.mark.parametrize("mode", UNMAPPED_MODES)
def test_a_million_ids_take_a_few_words_each(tmp_path, mode):
    path = saved(tmp_path, numbered(1_000_000, 16))
    require_backend(mode, path)
    scratch_mib, words_per_id = 8, 7
    assert int(run_python(PEAK_GROWTH, path, mode, 1_000_000, 1)) < scratch_mib + words_per_id * 8


def test_scratch_stays_under_its_cap_whatever_the_rows_and_threads(tmp_path):
    path = saved(tmp_path, numbered(4, 2 << 20))
    require_backend("direct", path)
    env = {"BEDPLATE_SCRATCH_MIB": 2}
    assert int(run_python(PEAK_GROWTH, path, "direct", 2, 6, env=env)) < 2 + 4


def test_a_bad_scratch_limit_is_named(path):
    require_backend("direct", path)
    source = """
        import sys, bedplate
        try:
            bedplate.NpyArray(sys.argv[1], io="direct")[0]
        except ValueError as error:
            print(error)
    """
    assert 'SCRATCH_MIB is "1G"' in run_python(source, path, env={"BEDPLATE_SCRATCH_MIB": "1G"})
