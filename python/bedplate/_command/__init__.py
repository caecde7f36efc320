"""The ``bedplate`` command: its arguments and its exit status.

Each job is imported only when asked for, so that printing a folder starts quickly.
"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from bedplate._command import folders, step_options, terminal, tokenize_options
from bedplate._extras import FEATURES

CHECKS = (
    *("io_uring", "direct", "mapped", "cpus", "numba", "compiler", "clang", "cache"),
    *(feature for feature in FEATURES if feature != "numba"),
)
TOKEN_DTYPES = ("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")
FORMATS = (
    "npy",
    "npz",
    "safetensors",
    "vectors",
    "tokens",
    "raw",
    "stream-state",
    "saved-output",
    "metal-module",
    "metal-source",
    "metallib",
    "metal-sidecar",
    "tvm-library",
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    try:
        try:
            return _run(arguments)
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _discard_output()
        return 128 + signal.SIGPIPE
    except (ImportError, OSError) as error:
        _discard_output()
        terminal.print_error(error)
        return 1


def _run(arguments: Sequence[str] | None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if bool(options.command) == bool(options.facts):
        parser.error("give either a command, or options such as --cmake-dir; see --help")
    if options.command == "doctor":
        from bedplate._command import doctor

        checks, are_named = options.check or CHECKS, bool(options.check)
        return doctor.run(checks, options.paths, are_named=are_named, as_json=options.json)
    if options.command == "inspect":
        step_options.check(parser, options)
        if options.step is not None:
            from bedplate._command import step

            return step.run(options)
        from bedplate._command import describe

        return describe.run(
            options.files, options.format, options.token_dtype, as_json=options.json
        )
    if options.command == "check":
        from bedplate._command import check

        return check.run(parser, options)
    if options.command == "tokenize":
        tokenize_options.check(parser, options)
        from bedplate._command import tokenize

        return tokenize.run(options)
    return folders.run(options.facts)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # The message may quote a file's name.
        super().error(terminal.printable(message))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="bedplate",
        description="Check this machine or Metal, describe a file, tokenize, or find the library.",
        allow_abbrev=False,
    )
    facts = {name: f"print the folder of {mark}" for name, (_, mark) in folders.FOLDERS.items()}
    for name, text in {"version": "print the library's version", **facts}.items():
        parser.add_argument(f"--{name}", dest="facts", action="append_const", const=name, help=text)
    commands = parser.add_subparsers(dest="command", title="commands")

    doctor = commands.add_parser(
        "doctor",
        help="say what works on this machine, why not, and the remedy",
        description="Try each feature that depends on the machine or on another package. Large "
        "frameworks are imported only when --check names them. No file is left behind.",
        epilog="The exit status is 0, or 1 if a check found a problem.",
        allow_abbrev=False,
    )
    doctor.add_argument(
        "paths",
        nargs="*",
        default=[os.curdir],
        metavar="PATH",
        help="a file or folder to try O_DIRECT and mapping on (default: the working folder)",
    )
    doctor.add_argument(
        "--check",
        action="append",
        choices=CHECKS,
        metavar="NAME",
        help="run only this check, and others named the same way: %(choices)s",
    )
    doctor.add_argument("--json", action="store_true", help="print one JSON object")

    inspect = commands.add_parser(
        "inspect",
        help="describe an array, token, saved output or Metal file, or a step of a stream",
        description="Describe any file that bedplate reads. Nothing in it is executed.",
        epilog="The exit status is 0, or 1 if a file could not be described.",
        allow_abbrev=False,
    )
    inspect.add_argument("files", nargs="+", metavar="FILE")
    inspect.add_argument(
        "--format",
        choices=FORMATS,
        metavar="NAME",
        help="take it as this kind of file: %(choices)s",
    )
    inspect.add_argument(
        "--token-dtype",
        choices=TOKEN_DTYPES,
        metavar="TYPE",
        help="it holds tokens of this type, such as uint16; needed where no header says so",
    )
    inspect.add_argument("--json", action="store_true", help="print a line of JSON for each file")
    step_options.add_to(inspect)

    check = commands.add_parser(
        "check",
        help="find the errors in Metal source",
        description="Compile every kernel of each file, with clang. No kernel is run.",
        epilog="The exit status is 0, or 1 if a file has an error or could not be checked.",
        allow_abbrev=False,
    )
    check.add_argument("files", nargs="+", metavar="FILE")
    for flag, name, value, text in (
        ("-D", "defines", "NAME[=VALUE]", "define a macro"),
        ("-I", "include_dirs", "FOLDER", "look here too for included files"),
        (
            "-C",
            "constants",
            "KEY=VALUE",
            "set a function constant, by name or index; the rest are 1",
        ),
        ("-k", "kernels", "PATTERN", "compile only the kernels whose names match, as in `add_*`"),
    ):
        check.add_argument(flag, dest=name, action="append", default=[], metavar=value, help=text)
    check.add_argument(
        "--device",
        metavar="NAME",
        help="`strict` also applies Metal's own rules (default: checked)",
    )
    check.add_argument("--types-only", action="store_true", help="stop after type-checking")

    tokenize = commands.add_parser(
        "tokenize",
        help="turn text, JSONL and Parquet files into shards of tokens",
        description=tokenize_options.DESCRIPTION,
        epilog=tokenize_options.EPILOG,
        allow_abbrev=False,
    )
    tokenize_options.add_to(tokenize)
    return parser


def _discard_output() -> None:
    """Python flushes stdout again as it exits, and would report the same failure at length."""
    if sys.stdout is not None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
