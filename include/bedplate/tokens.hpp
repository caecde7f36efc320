// Batches of ids and targets from token files.
#ifndef BEDPLATE_TOKENS_HPP
#define BEDPLATE_TOKENS_HPP

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core.hpp"

namespace bedplate {

/// Describes two arrays of int32_t or int64_t, each with room for `capacity` elements.
template <typename Id, typename Target>
bedplate_token_buffers token_buffers(Id *ids, Target *targets, std::size_t capacity) noexcept {
  auto buffers = sized<bedplate_token_buffers>();
  buffers.ids = ids;
  buffers.targets = targets;
  buffers.capacity = capacity;
  buffers.ids_dtype = dtype_of<Id>();
  buffers.targets_dtype = dtype_of<Target>();
  return buffers;
}

/// How to open a TokenLoader; see bedplate_token_loader_options.
struct TokenLoaderOptions {
  bedplate_token_engine engine = BEDPLATE_TOKEN_ENGINE_MT19937_64;
  bedplate_cxx_library cxx_library = BEDPLATE_CXX_LIBRARY_PLATFORM;
  bedplate_dtype token_dtype = BEDPLATE_DTYPE_NONE;
  bedplate_token_format format = BEDPLATE_TOKEN_FORMAT_AUTO;
  std::uint64_t vocab_size = 0;
  bedplate_io io = BEDPLATE_IO_AUTO;
  std::uint32_t threads = 0;
};

/// How to open a TokenStream; see bedplate_token_stream_options.
struct TokenStreamOptions {
  std::uint64_t seed = 0;
  std::uint64_t rank = 0;
  std::uint64_t world_size = 1;
  /// 0 is an endless stream.
  std::uint64_t epochs = 0;
  bool sequential = false;
  bool pad_last = false;
  bedplate_token_documents documents = BEDPLATE_TOKEN_DOCUMENTS_NONE;
  std::uint64_t document_token = 0;
  std::uint64_t vocab_size = 0;
  bedplate_io io = BEDPLATE_IO_AUTO;
  std::uint32_t threads = 0;
  bool loss_masks = false;
  /// The fractions of each shard between which tokens are used.
  double split_start = 0.0;
  double split_end = 1.0;
};

namespace detail {

inline bedplate_token_loader_options to_c(const TokenLoaderOptions &options) noexcept {
  auto converted = sized<bedplate_token_loader_options>();
  converted.engine = options.engine;
  converted.cxx_library = options.cxx_library;
  converted.token_dtype = options.token_dtype;
  converted.format = options.format;
  converted.vocab_size = options.vocab_size;
  converted.io = options.io;
  converted.threads = options.threads;
  return converted;
}

inline bedplate_token_stream_options to_c(const TokenStreamOptions &options) noexcept {
  auto converted = sized<bedplate_token_stream_options>();
  converted.seed = options.seed;
  converted.rank = options.rank;
  converted.world_size = options.world_size;
  converted.epochs = options.epochs;
  converted.sequential = options.sequential;
  converted.pad_last = options.pad_last;
  converted.loss_masks = options.loss_masks;
  converted.split_start = options.split_start;
  converted.split_end = options.split_end;
  converted.documents = options.documents;
  converted.document_token = options.document_token;
  converted.vocab_size = options.vocab_size;
  converted.io = options.io;
  converted.threads = options.threads;
  return converted;
}

}  // namespace detail

/// Random and sequential batches from one token file, as the original DataLoader gives them.
class TokenLoader {
 public:
  /// Opens a file that must hold more than `context_length` tokens.
  TokenLoader(const std::filesystem::path &path, std::size_t context_length, std::uint64_t seed,
              const TokenLoaderOptions &options = {}) {
    const auto c_options = detail::to_c(options);
    bedplate_token_loader *loader = nullptr;
    check(bedplate_token_loader_create(detail::c_path(path, "path"), context_length, seed,
                                       &c_options, &loader));
    handle_.reset(loader);
  }

  /// How many tokens the file holds.
  std::uint64_t num_tokens() const noexcept { return bedplate_token_loader_token_count(get()); }
  /// How many of its files have a loss mask, which only a TokenStream can apply.
  std::size_t count_masks() const {
    std::size_t count = 0;
    check(bedplate_token_loader_count_masks(get(), &count));
    return count;
  }

