"""The strict device's rules of a run, through both front ends.

Each case has a faulty body and a corrected one. All are branches of one kernel, since each kernel
costs a run of clang. Sections and tables are those of the Metal Shading Language Specification 4.0.
"""

import re
from typing import NamedTuple

import numpy as np
import pytest

from bedplate.metal import Function, Library, Module


class Case(NamedTuple):
    """`body` has its faulty and its corrected text as «faulty¦corrected»."""

    rule: str
    body: str
    groups: int = 1
    threads: int = 32
    # `b` is `a` from this element on.
    alias: int | None = None


BOTH = [
    # 4.8: memory in the device address space has threadgroup coherence.
    Case("race-between-groups", "if (t == 0) b[«0¦g»] += 1;", groups=8),
    Case("race-between-groups", "b[t] = «g¦7»; a[32 * g + t] = b[t];", groups=2),
    Case("race-between-groups", "if (g == 0) a[t] = 1; else b[t] = a[«t¦t + 32»];", groups=2),
    # Table 6.13: a barrier orders the memory that its flags name, and mem_none orders none.
    Case("barrier-flags", "a[t] = t; BARRIER(«threadgroup¦device»); b[t] = a[63 - t];", threads=64),
    Case("barrier-flags", "s[t] = t; BARRIER(«none¦threadgroup»); b[t] = s[63 - t];", threads=64),
    Case("race", "float x = a[63 - t]; «¦BARRIER(none);» a[t] = x;", threads=64),
    # 6.9.1 has simdgroup_barrier for this, and nothing promises lockstep.
    Case("lockstep", "a[t] = t; «¦SIMD_BARRIER(device);» b[t] = a[31 - t];"),
    Case("lockstep", "s[t] = t; SIMD_BARRIER(«none¦threadgroup»); b[t] = s[31 - t];"),
    Case("lockstep", "float x = «a[0]¦simd_sum(a[0])»; if (t == 5) a[0] = x + 1;"),
    Case("race", "b[0] = «t¦1»;"),
    # Three lanes read, and a barrier orders only the last two.
    Case(
        "race",
        "if (t == 0) s[0] = 1; BARRIER(threadgroup); if (t < 3) b[t] = s[0];"
        "if («t > 0 && ¦»t < 3) SIMD_BARRIER(threadgroup); if (t == 2) s[0] = 2;",
    ),
    Case("aliased-race", "b[t] = a[«63 - t¦t»] + 1;", threads=64, alias=0),
    Case("aliased-race", "b[t] = a[«t¦t + 3»] + 1;", threads=64, alias=3),
    # Tables 2.3 and 2.4: a float4 is aligned to 16 bytes, and a packed_float4 to 4.
    Case("vector-alignment", "b[t] = (*(device «¦packed_»float4*)(a + 4 * t + 1)).x;"),
    Case("vector-alignment", "*(device float2*)(b + 2 * t + «1¦2») = float2(t, 1);"),
    Case("vector-alignment", "*(threadgroup float4*)(s + 4 * t + «2¦4») = a[t];", threads=8),
    Case("vector-alignment", "*(threadgroup float4*)&s[4 * t + «2¦4»] = a[t];", threads=8),
    Case("inner-bounds", "threadgroup int m[8][4]; m[«0¦t / 4»][«t¦t % 4»] = 1;"),
    Case("inner-bounds", "b[t] = ((device Pair*)a)->first[t % «5¦4»];"),
    Case(
        "inner-bounds",
        "device float* end = &((device Pair*)a)->first[t + 4];"
        "b[t] = «((device Pair*)a)->first[t + 4]¦end[-1]»;",
        threads=1,
    ),
    # 6.9.2: a thread may read only from an active one, which a missing lane is not.
    Case(
        "inactive-lane",
        "float v = 1; for (ushort d = 16; d > 0; d /= 2) { float w = simd_shuffle_down(v, d);"
        "v += «w¦t + d < 20 ? w : 0»; } if (t == 0) b[0] = v;",
        threads=20,
    ),
    Case("inactive-lane", "b[t] = «simd_shuffle_xor(a[t], 16)¦simd_sum(a[t])»;", threads=20),
    # Table 6.14: a lane must be valid, and a distance the same in all lanes.
    Case("invalid-lane", "b[t] = simd_shuffle(a[t], «t¦t % 32»);", threads=64),
    Case("invalid-lane", "float v = simd_shuffle(a[t], t - 1); if («true¦t > 0») b[t] = v;"),
    Case("divergent-shuffle", "b[t] = simd_shuffle_down(a[t], «t % 2¦1»);"),
    # C++ leaves it undefined. A guard may come before the division, or after it.
    Case("division-by-zero", "b[t] = 12 / («t¦t + 1»);"),
    Case("division-by-zero", "int n = a[0]; b[t] = «12 / n¦n ? 12 / n : 0»;"),
    Case("division-by-zero", "uint n = a[0]; if («true¦n») b[t] = a[t % n];"),
    Case("division-by-zero", "int n = t % 2; if («¦n != 0 && »int(t) / n > 3) b[t] = 1;"),
    Case("division-by-zero", "int n = t % 2; b[t] = «¦n == 0 || »int(t) % n == 0;"),
    Case("division-by-zero", "long n = long(t) << 32, q = 7 / n; if («true¦t») b[t] = q;"),
    Case("division-by-zero", "b[t] = (uint2(7) / uint2(t + 1, t)).«y¦x»;"),
    Case("division-by-zero", "b[t] = t / «0¦2»;"),
    # Table 8.2 has the formulas. apache/tvm#16438 and huggingface/candle#2475 met tanh's NaN.
    Case("fast-math", "b[t] = «¦precise::»tanh(a[t] + 45);"),
    Case("fast-math", "b[t] = tanh(a[t] + «45¦44»);"),
    Case("fast-math", "float x = a[t] + 50, y = tanh(x); b[t] = «y¦x > 20 ? 1 : y»;"),
    Case("fast-math", "if (tanh(a[t] + «50¦-50») > 0) b[t] = 1;"),
    Case("fast-math", "b[t] = float(tanh(«float¦half»(a[t] + 50)));"),
    Case("fast-math", "b[t] = «fast¦precise»::sinh(a[t] - 89);"),
    Case("fast-math", "b[t] = asinh(a[t] «-¦+» 10000);"),
    Case("fast-math", "b[t] = «¦precise::»atan2(a[t], a[t + 1]);"),
    # taichi-dev/taichi#5915 got 1 for pow(-1, 1).
    # KhronosGroup/SPIRV-Cross#2206 got 4 for pow(-2, 2).
    Case("fast-math", "b[t] = pow(a[t] - 2, a[t] + «3¦2»);"),
    # 2.4: the threads of a SIMD group do a matrix operation together.
    Case(
        "partial-simdgroup",
        "if (t < «64¦32») { simdgroup_float8x8 m; simdgroup_load(m, a, 8);"
        "simdgroup_store(m, b + 2 * (t & 32), 8); }",
        threads=40,
    ),
    # TVM's prefix sums assign a vector from its own array.
    Case(
        "lockstep",
        "threadgroup float2 v[33]; v[t] = 1; v[32] = 1; BARRIER(threadgroup);"
        "«v[t] = v[t + 1] + 1¦float2 w = v[t + 1]; BARRIER(threadgroup); v[t] = w + 1»;",
    ),
]
# 6.15.1: relaxed atomics order nothing, and a fence orders what its flags and its scope name.
HAND_OVER = (
    "if (t == 0) { a[g] = g + 1; %s if (atomic_fetch_add_explicit(COUNT, 1, RELAXED) == 3) {"
    "%s b[1] = a[0] + a[1] + a[2]; } }"
)
RELEASE = "FENCE(device, device);"
CLANG = [
    Case("vector-alignment", "*(threadgroup float2* const)&s[2 * t + «1¦0»] = a[t];", threads=8),
    Case("vector-alignment", "(threadgroup float2&)s[2 * t + «1¦0»] = a[t];", threads=8),
    Case("vector-alignment", "reinterpret_cast<threadgroup float2*>(&s[«1¦2»])[t] = 1;", threads=8),
    Case("vector-alignment", "reinterpret_cast<device float2&>(b[2 * t + «1¦0»]) = a[t];"),
    Case("inner-bounds", "b[t] = ((device float2*)a)[0][t % «3¦2»];"),
    Case("inner-bounds", "float2x2 m(a[0]); b[t] = m[0][t % «3¦2»];"),
    Case("inner-bounds", "float3 v = 0; v[t % «4¦3»] = 1; b[t] = v.x;"),
    Case("race-between-groups", HAND_OVER % (f"«¦{RELEASE}»", RELEASE), groups=4),
    Case("race-between-groups", HAND_OVER % (RELEASE, f"«¦{RELEASE}»"), groups=4),
    Case("race-between-groups", HAND_OVER % ("FENCE(device, «threadgroup¦device»);", RELEASE), 4),
    Case("race-between-groups", HAND_OVER % ("FENCE(«threadgroup¦device», device);", RELEASE), 4),
    Case(
        "race",
        "if (t == 0) { s[0] = 1; «¦FENCE(threadgroup, threadgroup);»"
        "atomic_store_explicit(COUNT, 1, RELAXED); }"
        "if (t == 40 && atomic_load_explicit(COUNT, RELAXED)) {"
        "FENCE(threadgroup, threadgroup); a[0] = s[0]; }",
        threads=64,
    ),
    Case(
        "atomic-race",
        "atomic_fetch_add_explicit(COUNT, 1, RELAXED); «¦BARRIER(device);»if (t == 0) a[0] = b[0];",
        threads=64,
    ),
    Case(
        "atomic-race",
        "if (t == 0) s[0] = 0; «¦BARRIER(threadgroup);»"
        "atomic_fetch_add_explicit((threadgroup atomic_int*)s, 1, RELAXED);",
        threads=64,
    ),
    Case(
        "race-between-groups",
        "if (g + t == 0) «b[0] = 0¦atomic_store_explicit(COUNT, 0, RELAXED)»;"
        "if (g > 0) atomic_fetch_add_explicit(COUNT, 1, RELAXED);",
        groups=2,
    ),
]
CASES = {"builtin": BOTH, "clang": BOTH + CLANG}
SHORTHAND = {
    r"SIMD_BARRIER\(": "simdgroup_barrier(mem_flags::mem_",
    r"BARRIER\(": "threadgroup_barrier(mem_flags::mem_",
    r"FENCE\((\w+), ": r"atomic_thread_fence(mem_flags::mem_\1, SEQ_CST, thread_scope_",
    "SEQ_CST": "memory_order_seq_cst",
    "COUNT": "(device atomic_int*)b",
    "RELAXED": "memory_order_relaxed",
}
SOURCE = """#include <metal_stdlib>
using namespace metal;
struct Pair { float first[4]; float second[4]; };
kernel void probe(device float* a [[buffer(0)]], device float* b [[buffer(1)]],
                  device const int* chosen [[buffer(2)]], uint g [[threadgroup_position_in_grid]],
                  uint t [[thread_position_in_threadgroup]]) {
threadgroup float s[64];
int which = chosen[0];
%s
}"""
TABLE = {"probe": Function(["handle"] * 3, ["blockIdx.x", "threadIdx.x"])}


