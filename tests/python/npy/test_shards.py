"""One table over many files."""

import json
import os
import pickle
import time
import warnings

import numpy as np
import pytest
from isolation import run_python
from npy_files import MODES
from npy_page_cache import io_count
from safetensors.numpy import save_file

from bedplate import NpyArray
from bedplate.npy import members


def save_shards(folder, lengths, row_shape=(3, 2), order=lambda number: "C"):
    """Returns the whole table."""
    table = np.arange(sum(lengths) * np.prod(row_shape, dtype=int), dtype=np.int32)
    table = table.reshape(sum(lengths), *row_shape)
    for number, shard in enumerate(np.split(table, np.cumsum(lengths)[:-1])):
        np.save(folder / f"part-{number}.npy", np.asarray(shard, order=order(number)))
    return table


@pytest.mark.parametrize("io", MODES)
@pytest.mark.parametrize("orders", ["C", "F", "CF"])
def test_a_pattern_gives_the_rows_of_its_matches_in_natural_order(tmp_path, io, orders):
    lengths = [0, 5, 1, 0, 0, 700, 2, 1, 1, 64, 3, 900, 0]
    table = save_shards(tmp_path, lengths, order=lambda number: orders[number % len(orders)])
    array = NpyArray(tmp_path / "part-*.npy", io=io)
    assert array.shape == table.shape
    assert array.files == tuple(str(tmp_path / f"part-{n}.npy") for n in range(len(lengths)))
    ids = np.random.default_rng(0).permutation(np.arange(-len(table), len(table)))
    keys = [ids, ids[:3], 5, -1, slice(None), slice(4, 709), slice(None, None, -7), slice(6, 6)]
    for key in keys:
        assert np.array_equal(array[key], table[key])
    assert np.array_equal(array.submit(ids).wait(), table[ids])
    with pytest.raises(IndexError, match=f"out of range for {len(table)} rows"):
        array[len(table)]


def test_a_list_keeps_its_order_and_may_repeat_files_and_hold_patterns(tmp_path):
    table = save_shards(tmp_path, [1, 1, 1])
    names = ["part-2.npy", "part-[01].npy", "part-2.npy"]
    assert np.array_equal(NpyArray([tmp_path / name for name in names])[:], table[[2, 0, 1, 2]])


def test_numbered_shards_that_are_listed_out_of_order_draw_a_warning(tmp_path):
    table = save_shards(tmp_path, [1] * 11)
    by_text = sorted(tmp_path.glob("*.npy"))
    for paths in (by_text, iter(by_text)):
        with pytest.warns(match="part-10.npy is listed before .*part-2.npy") as caught:
            array = NpyArray(paths)
        assert [each.filename for each in caught] == [__file__]
        assert np.array_equal(array[2], table[10])

    np.save(tmp_path / "extra-1.npy", table[:1])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert pickle.loads(pickle.dumps(array)).files == NpyArray(tuple(by_text)).files
        NpyArray([tmp_path / f"part-{number}.npy" for number in (2, 2, 10)])
        NpyArray([tmp_path / "part-2.npy", tmp_path / "extra-1.npy"])


