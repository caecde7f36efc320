"""Code in the README and docs runs as it stands, or is an excerpt of a file that tests run."""

import os
import re
import shutil
import subprocess

import pytest
from doc_blocks import PAGES, blocks_of, is_container_recipe, needs_torch
from isolation import FEW_BLAS_THREADS, REPOSITORY, run_script

TESTED_FOLDERS = ("examples", "c_tests", "tests/hosts")
BUILD_INPUTS = ("Cargo.toml", "Cargo.lock", "CMakeLists.txt", "build.rs")
BUILD_FOLDERS = ("cmake", "crates", "include", "python", "src")


def squeezed(text):
    return " ".join(text.split())


TESTED_SOURCES = [
    squeezed(path.read_text())
    for folder in TESTED_FOLDERS
    for path in (REPOSITORY / folder).rglob("*")
    if path.suffix in (".py", ".c", ".cpp", ".txt")
]


def builds_the_library(code):
    return "cmake -S ." in code


BLOCKS = [
    pytest.param(
        language,
        code,
        id=f"{page.name}-{number}",
        marks=[pytest.mark.full] if builds_the_library(code) else [],
    )
    for page in PAGES
    if page.name != "tokenize.md"  # Run by tests/hosts/trainers/test_tokenize.py.
    for number, (language, code) in enumerate(blocks_of(page))
    if language != "text"  # What a command prints.
    and not is_container_recipe(code)
    and not needs_torch(code)  # Run by tests/hosts/torch/test_doc_examples.py.
]


def is_run_by_ci(script):
    commands = {line.partition("#")[0].strip() for line in script.splitlines()}
    return commands <= set(re.split(r"\n| \| ", (REPOSITORY / ".ci/run").read_text()))


def run_shell(script, folder):
    if builds_the_library(script):
        for name in BUILD_INPUTS:
            shutil.copy(REPOSITORY / name, folder)
        for name in BUILD_FOLDERS:
            shutil.copytree(REPOSITORY / name, folder / name)
    # The shell's `~` is the test's folder, while Rust stays where it is installed.
    environment = {
        "CARGO_HOME": os.path.expanduser("~/.cargo"),
        "RUSTUP_HOME": os.path.expanduser("~/.rustup"),
        **os.environ,
        "HOME": str(folder),
        "BEDPLATE_CACHE_DIR": str(folder / "cache"),
    }
    environment.pop("CARGO_TARGET_DIR", None)
    subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=environment, check=True
    )


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_code_block(language, code, tmp_path):
    if any(squeezed(code) in source for source in TESTED_SOURCES):
        return
    assert language in ("python", "sh"), "this block is an excerpt of no tested file"
    if language == "python":
        (tmp_path / "block.py").write_text(code)
        variables = FEW_BLAS_THREADS | {"BEDPLATE_CACHE_DIR": tmp_path / "cache"}
        run_script("block.py", cwd=tmp_path, env=variables)
    elif not is_run_by_ci(code):
        run_shell(code, tmp_path)


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_readme_lists_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    pages = [f"docs/{page.name}" for page in (REPOSITORY / "docs").glob("*.md")]
    assert [page for page in pages if f"]({page})" not in readme] == []
