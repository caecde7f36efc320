"""``mx.fast.metal_kernel`` on a CPU, for MLX's Linux package."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from bedplate._extras import needed_for
from bedplate.metal import Library, find_device

with needed_for("mlx"):
    import mlx.core as mx

__all__ = ["install"]

_UTILITIES = "mlx/backend/metal/kernels/utils.h"
"""MLX puts this before every kernel. Its package has the file."""

_MIN_DEVICE_ELEMENTS = 8
"""MLX puts a smaller input in the ``constant`` address space."""

_TYPE_NAMES = {"bool": "bool", "float32": "float"}
"""Any other is MLX's name with ``_t`` after it."""

_SCALAR_ATTRIBUTES = (
    "dispatch_quadgroups_per_threadgroup",
    "dispatch_simdgroups_per_threadgroup",
    "quadgroup_index_in_threadgroup",
    "quadgroups_per_threadgroup",
    "simdgroup_index_in_threadgroup",
    "simdgroups_per_threadgroup",
    "thread_execution_width",
    "thread_index_in_quadgroup",
    "thread_index_in_simdgroup",
    "thread_index_in_threadgroup",
    "threads_per_simdgroup",
)
_VECTOR_ATTRIBUTES = (
    "dispatch_threads_per_threadgroup",
    "grid_origin",
    "grid_size",
    "thread_position_in_grid",
    "thread_position_in_threadgroup",
    "threadgroup_position_in_grid",
    "threadgroups_per_grid",
    "threads_per_grid",
    "threads_per_threadgroup",
)


_REAL_GPU = mx.gpu, mx.metal.is_available


def install(device: str = "auto", *, as_gpu: bool = True) -> None:
    """Replace ``mx.fast.metal_kernel``. Kernels that are made from now on run on ``device``.

    With ``as_gpu``, code that asks for a Metal GPU is told that the CPU is one. ``mx.compile``
    is turned off, since a kernel here needs the values of its inputs at once.
    """
    chosen = find_device(device).name

    def metal_kernel(
        name: str,
        input_names: Sequence[str],
        output_names: Sequence[str],
        source: str,
        header: str = "",
        ensure_row_contiguous: bool = True,
        atomic_outputs: bool = False,
        compile_options: object = None,
    ) -> _Kernel:
        """As MLX's own. ``compile_options`` is ignored, since the CPU devices have no fast math."""
        names = (name, list(input_names), list(output_names))
        return _Kernel(*names, source, header, ensure_row_contiguous, atomic_outputs, chosen)

    mx.fast.metal_kernel = metal_kernel
    mx.gpu, mx.metal.is_available = (mx.cpu, lambda: True) if as_gpu else _REAL_GPU
    mx.disable_compile()


