"""An array on disk, indexed as NumPy indexes one in memory."""

import ctypes
import math
import numbers
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex, TypedDict, TypeVar

import numpy as np
from numpy.typing import NDArray

from bedplate import _calls
from bedplate._arrays import address, as_numpy, is_on_cuda, is_torch_tensor
from bedplate._errors import ReadOnlyError, check
from bedplate._io import backend_name, io_number, slow_reason_name
from bedplate._locks import CachedProperty
from bedplate.npy import (
    _attributes,
    _c,
    _outputs,
    _parts,
    _paths,
    _samples,
    _subscripts,
    _types,
    _views,
    _writing,
)
from bedplate.npy._request import Request

_INT64 = np.dtype(np.int64)
_BLOCK_BYTES = 4 << 20
_MODES = {"r": 0, "r+": _c.WRITABLE, "w+": _c.NEW}
_Self = TypeVar("_Self", bound="NpyArray")
_INTEGERS = (int, np.int64)
_pack_id = struct.Struct("q").pack
# Copying this many ids takes less time than finding their address.
_MAX_COPIED_IDS = 512


class Stats(TypedDict):
    """What an array's gathers have asked of the kernel since it was opened."""

    backend: str | None
    """The one that served the latest gather, after any fallback; None before the first."""
    requests: int
    """Reads issued. Copying from a mapping issues none."""
    bytes: int
    """Bytes that the reads covered, plus bytes copied from a mapping."""
    slow_calls: int
    """Gathers that took a slower path."""
    slow_reason: str | None
    """Why the latest of those did.

    Rows were read and not mapped because they were ``not_cached``, because the file was
    ``open_for_writing``, because it is writable but could not be leased (``not_owner``,
    ``no_lease``), or because of a ``shortage`` of mappings, descriptors, threads or memory.
    ``no_io_uring`` and ``no_direct`` mean that a back end's fallback ran.
    """
    cache_hits: int
    """Rows that this process found in the cache that ``cache_bytes`` asks for."""
    cache_misses: int
    """Rows that it looked for there, and had to read."""
    cache_capacity: int
    """How many rows that cache can hold."""


