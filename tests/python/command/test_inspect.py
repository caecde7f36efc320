"""`bedplate inspect` agrees with the readers, and is safe on any file."""

import contextlib
import io
import json
import os
import random
import struct
import subprocess
import time
import warnings
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import tokens_files
from metal_samples import (
    ADD_SOURCE,
    ADD_TABLE,
    CORPUS,
    INVALID_CASES,
    LAYOUTS,
    MANIFEST,
    encode,
)

from bedplate import NpyArray, TokenStream, save_with_output
from bedplate._command import FORMATS, main
from bedplate.metal import Module
from bedplate.tokens import ShardWriter

TWO = "two_kernels_workspace"
TOKENS = list(range(100, 120))
DOCUMENTS = [TOKENS[:5], TOKENS[5:6], TOKENS[6:]]


def inspect(*arguments):
    """The status, stdout and stderr. In this process, since there are hundreds of these."""
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        status = main(["inspect", *map(str, arguments)])
    return status, output.getvalue(), errors.getvalue()


def described(path, *options):
    status, output, errors = inspect(path, "--json", *options)
    assert (status, errors) == (0, "")
    assert inspect(path, *options)[1].startswith(f"{path}\n  format ")
    return json.loads(output)


def refusal(path, *options):
    status, output, errors = inspect(path, *options)
    assert (status, output) == (1, "")
    assert errors.startswith("bedplate: ") and errors[:-1].isprintable() and str(path) in errors
    return errors


def picked(description, *keys):
    return tuple(description[key] for key in keys)


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def write_safetensors(path, entries, data):
    header = ("{" + ",".join(f"{json.dumps(k)}:{json.dumps(v)}" for k, v in entries) + "}").encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)
    return path


