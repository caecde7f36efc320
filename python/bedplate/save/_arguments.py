"""Tensors, indices and options as the C interface takes them."""

import ctypes
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bedplate._arrays import as_numpy, is_torch_tensor
from bedplate._calls import DTYPE_NUMBERS, SizedStruct, StrPath, c_integer, c_string

_SUPPORTED_TYPES = ("float32", "int64", "int32")

DTYPE_NUMBER = {np.dtype(name): DTYPE_NUMBERS[name] for name in _SUPPORTED_TYPES}
"""The types that the format can hold, in native byte order."""

TENSOR_TYPES = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int32)
"""``x, count, dtype``"""

NAME_TYPES = (ctypes.c_int32, ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64)
"""``batch_idx, step_idx, file_path, rank_id``"""


class SaveOptions(SizedStruct):
    """``bedplate_save_options``"""

    _fields_ = (("protocol", ctypes.c_int32), ("durable", ctypes.c_int32))


def save_options(in_place: bool, durable: bool) -> SaveOptions | None:
    """The options for C, where None stands for the defaults."""
    if not (in_place or durable):
        return None
    return SaveOptions(protocol=bool(in_place), durable=bool(durable))


def is_paddle_tensor(value: object) -> bool:
    """Whether ``value`` is a Paddle tensor. Never imports Paddle."""
    return isinstance(value, getattr(sys.modules.get("paddle"), "Tensor", ()))


def supported_dtype(dtype: np.dtype[Any], name: str) -> np.dtype[Any]:
    """``dtype`` in native byte order, if the format can hold it."""
    if dtype in DTYPE_NUMBER:
        return dtype
    _check_supported(dtype.name, name)
    return np.dtype(dtype.name)


def elements(x: Any, *, copy: bool) -> NDArray[Any]:
    """``x`` in row-major order and native byte order; its own memory if that will do."""
    if not isinstance(x, np.ndarray):
        if is_torch_tensor(x) or is_paddle_tensor(x):
            # Checked first, since NumPy has no bfloat16 and Paddle would pass it off as uint16.
            _check_supported(str(x.dtype).rpartition(".")[2].lower(), "x")
        x = _on_host(x, "x")
    array = np.asarray(x)
    return array.astype(supported_dtype(array.dtype, "x"), order="C", copy=copy)


def name_parts(
    batch_idx: Any, step_idx: Any, file_path: StrPath, rank_id: Any, step_name: str = "step_idx"
) -> tuple[int, int, bytes, int]:
    """The arguments that make up a file's name."""
    return (
        _index(batch_idx, "batch_idx", 32),
        _index(step_idx, step_name, 64),
        c_string(file_path, "file_path"),
        _index(rank_id, "rank_id", 64),
    )


def _check_supported(type_name: str, name: str) -> None:
    if type_name not in _SUPPORTED_TYPES:
        raise TypeError(
            f"{name} is {type_name}, but the save_with_output format holds only float32, int64 or "
            "int32; use one of those"
        )


def _on_host(value: Any, name: str) -> NDArray[Any]:
    """An array of ``value``. Both frameworks wait for a device tensor to arrive."""
    if is_torch_tensor(value):
        value = value.detach().cpu().resolve_neg().numpy()
    elif is_paddle_tensor(value):
        value = value.numpy()
    return as_numpy(value, name)


def _index(value: Any, name: str, bits: int) -> int:
    """An integer, or element 0 of a tensor, which is how the original takes its indices."""
    if not isinstance(value, int):
        array = _on_host(value, name)
        if array.size == 0:
            raise ValueError(f"{name} is empty; pass an integer, or a tensor that starts with one")
        value = array.flat[0]
    return c_integer(value, name, bits=bits, signed=True)
