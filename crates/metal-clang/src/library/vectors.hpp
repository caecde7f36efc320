// Vectors and matrices.
//
// They are structs, since clang's own vectors convert by copying bits and compare to -1.

namespace std {
// What clang makes of a list in braces.
template <class T> struct initializer_list {
  const T* __items;
  size_t __count;
};
}  // namespace std

namespace metal {

template <class T, int N> struct vec;
// The last parameter lets argument-dependent lookup find the operators of the plain vector.
template <class T, int N, class = vec<T, N>> struct packed_vec;

template <class T, int N> struct __shape<vec<T, N>> {
  using element = T;
  static constexpr int size = N;
};
template <class T, int N> struct __shape<packed_vec<T, N>> : __shape<vec<T, N>> {};
template <class T, int N> struct make_signed<vec<T, N>> { using type = vec<make_signed_t<T>, N>; };
template <class T, int N> struct make_unsigned<vec<T, N>> {
  using type = vec<make_unsigned_t<T>, N>;
};

template <class, int... I> struct __indices {};
template <int N> using __indices_below = __make_integer_seq<__indices, int, N>;

template <class T, int N> struct __components { T __elements[N]; };
template <class T> struct __components<T, 2> { T x, y; };
template <class T> struct __components<T, 3> { T x, y, z; };
template <class T> struct __components<T, 4> { T x, y, z, w; };

// Component I of a vector. A scalar stands for all components.
template <int I, class V> __INLINE constexpr auto __at(const V& value) {
  constexpr int size = __shape_of<V>::size;
  static_assert(size == 1 || I < size, "the vector has no such component");
  if constexpr (size == 1) return value;
  else if constexpr (size > 4) return value.__elements[I];
  else if constexpr (I == 0) return value.x;
  else if constexpr (I == 1) return value.y;
  else if constexpr (I == 2) return value.z;
  else return value.w;
}

// Component I of the parts laid end to end.
template <int I, class First, class... Rest>
__INLINE constexpr auto __among(const First& first, const Rest&... rest) {
  constexpr int size = __shape_of<First>::size;
  if constexpr (I < size) return __at<I>(first);
  else return __among<I - size>(rest...);
}

template <class T, class Part>
constexpr bool __is_part_of = __shape_of<Part>::size == 1 ? __is_constructible(T, Part)
                                                          : __is_same(T, make_scalar_t<Part>);
template <class T, int N, class... Parts>
constexpr bool __are_parts_of =
    sizeof...(Parts) > 1 && (0 + ... + __shape_of<Parts>::size) == N && (__is_part_of<T, Parts> && ...);

// What a vector and a packed vector share.
template <class T, int N, class = __indices_below<N>> struct __vector;
template <class T, int N, int... I> struct __vector<T, N, __indices<int, I...>> : __components<T, N> {
  using __base = __components<T, N>;
  using __plain = vec<T, N>;

  __vector() = default;
  __INLINE constexpr __vector(T value) : __base{((void)I, value)...} {}
  // Unlike a constructor's one argument, a short list leaves the other components zero.
  __INLINE constexpr __vector(std::initializer_list<T> list)
      : __base{(I < list.__count ? list.__items[I] : T(0))...} {}
  template <class S, enable_if_t<!__is_convertible(S, T) && __is_arithmetic(S), int> = 0>
  __INLINE constexpr explicit __vector(S value) : __vector(T(value)) {}
  template <class... Parts, enable_if_t<__are_parts_of<T, N, Parts...>, int> = 0>
  __INLINE constexpr __vector(Parts... parts) : __base{T(__among<I>(parts...))...} {}
  template <class U, enable_if_t<!__is_same(U, T), int> = 0>
  __INLINE constexpr explicit __vector(vec<U, N> other) : __base{T(__castable<T>(__at<I>(other)))...} {}
  template <class U, enable_if_t<!__is_same(U, T), int> = 0>
  __INLINE constexpr explicit __vector(packed_vec<U, N> other) : __base{T(__castable<T>(__at<I>(other)))...} {}

  // As an array, so that strict knows the bounds.
  __INLINE constexpr const T& operator[](long index) const {
    if constexpr (N > 4) return this->__elements[index];
    else if (!__builtin_is_constant_evaluated()) return (*(const T(*)[N])&this->x)[index];
    else if constexpr (N == 2) return index == 0 ? this->x : this->y;
    else if constexpr (N == 3) return index == 0 ? this->x : index == 1 ? this->y : this->z;
    else return index == 0 ? this->x : index == 1 ? this->y : index == 2 ? this->z : this->w;
  }
  __INLINE constexpr T& operator[](long index) {
    return const_cast<T&>(static_cast<const __vector&>(*this)[index]);
  }

  template <int... J> __INLINE constexpr auto __get() const {
    if constexpr (sizeof...(J) == 1) return (__at<J>(*this), ...);
    else return vec<T, sizeof...(J)>(__at<J>(*this)...);
  }
  template <int... J, class V> __INLINE constexpr void __put(V value) {
    static_assert(((J < N) && ...), "the vector has no such component");
    static_assert(((1 << J) + ...) == ((1 << J) | ...), "a component is assigned twice");
    int next = 0;
    if constexpr (sizeof...(J) == 1) (((*this)[J] = value), ...);
    else (((*this)[J] = value[next++]), ...);
  }
  // A result is const, so that assigning to a part of it is an error and not a lost write.
#define __SWIZZLE(name, count, ...)                                                                \
  __declspec(property(get = __get_##name, put = __put_##name)) __swizzled<count> name;             \
  __INLINE constexpr const __swizzled<count> __get_##name() const { return __get<__VA_ARGS__>(); } \
  __INLINE constexpr __swizzled<count> __put_##name(__swizzled<count> value) {                     \
    return __put<__VA_ARGS__>(value), value;                                                       \
  }
  template <int Count> using __swizzled = conditional_t<Count == 1, T, vec<T, Count>>;
  // Those that the source names. All 680 would take longer to compile than most kernels.
  __SWIZZLES

#define __UNARY(Result, op)                                  \
  friend __INLINE constexpr Result operator op(__plain a) {  \
    return Result(make_scalar_t<Result>(op __at<I>(a))...);  \
  }
#define __BINARY(Result, op, right)                                                        \
  friend __INLINE constexpr Result operator op(__plain a, __plain b) {                     \
    return Result(make_scalar_t<Result>(__at<I>(a) op right)...);                          \
  }
#define __ARITHMETIC(op, right)                                                                 \
  __BINARY(__plain, op, right)                                                                  \
  template <class Right>                                                                        \
  __INLINE constexpr auto operator op##=(Right b) -> decltype(declval<__plain>() op b, *this) { \
    __plain result = __plain(__at<I>(*this)...) op b;                                           \
    return *this = result;                                                                      \
  }
  using __mask = vec<bool, N>;
  __UNARY(__plain, +) __UNARY(__plain, -) __UNARY(__plain, ~) __UNARY(__mask, !)
  __ARITHMETIC(+, __at<I>(b)) __ARITHMETIC(-, __at<I>(b)) __ARITHMETIC(*, __at<I>(b))
  __ARITHMETIC(/, __at<I>(b)) __ARITHMETIC(%, __at<I>(b)) __ARITHMETIC(&, __at<I>(b))
  __ARITHMETIC(|, __at<I>(b)) __ARITHMETIC(^, __at<I>(b))
  __ARITHMETIC(<<, (__at<I>(b) & (8 * sizeof(T) - 1)))
  __ARITHMETIC(>>, (__at<I>(b) & (8 * sizeof(T) - 1)))
  __BINARY(__mask, ==, __at<I>(b)) __BINARY(__mask, !=, __at<I>(b)) __BINARY(__mask, <, __at<I>(b))
  __BINARY(__mask, <=, __at<I>(b)) __BINARY(__mask, >, __at<I>(b)) __BINARY(__mask, >=, __at<I>(b))
  __BINARY(__mask, &&, __at<I>(b)) __BINARY(__mask, ||, __at<I>(b))
  __INLINE constexpr __vector& operator++() { return *this += T(1); }
  __INLINE constexpr __vector& operator--() { return *this -= T(1); }
  __INLINE constexpr __plain operator++(int) { __plain old(__at<I>(*this)...); return ++*this, old; }
  __INLINE constexpr __plain operator--(int) { __plain old(__at<I>(*this)...); return --*this, old; }
};
template <class T, int N> struct __shape<__vector<T, N>> : __shape<vec<T, N>> {};

template <class T, int N> struct alignas(sizeof(T) * (N == 3 ? 4 : N)) vec : __vector<T, N> {
  static_assert(__is_arithmetic(T), "a vector's element must be a scalar type");
  using __vector<T, N>::__vector;
  vec() = default;
  __INLINE constexpr vec(const __vector<T, N>& other) : __vector<T, N>(other) {}
};
template <class T, int N, class> struct packed_vec : __vector<T, N> {
  using __vector<T, N>::__vector;
  packed_vec() = default;
  __INLINE constexpr packed_vec(const __vector<T, N>& other) : __vector<T, N>(other) {}
};

// C++ would cut the fraction off the scalar.
template <class A, class B>
constexpr bool __mixes_float_into_integers =
    is_vector_v<A> && is_integral_v<A> && !is_vector_v<B> && is_floating_point_v<B>;
#define __REFUSE_MIXED(op)                                                                                \
  template <class A, class B,                                                                             \
            enable_if_t<__mixes_float_into_integers<A, B> || __mixes_float_into_integers<B, A>, int> = 0> \
  void operator op(A, B) __attribute__((unavailable("convert the integer vector or the float")));
__REFUSE_MIXED(+) __REFUSE_MIXED(-) __REFUSE_MIXED(*) __REFUSE_MIXED(/) __REFUSE_MIXED(==)
__REFUSE_MIXED(!=) __REFUSE_MIXED(<) __REFUSE_MIXED(<=) __REFUSE_MIXED(>) __REFUSE_MIXED(>=)

template <class T, int Columns, int Rows = Columns> struct matrix {
  using __column = vec<T, Rows>;
  __column __columns[Columns];

  matrix() = default;
  __INLINE constexpr explicit matrix(T diagonal) : __columns{} {
    for (int i = 0; i < Columns && i < Rows; ++i) __columns[i][i] = diagonal;
  }
  template <class... C, enable_if_t<sizeof...(C) == Columns && (__is_convertible(C, __column) && ...), int> = 0>
  __INLINE constexpr matrix(C... columns) : __columns{__column(columns)...} {}
  template <class... E, enable_if_t<sizeof...(E) == Columns * Rows && (__is_scalar(E) && ...), long> = 0>
  __INLINE constexpr matrix(E... elements) : __columns{} {
    int next = 0;
    ((__columns[next / Rows][next % Rows] = T(elements), ++next), ...);
  }
  // Columns in braces, from which no type can be deduced.
#define __FROM_COLUMNS(count, ...) \
  template <int C = Columns, enable_if_t<C == count, char> = 0> __INLINE constexpr matrix(__VA_ARGS__)
  __FROM_COLUMNS(2, __column a, __column b) : __columns{a, b} {}
  __FROM_COLUMNS(3, __column a, __column b, __column c) : __columns{a, b, c} {}
  __FROM_COLUMNS(4, __column a, __column b, __column c, __column d) : __columns{a, b, c, d} {}
  template <class U> __INLINE constexpr explicit matrix(matrix<U, Columns, Rows> other) : __columns{} {
    for (int i = 0; i < Columns; ++i) __columns[i] = __column(other[i]);
  }

  __INLINE constexpr __column& operator[](long index) { return __columns[index]; }
  __INLINE constexpr const __column& operator[](long index) const { return __columns[index]; }

#define __BY_COLUMN(op, Right, right)                                                     \
  __INLINE constexpr matrix& operator op##=(Right b) {                                    \
    for (int i = 0; i < Columns; ++i) __columns[i] op##= right;                           \
    return *this;                                                                         \
  }                                                                                       \
  friend __INLINE constexpr matrix operator op(matrix a, Right b) { return a op##= b; }
  __BY_COLUMN(+, matrix, b[i]) __BY_COLUMN(-, matrix, b[i]) __BY_COLUMN(*, T, b)
  friend __INLINE constexpr matrix operator*(T a, matrix b) { return b *= a; }
  friend __INLINE constexpr matrix operator-(matrix a) { return a *= T(-1); }
  friend __INLINE constexpr __column operator*(matrix a, vec<T, Columns> b) {
    __column sum = a[0] * b[0];
    for (int i = 1; i < Columns; ++i) sum += a[i] * b[i];
    return sum;
  }
  friend __INLINE constexpr vec<T, Columns> operator*(__column a, matrix b) { return transpose(b) * a; }
  template <int C> friend __INLINE constexpr matrix<T, C, Rows> operator*(matrix a, matrix<T, C, Columns> b) {
    matrix<T, C, Rows> product{};
    for (int i = 0; i < C; ++i) product[i] = a * b[i];
    return product;
  }
  __INLINE constexpr matrix& operator*=(matrix<T, Columns> b) { return *this = *this * b; }
};

template <class T, int Columns, int Rows>
__INLINE constexpr matrix<T, Rows, Columns> transpose(matrix<T, Columns, Rows> m) {
  matrix<T, Rows, Columns> result{};
  for (int i = 0; i < Columns; ++i)
    for (int j = 0; j < Rows; ++j) result[j][i] = m[i][j];
  return result;
}

template <class T, int N> __INLINE constexpr T determinant(matrix<T, N, N> m) {
  if constexpr (N == 2) return m[0][0] * m[1][1] - m[1][0] * m[0][1];
  else {
    T sum = 0;
    for (int left_out = 0; left_out < N; ++left_out) {
      matrix<T, N - 1> minor{};
      for (int i = 0; i < N - 1; ++i)
        for (int j = 0; j < N - 1; ++j) minor[i][j] = m[i + (i >= left_out)][j + 1];
      sum += (left_out % 2 ? -m[left_out][0] : m[left_out][0]) * determinant(minor);
    }
    return sum;
  }
}

#define __MATRICES_OF(T, C) \
  using T##C##x2 = matrix<T, C, 2>; using T##C##x3 = matrix<T, C, 3>; using T##C##x4 = matrix<T, C, 4>;
#define __MATRICES(T, _) __MATRICES_OF(T, 2) __MATRICES_OF(T, 3) __MATRICES_OF(T, 4)
__EACH_FLOAT(__MATRICES)

}  // namespace metal

