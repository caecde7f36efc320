"""Each recipe of docs/trainers.md, killed and resumed, with every window counted."""

import io
import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import lightning
import pytest
import torch
from doc_blocks import TRAINERS_PAGE, blocks_of
from ranks import run_ranks
from tokens_files import starts, write_counting_shards
from transformers import GPT2Config, GPT2LMHeadModel, Trainer  # noqa: F401 (once, not in each rank)

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

HOSTS = ["transformers", "lightning", "accelerate", "torchdata"]
RECIPES = dict(zip(HOSTS, (code for _, code in blocks_of(TRAINERS_PAGE)), strict=True))
LENGTH, BATCH, VALID = 64, 4, 4000
TRAIN_WINDOWS = [shard * 1537 + row * LENGTH for shard in range(2) for row in range(24)]
VALID_WINDOWS = [VALID + row * LENGTH for row in range(32)]


class Recorder:
    """Logs the rows that reach a model, and calls `kill` after `last_step`."""

    def __init__(self, log, last_step, processes, kill):
        self.log, self.steps_left, self.processes, self.kill = log, last_step, processes, kill

    def follow(self, model):
        """Counts steps in a buffer, which is saved and loaded with the weights."""
        self.model = model
        model.register_buffer("steps", torch.zeros(1))

    def __call__(self, ids):
        assert self.processes == 1 or torch.distributed.get_world_size() == self.processes
        rows = starts((ids, ids + 1))
        self.model.steps += rows[0] < VALID
        if rows[0] < VALID and self.steps_left is not None:
            if self.steps_left == 0:
                self.kill()
            self.steps_left -= 1
        with self.log.open("a") as log:
            print(json.dumps(rows), file=log)


def kill_now():
    try:
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
    finally:
        os.killpg(0, signal.SIGKILL)


def kill_during_the_next_save():
    """It cuts short the first file that PyTorch writes, or that Lightning moves into place."""

    def cutting(write):
        def cut(source, target, **options):
            write(source, target, **options)
            if not isinstance(target, io.BytesIO):
                os.truncate(target, 100)
                kill_now()

        return cut

    torch.save, shutil.move = cutting(torch.save), cutting(shutil.move)


class Model(torch.nn.Module):
    def __init__(self, record):
        super().__init__()
        self.weight, self.record = torch.nn.Parameter(torch.zeros(1)), record

    def forward(self, ids, targets):
        assert torch.equal(targets, ids + 1)
        self.record(ids)
        return self.weight.sum()


class LightningModel(Model, lightning.LightningModule):
    def training_step(self, batch):
        return self(*batch)

    def validation_step(self, batch):
        self(*batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def make_model(host, record):
    if host != "transformers":
        return LightningModel(record) if host == "lightning" else Model(record)
    shape = {"n_positions": LENGTH, "n_embd": 2, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=6100, bos_token_id=0, eos_token_id=0, **shape))
    model.transformer.wte.register_forward_pre_hook(lambda _, inputs: record(inputs[0]))
    return model


def run_recipe(host, processes, workers, last_step, kill=kill_now, save_every=5):
    """The global batches of a run's training steps, and the rows of each validation after one."""
    logs = [Path(f"{rank}.log") for rank in range(processes)]
    for log in logs:
        log.write_text("")

    def work(rank):
        torch.set_num_threads(1)
        recorder = Recorder(logs[rank], last_step, processes, kill)
        model = make_model(host, recorder)
        recorder.follow(model)
        if host == "torchdata" and processes > 1:
            torch.distributed.init_process_group("gloo")
            model = torch.nn.parallel.DistributedDataParallel(model)
        given = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1)}
        numbers = {"processes": processes, "workers": workers, "save_every": save_every}
        exec(RECIPES[host], given | numbers)
        assert recorder.model.steps.item() == 3 * len(TRAIN_WINDOWS) // BATCH // processes

    assert run_ranks(processes, work) == [-signal.SIGKILL if last_step else 0] * processes
    by_rank = [map(json.loads, log.read_text().splitlines()) for log in logs]
    batches = [list(itertools.chain(*parts)) for parts in zip(*by_rank, strict=True)]
    steps, validations = [], []
    for is_training, run in itertools.groupby(batches, lambda rows: rows[0] < VALID):
        if is_training:
            steps += run
        elif steps:
            validations.append(list(itertools.chain(*run)))
    return steps, validations


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_counting_shards(tmp_path / "train", [1537, 1537])
    write_counting_shards(tmp_path / "valid", [2049], first=VALID)


def assert_three_epochs(steps):
    epochs = list(itertools.batched(itertools.chain(*steps), len(TRAIN_WINDOWS)))
    assert [sorted(epoch) for epoch in epochs] == [TRAIN_WINDOWS] * 3
    assert len(set(epochs)) == 3


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize(
    ("processes", "workers", "kill"),
    [
        (1, 0, kill_now),
        (1, 0, kill_during_the_next_save),
        (2, 2, kill_now),
        pytest.param(1, 2, kill_now, marks=pytest.mark.full),
        pytest.param(2, 0, kill_now, marks=pytest.mark.full),
    ],
)
def test_a_killed_run_resumes_and_sees_every_window_once_an_epoch(host, processes, workers, kill):
    steps_per_epoch = len(TRAIN_WINDOWS) // BATCH // processes
    killed, early_validations = run_recipe(host, processes, workers, steps_per_epoch + 6, kill)
    resumed, late_validations = run_recipe(host, processes, workers, None)

    saved = 3 * steps_per_epoch - len(resumed)
    assert steps_per_epoch < saved < len(killed), "it must resume from within the second epoch"
    assert resumed[: len(killed) - saved] == killed[saved:]
    assert_three_epochs(killed[:saved] + resumed)
    assert early_validations[:1] + late_validations == [VALID_WINDOWS] * 3


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize(("save_every", "run_lengths"), [(6, [12, 12]), (6, [12, 6]), (14, [14])])
def test_runs_that_end_just_after_a_save_add_up_to_three_epochs(host, save_every, run_lengths):
    """An epoch has 12 steps. So some end on its last batch, and some save less often than that."""
    runs = [run_recipe(host, 1, 0, steps, save_every=save_every) for steps in [*run_lengths, None]]
    assert_three_epochs(step for steps, _ in runs for step in steps)


def test_trainer_passes_over_a_folder_that_another_rank_had_not_finished():
    run_recipe("transformers", 2, 0, 10)
    os.truncate("checkpoints/checkpoint-10/rng_state_1.pth", 0)
    resumed, _ = run_recipe("transformers", 2, 0, None)
    assert len(resumed) == 18 - 5
