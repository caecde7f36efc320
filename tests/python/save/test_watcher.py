"""Many readers on the process's one watcher, and what a host can do to it meanwhile."""

import pytest
from save_faults import run_with_faults

PRELUDE = """
    import asyncio, pathlib, resource, shutil, signal, threading, time
    from bedplate import save_with_output
    from bedplate.save import StepReader, finish
    from descriptors import descriptors

    def produce(numbers, step):
        for number in numbers:
            save_with_output([number], -1, step, f"a/b/x{number}", 0)

    def follow(count, meanwhile):
        '''Readers get step 1, and wait for step 2 while `meanwhile` runs on another thread.'''
        numbers = range(count)
        readers = [StepReader(f"a/b/x{n}", timeout=200, remove=True) for n in numbers]
        found, started = [[] for _ in numbers], threading.Semaphore(0)

        def note(number, tokens):
            found[number] += tokens.tolist()
            started.release()

        def in_thread(number):
            for tokens in readers[number]:
                note(number, tokens)

        async def in_task(number):
            async for tokens in readers[number]:
                note(number, tokens)

        async def in_tasks():
            await asyncio.gather(*map(in_task, numbers))

        def drive():
            produce(numbers, 1)
            for _ in numbers:
                started.acquire()
            time.sleep(0.02)
            try:
                meanwhile()
            except BaseException as error:
                os.write(2, repr(error).encode())
                os._exit(1)
            if not os.path.exists("produced"):
                produce(numbers, 2)
            for number in numbers:
                finish(f"a/b/x{number}", 0, 2)

        threads = [threading.Thread(target=drive)]
        if KIND == "threads":
            threads += [threading.Thread(target=in_thread, args=[n]) for n in numbers]
        for thread in threads:
            thread.start()
        if KIND == "asyncio":
            asyncio.run(in_tasks())
        for thread in threads:
            thread.join()
        assert found == [[n, n] for n in numbers] and os.listdir("a/b") == []
"""


@pytest.fixture(params=["threads", "asyncio"])
def run(request, tmp_path):
    return lambda script: run_with_faults(tmp_path, f"KIND = {request.param!r}", PRELUDE, script)


def test_a_thousand_readers_share_one_descriptor_under_the_usual_limit(run):
    script = """
        def count_descriptors():
            assert len(descriptors("inotify")) == 1 and len(descriptors("anon_inode")) <= 3

        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        threading.stack_size(256 << 10)
        follow(1000, count_descriptors)
    """
    run(script)


def test_files_whose_events_the_kernel_dropped_are_found(run):
    script = """
        def overflow():
            limit = int(pathlib.Path("/proc/sys/fs/inotify/max_queued_events").read_text())
            parent = os.getpid()
            if (child := os.fork()) == 0:
                os.kill(parent, signal.SIGSTOP)
                try:
                    # The kernel merges an event with an equal one just before it.
                    for number in range(limit + 1000):
                        os.close(os.open(f"a/b/{number % 2}", os.O_CREAT | os.O_WRONLY))
                    os.remove("a/b/0"), os.remove("a/b/1")
                    produce(range(40), 2)
                    pathlib.Path("produced").touch()
                finally:
                    os.kill(parent, signal.SIGCONT)
                    os._exit(0)
            os.waitpid(child, 0)
            assert os.path.exists("produced")

        follow(40, overflow)
    """
    run(script)


def test_a_folder_may_be_removed_or_replaced(run):
    script = """
        def remove_while_open():
            # The kernel reports the removal only once this is closed.
            os.open("a/b", os.O_RDONLY)
            shutil.rmtree("a")

        for change in (lambda: shutil.rmtree("a"), lambda: os.rename("a", "c"), remove_while_open):
            follow(40, change)
    """
    run(script)


def test_a_forked_child_reads_on_its_own_and_takes_none_of_the_parents_events(run):
    script = """
        def fork():
            if (child := os.fork()) == 0:
                try:
                    os.mkdir("child"), os.chdir("child")
                    follow(5, lambda: None)
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0

        follow(5, fork)
    """
    run(script)


