"""What `checked` reports of a kernel from clang, whose optimiser must hide no fault and add none.

Each run of clang takes a second, so a kernel has many cases, of which a launch chooses one.
"""

import functools

import numpy as np
import pytest
from metal_downloads import ggml, ggml_arguments

from bedplate import metal

HEADER = """#include <metal_stdlib>
using namespace metal;
constant constexpr int NONE = 0;
struct Padded { int whole; char small; };
struct Aligned { char small; float4 wide; };
struct Bytes { int whole; char first; char rest[3]; };
struct Bits { uint low : 3, high : 9; };
union Either { int whole[2]; char small; };
int sign_of(int n) { if (n) return 1; }
"""

UNSET = "an uninitialised value is stored"
UNDEFINED = "uninitialised.*constant at .* no defined value"
FAULTS = {
    "if (64 / NONE > 2) out[t] = 1; else out[t] = 2;": UNDEFINED,
    "if (t >= 64 % NONE) return; out[t] = 1;": UNDEFINED,
    "for (int i = 0; i < 64 / NONE; ++i) out[t] = i;": UNDEFINED,
    "if ((1 << (40 + NONE)) > 2) out[t] = 1;": UNDEFINED,
    "out[64 / NONE] = 1;": UNDEFINED,
    "out[t] = in[1] ? 64 / NONE : 2;": UNDEFINED,
    "out[t] = in[1] && 64 / NONE;": UNDEFINED,
    "out[t] = max(float(64 / NONE), 1.0f);": UNDEFINED,
    "switch (64 / NONE) { case 1: out[t] = 1; }": UNDEFINED,
    "int unused = in[8];": "out-of-bounds read",
    "int4 v = ((device const int4*)in)[2]; out[0] = 0 * v.x;": "out-of-bounds read",
    "shared[t] = 1; int unused = shared[t ^ 1];": "race",
    "int x; if (in[0]) x = 5; out[t] = x;": f"{UNSET}.*`x`",
    "int y; out[t] = (y & 255) + 1;": f"{UNSET}.*`y`",
    "for (int i = 0; i < in[2]; ++i) { int z; if (!i) z = 1; out[t] = z; }": f"{UNSET}.*`z`",
    "for (int i = 0; i < in[2]; ++i) { int a[2]; a[i] = 1; out[t] = a[in[0]]; }": UNSET,
    "int4 part; part.x = 1; ((device int4*)out)[t] = part;": f"{UNSET}.*`part`",
    "Padded none; ((device Padded*)out)[t] = none;": UNSET,
    "padded[t].small = 1; ((device Padded*)out)[t] = padded[t];": UNSET,
    "threadgroup atomic_int h; out[t] = atomic_load_explicit(&h, memory_order_relaxed);": (
        f"{UNSET}.*from threadgroup memory `h`"
    ),
    "out[t] = sign_of(in[0]);": UNSET,
    "int b[4]; for (int i = 0; i <= 4; ++i) b[i] = i; out[t] = b[1];": "out-of-bounds write.*`b`",
    "int c[2][2] = {}; for (int i = 0; i < 3; ++i) out[t] += c[1][i];": "out-of-bounds read.*`c`",
    "simdgroup_float8x8 m(1); if (t) simdgroup_multiply(m, m, m);": "matrix",
    "simdgroup_float8x8 n[2]; n[in[2]] = simdgroup_float8x8(1);": "`n`",
}

