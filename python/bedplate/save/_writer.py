"""Saves that finish on another thread, and flushing them when Python exits."""

import atexit
import contextlib
import ctypes
import multiprocessing.util
import sys
from collections.abc import Callable
from typing import Any

from bedplate._arrays import address
from bedplate._calls import Handle, SizedStruct, StrPath, c_count, c_timeout, fallible
from bedplate._errors import Status, check
from bedplate._library import function
from bedplate.save._arguments import (
    DTYPE_NUMBER,
    NAME_TYPES,
    TENSOR_TYPES,
    elements,
    name_parts,
)
from bedplate.save._generation import error_text


class _Options(SizedStruct):
    """``bedplate_writer_options``"""

    _fields_ = (
        ("memory_limit", ctypes.c_size_t),
        ("protocol", ctypes.c_int32),
        ("durable", ctypes.c_int32),
    )


_create = fallible("bedplate_writer_create", ctypes.POINTER(_Options), ctypes.c_void_p)
_save = fallible(
    "bedplate_writer_save", ctypes.c_void_p, *TENSOR_TYPES, *NAME_TYPES, ctypes.c_int64
)
_finish = fallible(
    "bedplate_writer_finish", ctypes.c_void_p, *NAME_TYPES, ctypes.c_char_p, ctypes.c_int64
)
_flush = fallible("bedplate_writer_flush", ctypes.c_void_p, ctypes.c_int64)
_close = fallible("bedplate_writer_close", ctypes.c_void_p, ctypes.c_int64)
_free = function("bedplate_writer_free", None, ctypes.c_void_p)

# The handle of every live writer, by id. Being held here keeps a handle out of its writer's garbage
# cycle, whose finalizers run in any order and may still use it.
_handles: dict[int, Handle] = {}
_exiting = False


class Writer:
    """Copies tensors and saves them in order on another thread.

    It holds at most ``memory_limit`` bytes of tensors, 256 MiB unless given. Each failure is raised
    once, by the next `save`, `flush` or `close`; saves behind a failed one go ahead. Leaving a
    ``with`` block, dropping the writer and a normal exit of Python all flush it.
    """

    def __init__(
        self, *, in_place: bool = False, durable: bool = False, memory_limit: int | None = None
    ) -> None:
        self._handle = Handle(_free)
        limit = c_count(memory_limit, "memory_limit")
        options = _Options(memory_limit=limit, protocol=bool(in_place), durable=bool(durable))
        check(_create(options, ctypes.byref(self._handle)))
        _handles[id(self._handle)] = self._handle

    def save(
        self,
        x: Any,
        batch_idx: Any,
        step_idx: Any,
        file_path: StrPath,
        rank_id: int,
        *,
        timeout: float | None = None,
    ) -> None:
        """Queue what `save_with_output` would do. ``x`` is free for reuse on return.

        It waits up to ``timeout`` seconds while the writer is full. A call that raises an earlier
        save's failure has still queued its own.
        """
        name = name_parts(batch_idx, step_idx, file_path, rank_id)
        array = elements(x, copy=False)
        tensor = (address(array), array.size, DTYPE_NUMBER[array.dtype])
        check(_save(self._handle, *tensor, *name, c_timeout(timeout)))
        if _exiting:
            # This is another exit handler, and ours has already run.
            self.flush()

    def finish(
        self,
        file_path: StrPath,
        rank_id: int,
        last_step: Any,
        batch_idx: Any = -1,
        error: str | BaseException | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        """Queue what `bedplate.save.finish` would do, behind the saves so far and as `save` does.

        If one of the generation's steps could not be saved, its readers raise that failure there.
        """
        name = name_parts(batch_idx, last_step, file_path, rank_id, step_name="last_step")
        check(_finish(self._handle, *name, error_text(error), c_timeout(timeout)))
        if _exiting:
            self.flush()

    def flush(self, timeout: float | None = None) -> None:
        """Wait for the saves queued so far, and raise if any failed."""
        check(_flush(self._handle, c_timeout(timeout)))

    def close(self, timeout: float | None = None) -> None:
        """Refuse further saves, and flush. It may be called again."""
        check(_close(self._handle, c_timeout(timeout)))

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(
        self, is_finalizing: Callable[[], bool] = sys.is_finalizing, flush: Any = _flush
    ) -> None:
        handle = getattr(self, "_handle", None)
        if not handle:
            return
        if is_finalizing():
            # The module's globals may be gone, and the handle of Paddle's op is never freed.
            flush(handle, -1)
        else:
            # Freeing the handle would wait too, but could not tell anyone of a failure.
            _handles.pop(id(handle), None)
            _flush_own_saves(handle)


def _flush_own_saves(handle: Handle) -> None:
    """Flush, saying nothing in a forked child about saves that are its parent's."""
    status = _flush(handle, -1)
    if status != Status.FORKED:
        check(status)


def _flush_all() -> None:
    global _exiting
    _exiting = True
    # Every writer is flushed even if one fails, and Python prints the chain of failures.
    with contextlib.ExitStack() as flushes:
        for handle in _handles.copy().values():
            flushes.callback(_flush_own_saves, handle)


def _flush_when_worker_exits(_: object = None) -> None:
    multiprocessing.util.Finalize(None, _flush_all, exitpriority=0)


atexit.register(_flush_all)
# A worker of multiprocessing ends with os._exit, after its finalizers but without atexit. It starts
# by dropping the finalizers that it inherited.
_flush_when_worker_exits()
multiprocessing.util.register_after_fork(_flush_all, _flush_when_worker_exits)
