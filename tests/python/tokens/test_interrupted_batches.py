"""A batch that Ctrl-C or a fork cuts short is not lost."""

import os
import sys

import numpy as np
import pytest
from interrupts import alarm, interrupt, interrupt_after_c_call
from isolation import run_python
from npy_files import MODES
from tokens_files import starts, take, write_counting_shards

from bedplate import TokenLoader, TokenStream

ROWS, LENGTH = 1 << 16, 1 << 12
"""A batch of 2 GiB. Most of its pages are never touched."""


@pytest.fixture
def shard(tmp_path):
    return write_counting_shards(tmp_path, [1 << 20])[0]


def untouched_batch():
    return [np.zeros((ROWS, LENGTH), np.int32) for _ in range(2)]


@pytest.mark.parametrize("io", MODES)
def test_a_long_batch_stops_part_way_and_moves_nothing(shard, io):
    stream, out = TokenStream(shard, ROWS, LENGTH, io=io), untouched_batch()
    interrupt(lambda: stream.next_batch(out=out))
    assert out[1][-1, 0] == 0 and stream.state_dict()["position"] == 0

    loader, out = TokenLoader(shard, 8, 1, io=io), untouched_batch()
    interrupt(lambda: loader.next_batch(ROWS, LENGTH, out=out))
    interrupt(lambda: loader.seq_batch(0, ROWS, LENGTH, out=out))
    assert out[1][-1, 0] == 0
    assert starts(loader.next_batch(5, 8)) == starts(TokenLoader(shard, 8, 1).next_batch(5, 8))


@pytest.mark.parametrize("options", [{}, {"eos_token": 7}])
def test_a_stream_takes_back_a_batch_that_was_complete_when_ctrl_c_came(shard, options):
    stream = TokenStream(shard, 4, 8, **options)
    got, before = take(stream, 1), stream.state_dict()
    interrupt_after_c_call(lambda: next(stream), has_run=lambda: stream.position > 4)
    assert stream.state_dict() == before
    assert got + take(stream, 2) == take(TokenStream(shard, 4, 8), 3)


def test_a_loader_takes_back_a_batch_that_was_complete_when_ctrl_c_came(shard):
    loader = TokenLoader(shard, 8, 1)
    got = starts(loader.next_batch(3, 8))

    def has_run():
        return loader.stats()["rows_mapped"] + loader.stats()["rows_read"] > 3

    interrupt_after_c_call(lambda: loader.next_batch(4, 8), has_run)
    assert got + starts(loader.next_batch(9, 8)) == starts(
        TokenLoader(shard, 8, 1).next_batch(12, 8)
    )


def test_a_handler_may_use_the_loader_in_the_middle_of_a_batch(shard):
    loader, taken = TokenLoader(shard, 8, 1, io="pread"), []
    with alarm(lambda: taken.extend(starts(loader.next_batch(3, 8)))):
        rest = starts(loader.next_batch(200_000, 8))
    assert taken + rest == starts(TokenLoader(shard, 8, 1).next_batch(200_003, 8))


def test_a_handler_sees_the_state_before_the_batch_under_way(shard):
    stream, seen = TokenStream(shard, ROWS, LENGTH), []

    def save_and_stop():
        seen.extend([stream.state_dict()["position"], stream.locate(0).epoch])
        raise SystemExit

    with pytest.raises(SystemExit), alarm(save_and_stop):
        stream.next_batch(out=untouched_batch())
    assert seen == [0, 0]


@pytest.mark.parametrize("io", ["auto", "ring"])
@pytest.mark.parametrize("kind", ["stream", "loader"])
def test_a_child_carries_on_from_the_last_batch_that_another_thread_got(shard, kind, io):
    output = run_python(
        """
        import os, sys, threading, warnings, numpy as np
        from tokens_files import starts
        from bedplate import TokenLoader, TokenStream

        warnings.simplefilter("ignore", DeprecationWarning)
        path, kind, io = sys.argv[1:]
        def opened():
            if kind == "stream":
                return TokenStream(path, 8192, 2048, io=io).next_batch
            loader = TokenLoader(path, 8, 1, io=io)
            return lambda out=None: loader.next_batch(8192, 2048, out=out)

        reference, draw = opened(), opened()
        expected = [starts(reference()) for _ in range(2)]
        assert starts(draw()) == expected[0]
        if kind == "loader":
            os.remove(path)
        out = [np.zeros((8192, 2048), np.int64) for _ in range(2)]
        reading = threading.Thread(target=lambda: draw(out=out))
        reading.start()
        while not out[1][0, 0]:
            pass
        if (child := os.fork()) == 0:
            if out[1][:, -1].all():
                print("too late", flush=True)
                os._exit(0)
            os._exit(int(starts(draw()) != expected[1]))
        reading.join()
        assert starts(out) == expected[1] and os.waitpid(child, 0)[1] == 0
        """,
        shard,
        kind,
        io,
    )
    if "too late" in output:
        pytest.skip("the other thread finished its batch before the fork")


def test_opening_many_shards_stops_before_it_reaches_the_last(shard, tmp_path):
    with pytest.raises(FileNotFoundError):
        TokenStream([shard, tmp_path / "missing"], 4, 8)
    paths, calls = [os.fsencode(shard)] * 200_000 + [tmp_path / "missing"], []

    def ctrl_c_inside_c():
        # Python takes a while over the list too, and must not be the one that is interrupted.
        if sys._getframe(2).f_code is TokenStream.__init__.__code__:
            calls.append(None)
            if len(calls) == 3:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised, alarm(ctrl_c_inside_c, every=0.02):
        TokenStream(paths, 4, 8)
    assert raised.value.__context__ is None
