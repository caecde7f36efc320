"""Where a small save's time goes, by system call, with no library around them."""

import ctypes
import os
import tempfile
from pathlib import Path

import numpy as np
from harness import Benchmark, build_cpp
from results import WORK

CASE = "system calls of a 32 B save"
WAYS = ("the original's", "unnamed, then linked", "the same, folder kept open", "renamed")
STAGES = ("check", "open", "write", "publish", "close", "all")
SAVES_PER_ROUND = 50


def print_profile(bench: Benchmark) -> None:
    """Median microseconds. The ways take turns to go first."""
    if not bench.has_peers or bench.only not in CASE:
        return
    time_calls = build_cpp(Path(__file__).with_suffix(".cpp")).time_calls
    time_calls.restype = ctypes.c_bool
    spent = np.zeros((len(WAYS), bench.rounds, SAVES_PER_ROUND, len(STAGES)))
    with tempfile.TemporaryDirectory(dir=WORK.absolute()) as folder:
        kept = os.open(folder, os.O_PATH)
        for turn, place, save in np.ndindex(bench.rounds, len(WAYS), SAVES_PER_ROUND):
            way = (turn + place) % len(WAYS)
            name = b"ids_rank_%d_batch_%d_step_%d" % (way, turn, save)
            if not time_calls(way, os.fsencode(folder), kept, name, spent[way, turn, save].ctypes):
                print(f"\n{CASE}: skipped; it needs O_TMPFILE, and Linux 6.10 or root")
                return
        os.close(kept)
    spent[..., -1] = spent.sum(axis=-1)
    print(f"\n{CASE} (us)\n{'':30}", *(f"{stage:>8}" for stage in STAGES))
    for way, medians in zip(WAYS, np.median(spent, axis=(1, 2)), strict=True):
        print(f"  {way:28}", *(f"{median:8.1f}" for median in medians))
