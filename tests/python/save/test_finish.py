"""Ending a generation, and clearing an earlier run's files."""

import fnmatch
import glob
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from save_faults import leased, run_with_faults

from bedplate import save_with_output
from bedplate.save import StepReader, Writer, clear, finish

TIMEOUT = 200
MARKER = Path(".end-x_rank_0")


def save(*steps, prefix="x"):
    for step in steps:
        save_with_output([step], -1, step, prefix, 0)


def read(steps):
    return [int(tokens[0]) for tokens in steps]


@pytest.mark.parametrize("poll_interval", [None, 0.002])
@pytest.mark.parametrize("last_step", [0, 3])
def test_a_waiting_reader_ends_after_the_last_step_and_leaves_no_file(poll_interval, last_step):
    steps = StepReader("new/x", timeout=TIMEOUT, remove=True, poll_interval=poll_interval)
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(read, steps)
        save(*range(1, last_step + 1), prefix="new/x")
        finish("new/x", 0, last_step)
        assert reading.result() == list(range(1, last_step + 1))
    assert (os.listdir("new"), read(steps)) == ([], [])


def test_a_marker_ends_only_its_own_rank_and_batch_and_every_reader_of_those():
    finish("x", 1, -1, 2)
    for _ in range(2):
        assert read(StepReader("x", 1, batch_idx=2, start=0, timeout=0)) == []
    for rank, batch in [(1, -1), (0, 2), (-1, 2)]:
        with pytest.raises(TimeoutError):
            next(StepReader("x", rank, batch_idx=batch, timeout=0))


def test_no_step_beyond_the_last_is_read_and_a_late_one_is_waited_for():
    save(1, 3, 4)
    finish("x", 0, 3)
    steps = StepReader("x", timeout=0, remove=True)
    assert next(steps) == [1]
    with pytest.raises(TimeoutError, match=r"step_2.*finished, but this step is missing"):
        next(steps)
    save(2)
    assert (read(steps), os.listdir()) == ([2, 3], ["x_rank_0_step_4"])


@pytest.mark.parametrize(
    ("error", "text"),
    [
        ("out of memory\non device 0", "out of memory\non device 0"),
        ("", ": "),
        (KeyError("layer"), "KeyError: 'layer'"),
        ("a\0b\udcffé", "a\\0b\\udcffé"),
        ("€" * 100_000, "€" * 21_000),
    ],
    ids=["lines", "empty", "exception", "odd", "long"],
)
@pytest.mark.parametrize("last_step", [2, 5], ids=["all saved", "some never saved"])
def test_a_failure_is_raised_after_the_steps_that_are_there(error, text, last_step):
    save(1, 2)
    finish("x", 0, last_step, error=error)
    steps = StepReader("x", timeout=TIMEOUT, remove=True)
    assert [next(steps), next(steps)] == [[1], [2]]
    for _ in range(2):
        with pytest.raises(RuntimeError, match="step_3") as raised:
            next(steps)
        assert str(raised.value).endswith(text)
    assert os.listdir() == []


def test_a_seek_forgets_the_end_so_that_a_reader_can_follow_the_next_run():
    steps = StepReader("x", timeout=0, remove=True)
    for last_step in (0, 2, 1):
        save(*range(1, last_step + 1))
        finish("x", 0, last_step)
        assert read(steps) == list(range(1, last_step + 1))
        steps.seek(1)


def test_threads_that_share_a_reader_all_end():
    steps, together = StepReader("x", timeout=TIMEOUT, remove=True), threading.Barrier(5)

    def consume():
        together.wait()
        return read(steps)

    with ThreadPoolExecutor(4) as threads:
        consumers = [threads.submit(consume) for _ in range(4)]
        together.wait()
        save(*range(1, 101))
        finish("x", 0, 100)
    assert sorted(step for each in consumers for step in each.result()) == list(range(1, 101))
    assert os.listdir() == []


@pytest.mark.parametrize("prefix", ["real_time_save.temp_ids", ".e", ".end-"])
def test_the_patterns_of_existing_readers_never_match_a_marker(prefix):
    """PaddleNLP counts `real_time_save.*`, and both it and FastDeploy delete `prefix_rank_*`."""
    finish(prefix, 0, 0)
    assert len(os.listdir()) == 1 and glob.glob("*") == []
    for pattern in ("real_time_save.*", f"{prefix}*"):
        assert fnmatch.filter(os.listdir(), pattern) == []


