"""Release 0.1.0 from git, and running its own tests against the installed library.

None of its Rust is built. See docs/testing.md.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from isolation import REPOSITORY, run_python

import bedplate

COMMIT = "15f77525650c03818d8e95212f12fcae7adb9179"
OLD, NEW = "its package", "new package"


def check_out(folder):
    """Put that release's source tree in `folder`."""
    command = ["git", "-C", REPOSITORY, "archive", COMMIT]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if archive is None or archive.returncode != 0:
        pytest.skip("release 0.1.0 is not in this source tree's git history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def package_on_this_library(source, folder):
    """That release's package with its headers, but today's `lib`. It is also a CMake prefix."""
    package = shutil.copytree(source / "python/bedplate", folder / "bedplate")
    shutil.copytree(source / "include", package / "include")
    shutil.copytree(Path(bedplate.__file__).parent / "lib", package / "lib")
    return package


def failures_of(source, paths, folder, package=None):
    """Run that release's tests in `paths`, on `package` or else on the installed one.

    Returns the report of each failure, by `file::test[case]`, and the names of all that ran.
    """
    variables = {}
    if package is not None:
        variables["PYTHONPATH"] = str(package.parent)
        loaded = run_python("import bedplate; print(bedplate.library_path())", env=variables)
        assert Path(loaded.strip()).parent == package / "lib"
    report = folder / "report.xml"
    options = ["-q", "-m", "not full", "--tb=short", "-o", "junit_family=xunit1"]
    options += [f"--junitxml={report}", f"--basetemp={folder / 'tests'}"]
    command = [sys.executable, "-m", "pytest", *options, *paths]
    done = subprocess.run(command, cwd=source, env=os.environ | variables, capture_output=True)
    assert done.returncode in (0, 1), (done.stdout + done.stderr).decode(errors="replace")

    failures, ran = {}, []
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{Path(case.get('file')).name}::{case.get('name')}"
        if case.find("skipped") is None:
            ran.append(name)
        for fault in [*case.findall("failure"), *case.findall("error")]:
            failures[name] = f"{name}\n{fault.text}"
    return failures, ran


def check_its_tests(paths, package, folder, expected):
    """Its tests in `paths` pass on `package`, `OLD` or `NEW`, but for the differences expected."""
    (folder / "source").mkdir()
    source = check_out(folder / "source")
    old = package_on_this_library(source, folder) if package == OLD else None
    assert_differences(*failures_of(source, paths, folder, old), expected)


def assert_differences(failures, ran, expected):
    """Tests ran, and just those in `expected` failed, each as it says.

    `expected` maps the start of a test's name to a pattern for its name and report. If the
    pattern also matches an empty report, the test may pass.
    """

    def matches(start, report):
        return re.search(expected[start], report, re.DOTALL)

    assert len(ran) > len(failures)
    unexplained = {
        name: report
        for name, report in failures.items()
        if not any(name.startswith(each) and matches(each, report) for each in expected)
    }
    assert not unexplained, "\n\n".join(unexplained.values())

    def listed(names):
        return {each for each in expected if any(name.startswith(each) for name in names)}

    stale = [each for each in listed(ran) - listed(failures) if not matches(each, "")]
    assert not stale, f"these no longer differ: {stale}"
