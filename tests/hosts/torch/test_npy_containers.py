"""The recipes of docs/npy-formats.md for HDF5 and `torch.save`, and writing tensors."""

import h5py
import numpy as np
import pytest
import torch
from doc_blocks import recipe

from bedplate import NpyArray

ROWS = np.arange(600, dtype=np.float32).reshape(100, 6)
PAGE = "npy-formats.md"


def test_hdf5(tmp_path):
    open_hdf5, path = recipe(PAGE, "open_hdf5"), tmp_path / "a.h5"
    for user_block in (None, 1024):
        with h5py.File(path, "w", userblock_size=user_block) as file:
            file["other"], file["group/x"], file["big"] = -ROWS, ROWS, ROWS.astype(">f8")
            file["text"] = ["a", "bc"]
            file.create_dataset("chunked", data=ROWS, chunks=(10, 6))
            file.create_dataset("compressed", data=ROWS, compression="gzip")
            file.create_dataset("unwritten", (4, 2), "f4")
        for name in ("group/x", "big"):
            assert np.array_equal(open_hdf5(path, name)[:], ROWS)
        for name in ("chunked", "compressed", "unwritten", "text"):
            with pytest.raises(ValueError, match="not one block of numbers"):
                open_hdf5(path, name)
        with pytest.raises(ValueError, match=r"an HDF5 file; .*npy-formats\.md"):
            NpyArray(path, "group/x")


def test_torch_save(tmp_path):
    open_torch, path = recipe(PAGE, "open_torch"), tmp_path / "a.pt"
    rows = torch.from_numpy(ROWS)
    tensors = {"first": -rows, "x": rows, "view": rows[10:20], "half": rows.bfloat16()}
    torch.save({"step": 3, **tensors, "transposed": rows.T, "conjugate": (rows * 1j).conj()}, path)
    for name, tensor in tensors.items():
        table = open_torch(path, name)
        found = table.index_select(range(len(tensor)), out=torch.empty_like(tensor))
        assert torch.equal(found, tensor)
    with pytest.raises(ValueError, match="not contiguous"):
        open_torch(path, "transposed")
    with pytest.raises(ValueError, match="signs"):
        open_torch(path, "conjugate")
    with pytest.raises(ValueError, match=r"a PyTorch file .*npy-formats\.md"):
        NpyArray(path)
    torch.save({"nested": {"first": -rows}, "x": rows}, path)
    assert np.array_equal(open_torch(path, "x")[:], ROWS)
    torch.save(rows, path)
    assert np.array_equal(open_torch(path)[:], ROWS)
    torch.save(rows, path, _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match="old format"):
        NpyArray(path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_of_any_type_are_written(tmp_path, dtype):
    writer = NpyArray.create(tmp_path / "a.npy", (2, 2), dtype)
    writer[torch.tensor([1])] = torch.tensor([1.5, -2], requires_grad=True)
    writer.append(torch.tensor([[3, 5], [4, 6]], dtype=torch.bfloat16).T)
    found = writer.index_select(range(4), out=torch.empty(4, 2, dtype=dtype))
    assert found.tolist() == [[0, 0], [1.5, -2], [3, 4], [5, 6]]
