"""``bedplate tokenize`` with real tokenizers, and its shards in their formats' own readers."""

import gzip
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from backports import zstd
from doc_blocks import blocks_of
from huggingface_hub import hf_hub_download
from isolation import REPOSITORY, run_python
from pyarrow import parquet
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from bedplate import TokenStream
from bedplate._command import main
from bedplate._command.tokenize import encoding, records
from bedplate.tokens import ShardWriter

EOS = 50256
TEXTS = ["Hello, world.", " Zwölf Boxkämpfer\n\tjagen 😀", "日本語の文。\u2028next", "x" * 300]
PROSE = (REPOSITORY / "LICENSE").read_text()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def gpt2_file():
    return hf_hub_download("openai-community/gpt2", "tokenizer.json")


@pytest.fixture(scope="module")
def gpt2(gpt2_file):
    return Tokenizer.from_file(gpt2_file)


def trained(pre_tokenizer, normalizer=None):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    specials = ["<unk>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(vocab_size=500, special_tokens=specials, show_progress=False)
    tokenizer.train_from_iterator(PROSE.splitlines(), trainer)
    return tokenizer


@pytest.fixture
def small():
    """A tokenizer that loads quickly, saved as small.json. Its end token is 2."""
    tokenizer = trained(pre_tokenizers.Metaspace())
    tokenizer.save("small.json")
    return tokenizer


def tokenize(*arguments, tokenizer="small.json", out="out"):
    return main(["tokenize", *map(str, arguments), "--tokenizer", tokenizer, "--out", out])


def jsonl(texts):
    return "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts).encode()


def documents(folder="out", dtype="<u2"):
    found = []
    for index in sorted(Path(folder).glob("*.idx")):
        count = int(np.fromfile(index, "<u8", 1, offset=18)[0])
        ends = np.cumsum(np.fromfile(index, "<i4", count, offset=34))
        found += np.split(np.fromfile(index.with_suffix(".bin"), dtype), ends)[:-1]
    return [each.tolist() for each in found]


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def write_corpus(files=5, repeats=1):
    os.mkdir("corpus")
    for number in range(files):
        Path(f"corpus/{number}.jsonl").write_bytes(jsonl([f"{number} {PROSE}"] * repeats))


def test_every_kind_of_input_gives_gpt2s_own_tokens(gpt2, capsys):
    os.makedirs("corpus/deep")
    data = jsonl(TEXTS)
    Path("corpus/a.jsonl").write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"))
    Path("corpus/b.json.gz").write_bytes(gzip.compress(data[:9]) + gzip.compress(data[9:]))
    Path("corpus/c.jsonl.zst").write_bytes(zstd.compress(data[:9]) + zstd.compress(data[9:-1]))
    table = pyarrow.table({"id": range(5), "text": [*TEXTS, ""]})
    parquet.write_table(table, "corpus/d.parquet", row_group_size=3)
    for number, text in enumerate([*TEXTS, ""]):
        Path(f"corpus/deep/{number}.TXT").write_text(text, "utf-8-sig", newline="\r\n")
    for name in ("README.md", "dataset_info.json", ".hidden.txt"):
        Path("corpus", name).write_text("{}")

    assert tokenize("corpus", "corpus/a.*", tokenizer="openai-community/gpt2") == 0
    expected = [[*gpt2.encode(text).ids, EOS] for text in TEXTS] * 5
    assert documents() == expected
    tokens = sum(map(len, expected))
    assert TokenStream("out", 1, 8).num_tokens == tokens
    printed = capsys.readouterr()
    assert f"wrote {tokens} tokens in 20 documents; out has 1 of its 1 shard" in printed.out
    assert "left out 2 files" in printed.err and f"{tokens} tokens, 0:00:00 left" in printed.err


def test_lines_another_encoding_and_another_field(small):
    Path("a.dat").write_text("one é\n\ntwo", "utf-16")
    assert tokenize("a.dat", "--format=lines", "--encoding=utf-16") == 0
    Path("a.jsonl").write_text('{"body": "one é"}\n{"body": "two", "text": "no"}')
    assert tokenize("a.jsonl", "--text-field=body", out="other") == 0
    assert (
        documents() == documents("other") == [[*small.encode(t).ids, 2] for t in ("one é", "two")]
    )


GOOD = jsonl(["one", "two"])
BAD_FILES = [
    ("a.jsonl", GOOD + b'\n{"text": "cut', "a.jsonl, line 4: not JSON"),
    ("a.jsonl", b'{"text": "cut', "string starting at column 10;"),
    ("a.json", json.dumps([{"text": "a"}]).encode(), "line 1: this is a JSON array"),
    ("a.json", json.dumps([{"text": "a"}], indent=2).encode(), "`jq -c '.[]'` converts it"),
    ("a.jsonl", GOOD + b'{"body": 1}', "line 3: there is no field 'text', only ['body']"),
    (
        "a.jsonl",
        GOOD + b'{"text": null}',
        "line 3: the field 'text' must be a string, but it is null",
    ),
    ("a.jsonl", GOOD + b'["text"]', "line 3: expected one JSON object"),
    ("a.jsonl", GOOD + b"[" * 200_000, "line 3: "),
    ("a.jsonl", GOOD + b'{"text": "\\ud83d"}', "line 3: the field 'text' has half a surrogate"),
    ("a.jsonl.gz", gzip.compress(GOOD + b'{"text": "\xe9"}'), "gz, line 3: byte 0xe9 is not utf-8"),
    ("a.jsonl.gz", gzip.compress(GOOD)[:-9], "cannot be read"),
    ("a.jsonl.zst", zstd.compress(GOOD) + zstd.compress(GOOD)[:-4], "cannot be read"),
    ("a.jsonl.zst", zstd.compress(GOOD)[:4] + b"\xff" * 20, "cannot be read"),
    ("a.txt", b"a\n" * 140_000 + b"\xff", "a.txt, line 140001: byte 0xff"),
    ("a.txt", "one".encode("utf-16-le"), "line 1: a NUL byte"),
    ("a.txt", b"", "there is no text in"),
    ("a.parquet", GOOD, "a.parquet, at or after row 1: cannot be read"),
    ("a.csv", GOOD, "say which with --format"),
]


@pytest.mark.parametrize(("name", "data", "message"), BAD_FILES, ids=[b[2] for b in BAD_FILES])
def test_a_bad_record_is_named_and_leaves_no_shard(small, capsys, name, data, message):
    Path(name).write_bytes(data)
    assert tokenize(name) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().glob("out/*")] in ([], ["tokenize.json"])


