// The macros that Metal defines. The preprocessor reads this before a source.

#if __clang_major__ < 19
#error clang is too old
#endif

#define __METAL__ 1
#define __METAL_MACOS__ 1
#define __METAL_VERSION__ 320
#define __HAVE_BFLOAT__ 1
#define __HAVE_SIMDGROUP_MATRIX__ 1
#define __HAVE_SIMDGROUP_REDUCTION__ 1
#define METAL_FUNC inline __attribute__((__always_inline__))
#define METAL_INTERNAL static
#define NULL nullptr
// As on a Mac, where assertions are off unless shader validation is on.
#define assert(condition) ((void)0)

#define CHAR_BIT 8
#define CHAR_MAX 127
#define CHAR_MIN (-128)
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-2147483647 - 1)
#define UINT_MAX 4294967295u
#define LONG_MAX 9223372036854775807l
#define LONG_MIN (-9223372036854775807l - 1)
#define ULONG_MAX 18446744073709551615ul
#define FP_ILOGB0 INT_MIN
#define FP_ILOGBNAN INT_MIN

#define INFINITY __builtin_inff()
#define HUGE_VALF __builtin_inff()
#define HUGE_VALH __builtin_inff16()
#define HUGE_VALBF ((__bf16)__builtin_inff())
#define NAN __builtin_nanf("")
#define MAXFLOAT FLT_MAX
#define MAXHALF HALF_MAX
#define MAXBFLOAT BFLT_MAX

#define FLT_RADIX 2
#define FLT_DIG 6
#define FLT_MANT_DIG 24
#define FLT_MAX_10_EXP 38
#define FLT_MAX_EXP 128
#define FLT_MIN_10_EXP (-37)
#define FLT_MIN_EXP (-125)
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f

#define HALF_RADIX 2
#define HALF_DIG 3
#define HALF_MANT_DIG 11
#define HALF_MAX_10_EXP 4
#define HALF_MAX_EXP 16
#define HALF_MIN_10_EXP (-4)
#define HALF_MIN_EXP (-13)
#define HALF_MAX 0x1.ffcp15h
#define HALF_MIN 0x1p-14h
#define HALF_EPSILON 0x1p-10h

#define BFLT_RADIX 2
#define BFLT_DIG 2
#define BFLT_MANT_DIG 8
#define BFLT_MAX_10_EXP 38
#define BFLT_MAX_EXP 128
#define BFLT_MIN_10_EXP (-37)
#define BFLT_MIN_EXP (-125)
#define BFLT_MAX 0x1.fep127bf
#define BFLT_MIN 0x1p-126bf
#define BFLT_EPSILON 0x1p-7bf

#define M_E_F 2.718281828459f
#define M_LOG2E_F 1.442695040889f
#define M_LOG10E_F 0.434294481903f
#define M_LN2_F 0.693147180560f
#define M_LN10_F 2.302585092994f
#define M_PI_F 3.141592653590f
#define M_PI_2_F 1.570796326795f
#define M_PI_4_F 0.785398163397f
#define M_1_PI_F 0.318309886184f
#define M_2_PI_F 0.636619772368f
#define M_2_SQRTPI_F 1.128379167096f
#define M_SQRT2_F 1.414213562373f
#define M_SQRT1_2_F 0.707106781187f

#define M_E_H 2.718281828459h
#define M_LOG2E_H 1.442695040889h
#define M_LOG10E_H 0.434294481903h
#define M_LN2_H 0.693147180560h
#define M_LN10_H 2.302585092994h
#define M_PI_H 3.141592653590h
#define M_PI_2_H 1.570796326795h
#define M_PI_4_H 0.785398163397h
#define M_1_PI_H 0.318309886184h
#define M_2_PI_H 0.636619772368h
#define M_2_SQRTPI_H 1.128379167096h
#define M_SQRT2_H 1.414213562373h
#define M_SQRT1_2_H 0.707106781187h

#define M_E_BF 2.718281828459bf
#define M_LOG2E_BF 1.442695040889bf
#define M_LOG10E_BF 0.434294481903bf
#define M_LN2_BF 0.693147180560bf
#define M_LN10_BF 2.302585092994bf
#define M_PI_BF 3.141592653590bf
#define M_PI_2_BF 1.570796326795bf
#define M_PI_4_BF 0.785398163397bf
#define M_1_PI_BF 0.318309886184bf
#define M_2_PI_BF 0.636619772368bf
#define M_2_SQRTPI_BF 1.128379167096bf
#define M_SQRT2_BF 1.414213562373bf
#define M_SQRT1_2_BF 0.707106781187bf

