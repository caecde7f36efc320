"""The inputs that each fuzz target starts from, and the words that it is given to try."""

import io
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "tests" / "data"
sys.path.insert(0, str(ROOT / "tests" / "support"))

import item_files  # noqa: E402
import metal_random_kernels  # noqa: E402
import tokens_files  # noqa: E402

Seeds = Iterator[bytes]


def files(folder: Path, pattern: str) -> Seeds:
    return (path.read_bytes() for path in sorted(folder.rglob(pattern)) if path.is_file())


def reference_files(pattern: str) -> Seeds:
    """Files that other programs wrote, where they are at hand."""
    if folder := os.environ.get("BEDPLATE_REFERENCE_DATA"):
        yield from files(Path(folder), pattern)


def npy_file(array: np.ndarray, version: tuple[int, int] = (1, 0)) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy() -> Seeds:
    record = [(("title", "é"), ">i2", (2,)), ("inner", [("when", "<M8[10ms]"), ("text", ">U2")])]
    for dtype in ["<f4", ">c8", "?", "S3", "V2", record]:
        for order in "CF":
            array = np.zeros((3, 2, 2), dtype, order)
            yield from (npy_file(array, (major, 0)) for major in (1, 2, 3))
            yield repr(np.lib.format.header_data_from_array_1_0(array)).encode()
    yield b"""{u"descr": [('\\x61\\142\\u0063', 'half', 2L)], # Python 2
        'fortran_order': False, 'shape': [2L]}"""
    yield from reference_files("*.npy")


def npz() -> Seeds:
    member = npy_file(np.arange(6, dtype="<i2").reshape(3, 2))
    for names in (["a.npy"], ["folder/", "b.npy", "a.npy", "a"]):
        for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            for zip64_limit in (zipfile.ZIP64_LIMIT, 0):
                yield zip_file(dict.fromkeys(names, member), compression, zip64_limit)
    yield from reference_files("*.npz")


def zip_file(members: dict[str, bytes], compression: int, zip64_limit: int) -> bytes:
    file = io.BytesIO()
    with (
        mock.patch("zipfile.ZIP64_LIMIT", zip64_limit),
        zipfile.ZipFile(file, "w", compression) as archive,
    ):
        archive.comment = b"comment"
        for name, contents in members.items():
            archive.writestr(name, contents)
    return file.getvalue()


def safetensors() -> Seeds:
    for dtype, size in [("F32", 4), ("BF16", 2), ("F8_E8M0", 1)]:
        tensor = {"dtype": dtype, "shape": [3, 2], "data_offsets": [0, 6 * size]}
        for header in ({"a": tensor}, {"__metadata__": {"é": "pt"}, "a": tensor, "b": tensor}):
            text = json.dumps(header).encode()
            yield text
            yield struct.pack("<Q", len(text)) + text + bytes(range(6 * size))


def checkpoint_index() -> Seeds:
    files = {"a": "model-00001-of-00002.safetensors", "é": "./more/b.safetensors"}
    yield json.dumps({"metadata": {"total_size": 24}, "weight_map": files}, indent=2).encode()
    yield b'{"weight_map": {"a": "../a", "b": "/b"}}'


def vectors() -> Seeds:
    """The first byte picks one of the target's names."""
    for choice, size in enumerate([4, 4, 1, 8]):
        for rows in (2, 3, 4, 6):
            yield struct.pack("<BII", choice, 3, 2) + bytes(range(rows * 2 * size))
    for choice, size in enumerate([4, 1, 2], 4):
        yield bytes([choice]) + 3 * (struct.pack("<I", 2) + bytes(range(2 * size)))
    yield b"\x07\x80\x04\x95"


def token_index() -> Seeds:
    documents = [[1, 2, 3], [4], [], [5, 6, 7, 8, 9, 10], [11, 12, 13]]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def joined(*names: str) -> bytes:
            paths = [folder / name for name in names]
            return b"<next>".join(path.read_bytes() if path.exists() else b"" for path in paths)

        for kind in (tokens_files.GPT2, tokens_files.LLAMA3):
            yield tokens_files.write_llmc(folder / "shard", range(13), kind).read_bytes()
        yield item_files.write_nemo(folder / "shard", np.arange(13, dtype="<u2")).read_bytes()
        for dtype in tokens_files.INDEX_CODES:
            yield npy_file(np.arange(12, dtype=np.dtype(dtype).newbyteorder()).reshape(2, 6))
            for form in ({}, {"fairseq": True}, {"modes": True, "first_sequences": [0, 2, 5]}):
                tokens_files.write_indexed(folder / "a.bin", documents, dtype, **form)
                yield joined("a.bin", "a.idx")
        for dtype in ("<u2", "<u4"):
            tokens_files.write_datatrove(folder / "a.ds", documents, dtype)
            yield joined("a.ds", "a.ds.index", "a.ds.metadata")
            yield joined("a.ds", "absent", "a.ds.metadata")
            yield joined("a.ds", "a.ds.index", "absent")


def token_items() -> Seeds:
    for index in sorted((DATA / "tokens" / "items").rglob("index.json")):
        for name in ("chunk-0-0.bin", "shard.00000.mds"):
            if (shard := index.with_name(name)).exists():
                yield shard.read_bytes() + b"<next>" + index.read_bytes()


