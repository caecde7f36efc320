"""The arguments of ``bedplate.tokens``, checked and converted for C."""

import ctypes
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bedplate._arrays import address, output_view, without_torch
from bedplate._calls import DTYPE_NUMBERS, c_choice, c_count, c_integer, c_string
from bedplate._numbered_paths import describe_disorder
from bedplate.tokens import _c as c

_OUTPUT_NUMBERS = {np.dtype(name): DTYPE_NUMBERS[name] for name in ("int32", "int64")}
_MAX_TOKENS = 2**31 - 1


class Outputs:
    """Makes or checks the ids and targets of a batch."""

    def __init__(self, dtype: DTypeLike, target_dtype: DTypeLike | None) -> None:
        self.id_type = _output_dtype(dtype, "dtype")
        self.target_type = _output_dtype(
            dtype if target_dtype is None else target_dtype, "target_dtype"
        )
        self._numbers = (_OUTPUT_NUMBERS[self.id_type], _OUTPUT_NUMBERS[self.target_type])

    def buffers(self, ids: Any, targets: Any, size: int) -> c.Buffers:
        """For contiguous arrays of the two types, with room for ``size`` elements each."""
        return c.Buffers(c.BUFFERS_SIZE, address(ids), address(targets), size, *self._numbers)

    def prepare(
        self, shape: tuple[int, int], out: Sequence[Any] | None
    ) -> tuple[Any, Any, c.Buffers]:
        size = shape[0] * shape[1]
        if out is None:
            ids, targets = np.empty(shape, self.id_type), np.empty(shape, self.target_type)
            return ids, targets, self.buffers(ids, targets, size)
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise TypeError("out must be a pair of arrays or tensors: (ids, targets)")
        ids_address, id_number = output(out[0], "ids", shape)
        targets_address, target_number = output(out[1], "targets", shape)
        buffers = c.Buffers(
            c.BUFFERS_SIZE, ids_address, targets_address, size, id_number, target_number
        )
        return out[0], out[1], buffers


def output(value: Any, name: str, shape: tuple[int, int]) -> tuple[int, int]:
    """The address and type number of a caller's array."""
    view = output_view(value, name)
    if view.dtype not in _OUTPUT_NUMBERS:
        raise TypeError(f"{name} must be int32 or int64, not {view.dtype}")
    if view.shape != shape:
        raise ValueError(f"{name} has shape {view.shape}, but the batch has shape {shape}")
    return address(view), _OUTPUT_NUMBERS[view.dtype]


def batch_shape(batch: int, length: int) -> tuple[int, int]:
    """Checked here as well as in C, because the arrays are made first."""
    batch, length = c_integer(batch, "batch"), c_integer(length, "length")
    if not 0 < batch * length <= _MAX_TOKENS:
        raise ValueError(f"a batch holds from 1 to 2^31 - 1 tokens, not {batch} x {length}")
    return batch, length


def _output_dtype(dtype: DTypeLike, name: str) -> np.dtype[Any]:
    found: np.dtype[Any] = np.dtype(without_torch(dtype))
    if found not in _OUTPUT_NUMBERS:
        raise TypeError(f"{name} must be int32 or int64, not {found}")
    return found


def token_dtype_number(dtype: Any) -> int:
    if dtype is None:
        return 0
    found: np.dtype[Any] = np.dtype(without_torch(dtype))
    if found.kind not in "iu" or not found.isnative:
        raise TypeError(f"token_dtype must be a little-endian integer type, not {found}")
    return DTYPE_NUMBERS[found.name]


def document_marker(documents: str | None, eos: int | None, bos: int | None) -> tuple[int, int]:
    if sum(marker is not None for marker in (documents, eos, bos)) > 1:
        raise ValueError("give only one of documents, eos_token and bos_token")
    if documents is not None:
        return c_choice(documents, "documents", {"index": c.DOCUMENTS_INDEX}), 0
    if eos is not None:
        return c.DOCUMENTS_END_TOKEN, c_integer(eos, "eos_token")
    if bos is not None:
        return c.DOCUMENTS_START_TOKEN, c_integer(bos, "bos_token")
    return c.DOCUMENTS_NONE, 0


