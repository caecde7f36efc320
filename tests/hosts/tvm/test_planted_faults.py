"""Faults planted in TVM's kernels, under strict. docs/testing.md gives the method."""

import runpy
from pathlib import Path

import metal_sweep
import pytest
import tvm
import tvm_ffi
from metal_mutants import Trial, sample

import bedplate

pytestmark = pytest.mark.full

COUNTS = {"barrier": 3, "flags": 2, "index": 7, "unbound": 3, "exchange": 1}
# A test of the sweep, and its arguments.
SUBJECTS = {
    "softmax": ("test_softmax_of_awkward_lengths", 201, 32),
    "softmax_tree": ("test_softmax_of_awkward_lengths", 100, 1),
    "sum": ("test_reductions", "sum", 0, False),
    "mean": ("test_reductions", "mean", 1, True),
    "layer_norm": ("test_norms_with_a_dynamic_batch", "layer", "float32", 32),
    "pool": ("test_pooling", "max", "float32"),
    "convolution": ("test_convolution", 1, "float32"),
    "matmul": ("test_matmul", "int32", 19, True),
    "simdgroup_matmul": ("test_matmul", "float16", 64, False),
    "gemv": ("test_quantised_gemv", 4, "float32", "GEMV", 32),
    "prefill": ("test_the_prefill_attention_of_language_models", "float32", 1),
    "decode": ("test_the_paged_decode_attention_of_language_models", "float32", 2),
    "transpose": ("test_transpose_through_threadgroup_memory", "float32"),
    "cumsum": ("test_moving_and_ordering_data", "cumsum", False),
}
# The mutants that nothing notices, as subject:kind:line:column, by the reason.
HARMLESS = {
    "only the thread that wrote reads next": "softmax_tree:barrier:53:3 sum:barrier:41:3"
    " sum:flags:41:23 mean:barrier:57:3 mean:flags:57:23 layer_norm:barrier:64:3"
    " prefill:barrier:241:9",
    "another barrier does its work": "softmax_tree:flags:63:23 prefill:barrier:131:7"
    " prefill:flags:131:27",
    "the barrier only keeps reads before a write": "convolution:flags:53:27 matmul:flags:52:27"
    " prefill:flags:197:29 decode:flags:166:23",
    "the threads all write one value": "softmax:unbound:100:3 softmax_tree:unbound:54:3"
    " sum:unbound:42:3 gemv:unbound:61:3",
    "the launch has no rotary embedding": "prefill:index:114:65 decode:index:111:41"
    " decode:index:114:59",
    "it runs only for rows of over 512": "cumsum:index:268:26 cumsum:unbound:234:7",
}
MISSED = {
    "a softmax with a wrong maximum overflows only for large inputs": "softmax:index:26:92"
    " softmax:exchange:45:11 softmax_tree:index:51:167"
}
FIGURES = {
    "barrier": [28, 0, 6],
    "flags": [17, 0, 8],
    "index": [55, 29, 6],
    "unbound": [15, 0, 5],
    "exchange": [0, 3, 1],
}


def plant_faults(trial, name, check, host):
    """Host code calls a global function where it has no kernel, so TVM compiles only once."""
    while host.imports[0].kind != "metal":
        host = host.imports[0]
    path = trial.folder / f"{name}.metal"
    host.imports[0].write_to_file(str(path))
    host.clear_imports()
    source, kernels = path.read_text(), bedplate.metal.Module.load(path).functions

    loaded = {}
    for kernel in kernels:
        tvm.register_global_func(kernel, lambda *values, kernel=kernel: loaded[kernel](*values))

    def check_source(text, device):
        bedplate.tvm.install(device)
        path.write_text(text)
        module = tvm.runtime.load_module(path)
        loaded.update({kernel: module[kernel] for kernel in kernels})
        check(device)

    try:
        trial.run(name, check_source, source, sample(source, COUNTS, name))
    finally:
        for kernel in kernels:
            tvm_ffi.remove_global_func(kernel)


def test_planted_faults_are_caught_as_documented(tmp_path, monkeypatch):
    sweep, trial = runpy.run_path(Path(__file__).with_name("test_kernel_sweep.py")), Trial(tmp_path)
    for name, (test, *arguments) in SUBJECTS.items():
        monkeypatch.setattr(
            metal_sweep, "run_on_devices", lambda *run, name=name: plant_faults(trial, name, *run)
        )
        sweep[test](*arguments)
    assert trial.unnoticed == set(" ".join([*HARMLESS.values(), *MISSED.values()]).split())
    assert trial.figures() == FIGURES
