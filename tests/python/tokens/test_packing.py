"""Best-fit packing: whole documents, little padding, and a plan that never changes."""

import pickle

import numpy as np
import pytest
from interrupts import interrupt
from item_files import write_litdata, write_mds
from npy_files import MODES, evict, require_a_disk
from tokens_files import (
    write_datatrove,
    write_indexed,
    write_npy,
    write_raw,
    write_sparse,
)

from bedplate import TokenStream

pytestmark = pytest.mark.filterwarnings("error")

EOS = 1
LENGTHS = [1 + number * number * 7919 % 150 for number in range(300)]


def counting(lengths, first=2):
    return np.split(np.arange(first, first + sum(lengths)), np.cumsum(lengths)[:-1])


def planned(lengths, length):
    """The rows as docs/packing.md defines them, as lists of (start, tokens, continues)."""
    pieces, start = [], 0
    for tokens in lengths:
        for done in range(0, tokens, length):
            pieces.append((start + done, min(length, tokens - done), tokens - done > length))
        start += tokens
    rows = []
    for piece in sorted(pieces, key=lambda piece: -piece[1]):
        fits = [row for row in rows if row[0] >= piece[1]]
        room, members = min(fits, key=lambda row: row[0], default=(length, []))
        rows = [(room - piece[1], [*members, piece]), *(r for r in rows if r[1] is not members)]
    return sorted(sorted(members) for _, members in rows)


def expected_batch(documents, length, mask=None):
    tokens = np.concatenate(documents)
    labels = tokens if mask is None else np.where(mask, tokens, -100)
    rows = planned(list(map(len, documents)), length)
    ids, targets = np.zeros((len(rows), length), int), np.full((len(rows), length), -100)
    ends = [0]
    for number, row in enumerate(rows):
        for start, count, continues in row:
            at = ends[-1]
            ids.flat[at : at + count] = tokens[start : start + count]
            following = labels[start + 1 : start + count + continues]
            targets.reshape(-1)[at : at + len(following)] = following
            ends.append(at + count)
        if ends[-1] < (number + 1) * length:
            ends.append((number + 1) * length)
    positions = np.concatenate([np.arange(count) for count in np.diff(ends)])
    return ids, targets, positions.reshape(ids.shape), np.array(ends)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def whole_epoch(paths, length, **options):
    options = {"packing": "best_fit", "epochs": 1, **options}
    rows = TokenStream(paths, 1, length, **options).num_windows
    return next(TokenStream(paths, rows, length, **options))


@pytest.fixture
def shard(tmp_path):
    return write_indexed(tmp_path / "a.bin", counting(LENGTHS))


@pytest.mark.parametrize("io", MODES)
@pytest.mark.parametrize("length", [1, 2, 64, 200])
def test_rows_follow_the_documented_plan(tmp_path, length, io):
    documents = counting(LENGTHS[:20] if length < 3 else LENGTHS)
    path = write_datatrove(tmp_path / "a.ds", documents)
    mask = np.concatenate(documents) % 3 != 0
    mask.tofile(f"{path}.loss")
    for applied, dtype in ((mask, "int32"), (None, "int64")):
        options = {"io": io, "dtype": dtype, "loss_masks": applied is not None}
        found = whole_epoch(path, length, shuffle=False, **options)
        assert_same(found, expected_batch(documents, length, applied))


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "<i4", ">i8"])
def test_a_token_marks_the_same_documents_as_an_index(tmp_path, dtype):
    for option, at in (("eos_token", -1), ("bos_token", 0)):
        documents = [2 + document % 200 for document in counting(LENGTHS)]
        for document in documents:
            document[at] = EOS
        # The first has no start, or the last no end.
        documents[at][at] = 9
        path = write_npy(tmp_path / f"{option}.npy", np.concatenate(documents).astype(dtype))
        found = whole_epoch(path, 64, shuffle=False, **{option: EOS})
        assert_same(found, expected_batch(documents, 64))


