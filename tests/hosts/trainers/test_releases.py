"""What each release stored through PyTorch and `bedplate tokenize` still means the same."""

import os
from pathlib import Path

import pytest
import torch
from stored_releases import STORED, assert_holds_its_documents, copy_of, recorded, unpickled
from write_release import HERE, batches, contents_of, move_records, tokenize, write_release

from bedplate.torch import TokenDataLoader, TokenDataset


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return write_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(autouse=True, params=[*(name for name in STORED if name != "0.1.0"), "fresh"])
def release(request, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(copy_of(request, tmp_path_factory))


def test_tokenized_folders_keep_their_documents_and_masks():
    for expected in recorded("tokenized"):
        assert_holds_its_documents(expected)


def test_tokenize_finishes_a_folder_that_the_release_began():
    for expected in recorded("tokenized"):
        move_records(expected["path"], HERE, os.getcwd())
        for name in expected["inputs"]:
            os.utime(name, (0, 0))
        kept, lost = (
            p for p in sorted(Path(expected["path"]).iterdir()) if p.suffix in (".bin", ".ds")
        )
        before = kept.stat().st_ino, lost.read_bytes()
        lost.unlink()
        tokenize(expected["arguments"])
        assert (kept.stat().st_ino, lost.read_bytes()) == before


def test_loaders_resume():
    for expected in recorded("torch_loaders"):
        loader = TokenDataLoader(TokenDataset(**expected["arguments"]))
        loader.load_state_dict(expected["state"])
        assert batches(loader, len(expected["after"])) == expected["after"] != []


def test_pickles_open():
    for expected in recorded("torch_objects"):
        assert contents_of(unpickled(expected["pickle"])) == expected["contents"] != []


def test_a_checkpoint_still_names_its_table():
    model = torch.nn.Module()
    model.register_buffer("weight", unpickled("torch_table.pickle"))
    model.load_state_dict(torch.load("torch_checkpoint.pt", weights_only=True))
    whole = torch.load("torch_checkpoint.pt", weights_only=False)
    assert contents_of(whole["weight"]) == contents_of(model.weight)
