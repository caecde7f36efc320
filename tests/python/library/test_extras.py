"""The extras of pyproject.toml agree with the imports, the messages, doctor and the tests' pins."""

import ast
import json
import os
import re
import subprocess
import sys

import pytest
from doctor_trials import assert_doctor_tried
from isolation import FEW_BLAS_THREADS, REPOSITORY, run_python
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bedplate import _extras
from bedplate._command import CHECKS
from bedplate._command.doctor.feature_trials import TRIALS

PYPROJECT = (REPOSITORY / "pyproject.toml").read_text()
TABLE = PYPROJECT.partition("[project.optional-dependencies]")[2].partition("\n\n[")[0]
DECLARED = {
    extra: [Requirement(each) for each in ast.literal_eval(requirements)]
    for extra, requirements in re.findall(r"^([\w-]+) = (\[.*?\])$", TABLE, re.M | re.S)
}

SMALL = ("blas", "threadpoolctl", "ml-dtypes", "tokenize")
"""The extras whose oldest releases a test here installs. The hosts' environments have the rest."""
IMPORTED_WITH_THEIR_HOSTS = {"llvmlite", "accelerate"}
"""Numba requires the first. The second is imported only once it has prepared our loader."""
USES = {
    "numba": "bedplate.numba.install()",
    "torch": "bedplate.torch",
    "pyg": "bedplate.pyg",
    "dgl": "bedplate.dgl",
    "paddle": "bedplate.paddle.load()",
    "tvm": "bedplate.tvm.install()",
    "mlx": "bedplate.mlx",
}


def bounds(extras):
    """Each requirement of `extras` that has a bound, with that version."""
    requirements = {each for extra in extras for each in DECLARED[extra]}
    return {each: bound.version for each in requirements for bound in each.specifier}


def test_the_package_knows_the_declared_extras():
    declared = {
        extra: [str(each).partition(";")[0] for each in listed if applies(each)]
        for extra, listed in DECLARED.items()
    }
    assert declared == {extra: list(table.values()) for extra, table in _extras.EXTRAS.items()}


def applies(requirement):
    return requirement.marker is None or requirement.marker.evaluate()


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module):
                yield module
            case ast.Call(ast.Attribute(attr="import_module"), [ast.Constant(module)]):
                yield module


def test_every_imported_package_is_in_an_extra():
    files = (REPOSITORY / "python").rglob("*.py")
    imported = {module.partition(".")[0] for file in files for module in imported_by(file)}
    supplied = {module.partition(".")[0] for table in _extras.FEATURES.values() for module in table}
    foreign = imported - {"bedplate", *sys.stdlib_module_names}
    assert foreign - supplied == IMPORTED_WITH_THEIR_HOSTS
    # The first is chosen by Python's version, and Paddle imports the second.
    assert supplied - foreign <= {"backports", "setuptools"}


def test_doctor_tries_every_feature():
    assert set(_extras.FEATURES) == {*TRIALS, "numba", "blas"} <= set(CHECKS)


def test_the_docs_name_every_check_and_only_real_extras():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]
    text = "".join(page.read_text() for page in pages)
    named = ",".join(re.findall(r"(?:bedplate|'\.)\[([\w,-]+)\]", text)).split(",")
    assert set(named) <= set(DECLARED)
    manual = (REPOSITORY / "docs/command.md").read_text()
    assert [check for check in CHECKS if f"`{check}`" not in manual] == []


def test_the_environments_run_what_the_extras_allow_and_their_oldest_hosts():
    text = "".join(path.read_text() for path in (REPOSITORY / "requirements").iterdir())
    pins = [
        (canonicalize_name(name.replace("pytorch-cpu", "torch")), version)
        for name, version in re.findall(r"^([\w.-]+)(?:\[\w+\])?==?([\w.]+)$", text, re.M)
    ]
    # DGL brings this one. Its environment's own test checks that.
    pins.append(("torch", "2.3"))
    small = bounds(SMALL)
    for requirement, bound in bounds(DECLARED).items():
        pinned = [version for name, version in pins if name == canonicalize_name(requirement.name)]
        assert all(version in requirement.specifier for version in pinned), requirement
        is_run = any(f"{version}.".startswith(f"{bound}.") for version in pinned)
        assert is_run or requirement in small, requirement


