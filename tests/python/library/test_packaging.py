"""Installing with pip as a new user would: in a clean venv, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from doc_blocks import blocks_of
from isolation import REPOSITORY

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

SUPPORTED_MINORS = range(10, 20)
INSTALLED_FILES = """
import os, sys, bedplate
assert bedplate.library_path().startswith(sys.prefix)
assert "bedplate.numba" in sys.modules, "the .pth file did not run"
package = os.path.dirname(bedplate.__file__)
for name in ("include/bedplate.hpp", "lib/cmake/bedplate/bedplate-config.cmake", "py.typed"):
    assert os.path.exists(os.path.join(package, name)), name
"""


@pytest.fixture(scope="module")
def pythons():
    """The oldest and newest supported Python on the PATH or under pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = {sys.version_info.minor: sys.executable}
    for minor in SUPPORTED_MINORS:
        name = f"python3.{minor}"
        for python in filter(None, [shutil.which(name), *pyenv.glob(f"versions/*/bin/{name}")]):
            if subprocess.run([python, "-c", "import venv"], capture_output=True).returncode == 0:
                found.setdefault(minor, python)
    return {"oldest": found[min(found)], "newest": found[max(found)]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    # The dependencies are compiled once for all, and the checkout's own build is left alone.
    environment = {**os.environ, "CARGO_TARGET_DIR": str(tmp_path_factory.mktemp("cargo"))}

    def run(*command, cwd=None, **variables):
        subprocess.run(command, cwd=cwd, env=environment | variables, check=True)

    return run


@pytest.fixture(scope="module")
def distributions(run, tmp_path_factory):
    """A folder with an sdist, and the wheel that was built from it."""
    folder = tmp_path_factory.mktemp("distributions")
    run(sys.executable, "-m", "build", "--outdir", folder, REPOSITORY, cwd=folder)
    return folder


@pytest.fixture(params=["wheel", "sdist", "git", "folder"])
def requirement(request):
    if request.param == "folder":
        return REPOSITORY
    if request.param == "git":
        if not (REPOSITORY / ".git").exists():
            pytest.skip("this source tree is not a git checkout")
        return f"bedplate[threadpoolctl] @ git+file://localhost{REPOSITORY}"
    pattern = "*.whl" if request.param == "wheel" else "*.tar.gz"
    return next(request.getfixturevalue("distributions").glob(pattern))


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_the_readme_works_after_pip_installs(requirement, age, pythons, run, tmp_path):
    if age == "newest" and pythons["newest"] == pythons["oldest"]:
        pytest.skip("only one supported Python is installed")
    python = tmp_path / "venv/bin/python"
    run(pythons[age], "-m", "venv", "--without-pip", tmp_path / "venv")
    pip_install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile"]
    run(*pip_install, requirement, cwd=tmp_path)
    run(python, "-c", INSTALLED_FILES, cwd=tmp_path, BEDPLATE_NUMBA="1")
    run(tmp_path / "venv/bin/bedplate", "--version", cwd=tmp_path)

    run(*pip_install, "bedplate[numba]", cwd=tmp_path)
    examples = [code for kind, code in blocks_of(REPOSITORY / "README.md") if kind == "python"]
    assert examples
    for code in examples:
        run(python, "-c", code, cwd=tmp_path)
