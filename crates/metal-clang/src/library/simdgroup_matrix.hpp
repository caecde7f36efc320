// `simdgroup_matrix` and its functions.
//
// With __WHOLE_MATRICES they are the IR's own matrices, which a SIMD group has as a whole. A kernel
// that needs more than those offer is compiled again without it, and each lane then holds a part.

namespace metal {

#ifdef __WHOLE_MATRICES

// A matrix is one byte, whose address names it. So that it stays in memory, nothing but these
// functions may touch it. After each matrix comes the number of its element type.
#define __MATRIX(name, ...) __TOGETHER void __matrix_##name(__VA_ARGS__) __asm__("metal.matrix." #name);
__MATRIX(fill, void* target, int, float value, bool is_diagonal)
__MATRIX(copy, void* target, int, const void* source, int)
__MATRIX(load, void* target, int, const void* from, ulong stride, bool is_transposed)
__MATRIX(store, const void* source, int, void* to, ulong stride, bool is_transposed)
__MATRIX(multiply, void* target, int, const void* left, int, const void* right, int)
__MATRIX(accumulate, void* target, int, const void* left, int, const void* right, int, const void* addend, int)
void* __matrix_elements() __asm__("metal.matrix.elements");

template <class T> struct __matrix {
  static constexpr int type = __is_same(T, half) ? 0 : __is_same(T, bfloat) ? 1 : 2;
  char byte;

  __matrix() = default;
  __INLINE __matrix(const __matrix& other) { *this = other; }
  __INLINE __matrix& operator=(const __matrix& other) { return __matrix_copy(this, type, &other, type), *this; }
  __INLINE vec<T, 2>& elements() const { return *(vec<T, 2>*)__matrix_elements(); }
  __INLINE void fill(T value, bool is_diagonal) { __matrix_fill(this, type, float(value), is_diagonal); }
  __INLINE void load(const T* from, ulong stride, bool is_transposed) {
    __matrix_load(this, type, from, stride, is_transposed);
  }
  __INLINE void store(T* to, ulong stride, bool is_transposed) const {
    __matrix_store(this, type, to, stride, is_transposed);
  }
  template <class A, class B> __INLINE void multiply(const A& a, const B& b) {
    __matrix_multiply(this, type, &a, A::type, &b, B::type);
  }
  template <class A, class B, class C> __INLINE void multiply(const A& a, const B& b, const C& c) {
    __matrix_accumulate(this, type, &a, A::type, &b, B::type, &c, C::type);
  }
};

#else

// A lane holds two neighbours in one row of a matrix. The specification leaves open which; these
// are the ones that MLX and tinygrad rely on, on Apple's GPUs.
__INLINE uint __matrix_row() { return (__lane() >> 2 & 4) | (__lane() >> 1 & 3); }
__INLINE uint __matrix_column() { return (__lane() >> 1 & 4) | (__lane() << 1 & 2); }

// Where this lane's element `index` is in memory.
__INLINE long __tile_offset(uint index, ulong stride, bool is_transposed) {
  ulong row = __matrix_row(), column = __matrix_column() + index;
  return is_transposed ? column * stride + row : row * stride + column;
}

template <class T> struct __matrix {
  vec<T, 2> held;

  __INLINE vec<T, 2>& elements() const { return const_cast<vec<T, 2>&>(held); }
  __INLINE void fill(T value, bool is_diagonal) {
    held.x = !is_diagonal || __matrix_row() == __matrix_column() ? value : T(0);
    held.y = !is_diagonal || __matrix_row() == __matrix_column() + 1 ? value : T(0);
  }
  __INLINE void load(const T* from, ulong stride, bool is_transposed) {
    held.x = from[__tile_offset(0, stride, is_transposed)];
    held.y = from[__tile_offset(1, stride, is_transposed)];
  }
  __INLINE void store(T* to, ulong stride, bool is_transposed) const {
    to[__tile_offset(0, stride, is_transposed)] = held.x;
    to[__tile_offset(1, stride, is_transposed)] = held.y;
  }
  // Each element takes its eight products in order as floats, and is rounded once.
  template <class A, class B, class C = __matrix> __INLINE void multiply(A a, B b, C c = {}) {
    float left[] = {float(a.held.x), float(a.held.y)}, x = float(c.held.x), y = float(c.held.y);
    // Bits 1, 2 and 4 of a lane give its row, and bits 0 and 3 its pair of columns.
    uint same_row = __lane() & 0b10110, same_columns = __lane() & 0b01001;
#pragma unroll
    for (uint k = 0; k < 8; ++k) {
      float factor = __shuffle(left[k & 1], same_row | (k & 4) << 1 | (k & 2) >> 1);
      uint holder = same_columns | (k & 4) << 2 | (k & 3) << 1;
      x += factor * __shuffle(float(b.held.x), holder);
      y += factor * __shuffle(float(b.held.y), holder);
    }
    held.x = T(x), held.y = T(y);
  }
};

#endif

template <class T, int Columns, int Rows = Columns> struct simdgroup_matrix {
  static_assert(Columns == 8 && Rows == 8, "a simdgroup_matrix is 8 by 8");
  static_assert(__is_floating_point(T), "a simdgroup_matrix holds half, bfloat or float");
  using storage_type = vec<T, 2>;
  __matrix<T> __held;

  simdgroup_matrix() = default;
  __INLINE simdgroup_matrix(T diagonal) { __held.fill(diagonal, true); }
  __INLINE storage_type& thread_elements() { return __held.elements(); }
  __INLINE const storage_type& thread_elements() const { return __held.elements(); }
};
using simdgroup_half8x8 = simdgroup_matrix<half, 8>;
using simdgroup_bfloat8x8 = simdgroup_matrix<bfloat, 8>;
using simdgroup_float8x8 = simdgroup_matrix<float, 8>;

template <class T, int Columns, int Rows = Columns, class U>
__INLINE simdgroup_matrix<T, Columns, Rows> make_filled_simdgroup_matrix(U value) {
  simdgroup_matrix<T, Columns, Rows> filled;
  filled.__held.fill(T(value), false);
  return filled;
}

#define __TILE_PARAMETERS ulong stride = 8, ulong2 origin = ulong2(0, 0), bool is_transposed = false
#define __TILES(space)                                                                                \
  template <class T>                                                                                  \
  __INLINE void simdgroup_load(simdgroup_matrix<T, 8>& m, const space T* from, __TILE_PARAMETERS) {   \
    m.__held.load(from + (origin.y * stride + origin.x), stride, is_transposed);                      \
  }                                                                                                   \
  template <class T>                                                                                  \
  __INLINE void simdgroup_store(const simdgroup_matrix<T, 8>& m, space T* to, __TILE_PARAMETERS) {    \
    m.__held.store(to + (origin.y * stride + origin.x), stride, is_transposed);                       \
  }
__TILES(__device) __TILES(__threadgroup)

template <class T, class A, class B, class C>
__INLINE void simdgroup_multiply_accumulate(simdgroup_matrix<T, 8>& result, const simdgroup_matrix<A, 8>& a,
                                            const simdgroup_matrix<B, 8>& b, const simdgroup_matrix<C, 8>& c) {
  result.__held.multiply(a.__held, b.__held, c.__held);
}
template <class T, class A, class B>
__INLINE void simdgroup_multiply(simdgroup_matrix<T, 8>& result, const simdgroup_matrix<A, 8>& a,
                                 const simdgroup_matrix<B, 8>& b) {
  result.__held.multiply(a.__held, b.__held);
}
template <class T>
__INLINE simdgroup_matrix<T, 8> operator*(const simdgroup_matrix<T, 8>& a, const simdgroup_matrix<T, 8>& b) {
  simdgroup_matrix<T, 8> product;
  simdgroup_multiply(product, a, b);
  return product;
}

}  // namespace metal
