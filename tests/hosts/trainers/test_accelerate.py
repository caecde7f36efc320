"""accelerate beyond its recipe: the other ways to plug a dataset in are right, or refused."""

import pytest
import torch
from accelerate import Accelerator, PartialState
from ranks import run_ranks
from tokens_files import one_pass, starts, take, write_counting_shards
from torch.utils.data import DataLoader

from bedplate import TokenStream
from bedplate.torch import TokenDataLoader, TokenDataset

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture
def shards(tmp_path):
    """24 windows of 8."""
    return write_counting_shards(tmp_path / "data", [193])


def test_two_ranks_are_never_split_twice_nor_left_unsplit(shards):
    def work(rank):
        accelerator = Accelerator()
        expected = take(TokenStream(shards, 4, 8, rank=rank, world_size=2), 3)
        alone = TokenDataset(shards, 4, 8, rank=0, world_size=1, epochs=1)
        assert one_pass(accelerator.prepare(TokenDataLoader(alone))) == expected
        plain = DataLoader(TokenDataset(shards, 4, 8, epochs=1), batch_size=None)
        with pytest.raises(RuntimeError, match="prepare a TokenDataLoader"):
            one_pass(accelerator.prepare(plain))

    assert run_ranks(2, work) == [0, 0]


@pytest.mark.parametrize("workers", [0, 1])
def test_one_rank_with_a_plain_loader_or_skipped_batches(shards, workers):
    def plain(**options):
        dataset = TokenDataset(shards, 4, 8, epochs=1, **options)
        return DataLoader(dataset, batch_size=None, num_workers=workers)

    def work(_):
        accelerator = Accelerator()
        expected = take(TokenStream(shards, 4, 8), 12)
        prepared = accelerator.prepare(plain())
        assert one_pass(prepared) + one_pass(prepared) == expected
        with pytest.raises(RuntimeError, match="cumulative_lengths"):
            one_pass(accelerator.prepare(plain(eos_token=3)))

        loader = accelerator.prepare(TokenDataLoader(plain().dataset, num_workers=workers))
        assert one_pass(accelerator.skip_first_batches(loader, 2)) == expected[8:24]
        loader.seek(8)
        with pytest.raises(RuntimeError, match="already resumed"):
            one_pass(accelerator.skip_first_batches(loader, 2))

    assert run_ranks(1, work) == [0]


def test_a_prepared_loader_ends_an_accumulation_and_moves_its_batches(shards):
    def work(_):
        accelerator = Accelerator(gradient_accumulation_steps=4)
        model = accelerator.prepare(torch.nn.Linear(1, 1))
        loader = accelerator.prepare(TokenDataLoader(TokenDataset(shards, 4, 8, epochs=1)))
        PartialState().device = torch.device("meta")
        syncs = []
        for ids, _ in loader:
            assert ids.is_meta
            with accelerator.accumulate(model):
                syncs.append(accelerator.sync_gradients)
        assert syncs == [False, False, False, True, False, True]

    assert run_ranks(1, work) == [0]


def test_a_checkpoint_goes_on_with_more_shards(tmp_path):
    shards = write_counting_shards(tmp_path / "data", [97, 97])

    def prepared(paths, **options):
        accelerator = Accelerator()
        dataset = TokenDataset(paths, 4, 8, epochs=1)
        return accelerator, accelerator.prepare(TokenDataLoader(dataset, **options))

    def work(_):
        accelerator, loader = prepared(shards[:1])
        seen = starts(next(iter(loader)))
        accelerator.save_state(tmp_path / "checkpoint")
        accelerator, loader = prepared(shards, allow_changes=True)
        accelerator.load_state(tmp_path / "checkpoint")
        assert sorted(seen + one_pass(loader)) == sorted(take(TokenStream(shards, 4, 8), 6))

    assert run_ranks(1, work) == [0]
