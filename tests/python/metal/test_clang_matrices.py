"""`simdgroup_matrix` through clang: as the devices' own matrices, and held by lanes."""

import numpy as np
import pytest

from bedplate import metal

SOURCE = """#include <metal_stdlib>
using namespace metal;
struct Counted { simdgroup_float8x8 matrix; int count; };
simdgroup_float8x8 square(simdgroup_float8x8 m) { return m * m; }

kernel void k(device const float* in, device const half* halves, device float* out,
              constant int& two, uint t [[thread_index_in_simdgroup]]) {
    simdgroup_float8x8 sums[2][2] = {}, a, twice(2);
    simdgroup_half8x8 h;
    simdgroup_load(h, halves);
    for (int i = 0; i < two; ++i) {
        simdgroup_load(a, in, 16, ulong2(8 * i, 0), i);
        simdgroup_multiply_accumulate(sums[i][0], a, h, sums[i][0]);
        sums[i][1] = i ? square(a) : twice;
        if (t == 3) out[256] = i;
    }
    simdgroup_multiply_accumulate(sums[0][1], twice, a, make_filled_simdgroup_matrix<float, 8>(1));
    MORE
    for (int i = 0; i < 2 * two; ++i) simdgroup_store(sums[i / 2][i % 2], out + 64 * i);
}"""
# None of these changes the result, and each but the first is beyond the devices' matrices.
MORE = {
    "whole": "",
    "elements": "sums[0][0].thread_elements()[0] += 0;",
    "in a struct": "Counted c = {sums[1][0], two}; if (c.count) sums[1][0] = c.matrix;",
    "chosen": "thread auto& m = two ? a : twice; sums[1][1] = m * m;",
}
QUICK = [("whole", "checked"), ("whole", "native"), ("elements", "checked")]


@pytest.mark.parametrize(
    ("name", "device"),
    [
        pytest.param(name, device, marks=[] if (name, device) in QUICK else pytest.mark.full)
        for name in MORE
        for device in ("checked", "native")
    ],
)
def test_matrices_match_numpy(name, device):
    given = np.arange(128, dtype="f4").reshape(8, 16) % 7
    halves, out = np.arange(64, dtype="f2").reshape(8, 8) % 5, np.zeros(257, "f4")
    kernel = metal.Library(SOURCE, device=device, defines={"MORE": MORE[name]}).kernel("k")
    kernel(given, halves, out, np.int32(2), threads=32, group_size=32)
    first, second = given[:, :8], given[:, 8:].T
    expected = [first @ halves, 2 * second + 1, second @ halves, second @ second]
    np.testing.assert_array_equal(out[:256].reshape(4, 8, 8), expected)
