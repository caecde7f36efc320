"""Builds and runs real C and C++ consumers against an installed prefix that has been moved."""

import os
import re
import shlex
import shutil

import pytest
from c_builds import C_TESTS, PACKAGE, PROGRAMS, STRICT, build, check_program, check_quickstart, run
from isolation import REPOSITORY


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    build(REPOSITORY, folder / "build", "-DCMAKE_INSTALL_LIBDIR=lib")
    run("cmake", "--install", folder / "build", "--prefix", folder / "first")
    shutil.rmtree(folder / "build")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="session")
def programs(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("find_package")
    return build(C_TESTS / "find_package", folder, f"-DCMAKE_PREFIX_PATH={prefix}")


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_built_through_find_package(name, programs, tmp_path):
    check_program(programs / name, tmp_path)


@pytest.mark.parametrize("source", ["cmake", "wheel"])
def test_pkg_config(source, prefix, tmp_path):
    libraries = (prefix if source == "cmake" else PACKAGE) / "lib"
    environment = {**os.environ, "PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "bedplate", env=environment))
    command = ["c++", "-std=c++17", *STRICT, REPOSITORY / "examples/quickstart.cpp", *flags]
    run(*command, f"-Wl,-rpath,{libraries}", "-o", tmp_path / "quickstart")
    check_quickstart(tmp_path / "quickstart", tmp_path)


def test_the_wheel_serves_find_package(tmp_path):
    folder = tmp_path / "build"
    run(
        "cmake",
        "-S",
        C_TESTS / "find_package",
        "-B",
        folder,
        f"-DCMAKE_PREFIX_PATH={PACKAGE}",
        "-GNinja",
    )
    run("cmake", "--build", folder, "--target", "test_pool_c")
    run(folder / "test_pool_c")


def test_add_subdirectory(tmp_path):
    check_quickstart(
        build(C_TESTS / "add_subdirectory", tmp_path / "build") / "quickstart", tmp_path
    )


def test_a_library_built_without_metal_serves_the_other_parts(tmp_path):
    prefix = tmp_path / "prefix"
    build(REPOSITORY, tmp_path / "build", "-DCMAKE_INSTALL_LIBDIR=lib", "-DBEDPLATE_METAL=OFF")
    run("cmake", "--install", tmp_path / "build", "--prefix", prefix)
    exports = run("nm", "--dynamic", "--defined-only", prefix / "lib/libbedplate.so")
    assert "bedplate_metal_" not in exports

    programs, found = tmp_path / "programs", f"-DCMAKE_PREFIX_PATH={prefix}"
    run("cmake", "-S", C_TESTS / "find_package", "-B", programs, "-G", "Ninja", found)
    for name in ["test_pool_c", "test_npy_c", "test_tokens_c", "test_save_c"]:
        run("cmake", "--build", programs, "--target", name)
        (tmp_path / name).mkdir()
        check_program(programs / name, tmp_path / name)

    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(host C)\n"
        "find_package(bedplate CONFIG REQUIRED COMPONENTS metal)\n"
    )
    with pytest.raises(AssertionError, match="BEDPLATE_METAL=OFF"):
        run("cmake", "-S", tmp_path, "-B", tmp_path / "needs_metal", "-G", "Ninja", found)


def test_dlopen_alone(prefix, tmp_path):
    command = ["cc", "-std=c99", *STRICT, "-rdynamic", "-pthread", C_TESTS / "dlopen/consumer.c"]
    run(*command, "-ldl", "-o", tmp_path / "consumer")
    run(tmp_path / "consumer", prefix / "lib/libbedplate.so.0", cwd=tmp_path)


def test_the_library_has_its_soname_and_cannot_be_unloaded(prefix):
    dynamic = run(
        "readelf", "--dynamic", prefix / "lib/libbedplate.so", env={**os.environ, "LC_ALL": "C"}
    )
    assert re.search(r"SONAME.*\[libbedplate\.so\.0\]", dynamic)
    assert "NODELETE" in dynamic


def test_each_header_compiles_alone(prefix):
    strict = [*STRICT, "-Wpedantic", "-fsyntax-only"]
    run("cc", "-std=c99", *strict, "-x", "c", prefix / "include/bedplate.h")
    for header in (prefix / "include").rglob("*.h*"):
        run("c++", "-std=c++17", *strict, "-x", "c++", header)