def tensor(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def check_against_the_reader(path, members):
    for member in members:
        if member["refused"] is not None:
            with pytest.raises(ValueError):
                NpyArray(path, member["name"])
            continue
        array = NpyArray(path, member["name"])
        assert list(array.shape) == member["shape"]
        stored = path.read_bytes()[member["data_offset"] :][: member["data_bytes"]]
        assert stored == array[:].tobytes(member["order"])


@pytest.mark.parametrize(
    ("array", "dtype", "order", "tokens"),
    [
        (np.zeros((3, 4), np.float32), "float32", "C", None),
        (np.zeros((3, 4), np.uint16), "uint16", "C", 12),
        (np.zeros((3, 4), np.int64, order="F"), "int64", "F", None),
        (np.zeros(3, ">f8"), "'>f8'", "C", None),
        (np.zeros((0, 2), [("a", "<i4"), ("b", "S3")]), "[('a', '<i4'), ('b', '|S3')]", "C", None),
    ],
)
def test_npy_whatever_its_name(tmp_path, array, dtype, order, tokens):
    path = tmp_path / "misnamed.metal"
    path.write_bytes(npy_bytes(array))
    assert described(path) == {
        "path": str(path),
        "format": "npy",
        "file_bytes": path.stat().st_size,
        "dtype": dtype,
        "shape": list(array.shape),
        "order": order,
        "data_offset": path.stat().st_size - array.nbytes,
        "data_bytes": array.nbytes,
        "tokens": tokens,
        "notes": [],
    }


def test_npz_lists_every_member_with_the_readers_verdict(tmp_path):
    path = tmp_path / "a.npz"
    good = npy_bytes(np.arange(6).reshape(2, 3))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("rows.npy", good)
        archive.writestr("columns.npy", npy_bytes(np.arange(6.0).reshape(2, 3).T))
        archive.writestr("folder/", "")
        archive.writestr("packed.npy", good, zipfile.ZIP_DEFLATED)
        archive.writestr("objects.npy", npy_bytes(np.array([None])))
        archive.writestr("scalar.npy", npy_bytes(1.5))
        archive.writestr("cut.npy", good[:-1])
        archive.writestr("twin", "some words")
        archive.writestr("twin.npy", good)
    members = described(path)["members"]
    reasons = {
        "rows": None,
        "columns": None,
        "packed": "compressed",
        "objects": "object array",
        "scalar": "0-d",
        "cut": "cut short",
        "twin": "not a .npy file",
        "twin.npy": None,
    }
    assert [member["name"] for member in members] == list(reasons)
    for member, reason in zip(members, reasons.values(), strict=True):
        assert member["refused"] is None if reason is None else reason in member["refused"]
    check_against_the_reader(path, members)
    assert "8 (5 refused)" in inspect(path)[1]


def test_a_checkpoints_index_points_to_its_files(tmp_path):
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": {"x": "a.safetensors"}}))
    assert "inspect the .safetensors files that it names" in refusal(index)


def test_two_members_with_one_name_are_both_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for length in (1, 2):
            archive.writestr("x.npy", npy_bytes(np.zeros(length)))
    members = described(tmp_path / "a.npz")["members"]
    assert ["the same name" in member["refused"] for member in members] == [True, True]
    check_against_the_reader(tmp_path / "a.npz", members)


def test_an_archive_whose_entries_share_their_bytes_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", npy_bytes(np.zeros(1000)))
        archive.filelist *= 50
    assert "overlaps another" in refusal(tmp_path / "a.npz")


def test_safetensors_lists_every_tensor_with_the_readers_verdict(tmp_path):
    entries = [
        ("__metadata__", {"format": "pt"}),
        ("weight", tensor("F32", [2, 3], 0, 24)),
        ("bias", tensor("BF16", [4], 24, 32)),
        ("nibbles", tensor("F4", [2], 32, 33)),
        ("misfit", tensor("U8", [5], 33, 34)),
        ("scalar", tensor("U8", [], 34, 35)),
        ("beyond", tensor("U8", [9], 35, 44)),
    ]
    path = write_safetensors(tmp_path / "model", entries, bytes(range(40)))
    members = described(path)["members"]
    assert [picked(member, "name", "dtype") for member in members[:2]] == [
        ("weight", "float32"),
        ("bias", "bfloat16"),
    ]
    reasons = ["narrower than a byte", "needs 5 bytes", "0-d", "cut short"]
    assert all(why in each["refused"] for each, why in zip(members[2:], reasons, strict=True))
    check_against_the_reader(path, members)


def test_a_file_from_the_safetensors_package(tmp_path):
    arrays = {"w\u00e9": np.ones((2, 3), np.float16), "ids": np.arange(4)}
    safetensors.numpy.save_file(arrays, tmp_path / "model", metadata={"by": "test"})
    found = {each["name"]: each for each in described(tmp_path / "model")["members"]}
    assert {name: picked(each, "dtype", "shape") for name, each in found.items()} == {
        name: (array.dtype.name, list(array.shape)) for name, array in arrays.items()
    }


def test_archives_may_be_empty(tmp_path):
    np.savez(tmp_path / "a.npz")
    for path in (tmp_path / "a.npz", write_safetensors(tmp_path / "b", [], b"")):
        assert described(path)["members"] == []


TOKEN_FILES = {
    "llm.c GPT-2": ("uint16", None, lambda at: tokens_files.write_llmc(at / "a", TOKENS)),
    "llm.c Llama-3": (
        "uint32",
        None,
        lambda at: tokens_files.write_llmc(at / "a", TOKENS, tokens_files.LLAMA3),
    ),
    "Megatron": (
        "int32",
        2,
        lambda at: tokens_files.write_indexed(
            at / "a.bin", DOCUMENTS, "<i4", first_sequences=[0, 2, 3]
        ),
    ),
    "fairseq": (
        "uint16",
        3,
        lambda at: tokens_files.write_indexed(at / "a.bin", DOCUMENTS, fairseq=True),
    ),
    "datatrove": (
        "uint32",
        3,
        lambda at: tokens_files.write_datatrove(at / "a.ds", DOCUMENTS, "<u4"),
    ),
}


@pytest.mark.parametrize("layout", TOKEN_FILES)
def test_token_files(tmp_path, layout):
    dtype, documents, write = TOKEN_FILES[layout]
    path = write(tmp_path)
    keys = ("format", "layout", "dtype", "tokens", "first_tokens", "documents", "notes")
    expected = ("tokens", layout, dtype, 20, TOKENS[:8], documents, [])
    assert picked(described(path), *keys) == expected
    assert f"recorded as {dtype}" in refusal(path, "--token-dtype", "uint8")
    os.truncate(path, path.stat().st_size - 4)
    assert "copy" in refusal(path)


def test_a_sidecar_or_prefix_stands_for_its_data_file(tmp_path):
    data = tokens_files.write_indexed(tmp_path / "a.bin", DOCUMENTS)
    for name in ("a.idx", "a"):
        found = described(tmp_path / name)
        assert picked(found, "tokens", "index") == (20, str(tmp_path / "a.idx"))
        assert str(data) in found["notes"][0]
    data.unlink()
    assert "a.bin: No such file" in refusal(tmp_path / "a.idx")


def test_an_empty_shard_with_sidecars_is_a_shard(tmp_path):
    assert described(tokens_files.write_datatrove(tmp_path / "a.ds", []))["tokens"] == 0


def test_a_shard_that_only_the_loader_reads_says_so(tmp_path):
    found = described(tokens_files.write_llmc(tmp_path / "a", TOKENS, trailing=b"more"))
    assert found["tokens"] == 20 and "TokenStream refuses" in found["notes"][0]


def test_raw_tokens_are_never_given_a_guessed_width(tmp_path):
    path = tokens_files.write_raw(tmp_path / "train.bin", TOKENS)
    for options in ([], ["--format", "raw"], ["--format", "tokens"]):
        assert "20 as uint16, or 10 as uint32" in refusal(path, *options)
    found = described(path, "--token-dtype", "uint16")
    assert picked(found, "layout", "tokens", "first_tokens") == ("raw", 20, TOKENS[:8])
    assert "is for token files" in inspect(path, "--format", "npy", "--token-dtype", "uint16")[2]


@pytest.mark.parametrize("start", [b"10", b"PK\x03\x04", b"\x7fELF", b"MTLB", b"PAR1"])
def test_tokens_that_start_like_another_format_follow_their_index_or_the_user(tmp_path, start):
    tokens = np.frombuffer(start.ljust(10, b"x"), "<u2")
    path = tokens_files.write_indexed(tmp_path / "a.bin", [tokens])
    assert described(path)["layout"] == "Megatron"
    assert described(path, "--format", "raw", "--token-dtype", "uint8")["tokens"] == 10


def test_stream_state(tmp_path):
    stream = TokenStream([tokens_files.write_llmc(tmp_path / "a", TOKENS)], 2, 3, seed=7)
    next(stream)
    state, path = stream.state_dict(), tmp_path / "state"
    path.write_text(json.dumps(state, indent=2, sort_keys=True), "utf-8-sig", newline="\r\n")
    keys = ("format", "position", "global_batch", "length", "seed", "data")
    assert picked(described(path), *keys) == ("stream-state", 2, 2, 3, 7, state["data"])
    path.write_text(json.dumps({**state, "version": 99}))
    assert "version 99" in refusal(path)


@pytest.mark.parametrize("dtype", ["float32", "int64", "int32"])
def test_a_saved_output_is_flagged_as_a_guess_unless_stated(tmp_path, dtype):
    path = tmp_path / "out"
    save_with_output(np.arange(6, dtype=dtype), -1, -1, path, -1)
    guessed, stated = described(path), described(path, "--format", "saved-output")
    assert picked(stated, "complete", "dtype", "count", "notes") == (True, dtype, 6, [])
    assert "first two bytes" in guessed["notes"][0] and guessed | {"notes": []} == stated
    os.truncate(path, 5)
    assert "only its first two bytes" in refusal(path) and "cut short" in refusal(path)


@pytest.mark.parametrize(
    ("contents", "dtype", "count"),
    [(b"", None, 0), (b"0", None, 0), (b"01", "int64", 0), (b"02" + bytes(9), "int32", 2)],
)
def test_an_unfinished_saved_output(tmp_path, contents, dtype, count):
    path = tmp_path / "out"
    path.write_bytes(contents)
    found = described(path, *([] if dtype else ["--format", "saved-output"]))
    assert picked(found, "complete", "dtype", "count") == (False, dtype, count)
    assert "not flagged complete" in found["notes"][-1]


def names_of(module):
    return [kernel["name"] for kernel in module["kernels"]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_module_in_each_layout(tmp_path, layout):
    path = tmp_path / "module"
    path.write_bytes(encode(TWO, layout))
    found = described(path)
    assert picked(found, "format", "code", "layout") == ("metal-module", "metal", layout)
    assert found["kernels"] == [
        {
            "name": name,
            "arguments": ["handle"] * len(entry["arg_types"]),
            "launch_tags": entry["launch_param_tags"],
            "checked": True,
            "refused": None,
        }
        for name, entry in MANIFEST[TWO]["metal"]["functions"].items()
    ]
    os.truncate(path, 200)
    assert "not a whole Metal module" in refusal(path)


@pytest.mark.parametrize("case", MANIFEST)
def test_kernels_are_refused_as_the_devices_refuse_them(case):
    module = described(CORPUS / case / "module.bin")
    assert any(kernel["refused"] for kernel in module["kernels"]) == (case in INVALID_CASES)
    if case not in INVALID_CASES:
        source = described(CORPUS / case / "kernel.metal")
        assert sorted(names_of(source)) == sorted(names_of(module))
        assert all(kernel["checked"] and not kernel["refused"] for kernel in source["kernels"])


def test_source_with_and_without_its_sidecar(tmp_path):
    path, sidecar = tmp_path / "add.metal", tmp_path / "add.tvm_meta.json"
    Module.from_source(ADD_SOURCE, ADD_TABLE).save(path)
    for each, format in ((path, "metal-source"), (sidecar, "metal-sidecar")):
        found = described(each)
        assert picked(found, "format", "notes") == (format, [])
        assert found["kernels"][0]["arguments"] == ["handle", "handle", "float32", "int32"]
    sidecar.write_text('{"func_info": 3}')
    assert "add.tvm_meta.json: not a function table" in refusal(path)
    sidecar.unlink()
    found = described(path.rename(tmp_path / "no extension"))
    assert picked(found["kernels"][0], "name", "arguments") == ("add", None)
    assert "no .tvm_meta.json" in found["notes"][0]


def test_source_that_the_front_end_refuses_says_where(tmp_path):
    path = tmp_path / "a.metal"
    path.write_text(ADD_SOURCE.replace("input[i]", "missing[i]"), "utf-8-sig", newline="\r\n")
    assert "line 6" in described(path)["kernels"][0]["refused"]
    path.write_text(ADD_SOURCE[:-3])
    assert "read as Metal source: line" in refusal(path)
    path.write_text(f"#ifdef FAST\n#endif\n{ADD_SOURCE}")
    assert "try `bedplate check`" in refusal(path)


def test_a_folder_from_tokenize_gives_the_totals_of_its_shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tokenize.json").write_text("{}")
    for number in range(2):
        assert "has not finished this folder" in refusal(tmp_path)
        with ShardWriter(f"shard-{number}-of-2", 1000) as writer:
            for document in DOCUMENTS[number:]:
                writer.write(document)
    for path in (tmp_path, ".", "tokenize.json"):
        assert picked(described(path), "layout", "tokens", "documents") == ("Megatron", 35, 5)


@pytest.mark.full
def test_checking_stops_in_time_and_says_where(tmp_path):
    # Each helper calls the one before twice, so every kernel inlines 2^14 copies of the first.
    helpers = ["void h0(device int* x) { x[0] += 1; }\n"]
    helpers += [f"void h{n + 1}(device int* x) {{ h{n}(x); h{n}(x); }}\n" for n in range(14)]
    kernels = [f"kernel void k{index}(device int* x) {{ h14(x); }}\n" for index in range(10_000)]
    (tmp_path / "many.metal").write_text("".join(helpers + kernels))
    found = json.loads(inspect(tmp_path / "many.metal", "--json")[1])
    checked = [kernel["checked"] for kernel in found["kernels"]]
    assert len(checked) == 10_000 and checked[0] and checked == sorted(checked, reverse=True)
    assert found["notes"][-1] == f"checking stopped after 3s, before the kernel k{sum(checked)}"


def test_a_metallib_is_listed_and_not_checked(tmp_path):
    path = tmp_path / "add.metallib"
    Module.from_metallib(b"MTLB" + bytes(100), ADD_TABLE).save(path)
    found = described(path)
    assert picked(found, "format", "code") == ("metallib", "metallib")
    assert picked(found["kernels"][0], "name", "checked") == ("add", False)


def test_an_exported_library_is_read_and_never_loaded(tmp_path):
    symbol = CORPUS / TWO / "library_bin.bin"
    (tmp_path / "library.c").write_text(
        f"const unsigned char __tvm_ffi__library_bin[] = {{{str([*symbol.read_bytes()])[1:-1]}}};\n"
        "__attribute__((constructor)) static void on_load(void) { __builtin_trap(); }\n"
    )
    build = ["cc", "-shared", "-fPIC", "library.c", "-o", "library.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    # As if it held a model's weights, which must not be read.
    os.truncate(tmp_path / "library.so", 1 << 36)
    for path in (tmp_path / "library.so", symbol):
        found = described(path)
        assert found["format"] == "tvm-library"
        assert list(map(names_of, found["modules"])) == [list(MANIFEST[TWO]["metal"]["functions"])]


def test_huge_files_take_no_longer_than_small_ones(tmp_path):
    size = 1 << 36
    header = io.BytesIO()
    fields = {"descr": "<u2", "fortran_order": False, "shape": (size // 2,)}
    np.lib.format.write_array_header_1_0(header, fields)
    starts = [header.getvalue(), tokens_files.llmc_header(tokens_files.GPT2, size // 2), b"10", b""]
    began = time.process_time()
    for start, key, width in zip(
        starts, ["tokens", "tokens", "count", "tokens"], [2, 2, 4, 2], strict=True
    ):
        path = tokens_files.write_sparse(tmp_path / "huge", len(start) + size, [(0, start)])
        options = [] if start else ["--token-dtype", "uint16"]
        assert described(path, *options)[key] == size // width
    for format in FORMATS:
        inspect(path, "--format", format)
    assert time.process_time() - began < 2


def test_listing_takes_time_in_proportion_to_the_members(tmp_path):
    count = 25_000
    entries = [(f"layer.{index}", tensor("U8", [1], index, index + 1)) for index in range(count)]
    path = write_safetensors(tmp_path / "model", entries, bytes(count))
    began = time.process_time()
    output = inspect(path, "--json")[1]
    assert len(json.loads(output)["members"]) == count
    assert len(output) > 2.5 * 2**20, "this should also outgrow the command's first buffer"
    assert time.process_time() - began < 10


@pytest.mark.parametrize(
    ("contents", "reason"),
    [
        (b"", "the file is empty"),
        (b"1", "no header or sidecar"),
        (b'{"some": "json"}', "no header or sidecar"),
        (b"__kernel void opencl(__global float *x) {}\n", "no header or sidecar"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x1f\x8b\x08\x00 and so on", "gzip"),
        (b"\x7fELF and so on", "not a whole ELF"),
        (npy_bytes(np.zeros(9))[:-1], "cut short"),
        (npy_bytes(np.array([None])), "object array"),
        (b"PK\x03\x04" + bytes(50), "cut short"),
        (struct.pack("<Q", 99) + b'{"x', "cut short"),
    ],
)
def test_what_cannot_be_read_is_one_line_that_says_why(tmp_path, contents, reason):
    (tmp_path / "file").write_bytes(contents)
    assert reason in refusal(tmp_path / "file")


@pytest.mark.parametrize("format", FORMATS)
def test_a_stated_format_is_checked(tmp_path, format):
    (tmp_path / "file").write_bytes(b"@ not any of them @")
    assert "expected one of" not in refusal(tmp_path / "file", "--format", format)


def test_pipes_devices_and_folders_are_refused_without_waiting(bedplate, tmp_path):
    for name in ("pipe", "tokens.idx", "add.tvm_meta.json"):
        os.mkfifo(tmp_path / name)
    (tmp_path / "tokens.bin").write_bytes(bytes(8))
    (tmp_path / "add.metal").write_text(ADD_SOURCE)
    np.save(tmp_path / "good.npy", [1])
    bad = ["pipe", "tokens.bin", "add.metal", "/dev/zero", ".", "missing", ""]
    done = bedplate("inspect", "--json", *bad, "good.npy")
    assert done.returncode == 1 and json.loads(done.stdout)["path"] == "good.npy"
    assert [line[:10] for line in done.stderr.splitlines()] == ["bedplate: "] * len(bad)
    assert done.stderr.count("regular file") == 5


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_text_from_a_file_has_its_control_characters_escaped(bedplate, tmp_path, encoding):
    name = "a\x1b[2J\n\r\x07\x9b\u202e\u00e9"
    file_name = os.fsdecode(b"\x1b]0;\xff")
    write_safetensors(tmp_path / file_name, [(name, tensor(name, [1], 0, 1))], b"x")
    variables = {"PYTHONIOENCODING": encoding}
    done = bedplate("inspect", file_name, "gone\x1b[2J", env=variables, text=False)
    output = (done.stdout + done.stderr).decode(encoding)
    assert done.returncode == 1 and output.replace("\n", "").isprintable()
    assert r"a\x1b[2J\n\r\x07\x9b\u202e" in output and r"gone\x1b[2J" in output
    exact = bedplate("inspect", file_name, "--json", env=variables).stdout
    assert exact[:-1].isprintable() and json.loads(exact)["members"][0]["name"] == name


def test_damaged_files_are_described_or_refused_in_one_line(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros(2), y=np.zeros((1, 2), "i2"))
    samples = [
        npy_bytes(np.zeros(2)),
        (tmp_path / "a.npz").read_bytes(),
        write_safetensors(tmp_path / "b", [("x", tensor("U8", [1], 0, 1))], b"x").read_bytes(),
        encode(TWO, "Bx"),
        (CORPUS / TWO / "library_bin.bin").read_bytes(),
        ADD_SOURCE.encode(),
    ]
    generator, path, statuses = random.Random(0), tmp_path / "damaged", set()
    for sample in samples * 60:
        damaged = bytearray(sample)
        for _ in range(generator.randint(1, 3)):
            damaged[generator.randrange(len(damaged))] = generator.choice(b"\0\x01\x1b\xff9,")
        path.write_bytes(damaged)
        status, output, errors = inspect(path)
        statuses.add(status)
        assert (bool(output), errors.count("\n")) == (status == 0, status)
        assert (output + errors).replace("\n", "").isprintable() and "panic" not in output + errors
    assert statuses == {0, 1}
