"""Every OSError about a file has that file as its filename, byte for byte."""

import errno
import os
import pickle

import numpy as np
import pytest
from isolation import run_python
from npy_files import MODES, numbered, saved
from tokens_files import write_indexed, write_llmc

import bedplate
from bedplate import NpyArray, TokenLoader, TokenStream, TruncatedError, read_output
from bedplate._command.terminal import message_of
from bedplate.metal import Function, Module
from bedplate.save import StepReader, Writer


@pytest.fixture
def folder(tmp_path):
    """A folder whose name is not UTF-8."""
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"this file system refuses names that are not UTF-8: {error}")
    return folder


def assert_names(path, kind, call, *arguments):
    with pytest.raises(kind) as raised:
        call(*arguments)
    error = raised.value
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (type(error), str(error))
    assert error.filename == copy.filename == str(path)
    assert "None" not in str(error) and not message_of(error).startswith(f"{path}: ")
    return error


def cut(path, length):
    os.truncate(path, length)
    return path


def test_arrays(folder):
    missing = folder / "missing.npy"
    assert_names(missing, FileNotFoundError, NpyArray, missing)
    for length in (9, 100, 200):
        short = cut(saved(folder, numbered(100, 4)), length)
        assert_names(short, TruncatedError, NpyArray, short)
    archive = folder / "a.npz"
    np.savez(archive, x=numbered(100, 4))
    assert_names(archive, FileNotFoundError, NpyArray, archive, "y")
    assert_names(archive, TruncatedError, NpyArray, cut(archive, 500), "x")


@pytest.mark.parametrize("mode", MODES)
def test_files_that_are_cut_short_in_use(folder, mode):
    table, shard = saved(folder, numbered(100, 4)), write_llmc(folder / "a.bin", range(9000))
    array, stream = NpyArray(table, io=mode), TokenStream(shard, 4, 8, io=mode)
    cut(table, 130), cut(shard, 1024)
    assert_names(table, TruncatedError, array.index_select, [99])
    assert_names(table, TruncatedError, array.submit([99]).wait)
    assert_names(shard, TruncatedError, next, stream)


def test_tokens(folder):
    for missing in (folder / "missing.bin", folder / "*.bin"):
        assert_names(missing, FileNotFoundError, TokenStream, missing, 4, 8)
    assert_names(folder / "a.bin", FileNotFoundError, TokenLoader, folder / "a.bin", 4, 8)
    short = write_llmc(folder / "a.bin", range(100), count=101)
    assert_names(short, TruncatedError, TokenStream, short, 4, 8)
    write_indexed(folder / "b.bin", [range(100)])
    assert_names(cut(folder / "b.idx", 20), TruncatedError, TokenStream, folder / "b.bin", 4, 8)


def test_saving_and_reading_back(folder):
    (folder / "file").write_bytes(b"11abc")
    blocked = folder / "file" / "x"
    assert_names(blocked, NotADirectoryError, bedplate.save_with_output, [1], -1, -1, blocked, -1)

    def save_in_the_background():
        with Writer() as writer:
            writer.save(np.arange(1 << 20), -1, -1, blocked, -1)

    assert_names(blocked, NotADirectoryError, save_in_the_background)
    assert_names(blocked, NotADirectoryError, read_output, blocked, 0)
    assert_names(folder / "file", TruncatedError, read_output, folder / "file", 0)
    late = assert_names(folder / "late", TimeoutError, read_output, folder / "late", 0.25)
    assert late.errno == errno.ETIMEDOUT
    steps = StepReader(folder / "x", 0, timeout=0)
    assert_names(bedplate.save.output_path(-1, 1, folder / "x", 0), TimeoutError, next, steps)


def test_metal_modules(folder):
    path = folder / "a.metal"
    assert_names(path, FileNotFoundError, Module.load, path)
    path.write_text("kernel void k() {}")
    assert_names(folder / "a.tvm_meta.json", FileNotFoundError, Module.load, path)
    module = Module.from_source("kernel void k() {}", {"k": Function([], [])}, "checked")
    assert_names(path / "b.metal", NotADirectoryError, module.save, path / "b.metal")


def test_the_cache_and_the_compiler(folder):
    source = """
        import sys, bedplate.metal
        try:
            bedplate.metal.find_device("native")
        except OSError as error:
            print(error.filename == sys.argv[1])
    """
    missing, exposed = folder / "c++", folder / "metal"
    assert run_python(source, missing, env={"BEDPLATE_CXX": missing}) == "True\n"
    exposed.mkdir()
    exposed.chmod(0o777)
    assert run_python(source, exposed, env={"BEDPLATE_CACHE_DIR": folder}) == "True\n"


def test_an_error_about_no_file_names_none(folder):
    with pytest.raises(FileNotFoundError):
        NpyArray(folder / "missing.npy")
    with pytest.raises(TruncatedError) as raised:
        Module.from_bytes(b"\1")
    assert raised.value.filename is None


def test_a_numba_kernel(folder):
    source = """
        import os, sys, numba, bedplate
        array = bedplate.NpyArray(sys.argv[1])
        os.truncate(sys.argv[1], 130)
        try:
            numba.njit(lambda array: array[99])(array)
        except bedplate.TruncatedError as error:
            print(error.filename == sys.argv[1], "cut short" in str(error))
    """
    assert run_python(source, saved(folder, numbered(100, 4))).split() == ["True", "True"]