def stream_state() -> Seeds:
    for state in files(DATA / "tokens", "state*.json"):
        yield state
        yield json.dumps({**json.loads(state), "position": 2**63 - 2, "other": [{}]}).encode()
        # Changes that fit the target's stream, whose second source came later.
        first = {"position": 9, "global_batch": 3, "length": 7, "shares": [2**40]}
        first |= {"added": [[1, 2]], "extends_epoch": False}
        second = {**first, "position": 30, "length": 3, "shares": [2**40, 2**39], "added": []}
        changed = {"version": 2, "position": 50, "shares": [1, 2**40], "changes": [first, second]}
        yield json.dumps({**json.loads(state), **changed}).encode()


def saved_output() -> Seeds:
    yield from (file for file in files(DATA / "save", "*") if file.startswith(b"1"))


def generation_marker() -> Seeds:
    yield from (b"finished 0\n", b"finished 12\n", b"failed -1\n", "failed 3\nno\nrésumé".encode())


def counted(items: list[bytes]) -> bytes:
    return struct.pack("<Q", len(items)) + b"".join(items)


def sized(contents: bytes) -> bytes:
    return struct.pack("<Q", len(contents)) + contents


def small_modules() -> Seeds:
    """A module of two kernels in each of TVM's layouts, as source and as a metallib."""
    names, code = [b"a", b"b"], b"kernel void k() {}\n"
    call = counted([b"\x03\x40\x01\x00"]) + counted([sized(b"blockIdx.x")])
    whole = sized(b"".join(b"// Function: %s\n%s" % (name, code) for name in names))
    per_kernel = counted([sized(name) + sized(code) for name in names])
    for kind in map(sized, [b"metal", b"metallib"]):
        for extra_tags in (b"", counted([bytes(4)])):
            table = counted([2 * sized(name) + call + extra_tags for name in names])
            yield kind + table + whole
            yield sized(b"0.1.0") + per_kernel + table + kind
        yield kind + table + per_kernel


def module_bytes() -> Seeds:
    graph = sized(b"GraphExecutorFactory") + sized(b"{}") + 2 * counted([]) + sized(b"default")
    for module in small_modules():
        yield module
        yield sized(counted([graph, sized(b"_lib"), sized(b"metal") + module]))
    symbol = (DATA / "metal" / "two_kernels_workspace" / "library_bin.bin").read_bytes()
    yield symbol
    yield object_file("__tvm_ffi__library_bin", symbol)
    yield mach_o_file("___tvm_ffi__library_bin", symbol)
    yield from files(DATA / "metal", "module.bin")


def object_file(symbol: str, contents: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "a.c")
        source.write_text(f"const unsigned char {symbol}[] = {{{str(list(contents))[1:-1]}}};")
        subprocess.run(["cc", "-c", source], cwd=folder, check=True)
        return source.with_suffix(".o").read_bytes()


def mach_o_file(symbol: str, contents: bytes) -> bytes:
    """An arm64 object file with one section and one symbol."""
    names = b"\0" + symbol.encode() + b"\0"
    size, start = len(contents), 32 + 152 + 24
    header = struct.pack("<8I", 0xFEEDFACF, 0x0100000C, 0, 1, 2, start - 32, 0, 0)
    segment = struct.pack("<2I16s4Q4I", 0x19, 152, b"", 0, size, start, size, 7, 7, 1, 0)
    section = struct.pack("<16s16s2QI28x", b"__const", b"__TEXT", 0, size, start)
    table = struct.pack("<6I", 2, 24, start + size, 1, start + size + 16, len(names))
    entry = struct.pack("<IBBHQ", 1, 0x0F, 1, 0, 0)
    return header + segment + section + table + contents + entry + names


def sidecar() -> Seeds:
    for tags_key in ("launch_param_tags", "thread_axis_tags"):
        entry = {
            "name": "k",
            "arg_types": ["handle", "int32"],
            tags_key: ["blockIdx.x", "threadIdx.y", "tir.use_dyn_shared_memory"],
        }
        other = {"name": "é", "arg_types": ["custom[129]16x4", "bool"], "arg_extra_tags": [0, -1]}
        for table in ({"k": entry}, {"k": entry, "other": other}):
            yield json.dumps({"tvm_version": "0.1.0", "func_info": table}, indent=1).encode()


def metal_source() -> Seeds:
    yield from files(DATA / "metal", "*.metal")
    yield from files(ROOT / "fuzz" / "kernels", "*.metal")
    yield from (metal_random_kernels.Kernels(seed).source().encode() for seed in range(4))


def metal_clang() -> Seeds:
    yield from metal_source()
    yield b"""%pair = type { float, i32 }
@table = internal constant [2 x i32] [i32 1, i32 2]
define void @bedplate_entry() {
entry:
  %out = call ptr @metal.buffer(i32 0, i32 0, i1 true, i32 12, i32 0, i1 true)
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %step = load i32, ptr @table, align 4
  %at = getelementptr %pair, ptr %out, i32 %i, i32 1
  store i32 %step, ptr %at, align 2
  %next = add i32 %i, %step
  %more = icmp slt i32 %next, 9
  br i1 %more, label %loop, label %end
end:
  ret void
}
"""


def metal_options() -> Seeds:
    yield from (b"7=true", b"v = -2, 0.5, 18446744073709551615")
    yield from (b"race", b"race@k*", b"race@2", b"out-of-bounds@source:1")
    yield b"// bedplate: allow(race, out-of-bounds@k)\nx = y; // bedplate: allow(race@a.h:3)\n"


def words(sources: list[str]) -> list[str]:
    """The short string literals in a parser's own source, which include all of its keywords."""
    paths = [path for pattern in sources for path in ROOT.glob(f"crates/{pattern}")]
    text = "".join(path.read_text() for path in paths if path.name != "tests.rs")
    return sorted(set(re.findall(r'"([!#-\[\]-~]{2,40})"', text)))
