"""Writes the fixtures of the installed release: what it stores, and what that must always mean.

Usage: write_release.py [PARENT], where PARENT is tests/data/releases unless given. It makes the
folder PARENT/VERSION, and never changes one that exists. It needs PyTorch and the tokenize extra.
"""

import contextlib
import ctypes
import itertools
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
from isolation import REPOSITORY
from tokens_files import write_datatrove, write_indexed, write_llmc, write_npy, write_raw

import bedplate
from bedplate._command import main
from bedplate.metal import Function, Module
from bedplate.tokens import ShardWriter

RELEASES = REPOSITORY / "tests/data/releases"
HERE = "/proc/self/cwd"
"""An absolute path that stays right when the folder moves."""

OUTPUTS = [
    {"dtype": "float32", "values": [0.5, -2.0, 2.0**100], "numbers": [2, 7, 3]},
    {"dtype": "int64", "values": [-(2**63), 2**63 - 1], "numbers": [-1, 2**40, 0]},
    {"dtype": "int32", "values": [1, 2, 3, 4], "numbers": [-1, -1, -1]},
    {"dtype": "float32", "values": [], "numbers": [0, -1, 1]},
]

GENERATIONS = [
    {"file_path": "ids", "rank_id": 0, "batch_idx": -1, "steps": [[7], [8, 9]], "error": None},
    {"file_path": "ids", "rank_id": 1, "batch_idx": 4, "steps": [[5]], "error": "no memory: µ"},
    {"file_path": ".empty", "rank_id": 0, "batch_idx": -1, "steps": [], "error": None},
]

SOURCE = """\
// Function: scale
#include <metal_stdlib>
using namespace metal;
struct scale_args_t { float factor[2]; };
kernel void scale(device float* x [[buffer(0)]], constant scale_args_t& arg [[buffer(1)]],
                  uint i [[thread_position_in_threadgroup]]) {
  x[i] = x[i] * arg.factor[0];
}

// Function: number
#include <metal_stdlib>
using namespace metal;
kernel void number(device float* x [[buffer(0)]], uint i [[threadgroup_position_in_grid]]) {
  x[i] = x[i] + float(i);
}
"""
FUNCTIONS = {
    "scale": [["handle", "float32"], ["threadIdx.x"]],
    "number": [["handle"], ["blockIdx.x"]],
}
LAUNCHES = [
    {"kernel": "scale", "before": [1, 2, 3], "arguments": [0.5, 3], "after": [0.5, 1, 1.5]},
    {"kernel": "number", "before": [5, 5, 5], "arguments": [3], "after": [5, 6, 7]},
]

DOCUMENTS = [list(range(10 * k, 10 * k + size)) for k, size in enumerate([3, 7, 2, 4, 9, 2, 3], 1)]
WRITTEN_SHARDS = [
    {"path": "written.bin", "vocab_size": 100, "documents": DOCUMENTS, "masks": None},
    {"path": "wide.bin", "vocab_size": 70_001, "documents": [[70_000, 1], [2, 3]], "masks": None},
    {
        "path": "masked.ds",
        "vocab_size": 100,
        "documents": DOCUMENTS,
        "masks": [[token % 3 != 0 for token in document] for document in DOCUMENTS],
    },
]

