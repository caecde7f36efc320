"""Packed rows and loss masks through the PyTorch classes, and into a real model."""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models
from tokens_files import write_indexed, write_npy
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    DataCollatorForLanguageModeling,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
)

from bedplate import TokenStream
from bedplate.torch import TokenDataLoader, TokenDataset, TokenSamples

LENGTH = 16
LENGTHS = [9, 3, 16, 7, 5, 2, 11, 4, 6, 12]
DOCUMENTS = np.split(np.arange(2, 2 + sum(LENGTHS)), np.cumsum(LENGTHS)[:-1])


@pytest.fixture
def corpus(tmp_path):
    folder = tmp_path / "corpus"
    folder.mkdir()
    write_indexed(folder / "chat.bin", DOCUMENTS)
    write_indexed(folder / "chat_loss_mask.bin", [tokens % 4 != 0 for tokens in DOCUMENTS])
    return folder


@pytest.mark.filterwarnings("error:in .*, each document")
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_packed_batch_has_the_loss_of_its_documents_one_by_one(corpus, tmp_path, attention):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=99,
        num_hidden_layers=1,
        initializer_range=0.5,
        attn_implementation=attention,
        **sizes,
    )
    model = LlamaForCausalLM(config).eval()
    total = count = 0
    for tokens in DOCUMENTS:
        ids = torch.tensor(tokens)[None]
        labels = torch.where(ids % 4 != 0, ids, -100)
        if targets := int((labels[:, 1:] != -100).sum()):
            total += model(input_ids=ids, labels=labels).loss.item() * targets
            count += targets
    expected = pytest.approx(total / count, rel=1e-5)

    samples = TokenSamples(corpus, LENGTH, packing="best_fit")
    assert len(samples) == 5
    batch = torch.utils.data.default_collate([samples[row] for row in range(len(samples))])
    assert model(**batch, use_cache=False).loss.item() == expected
    del batch["position_ids"]
    assert model(**batch, use_cache=False).loss.item() != expected

    arguments = TrainingArguments(tmp_path / "run", max_steps=1, use_cpu=True, save_strategy="no")
    trainer = Trainer(model, arguments, train_dataset=samples, eval_dataset=samples)
    assert trainer.evaluate()["eval_loss"] == expected
    assert trainer.train().training_loss == expected

    words = Tokenizer(models.WordLevel({"pad": 0}, "pad"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad")

    def loss(samples, **options):
        return Trainer(model, arguments, eval_dataset=samples, **options).evaluate()["eval_loss"]

    apart = loss(samples)
    with pytest.warns(UserWarning, match="DataCollatorWithPadding.*default_data_collator"):
        joined = loss(TokenSamples(corpus, LENGTH, packing="best_fit"), processing_class=tokenizer)
    assert joined != pytest.approx(apart, rel=1e-5)
    relabels = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    for options in ({}, {"packing": "documents", "loss_masks": False}):
        with pytest.raises(ValueError, match="replaces the labels"):
            loss(TokenSamples(corpus, LENGTH, **options), data_collator=relabels)
    with pytest.raises(ValueError, match="replaces the labels"):
        loss(samples, data_collator=relabels)  # Other loaders have used it before.
    plain = TokenSamples(corpus, LENGTH, loss_masks=False)
    assert loss(plain, data_collator=relabels) == pytest.approx(loss(plain))


LINEAR = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 8}
LINEAR |= {f"linear_{part}_head_dim": 4 for part in ("key", "value")}
JOINING_MODELS = {
    "bloom": {},
    "mpt": {},
    "mamba": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": LINEAR,
}


@pytest.mark.parametrize("kind", JOINING_MODELS)
def test_a_model_that_joins_documents_is_warned_of_and_the_remedy_parts_them(
    kind, corpus, tmp_path
):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "vocab_size": 99}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.5}
    config = AutoConfig.for_model(kind, **sizes, **JOINING_MODELS[kind])
    model = AutoModelForCausalLM.from_config(config).eval()
    losses = [
        model(input_ids=ids, labels=ids).loss.item() * (ids.numel() - 1)
        for ids in (torch.tensor(tokens)[None] for tokens in DOCUMENTS)
    ]
    expected = pytest.approx(sum(losses) / (sum(LENGTHS) - len(LENGTHS)), rel=1e-5)
    arguments = TrainingArguments(tmp_path / "run", use_cpu=True, per_device_eval_batch_size=10)

    def loss(packing):
        samples = TokenSamples(corpus, LENGTH, packing=packing, loss_masks=False)
        return Trainer(model, arguments, eval_dataset=samples).evaluate()["eval_loss"]

    with pytest.warns(UserWarning, match=f"in {type(model).__name__}, each document"):
        assert loss("best_fit") != expected
    assert loss("documents") == expected


def test_samples_are_the_stored_rows_with_their_masks(tmp_path):
    rows = np.arange(2, 42).reshape(5, 8)
    write_npy(tmp_path / "input_ids.npy", rows)
    write_npy(tmp_path / "label_mask.npy", rows % 3 != 0)
    samples = TokenSamples(tmp_path, 8, packing="rows")
    assert [item["input_ids"].tolist() for item in samples] == rows.tolist()
    labels = np.where(rows % 3, rows, -100)[:, 1:]
    assert [item["labels"][1:].tolist() for item in samples] == labels.tolist()
    with pytest.warns(UserWarning, match="separate rows"):
        TokenSamples(tmp_path, 8)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_gives_the_streams_packed_batches_across_epochs_and_a_resume(corpus, workers):
    options = {"packing": "best_fit", "mask_paths": corpus / "chat_loss_mask"}

    def new_loader():
        dataset = TokenDataset(corpus, 1, LENGTH, epochs=1, **options)
        return TokenDataLoader(dataset, num_workers=workers)

    loader = new_loader()
    batches = list(loader)
    loader.set_epoch(1)
    batches.append(next(iter(loader)))
    resumed = new_loader()
    resumed.load_state_dict(loader.state_dict())
    batches.extend(resumed)
    expected = TokenStream(corpus, 1, LENGTH, epochs=2, **options)
    for ours, theirs in zip(batches, expected, strict=True):
        assert [field.tolist() for field in ours] == [field.tolist() for field in theirs]
