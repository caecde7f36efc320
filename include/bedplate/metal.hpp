// Metal modules and libraries, and launching their kernels. bedplate.h describes each call.
// On Linux, a shared library's static initialiser or destructor may use all of it.
#ifndef BEDPLATE_METAL_HPP
#define BEDPLATE_METAL_HPP

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "core.hpp"

namespace bedplate::metal {

/// Describes the device called "auto", "native", "checked", "strict" or "apple".
inline bedplate_metal_device_info find_device(const std::string &device = "auto") {
  auto info = sized<bedplate_metal_device_info>();
  check(bedplate_metal_device_find(detail::c_string(device, "device"), &info));
  return info;
}

/// The devices that work on this machine.
inline std::vector<bedplate_metal_device_info> devices() {
  std::vector<bedplate_metal_device_info> found;
  for (auto info = sized<bedplate_metal_device_info>();; found.push_back(info)) {
    const bedplate_status status = bedplate_metal_device_at(found.size(), &info);
    if (status == BEDPLATE_ERROR_INDEX_OUT_OF_RANGE) return found;
    check(status);
  }
}

/// Zeroed memory from a device's allocator.
class Buffer {
 public:
  explicit Buffer(std::size_t bytes, const std::string &device = "auto") {
    bedplate_metal_buffer *made = nullptr;
    check(bedplate_metal_buffer_create(detail::c_string(device, "device"), bytes, &made));
    handle_.reset(made);
  }

  std::size_t bytes() const noexcept { return bedplate_metal_buffer_length(get()); }
  /// Leave the memory alone while queued work uses the buffer.
  void *data() const noexcept { return bedplate_metal_buffer_data(get()); }
  bedplate_metal_buffer *get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<bedplate_metal_buffer, bedplate_metal_buffer_free> handle_;
};

/// One argument of a launch: a Buffer, a contiguous container such as a vector, or a number.
class Argument {
 public:
  Argument(const Buffer &buffer) noexcept {
    c_.kind = BEDPLATE_METAL_ARGUMENT_BUFFER;
    c_.value.buffer = buffer.get();
  }

  /// The caller's own memory. It is written if the kernel writes it, even if it is const.
  Argument(const void *memory, std::size_t bytes) noexcept {
    c_.kind = BEDPLATE_METAL_ARGUMENT_MEMORY;
    c_.value.memory = const_cast<void *>(memory);
    c_.length = bytes;
  }

  template <typename Items, typename = decltype(std::data(std::declval<const Items &>())),
            typename = decltype(std::size(std::declval<const Items &>()))>
  Argument(const Items &items) noexcept
      : Argument(std::data(items), std::size(items) * sizeof(*std::data(items))) {}

  template <typename Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Argument(Number number) {
    if constexpr (std::is_floating_point_v<Number>) {
      c_.kind = BEDPLATE_METAL_ARGUMENT_REAL;
      c_.value.real = static_cast<double>(number);
    } else {
      c_.kind = BEDPLATE_METAL_ARGUMENT_INTEGER;
      c_.value.integer = static_cast<std::int64_t>(number);
      if (std::is_unsigned_v<Number> && c_.value.integer < 0) {
        throw Error(BEDPLATE_ERROR_INVALID_ARGUMENT, std::to_string(number) + " does not fit int64");
      }
    }
  }

  const bedplate_metal_argument &get() const noexcept { return c_; }

 private:
  bedplate_metal_argument c_{};
};

/// A kernel on one device. It stays usable after its module is gone.
class Kernel {
 public:
  /// Takes ownership of `handle`.
  explicit Kernel(bedplate_metal_kernel *handle) noexcept : handle_(handle) {}

  /// Runs it on buffers, then scalars, then one integer per launch tag, and waits for it.
  template <typename... Arguments>
  void operator()(const Arguments &...arguments) const {
    const std::array<bedplate_metal_argument, sizeof...(Arguments)> all{Argument(arguments).get()...};
    check(bedplate_metal_kernel_launch(get(), all.data(), all.size()));
  }

  bedplate_metal_kernel *get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<bedplate_metal_kernel, bedplate_metal_kernel_free> handle_;
};

/// What a library's kernel is given in one [[buffer(n)]].
class Slot {
 public:
  /// A null pointer.
  Slot(std::nullptr_t = nullptr) noexcept {}

  /// The kernel's pointer starts at byte `offset`.
  Slot(const Buffer &buffer, std::size_t offset = 0) noexcept {
    c_.kind = BEDPLATE_METAL_ARGUMENT_BUFFER;
    c_.value.buffer = buffer.get();
    c_.offset = offset;
  }