@pytest.mark.parametrize("io", ["mapped", "pread"])
def test_the_items_of_litdata_and_mds_are_documents(tmp_path, io):
    documents = [document.astype("<u2") for document in counting(LENGTHS)]
    for document in documents:
        document[-1] = EOS
    write_litdata(tmp_path / "litdata", [documents])
    write_litdata(tmp_path / "blocks", [documents], tokens_loader=True)
    items = [{"id": str(len(document)), "tokens": document} for document in documents]
    write_mds(tmp_path / "mds", {"id": "str", "tokens": "ndarray:uint16"}, [items])
    expected = expected_batch(documents, 64)
    for name in ("litdata", "blocks", "mds"):
        for marker in ({}, {"eos_token": EOS}):
            assert_same(whole_epoch(tmp_path / name, 64, shuffle=False, io=io, **marker), expected)


def test_documents_of_several_sequences_stay_whole_and_empty_ones_vanish(tmp_path):
    firsts = [0, 2, 2, *range(3, 301)]
    path = write_indexed(tmp_path / "a.bin", counting(LENGTHS), first_sequences=firsts)
    documents = counting([sum(LENGTHS[:2]), *LENGTHS[2:]])
    assert_same(whole_epoch(path, 64, shuffle=False), expected_batch(documents, 64))


@pytest.mark.parametrize("length", [512, 2048, 8192])
def test_web_like_documents_need_under_one_percent_of_padding(tmp_path, length):
    # A median of 400 tokens, a mean of 730, and a long tail.
    lengths = 1 + np.random.default_rng(0).lognormal(6, 1.1, 10_000).astype(int)
    tokens = np.full(lengths.sum(), 2, np.uint8)
    tokens[np.cumsum(lengths) - 1] = EOS
    options = {"packing": "best_fit", "eos_token": EOS, "epochs": 1, "pad_last": True}
    stream = TokenStream(write_npy(tmp_path / "web.npy", tokens), 64, length, **options)
    counts = np.sum([[(b.ids != 0).sum(), (b.targets != -100).sum()] for b in stream], axis=0)
    assert counts.tolist() == [len(tokens), len(tokens) - len(lengths)]
    assert 0 <= 1 - len(tokens) / (stream.num_windows * length) < 0.01


def test_the_plan_never_changes(tmp_path):
    """Saved states rely on this. There are several blocks, and the fingerprint covers every row."""
    lengths = 1 + np.arange(300_000) ** 2 * 7919 % 41
    path = write_raw(tmp_path / "a.ds", 2 + np.arange(lengths.sum()) % 251)
    write_raw(f"{path}.index", np.cumsum(lengths), "<u8")
    found = {}
    for packing in ("best_fit", "documents"):
        stream = TokenStream(path, 1, 32, seed=7, packing=packing)
        starts = [stream.locate(position).start for position in range(3)]
        found[packing] = (stream.num_windows, stream.state_dict()["data"], starts)
    assert found == {
        "best_fit": (201220, "b2274e3fc346402d", [4803198, 651676, 3967266]),
        "documents": (343902, "5f342c4dd6a610f2", [5737198, 119461, 3071410]),
    }


def test_one_document_in_each_row(tmp_path):
    path = write_indexed(tmp_path / "a.bin", counting([2, 4, 5, 6]))
    batch = whole_epoch(path, 4, packing="documents", shuffle=False)
    assert batch.ids.tolist() == [
        [2, 3, 0, 0],
        [4, 5, 6, 7],
        [8, 9, 10, 11],
        [13, 14, 15, 16],
        [17, 18, 0, 0],
    ]
    assert batch.targets[:, -1].tolist() == [-100, -100, 12, 17, -100]


