// Atomics.

namespace metal {

enum memory_order { memory_order_relaxed = __ATOMIC_RELAXED, memory_order_seq_cst = __ATOMIC_SEQ_CST };
enum thread_scope {
  thread_scope_thread, thread_scope_simdgroup, thread_scope_threadgroup, thread_scope_device
};

template <class T> struct atomic {
  static_assert(__is_same(T, int) || __is_same(T, uint) || __is_same(T, bool) ||
                    __is_same(T, float) || __is_same(T, ulong),
                "an atomic holds int, uint, bool, float or ulong");
  T __value;
  atomic() = default;
  atomic(const atomic&) = delete;
  atomic& operator=(const atomic&) = delete;
};
template <class T> using _atomic = atomic<T>;
using atomic_int = atomic<int>;
using atomic_uint = atomic<uint>;
using atomic_bool = atomic<bool>;
using atomic_float = atomic<float>;
using atomic_ulong = atomic<ulong>;

void __fence(mem_flags, thread_scope) __asm__("metal.fence");
__INLINE void atomic_thread_fence(mem_flags flags, memory_order order, thread_scope scope = thread_scope_device) {
  if (order != memory_order_relaxed) __fence(flags, scope);
}

#define __RELAXED(order) \
  __attribute__((diagnose_if(order != memory_order_relaxed, "the order must be memory_order_relaxed", "error")))
#define __FETCH(space, operation, condition)                                                  \
  template <class T, class U, enable_if_t<(condition) && __is_convertible(U, T), int> = 0>    \
  __INLINE T atomic_fetch_##operation##_explicit(volatile space atomic<T>* object, U operand, \
                                                 memory_order order) __RELAXED(order) {       \
    return __atomic_fetch_##operation((T*)object, T(operand), __ATOMIC_RELAXED);              \
  }
#define __IS_WORD (__is_same(T, int) || __is_same(T, uint))
#define __MOVES(has_floats) (sizeof(T) < 8 && (has_floats || !__is_same(T, float)))
#define __ATOMICS(space, has_floats)                                                                 \
  template <class T, enable_if_t<__MOVES(has_floats), int> = 0>                                      \
  __INLINE T atomic_load_explicit(const volatile space atomic<T>* object, memory_order order)        \
      __RELAXED(order) {                                                                             \
    T value;                                                                                         \
    return __atomic_load((T*)object, &value, __ATOMIC_RELAXED), value;                               \
  }                                                                                                  \
  template <class T>                                                                                 \
  __INLINE void atomic_store_explicit(volatile space atomic<T>* object,                              \
                                      enable_if_t<__MOVES(has_floats), T> value, memory_order order) \
      __RELAXED(order) {                                                                             \
    __atomic_store((T*)object, &value, __ATOMIC_RELAXED);                                            \
  }                                                                                                  \
  template <class T>                                                                                 \
  __INLINE T atomic_exchange_explicit(volatile space atomic<T>* object,                              \
                                      enable_if_t<__MOVES(has_floats), T> value, memory_order order) \
      __RELAXED(order) {                                                                             \
    T old;                                                                                           \
    return __atomic_exchange((T*)object, &value, &old, __ATOMIC_RELAXED), old;                       \
  }                                                                                                  \
  template <class T>                                                                                 \
  __INLINE bool atomic_compare_exchange_weak_explicit(                                               \
      volatile space atomic<T>* object, T* expected, enable_if_t<__MOVES(has_floats), T> value,      \
      memory_order success, memory_order failure) __RELAXED(success) __RELAXED(failure) {            \
    return __atomic_compare_exchange((T*)object, expected, &value, false,                            \
                                     __ATOMIC_RELAXED, __ATOMIC_RELAXED);                            \
  }                                                                                                  \
  __FETCH(space, add, __IS_WORD || (has_floats && __is_same(T, float)))                              \
  __FETCH(space, sub, __IS_WORD || (has_floats && __is_same(T, float)))                              \
  __FETCH(space, and, __IS_WORD) __FETCH(space, or, __IS_WORD) __FETCH(space, xor, __IS_WORD)        \
  __FETCH(space, min, __IS_WORD) __FETCH(space, max, __IS_WORD)
__ATOMICS(__device, true)
__ATOMICS(__threadgroup, false)

__INLINE void atomic_min_explicit(volatile __device atomic_ulong* object, ulong operand, memory_order order)
    __RELAXED(order) {
  __atomic_fetch_min(&object->__value, operand, __ATOMIC_RELAXED);
}
__INLINE void atomic_max_explicit(volatile __device atomic_ulong* object, ulong operand, memory_order order)
    __RELAXED(order) {
  __atomic_fetch_max(&object->__value, operand, __ATOMIC_RELAXED);
}

}  // namespace metal
