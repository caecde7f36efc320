"""`async for` over a StepReader."""

import asyncio
import gc
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from descriptors import descriptors
from interrupts import interrupt_after_c_call

from bedplate import save_with_output
from bedplate.save import StepReader, _event_loop, _reader, finish

TIMEOUT = 200


def save(*steps, prefix="x"):
    for step in steps:
        save_with_output([step], -1, step, prefix, 0)


async def read(steps):
    return [int(tokens[0]) async for tokens in steps]


async def waiting(awaitable):
    """A task that has run as far as it can."""
    task = asyncio.ensure_future(awaitable)
    for _ in range(3):
        await asyncio.sleep(0)
    assert not task.done()
    return task


@pytest.mark.parametrize("poll_interval", [None, 0.002])
def test_steps_come_in_order_until_the_end_or_a_failure(poll_interval):
    async def main():
        options = {"remove": True, "poll_interval": poll_interval}
        good = await waiting(read(StepReader("new/good", **options)))
        bad = await waiting(read(StepReader("new/bad", **options)))
        save(2, 1, 3, prefix="new/good")
        finish("new/good", 0, 3)
        finish("new/bad", 0, 0, error="no memory")
        assert await good == [1, 2, 3]
        with pytest.raises(RuntimeError, match="no memory"):
            await bad

    asyncio.run(asyncio.wait_for(main(), TIMEOUT))
    assert os.listdir("new") == []


@pytest.mark.parametrize("timeout", [0, 0.02])
def test_a_timeout_keeps_the_place_for_another_loop_or_a_blocking_call(timeout):
    steps = StepReader("x", stop=4, timeout=timeout, shape=(1, 1))
    with pytest.raises(TimeoutError, match=r"step_1.*does not exist"):
        asyncio.run(read(steps))
    save(1, 2, 3)
    assert asyncio.run(anext(steps)).tolist() == [[1]]
    assert [tokens.item() for tokens in steps] == [2, 3]
    steps.close()
    with pytest.raises(ValueError, match="closed"):
        asyncio.run(read(steps))


def test_a_file_does_not_wake_the_other_readers_of_its_folder(monkeypatch):
    polls, poll = [], _reader._poll
    monkeypatch.setattr(_reader, "_poll", lambda *given: polls.append(1) or poll(*given))

    async def main():
        readers = [StepReader(f"x{number}", timeout=TIMEOUT) for number in range(100)]
        tasks = await asyncio.gather(*(waiting(anext(reader)) for reader in readers))
        for number, task in enumerate(tasks):
            save(1, prefix=f"x{number}")
            assert await task == [1]

    asyncio.run(main())
    # Each reader needs two, and waking everyone for every file would take 5,000.
    assert 200 <= len(polls) < 1000


def test_cancelling_at_any_turn_of_the_loop_loses_no_step():
    async def main():
        steps, found, chance = StepReader("x", remove=True), [], random.Random(0)

        async def consume():
            async for tokens in steps:
                found.append(int(tokens[0]))

        for step in range(1, 301):
            task = asyncio.create_task(consume())
            actions = [lambda: save(step), *[lambda: None] * chance.randrange(6)]  # noqa: B023
            chance.shuffle(actions)
            for action in actions:
                await asyncio.sleep(0)
                action()
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
        finish("x", 0, 300)
        assert found + await read(steps) == list(range(1, 301))

    asyncio.run(asyncio.wait_for(main(), TIMEOUT))
    assert os.listdir() == []


def test_a_step_that_arrives_with_ctrl_c_is_still_the_next():
    async def main():
        interrupt_after_c_call(lambda: anext(steps).send(None), lambda: not os.listdir())

    save(1)
    steps = StepReader("x", timeout=0, remove=True)
    asyncio.run(main())
    assert (steps.position, asyncio.run(anext(steps)), steps.position) == (1, [1], 2)


def test_ctrl_c_between_taking_a_key_and_waking_its_task_loses_no_wake(monkeypatch):
    def interrupted(woken):
        monkeypatch.setattr(_event_loop, "_wake", wake)
        raise KeyboardInterrupt

    wake, loop = _event_loop._wake, asyncio.new_event_loop()
    task = loop.run_until_complete(waiting(anext(StepReader("x"))))
    monkeypatch.setattr(_event_loop, "_wake", interrupted)
    save(1)
    with pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(task)
    assert loop.run_until_complete(asyncio.wait_for(task, TIMEOUT)) == [1]
    loop.close()


def test_a_backlog_does_not_hold_up_other_tasks():
    async def main():
        steps = StepReader("x", stop=51)
        task = await waiting(read(steps))
        assert 1 < steps.position < 10
        assert len(await task) == 50

    save(*range(1, 51))
    asyncio.run(main())


def test_tasks_loops_and_threads_that_share_a_reader_get_each_step_once():
    steps = StepReader("x", timeout=TIMEOUT, remove=True)

    async def two_tasks():
        return [step for each in await asyncio.gather(read(steps), read(steps)) for step in each]

    with ThreadPoolExecutor(3) as threads:
        consumers = [threads.submit(asyncio.run, two_tasks()) for _ in range(2)]
        consumers.append(threads.submit(lambda: [int(tokens[0]) for tokens in steps]))
        save(*range(1, 301))
        finish("x", 0, 300)
    assert sorted(step for each in consumers for step in each.result()) == list(range(1, 301))


def test_a_seek_reaches_a_waiting_task():
    async def main():
        steps = StepReader("x", start=5)
        task = await waiting(anext(steps))
        steps.seek(1)
        assert await asyncio.wait_for(task, TIMEOUT) == [1]

    save(1)
    asyncio.run(main())


@pytest.mark.skipif(sys.platform != "linux", reason="it lists /proc")
def test_a_loop_has_one_descriptor_and_only_while_it_needs_it(monkeypatch):
    def count():
        return len(descriptors("eventfd"))

    async def main(waits_for_release):
        tasks = [await waiting(read(StepReader(f"x{number}"))) for number in range(20)]
        assert count() == before + 1
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        del task, tasks
        while waits_for_release and count() > before:
            gc.collect()
            await asyncio.sleep(0.01)

    monkeypatch.setattr(_event_loop, "_CHECK_SECONDS", 0.01)
    gc.collect()
    before = count()
    for waits_for_release in (False, True):
        asyncio.run(asyncio.wait_for(main(waits_for_release), TIMEOUT))
        gc.collect()
        assert count() == before

    save(1)
    gc.disable()
    try:
        asyncio.run(read(StepReader("x", stop=2)))
        assert count() == before
    finally:
        gc.enable()
