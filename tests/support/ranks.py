"""Ranks that are forked from the test, so that each need not import a trainer again."""

import multiprocessing
import os
import signal
import socket
import time

from accelerate.state import AcceleratorState


def run_ranks(processes, work, timeout=300):
    """Calls `work(rank)` in each of `processes` ranks, and returns their exit statuses.

    More than one get torchrun's variables. Each leads a process group, which its workers join.
    """
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def start(rank):
        os.setpgid(0, 0)
        # An earlier test's state would make each rank believe that it is alone.
        AcceleratorState._reset_state(reset_partial_state=True)
        os.environ.update(ACCELERATE_USE_CPU="true", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
        if processes > 1:
            os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)))
            os.environ.update(dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(processes)))
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GROUP_RANK="0")
            os.environ.update(TORCHELASTIC_RUN_ID="test")
        work(rank)

    forking = multiprocessing.get_context("fork")
    ranks = [forking.Process(target=start, args=(rank,)) for rank in range(processes)]
    for rank in ranks:
        rank.start()
    deadline = time.monotonic() + timeout
    for rank in ranks:
        rank.join(max(0, deadline - time.monotonic()))
    statuses = [rank.exitcode for rank in ranks]
    for rank in ranks:
        if rank.is_alive():
            os.killpg(rank.pid, signal.SIGKILL)
            rank.join()
    return statuses
