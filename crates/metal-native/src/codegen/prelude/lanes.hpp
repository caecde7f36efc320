// Vectors of eight lanes, one per thread. The prelude includes no header, because parsing the
// standard ones would take longer than building most kernels.

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define X86_V3 1
#else
#define X86_V3 0
#endif

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline, unused))
#define UNROLLED _Pragma("GCC unroll 8")
#define FOR_EACH_LANE for (int lane = 0; lane < 8; ++lane)
#define FOR_EACH_ACTIVE(mask) for (u32 active = bits(mask); active; active &= active - 1)
#define LIKELY(condition) __builtin_expect(condition, 1)
#define SHUFFLE __builtin_shufflevector

// So that no template's instance is exported. It ends in launch.hpp.
namespace {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long;

// The T at any address. The commonest operations are macros, which cost the compiler less than calls.
#define UNALIGNED(T) typedef T unaligned_##T __attribute__((aligned(1)))
#define AT(T, address) (*(unaligned_##T *)(address))
#define FLOAT(bits) __builtin_bit_cast(float, bits)

#define VECTOR(name, scalar, count) typedef scalar name __attribute__((vector_size(count * sizeof(scalar))))
#define INTEGERS(width)                                                                     \
    VECTOR(v##width, u##width, 8);                                                          \
    VECTOR(sv##width, s##width, 8);                                                         \
    UNALIGNED(u##width);                                                                    \
    UNALIGNED(v##width);                                                                    \
    INLINE v##width splat(u##width x) { return v##width{x, x, x, x, x, x, x, x}; }          \
    INLINE s##width as_signed(u##width x) { return s##width(x); }                           \
    INLINE sv##width as_signed(v##width x) { return sv##width(x); }
INTEGERS(8)
INTEGERS(16)
INTEGERS(32)
INTEGERS(64)
VECTOR(vf, float, 8);
UNALIGNED(float);
UNALIGNED(vf);
INLINE vf splat(float x) { return vf{x, x, x, x, x, x, x, x}; }

template <class To, class From> INLINE To convert(From x) { return __builtin_convertvector(x, To); }
template <class To, class From> INLINE To reinterpret(From x) { return __builtin_bit_cast(To, x); }

// A mask has all bits set in its active lanes and none in the others.
INLINE u32 bits(v32 mask) {
#if X86_V3
    return __builtin_ia32_movmskps256(vf(mask));
#else
    u32 set = 0;
    UNROLLED FOR_EACH_LANE set |= mask[lane] >> 31 << lane;
    return set;
#endif
}
INLINE bool any(v32 mask) { return bits(mask) != 0; }
INLINE bool all(v32 mask) { return bits(mask) == 0xff; }

template <class V> INLINE V select(v32 mask, V if_true, V if_false) {
    using Mask = decltype(if_true == if_false);
    if constexpr (X86_V3 && sizeof(V) == 32) {
        return as_signed(mask) < 0 ? if_true : if_false;
    } else {
        const Mask wide = convert<Mask>(as_signed(mask));
        return V((Mask(if_true) & wide) | (Mask(if_false) & ~wide));
    }
}
