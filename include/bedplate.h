/*
 * bedplate: the C interface. Generated from src/ffi by `./dev header`; do not edit.
 *
 * Errors     A call that can fail returns a bedplate_status, BEDPLATE_OK (0) on success. After a
 *            failure, bedplate_last_error() describes it on the same thread. Handles and values
 *            returned through pointers are written only on success; a data buffer may be partly
 *            filled by a call that failed. A function with no status to return leaves it in
 *            bedplate_last_status(). The end of a sequence is BEDPLATE_ERROR_INDEX_OUT_OF_RANGE.
 *            The library never exits, prints or installs a signal handler. Lack of memory for a
 *            data buffer or a parser gives BEDPLATE_ERROR_OUT_OF_MEMORY. Other allocations abort
 *            the process if they fail. So can a parser, if under 2 MiB was left or another thread
 *            takes the memory that it has just checked for. Callbacks must not throw or longjmp.
 *
 * Ownership  Handles are opaque. A handle belongs to the caller until it is passed to its _free
 *            function. Buffers belong to the caller and are used only during the call, when
 *            nothing else may write them. A returned string or array belongs to the handle it
 *            came from.
 *
 * Null       Pointers must not be null, except that _free accepts null, null options mean the
 *            defaults, and a buffer of length zero may be null. A null that is not allowed gives
 *            BEDPLATE_ERROR_NULL_POINTER.
 *
 * Lengths    An array must be as long as the caller says. A length that no memory could have gives
 *            BEDPLATE_ERROR_INVALID_ARGUMENT or BEDPLATE_ERROR_LIMIT_EXCEEDED.
 *
 * Structs    Option and report structs start with struct_size. Zero the struct, then set
 *            struct_size to its sizeof: zero is the default of every option, and a program built
 *            against an older, shorter struct keeps working. An older library leaves a newer
 *            report field as it was, and gives BEDPLATE_ERROR_UNSUPPORTED for a newer option
 *            that is not zero.
 *
 * Waiting    A timeout_ms below zero waits without limit and zero only looks. Running out of time
 *            gives BEDPLATE_ERROR_TIMEOUT, and the call can be made again. To stop a long call
 *            early, as for Ctrl-C, see bedplate_interrupt_set_check.
 *
 * Threads    Any function may be called from any thread, and any handle may be shared between
 *            threads, as long as it is not freed while in use. No thread is started until work is
 *            asked for. The library stays mapped after dlclose. A pthread_cancel takes effect
 *            only after the call has returned, so give a wait a timeout.
 *
 * Fork       A child may keep using the library and the handles it inherited; it starts its own
 *            threads on demand. Work that was pending at the fork carries on in the parent and
 *            gives BEDPLATE_ERROR_FORKED in the child.
 *
 * Functions note only their exceptions to these rules. Status numbers and signatures never change.
 */

#ifndef BEDPLATE_H
#define BEDPLATE_H

#include <stddef.h>
#include <stdint.h>

/** The major version of this header. */
#define BEDPLATE_VERSION_MAJOR 0

/** The minor version of this header. */
#define BEDPLATE_VERSION_MINOR 2

/** The patch version of this header. */
#define BEDPLATE_VERSION_PATCH 0

/**
 * `loops`, with each loop's `name`, `calls`, `seconds`, `busy_seconds`, `threads` and `imbalance`;
 * and `untraced_calls`, for which the trace had no room.
 */
#define BEDPLATE_PROFILE_SUMMARY 0

/**
 * Chrome's trace event format.
 */
#define BEDPLATE_PROFILE_TRACE 1

/**
 * Deliver elements in this machine's byte order, whatever the file's.
 */
#define BEDPLATE_NPY_NATIVE_ORDER 1

/**
 * Look for no header: the stated dtype and shape describe the bytes at `offset`.
 */
#define BEDPLATE_NPY_HEADERLESS 2

/**
 * Let others write rows and append while this array is read. A gather can then mix the old and new
 * bytes of a row that is being written. New rows appear at bedplate_npy_refresh.
 */
#define BEDPLATE_NPY_CONCURRENT_WRITES 4

/**
 * Open the file for bedplate_npy_scatter and bedplate_npy_append too. It implies
 * BEDPLATE_NPY_CONCURRENT_WRITES.
 */
#define BEDPLATE_NPY_WRITABLE 8

/**
 * First make a .npy file of zeros with the stated dtype and shape, which replaces any file at the
 * path. It implies BEDPLATE_NPY_WRITABLE.
 */
#define BEDPLATE_NPY_NEW 16

/**
 * Memory from a device's allocator, which knows its size.
 */
typedef struct bedplate_metal_buffer bedplate_metal_buffer;

/**
 * A kernel on one device. It stays usable after its module is freed.
 */
typedef struct bedplate_metal_kernel bedplate_metal_kernel;

/**
 * The Metal modules of a library that TVM exported.
 */
typedef struct bedplate_metal_library bedplate_metal_library;

/**
 * The work that a stream had been given at one moment.
 */
typedef struct bedplate_metal_mark bedplate_metal_mark;

/**
 * Metal kernels with their function table, and a cache of what each device has built of them.
 */
typedef struct bedplate_metal_module bedplate_metal_module;

/**
 * One kernel of a source with its function constants, on one device, like Metal's
 * MTLComputePipelineState.
 */
typedef struct bedplate_metal_pipeline bedplate_metal_pipeline;

/**
 * Metal source with any number of kernels, like Metal's MTLLibrary. It needs clang, and no
 * function table.
 */
typedef struct bedplate_metal_source bedplate_metal_source;

/**
 * Launches and copies that run in order while the caller carries on, on any devices.
 *
 * When one fails, those behind it are dropped. The next call on the stream queues nothing and
 * returns that failure, after which the stream takes work again. Each other thread gets the
 * failure from its next wait or read if it lost work, or if that call starts before the stream is
 * given new work.
 */
typedef struct bedplate_metal_stream bedplate_metal_stream;

/**
 * An array in a .npy, .npz, .safetensors or headerless file.
 */
typedef struct bedplate_npy bedplate_npy;

/**
 * A gather that runs in the background.
 */
typedef struct bedplate_npy_request bedplate_npy_request;

/**
 * The elements of one saved tensor, read into memory.
 */
typedef struct bedplate_output bedplate_output;

/**
 * A record of the loops, and of the calls run together, that any thread of this process starts.
 */
typedef struct bedplate_profile bedplate_profile;

/**
 * The keys of the step readers that are worth polling again; see bedplate_step_reader_poll.
 *
 * A key may come for nothing, and even after its reader was freed, so do not use a pointer as one.
 * In a forked child the set is empty: ask for its descriptor and poll each reader again.
 */
typedef struct bedplate_ready_set bedplate_ready_set;

/**
 * Writes one shard of tokens. In a forked child every call gives BEDPLATE_ERROR_FORKED.
 */
typedef struct bedplate_shard_writer bedplate_shard_writer;

/**
 * Reads the files of one rank and batch, step after step.
 */
typedef struct bedplate_step_reader bedplate_step_reader;

/**
 * Tasks that are waited for together.
 */
typedef struct bedplate_task_group bedplate_task_group;

/**
 * Batches from one token file, sampled with replacement or walked in order.
 */
typedef struct bedplate_token_loader bedplate_token_loader;

/**
 * One rank's batches from shuffled, mixed shards.
 *
 * Samples are numbered by position. Each global batch takes the next batch x world_size positions,
 * and rank r gets the r-th run of `batch` among them.
 */
typedef struct bedplate_token_stream bedplate_token_stream;

/**
 * An asynchronous writer: it copies tensors, and saves them in order on another thread.
 *
 * Each failure is reported once, by the next _save, _flush or _close. If there are several, the
 * message names them all, and the status and errno are those of the last. Saves behind a failed
 * one go ahead. Close or free the writer before the process exits, or pending saves are lost.
 */
typedef struct bedplate_writer bedplate_writer;

/**
 * BEDPLATE_OK or one of the BEDPLATE_ERROR_ numbers.
 */
typedef int32_t bedplate_status;

/**
 * Gives anything but 0 to stop the call that is under way on this thread.
 */
typedef int32_t (*bedplate_interrupt_check)(void *data);

/**
 * An element type: one of the BEDPLATE_DTYPE_ numbers.
 */
typedef int32_t bedplate_dtype;

/**
 * Options of bedplate_adapter_build. Zero is the default for each.
 */
typedef struct bedplate_adapter_options {
  /**
   * The size of this struct in bytes.
   */
  size_t struct_size;
  /**
   * UTF-8 text that changes whenever the host's headers or libraries do, since they are not read.
   */
  const char *host_version;
  /**
   * The folder of bedplate.h. Its headers count by their contents, so it may move.
   */
  const char *include_directory;
  /**
   * Arguments of the compiler that come before the source. No shell reads them.
   */
  const char *const *compile_flags;
  /**
   * The length of `compile_flags`.
   */
  size_t compile_flag_count;
  /**
   * Arguments of the compiler that come after the source.
   */
  const char *const *link_flags;
  /**
   * The length of `link_flags`.
   */
  size_t link_flag_count;
  /**
   * Another thread may store any number but 0 here, atomically. The call then kills its compiler
   * and gives BEDPLATE_ERROR_CANCELLED.
   */
  const int32_t *cancel;
} bedplate_adapter_options;

/**
 * A task: one call, which may be made on any thread.
 */
typedef void (*bedplate_task)(void *data, size_t index);

/**
 * Functions of the running Python interpreter. None up to `drop_reference` may be null.
 */
typedef struct bedplate_numba_interpreter {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * PyGILState_Ensure.
   */
  int (*gil_ensure)(void);
  /**
   * PyGILState_Release.
   */
  void (*gil_release)(int);
  /**
   * PyErr_Occurred.
   */
  void *(*error_occurred)(void);
  /**
   * PyErr_Fetch.
   */
  void (*error_fetch)(void**, void**, void**);
  /**
   * PyErr_Restore.
   */
  void (*error_restore)(void*, void*, void*);
  /**
   * PyEval_GetFrame.
   */
  void *(*current_frame)(void);
  /**
   * Py_DecRef.
   */
  void (*drop_reference)(void*);
  /**
   * Numba's numba_get_np_random_state, or null.
   */
  void *(*numpy_random_state)(void);
  /**
   * Numba's numba_get_py_random_state, or null.
   */
  void *(*python_random_state)(void);
  /**
   * Not 0 if the `data` of every loop over a schedule is null or the Python package's
   * description of that loop.
   */
  size_t describes_loops;
  /**
   * PyGILState_GetThisThreadState. This and the next three are for a Python before 3.12, and are
   * used only if none is null.
   */
  void *(*state_of_thread)(void);
  /**
   * PyThreadState_New.
   */
  void *(*state_new)(void*);
  /**
   * PyInterpreterState_Main.
   */
  void *(*state_of_interpreter)(void);
  /**
   * PyTraceMalloc_Untrack.
   */
  int (*untrack)(unsigned int, size_t);
} bedplate_numba_interpreter;

/**
 * A way of reading files: one of the BEDPLATE_IO_ numbers.
 */
typedef int32_t bedplate_io;

/**
 * How to open an array.
 *
 * A stated type or shape is checked against the file's header. Together they describe a file
 * that has none, which must then be exactly as long as they say, with no -1 in the shape.
 */
