"""Links, odd names and repeats in the paths and patterns of a stream."""

import os
import pickle

import numpy as np
import pytest
from tokens_files import write_datatrove, write_indexed, write_npy

from bedplate import TokenStream

TOKENS = np.arange(101, dtype="<u2")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*names):
    for name in names:
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        write_npy(name, TOKENS)


def shards(paths):
    return [os.path.relpath(shard) for shard in TokenStream(paths, 1, 2).shards]


@pytest.mark.parametrize("pattern", ["c/**/*.npy", "c/*/*.npy", "c/**", "c/*/../*//*.npy"])
def test_links_neither_repeat_a_shard_nor_move_it(pattern):
    write("c/v1/a.npy", "c/v2/a.npy")
    os.symlink("v2", "c/latest")
    os.symlink("../v2/a.npy", "c/v1/0.npy")
    assert shards(pattern) == ["c/v1/a.npy", "c/v2/a.npy"]


def test_two_recursive_wildcards_give_a_shard_once():
    write("d/x/y/a.npy", "d/x/.hidden/a.npy", "d/a.npy")
    assert shards("d/**/*/**/*.npy") == ["d/x/y/a.npy"]
    assert shards("**/**/a.npy") == ["d/a.npy", "d/x/y/a.npy"]
    assert shards("**/.hidden/*") == ["d/x/.hidden/a.npy"]


def test_looping_links_end():
    write("d/a.npy")
    os.symlink(".", "d/one")
    os.symlink(".", "d/two")
    assert shards("d/**/*.npy") == ["d/a.npy"]
    assert shards("d/" + "*/" * 30 + "*.npy") == ["d/" + "one/" * 30 + "a.npy"]


def test_only_the_recursive_wildcard_stays_out_of_linked_folders():
    write("disk/a.npy", "c/b.npy")
    os.symlink("../disk", "c/more")
    os.symlink("../disk/a.npy", "c/linked.npy")
    assert shards("c/**/*.npy") == ["c/b.npy", "c/linked.npy"]
    assert shards("c/*/*.npy") == shards("c/more/**/*.npy") == ["c/more/a.npy"]


def test_a_broken_link_is_reported():
    write("a.npy")
    os.symlink("gone", "b.npy")
    with pytest.raises(FileNotFoundError, match=r"b\.npy"):
        shards("*.npy")


def test_names_need_not_be_utf_8():
    odd = os.fsdecode(b"caf\xe9")
    names = ["e/a.npy", f"e/{odd}.npy", f"e/{odd}/b.npy"]
    write(*names)
    assert shards("e/**/*.npy") == names
    assert shards("e/caf?.npy") == names[1:2]
    assert shards("e/*/*.npy") == shards(f"e/{odd}/*.npy") == names[2:]


def test_what_is_listed_twice_counts_twice_and_sidecars_add_nothing(tmp_path):
    write_indexed(tmp_path / "m.bin", [TOKENS])
    write_datatrove(tmp_path / "d.ds", [TOKENS])
    for name in ("m", "m.bin", "m.idx", "m.*", "*.idx"):
        assert shards([name, name]) == ["m.bin"] * 2
    assert shards(["m", "m.bin"]) == ["m.bin"] * 2
    assert shards(["m.idx", "m"]) == shards(["*.bin", "*.idx"]) == ["m.bin"]
    assert shards(["d.ds.index", "d.ds.metadata"]) == ["d.ds"]
    os.mkdir("m")
    assert shards(sorted(os.listdir())) == ["d.ds", "m.bin"]
    assert shards(["m", "m"]) == ["m.bin"] * 2


@pytest.mark.filterwarnings("error")
def test_shards_in_the_order_of_a_directory_listing_warn():
    listed = ["s2.npy", "s10.npy", "s1.npy"]
    write(*listed)
    for paths, weights in ((listed, None), (iter(listed), None), ([listed], [1])):
        with pytest.warns(UserWarning, match="s10.npy is listed before s1.npy") as caught:
            stream = TokenStream(paths, 1, 2, weights=weights)
        assert [warning.filename for warning in caught] == [__file__]
    assert pickle.loads(pickle.dumps(stream)).shards == stream.shards
    for deliberate in (tuple(listed), sorted(listed), ["s1.npy", "s2.npy", "s10.npy"]):
        assert shards(deliberate) == list(deliberate)
