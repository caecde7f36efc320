// A SIMD group's 8x8 matrices. Whatever their type they are kept as floats, a vector to a row.

// [only for: matrix_fill matrix_diagonal matrix_copy matrix_load matrix_store matrix_multiply]
template <vf widen(v16), v16 narrow(vf)> struct Float16 {
    static constexpr s64 bytes = 2;
    INLINE vf read(const char *row) { return widen(load<v16>(row)); }
    INLINE void put(char *row, vf values) { write(row, narrow(values)); }
    INLINE vf rounded(vf values) { return widen(narrow(values)); }
};
using Half = Float16<half_to_float, float_to_half>;
using Bfloat = Float16<bfloat_to_float, float_to_bfloat>;
struct Float {
    static constexpr s64 bytes = 4;
    INLINE vf read(const char *row) { return load<vf>(row); }
    INLINE void put(char *row, vf values) { write(row, values); }
    INLINE vf rounded(vf values) { return values; }
};

#define FOR_EACH_ROW UNROLLED for (int row = 0; row < 8; ++row)

INLINE void transpose(vf (&rows)[8]) {
    const auto left = to_columns(Four<vf>{low_halves(rows[0], rows[4]), low_halves(rows[1], rows[5]),
                                          low_halves(rows[2], rows[6]), low_halves(rows[3], rows[7])});
    const auto right = to_columns(Four<vf>{high_halves(rows[0], rows[4]), high_halves(rows[1], rows[5]),
                                           high_halves(rows[2], rows[6]), high_halves(rows[3], rows[7])});
    rows[0] = left.a, rows[1] = left.b, rows[2] = left.c, rows[3] = left.d;
    rows[4] = right.a, rows[5] = right.b, rows[6] = right.c, rows[7] = right.d;
}

NOINLINE void matrix_fill(char *target, float value) { FOR_EACH_ROW((vf *)target)[row] = splat(value); }

NOINLINE void matrix_diagonal(char *target, float value) {
    FOR_EACH_ROW((vf *)target)[row] = select(equal(lane_number, splat(u32(row))), splat(value), vf{});
}

NOINLINE void matrix_copy(char *target, const char *source) {
    FOR_EACH_ROW((vf *)target)[row] = ((const vf *)source)[row];
}

template <class T> NOINLINE void matrix_load(char *target, const char *tile, s64 stride, u32 transposed) {
    vf rows[8];
    FOR_EACH_ROW rows[row] = T::read(tile + row * stride * T::bytes);
    if (transposed) transpose(rows);
    FOR_EACH_ROW((vf *)target)[row] = rows[row];
}

template <class T> NOINLINE void matrix_store(const char *source, char *tile, s64 stride, u32 transposed) {
    vf rows[8];
    FOR_EACH_ROW rows[row] = ((const vf *)source)[row];
    if (transposed) transpose(rows);
    FOR_EACH_ROW T::put(tile + row * stride * T::bytes, rows[row]);
}

template <class T>
NOINLINE void matrix_multiply(char *target, const char *left, const char *right, const char *addend = nullptr) {
    vf sums[8];
    FOR_EACH_ROW sums[row] = addend ? ((const vf *)addend)[row] : vf{};
    UNROLLED for (int step = 0; step < 8; ++step) {
        const vf factors = ((const vf *)right)[step];
        FOR_EACH_ROW sums[row] = multiply_add(splat(((const float *)left)[row * 8 + step]), factors, sums[row]);
    }
    FOR_EACH_ROW((vf *)target)[row] = T::rounded(sums[row]);
}