def source(bodies):
    """The faulty form of body `i` runs if `which` is `2 * i`, and the corrected one after it."""
    forms = [re.sub("«(.*?)¦(.*?)»", side, body) for body in bodies for side in (r"\1", r"\2")]
    text = "\n".join(f"if (which == {i}) {{ {form} }}" for i, form in enumerate(forms))
    for short, full in SHORTHAND.items():
        text = re.sub(short, full, text)
    return SOURCE % text


def kernels(front_end, bodies, *devices):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BEDPLATE_METAL_FRONT_END", front_end)
        module = Module.from_source(source(bodies), TABLE, "checked")
        return [module.kernel("probe", device) for device in devices]


def run(kernel, which, case):
    a = np.zeros(256, np.float32)
    b = np.zeros(256, np.float32) if case.alias is None else a[case.alias :]
    kernel(a, b, np.int32([which]), case.groups, case.threads)
    return np.concatenate([b, a])


@pytest.fixture(scope="module")
def probes():
    return {
        front_end: kernels(front_end, [case.body for case in cases], "strict", "checked")
        for front_end, cases in CASES.items()
    }


@pytest.mark.parametrize(
    ("front_end", "index"),
    [
        pytest.param(front_end, index, id=f"{front_end}-{index}-{case.rule}")
        for front_end, cases in CASES.items()
        for index, case in enumerate(cases)
    ],
)
def test_a_fault_is_named_and_its_correction_runs(probes, front_end, index):
    (strict, checked), case = probes[front_end], CASES[front_end][index]
    with pytest.raises(RuntimeError, match=re.escape(f"[{case.rule}]")):
        run(strict, 2 * index, case)
    corrected = run(strict, 2 * index + 1, case)
    if "FENCE" not in case.body:
        np.testing.assert_array_equal(corrected, run(checked, 2 * index + 1, case))
    if case.rule != "race" or "SIMD_BARRIER" in case.body:
        run(checked, 2 * index, case)


