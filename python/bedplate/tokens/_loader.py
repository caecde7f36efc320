"""The original loader: random and sequential batches from one file."""

import ctypes
import os
import warnings
from collections.abc import Sequence
from itertools import starmap
from typing import Any, NoReturn

from numpy.typing import DTypeLike

from bedplate._calls import (
    Closable,
    Handle,
    StrPath,
    c_choice,
    c_count,
    c_integer,
    c_string,
)
from bedplate._errors import check
from bedplate._io import io_number
from bedplate.tokens import _arguments as arguments
from bedplate.tokens import _c as c
from bedplate.tokens._stats import Stats, stats_from


class TokenLoader(Closable):
    """Random and sequential batches from one token file, as the original C++ loader gives them.

    ``engine`` is "mt19937_64" or "mt19937", and ``cxx_library`` is "platform", "libstdc++" or
    "libc++". Batches have type ``dtype`` (targets ``target_dtype``, if that is given), which is
    int32 or int64. A raw file is uint16 unless ``token_dtype`` says otherwise. The other options
    are as for ``TokenStream``. ``path`` may also be a folder of shards.
    """

    def __init__(
        self,
        path: StrPath,
        context_length: int,
        seed: int,
        *,
        engine: str = "mt19937_64",
        cxx_library: str = "platform",
        dtype: DTypeLike = "int32",
        target_dtype: DTypeLike | None = None,
        token_dtype: DTypeLike | None = None,
        format: str = "auto",
        vocab_size: int | None = None,
        io: str = "auto",
        threads: int | None = None,
    ) -> None:
        self._outputs = arguments.Outputs(dtype, target_dtype)
        options = c.LoaderOptions(
            vocab_size=c_count(vocab_size, "vocab_size"),
            engine=c_choice(engine, "engine", c.ENGINES),
            cxx_library=c_choice(cxx_library, "cxx_library", c.CXX_LIBRARIES),
            token_dtype=arguments.token_dtype_number(token_dtype),
            format=c_choice(format, "format", c.FORMATS),
            io=io_number(io),
            threads=c_count(threads, "threads", bits=32),
        )
        handle = Handle(c.loader_free)
        check(
            c.loader_create(
                c_string(path, "path"),
                c_integer(context_length, "context_length"),
                c_integer(seed, "seed"),
                ctypes.byref(options),
                ctypes.byref(handle),
            )
        )
        self._open_handle = handle
        masks = ctypes.c_size_t()
        check(c.loader_count_masks(handle, ctypes.byref(masks)))
        if masks.value:
            warnings.warn(
                f"TokenLoader does not apply the loss masks of {os.fsdecode(path)}; "
                "use TokenStream with loss_masks=True",
                stacklevel=2,
            )

    @property
    def num_tokens(self) -> int:
        """How many tokens the file holds."""
        return int(c.loader_token_count(self._handle))

    def __len__(self) -> int:
        return self.num_tokens

    def next_batch(
        self, batch: int, length: int, *, out: Sequence[Any] | None = None
    ) -> tuple[Any, Any]:
        """``(ids, targets)`` of shape ``(batch, length)``, whose rows start uniformly at random.

        ``out`` is a pair of int32 or int64 arrays or CPU tensors to fill and return.
        """
        shape = arguments.batch_shape(batch, length)
        ids, targets, buffers = self._outputs.prepare(shape, out)
        handle, status = self._handle, None
        try:
            # See TokenStream.next_batch.
            [status] = starmap(c.loader_next_batch, [(handle, *shape, buffers)])
            check(status)
            return ids, targets
        except BaseException:
            if status == 0:
                c.loader_undo(handle)
            raise

    def seq_batch(
        self, index: int, batch: int, length: int, *, out: Sequence[Any] | None = None
    ) -> tuple[Any, Any]:
        """Batch ``index`` of a walk through the file, which wraps round. It draws no numbers."""
        shape = arguments.batch_shape(batch, length)
        index = c_integer(index, "index", signed=True)
        ids, targets, buffers = self._outputs.prepare(shape, out)
        check(c.loader_seq_batch(self._handle, index, *shape, buffers))
        return ids, targets

    def stats(self) -> Stats:
        """How many rows were copied from a mapping, fetched with reads, and read ahead."""
        return stats_from(c.loader_stats, self._handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a TokenLoader has no saved state; open one in each process, or use TokenStream"
        )
