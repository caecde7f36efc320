"""torchdata's StatefulDataLoader beyond its recipe."""

import pytest
from tokens_files import one_pass, take, write_counting_shards
from torch.utils.data import IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from bedplate import TokenStream
from bedplate.torch import TokenDataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture
def shards(tmp_path):
    """20 windows of 8."""
    return write_counting_shards(tmp_path / "data", [161])


def loader_of(shards, batch=4, workers=0, persistent=False, **options):
    dataset = TokenDataset(shards, batch, 8, **options)
    return StatefulDataLoader(dataset, None, num_workers=workers, persistent_workers=persistent)


@pytest.mark.parametrize("workers", [0, 2])
def test_fewer_ranks_resume_with_the_same_global_batch_or_are_refused(shards, workers):
    first = loader_of(shards, 2, workers, rank=1, world_size=2)
    take(iter(first), 3)
    resumed, smaller = loader_of(shards, 4, workers), loader_of(shards, 2, workers)
    resumed.load_state_dict(first.state_dict())
    assert take(iter(resumed), 4) == take(TokenStream(shards, 4, 8), 7)[12:]
    smaller.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="global batch"):
        next(iter(smaller))


def test_it_resumes_without_reading_what_it_has_seen(shards):
    first, resumed = loader_of(shards), loader_of(shards)
    take(iter(first), 50)
    resumed.load_state_dict(first.state_dict())
    next(iter(resumed))
    counts = resumed.dataset._stream.stats()
    assert counts["rows_mapped"] + counts["rows_read"] == 4


def test_a_checkpoint_from_before_the_dataset_had_a_state_resumes(shards):
    class Stateless(IterableDataset):
        def __iter__(self):
            yield from TokenDataset(shards, 4, 8)

    old = StatefulDataLoader(Stateless(), None)
    seen = take(iter(old), 3)
    for resumed in (loader_of(shards), StatefulDataLoader(Stateless(), None)):
        resumed.load_state_dict(old.state_dict())
        assert seen + take(iter(resumed), 2) == take(TokenStream(shards, 4, 8), 5)


def test_another_number_of_workers_is_refused(shards):
    first, resumed = loader_of(shards, workers=2), loader_of(shards, workers=1)
    take(iter(first), 3)
    resumed.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="keep num_workers"):
        next(iter(resumed))


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_passes_after_a_resumed_one_are_whole(shards, workers, persistent):
    def restored(state):
        loader = loader_of(shards, 4, workers, persistent, epochs=1)
        loader.load_state_dict(state)
        return loader

    expected = take(TokenStream(shards, 4, 8), 15)
    first = loader_of(shards, 4, workers, persistent, epochs=1)
    first.dataset.set_epoch(1)
    states = [first.state_dict() for _ in first]
    middle = restored(states[2])
    assert [one_pass(middle), one_pass(middle)] == [expected[32:40], expected[20:40]]
    with pytest.raises(ValueError, match="would repeat"):
        middle.dataset.set_epoch(0)
    for state in (states[-1], first.state_dict()):
        at_the_end = restored(state)
        at_the_end.dataset.set_epoch(2)
        assert sorted(one_pass(at_the_end)) == sorted(expected[40:])
