"""The gather inside processes that are restricted, threaded, forked or interrupted."""

import errno
import os
import shutil
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from isolation import run_python
from needs import needs_filters, needs_rings
from npy_files import (
    MODES,
    assert_ran,
    assert_same,
    evict,
    numbered,
    require_a_disk,
    require_backend,
    saved,
)

from bedplate import NpyArray

DATA = numbered(20_000, 100)

PRELUDE = """
import os, sys, time, warnings
import numpy as np
import npy_kernel, seccomp_filters
from npy_files import MODES, assert_ran, cached_pages, evict
from bedplate import NpyArray

warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads is the point.
path = sys.argv[1]
ids = np.random.default_rng(0).integers(0, 600, 3000) * 33
expected = ids[:, None] * 100 + np.arange(100)

def backend_of(array):
    assert (array[ids] == expected).all()
    return array.stats()["backend"]

def cold_backend(mode):
    evict(path)
    return backend_of(NpyArray(path, io=mode))

def cold_backends():
    print(*map(cold_backend, MODES))
"""


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, DATA)


def run(source, path):
    return run_python(PRELUDE + textwrap.dedent(source), path).split()


@needs_filters
@pytest.mark.parametrize("first", ["", "backend_of(NpyArray(path, io='ring'))"])
def test_pread_takes_over_where_seccomp_denies_rings_even_late(path, first):
    require_a_disk(path.parent)
    found = run(f"{first}\nnpy_kernel.deny_rings()\ncold_backends()", path)
    assert found == ["pread", "mapped", "pread", "direct", "pread"]


@needs_filters
@pytest.mark.parametrize("first", ["", "npy_kernel.deny_rings()"], ids=["as it is", "no rings"])
def test_direct_reads_of_arrays_and_tokens_leave_the_page_cache_alone(path, first):
    require_a_disk(path.parent)
    source = f"""
        from bedplate import TokenStream
        {first}
        np.arange(2_000_000, dtype="<u4").tofile(path + ".bin")
        array = NpyArray(path, io="direct")
        stream = TokenStream(path + ".bin", 64, 1000, token_dtype="uint32", io="direct")
        next(stream)
        evict(path), evict(path + ".bin")
        assert backend_of(array) == "direct"
        assert (array[:].ravel() == np.arange(array.size)).all()
        for _ in range(40):
            assert (np.diff(next(stream)[0]) == 1).all()
            assert stream.stats()["backend"] == "direct"
        print(cached_pages(path), cached_pages(path + ".bin"))
    """
    assert run(source, path) == ["0", "0"]


@needs_filters
@needs_rings
def test_buffered_reads_take_over_where_o_direct_is_refused(path):
    source = "npy_kernel.deny_direct_opens()\nprint(backend_of(NpyArray(path, io='direct')))"
    assert run(source, path) == ["ring"]


@needs_filters
@needs_rings
def test_auto_tells_cold_from_cached_where_reads_must_wait(path):
    require_a_disk(path.parent)
    source = """
        npy_kernel.deny_reads_that_do_not_wait()
        cold_backends()
        print(backend_of(NpyArray(path)))
    """
    assert run(source, path) == ["ring", "mapped", "ring", "direct", "pread", "mapped"]


@needs_filters
def test_a_failed_read_carries_its_errno(path):
    source = """
        npy_kernel.deny_reads_that_do_not_wait()
        npy_kernel.fail_vectored_reads()
        try:
            NpyArray(path, io="pread")[ids]
        except OSError as error:
            print(error.errno, f"cannot read {path}" in str(error))
    """
    assert run(source, path) == ["5", "True"]


@needs_filters
@needs_rings
def test_a_failed_ring_read_keeps_its_errno_when_the_second_try_fails_too(path):
    source = """
        array = NpyArray(path, io="ring")
        assert backend_of(array) == "ring"
        from descriptors import descriptors
        (number,) = descriptors(os.path.realpath(path))
        os.dup2(os.open(path, os.O_PATH), number)
        npy_kernel.fail_vectored_reads()
        try:
            array[ids]
        except OSError as error:
            print(error.errno, error.filename == path)
    """
    assert run(source, path) == [str(errno.EBADF), "True"]


@needs_rings
def test_a_ring_of_the_hosts_under_our_old_number_is_left_alone(path):
    source = """
        with NpyArray(path, io="ring") as array:
            backend_of(array)
        os.closerange(3, 256)
        inodes = {ring: os.fstat(ring).st_ino for ring in [npy_kernel.new_ring() for _ in range(8)]}
        print(backend_of(NpyArray(path, io="ring")))
        assert all(os.fstat(ring).st_ino == inode for ring, inode in inodes.items())
    """
    assert run(source, path) == ["ring"]


