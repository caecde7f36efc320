"""What Inductor's MPS back end and tilelang generate, against PyTorch's own operations.

Both hand their source to `torch.mps.compile_shader`, which is replaced here.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
import tilelang
import tilelang.language as T
import torch
from torch._inductor.codegen import common, mps, wrapper
from torch.nn import functional

tilelang.disable_cache()

HEADERS = [Path(torch.__file__).with_name("include"), Path(sys.prefix, "include")]


@pytest.fixture(autouse=True)
def shaders(gpu, monkeypatch):
    def as_slot(value):
        if isinstance(value, int):
            return np.int64(value)
        storage = torch.empty(0, dtype=torch.uint8).set_(value.untyped_storage())
        return storage.numpy(), value.storage_offset() * value.itemsize

    class Shaders:
        def __init__(self, source):
            self.source = source

        def __getattr__(self, name):
            def launch(*values, threads, group_size=None, error_buf_idx=None):
                group_size = group_size or [32, 1, 1][: len(threads)]
                errors = np.zeros(1 << 16, "u1")
                slots = [*map(as_slot, values), *[errors] * (error_buf_idx is not None)]
                extents = {"threads": [*map(int, threads)], "group_size": [*map(int, group_size)]}
                gpu.launch(self.source, name, slots, HEADERS, **extents)
                if errors.any():
                    raise IndexError(errors.tobytes().replace(b"\0", b"").decode("latin-1"))

            return launch

    monkeypatch.setattr(torch.mps, "compile_shader", Shaders)


def matrices(dtype=torch.float32):
    return torch.randn(2, 40, 96, generator=torch.Generator().manual_seed(0)).to(dtype).unbind()


def assert_close(result, expected):
    """Inductor keeps a half type's intermediate values as floats."""
    for each, wanted in zip(*map(torch.utils._pytree.tree_leaves, (result, expected)), strict=True):
        share = {torch.float16: 2e-3, torch.bfloat16: 2e-2}.get(wanted.dtype, 1e-5)
        tolerance = share * wanted.abs().max().item() if wanted.is_floating_point() else 0
        torch.testing.assert_close(each, wanted, rtol=0, atol=tolerance)


def through_metal(function, **options):
    common.init_backend_registration()
    common.register_backend_for_device("cpu", mps.MetalScheduling, wrapper.PythonWrapperCodegen)
    common.register_device_op_overrides("cpu", common.get_device_op_overrides("mps"))
    torch._dynamo.reset()
    settings = {"fx_graph_cache": False, "compile_threads": 1, "cpp.vec_isa_ok": False}
    return torch.compile(function, fullgraph=True, options=settings, **options)


INDUCTOR = {
    "elementwise": lambda x, y: (functional.gelu(x) * y.sigmoid()).clamp(-1, 1) + (x % 0.75).sqrt(),
    "transcendental": lambda x, y: (x.sin() + x.atan2(y), y.abs().log1p().pow(x), x.expm1()),
    "special": lambda x, y: ((y.abs() + 1).digamma(), x.i0(), x.sinc()),
    "integers": lambda x, y: ((x * 99).long() // 7 ^ (y * 99).int() % 5, (x < y) | x.isnan()),
    "sum and product": lambda x, y: (x.sum(1), (y / 9 + 1).prod(0), (x > 2).any(1)),
    "long reduction": lambda x, y: ((x * y).abs().sum(), x.amax()),
    "extremes": lambda x, y: (x.amin(1), x.argmax(1), y.argmin(0), (x * 99).long().sum(1)),
    "variance": lambda x, y: (torch.var_mean(x, 1), y.var()),
    "softmax": lambda x, y: (x.softmax(1), y.log_softmax(0)),
    "layer norm": lambda x, y: functional.layer_norm(x, (96,), y[0], y[1]),
    "matmul": lambda x, y: (x[:8, None] * y[None, :8]).sum(2),
    "indexing": lambda x, y: (
        x[(y[0] * 9).long()],
        torch.cat([x.flip(0), y[:, ::2].T[:, :1] * y[0]]),
    ),
    "index_add": lambda x, y: x.index_put([(y[:, 0] * 2).long()], y, accumulate=True),
}
HALF_TYPES = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, torch.float32) for name in INDUCTOR]
    + [(name, dtype) for name in ("elementwise", "softmax", "layer norm") for dtype in HALF_TYPES],
    ids=str,
)
def test_inductor(gpu, name, dtype):
    compiled = through_metal(INDUCTOR[name])
    for _ in gpu.each_device():
        assert_close(compiled(*matrices(dtype)), INDUCTOR[name](*matrices(dtype)))


