"""ggml's and candle's kernels, as they are published, against NumPy on each CPU device."""

import math
import re

import numpy as np
import pytest
from metal_downloads import candle, ggml, ggml_arguments
from metal_strict import PUBLISHED_FAULTS, Log, known_faults

pytestmark = pytest.mark.full


@pytest.fixture(params=["checked", "native", "strict"])
def device(request, tmp_path):
    """Strict must report the test's known faults, and no other."""
    if request.param != "strict":
        yield request.param
        return
    log = Log(tmp_path / "log.jsonl")
    yield log.device
    log.assert_only(known_faults(PUBLISHED_FAULTS, request.node.name))


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def softmax(rows):
    weights = np.exp(rows - rows.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def rms_norm(rows):
    return rows / np.sqrt((rows**2).mean(-1, keepdims=True) + 1e-5)


def weights(kind, rows, columns):
    """A matrix in one of ggml's formats, and the values that it stands for."""
    if kind in ("f32", "f16"):
        stored = normal(rows, columns, dtype=f"float{kind[1:]}")
        return stored, stored.astype("f4")
    random, blocks = np.random.default_rng(1), (rows, columns // 32)
    scale, offset = random.uniform(0.05, 0.2, (2, *blocks, 1)).astype("f2")
    if kind == "q8_0":
        quants = random.integers(-127, 128, (*blocks, 32), np.int8)
        parts, values = [scale, quants], quants * scale.astype("f4")
    else:
        bits = int(kind[1])
        quants = random.integers(0, 2**bits, (*blocks, 32), np.uint8)
        has_offset = kind.endswith("1")
        fifth_bits = [np.packbits(quants >> 4, -1, "little")] * (bits == 5)
        nibbles = quants[..., :16] & 15 | quants[..., 16:] << 4
        parts = [scale, *[offset] * has_offset, *fifth_bits, nibbles]
        shift = offset.astype("f4") if has_offset else -(2 ** (bits - 1)) * scale.astype("f4")
        values = quants * scale.astype("f4") + shift
    stored = np.concatenate([part.view("u1") for part in parts], -1)
    return stored.reshape(rows, -1), values.reshape(rows, columns)


def constants(family, **values):
    return {f"FC_{family}_{name}": value for name, value in values.items()}


@pytest.mark.parametrize("name", ["f32", "f32_4", "f16", "f16_4"])
@pytest.mark.parametrize("is_masked", [False, True])
def test_ggml_softmax(device, name, is_masked):
    rows, mask = normal(5, 200), normal(5, 200, dtype=f"float{name[1:3]}")[::-1].copy()
    out = np.empty_like(rows)
    strides = {"nb01": 800, "nb1": 800, "nb11": mask.strides[0]}
    arguments = ggml_arguments("soft_max", ne00=200, ne12=1, ne13=1, scale=0.5, **strides)
    kernel = ggml("softmax", device).kernel(f"kernel_soft_max_{name}")
    # ggml binds the input again where there is no mask, and the kernel compares the pointers.
    buffers = [rows, mask if is_masked else rows, rows, out]
    kernel(arguments, *buffers, threads=5 * 64, group_size=64, threadgroup_memory=[128])
    np.testing.assert_allclose(out, softmax(rows * 0.5 + mask * is_masked), rtol=1e-5)


@pytest.mark.parametrize("name", ["rms_norm_f32", "rms_norm_f32_4", "norm_f32", "norm_f32_4"])
def test_ggml_norms(device, name):
    rows, out = normal(3, 256), np.empty((3, 256), "f4")
    sizes = {"ne00": 256, "ne00_t": 64 if name.endswith("_4") else 256, "nb1": 1024, "nbf1": 1024}
    arguments = ggml_arguments("norm", eps=1e-5, nef1=1, nef2=1, nef3=1, **sizes)
    kernel = ggml("norm", device).kernel(f"kernel_{name}", constants("norm", use_scale=False))
    kernel(
        arguments, rows, rows, rows, out, threads=3 * 64, group_size=64, threadgroup_memory=[128]
    )
    centre = 0 if name.startswith("rms") else rows.mean(-1, keepdims=True)
    np.testing.assert_allclose(out, rms_norm(rows - centre), atol=1e-5)


@pytest.mark.parametrize("kind", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"])
def test_ggml_quantised_matvec(device, kind, rows=16):
    (stored, values), vector, out = weights(kind, rows, 512), normal(512), np.empty(rows, "f4")
    sizes = {"ne00": 512, "ne01": rows, "nb01": stored.strides[0], "ne0": rows, "ne1": 1}
    # For q8_0 the SIMD groups share their rows. For the others each has its own.
    simd_groups, rows_of_a_group = (4, 2) if kind == "q8_0" else (2, 8)
    chosen = constants("mul_mv", nsg=simd_groups, ne12=1, r2=1, r3=1, split=False)
    kernel = ggml("mul_mv", device).kernel(f"kernel_mul_mv_{kind}_f32", chosen)
    grid = {"threads": (32 * 16 // rows_of_a_group, simd_groups), "group_size": (32, simd_groups)}
    kernel(ggml_arguments("mul_mv", **sizes), stored, vector, out, **grid, threadgroup_memory=[256])
    np.testing.assert_allclose(out, values @ vector, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("device", ["strict"], indirect=True)
def test_ggml_matvec_of_an_odd_number_of_rows(device):
    test_ggml_quantised_matvec(device, "q4_0", rows=15)


@pytest.mark.parametrize("kind", ["f16", "q4_0", "q8_0"])
def test_ggml_matmul(device, kind):
    (stored, values), right, out = weights(kind, 128, 64), normal(32, 64), np.empty((32, 128), "f4")
    strides = {"nb01": stored.strides[0], "nb10": 4, "nb11": 256}
    arguments = ggml_arguments("mul_mm", ne00=64, ne02=1, ne12=1, ne0=128, ne1=32, **strides)
    chosen = constants("mul_mm", bc_inp=False, bc_out=False, ne12=1, ne13=1, r2=1, r3=1)
    kernel = ggml("mul_mm", device).kernel(f"kernel_mul_mm_{kind}_f32", chosen)
    kernel(
        arguments, stored, right, out, threads=(128, 2), group_size=128, threadgroup_memory=[8192]
    )
    expected = right @ values.T
    np.testing.assert_allclose(out, expected, atol=2e-3 * np.abs(expected).max())


def test_ggml_flash_attention(device):
    queries, out = normal(8, 64), np.empty((8, 64), "f4")
    keys, values = normal(2, 128, 64, dtype="float16")
    ones = dict.fromkeys(["ne02", "ne03", "ne_12_2", "ne_12_3", "ne32", "ne33", "ne1", "ne3"], 1)
    sizes = {"ne01": 8, "ne2": 8, "ne11": 128, "nb01": 256, "nb11": 128, "nb21": 128, "ne31": 8}
    arguments = ggml_arguments("flash_attn_ext", scale=0.125, ns10=64, ns20=64, **ones, **sizes)
    features = ["has_mask", "has_sinks", "has_bias", "has_scap", "has_kvpad", "bc_mask"]
    chosen = constants("flash_attn_ext", ns10=64, ns20=64, nsg=4, **dict.fromkeys(features, False))
    kernel = ggml("fa_f16", device).kernel("kernel_flash_attn_ext_f16_dk64_dv64", chosen)
    buffers = [queries, keys, values, *[queries] * 4, out]
    kernel(arguments, *buffers, threads=(32, 4), group_size=(32, 4), threadgroup_memory=[16384])
    np.testing.assert_allclose(out, softmax(queries @ keys.T * 0.125) @ values, atol=2e-3)


ELEMENTWISE = {
    "sqrt_f32": np.sqrt,
    "sqr_f16": np.square,
    "neg_f32": np.negative,
    "recip_f32": np.reciprocal,
    "silu_f32": lambda x: x / (1 + np.exp(-x)),
    "gelu_f32": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "erf_f32": np.vectorize(math.erf),
    "cos_f16": np.cos,
    "exp_f32": np.exp,
    "log_f32": np.log,
    "floor_f32": np.floor,
    "sigmoid_f16": lambda x: 1 / (1 + np.exp(-x)),
    "tanh_f32": np.tanh,
    "badd_f32": np.add,
    "bsub_f16": np.subtract,
    "bmul_i64": np.multiply,
    "bdiv_u32": np.floor_divide,
    "bminimum_u8": np.minimum,
    "bmaximum_f32": np.maximum,
}


@pytest.mark.parametrize(("name", "function"), ELEMENTWISE.items())
def test_candle_elementwise(device, name, function):
    kind, bits = re.search(r"_(\w)(\d+)$", name).groups()
    is_binary, dtype = name.startswith("b"), f"{kind}{int(bits) // 8}"
    inputs = (np.abs(normal(1 + is_binary, 100)) * 3 + 1).astype(dtype)
    out = np.zeros(100, dtype)
    kernel = candle("binary" if is_binary else "unary", device).kernel(name)
    # Each thread takes as many elements as make 8 bytes. The last group is short.
    threads = -(-100 // max(1, 64 // int(bits)))
    kernel(np.uint64(100), *inputs, out, threads=threads, group_size=16)
    np.testing.assert_allclose(out, function(*inputs), rtol=2e-3 if dtype == "f2" else 1e-5)


@pytest.mark.parametrize("name", ["sum", "mul", "max", "min", "argmax", "argmin"])
@pytest.mark.parametrize("kind", ["f32", "f16"])
def test_candle_reductions(device, name, kind):
    rows = (1 + normal(3, 300) / 20).astype(f"float{kind[1:]}")
    expected = getattr(np, name.replace("mul", "prod"))(rows.astype("f8"), axis=1)
    out = np.zeros(3, "u4" if name.startswith("arg") else rows.dtype)
    sizes = [np.uint32(900), np.uint32(2), np.array([3, 300], "u4"), np.uint32(300)]
    kernel = candle("reduce", device).kernel(f"fast_{name}_{kind}")
    kernel(*sizes, rows, out, threads=3 * 128, group_size=128)
    np.testing.assert_allclose(out, expected, rtol=2e-2 if out.dtype == "f2" else 1e-5)


def test_candle_softmax_and_rms_norm(device):
    rows, scales, out = normal(3, 300), normal(300), np.zeros((3, 300), "f4")
    sizes, grid = [np.uint32(900), np.uint32(300)], {"threads": 3 * 128, "group_size": 128}
    library = candle("reduce", device)
    library.kernel("softmax_f32")(*sizes, rows, out, **grid)
    np.testing.assert_allclose(out, softmax(rows), rtol=1e-5)
    library.kernel("rmsnorm_f32")(*sizes, rows, out, scales, np.float32(1e-5), **grid)
    np.testing.assert_allclose(out, rms_norm(rows) * scales, rtol=1e-5)