@needs_rings
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_with_no_locked_memory_reads_a_read_only_file():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        require_a_disk(Path(folder))
        path = saved(Path(folder), DATA)
        path.chmod(0o444)
        source = """
            import resource
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
            os.setgid(65534), os.setuid(65534)
            cold_backends()
            print(backend_of(NpyArray(path)))
            if seccomp_filters.has_filters():
                # Now only a clock can tell, and a busy machine can fool that once in a while.
                npy_kernel.deny_reads_that_do_not_wait()
                assert any(backend_of(NpyArray(path)) == "mapped" for _ in range(50))
        """
        # Before Linux 5.12, and in some later versions, a ring itself counts as locked memory.
        found = [name.replace("pread", "ring") for name in run(source, path)]
    assert found[:3] == ["ring", "mapped", "ring"] and found[-1] == "mapped"


def test_every_mode_works_with_no_locked_memory(path):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        os.chmod(path, 0o444)
        cold_backends()
    """
    require_a_disk(path.parent)
    # Some kernels count a ring itself as locked memory.
    found = [name.replace("ring", "pread") for name in run(source, path)]
    assert found == ["pread", "mapped", "pread", "direct", "pread"]


def test_auto_reads_where_there_is_no_room_to_map(path):
    source = """
        import resource
        os.truncate(path, 1 << 36)
        resource.setrlimit(resource.RLIMIT_AS, (1 << 35, 1 << 35))
        print(backend_of(NpyArray(path)) != "mapped")
        try:
            NpyArray(path, io="mapped")[0]
        except MemoryError as error:
            print("cannot map" in str(error))
    """
    assert run(source, path) == ["True", "True"]


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no /dev/shm")
def test_every_mode_works_on_tmpfs(path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        source = """
            for mode in MODES:
                array = NpyArray(path, io=mode)
                print(backend_of(array))
                assert_ran(array, mode, path)
        """
        assert run(source, shutil.copy(path, folder))[0] == "mapped"


@pytest.mark.parametrize("mode", MODES)
def test_more_threads_than_rings_share_one_array(path, mode):
    require_backend(mode, path)
    evict(path)
    array = NpyArray(path, io=mode)

    def gather(seed):
        ids = np.random.default_rng(seed).integers(0, len(DATA), [1, 30, 3000][seed % 3])
        assert_same(array[ids], DATA[ids])

    with ThreadPoolExecutor(48) as threads:
        list(threads.map(gather, range(150)))
    assert_ran(array, mode, path)


def test_children_forked_in_the_middle_of_reads_use_inherited_arrays(path):
    source = """
        import threading
        arrays = [NpyArray(path, io=mode) for mode in MODES]
        stop = threading.Event()

        def keep_reading(array):
            while not stop.is_set():
                backend_of(array)

        def fork_and_read(generations):
            child = os.fork()
            if child == 0:
                status = 1
                try:
                    for array, mode in zip(arrays, MODES):
                        backend_of(array)
                        assert_ran(array, mode, path)
                        assert (array.submit(ids).wait() == expected).all()
                    status = generations and os.waitpid(fork_and_read(0), 0)[1]
                    arrays.clear()
                finally:
                    os._exit(bool(status))
            return child

        [backend_of(array) for array in arrays]
        readers = [threading.Thread(target=keep_reading, args=(array,)) for array in arrays]
        [reader.start() for reader in readers]
        children = [fork_and_read(1) for _ in range(4)]
        stop.set()
        print(*(os.waitpid(child, 0)[1] for child in children))
    """
    assert run(source, path) == ["0"] * 4


@pytest.mark.parametrize("mode", ["ring", "direct", "pread"])
def test_a_child_forked_by_a_signal_handler_gets_an_error_and_can_read_again(path, mode):
    source = f"""
        import signal
        np.lib.format.open_memmap(path + ".holes", "w+", np.uint8, (20_000, 40_000))
        array, children = NpyArray(path + ".holes", io="{mode}"), []
        signal.signal(signal.SIGALRM, lambda *_: children.append(os.fork()))
        failures = 0
        while failures < 3:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            try:
                while not children:
                    array[::2]
            except RuntimeError:
                assert children == [0] and not array[::100].any()
                os._exit(0)
            if children == [0]:
                os._exit(2)  # The handler ran between two calls.
            status = os.waitstatus_to_exitcode(os.waitpid(children.pop(), 0)[1])
            assert status in (0, 2), status
            failures += status == 0
    """
    run(source, path)


def test_frequent_signals_change_nothing(path):
    source = """
        import signal
        received = []
        signal.signal(signal.SIGALRM, lambda *_: received.append(1))
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        for _ in range(3):
            cold_backends()
        assert (NpyArray(path, io="direct").submit(ids).wait() == expected).all()
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(len(received))
    """
    assert int(run(source, path)[-1]) > 15


def test_opening_starts_no_thread_and_no_ring(path):
    source = """
        count = lambda: [len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")]
        before = count()
        array = NpyArray(path)
        print(*np.subtract(count(), before))
    """
    assert run(source, path) == ["0", "1"]
