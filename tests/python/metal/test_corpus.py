"""Both CPU devices against NumPy, on kernels that TVM generated."""

import itertools

import numpy as np
import pytest
from metal_samples import (
    INVALID_CASES,
    MANIFEST,
    VALID_CASES,
    expected_output,
    make_inputs,
    module_bytes,
)

from bedplate.metal import Module

UNWRITTEN = 0xFF
"""Every byte of the output at first: NaN as a float, and no case's answer as an integer."""


def run_and_compare(case, device, max_groups=None):
    """Returns the output's bits. The last launch has at most `max_groups` along any axis."""
    inputs = make_inputs(case)
    out = inputs["out"]
    out.view(np.uint8)[:] = UNWRITTEN
    buffers = {**inputs, "workspace2": np.zeros(256, np.float32)}
    module = Module.from_bytes(module_bytes(case), device)
    launches = MANIFEST[case]["metal"]["launches"]
    share = 1
    for launch in launches:
        extents = dict(launch["launch"])
        for tag, extent in extents.items():
            if max_groups and launch is launches[-1] and tag.startswith("blockIdx"):
                extents[tag] = min(extent, max_groups)
                share *= extents[tag] / extent
        arguments = [buffers[each] if isinstance(each, str) else each for each in launch["args"]]
        tags = module.functions[launch["kernel"]].launch_tags
        module.kernel(launch["kernel"])(*arguments, *(extents[tag] for tag in tags))

    bits = out.view(f"u{out.itemsize}")
    written = bits != np.iinfo(bits.dtype).max
    assert written.sum() == pytest.approx(out.size * share, rel=0, abs=0.5)
    expected = expected_output(case, inputs).astype(np.float64)
    tolerance = MANIFEST[case]["tol_rel_to_max_abs"] * np.abs(expected).max()
    assert np.abs(out[written].astype(np.float64) - expected[written]).max() <= tolerance
    return bits


@pytest.mark.parametrize("case", VALID_CASES)
def test_native_matches_numpy(case):
    run_and_compare(case, "native")


@pytest.mark.parametrize("case", VALID_CASES)
def test_checked_matches_numpy_on_the_first_groups(case):
    run_and_compare(case, "checked", max_groups=3)


@pytest.mark.full
@pytest.mark.parametrize("case", VALID_CASES)
def test_checked_matches_numpy_on_every_group(case):
    run_and_compare(case, "checked")


@pytest.mark.full
@pytest.mark.parametrize("case", VALID_CASES)
def test_strict_reports_nothing(case):
    run_and_compare(case, "strict:report=all")


QUICK_THROUGH_CLANG = [("matmul_simdgroup_f16", "checked"), ("softmax_shuffle", "checked")]
QUICK_THROUGH_CLANG += [("relu_half4", "native")]


@pytest.mark.parametrize(
    ("case", "device"),
    [
        pytest.param(*pair, marks=[] if pair in QUICK_THROUGH_CLANG else pytest.mark.full)
        for pair in itertools.product(VALID_CASES, ["native", "checked"])
    ],
)
def test_both_front_ends_give_the_same_bits(case, device, monkeypatch):
    results = []
    for front_end in ("builtin", "clang"):
        monkeypatch.setenv("BEDPLATE_METAL_FRONT_END", front_end)
        results.append(run_and_compare(case, device, 3 if device == "checked" else None))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("device", ["native", "checked"])
@pytest.mark.parametrize("case", INVALID_CASES)
def test_scalars_that_tvm_cannot_pass_are_refused_by_type(case, device):
    module = Module.from_bytes(module_bytes(case), device)
    scalar_type = case.removeprefix("probe_scalar_")
    with pytest.raises(ValueError, match=f"argument 2 is a scalar of type {scalar_type}"):
        module.kernel("main_kernel")
