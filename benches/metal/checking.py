"""The checked and strict devices on TVM's kernels, a small GPT-2 and ggml's kernels."""

import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from harness import Benchmark, seconds
from metal import build_time, gpt2
from metal.cases import Case, cases
from metal.ggml import normal
from metal.model import metal_target
from numpy.typing import NDArray
from results import OURS

import bedplate

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))
from metal_downloads import ggml, ggml_arguments

Run = Callable[[], object]
Job = Callable[[str], Run]
"""Gets ready on a device, checks one run's answer, and gives a function that runs it again."""


def assert_close(found: NDArray[Any], expected: NDArray[Any], tolerance: float) -> None:
    error = np.abs(found.astype("f8") - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        raise AssertionError(f"off by {error} of the largest value")


def tvm_kernel(case: Case, device: str) -> Run:
    arrays = case.arrays()
    launches = case.launches(arrays, device)

    def run() -> None:
        for launch in launches:
            launch()

    run()
    case.checker()(arrays["out"])
    return run


def whole_gpt2(device: str) -> Run:
    bedplate.tvm.install(device)
    folder = build_time.exported(metal_target())
    model = tvm.runtime.load_module(folder / "metal.so")
    arrays = gpt2.arguments(build_time.PROMPT_LENGTH)

    def run() -> NDArray[np.float32]:
        bedplate.tvm.install(device)
        return build_time.logits(model, tvm.metal(0), arrays)

    assert_close(run(), np.load(folder / "logits.npy"), 1e-4)
    return run


def q4_0(rows: int, columns: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """A matrix in ggml's commonest format, and the values that it stands for."""
    random, blocks = np.random.default_rng(0), (rows, columns // 32)
    scales = random.uniform(0.05, 0.2, (*blocks, 1)).astype("f2")
    quants = random.integers(0, 16, (*blocks, 32), np.uint8)
    stored = np.concatenate([scales.view("u1"), quants[..., :16] | quants[..., 16:] << 4], -1)
    return stored.reshape(rows, -1), ((quants - np.float32(8)) * scales).reshape(rows, columns)


def checked_once(run: Run, out: NDArray[Any], expected: NDArray[Any]) -> Run:
    run()
    assert_close(out, expected, 2e-3)
    return run


def ggml_softmax(device: str) -> Run:
    rows, out = normal(512, 1024), np.empty((512, 1024), "f4")
    arguments = ggml_arguments("soft_max", ne00=1024, ne12=1, ne13=1, scale=1, nb01=4096, nb1=4096)
    kernel = ggml("softmax", device).kernel("kernel_soft_max_f32_4")
    grid = {"threads": 512 * 128, "group_size": 128, "threadgroup_memory": [128]}
    run = functools.partial(kernel, arguments, rows, rows, rows, out, **grid)
    return checked_once(run, out, np.exp(rows) / np.exp(rows).sum(-1, keepdims=True))


def ggml_norm(device: str) -> Run:
    rows, out = normal(512, 1024), np.empty((512, 1024), "f4")
    sizes = {"ne00": 1024, "ne00_t": 256, "nb1": 4096, "nbf1": 4096}
    arguments = ggml_arguments("norm", eps=1e-5, nef1=1, nef2=1, nef3=1, **sizes)
    kernel = ggml("norm", device).kernel("kernel_norm_f32_4", {"FC_norm_use_scale": False})
    grid = {"threads": 512 * 256, "group_size": 256, "threadgroup_memory": [128]}
    run = functools.partial(kernel, arguments, rows, rows, rows, out, **grid)
    centred = rows - rows.mean(-1, keepdims=True)
    return checked_once(run, out, centred / np.sqrt(rows.var(-1, keepdims=True) + 1e-5))


def ggml_matvec(device: str) -> Run:
    (stored, values), vector, out = q4_0(2048, 2048), normal(2048), np.empty(2048, "f4")
    sizes = {"ne00": 2048, "ne01": 2048, "nb01": stored.strides[0], "ne0": 2048, "ne1": 1}
    chosen = {"nsg": 2, "ne12": 1, "r2": 1, "r3": 1, "split": False}
    constants = {f"FC_mul_mv_{name}": value for name, value in chosen.items()}
    kernel = ggml("mul_mv", device).kernel("kernel_mul_mv_q4_0_f32", constants)
    grid = {"threads": (32 * 2048 // 8, 2), "group_size": (32, 2), "threadgroup_memory": [256]}
    run = functools.partial(kernel, ggml_arguments("mul_mv", **sizes), stored, vector, out, **grid)
    return checked_once(run, out, values @ vector)


def ggml_matmul(device: str) -> Run:
    (stored, values), right, out = q4_0(512, 512), normal(128, 512), np.empty((128, 512), "f4")
    strides = {"nb01": stored.strides[0], "nb10": 4, "nb11": 2048}
    arguments = ggml_arguments("mul_mm", ne00=512, ne02=1, ne12=1, ne0=512, ne1=128, **strides)
    chosen = {"bc_inp": False, "bc_out": False, "ne12": 1, "ne13": 1, "r2": 1, "r3": 1}
    constants = {f"FC_mul_mm_{name}": value for name, value in chosen.items()}
    kernel = ggml("mul_mm", device).kernel("kernel_mul_mm_q4_0_f32", constants)
    grid = {"threads": (4 * 128, 8), "group_size": 128, "threadgroup_memory": [8192]}
    run = functools.partial(kernel, arguments, stored, right, out, **grid)
    return checked_once(run, out, right @ values.T)


def jobs(with_clang: bool) -> Iterator[tuple[str, Job]]:
    for case in cases():
        yield case.name, functools.partial(tvm_kernel, case)
    yield "GPT-2", whole_gpt2
    if with_clang:
        yield "ggml softmax", ggml_softmax
        yield "ggml norm", ggml_norm
        yield "ggml q4_0 matvec", ggml_matvec
        yield "ggml q4_0 matmul", ggml_matmul


def milliseconds(run: Run) -> float:
    return 1e3 * seconds(run)


def run(bench: Benchmark) -> None:
    """Measures the cases whose name contains ``bench.only``."""
    # Two builds must run the same cases, and 0.1.0 has neither `strict` nor clang.
    devices = {OURS: "checked"} | ({"strict": "strict"} if bench.has_peers else {})
    for name, job in jobs(with_clang=bench.has_peers):
        if bench.only in (case := f"checked {name}"):
            contenders = {
                side: functools.partial(milliseconds, job(device))
                for side, device in devices.items()
            }
            bench.measure(case, "ms", contenders, lower_is_better=True)