  /// The caller's own memory. Not for streams.
  Slot(void *memory, std::size_t bytes) noexcept {
    c_.kind = BEDPLATE_METAL_ARGUMENT_MEMORY;
    c_.value.memory = memory;
    c_.length = bytes;
  }

  /// Read-only memory. A kernel that writes it is refused, and a stream copies it.
  Slot(const void *memory, std::size_t bytes) noexcept : Slot(const_cast<void *>(memory), bytes) {
    c_.kind = BEDPLATE_METAL_ARGUMENT_BYTES;
  }

  /// A contiguous container such as a vector, which is read-only if it is const.
  template <typename Items, typename = decltype(std::data(std::declval<Items &>())),
            typename = decltype(std::size(std::declval<Items &>()))>
  Slot(Items &&items) noexcept
      : Slot(std::data(items), std::size(items) * sizeof(*std::data(items))) {}

  /// A number or a struct, by value. It must last until the launch call returns.
  template <typename Value>
  static Slot of(const Value &value) noexcept {
    static_assert(std::is_trivially_copyable_v<Value> && !std::is_pointer_v<Value>);
    return Slot(static_cast<const void *>(&value), sizeof value);
  }

  const bedplate_metal_slot &get() const noexcept { return c_; }

 private:
  bedplate_metal_slot c_{};
};

/// Threads along x, y and z.
struct Size {
  Size(std::size_t x, std::size_t y = 1, std::size_t z = 1) noexcept : axes{x, y, z} {}
  std::array<std::size_t, 3> axes;
};

/// A library's kernel with its function constants, on one device. It outlives the library.
class LibraryKernel {
 public:
  /// Takes ownership of `handle`.
  explicit LibraryKernel(bedplate_metal_pipeline *handle) noexcept : handle_(handle) {}

  /// Runs it and waits for it. `threads` counts the whole grid, whose last groups may be short.
  void operator()(const std::vector<Slot> &slots, Size threads, Size group_size,
                  const std::vector<std::size_t> &threadgroup_bytes = {}) const {
    dispatch(std::nullopt, slots, threads, group_size, threadgroup_bytes);
  }

  bedplate_metal_pipeline *get() const noexcept { return handle_.get(); }

 private:
  friend class Stream;

  void dispatch(const std::optional<bedplate_metal_stream *> &stream,
                const std::vector<Slot> &slots, Size threads, Size group_size,
                const std::vector<std::size_t> &threadgroup_bytes) const {
    std::vector<bedplate_metal_slot> all;
    for (const Slot &slot : slots) all.push_back(slot.get());
    auto extents = sized<bedplate_metal_extents>();
    extents.axes = 3;
    extents.threads = threads.axes.data();
    extents.group_size = group_size.axes.data();
    extents.threadgroup_bytes = threadgroup_bytes.data();
    extents.threadgroup_count = threadgroup_bytes.size();
    check(stream ? bedplate_metal_stream_dispatch(*stream, get(), all.data(), all.size(), &extents)
                 : bedplate_metal_pipeline_dispatch(get(), all.data(), all.size(), &extents));
  }

  detail::Handle<bedplate_metal_pipeline, bedplate_metal_pipeline_free> handle_;
};

/// Metal source with any number of kernels. It needs clang, and no function table.
class Library {
 public:
  /// Each define is "NAME=REPLACEMENT", or "NAME" for 1.
  explicit Library(std::string_view code, const std::vector<std::string> &defines = {},
                   const std::vector<std::filesystem::path> &include_dirs = {})
      : Library(code.empty() ? "" : code.data(), code.size(), nullptr, defines, include_dirs) {}

  static Library load(const std::filesystem::path &path,
                      const std::vector<std::string> &defines = {},
                      const std::vector<std::filesystem::path> &include_dirs = {}) {
    return Library(nullptr, 0, detail::c_path(path, "path"), defines, include_dirs);
  }

  std::vector<std::string> kernel_names() const {
    std::vector<std::string> names(1);
    for (const char each : detail::copied_out(bedplate_metal_source_kernel_names, get())) {
      if (each == '\n') {
        names.emplace_back();
      } else {
        names.back() += each;
      }
    }
    names.pop_back();
    return names;
  }

  /// Type-checks every kernel.
  void check() const { bedplate::check(bedplate_metal_source_check(get())); }

  /// Compiles every kernel, or those in `names`; see bedplate_metal_source_compile_all.
  void compile_all(const std::vector<std::string> &constants = {},
                   const std::vector<std::string> &names = {},
                   const std::string &device = "checked") const {
    const std::vector<const char *> texts = c_strings(constants, "a constant");
    const std::vector<const char *> only = c_strings(names, "a name");
    bedplate::check(bedplate_metal_source_compile_all(get(), only.data(), only.size(), texts.data(),
                                                      texts.size(),
                                                      detail::c_string(device, "device")));
  }

