"""The CPU time of a small GPT-2's first run with an empty cache, its compilers included."""

import hashlib
import multiprocessing
import os
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tvm
from harness import Benchmark
from metal import gpt2
from numpy.typing import NDArray
from results import OURS, WORK
from tvm import relax

import bedplate

CASE = "GPT-2: first run, empty cache"
PROMPT_LENGTH = 40
MAX_ROUNDS = 3


def cpu_seconds() -> float:
    """Of this process, and of the compilers that it has waited for."""
    usages = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def logits(
    model: tvm.runtime.Module | tvm.runtime.Executable,
    device: tvm.runtime.Device,
    arrays: list[NDArray[np.generic]],
) -> NDArray[np.float32]:
    tensors = [tvm.runtime.tensor(each, device) for each in arrays]
    return relax.VirtualMachine(model, device)["forward"](*tensors).numpy()


def first_run(folder: Path, cache: str) -> float:
    """In a new process: from loading the exported model to its logits."""
    os.environ["BEDPLATE_CACHE_DIR"] = cache
    bedplate.tvm.install("native")
    arrays = gpt2.arguments(PROMPT_LENGTH)
    start = cpu_seconds()
    found = logits(tvm.runtime.load_module(folder / "metal.so"), tvm.metal(0), arrays)
    spent = cpu_seconds() - start
    expected = np.load(folder / "logits.npy")
    if not np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max():
        raise AssertionError("GPT-2's logits differ from llvm's")
    return spent


def exported(target: tvm.target.Target) -> Path:
    """A folder with the model for Metal and llvm's logits. They are slow to make, so are kept."""
    inputs = f"{PROMPT_LENGTH} {target} {tvm.__version__} {Path(gpt2.__file__).read_text()}"
    folder = WORK / "models" / hashlib.sha256(inputs.encode()).hexdigest()[:16]
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
        gpt2.compile_model(target).export_library(str(unfinished / "metal.so"))
        on_llvm = gpt2.compile_model(tvm.target.Target("llvm"))
        expected = logits(on_llvm, tvm.cpu(), gpt2.arguments(PROMPT_LENGTH))
        np.save(unfinished / "logits.npy", expected)
        unfinished.rename(folder)
    return folder


def run(bench: Benchmark, target: tvm.target.Target) -> None:
    if bench.only not in CASE:
        return
    bedplate.tvm.install("native")
    folder = exported(target)
    adapters = Path(os.environ["BEDPLATE_CACHE_DIR"], "adapters").resolve()

    def in_new_process() -> float:
        with (
            tempfile.TemporaryDirectory(dir=WORK) as cache,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            # Kernels are built anew, but not the adapter, which is built once for all models.
            Path(cache, "adapters").symlink_to(adapters)
            return process.submit(first_run, folder, cache).result()

    rounds = min(bench.rounds, MAX_ROUNDS)
    bench.measure(CASE, "CPU s", {OURS: in_new_process}, rounds, lower_is_better=True)