typedef struct bedplate_npy_options {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * How to read.
   */
  bedplate_io io;
  /**
   * The type to deliver, in this machine's byte order. It may also name opaque elements of the
   * same size, and bfloat16 or float8 may name integers of the same size.
   */
  bedplate_dtype dtype;
  /**
   * In place of `dtype`, any NumPy type as a header spells it: "<U8", "[('a', '<f4')]".
   * Or one of the names that bedplate_npy_info's `float8_name` can hold.
   */
  const char *descr;
  /**
   * `rank` lengths, of which the first may be -1 for "as many rows as there are". Null states none.
   */
  const int64_t *shape;
  /**
   * The number of lengths in `shape`.
   */
  size_t rank;
  /**
   * The array to open in a .npz or .safetensors file, in UTF-8. Null is its only one.
   */
  const char *member;
  /**
   * Bytes before the data. Anything but 0 implies BEDPLATE_NPY_HEADERLESS.
   */
  uint64_t offset;
  /**
   * BEDPLATE_NPY_ flags, or-ed together.
   */
  uint32_t flags;
  /**
   * The most threads that copy a large cached batch. 0 is the pool's limit.
   */
  uint32_t threads;
  /**
   * Files or patterns whose rows follow those of `path`, in this order.
   */
  const char *const *more_paths;
  /**
   * How many `more_paths` there are.
   */
  size_t more_path_count;
  /**
   * The most memory for a cache of rows, its bookkeeping included. 0 is no cache. Children that
   * are forked later share it. It is passed over while a file is open for writing.
   */
  uint64_t cache_bytes;
} bedplate_npy_options;

/**
 * What an array is. The pointers belong to the array.
 */
typedef struct bedplate_npy_info {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * `rank` lengths. The first is the number of rows, which an append or a refresh changes in
   * place. While another thread may do either, use `rows`.
   */
  const int64_t *shape;
  /**
   * At least 1.
   */
  size_t rank;
  /**
   * Bytes that each id adds to the output. May be 0.
   */
  size_t row_bytes;
  /**
   * Bytes per element.
   */
  size_t element_bytes;
  /**
   * The delivered type as a Python literal, as a header spells it: "'<f4'", "[('a', '<f4')]".
   */
  const char *descr;
  /**
   * The delivered type, or BEDPLATE_DTYPE_NONE if it has no number or is in foreign order.
   */
  bedplate_dtype dtype;
  /**
   * 1 if elements are delivered in the other byte order than this machine's, else 0.
   */
  int32_t foreign_order;
  /**
   * 1 if a file is in Fortran order, which makes a gather slow, else 0. Output is in C order.
   */
  int32_t fortran_order;
  /**
   * Always 0.
   */
  int32_t reserved;
  /**
   * "float8_e4m3fnuz", "float8_e5m2fnuz" or "float8_e8m0fnu" for those types, which have no
   * number and whose `descr` is one opaque byte. Otherwise null.
   */
  const char *float8_name;
  /**
   * The absolute path of each file, in the order of the rows. Each starts after the NUL of the
   * one before.
   */
  const char *paths;
  /**
   * How many `paths` there are.
   */
  size_t path_count;
  /**
   * The number of rows at the time of the call.
   */
  int64_t rows;
} bedplate_npy_info;

/**
 * Why a call took a slower path: one of the BEDPLATE_SLOW_ numbers.
 */
typedef int32_t bedplate_slow_reason;

/**
 * What an array's gathers have asked of the kernel since it was opened.
 */
typedef struct bedplate_npy_stats {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * Reads issued. Copying from a mapping issues none.
   */
  uint64_t requests;
  /**
   * Bytes that the reads covered, gaps and alignment included, plus bytes copied from a mapping.
   */
  uint64_t bytes;
  /**
   * The back end that served the latest gather, after any fallback.
   */
  bedplate_io backend;
  /**
   * Always 0.
   */
  uint32_t reserved;
  /**
   * Gathers that took a slower path.
   */
  uint64_t slow_calls;
  /**
   * Why the latest of those did.
   */
  bedplate_slow_reason slow_reason;
  /**
   * Always 0.
   */
  uint32_t reserved2;
  /**
   * Rows that this process found in the cache that `cache_bytes` asks for.
   */
  uint64_t cache_hits;
  /**
   * Rows that it looked for there, and had to read.
   */
  uint64_t cache_misses;
  /**
   * How many rows that cache can hold.
   */
  uint64_t cache_capacity;
} bedplate_npy_stats;

/**
 * The generator of random starts: one of the BEDPLATE_TOKEN_ENGINE_ numbers.
 */
typedef int32_t bedplate_token_engine;

/**
 * Whose std::uniform_int_distribution to follow: one of the BEDPLATE_CXX_LIBRARY_ numbers.
 */
typedef int32_t bedplate_cxx_library;

/**
 * How a token file's format is decided: one of the BEDPLATE_TOKEN_FORMAT_ numbers.
 */
typedef int32_t bedplate_token_format;

/**
 * Options of bedplate_token_loader_create.
 */
typedef struct bedplate_token_loader_options {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * A token that is not below this is an error; 0 checks nothing.
   */
  uint64_t vocab_size;
  /**
   * The generator of random starts.
   */
  bedplate_token_engine engine;
  /**
   * The rule that turns its output into a start.
   */
  bedplate_cxx_library cxx_library;
  /**
   * The type of a raw file's tokens, by default uint16. A file that records another is refused.
   */
  bedplate_dtype token_dtype;
  /**
   * How the file's format is decided.
   */
  bedplate_token_format format;
  /**
   * How the file is read.
   */
  bedplate_io io;
  /**
   * The most threads that fill one batch; 0 chooses from its size.
   */
  uint32_t threads;
} bedplate_token_loader_options;

/**
 * The arrays that one batch is written to. They are row-major and must not overlap.
 */
typedef struct bedplate_token_buffers {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * Receives each row's tokens.
   */
  void *ids;
  /**
   * Receives the token after each id.
   */
  void *targets;
  /**
   * Elements that each of `ids`, `targets` and `positions` has room for: batch x length or more.
   */
  size_t capacity;
  /**
   * BEDPLATE_DTYPE_INT32 (the default) or BEDPLATE_DTYPE_INT64.
   */
  bedplate_dtype ids_dtype;
  /**
   * As `ids_dtype`.
   */
  bedplate_dtype targets_dtype;
  /**
   * May be null. Receives each token's place in its document, from 0; a row starts a document.
   */
  void *positions;
  /**
   * May be null. Receives 0 and then the end of each document in the flattened batch.
   */
  int32_t *cumulative_lengths;
  /**
   * Elements that `cumulative_lengths` has room for. Batch x length + 1 is always enough.
   */
  size_t cumulative_capacity;
  /**
   * As `ids_dtype`.
   */
  bedplate_dtype positions_dtype;
  /**
   * Must be 0.
   */
  int32_t reserved;
} bedplate_token_buffers;

/**
 * How a loader or stream has read its rows since it was created.
 */
typedef struct bedplate_token_stats {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * Rows copied from a mapping.
   */
  uint64_t rows_mapped;
  /**
   * Rows fetched with reads.
   */
  uint64_t rows_read;
  /**
   * Rows asked for before they were needed, because the data seemed cold.
   */
  uint64_t rows_read_ahead;
  /**
   * Batches, and searches of their indexes, that took a slower path.
   */
  uint64_t slow_calls;
  /**
   * Why the latest of those did.
   */
  bedplate_slow_reason slow_reason;
  /**
   * How the latest rows were really fetched, after any fallback.
   */
  bedplate_io backend;
} bedplate_token_stats;

/**
 * How a source's tokens become rows: one of the BEDPLATE_TOKEN_PACKING_ numbers.
 */
typedef int32_t bedplate_token_packing;

/**
 * Shards that are shuffled together. In an array of them, each has the same struct_size.
 */
typedef struct bedplate_token_source {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * Files, folders of shards, Megatron prefixes or glob patterns. Matches are sorted by bytes.
   */
  const char *const *paths;
  /**
   * How many `paths` there are.
   */
  size_t path_count;
  /**
   * Its part of the samples, relative to the other sources. 0 is none, so a lone source needs 1.
   */
  double weight;
  /**
   * The type of a raw file's tokens, which must be stated. A file that records another is refused.
   */
  bedplate_dtype token_dtype;
  /**
   * How each file's format is decided.
   */
  bedplate_token_format format;
  /**
   * How its tokens become rows.
   */
  bedplate_token_packing packing;
  /**
   * With BEDPLATE_TOKEN_PACKING_ROWS, the tokens in a stored row; 0 takes them from a 2-D array.
   */
  uint32_t row_tokens;
  /**
   * As `paths`: one loss mask for each token file, in the same order. They are always applied.
   */
  const char *const *mask_paths;
  /**
   * How many `mask_paths` there are. With 0, masks are looked for beside the token files.
   */
  size_t mask_path_count;
} bedplate_token_source;

/**
 * What marks documents: one of the BEDPLATE_TOKEN_DOCUMENTS_ numbers.
 */
typedef int32_t bedplate_token_documents;

/**
 * Options of bedplate_token_stream_create. All zeros is an endless shuffled stream for one rank.
 */
typedef struct bedplate_token_stream_options {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * Selects the shuffle. Every rank passes the same.
   */
  uint64_t seed;
  /**
   * This rank, from 0.
   */
  uint64_t rank;
  /**
   * How many ranks there are; 0 is 1.
   */
  uint64_t world_size;
  /**
   * The stream ends after this many passes over its one source; 0 is never.
   */
  uint64_t epochs;
  /**
   * A token that is not below this is an error; 0 checks nothing.
   */
  uint64_t vocab_size;
  /**
   * The token that `documents` refers to.
   */
  uint64_t document_token;
  /**
   * What marks documents.
   */
  bedplate_token_documents documents;
  /**
   * Not 0: windows come in file order.
   */
  int32_t sequential;
  /**
   * Not 0: a short last global batch is filled up with rows of id 0 and target -100, not dropped.
   */
  int32_t pad_last;
  /**
   * How the files are read.
   */
  bedplate_io io;
  /**
   * The most threads that fill one batch; 0 chooses from its size.
   */
  uint32_t threads;
  /**
   * Must be 0.
   */
  uint32_t reserved;
  /**
   * Not 0: a token that a loss mask beside its shard leaves out has the target -100.
   */
  uint64_t loss_masks;
  /**
   * Only the tokens from this fraction of each shard to `split_end` are used. Splits that do not
   * overlap share no token.
   */
  double split_start;
  /**
   * At most 1. If both are 0, all tokens are used.
   */
  double split_end;
} bedplate_token_stream_options;

/**
 * What bedplate_token_stream_next_batch wrote.
 */
typedef struct bedplate_token_batch {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * The position of the first row.
   */
  uint64_t position;
  /**
   * Rows that hold tokens. Any after them are padding.
   */
  size_t rows;
  /**
   * One less than the number of cumulative lengths; 0 unless those or positions were asked for.
   */
  size_t document_count;
  /**
   * Tokens in the longest of those documents.
   */
  size_t longest_document;
} bedplate_token_batch;

/**
 * A stream's size and progress.
 */
typedef struct bedplate_token_stream_info {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * Shards in all sources.
   */
  size_t shard_count;
  /**
   * Tokens in all sources, within the split.
   */
  uint64_t token_count;
  /**
   * Windows in all sources: with one source, the samples in an epoch.
   */
  uint64_t window_count;
  /**
   * Where the next global batch starts.
   */
  uint64_t position;
  /**
   * The position after the last sample; UINT64_MAX for an endless stream.
   */
  uint64_t end_position;
  /**
   * How many more batches it gives; UINT64_MAX for an endless stream.
   */
  uint64_t batches_left;
  /**
   * Shards with a loss mask, applied or not.
   */
  size_t masked_shard_count;
  /**
   * Loss masks beside the shards or among the paths that are not applied; see `loss_masks`.
   * With that set, the shards that have no labels although some of their size lie beside them.
   */
  size_t ignored_mask_count;
  /**
   * Shards that seem to hold rows, which windows run across because `packing` was not stated.
   */
  size_t straddled_shard_count;
  /**
   * Tokens at the ends of shards that are in no window, in the sources that have a weight.
   */
  uint64_t unused_token_count;
  /**
   * The source that `wasted_fraction` refers to.
   */
  size_t wasteful_source;
  /**
   * 0, or the largest fraction of one source that is unused, if that is above 0.1 and more than
   * two rows. Join its shards into longer ones, or use shorter rows.
   */
  double wasted_fraction;
} bedplate_token_stream_info;

/**
 * Where one sample comes from.
 */
