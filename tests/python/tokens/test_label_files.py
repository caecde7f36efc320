"""Hugging Face's labels, saved beside their input ids, serve as a loss mask."""

import os

import numpy as np
import pytest

from bedplate import TokenLoader, TokenStream

pytestmark = pytest.mark.filterwarnings("error")

IDS = np.arange(2, 1002).reshape(100, 10)
LABELS = np.where(IDS % 3 == 0, -100, IDS)


@pytest.fixture(autouse=True)
def input_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("input_ids.npy", IDS)


def targets_of(paths, **options):
    stream = TokenStream(paths, 100, 9, packing="rows", shuffle=False, **options)
    assert len(stream.shards) == 1
    return next(stream)[1].tolist()


@pytest.mark.parametrize("stored", ["<i2", "<u2", "<i4", ">i4", "<u4", "<i8", ">i8"])
@pytest.mark.parametrize("delivered", ["int32", "int64"])
def test_labels_of_any_integer_type_become_the_targets(stored, delivered):
    np.save("labels.npy", LABELS.astype(stored))
    np.save("attention_mask.npy", np.ones_like(IDS))
    for paths in (".", "*.npy", "input_ids.npy"):
        assert targets_of(paths, loss_masks=True, target_dtype=delivered) == LABELS[:, 1:].tolist()
    assert targets_of("input_ids.npy", mask_paths="labels.npy") == LABELS[:, 1:].tolist()


@pytest.mark.parametrize("paths", [".", "input_ids.npy"])
def test_labels_are_not_ignored_in_silence(paths):
    np.save("labels.npy", LABELS)
    with pytest.warns(UserWarning, match="1 of the 1 shards have a loss mask"):
        assert targets_of(paths) == IDS[:, 1:].tolist()
    assert targets_of(paths, loss_masks=False) == IDS[:, 1:].tolist()
    with pytest.warns(UserWarning, match="TokenLoader does not apply"):
        assert TokenLoader(paths, 9, 0).num_tokens == IDS.size


def test_labels_apply_to_packed_documents():
    np.save("input_ids.npy", [5, 6, 7, 1, 8, 9, 1])
    np.save("labels.npy", [-100, -100, 7, 1, 8, 9, -100])
    stream = TokenStream(".", 1, 8, packing="best_fit", eos_token=1, loss_masks=True)
    assert next(stream).targets.tolist() == [[-100, 7, 1, -100, 9, -100, -100, -100]]


@pytest.mark.parametrize("labels", [np.roll(LABELS, -1, axis=1), IDS % 2], ids=["shifted", "tags"])
def test_labels_that_are_not_the_tokens_fail_their_batch(labels):
    np.save("labels.npy", labels)
    with pytest.raises(ValueError, match=r"labels\.npy has labels that are neither -100 nor"):
        targets_of(".", loss_masks=True)


@pytest.mark.parametrize(
    ("labels", "cut", "message"),
    [
        (LABELS, 800, "labels.npy"),
        (LABELS, 0, "labels.npy has 0 bytes"),
        (LABELS[:-1], None, "990 values"),
        (LABELS[:9], None, "90 values"),
        (LABELS * 1.0, None, "holds float64, but labels are integers"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, cut, message):
    np.save("attention_mask.npy", np.ones_like(IDS))
    np.save("labels.npy", labels)
    if cut is not None:
        os.truncate("labels.npy", cut)
    with pytest.raises(ValueError, match=message):
        targets_of("input_ids.npy", loss_masks=True)


@pytest.mark.parametrize("name", ["lm_labels", "labels0", "targets"])
def test_labels_of_another_name_draw_a_warning_and_can_be_named(name):
    np.save("attention_mask.npy", np.ones_like(IDS))
    np.save(name, LABELS.ravel())
    with pytest.warns(UserWarning, match="1 of the 1 shards have no labels of their own name"):
        targets_of("input_ids.npy", loss_masks=True)
    assert targets_of("input_ids.npy", mask_paths=f"{name}.npy") == LABELS[:, 1:].tolist()
    with pytest.raises(ValueError, match="seem to be labels"):
        targets_of(f"{name}.npy", row_tokens=10, loss_masks=False)


@pytest.mark.parametrize("name", ["token_type_ids", "position_ids", "lengths", "chat_labels"])
def test_a_folders_other_columns_are_not_read_as_tokens(name):
    np.save("labels.npy", LABELS)
    np.save(name, np.zeros_like(IDS))
    with pytest.raises(ValueError, match=f"both input_ids.npy and {name}.npy"):
        targets_of(".", loss_masks=True)


def test_rows_that_are_padded_on_the_left_are_refused():
    np.save("labels.npy", LABELS)
    np.save("attention_mask.npy", np.arange(10) >= np.arange(100)[:, None] % 3)
    with pytest.raises(ValueError, match=r"attention_mask\.npy pads on the left"):
        targets_of(".", loss_masks=True)
    assert targets_of(".", mask_paths="labels.npy") == LABELS[:, 1:].tolist()


@pytest.mark.parametrize("name", ["mask", "input_mask", "attention_mask"])
@pytest.mark.parametrize("labels", [LABELS, IDS], ids=["prompts", "a copy"])
def test_labels_apply_together_with_a_mask_that_may_mark_only_padding(name, labels):
    is_token = np.arange(10) < np.arange(100)[:, None] % 5 + 6
    np.save("labels.npy", labels)
    np.save(name, is_token)
    assert targets_of(".", loss_masks=True) == np.where(is_token, labels, -100)[:, 1:].tolist()


@pytest.mark.parametrize("dtype", [int, object])
def test_a_classifiers_labels_are_no_mask(dtype):
    np.save("labels.npy", np.arange(len(IDS), dtype=dtype) % 2)
    assert targets_of("input_ids.npy") == IDS[:, 1:].tolist()


def test_a_raw_shard_warns_of_labels_of_another_name():
    IDS.astype("u2").tofile("chat.bin")
    np.save("chat_targets.npy", LABELS)
    with pytest.warns(UserWarning, match="no labels of their own name"):
        targets_of("chat.bin", token_dtype="u2", row_tokens=10, loss_masks=True)


def test_a_corpus_may_have_a_columns_word_in_its_name():
    os.rename("input_ids.npy", "arxiv.npy")
    np.save("type_theory.npy", IDS)
    assert len(TokenStream(".", 1, 9, packing="rows").shards) == 2


def test_a_loss_mask_comes_before_labels():
    np.save("labels.npy", LABELS)
    np.save("loss_mask.npy", IDS % 2)
    assert targets_of(".", loss_masks=True) == np.where(IDS % 2, IDS, -100)[:, 1:].tolist()


def test_a_loader_reads_a_mask_that_it_is_given():
    np.save("loss_mask.npy", IDS % 2)
    assert TokenLoader("loss_mask.npy", 9, 0).num_tokens == IDS.size
