// Loads and stores. Nothing is assumed about alignment, and with a mask no inactive lane is touched.

template <class T> INLINE T load(const char *address) {
    T value;
    __builtin_memcpy(&value, address, sizeof value);
    return value;
}
template <class T> INLINE void write(char *address, T value) { __builtin_memcpy(address, &value, sizeof value); }

template <class T> struct RemoveCvRef { using type = T; };
template <class T> struct RemoveCvRef<T &> : RemoveCvRef<T> {};
template <class T> struct RemoveCvRef<T &&> : RemoveCvRef<T> {};
template <class T> struct RemoveCvRef<const T> : RemoveCvRef<T> {};
template <class V> using Element = typename RemoveCvRef<decltype(V{}[0])>::type;

// Where each lane points.
struct Contiguous {
    char *start;
};
template <s64 scale> struct Indexed {
    char *start;
    sv32 index;
    __attribute__((always_inline)) char *operator[](int lane) const { return start + index[lane] * scale; }
};

constexpr v32 all_lanes = ~v32{};
constexpr v32 lane_number = {0, 1, 2, 3, 4, 5, 6, 7};
template <class V> INLINE Indexed<sizeof(V) / 8> as_indexed(Contiguous at) { return {at.start, sv32(lane_number)}; }

// The slow ways, for any addresses.
template <class V, class Addresses> NOINLINE V load_each(Addresses addresses, v32 mask) {
    V value{};
    FOR_EACH_ACTIVE(mask) {
        const int lane = __builtin_ctz(active);
        value[lane] = load<Element<V>>(addresses[lane]);
    }
    return value;
}
template <class V, class Addresses> NOINLINE void store_each(Addresses addresses, V value, v32 mask) {
    FOR_EACH_ACTIVE(mask) write(addresses[__builtin_ctz(active)], value[__builtin_ctz(active)]);
}
template <class V, class Addresses> INLINE V load_all(Addresses at) {
    using T = Element<V>;
    return V{load<T>(at[0]), load<T>(at[1]), load<T>(at[2]), load<T>(at[3]),
             load<T>(at[4]), load<T>(at[5]), load<T>(at[6]), load<T>(at[7])};
}

// One address. If several lanes write to it they race, and any may win.
template <class V> INLINE void store(char *address, V value, v32 mask = all_lanes) {
    write(address, value[__builtin_ctz(bits(mask))]);
}

template <class V> INLINE V load(Contiguous at) { return load<V>(at.start); }
template <class V> INLINE void store(Contiguous at, V value) { write(at.start, value); }
template <class V> INLINE V load(Contiguous at, v32 mask) {
#if X86_V3
    if constexpr (sizeof(V) == 32) return V(__builtin_ia32_maskloadps256((const vf *)at.start, sv32(mask)));
#endif
    return LIKELY(all(mask)) ? load<V>(at) : load_each<V>(as_indexed<V>(at), mask);
}
template <class V> INLINE void store(Contiguous at, V value, v32 mask) {
    if (LIKELY(all(mask))) return store(at, value);
#if X86_V3
    if constexpr (sizeof(V) == 32) return __builtin_ia32_maskstoreps256((vf *)at.start, sv32(mask), vf(value));
#endif
    store_each(as_indexed<V>(at), value, mask);
}
template <class V> INLINE void store_blended(Contiguous at, V value, v32 mask) {
    store(at, select(mask, value, load<V>(at)));
}

// [only for: FixedOffsets]
// The slow ways take the offsets as a list, so that one copy of them serves every pattern.
struct ListedOffsets {
    char *start;
    const s64 *offsets;
    __attribute__((always_inline)) char *operator[](int lane) const { return start + offsets[lane]; }
};
template <s64... offsets> struct FixedOffsets {
    static constexpr s64 list[] = {offsets...};
    char *start;
    __attribute__((always_inline)) char *operator[](int lane) const { return start + list[lane]; }
};
template <class V, s64... offsets> INLINE V load(FixedOffsets<offsets...> at) {
    return V{load<Element<V>>(at.start + offsets)...};
}
template <class V, s64... offsets> INLINE void store(FixedOffsets<offsets...> at, V value) {
    int lane = 0;
    (write(at.start + offsets, value[lane++]), ...);
}
// An unrolled kernel has dozens of these, and a call costs little beside eight accesses.
template <class V, s64... offsets> NOINLINE V load(FixedOffsets<offsets...> at, v32 mask) {
    return LIKELY(all(mask)) ? load<V>(at) : load_each<V>(ListedOffsets{at.start, at.list}, mask);
}
template <class V, s64... offsets> NOINLINE void store(FixedOffsets<offsets...> at, V value, v32 mask) {
    LIKELY(all(mask)) ? store(at, value) : store_each(ListedOffsets{at.start, at.list}, value, mask);
}

