// Integer operations that C++ lacks, or leaves undefined for some operands.

// GCC compares a vector wider than the machine's lane by lane, so those are compared in halves.
VECTOR(half64, u64, 4);
VECTOR(signed_half64, s64, 4);
#define LOW_HALF(x) SHUFFLE(x, x, 0, 1, 2, 3)
#define HIGH_HALF(x) SHUFFLE(x, x, 4, 5, 6, 7)
#define COMPARISON(name, symbol, view)                                                      \
    INLINE u32 name(u32 a, u32 b) { return -u32(view(a) symbol view(b)); }                  \
    INLINE u32 name(u64 a, u64 b) { return -u32(view(a) symbol view(b)); }                  \
    INLINE v32 name(v32 a, v32 b) { return v32(view(a) symbol view(b)); }                   \
    INLINE v32 name(v64 a, v64 b) {                                                         \
        const v32 low = v32(LOW_HALF(view(a)) symbol LOW_HALF(view(b)));                    \
        const v32 high = v32(HIGH_HALF(view(a)) symbol HIGH_HALF(view(b)));                 \
        return SHUFFLE(low, high, 0, 2, 4, 6, 8, 10, 12, 14);                               \
    }
COMPARISON(equal, ==, )
COMPARISON(less_unsigned, <, )
COMPARISON(less_signed, <, as_signed)

// [only for: IN_HALVES]
// The same for operands that were never whole, since GCC keeps a `v64` in memory. One half has lanes
// 0, 1, 4 and 5, so that joining the results is one instruction.
#define IN_HALVES(name, a_first, a_second, b_first, b_second) \
    join_halves(name##_half(a_first, b_first), name##_half(a_second, b_second))
#define equal_half(a, b) vf((a) == (b))
#define less_unsigned_half(a, b) vf((a) < (b))
#define less_signed_half(a, b) vf(signed_half64(a) < signed_half64(b))
INLINE v32 join_halves(vf first, vf second) { return v32(SHUFFLE(first, second, 0, 2, 8, 10, 4, 6, 12, 14)); }

// [always]
// Marks a bound that the generator has proved.
template <class T> INLINE T assume_at_most(T x, T) { return x; }

// [only for: divide_unsigned divide_signed]
#define DIVISION(U)                                                                         \
    INLINE U divide_unsigned(U a, U b) { return b == 0 ? 0 : a / b; }                       \
    INLINE U divide_signed(U a, U b) {                                                      \
        return b == 0 ? 0 : b == U(-1) ? -a : U(as_signed(a) / as_signed(b));               \
    }
DIVISION(u32)
DIVISION(u64)

#define DIVISION_BY_LANE(name, V)                                                           \
    NOINLINE V name(V a, V b) {                                                             \
        FOR_EACH_LANE a[lane] = name(a[lane], b[lane]);                                     \
        return a;                                                                           \
    }
DIVISION_BY_LANE(divide_unsigned, v32)
DIVISION_BY_LANE(divide_unsigned, v64)
DIVISION_BY_LANE(divide_signed, v64)

// A double holds the quotient of two 32-bit integers closely enough to truncate it.
INLINE v32 divide_signed(v32 a, v32 b) {
    VECTOR(doubles, double, 8);
    const v32 by_zero = v32(b == 0), by_minus_one = v32(b == ~0u);
    const sv32 divisor = as_signed(select(by_zero | by_minus_one, splat(1u), b));
    const v32 quotient = v32(convert<sv32>(convert<doubles>(as_signed(a)) / convert<doubles>(divisor)));
    return select(by_minus_one, -a, quotient) & ~by_zero;
}

// [only for: count_ones trailing_zeros leading_zeros]
// Sums of 2 bits, then of 4, of 8, and of the bytes.
template <class V> INLINE V count_ones(V x) {
    const V ones = ~V{};
    x -= x >> 1 & ones / 3;
    x = (x & ones / 5) + (x >> 2 & ones / 5);
    x = (x + (x >> 4)) & ones / 17;
    return x * (ones / 255) >> (sizeof(x[0]) * 8 - 8);
}

template <class V> INLINE V trailing_zeros(V x) { return count_ones(~x & (x - 1)); }

template <class V> INLINE V leading_zeros(V x) {
    UNROLLED for (u32 shift = 1; shift < sizeof(x[0]) * 8; shift *= 2) x |= x >> shift;
    return count_ones(~x);
}
