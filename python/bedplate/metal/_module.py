"""Making, reading and saving modules."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, Structure, byref, c_char_p, c_int32, c_size_t, c_void_p
from types import MappingProxyType
from typing import Any, NamedTuple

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
from bedplate.metal._kernel import Kernel
from bedplate.metal._kernel_set import KernelSet, c_list, no_such_kernel

_LAYOUTS = (None, "A", "Ax", "B", "Bx", "C")
"""By their ``BEDPLATE_METAL_LAYOUT_`` numbers."""

_create = fallible(
    "bedplate_metal_module_create", c_char_p, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p
)
_from_bytes = fallible("bedplate_metal_module_from_bytes", c_char_p, c_size_t, c_void_p)
_to_bytes = fallible("bedplate_metal_module_to_bytes", c_void_p, c_int32, *COPY_OUT)
_load = fallible("bedplate_metal_module_load", c_char_p, c_char_p, c_void_p)
_save = fallible("bedplate_metal_module_save", c_void_p, c_char_p, c_char_p)
_describe = fallible("bedplate_metal_module_get_info", c_void_p, c_void_p)
_source = fallible("bedplate_metal_module_source", c_void_p, c_char_p, *COPY_OUT)
_kernel_code = fallible("bedplate_metal_module_kernel_code", c_void_p, c_char_p, *COPY_OUT)
_prepare = fallible("bedplate_metal_module_prepare", c_void_p, c_char_p)
_free = function("bedplate_metal_module_free", None, c_void_p)
_library_load = fallible("bedplate_metal_library_load", c_char_p, c_void_p)
_library_count = function("bedplate_metal_library_count", c_size_t, c_void_p)
_library_module = fallible("bedplate_metal_library_module", c_void_p, c_size_t, c_void_p)
_library_free = function("bedplate_metal_library_free", None, c_void_p)
_kernel_find = fallible("bedplate_metal_kernel_find", c_void_p, c_char_p, c_char_p, c_void_p)
_kernel_free = function("bedplate_metal_kernel_free", None, c_void_p)


class _Function(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("argument_types", POINTER(c_char_p)),
        ("argument_count", c_size_t),
        ("launch_tags", POINTER(c_char_p)),
        ("launch_tag_count", c_size_t),
    )


class _Options(SizedStruct):
    _fields_ = (("format", c_char_p), ("source", c_char_p))


class _Info(SizedStruct):
    _fields_ = (
        ("format", c_char_p),
        ("layout", c_int32),
        ("reserved", c_int32),
        ("functions", POINTER(_Function)),
        ("function_count", c_size_t),
    )


class Function(NamedTuple):
    """How one kernel is called: an entry of a module's function table."""

    argument_types: Sequence[str]
    """``"handle"`` per buffer, then ``"int32"``, ``"uint32"``, ``"int64"`` or ``"float32"``."""
    launch_tags: Sequence[str] = ()
    """What each launch value counts: ``"blockIdx.x"`` groups, ``"threadIdx.x"`` threads."""


