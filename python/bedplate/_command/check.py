"""``bedplate check``: the errors in Metal source files."""

import argparse
import fnmatch
import json
import sys
from collections.abc import Sequence
from typing import Any

from bedplate._command import terminal
from bedplate.metal import Library


def run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    """Check each of ``options.files``, and return the exit status."""
    parts = (each.partition("=") for each in options.defines)
    macros = {name: value if equals else None for name, equals, value in parts}
    constants = dict(_constant(parser, each) for each in options.constants)
    if options.types_only and (constants or options.kernels):
        parser.error("--types-only checks every kernel, and takes neither -C nor -k")
    if options.types_only and options.device:
        parser.error("--types-only is the same on every device, and takes no --device")
    device = options.device or "checked"
    status = 0
    for path in options.files:
        try:
            library = Library.load(path, device, macros, options.include_dirs)
            names = _matching(library.kernel_names, options.kernels)
            if options.types_only:
                library.check()
            else:
                library.compile_all(constants, names if options.kernels else None)
        except (OSError, ValueError, RuntimeError, MemoryError) as error:
            status = 1
            lines = terminal.message_of(error).split("\n")
            if lines[-1].endswith("kernels failed") or (len(lines) == 1 and path not in lines[0]):
                lines[-1] = f"{path}: {lines[-1]}"
            for line in lines:
                print(terminal.printable(line), file=sys.stderr)
        else:
            errors = "type errors" if options.types_only else "errors"
            terminal.print_line(f"{path}: {terminal.counted(len(names), 'kernel')}, no {errors}")
    return status


def _matching(names: Sequence[str], patterns: Sequence[str]) -> Sequence[str]:
    found = []
    for pattern in patterns:
        if not (matches := fnmatch.filter(names, pattern)):
            raise ValueError(f"no kernel matches {pattern}")
        found += matches
    return list(dict.fromkeys(found)) if patterns else names


def _constant(parser: argparse.ArgumentParser, text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    try:
        components = json.loads(f"[{value}]")
    except ValueError:
        components = []
    if not components or not all(isinstance(each, int | float) for each in components):
        parser.error(f"-C needs KEY=VALUE, where VALUE is numbers, true or false, not {text}")
    return key, components
