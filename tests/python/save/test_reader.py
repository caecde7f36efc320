"""Waiting for files, validating them and following steps."""

import contextlib
import fcntl
import gc
import mmap
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from interrupts import interrupt
from save_answers import ANSWERS, file_bytes
from save_faults import leased, run_with_faults

from bedplate import read_output, save_with_output
from bedplate.save import StepReader

TOKENS = np.array([1, 50256, -1])
TIMEOUT = 200


@pytest.fixture(params=[None, 0.002], ids=["inotify", "polling"])
def awaiting(request):
    """Runs a block while another thread waits for a path, which must then hold TOKENS."""

    @contextlib.contextmanager
    def block(path):
        with ThreadPoolExecutor(1) as thread:
            reading = thread.submit(read_output, path, TIMEOUT, poll_interval=request.param)

            def still_waiting():
                time.sleep(0.01)
                assert not reading.done()

            still_waiting()
            yield still_waiting
            np.testing.assert_array_equal(reading.result(), TOKENS)

    return block


@pytest.mark.parametrize("answer", ANSWERS, ids=lambda answer: answer.name)
def test_the_originals_files_are_read(answer):
    found = read_output(answer.original, 0)
    assert (found.dtype, found.shape) == (answer.x.dtype, (answer.x.size,))
    assert found.tobytes() == answer.x.tobytes()
    shaped = read_output(answer.original, 0, dtype=answer.x.dtype, shape=answer.x.shape)
    assert shaped.shape == answer.x.shape


def test_the_result_is_an_ordinary_array_that_owns_its_memory():
    save_with_output(np.arange(1 << 19), -1, -1, "x", -1)
    tail = read_output("x", remove=True)[-2:]
    gc.collect()
    tail += 1
    assert tail.flags.aligned and tail.tolist() == [(1 << 19) - 1, 1 << 19]


def test_folders_may_come_and_go_during_the_wait(awaiting):
    with awaiting("a/b/c/x") as still_waiting:
        os.makedirs("a/b")
        still_waiting()
        os.mkdir("a/b/c")
        still_waiting()
        os.rename("a", "moved")
        save_with_output(TOKENS + 1, -1, -1, "moved/b/c/x", -1)
        still_waiting()
        shutil.rmtree("moved")
        save_with_output(TOKENS, -1, -1, "a/b/c/x", -1)


def test_a_file_that_the_original_is_writing_is_waited_for(awaiting):
    with awaiting("x") as still_waiting, open("x", "wb", buffering=0) as file:
        for piece in (b"", b"0", b"1", TOKENS.tobytes()[:11], TOKENS.tobytes()[11:]):
            file.write(piece)
            still_waiting()
        file.seek(0)
        file.write(b"1")


