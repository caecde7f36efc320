"""The paths that name a table, on their way to C and back."""

import ctypes
import os
import warnings
from collections.abc import Iterable

from bedplate import _calls
from bedplate._numbered_paths import describe_disorder, describe_gap
from bedplate.npy import _c


def as_list(path: _calls.StrPath | Iterable[_calls.StrPath]) -> list[bytes]:
    """One path or several, as C takes them."""
    if isinstance(path, set | frozenset):
        raise TypeError("a set of paths has no order; pass a list, or a pattern")
    is_one = isinstance(path, str | bytes | os.PathLike) or not isinstance(path, Iterable)
    paths = [_calls.c_string(each, "path") for each in ([path] if is_one else path)]  # type: ignore[arg-type,union-attr]
    if not paths:
        raise ValueError("a table needs at least one file, but the list of paths is empty")
    # `glob` lists shards in any order, and `sorted` puts 10 before 2. Both move rows.
    if not isinstance(path, tuple) and (disorder := describe_disorder(paths)):
        warnings.warn(
            f"{disorder}, so its rows come first; pass a pattern to sort the files by number, or a "
            "tuple to keep this order",
            stacklevel=3,
        )
    return paths


def warn_of_gap(given: list[bytes], found: tuple[str, ...]) -> None:
    """A pattern matches what is there, and a shard that is not moves every later row."""
    is_one_file = len(given) == 1 and os.path.lexists(given[0])
    if not is_one_file and (gap := describe_gap([*map(os.fsencode, found)])):
        warnings.warn(
            f"a shard seems to be missing, which would give later rows the wrong ids: {gap}; if "
            "these are all, state the table's shape, or pass the paths as a tuple",
            stacklevel=3,
        )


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
