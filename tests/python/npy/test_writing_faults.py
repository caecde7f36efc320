"""Writers that are killed, run out of space, are interrupted, or meet other writers and readers."""

import contextlib
import fcntl
import os
import resource
import signal
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from interrupts import alarm, interrupt
from npy_files import MODES, assert_same, numbered, saved
from save_faults import run_with_faults

from bedplate import NpyArray

APPEND_LOCK = 2**63 - 3

PRELUDE = """
    import multiprocessing, os, resource, signal, struct, sys, time
    import numpy as np
    import pytest
    from bedplate import NpyArray

    def rows(first, count, width=300):
        return np.repeat(np.arange(first, first + count, dtype=np.int64), width).reshape(-1, width)

    def save(kind, count, width=300):
        if kind == "create":
            NpyArray.create("a.npy", (0, width), np.int64).append(rows(0, count, width))
        elif kind == "save":
            np.save("a.npy", rows(0, count, width))
        else:
            text = f"{{'descr':'<i8','fortran_order':False,'shape':({count},{width})}}\\n".encode()
            with open("a.npy", "wb") as file:
                file.write(b"\\x93NUMPY\\1\\0" + struct.pack("<H", len(text)) + text)
                file.write(rows(0, count, width).tobytes())

    def fork(work):
        if (pid := os.fork()) == 0:
            try:
                work()
                os._exit(0)
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        return pid

    def join(pid):
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""


def run(folder, source):
    return run_with_faults(folder, PRELUDE, source)


@pytest.mark.parametrize("kind", ["create", "save", "tight"])
def test_a_kill_at_any_system_call_leaves_every_finished_write(tmp_path, kind):
    """A tracer stops the writer before each call in turn, and kills it there."""
    script = f"""
        import ctypes, itertools
        ptrace = ctypes.CDLL(None, use_errno=True).ptrace
        ptrace.argtypes = [ctypes.c_long] * 4
        TRACE_ME, TO_NEXT_CALL = 0, 24
        progress = np.memmap("progress", np.int64, "w+", shape=1)
        states = [rows(0, 9), rows(0, 12), rows(0, 12), rows(0, 101)]
        states[2][5] = states[3][5] = -1

        def work():
            if ptrace(TRACE_ME, 0, 0, 0) != 0:
                os._exit(77)
            writer = NpyArray("a.npy", mode="r+")
            os.kill(os.getpid(), signal.SIGSTOP)
            writer.append(states[1][9:])
            progress[0] = 1
            writer[5] = -1
            progress[0] = 2
            writer.append(states[3][12:])
            progress[0] = 3

        seen = set()
        for stops in itertools.count(1, 2):  # Entries and exits alternate.
            save({kind!r}, 9)
            progress[0], pid = 0, fork(work)
            status = os.waitpid(pid, 0)[1]
            if not os.WIFSTOPPED(status):
                assert os.waitstatus_to_exitcode(status) == 77, status
                print("skip: this user may not trace a child")
                sys.exit()
            for _ in range(stops):
                ptrace(TO_NEXT_CALL, pid, 0, 0)
                if not os.WIFSTOPPED(status := os.waitpid(pid, 0)[1]):
                    break
            if not os.WIFSTOPPED(status):
                assert status == 0
                break
            os.kill(pid, signal.SIGKILL)
            assert join(pid) == -signal.SIGKILL
            found, done = np.load("a.npy"), int(progress[0])
            assert any(np.array_equal(found, state) for state in states[done : done + 2]), stops
            has_leftovers = os.path.getsize("a.npy") > found.nbytes + 4096
            seen.add((len(found), has_leftovers))
            with NpyArray("a.npy", mode="r+") as writer:
                assert writer.append(rows(7, 1)) == len(found)
            mapped = np.load("a.npy", "r")
            assert np.array_equal(mapped, np.concatenate([found, rows(7, 1)]))
            assert os.path.getsize("a.npy") == mapped.offset + mapped.nbytes
            del mapped
        assert seen == {{(9, False), (9, True), (12, False), (12, True), (101, False)}}, seen
    """
    run(tmp_path, script)


@pytest.mark.parametrize("kills", [15, pytest.param(400, marks=pytest.mark.full)])
def test_kills_at_random_moments_leave_every_flushed_row(tmp_path, kills):
    script = f"""
        random = np.random.default_rng(0)
        flushed = np.memmap("flushed", np.int64, "w+", shape=1)
        started, start = os.pipe()

        def work():
            writer = NpyArray("a.npy", mode="r+")
            os.write(start, b".")
            while len(writer) < 20_000:
                writer.append(rows(len(writer), int(random.integers(1, 500))))
                ids = random.integers(0, len(writer), 20)
                writer[ids] = ids[:, None]
                if random.random() < 0.2:
                    writer.flush()
                    flushed[0] = len(writer)
            signal.pause()

        for kill in range({kills}):
            if kill % 3 == 0:
                save(["create", "save", "tight"][kill // 3 % 3], 9)
                flushed[0] = 0
            pid = fork(work)
            os.read(started, 1)
            time.sleep(random.uniform(0, 0.015))
            os.kill(pid, signal.SIGKILL)
            assert join(pid) == -signal.SIGKILL
            found = np.load("a.npy")
            assert len(found) >= flushed[0] and np.array_equal(found, rows(0, len(found)))
    """
    run(tmp_path, script)


def test_a_full_disk_is_an_error_that_loses_nothing(tmp_path):
    script = """
        os.mkdir("small")
        save_faults.mount_tmpfs("small", "size=1m")
        os.chdir("small")
        for kind, count in ("create", 100), ("tight", 299):
            save(kind, count)
            size, writer = os.path.getsize("a.npy"), NpyArray("a.npy", mode="r+")
            with pytest.raises(OSError) as raised:
                writer.append(rows(count, 1000))
            assert raised.value.errno == errno.ENOSPC
            assert (len(writer), os.path.getsize("a.npy")) == (count, size)
            assert np.array_equal(np.load("a.npy"), rows(0, count)) and os.listdir() == ["a.npy"]
            if kind == "create":
                assert writer.append(rows(count, 1)) == count
            writer.close()

        sparse = NpyArray.create("a.npy", (1000, 300), np.int64)
        sparse[990:] = rows(990, 10)
        with pytest.raises(OSError, match="No space left"):
            sparse[:990] = 1
        with pytest.raises(OSError, match="No space left"):
            NpyArray.create("a.npy", 1, "u1")
        assert np.array_equal(np.load("a.npy")[990:], rows(990, 10))
    """
    run(tmp_path, script)


def test_the_file_size_limit_is_an_error_and_not_a_signal(tmp_path):
    script = """
        save("create", 100)
        writer = NpyArray("a.npy", mode="r+")
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        for call in (
            lambda: writer.append(rows(100, 1)),
            lambda: writer.__setitem__([0, 99], 5),
            lambda: NpyArray.create("a.npy", 200_000, "u1"),
        ):
            with pytest.raises(OSError, match="too large"):
                call()
        assert np.array_equal(np.load("a.npy"), rows(0, 100))
    """
    run(tmp_path, script)


def test_a_failed_flush_is_reported(tmp_path):
    script = """
        writer = NpyArray.create("a.npy", 5, "u1")
        save_faults.refuse("fsync", errno.EIO)
        with pytest.raises(OSError, match="cannot flush"):
            writer.flush()
    """
    run(tmp_path, script)


def test_create_needs_no_unnamed_files(tmp_path):
    script = """
        save_faults.refuse_unnamed_files(errno.EOPNOTSUPP)
        save("create", 3)
        assert np.array_equal(np.load("a.npy"), rows(0, 3)) and os.listdir() == ["a.npy"]
    """
    run(tmp_path, script)


@pytest.mark.parametrize("kind", ["create", "save"])
def test_appenders_take_turns_while_others_load_the_file(tmp_path, kind):
    script = f"""
        import pickle
        from concurrent.futures import ThreadPoolExecutor
        save({kind!r}, 0, 4)
        writer = NpyArray("a.npy", mode="r+")
        writer.append(np.zeros((3, 4)))
        pickled, BATCHES = pickle.dumps(writer), 100

        def append(array, number):
            for batch in range(BATCHES):
                first = array.append(np.full((3, 4), number * 1000 + batch))
                assert (array[first : first + 3] == number * 1000 + batch).all()

        children = [fork(lambda: append(writer, 1)), fork(lambda: append(pickle.loads(pickled), 2))]
        reader = NpyArray("a.npy", concurrent_writes=True)
        with ThreadPoolExecutor(2) as threads:
            futures = [threads.submit(append, writer, number) for number in (3, 4)]
            while not all(future.done() for future in futures):
                reader.refresh()
                for found in np.load("a.npy"), np.load("a.npy", "r"), reader[:]:
                    batches = found.reshape(-1, 12)
                    assert (batches == batches[:, :1]).all() and batches[1:].all()
            for future in futures:
                future.result()
        assert [join(child) for child in children] == [0, 0]
        found = np.load("a.npy")[3::3, 0]
        assert writer.refresh() == 3 + 12 * BATCHES
        for number in 1, 2, 3, 4:
            assert (found[found // 1000 == number] % 1000).tolist() == list(range(BATCHES))
    """
    run(tmp_path, script)


def test_spawned_workers_write_their_own_rows(tmp_path):
    script = """
        import operator
        writer = NpyArray.create("a.npy", (6, 300), np.int64)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.starmap(operator.setitem, [(writer, row, row) for row in range(6)], chunksize=1)
        assert np.array_equal(writer[:], rows(0, 6))
    """
    run(tmp_path, script)


def test_a_forked_child_keeps_no_lock_or_descriptor_of_its_parent(tmp_path):
    script = """
        save("tight", 9)
        first, (release, _) = NpyArray("a.npy", mode="r+"), os.pipe()
        started, start = os.pipe()
        child = fork(lambda: (os.write(start, b"."), os.read(release, 1)))
        os.read(started, 1)
        first.close()
        try:
            assert NpyArray("a.npy", mode="r+").append(rows(9, 1)) == 9
        finally:
            os.kill(child, signal.SIGKILL)
    """
    run(tmp_path, script)


@contextlib.contextmanager
def another_append_under_way(path):
    with open(path, "r+b") as file:
        lock = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, APPEND_LOCK, 1, 0)
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, lock)
        yield file


def test_ctrl_c_ends_the_wait_for_another_appender(tmp_path):
    writer = NpyArray(saved(tmp_path, numbered(2, 2)), mode="r+")
    with another_append_under_way(writer.path):
        interrupt(lambda: writer.append([9, 9]))
        writer[0] = [0, 1]
    assert writer.append([4, 5]) == 2
    assert_same(np.load(writer.path), numbered(3, 2))


def test_a_handler_may_flush_and_read_but_not_write_during_an_append(tmp_path):
    writer = NpyArray(saved(tmp_path, numbered(2, 2)), mode="r+")
    other = NpyArray(writer.path, mode="r+")

    def sleeps():
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

    def handler():
        # The append has begun once it has slept many times, waiting for the lock.
        if sleeps() < before + 50:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            return
        writer.flush()
        assert_same(writer[:], numbered(2, 2))
        for array in writer, other:
            with pytest.raises(ValueError, match="signal handler"):
                array.append([9, 9])
        lock.close()

    before = sleeps()
    with another_append_under_way(writer.path) as lock, alarm(handler, after=0.2):
        writer.append([4, 5])
    assert_same(np.load(writer.path), numbered(3, 2))


def test_ctrl_c_ends_the_wait_for_a_lease(tmp_path):
    script = """
        import fcntl
        from interrupts import interrupt
        save("save", 2)
        signal.signal(signal.SIGIO, signal.SIG_IGN)
        with open("a.npy", "rb") as file:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            interrupt(lambda: NpyArray("a.npy", mode="r+"))
        NpyArray("a.npy", mode="r+")[0] = 1
    """
    run(tmp_path, script)


@pytest.mark.parametrize("in_this_process", [True, False])
def test_a_writer_gets_past_the_leases_of_a_busy_reader(tmp_path, in_this_process):
    script = f"""
        import threading
        np.save("a.npy", np.zeros((100, 4), np.int64))
        (has_read, tell), rounds = os.pipe(), 10

        def read():
            reader = NpyArray("a.npy", concurrent_writes=True)
            for value in range(rounds):
                while reader[99][0] != value or reader.stats()["backend"] != "mapped":
                    pass
                os.write(tell, b".")

        thread = threading.Thread(target=read, daemon=True)
        child = thread.start() if {in_this_process} else fork(read)
        for value in range(1, rounds + 1):
            os.read(has_read, 1)
            with NpyArray("a.npy", mode="r+") as writer:
                writer[99] = value
        if child is None:
            thread.join()
        else:
            assert join(child) == 0
    """
    run(tmp_path, script)


@pytest.mark.parametrize("io", MODES)
def test_a_reader_is_not_failed_by_writes_and_appends(tmp_path, io):
    expected = numbered(4000, 64)
    path, stop = saved(tmp_path, expected), threading.Event()
    reader, writes = NpyArray(path, io=io, concurrent_writes=True), []

    def write():
        while not stop.is_set():
            with NpyArray(path, mode="r+") as writer:
                writer[3000:3010] = len(writes)
                writes.append(writer.append(expected[:2]))

    with ThreadPoolExecutor(1) as threads:
        writing = threads.submit(write)
        try:
            ids = np.random.default_rng(0).integers(0, 3000, 3000)
            while len(writes) < 40 and not writing.done():
                assert_same(reader[ids], expected[ids])
        finally:
            stop.set()
        writing.result()
    assert reader.shape == (4000, 64) and (reader[3005] == len(writes) - 1).all()
    assert_same(reader[-1], expected[-1])
    assert reader.refresh() == 4000 + 2 * len(writes)
    assert_same(reader[-2:], expected[:2])


def test_an_ordinary_reader_is_told_how_to_follow_appends(tmp_path):
    path = saved(tmp_path, numbered(2, 2))
    reader = NpyArray(path)
    NpyArray(path, mode="r+").append([4, 5])
    with pytest.raises(ValueError, match="set concurrent_writes"):
        reader[0]


def test_a_reader_ignores_an_append_that_is_taken_back(tmp_path):
    path = saved(tmp_path, numbered(2, 2))
    size = path.stat().st_size
    os.truncate(path, size + 10_000)
    reader = NpyArray(path, concurrent_writes=True)
    os.truncate(path, size)
    assert_same(reader[:], numbered(2, 2))


@pytest.mark.parametrize("options", ["concurrent_writes=True", "mode='r+'"])
def test_a_file_that_is_saved_over_never_raises_sigbus(tmp_path, options):
    script = f"""
        expected = rows(0, 2000)
        np.save("a.npy", expected)
        reader = NpyArray("a.npy", {options})
        child = fork(lambda: [(np.save("a.npy", expected), time.sleep(0.002)) for _ in range(20)])
        while (status := os.waitpid(child, os.WNOHANG))[0] == 0:
            try:
                reader[:]
            except ValueError:
                pass
        assert status[1] == 0 and np.array_equal(reader[:], expected)
        np.save("a.npy", np.zeros((4000, 300)))
        with pytest.raises(ValueError, match="overwritten"):
            reader[0]
    """
    run(tmp_path, script)
