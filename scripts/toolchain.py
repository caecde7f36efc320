"""The Rust and gcc that build for either processor against the oldest supported glibc."""

import os
import platform
import shutil
import sys
from pathlib import Path

from .environments import ROOT, WORK, Environment, Failure

PROCESSORS = ("x86_64", "aarch64")
SYSTEM_QEMU = "qemu-aarch64-static"


class Toolchain:
    def __init__(self, processor: str) -> None:
        if sys.platform != "linux" or platform.machine() not in PROCESSORS:
            raise Failure(f"wheels are built on Linux, on {' or '.join(PROCESSORS)}")
        self.processor = processor
        self.target = f"{processor}-unknown-linux-gnu"
        self.environment = Environment("release")
        self.folder = WORK / "release" / processor
        self.folder.mkdir(parents=True, exist_ok=True)
        self.sysroot = self.environment.folder / f"{processor}-conda-linux-gnu" / "sysroot"

    def program(self, name: str) -> Path:
        return self.environment.folder / "bin" / f"{self.processor}-conda-linux-gnu-{name}"

    def cargo_variable(self, name: str) -> str:
        return f"CARGO_TARGET_{self.target.upper().replace('-', '_')}_{name}"

    def launcher(self, *library_folders: Path) -> list[str]:
        """What to put before a program for this processor, to run it on the oldest glibc."""
        folders = [self.sysroot / "lib64", self.sysroot / "usr/lib64", *library_folders]
        # The system's libgcc and libstdc++ need a later glibc.
        libgcc = self.environment.output(self.program("gcc"), "-print-file-name=libgcc_s.so.1")
        folders.append(Path(libgcc).parent)
        (loader,) = self.sysroot.glob("lib64/ld-linux-*")
        command = [str(loader), "--library-path", os.pathsep.join(map(str, folders))]
        if self.processor == platform.machine():
            return command
        if self.processor != "aarch64":
            raise Failure(f"there is no emulator here for {self.processor}")
        qemu = shutil.which(SYSTEM_QEMU) or Environment("qemu").folder / "bin/qemu-execve-aarch64"
        return [str(qemu), *command]

    def variables(self) -> dict[str, str]:
        """What makes Cargo and CMake use this toolchain, and leave no trace of this machine."""
        gcc = self.program("gcc")
        # conda-forge's own specs give every library a search path into the environment.
        specs = self.folder / "gcc.specs"
        specs.write_text(self.environment.output(gcc, "-dumpspecs"))
        cargo_home = os.environ.get("CARGO_HOME") or Path.home() / ".cargo"
        flags = [
            f"-Clink-arg=-specs={specs}",
            f"--remap-path-prefix={ROOT}=/bedplate",
            f"--remap-path-prefix={cargo_home}=/cargo",
        ]
        return {
            "CARGO_BUILD_TARGET": self.target,
            "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags),
            "CARGO_TARGET_DIR": str(WORK / "release" / "target"),
            self.cargo_variable("LINKER"): str(gcc),
            "CC": str(gcc),
        }
