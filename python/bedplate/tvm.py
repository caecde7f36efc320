"""Gives the pinned Apache TVM a Metal runtime: ``tvm.metal(0)``, on one of bedplate's devices.

TVM imports this module whenever it is itself imported, so nothing is loaded here until asked for.
"""

import ctypes
import functools
import os
import re
from pathlib import Path
from typing import Any

from bedplate._extras import how_to_install, needed_for
from bedplate._locks import ProcessLock

TVM_RELEASE = (0, 27)
"""The adapter mirrors two private classes of this release."""
FFI_RELEASE = (0, 1, 14)
"""The oldest tvm-ffi that the adapter builds with."""

_installing = ProcessLock()


def install(device: str = "auto") -> None:
    """Make TVM's Metal device ``"native"``, ``"checked"``, ``"strict"``, ``"apple"`` or ``"auto"``.

    Call it before compiling or loading anything for Metal. The first call on a machine builds a
    small C++ adapter. A later call moves what is already loaded and allocated to ``device``.
    """
    with needed_for("tvm"):
        import tvm
        import tvm_ffi

    from bedplate import metal

    _check_versions(tvm.__version__, tvm_ffi.__version__)
    name = metal.find_device(device).name
    with _installing.held():
        _load_adapter(tvm, tvm_ffi)
        tvm_ffi.get_global_func("bedplate.metal.install")(name)


def installed_device() -> str | None:
    """The device that runs TVM's Metal kernels in this process, or None before ``install``."""
    with needed_for("tvm"):
        import tvm_ffi

    query = tvm_ffi.get_global_func("bedplate.metal.device", allow_missing=True)
    return (str(query()) or None) if query is not None else None


def install_if_requested() -> None:
    """TVM's ``tvm.backends`` hook: installs when ``BEDPLATE_METAL_DEVICE`` is set."""
    if os.environ.get("BEDPLATE_METAL_DEVICE"):
        install()


def _check_versions(tvm_version: str, ffi_version: str) -> None:
    if _release(tvm_version)[:2] != TVM_RELEASE or _release(ffi_version) < FFI_RELEASE:
        raise RuntimeError(
            f"bedplate's adapter was made for TVM 0.27 with tvm-ffi 0.1.14, but this is TVM "
            f"{tvm_version} with tvm-ffi {ffi_version}; {how_to_install('tvm')}"
        )


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


@functools.cache
def _load_adapter(tvm: Any, tvm_ffi: Any) -> ctypes.CDLL | None:
    """Never unloaded: TVM calls into it from exit handlers."""
    from tvm_ffi import libinfo

    from bedplate import _adapters

    if tvm_ffi.get_global_func("bedplate.metal.install", allow_missing=True) is not None:
        return None  # A C++ host that embeds Python has linked it in.
    runtime = Path(tvm.base._LOADED_LIBS["tvm_runtime"]._name).resolve()
    includes = [
        runtime.parents[1] / "include",
        libinfo.find_include_path(),
        libinfo.find_dlpack_include_path(),
    ]
    adapter = _adapters.build(
        _adapters.SOURCES / "tvm_adapter.cpp",
        host_version=f"TVM {tvm.__version__} with tvm-ffi {tvm_ffi.__version__}",
        # Nothing here is hot, and TVM's headers compile in half the time at -O1.
        compile_flags=["-O1", *(f"-isystem{folder}" for folder in includes)],
        link_flags=[str(runtime), libinfo.find_libtvm_ffi()],
    )
    return ctypes.CDLL(str(adapter))
