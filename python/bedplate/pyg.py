"""A PyG feature store on disk. Importing this module imports PyG."""

import os
from collections.abc import Mapping
from typing import Any

from bedplate._extras import needed_for
from bedplate.npy import NpyArray

with needed_for("pyg"):
    import torch
    from torch_geometric import data

    from bedplate.npy._torch import as_tensor, tensor_dtype
    from bedplate.torch import DiskTensor

__all__ = ["FeatureStore"]

_EDGE_NAMES = ("edge_attr", "edge_weight", "edge_type", "edge_time")
"""What PyG calls the attributes of edges."""


class _TensorAttr(data.TensorAttr):  # type: ignore[misc]
    def is_set(self, key: str) -> bool:
        # PyG compares with `!=`, which a NumPy index answers element by element.
        return getattr(self, key) is not _UNSET


_UNSET = data.TensorAttr().index


class FeatureStore(data.FeatureStore):  # type: ignore[misc]
    """Node features that stay on disk, for PyG's loaders. It pickles as paths and options.

    ``features`` maps an attribute's name, or a pair of a node type and a name, to a path, a list
    of paths or an ``NpyArray``. A value may also be a tensor, such as labels, kept in memory.

    Loaders gather everything in a store by node id. For edge features, put a
    ``bedplate.torch.DiskTensor`` in a ``Data`` instead.
    """

    def __init__(self, features: Mapping[str | tuple[str | None, str], Any] | None = None) -> None:
        super().__init__(tensor_attr_cls=_TensorAttr)
        self._features: dict[tuple[str | None, str], Any] = {}
        for key, feature in (features or {}).items():
            group_name, attr_name = (None, key) if isinstance(key, str) else key
            self.put_tensor(feature, group_name, attr_name, None)

    def get_all_tensor_attrs(self) -> list[Any]:
        """New objects each time, because loaders overwrite their ``index``."""
        self._refuse_edge_features()
        return [_TensorAttr(group_name, attr_name) for group_name, attr_name in self._features]

    def update_tensor(self, tensor: Any, *args: Any, **kwargs: Any) -> bool:
        """Replace a whole feature. Unlike PyG's own, this keeps the old if the new is refused."""
        return bool(self.put_tensor(tensor, *args, **kwargs))

    def __len__(self) -> int:
        return len(self._features)

    def _refuse_edge_features(self) -> None:
        """A loader would give an edge feature the rows of the batch's node ids."""
        first_of_group: dict[Any, tuple[str, int]] = {}
        for (group_name, attr_name), feature in self._features.items():
            if isinstance(group_name, tuple):  # An edge type, which loaders leave out.
                continue
            other_name, other_rows = first_of_group.setdefault(
                group_name, (attr_name, len(feature))
            )
            if attr_name in _EDGE_NAMES:
                problem = f"{attr_name!r} is an edge feature"
            elif len(feature) != other_rows:
                problem = (
                    f"{attr_name!r} has {len(feature)} rows and {other_name!r} has {other_rows}"
                )
            else:
                continue
            raise ValueError(
                f"{problem}, but PyG's loaders gather all of a FeatureStore by node id. Give the "
                "loader a Data, and put edge features in it as bedplate.torch.DiskTensor(path)"
            )

    def _put_tensor(self, tensor: Any, attr: Any) -> bool:
        if attr.index is not None:
            raise NotImplementedError("rows cannot be written; put a whole feature with index=None")
        first = tensor[0] if isinstance(tensor, list | tuple) and tensor else tensor
        if isinstance(first, str | bytes | os.PathLike):
            tensor = NpyArray(tensor, native_order=True)
        if isinstance(tensor, NpyArray):
            tensor_dtype(tensor)
        else:
            tensor = torch.as_tensor(tensor)
        self._features[attr.group_name, attr.attr_name] = tensor
        return True

    def _get_tensor(self, attr: Any) -> Any:
        feature = self._features.get((attr.group_name, attr.attr_name))
        if feature is None:
            raise KeyError(f"no feature {attr.attr_name!r} in the group {attr.group_name!r}")
        index: Any = slice(None) if attr.index is None else attr.index
        if isinstance(feature, DiskTensor) and attr.index is None:
            return feature.load()
        if not isinstance(feature, NpyArray):
            return feature[index]
        return as_tensor(feature, feature[index.cpu() if torch.is_tensor(index) else index])

    def _remove_tensor(self, attr: Any) -> bool:
        return self._features.pop((attr.group_name, attr.attr_name), None) is not None

    def _get_tensor_size(self, attr: Any) -> tuple[int, ...] | None:
        feature = self._features.get((attr.group_name, attr.attr_name))
        if feature is None:
            return None
        if attr.index is None:
            return tuple(feature.shape)
        # Rows of no width show what shape the index gives, and take no memory.
        selected = torch.empty(len(feature), 0)[attr.index]
        return (*selected.shape[:-1], *feature.shape[1:])