def test_the_longest_name_of_a_step_has_room_for_a_marker():
    prefix = ".e".ljust(os.pathconf(".", "PC_NAME_MAX") - len("_rank_0_step_1"), "n")
    save(1, prefix=prefix)
    finish(prefix, 0, 1)
    assert read(StepReader(prefix, timeout=0)) == [1]


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: MARKER.write_bytes(b"finished\n"), "not a marker"),
        (lambda: MARKER.write_bytes(b"failed 0\n".ljust(65537)), "at most 65536"),
        (lambda: (MARKER.touch(), os.truncate(MARKER, 1 << 40)), "at most 65536"),
        (lambda: os.mkfifo(MARKER), "not a file"),
    ],
)
def test_a_bad_marker_is_refused_and_kept(make, text):
    make()
    with pytest.raises(ValueError, match=f"{MARKER}.*{text}"):
        next(StepReader("x", timeout=TIMEOUT, remove=True))
    MARKER.unlink()


def test_bad_arguments_are_named_and_leave_no_marker():
    with Writer() as writer:
        for call in (finish, writer.finish):
            with pytest.raises(ValueError, match="last_step"):
                call("x", 0, -2)
            with pytest.raises(TypeError, match="last_step"):
                call("x", 0, 1.5)
            with pytest.raises(TypeError, match="error"):
                call("x", 0, 1, error=7)
    with pytest.raises(ValueError, match="closed"):
        writer.finish("x", 0, 1)
    assert os.listdir() == []


def test_a_durable_marker_is_synced_before_it_appears(tmp_path):
    script = """
        import bedplate
        save_faults.refuse("fsync", errno.EIO)
        pytest.raises(OSError, bedplate.save.finish, "x", 0, 1, durable=True)
        assert os.listdir() == []
    """
    run_with_faults(tmp_path, script)


def test_a_writers_marker_waits_for_the_saves_before_it():
    os.mkdir("elsewhere")
    with Writer(in_place=True) as writer, leased("x_rank_0_step_1"):
        writer.save([1], -1, 1, "x", 0)
        writer.finish("x", 0, 1)
        os.chdir("elsewhere")
        with pytest.raises(TimeoutError):
            writer.flush(0.02)
        assert not (".." / MARKER).exists()
    assert read(StepReader("../x", timeout=0)) == [1]


@pytest.mark.parametrize("memory_limit", [None, 1], ids=["queued", "written by the call"])
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_step_that_a_writer_lost_fails_its_generation_and_no_other(memory_limit, is_saved_again):
    os.mkdir("x_rank_0_step_2")
    with Writer(memory_limit=memory_limit) as writer:
        writer.save([1], -1, 1, "x", 0)
        with pytest.raises(IsADirectoryError):
            writer.save([2], -1, 2, "x", 0)
            writer.flush()
        os.rmdir("x_rank_0_step_2")
        for step in (2, 3) if is_saved_again else (3,):
            writer.save([step], -1, step, "x", 0)
        writer.finish("y", 0, 3)
        writer.finish("x", 0, 3)
    assert Path(".end-y_rank_0").read_text() == "finished 3\n"
    steps = StepReader("x", timeout=0)
    assert next(steps) == [1]
    if is_saved_again:
        assert read(steps) == [2, 3]
    else:
        with pytest.raises(RuntimeError, match=r"cannot save.*step_2.*directory"):
            next(steps)


def test_clear_removes_an_earlier_run_and_nothing_else():
    save(0, 1, 2, 7, 2**63 - 1)
    finish("x", 0, 1, error="the earlier run's")
    others = ["x_rank_0", "x_rank_1_step_1", "x_rank_0_batch_0_step_1", "xx_rank_0_step_1"]
    others += [f"x_rank_0_step_{tail}" for tail in ("", "01", "-1", "+1", "1.bak", "1_step_1")]
    others += [".end-x_rank_1"]
    for name in others:
        Path(name).touch()
    clear("x", 0)
    assert sorted(os.listdir()) == sorted(others)
    steps = StepReader("x", timeout=0)
    with pytest.raises(TimeoutError):
        next(steps)
    save(1, 2)
    finish("x", 0, 2)
    assert read(steps) == [1, 2]


def test_clear_needs_no_folder_and_names_what_it_cannot_remove():
    clear("missing/x", 0)
    os.mkdir("x_batch_3_step_1")
    with pytest.raises(OSError, match="x_batch_3_step_1"):
        clear("x", -1, 3)
