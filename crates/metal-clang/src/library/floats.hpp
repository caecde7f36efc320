// The math, common, geometric and packing functions.

namespace metal {

#define __TEST_1(T, f, ...) __FUNCTION(bool, T, f, 1, (T first), __VA_ARGS__)
#define __TEST_2(T, f, ...) __FUNCTION(bool, T, f, 2, (T first, T b), __VA_ARGS__)

template <class T> using __bits_of = conditional_t<sizeof(T) == 2, ushort, uint>;
template <class T> __INLINE __bits_of<T> __magnitude(T value) {
  return as_type<__bits_of<T>>(value) & (__bits_of<T>(-1) >> 1);
}
#define __CLASSES(T, _)                                                                          \
  __TEST_1(T, isnan, a != a)                                                                     \
  __TEST_1(T, isinf, __magnitude(a) == __magnitude(numeric_limits<T>::infinity()))               \
  __TEST_1(T, isfinite, __magnitude(a) < __magnitude(numeric_limits<T>::infinity()))             \
  __TEST_1(T, isnormal, isfinite(a) & (__magnitude(a) >= __magnitude(numeric_limits<T>::min()))) \
  __TEST_1(T, signbit, __magnitude(a) != as_type<__bits_of<T>>(a))                               \
  __TEST_2(T, isordered, (a == a) & (b == b))                                                    \
  __TEST_2(T, isunordered, (a != a) | (b != b))
__EACH_FLOAT(__CLASSES) __CLASSES(bfloat, )

// The exponent of a finite number other than zero.
__INLINE int __exponent(float a) {
  int bits = __magnitude(a);
  return bits >> 23 ? (bits >> 23) - 127 : -118 - clz(bits);
}

// Steps that keep the value normal come first, so that it is rounded once.
__INLINE float __scaled(float a, int exponent) {
  for (int i = 0; i < 2; ++i) {
    int step = exponent > 127 ? 127 : exponent < -126 ? -102 : 0;
    a *= as_type<float>((step + 127) << 23);
    exponent -= step;
  }
  return a * as_type<float>((clamp(exponent, -126, 127) + 127) << 23);
}

template <class T> __INLINE T __next_after(T a, T b) {
  using Bits = __bits_of<T>;
  if (isunordered(a, b)) return a + b;
  if (a == b) return b;
  if (a == 0) return b > 0 ? as_type<T>(Bits(1)) : -as_type<T>(Bits(1));
  return as_type<T>(Bits(as_type<Bits>(a) + ((a < b) == (a > 0) ? 1 : -1)));
}

// sin(pi * (a + quarter_turns / 2)), reduced exactly so that whole turns cost no precision.
float __sine(float) __LABEL(sin, f32) __attribute__((const));
float __cosine(float) __LABEL(cos, f32) __attribute__((const));
float __nearest(float) __LABEL(rint, f32) __attribute__((const));
float __remainder(float, float) __LABEL(remainder, f32) __attribute__((const));
__INLINE float __sine_of_half_turns(float a, int quarter_turns) {
  float turn = __remainder(a, 2.0f), quarters = __nearest(2 * turn);
  float angle = (turn - quarters / 2) * 3.14159265358979f;
  int quadrant = (a - a == 0 ? int(quarters) : 0) + quarter_turns;
  float value = quadrant & 1 ? __cosine(angle) : __sine(angle);
  return quadrant & 2 ? -value : value;
}

#define __POWER_PARAMETERS(T, N) vec<T, N> a, vec<int, N> b
#define __EXPONENT_PARAMETERS(T, N) vec<T, N> a, vec<int, N>& b
#define __OUTPUT_PARAMETERS(T, N) vec<T, N> a, vec<T, N>& b
#define __SAME_1(T, type, f) __OPERATION_1(T, type, f, f)
#define __MATH(T, type)                                                                          \
  __SAME_1(T, type, abs) __SAME_1(T, type, floor) __SAME_1(T, type, ceil)                        \
  __SAME_1(T, type, trunc) __SAME_1(T, type, rint) __SAME_1(T, type, round)                      \
  __SAME_1(T, type, sqrt) __SAME_1(T, type, rsqrt) __SAME_1(T, type, exp)                        \
  __SAME_1(T, type, exp2) __SAME_1(T, type, exp10) __SAME_1(T, type, log)                        \
  __SAME_1(T, type, log2) __SAME_1(T, type, log10) __SAME_1(T, type, sin)                        \
  __SAME_1(T, type, cos) __SAME_1(T, type, tan) __SAME_1(T, type, asin)                          \
  __SAME_1(T, type, acos) __SAME_1(T, type, atan) __SAME_1(T, type, sinh)                        \
  __SAME_1(T, type, cosh) __SAME_1(T, type, tanh) __SAME_1(T, type, asinh)                       \
  __SAME_1(T, type, acosh) __SAME_1(T, type, atanh)                                              \
  __OPERATION_1(T, type, fabs, abs)                                                              \
  __OPERATION_2(T, type, max, max) __OPERATION_2(T, type, fmax, max)                             \
  __OPERATION_2(T, type, min, min) __OPERATION_2(T, type, fmin, min)                             \
  __OPERATION_2(T, type, pow, pow) __OPERATION_2(T, type, atan2, atan2)                          \
  __OPERATION_2(T, type, fmod, remainder) __OPERATION_2(T, type, copysign, copy_sign)            \
  __OPERATION_3(T, type, fma, multiply_add)                                                      \
  __FUNCTION_2(T, powr, a < 0 ? numeric_limits<T>::quiet_NaN() : pow(fabs(a), b))                \
  __FUNCTION_2(T, divide, a / b)                                                                 \
  __FUNCTION_2(T, fdim, a <= b ? T(0) : a - b)                                                   \
  __FUNCTION_1(T, fract, isnan(a) ? a : min(a - floor(a), 1 - numeric_limits<T>::epsilon() / 2)) \
  __FUNCTION_3(T, max3, max(max(a, b), d)) __FUNCTION_3(T, fmax3, max3(a, b, d))                 \
  __FUNCTION_3(T, min3, min(min(a, b), d)) __FUNCTION_3(T, fmin3, min3(a, b, d))                 \
  __FUNCTION_3(T, median3, max(min(a, b), min(max(a, b), d)))                                    \
  __FUNCTION_3(T, fmedian3, median3(a, b, d))                                                    \
  __FUNCTION_3(T, clamp, min(max(a, b), d))                                                      \
  __FUNCTION_1(T, saturate, clamp(a, T(0), T(1)))                                                \
  __FUNCTION_1(T, sinpi, T(__sine_of_half_turns(a, 0)))                                          \
  __FUNCTION_1(T, cospi, T(__sine_of_half_turns(a, 1)))                                          \
  __FUNCTION_1(T, tanpi, T(__sine_of_half_turns(a, 0) / __sine_of_half_turns(a, 1)))             \
  __INLINE int ilogb(T a) {                                                                      \
    return isinf(a) ? 0x7fffffff : a == 0 || isnan(a) ? -0x7fffffff - 1 : __exponent(a);         \
  }                                                                                              \
  __FOR_VECTORS(int, ilogb, T, 1)                                                                \
  __INLINE T ldexp(T a, int b) { return T(__scaled(a, b)); }                                     \
  __FOR_VECTORS_WITH(T, ldexp, T, __POWER_PARAMETERS, __ARGUMENTS_2)                             \
  __INLINE T frexp(T a, int& b) {                                                                \
    return b = a == 0 || !isfinite(a) ? 0 : __exponent(a) + 1, ldexp(a, -b);                     \
  }                                                                                              \
  __FOR_VECTORS_WITH(T, frexp, T, __EXPONENT_PARAMETERS, __ARGUMENTS_2)                          \
  __INLINE T modf(T a, T& b) { return b = trunc(a), copysign(isinf(a) ? T(0) : a - b, a); }      \
  __FOR_VECTORS_WITH(T, modf, T, __OUTPUT_PARAMETERS, __ARGUMENTS_2)                             \
  __INLINE T sincos(T a, T& b) { return b = cos(a), sin(a); }                                    \
  __FOR_VECTORS_WITH(T, sincos, T, __OUTPUT_PARAMETERS, __ARGUMENTS_2)

template <class T, int N> __INLINE T __dot(vec<T, N> a, vec<T, N> b) {
  T sum = a.x * b.x + a.y * b.y;
  if constexpr (N > 2) sum += a.z * b.z;
  if constexpr (N > 3) sum += a.w * b.w;
  return sum;
}
#define __LENGTHS_OF(T, V)                                           \
  __DEFERRED(V) T length(V a) { return sqrt(__dot(U(a), a)); }       \
  __DEFERRED(V) T distance(V a, V b) { return length(U(a) - b); }    \
  __DEFERRED(V) V normalize(V a) { return a * rsqrt(__dot(U(a), a)); }
#define __LENGTHS(T, _) __LENGTHS_OF(T, T##2) __LENGTHS_OF(T, T##3) __LENGTHS_OF(T, T##4)

__EACH_FLOAT(__MATH)
__EACH_FLOAT(__LENGTHS)

// Both are as precise as the functions above, and only their labels differ. Only float has them.
namespace fast { __MATH(float, f32) __LENGTHS(float, ) }
namespace precise { __MATH(float, precise_f32) __LENGTHS(float, ) }

#define __GEOMETRY(T, V)                                                                      \
  __DEFERRED(V) T dot(V a, V b) { return __dot(U(a), b); }                                    \
  __DEFERRED(V) T length_squared(V a) { return dot(U(a), a); }                                \
  __DEFERRED(V) T distance_squared(V a, V b) { return length_squared(U(a) - b); }             \
  __DEFERRED(V) V faceforward(V n, V i, V side) { return dot(U(side), i) < 0 ? n : -U(n); }   \
  __DEFERRED(V) V reflect(V i, V n) { return n = normalize(U(n)), i - 2 * dot(U(n), i) * n; } \
  __DEFERRED(V) V refract(V i, V n, T eta) {                                                  \
    auto cosine = dot(U(n), i), k = 1 - eta * eta * (1 - cosine * cosine);                    \
    return k < 0 ? U(0) : eta * U(i) - (eta * cosine + sqrt(k)) * n;                          \
  }
#define __COMMON(T, _)                                                               \
  __FUNCTION_3(T, mix, a + (b - a) * d)                                              \
  __FUNCTION_1(T, sign, isnan(a) ? T(0) : a == 0 ? a : copysign(T(1), a))            \
  __FUNCTION_2(T, step, b < a ? T(0) : T(1))                                         \
  __FUNCTION_3(T, smoothstep, d = saturate((d - a) / (b - a)), d * d * (3 - 2 * d))  \
  __FUNCTION_2(T, nextafter, __next_after(a, b))                                     \
  __GEOMETRY(T, T##2) __GEOMETRY(T, T##3) __GEOMETRY(T, T##4)                        \
  __DEFERRED(T) T##3 cross(T##3 a, T##3 b) {                                         \
    return {U(a.y) * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x}; \
  }
__EACH_FLOAT(__COMMON)

#define __PACKING(T, format, N, Element, lowest)                                      \
  __DEFERRED(Element) vec<T, N> unpack_##format##_to_##T(uint bits) {                 \
    auto whole = vec<float, N>(as_type<vec<U, N>>(bits));                             \
    return vec<T, N>(max(whole / numeric_limits<U>::max(), lowest));                  \
  }                                                                                   \
  __DEFERRED(float) uint pack_##T##_to_##format(vec<T, N> a) {                        \
    auto scaled = clamp(vec<U, N>(a), lowest, 1.0f) * numeric_limits<Element>::max(); \
    return as_type<uint>(vec<Element, N>(rint(scaled)));                              \
  }

