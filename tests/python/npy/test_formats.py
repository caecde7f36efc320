"""Every form of file that users have gives NumPy's values, or a refusal that says what to do."""

import errno
import json
import os
import struct
import warnings
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from isolation import reference_data, run_python
from npy_files import (
    MODES,
    assert_ran,
    assert_same,
    noise,
    npy_bytes,
    numbered,
    require_backend,
    saved,
    written,
)

from bedplate import NpyArray

DATA = numbered(100, 12, np.float32)
IDS = [99, 0, 7, 7, -2]
HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': (100, 12), }"


def load(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.load(path, max_header_size=1 << 20)


def assert_reads_like(expected, path, member=None, **options):
    ids = np.random.default_rng(0).integers(-len(expected), len(expected) or 1, len(expected) * 2)
    for mode in MODES:
        array = NpyArray(path, member, mode, **options)
        assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
        assert_same(array[ids], expected[ids])
        assert_same(array[:], expected)
        if expected.nbytes:
            assert_ran(array, mode, path)


@pytest.mark.parametrize("folder", ["npy/forms", "npy/public"])
def test_reference_files_read_as_numpy_reads_them(folder):
    read = 0
    for path in sorted(reference_data(folder).rglob("*.np[yz]")):
        members = [None] if path.suffix == ".npy" else zipfile.ZipFile(path).namelist()
        for member in members:
            try:
                expected = load(path) if member is None else load(path)[member]
            except ValueError:
                expected = None
            if path.name == "e5m2.npy":
                assert NpyArray(path).dtype == ml_dtypes.float8_e5m2
            elif expected is None or expected.ndim == 0:
                with pytest.raises(ValueError, match=r"object array|0-d array|cut short|deflated"):
                    NpyArray(path, member)
            else:
                assert_reads_like(expected, path, member)
                read += 1
    assert read >= 10


@pytest.mark.parametrize(
    ("header", "options"),
    [
        (HEADER, {}),
        (HEADER, {"version": 2, "header_length": 116}),
        (HEADER, {"version": 3, "header_length": 116}),
        (HEADER, {"header_length": 63}),
        (HEADER, {"header_length": 4086}),
        (HEADER, {"header_length": 266}),  # 0x0A is in these two lengths.
        (HEADER, {"header_length": 2614}),
        (HEADER.replace("100, 12", "100L, 12L").replace("'<", "u'<"), {}),
        ('{"shape":(100,12),"descr":"<f4","fortran_order":False}', {}),
        (HEADER.replace(", 'shape", ",  # why\n\t'shape"), {}),
        *[(HEADER.replace("<f4", name), {}) for name in ("=f4", "f4", "|f4", "float32", "<f")],
    ],
)
def test_headers_as_other_writers_spell_them(tmp_path, header, options):
    path = written(tmp_path, npy_bytes(header, DATA.tobytes() + b"trailing", **options))
    assert_same(load(path), DATA)
    assert_reads_like(DATA, path)


DTYPES = [
    *["?", "i1", ">u2", ">i8", "f2", ">f4", np.longdouble, ">c8", ">c16", "S5", "<U3", ">U3", "V7"],
    *["M8", ">M8[ns]", "m8[10ms]"],
    [("é", "<f4"), ('it\'s "x"\\\n\x00', ">i2")],
    [("名前", "<U2")],
    [(("title", "a"), "<f4"), ("b", ">f8", (2, 3)), ("c", [("d", ">i2"), ("e", "S3")], (2,))],
    np.dtype([("a", "u1"), ("b", ">f8"), ("c", [("d", "<i2")])], align=True),
    np.dtype({"names": ["a"], "formats": [">i4"], "offsets": [4], "itemsize": 12}),
    [(f"f{number}", "<f4") for number in range(5000)],
]


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: ascii(dtype)[:30])
@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_every_kind_of_dtype(tmp_path, dtype):
    data = noise((4, 2), dtype)
    path = saved(tmp_path, data)
    assert_same(NpyArray(path)[[3, 0]], data[[3, 0]])
    assert_same(NpyArray(path, dtype=dtype, shape=(4, 2))[:], data)
    native = data.dtype.newbyteorder("=")
    assert NpyArray(path, native_order=True).dtype == native
    for name in (data.dtype.names or [...])[:3]:
        for options in ({"native_order": True}, {"dtype": native}):
            found = NpyArray(path, **options)[:][name]
            assert_same(found, data[name].astype(found.dtype))


