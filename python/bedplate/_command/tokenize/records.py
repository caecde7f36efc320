"""Reading documents from text, JSONL and Parquet files, a little at a time."""

import gzip
import importlib
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, TextIO

from bedplate._command.tokenize.inputs import Input

_BLOCK_CHARACTERS = 1 << 18
_PARQUET_ROWS = 128
_PARQUET_BUFFER_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGICS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # A frame, and pzstd's skippable one.


class Text(NamedTuple):
    """A document, or a part of one."""

    text: str
    is_last: bool = True
    prompt: str | None = None
    """What comes before ``text``, and is left out of the loss."""


class _BadRecord(Exception):
    """The message says what is wrong, and whoever catches it adds where."""


class Reader:
    """Reads files' documents. ``fields`` names the text, or a prompt and a completion."""

    def __init__(self, fields: Sequence[str], encoding: str, count: Callable[[int], None]) -> None:
        """``count`` is told of the files' bytes as they are read."""
        self._fields = fields
        self._encoding = encoding
        self._count = count
        self._number = 0

    def read(self, source: Input) -> Iterator[Text]:
        """A bad record raises ``ValueError`` with its file, and its line or row."""
        self._number = 1
        unit = "row" if source.format == "parquet" else "line"
        try:
            if source.format == "parquet":
                yield from self._parquet(source.path)
                return
            parse = {"text": self._text, "lines": self._lines, "jsonl": self._jsonl}[source.format]
            with _CountedFile(source.path, self._count) as file:
                # Bytes that do not decode are kept for now, so that their line can be named.
                text = io.TextIOWrapper(_decompressed(file), self._encoding, "surrogateescape")
                yield from parse(text)
        except _BadRecord as problem:
            raise ValueError(f"{source.path}, {unit} {self._number}: {problem}") from None
        except _read_errors() as error:
            where = f"{source.path}, at or after {unit} {self._number}"
            raise ValueError(f"{where}: cannot be read: {error}") from None

    def _text(self, file: TextIO) -> Iterator[Text]:
        block = file.read(_BLOCK_CHARACTERS).removeprefix("\ufeff")
        while True:
            self._check_decoded(block)
            self._number += block.count("\n")
            following = file.read(_BLOCK_CHARACTERS)
            yield Text(block, is_last=not following)
            if not following:
                return
            block = following

    def _lines(self, file: TextIO) -> Iterator[Text]:
        return map(Text, self._filled_lines(file))

    def _jsonl(self, file: TextIO) -> Iterator[Text]:
        for number, line in enumerate(self._filled_lines(file)):
            if number == 0 and line.lstrip().startswith("["):
                raise _BadRecord(
                    "this is a JSON array, but each line must be one object; "
                    "`jq -c '.[]'` converts it"
                )
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                fault = f"{error.msg.removesuffix(' at')} at column {error.colno}"
                raise _BadRecord(f"not JSON: {fault}; each line must be one object") from None
            except (ValueError, RecursionError) as error:
                raise _BadRecord(f"cannot read this JSON: {error}") from None
            if not isinstance(record, dict):
                raise _BadRecord(f"expected one JSON object, but found {line:.40}")
            self._check_fields(record)
            yield self._document([record[field] for field in self._fields])

    def _parquet(self, path: str) -> Iterator[Text]:
        from pyarrow import parquet

        with open(path, "rb") as raw:
            size = raw.seek(0, io.SEEK_END)
            file = parquet.ParquetFile(raw, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False)
            self._check_fields(file.schema_arrow.names)
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(_PARQUET_ROWS, [group], self._fields, False):
                    for values in zip(*(batch[f].to_pylist() for f in self._fields), strict=True):
                        yield self._document(values)
                        self._number += 1
                    self._count(size * batch.num_rows // file.metadata.num_rows)

    def _filled_lines(self, file: TextIO) -> Iterator[str]:
        for line in file:
            self._check_decoded(line)
            # Joining files leaves byte order marks in the middle.
            line = line.removeprefix("\ufeff").removesuffix("\n")
            if line and not line.isspace():
                yield line
            self._number += 1

    def _check_decoded(self, text: str) -> None:
        at = text.find("\0") if "\0" in text else _first_surrogate(text)
        if at >= 0:
            self._number += text.count("\n", 0, at)
            problem = (
                "a NUL byte, which suggests binary data or UTF-16"
                if text[at] == "\0"
                else f"byte 0x{ord(text[at]) & 0xFF:02x} is not {self._encoding} text"
            )
            raise _BadRecord(f"{problem}; if the file has another encoding, pass --encoding")

    def _check_fields(self, present: Any) -> None:
        for field in self._fields:
            if field not in present:
                raise _BadRecord(
                    f"there is no field {field!r}, only {list(present)!s:.200}; "
                    "see --text-field, --prompt-field and --completion-field"
                )

    def _document(self, values: Sequence[Any]) -> Text:
        for field, value in zip(self._fields, values, strict=True):
            if not isinstance(value, str):
                found = "null" if value is None else f"{value!r:.40}"
                raise _BadRecord(f"the field {field!r} must be a string, but it is {found}")
            if (at := _first_surrogate(value)) >= 0:
                raise _BadRecord(f"the field {field!r} has half a surrogate pair, {value[at]!a}")
        return Text(values[-1], prompt=values[0] if len(values) == 2 else None)


class _CountedFile(io.FileIO):
    def __init__(self, path: str, count: Callable[[int], None]) -> None:
        super().__init__(path)
        self._count = count

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer) or 0
        self._count(size)
        return size


def _decompressed(raw: io.FileIO) -> BinaryIO:
    file = io.BufferedReader(raw, 1 << 18)
    head = file.peek(4)
    stream: Any = file
    if head.startswith(_GZIP_MAGIC):
        stream = gzip.open(file)  # noqa: SIM115
    elif head.startswith(_ZSTD_MAGICS):
        zstd = importlib.import_module(_ZSTD_MODULE)
        # Some corpora are compressed with --long=31.
        stream = zstd.open(file, options={zstd.DecompressionParameter.window_log_max: 31})
    return stream  # type: ignore[no-any-return]


# Unlike the zstandard package, these report a file that is cut short.
_ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


def _read_errors() -> tuple[type[Exception], ...]:
    """What the codecs and the libraries that are in use raise for a damaged file."""
    optional = {_ZSTD_MODULE: "ZstdError", "pyarrow": "ArrowException"}
    loaded = [getattr(sys.modules[m], name) for m, name in optional.items() if sys.modules.get(m)]
    return (OSError, EOFError, UnicodeError, zlib.error, *loaded)


def _first_surrogate(text: str) -> int:
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return -1
