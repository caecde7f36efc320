"""Reports of where parallel loops spend their time."""

import contextlib
import ctypes
import functools
import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bedplate._calls import COPY_OUT, Handle, StrPath, copied_out, fallible
from bedplate._errors import check
from bedplate._library import function

_SUMMARY, _TRACE = 0, 1

_create = fallible("bedplate_profile_create", ctypes.c_void_p)
_report = fallible("bedplate_profile_report", ctypes.c_void_p, ctypes.c_uint32, *COPY_OUT)
_free = function("bedplate_profile_free", None, ctypes.c_void_p)


@dataclass(frozen=True)
class LoopReport:
    """All calls of one parallel loop."""

    name: str
    calls: int
    seconds: float
    """Wall time, as the loop's callers saw it."""
    busy_seconds: float
    """Time in the loop's body, summed over the threads."""
    threads: int
    """The most threads that worked on one call."""
    imbalance: float
    """The busiest thread's time over the mean of those that worked. 1 is even."""


class Report:
    """What `profile` recorded. It can be read once the ``with`` block has ended."""

    def __init__(self) -> None:
        self._handle = Handle(_free)
        self._summary: dict[str, Any] | None = None
        self._names: dict[str, str] = {}
        check(_create(ctypes.byref(self._handle)))

    @property
    def loops(self) -> list[LoopReport]:
        """Each loop that ran, the longest first."""
        return [LoopReport(**self._named(loop)) for loop in self._finished()["loops"]]

    @property
    def untraced_calls(self) -> int:
        """The calls that `loops` counts, but for which the trace had no room."""
        return int(self._finished()["untraced_calls"])

    def write_trace(self, path: StrPath) -> None:
        """Write a Chrome trace, which Perfetto and ``chrome://tracing`` open."""
        self._finished()
        events = [self._named(event) for event in self._read(_TRACE)["traceEvents"]]
        with open(path, "w", encoding="utf-8") as file:
            file.write(json.dumps({"traceEvents": events}))

    def __str__(self) -> str:
        if not self.loops:
            return (
                "no loop ran on bedplate's pool; for Numba's loops, call bedplate.numba.install() "
                "first, or set BEDPLATE_NUMBA=1"
            )
        lines = [f"{'calls':>8} {'wall ms':>11} {'threads':>7} {'imbalance':>9}  loop"]
        lines += [
            f"{it.calls:8} {it.seconds * 1e3:11.3f} {it.threads:7} {it.imbalance:9.2f}  {it.name}"
            for it in self.loops
        ]
        return "\n".join(lines)

    def _stop(self) -> None:
        summary = self._read(_SUMMARY)
        if any(loop["name"].startswith("0x") for loop in summary["loops"]):
            self._names = _names_of_numba_kernels()
        self._summary = summary

    def _read(self, form: int) -> Any:
        return json.loads(copied_out(functools.partial(_report, self._handle, form)))

    def _finished(self) -> dict[str, Any]:
        if self._summary is None:
            raise RuntimeError(
                "a profile is read after its `with` block, in the process that started it"
            )
        return self._summary

    def _named(self, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"name": self._names.get(fields["name"], fields["name"])}


@contextlib.contextmanager
def profile() -> Iterator[Report]:
    """Record the parallel loops and shared BLAS calls of every thread, during a ``with`` block."""
    report, process = Report(), os.getpid()
    try:
        yield report
    finally:
        if os.getpid() == process:
            report._stop()


def _names_of_numba_kernels() -> dict[str, str]:
    """By address, the names of ufuncs, and of loops that were compiled under another layer."""
    registry = sys.modules.get("numba.core.registry")
    if registry is None:
        return {}
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        engine = registry.cpu_target.target_context.codegen()._engine
        return {
            hex(engine.get_function_address(symbol)): _function_name(symbol)
            for symbol in getattr(engine, "_defined_symbols", ())
            if symbol.startswith(("__ufunc__.", "__gufunc__."))
        }


def _function_name(symbol: str) -> str:
    """Numba mangles a name as C++ does: each part of it comes after its length."""
    name, rest = symbol, symbol.partition("_ZN")[2]
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:]
    return name
