"""The C declarations of the row gather."""

from ctypes import (
    POINTER,
    c_char_p,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)

from bedplate._calls import SizedStruct, fallible
from bedplate._library import function

NATIVE_ORDER = 1
HEADERLESS = 2
CONCURRENT_WRITES = 4
WRITABLE = 8
NEW = 16


class Options(SizedStruct):
    """``bedplate_npy_options``."""

    _fields_ = (
        ("io", c_int32),
        ("dtype", c_int32),
        ("descr", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_size_t),
        ("member", c_char_p),
        ("offset", c_uint64),
        ("flags", c_uint32),
        ("threads", c_uint32),
        ("more_paths", POINTER(c_char_p)),
        ("more_path_count", c_size_t),
        ("cache_bytes", c_uint64),
    )


class Info(SizedStruct):
    """``bedplate_npy_info``."""

    _fields_ = (
        ("shape", POINTER(c_int64)),
        ("rank", c_size_t),
        ("row_bytes", c_size_t),
        ("element_bytes", c_size_t),
        ("descr", c_char_p),
        ("dtype", c_int32),
        ("foreign_order", c_int32),
        ("fortran_order", c_int32),
        ("reserved", c_int32),
        ("float8_name", c_char_p),
        ("paths", c_void_p),
        ("path_count", c_size_t),
        ("rows", c_int64),
    )


class Stats(SizedStruct):
    """``bedplate_npy_stats``."""

    _fields_ = (
        ("requests", c_uint64),
        ("bytes", c_uint64),
        ("backend", c_int32),
        ("reserved", c_uint32),
        ("slow_calls", c_uint64),
        ("slow_reason", c_int32),
        ("reserved2", c_uint32),
        ("cache_hits", c_uint64),
        ("cache_misses", c_uint64),
        ("cache_capacity", c_uint64),
    )


_IDS_AND_OUT = (c_void_p, c_size_t, c_void_p, c_size_t)

create = fallible("bedplate_npy_create", c_char_p, POINTER(Options), c_void_p)
get_info = fallible("bedplate_npy_get_info", c_void_p, POINTER(Info))
get_stats = fallible("bedplate_npy_get_stats", c_void_p, POINTER(Stats))
index_select = fallible("bedplate_npy_index_select", c_void_p, *_IDS_AND_OUT)
slice_rows = fallible(
    "bedplate_npy_slice", c_void_p, c_int64, c_int64, c_size_t, c_void_p, c_size_t
)
free = function("bedplate_npy_free", None, c_void_p)

scatter = fallible("bedplate_npy_scatter", c_void_p, *_IDS_AND_OUT)
scatter_masked = fallible("bedplate_npy_scatter_masked", c_void_p, *_IDS_AND_OUT, c_void_p)
append = fallible("bedplate_npy_append", c_void_p, c_size_t, c_void_p, c_size_t, c_void_p)
flush = fallible("bedplate_npy_flush", c_void_p)
refresh = fallible("bedplate_npy_refresh", c_void_p)

submit = fallible("bedplate_npy_submit", c_void_p, *_IDS_AND_OUT, c_void_p)
request_poll = fallible("bedplate_npy_request_poll", c_void_p, c_void_p)
request_wait = fallible("bedplate_npy_request_wait", c_void_p, c_int64)
request_cancel = fallible("bedplate_npy_request_cancel", c_void_p)
request_free = function("bedplate_npy_request_free", None, c_void_p)
