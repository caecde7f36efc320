"""What the sdist and the wheels hold. A wheel is built from the sdist, so that lacks nothing."""

import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from c_header import Header
from distributions import FILES, VERSION, WHEELS
from isolation import REPOSITORY
from scripts.environments import Failure
from scripts.notices import licence_files
from scripts.toolchain import Toolchain

LIBRARY = "bedplate/lib/libbedplate.so.0"


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=WHEELS)
def processor(request):
    return request.param


@pytest.fixture(scope="module")
def unpacked(processor, tmp_path_factory):
    folder = tmp_path_factory.mktemp(processor)
    shutil.unpack_archive(WHEELS[processor], folder, "zip")
    return folder


@pytest.fixture
def readelf(processor, unpacked):
    program = Toolchain(processor).program("readelf")
    return lambda option: output(program, "--wide", option, unpacked / LIBRARY)


def test_an_index_would_take_the_metadata():
    output(sys.executable, "-m", "twine", "check", "--strict", *FILES)


def test_the_sdist_has_only_what_a_build_reads():
    with tarfile.open(FILES[0]) as archive:
        paths = [Path(member.name).parts[1:] for member in archive if member.isfile()]
    assert {path[0] for path in paths} == {
        *("CMakeLists.txt", "Cargo.lock", "Cargo.toml", "LICENSE", "PKG-INFO", "README.md"),
        *("build.rs", "cmake", "crates", "include", "pyproject.toml", "python", "src"),
    }
    assert {path[2] for path in paths if path[0] == "crates"} == {"Cargo.toml", "src"}
    assert not any("__pycache__" in path for path in paths)


def test_auditwheel_agrees_with_the_tag(processor):
    report = " ".join(output(sys.executable, "-m", "auditwheel", "show", WHEELS[processor]).split())
    pattern = rf'consistent with the following platform tag: "manylinux_2_(\d+)_{processor}"'
    found = re.search(pattern, report)
    assert found and int(found[1]) <= 28, report


def test_the_library_keeps_its_link_flags(readelf):
    dynamic = readelf("--dynamic")
    assert re.search(r"SONAME.*\[libbedplate\.so\.0\]", dynamic)
    assert "NODELETE" in dynamic
    assert "RPATH" not in dynamic and "RUNPATH" not in dynamic

    imports = re.findall(r" UND (\w+)", readelf("--dyn-syms"))
    assert "pthread_create" in imports
    assert "__cxa_thread_atexit_impl" not in imports, "--wrap was lost"
    looked_up = set(re.findall(r"\w+", readelf("--relocs")))
    assert "pthread_create" in looked_up
    assert not looked_up & set(Header().functions), "-Bsymbolic-functions was lost"


def test_the_library_exports_what_the_header_declares(readelf):
    exports = re.findall(r"(?m) (?:GLOBAL|WEAK) +DEFAULT +\d+ (\S+)$", readelf("--dyn-syms"))
    assert set(exports) == set(Header().functions)


def test_no_file_names_a_folder_of_this_machine(unpacked):
    folders = [REPOSITORY / ".dev", Path.home() / ".cargo", Path.home() / ".rustup"]
    for path in filter(Path.is_file, unpacked.rglob("*")):
        contents = path.read_bytes()
        assert not [folder for folder in folders if bytes(folder) + b"/" in contents], path


def test_each_crate_that_left_a_trace_in_the_library_has_its_notices(unpacked):
    licences = unpacked / f"bedplate-{VERSION}.dist-info/licenses"
    assert (licences / "LICENSE").read_text() == (REPOSITORY / "LICENSE").read_text()
    notices = licences / "third-party"
    # A crate that can panic holds the path of its source.
    pattern = rb"/cargo/registry/src/[^/]+/([\w.+-]+)/"
    traces = {name.decode() for name in re.findall(pattern, (unpacked / LIBRARY).read_bytes())}
    assert len(traces) > 10
    index = (notices / "README.txt").read_text()
    for crate in traces:
        assert f"\n{crate}: " in index
        assert any(path.stat().st_size for path in (notices / crate).iterdir())
    (std,) = notices.glob("rust-std-*")
    assert {"COPYRIGHT-library.html", "MIT.txt"} <= {path.name for path in std.iterdir()}
    assert not [name for name in ("proptest", "syn", "objc2") if f"\n{name}-" in index]


def test_a_crate_without_a_licence_file_stops_the_build(tmp_path):
    (tmp_path / "Cargo.toml").touch()
    with pytest.raises(Failure, match="has no licence file"):
        licence_files(tmp_path)
