"""The C declarations behind ``bedplate.tokens``."""

import ctypes
from ctypes import c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p

from bedplate._calls import COPY_OUT, SizedStruct, fallible
from bedplate._library import function

ENDLESS = 2**64 - 1

FORMATS = {"auto": 0, "raw": 1}
PACKINGS = {"windows": 1, "rows": 2, "documents": 3, "best_fit": 4}
ENGINES = {"mt19937_64": 0, "mt19937": 1}
CXX_LIBRARIES = {"platform": 0, "libstdc++": 1, "libc++": 2}
DOCUMENTS_NONE, DOCUMENTS_INDEX, DOCUMENTS_END_TOKEN, DOCUMENTS_START_TOKEN = range(4)


class Buffers(ctypes.Structure):
    """``bedplate_token_buffers``. Filled by position for each batch, which is the fastest way."""

    _fields_ = (
        ("struct_size", c_size_t),
        ("ids", c_void_p),
        ("targets", c_void_p),
        ("capacity", c_size_t),
        ("ids_dtype", c_int32),
        ("targets_dtype", c_int32),
        ("positions", c_void_p),
        ("cumulative_lengths", c_void_p),
        ("cumulative_capacity", c_size_t),
        ("positions_dtype", c_int32),
        ("reserved", c_int32),
    )


BUFFERS_SIZE = ctypes.sizeof(Buffers)


class Stats(SizedStruct):
    _fields_ = (
        ("rows_mapped", c_uint64),
        ("rows_read", c_uint64),
        ("rows_read_ahead", c_uint64),
        ("slow_calls", c_uint64),
        ("slow_reason", c_int32),
        ("backend", c_int32),
    )


class LoaderOptions(SizedStruct):
    _fields_ = (
        ("vocab_size", c_uint64),
        ("engine", c_int32),
        ("cxx_library", c_int32),
        ("token_dtype", c_int32),
        ("format", c_int32),
        ("io", c_int32),
        ("threads", c_uint32),
    )


class Source(SizedStruct):
    _fields_ = (
        ("paths", ctypes.POINTER(c_char_p)),
        ("path_count", c_size_t),
        ("weight", c_double),
        ("token_dtype", c_int32),
        ("format", c_int32),
        ("packing", c_int32),
        ("row_tokens", c_uint32),
        ("mask_paths", ctypes.POINTER(c_char_p)),
        ("mask_path_count", c_size_t),
    )


class StreamOptions(SizedStruct):
    _fields_ = (
        ("seed", c_uint64),
        ("rank", c_uint64),
        ("world_size", c_uint64),
        ("epochs", c_uint64),
        ("vocab_size", c_uint64),
        ("document_token", c_uint64),
        ("documents", c_int32),
        ("sequential", c_int32),
        ("pad_last", c_int32),
        ("io", c_int32),
        ("threads", c_uint32),
        ("reserved", c_uint32),
        ("loss_masks", c_uint64),
        ("split_start", c_double),
        ("split_end", c_double),
    )


class Batch(SizedStruct):
    _fields_ = (
        ("position", c_uint64),
        ("rows", c_size_t),
        ("document_count", c_size_t),
        ("longest_document", c_size_t),
    )


class StreamInfo(SizedStruct):
    _fields_ = (
        ("shard_count", c_size_t),
        ("token_count", c_uint64),
        ("window_count", c_uint64),
        ("position", c_uint64),
        ("end_position", c_uint64),
        ("batches_left", c_uint64),
        ("masked_shard_count", c_size_t),
        ("ignored_mask_count", c_size_t),
        ("straddled_shard_count", c_size_t),
        ("unused_token_count", c_uint64),
        ("wasteful_source", c_size_t),
        ("wasted_fraction", c_double),
    )


class Location(SizedStruct):
    _fields_ = (("source", c_size_t), ("shard", c_size_t), ("start", c_uint64), ("epoch", c_uint64))


class WriterOptions(SizedStruct):
    _fields_ = (("tokenizer", c_char_p), ("loss_masks", c_int32), ("reserved", c_int32))


_LOADER, _STREAM = "bedplate_token_loader_", "bedplate_token_stream_"
_BUFFERS = ctypes.POINTER(Buffers)

loader_create = fallible(_LOADER + "create", c_char_p, c_size_t, c_uint64, c_void_p, c_void_p)
loader_free = function(_LOADER + "free", None, c_void_p)
loader_token_count = function(_LOADER + "token_count", c_uint64, c_void_p)
loader_count_masks = fallible(_LOADER + "count_masks", c_void_p, c_void_p)
loader_next_batch = fallible(_LOADER + "next_batch", c_void_p, c_size_t, c_size_t, _BUFFERS)
loader_undo = function(_LOADER + "undo", c_int32, c_void_p)
loader_seq_batch = fallible(_LOADER + "seq_batch", c_void_p, c_int64, c_size_t, c_size_t, _BUFFERS)
loader_stats = fallible(_LOADER + "get_stats", c_void_p, c_void_p)

_WRITER = "bedplate_shard_writer_"
writer_create = fallible(_WRITER + "create", c_char_p, c_uint64, c_void_p, c_void_p)
writer_free = function(_WRITER + "free", None, c_void_p)
writer_write = fallible(
    _WRITER + "write", c_void_p, c_void_p, c_size_t, c_int32, c_void_p, c_void_p, c_size_t
)
writer_finish = fallible(_WRITER + "finish", c_void_p)

stream_create = fallible(
    _STREAM + "create", c_void_p, c_size_t, c_size_t, c_size_t, c_void_p, c_void_p
)
stream_free = function(_STREAM + "free", None, c_void_p)
stream_next_batch = fallible(_STREAM + "next_batch", c_void_p, _BUFFERS, c_void_p)
stream_undo = function(_STREAM + "undo", c_int32, c_void_p)
stream_save_state = fallible(_STREAM + "save_state", c_void_p, *COPY_OUT)
stream_load_state = fallible(_STREAM + "load_state", c_void_p, c_char_p, c_size_t)
stream_load_state_with_changes = fallible(
    _STREAM + "load_state_with_changes", c_void_p, c_char_p, c_size_t
)
stream_describe_step = fallible(
    _STREAM + "describe_step", c_void_p, c_uint64, c_uint64, c_int32, *COPY_OUT
)
stream_seek = fallible(_STREAM + "seek", c_void_p, c_uint64)
stream_set_stride = fallible(_STREAM + "set_stride", c_void_p, c_uint64)
stream_get_info = fallible(_STREAM + "get_info", c_void_p, c_void_p)
stream_locate = fallible(_STREAM + "locate", c_void_p, c_uint64, c_void_p)
stream_shard_path = fallible(_STREAM + "shard_path", c_void_p, c_size_t, *COPY_OUT)
stream_stats = fallible(_STREAM + "get_stats", c_void_p, c_void_p)