def test_a_forked_child_that_takes_over_a_loop_gets_a_descriptor_of_its_own(tmp_path):
    script = """
        from bedplate.save import _event_loop

        async def read_in_child():
            task = asyncio.create_task(anext(StepReader("a/b/x1")))
            for _ in range(10_000):
                await asyncio.sleep(0.01)
                if _event_loop.running_set() is not parents:
                    produce([1], 1)
                    return await task == [1]

        async def read_in_parent():
            await anext(StepReader("a/b/x0"))
            return _event_loop.running_set()

        produce([0], 1)
        loop = asyncio.new_event_loop()
        parents = loop.run_until_complete(read_in_parent())
        if (child := os.fork()) == 0:
            os._exit(0 if loop.run_until_complete(read_in_child()) else 1)
        assert os.waitpid(child, 0)[1] == 0
        loop.close()
    """
    run_with_faults(tmp_path, PRELUDE, script)


def test_a_reader_that_has_slept_still_finds_at_once_what_is_there(tmp_path):
    script = """
        def has_slept():
            steps.timeout = 0.05
            pytest.raises(TimeoutError, next, steps)

        for number, timeout in enumerate([0, 200]):
            steps = StepReader(f"a/b/x{number}")
            has_slept()
            produce([number], 1)
            steps.timeout = timeout
            assert next(steps) == [number]
            has_slept()
            finish(f"a/b/x{number}", 0, 1)
            steps.timeout = timeout
            assert list(steps) == []
    """
    run_with_faults(tmp_path, PRELUDE, script)


def test_the_hosts_files_under_our_numbers_are_left_alone(run):
    script = """
        import socket
        hosts, other_end = socket.socketpair()
        other_end.send(b"the host's")
        taken = []

        def take_over():
            taken.extend(descriptors("inotify") + descriptors("eventfd"))
            for number in taken:
                os.dup2(hosts.fileno(), number)

        follow(5, take_over)
        assert len(taken) == (2 if KIND == "asyncio" else 1)
        assert all(os.path.sameopenfile(hosts.fileno(), number) for number in taken)
        assert hosts.recv(100) == b"the host's"
        pytest.raises(BlockingIOError, other_end.recv, 100, socket.MSG_DONTWAIT)
    """
    run(script)


def test_readers_are_polled_for_without_inotify(run):
    script = """
        save_faults.refuse("inotify_init1", errno.EMFILE)
        follow(40, lambda: None)
        assert not descriptors("inotify")
    """
    run(script)


def test_a_sleeping_thread_is_not_woken_by_other_readers_files(tmp_path):
    script = """
        def wakes():
            status = pathlib.Path(f"/proc/self/task/{sleeper.native_id}/status").read_text()
            return int(status.split("\\nvoluntary_ctxt_switches:")[1].split()[0])

        os.makedirs("a/b")
        sleeper = threading.Thread(target=list, args=[StepReader("a/b/idle")], daemon=True)
        sleeper.start()
        # With this one, a background thread reads the events.
        threading.Thread(target=list, args=[StepReader("a/b/other")], daemon=True).start()
        def count_wakes():
            before = wakes()
            follow(50, lambda: None)
            return wakes() - before

        # The first round also counts the sleeper's own start.
        count_wakes()
        assert count_wakes() < 10
    """
    run_with_faults(tmp_path, "KIND = 'threads'", PRELUDE, script)


def test_without_threads_a_blocking_reader_polls_and_an_event_loop_hears_why(tmp_path):
    script = """
        go, steps = threading.Event(), [StepReader(f"a/b/x{n}", timeout=200) for n in range(2)]
        found = []
        def read(number):
            go.wait()
            found.append(next(steps[number]).item())
        def refuse_threads():
            save_faults.refuse("clone3", errno.EAGAIN)
            save_faults.refuse("clone", errno.EAGAIN)

        threads = [
            threading.Thread(target=lambda n=n: (refuse_threads(), read(n))) for n in range(2)
        ]
        for thread in threads:
            thread.start()
        refuse_threads()
        pytest.raises(OSError, asyncio.run, anext(steps[0])).match("cannot start a thread")
        go.set()
        time.sleep(0.1)
        produce(range(2), 1)
        for thread in threads:
            thread.join()
        assert sorted(found) == [0, 1]
    """
    run_with_faults(tmp_path, PRELUDE, script)