  /// Each constant is "KEY=VALUE"; see bedplate_metal_pipeline_create.
  LibraryKernel kernel(const std::string &name, const std::vector<std::string> &constants = {},
                       const std::string &device = "auto") const {
    const std::vector<const char *> texts = c_strings(constants, "a constant");
    bedplate_metal_pipeline *made = nullptr;
    bedplate::check(bedplate_metal_pipeline_create(get(), detail::c_string(name, "name"),
                                                   texts.data(), texts.size(),
                                                   detail::c_string(device, "device"), &made));
    return LibraryKernel(made);
  }

  bedplate_metal_source *get() const noexcept { return handle_.get(); }

 private:
  Library(const char *code, std::size_t length, const char *path,
          const std::vector<std::string> &defines,
          const std::vector<std::filesystem::path> &include_dirs) {
    const std::vector<const char *> macros = c_strings(defines, "a define");
    std::vector<const char *> folders;
    for (const auto &folder : include_dirs) folders.push_back(detail::c_path(folder, "a folder"));
    auto options = sized<bedplate_metal_source_options>();
    options.path = path;
    options.defines = macros.data();
    options.define_count = macros.size();
    options.include_dirs = folders.data();
    options.include_dir_count = folders.size();
    bedplate_metal_source *made = nullptr;
    bedplate::check(bedplate_metal_source_create(code, length, &options, &made));
    handle_.reset(made);
  }

  static std::vector<const char *> c_strings(const std::vector<std::string> &texts,
                                             const char *name) {
    std::vector<const char *> list;
    for (const std::string &text : texts) list.push_back(detail::c_string(text, name));
    return list;
  }

  detail::Handle<bedplate_metal_source, bedplate_metal_source_free> handle_;
};

/// Launches and copies that run in order while the caller carries on. A failure is thrown by the
/// next call. Destroying a stream neither waits nor cancels.
class Stream {
 public:
  Stream() {
    bedplate_metal_stream *made = nullptr;
    check(bedplate_metal_stream_create(&made));
    handle_.reset(made);
  }

  /// Queues a launch, whose buffers are each a Buffer.
  template <typename... Arguments>
  void launch(const Kernel &kernel, const Arguments &...arguments) const {
    const std::array<bedplate_metal_argument, sizeof...(Arguments)> all{Argument(arguments).get()...};
    check(bedplate_metal_stream_launch(get(), kernel.get(), all.data(), all.size()));
  }

  /// The same for a library's kernel.
  void launch(const LibraryKernel &kernel, const std::vector<Slot> &slots, Size threads,
              Size group_size, const std::vector<std::size_t> &threadgroup_bytes = {}) const {
    kernel.dispatch(get(), slots, threads, group_size, threadgroup_bytes);
  }

  /// `data` may be reused on return.
  void write(const Buffer &target, std::size_t offset, const void *data, std::size_t bytes) const {
    check(bedplate_metal_stream_write(get(), target.get(), offset, data, bytes));
  }

  /// Waits for the queued work first.
  void read(const Buffer &source, std::size_t offset, void *data, std::size_t bytes) const {
    check(bedplate_metal_stream_read(get(), source.get(), offset, data, bytes));
  }

  void copy(const Buffer &target, std::size_t target_offset, const Buffer &source,
            std::size_t source_offset, std::size_t bytes) const {
    check(bedplate_metal_stream_copy(get(), target.get(), target_offset, source.get(),
                                     source_offset, bytes));
  }

  /// Throws BEDPLATE_ERROR_TIMEOUT if the queued work is still running after `timeout`.
  void wait(Timeout timeout = std::nullopt) const {
    check(bedplate_metal_stream_wait(get(), detail::timeout_ms(timeout)));
  }

  bedplate_metal_stream *get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<bedplate_metal_stream, bedplate_metal_stream_free> handle_;
};

/// How one kernel is called; see bedplate_metal_function.
struct Function {
  std::string name;
  std::vector<std::string> argument_types;
  std::vector<std::string> launch_tags;
};

/// Metal kernels with their function table. Where a `format` is empty, it is not stated.
class Module {
 public:
  /// From source or a metallib, as `format` says. `source` is a metallib's, for reading.
  Module(std::string_view code, const std::vector<Function> &functions,
         const std::string &format = "metal", const std::string &source = "") {
    std::vector<std::vector<const char *>> lists;
    const auto keep = [&lists](const std::vector<std::string> &texts) {
      std::vector<const char *> &list = lists.emplace_back();
      for (const std::string &text : texts) list.push_back(detail::c_string(text, "a type or tag"));
      return list.data();
    };
    std::vector<bedplate_metal_function> table;
    for (const auto &[name, types, tags] : functions) {
      table.push_back({detail::c_string(name, "a kernel's name"), keep(types), types.size(),
                       keep(tags), tags.size()});
    }
    auto options = sized<bedplate_metal_module_options>();
    options.format = stated(format);
    options.source = detail::c_string(source, "source");
    *this = made_by(bedplate_metal_module_create, code.data(), code.size(), table.data(),
                    table.size(), &options);
  }

