"""Epochs, restarts and states in hand-written training loops."""

import itertools
import pickle

import pytest
import torch
from tokens_files import one_pass, starts, take, write_counting_shards
from torch.utils.data import DataLoader

from bedplate import TokenStream
from bedplate.torch import TokenDataLoader, TokenDataset

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture
def shards(tmp_path):
    """22 windows of 8, so that an epoch does not end with a whole batch."""
    return write_counting_shards(tmp_path / "data", [100, 85])


def epoch_of(shards, epoch):
    return take(TokenStream(shards, 22, 8), epoch + 1)[22 * epoch :][:20]


def loader_of(shards, **options):
    return TokenDataLoader(TokenDataset(shards, 4, 8, epochs=1), **options)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize("kind", [TokenDataLoader, DataLoader])
def test_each_epoch_has_the_order_of_the_endless_streams(shards, kind, options):
    loader = kind(TokenDataset(shards, 4, 8, epochs=1), batch_size=None, **options)
    for epoch in [0, 1, 4, 1, 0]:
        loader.dataset.set_epoch(epoch)
        assert len(loader) == 5
        assert one_pass(loader) == one_pass(loader) == epoch_of(shards, epoch)


def test_every_epoch_pads_its_own_last_batch(shards):
    dataset = TokenDataset(shards, 4, 8, epochs=1, pad_last=True)
    dataset.set_epoch(2)
    rows = torch.cat([targets[:, 0] for _, targets in dataset]).tolist()
    assert rows == [start + 1 for start in take(TokenStream(shards, 22, 8), 3)[44:]] + [-100] * 2


def test_a_loop_that_counts_its_batches_gets_whole_passes(shards):
    loader, expected = loader_of(shards), epoch_of(shards, 0)
    loader.seek(12)
    passes = [one_pass(itertools.islice(loader, len(loader))) for _ in range(3)]
    assert passes == [expected[12:], expected, expected]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_restarting_loader_always_gives_the_same_rows(shards, workers):
    loader = loader_of(shards, restart=True, num_workers=workers)
    assert [take(iter(loader), 2) for _ in range(3)] == [epoch_of(shards, 0)[:8]] * 3


def test_a_resumed_epoch_continues_and_an_earlier_one_is_refused(shards):
    first, resumed = loader_of(shards), loader_of(shards)
    first.set_epoch(2)
    seen = take(iter(first), 2)
    resumed.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="count epochs from 2"):
        resumed.set_epoch(0)
    resumed.set_epoch(resumed.epoch)
    assert seen + one_pass(resumed) == epoch_of(shards, 2)
    endless = TokenStream(shards, 4, 8)
    endless.load_state_dict(first.state_dict())
    assert take(endless, 3) == epoch_of(shards, 2)[8:]
    resumed.seek(0)
    assert (resumed.epoch, one_pass(resumed)) == (0, epoch_of(shards, 0))


def test_moving_the_dataset_moves_its_loader(shards):
    loader = loader_of(shards)
    start, batches = loader.state_dict(), iter(loader)
    next(batches)
    loader.dataset.load_state_dict(start)
    with pytest.raises(RuntimeError, match="iterate anew"):
        next(batches)
    assert take(iter(loader), 2) == epoch_of(shards, 0)[:8]
    loader.dataset.set_epoch(1)
    assert one_pass(loader) == epoch_of(shards, 1)


def test_an_endless_stream_carries_on_or_refuses_epochs(shards):
    with pytest.raises(ValueError, match="epochs=1"):
        TokenDataset(shards, 4, 8).set_epoch(1)
    loader, seen = TokenDataLoader(TokenDataset(shards, 4, 8)), []
    for epoch in range(3):
        loader.set_epoch(epoch)
        seen += take(iter(loader), 2)
    assert seen == take(TokenStream(shards, 4, 8), 6)


def test_the_datasets_state_follows_a_pass_unless_workers_run_it(shards):
    dataset, resumed = TokenDataset(shards, 4, 8), TokenDataset(shards, 4, 8)
    seen = take(iter(DataLoader(dataset, batch_size=None)), 3)
    resumed.load_state_dict(dataset.state_dict())
    assert seen + take(iter(resumed), 2) == take(TokenStream(shards, 4, 8), 5)
    take(iter(DataLoader(dataset, batch_size=None, num_workers=1)), 1)
    with pytest.raises(RuntimeError, match="state_after"):
        dataset.state_dict()


def test_a_pickled_loader_keeps_its_place(shards):
    loader = loader_of(shards)
    loader.set_epoch(1)
    assert take(iter(loader), 2) + one_pass(pickle.loads(pickle.dumps(loader))) == epoch_of(
        shards, 1
    )


def test_a_dataset_pickled_by_the_first_release_opens(shards):
    lock = pickle.loads(b"cbedplate.torch\n_ProcessLock\n)R.")
    attributes = {"_assumed_placement": None, "_global_batch": 4, "_stream_lock": lock}
    stream = TokenStream(shards, 4, 8, epochs=1)
    dataset = TokenDataset.__new__(TokenDataset)
    dataset.__setstate__({**attributes, "_stream": stream, "_start": torch.tensor(8)})
    assert one_pass(dataset) == epoch_of(shards, 0)[8:]


@pytest.mark.parametrize("workers", [0, 1])
def test_documents_arrive_as_tensors(shards, workers):
    loader = TokenDataLoader(TokenDataset(shards, 4, 8, eos_token=77), num_workers=workers)
    batch, arrays = next(iter(loader)), next(TokenStream(shards, 4, 8, eos_token=77))
    assert batch._fields == arrays._fields
    assert all(map(torch.equal, batch, map(torch.from_numpy, arrays)))


def test_the_shortcut_past_pytorchs_iterator_cannot_be_told_from_it(shards):
    def first_batch_and_random_number(loader):
        torch.manual_seed(0)
        batch = next(iter(loader))
        return type(batch), starts(batch), float(torch.rand(()))

    plain = DataLoader(TokenDataset(shards, 4, 8), batch_size=None)
    assert first_batch_and_random_number(loader_of(shards)) == first_batch_and_random_number(plain)
    assert next(iter(loader_of(shards, collate_fn=len))) == 2


def test_later_epochs_keep_their_shards_when_the_folders_change(shards, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader = TokenDataLoader(TokenDataset("data", 4, 8, epochs=1))
    (tmp_path / "data/more.npy").write_bytes(shards[0].read_bytes())
    monkeypatch.chdir("data")
    for epoch in (1, 2):
        loader.set_epoch(epoch)
        assert one_pass(loader) == epoch_of(shards, epoch)
