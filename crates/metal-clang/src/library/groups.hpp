// Barriers, and the SIMD-group and quad-group functions.

namespace metal {

enum class mem_flags { mem_none = 0, mem_device = 1, mem_threadgroup = 2, mem_texture = 4 };
__INLINE constexpr mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }

// `convergent` keeps the optimiser from changing which threads reach a call together.
#define __TOGETHER __attribute__((convergent))
__TOGETHER void threadgroup_barrier(mem_flags) __asm__("metal.barrier.threadgroup");
__TOGETHER void simdgroup_barrier(mem_flags) __asm__("metal.barrier.simdgroup");

__attribute__((const)) uint __thread_index() __asm__("metal.thread_index");
__INLINE uint __lane() { return __thread_index() % 32; }

#define __EXCHANGES(T, type)                                              \
  __TOGETHER T __shuffle(T, uint) __LABEL(shuffle_lane, type);            \
  __TOGETHER T __shuffle_down(T, uint) __LABEL(shuffle_down, type);       \
  __TOGETHER T __shuffle_up(T, uint) __LABEL(shuffle_up, type);           \
  __TOGETHER T __shuffle_xor(T, uint) __LABEL(shuffle_xor, type);         \
  __TOGETHER T __reduce_add(T) __LABEL(reduce_add, type);                 \
  __TOGETHER T __reduce_multiply(T) __LABEL(reduce_multiply, type);       \
  __TOGETHER T __reduce_min(T) __LABEL(reduce_min, type);                 \
  __TOGETHER T __reduce_max(T) __LABEL(reduce_max, type);
#define __BIT_EXCHANGES(T, type)                                          \
  __TOGETHER T __reduce_and(T) __LABEL(reduce_and, type);                 \
  __TOGETHER T __reduce_or(T) __LABEL(reduce_or, type);                   \
  __TOGETHER T __reduce_xor(T) __LABEL(reduce_xor, type);
__EACH_FLOAT(__EXCHANGES) __EACH_SHORT_INTEGER(__EXCHANGES) __EACH_SHORT_INTEGER(__BIT_EXCHANGES)

// Metal has none of these functions for bool, bfloat or 64-bit types. Real code tests this trait.
template <class T, class = void> struct __is_valid_simdgroup_type : false_type {};
template <class T>
struct __is_valid_simdgroup_type<
    T, enable_if_t<is_arithmetic_v<T> && sizeof(make_scalar_t<T>) < 8 &&
                   !__is_same(make_scalar_t<T>, bool) && !__is_same(make_scalar_t<T>, bfloat)>>
    : true_type {};

template <class T, class F, int... I> __INLINE T __by_component(F f, __indices<int, I...>, T a, T b) {
  return T{f(__at<I>(a), __at<I>(b))...};
}

// A function whose expression gives one component of the result from the components a and b.
#define __GROUP_FUNCTION(f, parameters, other, ...)                                         \
  template <class T, enable_if_t<__is_valid_simdgroup_type<T>::value, int> = 0>             \
  __INLINE T f parameters {                                                                 \
    auto component = [&](auto a, auto b) __attribute__((always_inline, nodebug)) {          \
      return decltype(a)(__VA_ARGS__);                                                      \
    };                                                                                      \
    return __by_component(component, __indices_below<__shape_of<T>::size>(), value, other); \
  }
#define __COLLECTIVE(f, ...) __GROUP_FUNCTION(f, (T value), value, __VA_ARGS__)
#define __SHUFFLE(f, ...) __GROUP_FUNCTION(f, (T value, ushort n), value, __VA_ARGS__)

__INLINE uint __ballot(bool vote) { return __reduce_or(uint(vote) << __lane()); }

// The lane n places on from this one, around a group of `size` lanes.
__INLINE uint __around(uint n, uint size) { return (__lane() & -size) | ((__lane() + n) & (size - 1)); }

// An inactive lane gives the caller's own filling. PyTorch's sum of `long` relies on that.
template <class T> __INLINE T __shuffle_and_fill(T value, T filling, int n, uint size) {
  bool is_active = __ballot(true) >> __around(n, size) & 1;
  uint source = is_active ? __around(n, size) : __lane();
  T own = __shuffle(value, source), filled = __shuffle(filling, source);
  return is_active && (__lane() & (size - 1)) + n < size ? own : filled;
}

// Folds the values of the active lanes before `end` in a group of `Size` lanes, lowest first.
template <uint Size, class T, class F> __INLINE T __fold(T value, uint end, T identity, F f) {
  uint active = __ballot(true), first = __lane() & -Size;
  T result = identity;
  for (uint lane = 0; lane < Size; ++lane) {
    bool counts = lane < end && (active >> (first + lane) & 1);
    T other = __shuffle(value, counts ? first + lane : __lane());
    result = counts ? T(f(result, other)) : result;
  }
  return result;
}
#define __FOLD(size, end, identity, expression)  \
  __fold<size>(a, end, decltype(a)(identity),    \
               [](auto x, auto y) __attribute__((always_inline, nodebug)) { return expression; })

