"""The licence notices of the code that is linked into the library."""

import json
import re
import shutil
from pathlib import Path

from .environments import Failure
from .toolchain import Toolchain

LICENCE_NAME = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def write(toolchain: Toolchain, folder: Path) -> None:
    """Fills `folder` with a folder of licence files for each crate, and one for Rust's std."""
    shutil.rmtree(folder, ignore_errors=True)
    index = ["libbedplate contains these Rust crates. Each one's folder has its notices.", ""]
    for name, licence, files in [*linked_crates(toolchain), standard_library(toolchain)]:
        index.append(f"{name}: {licence}")
        (folder / name).mkdir(parents=True)
        for file in files:
            shutil.copyfile(file, folder / name / file.name)
    (folder / "README.txt").write_text("\n".join(index) + "\n")


def linked_crates(toolchain: Toolchain) -> list[tuple[str, str, list[Path]]]:
    cargo, target = toolchain.environment.output, toolchain.target
    # The metadata also has the crates of tests, macros and features that are off.
    options = ["--edges=normal,no-proc-macro", "--prefix=none", f"--target={target}"]
    tree = cargo("cargo", "tree", "--locked", *options)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    options = ["--format-version=1", f"--filter-platform={target}"]
    metadata = json.loads(cargo("cargo", "metadata", "--locked", *options))
    return [
        (f"{crate['name']}-{crate['version']}", crate["license"], licence_files(source))
        for crate in metadata["packages"]
        if (crate["name"], f"v{crate['version']}") in linked
        and crate["id"] not in metadata["workspace_members"]
        for source in [Path(crate["manifest_path"]).parent]
    ]


def licence_files(source: Path) -> list[Path]:
    named = [path for path in source.iterdir() if LICENCE_NAME.match(path.name)]
    files = [file for path in named for file in [path, *path.rglob("*")] if file.is_file()]
    if not files:
        raise Failure(f"{source} has no licence file, so a wheel cannot carry its notice")
    return files


def standard_library(toolchain: Toolchain) -> tuple[str, str, list[Path]]:
    version = toolchain.environment.output("rustc", "--version").split()[1]
    documents = toolchain.environment.folder / "share/doc/rust"
    notices = documents / "COPYRIGHT-library.html"
    text = notices.read_text(encoding="utf-8")
    licences = [path for path in (documents / "licenses").iterdir() if path.stem in text]
    return f"rust-std-{version}", f"see {notices.name}", [notices, *licences]
