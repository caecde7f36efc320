"""Runs on the strict device that collect their reports instead of stopping."""

import fnmatch
import json

# What strict reports, by the test's name. docs/metal-strict.md gives the cause of each.
_DECODE = "invalid-lane@batch_decode_paged_kv_kernel"
_SCAN = "lockstep@gpu_2d_continuous_cumsum_kernel"
TVM_FAULTS = {
    "test_reductions[argmax-*": "compile@argmax_kernel",
    "test_reduction_of_every_type[*int64-*": "compile@sum_kernel",
    "test_float_arithmetic[bfloat16-3-*": "compile@main_kernel vector-alignment@main_kernel",
    "test_moving_and_ordering_data[cumsum-*": f"{_SCAN} {_SCAN}_1",
    "test_vector_widths_and_dtypes[bfloat16-3]": "compile@main_kernel vector-alignment@main_kernel",
    "test_vector_widths_and_dtypes[*int*-3]": "vector-alignment@main_kernel",
    "test_sampling_from_probabilities": "lockstep@parallel_sampling_from_prob_kernel",
    "test_attention_states_merge_in_place[*": "lockstep@merge_state_inplace_kernel",
    "test_the_paged_decode_attention_of_language_models[*": _DECODE,
    "test_the_paged_cache_attends_*": f"{_DECODE} lockstep@tir_attention_merge_state_kernel",
}
PUBLISHED_FAULTS = {
    "test_ggml_matvec_of_an_odd_number_of_rows[*": "out-of-bounds@kernel_mul_mv_q4_0_f32",
    "test_candle_softmax_and_rms_norm[*": "barrier-flags@softmax_f32 lockstep@softmax_f32"
    " barrier-flags@rmsnorm_f32",
    **{
        f"test_candle_reductions[strict-{kind}-{name}]": f"barrier-flags@fast_{name}_{kind}"
        for name in ["sum", "mul", "max", "min", "argmax", "argmin"]
        for kind in ["f32", "f16"]
    },
}


def known_faults(table, test):
    # A bracket in a pattern is that of a test's parameters.
    patterns = (each for each in table if fnmatch.fnmatchcase(test, each.replace("[", "[[]")))
    return " ".join(table[each] for each in patterns)


class Log:
    """``device`` names a strict device that writes to the new file ``path``."""

    def __init__(self, path):
        path.write_text("")
        self.path, self.device = path, f"strict:report=log,log={path}"

    def reports(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def assert_only(self, faults):
        """``faults`` is "RULE@KERNEL ...". Each must have been reported, and nothing else."""
        found = {f"{each['rule']}@{each['kernel']}" for each in self.reports()}
        assert found == set(faults.split()), self.path.read_text()