def test_a_change_that_inotify_cannot_see_is_found(awaiting):
    Path("x").write_bytes(b"01" + TOKENS.tobytes())
    with open("x", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory, awaiting("x"):
        memory[0] = ord("1")


def test_a_leased_file_is_waited_for():
    with leased("x", fcntl.F_WRLCK), pytest.raises(TimeoutError, match="still at work"):
        read_output("x", 0.01)


def test_a_timeout_is_kept_and_says_what_was_missing():
    start = time.monotonic()
    with pytest.raises(TimeoutError, match=r"no/x.*does not exist"):
        read_output("no/x", 0.15)
    assert time.monotonic() - start >= 0.15
    Path("x").write_bytes(b"01abc")
    with pytest.raises(TimeoutError, match="not flagged complete"):
        read_output("x", 0, remove=True)
    assert os.listdir() == ["x"]


@pytest.mark.parametrize(
    ("contents", "expected", "error", "text"),
    [
        (b"\x93NUMPY", {}, ValueError, r"byte 0 .* '\\x93'"),
        (b"13abcd", {}, ValueError, "byte 1 .* '3'"),
        (b"0.5\n", {}, ValueError, "byte 1"),
        (b"1", {}, ValueError, "ends before"),
        (b"11abcd", {}, ValueError, "4 bytes .* int64"),
        (b"12abcd", {"dtype": "float32"}, TypeError, "expected float32, .* int32"),
        (b"12abcd", {"shape": (2, 1)}, ValueError, "expected 2 elements, .* only 1"),
        (b"12abcd", {"shape": 0}, ValueError, "expected 0 elements"),
    ],
)
def test_a_bad_file_is_refused_at_once_and_kept(contents, expected, error, text):
    Path("bad").write_bytes(contents)
    with pytest.raises(error, match=f"bad.*{text}"):
        read_output("bad", TIMEOUT, remove=True, **expected)
    assert Path("bad").read_bytes() == contents


def test_what_can_never_be_a_file_is_refused_at_once():
    os.mkfifo("pipe")
    os.mkdir("folder")
    for path, error in [
        ("pipe", ValueError),
        ("folder", IsADirectoryError),
        ("new/", IsADirectoryError),
        ("pipe/x", NotADirectoryError),
        ("", FileNotFoundError),
    ]:
        with pytest.raises(error):
            read_output(path, TIMEOUT)


@pytest.mark.parametrize(
    "option",
    [{"timeout": -1}, {"poll_interval": 0}, {"shape": (-1, 2)}, {"dtype": float}, {"shape": 1.5}],
)
def test_a_bad_option_is_named(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        read_output("x", **option)


def test_steps_come_in_order_and_a_failure_keeps_its_place(tmp_path):
    steps = StepReader("x", 3, batch_idx=2, stop=5, timeout=0, remove=True)
    for step in (2, 4, 5):
        save_with_output([step], 2, step, "x", 3)
    Path("x_rank_3_batch_2_step_3").write_bytes(b"junk")
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    with pytest.raises(TimeoutError, match="step_1"):
        next(steps)
    save_with_output([1], 2, 1, "../x", 3)
    assert [next(steps)[0], next(steps)[0]] == [1, 2]
    with pytest.raises(ValueError, match="step_3"):
        next(steps)
    steps.seek(steps.position + 1)
    assert [x[0] for x in steps] == [4]
    assert sorted(path.name[-1] for path in tmp_path.glob("x_*")) == ["3", "5"]


def test_the_last_possible_step_is_read_and_none_after_it():
    save_with_output(TOKENS, -1, 2**63 - 1, "x", 0)
    steps = StepReader("x", start=2**63 - 1, timeout=0)
    assert file_bytes(next(steps)) == file_bytes(TOKENS)
    with pytest.raises(ValueError, match="no step after"):
        next(steps)


@pytest.mark.parametrize("remove", [False, True])
def test_threads_that_share_a_reader_get_each_step_once_and_none_past_stop(remove):
    steps = StepReader("x", stop=300, timeout=TIMEOUT, remove=remove)
    together = threading.Barrier(4)

    def consume():
        together.wait()
        return [int(x[0]) for x in steps]

    with ThreadPoolExecutor(3) as threads:
        consumers = [threads.submit(consume) for _ in range(3)]
        together.wait()
        for step in range(1, 310):
            save_with_output([step], -1, step, "x", 0)
    assert sorted(step for each in consumers for step in each.result()) == list(range(1, 300))


WAKES = """
    import resource, threading, bedplate
    def wakes_in(seconds):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        pytest.raises(TimeoutError, bedplate.read_output, "folder/x", seconds)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before
    os.mkdir("folder")
    wakes_in(0)
"""


def test_waiting_sleeps_and_keeps_one_descriptor(tmp_path):
    script = """
        assert wakes_in(0.3) < 30
        descriptors = os.listdir("/proc/self/fd")
        for _ in range(20):
            wakes_in(0.001)
        assert os.listdir("/proc/self/fd") == descriptors
    """
    run_with_faults(tmp_path, WAKES, script)


def test_without_inotify_the_reader_polls(tmp_path):
    script = """
        save_faults.refuse("inotify_init1", errno.EMFILE)
        assert wakes_in(0.1) < 110
        threading.Timer(0.02, bedplate.save_with_output, ([7], -1, -1, "folder/x", -1)).start()
        assert bedplate.read_output("folder/x", 200).tolist() == [7]
    """
    run_with_faults(tmp_path, WAKES, script)


def test_a_signal_handler_can_end_a_wait_without_limit(tmp_path):
    script = """
        import signal, bedplate
        bedplate.read_output
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            bedplate.read_output("never")
    """
    run_with_faults(tmp_path, script)


def test_a_step_that_arrives_with_an_interrupt_is_still_the_next(tmp_path):
    script = """
        import signal, threading, time, bedplate
        steps = bedplate.save.StepReader("x", timeout=200, remove=True)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        started, tell = os.pipe()
        def interrupt_and_save():
            os.read(started, 1)
            time.sleep(0.01)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)
            bedplate.save_with_output([7], -1, 1, "x", 0)
        threading.Thread(target=interrupt_and_save).start()
        with pytest.raises(KeyboardInterrupt):
            os.write(tell, b".")
            next(steps)
        assert steps.position == 1
        steps.seek(1)
        assert (next(steps).tolist(), steps.position, os.listdir()) == ([7], 2, [])
    """
    run_with_faults(tmp_path, script)


def test_a_step_that_a_seek_has_skipped_is_not_removed():
    steps = StepReader("x", start=5, timeout=TIMEOUT, remove=True)
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(next, steps)
        time.sleep(0.01)
        steps.seek(1)
        for step in (5, 1):
            save_with_output([step], -1, step, "x", 0)
        assert reading.result().tolist() == [1]
    assert os.listdir() == ["x_rank_0_step_5"]


def test_a_step_that_cannot_be_removed_is_still_the_next(tmp_path):
    script = """
        import bedplate
        bedplate.save_with_output([7], -1, 1, "x", 0)
        steps = bedplate.save.StepReader("x", timeout=0, remove=True)
        save_faults.refuse("unlink", errno.EACCES)
        pytest.raises(PermissionError, next, steps).match("cannot remove")
        assert steps.position == 1
    """
    run_with_faults(tmp_path, script)


def test_a_file_that_took_the_number_of_our_descriptor_is_left_alone(tmp_path):
    script = """
        import ctypes
        from descriptors import descriptors
        wakes_in(0.2)
        ours = descriptors("inotify")
        if not ours:
            assert ctypes.CDLL(None).inotify_init1(0) < 0, "the reader did not use inotify"
            print("skip: the kernel gave no inotify descriptor")
        received, sent = os.pipe()
        os.write(sent, b"the host's")
        os.close(sent)
        for number in ours:
            os.dup2(received, number)
        wakes_in(0.05)
        assert os.read(received, 100) == b"the host's"
        assert all(os.path.sameopenfile(received, number) for number in ours)
    """
    run_with_faults(tmp_path, WAKES, script)


def test_the_hosts_own_inotify_instance_under_our_number_is_left_alone(tmp_path):
    script = """
        import ctypes, pathlib
        wakes_in(0.05)
        os.closerange(3, 256)
        libc, in_create = ctypes.CDLL(None), 0x100
        hosts = [libc.inotify_init1(os.O_NONBLOCK) for _ in range(3)]
        if min(hosts) < 0:
            print("skip: the kernel gave no inotify descriptor")
            raise SystemExit
        os.mkdir("hosts")
        for watcher in hosts:
            libc.inotify_add_watch(watcher, b"hosts", in_create)
        os.mkdir("hosts/event")
        wakes_in(0.05)
        for watcher in hosts:
            assert b"event" in os.read(watcher, 4096)
            assert pathlib.Path(f"/proc/self/fdinfo/{watcher}").read_text().count("wd:") == 1
    """
    run_with_faults(tmp_path, WAKES, script)


def test_a_closed_step_reader_says_so(tmp_path):
    save_with_output(TOKENS, -1, 1, tmp_path / "ids", 0)
    with StepReader(tmp_path / "ids", timeout=0) as steps:
        tokens = next(steps)
    with pytest.raises(ValueError, match="this StepReader is closed"):
        next(steps)
    np.testing.assert_array_equal(tokens, TOKENS)


def test_an_interrupted_long_read_removes_nothing():
    with open("x_step_1", "wb") as sparse:
        sparse.write(b"12")
        sparse.truncate(2 + (4 << 30))
    steps = StepReader("x", -1, remove=True)
    inode = os.stat("x_step_1").st_ino
    interrupt(lambda: next(steps))
    interrupt(lambda: read_output("x_step_1", remove=True))
    assert (steps.position, os.stat("x_step_1").st_ino) == (1, inode)


def test_a_file_that_is_removed_as_an_interrupt_arrives_is_put_back():
    def save_and_interrupt():
        time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)
        save_with_output([7], -1, -1, "x", -1)

    def read():
        thread.submit(save_and_interrupt)
        read_output("x", 200, remove=True)

    with ThreadPoolExecutor(1) as thread:
        interrupt(read, after=200)
    assert read_output("x", 0).tolist() == [7]