  /// Fills two arrays of batch x length elements with rows that start uniformly at random.
  template <typename Id, typename Target>
  void next_batch(std::size_t batch, std::size_t length, Id *ids, Target *targets) {
    const auto buffers = token_buffers(ids, targets, batch * length);
    check(bedplate_token_loader_next_batch(get(), batch, length, &buffers));
  }

  /// Takes back the random batch that this thread got last. False if it is too late for that.
  bool undo() noexcept { return bedplate_token_loader_undo(get()) != 0; }

  /// Fills two such arrays with batch `index` of a walk through the file.
  template <typename Id, typename Target>
  void seq_batch(std::int64_t index, std::size_t batch, std::size_t length, Id *ids,
                 Target *targets) const {
    const auto buffers = token_buffers(ids, targets, batch * length);
    check(bedplate_token_loader_seq_batch(get(), index, batch, length, &buffers));
  }

  /// How the rows so far were read.
  bedplate_token_stats stats() const {
    auto stats = sized<bedplate_token_stats>();
    check(bedplate_token_loader_get_stats(get(), &stats));
    return stats;
  }

  /// The C handle, which stays this object's.
  bedplate_token_loader *get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<bedplate_token_loader, bedplate_token_loader_free> handle_;
};

/// Shards that are shuffled together; see bedplate_token_source.
struct TokenSource {
  std::vector<std::filesystem::path> paths;
  double weight = 1.0;
  bedplate_dtype token_dtype = BEDPLATE_DTYPE_NONE;
  bedplate_token_format format = BEDPLATE_TOKEN_FORMAT_AUTO;
  bedplate_token_packing packing = BEDPLATE_TOKEN_PACKING_UNSTATED;
  std::uint32_t row_tokens = 0;
  std::vector<std::filesystem::path> mask_paths = {};
};

/// One rank's batches from shuffled, mixed shards, which can be saved and resumed.
class TokenStream {
 public:
  /// Opens every shard, for `batch` rows per rank of `length` tokens.
  TokenStream(const std::vector<TokenSource> &sources, std::size_t batch, std::size_t length,
              const TokenStreamOptions &options = {})
      : batch_tokens_(batch * length) {
    std::vector<std::vector<const char *>> paths(sources.size());
    std::vector<bedplate_token_source> c_sources;
    for (const TokenSource &source : sources) {
      auto &own = paths[c_sources.size()];
      for (const auto &path : source.paths) own.push_back(detail::c_path(path, "a path"));
      for (const auto &path : source.mask_paths) own.push_back(detail::c_path(path, "a mask path"));
      auto &converted = c_sources.emplace_back(sized<bedplate_token_source>());
      converted.paths = own.data();
      converted.path_count = source.paths.size();
      converted.mask_paths = own.data() + source.paths.size();
      converted.mask_path_count = source.mask_paths.size();
      converted.weight = source.weight;
      converted.token_dtype = source.token_dtype;
      converted.format = source.format;
      converted.packing = source.packing;
      converted.row_tokens = source.row_tokens;
    }
    const auto c_options = detail::to_c(options);
    bedplate_token_stream *stream = nullptr;
    check(bedplate_token_stream_create(c_sources.data(), c_sources.size(), batch, length,
                                       &c_options, &stream));
    handle_.reset(stream);
  }

  /// Writes the next batch and describes it; empty once the stream has ended.
  std::optional<bedplate_token_batch> next_batch(const bedplate_token_buffers &buffers) {
    auto batch = sized<bedplate_token_batch>();
    const bedplate_status status = bedplate_token_stream_next_batch(get(), &buffers, &batch);
    if (status == BEDPLATE_ERROR_INDEX_OUT_OF_RANGE) return std::nullopt;
    check(status);
    return batch;
  }

  /// The same, into two arrays of batch x length elements.
  template <typename Id, typename Target>
  std::optional<bedplate_token_batch> next_batch(Id *ids, Target *targets) {
    return next_batch(token_buffers(ids, targets, batch_tokens_));
  }

  /// Takes back the batch that this thread got last. False if it is too late for that.
  bool undo() noexcept { return bedplate_token_stream_undo(get()) != 0; }

  /// The state after the batches written so far, as JSON. It is the same on every rank.
  std::string save_state() const {
    return detail::copied_out(bedplate_token_stream_save_state, get());
  }

