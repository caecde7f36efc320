"""What `./dev demo` runs."""

import re

from isolation import REPOSITORY, run_script


def test_the_demo_checks_each_part_without_clang(tmp_path):
    variables = {"BEDPLATE_CLANG": tmp_path / "none", "BEDPLATE_CACHE_DIR": tmp_path / "cache"}
    output = run_script(REPOSITORY / "examples/demo.py", 5000, env=variables)
    _, *parts = re.split(r"^\d\. ", output, flags=re.MULTILINE)
    assert ["   ok: " in part for part in parts] == [True] * 5