def test_a_bad_parquet_row_is_named(small, capsys):
    parquet.write_table(pyarrow.table({"text": ["a"] * 300 + [None]}), "a.parquet", 200)
    assert tokenize("a.parquet") == 1
    assert "a.parquet, row 301: the field 'text' must be a string" in capsys.readouterr().err


def test_truncation_padding_and_dropout_in_the_file_are_switched_off(small):
    expected = [[*small.encode(text).ids, 2] for text in (PROSE, "a")]
    small.enable_truncation(8)
    small.enable_padding(length=16)
    small.model.dropout = 0.5
    small.save("small.json")
    Path("a.jsonl").write_bytes(jsonl([PROSE, "a"]))
    assert tokenize("a.jsonl") == 0
    assert documents() == expected


@pytest.mark.parametrize(
    ("template", "options", "start", "end"),
    [
        ("<s> $A", [], [1], [2]),
        ("<s> $A </s>", [], [1], [2]),
        ("<s> $A </s>", ["--eos=</s>"], [1], [2]),
        ("$A </s>", ["--eos=<s>"], [], [2, 1]),
        ("<s> $A </s>", ["--no-eos"], [1], []),
    ],
)
def test_special_tokens_frame_each_document_once(small, capsys, template, options, start, end):
    ids = small.encode("the work").ids
    specials = [("<s>", 1), ("</s>", 2)]
    small.post_processor = processors.TemplateProcessing(template, special_tokens=specials)
    small.save("small.json")
    Path("a.txt").write_text("the work")
    assert tokenize("a.txt", "--quiet", *options) == 0
    assert documents() == [start + ids + end]
    assert capsys.readouterr() == ("", "")


def test_the_end_token_comes_from_the_configuration_and_must_exist(small, capsys):
    os.mkdir("model")
    small.save("model/tokenizer.json")
    Path("model/tokenizer_config.json").write_text('{"eos_token": {"content": "<s>"}}')
    Path("a.txt").write_text("a")
    assert tokenize("a.txt", tokenizer="model") == 0
    assert documents()[0][-1] == 1
    assert tokenize("a.txt", "--eos=<end>") == 1
    assert "has no token '<end>'" in capsys.readouterr().err


def test_a_special_tokens_name_in_the_text_is_reported_or_plain(gpt2_file, gpt2, capsys):
    Path("a.txt").write_text("a<|endoftext|>b")
    assert tokenize("a.txt", tokenizer=gpt2_file) == 0
    assert documents() == [[64, EOS, 65, EOS]]
    assert "the text itself gave 1 end token" in capsys.readouterr().err
    assert tokenize("a.txt", "--plain-specials", tokenizer=gpt2_file, out="plain") == 0
    [ids] = documents("plain")
    assert ids.count(EOS) == 1 and gpt2.decode(ids) == "a<|endoftext|>b"


