"""Marks that skip a test, with the reason, where the system lacks what it needs."""

import os

import pytest
from npy_kernel import has_rings
from seccomp_filters import has_filters

needs_rings = pytest.mark.skipif(not has_rings(), reason="this system denies io_uring")
needs_filters = pytest.mark.skipif(not has_filters(), reason="no filters for this architecture")
needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs 2 CPUs")
