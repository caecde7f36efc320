"""A stream's batches as tensors, and their passage out of a loader's worker."""

from sys import getrefcount
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from torch import from_numpy

from bedplate._errors import Status, check
from bedplate.tokens import DocumentBatch, TokenStream
from bedplate.tokens._c import stream_next_batch


class _Arrays:
    """The memory of one batch, which only tensors ever refer to."""

    def __init__(self, stream: TokenStream) -> None:
        self.ids, self.targets, self.buffers = stream._outputs.prepare(stream._shape, None)


# Not counted on a batch's own arrays, to which a profiler or debugger may refer just then.
_probe = SimpleNamespace(ids=object(), targets=object())
_REFERENCES_WHEN_FREE = getrefcount(_probe.ids) + getrefcount(_probe.targets)


class TensorReader:
    """Reads batches into memory that earlier ones have left, which halves a small batch's time.

    A tensor's storage refers to its array for as long as any tensor or view uses it. So a batch
    that is still in use is never overwritten.
    """

    def __init__(self, stream: TokenStream) -> None:
        self._stream = stream
        # A loop holds one batch while it asks for the next, so there are two.
        self._older: _Arrays | None = None
        self._newer: _Arrays | None = None

    def read(self) -> Any:
        """The next batch, or None at the end. After an exception the stream may have moved."""
        stream = self._stream
        if stream._has_documents:
            batch = next(stream, None)
            return batch and DocumentBatch(*map(from_numpy, batch))
        # It is taken out first, since a signal's handler may read too.
        arrays, self._older, self._newer = self._older, self._newer, None
        if (
            arrays is None
            or getrefcount(arrays.ids) + getrefcount(arrays.targets) != _REFERENCES_WHEN_FREE
        ):
            arrays = _Arrays(stream)
        if status := stream_next_batch(stream._handle, arrays.buffers, None):
            return None if status == Status.INDEX_OUT_OF_RANGE else check(status)
        batch = from_numpy(arrays.ids), from_numpy(arrays.targets)
        self._newer = arrays
        return batch


class Narrowed(NamedTuple):
    """A batch in as few bytes as it allows, for a worker's pipe, which is slow.

    Tensors would be slower still, since each crosses in shared memory of its own.
    """

    arrays: list[Any]
    dtypes: list[str]
    last_targets: Any
    """If the other targets are the next ids, they are left out."""

    @classmethod
    def of(cls, batch: Any) -> "Narrowed":
        arrays = [tensor.numpy() for tensor in batch]
        dtypes, last_targets = [array.dtype.str for array in arrays], None
        if np.array_equal(arrays[0][:, 1:], arrays[1][:, :-1]):
            last_targets = arrays.pop(1)[:, -1].copy()
        return cls([_narrowest(array) for array in arrays], dtypes, last_targets)

    def widened(self) -> Any:
        """The batch as PyTorch's loader would give it."""
        dtypes = list(self.dtypes)
        target_type = None if self.last_targets is None else dtypes.pop(1)
        arrays = [array.astype(dtype) for array, dtype in zip(self.arrays, dtypes, strict=True)]
        if target_type:
            targets = np.empty(arrays[0].shape, target_type)
            # From the narrow ids, which are a quarter as much to read as the wide ones.
            targets[:, :-1], targets[:, -1] = self.arrays[0][:, 1:], self.last_targets
            arrays.insert(1, targets)
        tensors = list(map(from_numpy, arrays))
        return tensors if len(tensors) == 2 else DocumentBatch(*tensors)


def _narrowest(array: Any) -> Any:
    bits = int(np.bitwise_or.reduce(array, axis=None))
    if 0 <= bits < 2**16:
        return array.astype(np.uint16)
    narrow = array.astype(np.int32)
    return narrow if 0 <= bits < 2**31 or np.array_equal(narrow, array) else array