def without(modules, source):
    """What `source` prints when `modules` are not installed."""
    hide = f"""
import sys, bedplate
class Hider:
    def find_spec(self, name, path, target=None):
        if name in {[module.partition(".")[0] for module in modules]}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)
sys.meta_path.insert(0, Hider())
"""
    return run_python(hide + source)


@pytest.mark.parametrize("feature", USES)
def test_a_missing_package_names_its_extra(feature):
    source = f"try: {USES[feature]}\nexcept ModuleNotFoundError as error: print(error.name, error)"
    name, message = without(_extras.FEATURES[feature], source).split(" ", 1)
    assert f"No module named {name!r}" in message and message.count(";") == 1
    assert ("conda-forge" if feature == "dgl" else f"'bedplate[{feature}]'") in message


@pytest.mark.parametrize(
    "command",
    [
        "tokenize a.txt --tokenizer t.json --out shards",
        "inspect a.npy --step 0 --batch 1 --length 2 --tokenizer t.json",
    ],
)
def test_a_command_without_tokenizers_names_the_extra(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = f"""
import numpy, bedplate._command
numpy.save("a.npy", numpy.arange(9))
numpy.savetxt("a.txt", [1])
with open("said", "w") as sys.stderr:
    assert bedplate._command.main({command.split()}) == 1
sys.stderr = sys.__stderr__
"""
    without(["tokenizers"], source)
    assert "pip install 'bedplate[tokenize]'" in (tmp_path / "said").read_text()


def test_a_fault_inside_an_installed_package_is_not_blamed_on_the_extra():
    with pytest.raises(ModuleNotFoundError) as raised, _extras.needed_for("torch"):
        raise ModuleNotFoundError("No module named 'torch._C'", name="torch._C")
    assert "pip" not in str(raised.value)


def pip(*arguments, env=None):
    command = [sys.executable, "-m", "pip", "install", "--quiet", *map(str, arguments)]
    return subprocess.check_output(command, env={**os.environ, **(env or {})})


@pytest.fixture(scope="module")
def recent_pip(tmp_path_factory):
    """The variables that select a pip whose dry runs fetch metadata, and not whole wheels."""
    folder = tmp_path_factory.mktemp("pip")
    pip("--target", folder, "pip>=25.3")
    return {"PYTHONPATH": str(folder)}


@pytest.mark.full
@pytest.mark.parametrize("extra", DECLARED)
def test_pip_resolves(extra, recent_pip):
    options = ["--dry-run", "--ignore-installed", "--no-build-isolation", "--report=-"]
    # From an index that serves no metadata files, this reads only that part of each wheel.
    options.append("--use-feature=fast-deps")
    report = json.loads(pip(*options, f"{REPOSITORY}[{extra}]", env=recent_pip))
    chosen = {canonicalize_name(each["metadata"]["name"]) for each in report["install"]}
    assert chosen >= {canonicalize_name(each.name) for each in DECLARED[extra] if applies(each)}


@pytest.mark.full
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest releases have no wheels for it")
def test_the_small_extras_work_with_their_oldest_releases(tmp_path):
    oldest = {each.name: bound for each, bound in bounds(SMALL).items()}
    pip("--no-compile", "--target", tmp_path, *map("==".join, oldest.items()))
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    facts = assert_doctor_tried(*SMALL, env=FEW_BLAS_THREADS | {"PYTHONPATH": path})
    assert facts.pop("blas")["libraries"][0]["path"].startswith(str(tmp_path))
    for name, version in (pair for each in facts.values() for pair in each["versions"].items()):
        assert version in Requirement(f"{name}=={oldest[name]}").specifier