typedef struct bedplate_token_location {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * Index into the sources.
   */
  size_t source;
  /**
   * Index into the shards of all sources; see bedplate_token_stream_shard_path.
   */
  size_t shard;
  /**
   * The shard's token at which the row starts.
   */
  uint64_t start;
  /**
   * Passes over the source before this one.
   */
  uint64_t epoch;
} bedplate_token_location;

/**
 * Options of bedplate_shard_writer_create.
 */
typedef struct bedplate_shard_writer_options {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * May be null. The tokenizer's name, which only datatrove's files record.
   */
  const char *tokenizer;
  /**
   * Not 0: every token comes with a loss mask, and the files are datatrove's.
   */
  int32_t loss_masks;
  /**
   * Must be 0.
   */
  int32_t reserved;
} bedplate_shard_writer_options;

/**
 * How a reader learns that a file is complete: one of the BEDPLATE_SAVE_ numbers.
 */
typedef int32_t bedplate_save_protocol;

/**
 * How to save.
 */
typedef struct bedplate_save_options {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * How a reader learns that the file is complete.
   */
  bedplate_save_protocol protocol;
  /**
   * Not 0: sync the file, its folder and any folders made for it, so that it survives a crash.
   */
  int32_t durable;
} bedplate_save_options;

/**
 * How a writer saves, and how much it holds.
 */
typedef struct bedplate_writer_options {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * The most bytes of tensors that it holds; 0 is 256 MiB.
   */
  size_t memory_limit;
  /**
   * As in bedplate_save_options.
   */
  bedplate_save_protocol protocol;
  /**
   * As in bedplate_save_options.
   */
  int32_t durable;
} bedplate_writer_options;

/**
 * What to expect of a saved tensor, and how to wait for it.
 */
typedef struct bedplate_output_options {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * The number of elements that the file must hold, if check_count is set.
   */
  size_t count;
  /**
   * Not 0: refuse a file that does not hold exactly `count` elements.
   */
  int32_t check_count;
  /**
   * The type that the file must hold; BEDPLATE_DTYPE_NONE accepts any.
   */
  bedplate_dtype dtype;
  /**
   * Not 0: delete the file once it has been read and accepted. A step reader also deletes the
   * marker that ends it.
   */
  int32_t remove;
  /**
   * Not 0: look every so many microseconds and do not use inotify. With 0, inotify is used, and
   * polling is added where it may miss writes, as on a network file system.
   */
  uint32_t poll_interval_us;
} bedplate_output_options;

/**
 * What a device is, and what it allows. Its strings last for good.
 */
typedef struct bedplate_metal_device_info {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * The name that finds this device: such as "native" or "apple:1". It includes any options.
   */
  const char *name;
  /**
   * One line for people, such as the compiler or the GPU's model.
   */
  const char *description;
  /**
   * Argument slots: a kernel needs one per buffer, and one for all its scalars.
   */
  size_t slots;
  /**
   * The most threads in a group.
   */
  size_t threads_per_group;
  /**
   * The most threadgroup memory that a kernel may declare, in bytes.
   */
  size_t threadgroup_bytes;
  /**
   * Threads per SIMD group.
   */
  size_t simd_width;
  /**
   * How much memory its buffers may take: what Metal recommends for a GPU, and otherwise the
   * machine's, or the limit of this process's cgroup.
   */
  size_t memory_bytes;
} bedplate_metal_device_info;

/**
 * How one kernel is called: an entry of a module's function table. This struct never grows.
 */
typedef struct bedplate_metal_function {
  /**
   * The kernel's name in the code.
   */
  const char *name;
  /**
   * TVM's names for the arguments' types: "handle" for each buffer, and then "int32", "uint32",
   * "int64" or "float32" for each scalar.
   */
  const char *const *argument_types;
  /**
   * The length of `argument_types`.
   */
  size_t argument_count;
  /**
   * What each launch value counts: "blockIdx.x" groups or "threadIdx.x" threads per group, and
   * the same for y and z. An extent with no tag is 1.
   */
  const char *const *launch_tags;
  /**
   * The length of `launch_tags`.
   */
  size_t launch_tag_count;
} bedplate_metal_function;

/**
 * Options for bedplate_metal_module_create.
 */
typedef struct bedplate_metal_module_options {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * "metal" for source, or "metallib" for Apple's binary format. Null means "metal".
   */
  const char *format;
  /**
   * The source that a metallib was built from, for bedplate_metal_module_source. May be null.
   */
  const char *source;
} bedplate_metal_module_options;

/**
 * How TVM wrote a module as bytes: one of the BEDPLATE_METAL_LAYOUT_ numbers.
 */
typedef int32_t bedplate_metal_layout;

/**
 * What a module holds. Its pointers belong to the module.
 */
typedef struct bedplate_metal_module_info {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * "metal" or "metallib".
   */
  const char *format;
  /**
   * What BEDPLATE_METAL_LAYOUT_OWN means for this module.
   */
  bedplate_metal_layout layout;
  /**
   * Always 0.
   */
  int32_t reserved;
  /**
   * The function table.
   */
  const struct bedplate_metal_function *functions;
  /**
   * The length of `functions`.
   */
  size_t function_count;
} bedplate_metal_module_info;

/**
 * Says which member of an argument's value is set: one of the BEDPLATE_METAL_ARGUMENT_ numbers.
 */
typedef int32_t bedplate_metal_argument_kind;

/**
 * An argument's value.
 */
typedef union bedplate_metal_value {
  /**
   * The first byte, with any alignment. It is written only if the kernel writes it.
   */
  void *memory;
  /**
   * A buffer from bedplate_metal_buffer_create.
   */
  const struct bedplate_metal_buffer *buffer;
  /**
   * A whole number.
   */
  int64_t integer;
  /**
   * A number that is rounded to the scalar's type.
   */
  double real;
} bedplate_metal_value;

/**
 * One argument of a launch. Buffers come first, then scalars, then one integer per launch tag.
 * This struct never grows.
 */
typedef struct bedplate_metal_argument {
  /**
   * Which member of `value` is set.
   */
  bedplate_metal_argument_kind kind;
  /**
   * The argument itself.
   */
  union bedplate_metal_value value;
  /**
   * The bytes at `value.memory`. Other kinds ignore it.
   */
  size_t length;
} bedplate_metal_argument;

/**
 * Options for bedplate_metal_source_create.
 */
typedef struct bedplate_metal_source_options {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * The file of the code. Messages name it, and `#include "..."` looks beside it. May be null.
   */
  const char *path;
  /**
   * Macros, each "NAME=REPLACEMENT", or "NAME" for 1.
   */
  const char *const *defines;
  /**
   * The length of `defines`.
   */
  size_t define_count;
  /**
   * Other folders where `#include` looks.
   */
  const char *const *include_dirs;
  /**
   * The length of `include_dirs`.
   */
  size_t include_dir_count;
} bedplate_metal_source_options;

/**
 * What a dispatch binds to one `[[buffer(n)]]`. This struct never grows.
 */
typedef struct bedplate_metal_slot {
  /**
   * BEDPLATE_METAL_ARGUMENT_NONE, _MEMORY, _BUFFER or _BYTES.
   */
  bedplate_metal_argument_kind kind;
  /**
   * What it holds, or BEDPLATE_DTYPE_NONE. A type that the kernel would misread is refused.
   */
  bedplate_dtype dtype;
  /**
   * The memory or the buffer.
   */
  union bedplate_metal_value value;
  /**
   * The bytes at `value.memory`. Other kinds ignore it.
   */
  size_t length;
  /**
   * The byte of the memory or buffer where the kernel's pointer starts.
   */
  size_t offset;
} bedplate_metal_slot;

/**
 * The sizes of a dispatch, as for Metal's dispatchThreads.
 */
typedef struct bedplate_metal_extents {
  /**
   * The sizeof of this struct.
   */
  size_t struct_size;
  /**
   * The length of `threads` and of `group_size`: 1, 2 or 3.
   */
  size_t axes;
  /**
   * Threads in the whole grid along x, y and z. With a zero, nothing runs.
   */
  const size_t *threads;
  /**
   * Threads in a group. The last group along an axis has those that are left.
   */
  const size_t *group_size;
  /**
   * The bytes of each `[[threadgroup(n)]]` parameter, by its `n`.
   */
  const size_t *threadgroup_bytes;
  /**
   * The length of `threadgroup_bytes`.
   */
  size_t threadgroup_count;
} bedplate_metal_extents;

/**
 * A loop body in the style of a NumPy ufunc. It runs `dimensions[0]` iterations, and argument `j`
 * starts at `args[j]` and moves `steps[j]` bytes each time. It may change `args` and `dimensions`.
 */
typedef void (*bedplate_kernel)(char **args, size_t *dimensions, size_t *steps, void *data);

/**
 * Success.
 */
#define BEDPLATE_OK 0

/**
 * A pointer that must not be null was null.
 */
#define BEDPLATE_ERROR_NULL_POINTER 1

/**
 * An argument or option has a value that makes no sense here.
 */
#define BEDPLATE_ERROR_INVALID_ARGUMENT 2

/**
 * An output buffer is shorter than the result.
 */
#define BEDPLATE_ERROR_BUFFER_TOO_SMALL 3

/**
 * An id or index lies outside what it selects from.
 */
#define BEDPLATE_ERROR_INDEX_OUT_OF_RANGE 4

/**
 * An element or argument type is not one that this call takes.
 */
#define BEDPLATE_ERROR_TYPE_MISMATCH 5

/**
 * A file, or a named item inside one, does not exist.
 */
#define BEDPLATE_ERROR_NOT_FOUND 6

/**
 * The system does not let this process read or write there.
 */
#define BEDPLATE_ERROR_PERMISSION_DENIED 7

/**
 * Any other failure of the operating system; see bedplate_last_errno.
 */
#define BEDPLATE_ERROR_IO 8

/**
 * A file or byte string ends before the data that it promises.
 */
#define BEDPLATE_ERROR_TRUNCATED 9

/**
 * A file or byte string is not in the expected format.
 */
#define BEDPLATE_ERROR_BAD_FORMAT 10

/**
 * The input is valid, but this library or this machine cannot serve it.
 */
#define BEDPLATE_ERROR_UNSUPPORTED 11

/**
 * A size or nesting depth is past a documented limit.
 */
#define BEDPLATE_ERROR_LIMIT_EXCEEDED 12

/**
 * Memory for the job could not be had.
 */
#define BEDPLATE_ERROR_OUT_OF_MEMORY 13

/**
 * A wait ran out of time.
 */
#define BEDPLATE_ERROR_TIMEOUT 14

/**
 * The request was cancelled, or the call interrupted, before it finished.
 */
#define BEDPLATE_ERROR_CANCELLED 15

/**
 * The work was under way in the parent when this process forked.
 */
#define BEDPLATE_ERROR_FORKED 16

/**
 * A kernel's source was refused, or the build of a kernel or an adapter failed.
 */
#define BEDPLATE_ERROR_COMPILE 17

/**
 * A kernel did something invalid while running.
 */
#define BEDPLATE_ERROR_KERNEL_FAULT 18

/**
 * A device is missing or has failed.
 */
#define BEDPLATE_ERROR_DEVICE 19

/**
 * A bug in this library stopped the call.
 */
#define BEDPLATE_ERROR_INTERNAL 20

/**
 * The writer of a generation has said that it failed; the message ends with its reason.
 */
#define BEDPLATE_ERROR_GENERATION_FAILED 21

/**
 * In options, "not stated". In reports, a type with no number here, such as a record.
 */
#define BEDPLATE_DTYPE_NONE 0

/**
 * One byte, 0 or 1.
 */
#define BEDPLATE_DTYPE_BOOL 1

/**
 * int8_t.
 */
#define BEDPLATE_DTYPE_INT8 2

/**
 * int16_t.
 */
#define BEDPLATE_DTYPE_INT16 3

/**
 * int32_t.
 */
#define BEDPLATE_DTYPE_INT32 4

/**
 * int64_t.
 */
#define BEDPLATE_DTYPE_INT64 5

/**
 * uint8_t.
 */
#define BEDPLATE_DTYPE_UINT8 6

