"""Faults planted in ggml's and candle's kernels, under strict.

docs/testing.md gives the method.
"""

import functools
import runpy
import shutil
from pathlib import Path

import metal_downloads
import numpy as np
import pytest
from metal_mutants import Trial, sample

pytestmark = pytest.mark.full

COUNTS = {"barrier": 2, "flags": 1, "index": 4, "unbound": 2, "exchange": 1}
GGML = "ggml/ggml-metal/kernels"
ATTENTION_LINES = [(139, 145), (152, 167), (325, 340), (409, 419), (434, 440), (449, 500)]
ATTENTION_LINES += [(526, 535), (605, 605), (628, 638), (645, 650)]
# A test of the real kernels with its arguments, a file, and the lines of it that the test runs.
SUBJECTS = {
    "softmax": (
        ["test_ggml_softmax", "f32", True],
        f"{GGML}/softmax.metal",
        [(44, 96), (102, 107)],
    ),
    "norm": (["test_ggml_norms", "norm_f32_4"], f"{GGML}/norm.metal", [(21, 82)]),
    "matvec": (
        ["test_ggml_quantised_matvec", "q8_0"],
        f"{GGML}/mul_mv.metal",
        [(180, 216), (523, 585)],
    ),
    "matmul": (
        ["test_ggml_matmul", "q4_0"],
        f"{GGML}/mul_mm.metal",
        [(205, 215), (236, 257), (274, 330)],
    ),
    "attention": (["test_ggml_flash_attention"], f"{GGML}/fa_common.metal", ATTENTION_LINES),
    "argmax": (
        ["test_candle_reductions", "argmax", "f32"],
        "candle/reduce.metal",
        [(450, 475), (491, 502), (514, 538), (557, 568)],
    ),
    "rms_norm": (
        ["test_candle_softmax_and_rms_norm"],
        "candle/reduce.metal",
        [(418, 447), (826, 895), (1053, 1093), (1100, 1108)],
    ),
    "sqrt": (["test_candle_elementwise", "sqrt_f32", np.sqrt], "candle/unary.metal", [(44, 50)]),
}
# The mutants that nothing notices, as subject:kind:line:column, by the reason.
HARMLESS = {
    "the barrier has only reads around it": "matmul:barrier:305:13 attention:barrier:326:29"
    " argmax:barrier:531:17",
    "the barrier only keeps reads before a write": "matmul:flags:239:33",
    "all threads write one value": "softmax:unbound:88:9 norm:unbound:46:5 matvec:unbound:195:9",
    "two SIMD groups may use any of the 32 slots": "softmax:index:58:16 softmax:index:89:16",
}
MISSED = {"no row's maximum is in a lane that is dropped": "argmax:exchange:497:48"}
FIGURES = {
    "barrier": [10, 0, 3],
    "flags": [4, 0, 1],
    "index": [25, 3, 2],
    "unbound": [5, 0, 3],
    "exchange": [0, 4, 1],
}


def check_source(path, test, arguments, text, device):
    path.write_text(text)
    test(device, *arguments)


def test_planted_faults_are_caught_as_documented(tmp_path, monkeypatch):
    tests, trial = runpy.run_path(Path(__file__).with_name("test_real_kernels.py")), Trial(tmp_path)
    for folder in [metal_downloads.ggml_folder(), metal_downloads.candle_folder()]:
        shutil.copytree(folder, tmp_path / folder.name)
    monkeypatch.setattr(metal_downloads, "FOLDER", tmp_path)
    for name, ((test, *arguments), file, spans) in SUBJECTS.items():
        path = tmp_path / file
        source, check = (
            path.read_text(),
            functools.partial(check_source, path, tests[test], arguments),
        )
        trial.run(name, check, source, sample(source, COUNTS, name, spans))
        path.write_text(source)
    assert trial.unnoticed == set(" ".join([*HARMLESS.values(), *MISSED.values()]).split())
    assert trial.figures() == FIGURES
