"""The shard writer's bytes, and what it leaves when things go wrong."""

import os
import struct

import numpy as np
import pytest
from isolation import REPOSITORY, run_python

from bedplate import TokenStream
from bedplate.tokens import ShardWriter

KNOWN = REPOSITORY / "tests/data/tokens"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {name: np.fromfile(name, np.uint8).tobytes() for name in os.listdir()}


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">u2", "i4", "u4", "i8", "u8"])
def test_the_pair_equals_the_one_that_datatrove_wrote(dtype):
    with ShardWriter("m", 65536) as writer:
        writer.write(np.array([1, 2, 3], dtype))
        writer.write(np.array([4, 0, 5], dtype)[::2])
    assert contents() == {name: (KNOWN / name).read_bytes() for name in ("m.bin", "m.idx")}


def test_documents_may_share_a_call_or_span_several():
    with ShardWriter("m.bin", 6) as writer:
        writer.write([1], ends=[])
        writer.write([2, 3, 4], ends=[2])
        writer.write([5], ends=[])
    assert contents() == {name: (KNOWN / name).read_bytes() for name in ("m.bin", "m.idx")}


@pytest.mark.parametrize(("vocab_size", "code"), [(65536, "H"), (65537, "I")])
def test_loss_masks_give_datatroves_files(vocab_size, code):
    with ShardWriter("d", vocab_size, loss_masks=True, tokenizer="gpt2") as writer:
        writer.write([1, 2, 3], [0, 1, 1])
        writer.write([4, vocab_size - 1], [False, True])
    assert contents() == {
        "d.ds": struct.pack(f"<5{code}", 1, 2, 3, 4, vocab_size - 1),
        "d.ds.index": (KNOWN / "d.ds.index").read_bytes(),
        "d.ds.loss": bytes([0, 1, 1, 0, 1]),
        "d.ds.metadata": f"gpt2|{struct.calcsize(code)}\n5\n5 T".encode(),
    }
    assert (
        TokenStream("d", 1, 2, loss_masks=True).shards
        == TokenStream("d.ds", 1, 2, loss_masks=True).shards
    )


def test_an_index_longer_than_the_buffers_gives_every_boundary():
    lengths = np.random.default_rng(0).integers(0, 5, 100_000)
    ends = np.cumsum(lengths)
    tokens = np.arange(ends[-1])
    with ShardWriter("wide", 2**31) as writer:
        writer.write(tokens, ends=ends)
    batch = next(TokenStream("wide", 1, tokens.size - 1, documents="index"))
    assert (batch.ids[0] == tokens[:-1]).all()
    assert batch.cumulative_lengths.tolist() == sorted({0, *np.minimum(ends, tokens.size - 1)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokens": [1, 10]}, "token 1 is 10, outside a vocabulary of 10"),
        ({"tokens": [-1]}, "token 0 is -1"),
        ({"tokens": [1.0]}, "must be integers"),
        ({"tokens": [[1]]}, "must be flat"),
        ({"tokens": [1], "loss_mask": [1]}, "without loss_masks"),
        ({"tokens": [1], "loss_mask": [1, 1]}, "there are 1 tokens"),
        ({"tokens": [1], "loss_mask": [-100]}, "only 0 and 1"),
        ({"tokens": [1, 2], "ends": [2, 1]}, "in order"),
        ({"tokens": [1, 2], "ends": [3]}, "within the 2 tokens"),
        ({"tokens": [1, 2], "ends": [-1]}, "negative"),
    ],
)
def test_a_refused_call_changes_nothing(arguments, message):
    with ShardWriter("m", 10) as writer:
        writer.write([1, 2, 3])
        with pytest.raises((ValueError, TypeError), match=message):
            writer.write(**arguments)
        writer.write([4, 5])
    assert contents() == {name: (KNOWN / name).read_bytes() for name in ("m.bin", "m.idx")}


def test_bad_beginnings_and_missing_masks_are_refused():
    with pytest.raises(FileNotFoundError, match=r"missing/m\.bin"):
        ShardWriter("missing/m", 10)
    with pytest.raises(ValueError, match="no file name"):
        ShardWriter("folder/", 10)
    with pytest.raises(ValueError, match="one line"):
        ShardWriter("m", 10, tokenizer="two\nlines")
    with pytest.raises(ValueError, match="every token needs a loss mask"):
        ShardWriter("m", 10, loss_masks=True).write([1])


def test_an_older_shard_stays_until_the_new_one_is_finished():
    with ShardWriter("m", 10) as writer:
        writer.write([1, 2])
    before = contents()
    with pytest.raises(KeyError), ShardWriter("m", 10) as writer:
        writer.write(np.ones(10**6, int))
        assert before.items() <= contents().items()
        raise KeyError
    assert contents() == before
    with ShardWriter("m", 10) as writer:
        writer.write([3, 4, 5])
    assert TokenStream("m", 1, 1).num_tokens == 3


def test_the_data_file_never_appears_without_a_sidecar():
    os.mkdir("d.ds.loss")
    with pytest.raises(IsADirectoryError), ShardWriter("d", 10, loss_masks=True) as writer:
        writer.write([1], [1])
    assert os.listdir() == ["d.ds.loss"]


def test_a_failed_write_discards_the_shard_and_raises_no_signal():
    run_python("""
        import os, resource, signal, numpy as np, pytest
        from bedplate.tokens import ShardWriter
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        writer = ShardWriter("m", 10)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        with pytest.raises(OSError, match="too large"):
            writer.write(np.ones(10**6, int))
        with pytest.raises(ValueError, match="discarded"):
            writer.close()
        assert os.listdir() == []
    """)


def test_a_forked_child_leaves_its_parents_shard_alone():
    run_python("""
        import os, warnings
        from bedplate.tokens import ShardWriter
        warnings.simplefilter("ignore", DeprecationWarning)
        with ShardWriter("m", 10) as writer:
            writer.write([1, 2, 3])
            if os.fork() == 0:
                try:
                    writer.close()
                except RuntimeError:
                    pass
                else:
                    os._exit(1)
                os._exit(0)
            assert os.wait()[1] == 0
            writer.write([4, 5])
    """)
    assert contents() == {name: (KNOWN / name).read_bytes() for name in ("m.bin", "m.idx")}


def test_memory_does_not_grow_with_the_documents():
    grown = run_python("""
        import resource, numpy as np
        from bedplate.tokens import ShardWriter
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        tokens, ends = np.ones(50_000, np.uint8), np.arange(1, 50_001)
        with ShardWriter("m", 10) as writer:
            writer.write(tokens, ends=ends)
            before = peak()
            for _ in range(40):
                writer.write(tokens, ends=ends)
        print(peak() - before)
    """)
    assert int(grown) < 4096  # KiB. The lengths alone are 8 MB.
