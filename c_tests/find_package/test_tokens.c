/* The token loader and stream from C: batches, states, and every way of passing a bad argument. */
#include <bedplate.h>

#include "check.h"

enum { TOKENS = 1000, BATCH = 4, LENGTH = 8, SIZE = BATCH * LENGTH };

static int32_t ids[SIZE], positions[SIZE], cumulative[SIZE + 1];
static int64_t targets[SIZE];

static void write_counting(const char *path) {
  FILE *file = fopen(path, "wb");
  CHECK(file);
  for (uint16_t token = 0; token < TOKENS; ++token) CHECK(fwrite(&token, 2, 1, file) == 1);
  CHECK(fclose(file) == 0);
}

static bedplate_token_buffers good_buffers(void) {
  bedplate_token_buffers buffers = {.struct_size = sizeof buffers, .capacity = SIZE};
  buffers.ids = ids;
  buffers.targets = targets;
  buffers.targets_dtype = BEDPLATE_DTYPE_INT64;
  return buffers;
}

static void check_bad_buffers(const bedplate_token_loader *loader) {
#define REFUSED(change, status, text)                                                        \
  do {                                                                                       \
    bedplate_token_buffers bad = good_buffers();                                             \
    bad.change;                                                                              \
    CHECK_STATUS(bedplate_token_loader_next_batch(loader, BATCH, LENGTH, &bad), status, text); \
  } while (0)
  REFUSED(struct_size = 0, BEDPLATE_ERROR_INVALID_ARGUMENT, "struct_size");
  REFUSED(ids = NULL, BEDPLATE_ERROR_NULL_POINTER, "ids");
  REFUSED(targets = NULL, BEDPLATE_ERROR_NULL_POINTER, "targets");
  REFUSED(capacity = SIZE - 1, BEDPLATE_ERROR_BUFFER_TOO_SMALL, "32 elements");
  REFUSED(ids = targets + SIZE - 1, BEDPLATE_ERROR_INVALID_ARGUMENT, "overlap");
  REFUSED(ids_dtype = BEDPLATE_DTYPE_FLOAT32, BEDPLATE_ERROR_TYPE_MISMATCH, "float32");
  REFUSED(positions = positions, BEDPLATE_ERROR_INVALID_ARGUMENT, "only a token stream");
  REFUSED(reserved = 1, BEDPLATE_ERROR_INVALID_ARGUMENT, "reserved");
  CHECK_STATUS(bedplate_token_loader_next_batch(loader, BATCH, LENGTH, NULL),
               BEDPLATE_ERROR_NULL_POINTER, "buffers");
}

static void test_loader(void) {
  const bedplate_token_buffers buffers = good_buffers();
  bedplate_token_loader_options options = {.struct_size = sizeof options, .engine = 7};
  bedplate_token_loader *loader = NULL;
  CHECK_STATUS(bedplate_token_loader_create("a.bin", LENGTH, 42, &options, &loader),
               BEDPLATE_ERROR_INVALID_ARGUMENT, "engine");
  CHECK_STATUS(bedplate_token_loader_create("none.bin", LENGTH, 42, NULL, &loader),
               BEDPLATE_ERROR_NOT_FOUND, "none.bin");
  CHECK_STATUS(bedplate_token_loader_create(NULL, LENGTH, 42, NULL, &loader),
               BEDPLATE_ERROR_NULL_POINTER, "path");
  CHECK_STATUS(bedplate_token_loader_create("a.bin", LENGTH, 42, NULL, NULL),
               BEDPLATE_ERROR_NULL_POINTER, "out");
  CHECK(!loader && bedplate_token_loader_token_count(NULL) == 0);

  CHECK_OK(bedplate_token_loader_create("a.bin", LENGTH, 42, NULL, &loader));
  CHECK(bedplate_token_loader_token_count(loader) == TOKENS);
  CHECK_STATUS(bedplate_token_loader_count_masks(loader, NULL), BEDPLATE_ERROR_NULL_POINTER, "out");
  check_bad_buffers(loader);
  CHECK_STATUS(bedplate_token_loader_next_batch(loader, SIZE_MAX, 2, &buffers),
               BEDPLATE_ERROR_LIMIT_EXCEEDED, "2^31");
  CHECK_STATUS(bedplate_token_loader_next_batch(loader, 0, LENGTH, &buffers),
               BEDPLATE_ERROR_INVALID_ARGUMENT, "at least 1");
  CHECK_STATUS(bedplate_token_loader_seq_batch(loader, -1, BATCH, LENGTH, &buffers),
               BEDPLATE_ERROR_INDEX_OUT_OF_RANGE, "-1");
  CHECK_STATUS(bedplate_token_loader_next_batch(NULL, BATCH, LENGTH, &buffers),
               BEDPLATE_ERROR_NULL_POINTER, "loader");

  CHECK_OK(bedplate_token_loader_next_batch(loader, BATCH, LENGTH, &buffers));
  CHECK(ids[0] == 749 && ids[3 * LENGTH] == 135 && targets[SIZE - 1] == 135 + LENGTH);
  CHECK_OK(bedplate_token_loader_seq_batch(loader, 31, BATCH, LENGTH, &buffers));
  CHECK(ids[0] == 1 && ids[3 * LENGTH] == 25);

  bedplate_token_stats stats = {.struct_size = sizeof stats};
  CHECK_OK(bedplate_token_loader_get_stats(loader, &stats));
  CHECK(stats.rows_mapped + stats.rows_read == 2 * BATCH);
  bedplate_token_loader_free(loader);

  options = (bedplate_token_loader_options){.struct_size = sizeof options, .io = BEDPLATE_IO_PREAD};
  CHECK_OK(bedplate_token_loader_create("a.bin", LENGTH, 42, &options, &loader));
  CHECK_OK(bedplate_token_loader_seq_batch(loader, 31, BATCH, LENGTH, &buffers));
  CHECK_OK(bedplate_token_loader_get_stats(loader, &stats));
  CHECK(stats.backend == BEDPLATE_IO_PREAD);
  bedplate_token_loader_free(loader);
  bedplate_token_loader_free(NULL);
}

