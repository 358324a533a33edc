"""Writing a run as it goes: one transaction a record, and no handle held between them."""

import os
import platform
import sqlite3
import sys
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from torch import nn

from gbias.analysis import Record
from gbias.common import GbiasWarning, truth_value
from gbias.models import Declared
from gbias.runs import _container
from gbias.runs._encoding import Decoder, encode
from gbias.spaces import Space

_LIBRARIES = ("gbias", "torch", "numpy", "escnn", "e3nn", "lie_learn")
_PATIENCE = 2.0
_KEYS_REMEMBERED = 512


def read_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, such as 'run.gbias', received {type(path).__name__}.")
    # Absolute, since training may change the directory.
    file = Path(path).expanduser().absolute()
    if file.is_dir():
        raise IsADirectoryError(f"{file} is a folder. A run is one file, such as {file / 'run.gbias'}.")
    return file


def origin(model: nn.Module) -> dict[str, Any]:
    """The fields of a record that describe the model."""
    theorem = getattr(model, "_assumptions", None) if isinstance(model, Declared) else None
    return {"_model": type(model).__name__, "_theorem": theorem and theorem()}


class Writer:
    """`first_step` is where the count of training passes goes on. Only the rank that writes calls `start`."""

    def __init__(self, path: Any, resume: Any) -> None:
        self._path, self.first_step = read_path(path), 0
        self._resume = None if resume is None else truth_value(resume, "resume")
        self._last: Record | None = None
        self._ids: dict[Any, int] = {}
        self._pending: deque[Record] = deque()
        self._exists = self._path.exists() and self._path.stat().st_size > 0
        if self._exists:
            self._read_the_end()

    def start(self, space: Space | None, depth: int | None, model: nn.Module) -> None:
        if self._last is not None:
            self._check_resumable(self._last, space, depth)
        versions = {
            name: str(getattr(sys.modules[name], "__version__", ""))
            for name in _LIBRARIES
            if name in sys.modules
        }
        theorem = getattr(model, "_assumptions", None) if isinstance(model, Declared) else None
        self._session = {
            "versions": {"python": platform.python_version(), **versions},
            "model": type(model).__name__,
            "theorem": theorem and theorem(),
            "passes": 0,
        }
        try:
            if not self._exists:
                _container.create(self._path)
            with closing(_container.connect(self._path, _PATIENCE)) as connection, connection:
                self._session_id = _container.insert(connection, "sessions", _container.pack(self._session))
        except sqlite3.Error as error:
            raise OSError(f"Cannot write the run {self._path}: {error}. Choose another path.") from error

    def __call__(self, record: Record) -> None:
        """A record that cannot be written, as on a full disk, is tried again with the next one."""
        last, self._last = self._last, None
        self._pending.append(record)
        self._flush()
        if last is not None and _setting(last) != _setting(record):
            message = f"{self._path} held {_setting(last)}, and now goes on with {_setting(record)}."
            warnings.warn(message, GbiasWarning, stacklevel=1)

    def close(self, passes: int) -> None:
        self._flush()
        with closing(_container.connect(self._path, _PATIENCE)) as connection, connection:
            row = _container.pack(self._session | {"passes": passes})
            _container.insert(connection, "sessions", row, self._session_id)

    def _flush(self) -> None:
        while self._pending:
            new: dict[Any, int] = {}
            with closing(_container.connect(self._path, _PATIENCE)) as connection, connection:
                record = self._pending[0]
                stored = {"step": record.step, **encode(record, _sharer(connection, self._ids, new))}
                _container.insert(connection, "records", _container.pack(stored))
            self._ids = (self._ids if len(self._ids) < _KEYS_REMEMBERED else {}) | new
            self._pending.popleft()

    def _read_the_end(self) -> None:
        with _container.reading(self._path) as connection:
            # Every row is checked, since nobody could read what was appended to a damaged run.
            for stored in deque(_container.read_rows(connection, "records"), maxlen=1):
                decoder = Decoder(list(_container.read_rows(connection, "shared")))
                self._last = decoder.record(stored, stored["step"])
                # A killed process never stored its count. Its last record was taken before that step.
                passes = [session["passes"] for session in _container.read_rows(connection, "sessions")]
                self.first_step = passes[-1] or max(self._last.step + 1, *passes)

    def _check_resumable(self, last: Record, space: Space | None, depth: int | None) -> None:
        remedy = "Use another path, or delete that file."
        if self._resume is False:
            raise FileExistsError(f"{self._path} already holds a run, and resume is False. {remedy}")
        if depth not in (None, last.depth) or not _could_be(space, last):
            raise ValueError(
                f"{self._path} holds {_setting(last)}, which these arguments differ from. {remedy}"
            )
        if self._resume is None:
            message = f"{self._path} already holds a run. This one is appended, from step {self.first_step:,}."
            warnings.warn(f"{message} Pass resume=True if that is meant.", GbiasWarning, stacklevel=4)


def _sharer(connection: sqlite3.Connection, known: dict[Any, int], new: dict[Any, int]) -> Any:
    def share(key: Any, make: Callable[[], Any]) -> int:
        if key not in known and key not in new:
            row = _container.pack(make())
            query = "SELECT id FROM shared WHERE checksum = ? AND description = ? AND data = ?"
            # Only a space is looked for. Graphs add a chance level with each record, and a search would slow.
            found = connection.execute(query, (row[2], *row[:2])).fetchall() if key[0] == "space" else []
            new[key] = found[0][0] if found else _container.insert(connection, "shared", row)
        return known.get(key) or new[key]

    return share


def _setting(record: Record) -> str:
    """Without the size of a grid, which may change from batch to batch."""
    return f"{record.subject} under {record.group.name} at depth {record.depth} ({record.output})"


def _could_be(space: Space | None, last: Record) -> bool:
    if space is None or not last.subject.startswith("local linearizations"):
        return True
    try:
        return space._bind((1, *last.spectrum._action.shape)).group.name == last.group.name
    except ValueError:
        return False
