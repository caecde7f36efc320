"""Keys, whose first index names the rows to read. NumPy applies the others."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def check_ids(path: str, ids: NDArray[np.int64], rows: int) -> None:
    """Raise the library's error for an id out of range, before a job of several calls begins."""
    for extreme in (int(ids.min()), int(ids.max())) if ids.size else ():
        if not -rows <= extreme < rows:
            raise IndexError(f"{path}: id {extreme} is out of range for {rows} rows")


def with_rows_first(key: tuple[Any, ...], ndim: int) -> tuple[Any, ...]:
    """``key``, with a ``...`` that plainly covers the rows spelled as a slice of them."""
    if not key or key[0] is not Ellipsis:
        return key
    indices = [index for index in key[1:] if index is not None]
    takes_one_axis_each = all(isinstance(index, numbers.Integral | slice) for index in indices)
    return (slice(None), *key) if takes_one_axis_each and len(indices) < ndim else key


def shape_of_parts(
    count: int, no_rows: NDArray[Any], key: tuple[Any, ...]
) -> tuple[tuple[int, ...], int]:
    """The shape of ``rows[key]`` for ``count`` rows like ``no_rows``, and the rows' axis in it."""
    # Index arrays can move the rows' axis. It is the one whose length follows their number.
    one_row = np.broadcast_to(False, (1, *no_rows.shape[1:]))
    shape = np.array(no_rows[key].shape)
    axis = int(np.flatnonzero(shape != one_row[key].shape)[0])
    shape[axis] = count
    return tuple(shape.tolist()), axis


def parts_of_rows(
    blocks: Iterable[NDArray[Any]], count: int, no_rows: NDArray[Any], indices: tuple[Any, ...]
) -> NDArray[Any]:
    """``rows[:, *indices]`` for ``count`` rows like ``no_rows``, from blocks of that result."""
    key = (slice(None), *indices)
    shape, axis = shape_of_parts(count, no_rows, key)
    result: NDArray[Any] = np.ndarray(shape, no_rows.dtype)
    by_row, first = np.moveaxis(result, axis, 0), 0
    for block in blocks:
        by_row[first : first + block.shape[axis]] = np.moveaxis(block, axis, 0)
        first += block.shape[axis]
    return result
