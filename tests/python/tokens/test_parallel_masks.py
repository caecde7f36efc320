"""Loss masks in a file of their own are found, checked, applied, and never read as tokens."""

import pickle

import numpy as np
import pytest
from tokens_files import write_indexed, write_npy, write_raw

from bedplate import TokenLoader, TokenStream

pytestmark = pytest.mark.filterwarnings("error")

TOKENS = np.arange(2, 1002, dtype="<u2")
MASK = TOKENS % 3 != 0


def assert_masked(stream):
    ids, targets = next(stream)
    assert (targets == np.where((ids + 1) % 3 == 0, -100, ids + 1)).all()


@pytest.mark.parametrize("dtype", ["?", "u1", "<i2", ">i4", "<i8", "<f2", ">f4", "<f8"])
@pytest.mark.parametrize("io", ["auto", "pread"])
def test_an_array_of_any_type_masks(tmp_path, dtype, io):
    tokens = write_npy(tmp_path / "a.npy", TOKENS)
    mask = write_npy(tmp_path / "b.npy", MASK.astype(dtype))
    stream = TokenStream(tokens, 32, 9, mask_paths=mask, io=io)
    assert_masked(stream)
    assert_masked(pickle.loads(pickle.dumps(stream)))


@pytest.mark.parametrize(
    ("tokens", "mask"),
    [
        ("input_ids.npy", "label_mask.npy"),
        ("token_ids_part_0000.npy", "labels_mask_part_0000.npy"),
        ("train.bin", "train_mask.bin"),
        ("train.bin", "train.mask"),
        ("train.bin", "train.bin.mask"),
        ("chat-tokens.bin", "chat-loss-mask.bin"),
        ("input_ids.npy", "attention_mask.npy"),
        ("input_ids.npy", "response_mask.npy"),
    ],
)
def test_a_raw_mask_is_found_by_its_name_and_is_never_a_shard(tmp_path, tokens, mask):
    tokens = write_raw(tmp_path / tokens, TOKENS)
    write_raw(tmp_path / mask, MASK, "u1")
    for paths in (tmp_path, tmp_path / "*", sorted(tmp_path.iterdir()), tokens):
        stream = TokenStream(paths, 32, 9, token_dtype="uint16", loss_masks=True)
        assert stream.shards == [str(tokens)]
        assert_masked(stream)
        with pytest.warns(UserWarning, match="1 of the 1 shards have a loss mask"):
            assert TokenStream(paths, 32, 9, token_dtype="uint16").shards == [str(tokens)]
        ids, targets = next(TokenStream(paths, 32, 9, token_dtype="uint16", loss_masks=False))
        assert (targets == ids + 1).all()
    for path in (tmp_path, tokens):
        with pytest.warns(UserWarning, match="TokenLoader does not apply"):
            assert TokenLoader(path, 9, 0).num_tokens == len(TOKENS)


def test_each_shard_gets_its_own_mask_and_a_label_mask_beats_an_attention_mask(tmp_path):
    for part in range(12):
        tokens = TOKENS + 1000 * part
        write_npy(tmp_path / f"input_ids_{part}.npy", tokens)
        write_npy(tmp_path / f"label_mask_{part}.npy", tokens % 3 != 0)
        write_npy(tmp_path / f"attention_mask_{part}.npy", np.ones(len(tokens), np.int64))
    assert_masked(TokenStream(tmp_path, 256, 9, loss_masks=True))
    assert_masked(TokenStream(tmp_path, 256, 9, mask_paths=tmp_path / "label*"))
    backwards = sorted(tmp_path.glob("label*"))[::-1]
    with pytest.raises(ValueError, match="another order"):
        TokenStream(tmp_path, 256, 9, mask_paths=backwards)
    with pytest.raises(ValueError, match="11 files for 12 token files"):
        TokenStream(tmp_path, 256, 9, mask_paths=backwards[1:])


