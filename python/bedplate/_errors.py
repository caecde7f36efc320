"""C statuses as the exceptions that a Python programmer expects."""

import ctypes
import enum
import errno
import os
from typing import Any

from bedplate._library import function


class Status(enum.IntEnum):
    """The ``BEDPLATE_ERROR_`` numbers of ``bedplate.h``."""

    NULL_POINTER = 1
    INVALID_ARGUMENT = 2
    BUFFER_TOO_SMALL = 3
    INDEX_OUT_OF_RANGE = 4
    TYPE_MISMATCH = 5
    NOT_FOUND = 6
    PERMISSION_DENIED = 7
    IO = 8
    TRUNCATED = 9
    BAD_FORMAT = 10
    UNSUPPORTED = 11
    LIMIT_EXCEEDED = 12
    OUT_OF_MEMORY = 13
    TIMEOUT = 14
    CANCELLED = 15
    FORKED = 16
    COMPILE = 17
    KERNEL_FAULT = 18
    DEVICE = 19
    INTERNAL = 20
    GENERATION_FAILED = 21


class TruncatedError(OSError, ValueError):
    """Data that ends too soon: a bad value when opened, a failed read when it shrinks later."""

    def __init__(self, message: str = "", filename: str | None = None) -> None:
        super().__init__(message)
        self.filename = filename

    # There is no errno, and OSError shows and pickles a file name only together with one.
    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.filename), self.__dict__


class ReadOnlyError(ValueError, TypeError):
    """A write to a read-only array: a ``ValueError`` as in NumPy, a ``TypeError`` as in 0.1.0."""


_EXCEPTIONS: dict[int, type[Exception]] = {
    Status.NULL_POINTER: ValueError,
    Status.INVALID_ARGUMENT: ValueError,
    Status.BUFFER_TOO_SMALL: ValueError,
    Status.INDEX_OUT_OF_RANGE: IndexError,
    Status.TYPE_MISMATCH: TypeError,
    Status.BAD_FORMAT: ValueError,
    Status.UNSUPPORTED: ValueError,
    Status.LIMIT_EXCEEDED: ValueError,
    Status.OUT_OF_MEMORY: MemoryError,
    Status.TIMEOUT: TimeoutError,
    Status.COMPILE: ValueError,
}
_DEFAULT_ERRNO: dict[int, int] = {
    Status.NOT_FOUND: errno.ENOENT,
    Status.PERMISSION_DENIED: errno.EACCES,
    Status.IO: errno.EIO,
}

_last_error = function("bedplate_last_error", ctypes.c_char_p)
_last_errno = function("bedplate_last_errno", ctypes.c_int32)
_last_path = function("bedplate_last_path", ctypes.c_char_p)


def exception_for(status: int) -> Exception:
    """The exception for the call that has just returned ``status`` on this thread."""
    message = _last_error().decode(errors="replace")
    filename = os.fsdecode(_last_path()) or None
    if status in _DEFAULT_ERRNO:
        return OSError(_last_errno() or _DEFAULT_ERRNO[status], message, filename)
    if status == Status.TRUNCATED:
        return TruncatedError(message, filename)
    if status == Status.TIMEOUT and filename:
        return TimeoutError(errno.ETIMEDOUT, message, filename)
    return _EXCEPTIONS.get(status, RuntimeError)(message)


def check(status: int) -> None:
    """Raise unless ``status``, which a C call has just returned on this thread, is success."""
    if status:
        raise exception_for(status)
