"""Reading ahead when a cold table is read in order."""

import itertools
import os

import numpy as np
import pytest
from descriptors import descriptors
from npy_files import assert_same, cached_pages, evict, numbered, require_a_disk, saved
from npy_page_cache import MIB, beyond_memory, disk_bytes, io_count, wait_for_disk_bytes

from bedplate import NpyArray

DATA = numbered(32 * 1024, 256)
"""32 MiB, in rows of 1 KiB."""

MODES = ["auto", "mapped", "ring", "pread"]
WAYS = {
    "rows": (1, lambda array, first, end: array[first][None]),
    "ids": (32, lambda array, first, end: array[np.arange(first, end)]),
    "requests": (100, lambda array, first, end: array.submit(np.arange(first, end)).wait()),
    "short slices": (3, lambda array, first, end: array[first:end]),
    "long slices": (1024, lambda array, first, end: array[first:end]),
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("read-ahead")
    require_a_disk(folder)
    path = saved(folder, DATA)
    # The first use of our code may fetch it from the disk, which `disk_bytes` would count.
    for mode, way in itertools.product(MODES, WAYS):
        evict(path)
        with NpyArray(path, io=mode) as array:
            read_in_order(array, 1024, way)
    return path


@pytest.fixture
def path(table):
    # Waits for what the last test left on its way from the disk, which cannot be evicted yet.
    table.read_bytes()
    evict(table)
    return table


def read_in_order(array, rows, way="ids"):
    step, read = WAYS[way]
    for first in range(0, rows, step):
        end = min(rows, first + step)
        assert read(array, first, end).tobytes() == DATA[first:end].tobytes()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mode", MODES)
def test_the_rows_after_those_read_in_order_are_fetched_unasked(path, mode, way):
    before = disk_bytes()
    with NpyArray(path, io=mode) as array:
        read_in_order(array, 2048, way)
        wait_for_disk_bytes(before + 7 * MIB)
    assert disk_bytes() - before < 14 * MIB


def test_iteration_reads_ahead(path):
    before = disk_bytes()
    with NpyArray(path) as array:
        for row, expected in zip(array, DATA[:8000], strict=False):
            assert row[0] == expected[0]
        wait_for_disk_bytes(before + 24 * MIB)


@pytest.mark.parametrize("skipped", ["rows", "batches"])
def test_a_reader_that_skips_is_read_ahead_of_too(path, skipped):
    before = disk_bytes()
    with NpyArray(path) as array:
        for first in range(0, 2048, 256):
            key = slice(first, first + 256, 4) if skipped == "rows" else slice(first, first + 64)
            assert_same(array[key], DATA[key])
        wait_for_disk_bytes(before + 6 * MIB)


def test_the_next_file_is_fetched_before_it_is_reached(tmp_path):
    require_a_disk(tmp_path)
    parts = np.split(DATA[:8192], [1000, 1000, 2100, 5000])
    paths = [saved(tmp_path, part, f"{number}.npy") for number, part in enumerate(parts)]
    with NpyArray(paths) as array:
        for path in paths:
            evict(path)
        before = disk_bytes()
        read_in_order(array, 2048)
        wait_for_disk_bytes(before + 7 * MIB)
        read_in_order(array, 8192, "requests")


def test_nothing_is_read_ahead_of_scattered_rows_or_in_direct_mode(path):
    for mode, firsts in ("auto", range(32_000, 0, -500)), ("direct", range(0, 2048, 32)):
        evict(path)
        with NpyArray(path, io=mode) as array:
            for first in firsts:
                assert_same(array[first : first + 32], DATA[first : first + 32])
        assert cached_pages(path) <= (64 * 9 + 8 if mode == "auto" else 8)


def test_a_short_run_reads_little_more_than_itself(path):
    with NpyArray(path) as array:
        before = disk_bytes()
        read_in_order(array, 10, "rows")
    assert disk_bytes() - before <= 128 << 10


def test_short_slices_of_a_cached_table_are_not_probed_one_by_one(table):
    table.read_bytes()
    with NpyArray(table, io="mapped") as array:
        before = io_count("syscr", "thread-self")
        for _ in range(1000):
            assert_same(array[5:8], DATA[5:8])
        # A copy that is preempted seems slow, and the next slice is then probed.
        assert io_count("syscr", "thread-self") - before < 500


def test_closing_leaves_no_thread_with_the_file(path):
    # With no lease, which its keeper might be in the middle of giving up.
    with NpyArray(path, io="mapped") as array:
        read_in_order(array, 8192, "long slices")
    with open("/proc/self/maps") as maps:
        assert not descriptors(path) and str(path) not in maps.read()


@pytest.mark.parametrize("mode", ["auto", "ring", "pread"])
def test_a_file_cut_short_ahead_of_the_reader_is_an_error(tmp_path, mode):
    path = saved(tmp_path, DATA[:8192])
    evict(path)
    with NpyArray(path, io=mode) as array:
        read_in_order(array, 1024)
        os.truncate(path, 3 * MIB)
        with pytest.raises(OSError, match="cut short"):
            array[1024:1056]


def test_a_scan_of_a_table_larger_than_memory_is_evicted_behind_the_reader(tmp_path):
    path, options = beyond_memory(tmp_path, 256 * MIB)
    with NpyArray(path, **options) as array:
        for first in range(0, 256 * 1024, 512):
            assert array[first : first + 512][-1, 0] == first + 511
    assert cached_pages(path, 64 * MIB) < 16 * MIB // 4096