def test_big_endian_rows_are_swapped_for_a_native_out(tmp_path):
    array = NpyArray(saved(tmp_path, DATA.astype(">f4")))
    assert_same(array.index_select(IDS, np.empty((5, 12), np.float32)), DATA[IDS])
    request = array.submit(IDS, np.empty((5, 12), np.float32))
    assert_same(request.wait(), DATA[IDS])
    assert_same(request.wait(), DATA[IDS])


@pytest.mark.parametrize("shape", [(100, 12), (9, 2, 3, 4), (1, 3, 4), (6, 1), (3, 50_000)])
def test_fortran_order(tmp_path, shape):
    data = np.asfortranarray(noise(shape, ">i2"))
    header = f"{{'descr': '>i2', 'fortran_order': True, 'shape': {shape}}}"
    assert_reads_like(data, written(tmp_path, npy_bytes(header, data.tobytes("F"))))


def test_fortran_order_reads_only_the_elements_asked_for(tmp_path):
    array = NpyArray(saved(tmp_path, np.asfortranarray(numbered(50_000, 8))), io="pread")
    assert_same(array[7], np.arange(56, 64, dtype=np.int32))
    assert array.stats() == {
        "backend": "pread",
        "requests": 8,
        "bytes": 32,
        "slow_calls": 0,
        "slow_reason": None,
        "cache_hits": 0,
        "cache_misses": 0,
        "cache_capacity": 0,
    }


@pytest.mark.parametrize("shape", [(0, 12), (100, 0), (0,), (5, 0, 3)])
def test_arrays_without_data_open(tmp_path, shape):
    data = np.zeros(shape, np.float32)
    assert_reads_like(data, saved(tmp_path, data))
    with pytest.raises(IndexError):
        NpyArray(tmp_path / "a.npy")[shape[0]]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
