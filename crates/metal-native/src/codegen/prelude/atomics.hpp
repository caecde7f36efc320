// Atomics, one lane at a time. Other groups run on other threads of the process.

// [only for: atomic]
// The generator passes these by number.
enum class Atomic { load, exchange, compare_exchange, add, subtract, bit_and, bit_or, bit_xor, min, max };

template <class T> INLINE T updated(Atomic operation, T old, T operand, T expected) {
    switch (operation) {
    case Atomic::exchange: return operand;
    case Atomic::compare_exchange: return old == expected ? operand : old;
    case Atomic::min: return operand < old ? operand : old;
    case Atomic::max: return operand > old ? operand : old;
    default: break;
    }
    constexpr bool is_float = T(0.5) != 0;
    if constexpr (is_float) {
        return operation == Atomic::add ? old + operand : old - operand;
    } else {
        const u64 left = old, right = operand;
        switch (operation) {
        case Atomic::add: return T(left + right);
        case Atomic::subtract: return T(left - right);
        case Atomic::bit_and: return T(left & right);
        case Atomic::bit_or: return T(left | right);
        default: return T(left ^ right);
        }
    }
}

template <class T> INLINE void atomic(char *result, const char *address, u32 number, T operand, T expected) {
    T *const target = (T *)address;
    T old, next;
    __atomic_load(target, &old, __ATOMIC_SEQ_CST);
    if (Atomic(number) != Atomic::load) {
        do next = updated(Atomic(number), old, operand, expected);
        while (!__atomic_compare_exchange(target, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    }
    write(result, old);
}