  /// Carries on from a saved state, at any world size that keeps the global batch.
  void load_state(std::string_view state) {
    check(bedplate_token_stream_load_state(get(), state.data(), state.size()));
  }

  /// The same, with other weights, more shards, or another length or global batch than the state.
  void load_state_with_changes(std::string_view state) {
    check(bedplate_token_stream_load_state_with_changes(get(), state.data(), state.size()));
  }

  /// Makes the next global batch start at sample `position`.
  void seek(std::uint64_t position) { check(bedplate_token_stream_seek(get(), position)); }

  /// From now on, gives one global batch in every `stride`. A saved state then resumes only this
  /// worker; bedplate_token_stream_set_stride says how to save the whole run.
  void set_stride(std::uint64_t stride) { check(bedplate_token_stream_set_stride(get(), stride)); }

  /// The stream's size and progress.
  bedplate_token_stream_info info() const {
    auto info = sized<bedplate_token_stream_info>();
    check(bedplate_token_stream_get_info(get(), &info));
    return info;
  }

  /// Where the sample at `position` comes from.
  bedplate_token_location locate(std::uint64_t position) const {
    auto location = sized<bedplate_token_location>();
    check(bedplate_token_stream_locate(get(), position, &location));
    return location;
  }

  /// Where the rows of a step come from, as JSON; see bedplate_token_stream_describe_step.
  std::string describe_step(std::uint64_t step, bool with_tokens = false,
                            std::uint64_t origin = 0) const {
    return detail::copied_out(bedplate_token_stream_describe_step, get(), origin, step,
                              static_cast<std::int32_t>(with_tokens));
  }

  /// The absolute path of a shard.
  std::filesystem::path shard_path(std::size_t shard) const {
    return detail::copied_out(bedplate_token_stream_shard_path, get(), shard);
  }

  /// How the rows so far were read.
  bedplate_token_stats stats() const {
    auto stats = sized<bedplate_token_stats>();
    check(bedplate_token_stream_get_stats(get(), &stats));
    return stats;
  }

  /// The C handle, which stays this object's.
  bedplate_token_stream *get() const noexcept { return handle_.get(); }

 private:
  std::size_t batch_tokens_;
  detail::Handle<bedplate_token_stream, bedplate_token_stream_free> handle_;
};

/// How to begin a ShardWriter; see bedplate_shard_writer_options.
struct ShardWriterOptions {
  bool loss_masks = false;
  std::optional<std::string> tokenizer;
};

/// Writes one shard. Destroying it before finish() leaves no file.
class ShardWriter {
 public:
  /// Begins the shard whose files are `prefix` plus their endings.
  ShardWriter(const std::filesystem::path &prefix, std::uint64_t vocab_size,
              const ShardWriterOptions &options = {}) {
    auto c_options = sized<bedplate_shard_writer_options>();
    c_options.loss_masks = options.loss_masks;
    if (options.tokenizer) c_options.tokenizer = detail::c_string(*options.tokenizer, "tokenizer");
    bedplate_shard_writer *writer = nullptr;
    check(bedplate_shard_writer_create(detail::c_path(prefix, "prefix"), vocab_size, &c_options,
                                       &writer));
    handle_.reset(writer);
  }

  /// Appends one document. A 0 in `loss_mask` leaves that token out of the loss.
  template <typename Token>
  void write(const Token *tokens, std::size_t count, const std::uint8_t *loss_mask = nullptr) {
    write(tokens, count, loss_mask, {count});
  }

  /// Appends several documents, or part of one; see bedplate_shard_writer_write.
  template <typename Token>
  void write(const Token *tokens, std::size_t count, const std::uint8_t *loss_mask,
             const std::vector<std::uint64_t> &ends) {
    check(bedplate_shard_writer_write(get(), tokens, count, dtype_of<Token>(), loss_mask,
                                      ends.data(), ends.size()));
  }

  /// Syncs the files and gives them their names, replacing an older shard.
  void finish() { check(bedplate_shard_writer_finish(get())); }

  /// The C handle, which stays this object's.
  bedplate_shard_writer *get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<bedplate_shard_writer, bedplate_shard_writer_free> handle_;
};

}  // namespace bedplate

#endif  // BEDPLATE_TOKENS_HPP
