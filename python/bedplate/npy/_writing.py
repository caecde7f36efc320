"""Assignment by NumPy's rules, turned into whole rows for the library to write."""

import ctypes
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bedplate._arrays import address, as_numpy, is_torch_tensor, without_torch
from bedplate._errors import check
from bedplate.npy import _c, _subscripts
from bedplate.npy._types import UNKNOWN_TO_NUMPY

_BLOCK_BYTES = 32 << 20
_BYTES_PER_ID = 40
"""What an id costs here and in the library, which is more than a narrow row does."""
_NUMBERS = "biufc"

# `array` is an NpyArray, whose module imports this one.


def assign(array: Any, key: Any, value: Any) -> None:
    """``array[key] = value``. A bad key or value raises before anything is written."""
    key = _subscripts.with_rows_first(key if isinstance(key, tuple) else (key,), array.ndim)
    first, *rest = key or (slice(None),)
    if first is None or first is Ellipsis or isinstance(first, str):
        raise IndexError(
            "an assignment must name the rows first, as in array[ids] = rows or array[:, 0] = "
            "column; to change a field, read the rows, change it in them, and assign them back"
        )
    wanted = range(len(array))[first] if isinstance(first, slice) else array._as_ids(first)
    value = _converted(array, value)
    if _takes_whole_rows(array, rest):
        _assign_rows(array, wanted, value)
    elif isinstance(wanted, range):
        _assign_parts_of_slice(array, wanted, rest, value)
    else:
        ids, positions = np.unique(_from_start(array, wanted), return_inverse=True)
        _scatter_parts(array, ids, (positions.reshape(wanted.shape), *rest), value)


def append(array: Any, value: Any) -> int:
    """Adds the rows, or the one row, ``value``. Returns the id of the first."""
    rows, row_shape = _converted(array, value), array.shape[1:]
    if rows.shape == row_shape:
        rows = rows[np.newaxis]
    elif rows.shape == (0,):
        rows = rows.reshape(0, *row_shape)
    if rows.shape[1:] != row_shape or not rows.shape:
        raise ValueError(
            f"cannot append an array of shape {rows.shape} to rows of shape {row_shape}"
        )
    rows, first = _contiguous(array, rows), ctypes.c_int64()
    check(_c.append(array._handle, len(rows), address(rows), rows.nbytes, ctypes.byref(first)))
    return first.value


def _takes_whole_rows(array: Any, indices: list[Any]) -> bool:
    colons = sum(isinstance(index, slice) and index == slice(None) for index in indices)
    ellipses = sum(index is Ellipsis for index in indices)
    return colons + ellipses == len(indices) and ellipses <= 1 and colons < array.ndim


def _assign_rows(array: Any, wanted: range | NDArray[np.int64], value: NDArray[Any]) -> None:
    row_shape, step = array.shape[1:], _rows_per_block(array)
    ids_shape = (len(wanted),) if isinstance(wanted, range) else wanted.shape
    value = _broadcast(value, ids_shape + row_shape)
    if not isinstance(wanted, range):
        wanted = wanted.reshape(-1)
        value = value.reshape(len(wanted), *row_shape)
        if value.dtype == array.dtype and value.flags.c_contiguous:
            _scatter(array, wanted, value)
            return
        wanted = _from_start(array, wanted)  # The library checks one block's ids at a time.
    for first in range(0, len(wanted), step):
        _scatter(array, wanted[first : first + step], value[first : first + step])


def _assign_parts_of_slice(
    array: Any, wanted: range, indices: list[Any], value: NDArray[Any]
) -> None:
    key = (slice(None), *indices)
    shape, axis = _subscripts.shape_of_parts(len(wanted), array._slice(range(0)), key)
    by_row, step = np.moveaxis(_broadcast(value, shape), axis, 0), _rows_per_block(array)
    for first in range(0, len(wanted), step):
        parts = np.moveaxis(by_row[first : first + step], 0, axis)
        _scatter_parts(array, wanted[first : first + step], key, parts)


def _scatter(array: Any, ids: range | NDArray[np.int64], rows: NDArray[Any]) -> None:
    ids, rows = _listed(ids), _contiguous(array, rows)
    check(_c.scatter(array._handle, address(ids), ids.size, address(rows), rows.nbytes))


