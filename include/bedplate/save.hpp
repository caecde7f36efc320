// Handing a tensor to another process through a file, and reading it there.
#ifndef BEDPLATE_SAVE_HPP
#define BEDPLATE_SAVE_HPP

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core.hpp"

namespace bedplate {

/// How to save.
struct SaveOptions {
  /// Use the original's flag protocol, instead of naming the file once it is complete.
  bool in_place = false;
  /// Sync the file and its folder to the disk.
  bool durable = false;
};

/// How a Writer saves, and how much it holds.
struct WriterOptions : SaveOptions {
  /// The most bytes of tensors that it holds; 0 is 256 MiB.
  std::size_t memory_limit = 0;
};

/// What to expect of a saved tensor, and how to wait for it.
struct ReadOptions {
  /// The type that the file must hold; BEDPLATE_DTYPE_NONE accepts any.
  bedplate_dtype dtype = BEDPLATE_DTYPE_NONE;
  /// The number of elements that it must hold.
  std::optional<std::size_t> count;
  /// Delete the file once it has been read and accepted.
  bool remove = false;
  /// Look this often instead of using inotify; zero leaves the choice to the library.
  std::chrono::microseconds poll_interval{0};
};

namespace detail {

template <typename Struct = bedplate_save_options>
Struct to_c(const SaveOptions &options) noexcept {
  auto converted = sized<Struct>();
  converted.protocol = options.in_place ? BEDPLATE_SAVE_IN_PLACE : BEDPLATE_SAVE_ATOMIC;
  converted.durable = options.durable;
  return converted;
}

inline bedplate_output_options to_c(const ReadOptions &options) noexcept {
  auto converted = sized<bedplate_output_options>();
  converted.count = options.count.value_or(0);
  converted.check_count = options.count.has_value();
  converted.dtype = options.dtype;
  converted.remove = options.remove;
  converted.poll_interval_us = static_cast<std::uint32_t>(std::clamp<std::int64_t>(
      options.poll_interval.count(), 0, std::numeric_limits<std::uint32_t>::max()));
  return converted;
}

inline const char *c_error(const std::optional<std::string> &error) {
  return error ? c_string(*error, "error") : nullptr;
}

}  // namespace detail

/// Saves `count` elements (float, int64_t or int32_t) under the name that output_path() gives.
template <typename Element>
void save_with_output(const Element *x, std::size_t count, std::int32_t batch_idx,
                      std::int64_t step_idx, const std::filesystem::path &file_path,
                      std::int64_t rank_id, const SaveOptions &options = {}) {
  const auto converted = detail::to_c(options);
  check(bedplate_save_with_options(x, count, dtype_of<Element>(), batch_idx, step_idx,
                                   detail::c_path(file_path, "file_path"), rank_id, nullptr,
                                   &converted));
}

/// `file_path`, then _rank_R, _batch_B and _step_S, each left out if its number is negative.
inline std::filesystem::path output_path(std::int32_t batch_idx, std::int64_t step_idx,
                                         const std::filesystem::path &file_path,
                                         std::int64_t rank_id) {
  const char *prefix = detail::c_path(file_path, "file_path");
  return detail::copied_out(bedplate_output_path, batch_idx, step_idx, prefix, rank_id);
}

/// Tells step readers that no step comes after `last_step`. With an `error`, they throw it there.
inline void finish(std::int32_t batch_idx, std::int64_t last_step,
                   const std::filesystem::path &file_path, std::int64_t rank_id,
                   const std::optional<std::string> &error = {}, const SaveOptions &options = {}) {
  const auto converted = detail::to_c(options);
  check(bedplate_save_finish(batch_idx, last_step, detail::c_path(file_path, "file_path"), rank_id,
                             detail::c_error(error), &converted));
}

/// Removes the steps and the marker that an earlier run has left under these names.
inline void clear(std::int32_t batch_idx, const std::filesystem::path &file_path,
                  std::int64_t rank_id) {
  check(bedplate_save_clear(batch_idx, detail::c_path(file_path, "file_path"), rank_id));
}

/// Copies tensors and saves them in order on another thread; see bedplate_writer.
///
/// The destructor waits for pending saves but cannot throw, so call close() to hear of failures.
class Writer {
 public:
  explicit Writer(const WriterOptions &options = {}) {
    auto converted = detail::to_c<bedplate_writer_options>(options);
    converted.memory_limit = options.memory_limit;
    bedplate_writer *handle = nullptr;
    check(bedplate_writer_create(&converted, &handle));
    handle_.reset(handle);
  }

  /// Queues a save, waiting for room. It may then throw for an earlier save that failed.
  template <typename Element>
  void save(const Element *x, std::size_t count, std::int32_t batch_idx, std::int64_t step_idx,
            const std::filesystem::path &file_path, std::int64_t rank_id,
            Timeout timeout = {}) const {
    check(bedplate_writer_save(get(), x, count, dtype_of<Element>(), batch_idx, step_idx,
                               detail::c_path(file_path, "file_path"), rank_id,
                               detail::timeout_ms(timeout)));
  }

  /// Queues bedplate::finish() behind the saves so far, by the rules of save().
  void finish(std::int32_t batch_idx, std::int64_t last_step,
              const std::filesystem::path &file_path, std::int64_t rank_id,
              const std::optional<std::string> &error = {}, Timeout timeout = {}) const {
    check(bedplate_writer_finish(get(), batch_idx, last_step,
                                 detail::c_path(file_path, "file_path"), rank_id,
                                 detail::c_error(error), detail::timeout_ms(timeout)));
  }

