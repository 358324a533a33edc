"""The SQLite file. Each row is a JSON description, the bytes of its arrays, and their checksum."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gbias.files._connections import connect, connected_to_read, has_locks
from gbias.files._drafts import SQLITE_START, FileName, draft_of

FORMAT_VERSION = 2
"""The newest. A file stays in format 1, which any gbias reads, until it holds something that format 1 lacks."""
APPLICATION_ID = int.from_bytes(b"gbia", "big")
TABLES = ("sessions", "shared", "records")

_ROWS_AT_ONCE = 64
_DTYPES = ("<f4", "<f8", "<i8")

Stored = dict[str, Any]
"""What JSON holds, and arrays."""
Row = tuple[str, bytes, int]


def read_path(path: FileName) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, such as 'run.gbias', received {type(path).__name__}.")
    # Absolute, since training may change the directory.
    file = Path(path).expanduser().absolute()
    if file.is_dir():
        raise IsADirectoryError(f"{file} is a folder. A run is one file, such as {file / 'run.gbias'}.")
    return file


def pack(value: Stored) -> Row:
    chunks: list[bytes] = []

    def describe(array: np.ndarray) -> Stored:
        dtype = "<i8" if array.dtype.kind in "iu" else "<f4" if array.dtype == np.float32 else "<f8"
        start = sum(map(len, chunks))
        chunks.append(array.astype(dtype, copy=False).tobytes())
        return {"$array": [dtype, array.shape, start]}

    description = json.dumps(value, default=describe)
    data = b"".join(chunks)
    return description, data, _checksum(description, data)


def unpack(row: Row) -> Stored:
    description, data, checksum = row
    if _checksum(description, data) != checksum:
        raise sqlite3.DatabaseError("a row does not match its checksum")

    def restore(entries: Stored) -> Stored | np.ndarray:
        if "$array" not in entries:
            return entries
        dtype, shape, start = entries["$array"]
        count = int(np.prod(shape))
        return np.frombuffer(data, _DTYPES[_DTYPES.index(dtype)], count, start).reshape(shape).copy()

    return json.loads(description, object_hook=restore)


def _checksum(description: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(description.encode()))


def create(connection: sqlite3.Connection, tables: Sequence[str] = TABLES) -> None:
    columns = "id INTEGER PRIMARY KEY, description TEXT NOT NULL, data BLOB NOT NULL, checksum INTEGER NOT NULL"
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute("PRAGMA user_version = 1")
    for table in tables:
        connection.execute(f"CREATE TABLE {table} ({columns})")


def raise_format(connection: sqlite3.Connection, version: int) -> None:
    if connection.execute("PRAGMA user_version").fetchone()[0] < version:
        connection.execute(f"PRAGMA user_version = {version}")


def ending(connection: sqlite3.Connection) -> list[object]:
    """The last row of each table, which tells whether anyone else has written. An empty file has none."""
    if not connection.execute("SELECT name FROM sqlite_master").fetchall():
        return []
    query = "SELECT id, checksum FROM {} ORDER BY id DESC LIMIT 1"
    return [connection.execute(query.format(table)).fetchall() for table in TABLES]


@contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction on a file that exists, during which nobody else writes."""
    with _write_errors_reported(path), _transaction(path) as connection:
        yield connection


@contextmanager
def creating(path: Path, tables: Sequence[str] = TABLES) -> Iterator[sqlite3.Connection]:
    """A new file, which appears whole or not at all."""
    if os.path.lexists(path):
        raise FileExistsError(f"{path} already exists. Save to another file.")
    with _write_errors_reported(path), draft_of(path) as draft:
        draft.touch()
        with _transaction(draft) as connection:
            create(connection, tables)
            yield connection
        path.touch(exist_ok=False)
        Path(f"{path}-journal").unlink(missing_ok=True)  # A deleted run's would be rolled back into this one.
        draft.replace(path)


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(connect(path, patience=2, use_locks=has_locks(path))) as connection, connection:
        connection.execute("BEGIN IMMEDIATE")
        yield connection


@contextmanager
def _write_errors_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise OSError(f"Cannot write the run {path}: {error}.") from error


def insert(connection: sqlite3.Connection, table: str, row: Row, row_id: int | None = None) -> int:
    cursor = connection.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?, ?)", (row_id, *row))
    return cursor.lastrowid or 0


def read_rows(connection: sqlite3.Connection, table: str) -> Iterator[Stored]:
    """A few at a time, so that a run which is being written waits only briefly."""
    query = (
        f"SELECT id, description, data, checksum FROM {table} WHERE id >= ? ORDER BY id LIMIT {_ROWS_AT_ONCE}"
    )
    first = 1
    while rows := connection.execute(query, (first,)).fetchall():
        for row_id, *row in rows:
            if row_id != first:
                raise sqlite3.DatabaseError(f"row {first} of its {table} is missing")
            first += 1
            yield unpack((row[0], row[1], row[2]))


@contextmanager
def reading(path: Path, is_survey: bool = False) -> Iterator[sqlite3.Connection]:
    """Whatever goes wrong inside is put down to the file: foreign, newer, or damaged."""
    with path.open("rb") as file:
        start = file.read(len(SQLITE_START))
    if not start or not SQLITE_START.startswith(start):
        kind = "is not an SQLite file" if start else "is empty"
        raise ValueError(f"{path} is not a gbias run: it {kind}. Runs are written by gbias.attach(path=...).")
    with connected_to_read(path) as connection:
        with _damage_reported(path):
            tables = connection.execute("SELECT name FROM sqlite_master").fetchall()
            owner, version = (
                connection.execute(f"PRAGMA {name}").fetchall()[0][0]
                for name in ("application_id", "user_version")
            )
        if owner != APPLICATION_ID and len(start) == len(SQLITE_START):
            raise ValueError(f"{path} is not a gbias run: it is an SQLite database of another program.")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{path} was written by a newer gbias, in format {version}. This one reads formats up to "
                f"{FORMAT_VERSION}. Upgrade gbias."
            )
        if is_survey != (("surveys",) in tables):
            raise ValueError(
                f"{path} is a run. gbias.load opens it, and each record has any survey as .survey."
                if is_survey
                else f"{path} is a survey, not a run. gbias.Survey.load opens it."
            )
        with _damage_reported(path):
            yield connection


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, LookupError, TypeError, ValueError, AttributeError) as error:
        # Python 3.10 does not give SQLite's error codes.
        if "locked" in str(error):
            raise TimeoutError(f"{path} is locked by another program. Close that, or try again.") from error
        if any(words in str(error) for words in ("disk I/O error", "unable to open", "readonly database")):
            raise OSError(
                f"Cannot read {path}: {error}. Copy it, with any -journal file, to a local disk."
            ) from error
        raise ValueError(f"{path} is a damaged run: {error}. Restore it from a copy.") from error