// [only for: Indexed Scattered]
struct Scattered {
    char *start;
    v64 offset;
    __attribute__((always_inline)) char *operator[](int lane) const { return start + s64(offset[lane]); }
};

// Computed addresses are very often contiguous, although the generator could not prove it.
template <class V, s64 scale> INLINE bool is_contiguous(Indexed<scale> at, v32 mask) {
    const v32 index = v32(at.index);
    return scale == sizeof(V) / 8 && all(mask & equal(index, splat(index[0]) + lane_number)) && at.index[0] <= at.index[7];
}
template <class V> INLINE bool is_contiguous(Scattered at, v32 mask) {
    return all(mask & equal(at.offset, splat(at.offset[0]) + convert<v64>(lane_number) * (sizeof(V) / 8)));
}
template <class V, class Addresses> NOINLINE V gather(Addresses at, v32 mask) {
    if (is_contiguous<V>(at, mask)) return load<V>(at[0]);
    return all(mask) ? load_all<V>(at) : load_each<V>(at, mask);
}
template <class V, class Addresses> NOINLINE void scatter(Addresses at, V value, v32 mask) {
    is_contiguous<V>(at, mask) ? write(at[0], value) : store_each(at, value, mask);
}
template <class V> INLINE V load(Scattered at, v32 mask = all_lanes) { return gather<V>(at, mask); }
template <class V> INLINE void store(Scattered at, V value, v32 mask = all_lanes) { scatter(at, value, mask); }
template <class V, s64 scale> INLINE V load(Indexed<scale> at, v32 mask = all_lanes) {
#if X86_V3
#ifdef __clang__
#define GATHER __builtin_ia32_gatherd_ps256
#else
#define GATHER __builtin_ia32_gathersiv8sf
#endif
    if constexpr (sizeof(V) == 32 && scale == 4) {
        if (is_contiguous<V>(at, mask)) return load<V>(at[0]);
        return V(GATHER(vf{}, (const float *)at.start, at.index, vf(mask), 4));
    }
#endif
    return gather<V>(at, mask);
}
template <class V, s64 scale> INLINE void store(Indexed<scale> at, V value, v32 mask = all_lanes) {
    scatter(at, value, mask);
}

// [only for: LikelyContiguous]
// Contiguous, unless its 32-bit index wraps between two lanes.
template <s64 scale> struct LikelyContiguous {
    char *start;
    s32 first;
    __attribute__((always_inline)) bool wraps() const { return first > 0x7fffffff - 7; }
    __attribute__((always_inline)) Contiguous contiguous() const { return {start + first * scale}; }
    __attribute__((always_inline)) Indexed<scale> indexed() const { return {start, sv32(u32(first) + lane_number)}; }
};
template <class V, s64 scale, class... Mask> INLINE V load(LikelyContiguous<scale> at, Mask... mask) {
    return LIKELY(!at.wraps()) ? load<V>(at.contiguous(), mask...) : load_each<V>(at.indexed(), (all_lanes & ... & mask));
}
template <class V, s64 scale, class... Mask> INLINE void store(LikelyContiguous<scale> at, V value, Mask... mask) {
    LIKELY(!at.wraps()) ? store(at.contiguous(), value, mask...) : store_each(at.indexed(), value, (all_lanes & ... & mask));
}

// [only for: load_rows store_rows to_rows to_columns]
// Four neighbouring elements for each lane. As columns, `a` has every lane's first element. As rows,
// each vector has the four of two lanes, paired so that no shuffle crosses the middle of a register:
// lanes n and n + 4 if the elements are 32 bits wide, and otherwise 2 n and 2 n + 1.
template <class V> struct Four {
    V a, b, c, d;
};

template <class V> INLINE V interleave_low(V x, V y) { return SHUFFLE(x, y, 0, 8, 1, 9, 2, 10, 3, 11); }
template <class V> INLINE V interleave_high(V x, V y) { return SHUFFLE(x, y, 4, 12, 5, 13, 6, 14, 7, 15); }
template <class V> INLINE V low_halves(V x, V y) { return SHUFFLE(x, y, 0, 1, 2, 3, 8, 9, 10, 11); }
template <class V> INLINE V high_halves(V x, V y) { return SHUFFLE(x, y, 4, 5, 6, 7, 12, 13, 14, 15); }