@pytest.mark.parametrize("front_end", ["builtin", "clang"])
def test_a_loop_that_changes_nothing_that_could_end_it_is_reported(front_end):
    bodies = [
        "for (int i = 0, j = 0; i < chosen[0] + 3; «++j¦++i») b[t] += j;",
        "int i = 0; while (true) { b[t] += 1; if (t + i > 3) break; «¦++i;» }",
    ]
    (kernel,) = kernels(front_end, bodies, "strict:report=all")
    for index in range(len(bodies)):
        with pytest.raises(RuntimeError, match=r"\[endless-loop\]"):
            run(kernel, 2 * index, Case("", ""))
        assert run(kernel, 2 * index + 1, Case("", ""))[0] == [0, 5][index]


def test_a_short_last_group_races_with_the_others():
    text = """kernel void last(device uint* out, constant uint& size,
                               uint i [[thread_position_in_grid]]) {
      out[i % size] = i;
    }"""
    kernel, out = Library(text, "strict").kernel("last"), np.zeros(70, np.uint32)
    kernel(out, np.uint32([70]), threads=70, group_size=32)
    assert out.tolist() == list(range(70))
    with pytest.raises(
        RuntimeError, match=r"group \(2, 0, 0\).* of group \(0, 0, 0\).*between-groups"
    ):
        kernel(out, np.uint32([64]), threads=70, group_size=32)