// Fields of unequal widths. The first component has the lowest bits.
template <class T, int... Bits> __INLINE auto __unpacked(uint bits) {
  vec<T, sizeof...(Bits)> result;
  int next = 0;
  ((result[next++] = T((bits & ((1 << Bits) - 1)) / float((1 << Bits) - 1)), bits >>= Bits), ...);
  return result;
}
template <int... Bits, class V> __INLINE uint __packed(V a) {
  uint result = 0, next = 0, shift = 0;
  ((result |= uint(rint(saturate(float(a[next++])) * ((1 << Bits) - 1))) << shift, shift += Bits), ...);
  return result;
}
#define __FIELDS(T, format, N, Whole, ...)                                                             \
  __DEFERRED(T) T##N unpack_##format##_to_##T(Whole bits) { return __unpacked<U, __VA_ARGS__>(bits); } \
  __DEFERRED(T##N) Whole pack_##T##_to_##format(T##N a) { return __packed<__VA_ARGS__>(U(a)); }

template <class T> __INLINE T __from_srgb(T c) {
  return c <= 0.04045f ? c / 12.92f : pow((c + 0.055f) / 1.055f, 2.4f);
}
template <class T> __INLINE T __to_srgb(T c) {
  return c >= 0.0031308f ? 1.055f * pow(c, 1 / 2.4f) - 0.055f : 12.92f * c;
}
#define __SRGB(T)                                                                                         \
  __DEFERRED(float) T##4 unpack_unorm4x8_srgb_to_##T(uint bits) {                                         \
    auto c = __unpacked<U, 8, 8, 8, 8>(bits);                                                             \
    return T##4(__from_srgb(c.x), __from_srgb(c.y), __from_srgb(c.z), c.w);                               \
  }                                                                                                       \
  __DEFERRED(float) uint pack_##T##_to_srgb_unorm4x8(T##4 a) {                                            \
    return __packed<8, 8, 8, 8>(vec<U, 4>(__to_srgb<U>(a.x), __to_srgb<U>(a.y), __to_srgb<U>(a.z), a.w)); \
  }
#define __PACKINGS(T, _)                                                            \
  __FIELDS(T, unorm10a2, 4, uint, 10, 10, 10, 2)                                    \
  __FIELDS(T, unorm565, 3, ushort, 5, 6, 5) __SRGB(T)                               \
  __PACKING(T, unorm4x8, 4, uchar, 0.0f) __PACKING(T, snorm4x8, 4, char, -1.0f)     \
  __PACKING(T, unorm2x16, 2, ushort, 0.0f) __PACKING(T, snorm2x16, 2, short, -1.0f)
__EACH_FLOAT(__PACKINGS)

}  // namespace metal
