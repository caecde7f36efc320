"""Running test code in a process of its own, as anything global (fork, limits, hooks) needs."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
FEW_BLAS_THREADS = {"OPENBLAS_NUM_THREADS": "2"}
"""OpenBLAS starts a thread for each CPU, and `share_blas` refuses one with more than 32."""


def run_script(path, *arguments, env=None, cwd=None, timeout=300):
    """Run a Python file that must succeed with nothing on stderr, and return its stdout.

    `env` adds to this process's environment; a value of None removes the variable.
    """
    merged = {**os.environ, **(env or {})}
    merged["PYTHONPATH"] = os.pathsep.join(
        filter(None, [merged.get("PYTHONPATH"), str(Path(__file__).parent)])
    )
    done = subprocess.run(
        [sys.executable, str(path), *map(str, arguments)],
        env={name: str(value) for name, value in merged.items() if value is not None},
        cwd=cwd,
        timeout=timeout,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, ""), f"{done.stdout}\n{done.stderr}"
    return done.stdout


def run_python(source, *arguments, **options):
    """`run_script` for source text, which may be indented."""
    return run_script("-c", textwrap.dedent(source), *arguments, **options)


def reference_data(relative):
    """A folder of reference files that the project does not ship, or a skip that says so."""
    root = os.environ.get("BEDPLATE_REFERENCE_DATA")
    if not root:
        pytest.skip(f"BEDPLATE_REFERENCE_DATA is not set, so {relative} cannot be read")
    folder = Path(root) / relative
    assert folder.is_dir(), f"BEDPLATE_REFERENCE_DATA has no {relative}"
    return folder
