"""A shortage of descriptors, threads, memory or disk is forgotten once it has passed."""

import pytest
from needs import needs_two_cpus
from npy_files import evict, numbered, require_a_disk, require_backend, saved
from save_faults import run_with_faults

PRELUDE = """
import ctypes, threading, time
import numpy as np
import bedplate
from bedplate import NpyArray, TokenStream, read_output, save_with_output
from descriptors import descriptors
from shortages import no_descriptors, no_memory, show_cgroup_limits

library = ctypes.CDLL(bedplate.library_path())
SPREAD = np.arange(256) * 16

def backend_of(array, ids=SPREAD[:8]):
    assert (array[ids][:, 0] == ids * 1024).all()
    return array.stats()["backend"]
"""


@pytest.fixture
def table(tmp_path):
    return saved(tmp_path, numbered(4096, 1024))


@pytest.mark.parametrize(
    ("mode", "shortage"),
    [("ring", "no_descriptors"), ("direct", "no_descriptors"), ("direct", "no_memory")],
)
def test_a_back_end_comes_back(table, mode, shortage):
    require_backend(mode, table)
    script = f"""
        if "{mode}" == "direct":
            backend_of(NpyArray("a.npy", io="ring"))  # So that it is not the ring that is lacking.
        array = NpyArray("a.npy", io="{mode}")
        with {shortage}():
            assert backend_of(array) != "{mode}"
        assert backend_of(array) == "{mode}"
    """
    run_with_faults(table.parent, PRELUDE, script)


def test_an_array_is_mapped_once_there_is_room(table):
    script = """
        forced, auto = NpyArray("a.npy", io="mapped"), NpyArray("a.npy")
        with no_memory():
            pytest.raises(MemoryError, backend_of, forced)
            assert backend_of(auto) != "mapped"
        assert backend_of(forced) == backend_of(auto) == "mapped"
    """
    run_with_faults(table.parent, PRELUDE, script)


def test_a_memory_limit_that_could_not_be_read_is_read_later(table):
    require_a_disk(table.parent)
    evict(table)
    script = """
        show_cgroup_limits({"memory.max": "1000000", "memory.limit_in_bytes": "1000000"})
        array = NpyArray("a.npy")
        with no_descriptors():
            backend_of(array, SPREAD[:8])
        array = NpyArray("a.npy")
        assert "direct" in [backend_of(array, SPREAD + shift) for shift in (4, 8, 12)]
    """
    run_with_faults(table.parent, PRELUDE, script)


@needs_two_cpus
def test_a_cpu_quota_that_could_not_be_read_is_read_later(tmp_path):
    script = """
        os.environ.pop("BEDPLATE_NUM_THREADS", None)
        version_1 = {"cpu.cfs_quota_us": "1000", "cpu.cfs_period_us": "1000"}
        show_cgroup_limits({"cpu.max": "1000 1000", **version_1})
        with no_descriptors():
            assert library.bedplate_pool_get_limit() > 1
        assert library.bedplate_pool_get_limit() == 1
    """
    run_with_faults(tmp_path, PRELUDE, script)


def test_workers_and_readers_start_once_threads_can(table):
    script = """
        os.environ["BEDPLATE_NUM_THREADS"] = "2"
        array = NpyArray("a.npy", io="pread")

        def loop():
            kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(lambda *_: time.sleep(0.001))
            count, zero = ctypes.c_size_t(8), ctypes.c_size_t(0)
            library.parallel_for(kernel, None, ctypes.byref(count), None, None, zero, zero, 2)
            return len(os.listdir("/proc/self/task"))

        with no_memory():
            assert loop() == 1
            pytest.raises((OSError, MemoryError), array.submit, [1])
        assert loop() == 2
        assert array.submit([1]).wait()[0, 0] == 1024
    """
    run_with_faults(table.parent, PRELUDE, script)


def test_a_wait_that_began_without_inotify_gets_it(tmp_path):
    script = """
        def set_instances(count):
            with open("/proc/sys/user/max_inotify_instances", "w") as limit:
                limit.write(str(count))

        # It comes with a user namespace, whose limits are its own.
        save_faults.mount_tmpfs(".")
        os.chdir(os.getcwd())
        try:
            set_instances(0)
        except OSError as error:
            print(f"skip: cannot limit inotify instances: {error}")
            raise SystemExit
        reader = threading.Thread(target=library.bedplate_output_read, args=(
            b"x", None, ctypes.c_int64(100_000), ctypes.byref(ctypes.c_void_p())), daemon=True)
        reader.start()
        time.sleep(0.1)
        assert not descriptors("inotify")
        set_instances(8)
        while reader.is_alive() and not descriptors("inotify"):
            time.sleep(0.001)
        assert reader.is_alive()
        save_with_output([7], -1, -1, "x", -1)
        reader.join()
    """
    run_with_faults(tmp_path, PRELUDE, script)


def test_saves_are_unnamed_again_after_a_full_disk_and_a_lack_of_descriptors(tmp_path):
    script = """
        os.mkdir("out")
        save_faults.mount_tmpfs("out", "nr_inodes=2")
        save = lambda name: save_with_output([7], -1, -1, f"out/{name}", -1)
        open("out/filler", "w").close()
        assert pytest.raises(OSError, save, "a").value.errno == errno.ENOSPC
        with no_descriptors():
            assert pytest.raises(OSError, save, "a").value.errno == errno.EMFILE
        os.remove("out/filler")
        save_faults.mount_tmpfs("out")
        # Only a file with a temporary name is opened with this flag.
        save_faults.refuse("openat", errno.EIO, argument=2, bits=os.O_CREAT)
        save("a")
        assert read_output("out/a", 0).tolist() == [7]
    """
    run_with_faults(tmp_path, PRELUDE, script)


@pytest.mark.parametrize("shortage", ["no_descriptors", "no_memory"])
def test_a_token_stream_maps_again(tmp_path, shortage):
    script = f"""
        for name in "ab":
            np.arange(1 << 23).astype("<u2").tofile(name + ".bin")
        stream = TokenStream(["a.bin", "b.bin"], 64, 8, token_dtype="uint16")
        with {shortage}():
            for _ in range(20):
                try:
                    next(stream)
                except OSError as error:
                    assert error.errno == errno.EMFILE
        for _ in range(2000):
            before = stream.stats()["rows_mapped"]
            next(stream)
        assert stream.stats()["rows_mapped"] == before + 64
    """
    run_with_faults(tmp_path, PRELUDE, script)
