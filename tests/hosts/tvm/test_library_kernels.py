"""Kernels from TVM's own library that lean on a GPU's habits, or that are faulty."""

import numpy as np
import pytest
import tvm
import tvm_ffi
from metal_strict import TVM_FAULTS, Log
from metal_sweep import run_on_devices
from metal_tvm import LLVM
from tvm import relax
from tvm.relax.frontend.nn.llm import _decode_kernels, kv_cache

import bedplate

METAL = tvm.metal(0)
LIMITS = {"thread_warp_size": 32, "max_num_threads": 256, "max_threads_per_block": 1024}
TARGET = tvm.target.Target({"kind": "metal", **LIMITS}, host="llvm")

pytestmark = pytest.mark.usefixtures("adapter")


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def machine_for(build, parameters, target, device):
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(build(*parameters))
        builder.emit_func_output(result)
    with target:
        pipeline = relax.get_default_pipeline(target)
        executable = tvm.compile(builder.get(), target, relax_pipeline=pipeline)
    return relax.VirtualMachine(executable, device, memory_cfg="naive")


def apply(operator, *arrays):
    types = [relax.TensorType(each.shape, str(each.dtype)) for each in arrays]
    parameters = [relax.Var(f"x{index}", each) for index, each in enumerate(types)]
    machine = machine_for(operator, parameters, TARGET, METAL)
    return machine["main"](*(tvm.runtime.tensor(each, METAL) for each in arrays)).numpy()


@pytest.mark.parametrize("heads, width", [(4, 32), (4, 64), (32, 128)])
def test_attention_states_merge_in_place(heads, width):
    merge = _decode_kernels._merge_state_inplace(heads, width, "float16", TARGET)
    values, other_values = normal(2, 3, heads, width, dtype=np.float16)
    sums, other_sums = normal(2, 3, heads)
    arrays, library = [values, sums, other_values, other_sums], tvm.tirx.build(merge, TARGET)
    total = 2**sums + 2**other_sums
    weight = (2**sums / total)[..., None]
    expected = values * weight + other_values * (1 - weight)

    def check(device):
        tensors = [tvm.runtime.tensor(each, METAL) for each in arrays]
        library(*tensors)
        np.testing.assert_allclose(tensors[0].numpy(), expected, atol=2e-3, err_msg=device)
        np.testing.assert_allclose(tensors[1].numpy(), np.log2(total), atol=1e-5, err_msg=device)

    run_on_devices(check)


def attend_through_a_paged_cache(target, device):
    """Two sequences: a prefill, a decoding step, and a prefill that merges with what is cached."""
    query_heads, key_heads, width = 4, 2, 64

    def create():
        # Sequences, tokens in all, tokens in a prefill, tokens in a page, and no sliding window.
        sizes = [tvm.tirx.IntImm("int64", each) for each in (4, 512, 128, 16, 0)]
        layers = [relax.ShapeExpr([0, 1]), 1]
        heads = [query_heads, key_heads, width, width, 0, 0]
        rotation = [kv_cache.RopeMode.NORMAL, 1, 10000, {}, relax.prim_value(0), width]
        options = [*sizes, *layers, *heads, *rotation, False, "float16", target]
        return kv_cache.TIRPagedKVCache("mha", *options)._expr

    def call(name, *arguments):
        tvm.get_global_func(f"vm.builtin.{name}")(cache, *arguments)

    machine = machine_for(create, [], target, device)
    cache, outputs = machine["main"](), []
    for sequence in (0, 1):
        call("kv_state_add_sequence", sequence)
    for lengths in [(21, 5), (1, 1), (7, 18)]:
        call("kv_state_begin_forward", tvm_ffi.Shape([0, 1]), tvm_ffi.Shape(lengths))
        fused = normal(sum(lengths), query_heads + 2 * key_heads, width, dtype=np.float16)
        output = tvm.runtime.empty((sum(lengths), query_heads, width), "float16", device)
        arguments = [0, width**-0.5, tvm.runtime.tensor(fused, device), output]
        call("attention_kv_cache_attention_with_fused_qkv", *arguments)
        outputs.append(output.numpy())
        call("kv_state_end_forward")
    return np.concatenate(outputs)


@pytest.mark.full
def test_the_paged_cache_attends_as_on_llvm():
    expected = attend_through_a_paged_cache(LLVM, tvm.cpu())

    def check(device):
        found = attend_through_a_paged_cache(TARGET, METAL)
        np.testing.assert_allclose(found, expected, atol=1e-2, err_msg=device)

    run_on_devices(check)


@pytest.mark.full
def test_the_paged_cache_passes_strict_with_the_documented_options():
    bedplate.tvm.install("strict:allow=lockstep,allow=invalid-lane")
    assert np.isfinite(attend_through_a_paged_cache(TARGET, METAL)).all()


def test_the_race_in_cumprod_is_reported():
    bedplate.tvm.install("checked")
    with pytest.raises(RuntimeError, match="race on buffer `_ptr`: this write of element 0"):
        apply(lambda x: relax.op.cumprod(x, 1), normal(3, 40))


@pytest.mark.parametrize(
    "operator, reference, shapes",
    [(relax.op.matmul, np.matmul, [(1, 1, 512), (512, 320)]), (relax.op.exp, np.exp, [(0, 4)])],
    ids=["gemv", "empty"],
)
def test_a_small_overrun_is_reported_or_harmless(operator, reference, shapes):
    arrays = [normal(*shape) for shape in shapes]
    bedplate.tvm.install("checked")
    with pytest.raises(RuntimeError, match="out-of-bounds"):
        apply(operator, *arrays)
    bedplate.tvm.install("native")
    np.testing.assert_allclose(apply(operator, *arrays), reference(*arrays), atol=1e-3)


CUMSUM_RACES = TVM_FAULTS["test_moving_and_ordering_data[cumsum-*"]
CUMPROD_RACES = " ".join(
    f"{rule}@cumprod_kernel_{number}"
    for rule in ["race", "race-between-groups", "lockstep"]
    for number in [1, 3]
)


@pytest.mark.full
@pytest.mark.parametrize(
    "operator, shapes, faults",
    [
        (lambda x: relax.op.argmax(x, 1), [(3, 200)], "compile@argmax_kernel"),
        (lambda x: relax.op.cumsum(x, 1), [(3, 300)], CUMSUM_RACES),
        (lambda x: relax.op.cumprod(x, 1), [(3, 40)], CUMPROD_RACES),
        (relax.op.matmul, [(1, 1, 512), (512, 320)], "out-of-bounds@matmul_kernel"),
        (relax.op.exp, [(0, 4)], "out-of-bounds@tir_exp_kernel"),
    ],
    ids=["argmax", "cumsum", "cumprod", "gemv", "empty"],
)
def test_strict_refuses_a_faulty_operator_unless_allowed(operator, shapes, faults, tmp_path):
    arrays, log = [normal(*shape) for shape in shapes], Log(tmp_path / "log.jsonl")
    bedplate.tvm.install(log.device)
    apply(operator, *arrays)
    log.assert_only(faults)

    bedplate.tvm.install("strict")
    with pytest.raises(Exception, match=rf"\[{log.reports()[0]['rule']}\]"):
        apply(operator, *arrays)
    bedplate.tvm.install("strict:" + ",".join(f"allow={each}" for each in faults.split()))
    apply(operator, *arrays)


def test_a_name_from_c_is_refused_with_the_name_in_metal():
    with pytest.raises(Exception, match="`tanf` is C's name, which Metal lacks too"):
        apply(relax.op.tan, normal(100))
