"""Noticing that a list of shards is not in the order of their numbers."""

import itertools
import os
import re

_NUMBER = re.compile(rb"\d+")


def describe_disorder(paths: list[bytes]) -> str | None:
    """The first pair out of order, if all the paths differ only in their numbers."""
    if len({_NUMBER.sub(b"0", path) for path in paths}) > 1:
        return None
    for first, second in itertools.pairwise(paths):
        if [*map(int, _NUMBER.findall(first))] > [*map(int, _NUMBER.findall(second))]:
            return f"{os.fsdecode(first)} is listed before {os.fsdecode(second)}"
    return None
