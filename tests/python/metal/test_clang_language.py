"""What the clang front end makes of the language and of the standard library.

Each run of clang takes a second, so each kernel checks many things.
"""

import numpy as np
import pytest

from bedplate import metal

HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"
DEVICES = ["checked", "native"]


def run(source, *arguments, device="checked", constants=None, threads=1, group_size=None):
    kernel = metal.Library(HEADER + source, device=device).kernel("k", constants)
    kernel(*arguments, threads=threads, group_size=group_size or threads)


# `one` is read from a buffer, so that the optimiser cannot work these out itself.
EXPRESSIONS = {
    "float4(int4(one, 2, 3, 4)).wzyx.x": 4,
    "float4(float2(one, 2), 3, 4).b": 3,
    "[=] { float4 v = one; v.zx += float2(2, 3); return v.x * 10 + v.z; }()": 43,
    "int((int2(one) < int2(0, 2)).y) - int(any(float2(one) > 1))": 1,
    "select(float2(5), float2(7), bool2(!one, one))[one]": 7,
    "(uchar4(200 * one) + uchar4(100)).x + (char2(one) << 9).y": 46,
    "sizeof(float3) + sizeof(packed_float3) + alignof(half4) + sizeof(one * 1.0)": 40,
    "(float2x2(one, 2, 3, 4) * float2(5, 6)).y + determinant(float3x3(2 * one))": 42,
    "(float2(5, 6) * float2x2(one, 2, 3, 4)).y": 39,
    "as_type<uint>(uchar4(one, 2, 0, 0)) + as_type<ushort2>(0x30000 * one).y": 516,
    "as_type<ushort>(static_cast<bfloat>(1.5h * half(one)))": 0x3FC0,
    "mulhi(-one * 0x40000000, 8) + int(mulhi(ulong(one) << 63, 6ul))": 1,
    "addsat(uchar(200 * one), uchar(99)) + subsat(char(-100 * one), char(99))": 127,
    "madsat(short(300 * one), short(300), short(1)) + madsat(-one, 3, 1)": 32765,
    "rotate(uchar(129 * one), uchar(1)) + reverse_bits(uchar(3 * one))": 195,
    "extract_bits(0xf0 * one, 4, 4) + insert_bits(0u, uint(7 * one), 2, 2)": 11,
    "clz(ushort(one)) + ctz(8 * one) + popcount(char(-one)) + absdiff(-one, 4)": 31,
    "-7 * one / 2 * 10 + -7 * one % 2 + (-8 * one >> 1) + int(uint(-one) >> 28)": -20,
    "[=] { int e; float m = frexp(24.0f * one, e); return m + e + ldexp(1.0f, -one); }()": 6.25,
    "ilogb(0x1p-140f * one) + fract(-0.25f * one) + sinpi(2.5f * one) + cospi(1e6f * one)": -137.25,
    "(nextafter(float(one), 2.0f) - 1) * 0x1p23f + isnan(NAN * one) + isinf(INFINITY * one)": 3,
    "powr(-0.0f * one, -1.0f) > 0": 1,
    "smoothstep(0.0f, 2.0f, float(one)) + mix(2.0f, 4.0f, 0.25f * one) + step(2.0f, 1.0f)": 3,
    "length(float2(3 * one, 4)) + cross(float3(one, 0, 0), float3(0, 2, 0)).z": 7,
    "pack_float_to_unorm4x8(float4(one, 0, 0, 0)) + unpack_snorm2x16_to_float(0x8000 * one).x": 254,
    "[=] { uint x = 5 * one, n = 0; return (x << n) | (x >> (32 - n)); }()": 5,
    "[=] { float far = INFINITY, low = -1; return int(far) - INT_MAX + uint(low) + one; }()": 1,
    "float((bfloat)half(one)) + half(bfloat(2 * one)) + convert<half>(bfloat(4 * one))": 11,
    "[=] { float4 v = {2.0f * one}; return v.x + v.w + float3{1, 2}.z + float4(one).w; }()": 3,
    "[=] { float4 v = one; v.wz.x = 5; thread float4* p = &v; return p->zw.y + v.rgb.gb.y; }()": 6,
    "(one ? pairs[1].value : float2(0)).y + (one ? bias : float2(0)).x": 11,
    "[=] { vec<int, true ? 2 : 3> v[1]; v[0] = one; return v[0].y; }()": 1,
    "(one ? int2(one) >> 1 : int2(7)).x + array<int, true ? 2 : 1>{one, 5}[1]": 5,
    "Loader(Pair{float2(3 * one)}).first + behind(table)": 23,
    "all(isnan(bfloat2(NAN * one))) + reflect(float2(one, -1), float2(0, 2)).y": 2,
    "pack_float_to_unorm565(float3(0, one, 0)) + unpack_unorm10a2_to_half(one << 30).w * 3": 2017,
    "pack_float_to_srgb_unorm4x8(float4(0.5f * one, 0, 0, 0))": 188,
    "round(1000 * unpack_unorm4x8_srgb_to_float(188 * one).x)": 503,
    "__metal_fmax(one + 1.0f, 0.0f, __METAL_PRECISE_MATH__) + __metal_simd_xor(2.0f * one)": 4,
    '(os_log_default.log_info("%d", one), one)': 1,
    "array<int, 3>{4, 5, 6}[one] + numeric_limits<short>::min()": -32763,
    "Twice<half>{half(one)}.get() + table[one]": 22,
    "[=] { switch (one) { case 0: return 5; case 1: case 2: return 6; default: return 7; } }()": 6,
}


