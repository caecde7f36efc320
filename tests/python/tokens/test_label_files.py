"""Hugging Face's labels, saved beside their input ids, serve as a loss mask."""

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


def test_a_classifiers_labels_are_no_mask():
    np.save("labels.npy", np.arange(len(IDS)) % 2)
    assert targets_of("input_ids.npy") == IDS[:, 1:].tolist()


def test_a_loss_mask_comes_before_labels():
    np.save("labels.npy", LABELS)
    np.save("loss_mask.npy", IDS % 2)
    assert targets_of(".", loss_masks=True) == np.where(IDS % 2, IDS, -100)[:, 1:].tolist()


def test_a_loader_reads_a_mask_that_it_is_given():
    np.save("loss_mask.npy", IDS % 2)
    assert TokenLoader("loss_mask.npy", 9, 0).num_tokens == IDS.size