// These need no `using namespace metal`.
#define __VECTOR_NAMES(T, N)                                                    \
  using T##N = metal::vec<T, N>; using packed_##T##N = metal::packed_vec<T, N>; \
  namespace metal { using ::T##N, ::packed_##T##N; }
#define __VECTORS(T) __VECTOR_NAMES(T, 2) __VECTOR_NAMES(T, 3) __VECTOR_NAMES(T, 4)
__VECTORS(bool) __VECTORS(char) __VECTORS(uchar) __VECTORS(short) __VECTORS(ushort) __VECTORS(int)
__VECTORS(uint) __VECTORS(long) __VECTORS(ulong) __VECTORS(half) __VECTORS(bfloat) __VECTORS(float)

// Each function has an overload for each type, as on a Mac, so that a scalar argument widens and
// mixed arguments are ambiguous. Checking all their bodies would take seconds. So each is a template
// that deduces nothing and accepts no argument, and its body waits for a use by depending on U.
#define __DEFERRED(T) template <int&..., class U = T> __INLINE

// The overloads for vectors, which apply the scalar one to each component.
#define __CALL_2(f, arguments) f arguments(x), f arguments(y)
#define __CALL_3(f, arguments) __CALL_2(f, arguments), f arguments(z)
#define __CALL_4(f, arguments) __CALL_3(f, arguments), f arguments(w)
#define __ARGUMENTS_1(c) (U(a.c))
#define __ARGUMENTS_2(c) (U(a.c), b.c)
#define __ARGUMENTS_3(c) (U(a.c), b.c, d.c)
#define __PARAMETERS_1(T, N) vec<T, N> a
#define __PARAMETERS_2(T, N) vec<T, N> a, vec<T, N> b
#define __PARAMETERS_3(T, N) vec<T, N> a, vec<T, N> b, vec<T, N> d
#define __FOR_SIZE(N, Result, f, T, parameters, arguments) \
  __DEFERRED(T) vec<Result, N> f(parameters(T, N)) { return vec<Result, N>(__CALL_##N(f, arguments)); }
#define __FOR_SIZES(...) \
  __FOR_SIZE(2, __VA_ARGS__) __FOR_SIZE(3, __VA_ARGS__) __FOR_SIZE(4, __VA_ARGS__)
// They are left out unless the source has the word, for which __WORD_f is defined as __IS_NAMED.
#define __IS_NAMED , __FOR_SIZES
#define __NOTHING(...)
#define __SECOND_OF(first, second, ...) second
#define __SECOND(...) __SECOND_OF(__VA_ARGS__)
#ifdef __ALL_WORDS
#define __FOR_VECTORS_WITH __FOR_SIZES
#else
#define __FOR_VECTORS_WITH(Result, f, ...) __SECOND(__WORD_##f, __NOTHING, )(Result, f, __VA_ARGS__)
#endif
#define __FOR_VECTORS(Result, f, T, count) \
  __FOR_VECTORS_WITH(Result, f, T, __PARAMETERS_##count, __ARGUMENTS_##count)

// A function of one, two or three arguments of one type, which are named a, b and d.
#define __FUNCTION(Result, T, f, count, parameters, ...)                        \
  __DEFERRED(T) Result f parameters { U a = first; return __VA_ARGS__; }        \
  __FOR_VECTORS(Result, f, T, count)
#define __FUNCTION_1(T, f, ...) __FUNCTION(T, T, f, 1, (T first), __VA_ARGS__)
#define __FUNCTION_2(T, f, ...) __FUNCTION(T, T, f, 2, (T first, T b), __VA_ARGS__)
#define __FUNCTION_3(T, f, ...) __FUNCTION(T, T, f, 3, (T first, T b, T d), __VA_ARGS__)

// One that is an operation of the IR. The importer knows it by its label.
#define __LABEL(operation, type) __asm__("metal." #operation "." #type)
#define __OPERATION_1(T, type, f, operation) \
  __attribute__((const)) T f(T) __LABEL(operation, type); __FOR_VECTORS(T, f, T, 1)
#define __OPERATION_2(T, type, f, operation) \
  __attribute__((const)) T f(T, T) __LABEL(operation, type); __FOR_VECTORS(T, f, T, 2)
#define __OPERATION_3(T, type, f, operation) \
  __attribute__((const)) T f(T, T, T) __LABEL(operation, type); __FOR_VECTORS(T, f, T, 3)
