"""A replacement for Numba's TBB module.

Numba knows three layer names and its own tests fail on a fourth, so ours uses the name ``tbb``.
"""

import atexit
import ctypes
import dis
import importlib
import itertools
import re
import sys
from types import CodeType, ModuleType
from typing import Any

from bedplate._calls import SizedStruct, fallible
from bedplate._errors import check
from bedplate._import_hooks import when_imported
from bedplate._library import address_of, function
from bedplate.numba import _lowering

_MODULE_NAME = "numba.np.ufunc.tbbpool"
_MIN_NUMBA_VERSION = (0, 58)

# Numba reads each of these from the module as an address.
_FUNCTIONS = {
    name: f"bedplate_{name}"
    for name in (
        "add_task",
        "allocate_sched",
        "deallocate_sched",
        "do_scheduling_signed",
        "do_scheduling_unsigned",
        "get_num_threads",
        "get_parallel_chunksize",
        "get_thread_id",
        "launch_threads",
        "ready",
        "set_num_threads",
        "set_parallel_chunksize",
        "synchronize",
    )
} | {
    "get_sched_size": "bedplate_numba_get_sched_size",
    "parallel_for": "bedplate_numba_parallel_for",
}

_PYTHON_FUNCTIONS = {
    "gil_ensure": "PyGILState_Ensure",
    "gil_release": "PyGILState_Release",
    "error_occurred": "PyErr_Occurred",
    "error_fetch": "PyErr_Fetch",
    "error_restore": "PyErr_Restore",
    "current_frame": "PyEval_GetFrame",
    "drop_reference": "Py_DecRef",
}

_THREAD_STATE_FUNCTIONS = {
    "state_of_thread": "PyGILState_GetThisThreadState",
    "state_new": "PyThreadState_New",
    "state_of_interpreter": "PyInterpreterState_Main",
    "untrack": "PyTraceMalloc_Untrack",
}

_RANDOM_HELPERS = {
    "numpy_random_state": "get_np_random_state",
    "python_random_state": "get_py_random_state",
}
# The layout that crates/pool/src/numba/random.rs assumes.
_RANDOM_STATE_TYPE = "{i32, [624 x i32], i32, double, i32}"


class _Interpreter(SizedStruct):
    _fields_ = (
        *((field, ctypes.c_void_p) for field in (*_PYTHON_FUNCTIONS, *_RANDOM_HELPERS)),
        ("describes_loops", ctypes.c_size_t),
        *((field, ctypes.c_void_p) for field in _THREAD_STATE_FUNCTIONS),
    )


def _make_module() -> ModuleType:
    module = ModuleType(_MODULE_NAME, "bedplate's pool, in place of Numba's TBB layer.")
    vars(module).update({name: address_of(symbol) for name, symbol in _FUNCTIONS.items()})
    return module


_MODULE = _make_module()


def register(parallel: Any) -> None:
    """Have the module ``numba.np.ufunc.parallel`` find ours when it looks for TBB."""
    if sys.modules.get(_MODULE_NAME) is _MODULE:
        return
    _check_numba_is_supported(parallel)
    # Numba launches under this lock.
    with parallel._backend_init_thread_lock:
        _check_no_other_layer_launched(parallel)
        _connect()
        sys.modules[_MODULE_NAME] = vars(sys.modules["numba.np.ufunc"])["tbbpool"] = _MODULE
        parallel._check_tbb_version_compatible = lambda: None
    when_imported(
        "numba.parfors.parfor_lowering",
        lambda module: _lowering.extend(module, lambda: is_active(parallel)),
    )
    atexit.register(function("bedplate_synchronize", None))


def is_active(parallel: Any) -> bool:
    """Whether Numba has launched our layer or, before its launch, is set to."""
    if getattr(parallel, "_is_initialized", False):
        import llvmlite.binding

        linked = llvmlite.binding.address_of_symbol("numba_parallel_for")
        return bool(linked == _MODULE.parallel_for)
    return sys.modules.get(_MODULE_NAME) is _MODULE and _conflicting_setting() is None


def check_will_be_selected(parallel: Any) -> None:
    """Raise if Numba would not select our layer even after it is registered."""
    _check_numba_is_supported(parallel)
    _check_no_other_layer_launched(parallel)
    setting = _conflicting_setting()
    if setting is not None and not parallel._is_initialized:
        raise RuntimeError(
            f"{setting} makes Numba choose another threading layer; unset it, or ask for 'tbb', "
            "which is the name that bedplate's layer answers to"
        )


