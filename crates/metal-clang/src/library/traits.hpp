// Scalar types, type traits and limits.
//
// Names that start with two underscores, and the namespace __bedplate, are not Metal's. By the time
// this is compiled, a source's macros have been expanded, so they cannot reach in here.

// Inlined, and without positions of its own, so that a fault is reported at the user's call.
#define __INLINE inline __attribute__((always_inline, nodebug))
#define __device __attribute__((opencl_global))
#define __threadgroup __attribute__((opencl_local))
#define __constant const __attribute__((opencl_global_host))

typedef _Float16 half;
typedef __bf16 bfloat;
typedef unsigned char uchar, uint8_t;
typedef unsigned short ushort, uint16_t;
typedef unsigned int uint, uint32_t;
typedef unsigned long ulong, uint64_t, size_t, uintptr_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, ptrdiff_t, intptr_t;

// Each calls F(type, the importer's name for it).
#define __EACH_FLOAT(F) F(half, f16) F(float, f32)
#define __EACH_SHORT_INTEGER(F) \
  F(char, i8) F(int8_t, i8) F(uchar, u8) F(short, i16) F(ushort, u16) F(int, i32) F(uint, u32)
#define __EACH_INTEGER(F) __EACH_SHORT_INTEGER(F) F(long, i64) F(ulong, u64)

