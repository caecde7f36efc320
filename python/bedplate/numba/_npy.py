"""``NpyArray`` as a Numba type, so that a kernel can gather rows with no trip through Python.

``NpyArray._numba_type_`` imports this module when an array first meets Numba.
"""

# Numba has no type hints.
# mypy: allow-untyped-decorators, allow-subclassing-any

import operator
from typing import Any, Protocol

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils, errors
from numba.core.imputils import lower_constant
from numba.core.registry import cpu_target
from numba.extending import (
    NativeValue,
    box,
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    overload,
    overload_attribute,
    overload_method,
    register_jitable,
    register_model,
    typeof_impl,
    unbox,
)

from bedplate._calls import Handle
from bedplate._errors import Status, TruncatedError
from bedplate._library import address_of


class _Array(Protocol):
    """What this module needs of an ``NpyArray``, whose module imports this one."""

    shape: tuple[int, ...]
    dtype: "np.dtype[Any]"
    _options: dict[str, Any]

    @property
    def _handle(self) -> Handle: ...


def _external(name: str, signature: Any) -> Any:
    """A function of the library, linked by name so that kernels can be cached on disk."""
    llvmlite.binding.add_symbol(name, address_of(name))
    return types.ExternalFunction(name, signature)


_index_select = _external(
    "bedplate_npy_index_select",
    types.int32(types.voidptr, types.voidptr, types.uintp, types.voidptr, types.uintp),
)
_last_error = _external("bedplate_last_error", types.voidptr())
_last_errno = _external("bedplate_last_errno", types.int32())
_last_path = _external("bedplate_last_path", types.voidptr())

# Compiled code holds the handle of any array that it uses as a global, and is never unloaded.
_global_handles: list[Handle] = []


class NpyArrayType(types.Container):
    """The Numba type of the arrays with one element type and rank.

    As a container it has Numba's own ``len``. An overload would come too late for a function that
    has looked up ``len`` when its global array has this module imported.
    """

    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype = dtype
        self.ndim = ndim
        self.shape_type = types.UniTuple(types.intp, ndim)
        super().__init__(f"NpyArray({dtype}, {ndim}d)")

    @property
    def iterator_type(self) -> Any:
        raise errors.TypingError("compiled code cannot iterate over an NpyArray; index it instead")


def type_of(array: _Array) -> Any:
    """The Numba type of ``array``. If it can have none, a type that is named after the reason.

    Numba's dispatcher asks through ``PyObject_HasAttr``, which prints any exception from Python
    3.13. Before it compiles, it asks ``typeof``, and that raises.
    """
    try:
        return _checked_type(array)
    except (TypeError, NotImplementedError, errors.NumbaNotImplementedError) as error:
        typeof_impl.register(type(array), _checked_type)
        return types.Opaque(f"unusable NpyArray: {error}")


def _checked_type(array: _Array, _context: Any = None) -> NpyArrayType:
    if not array.dtype.isnative:
        raise TypeError(f"{array!r} is byte-swapped; open it with native_order=True for Numba")
    return NpyArrayType(from_dtype(array.dtype), len(array.shape))


@register_model(NpyArrayType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, array_type: NpyArrayType) -> None:
        members = [
            # Keeps the Python object and its handle alive. Its data is the object's address.
            ("owner", types.MemInfoPointer(types.voidptr)),
            ("handle", types.voidptr),
            ("shape", array_type.shape_type),
        ]
        super().__init__(manager, array_type, members)


make_attribute_wrapper(NpyArrayType, "handle", "_handle")
make_attribute_wrapper(NpyArrayType, "shape", "shape")


@unbox(NpyArrayType)
def _unbox(array_type: NpyArrayType, array: Any, c: Any) -> Any:
    native = cgutils.create_struct_proxy(array_type)(c.context, c.builder)
    failed = cgutils.alloca_once_value(c.builder, cgutils.true_bit)
    handle = c.pyapi.object_getattr_string(array, "_handle")  # Raises if the array is closed.
    with c.builder.if_then(cgutils.is_not_null(c.builder, handle)):
        # With the handle held too, closing the array does not free it under a running kernel.
        kept = c.pyapi.tuple_pack([array, handle])
        native.owner = c.pyapi.nrt_meminfo_new_from_pyobject(array, kept)
        address = c.pyapi.object_getattr_string(handle, "value")
        shape = c.pyapi.object_getattr_string(array, "shape")
        native.handle = c.pyapi.long_as_voidptr(address)
        unboxed_shape = c.unbox(array_type.shape_type, shape)
        native.shape = unboxed_shape.value
        c.builder.store(unboxed_shape.is_error, failed)
        for reference in (kept, handle, address, shape):
            c.pyapi.decref(reference)
    return NativeValue(native._getvalue(), is_error=c.builder.load(failed))


@box(NpyArrayType)
def _box(array_type: NpyArrayType, value: Any, c: Any) -> Any:
    native = cgutils.create_struct_proxy(array_type)(c.context, c.builder, value=value)
    array = cgutils.alloca_once_value(c.builder, c.pyapi.get_null_object())
    with c.builder.if_else(cgutils.is_null(c.builder, native.owner)) as (is_global, is_owned):
        with is_global:
            c.pyapi.err_set_string("PyExc_TypeError", "a global NpyArray cannot be returned")
        with is_owned:
            owner = c.builder.bitcast(
                c.context.nrt.meminfo_data(c.builder, native.owner), c.pyapi.pyobj
            )
            c.pyapi.incref(owner)
            c.builder.store(owner, array)
    c.context.nrt.decref(c.builder, array_type, value)
    return c.builder.load(array)


