"""Creating, assigning and appending, against NumPy's answers."""

import copy
import os
import pickle
import stat
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from isolation import run_python
from npy_files import MODES, assert_same, noise, npy_bytes, numbered, saved

from bedplate import NpyArray
from bedplate.npy import _writing

RECORD = np.dtype([("id", ">i8"), ("é", "<f4", (2,)), ("name", "U3")])


def assert_holds(writer, expected):
    assert writer.shape == expected.shape
    assert_same(writer[:], expected)
    assert_same(np.load(writer.path), expected)


def tight(folder, array):
    """A file whose header has no byte to spare."""
    shape = str(array.shape).replace(" ", "")
    header = f"{{'descr':'{array.dtype.str}','fortran_order':False,'shape':{shape}}}\n".encode()
    path = folder / "tight.npy"
    path.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + array.tobytes())
    return path


@pytest.mark.parametrize("dtype", ["f4", ">i2", "?", "c16", "S5", "U2", "M8[ms]", RECORD], ids=str)
@pytest.mark.parametrize("shape", [(5,), (0, 3), (4, 2, 3), (3, 0)], ids=str)
def test_a_new_array_is_zeros_and_takes_rows(tmp_path, shape, dtype):
    writer = NpyArray.create(tmp_path / "a.npy", shape, dtype)
    expected = np.zeros(shape, dtype)
    assert_holds(writer, expected)
    writer[::2] = expected[::2] = np.ones((), dtype)
    more = np.ones((7, *shape[1:]), dtype)
    assert writer.append(more) == shape[0]
    writer.flush()
    assert_holds(writer, np.concatenate([expected, more], dtype=dtype))
    assert os.listdir(tmp_path) == ["a.npy"]


KEYS = [
    3,
    -1,
    np.int8(2),
    [],
    [4, 1, 4, -6, 9, -1],
    np.array([[0, 5], [5, 2]], np.uint8),
    np.arange(10) % 3 == 0,
    np.s_[:],
    np.s_[7:2:-2],
    np.s_[5:5],
    np.s_[2 :: 10**30],
    ...,
    (),
    np.s_[2, 1],
    np.s_[2, 1, -1],
    np.s_[[1, -9, 3], :2],
    np.s_[[1, 2], [0, 2]],
    np.s_[[[1], [2]], :, [0, 3]],
    np.s_[[1, 2], ...],
    np.s_[1:8, :, :],
    np.s_[::3, 1],
    np.s_[:, [2, 0], [1, 1]],
    np.s_[1:9, 0, None, [1, 2]],
    np.s_[..., 0],
]


