"""Rows that were packed before they were stored come back as they are."""

import pickle

import numpy as np
import pytest
from npy_files import MODES
from tokens_files import write_indexed, write_npy, write_raw

from bedplate import TokenStream

pytestmark = pytest.mark.filterwarnings("error")

ROWS = np.arange(2, 2 + 50 * 40, dtype="<u2").reshape(50, 40)


def epoch(paths, length, **options):
    """Each field of all the rows, in file order."""
    batch = next(TokenStream(paths, len(ROWS), length, epochs=1, **options))
    order = np.argsort(batch[0][:, 0])
    return [field[order] for field in batch[:3]]


@pytest.mark.parametrize("io", MODES)
@pytest.mark.parametrize("stored", ["array", "raw", "items"])
def test_every_row_comes_once_and_no_target_leaves_it(tmp_path, stored, io):
    path, options = {
        "array": lambda: (write_npy(tmp_path / "a.npy", ROWS), {"packing": "rows"}),
        "raw": lambda: (write_raw(tmp_path / "a.bin", ROWS), {"row_tokens": 40}),
        "items": lambda: (write_indexed(tmp_path / "a.bin", ROWS), {"packing": "documents"}),
    }[stored]()
    options |= {"io": io, "token_dtype": "uint16"}
    ids, targets = epoch(path, 39, **options)[:2]
    assert (ids == ROWS[:, :-1]).all() and (targets == ROWS[:, 1:]).all()
    ids, targets = epoch(path, 40, **options)[:2]
    assert (ids == ROWS).all() and (targets[:, :-1] == ROWS[:, 1:]).all()
    assert (targets[:, -1] == -100).all()
    assert TokenStream(path, 1, 39, **options).num_windows == len(ROWS)


def test_windows_across_rows_give_a_warning_and_keep_their_order(tmp_path):
    flat = next(TokenStream(write_npy(tmp_path / "flat.npy", ROWS.ravel()), 8, 39))
    for path in (write_npy(tmp_path / "a.npy", ROWS), write_indexed(tmp_path / "b.bin", ROWS)):
        with pytest.warns(UserWarning, match='separate rows.*packing="rows"'):
            warned = TokenStream(path, 8, 39)
        copy = pickle.loads(pickle.dumps(warned))
        for stream in (warned, copy, TokenStream(path, 8, 39, packing="windows")):
            assert np.array_equal(next(stream), flat)
    for shape in ((1, -1), (-1, 1)):
        TokenStream(write_npy(tmp_path / "c.npy", ROWS.reshape(shape)), 8, 39)


@pytest.mark.parametrize(
    ("array", "length", "options", "message"),
    [
        (ROWS, 20, {"packing": "rows"}, "must be 40 or 39, not 20"),
        (ROWS, 41, {"packing": "rows"}, "must be 40 or 39, not 41"),
        (ROWS, 20, {"row_tokens": 20}, "the array's rows have 40"),
        (ROWS.ravel(), 40, {"packing": "rows"}, "state row_tokens"),
        (ROWS.ravel(), 40, {"row_tokens": 41}, "not a whole number of rows of 41"),
        (ROWS, 40, {"row_tokens": 40, "packing": "windows"}, "packing must be rows"),
        (ROWS, 40, {"packing": "tight"}, "best_fit"),
    ],
)
def test_rows_that_do_not_fit_are_refused(tmp_path, array, length, options, message):
    with pytest.raises(ValueError, match=message):
        TokenStream(write_npy(tmp_path / "a.npy", array), 1, length, **options)


@pytest.mark.parametrize("length", [39, 40])
def test_masks_and_documents_follow_the_rows(tmp_path, length):
    write_npy(tmp_path / "input_ids.npy", ROWS)
    write_npy(tmp_path / "label_mask.npy", ROWS % 3 != 0)
    options = {"packing": "rows", "loss_masks": True, "eos_token": int(ROWS[7, 9])}
    _, targets, positions = epoch(tmp_path, length, **options)
    assert (targets[:, :39] == np.where(ROWS % 3, ROWS.astype(int), -100)[:, 1:]).all()
    expected = np.tile(np.arange(length), (50, 1))
    expected[7, 10:] -= 10
    assert (positions == expected).all()
    path = write_indexed(tmp_path / "indexed.bin", np.split(ROWS.ravel(), [7 * 40 + 10]))
    assert (epoch(path, length, row_tokens=40, documents="index")[2] == expected).all()


def test_a_state_belongs_to_one_way_of_cutting_rows(tmp_path):
    path = write_npy(tmp_path / "a.npy", ROWS)
    stream = TokenStream(path, 8, 39, packing="rows")
    next(stream)
    assert stream.locate(8).start % 40 == 0
    assert np.array_equal(next(pickle.loads(pickle.dumps(stream))), next(stream))
    with pytest.raises(ValueError, match="packing"):
        TokenStream(path, 8, 39, packing="windows").load_state_dict(stream.state_dict())