@pytest.mark.parametrize("device", DEVICES)
def test_expressions(device):
    stores = "".join(f"out[{index}] = {text};\n" for index, text in enumerate(EXPRESSIONS))
    source = f"""
        constant float table[] = {{10, 20}};
        struct Pair {{ float2 value; }};
        constant Pair pairs[] = {{{{float2(1, 2)}}, {{float2(3, 4)}}}};
        constant float2 bias = 7;
        template <typename T, typename U> T convert(U value) {{ return (T)value + T(value); }}
        template <typename T> struct Twice {{
            T value;
            T get() const thread {{ return 2 * value; }}
            T get() const device {{ return 2 * value; }}
        }};
        template <typename Loader, typename V> void unused(Loader, V) {{}}
        struct Loader {{ Loader(Pair pair) : first(pair.value.x) {{}} float first; }};
        template <typename T> T behind(constant T* V) {{ return *((V) + 1); }}
        kernel void k(device float* out, constant int& given) {{ int one = given;\n{stores} }}"""
    out = np.zeros(len(EXPRESSIONS), "f4")
    run(source, out, np.int32(1), device=device)
    assert dict(zip(EXPRESSIONS, out.tolist(), strict=True)) == EXPRESSIONS


@pytest.mark.parametrize("device", DEVICES)
def test_threads_meet_again_after_loops_and_exchange_values(device):
    source = """
        kernel void k(device int* out, device const float* tiles, device float* product,
                      uint t [[thread_index_in_simdgroup]]) {
            int steps = 0, found = -1;
            for (;; ++steps) {
                if (steps * steps >= int(t)) { found = steps; break; }
                if (steps == 4) break;
            }
            out[t] = simd_sum(found);
            out[32 + t] = t % 3 ? simd_prefix_exclusive_sum(int(t)) : -1;
            out[64 + t] = quad_max(int(t)) + 100 * simd_shuffle_rotate_down(int(t), 5);
            out[96 + t] = ulong(simd_ballot(t % 8 == 0)) + simd_shuffle_and_fill_up(int(t), -1, 2);
            simdgroup_float8x8 a, b, c = simdgroup_float8x8(2);
            simdgroup_load(a, tiles, 16);
            simdgroup_load(b, tiles, 16, ulong2(8, 0), true);
            simdgroup_multiply_accumulate(c, a, b, c);
            simdgroup_store(c, product);
        }"""
    lanes, tiles = np.arange(32), np.arange(128, dtype="f4").reshape(8, 16) % 7
    out, product = np.zeros((4, 32), "i4"), np.zeros((8, 8), "f4")
    run(source, out, tiles, product, device=device, threads=32)
    active = np.where(lanes % 3, lanes, 0)
    assert out.tolist() == [
        [np.where(lanes <= 16, np.ceil(lanes**0.5), -1).sum()] * 32,
        np.where(lanes % 3, active.cumsum() - active, -1).tolist(),
        ((lanes | 3) + 100 * ((lanes + 5) % 32)).tolist(),
        (0x01010101 + np.maximum(lanes - 2, -1)).tolist(),
    ]
    assert np.array_equal(product, tiles[:, :8] @ tiles[:, 8:].T + 2 * np.eye(8))


