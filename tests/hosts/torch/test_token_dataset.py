"""TokenDataset and TokenDataLoader with real loader workers, and under real torchrun."""

import copy
import itertools
import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from isolation import REPOSITORY, run_python, run_script
from tokens_files import one_pass, starts, take, write_counting_shards
from torch.utils.data import DataLoader

from bedplate import TokenLoader, TokenStream
from bedplate.torch import TokenDataLoader, TokenDataset

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def shards(tmp_path):
    """123 windows of 8."""
    return write_counting_shards(tmp_path / "data", [300, 200, 500])


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("pad_last", [False, True])
def test_workers_give_the_streams_batches_in_its_order(shards, workers, pad_last):
    options = {"rank": 1, "world_size": 2, "epochs": 1, "pad_last": pad_last, "eos_token": 77}
    expected = list(TokenStream(shards, 4, 8, **options))
    loader = DataLoader(TokenDataset(shards, 4, 8, **options), batch_size=None, num_workers=workers)
    assert len(loader) == len(expected) == 15 + pad_last
    for _ in range(2):
        for batch, arrays in zip(loader, expected, strict=True):
            assert batch.positions.dtype == torch.int64
            assert [tensor.tolist() for tensor in batch] == [array.tolist() for array in arrays]


@pytest.mark.parametrize("workers", [0, 2])
def test_seeking_resumes_with_another_batch_size(shards, workers):
    first = TokenDataLoader(TokenDataset(shards, 4, 8))
    seen = take(iter(first), 5)
    second = TokenDataLoader(TokenDataset(shards, 6, 8), num_workers=workers)
    with pytest.raises(ValueError, match="go on from position 20"):
        second.load_state_dict(first.state_dict())
    second.seek(first.state_dict()["position"])
    assert seen + take(iter(second), 3) == take(TokenStream(shards, 2, 8), 19)
    assert second.state_dict()["position"] == 38


@pytest.mark.parametrize(("before", "after"), [(2, 0), (0, 3), (3, 2)])
def test_the_state_counts_batches_consumed_whatever_the_workers(shards, before, after):
    first = TokenDataLoader(TokenDataset(shards, 4, 8, seed=1), num_workers=before)
    seen = take(iter(first), 7)
    state = first.state_dict()
    assert state["position"] == 28
    second = TokenDataLoader(TokenDataset(shards, 4, 8, seed=1), num_workers=after)
    second.load_state_dict(state)
    assert second.state_dict() == state
    assert seen + take(iter(second), 40) == take(TokenStream(shards, 4, 8, seed=1), 47)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_persistent_workers_follow_the_loader_from_pass_to_pass(shards, context):
    expected = take(TokenStream(shards, 4, 8), 30)
    dataset = TokenDataset(shards, 4, 8, epochs=1)
    loader = TokenDataLoader(
        dataset, num_workers=2, persistent_workers=True, multiprocessing_context=context
    )
    broken_off = iter(loader)
    assert take(broken_off, 5) == expected[:20]
    state = loader.state_dict()
    assert [start for batch in loader for start in starts(batch)] == expected[20:]
    assert take(iter(loader), 2) == expected[:8]
    loader.load_state_dict(state)
    assert take(iter(loader), 3) == expected[20:32]
    with pytest.raises(RuntimeError, match="iterate anew"):
        next(broken_off)


def test_a_plain_loader_resumes_from_the_loops_own_count(shards):
    dataset = TokenDataset(shards, 4, 8)
    seen = take(iter(DataLoader(dataset, batch_size=None, num_workers=2)), 3)
    dataset.load_state_dict(dataset.state_after(3))
    one, two = iter(dataset), iter(dataset)
    pairs = [(starts(a), starts(b)) for a, b in itertools.islice(zip(one, two, strict=True), 4)]
    assert all(a == b for a, b in pairs)
    assert seen + [start for a, _ in pairs for start in a] == take(TokenStream(shards, 4, 8), 7)


