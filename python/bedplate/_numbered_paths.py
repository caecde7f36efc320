"""Noticing from their numbers that shards are out of order, or that one is missing."""

import itertools
import os
import re

_NUMBER = re.compile(rb"\d+")
_TOTAL = re.compile(rb"\d[-_]of[-_](\d+)")


def describe_disorder(paths: list[bytes]) -> str | None:
    """The first pair out of order, if all the paths differ only in their numbers."""
    if not _are_alike(paths):
        return None
    for first, second in itertools.pairwise(paths):
        if _numbers(first) > _numbers(second):
            return f"{os.fsdecode(first)} is listed before {os.fsdecode(second)}"
    return None


def describe_gap(paths: list[bytes]) -> str | None:
    """A sign that a shard is missing, if all the paths differ only in their numbers."""
    if not _are_alike(paths):
        return None
    totals = _TOTAL.findall(os.path.basename(paths[0]))
    if totals and len(paths) < int(totals[-1]):
        return f"{os.fsdecode(paths[0])} is one of {int(totals[-1])}, but {len(paths)} were found"
    for column in zip(*map(_numbers, paths), strict=True):
        present = sorted(set(column))
        # Dates and row offsets skip numbers too, but do not count from the start in ones.
        if present[0] > 1 or present[-1] > 2 * len(present):
            continue
        for before, after in itertools.pairwise(present):
            if after > before + 1:
                first, second = (os.fsdecode(paths[column.index(n)]) for n in (before, after))
                return f"no file is numbered {before + 1}, between {first} and {second}"
    return None


def _are_alike(paths: list[bytes]) -> bool:
    return len({_NUMBER.sub(b"0", path) for path in paths}) == 1


def _numbers(path: bytes) -> list[int]:
    return [*map(int, _NUMBER.findall(path))]
