"""The compilers of Metal kernels, and the cache of what they build."""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from bedplate._calls import COPY_OUT, copied_out, fallible
from bedplate._command import terminal
from bedplate._command.doctor.child import TrialError, run_trial
from bedplate._command.doctor.finding import Finding, ok, problem, skipped
from bedplate._library import GET_METAL, has_metal

_cache_find = fallible("bedplate_cache_find", *COPY_OUT)

_GET_A_COMPILER = "install g++ 12 or clang 15 (or later), or name one in BEDPLATE_CXX"
_MOVE_THE_CACHE = "set BEDPLATE_CACHE_DIR to a folder of your own"
_FALLBACK = "a temporary folder is used instead"
"""As the library words it."""
_FALLBACK_COST = "so each process builds its kernels and adapters anew"
_NEED_CLANG = "Library, the strict device, MLX and Metal beyond the built-in subset need"
_QUOTED_CHARACTERS = 400


def _build_trial(name: str) -> Finding | dict[str, Any]:
    if not has_metal():
        return skipped("not_built", "the library was built without Metal", GET_METAL)
    return run_in_scratch(name)


def run_in_scratch(name: str, *arguments: str) -> Finding | dict[str, Any]:
    """The trial's outcome, in an empty cache so that a compiler really runs; or why it has none."""
    scratch = _scratch_folder()
    if scratch is None:
        summary = "there is no folder for the trial's files"
        return skipped("no_folder", summary, _MOVE_THE_CACHE)
    try:
        with scratch as folder:
            variables = {"BEDPLATE_CACHE_DIR": "", "XDG_CACHE_HOME": folder, "TMPDIR": folder}
            return run_trial(name, *arguments, variables=variables)
    except TrialError as error:
        return error.finding()


def check_clang() -> Finding:
    """Put a kernel through clang, and run it on the strict device."""
    outcome = _build_trial("clang")
    if isinstance(outcome, Finding):
        return outcome
    if "error" not in outcome:
        return ok("clang and opt built a kernel, and the strict device ran it and found its fault")
    if not outcome["is_missing"]:
        remedy = "name a clang 19 or later, with its own opt beside it, in BEDPLATE_CLANG"
        return problem("broken", outcome["error"][:_QUOTED_CHARACTERS], remedy)
    reason, _, remedy = outcome["error"].rpartition("; ")
    summary = reason.replace("this Metal source needs", _NEED_CLANG)
    if os.environ.get("BEDPLATE_CLANG"):
        return problem("bad_variable", summary, remedy)
    return skipped("absent", summary, remedy)


def check_compiler() -> Finding:
    """Compile and run a kernel on the native device."""
    outcome = _build_trial("kernel")
    if isinstance(outcome, Finding):
        return outcome
    if "error" in outcome:
        return _compiler_problem(outcome["error"], is_missing=outcome["is_missing"])
    compiler = outcome["compiler"]
    works = f"{compiler} built a kernel that gave the right result"
    if "default_error" in outcome:
        summary = f"{works}, but the default device fails: {outcome['default_error']}"
        return problem("bad_variable", summary, "unset BEDPLATE_METAL_DEVICE", compiler=compiler)
    device = outcome["default_device"]
    if device != "native":
        works += f"; BEDPLATE_METAL_DEVICE chooses the {device} device"
    return ok(works, compiler=compiler, default_device=device)


def _compiler_problem(message: str, *, is_missing: bool) -> Finding:
    if is_missing and message.startswith("BEDPLATE_CXX"):
        reason, _, remedy = message.rpartition("; ")
        return problem("bad_variable", f"{reason}; {_consequence()}", remedy)
    if is_missing and "no C++ compiler" in message:
        return problem(
            "absent", f"there is no C++ compiler on PATH; {_consequence()}", _GET_A_COMPILER
        )
    # The source that the message says was kept has gone with the scratch folder.
    headline, _, output = re.sub(r"^.*?source kept as .*?\.cpp: ", "", message).partition("\n")
    program = re.sub(r" failed.*", "", headline)
    # The first is the library's probe; the second is a compiler that lacks one of its flags.
    if "this compiler is too old" in output or re.search(r"x86-64-v3|-std=c\+\+17", output):
        summary = f"{program} is too old; {_consequence()}"
        return problem("too_old", summary, _GET_A_COMPILER, output=output)
    said = output[:_QUOTED_CHARACTERS] or "it printed nothing"
    summary = f"{headline.partition('; ')[0]}: {said}; {_consequence()}"
    return problem("broken", summary, _GET_A_COMPILER, output=output)


def _consequence() -> str:
    if not has_metal():
        return "the adapter for Paddle cannot be built"
    if os.environ.get("BEDPLATE_CXX"):
        return "with BEDPLATE_CXX set, the default device fails"
    return "kernels run on the checked device, which is much slower"


def _scratch_folder() -> "tempfile.TemporaryDirectory[str] | None":
    for find_parent in (tempfile.gettempdir, _beside_the_cache):
        with contextlib.suppress(OSError):
            return tempfile.TemporaryDirectory(prefix=".bedplate-doctor-", dir=find_parent())
    return None


def _beside_the_cache() -> str:
    return _nearest_existing(_cache_folder())


def check_cache() -> Finding:
    """Where the cache is, what it holds, and whether a kernel could be added to it."""
    try:
        folder = _cache_folder()
    except OSError as error:
        reason = terminal.message_of(error).removesuffix(f"; {_MOVE_THE_CACHE}")
        if reason.endswith(_FALLBACK):
            return problem("passed_over", f"{reason}, {_FALLBACK_COST}", _MOVE_THE_CACHE)
        return problem("refused", f"{reason}; {_consequence()}", _MOVE_THE_CACHE)
    files, size = _contents(folder)
    exists = os.path.isdir(folder)
    facts = {"folder": str(folder), "exists": exists, "files": files, "bytes": size}
    nearest = _nearest_existing(folder / "metal")
    try:
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.write(b"\0")
    except OSError as error:
        summary = f"cannot write to {nearest} ({error.strerror}); {_FALLBACK}, {_FALLBACK_COST}"
        return problem("unwritable", summary, _MOVE_THE_CACHE, **facts)
    if _is_noexec(nearest):
        summary = f"{folder} is on a file system that is mounted noexec, so no adapter loads"
        return problem("noexec", summary, f"{_MOVE_THE_CACHE} on another", **facts)
    if not exists:
        return ok(f"{folder} can be made, and will be on first use", **facts)
    holds = f"{terminal.counted(files, 'file')} ({terminal.size(size)})"
    return ok(f"{folder} is writable and holds {holds}", **facts)


def _cache_folder() -> Path:
    return Path(os.fsdecode(copied_out(_cache_find)))


def _nearest_existing(path: Path) -> str:
    return str(next(each for each in (path, *path.parents) if os.path.lexists(each)))


def _is_noexec(folder: str) -> bool:
    return bool(os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0))


def _contents(folder: Path) -> tuple[int, int]:
    """The files and bytes in the library's sections. The folder itself may be shared."""
    sizes = []
    for section in ("metal", "adapters"):
        for parent, _, names in os.walk(folder / section):
            for name in names:
                # Another process may be building there.
                with contextlib.suppress(OSError):
                    sizes.append(os.lstat(os.path.join(parent, name)).st_size)
    return len(sizes), sum(sizes)
