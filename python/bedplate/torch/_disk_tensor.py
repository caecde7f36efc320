"""A tensor whose rows stay on disk.

It is a wrapper subclass: PyTorch knows its shape, dtype and device, but it has no memory. Every
operator on it arrives at ``__torch_dispatch__``, which serves those that name rows and refuses the
rest. The methods that would reach for its memory without an operator are overridden.
"""

import dataclasses
import numbers
import os
import pickle
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from bedplate.npy import NpyArray
from bedplate.npy._torch import as_tensor, read_rows, tensor_dtype
from bedplate.torch._disk_operators import OPERATORS

_EVERY_ROW = slice(None)

# torch.compile cannot trace a call into C. Before PyTorch 2.1 this decorator does not exist.
_never_compiled: Any = getattr(torch, "_disable_dynamo", lambda function: function)


@dataclasses.dataclass(frozen=True)
class _Source:
    """Where a `DiskTensor`'s values come from."""

    name: str
    array: NpyArray | None
    """None if ``torch.load`` was not allowed to open it."""
    casts: tuple[Any, ...] = ()
    """Every dtype that it was converted to, in order, since each may round."""


class DiskTensor(torch.Tensor):  # type: ignore[misc]
    """A read-only tensor whose rows stay on disk until they are asked for.

    Indexing, ``index_select`` and embedding look-ups read rows, and give ordinary tensors. An
    operation on the whole table raises ``RuntimeError``. ``to`` changes the dtype and device of the
    rows that are read later. Copies and pickles refer to the same files.

    Args:
        source: An ``NpyArray``, or what its constructor takes: then the other arguments go there.
    """

    _source: _Source
    _device: Any

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, source: Any, *arguments: Any, **options: Any) -> "DiskTensor":
        if not isinstance(source, NpyArray):
            source = NpyArray(source, *arguments, **{"native_order": True, **options})
        elif arguments or options:
            raise TypeError("the array is already open; give its options to NpyArray")
        source._refuse_own_getitem("DiskTensor")
        return cls._wrap(_Source(_name(source), source), source.shape, tensor_dtype(source), "cpu")

    def __init__(self, source: Any, *arguments: Any, **options: Any) -> None:
        pass

    @classmethod
    def _wrap(cls, source: _Source, shape: Any, dtype: Any, device: Any) -> "DiskTensor":
        # Underneath it is a meta tensor, which answers for its device through an operator. Were it
        # a CPU tensor, `weight.data = table` would give `weight` a null address, not an error.
        tensor: DiskTensor = torch.Tensor._make_wrapper_subclass(
            cls, shape, dtype=dtype, device="meta", dispatch_device=True
        )
        tensor._source, tensor._device = source, torch.device(device)
        # For C++ that takes the address without an operator: an error in place of a crash.
        if hasattr(torch._C, "_set_throw_on_mutable_data_ptr"):
            torch._C._set_throw_on_mutable_data_ptr(tensor)
        return tensor

    @property
    def array(self) -> NpyArray:
        """The table that the rows are read from."""
        if self._source.array is None:
            raise RuntimeError(
                f"torch.load did not open {self._source.name}, because weights_only is set. Make a "
                "DiskTensor of it, or pass weights_only=False if you trust the checkpoint"
            )
        if len(self._source.array) != len(self):  # Negative ids would count from the new end.
            raise RuntimeError(f"{self._source.name} has grown; make a new DiskTensor of it")
        return self._source.array

    @property
    def device(self) -> Any:
        """Where rows are delivered."""
        return self._device

    def load(self) -> Any:
        """The whole table as an ordinary tensor."""
        return self[: len(self)]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, list) and _may_be_a_tuple(key):
            raise IndexError(
                "PyTorch may read a short list of lists or tensors as an index for each axis; "
                "pass a tuple for that, or one tensor of ids"
            )
        first, *rest = (key or (...,)) if isinstance(key, tuple) else (key,)
        if _names_no_rows(first):
            if all(index is Ellipsis or _is_everything(index) for index in (first, *rest)):
                return self
            self._refuse("an index that does not start with the rows")
        if rest and all(isinstance(index, slice) for index in rest):
            # Here NumPy's rules are PyTorch's, and the array need not read whole rows.
            rows = first if isinstance(first, slice) else self._as_ids(first)
            return self._delivered(np.require(self.array[(rows, *rest)], requirements="C"))
        if isinstance(first, slice):
            return self._delivered(self.array[first])[(_EVERY_ROW, *rest)]
        if isinstance(first, numbers.Integral):
            return self._delivered(self.array[first])[tuple(rest)]

        ids = self._as_ids(first)
        if not rest:
            return self._gather(ids)
        positions = torch.arange(ids.numel()).view(ids.shape)
        return self._gather(ids.reshape(-1))[(positions, *rest)]

    def __getitems__(self, ids: Sequence[int]) -> list[Any]:
        """PyTorch's ``DataLoader`` fetches a batch with this, instead of row by row."""
        return list(self[self._as_ids(list(ids))])

    def __iter__(self) -> Iterator[Any]:
        for block in self.array._blocks(range(len(self))):
            yield from self._delivered(block)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        self._refuse_write("assignment")

    def __repr__(self) -> str:
        delivery = f"dtype={self.dtype}, device='{self.device}'"
        return f"{type(self).__name__}({self._source.name}, {delivery})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _in_role(self._alias(), *self._role())

    def __copy__(self) -> Any:
        return self.__deepcopy__({})

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # The table is pickled apart, so that `_restore_unopened` can leave it alone.
        table = pickle.dumps((type(self), self._source.array))
        form = (tuple(self.shape), self.dtype, str(self.device))
        return _restore, (table, self._source.name, self._source.casts, form, self._role())

    @property
    def data(self) -> "DiskTensor":
        """Assigning to it is how ``Module.to`` converts a parameter."""
        return self._alias()

    @data.setter
    def data(self, other: Any) -> None:
        if not isinstance(other, DiskTensor):
            self._refuse_write("assignment to .data")
        torch.Tensor.data.__set__(self, other)
        self._source, self._device = other._source, other._device

    def new(self, *arguments: Any, **options: Any) -> Any:
        """An ordinary tensor. PyG's workers make their shared outputs with this."""
        return self.new_empty(0).new(*arguments, **options)

    def new_tensor(self, *arguments: Any, **options: Any) -> Any:
        """An ordinary tensor. PyTorch's own method would make one that has no data."""
        return self.new_empty(0).new_tensor(*arguments, **options)

    def untyped_storage(self) -> Any:
        """An empty one. PyG's workers ask it for shared memory."""
        return self.new_empty(0).untyped_storage()

    def share_memory_(self) -> "DiskTensor":
        """Nothing to do: other processes read the same files."""
        return self

    def is_shared(self) -> bool:
        """Always."""
        return True

    def pin_memory(self, device: Any = None) -> "DiskTensor":
        """Nothing to do: rows for a CUDA device pass through pinned memory anyway."""
        return self

    def is_pinned(self, device: Any = None) -> bool:
        """Never."""
        return False

    def numpy(self, *, force: bool = False) -> NoReturn:
        """Refused."""
        self._refuse("conversion to NumPy")

    def tolist(self) -> NoReturn:
        """Refused."""
        self._refuse("tolist")

    def data_ptr(self) -> NoReturn:
        """Refused."""
        self._refuse("data_ptr")

    def apply_(self, *arguments: Any) -> NoReturn:
        """Refused."""
        self._refuse_write("a function of each element")

    map_ = map2_ = apply_

    def __dlpack__(self, *arguments: Any, **options: Any) -> NoReturn:
        self._refuse("DLPack")

    @classmethod
    @_never_compiled  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        cls, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        handler = OPERATORS.get(operator)
        if handler is not None and isinstance(arguments[0], DiskTensor):
            return handler(*arguments, **options)
        # In inference mode, operators arrive before PyTorch has reduced them to basic ones.
        result = operator.decompose(*arguments, **options)
        if result is not NotImplemented:
            return result
        given = torch.utils._pytree.tree_flatten((arguments, options))[0]
        table = next(each for each in given if isinstance(each, DiskTensor))
        name = operator.overloadpacket.__name__
        if (name.endswith("_") and table is given[0]) or table is options.get("out"):
            table._refuse_write(name)
        table._refuse(name)

    def _role(self) -> tuple[bool, bool]:
        return isinstance(self, torch.nn.Parameter), self.requires_grad

    def _alias(self) -> "DiskTensor":
        # Autograd ties an alias to its base, and cannot do so across inference mode.
        with torch.inference_mode(self.is_inference()):
            return self._wrap(self._source, self.shape, self.dtype, self.device)

    def _moved(self, dtype: Any, device: Any) -> "DiskTensor":
        source = self._source
        if dtype != self.dtype:
            source = dataclasses.replace(source, casts=(*source.casts, dtype))
        # An empty tensor shows that the device exists, and which one a bare "cuda" means.
        return self._wrap(source, self.shape, dtype, torch.empty(0, device=device).device)

    def _as_ids(self, given: Any) -> Any:
        if not torch.is_tensor(given):
            is_bytes = isinstance(given, np.ndarray) and given.dtype == np.uint8
            given = torch.from_numpy((given if is_bytes else self.array._as_ids(given)).copy())
        if given.dtype not in (torch.bool, torch.uint8):  # Both are masks to PyTorch.
            return given
        if given.shape != self.shape[:1]:
            remedy = "; to mask elements, use tensor.load()[mask]" if given.ndim > 1 else ""
            shape = tuple(given.shape)
            raise IndexError(f"a mask of shape {shape} does not fit {len(self)} rows{remedy}")
        return given.nonzero().view(-1)

    def _gather(self, ids: Any) -> Any:
        return self._converted(read_rows(self.array, ids, self.device))

    def _delivered(self, rows: Any) -> Any:
        return self._converted(as_tensor(self.array, rows).to(self.device))

    def _converted(self, rows: Any) -> Any:
        # Not refused when the flag is set: `EmbeddingBag.from_pretrained` sets it for a moment.
        if self.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(
                f"{self._source.name} stays on disk and cannot be trained. Keep it frozen, or "
                "train the tensor that .detach().load() gives"
            )
        for dtype in self._source.casts:
            rows = rows.to(dtype)
        return rows

    def _refuse(self, operation: str) -> NoReturn:
        # Not a TypeError, which PyTorch's `==` would turn into plain False.
        raise RuntimeError(
            f"{operation} would load the whole of {self._source.name}. Pick rows first, as in "
            "tensor[ids] or tensor[start:stop], or call tensor.load() if it fits in memory"
        )

    def _refuse_write(self, operation: str) -> NoReturn:
        raise RuntimeError(
            f"{operation} would change {self._source.name}, but a DiskTensor is read-only. Change "
            "the rows that tensor[ids] gives, or the copy that tensor.load() gives"
        )


