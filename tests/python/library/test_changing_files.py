"""Files that are saved over, cut or held open while arrays, streams and `inspect` read them."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import threading

import numpy as np
import pytest
from isolation import run_python
from needs import needs_filters, needs_rings
from tokens_files import take, write_counting_shards, write_datatrove

from bedplate import NpyArray, TokenLoader, TokenStream

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")

PRELUDE = """
import os, resource, signal, sys, threading, time
import numpy as np
from bedplate import NpyArray, TokenLoader, TokenStream
from leases import lease_count, wait_until_no_leases

def warm(array):
    '''The back end and the reason for a gather of cached rows.'''
    before = array.stats()["slow_calls"]
    array[[0]]
    stats = array.stats()
    return stats["backend"] == "mapped", stats["slow_calls"] > before and stats["slow_reason"]
"""


def run(source, *arguments, **options):
    return run_python(PRELUDE + textwrap.dedent(source), *arguments, **options)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(100_000, dtype=np.int32))
    return tmp_path / "a.npy"


# Each version differs in every value but those that a shard's sample covers, which are 0.
SAVED_OVER = """
    kind, io = sys.argv[1:]
    def version(number):
        values = np.full((2000, 250), number, np.int32)
        values[:10] = values[990:1010] = values[-10:] = 0
        return values

    np.save("a.npy", version(1))
    np.savez("a.npz", x=version(1))
    ids = np.random.default_rng(0).integers(0, 2000, 3000)
    if kind in ("stream", "loader"):
        stream = TokenStream("a.npy", 256, 256, io=io, packing="windows")
        loader = TokenLoader("a.npy", 256, 0, io=io)
        read = lambda: (stream.next_batch() if kind == "stream" else loader.next_batch(256, 256))[0]
    else:
        array = NpyArray("a.npz" if kind == "npz" else "a.npy", io=io)
        read = {
            "small": lambda: array[ids[:500]],
            "slice": lambda: array[:],
            "request": lambda: array.submit(ids).wait(),
        }.get(kind, lambda: array[ids])

    seen, done = set(), threading.Event()
    def save():
        try:
            for number in range(2, 14):
                while number - 1 not in seen and not done.is_set():
                    time.sleep(0.001)
                time.sleep(0.002 * number)
                if kind == "npz":
                    np.savez("a.npz", x=version(number))
                else:
                    np.save("a.npy", version(number))
        finally:
            done.set()

    threading.Thread(target=save, daemon=True).start()
    while not done.is_set():
        try:
            values = read()
        except (OSError, ValueError):
            continue
        newest = values.max()
        assert ((values == 0) | (values == newest)).all(), np.unique(values)
        seen.add(newest)
    assert seen >= set(range(1, 13))
