"""What tinygrad's MetalRenderer generates, against NumPy."""

import sys
import types

import numpy as np
import pytest
from tinygrad import Context, Tensor, dtypes
from tinygrad.device import Compiled, Compiler, Program
from tinygrad.renderer.cstyle import MetalRenderer
from tinygrad.runtime.ops_python import PythonAllocator


@pytest.fixture(autouse=True, scope="module")
def metal_runtime(gpu):
    """Replaces the one module of tinygrad that calls Apple's frameworks."""

    class MetalProgram(Program):
        def __init__(self, device, program):
            self.source, self.name = program.lib.decode(), program.name

        def __call__(self, *buffers, global_size, local_size, vals=(), **_):
            arguments = [*(np.frombuffer(each, "u1") for each in buffers), *map(np.int32, vals)]
            threads = np.multiply(global_size, local_size).tolist()
            gpu.launch(self.source, self.name, arguments, threads=threads, group_size=local_size)

    class MetalDevice(Compiled):
        def __init__(self, name):
            allocator = PythonAllocator(self)
            super().__init__(name, allocator, [MetalRenderer], MetalProgram, arch="Apple9")

    runtime = sys.modules["tinygrad.runtime.ops_metal"] = types.ModuleType("ops_metal")
    runtime.MetalDevice, runtime.MetalCompiler = MetalDevice, Compiler
    with Context(DEV="METAL", CACHELEVEL=0, PARALLEL=0):
        yield


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def convolved(x, y):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 3))
    return (windows * y[:3, :3]).sum((2, 3))


def integers(x):
    return (x * 1000).astype("i4")


def bfloat(x):
    return x.cast(dtypes.bfloat16)


# Each takes two matrices of 64 by 64. A second function is for NumPy, where its spelling differs.
SAMPLES = {
    "arithmetic": (lambda x, y: (x * y + 3) / (y * y + 1) - x.T,),
    "transcendental": (
        lambda x, y: x.sin() + y.exp() + (x * x + 1).log().sqrt() + x.tanh(),
        lambda x, y: np.sin(x) + np.exp(y) + np.sqrt(np.log(x * x + 1)) + np.tanh(x),
    ),
    "where": (
        lambda x, y: (x < y).where(x.relu(), y.floor()),
        lambda x, y: np.where(x < y, np.maximum(x, 0), np.floor(y)),
    ),
    "integers": (
        lambda x, y: ((x * 1000).int() // 7 ^ (y * 1000).int() % 5).cast(dtypes.int64) << 3,
        lambda x, y: (integers(x) // 7 ^ integers(y) % 5) << 3,
    ),
    "bitcast": (lambda x, y: x.bitcast(dtypes.uint32) >> 20, lambda x, y: x.view("u4") >> 20),
    "sum": (lambda x, y: (x * x).sum(),),
    "column max": (lambda x, y: x.max(0),),
    "argmax": (lambda x, y: x.argmax(1),),
    "cumsum": (lambda x, y: x.cumsum(1),),
    "softmax": (lambda x, y: x.softmax(), lambda x, y: softmax(x)),
    "layernorm": (
        lambda x, y: x.layernorm(),
        lambda x, y: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5),
    ),
    "matvec": (lambda x, y: x @ y[0],),
    "matmul": (lambda x, y: x @ y,),
    "padded convolution": (
        lambda x, y: x[None, None].conv2d(y[None, None, :3, :3], padding=1)[0, 0],
        convolved,
    ),
    "gather": (lambda x, y: x[y.argmax(0)][:, ::-3],),
    "half elementwise": (
        lambda x, y: x.half().sigmoid() * y.half(),
        lambda x, y: y / (1 + np.exp(-x)),
    ),
    "half matmul": (lambda x, y: x.half() @ y.half(), np.matmul),
    "bfloat elementwise": (
        lambda x, y: (bfloat(x) * bfloat(y) + bfloat(x).abs().sqrt()).float(),
        lambda x, y: x * y + np.sqrt(abs(x)),
    ),
    "bfloat matmul": (lambda x, y: (bfloat(x) @ bfloat(y)).float(), np.matmul),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_generated_kernels_match_numpy(gpu, name):
    inputs = np.random.default_rng(0).standard_normal((2, 64, 64), "f4")
    expected = SAMPLES[name][-1](*inputs)
    tolerance = {"half": 2e-3, "bfloat": 2e-2}.get(name.split()[0], 1e-5) * np.abs(expected).max()
    for _ in gpu.each_device():
        result = SAMPLES[name][0](*(Tensor(each).realize() for each in inputs)).numpy()
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)
        assert "matmul" not in name or "simdgroup_multiply_accumulate" in "".join(gpu.sources)
