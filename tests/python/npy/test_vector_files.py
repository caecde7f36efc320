"""The files of nearest-neighbour benchmarks, and the formats that are refused by name."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile
import time
import zipfile

import numpy as np
import pytest
from isolation import run_python
from npy_files import MODES, assert_same, noise, numbered, written

from bedplate import NpyArray, TruncatedError

BINS = {"fbin": "f4", "f32bin": "f4", "f16bin": "f2", "hbin": "f2", "dbin": "f8", "ibin": "i4"}
BINS |= {"i32bin": "i4", "u64bin": "u8", "i8bin": "i1", "u8bin": "u1", "bbin": "u1"}
VECS = {"fvecs": "f4", "hvecs": "f2", "dvecs": "f8", "ivecs": "i4", "bvecs": "u1"}


def as_bin(rows, stated_rows=None):
    return struct.pack("<II", stated_rows or len(rows), rows.shape[1]) + rows.tobytes()


def as_vecs(rows):
    return b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows)


@pytest.mark.parametrize(("suffix", "dtype"), [*BINS.items(), *VECS.items()])
def test_each_suffix_gives_its_type(tmp_path, suffix, dtype):
    rows = noise((50, 7), dtype)
    path = written(tmp_path, (as_bin if suffix in BINS else as_vecs)(rows), f"a.{suffix}")
    assert_same(pickle.loads(pickle.dumps(NpyArray(path)))[:], rows)
    with pytest.raises(TypeError, match="was stated"):
        NpyArray(path, dtype="c8")


@pytest.mark.parametrize("io", MODES)
def test_counts_between_rows_are_never_delivered(tmp_path, io):
    rows = noise((30_000, 45), "u1")
    path = written(tmp_path, as_vecs(rows), "a.bvecs")
    ids = np.random.default_rng(0).integers(-30_000, 30_000, 40_000)
    table, twice = NpyArray(path, io=io), NpyArray([path, path], io=io)
    for key in (ids, ids[:9], -1, np.s_[:], np.s_[5:900], np.s_[::-7], np.s_[ids, 3:9]):
        assert_same(table[key], rows[key])
    assert_same(twice[29_990:30_010], np.concatenate([rows[-10:], rows[:10]]))


def test_a_ground_truth_holds_ids_and_distances(tmp_path):
    ids, distances = numbered(6, 4), numbered(6, 4, "f4") / 3
    path = written(tmp_path, as_bin(ids) + distances.tobytes(), "gt.ibin")
    assert_same(NpyArray(path, "ids")[:], ids)
    assert_same(NpyArray(path, "distances")[:], distances)
    with pytest.raises(ValueError, match='one of "ids", "distances"'):
        NpyArray(path)
    with pytest.raises(ValueError, match="holds one array"):
        NpyArray(written(tmp_path, as_bin(ids), "a.ibin"), "distances")


def test_the_start_of_a_download_opens_only_when_that_is_meant(tmp_path):
    rows = numbered(10, 4, "u1")
    sliced = as_bin(rows, stated_rows=10**9)
    for name, contents in [("a.u8bin", sliced), ("a.bvecs", as_vecs(rows) + b"\4\0\0\0\1")]:
        path = written(tmp_path, contents, name)
        for shape in (None, (-1, 4), (11, 4)):
            with pytest.raises(TruncatedError, match=r"state the shape \(10, 4\)"):
                NpyArray(path, shape=shape)
        assert_same(NpyArray(path, shape=(10, 4))[:], rows)
        with pytest.raises(ValueError, match="was stated"):
            NpyArray(path, shape=(5, 8))
    assert_same(NpyArray(written(tmp_path, sliced, "a.u8bin.crop_nb_10"))[:], rows)
    assert_same(NpyArray(written(tmp_path, as_bin(rows), "b.u8bin.crop_nb_10"))[:], rows)
    with pytest.raises(TruncatedError):
        NpyArray(written(tmp_path, sliced, "a.u8bin.crop_nb_20"))


def ragged(count, short_row):
    rows = list(numbered(count, 3) + 10)
    rows[short_row], rows[-1] = rows[short_row][:2], np.arange(4, dtype=np.int32)
    return as_vecs(rows)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.fbin", b"", "too few for the header"),
        ("a.fvecs", b"\1\0", "too few for the header"),
        ("a.fbin", struct.pack("<II", 5, 0), "would have 0 values"),
        ("a.fvecs", struct.pack("<ii", -1, 0), "would have -1 values"),
        ("a.fvecs", struct.pack("<ii", 9, 0), r"not the \.fvecs file"),
        ("a.fbin", as_bin(numbered(3, 2, "f8")), "take 24 bytes, but 48 follow"),
        ("a.fbin", as_bin(numbered(3, 2, "u1")), "take 24 bytes, but 6 follow"),
        ("a.ibin", as_bin(numbered(3, 2)) + bytes(10), r"not the \.ibin file"),
        ("a.dbin", struct.pack("<II", 2**32 - 1, 2**31 - 1), "cut short"),
        ("a.ivecs", ragged(9, 7), "where row 7 should start the count is 2"),
        ("a.ivecs", ragged(70_000, 69_000), "must have one length"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_the_wrong_size_is_refused(tmp_path, name, contents, message):
    with pytest.raises(ValueError, match=message):
        NpyArray(written(tmp_path, contents, name))


@pytest.mark.parametrize("io", MODES)
@pytest.mark.parametrize("is_sharded", [False, True])
def test_an_odd_row_that_opening_does_not_see_fails_when_it_is_read(tmp_path, io, is_sharded):
    rows = numbered(1000, 1024)
    odd = [*rows[:900], rows[900, :-1], np.append(rows[901], rows[901, :1]), *rows[902:]]
    paths = [written(tmp_path, as_vecs(odd), "a.ivecs")]
    if is_sharded:
        np.save(tmp_path / "b.npy", rows)
        paths.append(tmp_path / "b.npy")
    array = NpyArray(paths, io=io)
    good = np.setdiff1d(np.arange(len(array)), [900, 901])
    # Twice, since a small batch is copied in another way once the file is known to be cached.
    for _ in range(2):
        for key in (900, [0, 901], slice(None), slice(890, 910), (slice(None), slice(2))):
            with pytest.raises(ValueError, match=r"a\.ivecs: .* where row 90[01] should start"):
                array[key]
        assert_same(array[good], rows[good % 1000])
        assert_same(array[good, :2], rows[good % 1000, :2])


def test_the_cache_of_rows_holds_rows_that_have_counts(tmp_path):
    rows = numbered(50, 3)
    array = NpyArray(written(tmp_path, as_vecs(rows), "a.ivecs"), cache_bytes=1 << 20)
    deadline = time.monotonic() + 10
    while not array.stats()["cache_hits"]:
        assert_same(array[np.arange(50)], rows)
        assert time.monotonic() < deadline


def test_a_signature_or_a_description_comes_before_the_name(tmp_path):
    rows = numbered(4, 3)
    with (tmp_path / "a.fbin").open("wb") as file:
        np.save(file, rows)
    assert_same(NpyArray(tmp_path / "a.fbin")[:], rows)
    path = written(tmp_path, as_vecs(rows), "a.ivecs")
    assert NpyArray(path, dtype="i4", shape=(4, 4))[1].tolist() == [3, 3, 4, 5]
    assert_same(NpyArray(path, dtype="i4", shape=(4, 3))[:], rows)
    looks_like_a_zip = written(tmp_path, b"PK\3\4\1\0\0\0", "a.u8bin")
    with looks_like_a_zip.open("r+b") as file:
        file.truncate(8 + 0x04034B50)
    assert NpyArray(looks_like_a_zip).shape == (0x04034B50, 1)


def zipped(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, bytes(32))
    return file.getvalue()


def tarred():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.npy"))
    return file.getvalue()


FOREIGN = [
    ("a.pt", zipped("a/data.pkl", "a/data/0", "a/version"), "a PyTorch file .* recipe"),
    ("a.zip", zipped("x/.zarray", "x/0.0"), "a Zarr store"),
    ("a.npz", zipped("a.txt", "b.txt"), r"holds no \.npy file"),
    *(("a", pickle.dumps(np.ones(3), protocol), "a Python pickle") for protocol in (2, 3, 4, 5)),
    ("a.pkl", pickle.dumps(np.ones(3), 0), "a Python pickle"),
    ("a.npy.gz", gzip.compress(bytes(99)), "gzip; unpack"),
    ("a.fvecs", lzma.compress(bytes(99)), "xz; unpack"),
    ("a", bz2.compress(bytes(99)), "bzip2; unpack"),
    ("a", tarred(), "a tar archive"),
    ("a.fbin", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ("a.csv", b"1,2\n", "a text file"),
]


@pytest.mark.parametrize(("name", "contents", "message"), FOREIGN, ids=[it[2] for it in FOREIGN])
def test_another_format_is_refused_by_name(tmp_path, name, contents, message):
    for member in (None, "a/data/0"):
        with pytest.raises(ValueError, match=message):
            NpyArray(written(tmp_path, contents, name), member)


def test_a_store_in_a_folder_is_refused_by_name(tmp_path):
    written(tmp_path, b"{}", "zarr.json")
    with pytest.raises(ValueError, match="a Zarr store"):
        NpyArray(tmp_path)


def test_inspect_names_them(tmp_path):
    ids = numbered(6, 4)
    written(tmp_path, as_vecs(ids), "a.ivecs")
    written(tmp_path, as_bin(ids) + bytes(96), "gt.ibin")
    written(tmp_path, as_bin(ids, 7), "cut.ibin")
    written(tmp_path, FOREIGN[0][1], "a.pt")
    written(tmp_path, pickle.dumps(ids), "a.pkl")
    script = """
        import subprocess, sys
        command = [sys.executable, "-m", "bedplate", "inspect", "--json", *sys.argv[1:]]
        subprocess.run(command, stderr=subprocess.STDOUT)
    """
    output = run_python(script, "a.ivecs", "gt.ibin", "cut.ibin", "a.pt", "a.pkl", cwd=tmp_path)
    single, truth, cut, torch, pickled = output.splitlines()
    expected = {"format": "vectors", "suffix": "ivecs", "dtype": "int32", "shape": [6, 4]}
    assert expected.items() <= json.loads(single).items()
    members = [(each["name"], each["dtype"]) for each in json.loads(truth)["members"]]
    assert members == [("ids", "int32"), ("distances", "float32")]
    assert "state the shape (6, 4)" in cut and "PyTorch" in torch and "pickle" in pickled


@pytest.mark.parametrize("suffix", ["fbin", "FVECS", "npz", "safetensors"])
def test_a_new_array_does_not_take_the_name_of_another_format(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(b"the real file")
    with pytest.raises(ValueError, match=f"this name says .{suffix.lower()}"):
        NpyArray.create(path, (3, 4), "f4")
    assert path.read_bytes() == b"the real file"
