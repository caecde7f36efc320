"""The programs of c_tests/find_package, built for Arm against the aarch64 wheel."""

import pytest
from c_builds import C_TESTS, PACKAGE, PROGRAMS, build, check_program
from scripts.toolchain import Toolchain

TOOLCHAIN = Toolchain("aarch64")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return build(
        C_TESTS / "find_package",
        tmp_path_factory.mktemp("programs"),
        f"-DCMAKE_PREFIX_PATH={PACKAGE}",
        f"-DCMAKE_C_COMPILER={TOOLCHAIN.program('gcc')}",
        f"-DCMAKE_CXX_COMPILER={TOOLCHAIN.program('g++')}",
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, programs, tmp_path):
    compiler = {"BEDPLATE_CXX": str(TOOLCHAIN.program("g++"))}
    check_program(programs / name, tmp_path, compiler, TOOLCHAIN.launcher())
