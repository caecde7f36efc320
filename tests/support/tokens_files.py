"""Writing token files in each format, and what a stream over them should give."""

import struct
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[1] / "data" / "tokens"

GPT2, LLAMA3 = (20240520, 1), (20240801, 7)
INDEX_CODES = {"u1": 1, "i1": 2, "<i2": 3, "<i4": 4, "<i8": 5, "<u2": 8, "<u4": 9, "<u8": 10}


def write_raw(path, tokens, dtype="<u2"):
    np.asarray(tokens).astype(dtype).tofile(path)
    return path


def llmc_header(kind, count):
    return struct.pack("<IIq", *kind, count % 2**32).ljust(1024, b"\0")


def write_llmc(path, tokens, kind=GPT2, count=None, trailing=b""):
    data = np.asarray(tokens).astype("<u4" if kind[0] == LLAMA3[0] else "<u2").tobytes()
    path.write_bytes(llmc_header(kind, len(tokens) if count is None else count) + data + trailing)
    return path


def write_npy(path, array):
    np.save(path, array)
    return path


def write_indexed(
    path, sequences, dtype="<u2", *, fairseq=False, first_sequences=None, modes=False
):
    """A .bin and its .idx. By default each sequence is a document."""
    write_raw(path, np.concatenate([np.asarray(s, np.int64) for s in sequences]), dtype)
    lengths = np.array([len(sequence) for sequence in sequences], "<i4")
    offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    head = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, INDEX_CODES[dtype], len(lengths))
    body = lengths.tobytes() + offsets.tobytes()
    if not fairseq:
        firsts = np.array(first_sequences or range(len(lengths) + 1), "<i8")
        head += struct.pack("<Q", len(firsts))
        body += firsts.tobytes() + bytes(len(lengths) if modes else 0)
    path.with_suffix(".idx").write_bytes(head + body)
    return path


def write_datatrove(path, documents, dtype="<u2", *, index=True, metadata=True):
    tokens = np.concatenate([np.asarray(d, np.int64) for d in documents] or [[]])
    write_raw(path, tokens, dtype)
    if index:
        write_raw(f"{path}.index", np.cumsum([len(d) for d in documents]), "<u8")
    if metadata:
        Path(f"{path}.metadata").write_text(f"gpt2|{np.dtype(dtype).itemsize}\n{len(tokens)}\n1 T")
    return path


def write_sparse(path, size, pieces=()):
    """A file of `size` zero bytes, apart from `pieces` of (offset, bytes)."""
    with open(path, "wb") as file:
        file.truncate(size)
        for offset, data in pieces:
            file.seek(offset)
            file.write(data)
    return path


def write_counting_shards(folder, sizes, first=0):
    """Shards whose tokens count up through all of them, so a row's first id says where it is."""
    folder.mkdir(exist_ok=True)
    paths = []
    for number, size in enumerate(sizes):
        paths.append(
            write_npy(folder / f"{number:04}.npy", np.arange(first, first + size, dtype="<u4"))
        )
        first += size
    return paths


def starts(batch):
    """The first id of each row of a batch from counting tokens, after checking the rest."""
    ids, targets = np.asarray(batch[0]), np.asarray(batch[1])
    assert np.array_equal(ids, ids[:, :1] + np.arange(ids.shape[1]))
    assert np.array_equal(targets, ids + 1)
    return ids[:, 0].tolist()


def take(stream, batches):
    """`starts` of the next `batches` batches, as one list."""
    return [start for _ in range(batches) for start in starts(next(stream))]


def one_pass(batches):
    """`starts` of all the batches, as one list."""
    return [start for batch in batches for start in starts(batch)]
