"""Filters on the system calls of this thread, and of those that it starts. None can be removed."""

import ctypes
import platform
import struct

_MACHINES = ("x86_64", "aarch64")
_NUMBERS = {
    "clone": (56, 220),
    "clone3": (435, 435),
    "fcntl": (72, 25),
    "fstatfs": (138, 44),
    "fsync": (74, 82),
    "inotify_init1": (294, 26),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "linkat": (265, 37),
    "mprotect": (10, 226),
    "openat": (257, 56),
    "preadv": (295, 69),
    "preadv2": (327, 286),
    "pwrite64": (18, 68),
    "unlink": (87, 35),  # Arm has only unlinkat.
}

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _FAIL_WITH, _KILL = 0x7FFF0000, 0x00050000, 0x80000000
_NUMBER_OFFSET, _ARGUMENTS_OFFSET = 0, 16
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2

_libc = ctypes.CDLL(None, use_errno=True)


def has_filters():
    return platform.machine() in _MACHINES


def refuse(call, error, *, argument=0, bits=None, equal_to=None):
    """Make `call` fail with `error`: always, or if its `argument` has one of `bits` or a value."""
    load, condition = (_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * argument), []
    if bits is not None:
        condition = [load, (_JUMP_IF_ANY_BIT, 0, 1, bits)]
    elif equal_to is not None:
        condition = [load, (_JUMP_IF_EQUAL, 0, 1, equal_to)]
    _install(call, condition, _FAIL_WITH | error)


def kill_for(call):
    _install(call, [], _KILL)


def _install(call, condition, action):
    number = _NUMBERS[call][_MACHINES.index(platform.machine())]
    program = [
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_JUMP_IF_EQUAL, 0, len(condition) + 1, number),
        *condition,
        (_RETURN, 0, 0, action),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    description, word = struct.pack("HP", len(program), ctypes.addressof(code)), ctypes.c_ulong
    failed = _libc.prctl(_PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
    if failed or _libc.prctl(_PR_SET_SECCOMP, word(_SECCOMP_MODE_FILTER), description):
        raise OSError(ctypes.get_errno(), "cannot filter system calls")
