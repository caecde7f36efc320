"""Faults that a test process sets up for itself alone: refused system calls and private mounts."""

import contextlib
import ctypes
import fcntl
import os
import platform
import re
import signal
import struct
import sys
import textwrap
from pathlib import Path

import pytest
from isolation import run_python

_SKIP = "skip: "
_libc = ctypes.CDLL(None, use_errno=True)

_CALLS = (
    "openat",
    "linkat",
    "write",
    "writev",
    "pwrite64",
    "fsync",
    "inotify_init1",
    "clone",
    "clone3",
    "unlink",
)
_NUMBERS = {
    "x86_64": (257, 265, 1, 20, 18, 74, 294, 56, 435, 87),
    "aarch64": (56, 37, 64, 66, 68, 82, 26, 220, 435, 35),
}


def run_with_faults(folder, *sources):
    """Run the sources as one script in `folder`, or skip if its faults cannot be set up here."""
    script = "import errno, os, pytest, save_faults\n" + "\n".join(map(textwrap.dedent, sources))
    env = {"OPENBLAS_NUM_THREADS": 1, "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    output = run_python(script, cwd=folder, env=env)
    if skip := re.search(f"^{_SKIP}(.*)", output, re.MULTILINE):
        pytest.skip(skip[1])
    return output


def _require(result, what):
    if result != 0:
        print(f"{_SKIP}this user may not {what}: {os.strerror(ctypes.get_errno())}")
        sys.exit(0)


def refuse(call, error, *, argument=0, bits=None):
    """Make `call` fail with `error` from now on; with `bits`, only if its `argument` has one."""
    if platform.machine() not in _NUMBERS:
        print(f"{_SKIP}system call numbers for {platform.machine()} are not listed")
        sys.exit(0)
    load, jump_if_equal, jump_if_any_bit, finish = 0x20, 0x15, 0x45, 0x06
    fail_with_errno, allow, first_argument = 0x50000, 0x7FFF0000, 16
    number = _NUMBERS[platform.machine()][_CALLS.index(call)]
    condition = []
    if bits is not None:
        condition = [(load, 0, 0, first_argument + 8 * argument), (jump_if_any_bit, 0, 1, bits)]
    program = [
        (load, 0, 0, 0),
        (jump_if_equal, 0, len(condition) + 1, number),
        *condition,
        (finish, 0, 0, fail_with_errno | error),
        (finish, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    description = struct.pack("HP", len(program), ctypes.addressof(code))
    set_no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    _require(_libc.prctl(set_no_new_privileges, 1, 0, 0, 0), "give up privileges")
    _require(_libc.prctl(set_seccomp, filter_mode, description, 0, 0), "filter system calls")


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
