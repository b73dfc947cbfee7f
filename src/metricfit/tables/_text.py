"""A file's bytes as text."""

import codecs
import gzip
import sys
import zlib
from pathlib import Path

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as a workbook or a model file",
    b"PAR1": "a Parquet file",
    b"\xd0\xcf\x11\xe0": "an old xls workbook (save it as xlsx)",
}


def read_bytes(path: str) -> bytes:
    """Read a file, or standard input for "-", gzipped or not."""
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file ({error}); compress it again.") from None
    return data


def read_text(path: str, data: bytes | None = None) -> str:
    """Return the text of a file, or of its bytes, with every line ending in a newline character."""
    data = read_bytes(path) if data is None else data
    for magic, kind in _OTHER_FORMATS.items():
        if data.startswith(magic) and b"\0" in data[:4096]:
            raise ValueError(f"{path} is {kind}, but text is needed here.")
    text = _decode(data)
    if text is None or "\0" in text:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it in UTF-8.")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def _decode(data: bytes) -> str | None:
    encodings = ["utf-8", "cp1252"]
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif 4 * (start := data[:200]).count(0) > len(start):
        # UTF-16 without a mark: the high byte of a digit or a separator is zero.
        encodings = ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    for encoding in encodings:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None
