"""Noticing from their numbers that shards are out of order, or that one is missing."""

import collections
import itertools
import os
import re
from typing import NamedTuple

_NUMBER = re.compile(rb"\d+")
_TOTAL = re.compile(rb"(\d+)[-_]?of[-_]?(\d+)")
_DATE = re.compile(rb"(?<!\d)(19|20)\d\d(\d{4,})?(?!\d)")
# A long number begins with zeros, and a hash hardly ever does.
_HASH = re.compile(rb"(?<![^\W_])(?!0000)[\da-f]{8,}(?:(?:-[\da-f]{4}){3}-[\da-f]{12})?(?![^\W_])")


class _Shard(NamedTuple):
    path: str
    numbers: tuple[int, ...]


def describe_disorder(paths: list[bytes]) -> str | None:
    """The first pair of a series that is out of order."""
    for series in _series(paths):
        for first, second in itertools.pairwise(series):
            if first.numbers > second.numbers:
                return f"{first.path} is listed before {second.path}"
    return None


def describe_gap(paths: list[bytes]) -> str | None:
    """A sign that a shard is missing. The paths are absolute."""
    # A count or a date in the name of their common folder is not theirs.
    start = len(os.path.commonpath([os.path.dirname(path) for path in paths]))
    counts = {found.groups() for path in paths if (found := _TOTAL.search(path, start))}
    if len(counts) == len(paths) and len(paths) < (total := int(min(counts)[1])):
        return f"{os.fsdecode(paths[0])} is one of {total}, but {len(paths)} were found"
    # Months, days and hours wrap round, and have gaps of their own.
    if _DATE.search(paths[0], start):
        return None
    series = max(_series(paths), key=len)
    # Otherwise the names differ in some other way, and the other series may fill its gaps.
    if 2 * len(series) <= len(paths):
        return None
    gaps = (_gap_in(series, column) for column in range(len(series[0].numbers)))
    return next(filter(None, gaps), None)


def _series(paths: list[bytes]) -> list[list[_Shard]]:
    """The groups of paths that differ only in their numbers and hashes."""
    groups = collections.defaultdict(list)
    # A hash may happen to have no letter, but a time stamp never has one.
    has_hashes = len({it for path in paths for it in _HASH.findall(path) if not it.isdigit()}) > 1
    for path in paths:
        plain = _HASH.sub(b"#", path) if has_hashes else path
        numbers = tuple(map(int, _NUMBER.findall(plain)))
        groups[_NUMBER.sub(b"0", plain)].append(_Shard(os.fsdecode(path), numbers))
    return list(groups.values())


def _gap_in(series: list[_Shard], column: int) -> str | None:
    """Only numbers that go up from 0 or 1 in equal steps say anything."""
    present = sorted({shard.numbers[column] for shard in series})
    steps = [after - before for before, after in itertools.pairwise(present)]
    if not steps or present[0] > 1:
        return None
    step = 1 if present[-1] <= 2 * len(present) else min(steps)
    if step > 1 and 2 * steps.count(step) < len(steps):
        return None
    # Numbers that repeat start again after each change of the earlier ones, as in rank1_chunk0.
    run_key = slice(column if len(present) < len(series) else 0)
    # The first run may start late, as the days of a first month do.
    first = min(shard.numbers for shard in series)
    expected = {first[run_key]: first[column]} if len(present) < len(series) else {}
    for shard in sorted(series, key=lambda shard: shard.numbers[column]):
        run, number = shard.numbers[run_key], shard.numbers[column]
        wanted = expected.get(run, present[0])
        if number > wanted and (number - wanted) % step == 0:
            return f"no file is numbered {wanted} before {shard.path}"
        expected[run] = number + step
    return None
