"""Launches of ggml's kernels, each with NumPy's way to the same answer.

As a program, it times the first launch of one of them on ``checked``.
"""

import functools
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))
from metal_downloads import ggml, ggml_arguments

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Launch:
    file: str
    kernel: str
    constants: dict[str, Any]
    arguments: list[Any]
    """The last is the output."""
    grid: dict[str, Any]
    with_numpy: Callable[[], Floats]

    def bound(self, device: str) -> Callable[[], None]:
        kernel = ggml(self.file, device).kernel(self.kernel, self.constants)
        return functools.partial(kernel, *self.arguments, **self.grid)

    def check(self) -> None:
        expected = self.with_numpy()
        error = np.abs(self.arguments[-1] - expected).max() / np.abs(expected).max()
        if not error <= 2e-3:
            raise AssertionError(f"{self.kernel} is off by {error} of the largest value")


def normal(*shape: int) -> Floats:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def constants(family: str, **values: int) -> dict[str, int]:
    return {f"FC_{family}_{name}": value for name, value in values.items()}


def grid(threads: Any, group_size: Any, threadgroup_bytes: int) -> dict[str, Any]:
    return {"threads": threads, "group_size": group_size, "threadgroup_memory": [threadgroup_bytes]}


def softmax_of(rows: Floats) -> Floats:
    powers = np.exp(rows - rows.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def q4_0(rows: int, columns: int) -> NDArray[np.uint8]:
    """A matrix in ggml's commonest format: for each 32 values, a scale and 16 bytes."""
    random, blocks = np.random.default_rng(0), (rows, columns // 32)
    scales = random.uniform(0.05, 0.2, (*blocks, 1)).astype("f2")
    return np.concatenate([scales.view("u1"), random.integers(0, 256, (*blocks, 16), "u1")], -1)


def dequantised(blocks: NDArray[np.uint8]) -> Floats:
    quants = np.concatenate([blocks[..., 2:] & 15, blocks[..., 2:] >> 4], -1)
    scales = blocks[..., :2].view("f2").astype("f4")
    return ((quants - np.float32(8)) * scales).reshape(len(blocks), -1)


def softmax(rows: int, columns: int = 2048) -> Launch:
    x, stride = normal(rows, columns), 4 * columns
    sizes = ggml_arguments(
        "soft_max", ne00=columns, ne12=1, ne13=1, scale=1, nb01=stride, nb1=stride
    )
    arguments, name = [sizes, x, x, x, np.empty_like(x)], "kernel_soft_max_f32_4"
    return Launch("softmax", name, {}, arguments, grid(rows * 32, 32, 128), lambda: softmax_of(x))


def rms_norm(rows: int, columns: int = 2048) -> Launch:
    x, stride = normal(rows, columns), 4 * columns
    shape = {"ne00": columns, "ne00_t": columns // 4, "nb1": stride, "nbf1": stride}
    sizes = ggml_arguments("norm", eps=1e-5, nef1=1, nef2=1, nef3=1, **shape)
    return Launch(
        "norm",
        "kernel_rms_norm_f32_4",
        constants("norm", use_scale=False),
        [sizes, x, x, x, np.empty_like(x)],
        grid(rows * 32, 32, 128),
        lambda: x / np.sqrt(np.square(x).mean(-1, keepdims=True) + np.float32(1e-5)),
    )


def matvec(rows: int, columns: int = 2048) -> Launch:
    weights, vector = q4_0(rows, columns), normal(columns)
    shape = {"ne00": columns, "ne01": rows, "nb01": weights.strides[0], "ne0": rows, "ne1": 1}
    return Launch(
        "mul_mv",
        "kernel_mul_mv_q4_0_f32",
        constants("mul_mv", nsg=2, ne12=1, r2=1, r3=1, split=False),
        [ggml_arguments("mul_mv", **shape), weights, vector, np.empty(rows, "f4")],
        grid((32 * rows // 8, 2), (32, 2), 256),
        lambda: dequantised(weights) @ vector,
    )


def matmul(rows: int, inner: int, columns: int) -> Launch:
    weights, x = q4_0(rows, inner), normal(columns, inner)
    strides = {"nb01": weights.strides[0], "nb10": 4, "nb11": 4 * inner}
    sizes = ggml_arguments("mul_mm", ne00=inner, ne02=1, ne12=1, ne0=rows, ne1=columns, **strides)
    return Launch(
        "mul_mm",
        "kernel_mul_mm_q4_0_f32",
        constants("mul_mm", bc_inp=False, bc_out=False, ne12=1, ne13=1, r2=1, r3=1),
        [sizes, weights, x, np.empty((columns, rows), "f4")],
        grid((columns // 32 * 128, rows // 64), 128, 8192),
        lambda: x @ dequantised(weights).T,
    )


def flash_attention(length: int) -> Launch:
    queries, (keys, values) = normal(8, 64), normal(2, length, 64).astype("f2")
    ones = dict.fromkeys(["ne02", "ne03", "ne_12_2", "ne_12_3", "ne32", "ne33", "ne1", "ne3"], 1)
    shape = {"ne01": 8, "ne2": 8, "ne11": length, "nb01": 256, "nb11": 128, "nb21": 128, "ne31": 8}
    sizes = ggml_arguments("flash_attn_ext", scale=0.125, ns10=64, ns20=64, **ones, **shape)
    features = ["has_mask", "has_sinks", "has_bias", "has_scap", "has_kvpad", "bc_mask"]
    return Launch(
        "fa_f16",
        "kernel_flash_attn_ext_f16_dk64_dv64",
        constants("flash_attn_ext", ns10=64, ns20=64, nsg=4, **dict.fromkeys(features, False)),
        [sizes, queries, keys, values, *[queries] * 4, np.empty_like(queries)],
        grid((32, 4), (32, 4), 16384),
        lambda: softmax_of(queries @ keys.T * 0.125) @ values,
    )


SMALL: dict[str, Callable[[], Launch]] = {
    "softmax": lambda: softmax(4),
    "rms_norm": lambda: rms_norm(4),
    "q4_0 matvec": lambda: matvec(16),
    "q4_0 matmul": lambda: matmul(64, 64, 32),
    "flash attention": lambda: flash_attention(128),
}
"""A few groups of each, so that a first launch is mostly its compilation."""


def time_first_launch(launch: Launch) -> list[float]:
    """Seconds to make the library, and then to get the kernel and launch it."""
    start = time.perf_counter()
    ggml(launch.file, "checked")
    loaded = time.perf_counter()
    launch.bound("checked")()
    times = [loaded - start, time.perf_counter() - loaded]
    launch.check()
    return times


if __name__ == "__main__":
    print(json.dumps(time_first_launch(SMALL[sys.argv[1]]())))