  /// From TVM's serialised form, in any layout.
  static Module from_bytes(std::string_view bytes) {
    return made_by(bedplate_metal_module_from_bytes, bytes.data(), bytes.size());
  }

  /// From a file and its sidecar.
  static Module load(const std::filesystem::path &path, const std::string &format = "") {
    return made_by(bedplate_metal_module_load, detail::c_path(path, "path"), stated(format));
  }

  /// The Metal modules of a library that TVM exported, which is read and never executed.
  static std::vector<Module> from_library(const std::filesystem::path &path) {
    bedplate_metal_library *opened = nullptr;
    check(bedplate_metal_library_load(detail::c_path(path, "path"), &opened));
    const detail::Handle<bedplate_metal_library, bedplate_metal_library_free> library(opened);
    std::vector<Module> modules;
    while (modules.size() < bedplate_metal_library_count(opened)) {
      modules.push_back(made_by(bedplate_metal_library_module, opened, modules.size()));
    }
    return modules;
  }

  std::string to_bytes(bedplate_metal_layout layout = BEDPLATE_METAL_LAYOUT_OWN) const {
    return detail::copied_out(bedplate_metal_module_to_bytes, get(), layout);
  }

  void save(const std::filesystem::path &path, const std::string &format = "") const {
    check(bedplate_metal_module_save(get(), detail::c_path(path, "path"), stated(format)));
  }

  std::string source(const std::string &format = "") const {
    return detail::copied_out(bedplate_metal_module_source, get(), stated(format));
  }

  /// The code of one kernel, in which messages count their line numbers.
  std::string kernel_code(const std::string &name) const {
    return detail::copied_out(bedplate_metal_module_kernel_code, get(),
                              detail::c_string(name, "name"));
  }

  std::string format() const { return info().format; }
  bedplate_metal_layout layout() const { return info().layout; }

  std::vector<Function> functions() const {
    const bedplate_metal_module_info all = info();
    std::vector<Function> table;
    for (std::size_t i = 0; i < all.function_count; ++i) {
      const auto &[name, types, type_count, tags, tag_count] = all.functions[i];
      table.push_back({name, std::vector<std::string>(types, types + type_count),
                       std::vector<std::string>(tags, tags + tag_count)});
    }
    return table;
  }

  /// The kernel `name` with its source checked, or nothing if the module has no such kernel.
  std::optional<Kernel> find(const std::string &name, const std::string &device = "auto") const {
    bedplate_metal_kernel *found = nullptr;
    check(bedplate_metal_kernel_find(get(), detail::c_string(name, "name"),
                                     detail::c_string(device, "device"), &found));
    return found ? std::optional(Kernel(found)) : std::nullopt;
  }

  /// As find, but a name that the module lacks throws BEDPLATE_ERROR_NOT_FOUND.
  Kernel kernel(const std::string &name, const std::string &device = "auto") const {
    std::optional<Kernel> found = find(name, device);
    if (!found) throw Error(BEDPLATE_ERROR_NOT_FOUND, "the module has no kernel " + name);
    return std::move(*found);
  }

  /// Checks and builds every kernel now, several at a time.
  void prepare(const std::string &device = "auto") const {
    check(bedplate_metal_module_prepare(get(), detail::c_string(device, "device")));
  }

  bedplate_metal_module *get() const noexcept { return handle_.get(); }

 private:
  explicit Module(bedplate_metal_module *handle) noexcept : handle_(handle) {}

  template <typename Make, typename... Inputs>
  static Module made_by(Make make, Inputs... inputs) {
    bedplate_metal_module *made = nullptr;
    check(make(inputs..., &made));
    return Module(made);
  }

  static const char *stated(const std::string &format) {
    return format.empty() ? nullptr : detail::c_string(format, "format");
  }

  bedplate_metal_module_info info() const {
    auto described = sized<bedplate_metal_module_info>();
    check(bedplate_metal_module_get_info(get(), &described));
    return described;
  }

  detail::Handle<bedplate_metal_module, bedplate_metal_module_free> handle_;
};

}  // namespace bedplate::metal

#endif  // BEDPLATE_METAL_HPP
