"""The descriptors that this process has open, while its other threads open and close theirs."""

import contextlib
import os


def descriptors(target):
    """The numbers of those whose link contains `target`: a path, or a kind such as inotify."""
    found = []
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # It was closed since the listing.
            if str(target) in os.readlink(f"/proc/self/fd/{number}"):
                found.append(int(number))
    return found