/**
 * uint16_t.
 */
#define BEDPLATE_DTYPE_UINT16 7

/**
 * uint32_t.
 */
#define BEDPLATE_DTYPE_UINT32 8

/**
 * uint64_t.
 */
#define BEDPLATE_DTYPE_UINT64 9

/**
 * IEEE 754 binary16.
 */
#define BEDPLATE_DTYPE_FLOAT16 10

/**
 * float.
 */
#define BEDPLATE_DTYPE_FLOAT32 11

/**
 * double.
 */
#define BEDPLATE_DTYPE_FLOAT64 12

/**
 * The upper half of a float.
 */
#define BEDPLATE_DTYPE_BFLOAT16 13

/**
 * 8-bit float with 4 exponent bits and no infinities.
 */
#define BEDPLATE_DTYPE_FLOAT8_E4M3FN 14

/**
 * 8-bit float with 5 exponent bits.
 */
#define BEDPLATE_DTYPE_FLOAT8_E5M2 15

/**
 * Two floats, the real part first.
 */
#define BEDPLATE_DTYPE_COMPLEX64 16

/**
 * Two doubles, the real part first.
 */
#define BEDPLATE_DTYPE_COMPLEX128 17

/**
 * In options, "choose for each batch from what is cached". In reports, "nothing was read yet".
 */
#define BEDPLATE_IO_AUTO 0

/**
 * Copy from a mapping. A file cut short during a call raises SIGBUS. In BEDPLATE_IO_AUTO that can
 * happen only to a file that this user cannot write.
 */
#define BEDPLATE_IO_MAPPED 1

/**
 * io_uring through the page cache, or BEDPLATE_IO_PREAD where rings are refused. Never maps.
 */
#define BEDPLATE_IO_RING 2

/**
 * O_DIRECT, with or without io_uring, or BEDPLATE_IO_RING where that flag is refused. Never maps.
 */
#define BEDPLATE_IO_DIRECT 3

/**
 * Ordinary reads. Never maps.
 */
#define BEDPLATE_IO_PREAD 4

/**
 * No call has.
 */
#define BEDPLATE_SLOW_NONE 0

/**
 * Read and not mapped: the data did not seem to be cached.
 */
#define BEDPLATE_SLOW_NOT_CACHED 1

/**
 * Read and not mapped: the file was open for writing.
 */
#define BEDPLATE_SLOW_OPEN_FOR_WRITING 2

/**
 * Read and not mapped: this user can write the file, but only its owner can lease it.
 */
#define BEDPLATE_SLOW_NOT_OWNER 3

/**
 * Read and not mapped: this user can write the file, and its file system gave no lease.
 */
#define BEDPLATE_SLOW_NO_LEASE 4

/**
 * Read and not mapped: mappings, descriptors, threads or memory were short.
 */
#define BEDPLATE_SLOW_SHORTAGE 5

/**
 * Ordinary reads stood in for io_uring.
 */
#define BEDPLATE_SLOW_NO_IO_URING 6

/**
 * The page cache stood in for direct reads.
 */
#define BEDPLATE_SLOW_NO_DIRECT 7

/**
 * From the file's first bytes and its sidecars.
 */
#define BEDPLATE_TOKEN_FORMAT_AUTO 0

/**
 * The file is little-endian tokens and nothing else, whatever it looks like.
 */
#define BEDPLATE_TOKEN_FORMAT_RAW 1

/**
 * std::mt19937_64.
 */
#define BEDPLATE_TOKEN_ENGINE_MT19937_64 0

/**
 * std::mt19937, which takes the seed modulo 2^32.
 */
#define BEDPLATE_TOKEN_ENGINE_MT19937 1

/**
 * libstdc++ on Linux, and libc++ elsewhere.
 */
#define BEDPLATE_CXX_LIBRARY_PLATFORM 0

/**
 * GCC's libstdc++.
 */
#define BEDPLATE_CXX_LIBRARY_LIBSTDCXX 1

/**
 * LLVM's libc++.
 */
#define BEDPLATE_CXX_LIBRARY_LIBCXX 2

/**
 * Windows. The stream's `straddled_shard_count` counts the shards that seem to hold rows instead.
 */
#define BEDPLATE_TOKEN_PACKING_UNSTATED 0

/**
 * Windows, whatever the shards look like.
 */
#define BEDPLATE_TOKEN_PACKING_WINDOWS 1

/**
 * The rows that the shards were stored in, of length or length + 1 tokens.
 */
#define BEDPLATE_TOKEN_PACKING_ROWS 2

/**
 * One document in each row, and then padding. By default the index marks the documents.
 */
#define BEDPLATE_TOKEN_PACKING_DOCUMENTS 3

/**
 * Whole documents, put together so that little padding is needed. They are marked as above.
 */
#define BEDPLATE_TOKEN_PACKING_BEST_FIT 4

/**
 * Nothing: the stream gives no positions or cumulative lengths.
 */
#define BEDPLATE_TOKEN_DOCUMENTS_NONE 0

/**
 * Each shard's .idx or .ds.index.
 */
#define BEDPLATE_TOKEN_DOCUMENTS_INDEX 1

/**
 * `document_token` is the last token of each document.
 */
#define BEDPLATE_TOKEN_DOCUMENTS_END_TOKEN 2

/**
 * `document_token` is the first token of each document, as in llm.c's shards.
 */
#define BEDPLATE_TOKEN_DOCUMENTS_START_TOKEN 3

/**
 * The name appears only once the file is complete. A failed save leaves the previous file whole.
 */
#define BEDPLATE_SAVE_ATOMIC 0

/**
 * The original's way: the file is written under its name, and byte 0 turns from '0' to '1' last.
 * It keeps the inode and follows a symbolic link, but a save that fails loses the previous file.
 */
#define BEDPLATE_SAVE_IN_PLACE 1

/**
 * The layout that the module was read in; A for one that was created, or loaded from a file.
 */
#define BEDPLATE_METAL_LAYOUT_OWN 0

/**
 * Up to TVM 0.12, and up to 0.20 when built without Metal.
 */
#define BEDPLATE_METAL_LAYOUT_A 1

/**
 * TVM 0.21 to 0.23 built without Metal.
 */
#define BEDPLATE_METAL_LAYOUT_AX 2

/**
 * TVM 0.13 to 0.20 built with Metal.
 */
#define BEDPLATE_METAL_LAYOUT_B 3

/**
 * TVM 0.21 to 0.23 built with Metal.
 */
#define BEDPLATE_METAL_LAYOUT_BX 4

/**
 * TVM 0.24 onwards.
 */
#define BEDPLATE_METAL_LAYOUT_C 5

/**
 * `memory`, with `length`: the caller's own memory. Not for streams.
 */
#define BEDPLATE_METAL_ARGUMENT_MEMORY 1

/**
 * `buffer`.
 */
#define BEDPLATE_METAL_ARGUMENT_BUFFER 2

/**
 * `integer`: a scalar of any type that holds it, or a launch value.
 */
#define BEDPLATE_METAL_ARGUMENT_INTEGER 3

/**
 * `real`: a floating-point scalar.
 */
#define BEDPLATE_METAL_ARGUMENT_REAL 4

/**
 * Only in a bedplate_metal_slot: the kernel sees a null pointer.
 */
#define BEDPLATE_METAL_ARGUMENT_NONE 0

/**
 * Only in a bedplate_metal_slot: `memory`, with `length`, as for Metal's setBytes. A kernel that
 * writes it is refused, and a stream copies it.
 */
#define BEDPLATE_METAL_ARGUMENT_BYTES 5

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Describes this thread's most recent failure, in UTF-8; "" if there was none. Never null.
 *
 * The text lasts until the next failure on this thread or bedplate_clear_error.
 */
const char *bedplate_last_error(void);

/**
 * The status of this thread's most recent failure, for functions that cannot return one.
 */
bedplate_status bedplate_last_status(void);

/**
 * The errno behind this thread's most recent failure, or 0 if the system was not its cause.
 */
int32_t bedplate_last_errno(void);

/**
 * The file or folder behind this thread's most recent failure; "" if it concerned none. Never null.
 *
 * These are the path's own bytes, UTF-8 or not. They last as long as bedplate_last_error's text.
 */
const char *bedplate_last_path(void);

/**
 * Forgets this thread's most recent failure. A successful call does not.
 */
void bedplate_clear_error(void);

/**
 * Has this thread's calls run `check(data)` every 50 ms while they work or wait. A call that is
 * told to stop soon gives BEDPLATE_ERROR_CANCELLED, unless it was about to end. A null `check`
 * removes the one that was set. `data` may be null.
 *
 * An interrupted call consumes and queues nothing, and is done with the caller's buffers. Work
 * that was submitted or queued earlier carries on. A running native kernel, a parallel loop, a
 * single system call and the _free functions are never interrupted.
 *
 * The check runs on this thread, and may call the library. A child that it forks must not return
 * from it.
 */
void bedplate_interrupt_set_check(bedplate_interrupt_check check, void *data);

/**
 * For the Python package: has Python's main thread run signal handlers during the package's own
 * calls, whenever it has no other check. Gives BEDPLATE_ERROR_NOT_FOUND without Python.
 */
bedplate_status bedplate_interrupt_connect_python(void);

/**
 * Bytes per element of `dtype`; 0 for BEDPLATE_DTYPE_NONE and for unknown numbers.
 */
size_t bedplate_dtype_size(bedplate_dtype dtype);

/**
 * The version of the loaded library, as "major.minor.patch". The text lasts for good.
 */
const char *bedplate_library_version(void);

/**
 * The file that this library was loaded from; "" if the loader cannot say. The text lasts for good.
 */
const char *bedplate_library_path(void);

/**
 * Makes the per-user folder for built host adapters, and gives its path with no final NUL. If the
 * cache cannot be written, it is a private temporary folder that is removed when this process exits.
 *
 * `needed` receives the path's length, also on BEDPLATE_ERROR_BUFFER_TOO_SMALL. Pass a null
 * `buffer` and a `capacity` of 0 to ask for the length alone.
 */
bedplate_status bedplate_adapter_directory(char *buffer,
                                           size_t capacity,
                                           size_t *needed);

/**
 * Builds the C++17 file `source` into a shared library that is linked with this one, unless the
 * cache holds that build, and gives its path with no final NUL.
 *
 * The compiler is CXX, or else c++, g++ or clang++. If there is none, or it fails, the status is
 * BEDPLATE_ERROR_COMPILE. Processes that ask for one build at once wait for one compiler. `options`
 * may be null. The folder, `buffer`, `capacity` and `needed` are as for bedplate_adapter_directory.
 */
bedplate_status bedplate_adapter_build(const char *source,
                                       const struct bedplate_adapter_options *options,
                                       char *buffer,
                                       size_t capacity,
                                       size_t *needed);

/**
 * Fixes the default thread mask at `count`, or at the usable CPUs if `count` is below 1.
 *
 * Only the first call has any effect, and none is needed. Threads start when work needs them.
 */
void bedplate_launch_threads(int count);

/**
 * Runs `kernel`, a bedplate_kernel, over `0..dimensions[0]` and returns when all of it is done.
 *
 * Each call gets its own copy of the `inner_ndim + 1` dimensions, the first being the length of
 * its range, and of the `array_count` pointers, moved to the start of its range. Steps may be zero
 * or negative. The caller works too, and at most `num_threads` threads take part; below 1 means
 * bedplate_get_num_threads(). Calls may nest, and may come from many threads at once.
 *
 * Other threads work under the caller's floating-point modes, and the flags that they raise are
 * raised on the caller. A child forked by a kernel must not return from that kernel.
 *
 * After a null argument nothing runs; see bedplate_last_status. `args` and `steps` may be null if
 * `array_count` is 0, and `data` always.
 */
void bedplate_parallel_for(void *kernel,
                           char **args,
                           size_t *dimensions,
                           size_t *steps,
                           void *data,
                           size_t inner_ndim,
                           size_t array_count,
                           int num_threads);