@lower_constant(NpyArrayType)
def _lower_global(context: Any, builder: Any, array_type: NpyArrayType, array: _Array) -> Any:
    if array._options["mode"] != "r" or array._options["concurrent_writes"]:
        # Numba would fix its length, while negative ids would follow the file's end.
        raise TypeError(f"{array!r} may grow, so pass it as an argument and not as a global")
    handle = array._handle
    _global_handles.append(handle)
    native = cgutils.create_struct_proxy(array_type)(context, builder)
    native.handle = context.add_dynamic_addr(builder, handle.value, info=repr(array))
    native.shape = context.get_constant_generic(builder, array_type.shape_type, array.shape)
    return native._getvalue()


def _decoder(name: str) -> Any:
    """Makes a C string Numba's own with Python's function ``name``. That takes the GIL."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        python = context.get_python_api(builder)
        decode = ir.FunctionType(python.pyobj, [python.cstring])
        gil = python.gil_ensure()
        # An earlier row of the same loop may have left its exception on this thread.
        with python.err_push():
            function = cgutils.get_or_insert_function(builder.module, decode, name)
            string = builder.call(function, arguments)
            native = python.to_native_value(types.unicode_type, string)
            python.decref(string)
        python.gil_release(gil)
        return native.value

    return intrinsic(lambda _typing_context, text: (types.unicode_type(types.voidptr), generate))


_to_string = _decoder("PyUnicode_FromString")
_to_filename = _decoder("PyUnicode_DecodeFSDefault")


@register_jitable
def _raise_for(status: int) -> None:
    """``bedplate._errors.check`` for the ways in which a gather can fail."""
    errno = _last_errno()
    message = _to_string(_last_error())
    if status == Status.INDEX_OUT_OF_RANGE:
        raise IndexError(message)
    if status == Status.TRUNCATED:
        raise TruncatedError(message, _to_filename(_last_path()))
    if status in (Status.BAD_FORMAT, Status.INVALID_ARGUMENT):
        raise ValueError(message)
    if status == Status.OUT_OF_MEMORY:
        raise MemoryError(message)
    if errno:
        raise OSError(errno, message, _to_filename(_last_path()))
    raise RuntimeError(message)


@lower_builtin(len, NpyArrayType)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.compile_internal(builder, lambda array: array.shape[0], signature, arguments)


@overload_attribute(NpyArrayType, "ndim", strict=False)
def _rank(array: Any) -> Any:
    return lambda array: len(array.shape)


@overload_attribute(NpyArrayType, "dtype", strict=False)
def _element_type(array: Any) -> Any:
    dtype = array.dtype
    return lambda array: np.empty(0, dtype).dtype


@overload_method(NpyArrayType, "index_select", strict=False)
def _select(array: Any, ids: Any, out: Any = None) -> Any:
    if not (isinstance(ids, types.Array) and isinstance(ids.dtype, types.Integer) and ids.ndim):
        raise errors.TypingError(f"ids must be an array of integers, not {ids}")
    dtype = array.dtype
    if cgutils.is_nonelike(out):

        def into_new(array: Any, ids: Any, out: Any = None) -> Any:
            return array.index_select(ids, np.empty(ids.shape + array.shape[1:], dtype))

        return into_new

    ndim = ids.ndim + array.ndim - 1
    if not (
        isinstance(out, types.Array) and (out.dtype, out.ndim, out.mutable) == (dtype, ndim, True)
    ):
        raise errors.TypingError(f"out must be a writable {ndim}-d array of {dtype}, not {out}")

    def into_given(array: Any, ids: Any, out: Any = None) -> Any:
        if out.shape != ids.shape + array.shape[1:]:
            raise ValueError("out must have the shape ids.shape + array.shape[1:]")
        if not out.flags.c_contiguous:
            raise ValueError("out must be C-contiguous")
        wide = _as_int64(ids)
        status = _index_select(array._handle, wide.ctypes, wide.size, out.ctypes, out.nbytes)
        if status:
            _raise_for(status)
        _keep_alive(array)
        return out

    return into_given


@intrinsic
def _keep_alive(_typing_context: Any, value: Any) -> Any:
    """Numba releases a value after its last use, so this adds a later use."""
    return types.none(value), lambda context, *_: context.get_dummy_value()


def _as_int64(ids: Any) -> Any:
    """In compiled code: ``ids`` as contiguous int64, with no copy if they are that already."""
    raise TypeError("only compiled code can call this")


@overload(_as_int64, strict=False)
def _widen(ids: Any) -> Any:
    if ids.dtype == types.int64:
        return lambda ids: np.ascontiguousarray(ids)
    if ids.dtype == types.uint64:
        # A plain cast would turn the largest into negative ids, which are valid.
        return lambda ids: np.ascontiguousarray(np.minimum(ids, np.uint64(2**63 - 1))).view(
            np.int64
        )
    return lambda ids: np.ascontiguousarray(ids).astype(np.int64)


@overload(operator.getitem, strict=False)
def _subscript(array: Any, ids: Any) -> Any:
    if not isinstance(array, NpyArrayType):
        return None
    if isinstance(ids, types.Integer):
        id_type = types.unliteral(ids)
        return lambda array, ids: array.index_select(np.full(1, ids, id_type))[0]
    return lambda array, ids: array.index_select(ids)


# An array that is a global has this module imported in mid-compilation, after Numba's own refresh.
cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()
