"""Files for the row gather's tests, and control over whether they are cached."""

import ctypes
import mmap
import os
import struct

import numpy as np
from npy_kernel import has_rings

MODES = ("auto", "mapped", "ring", "direct", "pread")
UNMAPPED_MODES = ("ring", "direct", "pread")


def numbered(rows, columns, dtype=np.int32):
    """An array in which no two elements are equal."""
    return np.arange(rows * columns, dtype=dtype).reshape(rows, columns)


def noise(shape, dtype, seed=0):
    """An array of random bytes."""
    array = np.zeros(shape, dtype)
    if array.nbytes:
        raw = array.reshape(-1).view(np.uint8)
        raw[:] = np.random.default_rng(seed).integers(0, 256, raw.size, np.uint8)
    return array


def saved(folder, array, name="a.npy"):
    np.save(folder / name, array)
    return folder / name


def written(folder, contents, name="a.npy"):
    (folder / name).write_bytes(contents)
    return folder / name


def npy_bytes(header, data=b"", *, version=1, header_length=None):
    """A .npy file with the given header text, padded to `header_length` if there is one."""
    text = header.encode("utf-8" if version == 3 else "latin-1")
    if header_length is not None:
        text = text.ljust(header_length - 1) + b"\n"
    length = struct.pack("<H" if version == 1 else "<I", len(text))
    return b"\x93NUMPY" + bytes([version, 0]) + length + text + data


def assert_same(found, expected):
    """Equal in type, shape and bytes, so that NaNs count. A record's padding does not."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.names:
        for name in expected.dtype.names:
            assert_same(found[name], expected[name])
    else:
        assert found.tobytes() == expected.tobytes()


def evict(path, offset=0, length=0):
    """Drop part of a file from the page cache, by default all. Mapped pages stay."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), offset, length, os.POSIX_FADV_DONTNEED)


def cached_pages(path, length=0):
    """How many of the file's pages are in the page cache, or of its first `length` bytes."""
    with open(path, "rb") as file:
        mapping = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ)
    contents = np.frombuffer(mapping, np.uint8)
    states = np.zeros(-(-contents.size // mmap.PAGESIZE), np.uint8)
    start, length = ctypes.c_void_p(contents.ctypes.data), ctypes.c_size_t(contents.size)
    assert ctypes.CDLL(None).mincore(start, length, ctypes.c_void_p(states.ctypes.data)) == 0
    return int((states & 1).sum())


def _skip(reason):
    import pytest  # Not at the top, where it would double the start-up time of child processes.

    pytest.skip(reason)


def _refusal(mode, path):
    """Why this system cannot read `path` in `mode`, if it cannot."""
    if mode == "ring" and not has_rings():
        return "this system denies io_uring"
    if mode == "direct":
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_DIRECT))
        except OSError as error:
            return f"the file system refuses O_DIRECT: {error}"
    return None


def require_backend(mode, path):
    """Skip unless `path` can be read in `mode`."""
    if reason := _refusal(mode, path):
        _skip(reason)


def assert_ran(reader, mode, path):
    """The latest read used `mode`, or its fallback if this system refuses that for `path`."""
    while _refusal(mode, path):
        mode = {"direct": "ring", "ring": "pread"}[mode]
    allowed = MODES[1:] if mode == "auto" else [mode]
    assert reader.stats()["backend"] in allowed


def require_a_disk(folder):
    """Skip unless files in `folder` can be evicted and read directly."""
    path = folder / "disk-probe"
    path.write_bytes(bytes(range(256)) * 16)
    evict(path)
    require_backend("direct", path)
    if cached_pages(path):
        _skip(f"files under {folder} cannot be dropped from the page cache")
