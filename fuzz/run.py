#!/usr/bin/env python3
"""Fuzz the parsers one at a time, under a memory cap. See docs/fuzzing.md."""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import seeds

FUZZ = Path(__file__).resolve().parent
BUILD = FUZZ / "target"

PROCESS_MEGABYTES = 2048
SECONDS_PER_INPUT = 60


class Target(NamedTuple):
    make_seeds: Callable[[], seeds.Seeds]
    sources: list[str]  # Patterns under crates/, whose string literals are the target's dictionary.
    max_input_bytes: int = 4096
    allocation_megabytes: int = 16


TARGETS = {
    "npy": Target(
        seeds.npy,
        ["npy/src/header.rs", "npy/src/literal.rs", "npy/src/descr.rs", "base/src/dtype.rs"],
    ),
    "npz": Target(seeds.npz, ["npy/src/npz.rs"]),
    "safetensors": Target(seeds.safetensors, ["npy/src/safetensors.rs"]),
    "checkpoint_index": Target(seeds.checkpoint_index, ["npy/src/checkpoint.rs"]),
    "vectors": Target(seeds.vectors, ["npy/src/vectors.rs", "npy/src/foreign.rs"]),
    "token_index": Target(seeds.token_index, ["tokens/src/formats/*.rs"]),
    "token_items": Target(seeds.token_items, ["tokens/src/formats/items/*.rs"]),
    "stream_state": Target(
        seeds.stream_state, ["tokens/src/state.rs", "tokens/src/state/additions.rs"]
    ),
    "saved_output": Target(seeds.saved_output, ["save/src/format.rs"]),
    "generation_marker": Target(seeds.generation_marker, ["save/src/marker.rs"]),
    "module_bytes": Target(seeds.module_bytes, ["metal/src/container/*.rs"]),
    "sidecar": Target(seeds.sidecar, ["metal/src/container/f*.rs", "metal/src/signature.rs"]),
    # A kernel at the limit of two million operations keeps them in one list.
    "metal_source": Target(seeds.metal_source, ["metal-language/src/**/*.rs"], 4096, 512),
    "metal_clang": Target(seeds.metal_clang, ["metal-clang/src/**/*.rs"], 4096, 512),
    "metal_options": Target(
        seeds.metal_options, ["metal-language/src/rules.rs", "metal-checked/src/policy/*.rs"], 512
    ),
}


def build(name: str) -> Path:
    """The target's program, built with AddressSanitizer, overflow checks and debug assertions."""
    command = ["cargo", "+nightly", "fuzz", "build", "--dev", "--target-dir", str(BUILD), name]
    # Level 1 builds several times faster than level 3.
    environment = {**os.environ, "CARGO_PROFILE_DEV_OPT_LEVEL": "1"}
    if subprocess.run(command, cwd=FUZZ.parent, env=environment).returncode != 0:
        sys.exit(f"Cannot build {name}. It needs a nightly toolchain and a C++ compiler.")
    return next(BUILD.glob(f"*-*/debug/{name}"))


def fuzzer_options(name: str, scratch: Path) -> list[str]:
    """Writes the seeds and the dictionary into `scratch`. The corpus is kept between runs."""
    target = TARGETS[name]
    corpus, artifacts = FUZZ / "corpus" / name, FUZZ / "artifacts" / name
    for folder in (corpus, artifacts, scratch / "seeds"):
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.make_seeds()):
        (scratch / "seeds" / str(number)).write_bytes(seed)
    (scratch / "words").write_text("".join(f'"{word}"\n' for word in seeds.words(target.sources)))
    return [
        f"-rss_limit_mb={PROCESS_MEGABYTES}",
        f"-malloc_limit_mb={target.allocation_megabytes}",
        f"-timeout={SECONDS_PER_INPUT}",
        f"-max_len={target.max_input_bytes}",
        f"-dict={scratch / 'words'}",
        f"-artifact_prefix={artifacts}/",
        "-print_final_stats=1",
        str(corpus),
        str(scratch / "seeds"),
    ]


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, fields[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def fuzz(program: Path, seconds: float) -> bool:
    """Runs a target for `seconds` of CPU time, so that a busy machine does not shorten the run."""
    name, log = program.name, BUILD / f"{program.name}.log"
    # Most targets write each input to a file, which is much quicker in memory.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=memory) as scratch, log.open("wb") as output:
        command = [program, *fuzzer_options(name, Path(scratch))]
        environment = {**os.environ, "TMPDIR": scratch}
        with subprocess.Popen(command, stderr=output, env=environment) as process:
            used = 0.0
            while process.poll() is None and (used := cpu_seconds(process)) < seconds:
                time.sleep(0.5)
            process.send_signal(signal.SIGUSR1)  # libFuzzer finishes the input and exits.

    text = log.read_text(errors="replace")
    if process.returncode != 0:
        print(text[-4000:], f"{name}: FAILED after {used:.0f} s; see {log}", sep="\n", flush=True)
        return False
    runs, edges, megabytes = (
        int(re.findall(pattern, text)[-1])
        for pattern in (r"executed_units: +(\d+)", r" cov: (\d+)", r"peak_rss_mb: +(\d+)")
    )
    print(f"{name}: {used:.0f} s, {runs:,} inputs, {edges:,} edges, {megabytes} MiB", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=300, help="of CPU time for each target")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no target {', '.join(sorted(unknown))}; choose from {', '.join(TARGETS)}")
    if not shutil.which("cargo-fuzz"):
        parser.error("cargo-fuzz is missing; run `cargo install --locked cargo-fuzz`")
    programs = [build(name) for name in arguments.targets or TARGETS]
    passed = [fuzz(program, arguments.seconds) for program in programs]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
