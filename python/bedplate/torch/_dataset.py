"""A token stream as an ``IterableDataset``."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from bedplate._calls import c_integer
from bedplate._locks import ProcessLock
from bedplate.tokens import TokenStream
from bedplate.torch import _hosts as hosts
from bedplate.torch._placement import is_distributed, placement
from bedplate.torch._tensors import TensorReader

# PyTorch 2.3 imports a module at a process's first assignment to a tensor, and deadlocks if two
# threads make that at once, as two that start a pass would.
torch.zeros(1, device="cpu")[0] = 0


class _Shared:
    """An integer attribute in shared memory, which persistent workers see at their next pass."""

    def __init__(self, slot: int) -> None:
        self._slot = slot

    def __get__(self, dataset: Any, owner: Any = None) -> int:
        return self._slot if dataset is None else int(dataset._shared[self._slot])

    def __set__(self, dataset: Any, value: int) -> None:
        dataset._shared[self._slot] = value


class TokenDataset(IterableDataset):  # type: ignore[misc,type-arg,unused-ignore]
    """This rank's batches of a ``TokenStream``, as tensors, split among the loader's workers.

    It yields whole batches, so give a plain ``DataLoader`` ``batch_size=None``. Their order is the
    same for any number of workers. Every pass starts from the state last loaded, or from the
    beginning, so passes repeat one order until ``set_epoch`` selects another.

    Unless they are given, ``rank`` and ``world_size`` are those of the process ``group`` (by
    default, of all processes), or torchrun's before ``init_process_group``. The other arguments
    are ``TokenStream``'s.
    """

    _start = _Shared(0)
    """The position at which a pass starts."""
    _epoch = _Shared(1)
    _loaded_epoch = _Shared(2)
    """Going back before this epoch would repeat what the loaded state has seen."""
    _order_changes = _Shared(3)
    """How many loaded states changed the order, which running workers cannot follow."""
    _last_pass_has_workers = _Shared(4)

    def __init__(
        self,
        paths: Any,
        batch: int,
        length: int,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        token_dtype: Any = None,
        *,
        group: Any = None,
        **options: Any,
    ) -> None:
        self._assumed_placement = None
        if rank is None and world_size is None:
            rank, world_size = placement(group)
            self._assumed_placement = (rank, world_size) if group is None else None
        elif rank is None or world_size is None or group is not None:
            raise ValueError("give both rank and world_size, or a group, or none of them")
        # Loader workers are the parallelism here, and PyTorch's own pool has the other cores.
        options.setdefault("threads", 1)
        self._stream = TokenStream(
            paths, batch, length, seed, rank, world_size, token_dtype, **options
        )
        self._set_up()

    def _set_up(self) -> None:
        self._global_batch: int = self._stream.state_dict()["global_batch"]
        self._world_size: int = self._stream._arguments["world_size"] or 1
        self._data_epochs: int = self._stream._arguments["epochs"] or 0
        self._shared = torch.zeros(5, dtype=torch.int64).share_memory_()
        # Passes share the stream, so each positions it and uses it under this lock.
        self._stream_lock = ProcessLock()
        # The stream ends where this epoch does.
        self._stream_epoch = 0
        self._beginnings = {0: 0}
        self._order_changes_seen = 0
        # The cursor and position at which a pass left the stream, so that it need not seek again.
        self._positioned: object = None
        self._last_pass: _Cursor | None = None
        # Counts the times that the start was moved, which voids a loader's count of batches.
        self._moves = 0
        self._has_loader = False

    def __iter__(self) -> Iterator[Any]:
        self._check_callers()
        if self._order_changes != self._order_changes_seen:
            raise RuntimeError(
                "these workers started before a state changed the order; make a new DataLoader"
            )
        worker = get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        self._last_pass_has_workers = worker is not None
        skipped = number if worker else hosts.batches_in_stateless_checkpoint(self)
        with self._stream_lock.held():
            start = self._start + skipped * self._global_batch
            self._last_pass = _Cursor(self._current_stream(), self._epoch, start, workers)
            return _Pass(self, self._last_pass)

    def __len__(self) -> int:
        """The batches in one pass. An endless stream raises ``TypeError``."""
        if self._stream._arguments["shuffle"] and hosts.called_by(hosts.LIGHTNING):
            warnings.warn(
                "Lightning cannot reshuffle or resume a TokenDataset in this loader, so its epochs "
                "repeat one order; use TokenDataLoader(dataset)",
                stacklevel=2,
            )
        return self._batches_from(self._start)

    def __bool__(self) -> bool:
        return True

    def _batches_from(self, position: int) -> int:
        with self._stream_lock.held():
            stream, self._positioned = self._current_stream(), None
            stream.seek(position)
            stream.set_stride(1)
            left = stream.batches_left
        if left is None:
            raise TypeError("this TokenDataset is endless; set epochs to give it a length")
        return left

    def set_epoch(self, epoch: int) -> None:
        """Give later passes the order of ``epoch``, from its beginning.

        Setting the epoch that it is already in changes nothing, so a resumed epoch continues.
        With ``epochs=N``, each of these epochs is the next N passes over the data.
        """
        epoch = c_integer(epoch, "epoch")
        if epoch == self._epoch or (self._has_loader and not self._data_epochs):
            return
        if not self._data_epochs:
            raise ValueError(
                "every pass over an endless TokenDataset would repeat the first; give it epochs=1, "
                "or use TokenDataLoader, whose passes continue one another"
            )
        if epoch < self._loaded_epoch:
            raise ValueError(
                f"the loaded state is in epoch {self._loaded_epoch}, so epoch {epoch} would repeat "
                f"data; count epochs from {self._loaded_epoch}, or seek(0) to start over"
            )
        with self._stream_lock.held():
            self._move(epoch, self._beginning_of(epoch))

    def _move(self, epoch: int, start: int) -> None:
        self._epoch, self._start, self._last_pass_has_workers = epoch, start, False
        self._last_pass = self._positioned = None
        self._moves += 1

    def _beginning(self) -> int:
        with self._stream_lock.held():
            return self._beginning_of(self._epoch)

    def _beginning_of(self, epoch: int) -> int:
        if epoch not in self._beginnings:
            self._beginnings[epoch] = self._stream_of(epoch - 1).end_position or 0
        return self._beginnings[epoch]

    def _current_stream(self) -> TokenStream:
        epoch = self._epoch
        self._stream, self._stream_epoch = self._stream_of(epoch), epoch
        return self._stream

    def _stream_of(self, epoch: int) -> TokenStream:
        """A stream that ends with ``epoch``. That is fixed at opening, so this may open a copy."""
        if epoch == self._stream_epoch:
            return self._stream
        saved = self._stream.__getstate__()
        # Not the given paths: a folder may have gained shards, and the working folder may differ.
        changed = {"paths": [self._stream.shards], "epochs": (epoch + 1) * self._data_epochs}
        saved["arguments"] = {**saved["arguments"], **changed}
        stream = TokenStream.__new__(TokenStream)
        stream.__setstate__(saved)
        return stream

    def state_dict(self) -> dict[str, Any]:
        """The state after the batches that the latest pass has given, if it ran without workers."""
        if self._last_pass_has_workers and get_worker_info() is None:
            raise RuntimeError(
                "workers run ahead of the training loop, so the dataset cannot know its position; "
                "save the state of a TokenDataLoader or StatefulDataLoader, or state_after(batches)"
            )
        return self._last_pass.state() if self._last_pass else self.state_after(0)

    def state_after(self, batches: int) -> dict[str, Any]:
        """The state once the training loop has consumed ``batches`` batches of the current pass.

        Only the loop knows that number, since workers run ahead. ``TokenDataLoader`` counts it.
        """
        position = self._position_after(c_integer(batches, "batches"))
        return _state(self._stream, self._epoch, position)

    def _position_after(self, batches: int) -> int:
        with self._stream_lock.held():
            start, end = self._start, self._current_stream().end_position
        position = start + batches * self._global_batch
        return position if end is None else min(position, max(start, end))

    def load_state_dict(self, state: Mapping[str, Any], **options: Any) -> None:
        """Start later passes from ``state``, which any kind of token stream may have saved.

        ``options`` are those of ``TokenStream.load_state_dict``.
        """
        epoch, state = self._split(state)
        with self._stream_lock.held():
            stream, self._positioned = self._stream_of(epoch), None
            before = _state(stream, 0, 0)
            stream.load_state_dict(state, **options)
            self._stream, self._stream_epoch, self._loaded_epoch = stream, epoch, epoch
            has_changed = _state(stream, 0, 0) != before
            if has_changed:
                self._beginnings = {0: 0}
            if not hosts.called_by(hosts.STATEFUL_LOADER):
                self._move(epoch, stream.position)
                self._order_changes = self._order_changes_seen = self._order_changes + has_changed
            elif epoch > self._epoch:
                # That loader restores its pass separately, and the passes after it must be whole.
                self._move(epoch, self._beginning_of(epoch))

    def _split(self, state: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
        """A state's epoch, and the stream's part of it."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be a dict from state_dict(), not {type(state).__name__}")
        rest = dict(state)
        epoch = c_integer(rest.pop("epoch", 0), "the state's epoch")
        return epoch if self._data_epochs else 0, rest

    def seek(self, position: int) -> None:
        """Start later passes at sample ``position``, as to resume with another batch size.

        Positions count through all epochs, so first set the epoch that holds this one.
        """
        with self._stream_lock.held():
            self._positioned = None
            self._stream.seek(position)
            position, epoch = self._stream.position, self._epoch
            while position < self._beginning_of(epoch):
                epoch -= 1
            self._loaded_epoch = 0
            self._move(epoch, position)

    def _check_callers(self) -> None:
        """Refuses the arrangements in which ranks would silently repeat or lose batches."""
        actual = placement() if is_distributed() else None
        if self._assumed_placement and actual and actual != self._assumed_placement:
            raise RuntimeError(
                f"this TokenDataset was made for (rank, world_size) {self._assumed_placement}, "
                f"but the process is {actual}; make it after init_process_group (under Lightning, "
                "in train_dataloader or val_dataloader)"
            )
        loaders = hosts.accelerate_loaders()
        is_dispatched = "DataLoaderDispatcher" in loaders
        if (is_dispatched or "IterableDatasetShard" in loaders) and self._world_size > 1:
            raise RuntimeError(
                "accelerate would split this rank's batches among the ranks again, and lose the "
                "rest; prepare a TokenDataLoader instead, or give Trainer a TokenSamples"
            )
        if is_dispatched and self._stream._has_documents:
            raise RuntimeError(
                "accelerate would cut cumulative_lengths to the batch size; prepare a "
                "TokenDataLoader instead, or give Trainer a TokenSamples"
            )
        if "SkipDataLoader" in loaders and self._has_loader and self._start != self._beginning():
            raise RuntimeError(
                "the TokenDataLoader has already resumed, so skip_first_batches would lose "
                "batches; iterate over the loader itself"
            )

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has neither a process group nor callers to check.
        self._check_callers()
        return {**self.__dict__, "_last_pass": None, "_positioned": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        if "_shared" in attributes:
            self._shared.share_memory_()
        else:  # From release 0.1.0.
            self._set_up()
            self._start = int(self.__dict__.pop("_start"))


def _state(stream: TokenStream, epoch: int, position: int) -> dict[str, Any]:
    # The position counts through all epochs, but cannot tell one's end from the next's beginning.
    return {**stream.state_dict(), "position": position, **({"epoch": epoch} if epoch else {})}


class _Cursor:
    """Where a pass, or one worker's share of it, has got to."""

    def __init__(self, stream: TokenStream, epoch: int, position: int, stride: int) -> None:
        self.stream, self.epoch, self.position, self.stride = stream, epoch, position, stride

    def state(self) -> dict[str, Any]:
        end = self.stream.end_position
        return _state(self.stream, self.epoch, min(self.position, end or self.position))


class _Pass(Iterator[Any]):
    """One pass over a dataset. Unlike a generator, it goes on after an exception.

    torchdata's loader saves and restores its state.
    """

    def __init__(self, dataset: TokenDataset, cursor: _Cursor) -> None:
        self._dataset, self._cursor = dataset, cursor
        self._step = cursor.stride * dataset._global_batch
        self._read = TensorReader(cursor.stream).read

    def __next__(self) -> Any:
        dataset, cursor = self._dataset, self._cursor
        position: int | None = None
        try:
            with dataset._stream_lock.held():
                while True:
                    positioned, dataset._positioned = dataset._positioned, self
                    if positioned != (cursor, cursor.position):
                        cursor.stream.seek(cursor.position)
                        cursor.stream.set_stride(cursor.stride)
                    batch = self._read()
                    # A signal's handler may have used the dataset meanwhile.
                    if dataset._positioned is self:
                        break
                if batch is None:
                    raise StopIteration
                position, following = cursor.position, cursor.position + self._step
                cursor.position, dataset._positioned = following, (cursor, following)
            return batch
        except BaseException:
            # Ctrl-C can come as the lock is released. The batch then comes again, unless another
            # thread has taken the next.
            if position is not None:
                with dataset._stream_lock.held():
                    if cursor.position == following:
                        cursor.position = position
            raise

    def state_dict(self) -> dict[str, Any]:
        return {**self._cursor.state(), "workers": self._cursor.stride}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        epoch, state = self._dataset._split(state)
        cursor = self._cursor
        if (workers := state.pop("workers")) != cursor.stride:
            raise ValueError(
                f"the state is of {workers} workers, not {cursor.stride}; keep num_workers, or use "
                "TokenDataLoader, whose state suits any number"
            )
        # If the loop has set a later epoch since, that one starts from its beginning.
        if epoch == cursor.epoch:
            with self._dataset._stream_lock.held():
                self._dataset._positioned = None
                cursor.stream.load_state_dict(state)
                cursor.position = cursor.stream.position