"""


@pytest.mark.parametrize(
    ("kind", "io"),
    [
        *((kind, "auto") for kind in ("small", "large", "slice", "request", "npz")),
        *((kind, "auto") for kind in ("stream", "loader")),
        ("large", "pread"),
        ("stream", "pread"),
    ],
)
def test_a_file_saved_over_during_calls_gives_one_version_or_an_error(tmp_path, kind, io):
    run(SAVED_OVER, kind, io, cwd=tmp_path)


@needs_root
def test_leases_work_on_overlayfs_and_a_copied_up_file_is_mapped_anew(tmp_path):
    for name in ("lower", "upper", "work", "merged"):
        (tmp_path / name).mkdir()
    np.save(tmp_path / "lower" / "old.npy", np.zeros(1000))
    mount = "mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work merged"
    if subprocess.run(f"unshare -m {mount}", shell=True, cwd=tmp_path).returncode:
        pytest.skip("this system does not let a process mount overlayfs")
    source = f"""
        assert __import__("ctypes").CDLL(None).unshare(0x20000) == 0  # CLONE_NEWNS
        assert os.system("mount --make-rprivate / && {mount}") == 0
        os.chdir("merged")
        array = NpyArray("old.npy")
        assert not array[:].any() and warm(array) == (True, False)
        np.save("old.npy", np.ones(1000))
        assert array[:].all() and warm(array) == (True, False)
    """
    run(source + textwrap.indent(SAVED_OVER, "    "), "large", "auto", cwd=tmp_path)


@pytest.mark.parametrize("io", ["auto", "mapped", "pread"])
@pytest.mark.parametrize(
    "other", [np.full(200_000, 70_000, "<u4"), np.full(400_000, 7, "<u2").view("<u4")]
)
def test_a_shard_saved_over_at_the_same_size_is_refused(tmp_path, io, other):
    path = tmp_path / "a.npy"
    np.save(path, np.full(400_000, 7, "<u2"))
    os.utime(path, (0, 0))
    stream, loader = TokenStream(path, 64, 4, io=io), TokenLoader(path, 4, 0, io=io)
    reads = (stream.next_batch, lambda: loader.next_batch(64, 4))
    assert all((read()[0] == 7).all() for read in reads * 5)
    np.save(path, other)
    for read in reads:
        with pytest.raises(ValueError, match="was rewritten"):
            read()


@pytest.mark.parametrize("io", ["auto", "pread"])
def test_a_shard_that_is_appended_to_all_the_time_is_still_read(tmp_path, io):
    path = tmp_path / "a.bin"
    np.arange(60_000, dtype="<u2").tofile(path)
    stream = TokenStream(path, 100, 6, token_dtype="uint16", shuffle=False, io=io)
    done = threading.Event()

    def append():
        with open(path, "ab", buffering=0) as file:
            while not done.is_set():
                file.write(bytes(2))

    writer = threading.Thread(target=append)
    writer.start()
    try:
        assert take(stream, 99) == list(range(0, 59_400, 6))
    finally:
        done.set()
        writer.join()


def test_a_touch_between_calls_never_fails_a_gather(path):
    array, ids = NpyArray(path), np.arange(100_000)
    for second in range(50):
        array[[0]]
        os.utime(path, (second, second))
        assert np.array_equal(array[ids], ids)


def test_a_large_file_cut_while_it_is_described_kills_nobody(tmp_path):
    source = """
        from bedplate._command.describe import _description

        text = b"kernel void k() {}" + b" " * (1 << 20)
        def write():
            for _ in range(10):
                open("a.metal", "wb").write(text)
                time.sleep(0.01)

        open("a.metal", "wb").write(text)
        writer = threading.Thread(target=write)
        writer.start()
        while writer.is_alive():
            try:
                _description("a.metal", None, None)
            except (OSError, ValueError):
                pass
        assert _description("a.metal", None, None)["file_bytes"] == len(text)
    """
    run(source, cwd=tmp_path)


def test_no_lease_is_held_while_idle_or_after_closing(path):
    source = """
        array = NpyArray(sys.argv[1])
        assert any(warm(array) and lease_count() == 1 for _ in range(1000))
        wait_until_no_leases()
        os.close(os.open(sys.argv[1], os.O_WRONLY | os.O_NONBLOCK))
        assert warm(array) == (True, False)
        array.close()
        assert lease_count() == 0
    """
    run(source, path)


def test_a_writer_that_holds_the_gil_waits_for_no_gather(tmp_path):
    source = """
        import ctypes
        np.save("a.npy", np.ones((1000, 1000), np.int32))
        array, ids = NpyArray("a.npy"), np.zeros(100_000, int)
        libc, waits = ctypes.PyDLL(None), []

        def write():
            for _ in range(5):
                time.sleep(0.02)
                started = time.monotonic()
                os.close(libc.open(b"a.npy", os.O_WRONLY))
                waits.append(time.monotonic() - started)

        writer = threading.Thread(target=write)
        writer.start()
        while writer.is_alive():
            array[ids]
        # Otherwise it would be the kernel's 45 seconds.
        assert len(waits) == 5 and max(waits) < 20
    """
    run(source, cwd=tmp_path)


@pytest.mark.parametrize("kind", ["columns", "index"])
def test_a_signal_handler_that_opens_the_file_for_writing_waits_for_no_call(tmp_path, kind):
    np.save(tmp_path / "a.npy", np.ones((100, 4), np.int8, order="F"))
    write_datatrove(tmp_path / "a.ds", [range(100)])
    source = """
        if sys.argv[1] == "columns":
            array, ids = NpyArray("a.npy"), np.zeros(400_000, int)
            name, read = "a.npy", lambda: array[ids]
        else:
            stream = TokenStream("a.ds", 400_000, 1, shuffle=False, documents="index")
            name, read = "a.ds.index", stream.next_batch
        handled = []

        def write(*_):
            wait_until_no_leases()
            open(name, "r+b").close()
            handled.append(1)
            signal.setitimer(signal.ITIMER_REAL, 0.001)

        signal.signal(signal.SIGALRM, write)
        write()
        while len(handled) < 60:
            read()
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
    """
    run(source, kind, cwd=tmp_path)


def test_the_host_gets_its_own_sigurg_and_none_of_ours(path):
    source = """
        array, handled = NpyArray(sys.argv[1]), []
        signal.signal(signal.SIGURG, lambda *_: handled.append(1))
        for _ in range(20):
            warm(array)
            open(sys.argv[1], "r+b").close()
        assert not handled

        # Now only the library's thread can be chosen for it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
        for _ in range(20):
            warm(array)
            time.sleep(0.002)
            os.kill(os.getpid(), signal.SIGURG)
            time.sleep(0.002)
            assert signal.sigtimedwait([signal.SIGURG], 10)
    """
    run(source, path, env={"OPENBLAS_NUM_THREADS": 1})


def test_a_forked_child_neither_keeps_nor_drops_its_parents_leases(path):
    source = """
        import warnings
        warnings.simplefilter("ignore")
        array, done, (wait, release) = NpyArray(sys.argv[1]), threading.Event(), os.pipe()

        def lease_all_the_time():
            while not done.is_set():
                with NpyArray(sys.argv[1]) as other:
                    warm(other), warm(array)

        reader = threading.Thread(target=lease_all_the_time)
        reader.start()
        children = []
        for _ in range(30):
            if not (child := os.fork()):
                is_mapped = warm(array) == (True, False)
                array.close()
                os.close(release)
                os.read(wait, 1)
                os._exit(not is_mapped)
            children.append(child)
        done.set()
        reader.join()
        wait_until_no_leases()
        os.close(release)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 30
    """
    run(source, path)


@needs_filters
def test_a_forked_child_has_the_whole_budget_of_leases(tmp_path):
    write_counting_shards(tmp_path, [9] * 100)
    source = """
        import npy_kernel, warnings
        warnings.simplefilter("ignore")
        npy_kernel.hide_file_system_types()
        resource.setrlimit(resource.RLIMIT_NOFILE, (800, 800))
        stream = TokenStream("*.npy", 100, 8)
        assert any(next(stream) and lease_count() == 100 for _ in range(100))
        if not (child := os.fork()):
            next(stream)
            os._exit(stream.stats()["backend"] != "mapped")
        assert os.waitpid(child, 0)[1] == 0
    """
    run(source, cwd=tmp_path)


def test_a_file_that_is_open_for_writing_is_read_until_it_is_closed(path):
    array, stream = NpyArray(path), TokenStream(path, 64, 8)
    take(stream, 10)
    with open(path, "r+b"):
        before = stream.stats()
        assert array[7] == 7 and take(stream, 1)
        assert array.stats()["backend"] != "mapped" and array.stats()["slow_calls"] == 1
        assert stream.stats()["rows_mapped"] == before["rows_mapped"]
        assert array.stats()["slow_reason"] == stream.stats()["slow_reason"] == "open_for_writing"
    assert array[7] == 7 and take(stream, 1)
    assert (array.stats()["backend"], array.stats()["slow_calls"]) == ("mapped", 1)
    assert stream.stats()["rows_mapped"] == before["rows_mapped"] + 64
    assert stream.stats()["slow_calls"] == before["slow_calls"] + 1


@needs_root
def test_another_users_file_is_mapped_only_while_this_user_cannot_write_it(path):
    source = """
        array = NpyArray(sys.argv[1])
        for mode, expected in [(0o644, (True, False)), (0o666, (False, "not_owner"))] * 2:
            os.seteuid(0)
            changed_at = os.stat(sys.argv[1]).st_ctime_ns
            while os.stat(sys.argv[1]).st_ctime_ns == changed_at:
                os.chmod(sys.argv[1], mode)
            os.seteuid(65534)
            assert warm(array) == warm(array) == expected and lease_count() == 0
    """
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        run(source, shutil.copy(path, folder))


def test_a_passing_shortage_of_descriptors_slows_only_its_own_call(path):
    source = """
        array, limits = NpyArray(sys.argv[1]), resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        assert warm(array) == (False, "shortage")
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert warm(array) == (True, False)
    """
    run(source, path)


@needs_filters
@needs_rings
def test_a_fallback_is_counted_with_its_reason(path):
    source = """
        import npy_kernel
        npy_kernel.deny_rings(), npy_kernel.deny_direct_opens()
        print(*(warm(NpyArray(sys.argv[1], io=io))[1] for io in ("ring", "direct", "pread")))
    """
    assert run(source, path).split() == ["no_io_uring", "no_direct", "False"]


def test_more_shards_than_descriptors_are_all_leased_and_mapped(tmp_path):
    write_counting_shards(tmp_path, [9] * 300)
    source = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        stream = TokenStream("*.npy", 300, 8)
        next(stream), next(stream)
        before = stream.stats()["rows_read"]
        assert any(next(stream) and lease_count() == 300 for _ in range(100))
        assert stream.stats()["rows_read"] == before
    """
    if "overlay" in subprocess.getoutput(f"stat -f -c %T {tmp_path}"):
        pytest.skip("on overlayfs each lease needs a descriptor")
    run(source, cwd=tmp_path)


def test_streams_and_arrays_share_one_budget_of_descriptors(tmp_path):
    write_counting_shards(tmp_path, [9] * 100)
    source = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        streams = [TokenStream("*.npy", 100, 8, io="pread") for _ in range(10)]
        assert all(sorted(next(stream)[0][:, 0]) == list(range(0, 900, 9)) for stream in streams)
        assert len(os.listdir("/proc/self/fd")) < 256 / 4

        arrays = [NpyArray(f"{number % 100:04}.npy", io="pread") for number in range(500)]
        assert [array[0] for array in arrays] == list(range(0, 900, 9)) * 5
        assert len(os.listdir("/proc/self/fd")) < 256 * 3 / 4

        # The first arrays have kept their files. A later one never reads another in its place.
        np.save("other.npy", np.ones(9, "<u4"))
        os.replace("other.npy", "0000.npy")
        assert arrays[0][0] == 0
        try:
            print(arrays[200][0])
        except ValueError as error:
            print(error)
    """
    assert "0000.npy was replaced, and too many files were open" in run(source, cwd=tmp_path)
