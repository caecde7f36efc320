// `simdgroup_matrix` and its functions.

namespace metal {

// A lane holds two neighbours in one row of a matrix. The specification leaves open which; these
// are the ones that MLX and tinygrad rely on, on Apple's GPUs.
__INLINE uint __matrix_row() { return (__lane() >> 2 & 4) | (__lane() >> 1 & 3); }
__INLINE uint __matrix_column() { return (__lane() >> 1 & 4) | (__lane() << 1 & 2); }

template <class T, int Columns, int Rows = Columns> struct simdgroup_matrix {
  static_assert(Columns == 8 && Rows == 8, "a simdgroup_matrix is 8 by 8");
  static_assert(__is_floating_point(T), "a simdgroup_matrix holds half, bfloat or float");
  using storage_type = vec<T, 2>;
  storage_type __held;

  simdgroup_matrix() = default;
  __INLINE simdgroup_matrix(T diagonal)
      : __held(__matrix_row() == __matrix_column() ? diagonal : T(0),
               __matrix_row() == __matrix_column() + 1 ? diagonal : T(0)) {}
  __INLINE storage_type& thread_elements() { return __held; }
  __INLINE const storage_type& thread_elements() const { return __held; }
};
using simdgroup_half8x8 = simdgroup_matrix<half, 8>;
using simdgroup_bfloat8x8 = simdgroup_matrix<bfloat, 8>;
using simdgroup_float8x8 = simdgroup_matrix<float, 8>;

template <class T, int Columns, int Rows = Columns, class U>
__INLINE simdgroup_matrix<T, Columns, Rows> make_filled_simdgroup_matrix(U value) {
  simdgroup_matrix<T, Columns, Rows> filled;
  filled.__held = T(value);
  return filled;
}

// Where this lane's element `index` is in memory.
__INLINE long __tile_offset(uint index, ulong stride, ulong2 origin, bool is_transposed) {
  ulong row = __matrix_row(), column = __matrix_column() + index;
  return (origin.y + (is_transposed ? column : row)) * stride + origin.x + (is_transposed ? row : column);
}

#define __TILE_PARAMETERS ulong stride = 8, ulong2 origin = ulong2(0, 0), bool is_transposed = false
#define __TILES(space)                                                                            \
  template <class T>                                                                              \
  __INLINE void simdgroup_load(simdgroup_matrix<T, 8>& m, const space T* from, __TILE_PARAMETERS) { \
    m.__held.x = from[__tile_offset(0, stride, origin, is_transposed)];                           \
    m.__held.y = from[__tile_offset(1, stride, origin, is_transposed)];                           \
  }                                                                                               \
  template <class T>                                                                              \
  __INLINE void simdgroup_store(simdgroup_matrix<T, 8> m, space T* to, __TILE_PARAMETERS) {       \
    to[__tile_offset(0, stride, origin, is_transposed)] = m.__held.x;                             \
    to[__tile_offset(1, stride, origin, is_transposed)] = m.__held.y;                             \
  }
__TILES(__device) __TILES(__threadgroup)

// Each element takes its eight products in order as floats, and is rounded once.
template <class T, class A, class B, class C>
__INLINE void simdgroup_multiply_accumulate(simdgroup_matrix<T, 8>& result, simdgroup_matrix<A, 8> a,
                                            simdgroup_matrix<B, 8> b, simdgroup_matrix<C, 8> c) {
  float2 left(a.__held), right(b.__held), sum(c.__held);
  // Bits 1, 2 and 4 of a lane give its row, and bits 0 and 3 its pair of columns.
  uint same_row = __lane() & 0b10110, same_columns = __lane() & 0b01001;
#pragma unroll
  for (uint k = 0; k < 8; ++k) {
    float factor = __shuffle(k & 1 ? left.y : left.x, same_row | (k & 4) << 1 | (k & 2) >> 1);
    uint holder = same_columns | (k & 4) << 2 | (k & 3) << 1;
    sum.x += factor * __shuffle(right.x, holder);
    sum.y += factor * __shuffle(right.y, holder);
  }
  result.__held = {sum.x, sum.y};
}
template <class T, class A, class B>
__INLINE void simdgroup_multiply(simdgroup_matrix<T, 8>& result, simdgroup_matrix<A, 8> a,
                                 simdgroup_matrix<B, 8> b) {
  simdgroup_multiply_accumulate(result, a, b, make_filled_simdgroup_matrix<T, 8>(0));
}
template <class T>
__INLINE simdgroup_matrix<T, 8> operator*(simdgroup_matrix<T, 8> a, simdgroup_matrix<T, 8> b) {
  return simdgroup_multiply(a, a, b), a;
}

}  // namespace metal
