"""What every benchmark shares: its options, interleaved rounds, the report and C++ peers."""

import argparse
import ctypes
import itertools
import os
import platform
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from results import OURS, WORK, Measurement, Results

import bedplate

Contender = Callable[[], float]
"""Does its own set-up, timing and checking, and returns its figure for one round."""

SETTLE_SECONDS = 0.003
"""Long enough for our workers to stop spinning before another process is timed."""


class Benchmark:
    """Runs one part's cases, prints each as it is measured, and keeps the figures as JSON."""

    def __init__(self, part: str, description: str | None, rounds: int) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--rounds", type=int, default=rounds, help="rounds per case")
        parser.add_argument("--only", default="", help="run the cases whose name contains this")
        parser.add_argument("--output", type=Path, default=WORK / f"{part}.json")
        # From compare_builds.py: a socket to the process that runs the other build.
        parser.add_argument("--partner", type=int, help=argparse.SUPPRESS)
        arguments = parser.parse_args()
        self.rounds: int = arguments.rounds
        self.only: str = arguments.only
        self.has_peers = arguments.partner is None
        self._output: Path = arguments.output
        self._partner: int | None = arguments.partner
        self._measurements: list[Measurement] = []
        WORK.mkdir(parents=True, exist_ok=True)
        if self._partner is not None:
            os.read(self._partner, 1)
        print(f"\n{part}: {machine()}", flush=True)

    def measure(
        self,
        case: str,
        unit: str,
        contenders: Mapping[str, Contender],
        rounds: int | None = None,
        *,
        lower_is_better: bool = False,
    ) -> Measurement:
        """Run every contender once a round, in a shuffled order, and record the figures."""
        order = [name for name in contenders if self.has_peers or name.startswith(OURS)]
        samples: dict[str, list[float]] = {name: [] for name in order}
        shuffler = random.Random(0)
        for _ in range(rounds or self.rounds):
            shuffler.shuffle(order)
            for name in order:
                self._let_partner_run()
                samples[name].append(contenders[name]())
        # The partner's last round must not wait for our next case to be set up.
        self._let_partner_run()
        return self.record(case, unit, samples, lower_is_better=lower_is_better)

    def record(
        self, case: str, unit: str, samples: dict[str, list[float]], *, lower_is_better: bool
    ) -> Measurement:
        """Print and keep figures that are already measured."""
        row = Measurement(case, unit, lower_is_better, samples)
        self._measurements.append(row)
        print(f"\n{case} ({unit})")
        for name in [*row.ours, *row.peers]:
            line = f"  {name:<36}{row.median(name):>12,.2f}"
            if name in row.peers:
                line += "   speed-up " + ", ".join(f"{row.speed_up(name, o):.2f}" for o in row.ours)
            print(line, flush=True)
        return row

    def finish(self, versions: str) -> None:
        """List the cases that we lose, and write the JSON."""
        print(f"\n{versions}\nLosses:")
        for row in self._measurements:
            for ours, peer in itertools.product(row.ours, row.peers):
                if (speed_up := row.speed_up(peer, ours)) < 1:
                    print(f"  {speed_up:.2f}  {row.case}: {ours} against {peer}")
        Results(machine(), versions, self.only, self._measurements).save(self._output)

    def _let_partner_run(self) -> None:
        """Sleep until the other build has had its turn, or has ended."""
        if self._partner is not None:
            time.sleep(SETTLE_SECONDS)
            os.write(self._partner, b".")
            os.read(self._partner, 1)
            move_to_first_cpu()


def move_to_first_cpu() -> None:
    """Virtual CPUs differ in speed, and two processes that take turns tend to keep one each."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    os.sched_setaffinity(0, allowed)


def wait_until_idle(window: float = 0.03) -> None:
    """Wait until this process's other threads rest, so that they slow no other contender.

    PyTorch's spin for 200 ms after each parallel operation, where it uses LLVM's or Intel's OpenMP.
    """
    while True:
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return


def seconds(work: Callable[[], object]) -> float:
    """The wall time of one call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def evict(path: Path) -> None:
    """Drop one file of ours from the page cache. Pages that are still mapped stay."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


def read_into_cache(path: Path) -> None:
    buffer = bytearray(1 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def build_cpp(source: Path, flags: Iterable[str] = ()) -> ctypes.CDLL:
    """Build a C++ peer or timing loop for this CPU, against the installed bedplate, and load it."""
    prefix = Path(bedplate.__file__).parent
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-O3", "-march=native", "-shared"]
    command += ["-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{prefix / 'include'}", str(source)]
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        library = f"{folder}/{source.stem}.so"
        subprocess.run([*command, bedplate.library_path(), *flags, "-o", library], check=True)
        return ctypes.CDLL(library)


def machine() -> str:
    """One line on the hardware and system."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{next(names, platform.machine())}, {len(os.sched_getaffinity(0))} CPUs, "
        f"{memory:.0f} GiB, Linux {platform.release().partition('-')[0]}, "
        f"Python {platform.python_version()}"
    )