#define __VOTES(group, size, Bits)                                                                      \
  struct group##_vote {                                                                                 \
    using vote_t = Bits;                                                                                \
    vote_t __bits;                                                                                      \
    __INLINE constexpr explicit group##_vote(vote_t bits = 0) : __bits(bits) {}                         \
    __INLINE constexpr explicit operator vote_t() const { return __bits; }                              \
    __INLINE constexpr bool all() const { return (~__bits & ((1ul << size) - 1)) == 0; }                \
    __INLINE constexpr bool any() const { return (__bits & ((1ul << size) - 1)) != 0; }                 \
  };                                                                                                    \
  __INLINE group##_vote group##_ballot(bool vote) {                                                     \
    return group##_vote(__ballot(vote) >> (__lane() & -size) & ((1ul << size) - 1));                    \
  }                                                                                                     \
  __INLINE group##_vote group##_active_threads_mask() { return group##_ballot(true); }                  \
  __INLINE bool group##_any(bool vote) { return group##_ballot(vote).any(); }                           \
  __INLINE bool group##_all(bool vote) { return !group##_any(!vote); }                                  \
  __INLINE uint __first_of_##group() {                                                                  \
    return (__lane() & -size) + ctz(uint(group##_ballot(true).__bits));                                 \
  }                                                                                                     \
  __INLINE bool group##_is_first() { return __lane() == __first_of_##group(); }                         \
  __COLLECTIVE(group##_broadcast_first, __shuffle(a, __first_of_##group()))                             \
  __SHUFFLE(group##_shuffle_rotate_down, __shuffle(a, __around(n, size)))                               \
  __SHUFFLE(group##_shuffle_rotate_up, __shuffle(a, __around(-n, size)))                                \
  __GROUP_FUNCTION(group##_shuffle_and_fill_down, (T value, T filling, ushort n, ushort modulo = size), \
                   filling, __shuffle_and_fill(a, b, n, modulo))                                        \
  __GROUP_FUNCTION(group##_shuffle_and_fill_up, (T value, T filling, ushort n, ushort modulo = size),   \
                   filling, __shuffle_and_fill(a, b, -n, modulo))                                       \
  __COLLECTIVE(group##_prefix_inclusive_sum, __FOLD(size, __lane() % size + 1, 0, x + y))               \
  __COLLECTIVE(group##_prefix_exclusive_sum, __FOLD(size, __lane() % size, 0, x + y))                   \
  __COLLECTIVE(group##_prefix_inclusive_product, __FOLD(size, __lane() % size + 1, 1, x * y))           \
  __COLLECTIVE(group##_prefix_exclusive_product, __FOLD(size, __lane() % size, 1, x * y))
__VOTES(simd, 32, ulong)
__VOTES(quad, 4, ushort)

__SHUFFLE(simd_shuffle, __shuffle(a, n))
__SHUFFLE(simd_broadcast, __shuffle(a, n))
__SHUFFLE(simd_shuffle_down, __shuffle_down(a, n))
__SHUFFLE(simd_shuffle_up, __shuffle_up(a, n))
__SHUFFLE(simd_shuffle_xor, __shuffle_xor(a, n))
__COLLECTIVE(simd_sum, __reduce_add(a))
__COLLECTIVE(simd_product, __reduce_multiply(a))
__COLLECTIVE(simd_min, __reduce_min(a))
__COLLECTIVE(simd_max, __reduce_max(a))
__COLLECTIVE(simd_and, __reduce_and(a))
__COLLECTIVE(simd_or, __reduce_or(a))
__COLLECTIVE(simd_xor, __reduce_xor(a))

// A lane outside the quad gives the caller's own value.
template <class T> __INLINE T __shuffle_in_quad(T value, uint lane) {
  return __shuffle(value, lane < 4 ? (__lane() & -4) + lane : __lane());
}
__SHUFFLE(quad_shuffle, __shuffle_in_quad(a, n))
__SHUFFLE(quad_broadcast, __shuffle_in_quad(a, n))
__SHUFFLE(quad_shuffle_down, __shuffle_in_quad(a, __lane() % 4 + n))
__SHUFFLE(quad_shuffle_up, __shuffle_in_quad(a, __lane() % 4 - n))
__SHUFFLE(quad_shuffle_xor, __shuffle_in_quad(a, __lane() % 4 ^ n))
__COLLECTIVE(quad_sum, __FOLD(4, 4, 0, x + y))
__COLLECTIVE(quad_product, __FOLD(4, 4, 1, x * y))
__COLLECTIVE(quad_min, __FOLD(4, 4, a, min(x, y)))
__COLLECTIVE(quad_max, __FOLD(4, 4, a, max(x, y)))
__COLLECTIVE(quad_and, __FOLD(4, 4, -1, x & y))
__COLLECTIVE(quad_or, __FOLD(4, 4, 0, x | y))
__COLLECTIVE(quad_xor, __FOLD(4, 4, 0, x ^ y))

}  // namespace metal
