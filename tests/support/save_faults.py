"""Faults that a test process sets up for itself alone: refused system calls and private mounts."""

import contextlib
import ctypes
import fcntl
import os
import platform
import re
import signal
import sys
import textwrap
from pathlib import Path

import pytest
import seccomp_filters
from isolation import run_python

_SKIP = "skip: "
_libc = ctypes.CDLL(None, use_errno=True)


def run_with_faults(folder, *sources):
    """Run the sources as one script in `folder`, or skip if its faults cannot be set up here."""
    script = "import errno, os, pytest, save_faults\n" + "\n".join(map(textwrap.dedent, sources))
    env = {"OPENBLAS_NUM_THREADS": 1, "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    output = run_python(script, cwd=folder, env=env)
    if skip := re.search(f"^{_SKIP}(.*)", output, re.MULTILINE):
        pytest.skip(skip[1])
    return output


def _skip(reason):
    print(f"{_SKIP}{reason}")
    sys.exit(0)


def _require(result, what):
    if result != 0:
        _skip(f"this user may not {what}: {os.strerror(ctypes.get_errno())}")


def refuse(call, error, **condition):
    """`seccomp_filters.refuse`, or a skip where calls cannot be filtered."""
    if not seccomp_filters.has_filters():
        _skip(f"system call numbers for {platform.machine()} are not listed")
    try:
        seccomp_filters.refuse(call, error, **condition)
    except OSError as refusal:
        _skip(refusal)


def refuse_unnamed_files(error):
    """As on a file system without O_TMPFILE."""
    refuse("openat", error, argument=2, bits=os.O_TMPFILE & ~os.O_DIRECTORY)


def refuse_linking_by_descriptor():
    """As for an ordinary user before Linux 6.10."""
    at_empty_path, enoent = 0x1000, 2
    refuse("linkat", enoent, argument=4, bits=at_empty_path)


def mount_tmpfs(folder, options="", *, read_only=False):
    """Cover `folder` in a private mount namespace. Call it before any thread starts."""
    new_user, new_mounts, recursive_private = 0x10000000, 0x20000, 0x44000
    user, group = os.geteuid(), os.getegid()
    _require(_libc.unshare(new_user | new_mounts), "make a mount namespace")
    # Where this is forbidden, so is the mount below.
    with contextlib.suppress(PermissionError):
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _require(_libc.mount(None, b"/", None, recursive_private, None), "make its mounts private")
    mounted = _libc.mount(b"tmpfs", os.fsencode(folder), b"tmpfs", int(read_only), options.encode())
    _require(mounted, "mount a tmpfs")


@contextlib.contextmanager
def leased(path, kind=fcntl.F_RDLCK):
    """Hold a lease on a new, empty `path`, so that opening it for writing waits for the block."""
    Path(path).touch()
    previous = signal.signal(signal.SIGIO, signal.SIG_IGN)
    try:
        with open(path, "rb") as file:
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, kind)
            except OSError as error:
                pytest.skip(f"this file system grants no leases: {error}")
            yield
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    finally:
        signal.signal(signal.SIGIO, previous)
