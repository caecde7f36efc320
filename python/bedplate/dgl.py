"""A GraphBolt feature on disk. Importing this module imports DGL."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

from bedplate._extras import needed_for
from bedplate.npy import NpyArray, Request

with needed_for("dgl"):
    import torch
    from dgl import graphbolt

    from bedplate.npy._torch import as_tensor, empty_rows, read_rows, tensor_dtype

__all__ = ["DiskBasedFeature", "load"]

# Training scripts choose their caches by this class. Early GraphBolt does not have it.
_Base: Any = getattr(graphbolt, "DiskBasedFeature", graphbolt.Feature)


class DiskBasedFeature(_Base):  # type: ignore[misc]
    """Stands in for ``dgl.graphbolt.DiskBasedFeature``.

    ``path`` and ``options``, such as ``member`` and ``io``, go to ``NpyArray``. ``path`` may also
    be an open ``NpyArray``.
    """

    def __init__(
        self,
        path: Any,
        metadata: dict[str, Any] | None = None,
        num_threads: int | None = None,
        **options: Any,
    ) -> None:
        graphbolt.Feature.__init__(self)  # Not `_Base`, which would open the file for writing.
        if not isinstance(path, NpyArray):
            path = NpyArray(path, native_order=True, threads=num_threads, **options)
        elif options or num_threads is not None:
            raise TypeError("the array is already open; give its options to NpyArray")
        path._refuse_own_getitem("DiskBasedFeature")
        self.array: NpyArray = path
        tensor_dtype(self.array)
        self._metadata = metadata

    def read(self, ids: Any = None) -> Any:
        """The rows ``ids`` on their device, or the whole array on the CPU."""
        if ids is None:
            return as_tensor(self.array, self.array[:])
        if ids.is_pinned():
            return self.array.index_select(ids, self._output(ids))
        return read_rows(self.array, ids, ids.device)

    def read_async(self, ids: Any) -> Iterator["_PendingRows"]:
        """The first step starts ``read``, and yields an object whose ``wait`` gives the rows."""
        request = self.array.submit(ids if ids.is_cuda else ids.cpu(), self._output(ids))
        yield _PendingRows(self.array, request, ids.device)

    def read_async_num_stages(self, ids_device: Any) -> int:
        """How many times ``read_async`` yields, whatever the device."""
        return 1

    def size(self) -> Any:
        """The shape of one row."""
        return torch.Size(self.array.shape[1:])

    def count(self) -> int:
        """The number of rows."""
        return len(self.array)

    def metadata(self) -> dict[str, Any]:
        """What the constructor was given, or an empty dict."""
        return {} if self._metadata is None else self._metadata

    def update(self, value: Any, ids: Any = None) -> None:
        """Refused, as it is in DGL."""
        raise NotImplementedError(f"{self.array.path} is read-only; call read_into_memory() first")

    def read_into_memory(self) -> Any:
        """A ``TorchBasedFeature`` that holds a copy of the whole array."""
        return graphbolt.TorchBasedFeature(self.read(), self._metadata)

    def to(self, device: Any) -> "DiskBasedFeature":
        """Warn, and stay on disk."""
        warnings.warn(f"{self.array.path} stays on disk and is not moved to {device}", stacklevel=2)
        return self

    def pin_memory_(self) -> "DiskBasedFeature":
        """Warn, and stay on disk."""
        warnings.warn(f"{self.array.path} stays on disk and is not pinned", stacklevel=2)
        return self

    def is_pinned(self) -> bool:
        """Never."""
        return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}(feature={self.array!r}, metadata={self.metadata()})"

    def _output(self, ids: Any) -> Any:
        """Pinned ids ask for pinned rows, and CUDA ids for rows on their device."""
        if ids.is_cuda:
            return empty_rows(self.array, ids, device=ids.device)
        return empty_rows(self.array, ids, pin_memory=True) if ids.is_pinned() else None


def load(dataset: Any, tasks: Any = None, **options: Any) -> Any:
    """``dataset.load(tasks)``, with a `DiskBasedFeature` for each feature that is not in memory.

    ``dataset`` is an ``OnDiskDataset`` or a ``BuiltinDataset``, and is returned. ``options`` go to
    each `DiskBasedFeature`.
    """
    listed = dataset.yaml_data.get("feature_data", [])
    specs = [graphbolt.OnDiskFeatureData(**entry) for entry in listed]
    keys = [(spec.domain, spec.type, spec.name) for spec in specs]
    ours = {
        key: DiskBasedFeature(
            os.path.join(dataset._dataset_dir, spec.path), spec.extra_fields, **options
        )
        for key, spec in zip(keys, specs, strict=True)
        if spec.format == "numpy" and not spec.in_memory
    }
    # DGL must not see these: it opens them for writing, which fails on a read-only data set.
    theirs = [entry for key, entry in zip(keys, listed, strict=True) if key not in ours]
    dataset.yaml_data["feature_data"] = theirs
    try:
        dataset.load(tasks)
    finally:
        dataset.yaml_data["feature_data"] = listed
    features = {**dataset.feature._features, **ours}
    dataset.feature._features = {key: features[key] for key in keys}
    return dataset


class _PendingRows:
    def __init__(self, array: NpyArray, request: Request, device: Any) -> None:
        self._array, self._request, self._device = array, request, device

    def wait(self) -> Any:
        rows = self._request.wait()
        return (rows if torch.is_tensor(rows) else as_tensor(self._array, rows)).to(self._device)
