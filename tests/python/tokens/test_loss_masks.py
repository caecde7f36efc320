"""A datatrove .ds.loss file makes targets -100, and is never ignored in silence."""

import pickle
import warnings

import numpy as np
import pytest
from npy_files import MODES
from tokens_files import write_datatrove

from bedplate import TokenLoader, TokenStream
from bedplate.tokens import ShardWriter

MASKED = 3
"""The tokens that are a multiple of this are left out of the loss."""


@pytest.fixture
def shards(tmp_path):
    """Tokens count up through three shards, of which the second has no mask."""
    for number in range(3):
        tokens = np.arange(1000 * number, 1000 * (number + 1))
        path = write_datatrove(tmp_path / f"{number}.ds", [tokens])
        if number != 1:
            (tokens % MASKED != 0).tofile(f"{path}.loss")
    return tmp_path


def expected_targets(ids):
    targets = ids + 1
    return np.where((targets % MASKED == 0) & (targets // 1000 != 1), -100, targets)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("io", MODES)
def test_masked_targets_are_ignored_in_every_row(shards, io, dtype):
    options = {"epochs": 3, "pad_last": True, "io": io, "dtype": dtype, "loss_masks": True}
    ids, targets = map(np.concatenate, zip(*TokenStream(shards, 8, 9, **options), strict=True))
    rows = 3 * 3 * 111
    assert len(ids) > rows and (targets[rows:] == -100).all()
    assert (targets[:rows] == expected_targets(ids[:rows])).all()


def test_a_pickle_keeps_applying_the_masks(shards):
    ids, targets = next(pickle.loads(pickle.dumps(TokenStream(shards, 32, 9, loss_masks=True))))
    assert (targets == expected_targets(ids)).all() and (targets == -100).any()


def test_the_writers_mask_comes_back(tmp_path):
    with ShardWriter(tmp_path / "chat", vocab_size=100, loss_masks=True) as writer:
        writer.write([5, 6, 7, 8, 9], loss_mask=[0, 0, 1, 0, 1])
    _, targets = next(TokenStream(tmp_path, 1, 4, loss_masks=True))
    assert targets.tolist() == [[-100, 7, -100, 9]]


def test_masks_that_were_not_asked_for_give_a_warning(shards):
    with pytest.warns(UserWarning, match="2 of the 3 shards have.*loss_masks=True"):
        stream = TokenStream(shards, 32, 9)
    ids, targets = next(stream)
    assert (targets == ids + 1).all()
    with pytest.warns(UserWarning, match="TokenLoader does not apply"):
        TokenLoader(shards / "0.ds", 9, 0)


def test_asking_for_masks_that_are_not_there_gives_a_warning(shards):
    with pytest.warns(UserWarning, match="no mask was found.*mask_paths"):
        stream = TokenStream(shards / "1.ds", 8, 9, loss_masks=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        pickle.loads(pickle.dumps(stream))
        TokenStream(shards, 8, 9, loss_masks=True)


def test_declining_the_masks_or_having_none_is_silent(shards):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        streams = [TokenStream(shards, 8, 9, loss_masks=False), TokenStream(shards / "1.ds", 8, 9)]
        TokenLoader(shards / "1.ds", 9, 0)
    for ids, targets in map(next, streams):
        assert (targets == ids + 1).all()


@pytest.mark.parametrize("length", [999, 1001])
def test_a_mask_of_another_length_is_refused(shards, length):
    np.ones(length, bool).tofile(shards / "2.ds.loss")
    with pytest.raises(ValueError, match=rf"2\.ds\.loss has {length} bytes.* 1000 tokens"):
        TokenStream(shards, 8, 9, loss_masks=True)


def test_a_mask_that_is_rewritten_is_refused_and_the_stream_stays(shards):
    stream = TokenStream(shards / "0.ds", 8, 9, loss_masks=True)
    next(stream)
    before = stream.state_dict()
    np.ones(1001, bool).tofile(shards / "0.ds.loss")
    with pytest.raises(ValueError, match=r"0\.ds\.loss was rewritten"):
        next(stream)
    assert stream.state_dict() == before
