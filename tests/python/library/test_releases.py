"""What each release stored still opens, and still means the same. See docs/compatibility.md."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from stored_releases import STORED, assert_holds_its_documents, copy_of, recorded, unpickled
from write_release import RELEASES, batches, started, write_release

import bedplate
from bedplate.metal import Module


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return write_release(tmp_path_factory.mktemp("release"), with_hosts=False)


@pytest.fixture(autouse=True, params=[*STORED, "fresh"])
def release(request, monkeypatch, tmp_path_factory):
    """Each test runs in a copy of each release's folder, and of one that the script writes now."""
    monkeypatch.chdir(copy_of(request, tmp_path_factory))


def test_this_release_has_a_folder_that_cannot_be_written_again():
    assert bedplate.__version__ in STORED, "run tests/support/write_release.py"
    with pytest.raises(FileExistsError):
        write_release(RELEASES)


def test_saved_outputs_keep_their_names_and_bytes(tmp_path):
    for output in recorded("outputs"):
        values = bedplate.read_output(output["file"], timeout=0)
        assert (values.dtype.name, values.tolist()) == (output["dtype"], output["values"])
        batch, step, rank = output["numbers"]
        bedplate.save_with_output(values, batch, step, tmp_path / "output", rank)
        assert (tmp_path / output["file"]).read_bytes() == Path(output["file"]).read_bytes()


def test_generations_end_as_their_markers_say():
    for expected in recorded("generations"):
        names = {key: expected[key] for key in ("file_path", "rank_id", "batch_idx")}
        reader = bedplate.save.StepReader(**names, timeout=0)
        assert [next(reader).tolist() for _ in expected["steps"]] == expected["steps"]
        ending = RuntimeError if expected["error"] else StopIteration
        with pytest.raises(ending, match=expected["error"]):
            next(reader)


def check_module(module, expected):
    table = {name: list(map(list, entry)) for name, entry in module.functions.items()}
    assert table == expected["functions"]
    for launch in expected["launches"] if module.format == "metal" else []:
        values = np.array(launch["before"], np.float32)
        module.kernel(launch["kernel"])(values, *launch["arguments"])
        assert values.tolist() == launch["after"]


def test_modules_open_and_run():
    for expected in recorded("modules"):
        for layout, name in expected["layouts"].items():
            module = Module.from_bytes(Path(name).read_bytes(), "checked")
            assert (module.layout, module.to_bytes()) == (layout, Path(name).read_bytes())
            check_module(module, expected)
        for name in expected["files"]:
            module = Module.load(name, "checked")
            assert module.code == Path(name).read_bytes()
            check_module(module, expected)
        check_module(unpickled(expected["pickle"]), expected)


def test_streams_keep_their_order():
    for expected in recorded("streams"):
        whole = expected["before"] + expected["after"]
        stream = started(expected["arguments"], expected.get("earlier_state"))
        assert batches(stream, len(whole)) == whole


def test_written_shards_keep_their_documents_and_masks():
    for expected in recorded("shards"):
        assert_holds_its_documents(expected)


def resumed_through_c(expected):
    stream, state = bedplate.TokenStream(**expected["arguments"]), Path(expected["c_state"])
    load_state = ctypes.CDLL(bedplate.library_path()).bedplate_token_stream_load_state
    length = ctypes.c_size_t(state.stat().st_size)
    assert load_state(stream._handle, state.read_bytes(), length) == 0
    return stream


def resumed_from_a_dict(expected):
    stream = bedplate.TokenStream(**expected["arguments"])
    stream.load_state_dict(expected["python_state"])
    return stream


def resumed_from_a_pickle(expected):
    return unpickled(expected["pickle"])


@pytest.mark.parametrize("resumed", [resumed_through_c, resumed_from_a_dict, resumed_from_a_pickle])
def test_streams_resume(resumed):
    for expected in recorded("streams"):
        assert expected["after"]
        assert batches(resumed(expected), len(expected["after"])) == expected["after"]


def test_loaders_keep_their_random_starts():
    for expected in recorded("loaders"):
        ids, _ = bedplate.TokenLoader(**expected["arguments"]).next_batch(
            *np.shape(expected["ids"])
        )
        assert ids.tolist() == expected["ids"]


def test_pickled_arrays_open():
    for expected in recorded("arrays"):
        with unpickled(expected["pickle"]) as array:
            assert array[: len(expected["rows"])].tolist() == expected["rows"]
            assert array.dtype == expected.get("dtype", array.dtype)


def test_written_tables_open_and_grow():
    for expected in recorded("tables"):
        with bedplate.NpyArray(expected["path"], mode="r+") as table:
            assert (table.dtype.name, table[:].tolist()) == (expected["dtype"], expected["rows"])
            table.append(expected["rows"])
        assert np.load(expected["path"]).tolist() == expected["rows"] * 2
