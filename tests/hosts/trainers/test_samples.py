"""TokenSamples, and what a Hugging Face model makes of its items."""

import pickle

import numpy as np
import pytest
import torch
from tokens_files import write_counting_shards, write_npy
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainingArguments,
    default_data_collator,
)

from bedplate import TokenStream
from bedplate.tokens import ShardWriter
from bedplate.torch import TokenDataLoader, TokenSamples


@pytest.fixture
def shards(tmp_path):
    """5 windows of 8."""
    return write_counting_shards(tmp_path / "data", [25, 20])


def firsts(samples):
    return [int(item["input_ids"][0]) for item in samples]


def test_items_are_the_windows_in_file_order(shards):
    samples = TokenSamples(shards, 8)
    assert firsts(samples) == firsts(pickle.loads(pickle.dumps(samples))) == [0, 8, 16, 25, 33]
    assert len(samples) == 5
    assert firsts([samples[-1], samples[np.int64(1)]]) == [33, 8]
    with pytest.raises(IndexError):
        samples[-6]


@pytest.mark.parametrize(
    "options",
    [{}, {"eos_token": 10}, {"dtype": "int32", "target_dtype": "int64", "eos_token": 10}],
)
def test_a_loaders_batch_has_the_streams_rows(shards, options):
    order, samples = [3, 0, -1, 3, 1], TokenSamples(shards, 8, **options)
    [batch] = torch.utils.data.DataLoader(samples, batch_sampler=[order])
    ids, targets, *documents = next(TokenStream(shards, 5, 8, shuffle=False, **options))
    expected = {"input_ids": ids, "labels": np.hstack([ids[:, :1], targets[:, :-1]])}
    if documents:
        expected["position_ids"] = documents[0]
    torch.testing.assert_close(batch, {k: torch.from_numpy(v[order]) for k, v in expected.items()})
    assert samples.__getitems__([]) == []
    with pytest.raises(IndexError, match="index 5 is out of range"):
        samples.__getitems__([0, 5])


def test_a_loader_uses_the_items_of_a_subclass(shards):
    class Firsts(TokenSamples):
        def __getitem__(self, index):
            return super().__getitem__(index)["input_ids"][0]

    [batch] = torch.utils.data.DataLoader(Firsts(shards, 8), 5)
    assert batch.tolist() == [0, 8, 16, 25, 33]


def test_a_model_learns_to_predict_the_next_token(shards):
    shape = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=8, **shape)).eval()
    output = model(**default_data_collator(list(TokenSamples(shards, 8))))
    targets = torch.from_numpy(next(TokenStream(shards, 5, 8, shuffle=False))[1])
    loss = torch.nn.functional.cross_entropy(output.logits[:, :-1].mT, targets[:, :-1])
    torch.testing.assert_close(output.loss, loss)


def test_options_reach_the_stream(shards, tmp_path):
    path = write_npy(tmp_path / "text.npy", np.array([5, 6, 0, 7, 8], np.uint16))
    assert TokenSamples(path, 4, eos_token=0)[0]["position_ids"].tolist() == [0, 1, 2, 0]
    mixture = {"weights": [3, 1], "seed": 7}
    expected = next(TokenStream(shards, 12, 8, **mixture))[0][:, 0].tolist()
    assert firsts(TokenSamples(shards, 8, samples=12, **mixture)) == expected


def test_masked_tokens_are_left_out_of_the_labels(tmp_path):
    with ShardWriter(tmp_path / "chat", vocab_size=100, loss_masks=True) as writer:
        writer.write([5, 6, 7, 8, 9], loss_mask=[1, 0, 1, 0, 1])
    assert TokenSamples(tmp_path, 4)[0]["labels"].tolist() == [-100, -100, 7, -100]


def test_trainer_gets_the_loss_that_the_saved_columns_give(tmp_path):
    ids = np.arange(64).reshape(8, 8) % 50
    attention = np.arange(8) < np.arange(8)[:, None] % 3 + 5
    labels = np.where(attention & (np.arange(8) >= 4), ids, -100)
    columns = {"input_ids": ids, "attention_mask": attention.astype(int), "labels": labels}
    for name, column in columns.items():
        np.save(tmp_path / name, column)
    plain = [{name: torch.tensor(rows[i]) for name, rows in columns.items()} for i in range(8)]
    shape = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=8, **shape))
    trainer = Trainer(model, TrainingArguments(tmp_path / "out", use_cpu=True))
    loss = trainer.evaluate(TokenSamples(tmp_path, 8, packing="rows"))["eval_loss"]
    assert loss == pytest.approx(trainer.evaluate(plain)["eval_loss"])


def test_mistakes_are_named(shards):
    with pytest.raises(TypeError, match="no rank, world_size"):
        TokenSamples(shards, 8, rank=0, world_size=2)
    with pytest.raises(ValueError, match="give samples"):
        TokenSamples(shards, 8, weights=[1, 1])
    with pytest.raises(TypeError, match="plain DataLoader"):
        TokenDataLoader(TokenSamples(shards, 8))
