"""Shuffled batches through PyTorch's loader, against litdata, Mosaic streaming and Megatron."""

import itertools
import shutil
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import litdata
import numpy as np
import streaming
import torch
from harness import Benchmark, read_into_cache, wait_until_idle
from litdata.streaming import Cache
from loaders import megatron_datasets as megatron
from numpy.typing import NDArray
from results import OURS, WORK
from torch.utils.data import DataLoader

from bedplate.torch import TokenDataLoader, TokenDataset, TokenSamples

DATA = WORK / "loaders"
TOKENS = 2**27
VOCABULARY = 50257
SHAPES = [(8, 1024), (64, 1024), (8, 8192), (64, 8192)]
WORKERS = [0, 2]
ROUND_SECONDS = 0.08
PREFETCHED = 4
"""Batches that two workers have ready when a round begins. They are not timed."""
Pair = tuple[torch.Tensor, torch.Tensor]


def pieces(size: int) -> Iterator[NDArray[np.uint16]]:
    """The corpus. Token i is i modulo the vocabulary, so that any row can be checked."""
    for start in range(0, TOKENS - size + 1, size):
        yield (np.arange(start, start + size) % VOCABULARY).astype(np.uint16)


def write_megatron(folder: Path) -> None:
    """One document, so that Megatron never has to join a sample from two."""
    builder = megatron.IndexedDatasetBuilder(str(folder / "tokens.bin"), dtype=np.uint16)
    builder.add_document(np.concatenate(list(pieces(2**22))), [TOKENS])
    builder.finalize(str(folder / "tokens.idx"))


def write_litdata(folder: Path) -> None:
    cache = Cache(str(folder), chunk_bytes="64MB", item_loader=litdata.TokensLoader())
    for index, piece in enumerate(pieces(2**20)):
        cache[index] = piece
    cache.done()
    cache.merge()


def write_mosaic(length: int, folder: Path) -> None:
    with streaming.MDSWriter(out=str(folder), columns={"tokens": "bytes"}) as writer:
        for piece in pieces(length + 1):
            writer.write({"tokens": piece.tobytes()})


def cached_folder(name: str, write: Callable[[Path], None]) -> Path:
    """A folder that is written on first use, and is now in the page cache."""
    folder, unfinished = DATA / name, DATA / "unfinished"
    if not folder.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        write(unfinished)
        unfinished.rename(folder)
    for path in filter(Path.is_file, folder.iterdir()):
        read_into_cache(path)
    return folder


def widened(rows: NDArray[np.uint16]) -> Pair:
    """Peers pass narrow rows out of their workers, and need not make the pair contiguous."""
    wide = rows.astype(np.int64)
    return torch.from_numpy(wide[:, :-1]), torch.from_numpy(wide[:, 1:])


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def peer_loader(dataset: Any, batch: int, workers: int, collate: Any, **options: Any) -> Any:
    """Each peer gets a collator that is quicker for it than PyTorch's default."""
    options.update(num_workers=workers, persistent_workers=workers > 0, drop_last=True)
    return endless(DataLoader(dataset, batch, collate_fn=collate, **options))


def ours(batch: int, length: int, workers: int = 0, **options: Any) -> Iterator[Pair]:
    path = cached_folder("megatron", write_megatron) / "tokens"
    dataset = TokenDataset(path, batch, length, **options)
    return iter(TokenDataLoader(dataset, num_workers=workers))


def our_samples(batch: int, length: int) -> Iterator[Pair]:
    dataset = TokenSamples(cached_folder("megatron", write_megatron) / "tokens", length)
    batches = endless(DataLoader(dataset, batch, shuffle=True, drop_last=True))
    return ((each["input_ids"][:, :-1], each["labels"][:, 1:]) for each in batches)


def from_litdata(batch: int, length: int, workers: int) -> Iterator[Pair]:
    folder, blocks = cached_folder("litdata", write_litdata), litdata.TokensLoader(length + 1)
    dataset = litdata.StreamingDataset(str(folder), item_loader=blocks, shuffle=True)
    return map(widened, peer_loader(dataset, batch, workers, np.array))