// Apple's compiler has these built in, and MLX's headers call them. The last argument of most
// chooses the namespace.
#define __METAL_MAYBE_FAST_MATH__ 0
#define __METAL_FAST_MATH__ 1
#define __METAL_PRECISE_MATH__ 2
#define __MATH_IN_0 ::metal
#define __MATH_IN_1 ::metal::fast
#define __MATH_IN_2 ::metal::precise
#define __MATH_IN(mode) __MATH_IN_##mode
#define __metal_acos(x, mode) __MATH_IN(mode)::acos(x)
#define __metal_acosh(x, mode) __MATH_IN(mode)::acosh(x)
#define __metal_asin(x, mode) __MATH_IN(mode)::asin(x)
#define __metal_asinh(x, mode) __MATH_IN(mode)::asinh(x)
#define __metal_atan(x, mode) __MATH_IN(mode)::atan(x)
#define __metal_atanh(x, mode) __MATH_IN(mode)::atanh(x)
#define __metal_ceil(x, mode) __MATH_IN(mode)::ceil(x)
#define __metal_cos(x, mode) __MATH_IN(mode)::cos(x)
#define __metal_cosh(x, mode) __MATH_IN(mode)::cosh(x)
#define __metal_cospi(x, mode) __MATH_IN(mode)::cospi(x)
#define __metal_exp(x, mode) __MATH_IN(mode)::exp(x)
#define __metal_exp10(x, mode) __MATH_IN(mode)::exp10(x)
#define __metal_exp2(x, mode) __MATH_IN(mode)::exp2(x)
#define __metal_fabs(x, mode) __MATH_IN(mode)::fabs(x)
#define __metal_floor(x, mode) __MATH_IN(mode)::floor(x)
#define __metal_fract(x, mode) __MATH_IN(mode)::fract(x)
#define __metal_log(x, mode) __MATH_IN(mode)::log(x)
#define __metal_log10(x, mode) __MATH_IN(mode)::log10(x)
#define __metal_log2(x, mode) __MATH_IN(mode)::log2(x)
#define __metal_rint(x, mode) __MATH_IN(mode)::rint(x)
#define __metal_round(x, mode) __MATH_IN(mode)::round(x)
#define __metal_rsqrt(x, mode) __MATH_IN(mode)::rsqrt(x)
#define __metal_sin(x, mode) __MATH_IN(mode)::sin(x)
#define __metal_sinh(x, mode) __MATH_IN(mode)::sinh(x)
#define __metal_sinpi(x, mode) __MATH_IN(mode)::sinpi(x)
#define __metal_sqrt(x, mode) __MATH_IN(mode)::sqrt(x)
#define __metal_tan(x, mode) __MATH_IN(mode)::tan(x)
#define __metal_tanh(x, mode) __MATH_IN(mode)::tanh(x)
#define __metal_tanpi(x, mode) __MATH_IN(mode)::tanpi(x)
#define __metal_trunc(x, mode) __MATH_IN(mode)::trunc(x)
#define __metal_atan2(x, y, mode) __MATH_IN(mode)::atan2(x, y)
#define __metal_divide(x, y, mode) __MATH_IN(mode)::divide(x, y)
#define __metal_fmax(x, y, mode) __MATH_IN(mode)::fmax(x, y)
#define __metal_fmin(x, y, mode) __MATH_IN(mode)::fmin(x, y)
#define __metal_fmod(x, y, mode) __MATH_IN(mode)::fmod(x, y)
#define __metal_ldexp(x, y, mode) __MATH_IN(mode)::ldexp(x, y)
#define __metal_pow(x, y, mode) __MATH_IN(mode)::pow(x, y)
#define __metal_powr(x, y, mode) __MATH_IN(mode)::powr(x, y)
#define __metal_fmax3(x, y, z, mode) __MATH_IN(mode)::fmax3(x, y, z)
#define __metal_fmedian3(x, y, z, mode) __MATH_IN(mode)::fmedian3(x, y, z)
#define __metal_fmin3(x, y, z, mode) __MATH_IN(mode)::fmin3(x, y, z)
#define __metal_frexp(x, exponent) ::metal::frexp(x, *(exponent))
#define __metal_fma ::metal::fma
#define __metal_nextafter ::metal::nextafter
#define __metal_simd_broadcast ::metal::simd_broadcast
#define __metal_simd_max ::metal::simd_max
#define __metal_simd_min ::metal::simd_min
#define __metal_simd_prefix_exclusive_product ::metal::simd_prefix_exclusive_product
#define __metal_simd_prefix_exclusive_sum ::metal::simd_prefix_exclusive_sum
#define __metal_simd_prefix_inclusive_product ::metal::simd_prefix_inclusive_product
#define __metal_simd_prefix_inclusive_sum ::metal::simd_prefix_inclusive_sum
#define __metal_simd_product ::metal::simd_product
#define __metal_simd_shuffle ::metal::simd_shuffle
#define __metal_simd_shuffle_and_fill_down ::metal::simd_shuffle_and_fill_down
#define __metal_simd_shuffle_and_fill_up ::metal::simd_shuffle_and_fill_up
#define __metal_simd_shuffle_down ::metal::simd_shuffle_down
#define __metal_simd_shuffle_rotate_down ::metal::simd_shuffle_rotate_down
#define __metal_simd_shuffle_rotate_up ::metal::simd_shuffle_rotate_up
#define __metal_simd_shuffle_up ::metal::simd_shuffle_up
#define __metal_simd_shuffle_xor ::metal::simd_shuffle_xor
#define __metal_simd_sum ::metal::simd_sum
// Unlike simd_xor, it takes a float.
#define __metal_simd_xor(x) as_type<decltype(+(x))>(::metal::simd_xor(as_type<uint>(+(x))))
#define __metal_get_simdgroup_size(zero) ushort(32)
#define __metal_get_thread_index_in_simdgroup(zero) ushort(::metal::__lane())
