"""The native device's compiler and cache, as whole processes meet them."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from isolation import run_python
from needs import needs_filters

SETUP = '''
import os, signal, sys, threading, time, warnings
import numpy as np
from bedplate import metal

def doubling(device="native"):
    source = """kernel void k(device int* x [[buffer(0)]], uint i [[thread_position_in_grid]]) {
        x[i] *= 2;
    }"""
    table = {"k": metal.Function(["handle"], ["blockIdx.x", "threadIdx.x"])}
    return metal.Module.from_source(source, table, device=device).kernel("k")

def check(kernel):
    x = np.arange(1 << 16, dtype=np.int32)
    kernel(x, 256, 256)
    assert np.array_equal(x, np.arange(1 << 16) * 2)
'''


@pytest.fixture
def folder(tmp_path):
    """Has a compiler that logs its runs, holds them while the file `hold` exists, and first runs
    the commands in the file `once`, if there is one."""
    script = tmp_path / "a compiler; with $(odd) name"
    script.write_text(
        '#!/bin/sh\ncd "$(dirname "$0")"\necho run >> log\n'
        "[ ! -e once ] || { mv once done; . ./done; }\n"
        "while [ -e hold ] && mkdir -p held; do sleep 0.02; done\n"
        f'exec {shutil.which("g++")} "$@"\n'
    )
    script.chmod(0o755)
    return tmp_path


def run(folder, code, **more):
    cache, [compiler] = folder / "the cache", folder.glob("a compiler*")
    env = {"BEDPLATE_CACHE_DIR": cache, "BEDPLATE_CXX": compiler, **more}
    return run_python(SETUP + code, env=env, cwd=folder)


def test_processes_race_for_one_entry_and_a_later_one_starts_no_compiler(folder):
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: run(folder, "check(doubling())"), range(3)))
    assert [path.suffix for path in (folder / "the cache" / "metal").iterdir()] == [".so"] * 2
    (folder / "log").unlink()
    run(folder, "check(doubling())")
    assert not (folder / "log").exists()


def test_a_host_that_ignores_sigchld_can_build(folder):
    # It waits for a child of its own, as clang does. A shell or g++ would reset the signal first.
    compiler = folder / "waiting"
    compiler.write_text(
        f"#!{sys.executable}\nimport os, sys\n"
        "os.waitpid(os.posix_spawnp('true', ['true'], os.environ), 0)\n"
        "os.execvp('g++', ['g++', *sys.argv[1:]])\n"
    )
    compiler.chmod(0o755)
    code = "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\ncheck(doubling())"
    run(folder, code, BEDPLATE_CXX=compiler)


def test_a_child_forked_during_a_build_makes_its_own(folder):
    code = """
warnings.simplefilter("ignore", DeprecationWarning)
kernel = doubling()
open("hold", "w").close()
builder = threading.Thread(target=check, args=[kernel])
builder.start()
while not os.path.exists("held"):
    time.sleep(0.01)
if (child := os.fork()) == 0:
    os.unlink("hold")
    check(kernel)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
builder.join()
"""
    run(folder, code)


def test_a_wrong_choice_of_compiler_is_an_error_even_for_auto(folder):
    code = """
import pytest
for name in ["auto", "native"]:
    with pytest.raises(OSError, match='BEDPLATE_CXX is "g.. -O3", which is not a program'):
        metal.find_device(name)
check(doubling("checked"))
"""
    run(folder, code, BEDPLATE_CXX="g++ -O3")


def test_auto_goes_on_without_a_compiler(folder):
    code = "check(doubling('auto'))\nprint(metal.find_device().name)"
    assert run(folder, code, BEDPLATE_CXX="", PATH=folder).strip() == "checked"


def test_a_limit_on_file_sizes_is_an_error_and_not_a_signal(folder):
    code = """
import errno, pytest, resource
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
with pytest.raises(OSError, match="cannot write to the cache folder") as raised:
    metal.find_device("native")
assert raised.value.errno == errno.EFBIG
"""
    run(folder, code)


def test_the_dynamic_loader_never_sees_a_kernel(folder):
    """So a fork cannot catch it in the middle of one. The soak test forks during loads."""
    code = """
import ctypes
class Info(ctypes.Structure):
    _fields_ = [("rest", ctypes.c_void_p * 4), ("changes", ctypes.c_uint64 * 2)]

def loads_and_unloads():
    seen = []
    note = lambda info, *_: seen.extend(info[0].changes) or 1
    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(Info), ctypes.c_size_t, ctypes.c_void_p)
    ctypes.CDLL(None).dl_iterate_phdr(kind(note), None)
    return seen

check(doubling("checked"))
before = loads_and_unloads()
check(doubling())
assert loads_and_unloads() == before and before[0] > 0
"""
    run(folder, code)


def test_a_loaded_kernel_outlasts_the_overwriting_of_its_entry(folder):
    code = """
import pathlib
kernel = doubling()
check(kernel)
for entry in pathlib.Path("the cache/metal").iterdir():
    entry.write_bytes(b"")
check(kernel)
"""
    run(folder, code)


@needs_filters
def test_kernels_run_where_writable_memory_cannot_become_executable(folder):
    code = """
