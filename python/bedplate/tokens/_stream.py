"""A shuffled, resumable stream of batches from many shards."""

import ctypes
import functools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bedplate._arrays import address, output_view
from bedplate._calls import (
    Closable,
    Handle,
    StrPath,
    c_count,
    c_integer,
    copied_out,
)
from bedplate._errors import Status, check
from bedplate._io import io_number
from bedplate.tokens import _arguments as arguments
from bedplate.tokens import _c as c
from bedplate.tokens._stats import Stats, stats_from

Paths = StrPath | Iterable[StrPath]
"""A file, a folder of shards, a Megatron prefix or a glob pattern, or several of those."""

_ENDED = int(Status.INDEX_OUT_OF_RANGE)

MASKS_IF_ANY: Any = object()
"""A value of ``loss_masks`` that applies masks, and does not warn if there are none."""


class DocumentBatch(NamedTuple):
    """A batch from a stream that knows its documents. Every row starts a new document."""

    ids: Any
    targets: Any
    positions: Any
    """Each token's place in its document, from 0."""
    cumulative_lengths: Any
    """int32: 0, then the end of each document in the flattened batch."""


class Location(NamedTuple):
    """Where one sample comes from."""

    source: int
    epoch: int
    path: str
    start: int
    """The token of that file at which the row starts."""