STREAMS = {
    "shuffled": {"paths": ["raw.bin", "llmc.bin"], "token_dtype": "uint16", "seed": 1337},
    "sequential": {"paths": "array.npy", "shuffle": False, "epochs": 1, "pad_last": True},
    "second_rank": {"paths": "datatrove.ds", "seed": 2**64 - 1, "rank": 1, "world_size": 2},
    "documents": {"paths": "megatron.bin", "seed": 5, "documents": "index"},
    "mixed": {
        "paths": ["llmc.bin", ["array.npy", "datatrove.ds"], "megatron.bin"],
        "weights": [0.6, 0.3, 0.1],
        "seed": 42,
    },
    "split": {"paths": ["llmc.bin", "megatron.bin"], "seed": 3, "split": [0.1, 0.75]},
    "best_fit": {"paths": ["written.bin", "megatron.bin"], "seed": 7, "packing": "best_fit"},
    "one_document": {"paths": "written.bin", "seed": 8, "packing": "documents"},
    "end_token": {"paths": "llmc.bin", "seed": 9, "packing": "best_fit", "eos_token": 106},
    "rows": {"paths": "rows.npy", "seed": 10, "packing": "rows"},
    "records": {
        "paths": "raw.bin",
        "token_dtype": "uint16",
        "seed": 11,
        "packing": "rows",
        "row_tokens": 5,
    },
    "masked": {"paths": "masked.ds", "seed": 12, "loss_masks": True},
    "named_masks": {"paths": "array.npy", "seed": 13, "mask_paths": "keep.npy"},
    "packed_mixture": {
        "paths": ["masked.ds", "written.bin", "megatron.bin"],
        "weights": [3, 2, 1],
        "packing": ["best_fit", "documents", "windows"],
        "loss_masks": True,
    },
    "litdata": {"paths": "litdata_tokens", "seed": 14},
    "mds": {"paths": "mds_fixed", "seed": 15},
}
TWO_SOURCES = {"paths": ["llmc.bin", "array.npy"], "weights": [1, 1], "seed": 16}
PACKED = {"paths": ["written.bin"], "packing": "best_fit", "seed": 17}
CHANGED_STREAMS = {
    "new_weights": [TWO_SOURCES, {**TWO_SOURCES, "weights": [1, 4], "batch": 3}],
    "new_source": [
        TWO_SOURCES,
        {**TWO_SOURCES, "paths": ["llmc.bin", "array.npy", "datatrove.ds"], "weights": [1, 1, 2]},
    ],
    "new_lengths": [{**TWO_SOURCES, "length": length, "split": [0, 0.9]} for length in (4, 2, 5)],
    "new_shard": [{"paths": ["llmc.bin"]}, {"paths": ["llmc.bin", "datatrove.ds"]}],
    "new_packed_shard": [PACKED, {**PACKED, "paths": ["written.bin", "megatron.bin"]}],
}
"""Each takes over from the one before it."""
BATCHES_BEFORE, BATCHES_AFTER = 3, 6


@contextlib.contextmanager
def inside(folder):
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def batches(stream, count):
    """Up to `count` batches, as plain lists."""
    return [[part.tolist() for part in batch] for batch in itertools.islice(stream, count)]


def write_pickle(path, value):
    """Protocol 0 stores no lengths, so the paths in it can be made relative."""
    Path(path).write_bytes(pickle.dumps(value, 0).replace(os.getcwdb() + b"/", b""))
    return path


def write_outputs():
    for output in OUTPUTS:
        batch, step, rank = output["numbers"]
        values = np.array(output["values"], output["dtype"])
        bedplate.save_with_output(values, batch, step, "output", rank)
        yield {**output, "file": str(bedplate.save.output_path(batch, step, "output", rank))}


def write_generations():
    for generation in GENERATIONS:
        path, rank, batch = (generation[key] for key in ("file_path", "rank_id", "batch_idx"))
        for step, values in enumerate(generation["steps"], 1):
            bedplate.save_with_output(np.array(values), batch, step, path, rank)
        bedplate.save.finish(path, rank, len(generation["steps"]), batch, generation["error"])
        yield generation


def write_modules():
    table = {name: Function(*entry) for name, entry in FUNCTIONS.items()}
    module = Module.from_source(SOURCE, table, "checked")
    layouts = {layout: f"module_{layout}.bin" for layout in ("A", "Ax", "B", "Bx", "C")}
    for layout, name in layouts.items():
        Path(name).write_bytes(module.to_bytes(layout))
    module.save("source.metal")
    Module.from_metallib(b"MTLB" + bytes(range(12)), table, "checked").save("binary.metallib")
    return {
        "functions": FUNCTIONS,
        "launches": LAUNCHES,
        "layouts": layouts,
        "files": ["source.metal", "binary.metallib"],
        "pickle": write_pickle("module.pickle", module),
    }


def write_inputs():
    write_raw(Path("raw.bin"), range(50))
    write_llmc(Path("llmc.bin"), range(100, 141))
    write_npy(Path("array.npy"), np.arange(70_000, 70_046, dtype="<u4"))
    write_datatrove(Path("datatrove.ds"), [range(300, 330), range(330, 361)])
    write_indexed(Path("megatron.bin"), [range(400, 406), range(406, 427), range(427, 450)])
    write_npy(Path("rows.npy"), np.arange(500, 535, dtype="<u2").reshape(7, 5))
    write_npy(Path("keep.npy"), np.arange(46) % 4 != 1)
    for dataset in ("litdata_tokens", "mds_fixed"):
        shutil.copytree(REPOSITORY / "tests/data/tokens/items" / dataset, dataset)


