"""For each argument and field in bedplate.h: a valid value, and the status of other values.

Handles, options, reports and result places follow from their types, and need no rule. A new export
with any other kind of argument fails the sweep until a rule here covers it.
"""

import ctypes
import json
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

from isolation import REPOSITORY

OK, NULL, INVALID, TYPE = "OK", "NULL_POINTER", "INVALID_ARGUMENT", "TYPE_MISMATCH"
SMALL, RANGE, LIMIT = "BUFFER_TOO_SMALL", "INDEX_OUT_OF_RANGE", "LIMIT_EXCEEDED"
FORMAT, TRUNCATED, MEMORY = "BAD_FORMAT", "TRUNCATED", "OUT_OF_MEMORY"


class Rule(NamedTuple):
    """Each status is a name, or a tuple of the names that the several huge values give."""

    valid: Any
    """A number, a str, bytes, a list of str, a `Handle` or a C function."""
    zero: Any
    """The status for 0 or null."""
    huge: Any = None
    negative: Any = None
    """By default, as `huge`."""


class Handle(NamedTuple):
    """Stands for a fresh handle of this type."""

    type: str


def required(valid):
    return Rule(valid, NULL)


def optional(valid):
    return Rule(valid, OK)


def any_number(valid):
    return Rule(valid, OK, OK)


def choice(valid=0):
    """One of a few numbers, of which 0 is the default."""
    return Rule(valid, OK, INVALID)


def words(*numbers):
    return struct.pack(f"={len(numbers)}q", *numbers)


CORPUS = REPOSITORY / "tests/data/metal"
MODULE_BYTES = (CORPUS / "vadd_float4/module.bin").read_bytes()
SOURCE = b"kernel void mark(device int* x [[buffer(0)]]) { x[0] = 1; }\n"
ENTRY = {"name": "mark", "arg_types": ["handle"], "launch_param_tags": []}
KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(lambda *arguments: None)
INT32, UINT16 = 4, 7
WRITABLE = 8


def write_files():
    """The files that the rules name, in the working folder."""
    header = b"{'descr': '<i4', 'fortran_order': False, 'shape': (10, 2)}".ljust(117) + b"\n"
    Path("table.npy").write_bytes(b"\x93NUMPY\x01\x00\x76\x00" + header + bytes(80))
    no_rows = header.replace(b"(10,", b"( 0,")
    Path("no_rows.npy").write_bytes(b"\x93NUMPY\x01\x00\x76\x00" + no_rows)
    Path("ones.bin").write_bytes(bytes([1] * 100))
    Path("tokens.bin").write_bytes(struct.pack("<100H", *range(100)))
    Path("saved_rank_0_batch_0_step_1").write_bytes(b"12" + bytes(16))
    Path("adapter.cpp").write_text("int adapter;\n")
    Path("mark.metal").write_bytes(SOURCE)
    Path("mark.tvm_meta.json").write_text(json.dumps({"func_info": {"mark": ENTRY}}))


MAKERS = {
    "bedplate_npy": "bedplate_npy_create",
    "bedplate_npy_request": "bedplate_npy_submit",
    "bedplate_output": "bedplate_output_read",
    "bedplate_metal_kernel": "bedplate_metal_kernel_find",
    "bedplate_metal_library": "bedplate_metal_library_load",
    "bedplate_metal_mark": "bedplate_metal_stream_mark",
}
"""The function that makes each kind of handle, where that is not its `_create`."""

MAKER_CHANGES = {
    "bedplate_npy": {
        "options.flags": WRITABLE,
        "options.more_path_count": 0,
        "options.cache_bytes": 0,
    },
}
"""How a handle for other calls is made. Only one file, without a cache, can be written."""

