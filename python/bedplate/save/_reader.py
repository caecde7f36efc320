"""Waiting for saved tensors and reading them."""

import contextlib
import ctypes
import functools
import math
import os
import types
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bedplate._arrays import without_torch
from bedplate._calls import (
    Closable,
    Handle,
    SizedStruct,
    StrPath,
    c_integer,
    c_shape,
    c_string,
    c_timeout,
    fallible,
)
from bedplate._errors import Status, check
from bedplate._library import function
from bedplate.save._arguments import DTYPE_NUMBER, name_parts, supported_dtype
from bedplate.save._direct import save_with_output

if TYPE_CHECKING:
    from bedplate.save._event_loop import ReadySet

_TYPE_STRING = {number: dtype.str for dtype, number in DTYPE_NUMBER.items()}
_MAX_POLL_SECONDS = 3600


class _Options(SizedStruct):
    _fields_ = (
        ("count", ctypes.c_size_t),
        ("check_count", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
        ("remove", ctypes.c_int32),
        ("poll_interval_us", ctypes.c_uint32),
    )


_POINTER = ctypes.c_void_p
_OPTIONS = ctypes.POINTER(_Options)
_read = fallible("bedplate_output_read", ctypes.c_char_p, _OPTIONS, ctypes.c_int64, _POINTER)
_output_dtype = function("bedplate_output_dtype", ctypes.c_int32, _POINTER)
_output_count = function("bedplate_output_count", ctypes.c_size_t, _POINTER)
_output_data = function("bedplate_output_data", _POINTER, _POINTER)
_output_step = function("bedplate_output_step", ctypes.c_int64, _POINTER)
_output_free = function("bedplate_output_free", None, _POINTER)
_create = fallible(
    "bedplate_step_reader_create",
    *(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64),
    *(_OPTIONS, _POINTER),
)
_next = fallible("bedplate_step_reader_next", _POINTER, ctypes.c_int64, _POINTER)
_poll = fallible("bedplate_step_reader_poll", _POINTER, _POINTER, ctypes.c_uint64, _POINTER)
_position = function("bedplate_step_reader_position", ctypes.c_int64, _POINTER)
_seek = fallible("bedplate_step_reader_seek", _POINTER, ctypes.c_int64)
_free = function("bedplate_step_reader_free", None, _POINTER)


def read_output(
    path: StrPath,
    timeout: float | None = None,
    *,
    dtype: DTypeLike | None = None,
    shape: int | Sequence[int] | None = None,
    remove: bool = False,
    poll_interval: float | None = None,
) -> NDArray[Any]:
    """Wait until ``path`` is a complete saved tensor, and return its elements.

    It raises `TimeoutError` after ``timeout`` seconds; None waits without limit. The folder need
    not exist yet. The format stores no shape, so the result is flat unless ``shape`` is given. A
    file that does not match ``dtype`` or ``shape`` is refused. ``remove`` deletes an accepted file.
    ``poll_interval`` looks every so many seconds instead of using inotify.
    """
    encoded = c_string(path, "path")
    lengths = None if shape is None else c_shape(shape, signed=False)
    options = _options(dtype, lengths, remove, poll_interval)
    output = Handle(_output_free)
    try:
        check(_read(encoded, options, c_timeout(timeout), ctypes.byref(output)))
        return _as_array(output, lengths)
    except BaseException:
        # A signal's handler raised after C had removed the file, so this is the only copy.
        if output and remove and not os.path.lexists(encoded):
            save_with_output(_as_array(output, None), -1, -1, encoded, -1, copy=False)
        raise


class StepReader(Closable):
    """An iterator over what `save_with_output` writes for one rank and batch, step after step.

    Use it with ``for`` or ``async for``. It ends before the step ``stop``, or after the last step
    that `finish` gives. Each step may take ``timeout`` seconds. After a `TimeoutError`, any other
    failure or a task's cancellation, the same step is still the next, and iteration can go on. The
    other options are those of `read_output`; ``remove`` also deletes the marker that ends it.
    """

    def __init__(
        self,
        file_path: StrPath,
        rank_id: int = 0,
        *,
        batch_idx: int = -1,
        start: int = 1,
        stop: int | None = None,
        timeout: float | None = None,
        dtype: DTypeLike | None = None,
        shape: int | Sequence[int] | None = None,
        remove: bool = False,
        poll_interval: float | None = None,
    ) -> None:
        self.timeout = timeout
        self._shape = None if shape is None else c_shape(shape, signed=False)
        self._open_handle = Handle(_free)
        self._undelivered: list[Handle] = []
        self._has_waited = True
        first = c_integer(start, "start", bits=63)
        end = -1 if stop is None else c_integer(stop, "stop", bits=63)
        batch, _, prefix, rank = name_parts(batch_idx, first, file_path, rank_id)
        options = _options(dtype, self._shape, remove, poll_interval)
        check(_create(batch, first, end, prefix, rank, options, ctypes.byref(self._handle)))

    @property
    def position(self) -> int:
        """The step that comes next."""
        for output in self._undelivered[-1:]:
            return int(_output_step(output))
        return int(_position(self._handle))

    def seek(self, step: int) -> None:
        """Make ``step`` the next, to pass over a bad file or to start again."""
        step = c_integer(step, "step", bits=63)
        if not self._undelivered or step != self.position:
            self._undelivered.clear()
            check(_seek(self._handle, step))

    def __iter__(self) -> "StepReader":
        return self

    def __next__(self) -> NDArray[Any]:
        output = Handle(_output_free)
        try:
            if self._undelivered:
                with contextlib.suppress(IndexError):  # Another thread took it.
                    output = self._undelivered.pop()
            if not output:
                status = _next(self._handle, c_timeout(self.timeout), ctypes.byref(output))
                if status == Status.INDEX_OUT_OF_RANGE:
                    raise StopIteration
                check(status)
            return _as_array(output, self._shape)
        except BaseException:
            # A signal's handler runs once C has returned, perhaps with a step that it has removed.
            if output:
                self._undelivered.append(output)
            raise

    def __aiter__(self) -> "StepReader":
        return self

    async def __anext__(self) -> NDArray[Any]:
        # Nothing is awaited between taking a step and returning it, so cancelling cannot lose one.
        if not self._has_waited:
            await _let_others_run()
        self._has_waited = False
        output = Handle(_output_free)
        try:
            if self._undelivered:
                with contextlib.suppress(IndexError):
                    output = self._undelivered.pop()
            if not output:
                await self._receive(output)
            return _as_array(output, self._shape)
        except BaseException:
            if output:
                self._undelivered.append(output)
            raise

    async def _receive(self, output: Handle) -> None:
        running_set = _import_running_set()
        handle, key, ready = self._handle, id(self), running_set()
        limit = c_timeout(self.timeout)
        deadline = None if limit < 0 else ready.loop.time() + limit / 1000
        while (status := _poll(handle, ready.handle, key, ctypes.byref(output))) == Status.TIMEOUT:
            if deadline is not None and ready.loop.time() >= deadline:
                break
            await ready.wait(key, deadline)
            self._has_waited, ready = True, running_set()
        if status == Status.INDEX_OUT_OF_RANGE:
            raise StopAsyncIteration
        check(status)


@types.coroutine
def _let_others_run() -> Generator[None, None, None]:
    """As ``asyncio.sleep(0)``. Without it, a reader with a backlog would hold up its whole loop."""
    yield


@functools.cache
def _import_running_set() -> Callable[[], "ReadySet"]:
    """Importing asyncio is slow, and most programs that save or read never need it."""
    from bedplate.save._event_loop import running_set

    return running_set


class _Elements:
    """Shows NumPy the memory of a ``bedplate_output``, and keeps it alive as the array's base."""

    def __init__(self, output: Handle) -> None:
        self._output = output
        self.__array_interface__ = {
            "version": 3,
            "typestr": _TYPE_STRING[_output_dtype(output)],
            "shape": (_output_count(output),),
            "data": (_output_data(output), False),
        }


def _as_array(output: Handle, shape: tuple[int, ...] | None) -> NDArray[Any]:
    array = np.asarray(_Elements(output))
    return array if shape is None else array.reshape(shape)


def _options(
    dtype: DTypeLike | None,
    shape: tuple[int, ...] | None,
    remove: bool,
    poll_interval: float | None,
) -> _Options:
    options = _Options(remove=bool(remove))
    if dtype is not None:
        options.dtype = DTYPE_NUMBER[supported_dtype(np.dtype(without_torch(dtype)), "dtype")]
    if shape is not None:
        options.check_count = True
        options.count = c_integer(math.prod(shape), "the product of shape")
    if poll_interval is not None:
        if not 0 < poll_interval <= _MAX_POLL_SECONDS:
            raise ValueError(
                f"poll_interval must be None, or above 0 and at most {_MAX_POLL_SECONDS} "
                f"seconds, not {poll_interval}"
            )
        options.poll_interval_us = math.ceil(poll_interval * 1e6)
    return options
