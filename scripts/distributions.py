"""The sdist, and the manylinux wheels that are built from it."""

import atexit
import contextlib
import functools
import os
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

from . import notices
from .environments import ROOT, WORK, Environment, exclusive, provide_clang, require
from .toolchain import Toolchain

FOLDER = WORK / "release"
SOURCE = FOLDER / "source"
PLATFORM = "manylinux_2_28"


def release(processors: Sequence[str]) -> None:
    """Puts in dist/ only what has passed its checks."""
    files = check(processors)
    (ROOT / "dist").mkdir(exist_ok=True)
    for file in files:
        print(shutil.copy(file, ROOT / "dist"))


def check(processors: Sequence[str]) -> list[Path]:
    files = [sdist(), *map(wheel, processors)]
    provide_clang()
    given = {"BEDPLATE_TEST_DISTRIBUTIONS": os.pathsep.join(map(str, files))}
    Environment("release").pytest("tests/hosts/release", env=given)
    return files


@functools.cache
def sdist() -> Path:
    # Until this run ends, no other may replace what it has built.
    lock = contextlib.ExitStack()
    lock.enter_context(exclusive("distributions"))
    atexit.register(lock.close)
    built = build("--sdist", ROOT, FOLDER / "sdist")
    unpack(built, SOURCE)
    return built


@functools.cache
def wheel(processor: str) -> Path:
    require("cc")  # For the crates' build scripts.
    toolchain = Toolchain(processor)
    sdist()
    print(f"Building the {processor} wheel", flush=True)
    notices.write(toolchain, toolchain.folder / "notices")
    settings = {
        "wheel.tags": f"py3-none-{PLATFORM}_{processor}",
        "cmake.define.BEDPLATE_NOTICES": toolchain.folder / "notices",
        "cmake.define.BEDPLATE_CARGO": toolchain.environment.folder / "bin/cargo",
    }
    options = [f"--config-setting={name}={value}" for name, value in settings.items()]
    return build("--wheel", SOURCE, toolchain.folder / "wheel", *options, env=toolchain.variables())


def build(
    kind: str, source: Path, folder: Path, *options: str, env: dict[str, str] | None = None
) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    tools = Environment("release")
    command = ["-m", "build", "--quiet", "--no-isolation", kind, *options]
    tools.run(tools.python, *command, "--outdir", folder, source, env=env)
    (built,) = folder.iterdir()
    return built


def unpack(archive: Path, folder: Path) -> None:
    """Makes `folder` hold the sdist's files, and rewrites only those that differ.

    Cargo goes by modification times. The sdist's are all one constant, which would hide a change.
    """
    wanted = {}
    with tarfile.open(archive) as members:
        for member in members:
            if file := members.extractfile(member):
                wanted[folder / member.name.partition("/")[2]] = file.read()
    for path in list(folder.rglob("*")):
        if path.is_file() and wanted.get(path) != path.read_bytes():
            path.unlink()
    for path, contents in wanted.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