@pytest.mark.parametrize("device", ["strict", "checked", "native"])
def test_a_barrier_does_not_wait_for_threads_that_have_returned(device):
    text = """#include <metal_stdlib>
    using namespace metal;
    kernel void reverse(device int* x, constant uint2& size, uint t [[thread_position_in_grid]]) {
      threadgroup int s[64];
      if (size.y == 1) {
        if (t < 32) threadgroup_barrier(mem_flags::mem_none);
      }
      if (t >= size.x) return;
      s[t] = x[t];
      if (t == 0) { x[63] = -1; x[62] = -2; return; }
      threadgroup_barrier(mem_flags::mem_threadgroup);
      for (uint pass = 0; pass < size.x / 20; ++pass) {
        x[t] += s[size.x - t];
        threadgroup_barrier(mem_flags::mem_none);
      }
    }"""
    kernel, x = Library(text, device).kernel("reverse"), np.arange(64, dtype=np.int32)
    kernel(x, np.uint32([40, 0]), threads=64, group_size=64)
    assert x.tolist() == [0, *range(79, 40, -1), *range(40, 62), -2, -1]
    if device != "native":
        with pytest.raises(RuntimeError, match=r":6, .*barrier"):
            kernel(x, np.uint32([40, 1]), threads=64, group_size=64)


def test_clearing_or_taking_a_sum_races_with_atomic_additions():
    text = """#include <metal_stdlib>
    using namespace metal;
    #define BARRIER(n) if (fault != n) threadgroup_barrier(mem_flags::mem_threadgroup)
    kernel void histogram(device atomic_uint* out, constant uint& fault,
                          uint t [[thread_index_in_threadgroup]]) {
      threadgroup atomic_uint bins[4];
      if (t < 4) atomic_store_explicit(bins + t, 0, memory_order_relaxed);
      if (fault == 3 && t == 0) atomic_store_explicit(out, 0, memory_order_relaxed);
      BARRIER(1);
      atomic_fetch_add_explicit(bins + t % 4, 1, memory_order_relaxed);
      BARRIER(2);
      // A flag may be set and polled by any thread, and so may a buffer's sum be polled.
      atomic_store_explicit(out + 4, t, memory_order_relaxed);
      if (t >= 4 || atomic_load_explicit(out + 4, memory_order_relaxed) > 99) return;
      if (atomic_load_explicit(out + t, memory_order_relaxed) > 999) return;
      uint count = atomic_load_explicit(bins + t, memory_order_relaxed);
      atomic_fetch_add_explicit(out + t, count, memory_order_relaxed);
    }"""
    kernel, out = Library(text, "strict").kernel("histogram"), np.zeros(5, np.uint32)
    kernel(out, np.uint32(0), threads=192, group_size=64)
    assert out[:4].tolist() == [48] * 4
    for fault, report in [
        (1, r"this atomic write .* an atomic write .*\[atomic-race\]"),
        (2, r"this atomic read .* an atomic write .*\[atomic-race\]"),
        (3, r"\[race-between-groups\]"),
    ]:
        with pytest.raises(RuntimeError, match=report):
            kernel(out, np.uint32(fault), threads=192, group_size=64)