/**
 * Queues one call of `kernel`, a bedplate_kernel, with exactly these arguments. They must stay
 * valid until bedplate_synchronize returns. A forked child does not inherit the queue.
 */
void bedplate_add_task(void *kernel, char **args, size_t *dimensions, size_t *steps, void *data);

/**
 * Waits for every queued call, whichever thread queued it. Within a queued call, it waits only for
 * those that this call has queued, and for theirs.
 */
void bedplate_synchronize(void);

/**
 * Does nothing: queued calls start by themselves. It completes the original's table.
 */
void bedplate_ready(void);

/**
 * Sets how many threads this thread's loops ask for; below 1 restores the default. A mask set by a
 * kernel lasts until that kernel returns.
 */
void bedplate_set_num_threads(int count);

/**
 * This thread's mask, at least 1. A kernel starts with the `num_threads` of its loop.
 */
ptrdiff_t bedplate_get_num_threads(void);

/**
 * In a kernel, a number below its loop's `num_threads` that no other unfinished call of that loop
 * has. 0 elsewhere.
 */
ptrdiff_t bedplate_get_thread_id(void);

/**
 * Sets this thread's iterations per schedule row, 0 for the default, and returns the old value.
 */
size_t bedplate_set_parallel_chunksize(size_t iterations);

/**
 * This thread's iterations per schedule row. A kernel starts with 0.
 */
size_t bedplate_get_parallel_chunksize(void);

/**
 * The rows of a schedule for the inclusive bounds `starts` and `ends`, each `ndim` long:
 * `num_threads`, or iterations / chunk size if that is more. 0 after a failure.
 */
size_t bedplate_get_sched_size(size_t num_threads,
                               size_t ndim,
                               const ptrdiff_t *starts,
                               const ptrdiff_t *ends);

/**
 * Room for a schedule of `words` words, to be given to bedplate_deallocate_sched. Null after a
 * failure.
 */
ptrdiff_t *bedplate_allocate_sched(size_t words);

/**
 * Frees the result of bedplate_allocate_sched, which may be null.
 */
void bedplate_deallocate_sched(ptrdiff_t *sched);

/**
 * Cuts the inclusive bounds `starts` and `ends` into `rows` rows of `sched`, each `ndim` starts
 * then `ndim` ends. A spare row runs from 1 to 0. `debug` is ignored: the library never prints.
 *
 * If this thread's next bedplate_parallel_for has `sched` as its first argument and no chunk size
 * was set, each thread id gets the same rows on every run.
 */
void bedplate_do_scheduling_signed(size_t ndim,
                                   const ptrdiff_t *starts,
                                   const ptrdiff_t *ends,
                                   size_t rows,
                                   ptrdiff_t *sched,
                                   ptrdiff_t debug);

/**
 * bedplate_do_scheduling_signed for a schedule of unsigned words. The arithmetic is the same.
 */
void bedplate_do_scheduling_unsigned(size_t ndim,
                                     const ptrdiff_t *starts,
                                     const ptrdiff_t *ends,
                                     size_t rows,
                                     size_t *sched,
                                     ptrdiff_t debug);

/**
 * The most threads, its caller among them, that a loop can have now.
 */
size_t bedplate_pool_get_limit(void);

/**
 * Caps the threads of every later loop in this process, the library's own too; 0 lifts the cap.
 * Masks, thread ids and results do not change.
 */
void bedplate_pool_set_limit(size_t threads);

/**
 * The default mask that bedplate_launch_threads fixed, or 0 if it has not been called.
 */
size_t bedplate_pool_get_launched(void);

/**
 * Makes a group with no tasks.
 */
bedplate_status bedplate_task_group_create(struct bedplate_task_group **out);

/**
 * Queues the call `task(data, index)`, to run under this thread's floating-point modes. `data` may
 * be null. A task may add tasks to its own group, and use other groups and loops.
 *
 * A task may not start until the group is waited for, so tasks must not wait for each other.
 */
bedplate_status bedplate_task_group_run(const struct bedplate_task_group *group,
                                        bedplate_task task,
                                        void *data,
                                        size_t index);

/**
 * bedplate_task_group_run for the call `task(copy, 0)`, where `copy` points to the task's own copy
 * of the `size` bytes at `data`, aligned like a pointer. `size` is at most that of five pointers.
 */
bedplate_status bedplate_task_group_run_copy(const struct bedplate_task_group *group,
                                             bedplate_task task,
                                             const void *data,
                                             size_t size);

/**
 * Returns when all the group's tasks have ended, and runs tasks meanwhile. The group can then be
 * used again. A task must not wait for its own group.
 */
bedplate_status bedplate_task_group_wait(const struct bedplate_task_group *group);

/**
 * Waits for the group's tasks, and frees it.
 */
void bedplate_task_group_free(struct bedplate_task_group *group);

/**
 * Makes the calls `task(data, 0)` to `task(data, count - 1)` as the tasks of a group, and waits for
 * them. It is for a few calls, as in a recursion; `count` is at most 4096. `data` may be null.
 */
bedplate_status bedplate_pool_invoke(bedplate_task task, void *data, size_t count);

/**
 * Makes the same calls at the same time, each on a thread of its own, so they may wait for each
 * other. This thread makes the first. `count` is at most 4096, and `data` may be null.
 *
 * Extra threads are started when too few workers are free, whatever the pool's limit. If the system
 * refuses one, no call is made, and the status is BEDPLATE_ERROR_IO.
 */
bedplate_status bedplate_pool_run_together(bedplate_task task, void *data, size_t count);

/**
 * Makes each OpenBLAS that is loaded run its threaded calls on the pool, for good. Any other BLAS
 * is left alone. Call it again after loading another, while no BLAS call is running.
 *
 * Gives a JSON list, with no final NUL, of every BLAS found: its `path` and `name`, whether it is
 * `shared`, and if not, the `reason`. `needed` receives its length. With a null `buffer` and a
 * `capacity` of 0 it shares and gives the length alone.
 */
bedplate_status bedplate_blas_share(char *buffer, size_t capacity, size_t *needed);

/**
 * Starts recording. Profiles may overlap.
 */
bedplate_status bedplate_profile_create(struct bedplate_profile **out);

/**
 * Stops recording, and gives JSON in `format`, a BEDPLATE_PROFILE_ number, with no final NUL. A
 * loop is named by its kernel's exported symbol, or else by its file and offset.
 *
 * `needed` receives the length, also on BEDPLATE_ERROR_BUFFER_TOO_SMALL. Pass a null `buffer` and a
 * `capacity` of 0 to ask for the length alone.
 */
bedplate_status bedplate_profile_report(const struct bedplate_profile *profile,
                                        uint32_t format,
                                        char *buffer,
                                        size_t capacity,
                                        size_t *needed);

/**
 * Stops recording, and frees the profile.
 */
void bedplate_profile_free(struct bedplate_profile *profile);

/**
 * Lets bedplate_numba_parallel_for carry Python exceptions from workers to its caller.
 */
bedplate_status bedplate_numba_connect(const struct bedplate_numba_interpreter *interpreter);

/**
 * Stands in for Numba's numba_gil_ensure, after bedplate_numba_connect. It stores the result of
 * PyGILState_Ensure in `state`.
 */
void bedplate_numba_gil_ensure(int *state);

/**
 * Stands in for Numba's numba_gil_release, after bedplate_numba_connect. `state` points to the
 * result of the matching PyGILState_Ensure.
 */
void bedplate_numba_gil_release(const int *state);

/**
 * For the Python package, with the GIL held: sets the exception that made this thread's last
 * described loop fail, if there is one.
 */
void bedplate_numba_restore_exception(void);

/**
 * Stands in for Numba's numba_get_np_random_state: in a loop, each thread id has a generator.
 * Null unless bedplate_numba_connect was given Numba's own functions.
 */
void *bedplate_numba_get_numpy_random_state(void);

/**
 * The same for numba_get_py_random_state.
 */
void *bedplate_numba_get_python_random_state(void);

/**
 * bedplate_parallel_for, except that a loop whose last argument feeds another (`ufunc.reduce`,
 * `accumulate`) runs in order, that a `prange`'s schedule of one row is cut up as it runs, and that
 * a Python exception or Ctrl-C stops the loop and reaches its caller.
 */
void bedplate_numba_parallel_for(void *kernel,
                                 char **args,
                                 size_t *dimensions,
                                 size_t *steps,
                                 void *data,
                                 size_t inner_ndim,
                                 size_t array_count,
                                 int num_threads);

/**
 * bedplate_get_sched_size, except that with no chunk size it gives one row.
 */
size_t bedplate_numba_get_sched_size(size_t num_threads,
                                     size_t ndim,
                                     const ptrdiff_t *starts,
                                     const ptrdiff_t *ends);

/**
 * Opens the array in the file at `path`, read-only unless a flag says otherwise. The format is told
 * from the contents, or for .fbin, .fvecs and their kin from the name.
 *
 * If there is no such file, `path` may be a glob pattern. Its matches are the shards of one
 * table, with part-2 before part-10. It may also be the index of a safetensors checkpoint.
 *
 * With null options, rows come exactly as the file stores them, big-endian ones too.
 */
bedplate_status bedplate_npy_create(const char *path,
                                    const struct bedplate_npy_options *options,
                                    struct bedplate_npy **out);

/**
 * Makes a view of `array` that delivers `dtype`, converting rows as it gathers them.
 *
 * float16, bfloat16, the float8 types, int8 and uint8 become float32, and float32 becomes float16
 * or bfloat16. A float32 result is multiplied by `scales`, which are copied: there may be none,
 * one for all the rows, or one for each. The two share their files and counters, and each is
 * freed with bedplate_npy_free, in any order. A view is read-only, and does not grow.
 */
bedplate_status bedplate_npy_astype(const struct bedplate_npy *array,
                                    bedplate_dtype dtype,
                                    const float *scales,
                                    size_t scale_count,
                                    struct bedplate_npy **out);

/**
 * Writes the rows `ids[0..count]` one after another to `out`, which holds `out_bytes`.
 *
 * Ids may repeat and come in any order, and negative ones count from the end. They are all
 * checked before anything is read or written. May be called from inside a parallel region.
 */
bedplate_status bedplate_npy_index_select(const struct bedplate_npy *array,
                                          const int64_t *ids,
                                          size_t count,
                                          void *out,
                                          size_t out_bytes);

/**
 * As bedplate_npy_index_select, but reads and writes only `length` elements of each row.
 *
 * The part of the row `ids[i]` begins at its element `starts[i]`, counted from 0 in C order.
 */
bedplate_status bedplate_npy_select_parts(const struct bedplate_npy *array,
                                          const int64_t *ids,
                                          const int64_t *starts,
                                          size_t count,
                                          size_t length,
                                          void *out,
                                          size_t out_bytes);

/**
 * Writes the `count` rows `first`, `first + step`, ... to `out`. None of them may be negative.
 */
bedplate_status bedplate_npy_slice(const struct bedplate_npy *array,
                                   int64_t first,
                                   int64_t step,
                                   size_t count,
                                   void *out,
                                   size_t out_bytes);

/**
 * Fills in the array's shape and type.
 */
bedplate_status bedplate_npy_get_info(const struct bedplate_npy *array,
                                      struct bedplate_npy_info *info);

/**
 * Fills in the array's counters.
 */
bedplate_status bedplate_npy_get_stats(const struct bedplate_npy *array,
                                       struct bedplate_npy_stats *stats);

/**
 * Frees the array. Its pending requests carry on, and the file is closed after the last.
 */
void bedplate_npy_free(struct bedplate_npy *array);

/**
 * Starts bedplate_npy_index_select in the background. Bad ids or a short `out` fail here.
 *
 * `ids` is copied. `out` belongs to the request until it has finished or been freed.
 */
bedplate_status bedplate_npy_submit(const struct bedplate_npy *array,
                                    const int64_t *ids,
                                    size_t count,
                                    void *out,
                                    size_t out_bytes,
                                    struct bedplate_npy_request **request);

/**
 * Sets `finished` to 1 if bedplate_npy_request_wait would return at once, else to 0.
 */
