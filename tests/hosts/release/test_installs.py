"""Each wheel works with no Rust: on the oldest and newest Python, and on the oldest glibc."""

import os
import platform
import shutil
import subprocess
import sys

import pytest
from distributions import VERSION, WHEELS
from doc_blocks import blocks_of
from isolation import REPOSITORY
from scripts.environments import Environment
from scripts.toolchain import Toolchain

HOST = platform.machine()
FIVE_PARTS = REPOSITORY / "tests/support/five_parts.py"


@pytest.fixture
def run(tmp_path):
    """Runs a command with nothing on the PATH but a C++ compiler, which Metal needs."""
    (tmp_path / "bin").mkdir()
    for name in ("g++", "as", "ld"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    path, cache = str(tmp_path / "bin"), str(tmp_path / "cache")

    def run(*command, **variables):
        variables = {**os.environ, "PATH": path, "BEDPLATE_CACHE_DIR": cache, **variables}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def install(run, *arguments, python=sys.executable):
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--quiet", "--no-compile", "--only-binary=:all:", *arguments)


def in_a_clean_venv(processor, age, run, tmp_path):
    base, python = Environment(f"{age}-python"), tmp_path / "venv/bin/python"
    run(base.python, "-m", "venv", "--without-pip", "venv")
    install(run, WHEELS[processor], python=python)
    assert VERSION in run(python.with_name("bedplate"), "--version")
    assert run(python, FIVE_PARTS).startswith(f"{VERSION} {processor} ")

    on_oldest_glibc = Toolchain(processor).launcher(base.folder / "lib")
    assert run(*on_oldest_glibc, python, FIVE_PARTS) == f"{VERSION} {processor} glibc 2.28\n"

    install(run, "numba", python=python)
    examples = [code for kind, code in blocks_of(REPOSITORY / "README.md") if kind == "python"]
    assert examples
    for code in examples:
        run(python, "-c", code)


def under_an_emulator(processor, run, tmp_path):
    toolchain, base = Toolchain(processor), Environment("aarch64-python", "linux-aarch64")
    launcher, venv = toolchain.launcher(base.folder / "lib"), tmp_path / "venv"
    # NumPy comes from the base, since pip cannot start an emulated Python.
    run(*launcher, base.python, "-m", "venv", "--without-pip", "--system-site-packages", venv)
    (packages,) = venv.glob("lib/python*/site-packages")
    tag = f"manylinux_2_28_{processor}"
    install(run, "--no-deps", "--platform", tag, "--target", packages, WHEELS[processor])
    said = run(*launcher, venv / "bin/python", FIVE_PARTS, BEDPLATE_CXX=toolchain.program("g++"))
    assert said == f"{VERSION} {processor} glibc 2.28\n"


QUOTES_BOTH_STREAMS = """
import os, sys
from bedplate.metal import Module
from five_parts import FUNCTIONS, SOURCE

report = os.fdopen(os.dup(1), "w")
os.close(int(sys.argv[1]))
try:
    Module.from_source(SOURCE, FUNCTIONS).kernel("wave", device="native")
except Exception as error:
    print(error, file=report, flush=True)
"""


@pytest.mark.parametrize("closed", ["1", "2"])
def test_a_host_that_has_closed_a_stream_gets_all_of_a_compilers_output(closed, run, tmp_path):
    """That output takes the free descriptor, which glibc 2.28 cannot pass on as it is."""
    if HOST not in WHEELS:
        pytest.skip("no wheel was built for this processor")
    shutil.unpack_archive(WHEELS[HOST], tmp_path, "zip")
    compiler = tmp_path / "compiler"
    compiler.write_text("#!/bin/sh\necho on stdout; echo on stderr >&2; exit 1\n")
    compiler.chmod(0o755)
    python = [*Toolchain(HOST).launcher(), sys.executable]
    variables = {"BEDPLATE_CXX": compiler, "PYTHONPATH": FIVE_PARTS.parent}
    assert "on stdout\non stderr" in run(*python, "-c", QUOTES_BOTH_STREAMS, closed, **variables)


CASES = [
    (processor, python)
    for processor in WHEELS
    for python in (["oldest", "newest"] if processor == HOST else ["emulated"])
]


@pytest.mark.parametrize(("processor", "python"), CASES)
def test_the_five_parts_work(processor, python, run, tmp_path):
    if processor == HOST:
        in_a_clean_venv(processor, python, run, tmp_path)
    elif processor == "aarch64":
        under_an_emulator(processor, run, tmp_path)
    else:
        pytest.skip(f"the {processor} wheel can be run only on that processor")
