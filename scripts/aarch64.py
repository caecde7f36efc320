"""The tests on Arm. Elsewhere they run under qemu-user."""

import json
import os
import platform
import shlex
import shutil
import tempfile

from . import distributions
from .environments import provide_clang, require
from .toolchain import SYSTEM_QEMU, Toolchain

# The crates whose code differs on Arm, with filters for their tests: system calls, NEON, and
# building, loading and running kernels.
UNIT_TESTS = {
    "bedplate-base": [],
    "bedplate-npy": ["convert::"],
    "bedplate-metal-native": [],
}


def test() -> None:
    if platform.machine() != "aarch64":
        # conda-forge's qemu aborts when a forked child starts a thread, as some of the tests' do.
        require(SYSTEM_QEMU)
    toolchain = Toolchain("aarch64")
    provide_clang()
    with tempfile.TemporaryDirectory() as installed:
        shutil.unpack_archive(distributions.wheel("aarch64"), installed, "zip")
        toolchain.environment.pytest("tests/hosts/aarch64", env={"PYTHONPATH": installed})
    unit_tests(toolchain)


def unit_tests(toolchain: Toolchain) -> None:
    # The tests ask for g++ by name, and must get the one that builds for Arm.
    compiler = toolchain.folder / "bin" / "g++"
    compiler.parent.mkdir(exist_ok=True)
    compiler.write_text(f'#!/bin/sh\nexec {shlex.quote(str(toolchain.program("g++")))} "$@"\n')
    compiler.chmod(0o755)
    path = [str(compiler.parent), str(toolchain.environment.folder / "bin"), os.environ["PATH"]]
    variables = {**toolchain.variables(), "PATH": os.pathsep.join(path)}
    runner = f"target.{toolchain.target}.runner={json.dumps(toolchain.launcher())}"
    for crate, names in UNIT_TESTS.items():
        options = ["--locked", "--quiet", "--lib", "--package", crate, "--config", runner]
        toolchain.environment.run("cargo", "test", *options, "--", *names, env=variables)