def test_types_that_numpy_lacks_work_through_an_override(tmp_path, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    data = (DATA / 100).astype(dtype)
    assert_reads_like(data, saved(tmp_path, data), dtype=dtype)
    assert_reads_like(data, saved(tmp_path, data.view(f"u{dtype.itemsize}"), "b.npy"), dtype=name)


def test_bfloat16_is_opaque_bytes_without_ml_dtypes(tmp_path):
    source = """
        import sys
        sys.modules["ml_dtypes"] = None
        import bedplate
        row = bedplate.NpyArray(sys.argv[1], dtype="bfloat16")[[1]]
        print(row.dtype, row.tobytes().hex())
    """
    path = saved(tmp_path, np.arange(3).astype(ml_dtypes.bfloat16))
    assert run_python(source, path) == "|V2 803f\n"


@pytest.mark.parametrize(
    ("stored", "options", "error", "text"),
    [
        ("f4", {"dtype": "i4"}, TypeError, "elements are float32, but int32 was stated"),
        ("f4", {"dtype": ">f4"}, TypeError, "but '>f4' was stated"),
        ("f2", {"dtype": "bfloat16"}, TypeError, "elements are float16, but bfloat16"),
        ("V4", {"dtype": "bfloat16"}, TypeError, "but bfloat16"),
        ("f4", {"dtype": ("f4", 3)}, TypeError, "as part of the shape"),
        ("f4", {"shape": (100, 13)}, ValueError, r"shape is \(100, 12\), but \(100, 13\) was"),
        ("f4", {"shape": 1200, "dtype": "f4"}, ValueError, r"but \(1200,\) was stated"),
        ("f4", {"shape": ()}, ValueError, r"but \(\) was stated"),
        ("f4", {"member": "x"}, ValueError, "not a .npz or .safetensors"),
        ("f4", {"offset": 128}, ValueError, "needs a dtype and a shape"),
        ("f4", {"io": "fast"}, ValueError, "expected one of auto, mapped"),
    ],
)
def test_what_the_caller_states_is_checked(tmp_path, stored, options, error, text):
    with pytest.raises(error, match=text):
        NpyArray(saved(tmp_path, np.zeros((100, 12), stored)), **options)


def test_headerless_files(tmp_path):
    path = written(tmp_path, DATA.tobytes(), "a.bin")
    assert_reads_like(DATA, path, dtype="f4", shape=(100, 12))
    assert_reads_like(DATA, path, dtype="f4", shape=(-1, 12), offset=0)
    assert_reads_like(DATA[:7], path, dtype="f4", shape=(7, 12), offset=0)
    assert_reads_like(DATA[2:], path, dtype="f4", shape=(-1, 12), offset=96)
    for options, text in [
        ({}, "state its dtype and shape"),
        ({"dtype": "f4", "shape": (99, 12)}, "4800 bytes long, but .* takes 4752"),
        ({"dtype": "f4", "shape": (101, 12)}, "cut short"),
        ({"dtype": "f4", "shape": (-1, 7), "offset": 0}, "not a whole number of 28-byte rows"),
        ({"dtype": "f4", "shape": (-1, 0), "offset": 0}, "not a whole number"),
        ({"dtype": "f4", "shape": (100, -1)}, "only the first may be negative"),
        ({"dtype": "f4", "shape": (1,), "offset": 2**64 - 1}, "cut short"),
        ({"dtype": object, "shape": (600,)}, "object array"),
    ]:
        with pytest.raises(ValueError, match=text):
            NpyArray(path, **options)


def test_a_damaged_header_is_never_served_as_rows(tmp_path):
    data = np.ones((10, 16), np.float32)
    path = written(tmp_path, b"\0" + saved(tmp_path, data).read_bytes()[1:])
    with pytest.raises(ValueError, match="state the number of rows, or an offset of 0"):
        NpyArray(path, dtype="f4", shape=(-1, 16))
    np.savez(tmp_path / "a.npz", x=data)
    safetensors.numpy.save_file({"x": data}, tmp_path / "a.safetensors")
    for path in (saved(tmp_path, data), tmp_path / "a.npz", tmp_path / "a.safetensors"):
        os.truncate(path, data.nbytes)
        with pytest.raises(ValueError, match="cut short"):
            NpyArray(path, dtype="f4", shape=(10, 16))


@pytest.mark.parametrize(
    "start", [(5, 2427), (5000, 2427), (2, 0x7D7B), (0x04034B50, 1), (0x06054B50, 0)]
)
def test_headerless_numbers_that_start_like_another_format(tmp_path, start):
    data = np.array([*start, 0, 9], "<i8")
    assert_reads_like(data, written(tmp_path, data.tobytes(), "a.bin"), dtype="<i8", shape=(4,))


@pytest.mark.parametrize("dtype", ["S0", "U0"])
def test_strings_of_no_length(tmp_path, dtype):
    array = NpyArray(saved(tmp_path, np.ndarray((64,), dtype)))
    for rows in (array[:], array[range(64)], array.submit(range(64)).wait()):
        assert (rows.itemsize, rows.tolist()) == (0, np.zeros(64, dtype).tolist())


@pytest.mark.parametrize("names", [("a", "a.npy"), ("a.npy", "a")])
def test_a_full_member_name_comes_before_a_short_one(tmp_path, names):
    path = tmp_path / "a.npz"
    np.savez(path, **{name: [len(name)] for name in names})
    for member, value in [("a", 1), ("a.npy", 1), ("a.npy.npy", 5)]:
        assert NpyArray(path, member)[:].tolist() == np.load(path)[member].tolist() == [value]


def test_stored_members_of_an_archive(tmp_path):
    members = {"x": DATA, "größe/y": np.asfortranarray(DATA[:9]), "z.npy": DATA[:, 0].astype(">i2")}
    path = tmp_path / "a.npz"
    np.savez(path, **members)
    for name, expected in members.items():
        assert_reads_like(expected, path, name)
    assert_reads_like(DATA, path, "x.npy")
    with pytest.raises(ValueError, match=r'several arrays; pass one of "x", "größe/y", "z.npy"'):
        NpyArray(path)
    with pytest.raises(FileNotFoundError, match='no member "w"; it holds "x"'):
        NpyArray(path, "w")
    np.savez(path, DATA)
    assert_reads_like(DATA, path)


def test_a_member_that_is_shorter_than_its_header_says_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", npy_bytes(HEADER, DATA.tobytes()[:-1]))
        archive.writestr("y.npy", npy_bytes(HEADER, DATA.tobytes()))
    with pytest.raises(ValueError, match="cut short"):
        NpyArray(tmp_path / "a.npz", "x")


def test_tensors_of_a_safetensors_file(tmp_path):
    names = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
    names += ["float16", "float32", "float64", "complex64", "bfloat16"]
    names += ["float8_e4m3fn", "float8_e5m2"]
    tensors = {name: (DATA[:9] % 5).astype(name) for name in names}
    path = tmp_path / "a.safetensors"
    safetensors.numpy.save_file(tensors, path, metadata={"format": "np"})
    for name, expected in tensors.items():
        assert_reads_like(expected, path, name)
    with pytest.raises(TypeError, match="elements are bfloat16, but float16"):
        NpyArray(path, "bfloat16", dtype="float16")


def safetensors_bytes(**changes):
    text = json.dumps({"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24], **changes}})
    return struct.pack("<Q", len(text)) + text.encode() + bytes(24)


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("F8_E4M3FNUZ", "float8_e4m3fnuz"),
        ("F8_E5M2FNUZ", "float8_e5m2fnuz"),
        ("F8_E8M0", "float8_e8m0fnu"),
    ],
)
def test_the_rarer_float8_tensors_keep_their_type(tmp_path, code, name):
    data = np.array([1, 2, 4], getattr(ml_dtypes, name))
    header = safetensors_bytes(dtype=code, shape=[3], data_offsets=[0, 3])[:-24]
    path = written(tmp_path, header + data.tobytes(), "a.safetensors")
    for stated in (None, name, data.dtype):
        assert_reads_like(data, path, dtype=stated)
    others = {"float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e4m3b11fnuz", "bool"}
    for other in others - {name}:
        with pytest.raises(TypeError, match=f"elements are {name}, but"):
            NpyArray(path, dtype=other)


def compressed(folder):
    np.savez_compressed(folder / "a.npz", x=DATA)
    return (folder / "a.npz").read_bytes()


def with_header(old, new):
    return npy_bytes(HEADER.replace(old, new), DATA.tobytes(), version=2)


REFUSALS = {
    "object array.*astype": with_header("<f4", "|O"),
    "object array": with_header("'<f4'", "[('a', '<f4'), ('b', '|O8', (2,))]"),
    "0-d array.*np.load": with_header("(100, 12)", "()"),
    "cut short: the shape \\(100, 12\\) needs 4872 bytes, but there are 4871": npy_bytes(
        HEADER, DATA.tobytes()[:-1]
    ),
    "cut short: the .npy header needs 72 bytes": npy_bytes(HEADER)[:40],
    "cut short.*there are 0": b"",
    "deflated.*np.savez instead": compressed,
    "no directory at its end": lambda folder: compressed(folder)[:-30],
    'not a .npy, .npz or .safetensors file: it starts with "version https': b"version https://",
    "version 4.0": b"\x93NUMPY\x04\x00" + bytes(100),
    "claims 4294967295 bytes": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    "nests more than": with_header("'<f4'", "[" * 100_000),
    "65 dimensions": with_header("(100, 12)", repr((1,) * 65)),
    "more than any file can hold": with_header("100, 12", f"0, {2**62}, 4"),
    "expected a tuple of lengths": with_header("100", "-1"),
    "larger than NumPy's limit": with_header("<f4", f"<U{2**62}"),
    "'<x4' is not one that NumPy saves": with_header("<f4", "<x4"),
    "no 'fortran_order'": with_header("'fortran_order': False, ", ""),
    "boolean fortran_order": with_header("False", "'False'"),
    "malformed: expected a string.* at character 10": with_header("'<f4'", "__import__('os')"),
    "data_offsets are \\[0, 20\\]": safetensors_bytes(data_offsets=[0, 20]),
    "cut short: the shape \\(2, 3\\)": safetensors_bytes()[:-1],
    "cut short: the .safetensors header": safetensors_bytes()[:30],
    "narrower than a byte": safetensors_bytes(dtype="F4"),
    ".safetensors header is malformed": safetensors_bytes(shape=[-1]),
}


@pytest.mark.parametrize("text", REFUSALS)
def test_refusals_name_the_file_and_the_cause(tmp_path, text):
    contents = REFUSALS[text]
    path = written(tmp_path, contents(tmp_path) if callable(contents) else contents)
    with pytest.raises(ValueError, match=rf"a\.npy: .*{text}"):
        NpyArray(path)


def test_paths_that_are_no_regular_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing") as raised:
        NpyArray(tmp_path / "missing")
    assert raised.value.errno == errno.ENOENT
    with pytest.raises(ValueError, match=r"is a directory.* a pattern such as .*/\*\.npy"):
        NpyArray(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="is a pipe"):
        NpyArray(tmp_path / "pipe")


class SparseWriter:
    """A file that leaves a hole where it is given a long run of zeros."""

    def __init__(self, file):
        self.seek, self.tell, self.flush, self._file = file.seek, file.tell, file.flush, file

    def write(self, data):
        if data is ZEROS:
            self._file.seek(len(data), os.SEEK_CUR)
        else:
            self._file.write(data)
        return len(data)


ZEROS = bytes(1 << 24)


@pytest.mark.parametrize("mode", MODES)
def test_rows_beyond_4_gib_and_ids_beyond_32_bits(tmp_path, mode):
    rows = 2**32 + 1000
    sparse = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint16, (rows,))
    ids = np.array([rows - 1, 2**32, 2**31 - 64, 2**31, 0, -2, 999])
    sparse[ids] = np.arange(1, 8)
    del sparse
    require_backend(mode, tmp_path / "a.npy")
    array = NpyArray(tmp_path / "a.npy", io=mode)
    assert array[ids].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert_ran(array, mode, tmp_path / "a.npy")


def test_zip64_members_that_are_larger_and_start_later_than_4_gib(tmp_path, monkeypatch):
    # The checksum of 4 GiB would take seconds, and nothing here reads it.
    monkeypatch.setattr(zipfile, "crc32", lambda data, value: 0)
    path = tmp_path / "a.npz"
    with open(path, "wb") as file, zipfile.ZipFile(SparseWriter(file), "w") as archive:
        with archive.open("big.npy", "w", force_zip64=True) as member:
            member.write(npy_bytes(HEADER.replace("100, 12", f"{2**30 + 1},")))
            for _ in range(256):
                member.write(ZEROS)
            member.write(np.float32(5).tobytes())
        archive.writestr("late.npy", npy_bytes(HEADER, DATA.tobytes()))
    assert NpyArray(path, "big")[[-1, -2]].tolist() == [5, 0]
    assert_reads_like(DATA, path, "late")
