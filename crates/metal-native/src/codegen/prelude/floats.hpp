// Floating-point operations. On x86 single instructions are written as assembly, because the names
// of their built-in functions differ between compilers and between versions.

#define C_FUNCTIONS_OF_ONE(F) \
    F(sin) F(cos) F(tan) F(asin) F(acos) F(atan) F(sinh) F(cosh) F(tanh) F(asinh) F(acosh) F(atanh)

INLINE u32 float_bits(float x) { return reinterpret<u32>(x); }
INLINE v32 float_bits(vf x) { return v32(x); }
INLINE float float_from_bits(u32 x) { return reinterpret<float>(x); }
INLINE vf float_from_bits(v32 x) { return vf(x); }

#define FLOAT_COMPARISON(name, symbol)                                                      \
    INLINE u32 name(float a, float b) { return -u32(a symbol b); }                          \
    INLINE v32 name(vf a, vf b) { return v32(a symbol b); }
FLOAT_COMPARISON(equal, ==)
FLOAT_COMPARISON(less, <)
FLOAT_COMPARISON(less_equal, <=)

constexpr u32 sign_bit = 0x80000000u;
constexpr float infinity = __builtin_inff();
INLINE vf negate(vf x) { return vf(v32(x) ^ sign_bit); }
INLINE vf absolute(vf x) { return vf(v32(x) & ~sign_bit); }
INLINE vf copysign(vf x, vf sign) { return vf(v32(absolute(x)) | (v32(sign) & sign_bit)); }
INLINE v32 is_nan(vf x) { return v32(x != x); }

INLINE sv32 repeats(vf x) { return v32(x) == SHUFFLE(v32(x), v32(x), 0, 0, 1, 2, 3, 4, 5, 6); }
// A lane that repeats the one before it, as all do for a value that the threads share, is copied.
#define BY_LANE(name, call)                                                                 \
    NOINLINE vf name(vf a, vf b = vf{}, vf c = vf{}) {                                      \
        const auto same = repeats(a) & repeats(b) & repeats(c);                             \
        vf result;                                                                          \
        FOR_EACH_LANE result[lane] = lane > 0 && same[lane] ? result[lane - 1] : call;      \
        return result;                                                                      \
    }
#define FROM_C(name) BY_LANE(name, __builtin_##name##f(a[lane]))

// [only for: sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh fmod pow atan2]
C_FUNCTIONS_OF_ONE(FROM_C)
BY_LANE(fmod, __builtin_fmodf(a[lane], b[lane]))
BY_LANE(pow, __builtin_powf(a[lane], b[lane]))
BY_LANE(atan2, __builtin_atan2f(a[lane], b[lane]))

// [always]
#if X86_V3
#define INSTRUCTION(name, Result, Operand, text)                                            \
    INLINE Result name(Operand x) {                                                         \
        Result result;                                                                      \
        asm(text " %1, %0" : "=x"(result) : "x"(x));                                        \
        return result;                                                                      \
    }
