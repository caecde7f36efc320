// The C++ wrappers, and random starts against this platform's own C++ library.
#include <bedplate/tokens.hpp>
#include <fstream>
#include <numeric>
#include <random>
#include <set>

#include "check.h"

namespace {

constexpr std::size_t kTokens = 60000;

void write_counting(const std::string &path, std::uint16_t first, std::size_t count) {
  std::vector<std::uint16_t> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  std::ofstream file(path, std::ios::binary);
  CHECK(file.write(reinterpret_cast<const char *>(tokens.data()), 2 * count).flush());
}

// The length changes from call to call, so nothing that the loader draws ahead may show.
template <typename Engine>
void check_random_starts(bedplate_token_engine number, std::uint64_t seed) {
  bedplate::TokenLoaderOptions options;
  options.engine = number;
  bedplate::TokenLoader loader("a.bin", 8, seed, options);
  CHECK(loader.num_tokens() == kTokens && loader.count_masks() == 0);
  Engine engine(seed);
  for (std::size_t call = 0; call < 200; ++call) {
    const std::size_t batch = 1 + call % 7, length = call % 50 == 9 ? kTokens - 1 : 1 + call * 37;
    std::vector<std::int32_t> ids(batch * length);
    std::vector<std::int64_t> targets(batch * length);
    loader.next_batch(batch, length, ids.data(), targets.data());
    if (call % 3 == 0) {
      CHECK(loader.undo() && !loader.undo());
      loader.next_batch(batch, length, ids.data(), targets.data());
    }
    std::uniform_int_distribution<std::size_t> uniform(0, kTokens - length - 1);
    for (std::size_t row = 0; row < batch; ++row) {
      const std::size_t start = uniform(engine);
      CHECK(ids[row * length] == static_cast<std::int32_t>(start));
      CHECK(targets[(row + 1) * length - 1] == static_cast<std::int64_t>(start + length));
    }
  }
}

void test_errors() {
  CHECK_THROWS(bedplate::TokenLoader("none.bin", 8, 0), BEDPLATE_ERROR_NOT_FOUND);
  const bedplate::TokenLoader loader("a.bin", 8, 0);
  std::int32_t ids[8], targets[8];
  CHECK_THROWS(loader.seq_batch(-1, 1, 8, ids, targets), BEDPLATE_ERROR_INDEX_OUT_OF_RANGE);
  CHECK(loader.stats().rows_read == 0);
}

void test_mixture_resumes_on_two_ranks() {
  const std::vector<bedplate::TokenSource> sources = {{{"a.bin"}, 3, BEDPLATE_DTYPE_UINT16},
                                                      {{"b.*"}, 1, BEDPLATE_DTYPE_UINT16}};
  std::int64_t ids[4 * 8], targets[4 * 8];
  bedplate::TokenStream whole(sources, 4, 8);
  CHECK(whole.next_batch(ids, targets));
  const std::string state = whole.save_state();
  CHECK(whole.next_batch(ids, targets)->position == 4);

  bedplate::TokenStreamOptions options;
  options.world_size = 2;
  for (options.rank = 0; options.rank < 2; ++options.rank) {
    bedplate::TokenStream part(sources, 2, 8, options);
    part.load_state(state);
    std::int32_t part_ids[2 * 8], part_targets[2 * 8];
    CHECK(part.next_batch(part_ids, part_targets));
    for (std::size_t at = 0; at < 2 * 8; ++at) CHECK(part_ids[at] == ids[options.rank * 2 * 8 + at]);
  }
  for (std::size_t row = 0; row < 4; ++row) {
    const auto location = whole.locate(4 + row);
    CHECK(ids[row * 8] == static_cast<std::int64_t>(location.source * kTokens + location.start));
  }
  CHECK(whole.shard_path(1) == std::filesystem::absolute("b.bin"));
  bedplate::TokenStream other({sources[0]}, 4, 8);
  CHECK_THROWS(other.load_state(state), BEDPLATE_ERROR_INVALID_ARGUMENT);
}

void test_a_split_run_changes_its_length_and_gains_a_shard() {
  bedplate::TokenStreamOptions options;
  options.epochs = 1;
  options.split_start = 0.51;
  bedplate::TokenStream before({{{"b.bin"}, 1, BEDPLATE_DTYPE_UINT16}}, 1, 8, options);
  std::int32_t ids[8], targets[8];
  CHECK(before.info().token_count == 49 && before.info().unused_token_count == 0);
  CHECK(before.next_batch(ids, targets));
  std::multiset<std::int32_t> seen(ids, ids + 8);
  const std::string first = "\"start\":" + std::to_string(ids[0] - kTokens) + ",\"length\":8";

  write_counting("c.bin", kTokens + 100, 100);
  bedplate::TokenStream after({{{"b.bin", "c.bin"}, 1, BEDPLATE_DTYPE_UINT16}}, 2, 4, options);
  CHECK_THROWS(after.load_state(before.save_state()), BEDPLATE_ERROR_INVALID_ARGUMENT);
  after.load_state_with_changes(before.save_state());
  while (after.next_batch(ids, targets)) seen.insert(ids, ids + 8);
  CHECK(seen.size() == 96);
  for (std::int32_t token = 51; token < 99; ++token) {
    CHECK(seen.count(kTokens + token) == 1 && seen.count(kTokens + 100 + token) == 1);
  }
  CHECK(after.describe_step(0).find(first) != std::string::npos);
}

void test_workers_cover_an_epoch() {
  bedplate::TokenStreamOptions options;
  options.epochs = 1;
  bedplate::TokenStream stream({{{"b.bin"}, 1, BEDPLATE_DTYPE_UINT16}}, 1, 8, options);
  std::multiset<std::int32_t> starts;
  stream.set_stride(3);
  for (std::uint64_t worker = 0; worker < 3; ++worker) {
    stream.seek(worker);
    std::int32_t ids[8], targets[8];
    while (stream.next_batch(ids, targets)) starts.insert(ids[0]);
  }
  CHECK(starts.size() == stream.info().window_count && starts.size() == 12);
  for (std::int32_t window = 0; window < 12; ++window) CHECK(starts.count(kTokens + 8 * window) == 1);
  CHECK(stream.stats().rows_read + stream.stats().rows_mapped == 12);
}

void test_stored_rows_with_a_mask() {
  std::ofstream mask("odd.bin", std::ios::binary);
  for (std::size_t token = 0; token < kTokens; ++token) mask.put(static_cast<char>(token % 2));
  CHECK(mask.flush());
  bedplate::TokenSource source{{"a.bin"}, 1, BEDPLATE_DTYPE_UINT16};
  source.packing = BEDPLATE_TOKEN_PACKING_ROWS;
  source.row_tokens = 4;
  source.mask_paths = {"odd.bin"};
  bedplate::TokenStreamOptions options;
  options.sequential = true;
  bedplate::TokenStream stream({source}, 1, 4, options);
  std::int32_t ids[4], targets[4];
  CHECK(stream.info().window_count == kTokens / 4 && stream.next_batch(ids, targets));
  CHECK(ids[3] == 3 && targets[0] == 1 && targets[1] == -100 && targets[2] == 3 && targets[3] == -100);
}

void test_written_shards_are_read_as_a_folder() {
  std::filesystem::create_directory("written");
  const std::int64_t tokens[] = {1, 2, 3, 4, 70000};
  const std::uint8_t mask[] = {0, 1, 1, 1, 1};
  bedplate::ShardWriter writer("written/a", 70001);
  writer.write(tokens, 3);
  writer.write(tokens + 3, 1, nullptr, {});
  CHECK_THROWS(writer.write(tokens, 5, mask), BEDPLATE_ERROR_INVALID_ARGUMENT);
  writer.write(tokens + 4, 1);
  writer.finish();
  bedplate::ShardWriter("written/abandoned", 70001).write(tokens, 5);

  bedplate::TokenStream stream({{{"written"}}}, 1, 4);
  std::int32_t ids[4], targets[4];
  CHECK(stream.info().shard_count == 1 && stream.next_batch(ids, targets));
  CHECK(ids[0] == 1 && targets[3] == 70000);

  bedplate::ShardWriter masked("masked", 70001, {true, "name"});
  masked.write(tokens, 5, mask);
  masked.finish();
  CHECK(std::filesystem::file_size("masked.ds.loss") == 5);
}

}  // namespace

int main() {
  write_counting("a.bin", 0, kTokens);
  write_counting("b.bin", kTokens, 100);
  for (std::uint64_t seed : {0ull, 1337ull, ~0ull}) {
    check_random_starts<std::mt19937_64>(BEDPLATE_TOKEN_ENGINE_MT19937_64, seed);
    check_random_starts<std::mt19937>(BEDPLATE_TOKEN_ENGINE_MT19937, seed);
  }
  test_errors();
  test_stored_rows_with_a_mask();
  test_written_shards_are_read_as_a_folder();
  test_mixture_resumes_on_two_ranks();
  test_workers_cover_an_epoch();
  test_a_split_run_changes_its_length_and_gains_a_shard();
}
