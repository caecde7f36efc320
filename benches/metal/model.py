"""A whole model inside TVM: the example transformer on the native device and on TVM's llvm target.

The llvm side is TVM's default CPU pipeline for this CPU, which neither tunes nor uses threads.
"""

import functools
import hashlib
import inspect
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tvm
from harness import Benchmark, seconds
from metal import build_time
from results import OURS, WORK

import bedplate

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from tvm_metal_transformer import PROMPT, Config, Generator, compile_model, metal_target

LLVM = "TVM llvm"
MODELS = {
    "model float32": Config(False, vocabulary=4096, width=512, heads=8, layers=4),
    "model float16 4-bit": Config(True, vocabulary=4096, width=512, heads=8, layers=4),
}
TOKENS = 6
STEPS = len(PROMPT) + TOKENS - 1


class FirstRun(NamedTuple):
    seconds: float
    logits: np.ndarray


def check(config: Config, logits: np.ndarray, expected: np.ndarray) -> None:
    tolerance = 5e-2 if config.quantised else 1e-4
    assert np.abs(logits - expected).max() <= tolerance * np.abs(expected).max()


def first_run(config: Config, library: Path, cache: Path | None, cpus: set[int]) -> FirstRun:
    """In a new process: from loading the library to its first token. No cache is llvm."""
    os.sched_setaffinity(0, cpus)
    if cache:
        os.environ["BEDPLATE_CACHE_DIR"] = str(cache)
        bedplate.tvm.install("native")
    start = time.perf_counter()
    model = tvm.runtime.load_module(library)
    loading = time.perf_counter() - start
    generator = Generator(config, model, tvm.metal(0) if cache else tvm.cpu())
    start = time.perf_counter()
    _, logits = generator.generate(1)
    return FirstRun(loading + time.perf_counter() - start, logits)


def in_new_process(*arguments: object) -> FirstRun:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(first_run, *arguments).result()


def first_runs(bench: Benchmark, name: str, config: Config, folder: Path) -> None:
    """One run each, since a cold one takes seconds."""
    cpus = os.sched_getaffinity(0)
    adapters = Path(os.environ["BEDPLATE_CACHE_DIR"], "adapters").resolve()
    runs = {}
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        for variant, allowed in [("empty cache, one CPU", {min(cpus)}), ("empty cache", cpus)]:
            cache = Path(tempfile.mkdtemp(dir=scratch))
            # Kernels are built anew, but not the adapter, which is built once for all models.
            (cache / "adapters").symlink_to(adapters)
            runs[f"{OURS}, {variant}"] = (folder / "metal.so", cache, allowed)
        runs[f"{OURS}, second process"] = (folder / "metal.so", cache, cpus)
        if bench.has_peers:
            runs[LLVM] = (folder / "llvm.so", None, cpus)
        results = {key: in_new_process(config, *run) for key, run in runs.items()}
    *others, last = results.values()
    for result in others:
        check(config, result.logits, last.logits)
    samples = {key: [1e3 * result.seconds] for key, result in results.items()}
    bench.record(f"{name}: first token", "ms", samples, lower_is_better=True)


def steady(bench: Benchmark, name: str, config: Config, folder: Path) -> None:
    generators = {
        OURS: Generator(config, tvm.runtime.load_module(folder / "metal.so"), tvm.metal(0)),
        LLVM: Generator(config, tvm.runtime.load_module(folder / "llvm.so"), tvm.cpu()),
    }
    # The prompt's steps only: in half precision a near tie may send the two down different tokens.
    check(config, *(each.generate(1)[1] for each in generators.values()))

    def per_step(generator: Generator) -> float:
        return 1e3 * seconds(lambda: generator.generate(TOKENS)) / STEPS

    contenders = {side: functools.partial(per_step, each) for side, each in generators.items()}
    bench.measure(f"{name}: steady", "ms/token", contenders, lower_is_better=True)


def exported(config: Config) -> Path:
    """A folder with the model's two libraries. TVM is slow to compile them, so they are kept."""
    llvm = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    inputs = f"{config} {llvm} {tvm.__version__} {Path(inspect.getfile(Config)).read_text()}"
    folder = WORK / "models" / hashlib.sha256(inputs.encode()).hexdigest()[:16]
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
        for stem, target in [("metal", metal_target()), ("llvm", llvm)]:
            compile_model(config, target).export_library(str(unfinished / f"{stem}.so"))
        unfinished.rename(folder)
    return folder


def run(bench: Benchmark) -> None:
    """Measures the cases whose name contains ``bench.only``."""
    for name, config in MODELS.items():
        for part, measure in [("first token", first_runs), ("steady", steady)]:
            if bench.only in f"{name}: {part}":
                bedplate.tvm.install("native")
                measure(bench, name, config, exported(config))
    build_time.run(bench, metal_target())
