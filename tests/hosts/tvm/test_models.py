"""Whole models and a sweep of small programs, compiled for Metal and compared with llvm."""

import functools
import runpy

import ml_dtypes
import numpy as np
import pytest
import tvm
from isolation import REPOSITORY, run_script
from metal_sweep import machine_for, on_device, run_on_devices
from metal_tvm import LLVM, metal_target, run, spread
from tvm import relax, te, topi
from tvm.relax.frontend import nn
from tvm.s_tir import dlight

EXAMPLE = REPOSITORY / "examples" / "tvm_metal_transformer.py"
METAL = tvm.metal(0)
INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
TOLERANCES = {"float32": 1e-5, "float16": 2e-2, "bfloat16": 5e-2}

pytestmark = pytest.mark.usefixtures("adapter")


def assert_devices_agree(compute, expected, dtype):
    """`compute()` runs on TVM's Metal device. The checked one goes first, to find any fault."""
    expected = expected.astype(np.float64) if dtype in TOLERANCES else expected

    def check(device):
        if dtype in TOLERANCES:
            error = np.abs(compute().astype(np.float64) - expected).max()
            assert error <= TOLERANCES[dtype] * np.abs(expected).max(), device
        else:
            np.testing.assert_array_equal(compute(), expected, device)

    run_on_devices(check)


class ConvolutionalNetwork(nn.Module):
    def __init__(self):
        self.first = nn.Conv2D(3, 8, 3, padding=1)
        self.second = nn.Conv2D(8, 16, 3, stride=2)
        self.classify = nn.Linear(16 * 3 * 3, 10)

    def forward(self, images):
        x = nn.relu(self.first(images))
        x = nn.tensor_expr_op(
            lambda x: topi.nn.pool2d(x, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "max"), "pool", [x]
        )
        return nn.softmax(self.classify(nn.reshape(nn.relu(self.second(x)), (2, -1))))


def test_a_convolutional_network_runs_from_an_exported_library(tmp_path):
    spec = {"forward": {"images": nn.spec.Tensor((2, 3, 14, 14), "float32")}}
    module, parameters = ConvolutionalNetwork().export_tvm(spec)
    shapes = [(2, 3, 14, 14), *([int(n) for n in each.shape] for _, each in parameters)]
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) / 4 for shape in shapes]

    def classify(executable, device):
        tensors = [tvm.runtime.tensor(each, device) for each in arrays]
        return relax.VirtualMachine(executable, device)["forward"](*tensors).numpy()

    expected = classify(tvm.compile(module, LLVM), tvm.cpu())
    assert expected.max() < 0.99, "a saturated softmax would hide errors"
    tvm.compile(module, metal_target()).export_library(str(tmp_path / "network.so"))
    library = tvm.runtime.load_module(tmp_path / "network.so")
    assert_devices_agree(lambda: classify(library, METAL), expected, "float32")


@pytest.mark.parametrize("quantised", [False, True], ids=["float32", "float16-4-bit"])
def test_a_transformer_generates_the_same_tokens(quantised):
    example = runpy.run_path(EXAMPLE)
    config = example["Config"](quantised=quantised)

    def generator_for(target, device):
        return example["Generator"](config, example["compile_model"](config, target), device)

    expected_tokens, expected = generator_for(LLVM, tvm.cpu()).generate(4)
    assert len(set(expected_tokens)) > 1
    generator = generator_for(example["metal_target"](), METAL)

    def logits():
        tokens, logits = generator.generate(4)
        assert tokens == expected_tokens
        return logits

    assert_devices_agree(logits, expected, config.dtype)


@pytest.mark.full
def test_a_small_gpt2_gives_the_same_logits():
    gpt2 = runpy.run_path(REPOSITORY / "benches" / "metal" / "gpt2.py")
    arrays = gpt2["arguments"](9)
    on_llvm = relax.VirtualMachine(gpt2["compile_model"](LLVM), tvm.cpu())
    expected = on_llvm["forward"](*map(tvm.runtime.tensor, arrays)).numpy()
    model = gpt2["compile_model"](metal_target())

    def check(device):
        found = machine_for(model, device)["forward"](*map(on_device, arrays)).numpy()
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=device)

    run_on_devices(check)


def test_the_example_runs():
    assert "metal (native): [" in run_script(EXAMPLE, env={"BEDPLATE_METAL_DEVICE": None})


def sample(shape, dtype):
    random = np.random.default_rng(0)
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return random.standard_normal(shape).astype(getattr(ml_dtypes, dtype, dtype))


def cases(quick, every):
    assert set(quick) <= set(every)
    return [pytest.param(*each, marks=[] if each in quick else pytest.mark.full) for each in every]


def compare_with_llvm(function, schedule, target, x, output_like):
    expected = run(tvm.compile(function, LLVM), tvm.cpu(), [x], output_like)
    with target:
        compiled = tvm.compile(schedule(tvm.IRModule({"main": function})), target)
    compute = functools.partial(run, compiled, METAL, [x], output_like)
    assert_devices_agree(compute, expected, str(x.dtype))
    return compiled.mod.imports[0].inspect_source()


REDUCTIONS = cases(
    [(1, "float32", 32), (100, "float32", 16), (201, "int32", 32), (1025, "float16", 32)],
    [
        (length, dtype, simd_width)
        for length in [1, 2, 31, 33, 100, 201, 257, 1025]
        for dtype in ["float32", "float16", "int32", "uint8"]
        for simd_width in [1, 16, 32]
    ],
)


@pytest.mark.parametrize(("length", "dtype", "simd_width"), REDUCTIONS)
def test_reductions_of_awkward_lengths(length, dtype, simd_width):
    x = te.placeholder((3, length), dtype)
    function = te.create_prim_func([x, topi.sum(x, 1) + topi.max(x, 1)])
    rules = dlight.gpu.Reduction(), dlight.gpu.GeneralReduction(), dlight.gpu.Fallback()
    schedule, values = dlight.ApplyDefaultSchedule(*rules), sample((3, length), dtype)
    compare_with_llvm(function, schedule, metal_target(simd_width), values, values[:, 0])


VECTORS = cases(
    [("float16", 3), ("int8", 4), ("uint64", 2), ("bfloat16", 1)],
    [(dtype, lanes) for dtype in [*INTEGERS, *TOLERANCES] for lanes in [1, 2, 3, 4]],
)


@pytest.mark.parametrize(("dtype", "lanes"), VECTORS)
def test_vector_widths_and_dtypes(dtype, lanes):
    x = te.placeholder((384,), dtype)
    # No gather, and no comparing after an overflow: there TVM's Metal and its llvm code differ.
    one = tvm.tirx.const(1, dtype)
    y = te.compute(x.shape, lambda i: tvm.tirx.max(x[i], one) * x[i] + x[i] * x[i] - one)
    schedule, values = functools.partial(spread, lanes=lanes), sample(384, dtype)
    source = compare_with_llvm(
        te.create_prim_func([x, y]), schedule, metal_target(), values, values
    )
    assert lanes == 1 or any(
        f"{name}{lanes}" in source for name in ["char", "short", "int", "long", "half", "float"]
    )