@dataclass(eq=False)
class _Kernel:
    """The body of a kernel. Its signature follows from each call's arrays."""

    name: str
    input_names: list[str]
    output_names: list[str]
    source: str
    header: str
    ensure_row_contiguous: bool
    atomic_outputs: bool
    device: str
    _libraries: dict[str, Library] = field(default_factory=dict, repr=False)

    def __call__(
        self,
        *,
        inputs: Sequence[Any],
        output_shapes: Sequence[Sequence[int]],
        output_dtypes: Sequence[Any],
        grid: Sequence[int],
        threadgroup: Sequence[int],
        template: Sequence[tuple[str, Any]] | None = None,
        init_value: float | None = None,
        verbose: bool = False,
        stream: object = None,
    ) -> list[Any]:
        """Evaluates the inputs, and runs at once."""
        for what, given, names in (
            ("inputs", inputs, self.input_names),
            ("output_shapes", output_shapes, self.output_names),
            ("output_dtypes", output_dtypes, self.output_names),
        ):
            if len(given) != len(names):
                raise ValueError(f"{self.name}: {what} has {len(given)} items, not {len(names)}")
        arrays = [each if isinstance(each, mx.array) else mx.array(each) for each in inputs]
        bound = [
            parameter
            for name, array in zip(self.input_names, arrays, strict=True)
            for parameter in self._input_parameters(name, array)
        ]
        outputs, fill = [], 0 if init_value is None else init_value
        for name, shape, dtype in zip(self.output_names, output_shapes, output_dtypes, strict=True):
            outputs.append(np.array(_to_numpy(mx.full(shape, fill, dtype)), order="C"))
            element = f"atomic<{_type_name(dtype)}>" if self.atomic_outputs else _type_name(dtype)
            bound.append((f"device {element}* {name}", outputs[-1].reshape(-1).view(np.uint8)))

        text = self._text([declaration for declaration, _ in bound], template or ())
        if verbose:
            print(text)
        if text not in self._libraries:
            self._libraries[text] = Library(text, self.device, include_dirs=[_include_folder()])
        library = self._libraries[text]
        sizes = [max(1, min(pair)) for pair in zip(grid, threadgroup, strict=True)]
        kernel = library.kernel(self._function_name)
        kernel(*(value for _, value in bound), threads=grid, group_size=sizes)
        results = [_from_numpy(*each) for each in zip(outputs, output_dtypes, strict=True)]
        return self._depending_on(arrays, results)

    def _depending_on(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        """Otherwise MLX would take the results for constants, and give a gradient of zero."""

        def refuse(*_: object) -> NoReturn:
            raise ValueError(f"{self.name} has no derivative; give it one with mx.custom_function")

        function = mx.custom_function(lambda *_: results)
        function.vjp(refuse)
        function.jvp(refuse)
        return list(function(*inputs))

    @property
    def _function_name(self) -> str:
        return "custom_kernel_" + re.sub(r"\W", "_", self.name)

    def _input_parameters(self, name: str, array: Any) -> Iterator[tuple[str, Any]]:
        """The declaration and the argument for an input, and for each fact that the body names."""
        values = _to_numpy(array)
        if self.ensure_row_contiguous or not values.size or min(values.strides, default=0) < 0:
            values = np.asarray(values, order="C")
        strides = [stride // values.itemsize for stride in values.strides]
        last = sum((n - 1) * stride for n, stride in zip(values.shape, strides, strict=True))
        span = as_strided(values, [last + 1 if values.size else 0], [values.itemsize], False, False)
        space = "device" if math.prod(values.shape) >= _MIN_DEVICE_ELEMENTS else "constant"
        indirection = "*" if values.ndim else "&"
        yield f"const {space} {_type_name(array.dtype)}{indirection} {name}", span.view(np.uint8)
        for declared, fact, value in (
            ("int*", "shape", np.array(values.shape, np.int32)),
            ("int64_t*", "strides", np.array(strides, np.int64)),
            ("int&", "ndim", np.int32(values.ndim)),
        ):
            if values.ndim and f"{name}_{fact}" in self.source:
                yield f"const constant {declared} {name}_{fact}", value

    def _text(self, buffers: list[str], template: Sequence[tuple[str, Any]]) -> str:
        parameters = [f"{each} [[buffer({slot})]]" for slot, each in enumerate(buffers)]
        for declared, names in (("uint", _SCALAR_ATTRIBUTES), ("uint3", _VECTOR_ATTRIBUTES)):
            parameters += [f"{declared} {name} [[{name}]]" for name in names if name in self.source]
        function, before, after = self._function_name, "", ""
        if template:
            kinds, values = zip(*(_template_parameter(*each) for each in template), strict=True)
            instance = f"{function}<{', '.join(values)}>"
            before = f"template <{', '.join(kinds)}>\n"
            after = f'template [[host_name("{function}")]] kernel decltype({instance}) {instance};'
        signature = f"{before}kernel void {function}({', '.join(parameters)})"
        prelude = f'#include "{_UTILITIES}"\n{self.header}'
        return f"{prelude}\n{signature} {{\n{self.source}\n}}\n{after}\n"


def _include_folder() -> Path:
    folder = Path(mx.__file__).with_name("include")
    if not (folder / _UTILITIES).exists():
        raise FileNotFoundError(f"this MLX package lacks {folder / _UTILITIES}; install mlx[cpu]")
    return folder


def _template_parameter(name: str, value: Any) -> tuple[str, str]:
    if isinstance(value, bool):
        return f"bool {name}", str(value).lower()
    if isinstance(value, int):
        return f"int {name}", str(value)
    if isinstance(value, mx.Dtype):
        return f"typename {name}", _type_name(value)
    raise TypeError(f"the template argument {name} must be a dtype, an int or a bool: {value!r}")


def _type_name(dtype: Any) -> str:
    name = str(dtype).rpartition(".")[2]
    if name == "float64":
        raise TypeError("Metal has no float64")
    return _TYPE_NAMES.get(name, f"{name}_t")


def _to_numpy(array: Any) -> NDArray[Any]:
    """NumPy has no bfloat16."""
    return np.asarray(array.view(mx.uint16) if array.dtype == mx.bfloat16 else array)


def _from_numpy(values: NDArray[Any], dtype: Any) -> Any:
    return mx.array(values).view(dtype) if dtype == mx.bfloat16 else mx.array(values, dtype)
