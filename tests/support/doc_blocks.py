"""The code blocks of the README and the docs."""

import re

from isolation import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
TRAINERS_PAGE = REPOSITORY / "docs" / "trainers.md"
"""Its blocks need a model, and are run by tests/hosts/trainers/test_recipes.py."""
TOKENIZE_PAGE = REPOSITORY / "docs" / "tokenize.md"
"""Its blocks need a corpus, and are run by tests/hosts/trainers/test_tokenize.py."""


def blocks_of(page):
    """Each fenced block of a page, as its language and its text."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def recipe(page, name):
    """The function `name`, as a block of docs/`page` defines it."""
    blocks = blocks_of(REPOSITORY / "docs" / page)
    (code,) = (code for _, code in blocks if f"def {name}(" in code)
    names = {}
    exec(code, names)
    return names[name]


def is_container_recipe(code):
    """Whether a block needs h5py or pyarrow. tests/hosts runs each through `recipe`."""
    return re.search(r"^import (h5py|pyarrow)", code, re.MULTILINE) is not None


def needs_torch(code):
    """Whether a Python block can run only in the environment that has PyTorch."""
    return re.search(r"^(import|from) (bedplate\.)?torch", code, re.MULTILINE) is not None
