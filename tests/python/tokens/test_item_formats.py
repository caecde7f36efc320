"""litdata, Mosaic MDS and NeMo Automodel files give their tokens, or are refused by name."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from item_files import with_table, write_litdata, write_mds, write_nemo
from npy_page_cache import io_count

from bedplate import TokenLoader, TokenStream

REAL = Path(__file__).parents[2] / "data/tokens/items"
RAGGED = np.split(np.arange(1000, 1400), [7, 8, 308, 330, 371])
EVEN = np.split(np.arange(1000, 1096), 6)
BACKENDS = ["auto", "mapped", "pread", "ring", "direct"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_rows(paths, shards, length, **options):
    """Every row and document of a pass in order. Each of `shards` is a list of documents."""
    windows, starts = [], []
    for documents in shards:
        tokens = np.concatenate(documents)
        is_start = np.isin(np.arange(len(tokens)), np.cumsum([len(each) for each in documents]))
        for first in range(0, len(tokens) - length, length):
            windows.append(tokens[first : first + length + 1])
            starts.append([True, *is_start[first + 1 : first + length]])
    options = {"shuffle": False, "documents": "index", "packing": "windows", **options}
    stream = TokenStream(paths, len(windows), length, **options)
    assert stream.num_windows == len(windows)
    batch = next(stream)
    np.testing.assert_array_equal(batch.ids, np.array(windows)[:, :-1])
    np.testing.assert_array_equal(batch.targets, np.array(windows)[:, 1:])
    np.testing.assert_array_equal(batch.positions == 0, starts)


@pytest.mark.parametrize("packing", ["best_fit", "documents"])
@pytest.mark.parametrize("name", ["litdata_arrays", "litdata_tokens", "mds_columns", "mds_nested"])
def test_packed_splits_of_items_have_every_target_once(name, packing):
    def targets(split):
        options = {"packing": packing, "split": split, "loss_masks": False}
        stream = TokenStream(REAL / name, 3, 8, epochs=1, pad_last=True, **options)
        return [int(token) for batch in stream for token in batch.targets.flat if token != -100]

    expected = np.concatenate([document[1:] for document in RAGGED]).tolist()
    assert sorted(targets((0, 0.6)) + targets((0.6, 1))) == expected


def refused(paths, message, **options):
    with pytest.raises(ValueError, match=message):
        TokenStream(paths, 1, 2, **options)


def copy(name):
    return Path(shutil.copytree(REAL / name, name))


def edit_index(folder, change):
    index = json.loads(Path(folder, "index.json").read_text())
    change(index)
    Path(folder, "index.json").write_text(json.dumps(index))


def names(paths):
    return [os.path.basename(path) for path in TokenStream(paths, 1, 2).shards]


def inspect(*arguments):
    command = [sys.executable, "-m", "bedplate", "inspect", "--json", *map(str, arguments)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize(
    ("name", "shards", "options"),
    [
        ("litdata_tokens", [RAGGED[:3], RAGGED[3:]], {}),
        ("litdata_arrays", [RAGGED[:3], RAGGED[3:]], {}),
        ("litdata_matrices", [RAGGED], {}),
        ("litdata_records", [RAGGED], {}),
        ("mds_bytes", [EVEN], {"token_dtype": "int64"}),
        ("mds_fixed", [EVEN], {}),
        ("mds_columns", [RAGGED], {}),
        ("mds_nested", [RAGGED[:3], RAGGED[3:]], {}),
    ],
)
def test_what_the_real_writers_wrote_is_read_however_it_is_named(name, shards, options):
    folder = REAL / name
    listing = sorted(path for path in folder.rglob("*") if path.is_file())
    files = [path for path in listing if path.name != "index.json"]
    for paths in (
        folder,
        folder / "index.json",
        folder / "**",
        folder / "**/*.json",
        files,
        listing,
    ):
        check_rows(paths, shards, 5, vocab_size=1400, **options)
    for path in (folder, folder / "index.json", files[0]):
        ids, _ = TokenLoader(path, 9, 0, **options).seq_batch(0, 2, 9)
        assert ids.ravel().tolist() == list(range(1000, 1018))


def as_mds(encoding, **others):
    def write(shards):
        def sample(number, tokens):
            texts = {name: "x" * (number * 7919 % size) for name, size in others.items()}
            return {"tokens": tokens, **texts}

        columns = {"tokens": encoding, **dict.fromkeys(others, "str")}
        samples = [[sample(*each) for each in enumerate(shard)] for shard in shards]
        return write_mds("data", columns, samples)

    return write


WRITERS = {
    "litdata TokensLoader": lambda shards: write_litdata("data", shards, tokens_loader=True),
    "litdata": lambda shards: write_litdata("data", shards),
    "bytes": as_mds("bytes"),
    "typed array": as_mds("ndarray:int32"),
    "array": as_mds("ndarray"),
    "between texts": as_mds("ndarray:int32", text=3000, url=50),
    "between long texts": as_mds("bytes", text=50_000, url=40_000),
}


@pytest.mark.parametrize("is_even", [False, True])
@pytest.mark.parametrize("kind", WRITERS)
def test_every_back_end_gives_the_rows_and_documents(kind, is_even):
    random = np.random.default_rng(5)
    # The writer refuses an empty array. The long ones need a wider shape, and span several marks.
    shortest = 0 if kind.startswith(("litdata", "bytes")) else 1
    lengths = [shortest, 3, 255, 256, 65_536, *random.integers(shortest, 600, 120), shortest]
    lengths = [[300] * 100] * 2 if is_even else [lengths, random.permutation(lengths)]
    shards = [[random.integers(50_000, size=n, dtype=np.int32) for n in each] for each in lengths]
    WRITERS[kind](shards)
    row_lengths = [37, 300, 301, 1024, 20_000, 20_000, 37, 64, 299, 512]
    for io, length in zip(BACKENDS * 2, row_lengths, strict=True):
        check_rows("data", shards, length, io=io, token_dtype="int32")


def test_a_shuffle_is_that_of_the_same_tokens_in_plain_files_and_resumes():
    np.save("0.npy", np.concatenate(RAGGED[:3]))
    np.save("1.npy", np.concatenate(RAGGED[3:]))
    plain, stream = (
        TokenStream("*.npy", 4, 6, seed=3),
        TokenStream(REAL / "mds_nested", 4, 6, seed=3),
    )
    for _ in range(20):
        np.testing.assert_array_equal(next(stream), next(plain))
        stream = pickle.loads(pickle.dumps(stream))


def test_a_folder_has_the_order_of_its_index_and_a_pattern_that_of_the_names():
    write_litdata("data", [[np.arange(5)]] * 12)
    np.save("data/stray.npy", np.arange(5))
    in_order = [f"chunk-0-{number}.bin" for number in range(12)]
    assert names("data") == in_order
    assert names("data/*.bin") == sorted(in_order)
    assert names(["data/index.json"] * 2) == in_order * 2


@pytest.mark.parametrize("text", ['{"shards": ["a.npy"], "chunk_size": 5}', "{}", "[", ""])
def test_an_unrelated_index_json_changes_nothing(text):
    np.save("a.npy", np.arange(5))
    Path("index.json").write_text(text)
    # As uint32, these are the start of a table of one item.
    np.array([1, 12, 5, 6], "<u4").tofile("b.bin")
    assert TokenStream("b.bin", 1, 2, token_dtype="uint32").num_tokens == 4
    os.remove("b.bin")
    assert names(".") == ["a.npy"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("litdata_zstd", "litdata dataset is compressed with zstd"),
        ("mds_zstd", "MDS shard is compressed with zstd"),
        ("litdata_text", "holds text.*bedplate tokenize"),
        ("mds_text", r"holds text, not tokens \(text: str\)"),
    ],
)
def test_compressed_and_text_datasets_are_refused(name, message):
    shard = next(path for path in (REAL / name).iterdir() if path.name != "index.json")
    for paths in (REAL / name, REAL / name / "*", shard):
        refused(paths, message, token_dtype="uint16")


def test_a_shard_that_was_decompressed_is_read():
    zipped = {"basename": "shard.00000.mds.zstd"}
    edit_index(copy("mds_fixed"), lambda index: index["shards"][0].update(zip_data=zipped))
    check_rows("mds_fixed", [EVEN], 5)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"encryption": {"algorithm": "fernet", "level": "sample"}}, "encrypted"),
        ({"item_loader": "ParquetLoader"}, "for ParquetLoader"),
        ({"data_format": ["no_header_numpy:10"]}, "no column is an array of integer"),
        ({"data_format": ["no_header_numpy:5"]}, "308 tokens, but read as uint16 it has 616"),
        ({"item_loader": "PyTreeLoader"}, "item 0 ends at byte"),
        ({"item_loader": "PyTreeLoader", "data_format": ["tensor"] * 2}, "ambiguous"),
        ({"item_loader": "PyTreeLoader", "data_format": ["int"] * 300}, "300 columns"),
    ],
)
def test_litdata_of_another_kind_is_refused(config, message):
    edit_index(copy("litdata_tokens"), lambda index: index["config"].update(config))
    refused("litdata_tokens", message)


@pytest.mark.parametrize("name", ["litdata_tokens", "litdata_arrays"])
def test_an_index_that_names_no_item_loader_is_understood(name):
    edit_index(copy(name), lambda index: index["config"].pop("item_loader"))
    check_rows(f"{name}/chunk-0-0.bin", [RAGGED[:3]], 5)


def test_a_chunk_needs_its_index_and_an_mds_shard_does_not():
    index = copy("litdata_tokens") / "index.json"
    index.write_bytes(index.read_bytes()[:-9])
    refused("litdata_tokens", "index.json: this index of shards is malformed")
    index.unlink()
    os.rename("litdata_tokens/chunk-0-1.bin", "renamed.bin")
    for path in ("litdata_tokens", "renamed.bin"):
        refused(path, "litdata chunk, but no index.json", token_dtype="int32")
    os.remove(copy("mds_fixed") / "index.json")
    refused("mds_fixed", r"no index.json of litdata or MDS.*\*\.mds")
    check_rows("mds_fixed/*.mds", [EVEN], 5)


@pytest.mark.parametrize("name", ["../a.bin", "/a.bin", "s3://bucket/a.bin"])
def test_an_index_names_only_files_in_its_folder(name):
    edit_index(
        copy("mds_fixed"), lambda index: index["shards"][0]["raw_data"].update(basename=name)
    )
    refused("mds_fixed", "a URL or lies outside its folder")


@pytest.mark.parametrize("name", ["litdata_arrays/chunk-0-1.bin", "mds_nested/1/shard.00000.mds"])
def test_a_shard_that_is_missing_or_of_another_size_is_refused(name):
    folder, shard = copy(name.split("/")[0]), Path(name)
    whole = shard.read_bytes()
    for size in [*range(0, len(whole), 7), len(whole) + 2]:
        shard.write_bytes((whole + b"\0\0")[:size])
        refused(folder, shard.name, token_dtype="uint16")
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=shard.name):
        TokenStream(folder, 1, 2)


def test_the_type_of_a_column_of_bytes_must_be_stated_and_is_checked():
    refused(REAL / "mds_bytes", "state token_dtype .llm-foundry")
    with pytest.raises(ValueError, match="state token_dtype"):
        TokenLoader(REAL / "mds_bytes", 4, 0)
    refused(REAL / "mds_bytes", "probably wider", token_dtype="int32", vocab_size=2000)
    refused(REAL / "mds_fixed", "recorded as int32", token_dtype="int64")
    write_mds("odd", {"tokens": "bytes"}, [[{"tokens": b"\1\0\2"}]])
    refused("odd", "not a whole number of uint16", token_dtype="uint16")
    write_mds("text", {"content": "bytes"}, [[{"content": b"plain words, " * 20}]])
    refused("text", "column of bytes is text", token_dtype="uint16")


@pytest.mark.parametrize("columns", [("a", "b"), ("tokens", "input_ids"), ("a", "text")])
def test_an_ambiguous_column_is_refused(columns):
    encodings = {name: "str" if name == "text" else "ndarray" for name in columns}
    sample = {name: "words" if name == "text" else np.arange(5) for name in columns}
    refused(write_mds("data", encodings, [[sample]]), "ambiguous.*named tokens or input_ids")


def test_a_column_of_labels_is_not_ignored_in_silence():
    sample = {"input_ids": np.arange(9), "labels": np.full(9, -100)}
    write_mds("data", dict.fromkeys(sample, "ndarray"), [[sample]])
    refused("data", "labels or a mask.*loss_masks=False", loss_masks=True)
    with pytest.raises(ValueError, match="labels or a mask"):
        TokenLoader("data", 2, 0)
    with pytest.warns(UserWarning, match="ignored"):
        TokenStream("data", 1, 2)
    check_rows("data", [[np.arange(9)]], 4, loss_masks=False)


def test_items_of_another_type_or_rank_are_errors():
    samples = [{"tokens": np.arange(4, dtype=dtype)} for dtype in ("int32", "uint32")]
    refused(write_mds("types", {"tokens": "ndarray"}, [samples]), "item 1 holds uint32")
    vector, matrix = np.arange(9, dtype="u2"), np.arange(300, dtype="u2")[None]
    columns = {"tokens": "ndarray:uint16"}
    write_mds("ranks", columns, [[{"tokens": each} for each in (vector, matrix, vector)]])
    with pytest.raises(ValueError, match="number of dimensions"):
        next(TokenStream("ranks", 1, 20, shuffle=False))
    write_mds("matrices", columns, [[{"tokens": matrix}] * 3])
    check_rows("matrices", [[matrix[0]] * 3], 7)


@pytest.mark.parametrize("packing", ["windows", "documents"])
@pytest.mark.parametrize("length", [16, 3000, 9000])
@pytest.mark.parametrize("kind", ["litdata", "bytes", "typed array"])
def test_a_table_that_disagrees_with_its_items_is_an_error(kind, length, packing):
    def read_all():
        # In order, the row that checks an item comes before the item's other rows.
        options = {"shuffle": False, "documents": "index", "packing": packing, "pad_last": True}
        return list(TokenStream("data", 1, length // 2, epochs=1, token_dtype="int32", **options))

    WRITERS[kind]([[np.arange(1000, 1000 + length, dtype="int32")] * 9])
    assert len(read_all()) >= 17
    shard = next(path for path in Path("data").iterdir() if path.name != "index.json")
    whole = shard.read_bytes()
    # Opening reads the first and last items, and takes the others' sizes from the table.
    for item in range(2, 8):
        for shift in (-8, 8):
            table = np.frombuffer(whole, "<i4", 11).copy()
            table[1 + item] += shift
            shard.write_bytes(table.tobytes() + whole[table.nbytes :])
            with pytest.raises(ValueError, match="does not agree with the table"):
                read_all()


def test_an_mds_shard_without_a_description_takes_its_index_s():
    write_mds("data", {"tokens": "ndarray:int64:16"}, [[{"tokens": each} for each in EVEN]])
    edit_index("data", lambda index: index["shards"][0].update(column_sizes=[128]))
    Path("data/shard.00000.mds").write_bytes(with_table([each.tobytes() for each in EVEN]))
    check_rows("data", [EVEN], 5)


def test_a_shard_that_is_rewritten_under_a_stream_is_an_error():
    stream = TokenStream(write_litdata("data", [RAGGED]), 1, 5, io="pread")
    write_litdata("data", [RAGGED[::-1]])
    with pytest.raises(ValueError, match="rewritten"):
        next(stream)


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's counts of reads")
def test_opening_reads_the_index_once_and_not_the_items():
    def bytes_read(folder):
        before = io_count("rchar")
        TokenStream(folder, 1, 2)
        return io_count("rchar") - before

    assert bytes_read(write_litdata("many", [[np.arange(5)]] * 1000)) < 1 << 20
    documents = [np.arange(1000 + number % 7, dtype="int32") for number in range(2000)]
    assert bytes_read(as_mds("ndarray:int32")([documents])) < 200 << 10


@pytest.mark.parametrize("dtype", ["<u2", "<u4"])
def test_nemo_automodel(dtype):
    tokens = np.arange(1000, 1100, dtype=dtype)
    write_nemo("dataset.bin", tokens)
    np.array([1024], "<i4").tofile("dataset.bos.idx")
    for paths in ("dataset.bin", ".", "dataset.*"):
        stream = TokenStream(paths, 11, 9, shuffle=False)
        assert next(stream)[1].ravel().tolist() == tokens[1:].tolist()
    refused(write_nemo("dataset.bin", tokens, count=0), "may not have finished")
    refused(write_nemo("dataset.bin", tokens, count=101), "promises 101 tokens")
    refused(write_nemo("dataset.bin", tokens, version=2), "NeMo Automodel shard has version 2")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_refused_unless_its_bytes_are_the_tokens(encoding):
    Path("part.bin").write_text('{"text": "café, never tokenised"}\n' * 40, encoding)
    refused("part.bin", "text, not tokens.*bedplate tokenize", token_dtype="uint16")
    size = os.path.getsize("part.bin")
    assert TokenStream("part.bin", 1, 2, token_dtype="uint8").num_tokens == size


@pytest.mark.parametrize(
    "tokens",
    [
        [0x6161] * 600,
        [50256] * 600,
        range(0x2020, 0x2420),
        range(0x0A29, 0x0A3A),
        range(0x4120, 0x417F),
    ],
)
def test_tokens_that_are_printable_by_chance_are_not_text(tokens):
    np.array(tokens, "<u2").tofile("a.bin")
    assert TokenLoader("a.bin", 4, 0).seq_batch(0, 1, 4)[0].tolist() == [list(tokens[:4])]


@pytest.mark.parametrize("scheme", ["s3", "gs", "hf", "https", "oci"])
def test_a_url_is_refused(scheme):
    url = f"{scheme}://bucket.invalid/data"
    for path in (url, Path(url), f"{url}/*.bin"):
        refused(path, f"{scheme}://... is a URL")
    with pytest.raises(ValueError, match="is a URL"):
        TokenLoader(url, 4, 0)


def test_a_folder_may_be_named_like_a_scheme():
    os.mkdir("run:")
    np.save("run:/a.npy", np.arange(5))
    assert names("run:/a.npy") == ["a.npy"]


def test_inspect_names_them():
    nemo = write_nemo("dataset.bin", np.arange(1000, 1100, dtype="<u2"))
    chunk, index = REAL / "litdata_arrays/chunk-0-0.bin", REAL / "litdata_tokens/index.json"
    found = inspect(nemo, chunk, index, REAL / "mds_nested")
    assert [(each["layout"], each["tokens"], each["documents"]) for each in found] == [
        ("NeMo Automodel", 100, None),
        ("litdata", 308, 3),
        ("litdata", 400, 6),
        ("Mosaic MDS", 400, 6),
    ]
    assert all(each["first_tokens"] == list(range(1000, 1008)) for each in found)
