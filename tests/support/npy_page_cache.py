"""Tables that seem larger than memory, and counting what comes from the disk."""

import os
import time

import numpy as np
from npy_files import evict, require_a_disk

MIB = 1 << 20


def beyond_memory(folder, written):
    """The path of a cold, sparse table twice the size of memory, and the options that open it.

    Rows are 1 KiB. Those in the first `written` bytes are filled with their own number.
    """
    require_a_disk(folder)
    path = folder / "large.bin"
    np.arange(written // 1024, dtype=np.int32).repeat(256).tofile(path)
    os.truncate(path, 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    evict(path)
    return path, {"dtype": "i4", "shape": (-1, 256), "offset": 0}


def io_count(name, task="self"):
    """A counter of /proc/self/io, such as `rchar`. The task may also be `thread-self`."""
    with open(f"/proc/{task}/io") as file:
        return int(dict(line.split(":") for line in file)[name])


def disk_bytes():
    """What all the threads of this process have asked a disk for."""
    return io_count("read_bytes")


def wait_for_disk_bytes(total):
    """Return once background threads have brought `disk_bytes` to `total`."""
    deadline = time.monotonic() + 60
    while disk_bytes() < total:
        assert time.monotonic() < deadline, f"{total - disk_bytes()} bytes were never read"
        time.sleep(0.001)