# Lanes have the keys 0 to 3 in turn. Each sets `n` to the size of its group of lanes.
LOOP_EXITS = {
    "for (int j = 0; j < 4; ++j) if (j == key) { n = simd_sum(1); break; }": 8,
    "for (;;) if (simd_broadcast_first(key) == key) { n = count(); break; }": 8,
    "while (true) { if (simd_min(key) != key) continue; n = count(); break; }": 8,
    "int j = 0; do { if (j == key) { n = key < 9 ? count() : 0; break; } } while (++j < 4);": 8,
    "n = [=] { for (int j = 0;; ++j) if (j == key) return count(); }();": 8,
    "n = [=] { for (int j = 0;; ++j) for (int i = 0; i < 2; ++i)"
    "if (2 * j + i == key) return count(); }();": 8,
    "for (int j = 0;; ++j) if (j == key) { n = count(); switch (j) { case 9: n = 0; } break; }": 8,
    "for (int j = 0;; ++j) if (j == key / 2) { while (n < key) ++n; n = count(); break; }": 16,
    "int j = 0; while (1) { if (j++ != key) continue; do {} while (0); n = count(); break; }": 8,
    "for (int j = 0;; ++j) { { Counter c{n}; if (j > 9) break; }"
    "if (j == key) { n = count(); break; } }": 8,
    "for (Counter last{n}; n < key;) ++n;": 32,
    "[&] { Counter last{n}; for (int j = 0;; ++j) if (j == key) return; }();": 32,
    "[&] { { int m = 0; Counter last{m}; while (key > 3) if (++m) return; } n = count(); }();": 32,
    "for (int j = 0;; ++j) if (j == key) break; n = count();": 32,
    "while (true) if (n++ == key) { count(); break; } n = count();": 32,
    "for (int i = 0; i < 2; ++i) { for (n = 0; n < key;) ++n; n = count(); if (i) break; }": 32,
}


@pytest.mark.parametrize("device", DEVICES)
def test_a_branch_that_leaves_a_loop_has_the_lanes_of_its_own_iteration(device):
    cases = [f"{{ int n = 0;\n{text}\nout[{i}][t] = n; }}" for i, text in enumerate(LOOP_EXITS)]
    source = f"""
        int count() {{ return simd_sum(1); }}
        struct Counter {{ thread int& n; ~Counter() {{ n = count(); }} }};
        kernel void k(device array<int, 32>* out, uint t [[thread_index_in_simdgroup]]) {{
            int key = t % 4;
            {"".join(cases)}
        }}"""
    out = np.zeros((len(LOOP_EXITS), 32), "i4")
    run(source, out, device=device, threads=32)
    assert dict(zip(LOOP_EXITS, map(set, out.tolist()), strict=True)) == {
        text: {lanes} for text, lanes in LOOP_EXITS.items()
    }


@pytest.mark.parametrize("device", DEVICES)
def test_atomics_and_pointers_that_are_chosen_at_run_time(device):
    source = """
        constant int STEP [[function_constant(3)]];
        template <typename T> kernel void count(
                device atomic_int* ints, device atomic_float* total, device const T* even,
                device const T* odd, uint i [[thread_position_in_grid]],
                uint t [[thread_index_in_threadgroup]]) {
            threadgroup atomic_uint seen;
            if (t == 0) atomic_store_explicit(&seen, 0, memory_order_relaxed);
            threadgroup_barrier(mem_flags::mem_threadgroup);
            device const T* rows[3];
            for (uint n = 0; n <= i % 3; ++n) rows[n] = (n % 2 ? odd : even) + n;
            T value = *rows[i % 3];
            atomic_fetch_add_explicit(total, value, memory_order_relaxed);
            atomic_fetch_min_explicit(ints, -int(i), memory_order_relaxed);
            int old = 0;
            while (!atomic_compare_exchange_weak_explicit(
                ints + 1, &old, old + STEP, memory_order_relaxed, memory_order_relaxed)) {}
            uint earlier = atomic_fetch_add_explicit(&seen, 1, memory_order_relaxed);
            atomic_fetch_add_explicit(ints + 2, earlier, memory_order_relaxed);
        }
        template [[host_name("k")]] kernel decltype(count<half>) count<half>;"""
    ints, total = np.zeros(3, "i4"), np.zeros(1, "f4")
    even, odd = np.array([[1, 0, 4], [0, 2, 0]], "f2")
    run(source, ints, total, even, odd, device=device, constants={3: 2}, threads=384, group_size=64)
    assert (ints.tolist(), total.tolist()) == ([-383, 768, 6 * sum(range(64))], [128 * 7])


