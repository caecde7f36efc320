"""Views that convert rows as they are gathered."""

import ctypes
import pickle
import platform

import ml_dtypes
import numba
import numpy as np
import pytest
from isolation import run_python
from npy_files import MODES

from bedplate import NpyArray

FLOAT8 = [f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
SMALL_TYPES = ["float16", "bfloat16", *FLOAT8, "int8", "uint8"]
pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")


def dtype_called(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def opened(folder, table, **options):
    table.tofile(folder / "table.bin")
    return NpyArray(folder / "table.bin", dtype=table.dtype, shape=table.shape, offset=0, **options)


def every_value(name):
    size = dtype_called(name).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(dtype_called(name))


def hard_float32():
    """Each upper half, with lower halves at and beside the ties of both half types."""
    lower = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x2000, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    return ((np.arange(2**16)[:, None] << 16) + lower).astype("u4").view("f4").ravel()


def assert_same(got, expected):
    """Bit for bit, but for which NaN."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    bits, is_nan = f"u{got.itemsize}", np.isnan(expected)
    assert np.array_equal(np.isnan(got), is_nan)
    assert np.array_equal(got.view(bits)[~is_nan], expected.view(bits)[~is_nan])


# Rows of 4 are converted one element at a time, and rows of 64 by the vector kernels.
@pytest.mark.parametrize("width", [4, 64])
@pytest.mark.parametrize("name", SMALL_TYPES)
def test_every_value_widens_as_in_numpy(tmp_path, name, width):
    table = every_value(name).reshape(-1, width)
    array, ids = opened(tmp_path, table), np.arange(-len(table), 0)
    assert_same(array.astype("float32")[ids], table.astype("f4"))
    scales = np.random.default_rng(0).lognormal(0, 20, len(table)).astype("f4")
    assert_same(array.astype("f4", scale=scales)[ids], table.astype("f4") * scales[:, None])
    assert_same(array.astype("f4", scale=0.1)[ids], table.astype("f4") * np.float32(0.1))


@pytest.mark.parametrize("width", [4, 64])
@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_float32_rounds_as_in_numpy(tmp_path, name, width):
    table = hard_float32().reshape(-1, width)
    assert_same(opened(tmp_path, table).astype(name)[:], table.astype(dtype_called(name)))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets the mode in x86's own terms")
@pytest.mark.parametrize("io", ["mapped", "pread"])
@pytest.mark.parametrize("width", [4, 64])
def test_the_callers_float_mode_changes_nothing_and_is_kept(tmp_path, io, width):
    libm, usual, during = ctypes.CDLL("libm.so.6"), np.zeros(8, "u4"), np.zeros(8, "u4")
    libm.fegetenv(usual.ctypes)
    odd = usual.copy()
    odd[7] = 0x8000 | 0x4000 | 0x1000 | 0x40  # Flush to zero, round up, and trap all but inexact.
    cases = [(every_value(name), "float32", 1e-38) for name in SMALL_TYPES]
    cases += [(hard_float32(), name, None) for name in ("float16", "bfloat16")]
    for values, name, scale in cases:
        view = opened(tmp_path, values.reshape(-1, width), io=io).astype(name, scale=scale)
        ids = np.arange(len(view))
        expected = view[ids]
        libm.fesetenv(odd.ctypes)
        try:
            got = view[ids]
            libm.fegetenv(during.ctypes)
        finally:
            libm.fesetenv(usual.ctypes)
        assert got.tobytes() == expected.tobytes()
        assert during[7] == odd[7]
        view.close()


@pytest.mark.parametrize("io", MODES)
@pytest.mark.parametrize(("stored", "order"), [("<f2", "C"), (">f2", "C"), ("<f2", "F")])
def test_a_view_does_all_that_an_array_does(tmp_path, io, stored, order):
    random = np.random.default_rng(0)
    table, scales = random.normal(size=(900, 3, 7)).astype(stored), random.random((900, 1, 1), "f4")
    for number, shard in enumerate(np.array_split(table, 4)):
        np.save(tmp_path / f"{number}.npy", np.asarray(shard, order=order))
    expected, ids = table.astype("f4") * scales, random.integers(-900, 900, 2000)
    with NpyArray(tmp_path / "*.npy", io=io) as array:
        view = array.astype(np.float32, scale=scales)
    scales[:] = 0
    for each in view, pickle.loads(pickle.dumps(view)):
        assert (each.dtype, each.shape, each.nbytes) == ("f4", table.shape, expected.nbytes)
        for key in ids, ids[:5], 3, np.s_[200:700], np.s_[::-3], np.s_[ids, 1], np.s_[:0]:
            assert_same(each[key], expected[key])
        assert_same(each.submit(ids).wait(), expected[ids])
        assert_same(each.index_select(ids, np.empty((2000, 3, 7), "f4")), expected[ids])


def test_a_kernel_gathers_from_shards_and_from_a_view(tmp_path):
    table = np.arange(60, dtype="f2").reshape(20, 3)
    for number, shard in enumerate(np.array_split(table, 3)):
        np.save(tmp_path / f"{number}.npy", shard.astype("f4"))
    np.save(tmp_path / "half.npy", table)
    gather, ids = numba.njit(lambda array, ids: array[ids]), np.array([19, 0, -9])
    assert_same(gather(NpyArray(tmp_path / "?.npy"), ids), table[ids].astype("f4"))
    view = NpyArray(tmp_path / "half.npy").astype("float32", scale=2)
    assert_same(gather(view, ids), table[ids].astype("f4") * 2)


@pytest.mark.parametrize("shape", [(1, 2**24), (2**14, 2**10)])
def test_converting_needs_little_memory_besides_the_output(tmp_path, shape):
    np.save(tmp_path / "table.npy", np.resize(np.arange(2047, dtype="f4"), shape))
    growth = run_python(
        """
        import re, sys, numpy as np, bedplate
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        view = bedplate.NpyArray(sys.argv[1], io="pread").astype("float16")
        out, ids = np.ones(view.shape, "f2"), np.arange(len(view))
        before = peak()
        view.index_select(ids, out)
        print(peak() - before)
        assert np.array_equal(out, np.load(sys.argv[1]))
        """,
        tmp_path / "table.npy",
    )
    assert int(growth) < 32 << 10  # In KiB. The stored rows take 64 MiB.


def test_what_cannot_be_converted_is_refused_by_name(tmp_path):
    array = opened(tmp_path, np.ones((4, 3), "f4"))
    assert_same(array.astype("float32")[:], array[:])
    with pytest.raises(Exception, match="float32 cannot be converted to int8"):
        array.astype("int8")
    with pytest.raises(TypeError, match="not to >f2"):
        array.astype(">f2")
    with pytest.raises(Exception, match="only a conversion to float32 can be scaled"):
        array.astype("float16", scale=2)
    with pytest.raises(Exception, match="converts already"):
        array.astype("float16").astype("float32")
    array = opened(tmp_path, np.ones((4, 4), "i1"))
    for shape in (3,), (1, 4), (4, 4), (0,):
        with pytest.raises(ValueError, match="one for each of the 4 rows"):
            array.astype("float32", scale=np.ones(shape))
    with pytest.raises(TypeError, match="real numbers"):
        array.astype("float32", scale="2")