static void test_stream(void) {
  const char *paths[] = {"*.bin"};
  bedplate_token_source source = {.struct_size = sizeof source, .paths = paths, .path_count = 1};
  source.weight = 1;
  bedplate_token_stream_options options = {.struct_size = sizeof options, .sequential = 1};
  options.epochs = 1;
  options.pad_last = 1;
  options.world_size = 2;
  options.documents = BEDPLATE_TOKEN_DOCUMENTS_END_TOKEN;
  options.document_token = 10;
  bedplate_token_stream *stream = NULL;
  CHECK_STATUS(bedplate_token_stream_create(&source, 1, BATCH, LENGTH, &options, &stream),
               BEDPLATE_ERROR_INVALID_ARGUMENT, "token_dtype");
  CHECK_STATUS(bedplate_token_stream_create(NULL, 0, BATCH, LENGTH, NULL, &stream),
               BEDPLATE_ERROR_INVALID_ARGUMENT, "at least one source");
  CHECK_STATUS(bedplate_token_stream_create(NULL, 1, BATCH, LENGTH, NULL, &stream),
               BEDPLATE_ERROR_NULL_POINTER, "sources");
  source.token_dtype = BEDPLATE_DTYPE_UINT16;
  CHECK_OK(bedplate_token_stream_create(&source, 1, BATCH, LENGTH, &options, &stream));

  bedplate_token_buffers buffers = good_buffers();
  buffers.positions = positions;
  buffers.cumulative_lengths = cumulative;
  buffers.cumulative_capacity = SIZE + 1;
  bedplate_token_batch batch = {0};
  CHECK_STATUS(bedplate_token_stream_next_batch(stream, &buffers, &batch),
               BEDPLATE_ERROR_INVALID_ARGUMENT, "struct_size");
  batch.struct_size = sizeof batch;
  CHECK_OK(bedplate_token_stream_next_batch(stream, &buffers, &batch));
  CHECK(batch.position == 0 && batch.rows == BATCH);
  CHECK(batch.document_count == 5 && batch.longest_document == LENGTH);
  CHECK(cumulative[2] == 11 && cumulative[5] == SIZE && positions[10] == 2 && positions[11] == 0);

  char state[512];
  size_t needed = 0;
  CHECK_STATUS(bedplate_token_stream_save_state(stream, state, 10, &needed),
               BEDPLATE_ERROR_BUFFER_TOO_SMALL, "");
  CHECK_OK(bedplate_token_stream_save_state(stream, state, sizeof state, &needed));

  bedplate_token_stream_info info = {.struct_size = sizeof info};
  CHECK_OK(bedplate_token_stream_get_info(stream, &info));
  CHECK(info.shard_count == 1 && info.token_count == TOKENS && info.window_count == 124);
  CHECK(info.position == 2 * BATCH && info.end_position == 124 && info.batches_left == 15);
  while (info.batches_left--) CHECK_OK(bedplate_token_stream_next_batch(stream, &buffers, NULL));
  CHECK_STATUS(bedplate_token_stream_next_batch(stream, &buffers, NULL),
               BEDPLATE_ERROR_INDEX_OUT_OF_RANGE, "ended");

  CHECK_STATUS(bedplate_token_stream_load_state(stream, state, needed - 1),
               BEDPLATE_ERROR_BAD_FORMAT, "state");
  CHECK_OK(bedplate_token_stream_load_state(stream, state, needed));
  CHECK_OK(bedplate_token_stream_next_batch(stream, &buffers, NULL));
  CHECK(ids[0] == 2 * SIZE);

  CHECK_STATUS(bedplate_token_stream_set_stride(stream, 0), BEDPLATE_ERROR_INVALID_ARGUMENT, "stride");
  CHECK_STATUS(bedplate_token_stream_shard_path(stream, 1, NULL, 0, &needed),
               BEDPLATE_ERROR_INDEX_OUT_OF_RANGE, "no shard 1");
  CHECK_STATUS(bedplate_token_stream_locate(stream, 0, NULL), BEDPLATE_ERROR_NULL_POINTER, "out");
  CHECK_STATUS(bedplate_token_stream_seek(NULL, 0), BEDPLATE_ERROR_NULL_POINTER, "stream");
  bedplate_token_stream_free(stream);
  bedplate_token_stream_free(NULL);
}

