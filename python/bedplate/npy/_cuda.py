"""Ids and rows on their way between a CUDA device and the gather, through pinned memory.

Pinned buffers come from PyTorch's caching allocator. It hands the same memory out call after call,
but never while a copy from it is pending, so a buffer can be dropped without waiting.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bedplate import _dlpack
from bedplate._locks import ProcessLock
from bedplate.npy._outputs import check_tensor
from bedplate.npy._request import Request
from bedplate.npy._subscripts import check_ids

CHUNK_BYTES = 16 << 20
"""Large enough that the reads of a cold chunk keep a disk's queue full."""


def ids_on_host(ids: Any) -> Any:
    """A copy of a CUDA tensor, made after the work that is queued on the current stream."""
    staged = _pinned(ids.shape, ids.dtype)
    _start_copy(staged, ids, ids.device).synchronize()
    return staged


def gather(array: Any, ids: NDArray[np.int64], out: Any) -> Any:
    """Fill ``out`` chunk by chunk: one pinned buffer is copied while the other is being filled."""
    target = _as_target(array, ids, out)
    # A bad id in a late chunk must not leave `out` half written.
    check_ids(array.path, ids, len(array))
    if target.numel() == 0:
        return out

    ids, row_shape = ids.reshape(-1), array.shape[1:]
    target = target.view(len(ids), *row_shape)
    step = min(len(ids), max(1, CHUNK_BYTES * len(array) // array.nbytes))
    starts = range(0, len(ids), step)
    buffers = [_pinned((step, *row_shape), target.dtype) for _ in starts[:2]]
    copies: list[Any] = []
    for number, start in enumerate(starts):
        if number >= 2:
            copies[number - 2].synchronize()
        chunk = ids[start : start + step]
        staged = array.index_select(chunk, buffers[number % 2][: len(chunk)])
        copies.append(_start_copy(target[start : start + step], staged, target.device))
    _hand_over(out, copies[-1])
    return out


def submit(array: Any, ids: NDArray[np.int64], out: Any) -> Request:
    """Start a gather into pinned memory. Its copy to ``out`` is queued when it is seen to end."""
    target = _as_target(array, ids, out)
    return _StagedRequest(array.submit(ids, _pinned(target.shape, target.dtype)), target, out)


class _StagedRequest(Request):
    def __init__(self, gather: Request, target: Any, out: Any) -> None:
        self._gather, self._target, self._out = gather, target, out
        self._delivering = ProcessLock()

    def poll(self) -> bool:
        if not self._gather.poll():
            return False
        try:
            staged = self._gather.wait()
        except Exception:  # Left for `wait` to raise.
            return True
        self._deliver(staged)
        return True

    def wait(self, timeout: float | None = None) -> Any:
        self._deliver(self._gather.wait(timeout))
        return self._out

    def cancel(self) -> None:
        self._gather.cancel()

    def _deliver(self, staged: Any) -> None:
        """Copy once, since the caller may have changed ``out`` by the next ``wait``."""
        with self._delivering.held():
            if self._target is not None:
                _hand_over(self._out, _start_copy(self._target, staged, self._target.device))
                self._target = None


def _as_target(array: Any, ids: NDArray[np.int64], out: Any) -> Any:
    if not torch.is_tensor(out):
        _dlpack.for_writing(out, "out")
        out = torch.from_dlpack(out)
    check_tensor(out, ids.shape + array.shape[1:], array._type_name)
    return out.detach()


def _hand_over(out: Any, last_copy: Any) -> None:
    """PyTorch's later work is queued behind the copies. Another library's may not be."""
    if not torch.is_tensor(out):
        last_copy.synchronize()


def _pinned(shape: Any, dtype: Any) -> Any:
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def _start_copy(target: Any, source: Any, device: Any) -> Any:
    """Queue a copy on the device's current stream, and return the event that follows it."""
    target.copy_(source, non_blocking=True)
    return torch.cuda.current_stream(device).record_event()