def test_a_megatron_pair_masks_only_the_same_sequences(tmp_path):
    write_indexed(tmp_path / "chat_text_document.bin", np.split(TOKENS, [100, 400]))
    write_indexed(tmp_path / "chat_loss_mask_document.bin", np.split(MASK, [100, 400]), "<i4")
    for paths in (tmp_path, tmp_path / "chat*", tmp_path / "chat_text_document"):
        assert_masked(TokenStream(paths, 32, 9, loss_masks=True))
    for cuts in ([101, 400], [100]):
        write_indexed(tmp_path / "chat_loss_mask_document.bin", np.split(MASK, cuts))
        with pytest.raises(ValueError, match="other sequence lengths"):
            TokenStream(tmp_path, 32, 9, loss_masks=True)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (MASK[1:], "999 values.*1000 tokens"),
        (np.tile(MASK, 2), "2000 values"),
        (MASK.reshape(10, 100), "rows of 100, but the shard's have 10"),
        (np.asfortranarray(MASK.reshape(100, 10)), "Fortran"),
        (TOKENS, "other than 0 and 1"),
        (MASK * 0.5, "other than 0 and 1"),
        (MASK.astype("U1"), "booleans, integers or floats"),
    ],
)
def test_a_mask_that_does_not_match_is_refused(tmp_path, mask, message):
    write_npy(tmp_path / "input_ids.npy", TOKENS.reshape(100, 10))
    write_npy(tmp_path / "label_mask.npy", mask)
    with pytest.raises(ValueError, match=message):
        TokenStream(tmp_path, 4, 9, packing="rows", loss_masks=True)


def test_a_bad_value_outside_the_sample_fails_its_batch(tmp_path):
    mask = np.ones(300_000, np.uint8)
    mask[50_000] = 7
    tokens = write_npy(tmp_path / "a.npy", np.full(len(mask), 5, np.uint16))
    stream = TokenStream(tokens, 299, 1000, mask_paths=write_npy(tmp_path / "b.npy", mask))
    with pytest.raises(ValueError, match=r"b\.npy is not a loss mask"):
        next(stream)


def test_a_mask_with_no_telling_name_is_not_read_as_tokens(tmp_path):
    tokens = write_raw(tmp_path / "a.bin", TOKENS)
    mask = write_raw(tmp_path / "b.bin", MASK, "u1")
    with pytest.raises(ValueError, match=r"b\.bin .* seems to be a loss mask"):
        TokenStream(tmp_path, 32, 9, token_dtype="uint16")
    stream = TokenStream(tmp_path, 32, 9, token_dtype="uint16", mask_paths=mask)
    assert stream.shards == [str(tokens)]
    assert_masked(stream)


def test_tokens_with_mask_in_their_name_are_still_tokens(tmp_path):
    for name in ("train", "train_mask", "unmasked"):
        write_npy(tmp_path / f"{name}.npy", TOKENS)
    assert len(TokenStream(tmp_path, 32, 9).shards) == 3


def test_a_mask_whose_shard_is_in_doubt_is_loud(tmp_path):
    write_npy(tmp_path / "chat.npy", TOKENS)
    mask = write_npy(tmp_path / "label_mask.npy", MASK)
    with pytest.warns(UserWarning, match="loss mask"):
        TokenStream(tmp_path, 32, 9)
    with pytest.raises(ValueError, match="matches no token file"):
        TokenStream(tmp_path, 32, 9, loss_masks=True)
    with pytest.raises(ValueError, match="no token file"):
        TokenStream(mask, 32, 9)
    write_npy(tmp_path / "tokens.npy", TOKENS)
    write_npy(tmp_path / "loss_mask.npy", MASK)
    with pytest.raises(ValueError, match="choose one with mask_paths"):
        TokenStream(tmp_path / "tokens.npy", 32, 9, loss_masks=True)


def test_a_mixture_names_the_masks_of_each_source(tmp_path):
    chat, web = write_npy(tmp_path / "a.npy", TOKENS), write_npy(tmp_path / "c.npy", TOKENS + 2000)
    masks = [write_npy(tmp_path / "b.npy", MASK), None]
    ids, targets = next(TokenStream([chat, web], 32, 9, weights=[1, 1], mask_paths=masks))
    assert (targets == np.where((ids < 2000) & ((ids + 1) % 3 == 0), -100, ids + 1)).all()
    with pytest.raises(ValueError, match="mask_paths is empty"):
        TokenStream(chat, 32, 9, mask_paths=[])