def test_ranks_share_each_shuffled_epoch_and_resume_exactly(tmp_path):
    for number in range(3):
        write_indexed(
            tmp_path / f"{number}.bin", counting(LENGTHS, 2 + number * sum(LENGTHS)), "<i4"
        )
    options = {"packing": "best_fit", "epochs": 2, "pad_last": True, "seed": 3}
    single = list(TokenStream(tmp_path, 6, 64, **options))
    ranks = [TokenStream(tmp_path, 2, 64, rank=r, world_size=3, **options) for r in range(3)]
    for batch, *parts in zip(single, *ranks, strict=True):
        assert_same([np.concatenate([p[field] for p in parts]) for field in range(3)], batch[:3])
    ids, rows = np.concatenate([batch.ids for batch in single]), ranks[0].num_windows
    first, second = ids[:rows], ids[rows:]
    assert not np.array_equal(first, second[:rows])
    for epoch in (first, second):
        assert np.array_equal(np.sort(epoch[epoch != 0]), 2 + np.arange(3 * sum(LENGTHS)))

    ranks[1].seek(5 * 6)
    resumed = TokenStream(tmp_path, 6, 64, **options)
    resumed.load_state_dict(ranks[1].state_dict())
    assert_same(next(resumed), single[5])
    assert_same(next(pickle.loads(pickle.dumps(resumed))), single[6])
    for other in ("documents", "windows"):
        with pytest.raises(ValueError, match="packing"):
            stream = TokenStream(tmp_path, 6, 64, **{**options, "packing": other})
            stream.load_state_dict(resumed.state_dict())


def test_each_source_of_a_mixture_has_its_own_packing(tmp_path, shard):
    web = write_indexed(tmp_path / "web.bin", counting([1000] * 4, 50_000))
    options = {"weights": [1, 3], "packing": ["best_fit", None], "shuffle": False}
    batch = next(TokenStream([shard, web], 40, 64, **options))
    is_web = batch.ids[:, 0] >= 50_000
    packed = [field[:10] for field in expected_batch(counting(LENGTHS), 64)[:3]]
    assert_same([field[~is_web] for field in batch[:3]], packed)
    windows = next(TokenStream(web, 30, 64, shuffle=False, documents="index"))
    assert_same([field[is_web] for field in batch[:3]], windows[:3])


def test_cold_rows_are_the_same_and_are_read_ahead_at_most_once(shard):
    require_a_disk(shard.parent)
    expected = list(TokenStream(shard, 4, 64, packing="best_fit", epochs=1, io="pread"))
    stream = TokenStream(shard, 4, 64, packing="best_fit", epochs=1)
    evict(shard)
    for batch, same in zip(stream, expected, strict=True):
        assert_same(batch, same)
    assert 0 < stream.stats()["rows_read_ahead"] <= stream.num_windows


@pytest.mark.parametrize("document", [[5, 6, -7], [-7]])
def test_the_last_token_of_a_document_is_checked_too(tmp_path, document):
    path = write_indexed(tmp_path / "a.bin", [[2, 3], document], "<i4")
    with pytest.raises(ValueError, match="is -7, which is negative"):
        next(TokenStream(path, 1, 8, packing="best_fit"))


def test_packing_needs_sound_documents(tmp_path):
    with pytest.raises(ValueError, match="name the token"):
        TokenStream(write_npy(tmp_path / "a.npy", np.arange(99)), 1, 8, packing="best_fit")
    path = write_datatrove(tmp_path / "a.ds", counting([5, 5, 5]))
    write_raw(f"{path}.index", [10, 5, 15], "<u8")
    with pytest.raises(ValueError, match="goes back from token 10 to 5"):
        TokenStream(path, 1, 8, packing="best_fit")
    with pytest.raises(ValueError, match="has 0"):
        TokenStream(write_datatrove(tmp_path / "b.ds", []), 1, 8, packing="best_fit")


def test_a_shard_that_was_written_again_gets_a_new_plan(tmp_path):
    streams = []
    for lengths in ([3, 3, 2], [2, 2, 4]):
        path = write_indexed(tmp_path / "a.bin", counting(lengths))
        streams.append(TokenStream(path, 1, 4, packing="best_fit"))
    assert [stream.num_windows for stream in streams] == [3, 2]


def test_ctrl_c_ends_the_search_for_documents(tmp_path):
    path = write_sparse(tmp_path / "huge.bin", 2**39)
    options = {"token_dtype": "uint16", "eos_token": EOS, "packing": "best_fit"}
    interrupt(lambda: TokenStream(path, 1, 1024, **options))
