"""Ctrl-C during a gather."""

import time

import numpy as np
import pytest
from interrupts import interrupt
from isolation import run_python
from npy_files import MODES

from bedplate import NpyArray

ROWS, ROW_BYTES = 1 << 20, 1 << 12


def assert_stops_part_way(array, ids):
    """The output has 4 GiB, and most of its pages are never touched."""
    out = np.zeros((ROWS, ROW_BYTES), np.uint8)
    interrupt(lambda: array.index_select(ids, out), after=0.05)
    sample = out[::1024, -1].copy()
    assert not sample.all()
    time.sleep(0.05)
    assert (out[::1024, -1] == sample).all()
    assert array[[0, 1]].all()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("io", MODES)
def test_a_gather_stops_part_way_and_then_writes_no_more(tmp_path, io, order):
    np.save(tmp_path / "a.npy", np.ones((64, ROW_BYTES), np.uint8, order))
    assert_stops_part_way(NpyArray(tmp_path / "a.npy", io=io, threads=2), np.arange(ROWS) % 64)


@pytest.mark.parametrize("key", [np.s_[:], np.s_[::2], np.s_[:, 1:], np.arange(0, ROWS, 2)])
@pytest.mark.parametrize("io", MODES)
def test_reading_a_cold_file_stops_part_way(tmp_path, io, key):
    with open(tmp_path / "sparse", "wb") as sparse:
        sparse.truncate(ROWS * ROW_BYTES)
    array = NpyArray(tmp_path / "sparse", io=io, dtype="uint8", shape=(ROWS, ROW_BYTES))
    interrupt(lambda: array[key])
    assert array.stats()["bytes"] < ROWS * ROW_BYTES // 2


def test_a_handler_can_gather_while_its_own_thread_holds_all_the_scratch(tmp_path):
    script = """
        import numpy as np, pytest, interrupts
        from bedplate import NpyArray
        with open("sparse", "wb") as sparse:
            sparse.truncate(4 << 30)
        array = NpyArray("sparse", io="direct", dtype="uint8", shape=(1 << 20, 4096))
        def gather_and_stop():
            assert not array[[1, 2]].any()
            interrupts.ctrl_c()
        with pytest.raises(KeyboardInterrupt), interrupts.alarm(gather_and_stop):
            array[:]
    """
    run_python(script, cwd=tmp_path, env={"BEDPLATE_SCRATCH_MIB": 1}, timeout=100)
