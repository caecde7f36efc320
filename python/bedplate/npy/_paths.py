"""The paths that name a table, on their way to C and back."""

import ctypes
import itertools
import os
import re
import warnings
from collections.abc import Iterable

from bedplate import _calls
from bedplate.npy import _c

_NUMBER = re.compile(rb"\d+")


def as_list(path: _calls.StrPath | Iterable[_calls.StrPath]) -> list[bytes]:
    """One path or several, as C takes them."""
    if isinstance(path, set | frozenset):
        raise TypeError("a set of paths has no order; pass a list, or a pattern")
    is_one = isinstance(path, str | bytes | os.PathLike) or not isinstance(path, Iterable)
    paths = [_calls.c_string(each, "path") for each in ([path] if is_one else path)]  # type: ignore[arg-type,union-attr]
    if not paths:
        raise ValueError("a table needs at least one file, but the list of paths is empty")
    if not is_one and not isinstance(path, tuple):
        _warn_if_out_of_order(paths)
    return paths


def _warn_if_out_of_order(paths: list[bytes]) -> None:
    """``glob`` lists shards in any order, and ``sorted`` puts 10 before 2. Both move rows."""
    if len({_NUMBER.sub(b"0", path) for path in paths}) > 1:
        return
    for first, second in itertools.pairwise(paths):
        if [*map(int, _NUMBER.findall(first))] > [*map(int, _NUMBER.findall(second))]:
            warnings.warn(
                f"{os.fsdecode(first)} is listed before {os.fsdecode(second)}, so its rows come "
                "first; pass a pattern to sort the files by number, or a tuple to keep this order",
                stacklevel=4,
            )
            return


def absolute(path: bytes) -> str:
    """``path`` as it can be found from any working directory."""
    return os.fsdecode(path if os.path.isabs(path) else os.path.join(os.getcwdb(), path))


def files(info: _c.Info) -> tuple[str, ...]:
    """The files of an open table."""
    found, address = [], info.paths
    for _ in range(info.path_count):
        path = ctypes.string_at(address)
        found.append(os.fsdecode(path))
        address += len(path) + 1
    return tuple(found)
