"""A file's bytes as text, for tables and sentences alike."""

import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import chardet

from metricfit._caller import note

# Bytes or characters to work on at a time.
BLOCK = 2**22
# The most characters in a line. A quoted cell with line breaks may have as many.
MAX_LINE = 10_000_000
_UTF_8 = ("ascii", "utf-8", "utf-8-sig")
_ENCODINGS = (*_UTF_8, "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_FORMATS = {
    b"PK\x03\x04": "zip archive",
    b"PAR1": "Parquet file",
    b"\xd0\xcf\x11\xe0": "xls workbook (save it as xlsx)",
}


@contextmanager
def open_bytes(path: str) -> Iterator[Any]:
    """Open a file, or standard input for "-", gzipped or not, as a stream that can be read more than once."""
    with ExitStack() as stack:
        stream: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        if path == "-" or not stream.seekable():
            copy = stack.enter_context(tempfile.SpooledTemporaryFile(BLOCK))
            shutil.copyfileobj(stream, copy)
            stream = copy
        try:
            yield gzip.GzipFile(fileobj=stream, mode="rb") if _start(stream).startswith(b"\x1f\x8b") else stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file ({error}); compress it again.") from error


def _start(stream: Any, size: int = 4096) -> bytes:
    stream.seek(0)
    start = stream.read(size)
    stream.seek(0)
    return start


def binary_format(stream: Any) -> str | None:
    start = _start(stream)
    return next((name for magic, name in _FORMATS.items() if start.startswith(magic) and b"\0" in start), None)


def text_blocks(stream: Any, path: str, encoding: str | None, size: int) -> Iterator[str]:
    """Yield the text in blocks of whole lines, with plain newlines. No block ends inside quotation marks."""
    if kind := binary_format(stream):
        raise ValueError(f"{path} is a binary file, of the kind {kind}, but text is needed here.")
    if encoding is None:
        # Only a block that is more than ASCII tells UTF-8 from Windows-1252.
        sample = next((block for block in iter(lambda: stream.read(BLOCK), b"") if not block.isascii()), None)
        sample = sample or _start(stream)
        encoding = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=BLOCK - 1)["encoding"] or "utf-8"
        stream.seek(0)
        if encoding.lower() not in _UTF_8:
            note(f"Read {path} as {encoding}; --encoding names another encoding.")
    refusal = f"{path} is not text in {encoding}; save it in UTF-8, or name its encoding with --encoding."
    text = io.TextIOWrapper(stream, encoding, newline="")
    try:
        while block := text.read(size) + _line(text, path):
            if block.count('"') % 2:
                block += _rest_of_quotation(text, path)
            if "\0" in block:
                raise ValueError(refusal)
            if "\r" in block:
                block = block.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
            yield block.strip("\ufeff\x1a")
    except UnicodeError as error:
        raise ValueError(refusal) from error
    finally:
        text.close()


def _line(text: io.TextIOWrapper, path: str) -> str:
    if len(line := text.readline(MAX_LINE + 1)) > MAX_LINE:
        raise ValueError(f"{path} has a line of over {MAX_LINE:,} characters, which is the limit; shorten it.")
    return line


def _rest_of_quotation(text: io.TextIOWrapper, path: str) -> str:
    """Read up to the line that closes an open quotation. The limit is for a stray mark, as in 5" disk."""
    rest = io.StringIO()
    while rest.tell() < MAX_LINE and (line := _line(text, path)):
        rest.write(line)
        if line.count('"') % 2:
            break
    return rest.getvalue()


def read_text(path: str, encoding: str | None = None, size: int | None = None) -> str:
    """Return a file's text: all of it, or the first lines that hold ``size`` characters."""
    with open_bytes(path) as stream:
        blocks = text_blocks(stream, path, encoding, size or BLOCK)
        return next(blocks, "") if size else "".join(blocks)