# The first pattern that matches `function.argument` or `function.argument.field` decides. Function
# names are without "bedplate_".
RULES = {
    # Conventions
    r".*\.struct_size": Rule(None, INVALID, INVALID),
    r".*\.timeout_ms": Rule(60_000, (OK, "TIMEOUT"), OK),
    r".*\.(reserved|io)": choice(),
    r"(?!metal_).*\.(threads|num_threads)": any_number(2),
    r"(?!metal_buffer_).*\.buffer": required(bytes(4096)),
    r"[^.]*\.capacity": Rule(4096, SMALL, INVALID),
    r"dtype_size\.dtype": any_number(INT32),
    r"entry_point\.name": required("ready"),
    r"file_describe\.path": required("table.npy"),
    r"file_describe\.format": optional("npy"),
    r"file_describe\.token_dtype": Rule(0, OK, TYPE),
    r"interrupt_set_check\.(check|data)": optional(0),
    # Adapters
    r"adapter_build\.source": required("adapter.cpp"),
    r"adapter_build\.options\.(host_version|include_directory)": optional("any"),
    r"adapter_build\.options\..*_flags": required(["-O0"]),
    r"adapter_build\.options\..*_flag_count": Rule(1, OK, INVALID),
    r"adapter_build\.options\.cancel": optional(words(0)),
    # Pool
    r"(launch_threads|set_num_threads)\.count": any_number(2),
    r"set_parallel_chunksize\.iterations": any_number(2),
    r"(.*parallel_for|add_task)\.kernel": required(KERNEL),
    r"add_task\..*|.*parallel_for\.data": optional(words(0)),
    r".*parallel_for\.(args|steps)": required(words(8)),
    r".*parallel_for\.dimensions": required(words(100)),
    r".*parallel_for\.inner_ndim": Rule(0, OK, INVALID),
    r".*parallel_for\.array_count": Rule(1, OK, INVALID),
    r".*sched.*\.ndim": Rule(1, INVALID, INVALID),
    r".*sched.*\.starts": required(words(0)),
    r".*sched.*\.ends": required(words(99)),
    r"allocate_sched\.words": Rule(4, OK, MEMORY),
    r"deallocate_sched\.sched": optional(Handle("schedule")),
    r"do_scheduling_.*\.rows": Rule(2, OK, INVALID),
    r"do_scheduling_.*\.sched": required(words(0, 0, 0, 0)),
    r"do_scheduling_.*\.debug": any_number(0),
    r"(task_group_run(_copy)?|pool_invoke|pool_run_together)\.task": required(KERNEL),
    r"(task_group_run|pool_invoke|pool_run_together)\.data": optional(words(0)),
    r"task_group_run\.index": any_number(1),
    r"task_group_run_copy\.data": required(words(0)),
    r"task_group_run_copy\.size": Rule(8, OK, INVALID),
    r"pool_(invoke|run_together)\.count": Rule(2, OK, LIMIT),
    r"profile_report\.format": choice(),
    r"numba_connect\.interpreter\.(.*_random_state|state_.*|untrack)": optional(KERNEL),
    r"numba_connect\.interpreter\.describes_loops": any_number(0),
    r"numba_connect\.interpreter\.(gil_|error_|current_|drop_).*": required(KERNEL),
    r"numba_gil_(ensure|release)\.state": required(words(0)),
    # Row gather
    r"npy_create\.path": required("table.npy"),
    r"npy_create\.options\.dtype": Rule(INT32, OK, TYPE),
    r"npy_create\.options\.(descr|member)": optional(0),
    r"npy_create\.options\.shape": required(words(10, 2)),
    r"npy_create\.options\.rank": Rule(2, INVALID, INVALID),
    r"npy_create\.options\.offset": Rule(0, OK, (TRUNCATED, LIMIT)),
    r"npy_create\.options\.more_paths": required(["no_rows.npy"]),
    r"npy_create\.options\.more_path_count": Rule(1, OK, INVALID),
    r"npy_create\.options\.cache_bytes": Rule(1 << 20, OK, OK),
    r"npy_create\.options\.flags": choice(),
    r"npy_(scatter.*|append)\.count": Rule(3, INVALID, INVALID),
    r"npy_(scatter.*|append)\.(rows|mask)": required(bytes(24)),
    r"npy_(scatter.*|append)\.rows_bytes": Rule(24, INVALID, INVALID),
    r"npy_append\.first_id": optional(None),
    r"npy_.*\.ids": required(words(9, 0, -1)),
    r"npy_astype\.dtype": Rule(INT32, TYPE, TYPE),
    r"npy_astype\.scales": optional(0),
    r"npy_astype\.scale_count": Rule(0, OK, NULL),
    r"npy_select_parts\.starts": required(words(0, 0, 0)),
    r"npy_select_parts\.length": Rule(2, OK, RANGE),
    r"npy_select_parts\.out": required(bytes(24)),
    r"npy_slice\.first": Rule(1, OK, RANGE),
    r"npy_slice\.step": Rule(2, OK, RANGE),
    r"npy_slice\.count": Rule(3, OK, SMALL),
    r"npy_.*\.count": Rule(3, OK, INVALID),
    r"npy_(index_select|slice|submit)\.out": required(bytes(24)),
    r"npy_.*\.out_bytes": Rule(24, SMALL, INVALID),
    # Tokens
    r"token_loader_create\.path": required("tokens.bin"),
    r"token_loader_create\.context_length": Rule(4, INVALID, INVALID),
    r"token_loader_create\.options\.token_dtype": Rule(UINT16, OK, TYPE),
    r"token_loader_seq_batch\.index": Rule(1, OK, OK, RANGE),
    r"token_.*\.seed": any_number(1),
    r"token_.*\.vocab_size": Rule(100, OK, FORMAT),
    r"token_.*\.document_token": Rule(10, OK, INVALID),
    r"token_.*\.(engine|cxx_library|format)": choice(1),
    r"token_.*\.documents": choice(2),
    r"token_.*\.(sequential|pad_last|loss_masks)": any_number(0),
    r"token_.*\.batch": Rule(2, INVALID, LIMIT),
    r"token_.*\.length": Rule(4, INVALID, LIMIT),
    r"token_.*\.buffers\.(ids|targets)": required(bytes(32)),
    r"token_.*\.buffers\.capacity": Rule(8, SMALL, INVALID),
    r"token_.*\.buffers\..*_dtype": Rule(INT32, OK, TYPE),
    r"token_loader_.*\.buffers\.(positions|cumulative_lengths)": optional(0),
    r"token_loader_.*\.buffers\.cumulative_capacity": any_number(0),
    r"token_stream_.*\.buffers\.positions": optional(bytes(32)),
    r"token_stream_.*\.buffers\.cumulative_lengths": optional(bytes(36)),
    r"token_stream_.*\.buffers\.cumulative_capacity": Rule(9, SMALL, INVALID),
    r"token_stream_create\.source_count": Rule(1, INVALID, INVALID),
    r"token_stream_create\.sources\.paths": required(["tokens.bin"]),
    r"token_stream_create\.sources\.path_count": Rule(1, INVALID, INVALID),
    r"token_stream_create\.sources\.packing": choice(1),
    r"token_stream_create\.sources\.row_tokens": Rule(0, OK, INVALID),
    r"token_stream_create\.sources\.mask_paths": required(["ones.bin"]),
    r"token_stream_create\.sources\.mask_path_count": Rule(1, OK, INVALID),
    r"token_stream_create\.sources\.weight": Rule(1.0, INVALID, INVALID),
    r"token_stream_create\.sources\.token_dtype": Rule(UINT16, INVALID, TYPE),
    r"token_stream_create\.options\.rank": Rule(0, OK, INVALID),
    r"token_stream_create\.options\.(world_size|epochs)": Rule(1, OK, LIMIT),
    r"token_stream_create\.options\.split_start": Rule(0.0, OK, INVALID),
    r"token_stream_create\.options\.split_end": Rule(1.0, OK, INVALID),
    r"token_stream_describe_step\.(origin|step)": Rule(2, OK, (OK, RANGE)),
    r"token_stream_describe_step\.with_tokens": any_number(1),
    r"token_stream_next_batch\.out": optional(None),
    r"token_stream_load_state.*\.state": required(Handle("state")),
    r"token_stream_load_state.*\.state_bytes": Rule(4096, FORMAT, INVALID),
    r"token_stream_(seek|locate)\.position": Rule(2, OK, (OK, RANGE)),
    r"token_stream_set_stride\.stride": Rule(2, INVALID, (OK, LIMIT)),
    r"token_stream_shard_path\.shard": Rule(0, OK, RANGE),
    r"shard_writer_create\.prefix": required("written"),
    r"shard_writer_create\.vocab_size": Rule(100, INVALID, INVALID),
    r"shard_writer_create\.options\.tokenizer": optional("any"),
    r"shard_writer_create\.options\.loss_masks": any_number(0),
    r"shard_writer_write\.tokens": required(bytes(16)),
    r"shard_writer_write\.count": Rule(4, INVALID, INVALID),
    r"shard_writer_write\.dtype": Rule(INT32, TYPE, TYPE),
    r"shard_writer_write\.loss_mask": optional(0),
    r"shard_writer_write\.ends": required(words(1, 4)),
    r"shard_writer_write\.end_count": Rule(2, OK, INVALID),
    # Saving
    r"(save_with_.*|writer_save)\.x": required(bytes(16)),
    r"(save_with_.*|writer_save)\.count": Rule(4, OK, INVALID),
    r"(save_with_.*|writer_save)\.dtype": Rule(INT32, TYPE, TYPE),
    r"save_with_.*\.out": optional(bytes(16)),
    r"step_reader_create\.file_path": required("saved"),
    r".*\.file_path": required("written"),
    r".*\.(batch_idx|step_idx|rank_id)": any_number(0),
    r".*\.options\.protocol": choice(),
    r".*\.options\.(durable|poll_interval_us)": any_number(0),
    r"writer_create\.options\.memory_limit": any_number(1024),
    r"(save|writer)_finish\.last_step": Rule(1, OK, OK, (OK, INVALID)),
    r"(save|writer)_finish\.error": optional("any"),
    r"step_reader_poll\.key": any_number(1),
    r"ready_set_take\.keys": required(words(0, 0)),
    r"ready_set_take\.key_capacity": Rule(2, OK, INVALID),
    r"writer_flush_to\.mark": any_number(0),
    r"output_read\.path": required("saved_rank_0_batch_0_step_1"),
    r"output_read\.options\.count": Rule(4, FORMAT, TRUNCATED),
    r"(output_read|step_reader_create)\.options\.(count|check_count)": any_number(4),
    r"(output_read|step_reader_create)\.options\.dtype": Rule(INT32, OK, TYPE),
    r"(output_read|step_reader_create)\.options\.remove": any_number(0),
    r"step_reader_create\.first_step|step_reader_seek\.step": Rule(1, OK, OK, INVALID),
    r"step_reader_create\.stop_step": any_number(2),
    # Metal
    r"metal_source_create\.code": optional(SOURCE),
    r"metal_source_create\.length": Rule(len(SOURCE), OK, INVALID),
    r"metal_source_create\.options\.path": optional("mark.metal"),
    r"metal_source_create\.options\.(defines|include_dirs)": required(["any"]),
    r"metal_source_create\.options\..*_count": Rule(1, OK, INVALID),
    r"metal_(pipeline_create|source_compile_all)\.constants": required(["0=1"]),
    r"metal_(pipeline_create|source_compile_all)\.(constant|name)_count": Rule(1, OK, INVALID),
    r"metal_source_compile_all\.names": required(["mark"]),
    r"metal_.*_dispatch\.count": Rule(1, TYPE, LIMIT),
    r"metal_.*_dispatch\.slots\.kind": Rule(2, (OK, "KERNEL_FAULT"), INVALID),
    r"metal_.*_dispatch\.slots\.dtype": Rule(INT32, OK, TYPE),
    r"metal_.*_dispatch\.slots\.value": required(Handle("bedplate_metal_buffer")),
    r"metal_.*_dispatch\.slots\.length": any_number(0),
    r"metal_.*_dispatch\.slots\.offset": Rule(8, OK, RANGE),
    r"metal_.*_dispatch\.extents\.axes": Rule(1, INVALID, INVALID),
    r"metal_.*_dispatch\.extents\.threadgroup_count": Rule(1, OK, INVALID),
    r"metal_.*_dispatch\.extents\..*": required(words(1)),
    r"metal_.*\.device": optional("checked"),
    r"metal_.*\.format": optional("metal"),
    r"metal_.*\.name": required("mark"),
    r"metal_(device_at|library_module)\.index": Rule(0, OK, RANGE),
    r"metal_kernel_buffer_dtype\.index": any_number(0),
    r"metal_buffer_create\.length": Rule(16, OK, MEMORY),
    r"metal_module_create\.code": required(SOURCE),
    r"metal_module_create\.length": Rule(len(SOURCE), TRUNCATED, INVALID),
    r"metal_module_create\.function_count": Rule(1, OK, INVALID),
    r"metal_module_create\.functions\.argument_types": required(["handle"]),
    r"metal_module_create\.functions\.argument_count": Rule(1, OK, LIMIT),
    r"metal_module_create\.functions\.launch_tags": optional(0),
    r"metal_module_create\.functions\.launch_tag_count": Rule(0, OK, LIMIT),
    r"metal_module_create\.options\.source": optional(0),
    r"metal_module_from_bytes\.bytes": required(MODULE_BYTES),
    r"metal_module_from_bytes\.length": Rule(len(MODULE_BYTES), TRUNCATED, INVALID),
    r"metal_module_to_bytes\.layout": choice(),
    r"metal_module_load\.path": required("mark.metal"),
    r"metal_module_save\.path": required("written.metal"),
    r"metal_library_load\.path": required(str(CORPUS / "two_kernels_workspace/library_bin.bin")),
    r"metal_.*_launch\.count": Rule(1, TYPE, LIMIT),
    r"metal_kernel_launch\.arguments\.kind": Rule(1, INVALID, INVALID),
    r"metal_kernel_launch\.arguments\.value": required(bytes(16)),
    r"metal_kernel_launch\.arguments\.length": Rule(16, "KERNEL_FAULT", INVALID),
    r"metal_stream_launch\.arguments\.kind": Rule(2, INVALID, INVALID),
    r"metal_stream_launch\.arguments\.value": required(Handle("bedplate_metal_buffer")),
    r"metal_stream_launch\.arguments\.length": any_number(0),
    r"metal_stream_.*\..*offset": Rule(8, OK, RANGE),
    r"metal_stream_.*\.data": required(bytes(8)),
    r"metal_stream_copy\.length": Rule(8, OK, RANGE),
    r"metal_stream_.*\.length": Rule(8, OK, INVALID),
}


def rule_for(path):
    path = path.removeprefix("bedplate_")
    return next((rule for pattern, rule in RULES.items() if re.fullmatch(pattern, path)), None)
