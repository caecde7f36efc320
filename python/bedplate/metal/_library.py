"""Metal source as people write it."""

import functools
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from ctypes import POINTER, byref, c_char_p, c_size_t, c_void_p
from typing import Any

import numpy as np

from bedplate._calls import (
    COPY_OUT,
    Handle,
    SizedStruct,
    StrPath,
    c_string,
    c_text,
    copied_out,
    fallible,
)
from bedplate._errors import check
from bedplate._library import function
from bedplate._locks import CachedProperty
from bedplate.metal._buffer import HandleOwner
from bedplate.metal._kernel_set import KernelSet, c_list, no_such_kernel
from bedplate.metal._library_kernel import LibraryKernel

_create = fallible("bedplate_metal_source_create", c_char_p, c_size_t, c_void_p, c_void_p)
_kernel_names = fallible("bedplate_metal_source_kernel_names", c_void_p, *COPY_OUT)
_check = fallible("bedplate_metal_source_check", c_void_p)
_compile_all = fallible(
    "bedplate_metal_source_compile_all", c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_char_p
)
_free = function("bedplate_metal_source_free", None, c_void_p)
_pipeline_create = fallible(
    "bedplate_metal_pipeline_create", c_void_p, c_char_p, c_void_p, c_size_t, c_char_p, c_void_p
)
_pipeline_free = function("bedplate_metal_pipeline_free", None, c_void_p)

_Defines = Mapping[str, str | float | None] | None


class _Options(SizedStruct):
    _fields_ = (
        ("path", c_char_p),
        ("defines", POINTER(c_char_p)),
        ("define_count", c_size_t),
        ("include_dirs", POINTER(c_char_p)),
        ("include_dir_count", c_size_t),
    )


class Library(KernelSet, HandleOwner):
    """Metal source with any number of kernels. It needs clang, and no function table.

    ``defines`` maps each macro to its text or number, or to None for 1. ``#include`` looks in
    ``include_dirs``. Messages call the source ``path``, and ``#include "..."`` looks beside that.
    """

    def __init__(
        self,
        source: str | bytes,
        device: str = "auto",
        defines: _Defines = None,
        include_dirs: Iterable[StrPath] = (),
        *,
        path: StrPath | None = None,
    ) -> None:
        is_file_name = isinstance(source, str) and re.fullmatch(r"[^\n;{]*\.metal", source)
        if is_file_name or isinstance(source, os.PathLike):
            raise TypeError("expected Metal source, not a path; use Library.load()")
        if isinstance(source, str):
            source = source.encode(errors="surrogateescape")
        self._open(memoryview(source).tobytes(), path, device, defines, include_dirs)

    @classmethod
    def load(
        cls,
        path: StrPath,
        device: str = "auto",
        defines: _Defines = None,
        include_dirs: Iterable[StrPath] = (),
    ) -> "Library":
        """The source in the file ``path``."""
        library = cls.__new__(cls)
        library._open(None, path, device, defines, include_dirs)
        return library

    def _open(
        self,
        code: bytes | None,
        path: StrPath | None,
        device: str,
        defines: _Defines,
        include_dirs: Iterable[StrPath],
    ) -> None:
        if isinstance(include_dirs, str | bytes | os.PathLike):
            raise TypeError(f"include_dirs must be a list of folders, not {include_dirs!r}")
        self._set_device(device)
        macros = c_list(c_text, [_define(*each) for each in (defines or {}).items()], "defines")
        folders = c_list(c_string, include_dirs, "include_dirs")
        options = _Options(
            path=None if path is None else c_string(path, "path"),
            defines=macros,
            define_count=len(macros),
            include_dirs=folders,
            include_dir_count=len(folders),
        )
        self._handle = Handle(_free)
        check(_create(code, len(code or b""), byref(options), byref(self._handle)))
        self._kernels: dict[tuple[str, ...], LibraryKernel] = {}

    @CachedProperty
    def kernel_names(self) -> tuple[str, ...]:
        """Its kernels. An instantiation of a template goes by its ``host_name``."""
        names = copied_out(functools.partial(_kernel_names, self._handle))
        return tuple(names.decode().split("\n")[:-1])

    def check(self) -> None:
        """Type-check every kernel at once. A ``ValueError`` lists the errors."""
        check(_check(self._handle))

    def compile_all(
        self, constants: Mapping[Any, Any] | None = None, names: Iterable[str] | None = None
    ) -> None:
        """Compile every kernel, or those in ``names``. A ``ValueError`` names each that fails.

        ``constants`` is as for ``kernel``, and one that is not given is 1. Nothing is kept.
        """
        if isinstance(names, str):
            raise TypeError(f"names must be a list of kernels, not {names!r}")
        only = c_list(c_text, map(self._known, () if names is None else names), "names")
        if names is not None and not only:
            return
        values = (_constant(*each) for each in (constants or {}).items())
        texts = c_list(c_text, values, "constants")
        device = self.device
        check(_compile_all(self._handle, only, len(only), texts, len(texts), device.encode()))

    def kernel(
        self, name: str, constants: Mapping[Any, Any] | None = None, device: str | None = None
    ) -> LibraryKernel:
        """Compile the kernel ``name``. A name that the source lacks raises ``KeyError``.

        ``constants`` maps the name or index of each function constant to a number, or for a vector
        to a sequence of them.
        """
        device = self._device_name(device)
        values = sorted(_constant(*each) for each in (constants or {}).items())
        key = (name, device, *values)
        if key not in self._kernels:
            self._known(name)
            handle, texts = Handle(_pipeline_free), c_list(c_text, values, "constants")
            which = (self._handle, c_text(name, "name"), texts, len(texts), device.encode())
            check(_pipeline_create(*which, byref(handle)))
            self._kernels[key] = LibraryKernel(handle, name)
        return self._kernels[key]

    def _known(self, name: str) -> str:
        if name not in self.kernel_names:
            raise no_such_kernel("library", name, self.kernel_names)
        return name

    def __repr__(self) -> str:
        return f"<bedplate.metal.Library of {len(self.kernel_names)} kernels>"


def _define(name: str, value: str | float | None) -> str:
    if "=" in name:
        raise ValueError(f"a macro's name cannot be {name!r}; give its value in the mapping")
    if value is None:
        return name
    return f"{name}={value if isinstance(value, str) else _number(value, f'the macro {name}')}"


def _constant(key: str | int, value: Any) -> str:
    components = value if np.ndim(value) else [value]
    return f"{key}={','.join(_number(each, f'the constant {key}') for each in components)}"


def _number(value: Any, name: str) -> str:
    if isinstance(value, numbers.Integral | np.bool_):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value))
    raise TypeError(f"{name} must be a number, not {type(value).__name__}")