@pytest.mark.parametrize(("largest", "dtype"), [(65535, "<u2"), (65536, "<i4")])
def test_the_largest_id_decides_the_width(largest, dtype, capsys):
    Tokenizer(models.WordLevel({"a": 0, "b": largest}, "a")).save("small.json")
    Path("a.txt").write_text("b")
    assert tokenize("a.txt") == 0
    assert documents(dtype=dtype) == [[largest]]
    assert "names no end token" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["gpt2", "metaspace", "prefix only", "words"])
def test_cutting_a_long_document_changes_no_token(kind, gpt2, monkeypatch):
    llama = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer = {
        "gpt2": lambda: gpt2,
        "metaspace": lambda: trained(pre_tokenizers.Metaspace(prepend_scheme="first")),
        "prefix only": lambda: trained(None, llama),
        "words": lambda: trained(pre_tokenizers.BertPreTokenizer(), normalizers.BertNormalizer()),
    }[kind]()
    tokenizer.save("small.json")
    parts = [
        *PROSE.split(" ")[:200],
        *TEXTS,
        "<|endoftext|>",
        "</s>",
        "we'll",
        "e\u0301",
        "1" * 700,
    ]
    text = " ".join(random.Random(0).choices(parts, k=8000))
    Path("a.txt").write_text(text)
    Path("b.jsonl").write_bytes(jsonl([text]))
    monkeypatch.setattr(encoding, "_PIECE_CHARACTERS", 200)
    monkeypatch.setattr(encoding, "_BATCH_CHARACTERS", 5000)
    monkeypatch.setattr(records, "_BLOCK_CHARACTERS", 777)
    assert tokenize("a.txt", "b.jsonl", "--no-eos") == 0
    assert documents() == [tokenizer.encode(text).ids] * 2


def test_memory_does_not_grow_with_one_huge_document(small):
    def peak_mib(repeats):
        Path("a.txt").write_text(PROSE * repeats)
        source = """
            import os, re, sys
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
            from bedplate._command import main
            assert main(sys.argv[1:]) == 0
            print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        """
        options = ["--tokenizer=small.json", f"--out={repeats}", "--quiet"]
        return int(run_python(source, "tokenize", "a.txt", *options)) / 1024

    assert peak_mib(300) - peak_mib(80) < 25  # Encoded whole, the difference is hundreds.


def test_a_killed_run_is_refused_by_readers_and_finished_by_a_rerun(small):
    write_corpus(files=4, repeats=20)
    command = [sys.executable, "-m", "bedplate", "tokenize", "corpus", "--shard-size=1"]
    with subprocess.Popen([*command, "--tokenizer=small.json", "--out=out"]) as process:
        first = Path("out/shard-00000-of-00004.bin")
        while not (first.exists() and any(Path("out").glob(".bedplate-*"))):
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    with pytest.raises(ValueError, match="has not finished"):
        TokenStream("out", 1, 8)
    inode = first.stat().st_ino
    assert tokenize("corpus", "--shard-size=1") == 0
    assert tokenize("corpus", "--shard-size=1", out="whole") == 0
    assert contents() == contents("whole") and first.stat().st_ino == inode


def test_a_rerun_never_mixes_settings_or_inputs(small, capsys):
    write_corpus()
    assert tokenize("corpus", "--shard-size=1", "--rank=0", "--world-size=2") == 0
    before = contents()

    def refused(message, *arguments, **options):
        assert tokenize(*arguments, "--shard-size=1", **options) == 1
        assert message in capsys.readouterr().err and contents() == before

    refused("with end_tokens [2], not [1]", "corpus", "--eos=<s>")
    refused("with the input", "corpus/0.jsonl")
    refused("in another order", "corpus/1.jsonl", "corpus")
    small.add_tokens(["new"])
    small.save("other.json")
    refused("with tokenizer_sha256", "corpus", tokenizer="other.json")
    Path("more.txt").write_text("more")
    refused("without the input", "corpus", "more.txt")
    Path("corpus/2.jsonl").write_bytes(jsonl([f"9 {PROSE}"]))
    refused("2.jsonl has changed since", "corpus")

    os.remove("out/shard-00002-of-00005.bin")
    assert tokenize("corpus", "--shard-size=1") == 0
    assert documents() == [[*small.encode(f"{n} {PROSE}").ids, 2] for n in (0, 1, 9, 3, 4)]


def test_a_mistake_can_be_mended_without_losing_finished_shards(small):
    write_corpus(files=2)
    Path("corpus/2.jsonl").write_bytes(jsonl([PROSE]) + b"{")
    assert tokenize("corpus", "--text-field=wrong") == 1
    assert tokenize("corpus", "--shard-size=1K") == 1
    before = contents()
    Path("corpus/2.jsonl").write_bytes(GOOD)
    assert tokenize("corpus", "--shard-size=1K") == 0
    assert before.items() < contents().items() and len(documents()) == 4