def test_threads_may_iterate_and_take_the_length_at_once(tmp_path):
    shards = write_counting_shards(tmp_path, [8001])
    dataset = TokenDataset(shards, 1, 8, epochs=1)
    with ThreadPoolExecutor(2) as threads:
        passes = [threads.submit(one_pass, dataset) for _ in range(2)]
        while not all(running.done() for running in passes):
            assert len(dataset) == 1000
    expected = one_pass(TokenStream(shards, 1, 8, epochs=1))
    assert [finished.result() for finished in passes] == [expected] * 2


def test_threads_may_start_the_first_passes_of_a_process_at_once(shards):
    script = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from threading import Barrier
        from bedplate.torch import TokenDataset

        dataset, barrier = TokenDataset(sys.argv[1:], 4, 8), Barrier(4)
        with ThreadPoolExecutor(4) as threads:
            print(len(list(threads.map(lambda _: (barrier.wait(), iter(dataset)), range(4)))))
    """
    assert run_python(script, *shards) == "4\n"


def test_threads_that_share_an_iterator_get_each_batch_once(tmp_path):
    shards = write_counting_shards(tmp_path, [16001])
    batches = iter(TokenDataset(shards, 1, 8, epochs=1))
    with ThreadPoolExecutor(4) as threads:
        shares = list(threads.map(one_pass, [batches] * 4))
    expected = one_pass(TokenStream(shards, 1, 8, epochs=1))
    assert sorted(itertools.chain(*shares)) == sorted(expected)


def test_a_copy_or_a_worker_does_not_inherit_a_held_lock(shards):
    dataset = TokenDataset(shards, 4, 8)
    loader = DataLoader(
        dataset, batch_size=None, num_workers=1, multiprocessing_context="fork", timeout=200
    )
    with ThreadPoolExecutor(1) as holder:
        holder.submit(dataset._stream_lock.held().acquire).result()
        copied, batches = copy.deepcopy(dataset), iter(loader)
    assert take(batches, 2) == take(iter(copied), 2) == take(TokenStream(shards, 4, 8), 2)


@pytest.mark.filterwarnings("error:Length of IterableDataset")
@pytest.mark.parametrize("workers", [0, 2])
def test_a_restored_loader_does_what_the_saved_one_would_around_the_end(shards, workers):
    def restored(state):
        loader = TokenDataLoader(TokenDataset(shards, 12, 8, epochs=1), num_workers=workers)
        loader.load_state_dict(state)
        return loader

    stream = TokenStream(shards, 12, 8, epochs=1)
    expected = one_pass(stream)
    stream.seek(7 * 12)
    live = restored(stream.state_dict())
    assert len(live) == 3
    states = [live.state_dict() for _ in live]
    assert [state["position"] for state in states] == [96, 108, 120]
    after_the_loop = restored(live.state_dict())
    assert one_pass(after_the_loop) == one_pass(live) == expected
    assert len(after_the_loop) == len(live) == 10
    at_the_last_batch = restored(states[-1])
    assert one_pass(at_the_last_batch) == [] and one_pass(at_the_last_batch) == expected


def test_tensors_are_filled_in_place(shards):
    out = (torch.zeros(4, 8, dtype=torch.int32), torch.zeros(4, 8, dtype=torch.int64))
    assert TokenStream(shards, 4, 8).next_batch(out=out)[0] is out[0]
    assert starts(out) == take(TokenStream(shards, 4, 8, dtype=torch.int32), 1)
    TokenLoader(shards[0], 8, 0).seq_batch(0, 4, 8, out=out)
    assert starts(out) == [0, 8, 16, 24]


def test_mistakes_are_named(shards):
    with pytest.raises(ValueError, match="both rank and world_size"):
        TokenDataset(shards, 4, 8, rank=1)
    with pytest.raises(ValueError, match="batch_size"):
        TokenDataLoader(TokenDataset(shards, 4, 8), batch_size=4)
    with pytest.raises(TypeError, match="endless"):
        len(TokenDataset(shards, 4, 8))


def test_a_dataset_made_for_another_rank_is_refused(shards, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    dataset = TokenDataset(shards, 4, 8)
    assert take(iter(dataset), 2) == take(TokenStream(shards, 4, 8, rank=1, world_size=2), 2)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        with pytest.raises(RuntimeError, match="after init_process_group"):
            iter(dataset)
    finally:
        torch.distributed.destroy_process_group()


def torchrun(processes, script, *arguments):
    """Runs `script` on the loopback interface, and returns what it prints."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}", "--monitor-interval=0.1"]
    done = subprocess.run(
        [*launcher, script, *map(str, arguments)],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


GATHERING = """
import json, sys
from pathlib import Path
import torch, torch.distributed as dist
from bedplate.torch import TokenDataLoader, TokenDataset

folder, steps, workers = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo")
batch = 8 // dist.get_world_size()
loader = TokenDataLoader(TokenDataset(folder / "data/*", batch, 8, seed=5), num_workers=workers)
if (folder / "state.pt").exists():
    loader.load_state_dict(torch.load(folder / "state.pt", weights_only=True))

alone, _ = dist.new_subgroups(1)
assert TokenDataset(folder / "data/*", 3, 8, group=alone).state_after(1)["position"] == 3

seen = []
for _, pair in zip(range(steps), loader):
    mine = torch.stack(list(pair))
    parts = [torch.empty_like(mine) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, mine)
    seen.append(torch.cat(parts, dim=1).tolist())
if dist.get_rank() == 0:
    torch.save(loader.state_dict(), folder / "state.pt")
    print(json.dumps(seen))
dist.destroy_process_group()
"""


def test_two_processes_stop_and_one_resumes_with_the_same_global_batches(shards, tmp_path):
    script = tmp_path / "gather.py"
    script.write_text(GATHERING)
    seen = json.loads(torchrun(2, script, tmp_path, 11, 2))
    seen += json.loads(torchrun(1, script, tmp_path, 14, 1))
    unbroken = itertools.islice(TokenStream(shards, 8, 8, seed=5), 25)
    assert seen == [[ids.tolist(), targets.tolist()] for ids, targets in unbroken]


def test_the_tiny_language_model_learns_and_resumes(tmp_path):
    def loss(printed, steps):
        return float(re.fullmatch(rf"step {steps}: validation loss (.*)\n", printed)[1])

    example = REPOSITORY / "examples" / "train_tiny_lm.py"
    early = loss(torchrun(2, example, tmp_path, "--steps", 5), 5)
    late = loss(run_script(example, tmp_path, "--steps", 60, env={"OMP_NUM_THREADS": 1}), 60)
    assert late < 3.2 < early
    assert (
        torch.load(tmp_path / "checkpoint.pt", weights_only=True)["loader"]["position"] == 60 * 16
    )


@pytest.mark.parametrize("counted", [False, True])
def test_ctrl_c_at_any_point_of_a_batch_loses_nothing(shards, counted):
    dataset = TokenDataset(shards, 2, 8)
    loader = TokenDataLoader(dataset) if counted else None
    batches, got, interrupts = iter(loader if counted else dataset), [], 0
    # Each round is interrupted one event later than the last, until one gets through.
    for point in itertools.count():
        events = itertools.count()

        def interrupt_at_point(frame, event, argument, events=events, point=point):
            is_ours = frame.f_globals["__name__"].startswith("bedplate.")
            if is_ours and event in ("call", "c_return") and next(events) == point:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt_at_point)
            got += starts(next(batches))
            break
        except KeyboardInterrupt:
            interrupts += 1
        finally:
            sys.setprofile(None)
        if counted:
            assert loader.state_dict()["position"] == len(got)
        got += starts(next(batches))
    assert interrupts > 10 and got == take(TokenStream(shards, 2, 8), interrupts + 1)