def write_shards():
    for shard in WRITTEN_SHARDS:
        masks = shard["masks"] or itertools.repeat(None)
        options = {"loss_masks": shard["masks"] is not None}
        with ShardWriter(shard["path"], shard["vocab_size"], **options) as writer:
            for document, mask in zip(shard["documents"], masks, strict=False):
                writer.write(document, mask)
        yield shard


def state_from_c(stream):
    buffer, needed = ctypes.create_string_buffer(4096), ctypes.c_size_t()
    save_state = ctypes.CDLL(bedplate.library_path()).bedplate_token_stream_save_state
    assert save_state(stream._handle, buffer, ctypes.c_size_t(4096), ctypes.byref(needed)) == 0
    return buffer.raw[: needed.value]


def started(arguments, earlier_state):
    stream = bedplate.TokenStream(**arguments)
    if earlier_state is not None:
        stream.load_state_dict(earlier_state, allow_changes=True)
    return stream


def write_streams():
    histories = {name: [options] for name, options in STREAMS.items()} | CHANGED_STREAMS
    for name, history in histories.items():
        stream = None
        for options in history:
            arguments = {"batch": 2, "length": 4, **options}
            earlier_state = None if stream is None else stream.state_dict()
            stream = started(arguments, earlier_state)
            before = batches(stream, BATCHES_BEFORE)
        Path(f"{name}.c_state").write_bytes(state_from_c(stream))
        yield {
            "arguments": arguments,
            "earlier_state": earlier_state,
            "before": before,
            "c_state": f"{name}.c_state",
            "python_state": stream.state_dict(),
            "pickle": write_pickle(f"{name}.pickle", stream),
            "after": batches(stream, BATCHES_AFTER),
        }


def write_loaders():
    for engine in ("mt19937_64", "mt19937"):
        for library in ("libstdc++", "libc++"):
            arguments = {"path": "raw.bin", "context_length": 4, "seed": 42}
            arguments |= {"engine": engine, "cxx_library": library}
            ids, _ = bedplate.TokenLoader(**arguments).next_batch(8, 2)
            yield {"arguments": arguments, "ids": ids.tolist()}


def write_table():
    with bedplate.NpyArray.create("table.npy", (3, 2), "float16") as table:
        table[[2, 0]] = [[1.5, -2], [3, 4]]
        table.append([[5, 6]])
    return {"path": "table.npy", "dtype": "float16", "rows": [[3, 4], [0, 0], [1.5, -2], [5, 6]]}


def write_arrays():
    for number in (2, 10):
        np.save(f"part-{number}.npy", np.array([[number, -number], [1, 0]], np.int8))
    np.savez("members.npz", first=np.arange(2), second=np.array([2.5, 3.5], ">f4"))
    parts = bedplate.NpyArray("part-*.npy")
    arrays = {
        "array": bedplate.NpyArray("array.npy"),
        "member": bedplate.NpyArray("members.npz", "second", native_order=True),
        "sharded": parts,
        "scaled": parts.astype("float32", scale=0.5),
        "scaled_by_row": parts.astype("float32", scale=[1, 2, 3, 4]),
        "converted": bedplate.NpyArray("table.npy").astype("float32"),
        "cached": bedplate.NpyArray("table.npy", cache_bytes=1 << 20),
        "concurrent": bedplate.NpyArray("table.npy", concurrent_writes=True),
        "writable": bedplate.NpyArray("table.npy", mode="r+"),
    }
    for name, array in arrays.items():
        with array:
            entry = {"rows": array[:4].tolist(), "dtype": array.dtype.str}
            yield {"pickle": write_pickle(f"{name}.pickle", array), **entry}


def tokenize(arguments):
    assert main(["tokenize", *arguments, "--quiet", "--rank=0", "--world-size=1"]) == 0