@pytest.mark.parametrize("change", ["input", "settings"])
def test_a_change_during_a_run_publishes_nothing(small, change, monkeypatch, capsys):
    Path("a.jsonl").write_bytes(GOOD)
    encode = encoding.encode

    def encode_then_change(*arguments):
        yield from encode(*arguments)
        if change == "input":
            Path("a.jsonl").write_bytes(GOOD * 2)
        else:
            assert tokenize("a.jsonl", "--no-eos", "--rank=1", "--world-size=2") == 0

    monkeypatch.setattr(encoding, "encode", encode_then_change)
    assert tokenize("a.jsonl") == 1
    message = {"input": "changed while it was read", "settings": "has taken over"}[change]
    assert message in capsys.readouterr().err and list(contents()) == ["tokenize.json"]


def test_a_folder_with_other_shards_is_left_alone(small, capsys):
    Path("a.txt").write_text("a")
    os.mkdir("out")
    Path("out/train.bin").touch()
    assert tokenize("a.txt") == 1
    assert "already holds train.bin" in capsys.readouterr().err


def test_slurms_variables_give_the_bytes_of_one_process(small, monkeypatch):
    write_corpus()
    assert tokenize("corpus", "--shard-size=1", out="one") == 0
    for name, value in {"MIN": 10, "MAX": 15, "STEP": 5, "COUNT": 2}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    counts = []
    for task, process in itertools.product(["15", "10"], ["1", "0"]):
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", task)
        monkeypatch.setenv("SLURM_PROCID", process)
        assert tokenize("corpus", "--shard-size=1") == 0
        counts.append(len(documents()))
    assert counts == [1, 2, 3, 5] and contents() == contents("one")
    monkeypatch.setenv("SLURM_ARRAY_TASK_MAX", "99")
    assert tokenize("corpus", "--shard-size=1") == 1


def test_a_missing_package_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    Path("a.txt").write_text("a")
    assert tokenize("a.txt") == 1
    assert "pip install 'bedplate[tokenize]'" in capsys.readouterr().err


def test_the_recipes_and_the_formats_own_readers(gpt2):
    from datatrove.utils.dataset import DatatroveFolderDataset
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    write_corpus()
    pairs = [("Two and two?", " Four."), ("Say it: ", "yes"), ("", "No prompt")]
    # Alone, two line ends are one token. Before a word they are two.
    pairs += [("Déjà vu 🙂?\n\n", "Oui 🙂"), ("No answer\n\n", "")]
    lines = (json.dumps({"question": prompt, "answer": answer}) for prompt, answer in pairs)
    Path("answers.jsonl").write_text("\n".join(lines))
    command = f'bedplate() {{ "{sys.executable}" -m bedplate "$@"; }}\n'
    for language, code in blocks_of(REPOSITORY / "docs/tokenize.md"):
        if language == "sh":
            subprocess.run(["bash", "-ec", command + code], check=True)
        else:
            run_python(code)
    assert tokenize("corpus", "--shard-size=16K", tokenizer="openai-community/gpt2") == 0
    assert contents("shared") == contents() and len(TokenStream("shared", 1, 8).shards) == 3

    expected = [[*gpt2.encode(f"{number} {PROSE}").ids, EOS] for number in range(5)]
    dataset = IndexedDataset("shards/shard-00000-of-00001")
    assert [dataset[number].tolist() for number in range(len(dataset))] == expected
    assert dataset.document_indices.tolist() == list(range(6))

    wide = [[1, 2**31 - 1], [], [70000]]
    builder = IndexedDatasetBuilder("theirs.bin", np.int32)
    with ShardWriter("ours", 2**31) as writer:
        for ids in wide:
            writer.write(ids)
            builder.add_document(ids, [len(ids)])
    builder.finalize("theirs.idx")
    for ending in ("bin", "idx"):
        assert Path(f"ours.{ending}").read_bytes() == Path(f"theirs.{ending}").read_bytes()

    tuning = [[*gpt2.encode(prompt + answer).ids, EOS] for prompt, answer in pairs]
    tokens = list(itertools.chain(*tuning))
    sample = DatatroveFolderDataset("tuning", len(tokens) - 1, return_positions=True)[0]
    assert sample["input_ids"].tolist() == tokens
    assert sample["positions"].tolist() == [at for ids in tuning for at in range(len(ids))]
    mask = np.fromfile("tuning/shard-00000-of-00001.ds.loss", bool)
    trained_on = gpt2.decode(np.array(tokens)[mask].tolist(), skip_special_tokens=False)
    assert trained_on.split("<|endoftext|>") == [" Four.", " yes", "No prompt", "Oui 🙂", "", ""]
