"""Running commands, and the environments of requirements/ that they run in."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / ".dev"
REQUIREMENTS = ROOT / "requirements"

REMEDIES = {
    "cargo": "install Rust from https://rustup.rs",
    "cargo-clippy": "run `rustup component add clippy`",
    "cargo-fuzz": "run `cargo install --locked cargo-fuzz`",
    "cargo-fmt": "run `rustup component add rustfmt`",
    "cc": "install the system package gcc",
    "c++": "install the system package g++",
    "nm": "install the system package binutils",
    "qemu-aarch64-static": "install the system package qemu-user-static",
    "micromamba": "install it from https://mamba.readthedocs.io; the tools come from conda-forge",
}


class Failure(Exception):
    """A step cannot go on. The message says why."""


def require(*programs: str) -> None:
    missing = [
        f"{name} is missing: {REMEDIES[name]}" for name in programs if not shutil.which(name)
    ]
    if missing:
        raise Failure("\n".join(missing))


def run(*command: str | Path, env: dict[str, str] | None = None, capture: bool = False) -> str:
    """Runs a command that must succeed. With `capture`, returns what it would have printed."""
    variables, stdout = {**os.environ, **(env or {})}, subprocess.PIPE if capture else None
    done = subprocess.run(command, cwd=ROOT, env=variables, stdout=stdout, text=True)
    if done.returncode != 0:
        raise Failure(f"`{' '.join(map(str, command))}` ended with status {done.returncode}")
    return done.stdout or ""


@contextlib.contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Waits for any other ./dev that is preparing the same thing."""
    (WORK / "locks").mkdir(parents=True, exist_ok=True)
    with (WORK / "locks" / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Environment:
    """The packages of requirements/NAME.txt (pip) and NAME.conda.txt, made on first use.

    `platform` is conda's name for another system than this one, if the packages are for that.
    """

    def __init__(self, name: str, platform: str | None = None) -> None:
        self.platform = platform
        self.folder = WORK / "envs" / name
        self.python = self.folder / "bin" / "python"
        with exclusive(name):
            self._set_up(name)

    def _set_up(self, name: str) -> None:
        pip_list, conda_list = REQUIREMENTS / f"{name}.txt", REQUIREMENTS / f"{name}.conda.txt"
        lists = [pip_list, conda_list, REQUIREMENTS / "build.txt", REQUIREMENTS / "pytest.txt"]
        wanted = "".join(path.read_text() for path in lists if path.exists())
        stamp = self.folder / "requirements.stamp"
        if stamp.exists() and stamp.read_text() == wanted:
            return
        print(f"Setting up the {name} environment", flush=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        if conda_list.exists():
            self._create_with_conda("--file", conda_list)
        elif name == "oldest-numba" and sys.version_info >= (3, 12):
            self._create_with_conda("python=3.11", "pip")
        else:
            self._create_venv()
        if pip_list.exists():
            self.pip("install", "--no-compile", "--requirement", pip_list)
        stamp.write_text(wanted)

    def _create_with_conda(self, *packages: str | Path) -> None:
        require("micromamba")
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        if self.platform:
            create += ["--platform", self.platform, "--no-pyc"]
        run(*create, "--prefix", self.folder, *packages)

    def _create_venv(self) -> None:
        def succeeds(*arguments: str | Path) -> bool:
            return subprocess.run([sys.executable, *arguments], capture_output=True).returncode == 0

        # Debian's python3 cannot put pip in a venv without python3-venv, but python3-pip can.
        if not succeeds("-m", "venv", self.folder) and not (
            succeeds("-m", "venv", "--clear", "--without-pip", self.folder)
            and succeeds("-m", "pip", "--python", self.python, "install", "pip")
        ):
            raise Failure("Python cannot make a venv: install the system package python3-venv")

    def variables(self, env: dict[str, str] | None) -> dict[str, str]:
        return {"PATH": f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}", **(env or {})}

    def run(self, *command: str | Path, env: dict[str, str] | None = None) -> None:
        run(*command, env=self.variables(env))

    def output(self, *command: str | Path) -> str:
        return run(*command, env=self.variables(None), capture=True)

    def pytest(self, *arguments: str | Path, env: dict[str, str] | None = None) -> None:
        self.run(self.python, "-m", "pytest", "--quiet", *arguments, env=env)

    def pip(self, *arguments: str | Path) -> None:
        self.run(self.python, "-m", "pip", "--quiet", *arguments)


def provide_clang() -> None:
    """Gives later commands the clang that reads Metal, without putting it on their PATH."""
    os.environ["BEDPLATE_CLANG"] = str(Environment("clang").folder / "bin" / "clang-20")