namespace metal {

using ::bfloat, ::half, ::ptrdiff_t, ::size_t, ::uchar, ::uint, ::ulong, ::ushort;

template <class T, T Value> struct integral_constant {
  static constexpr T value = Value;
  using value_type = T;
  using type = integral_constant;
  __INLINE constexpr operator T() const { return Value; }
  __INLINE constexpr T operator()() const { return Value; }
};
template <bool Value> using bool_constant = integral_constant<bool, Value>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool B, class T = void> using enable_if_t = typename enable_if<B, T>::type;

template <bool, class T, class F> struct conditional { using type = F; };
template <class T, class F> struct conditional<true, T, F> { using type = T; };
template <bool B, class T, class F> using conditional_t = typename conditional<B, T, F>::type;

template <class T> struct remove_addrspace { using type = T; };
template <class T> struct remove_addrspace<__device T> { using type = T; };
template <class T> struct remove_addrspace<__threadgroup T> { using type = T; };
template <class T> struct remove_addrspace<__attribute__((opencl_global_host)) T> { using type = T; };
template <class T> using remove_addrspace_t = typename remove_addrspace<T>::type;

#define __TRANSFORM(name, ...)                                      \
  template <class T> struct name { using type = __VA_ARGS__; };     \
  template <class T> using name##_t = typename name<T>::type;
__TRANSFORM(remove_const, __remove_const(T))
__TRANSFORM(remove_volatile, __remove_volatile(T))
__TRANSFORM(remove_cv, __remove_cv(T))
__TRANSFORM(remove_reference, __remove_reference_t(T))
__TRANSFORM(remove_pointer, __remove_pointer(T))
__TRANSFORM(remove_extent, __remove_extent(T))
__TRANSFORM(add_const, const T)
__TRANSFORM(add_volatile, volatile T)
__TRANSFORM(add_cv, const volatile T)
__TRANSFORM(decay, remove_addrspace_t<__decay(T)>)
__TRANSFORM(make_signed, __make_signed(T))
__TRANSFORM(make_unsigned, __make_unsigned(T))
__TRANSFORM(underlying_type, __underlying_type(T))

template <class T> T&& declval();

// A vector's traits are its element's.
template <class T> struct __shape { using element = T; static constexpr int size = 1; };
template <class T> using __shape_of = __shape<remove_addrspace_t<__remove_cv(T)>>;
__TRANSFORM(make_scalar, typename __shape_of<T>::element)

template <class T> struct vec_elements : integral_constant<int, __shape_of<T>::size> {};

#define __PREDICATE(name, ...)                                        \
  template <class T> struct name : bool_constant<(__VA_ARGS__)> {};   \
  template <class T> constexpr bool name##_v = name<T>::value;
__PREDICATE(is_integral, __is_integral(make_scalar_t<T>))
__PREDICATE(is_floating_point, __is_floating_point(make_scalar_t<T>))
__PREDICATE(is_arithmetic, __is_arithmetic(make_scalar_t<T>))
__PREDICATE(is_signed, __is_signed(make_scalar_t<T>))
__PREDICATE(is_unsigned, __is_unsigned(make_scalar_t<T>))
__PREDICATE(is_scalar, __is_scalar(T))
__PREDICATE(is_vector, __shape_of<T>::size > 1)
__PREDICATE(is_void, __is_void(T))
__PREDICATE(is_const, __is_const(T))
__PREDICATE(is_volatile, __is_volatile(T))
__PREDICATE(is_pointer, __is_pointer(T))
__PREDICATE(is_reference, __is_reference(T))
__PREDICATE(is_array, __is_array(T))
__PREDICATE(is_enum, __is_enum(T))
__PREDICATE(is_union, __is_union(T))
__PREDICATE(is_class, __is_class(T) && __shape_of<T>::size == 1)

#define __RELATION(name)                                                        \
  template <class T, class U> struct name : bool_constant<__##name(T, U)> {};   \
  template <class T, class U> constexpr bool name##_v = name<T, U>::value;
__RELATION(is_same)
__RELATION(is_convertible)
__RELATION(is_base_of)

template <class... B> struct conjunction : bool_constant<(bool(B::value) && ...)> {};
template <class... B> struct disjunction : bool_constant<(bool(B::value) || ...)> {};
// Real code uses these names from Apple's headers.
template <class... B> using _conjunction = conjunction<B...>;
template <class... B> using _disjunction = disjunction<B...>;
template <class B> struct negation : bool_constant<!B::value> {};
template <class... B> constexpr bool conjunction_v = conjunction<B...>::value;
template <class... B> constexpr bool disjunction_v = disjunction<B...>::value;
template <class B> constexpr bool negation_v = negation<B>::value;

// Real code specialises _numeric_limits_impl, as Apple's headers allow.
struct _fp_numeric_limits_impl_base {
  static constexpr bool is_specialized = true, is_signed = true, is_integer = false;
  static constexpr bool is_exact = false, has_infinity = true, has_quiet_NaN = true;
};
template <class T> struct _numeric_limits_impl {
  static constexpr bool is_specialized = __is_integral(T), is_signed = __is_signed(T);
  static constexpr bool is_integer = is_specialized, is_exact = is_specialized;
  static constexpr bool has_infinity = false, has_quiet_NaN = false;
  static constexpr int radix = 2, digits = __is_same(T, bool) ? 1 : 8 * sizeof(T) - is_signed;
  static __INLINE constexpr T max() { return T(~0ul >> (64 - digits)); }
  static __INLINE constexpr T min() { return is_signed ? T(-max() - 1) : T(0); }
  static __INLINE constexpr T lowest() { return min(); }
  static __INLINE constexpr T epsilon() { return T(0); }
  static __INLINE constexpr T infinity() { return T(0); }
  static __INLINE constexpr T quiet_NaN() { return T(0); }
};
#define __FLOAT_LIMITS(T, mantissa, exponent, largest, smallest, step)             \
  template <> struct _numeric_limits_impl<T> : _fp_numeric_limits_impl_base {      \
    static constexpr int radix = 2, digits = mantissa;                             \
    static constexpr int max_exponent = exponent, min_exponent = 3 - exponent;     \
    static __INLINE constexpr T max() { return T(largest); }                       \
    static __INLINE constexpr T min() { return T(smallest); }                      \
    static __INLINE constexpr T lowest() { return T(-largest); }                   \
    static __INLINE constexpr T epsilon() { return T(step); }                      \
    static __INLINE constexpr T round_error() { return T(0.5f); }                  \
    static __INLINE constexpr T denorm_min() { return T(smallest * step); }        \
    static __INLINE constexpr T infinity() { return T(__builtin_inff()); }         \
    static __INLINE constexpr T quiet_NaN() { return T(__builtin_nanf("")); }      \
    static __INLINE constexpr T signaling_NaN() { return T(__builtin_nansf("")); } \
  };
__FLOAT_LIMITS(float, 24, 128, 0x1.fffffep127f, 0x1p-126f, 0x1p-23f)
__FLOAT_LIMITS(half, 11, 16, 0x1.ffcp15f, 0x1p-14f, 0x1p-10f)
__FLOAT_LIMITS(bfloat, 8, 128, 0x1.fep127f, 0x1p-126f, 0x1p-7f)
template <class T> struct numeric_limits : _numeric_limits_impl<make_scalar_t<T>> {};

template <class T, size_t N> struct array {
  using value_type = T;
  T __elements[N];
  __INLINE constexpr T& operator[](size_t index) { return __elements[index]; }
  __INLINE constexpr const T& operator[](size_t index) const { return __elements[index]; }
  __INLINE constexpr T& front() { return __elements[0]; }
  __INLINE constexpr const T& front() const { return __elements[0]; }
  __INLINE constexpr T& back() { return __elements[N - 1]; }
  __INLINE constexpr const T& back() const { return __elements[N - 1]; }
  __INLINE constexpr T* data() { return __elements; }
  __INLINE constexpr const T* data() const { return __elements; }
  __INLINE constexpr T* begin() { return __elements; }
  __INLINE constexpr const T* begin() const { return __elements; }
  __INLINE constexpr T* end() { return __elements + N; }
  __INLINE constexpr const T* end() const { return __elements + N; }
  __INLINE constexpr const T* cbegin() const { return __elements; }
  __INLINE constexpr const T* cend() const { return __elements + N; }
  __INLINE constexpr size_t size() const { return N; }
  __INLINE constexpr size_t max_size() const { return N; }
  __INLINE constexpr bool empty() const { return N == 0; }
};

// The same object without its address space, which clang would not match with another operand's.
template <class T> __INLINE constexpr decltype(auto) __generic(T&& value) {
  if constexpr (!__is_lvalue_reference(T)) return T(value);
  else if constexpr (!__is_class(remove_reference_t<T>)) return value;
  else {
    remove_addrspace_t<remove_reference_t<T>>& same = value;
    return same;
  }
}

// clang does not convert between half and bfloat, but Metal does. This passes anything else on.
template <class To, class From> __INLINE constexpr decltype(auto) __castable(From&& value) {
  using Plain = decay_t<From>;
  constexpr bool needs_float = (__is_same(To, half) && __is_same(Plain, bfloat)) ||
                               (__is_same(To, bfloat) && __is_same(Plain, half));
  if constexpr (needs_float) return float(value);
  else return static_cast<From&&>(value);
}

// A cast to T goes through this type, which is T itself unless that is half or bfloat.
template <class T> struct __short_float {
  T __value;
  template <class From>
  __INLINE constexpr explicit __short_float(From value) : __value(static_cast<T>(__castable<T>(value))) {}
  __INLINE constexpr explicit operator T() const { return __value; }
};
template <class T, class Plain = __remove_cv(T)>
using __step_to = conditional_t<__is_same(Plain, half) || __is_same(Plain, bfloat), __short_float<Plain>, T>;

// As on a Mac without its option for logging, messages are dropped.
struct os_log {
  __INLINE constexpr os_log(const char*, const char*) {}
#define __LOG(name) template <class... A> __INLINE void name(const char*, A...) const {}
  __LOG(log) __LOG(log_debug) __LOG(log_info) __LOG(log_error) __LOG(log_fault)
};
constexpr os_log os_log_default("", "");

}  // namespace metal

template <class To, class From> __INLINE constexpr To as_type(From value) {
  static_assert(sizeof(To) == sizeof(From), "as_type needs two types of the same size");
  static_assert(!__is_class(metal::make_scalar_t<To>) && !__is_class(metal::make_scalar_t<From>),
                "as_type needs scalars or vectors");
  return __builtin_bit_cast(To, value);
}
