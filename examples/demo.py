"""Something from each of bedplate's five parts. Every result is checked.

Usage: python demo.py [ROWS]
"""

import itertools
import os
import subprocess
import sys
import tempfile
import textwrap
import time

import numba
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import NDArray

import bedplate
from bedplate.metal import Function, Module, find_device
from bedplate.save import StepReader
from bedplate.tokens import ShardWriter

bedplate.numba.install()

WIDTH = 100
BATCH = 50_000
STEPS = 20

SENTENCES = [
    "the pool runs loops",
    "rows stay on disk until asked for",
    "a run can stop",
    "and resume",
    "kernels need no mac",
    "every result is checked",
]

WRITER = """
from bedplate.save import Writer

with Writer() as writer:
    for step in (1, 2, 3):
        writer.save([step * step], batch_idx=-1, step_idx=step, file_path="ids", rank_id=0)
    writer.finish("ids", rank_id=0, last_step=3)
"""

BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"
KERNEL = f"""#include <metal_stdlib>
using namespace metal;
kernel void reverse(device float* x [[buffer(0)]], uint i [[thread_position_in_threadgroup]]) {{
  threadgroup float tile[8];
  tile[i] = x[i];
  {BARRIER}
  x[i] = tile[7 - i];
}}
"""


def say(text: str) -> None:
    print(textwrap.indent(text, "   "), flush=True)


def gather_rows(row_count: int) -> NDArray[np.float32]:
    print("1. Rows from disk: index a .npy file without loading it")
    generator = np.random.default_rng(0)
    table = generator.random((row_count, WIDTH), np.float32)
    np.save("features.npy", table)

    features = bedplate.NpyArray("features.npy")
    rows = np.zeros((BATCH, WIDTH), np.float32)
    seconds = []
    for _ in range(STEPS):
        ids = generator.integers(len(features), size=BATCH)
        started = time.perf_counter()
        features.index_select(ids, out=rows)
        seconds.append(time.perf_counter() - started)
        assert_array_equal(rows, table[ids])
    say(f"The file has {row_count:,} rows ({table.nbytes / 1e6:.0f} MB), and is in the page cache.")
    say(f"A batch of {BATCH:,} random rows took {np.median(seconds) * 1000:.1f} ms.")
    say(f"ok: all {STEPS} batches match NumPy's")
    return rows


@numba.njit(parallel=True)
def row_norms(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    norms = np.empty(len(rows), np.float32)
    for i in numba.prange(len(rows)):
        total = 0.0
        for value in rows[i]:
            total += value * value
        norms[i] = np.sqrt(total)
    return norms


def run_on_the_pool(rows: NDArray[np.float32]) -> None:
    print("\n2. Threads: run Numba's prange on bedplate's pool, and profile it")
    row_norms(rows)  # Compiles it.
    with bedplate.profile() as report:
        norms = [row_norms(rows) for _ in range(STEPS)]
    say(str(report))
    assert bedplate.numba.is_active() and report.loops[0].calls == STEPS
    assert_allclose(norms, [np.linalg.norm(rows, axis=1)] * STEPS, rtol=1e-5)
    say("ok: the norms of those rows match NumPy's")


def batch_tokens() -> None:
    print("\n3. Token batches: pack whole documents into rows, stop, and resume")
    words = ["_", "|", *sorted({word for sentence in SENTENCES for word in sentence.split()})]
    with ShardWriter("corpus", vocab_size=len(words)) as writer:
        for sentence in SENTENCES:
            writer.write([words.index(word) for word in f"{sentence} |".split()])

    def open_stream() -> bedplate.TokenStream:
        return bedplate.TokenStream("corpus", batch=2, length=10, seed=1, packing="best_fit")

    stream = open_stream()
    say("The first batch, where | ends a document and _ is padding:")
    for row in next(stream).ids:
        say("  " + " ".join(words[token] for token in row))
    resumed = open_stream()
    resumed.load_state_dict(stream.state_dict())
    for batch, again in itertools.islice(zip(stream, resumed, strict=True), STEPS):
        assert_array_equal(batch.ids, again.ids)
    say(f"ok: from the saved state, a new stream gives the same next {STEPS} batches")


def follow_saved_outputs() -> None:
    print("\n4. Saved outputs: follow another process's tensors through files")
    received = []
    with subprocess.Popen([sys.executable, "-c", WRITER]):
        for step, tensor in enumerate(StepReader("ids", timeout=60, remove=True), 1):
            say(f"step {step}: {tensor}")
            received += tensor.tolist()
    assert received == [1, 4, 9]
    say("ok: every step arrived in order, and the reader ended when the writer finished")


def check_a_kernel() -> None:
    print("\n5. Metal on the CPU: run a GPU kernel, then catch a race in it")
    table = {"reverse": Function(["handle"], ["threadIdx.x"])}
    values = np.arange(8, dtype=np.float32)
    Module.from_source(KERNEL, table).kernel("reverse")(values, 8)
    assert_array_equal(values, np.arange(8)[::-1])
    say(f"ok: on the {find_device().name} device, 8 threads reversed an array: {values}")

    say("With its barrier removed, the checked device stops the kernel:")
    faulty = Module.from_source(KERNEL.replace(BARRIER, ""), table, "checked")
    try:
        faulty.kernel("reverse")(values, 8)
    except RuntimeError as fault:
        say(textwrap.indent(str(fault), "  "))
        assert "race" in str(fault)
    else:
        raise AssertionError("the race was missed")
    say("ok: the race was found")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        run_on_the_pool(gather_rows(int(sys.argv[1]) if len(sys.argv) > 1 else 750_000))
        batch_tokens()
        follow_saved_outputs()
        check_a_kernel()
    print("\nAll five parts work. The README says where to go next.")
