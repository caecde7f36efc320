"""The sdist and wheels that ./dev has built for these tests."""

import os
import re
from pathlib import Path

from isolation import REPOSITORY

FILES = list(map(Path, os.environ["BEDPLATE_TEST_DISTRIBUTIONS"].split(os.pathsep)))
WHEELS = {
    re.search(r"manylinux_2_28_(\w+)", path.name)[1]: path
    for path in FILES
    if path.suffix == ".whl"
}
VERSION = re.search(r'(?m)^version = "(.+)"', (REPOSITORY / "Cargo.toml").read_text())[1]