@pytest.mark.parametrize(
    ("name", "numbers", "sign"),
    [
        ("part-{}.npy", [0, 1, 3], "numbered 2 before .*part-3.npy"),
        ("part-{}.npy", ["0-9f86d081", "1-60303ae2", "3-fd61a03a"], "numbered 2"),
        ("p-0000000{}.npy", ["0-9f86d081", "1-60303ae2", "3-fd61a03a"], "numbered 2"),
        ("part-{}.npy", [0, 1, 3, "final"], "numbered 2"),
        ("rank{}.npy", ["0_chunk0", "0_chunk1", "1_chunk1"], "numbered 0 before .*rank1_chunk1"),
        ("rows_{}.npy", ["0_100", "100_200", "300_400", "400_450"], "numbered 200"),
        ("shard{}of3/x.npy", [1, 2], "one of 3, but 2"),
        ("part-{:05}.npy", [1, 3, 4], "numbered 2"),
        ("rank{}/features.npy", [0, 2], "numbered 1"),
        ("part-{}-of-4.npy", [0, 1, 2], "one of 4, but 3 were found"),
        ("part-{}-of-4.npy", [2], "one of 4, but 1 were found"),
        ("part-{}-of-3.npy", [1, 2, 3], None),
        ("part-{}.npy", [1, 2, 3], None),
        ("part-{}.npy", ["0-9f86d081", "1-60303112", "2-fd61a03a"], None),
        ("part-{}.npy", ["0-a1b2", "1-3cd4", "2-e5f6", "3-77aa"], None),
        ("run-1-of-8/part-{}.npy", [0, 1], None),
        ("rank{}.npy", ["0_chunk0", "0_chunk1", "1_chunk0"], None),
        ("rank{}.npy", ["0_chunk0", "0_chunk2", "1_chunk1", "1_chunk3"], None),
        ("2026-01-{:02}.npy", [1, 2, 5, 6, 7], None),
        ("{}.npy", ["2023-11", "2023-12", "2024-01", "2024-02"], None),
        ("20240305_{}.npy", ["0000", "0010", "0020", "0030", "0100"], None),
        ("month={}.npy", ["3/day=2", "3/day=3", "4/day=1", "4/day=2", "4/day=3"], None),
        ("fold1of5_part{}.npy", [0, 1, 2], None),
        ("from-row-{}.npy", [0, 1000, 2000, 2500], None),
        ("day-{}.npy", [20260130, 20260131, 20260201], None),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_gap_in_the_shards_numbers_draws_a_warning(tmp_path, name, numbers, sign):
    paths = [tmp_path / name.format(number) for number in numbers]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        np.save(path, np.zeros((2, 3)))
    pattern = tmp_path / "**/*.npy"
    for given, shape in [(pattern, None), (pattern, (-1, 3)), (paths, None)]:
        if sign is None or given == paths[:1]:
            array = NpyArray(given, shape=shape)
            continue
        with pytest.warns(match=f"seems to be missing.*{sign}") as caught:
            array = NpyArray(given, shape=shape)
        assert [each.filename for each in caught] == [__file__]
    for quiet in (NpyArray(tuple(paths)), NpyArray(pattern, shape=(2 * len(paths), 3))):
        assert quiet.files == pickle.loads(pickle.dumps(array)).files
    assert len(NpyArray(paths[0])) == 2


@pytest.mark.filterwarnings("error")
def test_hexadecimal_numbers_are_sorted(tmp_path):
    names = [f"{group}-{number:02x}" for group in ("en", "fr") for number in range(40)]
    for row, name in enumerate([*names, "fr-last"]):
        np.save(tmp_path / name, [row])
    assert NpyArray(tmp_path / "*.npy")[:].tolist() == list(range(81))


@pytest.mark.parametrize("ending", ["", "-{:08x}"])
def test_a_hash_or_another_name_does_not_hide_a_wrong_order(tmp_path, ending):
    for number in range(11):
        np.save(tmp_path / f"p{number}{ending.format(0xABCDEF12 * number % 2**32 | 14)}", [number])
    np.save(tmp_path / "pfinal", [11])
    with pytest.warns(match="p10.* is listed before"):
        NpyArray(sorted(tmp_path.iterdir()))


def test_a_file_that_exists_is_never_a_pattern(tmp_path):
    save_shards(tmp_path, [1, 1])
    np.save(tmp_path / "part-[01].npy", np.array([7]))
    assert NpyArray(tmp_path / "part-[01].npy")[:].tolist() == [7]


def test_a_pickle_keeps_the_files_that_the_pattern_matched(tmp_path, monkeypatch):
    table = save_shards(tmp_path, [2, 3])
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(NpyArray("part-*.npy"))
    os.link("part-1.npy", "part-00.npy")
    monkeypatch.chdir("/")
    copy = pickle.loads(pickled)
    assert np.array_equal(copy[:], table)
    assert copy.path == str(tmp_path / "part-*.npy")


@pytest.mark.parametrize(
    ("odd", "error", "message"),
    [
        (
            np.zeros((2, 3, 2), "i8"),
            TypeError,
            "elements are int64, but those of .*-0.npy are int32",
        ),
        (np.zeros((2, 3, 2), ">i4"), TypeError, "elements are '>i4'"),
        (np.zeros((2, 2, 3), "i4"), ValueError, r"shape is \(2, 2, 3\), but that of .*-0.npy is"),
        (np.zeros((), "i4"), Exception, "0-d array"),
    ],
)
def test_a_shard_that_does_not_belong_is_named(tmp_path, odd, error, message):
    save_shards(tmp_path, [1] * 40)
    np.save(tmp_path / "part-17.npy", odd)
    with pytest.raises(error, match=f"part-17.npy: .*{message}"):
        NpyArray(tmp_path / "part-*.npy")


def test_paths_that_name_no_table_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="no file matches"):
        NpyArray(tmp_path / "part-*.npy")
    with pytest.raises(ValueError, match="at least one file"):
        NpyArray([])
    with pytest.raises(TypeError, match="no order"):
        NpyArray({"a.npy", "b.npy"})


def test_a_stated_shape_is_that_of_the_whole_table(tmp_path):
    table = np.arange(12, dtype="i2").reshape(6, 2)
    table[:1].tofile(tmp_path / "a.bin")
    table[1:].tofile(tmp_path / "b.bin")
    for rows in 6, -1:
        array = NpyArray(tmp_path / "*.bin", dtype="i2", shape=(rows, 2), offset=0)
        assert np.array_equal(array[:], table)
    with pytest.raises(ValueError, match="hold 6 rows, but 5 were stated"):
        NpyArray(tmp_path / "*.bin", dtype="i2", shape=(5, 2), offset=0)
    with pytest.raises(ValueError, match="need an offset"):
        NpyArray(tmp_path / "*.bin", dtype="i2", shape=(6, 2))


@pytest.mark.parametrize("io", MODES)
def test_a_changed_shard_fails_only_the_gathers_that_need_it(tmp_path, io):
    table = save_shards(tmp_path, [2, 2, 2])
    array = NpyArray(tmp_path / "part-*.npy", io=io)
    assert np.array_equal(array[[0, 2, 4]], table[::2])
    np.save(tmp_path / "part-1.npy", np.zeros((2, 6), "f4"))
    with pytest.raises(ValueError, match=r"part-1\.npy was overwritten"):
        array[[0, 2, 4]]
    assert np.array_equal(array[[0, 5]], table[[0, 5]])


def test_thousands_of_shards_need_few_descriptors(tmp_path):
    save_shards(tmp_path, [2] * 2000, row_shape=())
    run_python(
        """
        import resource, sys, numpy as np, bedplate
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        ids = np.random.default_rng(0).permutation(4000)
        for io in sys.argv[2:]:
            with bedplate.NpyArray(sys.argv[1], io=io) as array:
                for _ in range(2):
                    assert np.array_equal(array[ids], ids), io
                assert np.array_equal(array[1990:2200], np.arange(1990, 2200)), io
        """,
        tmp_path / "part-*.npy",
        *MODES,
    )


def save_checkpoint(folder, weight_map):
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": weight_map}))
    return index


def test_the_index_of_a_checkpoint_finds_the_file_of_each_member(tmp_path):
    tensors = {name: np.full((3, 2), number, "f2") for number, name in enumerate("abc")}
    save_file({"a": tensors["a"]}, tmp_path / "1.safetensors")
    save_file({"b": tensors["b"], "c": tensors["c"]}, tmp_path / "2.safetensors")
    weight_map = {"c": "2.safetensors", "a": "1.safetensors", "b": "2.safetensors"}
    index = save_checkpoint(tmp_path, weight_map)
    assert members(index) == ["c", "a", "b"]
    assert members(tmp_path / "2.safetensors") == ["b", "c"]
    for name, tensor in tensors.items():
        array = NpyArray(index, name)
        assert array.files == (str(tmp_path / weight_map[name]),)
        assert np.array_equal(pickle.loads(pickle.dumps(array))[:], tensor)
    with pytest.raises(ValueError, match='pass one of "c", "a", "b"'):
        NpyArray(index)
    with pytest.raises(FileNotFoundError, match='no member "d"'):
        NpyArray(index, "d")


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("../a.safetensors", "not a file in the index's folder"),
        ("/a.safetensors", "not a file in the index's folder"),
        (7, "not the index of a safetensors checkpoint"),
        ("gone.safetensors", r"gone\.safetensors"),
    ],
)
def test_a_bad_index_is_refused(tmp_path, file, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        NpyArray(save_checkpoint(tmp_path, {"a": file}), "a")


def test_an_index_that_was_edited_on_windows_is_read(tmp_path):
    save_file({"a": np.full((3, 2), 7, "f2")}, tmp_path / "1.safetensors")
    index = save_checkpoint(tmp_path, {"a": "1.safetensors"})
    index.write_text(index.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert members(index) == ["a"]
    assert NpyArray(index, "a")[2].tolist() == [7, 7]


def test_a_file_of_one_array_has_no_members(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(3))
    with pytest.raises(ValueError, match="has no members: its format is npy"):
        members(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["all.npz", "all.safetensors", "model.safetensors.index.json"])
def test_opening_every_member_reads_the_directory_only_a_few_times(tmp_path, name):
    for shift in 0, 1:  # The second version has the same length, and other offsets.
        tensors = {f"t{(n + shift) % 300:03}": np.full(1 + n % 2, n, "i4") for n in range(300)}
        np.savez(tmp_path / "all.npz", **tensors)
        save_file(tensors, tmp_path / "all.safetensors")
        save_checkpoint(tmp_path, dict.fromkeys(tensors, "all.safetensors"))
        # A file is only remembered once the clock has passed its time of change.
        time.sleep(0.1 if (tmp_path / name).stat().st_ctime_ns % 10**9 else 3.1)
        before = io_count("rchar", "thread-self")
        for member in members(tmp_path / name):
            assert np.array_equal(NpyArray(tmp_path / name, member)[:], tensors[member])
        assert io_count("rchar", "thread-self") - before < 60 * (tmp_path / name).stat().st_size