bedplate_status bedplate_npy_request_poll(const struct bedplate_npy_request *request,
                                          int32_t *finished);

/**
 * Waits for the gather and returns its status, as often as asked.
 *
 * Any status but BEDPLATE_ERROR_TIMEOUT means that the request has finished with `out`. The
 * exception is a wait that this thread's interrupt check stops: that gives BEDPLATE_ERROR_CANCELLED
 * while the gather carries on, and bedplate_npy_request_poll tells the two apart.
 */
bedplate_status bedplate_npy_request_wait(const struct bedplate_npy_request *request,
                                          int64_t timeout_ms);

/**
 * Asks the gather to stop, without waiting. It ends in BEDPLATE_ERROR_CANCELLED, or in success
 * if it was too late.
 */
bedplate_status bedplate_npy_request_cancel(const struct bedplate_npy_request *request);

/**
 * Cancels the gather, waits until nothing can write to its output any more, and frees it.
 */
void bedplate_npy_request_free(struct bedplate_npy_request *request);

/**
 * Writes `count` rows, which lie one after another in `rows`, to the rows `ids[0..count]`.
 *
 * The rows have the type that a gather delivers, and `rows_bytes` is exactly their size. Negative
 * ids count from the end, and a repeated id gets the last of its rows. All ids are checked before
 * anything is written. After a later failure, some rows may have been written.
 */
bedplate_status bedplate_npy_scatter(const struct bedplate_npy *array,
                                     const int64_t *ids,
                                     size_t count,
                                     const void *rows,
                                     size_t rows_bytes);

/**
 * bedplate_npy_scatter of only some bytes of each row: those whose byte in `mask`, which is as long
 * as `rows`, is not 0. A repeated id gets the marked bytes of each of its rows, in order. Such
 * calls take turns in all processes, so each may fill its own columns.
 */
bedplate_status bedplate_npy_scatter_masked(const struct bedplate_npy *array,
                                            const int64_t *ids,
                                            size_t count,
                                            const void *rows,
                                            size_t rows_bytes,
                                            const uint8_t *mask);

/**
 * Adds `count` rows to the end of a .npy file: all of them, or after a failure none.
 *
 * Appenders in any process take turns. `first_id`, which may be null, is set to the id of the first
 * new row. The array then has every row up to the last new one, also those that others appended.
 */
bedplate_status bedplate_npy_append(const struct bedplate_npy *array,
                                    size_t count,
                                    const void *rows,
                                    size_t rows_bytes,
                                    int64_t *first_id);

/**
 * Waits until the disk has all that was written. Others see a write, and it survives the end of
 * the process, without this.
 */
bedplate_status bedplate_npy_flush(const struct bedplate_npy *array);

/**
 * Takes in the rows that others have appended to a .npy file. The array is writable, or was opened
 * with BEDPLATE_NPY_CONCURRENT_WRITES.
 */
bedplate_status bedplate_npy_refresh(const struct bedplate_npy *array);

/**
 * Opens a token file, or a folder's shards. One must hold more than `context_length` tokens.
 */
bedplate_status bedplate_token_loader_create(const char *path,
                                             size_t context_length,
                                             uint64_t seed,
                                             const struct bedplate_token_loader_options *options,
                                             struct bedplate_token_loader **out);

/**
 * Closes the file.
 */
void bedplate_token_loader_free(struct bedplate_token_loader *loader);

/**
 * How many tokens the file holds; 0 for a null loader.
 */
uint64_t bedplate_token_loader_token_count(const struct bedplate_token_loader *loader);

/**
 * Counts its files that have a loss mask beside them, which only a stream can apply.
 */
bedplate_status bedplate_token_loader_count_masks(const struct bedplate_token_loader *loader,
                                                  size_t *out);

/**
 * Writes `batch` rows of `length` tokens that start uniformly at random.
 *
 * A call that fails leaves the generator where it was.
 */
bedplate_status bedplate_token_loader_next_batch(const struct bedplate_token_loader *loader,
                                                 size_t batch,
                                                 size_t length,
                                                 const struct bedplate_token_buffers *buffers);

/**
 * As bedplate_token_stream_undo, for bedplate_token_loader_next_batch.
 */
int32_t bedplate_token_loader_undo(const struct bedplate_token_loader *loader);

/**
 * Writes batch `index` of a walk through the file. It does not use the generator.
 *
 * Row b starts at ((index * batch + b) * length) mod (tokens - length - 1), or at 0 where that
 * modulus is 0.
 */
bedplate_status bedplate_token_loader_seq_batch(const struct bedplate_token_loader *loader,
                                                int64_t index,
                                                size_t batch,
                                                size_t length,
                                                const struct bedplate_token_buffers *buffers);

/**
 * Reports how the rows so far were read.
 */
bedplate_status bedplate_token_loader_get_stats(const struct bedplate_token_loader *loader,
                                                struct bedplate_token_stats *out);

/**
 * Opens every shard of `sources`, for batches of `batch` rows per rank and `length` tokens per row.
 */
bedplate_status bedplate_token_stream_create(const struct bedplate_token_source *sources,
                                             size_t source_count,
                                             size_t batch,
                                             size_t length,
                                             const struct bedplate_token_stream_options *options,
                                             struct bedplate_token_stream **out);

/**
 * Closes the shards.
 */
void bedplate_token_stream_free(struct bedplate_token_stream *stream);

/**
 * Writes this rank's part of the next global batch, and describes it in `out`, which may be null.
 *
 * A call that fails does not advance. BEDPLATE_ERROR_INDEX_OUT_OF_RANGE means only that the stream
 * has ended.
 */
bedplate_status bedplate_token_stream_next_batch(const struct bedplate_token_stream *stream,
                                                 const struct bedplate_token_buffers *buffers,
                                                 struct bedplate_token_batch *out);

/**
 * Takes back the batch that this thread got last, so that it comes again: for a host that is
 * interrupted before it can use it.
 *
 * Returns 1, or 0 if it cannot: the stream has moved since, or that batch was not from this stream.
 */
int32_t bedplate_token_stream_undo(const struct bedplate_token_stream *stream);

/**
 * Gives the state after the batches written so far, as JSON with no final NUL.
 *
 * It is the same on every rank. `needed` receives its length, also on
 * BEDPLATE_ERROR_BUFFER_TOO_SMALL. Pass a null `buffer` and a `capacity` of 0 to ask for that alone.
 *
 * With a stride it is one worker's state, not the run's: see bedplate_token_stream_set_stride.
 */
bedplate_status bedplate_token_stream_save_state(const struct bedplate_token_stream *stream,
                                                 char *buffer,
                                                 size_t capacity,
                                                 size_t *needed);

/**
 * Carries on from a saved state of `state_bytes` bytes.
 *
 * A state with other data, weights, seed, length or global batch is refused, and nothing changes.
 */
bedplate_status bedplate_token_stream_load_state(const struct bedplate_token_stream *stream,
                                                 const char *state,
                                                 size_t state_bytes);

/**
 * As bedplate_token_stream_load_state, but the stream may have other weights, more shards or
 * sources, or another length or global batch than the state.
 *
 * Each source goes on with the tokens that its epoch has not yet given. Later states record the
 * change, so they load with either function.
 */
bedplate_status bedplate_token_stream_load_state_with_changes(const struct bedplate_token_stream *stream,
                                                              const char *state,
                                                              size_t state_bytes);

/**
 * Makes the next global batch start at `position`, which is below 2^63.
 */
bedplate_status bedplate_token_stream_seek(const struct bedplate_token_stream *stream,
                                           uint64_t position);

/**
 * From now on, gives one global batch in every `stride`.
 *
 * To split a rank's batches among n workers, worker w seeks w global batches on and sets n.
 *
 * Each batch then moves the position on by `stride` global batches, whether or not anyone consumes
 * those between. A saved state holds that position and no stride, so it resumes only this worker,
 * once the stride is set again. To save the whole run, take a stream that is not being read, seek
 * it to the run's start plus the batches consumed times the global batch, and save that one.
 */
bedplate_status bedplate_token_stream_set_stride(const struct bedplate_token_stream *stream,
                                                 uint64_t stride);

/**
 * Reports the stream's size and progress.
 */
bedplate_status bedplate_token_stream_get_info(const struct bedplate_token_stream *stream,
                                               struct bedplate_token_stream_info *out);

/**
 * Reports where the sample at `position` comes from, without reading it or moving the stream.
 */
bedplate_status bedplate_token_stream_locate(const struct bedplate_token_stream *stream,
                                             uint64_t position,
                                             struct bedplate_token_location *out);

/**
 * Says where the rows of all ranks come from in one step, without moving the stream. `step` counts
 * global batches from the position `origin`, and from 0.
 *
 * It gives JSON, as bedplate_token_stream_save_state does. Each of its "rows" has "position",
 * "source", "epoch" and "parts". A part lies in one document, and has "shard", "start", "length",
 * "document", "ids" and "targets". The last two are null if `with_tokens` is 0, and "document" if
 * the shard has no index.
 */
bedplate_status bedplate_token_stream_describe_step(const struct bedplate_token_stream *stream,
                                                    uint64_t origin,
                                                    uint64_t step,
                                                    int32_t with_tokens,
                                                    char *buffer,
                                                    size_t capacity,
                                                    size_t *needed);

/**
 * Gives the absolute path of a shard, with no final NUL, as bedplate_token_stream_save_state does.
 */
bedplate_status bedplate_token_stream_shard_path(const struct bedplate_token_stream *stream,
                                                 size_t shard,
                                                 char *buffer,
                                                 size_t capacity,
                                                 size_t *needed);

/**
 * Reports how the rows so far were read.
 */
bedplate_status bedplate_token_stream_get_stats(const struct bedplate_token_stream *stream,
                                                struct bedplate_token_stats *out);

/**
 * Begins a shard: Megatron's `prefix`.bin and .idx, or with loss masks datatrove's `prefix`.ds,
 * .ds.index, .ds.loss and .ds.metadata. They appear only in bedplate_shard_writer_finish.
 *
 * A token takes two bytes up to a `vocab_size` of 65536, and four up to 2^31.
 */
bedplate_status bedplate_shard_writer_create(const char *prefix,
                                             uint64_t vocab_size,
                                             const struct bedplate_shard_writer_options *options,
                                             struct bedplate_shard_writer **out);

/**
 * Frees the writer. A shard that was not finished leaves no file.
 */
void bedplate_shard_writer_free(struct bedplate_shard_writer *writer);

/**
 * Appends `count` tokens of any integer `dtype`.
 *
 * `loss_mask` has a byte for each token, where 0 leaves it out of the loss. It is null for a shard
 * without loss masks. `ends` says, in order, after how many of these tokens each document ends;
 * tokens after the last begin a document that the next call continues.
 *
 * A bad argument changes nothing. A failure to write discards the shard.
 */
bedplate_status bedplate_shard_writer_write(const struct bedplate_shard_writer *writer,
                                            const void *tokens,
                                            size_t count,
                                            bedplate_dtype dtype,
                                            const uint8_t *loss_mask,
                                            const uint64_t *ends,
                                            size_t end_count);

/**
 * Ends an open document, syncs the files and gives them their names, replacing an older shard.
 *
 * The data file is named last, so it is never seen without its sidecars. Whether this succeeds or
 * fails, the writer can then only be freed.
 */
bedplate_status bedplate_shard_writer_finish(const struct bedplate_shard_writer *writer);

/**
 * Saves the `count` elements at `x` for another process, atomically, making missing folders.
 *
 * The file's name is `file_path`, then _rank_R, _batch_B and _step_S, each left out if its number
 * is negative. `dtype` must be float32, int64 or int32. Unless null, `out` receives a copy of the
 * elements after a successful save; it may be `x`. A file over the process's size limit is an
 * error (EFBIG), and raises no SIGXFSZ.
 */
bedplate_status bedplate_save_with_output(const void *x,
                                          size_t count,
                                          bedplate_dtype dtype,
                                          int32_t batch_idx,
                                          int64_t step_idx,
                                          const char *file_path,
                                          int64_t rank_id,
                                          void *out);

