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


@pytest.mark.parametrize("age", ["oldest", "newest"])
@pytest.mark.parametrize("processor", [name for name in WHEELS if name == HOST])
def test_in_a_clean_venv(processor, age, run, tmp_path):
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


@pytest.mark.parametrize("processor", [name for name in WHEELS if name != HOST])
def test_under_an_emulator(processor, run, tmp_path):
    if processor != "aarch64":
        pytest.skip(f"the {processor} wheel can be run only on that processor")
    toolchain, base = Toolchain(processor), Environment("aarch64-python", "linux-aarch64")
    launcher, venv = toolchain.launcher(base.folder / "lib"), tmp_path / "venv"
    # NumPy comes from the base, since pip cannot start an emulated Python.
    run(*launcher, base.python, "-m", "venv", "--without-pip", "--system-site-packages", venv)
    (packages,) = venv.glob("lib/python*/site-packages")
    tag = f"manylinux_2_28_{processor}"
    install(run, "--no-deps", "--platform", tag, "--target", packages, WHEELS[processor])
    said = run(*launcher, venv / "bin/python", FIVE_PARTS, BEDPLATE_CXX=toolchain.program("g++"))
    assert said == f"{VERSION} {processor} glibc 2.28\n"