class Module(KernelSet):
    """Metal kernels with their function table. Make one with a ``from_`` method or ``load``.

    ``device`` is ``"auto"``, ``"native"``, ``"checked"``, ``"strict"`` or ``"apple"``. A module
    run natively is trusted code; the checked device reports a kernel's faults instead.
    """

    def __init__(self, make: Callable[[Any], int], device: str) -> None:
        self._set_device(device)
        self._handle = Handle(_free)
        check(make(byref(self._handle)))
        self._info = _Info()
        check(_describe(self._handle, byref(self._info)))
        self._kernels: dict[tuple[str, str], Kernel] = {}

    @classmethod
    def from_source(
        cls, source: str | bytes, functions: Mapping[str, Function], device: str = "auto"
    ) -> "Module":
        """A module of Metal source, in which a ``// Function: NAME`` line starts each kernel.

        A kernel with no such line is compiled from all of ``source``.
        """
        return cls._create(_encoded(source), functions, _Options(), device)

    @classmethod
    def from_metallib(
        cls,
        binary: bytes,
        functions: Mapping[str, Function],
        device: str = "auto",
        *,
        source: str = "",
    ) -> "Module":
        """A module in Apple's binary format, with the ``source`` it was built from for reading."""
        options = _Options(format=b"metallib", source=c_text(source, "source"))
        return cls._create(_as_bytes(binary), functions, options, device)

    @classmethod
    def from_bytes(cls, blob: bytes | bytearray | memoryview, device: str = "auto") -> "Module":
        """A module that TVM serialised, in any of its layouts."""
        blob = _as_bytes(blob)
        return cls(functools.partial(_from_bytes, blob, len(blob)), device)

    @classmethod
    def load(cls, path: StrPath, device: str = "auto", *, format: str | None = None) -> "Module":
        """The code in ``path``, with the table in its ``.tvm_meta.json`` sidecar."""
        return cls(functools.partial(_load, c_string(path, "path"), _format(format)), device)

    @classmethod
    def from_library(cls, path: StrPath, device: str = "auto") -> list["Module"]:
        """The Metal modules in a library that TVM exported, which is read and never executed."""
        library = Handle(_library_free)
        check(_library_load(c_string(path, "path"), byref(library)))
        indices = range(_library_count(library))
        return [cls(functools.partial(_library_module, library, i), device) for i in indices]

    @classmethod
    def _create(
        cls, code: bytes, functions: Mapping[str, Function], options: _Options, device: str
    ) -> "Module":
        entries = [_entry(name, Function(*each)) for name, each in functions.items()]
        table = (_Function * len(entries))(*entries)
        make = functools.partial(_create, code, len(code), table, len(table), byref(options))
        return cls(make, device)

    @property
    def format(self) -> str:
        """``"metal"`` or ``"metallib"``."""
        return str(self._info.format.decode())

    @property
    def layout(self) -> str:
        """The layout that it was read in; ``"A"`` if it was not read from bytes."""
        return str(_LAYOUTS[self._info.layout])

    @CachedProperty
    def functions(self) -> Mapping[str, Function]:
        """The function table."""
        return MappingProxyType(
            {
                entry.name.decode(): Function(
                    tuple(map(bytes.decode, entry.argument_types[: entry.argument_count])),
                    tuple(map(bytes.decode, entry.launch_tags[: entry.launch_tag_count])),
                )
                for entry in self._info.functions[: self._info.function_count]
            }
        )

    @property
    def code(self) -> bytes:
        """The source or the metallib of all its kernels: what ``save`` writes."""
        return copied_out(functools.partial(_source, self._handle, self._info.format))

    def source(self, kernel: str | None = None) -> str:
        """Its source; for a metallib, the one it was given, if any.

        With a ``kernel``, only that kernel's code, in which messages count their line numbers.
        """
        if kernel is not None and kernel not in self.functions:
            raise self._no_such_kernel(kernel)
        if kernel is None or self.format != "metal":
            read = functools.partial(_source, self._handle, None)
        else:
            read = functools.partial(_kernel_code, self._handle, c_text(kernel, "kernel"))
        return copied_out(read).decode(errors="surrogateescape")

    def find(self, name: str, device: str | None = None) -> Kernel | None:
        """The kernel ``name`` with its source checked, or None if the module has no such kernel."""
        device = self._device_name(device)
        if (name, device) not in self._kernels:
            handle = Handle(_kernel_free)
            check(_kernel_find(self._handle, c_text(name, "name"), device.encode(), byref(handle)))
            if not handle:
                return None
            buffers = sum(each.startswith("handle") for each in self.functions[name].argument_types)
            self._kernels[name, device] = Kernel(handle, name, buffers)
        return self._kernels[name, device]

    def kernel(self, name: str, device: str | None = None) -> Kernel:
        """As ``find``, but a name that the module lacks raises ``KeyError``."""
        kernel = self.find(name, device)
        if kernel is None:
            raise self._no_such_kernel(name)
        return kernel

    def prepare(self) -> None:
        """Check and build every kernel now, several at a time, instead of on its first launch."""
        check(_prepare(self._handle, self.device.encode()))

    def to_bytes(self, layout: str | None = None) -> bytes:
        """The module as it was read, or in layout ``"A"``, ``"Ax"``, ``"B"``, ``"Bx"``, ``"C"``."""
        if layout not in _LAYOUTS:
            raise ValueError(f"layout must be one of {_LAYOUTS}, not {layout!r}")
        return copied_out(functools.partial(_to_bytes, self._handle, _LAYOUTS.index(layout)))

    def save(self, path: StrPath, *, format: str | None = None) -> None:
        """Write ``path`` and its sidecar. ``format``, else the extension, must be the module's."""
        check(_save(self._handle, c_string(path, "path"), _format(format)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(), self._device)

    def __repr__(self) -> str:
        return f"<bedplate.metal.Module of {len(self.functions)} kernels in {self.format}>"

    def _no_such_kernel(self, name: str) -> KeyError:
        return no_such_kernel("module", name, list(self.functions))


def _as_bytes(blob: bytes | bytearray | memoryview) -> bytes:
    if isinstance(blob, str | os.PathLike):
        raise TypeError("expected a module's bytes, not a path; read the file, or use load()")
    return blob if isinstance(blob, bytes) else memoryview(blob).tobytes()


def _encoded(source: str | bytes) -> bytes:
    return source.encode(errors="surrogateescape") if isinstance(source, str) else _as_bytes(source)


def _format(name: str | None) -> bytes | None:
    return c_string(name, "format") if name else None


def _entry(name: str, entry: Function) -> _Function:
    types = _c_strings(entry.argument_types, f"the argument_types of {name}")
    tags = _c_strings(entry.launch_tags, f"the launch_tags of {name}")
    return _Function(c_text(name, "a kernel's name"), types, len(types), tags, len(tags))


def _c_strings(texts: Sequence[str], name: str) -> Any:
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{name} must be a list of strings, not {texts!r}")
    return c_list(c_text, texts, name)
