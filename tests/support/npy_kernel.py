"""Asking whether the kernel allows io_uring, and making it refuse things as a container does."""

import ctypes
import errno
import fcntl
import mmap
import os

from seccomp_filters import kill_for, refuse

_IO_URING_SETUP = 425


def new_ring():
    """Its descriptor, or -1."""
    return ctypes.CDLL(None).syscall(_IO_URING_SETUP, 1, ctypes.create_string_buffer(120))


def has_rings():
    descriptor = new_ring()
    if descriptor >= 0:
        os.close(descriptor)
    return descriptor >= 0


def deny_rings():
    """What Docker's default seccomp profile does."""
    for call in ("io_uring_setup", "io_uring_enter", "io_uring_register"):
        refuse(call, errno.EPERM)


def kill_for_rings():
    kill_for("io_uring_setup")


def deny_reads_that_do_not_wait():
    refuse("preadv2", errno.EOPNOTSUPP)


def hide_file_system_types():
    """Every file then seems to be on an unknown kind, where a lease takes a descriptor."""
    refuse("fstatfs", errno.ENOSYS)


def fail_vectored_reads():
    refuse("preadv", errno.EIO)


def deny_direct_opens():
    """What a file system without O_DIRECT does."""
    refuse("openat", errno.EINVAL, argument=2, bits=os.O_DIRECT)


def deny_making_memory_executable():
    """What systemd's MemoryDenyWriteExecute does to `mprotect`."""
    refuse("mprotect", errno.EPERM, argument=2, bits=mmap.PROT_EXEC)


def deny_leases():
    """What a file system without leases does."""
    refuse("fcntl", errno.EINVAL, argument=1, equal_to=fcntl.F_SETLEASE)


def deny_threads():
    """Processes can still be started."""
    clone_thread = 0x10000
    # A filter cannot read the flags of clone3. Without that call, glibc uses clone.
    refuse("clone3", errno.ENOSYS)
    refuse("clone", errno.EAGAIN, bits=clone_thread)