def _conflicting_setting() -> str | None:
    """The setting that makes Numba select another layer, if there is one."""
    from numba.core import config

    layer = str(config.THREADING_LAYER).lower()
    if layer == "default":
        priority = list(config.THREADING_LAYER_PRIORITY)
        if priority[:1] != ["tbb"]:
            return f"NUMBA_THREADING_LAYER_PRIORITY={' '.join(priority)!r}"
    elif layer not in ("tbb", "safe", "threadsafe", "forksafe"):
        return f"NUMBA_THREADING_LAYER={layer}"
    return None


def _check_no_other_layer_launched(parallel: Any) -> None:
    if parallel._is_initialized and not is_active(parallel):
        raise RuntimeError(
            f"Numba has already launched its {parallel.threading_layer()!r} threading layer, and "
            "cannot change it; call bedplate.numba.install() before any parallel function is "
            "compiled, or start the program with BEDPLATE_NUMBA=1"
        )


def _check_numba_is_supported(parallel: Any) -> None:
    version = str(getattr(sys.modules["numba"], "__version__", "unknown"))
    reason = _unsupported_reason(parallel, version)
    if reason is not None:
        raise RuntimeError(
            f"bedplate does not recognise the internals of Numba {version}: {reason}. Use another "
            "version of either, or run without bedplate.numba.install() and BEDPLATE_NUMBA"
        )


def _unsupported_reason(parallel: Any, version: str) -> str | None:
    numbers = re.match(r"(\d+)\.(\d+)", version)
    if numbers and (int(numbers[1]), int(numbers[2])) < _MIN_NUMBA_VERSION:
        return "the oldest supported is {}.{}".format(*_MIN_NUMBA_VERSION)
    loaders = ("_launch_threads", "_load_threading_functions")
    others = ("_backend_init_thread_lock", "_check_tbb_version_compatible", "_is_initialized")
    for name in loaders + others:
        if not hasattr(parallel, name):
            return f"{parallel.__name__} has no {name}"
    codes = [
        code for name in loaders for code in _nested_code_objects(getattr(parallel, name).__code__)
    ]
    if not any("tbbpool" in code.co_names for code in codes):
        return "it does not load its TBB layer from tbbpool"
    unknown = {name for code in codes for name in _layer_attributes(code)} - set(_FUNCTIONS)
    if unknown:
        return f"it expects {', '.join(sorted(unknown))} from a threading layer"
    if "gil_release" not in _numba_helpers():
        return "it has no gil_release helper"
    return None


def _numba_helpers() -> dict[str, int]:
    """The C functions that Numba's compiled code links to, by name."""
    return getattr(importlib.import_module("numba._helperlib"), "c_helpers", {})


def _nested_code_objects(code: CodeType) -> list[CodeType]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [code, *itertools.chain.from_iterable(map(_nested_code_objects, inner))]


def _layer_attributes(code: CodeType) -> set[str]:
    """The attributes that ``code`` reads from ``lib``, Numba's name for the chosen module."""
    names = set()
    for load, use in itertools.pairwise(dis.get_instructions(code)):
        # Python 3.13 and later load two variables with one instruction.
        loaded = load.argval[-1:] if isinstance(load.argval, tuple) else (load.argval,)
        if loaded == ("lib",) and use.opname == "LOAD_ATTR":
            names.add(use.argval)
    return names


def _connect() -> None:
    """Let exceptions on workers reach the caller, and give each thread id its random generators.

    See ``exceptions.rs`` and ``random.rs`` in ``crates/pool/src/numba``.
    """
    # See `ensure_gil` in interpreter.rs.
    guards_forks = sys.version_info < (3, 12)
    functions = _PYTHON_FUNCTIONS | (_THREAD_STATE_FUNCTIONS if guards_forks else {})
    addresses = {field: address_of(name, ctypes.pythonapi) for field, name in functions.items()}
    helpers = _numba_helpers()
    addresses |= {field: helpers.get(name, 0) for field, name in _RANDOM_HELPERS.items()}
    connect = fallible("bedplate_numba_connect", ctypes.POINTER(_Interpreter))
    check(connect(_Interpreter(**addresses, describes_loops=1)))
    _replace_helper("gil_release", "bedplate_numba_gil_release")
    if guards_forks:
        _replace_helper("gil_ensure", "bedplate_numba_gil_ensure")

    def replace_generators(module: ModuleType) -> None:
        is_known = str(getattr(module, "rnd_state_t", None)) == _RANDOM_STATE_TYPE
        if is_known and all(addresses.values()):
            for field, name in _RANDOM_HELPERS.items():
                _replace_helper(name, f"bedplate_numba_get_{field}")

    when_imported("numba.cpython.randomimpl", replace_generators)


def _replace_helper(name: str, symbol: str) -> None:
    import llvmlite.binding

    # Numba copies its helpers to LLVM once, which may have happened already or be yet to come.
    address = _numba_helpers()[name] = address_of(symbol)
    llvmlite.binding.add_symbol(f"numba_{name}", address)
