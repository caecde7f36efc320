"""Building and running the C and C++ programs of c_tests."""

import contextlib
import importlib.util
import itertools
import os
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from isolation import REPOSITORY
from tokens_files import write_counting_shards

C_TESTS = REPOSITORY / "c_tests"
PACKAGE = Path(importlib.util.find_spec("bedplate").origin).parent
"""The installed Python package, which is also a prefix with the headers and the library.

It is not imported, since it may be for another processor.
"""

STRICT = ["-Wall", "-Wextra", "-Werror"]
PROGRAMS = sorted(path.name.replace(".", "_") for path in C_TESTS.glob("find_package/test_*.c*"))


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(source, folder, *definitions):
    run("cmake", "-S", source, "-B", folder, "-G", "Ninja", *definitions)
    run("cmake", "--build", folder)
    return folder


def run_in(folder, *command, env=None):
    """Run a program with a cache of its own, whatever its outcome."""
    environment = {**os.environ, "BEDPLATE_CACHE_DIR": str(folder / "cache"), **(env or {})}
    arguments = list(map(str, command))
    return subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)


def check_program(program, folder, env=None, launcher=()):
    """A program of find_package/ passes in silence, or says why it is skipped."""
    done = run_in(folder, *launcher, program, env=env)
    if done.returncode == 77:
        pytest.skip(done.stdout + done.stderr)
    outcome = (done.returncode, done.stdout + done.stderr)
    assert outcome == (0, ""), outcome


def check_quickstart(program, folder):
    """`program` is examples/quickstart.cpp, built."""
    table = np.arange(40, dtype=np.float32).reshape(10, 4)
    np.save(folder / "features.npy", table)
    run(program, cwd=folder)
    assert (folder / "rows_rank_0_step_1").read_bytes() == b"10" + (table[[7, 0, -1]] * 2).tobytes()


def build_soak(folder, *flags):
    """The command that runs the soak test in `folder`, but for its number of rounds."""
    source, common = C_TESTS / "soak", [*STRICT, "-pthread", *flags]
    # An exported template could keep the plugin loaded after dlclose.
    (folder / "exports").write_text("{ global: soak_jobs; local: *; };")
    exports = f"-Wl,--version-script={folder / 'exports'}"
    plugin = ["-shared", "-fPIC", exports, f"-I{PACKAGE / 'include'}", source / "jobs.cpp"]
    library = [f"-L{PACKAGE / 'lib'}", "-lbedplate"]
    run("c++", "-std=c++17", *common, *plugin, *library, "-o", folder / "jobs.so")
    # AddressSanitizer can follow the plugin's exceptions only if the host starts with libstdc++.
    libraries = ["-ldl", "-Wl,--no-as-needed", "-lstdc++"]
    run("cc", "-std=c11", *common, source / "host.c", *libraries, "-o", folder / "host")
    np.save(folder / "table.npy", np.arange(4096 * 256, dtype=np.int32).reshape(4096, 256))
    # More shards than the process may have open files.
    write_counting_shards(folder / "shards", [500] * 100)
    return [folder / "host", folder / "jobs.so"]


@contextlib.contextmanager
def saving_over(folder):
    """Meanwhile, keep saving over the soak test's changing.npy and cutting it short."""
    path, done = folder / "changing.npy", threading.Event()

    def save(version):
        # Two versions in a row have the same size, and the next two another.
        np.save(path, np.full((512 + version // 2 % 2 * 64, 256), version, np.int32))

    def keep_saving():
        for version in itertools.count(2):
            if done.wait(0.01):
                return
            if version % 3 == 0:
                os.truncate(path, 4096)
                done.wait(0.002)
            save(version)

    save(1)
    writer = threading.Thread(target=keep_saving)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()
