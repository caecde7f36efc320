"""The recipes of docs/npy-formats.md for Arrow and Parquet."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from doc_blocks import recipe

from bedplate import NpyArray

ROWS = np.arange(600, dtype=np.float32).reshape(100, 6)
VECTORS = pa.FixedSizeListArray.from_arrays(ROWS.ravel(), 6)
TABLE = pa.table({"id": np.arange(100), "x": VECTORS})
PAGE = "npy-formats.md"


def write(path, table, new=pa.ipc.new_file, rows_per_batch=None, **options):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows_per_batch)


def test_arrow(tmp_path):
    open_arrow, path = recipe(PAGE, "open_arrow"), tmp_path / "a.arrow"
    write(path, TABLE.slice(3))
    assert np.array_equal(open_arrow(path, "x")[:], ROWS[3:])
    assert np.array_equal(open_arrow(path, "id")[:], np.arange(3, 100))
    with pytest.raises(ValueError, match=r"an Arrow \(Feather\) file; .*npy-formats\.md"):
        NpyArray(path)
    with_null = pa.table({"x": pa.array([[1.0], None], pa.list_(pa.float32(), 1))})
    for table, options in [
        (TABLE, {"rows_per_batch": 10}),
        (TABLE, {"compression": "zstd"}),
        (with_null, {}),
        (pa.table({"x": [True, False]}), {}),
    ]:
        write(path, table, **options)
        with pytest.raises(ValueError):
            open_arrow(path, "x")
    write(path, TABLE, pa.ipc.new_stream)
    with pytest.raises(ValueError, match=r"an Arrow stream; .*copy"):
        NpyArray(path)


def test_parquet(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(TABLE, path, row_group_size=30)
    with pytest.raises(ValueError, match=r"a Parquet file; .*npy-formats\.md"):
        NpyArray(path)
    recipe(PAGE, "copy_parquet")(path, "x", 6, tmp_path / "a.npy")
    assert np.array_equal(np.load(tmp_path / "a.npy"), ROWS)
    for ragged in ([[1, 2, 3], [4], [5, 6]], [[1, 2, 3, 4], None]):
        pq.write_table(pa.table({"x": ragged}), path)
        with pytest.raises(ValueError, match="does not have 2 numbers"):
            recipe(PAGE, "copy_parquet")(path, "x", 2, tmp_path / "a.npy")