def move_records(folder, old, new):
    """`bedplate tokenize` records absolute paths, and a release's folder may be anywhere."""
    for record in [Path(folder, "tokenize.json"), *Path(folder).glob(".*.inputs")]:
        record.write_text(record.read_text().replace(old, new))


def write_tokenized():
    import tokenizers

    words = {word: token for token, word in enumerate([".", "a", "b", "c", "d"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "."))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json", pretty=False)
    inputs = {"1.jsonl": {"q": "a b ", "text": "c"}, "2.jsonl": {"q": "d ", "text": "b a"}}
    for name, record in inputs.items():
        Path(name).write_text(json.dumps(record) + "\n")
        os.utime(name, (0, 0))
    pairs = ["--prompt-field=q", "--completion-field=text"]
    for out, options, documents, masks in [
        ("texts", [], [[3, 0], [2, 1, 0]], None),
        ("pairs", pairs, [[1, 2, 3, 0], [4, 2, 1, 0]], [[0, 0, 1, 1], [0, 1, 1, 1]]),
    ]:
        common = ["--tokenizer=tokenizer.json", "--eos=.", "--shard-size=1", f"--out={out}"]
        arguments = [*inputs, *common, *options]
        tokenize(arguments)
        move_records(out, os.getcwd(), HERE)
        shard = {"path": out, "documents": documents, "masks": masks}
        yield {**shard, "inputs": list(inputs), "arguments": arguments}


def write_torch_loaders():
    from bedplate.torch import TokenDataLoader, TokenDataset

    for name in ("shuffled", "best_fit", "split"):
        arguments = {"batch": 2, "length": 4, "epochs": 1, **STREAMS[name]}
        loader = TokenDataLoader(TokenDataset(**arguments))
        loader.set_epoch(1)
        batches(running := iter(loader), 1)
        yield {
            "arguments": arguments,
            "state": loader.state_dict(),
            "after": batches(running, BATCHES_AFTER),
        }


def write_torch_objects():
    """Tensors' pickles nest, so their paths cannot be edited afterwards."""
    import torch

    from bedplate.torch import DiskTensor, TokenDataLoader, TokenDataset, TokenSamples

    table = DiskTensor(bedplate.NpyArray(f"{HERE}/table.npy").astype("float32", scale=2))
    dataset = TokenDataset(f"{HERE}/written.bin", 2, 4, seed=18, epochs=1, packing="best_fit")
    samples = TokenSamples(f"{HERE}/masked.ds", 4, packing="best_fit")
    objects = {"table": table, "dataset": dataset, "samples": samples}
    objects["loader"] = TokenDataLoader(TokenDataset(f"{HERE}/llmc.bin", 2, 4, seed=19, epochs=1))
    next(iter(objects["loader"]))
    for name, value in objects.items():
        Path(f"torch_{name}.pickle").write_bytes(pickle.dumps(value))
        yield {"pickle": f"torch_{name}.pickle", "contents": contents_of(value)}
    torch.save({"weight": table}, "torch_checkpoint.pt")


def contents_of(value):
    """The rows of a `DiskTensor`, the items of `TokenSamples`, or a pass of anything else."""
    if isinstance(value, bedplate.torch.DiskTensor):
        return value[list(range(len(value)))].tolist()
    if isinstance(value, bedplate.torch.TokenSamples):
        items = (value[index] for index in range(len(value)))
        return [{key: part.tolist() for key, part in item.items()} for item in items]
    return batches(value, None)


def write_release(parent, *, with_hosts=True):
    folder = Path(parent) / bedplate.__version__
    folder.mkdir(parents=True)
    with inside(folder):
        write_inputs()
        manifest = {
            "shards": list(write_shards()),
            "outputs": list(write_outputs()),
            "generations": list(write_generations()),
            "modules": [write_modules()],
            "streams": list(write_streams()),
            "loaders": list(write_loaders()),
            "tables": [write_table()],
            "arrays": list(write_arrays()),
        }
        if with_hosts:
            manifest["tokenized"] = list(write_tokenized())
            manifest["torch_loaders"] = list(write_torch_loaders())
            manifest["torch_objects"] = list(write_torch_objects())
        for part, entries in manifest.items():
            Path(f"{part}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in entries))
    return folder


if __name__ == "__main__":
    print(write_release(sys.argv[1] if len(sys.argv) > 1 else RELEASES))