template <class V> INLINE Four<V> to_columns(Four<V> rows) {
    if constexpr (sizeof(V) == 32) {
        const V p = SHUFFLE(rows.a, rows.b, 0, 8, 1, 9, 4, 12, 5, 13), q = SHUFFLE(rows.a, rows.b, 2, 10, 3, 11, 6, 14, 7, 15);
        const V r = SHUFFLE(rows.c, rows.d, 0, 8, 1, 9, 4, 12, 5, 13), s = SHUFFLE(rows.c, rows.d, 2, 10, 3, 11, 6, 14, 7, 15);
        return {SHUFFLE(p, r, 0, 1, 8, 9, 4, 5, 12, 13), SHUFFLE(p, r, 2, 3, 10, 11, 6, 7, 14, 15),
                SHUFFLE(q, s, 0, 1, 8, 9, 4, 5, 12, 13), SHUFFLE(q, s, 2, 3, 10, 11, 6, 7, 14, 15)};
    } else {
        const V p = interleave_low(rows.a, rows.b), q = interleave_high(rows.a, rows.b);
        const V r = interleave_low(rows.c, rows.d), s = interleave_high(rows.c, rows.d);
        const V first_ab = interleave_low(p, q), first_cd = interleave_high(p, q);
        const V last_ab = interleave_low(r, s), last_cd = interleave_high(r, s);
        return {low_halves(first_ab, last_ab), high_halves(first_ab, last_ab),
                low_halves(first_cd, last_cd), high_halves(first_cd, last_cd)};
    }
}
template <class V> INLINE Four<V> to_rows(V a, V b, V c, V d) {
    if constexpr (sizeof(V) == 32) {
        return to_columns(Four<V>{a, b, c, d});
    } else {
        const V p = interleave_low(a, c), q = interleave_low(b, d), r = interleave_high(a, c), s = interleave_high(b, d);
        return {interleave_low(p, q), interleave_high(p, q), interleave_low(r, s), interleave_high(r, s)};
    }
}

// A row as two units, each of which is one lane's four elements.
template <int bytes> struct Row;
template <> struct Row<8> { VECTOR(type, u32, 2); };
template <> struct Row<16> { VECTOR(type, u64, 2); };
VECTOR(four_floats, float, 4);

template <class V, class Addresses> INLINE V load_row(Addresses at, int row) {
    if constexpr (sizeof(V) == 32) {
        return V(SHUFFLE(load<four_floats>(at[row]), load<four_floats>(at[row + 4]), 0, 1, 2, 3, 4, 5, 6, 7));
    } else {
        using Pair = typename Row<sizeof(V)>::type;
        return V(Pair{load<Element<Pair>>(at[2 * row]), load<Element<Pair>>(at[2 * row + 1])});
    }
}
template <class V, class Addresses> INLINE void store_row(Addresses at, int row, V value) {
    if constexpr (sizeof(V) == 32) {
        write(at[row], LOW_HALF(value));
        write(at[row + 4], HIGH_HALF(value));
    } else {
        const auto pair = typename Row<sizeof(V)>::type(value);
        write(at[2 * row], pair[0]);
        write(at[2 * row + 1], pair[1]);
    }
}
template <class V, class Addresses> INLINE Four<V> load_rows(Addresses at) {
    return {load_row<V>(at, 0), load_row<V>(at, 1), load_row<V>(at, 2), load_row<V>(at, 3)};
}
template <class V, class Addresses> INLINE void store_rows(Addresses at, Four<V> rows) {
    store_row(at, 0, rows.a);
    store_row(at, 1, rows.b);
    store_row(at, 2, rows.c);
    store_row(at, 3, rows.d);
}

// With a mask, the inactive lanes are pointed at some dummy bytes.
struct Pointers {
    char *to[8];
    __attribute__((always_inline)) char *operator[](int lane) const { return to[lane]; }
};
template <class Addresses> INLINE Pointers redirect_inactive(Addresses at, v32 mask, char *dummy) {
    Pointers pointers;
    FOR_EACH_LANE pointers.to[lane] = mask[lane] ? at[lane] : dummy;
    return pointers;
}
template <class V, class Addresses> NOINLINE Four<V> load_rows_masked(Addresses at, v32 mask) {
    char dummy[16] = {};
    return load_rows<V>(redirect_inactive(at, mask, dummy));
}
template <class V, class Addresses> NOINLINE void store_rows_masked(Addresses at, Four<V> rows, v32 mask) {
    char dummy[16];
    store_rows(redirect_inactive(at, mask, dummy), rows);
}
template <class V, class Addresses> INLINE Four<V> load_rows(Addresses at, v32 mask) {
    return LIKELY(all(mask)) ? load_rows<V>(at) : load_rows_masked<V>(at, mask);
}
template <class V, class Addresses> INLINE void store_rows(Addresses at, Four<V> rows, v32 mask) {
    LIKELY(all(mask)) ? store_rows(at, rows) : store_rows_masked(at, rows, mask);
}
