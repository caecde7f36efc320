"""``bedplate doctor``: what works on this machine, why not, and the remedy.

``trials`` uses the library, in child processes. The other files each explain one kind of outcome.
"""

import dataclasses
import json
import platform
import signal
import sys
from collections.abc import Iterator, Sequence

from bedplate._command import terminal
from bedplate._command.doctor import cpus, extras, kernels, numba_hook, reads
from bedplate._command.doctor.finding import Finding
from bedplate._library import library_path, version

_COLUMNS = "{:<9}{:<15}{}"


def run(checks: Sequence[str], paths: Sequence[str], *, are_named: bool, as_json: bool) -> int:
    """Run ``checks``, printing each finding as it is made unless JSON is wanted."""
    # Unwinding ends the child process and removes temporary files, as it does after Ctrl-C.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    report: dict[str, object] = {
        "version": version(),
        "library": library_path(),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
    }
    if not as_json:
        terminal.print_line("bedplate {version}, Python {python}, {system}".format(**report))
        terminal.print_line(library_path())
        terminal.print_line()
    findings = []
    for name, finding in _findings(checks, paths, are_named):
        findings.append({"check": name, **dataclasses.asdict(finding)})
        if not as_json:
            _show(name, finding)
    is_ok = all(finding["status"] != "problem" for finding in findings)
    if as_json:
        print(json.dumps({**report, "ok": is_ok, "checks": findings}, indent=2))
    return 0 if is_ok else 1


def _findings(
    checks: Sequence[str], paths: Sequence[str], are_named: bool
) -> Iterator[tuple[str, Finding]]:
    machine_checks = {
        "io_uring": reads.check_ring,
        "cpus": cpus.check,
        "numba": numba_hook.check,
        "compiler": kernels.check_compiler,
        "clang": kernels.check_clang,
        "cache": kernels.check_cache,
        "blas": extras.check_blas,
    }
    path_checks = {"direct": reads.check_direct, "mapped": reads.check_mapped}
    for name in dict.fromkeys(checks):
        if name in path_checks:
            yield from ((name, path_checks[name](path)) for path in paths)
        elif name in machine_checks:
            yield name, machine_checks[name]()
        else:
            yield name, extras.check(name, is_named=are_named)


def _show(name: str, finding: Finding) -> None:
    terminal.print_line(_COLUMNS.format(finding.status, name, terminal.one_line(finding.summary)))
    if finding.remedy is not None:
        terminal.print_line(_COLUMNS.format("", "", f"remedy: {finding.remedy}"))
    print(end="", flush=True)
