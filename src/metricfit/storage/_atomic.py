"""Writing a file so that a failure leaves the old one whole."""

import os
import re
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

PathLike = str | os.PathLike[str]


def _open_descriptor(path: Path) -> int | None:
    """Return the number of the open file that a name such as /dev/stdout stands for."""
    name = os.path.abspath(path)
    if numbered := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name):
        return int(numbered[1])
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(name)


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """Let the block clean up before a signal ends the process. A handler of the user's own is left in charge."""
    received = []

    def unwind(number: int, frame: Any) -> None:
        received.append(number)
        raise SystemExit(128 + number)

    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    may_handle = threading.current_thread() is threading.main_thread()
    unhandled = [number for number in endings if may_handle and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in unhandled:
            signal.signal(number, unwind)
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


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
    with _unwinding_on_termination(), _temporary_beside(path) as stream:
        yield stream


@contextmanager
def _temporary_beside(path: PathLike) -> Iterator[BinaryIO]:
    final = Path(path).resolve()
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
