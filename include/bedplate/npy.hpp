// Rows from an array on disk.
#ifndef BEDPLATE_NPY_HPP
#define BEDPLATE_NPY_HPP

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core.hpp"

namespace bedplate {

/// How to open an array; see bedplate_npy_options.
struct NpyOptions {
  bedplate_io io = BEDPLATE_IO_AUTO;
  std::optional<std::string> member;
  bedplate_dtype dtype = BEDPLATE_DTYPE_NONE;
  /// In place of `dtype`, any NumPy type as a header spells it.
  std::optional<std::string> descr;
  std::optional<std::vector<std::int64_t>> shape;
  /// Look for no header, and take the data to start here.
  std::optional<std::uint64_t> offset;
  /// On by default, unlike in C, because C++ types have no other byte order.
  bool native_order = true;
  std::uint32_t threads = 0;
  /// Files or patterns whose rows follow those of the first path.
  std::vector<std::filesystem::path> more_paths = {};
  /// The most memory for a cache of rows; 0 is no cache.
  std::uint64_t cache_bytes = 0;
  /// Let others write rows and append while this array is read.
  bool concurrent_writes = false;
  /// Open the file for scatter and append too.
  bool writable = false;
};

/// A gather under way. Destroying it cancels it and waits, so declare it after its output.
class NpyRequest {
 public:
  /// Whether wait() would return or throw at once.
  bool poll() const {
    std::int32_t finished = 0;
    check(bedplate_npy_request_poll(get(), &finished));
    return finished != 0;
  }

  /// Returns once the rows are there. Throws the gather's error, or BEDPLATE_ERROR_TIMEOUT.
  void wait(Timeout timeout = {}) const {
    check(bedplate_npy_request_wait(get(), detail::timeout_ms(timeout)));
  }

  /// Asks the gather to stop, without waiting.
  void cancel() const { check(bedplate_npy_request_cancel(get())); }

  /// The C handle, which stays this object's.
  bedplate_npy_request *get() const noexcept { return handle_.get(); }

 private:
  friend class NpyArray;
  explicit NpyRequest(bedplate_npy_request *request) noexcept : handle_(request) {}

  detail::Handle<bedplate_npy_request, bedplate_npy_request_free> handle_;
};

/// An array in a .npy, .npz, .safetensors or headerless file. Threads may share it.
class NpyArray {
 public:
  /// `path` may also be a pattern or the index of a checkpoint; see bedplate_npy_create.
  explicit NpyArray(const std::filesystem::path &path, const NpyOptions &options = {})
      : NpyArray(Flags{0}, path, options) {}

  /// A writable .npy file of zeros, which replaces any file at `path`.
  static NpyArray create(const std::filesystem::path &path, bedplate_dtype dtype,
                         const std::vector<std::int64_t> &shape) {
    return create(path, stating(dtype, shape));
  }

  /// The same, with the type and the shape in `options`.
  static NpyArray create(const std::filesystem::path &path, const NpyOptions &options) {
    return NpyArray(Flags{BEDPLATE_NPY_NEW}, path, options);
  }

  /// DGL's Create(path, dtype, shape), except that both are checked against the file.
  NpyArray(const std::filesystem::path &path, bedplate_dtype dtype,
           const std::vector<std::int64_t> &shape)
      : NpyArray(path, stating(dtype, shape)) {}

  const bedplate_npy_info &info() const noexcept { return info_; }
  std::vector<std::int64_t> shape() const {
    std::vector<std::int64_t> lengths{rows()};
    for (std::size_t axis = 1; axis < info_.rank; ++axis) lengths.push_back(info_.shape[axis]);
    return lengths;
  }
  std::int64_t rows() const noexcept {
    auto now = sized<bedplate_npy_info>();
    bedplate_npy_get_info(get(), &now);
    return now.rows;
  }
  std::size_t row_bytes() const noexcept { return info_.row_bytes; }
  bedplate_dtype dtype() const noexcept { return info_.dtype; }

  /// The absolute path of each file, in the order of the rows.
  std::vector<std::filesystem::path> files() const {
    std::vector<std::filesystem::path> paths;
    for (const char *path = info_.paths; paths.size() < info_.path_count;) {
      path += paths.emplace_back(path).native().size() + 1;
    }
    return paths;
  }

  /// Writes the rows `ids[0..count]` to `out`.
  void index_select(const std::int64_t *ids, std::size_t count, void *out,
                    std::size_t out_bytes) const {
    check(bedplate_npy_index_select(get(), ids, count, out, out_bytes));
  }

  /// The rows `ids`, one after another. `Element` must be the array's type.
  template <typename Element>
  std::vector<Element> index_select(const std::vector<std::int64_t> &ids) const {
    check_element<Element>();
    std::vector<Element> out(ids.size() * (row_bytes() / sizeof(Element)));
    index_select(ids.data(), ids.size(), out.data(), out.size() * sizeof(Element));
    return out;
  }

  /// Writes `length` elements of each row `ids[i]`, from its element `starts[i]` on, to `out`.
  void select_parts(const std::int64_t *ids, const std::int64_t *starts, std::size_t count,
                    std::size_t length, void *out, std::size_t out_bytes) const {
    check(bedplate_npy_select_parts(get(), ids, starts, count, length, out, out_bytes));
  }

  /// A view that converts to `dtype` as it gathers; see bedplate_npy_astype. It may outlive this.
  NpyArray astype(bedplate_dtype dtype, const std::vector<float> &scales = {}) const {
    bedplate_npy *view = nullptr;
    check(bedplate_npy_astype(get(), dtype, scales.data(), scales.size(), &view));
    return NpyArray(Adopted{view});
  }