  /// Waits for the saves queued so far, and throws if any failed.
  void flush(Timeout timeout = {}) const {
    check(bedplate_writer_flush(get(), detail::timeout_ms(timeout)));
  }

  /// Refuses further saves, and flushes.
  void close(Timeout timeout = {}) const {
    check(bedplate_writer_close(get(), detail::timeout_ms(timeout)));
  }

  /// The C handle, which stays this object's.
  bedplate_writer *get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<bedplate_writer, bedplate_writer_free> handle_;
};

/// The elements of one saved tensor. The format stores no shape.
class Output {
 public:
  /// Takes ownership of `handle`.
  explicit Output(bedplate_output *handle) noexcept : handle_(handle) {}

  bedplate_dtype dtype() const noexcept { return bedplate_output_dtype(get()); }
  /// The number of elements.
  std::size_t size() const noexcept { return bedplate_output_count(get()); }
  /// The step, if this came from a StepReader; otherwise -1.
  std::int64_t step() const noexcept { return bedplate_output_step(get()); }

  /// The elements, which last as long as this object. Throws if they are of another type.
  template <typename Element>
  const Element *data() const {
    if (dtype() != dtype_of<Element>()) {
      throw Error(BEDPLATE_ERROR_TYPE_MISMATCH,
                  "the output's elements are not of the type asked for; look at dtype() first");
    }
    return static_cast<const Element *>(bedplate_output_data(get()));
  }

  /// A copy of the elements. Throws if they are of another type.
  template <typename Element>
  std::vector<Element> to_vector() const {
    const Element *first = data<Element>();
    return std::vector<Element>(first, first + size());
  }

  /// The C handle, which stays this object's.
  bedplate_output *get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<bedplate_output, bedplate_output_free> handle_;
};

/// Waits until `path` is a complete saved tensor, and reads it. Its folder need not exist yet.
inline Output read_output(const std::filesystem::path &path, Timeout timeout = {},
                          const ReadOptions &options = {}) {
  const auto converted = detail::to_c(options);
  bedplate_output *output = nullptr;
  check(bedplate_output_read(detail::c_path(path, "path"), &converted,
                             detail::timeout_ms(timeout), &output));
  return Output(output);
}

/// Tells an event loop which step readers to poll again; see bedplate_ready_set.
class ReadySet {
 public:
  ReadySet() {
    bedplate_ready_set *handle = nullptr;
    check(bedplate_ready_set_create(&handle));
    handle_.reset(handle);
  }

  /// Readable while the set holds keys. It stays this object's.
  int descriptor() const {
    std::int32_t number = -1;
    check(bedplate_ready_set_descriptor(get(), &number));
    return number;
  }

  /// Removes all the keys, oldest first. It never waits.
  std::vector<std::uint64_t> take() const {
    std::vector<std::uint64_t> keys;
    std::uint64_t batch[64];
    for (std::size_t count = std::size(batch); count == std::size(batch);) {
      check(bedplate_ready_set_take(get(), batch, std::size(batch), &count));
      keys.insert(keys.end(), batch, batch + count);
    }
    return keys;
  }

  /// The C handle, which stays this object's.
  bedplate_ready_set *get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<bedplate_ready_set, bedplate_ready_set_free> handle_;
};

/// What StepReader::poll() found. With neither a step nor the end, its key will come from the set.
struct Polled {
  std::optional<Output> output;
  bool ended = false;
};

/// Reads what save_with_output() writes for one rank and batch, step after step.
class StepReader {
 public:
  /// Reads from `first_step` to before `stop_step`, or without end if that is negative.
  StepReader(std::int32_t batch_idx, std::int64_t first_step, std::int64_t stop_step,
             const std::filesystem::path &file_path, std::int64_t rank_id,
             const ReadOptions &options = {}) {
    const auto converted = detail::to_c(options);
    bedplate_step_reader *handle = nullptr;
    check(bedplate_step_reader_create(batch_idx, first_step, stop_step,
                                      detail::c_path(file_path, "file_path"), rank_id, &converted,
                                      &handle));
    handle_.reset(handle);
  }

  /// Waits for the next step; empty at the end. After a throw, the same step is still the next.
  std::optional<Output> next(Timeout timeout = {}) const {
    bedplate_output *output = nullptr;
    const bedplate_status status =
        bedplate_step_reader_next(get(), detail::timeout_ms(timeout), &output);
    if (status == BEDPLATE_ERROR_INDEX_OUT_OF_RANGE) return std::nullopt;
    check(status);
    return Output(output);
  }

  /// next() for an event loop: it never waits. Call it until it gives no output.
  Polled poll(const ReadySet &set, std::uint64_t key) const {
    bedplate_output *output = nullptr;
    const bedplate_status status = bedplate_step_reader_poll(get(), set.get(), key, &output);
    if (status == BEDPLATE_ERROR_TIMEOUT) return {};
    if (status == BEDPLATE_ERROR_INDEX_OUT_OF_RANGE) return {std::nullopt, true};
    check(status);
    return {Output(output), false};
  }

  /// The step that comes next.
  std::int64_t position() const noexcept { return bedplate_step_reader_position(get()); }

  /// Makes `step` the next.
  void seek(std::int64_t step) const { check(bedplate_step_reader_seek(get(), step)); }

  /// The C handle, which stays this object's.
  bedplate_step_reader *get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<bedplate_step_reader, bedplate_step_reader_free> handle_;
};

}  // namespace bedplate

#endif  // BEDPLATE_SAVE_HPP
