// The integer and relational functions.

namespace metal {

template <class T> constexpr int __bits_in = 8 * sizeof(T);

template <class T> __INLINE T __high_product(T a, T b) {
  if constexpr (sizeof(T) < 8) {
    using Wide = conditional_t<__is_signed(T), long, ulong>;
    return T(Wide(a) * Wide(b) >> __bits_in<T>);
  } else {
    ulong a_low = uint(a), a_high = ulong(a) >> 32, b_low = uint(b), b_high = ulong(b) >> 32;
    ulong first = a_high * b_low + (a_low * b_low >> 32), second = a_low * b_high + uint(first);
    ulong high = a_high * b_high + (first >> 32) + (second >> 32);
    return T(high - (a < 0 ? b : 0) - (b < 0 ? a : 0));
  }
}

template <class T> __INLINE T __saturated_sum(T a, T b) {
  constexpr T top = numeric_limits<T>::max(), bottom = numeric_limits<T>::min();
  return b > 0 ? (a > top - b ? top : T(a + b)) : (a < bottom - b ? bottom : T(a + b));
}

template <class T> __INLINE T __saturated_difference(T a, T b) {
  constexpr T top = numeric_limits<T>::max(), bottom = numeric_limits<T>::min();
  return b > 0 ? (a < bottom + b ? bottom : T(a - b)) : (a > top + b ? top : T(a - b));
}

// a * b + d, worked out in two words.
template <class T> __INLINE T __saturated_product(T a, T b, T d) {
  using U = make_unsigned_t<T>;
  U low = U(ulong(a) * ulong(b) + ulong(d));
  T high = T(__high_product(a, b) + (low < U(d)) - (d < 0));
  if (high == (T(low) < 0 ? T(-1) : T(0))) return T(low);
  return high < 0 ? numeric_limits<T>::min() : numeric_limits<T>::max();
}

template <class T> __INLINE T __reversed(T value) {
  make_unsigned_t<T> bits = value, mask = -1;
  for (int step = __bits_in<T> / 2; step > 0; step /= 2) {
    mask ^= mask << step;
    bits = (bits >> step & mask) | (bits << step & ~mask);
  }
  return T(bits);
}

template <class T> __INLINE T __rotated(T value, T count) {
  constexpr int mask = __bits_in<T> - 1;
  make_unsigned_t<T> bits = value;
  return T(bits << (count & mask) | bits >> (-count & mask));
}

template <class T> __INLINE T __extracted(T value, uint offset, uint bits) {
  return bits == 0 ? T(0) : T(T(value << (__bits_in<T> - offset - bits)) >> (__bits_in<T> - bits));
}

template <class T> __INLINE T __inserted(T base, T insert, uint offset, uint bits) {
  if (bits == 0) return base;
  T mask = T(~0ul >> (64 - bits) << offset);
  return T((base & ~mask) | (insert << offset & mask));
}

#define __FIELD_PARAMETERS(T, N) vec<T, N> a, uint offset, uint bits
#define __FIELD_ARGUMENTS(c) (U(a.c), offset, bits)
#define __INSERT_PARAMETERS(T, N) vec<T, N> a, vec<T, N> b, uint offset, uint bits
#define __INSERT_ARGUMENTS(c) (U(a.c), b.c, offset, bits)
#define __INTEGER_FUNCTIONS(T, type)                                                                          \
  __OPERATION_1(T, type, abs, abs)                                                                            \
  __OPERATION_1(T, type, clz, leading_zeros)                                                                  \
  __OPERATION_1(T, type, ctz, trailing_zeros)                                                                 \
  __OPERATION_1(T, type, popcount, count_ones)                                                                \
  __OPERATION_2(T, type, max, max)                                                                            \
  __OPERATION_2(T, type, min, min)                                                                            \
  __FUNCTION_3(T, clamp, min(max(a, b), d))                                                                   \
  __FUNCTION_3(T, max3, max(max(a, b), d))                                                                    \
  __FUNCTION_3(T, min3, min(min(a, b), d))                                                                    \
  __FUNCTION_3(T, median3, max(min(a, b), min(max(a, b), d)))                                                 \
  __FUNCTION_2(T, addsat, __saturated_sum(a, b))                                                              \
  __FUNCTION_2(T, subsat, __saturated_difference(a, b))                                                       \
  __FUNCTION_2(T, hadd, (a >> 1) + (b >> 1) + (a & b & 1))                                                    \
  __FUNCTION_2(T, rhadd, (a >> 1) + (b >> 1) + ((a | b) & 1))                                                 \
  __FUNCTION_2(T, mulhi, __high_product(a, b))                                                                \
  __FUNCTION_3(T, madhi, __high_product(a, b) + d)                                                            \
  __FUNCTION_3(T, madsat, __saturated_product(a, b, d))                                                       \
  __FUNCTION_1(T, reverse_bits, __reversed(a))                                                                \
  __FUNCTION_2(T, rotate, __rotated(a, b))                                                                    \
  __INLINE make_unsigned_t<T> absdiff(T a, T b) { return a > b ? a - b : b - a; }                             \
  __FOR_VECTORS(make_unsigned_t<T>, absdiff, T, 2)                                                            \
  __DEFERRED(T) T extract_bits(T a, uint offset, uint bits) { return __extracted<U>(a, offset, bits); }       \
  __FOR_VECTORS_WITH(T, extract_bits, T, __FIELD_PARAMETERS, __FIELD_ARGUMENTS)                               \
  __DEFERRED(T) T insert_bits(T a, T b, uint offset, uint bits) { return __inserted<U>(a, b, offset, bits); } \
  __FOR_VECTORS_WITH(T, insert_bits, T, __INSERT_PARAMETERS, __INSERT_ARGUMENTS)
__EACH_INTEGER(__INTEGER_FUNCTIONS)

// Their operands must fit in 24 bits.
__FUNCTION_2(int, mul24, a * b) __FUNCTION_3(int, mad24, a * b + d)
__FUNCTION_2(uint, mul24, a * b) __FUNCTION_3(uint, mad24, a * b + d)

#define __SELECT_PARAMETERS(T, N) vec<T, N> a, vec<T, N> b, vec<bool, N> d
#define __SELECT(T, _)                                        \
  __INLINE T select(T a, T b, bool d) { return d ? b : a; }   \
  __FOR_VECTORS_WITH(T, select, T, __SELECT_PARAMETERS, __ARGUMENTS_3)
__EACH_INTEGER(__SELECT) __EACH_FLOAT(__SELECT) __SELECT(bool, ) __SELECT(bfloat, )

__INLINE bool all(bool a) { return a; }
__INLINE bool all(bool2 a) { return a.x & a.y; }
__INLINE bool all(bool3 a) { return a.x & a.y & a.z; }
__INLINE bool all(bool4 a) { return a.x & a.y & a.z & a.w; }
__INLINE bool any(bool a) { return a; }
__INLINE bool any(bool2 a) { return a.x | a.y; }
__INLINE bool any(bool3 a) { return a.x | a.y | a.z; }
__INLINE bool any(bool4 a) { return a.x | a.y | a.z | a.w; }

}  // namespace metal