class NpyArray(_calls.Closable):
    """An array in a file, for which ``a[ids]`` equals ``np.load(path)[ids]``.

    It can be shared between threads, used after a fork, and pickled, as its path and options.

    Args:
        path: A ``.npy``, ``.npz``, ``.safetensors``, ``.fbin``, ``.fvecs`` or headerless file, or
            the index of a safetensors checkpoint. A list or a glob pattern names the shards of one
            table, which ``files`` then lists in the order of the rows.
        member: Which array of a ``.npz`` or ``.safetensors`` file; None for its only one.
        io: ``"auto"``, or one of ``"mapped"``, ``"ring"``, ``"direct"`` and ``"pread"``. The last
            three never map the file.
        dtype: Checked against the header. It can also name what NumPy saves as opaque bytes or
            integers, such as ``"bfloat16"``.
        shape: Checked against the header; the first length may be -1. With ``dtype`` it describes
            a file that has no header, where -1 needs an ``offset``.
        offset: Look for no header, and take the data to start this many bytes into the file.
        native_order: Deliver big-endian data in this machine's byte order.
        threads: How many threads may copy a large cached batch; None for the pool's limit.
        cache_bytes: The most memory for a cache of rows, which forked workers share.
        mode: ``"r"``, or ``"r+"`` to assign and append rows too. ``"w+"`` is what `create` uses.
        concurrent_writes: Let others write rows and append while this array is read. A gather can
            then mix the old and new bytes of a row that is being written. New rows appear at
            `refresh`. A writable array always allows this.
    """

    shape: tuple[int, ...]
    dtype: "np.dtype[Any]"

    def __init__(
        self,
        path: _calls.StrPath | Iterable[_calls.StrPath],
        member: str | None = None,
        io: str = "auto",
        *,
        dtype: Any = None,
        shape: Sequence[SupportsIndex] | SupportsIndex | None = None,
        offset: int | None = None,
        native_order: bool = False,
        threads: int | None = None,
        mode: str = "r",
        concurrent_writes: bool = False,
        cache_bytes: int = 0,
    ) -> None:
        set_by_subclass = set(vars(self))
        self._options: dict[str, Any] = {
            "member": member,
            "io": io,
            "dtype": None if dtype is None else _types.normalise(dtype),
            "shape": None if shape is None else _calls.c_shape(shape, signed=True),
            "offset": offset,
            "native_order": native_order,
            "threads": threads,
            "mode": mode,
            "concurrent_writes": concurrent_writes,
            "cache_bytes": cache_bytes,
        }
        self._open_handle = _calls.Handle(_c.free)
        options = _c_options(**self._options)
        first, *more = _paths.as_list(path)
        options.more_paths = (ctypes.c_char_p * len(more))(*more)
        options.more_path_count = len(more)
        check(_c.create(first, options, ctypes.byref(self._handle)))
        info = _c.Info()
        check(_c.get_info(self._handle, info))

        # Absolute, so that a copy unpickled in another working directory finds the same file.
        self.path: str = _paths.absolute(first)
        self.files: tuple[str, ...] = _paths.files(info)
        if not isinstance(path, tuple) and (self._options["shape"] or [-1])[0] == -1:
            _paths.warn_of_gap([first, *more], self.files)
        self.shape = tuple(info.shape[: info.rank])
        self.dtype, self._type_name = _types.delivered(info, self._options["dtype"])
        self._row_shape = self.shape[1:]
        self._conversion: tuple[str, NDArray[np.float32]] | None = None
        # What opening the file sets is never pickled. Keep this last.
        self._own_attributes = {
            *vars(self).keys() - set_by_subclass,
            "_own_attributes",
            "_options",
            "_open_handle",
        }

    @classmethod
    def create(
        cls: type[_Self],
        path: _calls.StrPath,
        shape: Sequence[SupportsIndex] | SupportsIndex,
        dtype: Any,
        **options: Any,
    ) -> _Self:
        """A writable ``.npy`` file of zeros, which replaces any file at ``path``.

        It takes disk space only as rows are written. To fill it with `append`, give it 0 rows.
        """
        return cls(path, shape=shape, dtype=dtype, mode="w+", **options)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the data."""
        return self.size * self.dtype.itemsize

    @CachedProperty
    def _numba_type_(self) -> Any:
        """Numba looks for this attribute, so an array can be passed to a kernel as it is."""
        from bedplate.numba._npy import type_of

        return type_of(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        member = self._options["member"]
        place = repr(self.path) if member is None else f"{self.path!r}, {member!r}"
        return f"{type(self).__name__}({place}, shape={self.shape}, dtype={self.dtype})"

    def __getitem__(self, key: Any) -> Any:
        """What NumPy gives for ``key``. Of long rows, only the parts that it needs are read."""
        if isinstance(key, slice):
            return self._slice(range(len(self))[key])
        if isinstance(key, tuple) or key is Ellipsis or key is None:
            return self._subscript(key if isinstance(key, tuple) else (key,))
        rows = self.index_select(key)
        return rows if rows.ndim else rows[()]

    def __setitem__(self, key: Any, value: Any) -> None:
        """Write rows by NumPy's rules for keys, repeats, broadcasting and casting."""
        self._check_writable()
        _writing.assign(self, key, value)

    def __getitems__(self, ids: Sequence[int]) -> list[Any]:
        """PyTorch's ``DataLoader`` fetches a batch with this, instead of row by row."""
        if self._overrides_getitem():
            return [_samples.collatable(self, self[each]) for each in ids]
        return list(_samples.collatable(self, self[list(ids)]))

    def __iter__(self) -> Iterator[Any]:
        if self._overrides_getitem():
            yield from (self[each] for each in range(len(self)))
            return
        for block in self._blocks(range(len(self))):
            yield from block

    def __eq__(self, other: object) -> bool:
        # Left to Python, `labels == 3` would be plain False.
        is_text = isinstance(other, str | bytes) and self.dtype.kind in "SUM"
        if is_text or isinstance(other, numbers.Number | list):
            raise TypeError("read the rows to compare them, as in array[:] == value")
        return NotImplemented

    def __hash__(self) -> int:
        return object.__hash__(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(f"{self.path} cannot become an array without being read into a copy")
        return np.asarray(self[:], dtype)

    def index_select(self, ids: Any, out: Any = None) -> Any:
        """The rows ``ids``, with shape ``ids.shape + self.shape[1:]``.

        ``ids`` is an integer array, tensor or list of any rank, or a boolean mask of the rows.
        ``out`` is C-contiguous, and is filled in place and returned. Both may be anything with
        DLPack or the buffer protocol, on the CPU or a CUDA device.
        """
        if out is None:
            # Small batches spend most of their time in Python, so the usual ones take a short cut.
            packed = None
            if type(ids) is np.ndarray:
                if ids.dtype is _INT64 and ids.size <= _MAX_COPIED_IDS:
                    packed, shape = ids.tobytes(), ids.shape + self._row_shape
            elif type(ids) in _INTEGERS and abs(int(ids)) < 2**63:
                packed, shape = _pack_id(ids), self._row_shape
            if packed:
                new: NDArray[Any] = np.ndarray(shape, self.dtype)
                handle, count = self._handle, len(packed) // 8
                if status := _c.index_select(handle, packed, count, address(new), new.nbytes):
                    check(status)
                return new
        ids = self._as_ids(ids)
        if out is not None and is_on_cuda(out):
            return _cuda().gather(self, ids, out)
        rows, swaps = self._output(ids.shape, out)
        check(_c.index_select(self._handle, address(ids), ids.size, address(rows), rows.nbytes))
        if swaps:
            rows.byteswap(inplace=True)
        return rows if out is None else out

    def astype(self, dtype: Any, *, scale: Any = None) -> "NpyArray":
        """A read-only view that converts rows as it gathers them. It reads nothing now.

        float16, bfloat16, float8, int8 and uint8 become float32, and float32 becomes float16 or
        bfloat16. ``scale`` multiplies a float32 result: one number, or one for each row.
        """
        self._refuse_own_getitem("astype")
        view = NpyArray.__new__(NpyArray)
        own = self._own_attributes
        vars(view).update({name: value for name, value in vars(self).items() if name in own})
        view._convert(_views.type_name(dtype), _views.scales_for(scale, self.shape))
        return view

    def take(
        self, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
    ) -> Any:
        """What ``np.take`` calls. Unless it takes rows, it reads the whole array."""
        takes_rows = axis in (0, -self.ndim) or (axis is None and self.ndim == 1)
        if takes_rows and mode == "raise" and np.asarray(indices).dtype.kind in "iu":
            return self[np.asarray(indices)] if out is None else self.index_select(indices, out)
        return self[:].take(indices, axis, out, mode)

    def submit(self, ids: Any, out: Any = None) -> Request:
        """Start ``index_select`` in the background. Bad ids raise here, and ``ids`` is copied."""
        ids = self._as_ids(ids)
        if out is not None and is_on_cuda(out):
            staged: Request = _cuda().submit(self, ids, out)
            return staged
        rows, swaps = self._output(ids.shape, out)
        request = Request(rows, rows if out is None else out, swaps)
        handle = ctypes.byref(request._handle)
        check(_c.submit(self._handle, address(ids), ids.size, address(rows), rows.nbytes, handle))
        return request

    def append(self, rows: Any) -> int:
        """Add all of ``rows``, or one row, to the end of the file, and return the id of the first.

        After an error none were added. Appenders in any process take turns, and this array then
        has their rows too.
        """
        self._check_writable()
        try:
            return _writing.append(self, rows)
        finally:
            self._update_length()

    def flush(self) -> None:
        """Wait until the disk has all that was written.

        Others see a write, and it survives the end of this process, without a flush.
        """
        check(_c.flush(self._handle))

    def refresh(self) -> int:
        """Take in the rows that others have appended, and return the number of rows."""
        try:
            check(_c.refresh(self._handle))
        finally:
            self._update_length()
        return len(self)

    def stats(self) -> Stats:
        """The latest back end, and the requests and bytes so far."""
        stats = _c.Stats()
        check(_c.get_stats(self._handle, stats))
        return Stats(
            backend=backend_name(stats.backend),
            requests=stats.requests,
            bytes=stats.bytes,
            slow_calls=stats.slow_calls,
            slow_reason=slow_reason_name(stats.slow_reason),
            cache_hits=stats.cache_hits,
            cache_misses=stats.cache_misses,
            cache_capacity=stats.cache_capacity,
        )

    def __getstate__(self) -> dict[str, Any]:
        # The files themselves, since a pattern may come to match others.
        arguments = {"path": self.files, **self._options}
        if arguments["mode"] == "w+":
            arguments["mode"] = "r+"
        if len(self.files) == 1 and (arguments["mode"] == "r+" or arguments["concurrent_writes"]):
            arguments["shape"] = self.shape  # The file may have grown since.
        if arguments["mode"] == "r+" and self._conversion:
            arguments.update(mode="r", concurrent_writes=True)
        return {
            "arguments": arguments,
            "holds": self._contents(),
            "named": self.path,
            "conversion": self._conversion,
            "attributes": _attributes.added(self, self._own_attributes),
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        NpyArray.__init__(self, **pickled["arguments"])
        self.path = pickled.get("named", self.path)
        if pickled.get("conversion") and self.shape == pickled["holds"][0]:
            self._convert(*pickled["conversion"])
        if self._contents() != pickled["holds"]:
            raise ValueError(
                f"{self.path} held {pickled['holds']} when this array was pickled, and now holds "
                f"{self._contents()}; open it again"
            )
        for name, value in pickled.get("attributes", {}).items():
            object.__setattr__(self, name, value)

    def _convert(self, name: str, scales: NDArray[np.float32]) -> None:
        self._open_handle = _views.converting(self._handle, name, scales)
        info = _c.Info()
        check(_c.get_info(self._handle, info))
        self.dtype, self._type_name = _types.delivered(info, None)
        self._conversion = name, scales

    def _overrides_getitem(self) -> bool:
        """Whether a subclass has its own idea of a row, which a batched read would bypass."""
        return type(self).__getitem__ is not NpyArray.__getitem__

    def _refuse_own_getitem(self, reader: str) -> None:
        if self._overrides_getitem():
            raise TypeError(
                f"{reader} reads batches of stored rows, and would skip the __getitem__ of "
                f"{type(self).__name__}; transform the rows after they are read"
            )

    def _contents(self) -> tuple[tuple[int, ...], str]:
        return self.shape, self._type_name

    def _check_writable(self) -> None:
        if self._conversion:
            raise ValueError(
                f"{self.path}: a view from astype is read-only; write to the array it was made from"
            )
        if self._options["mode"] == "r":
            raise ReadOnlyError(
                f'{self.path}: the array is read-only; open it with mode="r+" to write'
            )

    def _update_length(self) -> None:
        # Looking again makes up for another thread that stores an older length meanwhile.
        info = _c.Info()
        while _c.get_info(self._open_handle, info) == 0 and info.rows != self.shape[0]:
            self.shape = (info.rows, *self._row_shape)

    def _blocks(self, wanted: range) -> Iterator[NDArray[Any]]:
        rows_at_once = max(1, _BLOCK_BYTES * len(self) // max(1, self.nbytes))
        for first in range(0, len(wanted), rows_at_once):
            yield self._slice(wanted[first : first + rows_at_once])

    def _slice(self, wanted: range) -> NDArray[Any]:
        rows: NDArray[Any] = np.ndarray((len(wanted), *self._row_shape), self.dtype)
        first, step = (wanted[0] if wanted else 0), (wanted.step if len(wanted) > 1 else 1)
        check(_c.slice_rows(self._handle, first, step, len(rows), address(rows), rows.nbytes))
        return rows

    def _subscript(self, key: tuple[Any, ...]) -> Any:
        # Never `self[...]` from here on: a subclass's `__getitem__` would be applied twice.
        key = _subscripts.with_rows_first(key, self.ndim)
        if not key or key[0] is Ellipsis or key[0] is None:
            return self._slice(range(len(self)))[key]
        if isinstance(key[0], slice):
            return self._parts_of_slice(range(len(self))[key[0]], key[1:])
        ids = self._as_ids(key[0])
        if plan := _parts.plan(key[1:], self._row_shape, self.dtype.itemsize, ids):
            return _parts.read(self._handle, self.dtype, self._row_shape, ids, plan)
        positions = np.arange(ids.size).reshape(ids.shape) if ids.ndim else 0
        return self.index_select(ids.ravel())[(positions, *key[1:])]

    def _parts_of_slice(self, wanted: range, key: tuple[Any, ...]) -> NDArray[Any]:
        blocks = (block[(slice(None), *key)] for block in self._blocks(wanted))
        if plan := _parts.plan(key, self._row_shape, self.dtype.itemsize, wanted):
            step = max(1, _BLOCK_BYTES // plan.cost)
            ranges = (wanted[first : first + step] for first in range(0, len(wanted), step))
            table = self._handle, self.dtype, self._row_shape
            blocks = (_parts.read(*table, rows, plan) for rows in ranges)
        return _subscripts.parts_of_rows(blocks, len(wanted), self._slice(range(0)), key)

    def _as_ids(self, given: Any) -> NDArray[np.int64]:
        """``given`` as contiguous int64, which is a copy only if it was something else."""
        ids = given if type(given) is np.ndarray else _on_host(given)
        if ids.dtype is not _INT64:
            ids = self._as_integers(ids, is_list=isinstance(given, list | tuple | range))
        flags = ids.flags
        return ids if flags.c_contiguous and flags.aligned else ids.copy()

    def _as_integers(self, ids: NDArray[Any], *, is_list: bool) -> NDArray[np.int64]:
        kind = ids.dtype.kind
        if kind == "b":
            if ids.shape != self.shape[:1]:
                remedy = "; to mask elements, use array[:][mask]" if ids.ndim > 1 else ""
                raise IndexError(
                    f"a mask of shape {ids.shape} does not fit {len(self)} rows{remedy}"
                )
            return np.flatnonzero(ids)
        is_python_integers = kind == "O" and all(type(item) is int for item in ids.flat)
        if not (kind in "iu" or is_python_integers or (is_list and ids.size == 0)):
            remedy = "; pick rows before fields, as in array[ids][name]" if kind == "U" else ""
            raise TypeError(f"ids must be integers, not {ids.dtype}{remedy}")
        if ids.size and not np.can_cast(ids.dtype, _INT64):
            # The cast would turn these into other, perhaps valid, ids.
            for extreme in (int(ids.min()), int(ids.max())):
                if not -(2**63) <= extreme < 2**63:
                    raise IndexError(
                        f"{self.path}: id {extreme} is out of range for {len(self)} rows"
                    )
        return ids.astype(_INT64, order="C", copy=False)

    def _output(self, ids_shape: tuple[int, ...], out: Any) -> tuple[NDArray[Any], bool]:
        """The memory to fill, and whether its bytes must then be swapped to suit ``out``."""
        shape = ids_shape + self._row_shape
        if out is None:
            # np.empty would widen S0 and U0 to one character, which nothing then fills.
            return np.ndarray(shape, self.dtype), False
        return _outputs.rows_in(out, shape, self.dtype, self._type_name)


def _on_host(ids: Any) -> NDArray[Any]:
    if getattr(ids, "is_cuda", False) and is_torch_tensor(ids):
        ids = _cuda().ids_on_host(ids)
    return as_numpy(ids, "ids")


def _cuda() -> Any:
    """Imported on first use, since it imports PyTorch."""
    from bedplate.npy import _cuda

    return _cuda


def _c_options(
    *,
    member: str | None,
    io: str,
    dtype: Any,
    shape: tuple[int, ...] | None,
    offset: int | None,
    native_order: bool,
    threads: int | None,
    mode: str,
    concurrent_writes: bool,
    cache_bytes: int,
) -> _c.Options:
    options = _c.Options(
        io=io_number(io),
        flags=_c.NATIVE_ORDER if native_order else 0,
        threads=_calls.c_count(threads, "threads", bits=32),
        cache_bytes=_calls.c_integer(cache_bytes, "cache_bytes"),
        **({} if dtype is None else _types.for_options(dtype)),
    )
    options.flags |= _calls.c_choice(mode, "mode", _MODES)
    if concurrent_writes:
        options.flags |= _c.CONCURRENT_WRITES
    if member is not None:
        options.member = _calls.c_text(member, "member")
    if shape is not None:
        options.shape, options.rank = (ctypes.c_int64 * len(shape))(*shape), len(shape)
    if offset is not None:
        options.offset = _calls.c_integer(offset, "offset")
        options.flags |= _c.HEADERLESS
    return options