def test_inductor_with_dynamic_shapes_reports_a_bad_index(gpu):
    compiled, (x, _) = through_metal(lambda x, rows: x[rows].sum(1), dynamic=True), matrices()
    for _ in gpu.each_device():
        assert_close(compiled(x, torch.tensor([3, 39])), x[[3, 39]].sum(1))
        with pytest.raises(IndexError, match=r"Index 40 out of range \[0, 40\)"):
            compiled(x, torch.tensor([3, 40]))


# tilelang gives a kernel only the buffers that it uses, in the order of their names.


def elementwise(dtype, threads=128):
    @T.prim_func
    def main(
        x: T.Tensor((40, 96), dtype), y: T.Tensor((40, 96), dtype), z: T.Tensor((40, 96), dtype)
    ):
        with T.Kernel(3, 3, threads=threads) as (across, down):
            for i, j in T.Parallel(16, 32):
                row, column = down * 16 + i, across * 32 + j
                z[row, column] = T.max(x[row, column], 0) + T.exp(y[row, column])

    return main, lambda x, y: x.relu() + y.exp()


def transpose(dtype):
    @T.prim_func
    def main(
        x: T.Tensor((40, 96), dtype), y: T.Tensor((40, 96), dtype), z: T.Tensor((96, 40), dtype)
    ):
        with T.Kernel(3, threads=64) as block:
            tile = T.alloc_shared((40, 32), dtype, scope="shared")
            T.copy(x[0, block * 32], tile)
            for i, j in T.Parallel(32, 40):
                z[block * 32 + i, j] = tile[j, i] + y[j, block * 32 + i]

    return main, lambda x, y: (x + y).T


def gather(dtype):
    @T.prim_func
    def main(
        x: T.Tensor((40, 96), dtype), y: T.Tensor((40, 96), dtype), z: T.Tensor((40, 96), dtype)
    ):
        with T.Kernel(40, threads=32) as row:
            for j in T.Parallel(96):
                z[row, j] = x[T.cast(T.abs(y[row, j]) * 4, "int32"), j]

    return main, lambda x, y: x.gather(0, (y.abs() * 4).long())


def softmax(dtype):
    @T.prim_func
    def main(
        x: T.Tensor((40, 96), dtype), y: T.Tensor((40, 96), dtype), z: T.Tensor((40, 96), dtype)
    ):
        with T.Kernel(40, threads=32) as row:
            weights = T.alloc_shared((96,), "float32", scope="shared")
            total = T.alloc_local((1,), "float32")
            for j in T.Parallel(96):
                weights[j] = T.exp(T.cast(x[row, j] - y[row, j], "float32"))
            total[0] = 0
            for j in T.serial(96):
                total[0] += weights[j]
            for j in T.Parallel(96):
                z[row, j] = weights[j] / total[0]

    return main, lambda x, y: (x - y).softmax(1)


def matmul(dtype):
    @T.prim_func
    def main(
        x: T.Tensor((40, 96), dtype),
        y: T.Tensor((40, 96), dtype),
        z: T.Tensor((32, 32), "float32"),
    ):
        with T.Kernel(2, threads=64) as block:
            left = T.alloc_shared((16, 32), dtype, scope="shared")
            right = T.alloc_shared((32, 32), dtype, scope="shared")
            total = T.alloc_fragment((16, 32), "float32")
            T.clear(total)
            for step in T.Pipelined(3, num_stages=0):
                T.copy(x[block * 16, step * 32], left)
                T.copy(y[0, step * 32], right)
                T.gemm(left, right, total, transpose_B=True)
            T.copy(total, z[block * 16, 0])

    return main, lambda x, y: x[:32].float() @ y[:32].float().T


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("sample", [elementwise, transpose, gather, softmax, matmul])
def test_tilelang(gpu, sample, dtype):
    program, reference = sample(dtype)
    kernel = tilelang.compile(program, target="metal", execution_backend="torch")
    inputs = matrices(getattr(torch, dtype))
    expected = reference(*inputs)
    for _ in gpu.each_device():
        out = torch.zeros(expected.shape, dtype=expected.dtype)
        kernel(*inputs, out)
        assert_close(out, expected)


def test_tilelangs_arithmetic_on_eight_halves_is_refused(gpu):
    """It packs them in a `uint4`, and calls `exp` on that, which Metal does not have."""
    program, _ = elementwise("float16", threads=64)
    kernel = tilelang.compile(program, target="metal", execution_backend="torch")
    gpu.device = "checked"
    assert "uint4" in kernel.get_kernel_source()
    with pytest.raises(ValueError, match="exp"):
        kernel(*matrices(torch.float16), torch.zeros(40, 96, dtype=torch.float16))


def test_inductors_lgamma_is_refused(gpu):
    """PyTorch's `log_gamma` and `gamma` call each other."""
    gpu.device = "checked"
    with pytest.raises(ValueError, match=r"gamma.* is recursive"):
        through_metal(torch.lgamma)(torch.ones(8))
