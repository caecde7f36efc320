"""Ending a generation, and clearing its files away."""

import ctypes
import traceback
from typing import Any

from bedplate._calls import StrPath, fallible
from bedplate._errors import check
from bedplate.save._arguments import NAME_TYPES, SaveOptions, name_parts, save_options

_finish = fallible(
    "bedplate_save_finish", *NAME_TYPES, ctypes.c_char_p, ctypes.POINTER(SaveOptions)
)
_clear = fallible("bedplate_save_clear", ctypes.c_int32, ctypes.c_char_p, ctypes.c_int64)


def finish(
    file_path: StrPath,
    rank_id: int,
    last_step: Any,
    batch_idx: Any = -1,
    error: str | BaseException | None = None,
    *,
    durable: bool = False,
) -> None:
    """Tell each `StepReader` of these names that no step comes after ``last_step``.

    With an ``error``, a reader raises `RuntimeError` with its text once it has read the steps that
    are there. Steps that went through a `Writer` are ended with `Writer.finish` instead.
    """
    name = name_parts(batch_idx, last_step, file_path, rank_id, step_name="last_step")
    check(_finish(*name, error_text(error), save_options(False, durable)))


def clear(file_path: StrPath, rank_id: int, batch_idx: Any = -1) -> None:
    """Remove every step of these names and their marker, as an earlier run may have left them.

    Call it before the writer and the readers start. The folder need not exist.
    """
    batch, _, prefix, rank = name_parts(batch_idx, -1, file_path, rank_id)
    check(_clear(batch, prefix, rank))


def error_text(error: str | BaseException | None) -> bytes | None:
    """The message for C. Odd characters are escaped: refusing them would leave readers waiting."""
    if error is None:
        return None
    if isinstance(error, BaseException):
        error = "".join(traceback.format_exception_only(error)).strip()
    if not isinstance(error, str):
        raise TypeError(f"error must be a str, an exception or None, not {type(error).__name__}")
    return error.replace("\0", "\\0").encode(errors="backslashreplace")
