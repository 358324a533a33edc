"""Opening an SQLite file, also on a network share, and on a file system that has no locks."""

import errno
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from urllib.parse import quote

_READERS_PATIENCE = 30
_HEADER_BYTES = 100


def has_locks(path: Path) -> bool:
    """Many clusters have none. Never ask while holding a lock on `path`, since closing it frees that."""
    if sys.platform == "win32":
        return True
    import fcntl

    with path.open("rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)  # SQLite never locks the first byte.
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN)
    return True


def connect(path: PurePath, patience: float, use_locks: bool) -> sqlite3.Connection:
    """To a file that exists. A reader too asks to write, since after a crash it rolls back the last record."""
    # SQLite takes no host, so that of a Windows share stays in the path: file:////server/share/run.
    name = quote(os.fsencode(path.as_posix()), safe="/:")
    uri = f"file://{name}" if name.startswith("/") else f"file:///{name}"
    uri += "?mode=rw" if use_locks else "?mode=rw&vfs=unix-none"
    return sqlite3.connect(uri, timeout=patience, uri=True, check_same_thread=False)


@contextmanager
def connected_to_read(path: Path) -> Iterator[sqlite3.Connection]:
    """Without locks it reads a copy, or SQLite would take a live writer for a crashed one, and roll back."""
    if has_locks(path):
        with closing(connect(path, _READERS_PATIENCE, use_locks=True)) as connection:
            yield connection
        return
    with tempfile.TemporaryDirectory() as folder:
        _copy_between_writes(path, copy := Path(folder, "copy"))
        with closing(connect(copy, patience=0, use_locks=False)) as connection:
            yield connection


def _copy_between_writes(path: Path, copy: Path) -> None:
    """A finished transaction shows in the header's counter, and an unfinished one in the journal."""
    deadline = time.monotonic() + _READERS_PATIENCE
    while time.monotonic() < deadline:
        header, journal = _header(path), _journal(path)
        shutil.copyfile(path, copy)
        if _journal(path) == journal and _header(path) == header:
            Path(f"{copy}-journal").write_bytes(journal)
            return
    raise TimeoutError(
        f"{path} is written too often to be read on a file system without locks. Try again after the job."
    )


def _journal(path: Path) -> bytes:
    try:
        return Path(f"{path.resolve()}-journal").read_bytes()
    except FileNotFoundError:
        return b""


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)
