// What the code that we generate calls: the arguments of a kernel, and function constants.

namespace __bedplate {

using namespace metal;

#define __AXES(name) __attribute__((const)) uint name(uint axis) __asm__("metal." #name);
__AXES(grid_position) __AXES(grid_size) __AXES(group_position) __AXES(group_count)
__AXES(thread_position) __AXES(group_size) __AXES(dispatched_group_size)

__INLINE uint origin(uint) { return 0; }
__INLINE uint thread_index(uint) { return __thread_index(); }
template <uint Size> __INLINE uint width(uint) { return Size; }
template <uint Size> __INLINE uint lane(uint) { return __thread_index() % Size; }
template <uint Size> __INLINE uint subgroup(uint) { return __thread_index() / Size; }
template <uint Size, uint (*sizes)(uint) = group_size> __INLINE uint subgroups(uint) {
  return (sizes(0) * sizes(1) * sizes(2) + Size - 1) / Size;
}
template <uint Size> __INLINE uint dispatched_subgroups(uint) {
  return subgroups<Size, dispatched_group_size>(0);
}

// A parameter that describes the thread or the launch.
template <int MaxAxes, uint (*value)(uint)> struct builtin {
  static constexpr int kind = 0, slot = -1;
  template <class P, int, int> static __INLINE P argument() {
    using Element = make_scalar_t<P>;
    constexpr int size = __shape_of<P>::size;
    static_assert(size <= MaxAxes && (__is_same(Element, uint) || __is_same(Element, ushort)),
                  "this attribute needs uint or ushort, or for a position or size a vector of them");
    if constexpr (size == 1) return P(value(0));
    else if constexpr (size == 2) return P(value(0), value(1));
    else return P(value(0), value(1), value(2));
  }
};

template <class T> constexpr int space_of = 0;
template <class T> constexpr int space_of<__device T> = 1;
template <class T> constexpr int space_of<__attribute__((opencl_global_host)) T> = 1;
template <class T> constexpr int space_of<__threadgroup T> = 2;
template <class P> using target_of = __remove_pointer(__remove_reference_t(P));

// The scalar that T consists of, or else a record.
template <class T> struct contents { using type = make_scalar_t<T>; };
template <class T> using contents_of = typename contents<remove_addrspace_t<__remove_cv(T)>>::type;
template <class T> struct contents<atomic<T>> { using type = T; };
template <class T, int Columns, int Rows> struct contents<matrix<T, Columns, Rows>> { using type = T; };
template <class T, size_t N> struct contents<array<T, N>> { using type = contents_of<T>; };

// One more than the place of T's element among the IR's scalar types, or 0 for a record.
template <class T, class E = contents_of<__remove_all_extents(T)>> constexpr int scalar_number() {
  if constexpr (__is_same(E, bool)) return 1;
  else if constexpr (__is_integral(E)) return 2 + 2 * __builtin_ctz(sizeof(E)) + __is_unsigned(E);
  else return __is_same(E, half) ? 10 : __is_same(E, bfloat) ? 11 : __is_same(E, float) ? 12 : 0;
}

void* buffer(int parameter, int slot, bool is_writable, int scalar, uint referenced_bytes,
             bool is_required) __asm__("metal.buffer");
void* threadgroup_memory(int parameter, int slot) __asm__("metal.threadgroup_memory");

// A parameter that a launch binds. Kind is 1 for [[buffer]], 2 for [[threadgroup]], 0 if unstated.
template <int Kind, int Slot, bool IsRequired> struct bound {
  static constexpr int kind = Kind, slot = Slot;
  template <class P, int Parameter, int GivenSlot> static __INLINE P argument() {
    using T = target_of<P>;
    static_assert(space_of<T> != 0, "a kernel's parameter needs an attribute, or must point or "
                                    "refer to device, constant or threadgroup memory");
    static_assert(Kind == 0 || Kind == space_of<T>, "the attribute does not suit the address space");
    static_assert(GivenSlot >= 0 && GivenSlot < 31, "a slot is from 0 to 30");
    constexpr uint bytes = __is_reference(P) ? sizeof(conditional_t<__is_reference(P), T, char>) : 0;
    constexpr int scalar = scalar_number<T>();
    T* address = (T*)(space_of<T> == 2 ? threadgroup_memory(Parameter, GivenSlot)
                                       : buffer(Parameter, GivenSlot, !__is_const(T), scalar, bytes, IsRequired));
    if constexpr (__is_reference(P)) return *address;
    else return address;
  }
};

// A parameter without a stated slot takes the lowest that is free in its address space.
template <int N> constexpr int slot_of(int parameter, const int (&spaces)[N], const int (&stated)[N]) {
  ulong taken = 0;
  for (int i = 0; i < N; ++i) {
    if (spaces[i] != spaces[parameter] || stated[i] < 0) continue;
    if (i < parameter && stated[i] == stated[parameter]) return -2;
    taken |= 1ul << (stated[i] & 63);
  }
  if (stated[parameter] >= 0) return stated[parameter];
  for (int i = 0; i < parameter; ++i)
    if (spaces[i] == spaces[parameter] && stated[i] < 0) taken |= taken + 1;
  return __builtin_ctzl(~taken | 1ul << 63);
}

template <auto Kernel, class... Attributes, class... P, int... I>
__INLINE void call(void (*)(P...), __indices<int, I...>) {
  static constexpr int spaces[] = {space_of<target_of<P>>..., 0}, stated[] = {Attributes::slot..., -1};
  Kernel(Attributes::template argument<P, I, slot_of(I, spaces, stated)>()...);
}

void limit_threads(uint) __asm__("metal.limit_threads");

// From clang 21, only what has this attribute is compiled.
#if __has_cpp_attribute(clang::sycl_external)
#define __ENTRY extern "C" [[clang::sycl_external]]
#else
#define __ENTRY extern "C"
#endif

template <auto Kernel, class... Attributes> __INLINE void enter() {
  call<Kernel, Attributes...>(Kernel, __indices_below<sizeof...(Attributes)>());
}

// A value that the user gave, for the constant that is the source's `ordinal`th or has `index`.
struct given {
  int ordinal, index, count;
  __int128 whole[4];
  double real[4];
  bool is_whole;
  bool is_for_others;  // Then it suits every constant, and comes after the rest.
};
constexpr given constants[] = {__CONSTANTS{-1, -1}};

constexpr const given& find(int ordinal, int index) {
  const given* each = constants;
  while (each->count && !each->is_for_others && each->ordinal != ordinal && each->index != index) ++each;
  return *each;
}

// Whether both its name and its index were given a value.
constexpr bool is_repeated(int ordinal, int index) {
  int count = 0;
  for (const given* each = constants; each->count && !each->is_for_others; ++each)
    count += each->ordinal == ordinal || each->index == index;
  return count > 1;
}

template <class T> constexpr bool suits(const given& value) {
  using E = make_scalar_t<T>;
  for (int i = 0; i < value.count && is_integral_v<T>; ++i)
    if (!value.is_whole || __int128(E(value.whole[i])) != value.whole[i]) return false;
  return value.count == 0 || value.is_for_others || value.count == __shape_of<T>::size;
}

// Calling this leaves a constant to be set at run time, which the importer refuses if it is read.
void not_given();

template <class T> constexpr auto function_constant(const given& value) {
  using E = make_scalar_t<T>;
  remove_addrspace_t<__remove_cv(T)> result{};
  if (value.count == 0) not_given();
  for (int i = 0; i < (value.is_for_others ? __shape_of<T>::size : value.count); ++i) {
    E component = value.is_whole ? E(value.whole[i]) : E(value.real[i]);
    if constexpr (is_vector_v<T>) result[i] = component;
    else result = component;
  }
  return result;
}

}  // namespace __bedplate