/* A program built against a later header has longer sources, so its array has another stride. */
static void test_sources_of_another_size(void) {
  const char *paths[] = {"a.bin"};
  struct {
    bedplate_token_source known;
    uint64_t later;
  } sources[2];
  memset(sources, 0, sizeof sources);
  for (int i = 0; i < 2; ++i) {
    sources[i].known.struct_size = sizeof sources[i];
    sources[i].known.paths = paths;
    sources[i].known.path_count = 1;
    sources[i].known.weight = i;
    sources[i].known.token_dtype = BEDPLATE_DTYPE_UINT16;
  }
  bedplate_token_stream *stream = NULL;
  bedplate_token_location location = {.struct_size = sizeof location};
  CHECK_OK(bedplate_token_stream_create(&sources->known, 2, BATCH, LENGTH, NULL, &stream));
  CHECK_OK(bedplate_token_stream_locate(stream, 0, &location));
  CHECK(location.source == 1);
  bedplate_token_stream_free(stream);

  sources[1].later = 1;
  CHECK_STATUS(bedplate_token_stream_create(&sources->known, 2, BATCH, LENGTH, NULL, &stream),
               BEDPLATE_ERROR_UNSUPPORTED, "upgrade");
  sources[1].known.struct_size = 0;
  CHECK_STATUS(bedplate_token_stream_create(&sources->known, 2, BATCH, LENGTH, NULL, &stream),
               BEDPLATE_ERROR_INVALID_ARGUMENT, "sources[1].struct_size");
}

/* Token 2 ends a document of three tokens, and the other 997 are cut into 124 rows and five more. */
static void test_packing_with_a_mask(void) {
  FILE *file = fopen("odd.bin", "wb");
  CHECK(file);
  for (int token = 0; token < TOKENS; ++token) CHECK(fputc(token % 2, file) != EOF);
  CHECK(fclose(file) == 0);
  const char *path = "a.bin", *mask = "odd.bin";
  bedplate_token_source source = {.struct_size = sizeof source, .paths = &path, .path_count = 1};
  source.weight = 1;
  source.token_dtype = BEDPLATE_DTYPE_UINT16;
  source.packing = BEDPLATE_TOKEN_PACKING_BEST_FIT;
  source.mask_paths = &mask;
  source.mask_path_count = 1;
  bedplate_token_stream_options options = {.struct_size = sizeof options, .sequential = 1};
  options.documents = BEDPLATE_TOKEN_DOCUMENTS_END_TOKEN;
  options.document_token = 2;
  bedplate_token_stream *stream = NULL;
  CHECK_OK(bedplate_token_stream_create(&source, 1, BATCH, LENGTH, &options, &stream));
  bedplate_token_stream_info info = {.struct_size = sizeof info};
  CHECK_OK(bedplate_token_stream_get_info(stream, &info));
  CHECK(info.window_count == 125 && info.masked_shard_count == 1 && info.ignored_mask_count == 0);
  bedplate_token_buffers buffers = good_buffers();
  buffers.positions = positions;
  CHECK_OK(bedplate_token_stream_next_batch(stream, &buffers, NULL));
  const int first_ids[LENGTH] = {0, 1, 2, 995, 996, 997, 998, 999};
  const int first_targets[LENGTH] = {1, -100, -100, -100, 997, -100, 999, -100};
  for (int at = 0; at < LENGTH; ++at) {
    CHECK(ids[at] == first_ids[at] && targets[at] == first_targets[at]);
    CHECK(positions[at] == (at < 3 ? at : at - 3));
  }
  bedplate_token_stream_free(stream);

  source.row_tokens = LENGTH;
  CHECK_STATUS(bedplate_token_stream_create(&source, 1, BATCH, LENGTH, &options, &stream),
               BEDPLATE_ERROR_INVALID_ARGUMENT, "row_tokens");
}

int main(void) {
  write_counting("a.bin");
  test_loader();
  test_stream();
  test_packing_with_a_mask();
  test_sources_of_another_size();
  return 0;
}
