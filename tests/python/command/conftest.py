"""Running the command as a user does, in a process of its own."""

import os
import shlex
import subprocess
import sys

import pytest
from isolation import REPOSITORY

SETTINGS = ("BEDPLATE_", "NUMBA_")
"""The user's own would change what the command finds."""


@pytest.fixture
def bedplate(tmp_path):
    """Runs the command in `tmp_path`, with its cache in there too.

    `before` is Python that confines the process first. `mounts` is shell that changes the files
    that this process alone sees.
    """

    def run(*arguments, env=None, before=None, mounts=None, python=sys.executable, **options):
        command = [python, "-m", "bedplate", *map(os.fspath, arguments)]
        if before is not None:
            support = str(REPOSITORY / "tests" / "support")
            modules = "ctypes, os, npy_kernel, seccomp_filters"
            confine = f"import sys; sys.path.append({support!r}); import {modules}\n{before}"
            command = [python, "-c", f"{confine}\nos.execv(sys.argv[1], sys.argv[1:])", *command]
        if mounts is not None:
            command = in_private_mounts(mounts, command, tmp_path)
        variables = {name: os.environ[name] for name in os.environ if not name.startswith(SETTINGS)}
        variables |= {"BEDPLATE_CACHE_DIR": tmp_path / "cache", **(env or {})}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        variables = {name: str(value) for name, value in variables.items()}
        return subprocess.run(command, cwd=tmp_path, env=variables, timeout=200, **options)

    return run


def in_private_mounts(mounts, command, folder):
    unshare = ["unshare", "--user", "--map-root-user", "--mount", "--propagation", "private"]
    trial = shlex.join([*unshare, "sh", "-ec", mounts])  # A shell, since unshare may be missing.
    done = subprocess.run(trial, shell=True, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"this system refuses these private mounts: {done.stderr.strip()}")
    return [*unshare, "sh", "-ec", f'{mounts}\nexec "$@"', "sh", *command]
