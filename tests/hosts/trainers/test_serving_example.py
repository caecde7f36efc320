"""The serving example, with the real model."""

import ast
import functools
import os
import subprocess
import sys

import pytest
import torch
from isolation import REPOSITORY
from transformers import AutoModelForCausalLM, AutoTokenizer

from bedplate import save_with_output
from bedplate.save import finish

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The capital of France is", "Once upon a time", "To boil an egg,"]


@pytest.mark.full
def test_clients_get_what_generate_gives_and_no_file_is_left(tmp_path, monkeypatch, request):
    # On a busy machine, several threads spend their time waiting for each other.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    model, tokenizer = (
        kind.from_pretrained(MODEL) for kind in (AutoModelForCausalLM, AutoTokenizer)
    )

    def completed(prompt, length):
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=length, do_sample=False)[0]
        return tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    # What a killed server has left.
    for step in (1, 2, 40):
        save_with_output([0], 0, step, tmp_path / "ids", 0)
    finish(tmp_path / "ids", 0, 2, batch_idx=1)

    # The hub's client may write notices to stderr.
    command = [sys.executable, REPOSITORY / "examples/serve_distilgpt2.py", tmp_path]
    lines = subprocess.check_output(command, text=True).splitlines()

    def said(word):
        return [line.removeprefix(f"{word}: ") for line in lines if line.startswith(word)]

    assert set(map(ast.literal_eval, said("finished"))) == {completed(p, 12) for p in PROMPTS}
    (cancelled,), (failure,) = said("cancelled"), said("failed")
    # A task is cancelled only when it next yields, so a token that is already there gets through.
    stories = [completed("The longest story ever told", length) for length in (3, 4)]
    assert ast.literal_eval(cancelled) in stories
    assert "ids_rank_0_batch_4_step_1" in failure and "IndexError" in failure
    assert (said("files left"), os.listdir(tmp_path)) == (["[]"], [])