import npy_kernel
npy_kernel.deny_making_memory_executable()
kernel = doubling()
check(kernel)
assert "memfd:bedplate" in open("/proc/self/maps").read()
"""
    run(folder, code)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_process_group_ends_the_compiler(folder, ending):
    # Not a shell, which may unblock signals itself.
    compiler, started = folder / "stuck", folder / "started"
    compiler.write_text(
        f"#!{sys.executable}\nimport os, time\n"
        "os.symlink(str(os.getpid()), 'started')\ntime.sleep(100)\n"
    )
    compiler.chmod(0o755)
    code = """
signal.signal(signal.SIGINT, signal.SIG_DFL)
def build():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
    doubling()
threading.Thread(target=build).start()
"""
    env = os.environ | {"BEDPLATE_CXX": str(compiler)}
    command = [sys.executable, "-c", SETUP + code]
    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True) as host:
        assert comes_true(started.is_symlink)
        os.killpg(host.pid, ending)
    assert_ends(int(os.readlink(started)))


def test_an_interrupt_of_the_host_alone_ends_the_programs_that_the_compiler_started(folder):
    code = """
import pytest
kernel = doubling()
signal.signal(signal.SIGALRM, signal.default_int_handler)
nested = f"(sleep 100 & echo $! > started; kill -ALRM {os.getpid()}; wait)"
open("once", "w").write(f"mktemp > temporary; {nested}; true")
with pytest.raises(KeyboardInterrupt):
    check(kernel)
"""
    run(folder, code)
    assert_ends(int((folder / "started").read_text()))
    assert not Path((folder / "temporary").read_text().strip()).exists()


def assert_ends(process_id):
    # A process that has ended has no program, even before it is reaped.
    program = Path(f"/proc/{process_id}/exe")
    has_ended = comes_true(lambda: not program.exists())
    if not has_ended:
        os.kill(process_id, signal.SIGKILL)
    assert has_ended


def comes_true(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_a_stream_keeps_its_work_when_ctrl_c_ends_the_compiler(folder):
    code = """
kernel, x = doubling(), metal.Buffer.from_array(np.arange(8, dtype=np.int32))
open("once", "w").write("echo 'kill -INT $$' > once; kill -INT $$")
with metal.Stream() as stream:
    stream.launch(kernel, x, 1, 8)
    assert stream.read(x, np.int32).tolist() == list(range(0, 16, 2))
"""
    run(folder, "signal.signal(signal.SIGINT, signal.default_int_handler)" + code)


@pytest.mark.parametrize("name", ["TERM", "USR1"])
def test_a_host_that_handles_a_signal_to_its_group_keeps_its_builds(folder, name):
    code = f"""
import pytest
os.setsid()
seen = []
signal.signal(signal.SIG{name}, lambda *_: seen.append(1))
open("once", "w").write("kill -{name} 0")
kernel = doubling()
os.rename("done", "once")
check(kernel)
assert len(seen) == 2

open("once", "w").write("cp done once; kill -{name} $$")
with pytest.raises(ValueError, match="it was stopped"):
    kernel(np.arange(100, dtype=np.int32), 1, 100)
"""
    run(folder, code)


def searching(folder, first):
    """Variables under which the logging compiler is found as `first`, and a working one later."""
    (folder / first).symlink_to(next(folder.glob("a compiler*")))
    return {"BEDPLATE_CXX": "", "PATH": f"{folder}:{os.environ['PATH']}"}


SHORTAGES = {
    "descriptors": "ulimit -n 4",
    "memory": "ulimit -v 20000",
    "processes": "echo 'g++: vfork: Resource temporarily unavailable' >&2; exit 1",
    "killed": "kill -KILL $$",
}


@pytest.mark.parametrize("shortage", SHORTAGES)
def test_a_compiler_that_met_a_shortage_is_not_given_up(folder, shortage):
    (folder / "once").write_text(SHORTAGES[shortage])
    code = """
import pytest
with pytest.raises(ValueError, match="short of a resource"):
    metal.find_device()
kernel = doubling("auto")
os.rename("done", "once")
with pytest.raises(ValueError, match="short of a resource"):
    check(kernel)
check(kernel)
"""
    run(folder, code, **searching(folder, "g++"))
    assert (folder / "log").read_text() == "run\n" * 4


def test_auto_takes_nothing_from_the_host_s_own_lack_of_descriptors(folder):
    code = """
import errno, pytest, resource
find_device, limits = metal.find_device, resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
with pytest.raises(OSError) as raised:
    find_device()
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
assert (raised.value.errno, find_device().name) == (errno.EMFILE, "native")
"""
    run(folder, code, BEDPLATE_CXX="")


def test_auto_tries_a_broken_compiler_again_but_not_at_every_call(folder):
    code = """
path, os.environ["PATH"] = os.environ["PATH"], os.getcwd()
assert {metal.find_device().name for _ in range(200)} == {"checked"}
assert len(open("log").readlines()) < 100
os.environ["PATH"] = path
deadline = time.monotonic() + 60
while metal.find_device().name != "native":
    assert time.monotonic() < deadline
    time.sleep(0.1)
"""
    # With nothing else on PATH, g++ finds no assembler.
    (folder / "dirname").symlink_to(shutil.which("dirname"))
    run(folder, code, **searching(folder, "g++"))
