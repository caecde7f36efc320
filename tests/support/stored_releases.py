"""Reading the folders that write_release.py has made."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from write_release import RELEASES

import bedplate

STORED = sorted(path.name for path in RELEASES.iterdir() if path.is_dir())
PARTS_OF_THE_FIRST = ("outputs", "modules", "streams", "loaders", "arrays")


def copy_of(request, tmp_path_factory):
    """A copy of the release that `request.param` names, or of the fixture `fresh`."""
    name = request.param
    source = request.getfixturevalue("fresh") if name == "fresh" else RELEASES / name
    return shutil.copytree(source, tmp_path_factory.mktemp("copy") / name)


def recorded(part):
    if Path.cwd().name == "0.1.0" and part not in PARTS_OF_THE_FIRST:
        pytest.skip("release 0.1.0 stored none of these")
    entries = [json.loads(line) for line in Path(f"{part}.jsonl").read_text().splitlines()]
    assert entries
    return entries


def unpickled(name):
    return pickle.loads(Path(name).read_bytes())


def assert_holds_its_documents(shard):
    documents, masks = shard["documents"], shard["masks"]
    length = max(map(len, documents))
    options = {"packing": "documents", "shuffle": False, "epochs": 1, "loss_masks": bool(masks)}
    stream = bedplate.TokenStream(shard["path"], 1, length, **options)
    for number, (batch, document) in enumerate(zip(stream, documents, strict=True)):
        mask = masks[number] if masks else [True] * len(document)
        targets = [token if counts else -100 for token, counts in zip(document, mask, strict=True)]
        padding = length - len(document)
        assert batch.ids.tolist() == [document + [0] * padding]
        assert batch.targets.tolist() == [targets[1:] + [-100] * (padding + 1)]
