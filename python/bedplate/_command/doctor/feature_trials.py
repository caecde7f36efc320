"""A small real use of each feature that needs another package. Each returns what it did.

They run in a child process, whose working folder is removed afterwards.
"""

import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import bedplate

_TABLE = np.arange(8, dtype=np.float32).reshape(4, 2)
_IDS = [3, 0]


def _expect(found: Any, expected: Any) -> None:
    if not np.array_equal(found, expected):
        raise RuntimeError(f"the result should be {expected!r}, but is {found!r}")


def _table() -> str:
    np.save("table.npy", _TABLE)
    return "table.npy"


def _threadpoolctl() -> str:
    import threadpoolctl

    bedplate.library_path()  # Loads it.
    with threadpoolctl.threadpool_limits(1, "bedplate"):
        pools = threadpoolctl.threadpool_info()
    _expect([pool["num_threads"] for pool in pools if pool["user_api"] == "bedplate"], [1])
    return "threadpoolctl listed the pool and limited it"


def _ml_dtypes() -> str:
    from bedplate.npy._types import UNKNOWN_TO_NUMPY

    Path("zeros").write_bytes(bytes(2))
    names = list(UNKNOWN_TO_NUMPY)
    arrays = (bedplate.NpyArray("zeros", dtype=name, shape=(-1,), offset=0) for name in names)
    _expect([array[:1].dtype.name for array in arrays], names)
    return "rows of bfloat16 and of each float8 had their types"


def _tokenize() -> str:
    import pyarrow.parquet
    import tokenizers

    # What a download from the Hub needs. None is made.
    from huggingface_hub.errors import EntryNotFoundError  # noqa: F401

    from bedplate._command import main
    from bedplate._command.tokenize.records import _ZSTD_MODULE

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1, ".": 2}, "."))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a b"]}), "1.parquet")
    Path("2.txt.zst").write_bytes(importlib.import_module(_ZSTD_MODULE).compress(b"b a"))
    options = "--tokenizer=tokenizer.json --eos=. --out=shards --rank=0 --world-size=1 --quiet"
    if status := main(["tokenize", "1.parquet", "2.txt.zst", *options.split()]):
        raise SystemExit(status)  # It has said why.
    ids, _ = next(bedplate.TokenStream("shards", 1, 5, shuffle=False))
    _expect(ids, [[0, 1, 2, 1, 0]])
    return "Parquet and zstd files gave the right tokens"


def _torch() -> str:
    import torch

    _expect(bedplate.torch.DiskTensor(_table())[torch.tensor(_IDS)].numpy(), _TABLE[_IDS])
    return "a DiskTensor gave the right rows"


def _pyg() -> str:
    import torch

    store = bedplate.pyg.FeatureStore({"x": _table()})
    _expect(store.get_tensor(None, "x", torch.tensor(_IDS)).numpy(), _TABLE[_IDS])
    return "a FeatureStore gave the right rows"


def _dgl() -> str:
    import torch

    _expect(bedplate.dgl.DiskBasedFeature(_table()).read(torch.tensor(_IDS)).numpy(), _TABLE[_IDS])
    return "a DiskBasedFeature gave the right rows"


def _paddle() -> str:
    import paddle

    batch, step = paddle.to_tensor([-1], dtype="int32"), paddle.to_tensor([1], dtype="int64")
    bedplate.paddle.load().save_with_output(paddle.to_tensor(_TABLE), batch, step, "saved", 0)
    _expect(bedplate.read_output("saved_rank_0_step_1", timeout=0), _TABLE.ravel())
    return "the op was built, and saved the right values"


def _tvm() -> str:
    import tvm

    bedplate.tvm.install("checked")
    _expect(tvm.runtime.tensor(_TABLE, tvm.metal(0)).numpy(), _TABLE)
    return "the adapter was built, and tvm.metal(0) held a tensor"


def _mlx() -> str:
    import mlx.core as mx

    bedplate.mlx.install("checked")
    source = "uint i = thread_position_in_grid.x; y[i] = x[i] * 2;"
    (doubled,) = mx.fast.metal_kernel("twice", ["x"], ["y"], source)(
        inputs=[mx.array(_TABLE)],
        output_shapes=[_TABLE.shape],
        output_dtypes=[mx.float32],
        grid=(_TABLE.size, 1, 1),
        threadgroup=(_TABLE.size, 1, 1),
    )
    _expect(np.array(doubled), _TABLE * 2)
    return "a custom kernel gave the right result"


TRIALS: dict[str, Callable[[], str]] = {
    "threadpoolctl": _threadpoolctl,
    "ml-dtypes": _ml_dtypes,
    "tokenize": _tokenize,
    "torch": _torch,
    "pyg": _pyg,
    "dgl": _dgl,
    "paddle": _paddle,
    "tvm": _tvm,
    "mlx": _mlx,
}


def run(feature: str) -> str:
    """Try ``feature`` in the scratch folder, where hosts also leave their own settings."""
    os.environ["HOME"] = scratch = os.environ["TMPDIR"]
    os.chdir(scratch)
    return TRIALS[feature]()