def split(fractions: Any) -> tuple[float, float]:
    try:
        start, end = (0, 1) if fractions is None else fractions
        start, end = start + 0.0, end + 0.0
    except (TypeError, ValueError):
        raise TypeError(
            "split must be two fractions, such as (0, 0.99) for training and (0.99, 1) for "
            f"validation, not {fractions!r}"
        ) from None
    if start == end:  # C takes two zeros for no split.
        raise ValueError(f"the split is from {start} to {end}, which holds nothing")
    return float(start), float(end)


class Source(NamedTuple):
    """One source of a stream, in plain values."""

    paths: list[bytes]
    weight: float
    token_dtype: Any
    format: str
    packing: str | None
    row_tokens: int | None
    mask_paths: list[bytes] | None


def sources(
    paths: Any,
    weights: Any,
    token_dtype: Any,
    format: Any,
    packing: Any = None,
    row_tokens: Any = None,
    mask_paths: Any = None,
    *,
    warns: bool = True,
) -> list[Source]:
    if isinstance(paths, Mapping) or isinstance(weights, Mapping):
        raise TypeError("to mix sources, pass a list of paths and a list of weights, not a dict")
    groups = [paths] if weights is None else _as_list(paths)
    mask_groups = [mask_paths] if weights is None else mask_paths
    weights = [1.0] if weights is None else [float(weight) for weight in weights]

    def for_each_source(value: Any, name: str) -> list[Any]:
        values = list(value) if isinstance(value, list | tuple) else [value] * len(groups)
        if len(values) != len(groups):
            raise ValueError(f"{name} has {len(values)} entries for {len(groups)} sources")
        return values

    listed = [[c_string(path, "a path") for path in _as_list(group)] for group in groups]
    for group, found in zip(groups, listed, strict=True):
        # Any sorted order will do, since every machine then has the same one.
        is_deliberate = isinstance(group, tuple) or found == sorted(found)
        if warns and not is_deliberate and (disorder := describe_disorder(found)):
            warnings.warn(
                f"{disorder}. If the list comes from glob, another machine may have another order, "
                "and ranks would then repeat and miss samples; pass a pattern or a sorted list, or "
                "a tuple to keep this order",
                stacklevel=3,
            )

    return list(
        map(
            Source,
            listed,
            for_each_source(weights, "weights"),
            for_each_source(token_dtype, "token_dtype"),
            for_each_source(format, "format"),
            for_each_source(packing, "packing"),
            for_each_source(row_tokens, "row_tokens"),
            map(_mask_paths, for_each_source(mask_groups, "mask_paths")),
        )
    )


def _mask_paths(group: Any) -> list[bytes] | None:
    if group is None:
        return None
    # A search that found no masks must not turn them off.
    if not (paths := [c_string(path, "a mask's path") for path in _as_list(group)]):
        raise ValueError("mask_paths is empty; pass None for a source that has no masks to name")
    return paths


def _packing_number(source: Source) -> int:
    if source.packing is None:
        return 0 if source.row_tokens is None else c.PACKINGS["rows"]
    return c_choice(source.packing, "packing", c.PACKINGS)


def c_sources(sources: Sequence[Source]) -> "ctypes.Array[c.Source]":
    return (c.Source * len(sources))(
        *(
            c.Source(
                paths=(ctypes.c_char_p * len(source.paths))(*source.paths),
                path_count=len(source.paths),
                weight=source.weight,
                token_dtype=token_dtype_number(source.token_dtype),
                format=c_choice(source.format, "format", c.FORMATS),
                packing=_packing_number(source),
                row_tokens=c_count(source.row_tokens, "row_tokens", bits=32),
                mask_paths=(ctypes.c_char_p * len(masks))(*masks),
                mask_path_count=len(masks),
            )
            for source, masks in ((each, each.mask_paths or []) for each in sources)
        )
    )


def _as_list(paths: Any) -> list[Any]:
    if isinstance(paths, set | frozenset):
        raise TypeError("a set has another order in each process; pass sorted(paths)")
    return [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)
