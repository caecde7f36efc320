"""The C and C++ programs of release 0.1.0, unchanged, on the installed library."""

import pytest
from c_builds import PACKAGE, STRICT, check_program, run, run_in
from earlier_release import check_out, package_on_this_library

PARTS = ("metal", "npy", "pool", "save", "tokens")
C_PROGRAMS = [f"test_{name}_c" for name in (*PARTS, "pool_hot_path", "rough_host", "tasks")]
CXX_PROGRAMS = [f"test_{name}_cpp" for name in PARTS]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return check_out(tmp_path_factory.mktemp("source"))


@pytest.fixture(
    scope="module", params=["its headers", pytest.param("new headers", marks=pytest.mark.full)]
)
def build_folder(request, source, tmp_path_factory):
    """Its own CMake project, which asks for `find_package(bedplate 0.1)`."""
    folder, prefix = tmp_path_factory.mktemp(request.param.split()[0]), PACKAGE
    if request.param == "its headers":
        prefix = package_on_this_library(source, tmp_path_factory.mktemp("prefix"))
    found = f"-Dbedplate_DIR={prefix}/lib/cmake/bedplate"
    run("cmake", "-S", source / "c_tests/find_package", "-B", folder, "-G", "Ninja", found)
    assert f"{prefix}/include" in (folder / "build.ninja").read_text()
    return folder


@pytest.mark.parametrize(
    "name", [*C_PROGRAMS, *(pytest.param(name, marks=pytest.mark.full) for name in CXX_PROGRAMS)]
)
def test_its_program_passes(name, build_folder, tmp_path):
    run("cmake", "--build", build_folder, "--target", name)
    if name == "test_tokens_c" and build_folder.name.startswith("its"):
        # Its last two checks play a later program, which sets a field that the library must not
        # know. That field is now `packing`. The program stops there, so all before it passed.
        done = run_in(tmp_path, build_folder / name)
        assert "test_tokens.c:168: bedplate_token_stream_create" in done.stderr
        assert done.stderr.endswith('gave 0, ""\n')
    else:
        check_program(build_folder / name, tmp_path)


def test_no_program_is_left_out(source):
    files = source.glob("c_tests/find_package/test_*")
    assert {file.name.replace(".", "_") for file in files} == {*C_PROGRAMS, *CXX_PROGRAMS}


def test_its_dlopen_host_passes(source, tmp_path):
    host = source / "c_tests/dlopen/consumer.c"
    run("cc", "-std=c99", *STRICT, "-rdynamic", "-pthread", host, "-ldl", "-o", tmp_path / "host")
    run(tmp_path / "host", PACKAGE / "lib/libbedplate.so.0", cwd=tmp_path)


def test_its_abi_baseline_holds_for_the_new_header(source):
    baseline = source / "c_tests/abi_baseline.c"
    run("cc", "-std=c11", *STRICT, "-fsyntax-only", f"-I{PACKAGE / 'include'}", baseline)