/**
 * bedplate_save_with_output, in place or durably if `options` say so.
 */
bedplate_status bedplate_save_with_options(const void *x,
                                           size_t count,
                                           bedplate_dtype dtype,
                                           int32_t batch_idx,
                                           int64_t step_idx,
                                           const char *file_path,
                                           int64_t rank_id,
                                           void *out,
                                           const struct bedplate_save_options *options);

/**
 * The name that bedplate_save_with_output gives the file for these arguments, with no final NUL.
 *
 * `needed` receives the name's length, also on BEDPLATE_ERROR_BUFFER_TOO_SMALL. Pass a null
 * `buffer` and a `capacity` of 0 to ask for the length alone.
 */
bedplate_status bedplate_output_path(int32_t batch_idx,
                                     int64_t step_idx,
                                     const char *file_path,
                                     int64_t rank_id,
                                     char *buffer,
                                     size_t capacity,
                                     size_t *needed);

/**
 * Makes a writer.
 */
bedplate_status bedplate_writer_create(const struct bedplate_writer_options *options,
                                       struct bedplate_writer **out);

/**
 * Queues what bedplate_save_with_output would do. `x` is free for reuse on return.
 *
 * Waits up to `timeout_ms` while the writer is full; after a timeout, an interruption or a bad
 * argument nothing is queued. A call that reports an earlier save's failure has still queued its
 * own. A tensor over the memory limit is written by this call, after those before it. A relative
 * `file_path` is resolved now.
 */
bedplate_status bedplate_writer_save(const struct bedplate_writer *writer,
                                     const void *x,
                                     size_t count,
                                     bedplate_dtype dtype,
                                     int32_t batch_idx,
                                     int64_t step_idx,
                                     const char *file_path,
                                     int64_t rank_id,
                                     int64_t timeout_ms);

/**
 * Queues what bedplate_save_finish would do, behind the saves so far and by the rules of
 * bedplate_writer_save. If one of the generation's steps could not be saved, the marker says that
 * it failed there.
 */
bedplate_status bedplate_writer_finish(const struct bedplate_writer *writer,
                                       int32_t batch_idx,
                                       int64_t last_step,
                                       const char *file_path,
                                       int64_t rank_id,
                                       const char *error,
                                       int64_t timeout_ms);

/**
 * Waits for the saves queued before this call, and reports the failures not yet reported.
 */
bedplate_status bedplate_writer_flush(const struct bedplate_writer *writer, int64_t timeout_ms);

/**
 * Marks the saves that are queued now. Use it to flush in several short steps: repeated calls of
 * bedplate_writer_flush may never catch up with another thread that keeps saving.
 */
bedplate_status bedplate_writer_mark(const struct bedplate_writer *writer, uint64_t *out);

/**
 * As bedplate_writer_flush, without waiting for saves queued after `mark`.
 */
bedplate_status bedplate_writer_flush_to(const struct bedplate_writer *writer,
                                         uint64_t mark,
                                         int64_t timeout_ms);

/**
 * Refuses further saves, flushes and releases the writer's memory. It may be called again.
 */
bedplate_status bedplate_writer_close(const struct bedplate_writer *writer, int64_t timeout_ms);

/**
 * Closes the writer, waiting without limit, and frees it. A failure goes to bedplate_last_error.
 */
void bedplate_writer_free(struct bedplate_writer *writer);

/**
 * Waits until `path` is a complete saved tensor, and reads it. Its folder need not exist yet.
 *
 * A file that is empty or flagged '0' is waited for. One that can never become valid gives
 * BEDPLATE_ERROR_BAD_FORMAT or BEDPLATE_ERROR_TRUNCATED at once, and is never removed.
 */
bedplate_status bedplate_output_read(const char *path,
                                     const struct bedplate_output_options *options,
                                     int64_t timeout_ms,
                                     struct bedplate_output **out);

/**
 * The type of the elements; BEDPLATE_DTYPE_NONE for null.
 */
bedplate_dtype bedplate_output_dtype(const struct bedplate_output *output);

/**
 * The number of elements; 0 for null. The format stores no shape.
 */
size_t bedplate_output_count(const struct bedplate_output *output);

/**
 * The elements, aligned for their type; null for null. The handle's owner may change them.
 */
void *bedplate_output_data(const struct bedplate_output *output);

/**
 * The step of an output from a step reader; -1 for any other, and for null.
 */
int64_t bedplate_output_step(const struct bedplate_output *output);

/**
 * Frees an output and its elements.
 */
void bedplate_output_free(struct bedplate_output *output);

/**
 * Makes a reader of what bedplate_save_with_output writes for these arguments, from `first_step`
 * to before `stop_step`, or without end if that is negative. A relative `file_path` is
 * resolved now.
 */
bedplate_status bedplate_step_reader_create(int32_t batch_idx,
                                            int64_t first_step,
                                            int64_t stop_step,
                                            const char *file_path,
                                            int64_t rank_id,
                                            const struct bedplate_output_options *options,
                                            struct bedplate_step_reader **out);

/**
 * bedplate_output_read for the next step. After any failure, that step is still the next.
 *
 * BEDPLATE_ERROR_INDEX_OUT_OF_RANGE means only that the reader is at its stop_step, or past the
 * last step that bedplate_save_finish gave. Threads that share a reader each get different steps.
 */
bedplate_status bedplate_step_reader_next(const struct bedplate_step_reader *reader,
                                          int64_t timeout_ms,
                                          struct bedplate_output **out);

/**
 * bedplate_step_reader_next for an event loop. It never waits for a file.
 *
 * BEDPLATE_ERROR_TIMEOUT means "not yet": `key` is added to `set` once it is worth calling again.
 * No other result arranges that, so call it until it fails.
 */
bedplate_status bedplate_step_reader_poll(const struct bedplate_step_reader *reader,
                                          const struct bedplate_ready_set *set,
                                          uint64_t key,
                                          struct bedplate_output **out);

/**
 * The step that comes next; -1 for null.
 */
int64_t bedplate_step_reader_position(const struct bedplate_step_reader *reader);

/**
 * Makes `step` the next, to pass over a bad file or to start again.
 */
bedplate_status bedplate_step_reader_seek(const struct bedplate_step_reader *reader, int64_t step);

/**
 * Frees a reader.
 */
void bedplate_step_reader_free(struct bedplate_step_reader *reader);

/**
 * Tells step readers that no step comes after `last_step`, which is -1 or more.
 *
 * With a null `error`, a reader ends after that step. Otherwise it gives
 * BEDPLATE_ERROR_GENERATION_FAILED with that text, cut to 64 KiB, once it has read the steps that
 * are there. The marker is a hidden file beside the steps, and is always saved atomically.
 */
bedplate_status bedplate_save_finish(int32_t batch_idx,
                                     int64_t last_step,
                                     const char *file_path,
                                     int64_t rank_id,
                                     const char *error,
                                     const struct bedplate_save_options *options);

/**
 * Removes every step's file for these arguments, and their marker, as an earlier run may have left
 * them. Call it before the writer and the readers start. The folder need not exist.
 */
bedplate_status bedplate_save_clear(int32_t batch_idx, const char *file_path, int64_t rank_id);

/**
 * Makes an empty set.
 */
bedplate_status bedplate_ready_set_create(struct bedplate_ready_set **out);

/**
 * A descriptor for poll, select or epoll, which is readable while the set holds keys.
 *
 * It stays the set's: do not read or close it. If it has been closed, this gives a new one.
 */
bedplate_status bedplate_ready_set_descriptor(const struct bedplate_ready_set *set, int32_t *out);

/**
 * Moves up to `key_capacity` keys to `keys`, oldest first, and their number to `count`.
 *
 * It never waits. With an edge-triggered loop, call it until `count` is less than `key_capacity`.
 * If the descriptor has been closed, it gives BEDPLATE_ERROR_IO until a new one is asked for.
 */
bedplate_status bedplate_ready_set_take(const struct bedplate_ready_set *set,
                                        uint64_t *keys,
                                        size_t key_capacity,
                                        size_t *count);

/**
 * Frees a set and closes its descriptor. Its readers may be freed before or after.
 */
void bedplate_ready_set_free(struct bedplate_ready_set *set);

/**
 * Describes the device of that name. Every `device` argument is one of these names:
 *
 * "native"   compiles kernels for this CPU. It does not check them: a module run on it is trusted.
 * "checked"  interprets kernels, and reports their faults as BEDPLATE_ERROR_KERNEL_FAULT.
 * "strict"   is checked with every rule on, and needs clang. "strict:KEY=VALUE,..." gives it options.
 * "apple"    a Mac's first GPU; "apple:1" is its second. This device has never been run.
 * "auto"     or null: the one that BEDPLATE_METAL_DEVICE names, else native where there is a
 *            compiler, else checked.
 */
bedplate_status bedplate_metal_device_find(const char *device,
                                           struct bedplate_metal_device_info *info);

/**
 * Describes one of the devices that work on this machine, counting from 0. Strict is left out.
 *
 * Past the last it gives BEDPLATE_ERROR_INDEX_OUT_OF_RANGE.
 */
bedplate_status bedplate_metal_device_at(size_t index, struct bedplate_metal_device_info *info);

/**
 * Allocates `length` zeros. Any device can use the buffer; a GPU uses its own without copying.
 */
bedplate_status bedplate_metal_buffer_create(const char *device,
                                             size_t length,
                                             struct bedplate_metal_buffer **out);

/**
 * The buffer's length in bytes; 0 for null.
 */
size_t bedplate_metal_buffer_length(const struct bedplate_metal_buffer *buffer);

/**
 * The buffer's bytes, aligned to 64. Leave them alone while queued work uses the buffer.
 *
 * Null for a null or empty buffer.
 */
void *bedplate_metal_buffer_data(const struct bedplate_metal_buffer *buffer);

/**
 * Frees a buffer. Work that is already queued keeps its memory for as long as it needs it.
 */
void bedplate_metal_buffer_free(struct bedplate_metal_buffer *buffer);

/**
 * Makes a module from code and a function table, copying both. Nothing is compiled yet.
 *
 * In source, a line "// Function: NAME" starts the code of that kernel, which runs to the next
 * such line. A kernel with no such line is compiled from all of `code`.
 */
bedplate_status bedplate_metal_module_create(const void *code,
                                             size_t length,
                                             const struct bedplate_metal_function *functions,
                                             size_t function_count,
                                             const struct bedplate_metal_module_options *options,
                                             struct bedplate_metal_module **out);

/**
 * Reads a module that TVM serialised, in any of its layouts.
 */
bedplate_status bedplate_metal_module_from_bytes(const void *bytes,
                                                 size_t length,
                                                 struct bedplate_metal_module **out);

/**
 * Serialises a module. `needed` receives the length, also on BEDPLATE_ERROR_BUFFER_TOO_SMALL. Pass
 * a null `buffer` and a `capacity` of 0 to ask for the length alone.
 */
bedplate_status bedplate_metal_module_to_bytes(const struct bedplate_metal_module *module,
                                               bedplate_metal_layout layout,
                                               void *buffer,
                                               size_t capacity,
                                               size_t *needed);

/**
 * Reads the code in `path`, and the function table in its sidecar: the same path with
 * ".tvm_meta.json" in place of its extension. A null `format` goes by the extension.
 */
bedplate_status bedplate_metal_module_load(const char *path,
                                           const char *format,
                                           struct bedplate_metal_module **out);

/**
 * Writes the two files that bedplate_metal_module_load reads. `format`, or if it is null the
 * extension, must be the module's own format.
 *
 * A save that is killed leaves the old pair, the new pair, or an empty sidecar that does not load.
 * Saves and loads of one path wait for another save, and give BEDPLATE_ERROR_TIMEOUT after 10 s.
 */
bedplate_status bedplate_metal_module_save(const struct bedplate_metal_module *module,
                                           const char *path,
                                           const char *format);

/**
 * Describes a module.
 */
bedplate_status bedplate_metal_module_get_info(const struct bedplate_metal_module *module,
                                               struct bedplate_metal_module_info *info);