# Each with what it leaves in `out`, where only the low byte of a `char` counts.
CORRECT = {
    "out[0] = 5; if (in[0]) out[64 / NONE] = 1; out[1] = in[0] ? 64 / NONE : 2;": [5, 2],
    "int k[2] = {64 / NONE, 3}; int2 l = {64 / NONE, 4}; out[0] = k[1], out[1] = l.y;": [3, 4],
    "Padded p; p.whole = 1, p.small = 2; *(device Padded*)out = p;": [1, 2],
    "Padded q[2]; q[in[1]].whole = 1, q[in[1]].small = 2; *(device Padded*)out = q[1];": [1, 2],
    "padded->whole = 3, padded->small = 4; Padded r = padded[0]; *(device Padded*)out = r;": [3],
    "padded[1].whole = 5, padded[1].small = 6; assign((device Padded*)out, padded + 1);": [5, 6],
    "Aligned s[2]; s[in[1]].small = 7, s[in[1]].wide = 0; *(device Aligned*)out = s[1];": [7],
    "int3 u[2]; u[in[1]] = int3(1, 2, 3); *(device int3*)out = u[1];": [1, 2, 3],
    "Either e; e.small = 8; *(device Either*)out = e;": [8],
    "Bits f; f.low = 1, f.high = 2; *(device Bits*)out = f;": [17],
    "uchar4 g; g.x = 9, g.y = g.z = g.w = in[0]; out[0] = as_type<int>(g);": [9],
    "Bytes h = *(device const Bytes*)(in + 6); *(device Bytes*)out = h; out[0] = out[1] >> 8;": [7],
    "int zero = 0; out[0] = in[5] / zero, out[1] = in[5] % zero, out[2] = in[5] / 0;": [0, 5, 0],
    "int low = INT_MIN, minus = -1; out[0] = low / minus == low, out[1] = in[1] << 33;": [1, 2],
}


@functools.cache
def cases(device):
    lines = [f"case {n}: {{ {text} break; }}" for n, text in enumerate([*FAULTS, *CORRECT])]
    source = f"""{HEADER}
        void assign(device Padded* to, threadgroup Padded* from) {{ *to = *from; }}
        kernel void k(device int* out, device const int* in, constant int& chosen,
                      uint t [[thread_position_in_grid]]) {{
            threadgroup int shared[2];
            threadgroup Padded padded[2];
            switch (chosen) {{\n{chr(10).join(lines)}\n}}
        }}"""
    return metal.Library(source, device=device).kernel("k")


def run(text, device, threads):
    out, given = np.zeros(8, "i4"), np.array([0, 1, 2, 3, 4, 5, 6, 0x707], "i4")
    chosen = np.int32([*FAULTS, *CORRECT].index(text))
    cases(device)(out, given, chosen, threads=threads, group_size=threads)
    return out


@pytest.mark.parametrize(("text", "report"), FAULTS.items())
def test_a_fault_is_reported_at_its_line(text, report):
    with pytest.raises(RuntimeError, match=report) as raised:
        run(text, "checked", threads=2)
    assert text in str(raised.value)


@pytest.mark.parametrize("device", ["checked", pytest.param("native", marks=pytest.mark.full)])
@pytest.mark.parametrize(("text", "expected"), CORRECT.items())
def test_correct_code_is_not_reported(text, expected, device):
    assert (run(text, device, threads=1) & 255).tolist()[: len(expected)] == expected


@pytest.mark.full
def test_ggmls_matvec_is_seen_to_read_past_13_rows_of_weights():
    constants = {"nsg": 2, "ne12": 1, "r2": 1, "r3": 1, "split": False}
    constants = {f"FC_mul_mv_{name}": value for name, value in constants.items()}
    kernel = ggml("mul_mv", "checked").kernel("kernel_mul_mv_q4_0_f32", constants)
    arguments = ggml_arguments("mul_mv", ne00=512, ne01=13, nb01=288, ne0=13, ne1=1)
    vector, out = np.zeros(512, "f4"), np.zeros(13, "f4")
    grid = {"threads": (64, 2), "group_size": (32, 2), "threadgroup_memory": [256]}
    kernel(arguments, np.zeros((16, 288), "u1"), vector, out, **grid)
    with pytest.raises(RuntimeError, match=r"out-of-bounds read .*`src0`"):
        kernel(arguments, np.zeros((13, 288), "u1"), vector, out, **grid)


@pytest.mark.parametrize("device", ["checked", pytest.param("native", marks=pytest.mark.full)])
def test_lanes_read_a_vector_before_any_writes_it_as_tvm_assumes(device):
    source = f"""{HEADER}
        kernel void k(device int* out, uint t [[thread_position_in_grid]]) {{
            threadgroup int4 sums[33];
            sums[t + 1] = t + 1, sums[0] = 0;
            threadgroup_barrier(mem_flags::mem_threadgroup);
            sums[t + 1] = sums[t + 1] + sums[t];
            out[t] = sums[t + 1].w;
        }}"""
    out = np.zeros(32, "i4")
    metal.Library(source, device=device).kernel("k")(out, threads=32, group_size=32)
    assert out.tolist() == [2 * t + 1 for t in range(32)]