def from_mosaic(batch: int, length: int, workers: int) -> Iterator[Pair]:
    def collate(samples: list[dict[str, bytes]]) -> NDArray[np.uint16]:
        joined = b"".join(sample["tokens"] for sample in samples)
        return np.frombuffer(joined, np.uint16).reshape(batch, -1)

    folder = cached_folder(f"mosaic-{length}", partial(write_mosaic, length))
    # A long look-ahead keeps it from waiting for the threads that make its shards ready.
    options = {"shuffle": True, "batch_size": batch, "predownload": TOKENS // length}
    dataset = streaming.StreamingDataset(local=str(folder), **options)
    return map(widened, peer_loader(dataset, batch, workers, collate))


def from_megatron(batch: int, length: int, workers: int) -> Iterator[Pair]:
    def collate(samples: list[dict[str, torch.Tensor]]) -> Pair:
        ids, targets = ([sample[key] for sample in samples] for key in ("tokens", "labels"))
        return torch.stack(ids), torch.stack(targets)

    prefix = str(cached_folder("megatron", write_megatron) / "tokens")
    config = megatron.GPTDatasetConfig(
        random_seed=0,
        sequence_length=length,
        blend=([prefix], None),
        split="1,0,0",
        path_to_cache=str(DATA / "megatron-indexes"),
        tokenizer=SimpleNamespace(vocab_size=VOCABULARY, eod=0, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    documents = np.zeros(1, np.int32)
    dataset = megatron.GPTDataset(
        megatron.IndexedDataset(prefix), prefix, documents, None, megatron.Split.train, config
    )
    return peer_loader(dataset, batch, workers, collate)  # The dataset is already shuffled.


def check(pair: Pair, batch: int) -> None:
    ids, targets = (tensor.numpy() for tensor in pair)
    expected = (ids[:, :1] + np.arange(ids.shape[1] + 1)) % VOCABULARY
    assert np.array_equal(ids, expected[:, :-1]) and np.array_equal(targets, expected[:, 1:])
    assert ids.dtype == np.int64 and len(ids) == batch
    assert len(set(np.diff(ids[:, 0]) % VOCABULARY)) > 1, "the rows are not shuffled"


def rate(batches: Iterator[Pair], batch: int, length: int) -> float:
    wait_until_idle()
    for _ in range(PREFETCHED):
        next(batches)
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        pair = next(batches)
        count += 1
    check(pair, batch)
    return count * batch * length / elapsed / 1e6


def measure(bench: Benchmark, case: str, batch: int, length: int) -> None:
    sources = {
        OURS: ours(batch, length),
        f"{OURS}, 2 threads": ours(batch, length, threads=2),
        f"{OURS}, 2 workers": ours(batch, length, workers=2),
        f"{OURS}, TokenSamples": our_samples(batch, length),
    }
    peers = {"litdata": from_litdata, "Mosaic": from_mosaic, "Megatron": from_megatron}
    for (peer, make), workers in itertools.product(peers.items(), WORKERS):
        sources[f"{peer}, {workers} workers"] = make(batch, length, workers)
    # Mosaic's threads must not be running when another loader forks its workers.
    for name in sorted(sources, key=lambda name: name == "Mosaic, 0 workers"):
        next(sources[name])
    wait_until_idle(0.3)  # Mosaic's threads run through the epoch at first.
    rates = {name: partial(rate, batches, batch, length) for name, batches in sources.items()}
    row = bench.measure(case, "million tokens/s", rates)
    if row.peers:
        best = max(row.peers, key=row.median)
        print(f"  {row.speed_up(best):.1f} times the best peer: {best}")


def main() -> None:
    bench = Benchmark("loaders", __doc__, rounds=5)
    warnings.simplefilter("ignore")
    # Once glibc has freed a block this large, it keeps smaller ones for reuse, as in a long-lived
    # process. Otherwise every contender would time the page faults of its new arrays.
    np.ones(2**24, np.uint8)
    for batch, length in SHAPES:
        if bench.only in (case := f"{batch} x {length}"):
            measure(bench, case, batch, length)
    packages = ["torch", "litdata", "mosaicml-streaming", "megatron-core"]
    bench.finish(", ".join(f"{name} {version(name)}" for name in packages))


if __name__ == "__main__":
    main()