/**
 * Gives the module's code if `format` is the module's format. For any other `format`, or null, it
 * gives the separate source if there is one, else the code if it is source, else nothing.
 *
 * No NUL is added. `buffer`, `capacity` and `needed` are as in bedplate_metal_module_to_bytes.
 */
bedplate_status bedplate_metal_module_source(const struct bedplate_metal_module *module,
                                             const char *format,
                                             void *buffer,
                                             size_t capacity,
                                             size_t *needed);

/**
 * Gives the code that the kernel `name` is compiled from. Line numbers in messages count in it.
 *
 * No NUL is added. `buffer`, `capacity` and `needed` are as in bedplate_metal_module_to_bytes.
 */
bedplate_status bedplate_metal_module_kernel_code(const struct bedplate_metal_module *module,
                                                  const char *name,
                                                  void *buffer,
                                                  size_t capacity,
                                                  size_t *needed);

/**
 * Checks and builds every kernel for `device`, several at a time, and returns the first failure.
 *
 * Without it, each kernel is built on its first launch.
 */
bedplate_status bedplate_metal_module_prepare(const struct bedplate_metal_module *module,
                                              const char *device);

/**
 * Frees a module.
 */
void bedplate_metal_module_free(struct bedplate_metal_module *module);

/**
 * Reads the Metal modules of an exported library or object file, ELF or Mach-O, for any CPU.
 *
 * The file is read as data: none of its code is loaded or run.
 */
bedplate_status bedplate_metal_library_load(const char *path, struct bedplate_metal_library **out);

/**
 * The number of Metal modules in the library; 0 for null.
 */
size_t bedplate_metal_library_count(const struct bedplate_metal_library *library);

/**
 * Makes a module from the one at `index` in the library. It outlives the library.
 */
bedplate_status bedplate_metal_library_module(const struct bedplate_metal_library *library,
                                              size_t index,
                                              struct bedplate_metal_module **out);

/**
 * Frees a library.
 */
void bedplate_metal_library_free(struct bedplate_metal_library *library);

/**
 * Looks a kernel up and checks its source. A name that the module lacks sets `out` to null, and
 * is not an error. For `device`, see bedplate_metal_device_find.
 *
 * On Linux, a shared library's static initialiser or destructor may look up, prepare and launch
 * kernels, and wait for streams.
 */
bedplate_status bedplate_metal_kernel_find(const struct bedplate_metal_module *module,
                                           const char *name,
                                           const char *device,
                                           struct bedplate_metal_kernel **out);

/**
 * The element type that the source declares for buffer `index`; a vector's is its component's.
 *
 * BEDPLATE_DTYPE_NONE where that is not known, as for a metallib or a buffer that is never used.
 */
bedplate_dtype bedplate_metal_kernel_buffer_dtype(const struct bedplate_metal_kernel *kernel,
                                                  size_t index);

/**
 * Runs a kernel, building it first if need be, and returns when it has finished.
 *
 * It is not ordered with any stream. A launch value of 0 counts as 1.
 */
bedplate_status bedplate_metal_kernel_launch(const struct bedplate_metal_kernel *kernel,
                                             const struct bedplate_metal_argument *arguments,
                                             size_t count);

/**
 * Frees a kernel. Launches that are already queued still run.
 */
void bedplate_metal_kernel_free(struct bedplate_metal_kernel *kernel);

/**
 * Preprocesses `code`, and finds its kernels. If `code` is null, it reads `options->path`.
 *
 * Without clang it returns BEDPLATE_ERROR_NOT_FOUND, and the message says how to install it.
 */
bedplate_status bedplate_metal_source_create(const void *code,
                                             size_t length,
                                             const struct bedplate_metal_source_options *options,
                                             struct bedplate_metal_source **out);

/**
 * Copies out the names of its kernels, each followed by a line feed.
 */
bedplate_status bedplate_metal_source_kernel_names(const struct bedplate_metal_source *source,
                                                   void *buffer,
                                                   size_t capacity,
                                                   size_t *needed);

/**
 * Type-checks every kernel. BEDPLATE_ERROR_COMPILE's message lists the errors.
 */
bedplate_status bedplate_metal_source_check(const struct bedplate_metal_source *source);

/**
 * Compiles kernels on all CPUs, and keeps none. BEDPLATE_ERROR_COMPILE's message names each that
 * fails, with its errors.
 *
 * With a `name_count` of 0 it takes every kernel. `constants` and `device` are as for
 * bedplate_metal_pipeline_create, and a function constant that is not given is 1.
 */
bedplate_status bedplate_metal_source_compile_all(const struct bedplate_metal_source *source,
                                                  const char *const *names,
                                                  size_t name_count,
                                                  const char *const *constants,
                                                  size_t constant_count,
                                                  const char *device);

/**
 * Frees a source. Its pipelines stay usable.
 */
void bedplate_metal_source_free(struct bedplate_metal_source *source);

/**
 * Compiles the kernel `name`. For `device`, see bedplate_metal_device_find; "apple" is refused.
 *
 * Each function constant is "KEY=VALUE". The key is its name or index. The value is a decimal
 * number, "true" or "false", or for a vector several with commas between.
 */
bedplate_status bedplate_metal_pipeline_create(const struct bedplate_metal_source *source,
                                               const char *name,
                                               const char *const *constants,
                                               size_t constant_count,
                                               const char *device,
                                               struct bedplate_metal_pipeline **out);

/**
 * Runs a kernel with `slots[n]` bound to `[[buffer(n)]]`, and returns when it has finished.
 *
 * It is not ordered with any stream.
 */
bedplate_status bedplate_metal_pipeline_dispatch(const struct bedplate_metal_pipeline *pipeline,
                                                 const struct bedplate_metal_slot *slots,
                                                 size_t count,
                                                 const struct bedplate_metal_extents *extents);

/**
 * Frees a pipeline. Dispatches that are already queued still run.
 */
void bedplate_metal_pipeline_free(struct bedplate_metal_pipeline *pipeline);

/**
 * Makes an empty stream. It has a thread only while it has work.
 */
bedplate_status bedplate_metal_stream_create(struct bedplate_metal_stream **out);

/**
 * Checks the arguments and queues a launch. Kernels that need building are built side by side.
 *
 * It waits only when 1024 entries are queued already.
 */
bedplate_status bedplate_metal_stream_launch(const struct bedplate_metal_stream *stream,
                                             const struct bedplate_metal_kernel *kernel,
                                             const struct bedplate_metal_argument *arguments,
                                             size_t count);

/**
 * As bedplate_metal_stream_launch, for a pipeline. Bytes that are passed by value are copied.
 */
bedplate_status bedplate_metal_stream_dispatch(const struct bedplate_metal_stream *stream,
                                               const struct bedplate_metal_pipeline *pipeline,
                                               const struct bedplate_metal_slot *slots,
                                               size_t count,
                                               const struct bedplate_metal_extents *extents);

/**
 * Puts `length` bytes of `data` at `offset` in `target`, after the work that is queued.
 *
 * `data` may be reused on return: a short write is copied, and a long one waits for the stream.
 */
bedplate_status bedplate_metal_stream_write(const struct bedplate_metal_stream *stream,
                                            const struct bedplate_metal_buffer *target,
                                            size_t offset,
                                            const void *data,
                                            size_t length);

/**
 * Waits for the work that is queued, then fills `data` from `offset` in `source`.
 */
bedplate_status bedplate_metal_stream_read(const struct bedplate_metal_stream *stream,
                                           const struct bedplate_metal_buffer *source,
                                           size_t offset,
                                           void *data,
                                           size_t length);

/**
 * Queues a copy of `length` bytes between buffers, or within one. The ranges may overlap.
 */
bedplate_status bedplate_metal_stream_copy(const struct bedplate_metal_stream *stream,
                                           const struct bedplate_metal_buffer *target,
                                           size_t target_offset,
                                           const struct bedplate_metal_buffer *source,
                                           size_t source_offset,
                                           size_t length);

/**
 * Waits for the work that was queued before this call, and returns its failure if it had one.
 */
bedplate_status bedplate_metal_stream_wait(const struct bedplate_metal_stream *stream,
                                           int64_t timeout_ms);

/**
 * Marks the work that is queued now. Use it to wait in several short steps: repeated calls of
 * bedplate_metal_stream_wait may never catch up with another thread that keeps queueing.
 */
bedplate_status bedplate_metal_stream_mark(const struct bedplate_metal_stream *stream,
                                           struct bedplate_metal_mark **out);

/**
 * As bedplate_metal_stream_wait, for the marked work. The stream may have been freed. In a child
 * forked since the mark was made, it returns BEDPLATE_ERROR_FORKED.
 */
bedplate_status bedplate_metal_mark_wait(const struct bedplate_metal_mark *mark,
                                         int64_t timeout_ms);

/**
 * Frees a mark.
 */
void bedplate_metal_mark_free(struct bedplate_metal_mark *mark);

/**
 * Frees a stream without waiting. Its queued work still runs, and a failure goes unreported.
 *
 * If the latest wait on it was interrupted, a kernel on the checked device or a build is stopped
 * instead, and the work behind it is dropped.
 */
void bedplate_metal_stream_free(struct bedplate_metal_stream *stream);

/**
 * Describes any file that the library reads, as one JSON object in UTF-8 with no final NUL. The
 * fields are those of `bedplate inspect --json`. Nothing in the file is executed.
 *
 * `format` is null to tell it from the file, or a name such as "npy", "raw" or "saved-output".
 * `token_dtype` is BEDPLATE_DTYPE_NONE, or says that the file holds tokens of that type.
 *
 * `needed` receives the text's length, also on BEDPLATE_ERROR_BUFFER_TOO_SMALL. Pass a null
 * `buffer` and a `capacity` of 0 to ask for the length alone.
 */
bedplate_status bedplate_file_describe(const char *path,
                                       const char *format,
                                       bedplate_dtype token_dtype,
                                       char *buffer,
                                       size_t capacity,
                                       size_t *needed);

/**
 * Gives the folder for compiled kernels and adapters, with no final NUL, and does not make it.
 * Fails if it would be refused or passed over, as when another user can change it.
 *
 * `needed` receives the path's length, also on BEDPLATE_ERROR_BUFFER_TOO_SMALL. Pass a null
 * `buffer` and a `capacity` of 0 to ask for the length alone.
 */
bedplate_status bedplate_cache_find(char *buffer, size_t capacity, size_t *needed);

/**
 * bedplate_launch_threads under the original's name.
 */
void launch_threads(int count);

/**
 * bedplate_parallel_for under the original's name.
 */
void parallel_for(void *kernel,
                  char **args,
                  size_t *dimensions,
                  size_t *steps,
                  void *data,
                  size_t inner_ndim,
                  size_t array_count,
                  int num_threads);

/**
 * bedplate_npy_create under the original's name.
 */
bedplate_status npy_create(const char *path,
                           const struct bedplate_npy_options *options,
                           struct bedplate_npy **out);

/**
 * bedplate_npy_index_select under the original's name.
 */
bedplate_status npy_index_select(const struct bedplate_npy *array,
                                 const int64_t *ids,
                                 size_t count,
                                 void *out,
                                 size_t out_bytes);

/**
 * bedplate_npy_free under the original's name.
 */
void npy_free(struct bedplate_npy *array);

/**
 * bedplate_save_with_output under the original's name.
 */
bedplate_status save_with_output(const void *x,
                                 size_t count,
                                 bedplate_dtype dtype,
                                 int32_t batch_idx,
                                 int64_t step_idx,
                                 const char *file_path,
                                 int64_t rank_id,
                                 void *out);

/**
 * The function that the originals call `name`, or null for any other name.
 *
 * The names are the six exported without a prefix, and add_task, synchronize, ready,
 * set_num_threads, get_num_threads, get_thread_id, set_parallel_chunksize, get_parallel_chunksize,
 * get_sched_size, allocate_sched, deallocate_sched, do_scheduling_signed and
 * do_scheduling_unsigned.
 */
void *bedplate_entry_point(const char *name);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* BEDPLATE_H */
