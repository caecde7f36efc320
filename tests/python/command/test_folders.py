"""The options that build scripts use, and the command's ways of starting and ending."""

import importlib
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from c_builds import check_quickstart, run
from isolation import REPOSITORY

import bedplate as package

QUICKSTART = REPOSITORY / "examples" / "quickstart.cpp"
OPTIONS = ["--version", "--include-dir", "--library-dir", "--cmake-dir", "--pkgconfig-dir"]


def printed(done):
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_cmake_finds_the_package_in_the_printed_folder(bedplate, tmp_path):
    (folder,) = printed(bedplate("--cmake-dir"))
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\n"
        "project(consumer CXX)\n"
        "set(CMAKE_CXX_STANDARD 17)\n"
        "find_package(bedplate REQUIRED CONFIG NO_DEFAULT_PATH)\n"
        f'add_executable(quickstart "{QUICKSTART}")\n'
        "target_link_libraries(quickstart bedplate::bedplate)\n"
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-GNinja", f"-Dbedplate_DIR={folder}")
    run("cmake", "--build", tmp_path / "build")
    check_quickstart(tmp_path / "build" / "quickstart", tmp_path)


@pytest.mark.parametrize("through_pkg_config", [False, True])
def test_a_c_compiler_builds_with_the_printed_folders(bedplate, tmp_path, through_pkg_config):
    version, include, library, _, pkgconfig = printed(bedplate(*OPTIONS))
    flags = [f"-I{include}", f"-L{library}", "-lbedplate"]
    if through_pkg_config:
        variables = {**os.environ, "PKG_CONFIG_PATH": pkgconfig}
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "bedplate", env=variables))
    source = tmp_path / "version.c"
    source.write_text(
        "#include <bedplate.h>\n#include <stdio.h>\n"
        "int main(void) { return puts(bedplate_library_version()) < 0; }\n"
    )
    run("cc", source, *flags, f"-Wl,-rpath,{library}", "-o", tmp_path / "version")
    assert run(tmp_path / "version") == f"{version}\n" == f"{package.__version__}\n"


def test_lines_follow_the_order_of_the_options(bedplate):
    assert printed(bedplate(*OPTIONS[::-1])) == printed(bedplate(*OPTIONS))[::-1]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--cmake-dir"], {"numpy", "ctypes"}),
        (["--version"], {"numpy"}),
        (["inspect", "a.npy"], {"numpy"}),
    ],
)
def test_start_up_imports_nothing_heavy(bedplate, tmp_path, arguments, unwanted):
    np.save(tmp_path / "a.npy", [1])
    done = bedplate(*arguments, env={"PYTHONPROFILEIMPORTTIME": 1})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "argparse" in imported
    assert not imported & unwanted


@pytest.mark.parametrize("arguments", [["--cmake-dir"], ["--version"], ["doctor"]])
def test_a_source_folder_says_to_install(bedplate, tmp_path, arguments):
    shutil.copytree(REPOSITORY / "python" / "bedplate", tmp_path / "bedplate")
    done = bedplate(*arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"bedplate: .*install the package with pip.*\n", done.stderr)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--cmake"],
        ["--version", "doctor"],
        ["inspect"],
        ["inspect", "x", "--format", "csv"],
        ["doctor", "--check", "disk"],
        ["inspect", "x", "--\x1b[2J"],
    ],
)
def test_misuse_gives_status_2(bedplate, arguments):
    done = bedplate(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("usage: bedplate") and "\x1b" not in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [["--cmake-dir"], ["inspect", "a.npy"], ["doctor", "--check", "cache"]],
)
def test_a_closed_pipe_is_quiet_and_a_full_disk_is_one_line(bedplate, tmp_path, arguments):
    np.save(tmp_path / "a.npy", [1])
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe, open("/dev/full", "wb") as full:
        closed, refused = (bedplate(*arguments, stdout=each) for each in (pipe, full))
    assert (closed.returncode, closed.stderr) == (141, "")
    assert (refused.returncode, refused.stderr) == (1, "bedplate: No space left on device\n")


def test_the_script_that_pip_installs_is_the_same_command(capsys):
    declared = re.search(
        r'\[project.scripts\]\nbedplate = "(.*):(.*)"', (REPOSITORY / "pyproject.toml").read_text()
    )
    assert getattr(importlib.import_module(declared[1]), declared[2])(["--library-dir"]) == 0
    assert Path(capsys.readouterr().out.strip()).samefile(Path(package.library_path()).parent)


def test_the_commands_in_the_manual_run(bedplate, tmp_path):
    """Each `$ bedplate inspect` in docs/command.md prints what follows it there."""
    page = (REPOSITORY / "docs" / "command.md").read_text()
    np.savez(tmp_path / "graph.npz", features=np.zeros((1000, 64), np.float32), epoch=np.int64(3))
    np.arange(1000, dtype="<u2").tofile(tmp_path / "train.bin")
    transcripts = re.findall(r"^\$ bedplate (inspect .*)\n((?:[^$`].*\n)*)", page, re.MULTILINE)
    assert len(transcripts) == 3
    for arguments, output in transcripts:
        assert bedplate(*arguments.split(), stderr=subprocess.STDOUT).stdout == output
