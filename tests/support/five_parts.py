"""Uses each of the five parts once, in the current folder. Needs only NumPy and a C++ compiler."""

import ctypes
import os
import sys

import numpy as np

import bedplate
from bedplate.metal import Function, Library, Module

SOURCE = """#include <metal_stdlib>
using namespace metal;
kernel void wave(device float* x [[buffer(0)]], uint i [[thread_position_in_grid]]) {
  x[i] = sin(x[i]) + 1.0f;
}"""
FUNCTIONS = {"wave": Function(["handle"], ["blockIdx.x", "threadIdx.x"])}
ATOMIC_SOURCE = """#include <metal_stdlib>
using namespace metal;
kernel void add_up(device atomic_uint* total, uint i [[thread_position_in_grid]]) {
  atomic_fetch_add_explicit(total, i, memory_order_relaxed);
}"""


def pool():
    visits = np.zeros(10_000, np.uint8)
    sizes, pointers = ctypes.POINTER(ctypes.c_size_t), ctypes.POINTER(ctypes.c_void_p)

    @ctypes.CFUNCTYPE(None, pointers, sizes, sizes, ctypes.c_void_p)
    def visit(arrays, dimensions, _steps, _data):
        visits[arrays[0] - visits.ctypes.data :][: dimensions[0]] += 1

    size = ctypes.c_size_t
    array, length, step = map(ctypes.byref, [size(visits.ctypes.data), size(len(visits)), size(1)])
    parallel_for = ctypes.CDLL(bedplate.library_path()).bedplate_parallel_for
    parallel_for(visit, array, length, step, None, size(0), size(1), 2)
    assert (visits == 1).all()


def rows():
    table = np.arange(4000, dtype=np.float16).reshape(100, 40)
    np.save("table.npy", table)
    found = bedplate.NpyArray("table.npy").astype(np.float32)[[7, 0, -1]]
    np.testing.assert_array_equal(found, table[[7, 0, -1]])


def tokens():
    np.save("tokens.npy", np.arange(1025, dtype=np.uint16))
    ids, targets = next(bedplate.TokenStream("tokens.npy", batch=4, length=64))
    assert ids.shape == (4, 64) and (targets == ids + 1).all()


def saving():
    values = np.arange(12, dtype=np.float32)
    bedplate.save_with_output(values, batch_idx=-1, step_idx=1, file_path="out", rank_id=0)
    np.testing.assert_array_equal(bedplate.read_output("out_rank_0_step_1"), values)


def metal():
    start = np.linspace(0, 3, 100, dtype=np.float32)
    for device in ("checked", "native"):
        x = start.copy()
        Module.from_source(SOURCE, FUNCTIONS).kernel("wave", device=device)(x, 2, 50)
        np.testing.assert_allclose(x, np.sin(start) + 1, rtol=1e-6)
        total = np.zeros(1, np.uint32)
        Library(ATOMIC_SOURCE, device=device).kernel("add_up")(total, threads=1000, group_size=50)
        assert total[0] == sum(range(1000))


if __name__ == "__main__":
    assert bedplate.library_path().startswith(sys.prefix)
    for part in (pool, rows, tokens, saving, metal):
        part()
    print(bedplate.__version__, os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION"))