def _name(array: NpyArray) -> str:
    """What a checkpoint knows the table by: all that decides which values it gives."""
    name = repr(array)
    if len(array.files) > 1:
        paths = b"\0".join(map(os.fsencode, array.files))
        name += f" of {len(array.files)} files (CRC of their paths {zlib.crc32(paths):08x})"
    if offset := array._options["offset"]:
        name += f" from byte {offset}"
    if array._conversion and (scales := array._conversion[1]).size:
        name += f" with scales (CRC {zlib.crc32(scales.data):08x})"
    return name


def _is_everything(index: Any) -> bool:
    return isinstance(index, slice) and index == _EVERY_ROW


def _may_be_a_tuple(key: list[Any]) -> bool:
    """PyTorch's rule, which it has deprecated."""
    nested = (list, tuple, range, torch.Tensor, np.ndarray)
    return len(key) < 32 and any(isinstance(index, nested) for index in key)


def _names_no_rows(index: Any) -> bool:
    return index is None or index is Ellipsis or isinstance(index, bool) or _is_everything(index)


def _in_role(tensor: DiskTensor, is_parameter: bool, requires_grad: bool) -> Any:
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _restore(table: bytes, name: str, casts: Any, form: Any, role: Any) -> Any:
    cls, array = pickle.loads(table)
    return _in_role(cls._wrap(_Source(name, array, casts), *form), *role)


def _restore_unopened(table: bytes, name: str, casts: Any, form: Any, role: Any) -> Any:
    """What ``torch.load`` calls under ``weights_only``, where a checkpoint must open no file.

    The result is enough for ``load_state_dict`` to check that the model reads the same table.
    """
    shape, dtype, _ = form
    return _in_role(DiskTensor._wrap(_Source(name, None, casts), shape, dtype, "cpu"), *role)


# Only from PyTorch 2.6, which made `weights_only` the default, can one name stand for another.
if torch.__version__ >= "2.6":
    torch.serialization.add_safe_globals([(_restore_unopened, "bedplate.torch._restore")])
