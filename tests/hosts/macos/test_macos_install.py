"""The library links for macOS, and CMake finds and installs it. Nothing here runs it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from c_header import Header
from isolation import REPOSITORY
from stand_in_crate import StandIn

TARGET = "aarch64-apple-darwin"
MACH_O_MAGIC = b"\xcf\xfa\xed\xfe"
LIBRARIES = ("System", "c", "iconv", "m", "objc")
FRAMEWORKS = ("CoreFoundation", "Foundation", "Metal")
EMPTY_LIBRARY = """--- !tapi-tbd
tbd-version: 4
targets: [arm64-macos]
install-name: {name}
...
"""


def rust_tools():
    return Path(output("rustc", "--print", "target-libdir").strip()).parent / "bin"


def output(*command):
    return subprocess.check_output(command, text=True)


@pytest.fixture(scope="module")
def linking():
    """Cargo's variables for a link with no SDK: each system library is empty, its symbols open."""
    # With a new folder each time, the flags would differ and Cargo would build everything again.
    stubs = Path(os.environ["CARGO_TARGET_DIR"]) / "stubs"
    names = {f"lib{name}.tbd": f"/usr/lib/lib{name}.dylib" for name in LIBRARIES}
    for name in FRAMEWORKS:
        path = f"{name}.framework/{name}"
        names[f"{path}.tbd"] = f"/System/Library/Frameworks/{path}"
    for file, name in names.items():
        (stubs / file).parent.mkdir(parents=True, exist_ok=True)
        (stubs / file).write_text(EMPTY_LIBRARY.format(name=name))
    clangs = map(shutil.which, ["clang", *(f"clang-{version}" for version in range(15, 30))])
    flags = ["--target=arm64-apple-macos11", "-fuse-ld=lld", f"-B{rust_tools() / 'gcc-ld'}"]
    flags += [f"-L{stubs}", f"-F{stubs}", "-Wl,-undefined,dynamic_lookup"]
    return {
        "CARGO_BUILD_TARGET": TARGET,
        "CARGO_TARGET_AARCH64_APPLE_DARWIN_LINKER": next(filter(None, clangs)),
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(f"-Clink-arg={flag}" for flag in flags),
    }


@pytest.mark.timeout(1800)
def test_the_library_links_with_its_install_name_and_the_exports_of_the_header(linking):
    variables = {**os.environ, **linking, "CARGO_PROFILE_DEV_DEBUG": "false"}
    build = ["cargo", "build", "--locked", "--quiet"]
    subprocess.run(build, cwd=REPOSITORY, env=variables, check=True)
    library = Path(os.environ["CARGO_TARGET_DIR"]) / TARGET / "debug/libbedplate.dylib"
    objdump = [rust_tools() / "llvm-objdump", "--macho", library]
    assert output(*objdump, "--dylib-id").split()[-1] == "@rpath/libbedplate.0.dylib"
    assert "Metal.framework/Metal" in output(*objdump, "--dylibs-used")
    nm = [rust_tools() / "llvm-nm", "--extern-only", "--defined-only", "--just-symbol-name"]
    assert set(output(*nm, library).split()) == {f"_{name}" for name in Header().functions}


def test_the_dylib_is_installed_under_the_name_that_programs_load(linking, tmp_path):
    # CMake builds in release mode, which takes minutes for the real library.
    definitions = ["-DCMAKE_SYSTEM_NAME=Darwin", "-DCMAKE_C_COMPILER_WORKS=ON"]
    libraries = StandIn(tmp_path).install("first", *definitions, **linking)
    library = (libraries / "libbedplate.dylib").read_bytes()
    assert library.startswith(MACH_O_MAGIC)
    assert b"@rpath/libbedplate.0.dylib\0" in library
    assert (libraries / "libbedplate.0.dylib").read_bytes() == library
    package = (libraries / "cmake/bedplate/bedplate-config.cmake").read_text()
    assert "/lib/libbedplate.0.dylib" in package
