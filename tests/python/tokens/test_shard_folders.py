"""A folder stands for its shards, and never for a part of them."""

import os
from pathlib import Path

import numpy as np
import pytest

from bedplate import TokenLoader, TokenStream
from bedplate.tokens import ShardWriter


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("data[1]")


def write(name, tokens=(1, 2, 3)):
    with ShardWriter(f"data[1]/{name}", 1000) as writer:
        writer.write(tokens)


def shards(paths="data[1]"):
    return [os.path.basename(path) for path in TokenStream(paths, 1, 2).shards]


def test_a_folder_gives_its_own_token_files_in_order():
    os.mkdir("data[1]/below.bin")
    for name in ("b", "a", ".hidden", "below.bin/c"):
        write(name)
    np.save("data[1]/c.npy", np.arange(3))
    Path("data[1]/README.md").write_text("Not tokens.")
    assert shards() == shards("data[1]/") == ["a.bin", "b.bin", "c.npy"]


def test_an_index_without_its_tokens_is_an_error():
    write("a")
    write("b")
    os.remove("data[1]/b.bin")
    with pytest.raises(FileNotFoundError, match=r"b\.bin"):
        shards()


@pytest.mark.parametrize("first", [0, 1])
def test_a_numbered_set_must_be_whole(first):
    write(f"part-{first}-of-2")
    with pytest.raises(ValueError, match=r"only 1 of the 2 shards named part-\*-of-2\.bin"):
        shards()
    assert len(shards("data*/*.bin")) == 1
    write(f"part-{first + 1}-of-2")
    assert len(shards()) == 2


def test_an_unfinished_folder_is_refused_by_name_and_by_pattern(monkeypatch):
    Path("data[1]/tokenize.json").write_text("{}")
    with pytest.raises(ValueError, match="has not finished this folder: it has no shard"):
        shards()
    write("shard-00001-of-00002")
    monkeypatch.chdir("data[1]")
    for paths in (".", "*.bin", "../*/*.bin", "*", sorted(os.listdir())):
        with pytest.raises(ValueError, match="has not finished this folder: only 1 of its 2"):
            shards(paths)


def test_the_record_of_tokenize_is_not_a_shard():
    Path("data[1]/tokenize.json").write_text('{"tokenizer": "gpt2"}')
    write("shard-00000-of-00001")
    for paths in ("data*/*", sorted(Path("data[1]").iterdir())):
        assert shards(paths) == ["shard-00000-of-00001.bin"]


def test_training_and_validation_files_are_not_mixed():
    write("web_train_01")
    write("web_interval")
    assert len(shards()) == 2
    write("web_val_00")
    with pytest.raises(ValueError, match=r"both web_train_01\.bin and web_val_00\.bin"):
        shards()
    with pytest.raises(ValueError, match="which would be mixed"):
        TokenLoader("data[1]", 2, 0)


def test_labels_are_not_read_as_more_tokens():
    np.save("data[1]/input_ids.npy", [5, 6, 7])
    np.save("data[1]/labels_mask.npy", [False, True, True])
    assert TokenStream("data[1]", 1, 2, loss_masks=True).shards[0].endswith("input_ids.npy")
    np.save("data[1]/labels.npy", [1])
    with pytest.raises(ValueError, match=r"both input_ids\.npy and labels\.npy"):
        shards()


def test_a_loader_numbers_its_starts_through_a_folders_shards():
    write("a", range(10))
    write("b", range(100, 103))
    write("c", range(200, 207))
    loader = TokenLoader("data[1]", 4, 0)
    starts = [0, 1, 2, 3, 4, 5, 200, 201, 202]
    ids, targets = loader.next_batch(9000, 4)
    assert (targets == ids[:, :1] + [1, 2, 3, 4]).all()
    found, counts = np.unique(ids[:, 0], return_counts=True)
    assert found.tolist() == starts and abs(counts - 1000).max() < 150
    assert loader.seq_batch(0, 4, 4)[0][:, 0].tolist() == [0, 4, 0, 4]
    assert loader.seq_batch(1, 4, 2)[0][:, 0].tolist() == [100, 201, 203, 1]
    assert loader.num_tokens == 20
    with pytest.raises(ValueError, match=r"a\.bin: a row of 10 needs 11 tokens"):
        loader.next_batch(1, 10)