def test_a_struct_with_padding_is_stored_and_a_write_never_goes_astray():
    source = """
        struct Padded { int whole; char small; };
        kernel void k(device Padded* out, device const int* fixed, device int* free) {
            Padded made;
            made.whole = 1, made.small = 2;
            *out = made;
            *(*free ? (device int*)fixed : free) = 7;
        }"""
    out, fixed, free = np.zeros(2, "i4"), np.zeros(1, "i4"), np.zeros(1, "i4")
    run(source, out, fixed, free)
    assert (out[0], out[1] & 0xFF, free[0]) == (1, 2, 7)
    free[0] = 1
    with pytest.raises(RuntimeError, match=r"out-of-bounds write .*const or constant"):
        run(source, out, fixed, free)
    assert (fixed[0], free[0]) == (0, 1)


@pytest.mark.full
def test_strings_are_constant_and_an_inactive_lane_gives_the_filling():
    """PyTorch's headers need both, inside a namespace of their own that is called `metal`."""
    source = """
        namespace own::metal {
        int second(constant char* a, constant char* b) { return static_cast<int>(a[1] + b[1]); }
        }
        [[deprecated("old")]] int unused();
        kernel void named(device int* out) {
            static_assert(sizeof("abc") == 4, "it has a terminator");
            constant char* text = "xy";
            out[0] = own::metal::second("a" "b", __func__), out[1] = text[1];
            out[2] = metal::simd_shuffle_and_fill_down(5, 7, 1);
        }"""
    out = np.zeros(3, "i4")
    metal.Library(source, "checked").kernel("named")(out, threads=1, group_size=1)
    assert out.tolist() == [ord("b") + ord("a"), ord("y"), 7]


@pytest.mark.full
def test_a_very_long_kernel_is_refused():
    exits = "".join(f"if (x[{n}]) return; x[{n}] = 1;" for n in range(5000))
    with pytest.raises(ValueError, match="2000 branches in a row"):
        run(f"kernel void k(device int* x) {{ {exits} }}", np.zeros(5000, "i4"))


def test_what_only_resembles_a_cast_to_a_vector_is_left_alone():
    source = """
        struct Odd { float value; int operator&() const { return 0; } };
        struct Limits { float (max)(device float4*) const { return 3; } };
        kernel void k(device float* x) { x[0] = ((device Odd&)x[1]).value + (Limits().max)(0); }"""
    x = np.float32([0, 2])
    run(source, x)
    assert x[0] == 5


MISTAKES = {
    "int2 a = float2(1);": "no viable conversion",
    "int2(1) * 0.5;": "convert the integer vector or the float",
    "max(1.0f, 1);": "ambiguous",
    "max<float>(1, 1);": "no matching function",
    "simd_shuffle(1l, 0);": "no matching function for call to 'simd_shuffle'",
    "float2 b = 0; b.z;": "no member named 'z'",
    "float2 c = 0; c.xx = 1;": "a component is assigned twice",
    "threadgroup float* d = out;": "threadgroup float .*device float",
    "double e = 1;": "Metal has no `double`",
    "texture2d<float> f;": "textures, which bedplate does not support",
    "threadgroup float g = 0;": "a threadgroup variable cannot have an initialiser",
    "as_type<short>(1);": "two types of the same size",
}


def test_what_a_mac_refuses_is_refused_at_the_users_line():
    source = HEADER + "kernel void k(device float* out) {\n" + "\n".join(MISTAKES) + "\n}"
    with pytest.raises(ValueError) as raised:
        metal.Library(source, device="checked").check()
    for line, (text, pattern) in enumerate(MISTAKES.items(), 4):
        raised.match(rf"source:{line}: .*{pattern}")
        assert f"  {line} | {text}" in str(raised.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("vertex float4 k() { return 0; }", "render stages"),
        ("kernel void k(uint i [[thread_positon]]) {}", "`thread_positon` is not an attribute"),
        ("uint i [[thread_position_in_grid]]; kernel void k() {}", "at program scope"),
        ("kernel void k() { (; }", r"`\(` is not closed"),
        ("struct S { int f() device { return 1; } int f() thread { return 2; } };", "same body"),
        pytest.param(
            "constant int N [[function_constant(0)]]; kernel void k(device int* x) { *x = N; }",
            "`N` has no value",
            marks=pytest.mark.full,
        ),
        pytest.param(
            "int f(int n) { return n < 2 ? n : f(n - 1) * f(n - 2); }"
            "kernel void k(device int* x) { *x = f(*x); }",
            "`f` is recursive",
            marks=pytest.mark.full,
        ),
        pytest.param(
            "kernel void k(device const int* x) { *(device int*)x = 1; }",
            "writes to `x`, which is declared const",
            marks=pytest.mark.full,
        ),
    ],
)
def test_what_cannot_run_is_refused_by_name(source, message):
    with pytest.raises(ValueError, match=f"source:3: .*{message}"):
        run(source, np.zeros(1, "i4"))
