"""The Rust tests of base, pool and storage under ThreadSanitizer."""

import os
import subprocess

from .environments import ROOT, WORK, Environment, Failure, require

CRATES = ("base", "pool", "storage")
# With 2 the jobs compete for one worker, and with 64 the wake-ups fan out.
POOL_SIZES = (2, 8, 64)
VARIABLES = {
    # It lets a stable Rust take the -Z flags.
    "RUSTC_BOOTSTRAP": "1",
    "RUSTFLAGS": "-Zsanitizer=thread",
    "CARGO_PROFILE_DEV_OPT_LEVEL": "1",
    # The caller's own could hide a report.
    "TSAN_OPTIONS": "halt_on_error=1",
}


def test() -> None:
    require("cc", "c++")
    toolchain = Environment("tsan")
    host = toolchain.output("rustc", "--print", "host-tuple").strip()
    # With a stated target, the flags leave build scripts and macros alone.
    cargo = ["cargo", "test", "--locked", "--quiet", "-Zbuild-std", f"--target={host}"]
    cargo += [f"--target-dir={WORK / 'tsan'}", *(f"--package=bedplate-{name}" for name in CRATES)]
    cargo += ["--test=plain_memory"]
    for size in POOL_SIZES:
        toolchain.run(*cargo, "--lib", env={**VARIABLES, "BEDPLATE_NUM_THREADS": str(size)})

    planted = subprocess.run(
        [*cargo, "--", "--ignored", "planted_race"],
        cwd=ROOT,
        env={**os.environ, **toolchain.variables(VARIABLES)},
        capture_output=True,
        text=True,
    )
    if planted.returncode == 0 or "ThreadSanitizer: data race" not in planted.stderr:
        raise Failure(f"the planted race was not reported:\n{planted.stdout}{planted.stderr}")