INSTRUCTION(half_to_float, vf, v16, "vcvtph2ps")
INSTRUCTION(float_to_half, v16, vf, "vcvtps2ph $0,")
INSTRUCTION(rint, vf, vf, "vroundps $8,")
INSTRUCTION(floor, vf, vf, "vroundps $9,")
INSTRUCTION(ceil, vf, vf, "vroundps $10,")
INSTRUCTION(trunc, vf, vf, "vroundps $11,")
INSTRUCTION(sqrt, vf, vf, "vsqrtps")
INLINE vf fused_multiply_add(vf a, vf b, vf c) {
    asm("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
    return c;
}
INLINE vf multiply_add(vf a, vf b, vf c) { return fused_multiply_add(a, b, c); }
INLINE vf smaller_or_second(vf a, vf b) {
    asm("vminps %2, %1, %0" : "=x"(a) : "x"(a), "x"(b));
    return a;
}
INLINE vf larger_or_second(vf a, vf b) {
    asm("vmaxps %2, %1, %0" : "=x"(a) : "x"(a), "x"(b));
    return a;
}
#else
FROM_C(rint) FROM_C(floor) FROM_C(ceil) FROM_C(trunc) FROM_C(sqrt)
BY_LANE(fused_multiply_add, __builtin_fmaf(a[lane], b[lane], c[lane]))
INLINE vf multiply_add(vf a, vf b, vf c) { return a * b + c; }
INLINE vf smaller_or_second(vf a, vf b) { return select(less(a, b), a, b); }
INLINE vf larger_or_second(vf a, vf b) { return select(less(b, a), a, b); }

// The exponents' biases differ by 112. A subnormal half counts in steps of 2^-24.
NOINLINE vf half_to_float(v16 half) {
    const v32 wide = convert<v32>(half), magnitude = wide & 0x7fff;
    const v32 normal = (magnitude << 13) + (112u << 23) + (v32(magnitude >= 0x7c00) & 112u << 23);
    const vf subnormal = convert<vf>(as_signed(magnitude)) * 0x1p-24f;
    return copysign(select(v32(magnitude < 0x400), subnormal, vf(normal)), vf(wide << 16));
}
// Floats next to 0.5 are 2^-24 apart, so adding it rounds a subnormal half into the low bits.
NOINLINE v16 float_to_half(vf x) {
    const vf magnitude = smaller_or_second(absolute(x), splat(65536.0f));
    const v32 wide = v32(magnitude);
    const v32 normal = (wide - (112u << 23) + 0xfff + (wide >> 13 & 1)) >> 13;
    const v32 subnormal = v32(magnitude + 0.5f) - float_bits(0.5f);
    const v32 finite = select(less(magnitude, splat(0x1p-14f)), subnormal, normal);
    return convert<v16>(select(is_nan(x), splat(0x7e00u), finite) | (v32(x) >> 16 & 0x8000));
}
#endif

// [only for: bfloat_to_float float_to_bfloat]
INLINE vf bfloat_to_float(v16 x) { return vf(convert<v32>(x) << 16); }
INLINE v16 float_to_bfloat(vf x) {
    const v32 wide = v32(x);
    return convert<v16>(select(is_nan(x), wide | 0x400000, wide + 0x7fff + (wide >> 16 & 1)) >> 16);
}

// [only for: minimum maximum rsqrt round clamp]
INLINE vf minimum(vf a, vf b) { return select(is_nan(a), b, smaller_or_second(b, a)); }
INLINE vf maximum(vf a, vf b) { return select(is_nan(a), b, larger_or_second(b, a)); }
INLINE vf rsqrt(vf x) { return 1.0f / sqrt(x); }
// With exactly 0.5, the sum would round up for the float just below a half.
INLINE vf round(vf x) { return trunc(x + copysign(splat(0x1.fffffep-2f), x)); }
// Keeps a NaN.
INLINE vf clamp(vf x, float low, float high) {
    return smaller_or_second(splat(high), larger_or_second(splat(low), x));
}

// [only for: signed_to_float unsigned_to_float]
#define TO_FLOAT(name, view)                                                                \
    INLINE float name(u32 x) { return float(view(x)); }                                     \
    INLINE float name(u64 x) { return float(view(x)); }                                     \
    INLINE vf name(v32 x) { return convert<vf>(view(x)); }                                  \
    INLINE vf name(v64 x) { return convert<vf>(view(x)); }
TO_FLOAT(signed_to_float, as_signed)
TO_FLOAT(unsigned_to_float, )

// [only for: float_to_s32 float_to_u32 float_to_s64 float_to_u64]
INLINE v32 float_to_s32(vf x) {
    const vf inside = vf(v32(clamp(x, -0x1p31f, 0x1.fffffep30f)) & ~is_nan(x));
    return select(less_equal(splat(0x1p31f), x), splat(~sign_bit), v32(convert<sv32>(inside)));
}
#define SATURATING(name, V, Scalar, lowest, beyond, highest)                                     \
    NOINLINE V name(vf floats) {                                                                 \
        V result;                                                                                \
        FOR_EACH_LANE {                                                                          \
            const float x = floats[lane];                                                        \
            result[lane] = x != x ? 0 : x >= beyond ? highest : Scalar(x < lowest ? lowest : x); \
        }                                                                                        \
        return result;                                                                           \
    }
SATURATING(float_to_u32, v32, u32, 0.0f, 0x1p32f, ~0u)
SATURATING(float_to_u64, v64, u64, 0.0f, 0x1p64f, ~0ul)
SATURATING(float_to_s64, v64, s64, -0x1p63f, 0x1p63f, ~0ul >> 1)

// [only for: ln_2]
// Each logarithm of 2 is split so that a small whole number times its first part is exact.
constexpr double ln_2 = 0.6931471805599453, ln_10 = 2.302585092994046;
constexpr float ln_2_high = 0x1.62e4p-1f, ln_2_low = float(ln_2 - ln_2_high);
constexpr float log10_2_high = 0x1.344p-2f, log10_2_low = float(ln_2 / ln_10 - log10_2_high);
// Adding this rounds a small float to a whole number, which is then in the low bits.
constexpr float rounding_bias = 0x1.8p23f;

// [only for: exp exp2 exp10]
// e^r * 2^n for |r| up to half of ln 2, given n + rounding_bias. The power is applied in two steps, so
// that overflow and subnormal results come out by themselves.
INLINE vf scaled_exp(vf r, vf rounded) {
    vf series = multiply_add(r, splat(1.0f / 5040), splat(1.0f / 720));
    series = multiply_add(series, r, splat(1.0f / 120));
    series = multiply_add(series, r, splat(1.0f / 24));
    series = multiply_add(series, r, splat(1.0f / 6));
    series = multiply_add(series, r, splat(0.5f));
    series = multiply_add(series, r, splat(1.0f));
    series = multiply_add(series, r, splat(1.0f));
    const v32 biased = v32(rounded) + (254 - float_bits(rounding_bias)), half = biased >> 1;
    return series * vf(half << 23) * vf((biased - half) << 23);
}
INLINE vf exp(vf x) {
    x = clamp(x, -104.0f, 89.0f);
    const vf rounded = multiply_add(x, splat(float(1 / ln_2)), splat(rounding_bias)), n = rounded - rounding_bias;
    return scaled_exp(multiply_add(n, splat(-ln_2_low), multiply_add(n, splat(-ln_2_high), x)), rounded);
}
INLINE vf exp2(vf x) {
    x = clamp(x, -151.0f, 129.0f);
    const vf rounded = x + rounding_bias;
    return scaled_exp((x - (rounded - rounding_bias)) * float(ln_2), rounded);
}
INLINE vf exp10(vf x) {
    x = clamp(x, -46.0f, 39.0f);
    const vf rounded = multiply_add(x, splat(float(ln_10 / ln_2)), splat(rounding_bias)), n = rounded - rounding_bias;
    const vf rest = multiply_add(n, splat(-log10_2_low), multiply_add(n, splat(-log10_2_high), x));
    return scaled_exp(rest * float(ln_10), rounded);
}

// [only for: log log2 log10]
// The logarithm of m * 2^n, with m between the roots of 1/2 and 2, as n * (high + low) + ln m * scale.
// With f = m - 1 and s = f / (2 + f), ln m is 2 (s + s^3 / 3 + ...), and 2 s is f - s f.
INLINE vf logarithm(vf x, float high, float low, float scale) {
    const v32 is_tiny = less(x, splat(0x1p-126f));
    const v32 shifted = v32(select(is_tiny, x * 0x1p24f, x)) - float_bits(0.70710678f);
    const vf n = convert<vf>((as_signed(shifted) >> 23) - as_signed(is_tiny & 24));
    const vf f = vf((shifted & 0x7fffff) + float_bits(0.70710678f)) - 1.0f;
    const vf s = f / (f + 2.0f), square = s * s;
    vf series = multiply_add(square, splat(2.0f / 9), splat(2.0f / 7));
    series = multiply_add(series, square, splat(2.0f / 5));
    series = multiply_add(series, square, splat(2.0f / 3));
    const vf ln_m = multiply_add(s, multiply_add(series, square, -f), f);
    const vf result = multiply_add(n, splat(high), multiply_add(n, splat(low), ln_m * scale));
    const vf special = select(equal(x, vf{}), splat(-infinity), vf(v32(x) | less(x, vf{})));
    return select(less(vf{}, x) & less(x, splat(infinity)), result, special);
}
INLINE vf log(vf x) { return logarithm(x, ln_2_high, ln_2_low, 1.0f); }
INLINE vf log2(vf x) { return logarithm(x, 1.0f, 0.0f, float(1 / ln_2)); }
INLINE vf log10(vf x) { return logarithm(x, log10_2_high, log10_2_low, float(1 / ln_10)); }
