"""Cached rows against PyTorch and a memmap: plain, converted, one at a time and over shards."""

import functools
import itertools
import mmap
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import harness
import numpy as np
import torch
from harness import Benchmark
from numpy.typing import NDArray
from results import OURS, WORK

import bedplate

TABLE = WORK / "tables-whole.bin"
SHARDS = [WORK / f"tables-part-{number}.bin" for number in range(64)]
TABLE_BYTES = 64 * 204 * 76800
"""About 1 GB, of which each shard has a whole number of rows of every size."""
THREADS = 2
COUNTS = (32, 256, 1000, 5000, 20_000, 200_000)
ROUND_BYTES = 64 << 20
MAX_BATCHES = 400

Ids = NDArray[np.int64]
Gather = Callable[[Any], Any]


def write_data() -> None:
    """Bytes that are ordinary numbers in each of the types, once whole and once in shards."""
    if all(path.exists() for path in (TABLE, *SHARDS)) and TABLE.stat().st_size == TABLE_BYTES:
        return
    with TABLE.open("wb") as whole:
        for seed, path in enumerate(SHARDS):
            part = np.random.default_rng(seed).integers(0, 32, TABLE_BYTES // 64, np.uint8) + 32
            whole.write(part.data)
            path.write_bytes(part.data)


def ours(paths: Sequence[Path], dtype: str, width: int) -> bedplate.NpyArray:
    return bedplate.NpyArray(paths, dtype=dtype, shape=(-1, width), offset=0, threads=THREADS)


@functools.cache
def mapping() -> mmap.mmap:
    with TABLE.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def mapped_tensor(dtype: str, width: int) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The mapping is not writable.
        return torch.frombuffer(mapping(), dtype=getattr(torch, dtype)).view(-1, width)


def measure(
    bench: Benchmark,
    case: str,
    table: bedplate.NpyArray,
    count: int,
    contenders: dict[str, tuple[Gather, Callable[[Ids], Any]]],
) -> None:
    """Each contender is a gather, and what puts ids in the form that it takes them in."""
    if bench.only not in case:
        return
    batches = min(max(3, ROUND_BYTES * len(table) // (count * table.nbytes)), MAX_BATCHES)
    seeds = itertools.count()

    def one_round(gather: Gather, prepare: Callable[[Ids], Any]) -> float:
        # New ids each round, so that no contender finds its rows in the CPU's caches.
        all_ids = np.random.default_rng(next(seeds)).integers(0, len(table), (batches, count))
        prepared, times = [prepare(ids) for ids in all_ids], []
        harness.wait_until_idle()
        for ids in prepared:
            start = time.perf_counter()
            gather(ids)
            times.append(time.perf_counter() - start)
        return count / statistics.median(times) / 1000

    # A row from each page fills the page cache and each contender's page tables.
    step = max(1, 4096 * len(table) // TABLE_BYTES)
    every_page = np.array_split(np.arange(0, len(table), step), 64)
    sample = np.random.default_rng(0).integers(0, len(table), min(count, 1000))
    expected = table[sample].tobytes()
    harness.read_into_cache(TABLE)
    for name, (gather, prepare) in contenders.items():
        for ids in every_page:
            gather(torch.from_numpy(ids) if "torch" in name else ids)
        rows = gather(prepare(sample))
        rows = rows.view(torch.uint8).numpy() if isinstance(rows, torch.Tensor) else rows
        assert rows.tobytes() == expected, f"{case}: {name} gave other rows"
    rounds = {name: functools.partial(one_round, *each) for name, each in contenders.items()}
    bench.measure(case, "thousand rows/s", rounds)


def as_they_are(ids: Ids) -> Ids:
    return ids


def measure_against_torch(
    bench: Benchmark, stored: str, wanted: str, width: int, counts: Sequence[int]
) -> None:
    table, tensor = ours([TABLE], stored, width), mapped_tensor(stored, width)
    select: Gather = functools.partial(torch.index_select, tensor, 0)
    label, peer, gather = stored, "torch.index_select", select
    if wanted != stored:
        table, dtype = table.astype(wanted), getattr(torch, wanted)
        label, peer, gather = f"{stored} to {wanted}", f"{peer}, to", lambda i: select(i).to(dtype)
    contenders = {OURS: (table.__getitem__, as_they_are), peer: (gather, torch.from_numpy)}
    for count in counts:
        measure(bench, f"{label}, {width} wide, {count} ids", table, count, contenders)


def measure_one_row(bench: Benchmark, width: int) -> None:
    table = ours([TABLE], "float32", width)
    memmap = np.memmap(TABLE, np.float32, "r", shape=table.shape)
    contenders: dict[str, tuple[Gather, Callable[[Ids], Any]]] = {
        OURS: (table.__getitem__, np.ndarray.item),
        # This one only makes a view, and reads nothing.
        "memmap[i]": (memmap.__getitem__, np.ndarray.item),
        "np.array(memmap[i])": (lambda row: np.array(memmap[row]), np.ndarray.item),
    }
    measure(bench, f"one row, {width} wide", table, 1, contenders)


def measure_shards(bench: Benchmark, count: int) -> None:
    case = f"{len(SHARDS)} shards, 100 wide, {count} ids"
    if bench.only in case:
        for path in SHARDS:
            harness.read_into_cache(path)
        table, whole = ours(SHARDS, "float32", 100), ours([TABLE], "float32", 100)
        gathers = {OURS: table.__getitem__, "one file": whole.__getitem__}
        contenders = {name: (gather, as_they_are) for name, gather in gathers.items()}
        measure(bench, case, table, count, dict(contenders))


def main() -> None:
    bench = Benchmark("tables", __doc__, rounds=7)
    torch.set_num_threads(THREADS)
    write_data()
    for width in 100, 768:
        measure_against_torch(bench, "float32", "float32", width, COUNTS)
        measure_against_torch(bench, "float16", "float32", width, (32, 1000, 20_000, 200_000))
        measure_one_row(bench, width)
    for stored in "bfloat16", "float8_e4m3fn", "int8":
        measure_against_torch(bench, stored, "float32", 768, [5000])
    for wanted in "float16", "bfloat16":
        measure_against_torch(bench, "float32", wanted, 768, [5000])
    for count in 32, 1000, 20_000, 200_000:
        measure_shards(bench, count)
    bench.finish(f"NumPy {np.__version__}, PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
