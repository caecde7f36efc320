"""Real uses of the library. As a script, it runs one and prints the outcome as a line of JSON.

It imports nothing of bedplate until a trial does, so that ``numba_hook`` can see whether the
interpreter's start-up has.
"""

import ctypes
import importlib.util
import json
import resource
import sys
import threading
import time
from pathlib import Path
from typing import Any

_READ_BYTES = 4096
_MATRIX_SIZE = 400
_WAIT_FOR_WORKERS_SECONDS = 5
_IO_URING_SETUP, _IO_URING_ENTER = 425, 426
"""These have the same numbers on every architecture."""
_IO_URING_PARAMETER_BYTES = 120

_KERNEL = """#include <metal_stdlib>
using namespace metal;
kernel void twice(device float* x [[buffer(0)]], uint i [[thread_position_in_grid]]) {
  x[i] = x[i] * 2.0f;
}
"""


def read(path: str, io: str) -> dict[str, Any]:
    """Gather the start of ``path`` once it is cached, and say which back end really did."""
    import bedplate

    with open(path, "rb") as file:
        expected = file.read(_READ_BYTES)
    array = bedplate.NpyArray(path, io=io, dtype="uint8", shape=(-1,), offset=0)
    if array[:_READ_BYTES].tobytes() != expected:
        raise RuntimeError(f"io={io!r} and an ordinary read of {path} gave different bytes")
    return dict(array.stats())


def ring_refusal() -> dict[str, Any]:
    """The errno with which the kernel refuses a ring, or 0. The library only falls back."""
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    parameters = ctypes.create_string_buffer(_IO_URING_PARAMETER_BYTES)
    ring = syscall(_IO_URING_SETUP, 1, parameters)
    is_usable = ring >= 0 and syscall(_IO_URING_ENTER, ring, 0, 0, 0, None, None) >= 0
    return {"errno": 0 if is_usable else ctypes.get_errno()}


def pool() -> dict[str, Any]:
    """The pool's size, and how many threads took part in a loop that waits for a second one."""
    from bedplate._library import function

    threads = function("bedplate_pool_get_limit", ctypes.c_size_t)()
    seen = set()
    deadline = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS

    def body(*_: int) -> None:
        seen.add(threading.get_ident())
        time.sleep(0.001)

    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    kernel = ctypes.CFUNCTYPE(None, *[pointer] * 4)(body)
    loop = function("bedplate_parallel_for", None, *[pointer] * 5, size, size, ctypes.c_int)
    while len(seen) < min(threads, 2) and time.monotonic() < deadline:
        loop(kernel, (pointer * 1)(), (size * 1)(8 * threads), (size * 1)(1), None, 0, 1, threads)
    return {"threads": threads, "took_part": len(seen)}


def numba_hook() -> dict[str, Any]:
    """Run a parallel function, in an interpreter that was started with ``BEDPLATE_NUMBA=1``."""
    outcome: dict[str, Any] = {"hook_ran": "bedplate.numba" in sys.modules}
    if importlib.util.find_spec("numba") is None:
        return {**outcome, "stopped_at": "find"}
    import bedplate.numba

    step = "import"
    try:
        import numba

        step = "install"
        was_active = bedplate.numba.is_active()
        # This also raises if a setting makes Numba pass our layer over.
        bedplate.numba.install()
    except Exception as error:
        # Under the hook, the refusal of a version is raised inside Numba's import.
        is_refusal = "bedplate does not recognise" in str(error)
        return {**outcome, "stopped_at": "version" if is_refusal else step, "error": str(error)}

    def total(count: int) -> int:
        result = 0
        for index in numba.prange(count):
            result += index
        return result

    if numba.config.DISABLE_JIT:
        return {**outcome, "stopped_at": "compile"}
    if numba.njit(parallel=True)(total)(1000) != sum(range(1000)):
        raise RuntimeError("a parallel sum gave the wrong result")
    if not bedplate.numba.is_active() or was_active != outcome["hook_ran"]:
        raise RuntimeError("Numba did not take bedplate's layer when it was offered")
    return {**outcome, "stopped_at": None, "version": numba.__version__}


def kernel() -> dict[str, Any]:
    """Compile a kernel on the native device, and run it."""
    import numpy as np

    from bedplate._command.terminal import message_of
    from bedplate.metal import Function, Module, find_device

    values = np.arange(4, dtype=np.float32)
    table = {"twice": Function(["handle"], ["blockIdx.x", "threadIdx.x"])}
    try:
        compiler = find_device("native").description
        Module.from_source(_KERNEL, table, "native").kernel("twice")(values, 1, len(values))
    except (OSError, ValueError) as error:
        return {"error": message_of(error), "is_missing": isinstance(error, FileNotFoundError)}
    if values.tolist() != [0, 2, 4, 6]:
        raise RuntimeError(f"a kernel built by {compiler} gave the wrong result")
    try:
        return {"compiler": compiler, "default_device": find_device().name}
    except (OSError, ValueError, RuntimeError) as error:
        return {"compiler": compiler, "default_error": message_of(error)}


def clang() -> dict[str, Any]:
    """Put a kernel through clang, and run it on the strict device: in bounds, and then not."""
    import numpy as np

    from bedplate._command.terminal import message_of
    from bedplate.metal import Library

    values = np.arange(4, dtype=np.float32)
    try:
        twice = Library(_KERNEL, "strict").kernel("twice")
        twice(values, threads=4, group_size=4)
    except (OSError, ValueError) as error:
        return {"error": message_of(error), "is_missing": isinstance(error, FileNotFoundError)}
    if values.tolist() != [0, 2, 4, 6]:
        raise RuntimeError("a kernel built by clang gave the wrong result")
    try:
        twice(values, threads=5, group_size=5)
    except RuntimeError as fault:
        if "[out-of-bounds]" in str(fault):
            return {}
        raise
    raise RuntimeError("the strict device missed a read beyond a buffer")


def blas() -> dict[str, Any]:
    """Share NumPy's BLAS, and multiply matrices that are large enough for threads."""
    import numpy as np

    import bedplate

    libraries = bedplate.share_blas()
    matrix = np.ones((_MATRIX_SIZE, _MATRIX_SIZE))
    if (matrix @ matrix != _MATRIX_SIZE).any():
        raise RuntimeError("a matrix product gave the wrong result")
    return {"libraries": [library._asdict() for library in libraries]}


def feature(name: str) -> dict[str, Any]:
    """Use a feature that needs another package."""
    from bedplate._command.doctor import feature_trials

    return {"did": feature_trials.run(name)}


if __name__ == "__main__":
    # A sandbox that kills the trial must not leave a core file in the user's folder.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The command may have found the package in a way that a child does not inherit.
    sys.path.append(str(Path(__file__).parents[3]))
    # The files beside this script must not hide a host's packages of the same names.
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).resolve().parent]
    every = (read, ring_refusal, pool, numba_hook, kernel, clang, blas, feature)
    trials: dict[str, Any] = {trial.__name__: trial for trial in every}
    print(f"\n{json.dumps(trials[sys.argv[1]](*sys.argv[2:]))}")