class TokenStream(Closable):
    """One rank's batches from shuffled shards, as an iterator of ``(ids, targets)``.

    Args:
        paths: A file, a folder of shards, a Megatron prefix or a glob pattern, or a list of those.
            With ``weights``, a list with one such entry for each source.
        batch: Rows for each rank. The global batch is ``batch * world_size``.
        length: Tokens in a row.
        seed: Selects the shuffle. Every rank passes the same.
        token_dtype: The type of the tokens in raw files. With ``weights`` it may be a list.
        weights: Each source's part of the samples.
        shuffle: False gives the windows in file order.
        epochs: End after this many passes over the one source. By default there is no end.
        pad_last: Fill up a short last global batch with rows of id 0 and target -100, instead of
            dropping it.
        dtype: int64 or int32, for ids, targets and positions.
        target_dtype: Another of those two for the targets.
        documents: "index" takes document boundaries from each shard's ``.idx`` or ``.ds.index``.
            This, ``eos_token`` or ``bos_token`` makes each batch a ``DocumentBatch``.
        eos_token: The token that ends each document.
        bos_token: The token that starts each document, as in llm.c's shards.
        format: "raw" reads files as bare tokens, whatever they look like. With ``weights`` it may
            be a list.
        vocab_size: A token that is not below this is an error.
        io: "auto" or "mapped", or one of "pread", "ring" and "direct", which never map.
        threads: The most threads that fill one batch. By default its size decides.
        loss_masks: True gives the target -100 to each token that a loss mask beside its shard
            leaves out. False ignores such files, and so does the default, with a warning.
        mask_paths: Like ``paths``: one loss mask for each token file, in the same order. They are
            applied whatever ``loss_masks`` is.
        packing: How tokens become rows. "windows" is the default. "rows" takes the rows of 2-D
            arrays as they are. "documents" puts one document in each row, and "best_fit" as many
            whole documents as fit; both make each batch a ``DocumentBatch``. With ``weights`` it
            may be a list.
        row_tokens: The files are rows of this many tokens, which is ``length`` or ``length + 1``.
            With ``weights`` it may be a list.
        split: Use only the tokens between two fractions of each shard, such as ``(0, 0.99)`` for
            training and ``(0.99, 1)`` for validation. Splits that do not overlap share no token.
    """

    _is_copy = False

    def __init__(
        self,
        paths: Paths | Iterable[Paths],
        batch: int,
        length: int,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        token_dtype: DTypeLike | list[DTypeLike | None] | None = None,
        *,
        weights: Iterable[float] | None = None,
        shuffle: bool = True,
        epochs: int | None = None,
        pad_last: bool = False,
        dtype: DTypeLike = "int64",
        target_dtype: DTypeLike | None = None,
        documents: str | None = None,
        eos_token: int | None = None,
        bos_token: int | None = None,
        format: str | list[str] = "auto",
        vocab_size: int | None = None,
        io: str = "auto",
        threads: int | None = None,
        loss_masks: bool | None = None,
        split: tuple[float, float] | None = None,
        mask_paths: Paths | Iterable[Paths | None] | None = None,
        packing: str | list[str | None] | None = None,
        row_tokens: int | list[int | None] | None = None,
    ) -> None:
        marker, document_token = arguments.document_marker(documents, eos_token, bos_token)
        split = arguments.split(split)
        options = c.StreamOptions(
            seed=c_integer(seed, "seed"),
            rank=c_integer(rank, "rank"),
            world_size=c_count(world_size, "world_size"),
            epochs=c_count(epochs, "epochs"),
            vocab_size=c_count(vocab_size, "vocab_size"),
            document_token=document_token,
            documents=marker,
            sequential=not shuffle,
            pad_last=bool(pad_last),
            io=io_number(io),
            threads=c_count(threads, "threads", bits=32),
            loss_masks=bool(loss_masks),
            split_start=split[0],
            split_end=split[1],
        )
        sources = arguments.sources(
            paths,
            weights,
            token_dtype,
            format,
            packing,
            row_tokens,
            mask_paths,
            warns=not self._is_copy,
        )
        self._shape = arguments.batch_shape(batch, length)
        self._outputs = arguments.Outputs(dtype, target_dtype)
        self._has_documents = marker != c.DOCUMENTS_NONE or any(
            source.packing in ("documents", "best_fit") for source in sources
        )
        self._stride = 1
        handle = Handle(c.stream_free)
        pointers = (ctypes.byref(options), ctypes.byref(handle))
        check(c.stream_create(arguments.c_sources(sources), len(sources), *self._shape, *pointers))
        self._open_handle = handle
        info = self._describe()
        if info.wasted_fraction and not self._is_copy:
            warnings.warn(
                f"{info.wasted_fraction:.0%} of the tokens of source {info.wasteful_source} "
                f"{'' if split == (0, 1) else 'in this split '}are never used, because a row needs "
                f"{self._shape[1] + 1} tokens of one shard and the rest of each shard is dropped; "
                "join the shards into longer ones with ShardWriter, use a shorter length, or pad "
                'the rows with packing="best_fit"',
                stacklevel=2,
            )
        if loss_masks is None and info.ignored_mask_count:
            warnings.warn(
                f"{info.ignored_mask_count} of the {info.shard_count} shards have a loss mask, "
                "which is being ignored, so masked tokens are trained on; pass loss_masks=True to "
                "apply the masks, or False to ignore them",
                stacklevel=2,
            )
        if loss_masks and info.ignored_mask_count and not self._is_copy:
            warnings.warn(
                f"{info.ignored_mask_count} of the {info.shard_count} shards have no labels of "
                "their own name, although labels of their size lie beside them, so their prompts "
                "are trained on; name the labels with mask_paths, or pass loss_masks=False",
                stacklevel=2,
            )
        elif loss_masks is True and not info.masked_shard_count and not self._is_copy:
            warnings.warn(
                "loss_masks is True, but no mask was found beside any shard, so every token is "
                "trained on; name the masks with mask_paths",
                stacklevel=2,
            )
        if info.straddled_shard_count:
            warnings.warn(
                f"{info.straddled_shard_count} of the {info.shard_count} shards seem to hold "
                'separate rows, which windows run across; pass packing="rows" for 2-D arrays, '
                '"documents" for the items of an index, or "windows" to read them end to end',
                stacklevel=2,
            )

        # A pickle holds public arguments only, so that later releases can open it.
        self._arguments: dict[str, Any] = {
            "paths": [source.paths for source in sources],
            "batch": batch,
            "length": length,
            "seed": seed,
            "rank": rank,
            "world_size": world_size,
            "token_dtype": [source.token_dtype for source in sources],
            "weights": [source.weight for source in sources],
            "shuffle": shuffle,
            "epochs": epochs,
            "pad_last": pad_last,
            "dtype": dtype,
            "target_dtype": target_dtype,
            "documents": documents,
            "eos_token": eos_token,
            "bos_token": bos_token,
            "format": [source.format for source in sources],
            "vocab_size": vocab_size,
            "io": io,
            "threads": threads,
            "loss_masks": bool(loss_masks),
            "split": split,
            "mask_paths": [source.mask_paths for source in sources],
            "packing": [
                source.packing or ("rows" if source.row_tokens else "windows") for source in sources
            ],
            "row_tokens": [source.row_tokens for source in sources],
        }

    def __iter__(self) -> "TokenStream":
        return self

    def __next__(self) -> Any:
        return self.next_batch()

    def next_batch(self, *, out: Sequence[Any] | None = None) -> Any:
        """As ``next(stream)``, raising ``StopIteration`` at the end.

        ``out`` is a pair of int32 or int64 arrays or CPU tensors to fill and return. A stream with
        documents also takes all four fields of a ``DocumentBatch``; the last is flat, and is
        returned cut to its length.
        """
        if self._has_documents:
            buffers, report, finish = self._prepare_documents(out)
        else:
            ids, targets, buffers = self._outputs.prepare(self._shape, out)
            report = None
        handle, status = self._handle, None
        try:
            # Python runs signal handlers after a call, and would lose its status if one raised. It
            # runs none after unpacking, so those that are due run on entry to `check`.
            [status] = starmap(c.stream_next_batch, [(handle, buffers, report)])
            if status == _ENDED:
                raise StopIteration
            check(status)
            return (ids, targets) if report is None else finish()
        except BaseException:
            if status == 0:
                c.stream_undo(handle)
            raise

    def _prepare_documents(
        self, out: Sequence[Any] | None
    ) -> tuple[c.Buffers, Any, Callable[[], DocumentBatch]]:
        """The two arguments that C fills in, and what then makes the batch."""
        is_given = isinstance(out, tuple | list) and len(out) == 4
        if out is not None and is_given:
            out, positions, lengths = out[:2], out[2], out[3]
        else:
            positions = np.empty(self._shape, self._outputs.id_type)
            lengths = np.empty(positions.size + 1, np.int32)
        ids, targets, buffers = self._outputs.prepare(self._shape, out)
        buffers.positions, buffers.positions_dtype = arguments.output(
            positions, "positions", self._shape
        )
        view = output_view(lengths, "cumulative_lengths")
        if view.dtype != np.int32 or view.ndim != 1:
            raise TypeError(f"cumulative_lengths must be flat int32, not {view.shape} {view.dtype}")
        buffers.cumulative_lengths, buffers.cumulative_capacity = address(view), view.size
        report = c.Batch()

        def finish() -> DocumentBatch:
            used = lengths[: report.document_count + 1]
            return DocumentBatch(ids, targets, positions, used if is_given else used.copy())

        return buffers, ctypes.byref(report), finish

    def state_dict(self) -> dict[str, Any]:
        """The state after the batches given so far: plain JSON values, the same on every rank."""
        state = copied_out(functools.partial(c.stream_save_state, self._handle))
        return dict(json.loads(state))

    def load_state_dict(self, state: Mapping[str, Any], *, allow_changes: bool = False) -> None:
        """Carry on from ``state``, at any world size that keeps the global batch.

        A state with other data, weights, seed, length or global batch raises ``ValueError``.
        With ``allow_changes``, this stream may have other weights, more shards or sources, or
        another length or global batch. Each source then goes on with the tokens that its epoch has
        not yet given.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be a dict from state_dict(), not {type(state).__name__}")
        text = json.dumps(dict(state), default=_as_plain).encode()
        load = c.stream_load_state_with_changes if allow_changes else c.stream_load_state
        check(load(self._handle, text, len(text)))

    def seek(self, position: int) -> None:
        """Make the next global batch start at sample ``position``."""
        check(c.stream_seek(self._handle, c_integer(position, "position")))

    def set_stride(self, stride: int) -> None:
        """From now on, give one global batch in every ``stride``, as one of that many workers.

        The position then moves past the other workers' batches too, consumed or not, so
        ``state_dict()`` resumes only this worker, once the stride is set again. To save the whole
        run, replace its "position" by the run's start plus batches consumed times "global_batch".
        """
        check(c.stream_set_stride(self._handle, c_integer(stride, "stride")))
        self._stride = stride

    def locate(self, position: int) -> Location:
        """Where the sample at ``position`` comes from. It reads nothing, and nothing moves."""
        found = c.Location()
        check(c.stream_locate(self._handle, c_integer(position, "position"), ctypes.byref(found)))
        return Location(found.source, found.epoch, self._shard_path(found.shard), found.start)

    def describe_step(
        self, step: int, *, origin: int = 0, tokens: bool = False
    ) -> list[dict[str, Any]]:
        """Where the rows of all ranks come from in one step. The stream does not move.

        ``step`` counts global batches from 0, starting at the position ``origin``. A row has
        "position", "source", "epoch" and "parts". A part lies in one document, and has "path",
        "shard", "start", "length", and "document", which is its number in the shard's index or
        None. With ``tokens`` its "ids" and "targets" are lists, and otherwise None.
        """
        where = c_integer(origin, "origin"), c_integer(step, "step")
        describe = functools.partial(c.stream_describe_step, self._handle, *where, bool(tokens))
        rows: list[dict[str, Any]] = json.loads(copied_out(describe))["rows"]
        path_of = functools.cache(self._shard_path)
        for row in rows:
            row["parts"] = [{"path": path_of(part["shard"]), **part} for part in row["parts"]]
        return rows

    @property
    def position(self) -> int:
        """Samples that all ranks together have consumed, or that a stride has passed over."""
        return int(self._describe().position)

    @property
    def end_position(self) -> int | None:
        """The position after the last sample, or None for an endless stream."""
        end = self._describe().end_position
        return None if end == c.ENDLESS else int(end)

    @property
    def batches_left(self) -> int | None:
        """How many more batches it gives, or None for an endless stream."""
        left = self._describe().batches_left
        return None if left == c.ENDLESS else int(left)

    @property
    def num_tokens(self) -> int:
        """Tokens in all shards, within the split."""
        return int(self._describe().token_count)

    @property
    def num_unused_tokens(self) -> int:
        """Tokens at the ends of shards that are in no window, in the sources that have a weight."""
        return int(self._describe().unused_token_count)

    @property
    def num_windows(self) -> int:
        """Windows in all shards: with one source, the samples in an epoch."""
        return int(self._describe().window_count)

    @property
    def shards(self) -> list[str]:
        """The data files of all sources, in order."""
        return [self._shard_path(shard) for shard in range(self._describe().shard_count)]

    def stats(self) -> Stats:
        """How many rows were copied from a mapping, fetched with reads, and read ahead."""
        return stats_from(c.stream_stats, self._handle)

    def _describe(self) -> c.StreamInfo:
        info = c.StreamInfo()
        check(c.stream_get_info(self._handle, ctypes.byref(info)))
        return info

    def _shard_path(self, shard: int) -> str:
        return os.fsdecode(copied_out(functools.partial(c.stream_shard_path, self._handle, shard)))

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens the same paths again, and refuses them if they now hold other data."""
        return {"arguments": self._arguments, "state": self.state_dict(), "stride": self._stride}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        self._is_copy = True
        TokenStream.__init__(self, **pickled["arguments"])
        self.load_state_dict(pickled["state"])
        self.set_stride(pickled["stride"])


def _as_plain(value: Any) -> Any:
    """Checkpoint libraries may hand a state's numbers back as NumPy values or tensors."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a stream's state holds no {type(value).__name__}")
    return value.tolist()
