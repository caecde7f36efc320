"""The examples in the docs that need PyTorch."""

import pytest
from doc_blocks import PAGES, TOKENIZE_PAGE, TRAINERS_PAGE, blocks_of, needs_torch
from isolation import run_python

EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    if page not in (TOKENIZE_PAGE, TRAINERS_PAGE)
    for number, (language, code) in enumerate(blocks_of(page))
    if language == "python" and needs_torch(code)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs(code, tmp_path):
    # PyG warns that its compiled sampler is not installed.
    run_python(code, cwd=tmp_path, env={"PYTHONWARNINGS": "ignore:Using 'NeighborSampler'"})