  /// Writes the `count` rows `first`, `first + step`, ... to `out`.
  void slice(std::int64_t first, std::int64_t step, std::size_t count, void *out,
             std::size_t out_bytes) const {
    check(bedplate_npy_slice(get(), first, step, count, out, out_bytes));
  }

  /// Starts index_select in the background. `ids` is copied; `out` must outlive the request.
  [[nodiscard]] NpyRequest submit(const std::int64_t *ids, std::size_t count, void *out,
                                  std::size_t out_bytes) const {
    bedplate_npy_request *request = nullptr;
    check(bedplate_npy_submit(get(), ids, count, out, out_bytes, &request));
    return NpyRequest(request);
  }

  /// Writes `count` rows to the rows `ids[0..count]`; see bedplate_npy_scatter.
  void scatter(const std::int64_t *ids, std::size_t count, const void *rows,
               std::size_t rows_bytes) const {
    check(bedplate_npy_scatter(get(), ids, count, rows, rows_bytes));
  }

  /// The same for the bytes that `mask` marks; see bedplate_npy_scatter_masked.
  void scatter(const std::int64_t *ids, std::size_t count, const void *rows, std::size_t rows_bytes,
               const std::uint8_t *mask) const {
    check(bedplate_npy_scatter_masked(get(), ids, count, rows, rows_bytes, mask));
  }

  /// Writes `rows`, one for each of `ids`. `Element` must be the array's type.
  template <typename Element>
  void scatter(const std::vector<std::int64_t> &ids, const std::vector<Element> &rows) const {
    check_element<Element>();
    scatter(ids.data(), ids.size(), rows.data(), rows.size() * sizeof(Element));
  }

  /// Adds `count` rows to the end of the file, and returns the id of the first.
  std::int64_t append(std::size_t count, const void *rows, std::size_t rows_bytes) const {
    std::int64_t first_id = 0;
    check(bedplate_npy_append(get(), count, rows, rows_bytes, &first_id));
    return first_id;
  }

  /// Adds a whole number of rows. `Element` must be the array's type.
  template <typename Element>
  std::int64_t append(const std::vector<Element> &rows) const {
    check_element<Element>();
    const std::size_t bytes = rows.size() * sizeof(Element);
    return append(row_bytes() == 0 ? 0 : bytes / row_bytes(), rows.data(), bytes);
  }

  /// Waits until the disk has all that was written.
  void flush() const { check(bedplate_npy_flush(get())); }

  /// Takes in the rows that others have appended.
  void refresh() const { check(bedplate_npy_refresh(get())); }

  bedplate_npy_stats stats() const {
    auto counters = sized<bedplate_npy_stats>();
    check(bedplate_npy_get_stats(get(), &counters));
    return counters;
  }

  /// The C handle, which stays this object's.
  bedplate_npy *get() const noexcept { return handle_.get(); }

 private:
  struct Adopted {
    bedplate_npy *array;
  };
  explicit NpyArray(Adopted adopted) : handle_(adopted.array) {
    check(bedplate_npy_get_info(get(), &info_));
  }

  struct Flags {
    std::uint32_t bits;
  };

  NpyArray(Flags flags, const std::filesystem::path &path, const NpyOptions &options) {
    static constexpr std::int64_t no_lengths = 0;
    auto c_options = sized<bedplate_npy_options>();
    std::vector<const char *> more_paths;
    for (const auto &more : options.more_paths) more_paths.push_back(detail::c_path(more, "path"));
    c_options.more_paths = more_paths.data();
    c_options.more_path_count = more_paths.size();
    c_options.flags = flags.bits;
    c_options.io = options.io;
    c_options.dtype = options.dtype;
    c_options.threads = options.threads;
    c_options.cache_bytes = options.cache_bytes;
    if (options.member) c_options.member = detail::c_string(*options.member, "member");
    if (options.descr) c_options.descr = detail::c_string(*options.descr, "descr");
    if (options.shape) {
      c_options.shape = options.shape->empty() ? &no_lengths : options.shape->data();
      c_options.rank = options.shape->size();
    }
    if (options.offset) {
      c_options.offset = *options.offset;
      c_options.flags |= BEDPLATE_NPY_HEADERLESS;
    }
    if (options.native_order) c_options.flags |= BEDPLATE_NPY_NATIVE_ORDER;
    if (options.concurrent_writes) c_options.flags |= BEDPLATE_NPY_CONCURRENT_WRITES;
    if (options.writable) c_options.flags |= BEDPLATE_NPY_WRITABLE;

    bedplate_npy *array = nullptr;
    check(bedplate_npy_create(detail::c_path(path, "path"), &c_options, &array));
    handle_.reset(array);
    check(bedplate_npy_get_info(array, &info_));
  }

  template <typename Element>
  void check_element() const {
    static_assert(!std::is_same_v<Element, bool>, "std::vector<bool> is no array; pass a buffer");
    if (dtype_of<Element>() != dtype()) {
      throw Error(BEDPLATE_ERROR_TYPE_MISMATCH,
                  std::string("the array holds ") + info_.descr + ", not the type asked for");
    }
  }

  static NpyOptions stating(bedplate_dtype dtype, const std::vector<std::int64_t> &shape) {
    NpyOptions options;
    options.dtype = dtype;
    options.shape = shape;
    return options;
  }

  detail::Handle<bedplate_npy, bedplate_npy_free> handle_;
  bedplate_npy_info info_ = sized<bedplate_npy_info>();
};

}  // namespace bedplate

#endif  // BEDPLATE_NPY_HPP