@pytest.mark.parametrize("block_bytes", [200, _writing._BLOCK_BYTES])
def test_assignment_follows_numpy(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(_writing, "_BLOCK_BYTES", block_bytes)
    expected = np.zeros((10, 3, 4), np.int16)
    writer = NpyArray(saved(tmp_path, expected), mode="r+")
    random = np.random.default_rng(0)
    for key in KEYS:
        shape = expected[key].shape
        whole = random.uniform(-999, 999, shape)
        values = [whole.astype(np.int16), whole, np.asfortranarray(whole).astype(">i8"), 7, 2.9]
        values.append(random.integers(99, size=shape[-1:]).tolist())
        for value in values if shape else values[:2]:
            writer[key] = expected[key] = value
            assert np.array_equal(np.load(writer.path), expected), key
    writer[[1, 2]] = expected[[1, 2]] = np.full((1, 1, 1, 3, 1), 5)
    writer[[3, 3, 4]] += 1
    expected[[3, 3, 4]] += 1
    assert_holds(writer, expected)


@pytest.mark.parametrize("io", MODES)
def test_the_writer_reads_its_own_writes(tmp_path, io):
    expected = numbered(3000, 100)
    writer = NpyArray(saved(tmp_path, expected), io=io, mode="r+")
    random = np.random.default_rng(1)
    for step in range(6):
        ids = random.integers(-len(expected), len(expected), 2000)
        writer[ids] = expected[ids] = noise((2000, 100), np.int32, step)
        assert_same(writer[ids], expected[ids])
        request = writer.submit(ids)
        more = noise((step * 50, 100), np.int32, step)
        writer.append(more)
        assert_same(request.wait(), expected[ids])
        expected = np.concatenate([expected, more])
        assert_same(writer[-1], expected[-1])
    assert writer.stats()["bytes"] >= 12 * 1000 * 400
    assert_holds(writer, expected)


def test_a_bad_key_or_value_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(_writing, "_BLOCK_BYTES", 1)
    expected = numbered(4, 2, np.uint8)
    writer = NpyArray(saved(tmp_path, expected), mode="r+")
    for key, value, error, message in [
        ([0, 4], 9, IndexError, "id 4"),
        ([0, -5], np.ones((2, 2), np.uint8), IndexError, "id -5"),
        (([0, 4], 0), 9, IndexError, "id 4"),
        (np.s_[:, 2], 9, IndexError, "out of bounds"),
        (np.s_[:, :, :], 9, IndexError, "too many"),
        ([0.0], 9, TypeError, "integers"),
        ("name", 9, IndexError, "name the rows first"),
        ([0, 1], np.ones((3, 2)), ValueError, r"shape \(3, 2\)"),
        (np.s_[:], np.array([["1"], ["2"], ["3"], ["x"]]), ValueError, "invalid literal"),
        (np.s_[:], 300, OverflowError, "300"),
    ]:
        with pytest.raises(error, match=message):
            writer[key] = value
    for rows in (7, np.ones((2, 3)), np.ones((1, 1, 2))):
        with pytest.raises(ValueError, match="cannot append"):
            writer.append(rows)
    assert_holds(writer, expected)


def test_workers_that_fill_their_own_columns_lose_nothing(tmp_path):
    NpyArray.create(tmp_path / "a.npy", (50, 4), "int64").close()
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from multiprocessing import get_context
        from bedplate import NpyArray

        def count(column):
            for _ in range(300):
                table[:, column] += 1
                table[range(50), column] += 1

        def in_threads(first):
            with ThreadPoolExecutor() as threads:
                list(threads.map(count, [first, first + 1]))

        table = NpyArray("a.npy", mode="r+")
        with get_context("fork").Pool(2) as workers:
            workers.map(in_threads, [0, 2])
    """
    run_python(code, cwd=tmp_path)
    assert (np.load(tmp_path / "a.npy") == 600).all()


def test_append_takes_one_row_or_none(tmp_path):
    table, column = (NpyArray.create(tmp_path / n, s, "i4") for n, s in [("a", (0, 2)), ("b", 0)])
    assert [table.append(rows) for rows in ([1, 2], [], [[3, 4.5]])] == [0, 1, 1]
    assert [column.append(rows) for rows in (1, [], [2, 3])] == [0, 1, 1]
    assert (table[:].tolist(), column[:].tolist()) == ([[1, 2], [3, 4]], [1, 2, 3])


def test_rows_are_stored_in_the_files_byte_order(tmp_path):
    writer = NpyArray(saved(tmp_path, numbered(2, 2, ">i4")), mode="r+", native_order=True)
    writer[0] = [258, 3]
    writer.append([[4, 5]])
    assert np.load(writer.path).tolist() == writer[:].tolist() == [[258, 3], [2, 3], [4, 5]]


def test_numbers_are_converted_to_bfloat16_or_refused(tmp_path):
    writer = NpyArray.create(tmp_path / "a.npy", (1, 2), "bfloat16")
    writer[0] = [1.5, -2]
    writer.append(np.float32([[3, 4]]))
    assert np.load(writer.path).view(ml_dtypes.bfloat16).tolist() == [[1.5, -2], [3, 4]]
    script = """
        import sys, pytest
        sys.modules["ml_dtypes"] = None
        from bedplate import NpyArray
        writer = NpyArray("a.npy", dtype="bfloat16", mode="r+")
        writer[0] = writer[1]
        with pytest.raises(TypeError, match="install ml_dtypes"):
            writer[0] = 1.0
    """
    run_python(script, cwd=tmp_path)
    assert writer[0].tolist() == [3, 4]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_numbers_are_not_cut_to_fit_a_type_that_the_header_cannot_name(tmp_path, dtype):
    writer = NpyArray.create(tmp_path / "a.npy", (0, 2), dtype)
    writer.append([1.5, -2])
    reopened = NpyArray(writer.path, mode="r+")
    for row in ([1.5, 2], np.float32([1.5, 2]), np.float16([1.5, 2]), writer[0]):
        with pytest.raises(TypeError, match='such as dtype="bfloat16"'):
            reopened.append(row)
        with pytest.raises(TypeError, match="opaque bytes"):
            reopened[0] = row
    reopened.append(reopened[0])
    assert NpyArray(writer.path, dtype=dtype)[:].tolist() == [[1.5, -2]] * 2


def test_a_pickled_table_whose_shard_has_grown_says_so(tmp_path):
    paths = [NpyArray.create(tmp_path / f"{n}.npy", (2, 1), "int8").path for n in range(2)]
    pickled = pickle.dumps(NpyArray(paths, concurrent_writes=True))
    assert pickle.loads(pickled).shape == (4, 1)
    NpyArray(paths[0], mode="r+").append([9])
    with pytest.raises(ValueError, match=r"held \(\(4, 1\).* now holds \(\(5, 1\).*open it again"):
        pickle.loads(pickled)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_header_grows_in_place_whatever_its_padding(tmp_path, version):
    path = tmp_path / "a.npy"
    for spare in range(24):
        text = "{'descr': '|u1', 'fortran_order': False, 'shape': (9,), }" + " " * spare
        path.write_bytes(npy_bytes(text, bytes(9), version=version))
        inode, writer = path.stat().st_ino, NpyArray(path, mode="r+")
        writer.append(np.ones(1))
        assert path.stat().st_ino == inode or spare == 0
        for count in (90, 900, 99_000):
            writer.append(np.ones(count))
            assert_holds(writer, (np.arange(len(writer)) >= 9).astype("u1"))
        assert len(writer) == 100_000


def test_a_header_with_no_room_is_replaced_with_its_file(tmp_path):
    path = tight(tmp_path, numbered(9, 2))
    path.chmod(0o640)
    link = tmp_path / "link.npy"
    link.symlink_to(path)
    reader, writer = NpyArray(path, concurrent_writes=True), NpyArray(link, mode="r+")
    assert writer.append([18, 19]) == 9
    writer[0] = -1
    expected = numbered(10, 2)
    expected[0] = -1
    assert_holds(writer, expected)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert sorted(os.listdir(tmp_path)) == ["link.npy", "tight.npy"]
    assert_same(reader[:], numbered(9, 2))
    assert reader.refresh() == 10
    assert_same(reader[:], expected)


def test_a_file_is_not_replaced_under_another_writer_or_name(tmp_path):
    path = tight(tmp_path, numbered(9, 2))
    writer = NpyArray(path, mode="r+")
    with NpyArray(path, mode="r+"), pytest.raises(ValueError, match="another writer has it open"):
        writer.append([18, 19])
    os.link(path, tmp_path / "other")
    with pytest.raises(ValueError, match="hard links"):
        writer.append([18, 19])
    os.remove(tmp_path / "other")
    writer.append([18, 19])
    assert_holds(writer, numbered(10, 2))


@pytest.mark.parametrize("fields", [300, 5000])
def test_a_long_header_is_written_and_grows(tmp_path, fields):
    dtype = np.dtype([(f"field{number}", "u1") for number in range(fields)])
    rows = noise((12,), dtype)
    if fields < 1000:
        np.save(tmp_path / "saved.npy", rows[:9])
    made = NpyArray.create(tmp_path / "made.npy", 0, dtype)
    made.append(rows[:9])
    for path in tmp_path.iterdir():
        NpyArray(path, mode="r+").append(rows[9:])
        assert_same(np.load(path, max_header_size=10**6), rows)


@pytest.mark.parametrize("is_ours", [False, True])
def test_an_append_never_overwrites_what_follows_the_array(tmp_path, is_ours):
    path = saved(tmp_path, numbered(2, 2))
    if is_ours:
        NpyArray(path, mode="r+").append([4, 5])
    with path.open("ab") as file:
        np.save(file, np.arange(3)) if is_ours else pickle.dump("labels", file)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="bytes follow its array"):
        NpyArray(path, mode="r+").append([6, 7])
    assert path.read_bytes() == before


def test_create_replaces_a_file_and_leaves_its_readers_alone(tmp_path):
    path = saved(tmp_path, numbered(3, 2))
    reader = NpyArray(path)
    assert_holds(NpyArray.create(path, (2**32, 0), "f4"), np.zeros((2**32, 0), "f4"))
    assert_same(reader[:], numbered(3, 2))
    large = NpyArray.create(tmp_path / "part-*.npy", (2**28, 4), "f4")
    large[-1] = 1
    assert os.stat(large.path).st_blocks * 512 < 2**24 and large[-1].tolist() == [1] * 4


def test_a_refused_create_leaves_the_old_file(tmp_path):
    path = saved(tmp_path, numbered(3, 2))
    for shape, dtype, options in [
        ((), "f4", {}),
        ((-1, 2), "f4", {}),
        ((2**62, 4), "f4", {}),
        ((2,), object, {}),
        ((2,), None, {}),
        ((2,), "f4", {"offset": 0}),
        ((2,), "f4", {"io": "fast"}),
    ]:
        with pytest.raises(ValueError):
            NpyArray.create(path, shape, dtype, **options)
    assert_same(np.load(path), numbered(3, 2))
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        NpyArray.create(tmp_path / "pipe", 2, "f4")
    with pytest.raises(FileNotFoundError):
        NpyArray.create(tmp_path / "missing" / "a.npy", 2, "f4")
    with pytest.raises(FileNotFoundError):
        NpyArray(tmp_path / "missing.npy", mode="r+")


def test_other_formats_take_rows_but_do_not_grow(tmp_path):
    rows = numbered(3, 2, np.float32)
    safetensors.numpy.save_file({"a": rows, "b": rows}, tmp_path / "a.safetensors")
    (tmp_path / "a.raw").write_bytes(rows.tobytes())
    (tmp_path / "a.fbin").write_bytes(struct.pack("<II", 3, 2) + rows.tobytes())
    (tmp_path / "a.fvecs").write_bytes(b"".join(b"\2\0\0\0" + row.tobytes() for row in rows))
    for name, options in [
        ("a.safetensors", {"member": "a"}),
        ("a.raw", {"dtype": "f4", "shape": (3, 2)}),
        ("a.fbin", {}),
        ("a.fvecs", {}),
    ]:
        writer = NpyArray(tmp_path / name, mode="r+", **options)
        writer[1:] = 9
        writer.flush()
        with pytest.raises(ValueError, match=r"only a \.npy file"):
            writer.append(rows)
        assert NpyArray(tmp_path / name, **options)[:].tolist() == [[0, 1], [9, 9], [9, 9]]
    assert_same(safetensors.numpy.load_file(tmp_path / "a.safetensors")["b"], rows)


def test_what_cannot_be_written_is_refused_by_name(tmp_path):
    rows = numbered(3, 2)
    np.savez(tmp_path / "a.npz", rows)
    for path, message in [
        (tmp_path / "a.npz", "checksums"),
        (saved(tmp_path, np.asfortranarray(rows), "f.npy"), "Fortran order"),
        ([saved(tmp_path, rows, f"part-{part}.npy") for part in "01"], "several files"),
        (tmp_path / "part-*.npy", "several files"),
    ]:
        with pytest.raises(ValueError, match=message):
            NpyArray(path, mode="r+")
    reader = NpyArray(tmp_path / "part-0.npy")
    for call in (reader.flush, lambda: reader.append(rows), lambda: reader.__setitem__([1, 2], 0)):
        with pytest.raises(ValueError, match=r'read-only; open it with mode="r\+"'):
            call()
    with pytest.raises(ValueError, match="concurrent_writes"):
        reader.refresh()
    shards = NpyArray(tmp_path / "part-*.npy", concurrent_writes=True)
    NpyArray(tmp_path / "part-0.npy", mode="r+").append(rows)
    NpyArray(tmp_path / "part-1.npy", mode="r+")[0] = 8
    assert shards[2:4].tolist() == [[4, 5], [8, 8]]
    with pytest.raises(ValueError, match="several files"):
        shards.refresh()


@pytest.mark.parametrize(
    "change",
    [
        lambda path: np.save(path, np.zeros((50, 3), np.int32)),
        lambda path: np.save(path, np.zeros((2, 2), np.int32)),
        lambda path: NpyArray.create(path, (4, 2), np.int32),
    ],
)
def test_a_writer_leaves_another_array_at_its_path_alone(tmp_path, change):
    path = saved(tmp_path, numbered(4, 2))
    writer = NpyArray(path, mode="r+")
    change(path)
    before = path.read_bytes()
    for call in (lambda: writer.__setitem__(1, 7), lambda: writer.append([7, 7])):
        with pytest.raises(ValueError, match=r"overwritten|replaced|cut short"):
            call()
    assert path.read_bytes() == before


def test_a_renamed_file_is_flushed_and_a_deleted_one_is_reported(tmp_path):
    writer = NpyArray.create(tmp_path / "a.part", 2, "i4")
    os.rename(writer.path, tmp_path / "a.npy")
    writer.flush()
    with pytest.raises(ValueError, match="renamed"):
        writer[0] = 1
    os.remove(tmp_path / "a.npy")
    with pytest.raises(ValueError, match="deleted"):
        writer.flush()


def test_a_copy_has_the_same_rows_and_never_creates_the_file_again(tmp_path):
    writer = NpyArray.create(tmp_path / "a.npy", (0, 2), np.int32)
    writer.append(numbered(2, 2))
    reader = NpyArray(writer.path, concurrent_writes=True)
    pickles = [pickle.dumps(each) for each in (writer, reader)]
    writer.append([4, 5])
    other_writer, other_reader = map(pickle.loads, pickles)
    assert other_writer.shape == other_reader.shape == (2, 2)
    assert (other_writer.append([6, 7]), other_reader.refresh()) == (3, 4)
    assert_holds(copy.copy(other_writer), numbered(4, 2))


def test_the_rows_before_a_lost_end_can_be_recovered(tmp_path):
    """A power cut can leave a header that counts rows which never reached the disk."""
    writer = NpyArray.create(tmp_path / "a.npy", (0, 2), np.int32)
    writer.append(numbered(9, 2))
    os.truncate(writer.path, os.path.getsize(writer.path) - 20)
    with pytest.raises(ValueError, match="cut short"):
        NpyArray(writer.path, mode="r+")
    assert_same(NpyArray(writer.path, shape=(6, 2), concurrent_writes=True)[:], numbered(6, 2))


def test_a_cache_is_refused_beside_writes_and_never_serves_an_old_row(tmp_path):
    path = saved(tmp_path, numbered(3, 2))
    for options in ({"mode": "r+"}, {"concurrent_writes": True}):
        with pytest.raises(ValueError, match="cache_bytes cannot be combined"):
            NpyArray(path, cache_bytes=2**20, **options)
    with pytest.raises(ValueError, match="cache_bytes cannot be combined"):
        NpyArray.create(path, 5, "f4", cache_bytes=2**20)
    reader = NpyArray(path, io="pread", cache_bytes=2**20)
    for value in range(3):
        with NpyArray(path, mode="r+") as writer:
            writer[1] = value
            assert reader[[1]].tolist() == [[value] * 2]
        assert [reader[[1]].tolist() for _ in range(3)] == [[[value] * 2]] * 3


def test_a_view_sees_writes_but_neither_writes_nor_grows(tmp_path):
    writer = NpyArray.create(tmp_path / "a.npy", (1, 2), "f2")
    writer.append([1, 2])
    view = writer.astype("float32")
    writer[0] = 3
    writer.append([4, 5])
    for each in view, pickle.loads(pickle.dumps(view)):
        assert_same(each[:], np.float32([[3, 3], [1, 2]]))
        for call in (each.flush, each.refresh, lambda each=each: each.append([6, 7])):
            with pytest.raises(ValueError, match="a view from astype"):
                call()


def test_a_read_only_array_still_raises_type_error(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(3))
    with pytest.raises(TypeError, match="read-only"):
        NpyArray(tmp_path / "a.npy")[0] = 1


def test_numba_does_not_freeze_the_length_of_a_table_that_may_grow(tmp_path):
    import numba

    table = NpyArray.create(tmp_path / "a.npy", (3, 2), "f4")
    with pytest.raises(TypeError, match="may grow, so pass it as an argument"):
        numba.njit(lambda: table.shape[0])()