def _scatter_parts(
    array: Any, ids: range | NDArray[np.int64], key: tuple[Any, ...], value: NDArray[Any]
) -> None:
    """``rows[key] = value`` for the rows ``ids``, whose other parts others may be writing."""
    ids, shape = _listed(ids), (len(ids), *array.shape[1:])
    is_written = np.zeros(shape, bool)
    is_written[key] = True
    mask = is_written.repeat(array.dtype.itemsize)
    rows: NDArray[Any] = np.ndarray(shape, array.dtype, np.zeros(mask.size, np.uint8))
    rows[key] = value
    given = address(ids), ids.size, address(rows), rows.nbytes, address(mask)
    check(_c.scatter_masked(array._handle, *given))


def _listed(ids: range | NDArray[np.int64]) -> NDArray[np.int64]:
    if isinstance(ids, range):
        return ids[0] + np.arange(len(ids), dtype=np.int64) * (ids.step if len(ids) > 1 else 1)
    return ids


def _from_start(array: Any, ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """``ids``, checked, with none counting from the end."""
    rows = len(array)
    _subscripts.check_ids(array.path, ids, rows)
    return np.where(ids < 0, ids + rows, ids)


def _rows_per_block(array: Any) -> int:
    row_bytes: int = math.prod(array.shape[1:]) * array.dtype.itemsize
    return max(1, _BLOCK_BYTES // (row_bytes + _BYTES_PER_ID))


def _broadcast(value: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if value.shape == shape:
        return value
    given = value.shape
    while value.ndim > len(shape) and len(value) == 1:
        value = value[0, ...]
    try:
        return np.broadcast_to(value, shape)
    except ValueError:
        raise ValueError(
            f"a value of shape {given} cannot be broadcast to the shape {shape} of the key"
        ) from None


def _contiguous(array: Any, rows: NDArray[Any]) -> NDArray[Any]:
    if rows.dtype == array.dtype and rows.flags.c_contiguous:
        return rows
    # astype would widen S0 and U0 to one character.
    copy: NDArray[Any] = np.ndarray(rows.shape, array.dtype)
    copy[...] = rows
    return copy


def _converted(array: Any, value: Any) -> NDArray[Any]:
    """``value`` in the array's type, or else as numbers, whose cast cannot fail part way."""
    if is_torch_tensor(value):
        value = _from_tensor(array, value.detach().cpu())
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = as_numpy(value, "the value")
    if array.dtype.type is np.void and array.dtype.names is None:
        _check_opaque(array, np.asarray(value).dtype)
    if isinstance(value, np.ndarray) and {value.dtype.kind, array.dtype.kind} <= set(_NUMBERS):
        return np.asarray(value)
    return np.asarray(value, array.dtype)


def _check_opaque(array: Any, given: "np.dtype[Any]") -> None:
    """NumPy would cut each number's bytes to the size, and call that a cast."""
    if array._type_name in UNKNOWN_TO_NUMPY:
        if given != array.dtype:
            raise TypeError(
                f"{array.path} holds {array._type_name}, which NumPy cannot convert to; "
                "install ml_dtypes, or pass a PyTorch tensor"
            )
    elif given.type not in (np.void, np.bytes_):
        raise TypeError(
            f"{array.path} holds opaque bytes ({array.dtype}), which {given} cannot be converted "
            'to; open it with the type that they stand for, such as dtype="bfloat16"'
        )


def _from_tensor(array: Any, tensor: Any) -> NDArray[Any]:
    torch = sys.modules["torch"]
    if array._type_name in UNKNOWN_TO_NUMPY:
        bits = torch.int16 if array.dtype.itemsize == 2 else torch.int8
        tensor = tensor.to(getattr(torch, array._type_name)).view(bits)
        rows: NDArray[Any] = as_numpy(tensor, "the value").view(array.dtype)
        return rows
    if without_torch(tensor.dtype) in UNKNOWN_TO_NUMPY:
        tensor = tensor.float()
    return as_numpy(tensor, "the value")
