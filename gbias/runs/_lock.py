"""The writer's lock file: an empty hidden database beside the run, which it keeps locked.

SQLite's lock ends with its process, shows within that process too, and is not inherited by a fork. It cannot be
on the run itself, since a process loses its locks on a file whenever it closes that file, as a copy does.
The file is named for the writer, so the writer of a deleted run keeps nobody from the path.
"""

import gc
import glob
import os
import sqlite3
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from gbias.files import connect


class Lock:
    """Taken within a transaction on the run, so that two writers cannot both find it free."""

    def __init__(self, run: Path, token: str) -> None:
        for stale in run.parent.glob(f".{glob.escape(run.name)}.{'[0-9a-f]' * len(token)}.lock"):
            with suppress(OSError):
                stale.unlink()
        _file(run, token).touch()
        connection = connect(_file(run, token), patience=0, use_locks=True)
        self.release: Callable[[], None] = weakref.finalize(
            self, _release, connection, _file(run, token), os.getpid()
        )
        connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")


def is_locked(run: Path, token: str) -> bool:
    if not _is_busy(_file(run, token)):
        return False
    gc.collect()  # A probe that was dropped with its model, and never detached, no longer counts.
    return _is_busy(_file(run, token))


def _file(run: Path, token: str) -> Path:
    return run.parent / f".{run.name}.{token}.lock"


def _is_busy(file: Path) -> bool:
    try:
        with closing(connect(file, patience=0, use_locks=True)) as connection:
            connection.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        return "locked" in str(error)
    return False


def _release(connection: sqlite3.Connection, file: Path, owner: int) -> None:
    if os.getpid() == owner:
        connection.close()
        with suppress(OSError):
            file.unlink()
