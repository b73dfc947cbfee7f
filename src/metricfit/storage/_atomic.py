"""Writing a file so that a failure leaves the old one whole."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


def _open_descriptor(path: Path) -> int | None:
    """Return the number of the open file that a name such as /dev/stdout stands for."""
    name = os.path.abspath(path)
    if numbered := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name):
        return int(numbered[1])
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a temporary file that takes the path's place once it is complete and on disk."""
    given = Path(path)
    if (descriptor := _open_descriptor(given)) is not None:
        # The shell may have opened a file there, to add to it.
        with os.fdopen(os.dup(descriptor), "wb") as stream:
            yield stream
        return
    if given.exists() and not given.is_file():
        # A pipe or a device has no old content to keep, and must not be replaced by a file.
        with given.open("wb") as stream:
            yield stream
        return
    final = given.resolve()
    temporary = final.with_name(f".{final.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if final.exists():
            shutil.copymode(final, temporary)
        temporary.replace(final)
    except OSError as error:
        if error.filename not in (None, os.fspath(temporary), os.fspath(final)):
            raise  # it concerns a file that was being read meanwhile
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()
