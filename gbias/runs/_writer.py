"""Writing a run as it goes: one transaction a record, and no handle held between them."""

import platform
import sqlite3
import sys
import uuid
import warnings
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torch import nn

from gbias.analysis import Record
from gbias.common import GbiasWarning, truth_value
from gbias.files import (
    FileName,
    Stored,
    create,
    creating,
    ending,
    has_locks,
    insert,
    pack,
    read_path,
    reading,
    writing,
)
from gbias.models import Declared
from gbias.runs._encoding import read_records, write_record
from gbias.runs._lock import Lock, is_locked
from gbias.spaces import Space

_LIBRARIES = ("gbias", "torch", "numpy", "escnn", "e3nn", "lie_learn")
_KEYS_REMEMBERED = 512


def origin(model: nn.Module) -> Stored:
    """The fields of a record that describe the model."""
    theorem = getattr(model, "_assumptions", None) if isinstance(model, Declared) else None
    return {"_model": type(model).__name__, "_theorem": theorem and theorem()}


def lead_section(record: Record) -> str:
    """A record that differentiates no input repeats one of its further results, and has that one's section."""
    return next((section for section, _, part in record._parts() if part.subject == record.subject), "model")


def _session(_model: str, _theorem: dict[str, bool] | None) -> Stored:
    versions = {n: str(getattr(sys.modules[n], "__version__", "")) for n in _LIBRARIES if n in sys.modules}
    versions = {"python": platform.python_version(), **versions}
    return {"versions": versions, "model": _model, "theorem": _theorem, "passes": 0}


def save(
    records: Iterable[Record],
    path: Path,
    model: str,
    theorem: dict[str, bool] | None,
    versions: Sequence[dict[str, str]],
) -> None:
    with creating(path) as connection:
        session = _session(model, theorem)
        for each in versions or [session["versions"]]:
            insert(connection, "sessions", pack(session | {"versions": each}))
        ids: dict[Hashable, int] = {}
        for record in records:
            write_record(connection, record, ids)


class Writer:
    """`first_step` is where the count of training passes goes on. Only the rank that writes calls `start`."""

    def __init__(self, path: FileName, resume: bool | None) -> None:
        self._path, self.first_step = read_path(path).resolve(), 0
        self._resume = resume is not None and truth_value(resume, "resume")
        self._last: Record | None = None
        self._ids: dict[Hashable, int] = {}
        self._pending: deque[Record] = deque()
        self._is_failing = False
        self._rival = ""
        self._endings: list[list[object]] = [[]]  # How the file may end if nobody else has written.
        if self._path.exists() and self._path.stat().st_size > 0:
            self._read_the_end()

    def start(self, space: Space | None, depth: int | None, model: nn.Module) -> None:
        self._session = _session(**origin(model)) | {"lock": uuid.uuid4().hex[:16]}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch()
        can_lock = has_locks(self._path)
        busy = (
            f"Another probe is writing to {self._path}. Use another path, or wait until that job ends. "
            "If the probe is in this process, call its detach()."
        )
        # A writer that starts after this check changes the file's ending.
        if can_lock and is_locked(self._path, self._rival):
            raise FileExistsError(busy)
        if self._last is not None:
            self._check_resumable(self._last, space, depth)
        with writing(self._path) as connection:
            if (found := ending(connection)) not in self._endings:
                raise FileExistsError(busy)
            if not found:
                create(connection)
            self._lock = Lock(self._path, self._session["lock"]) if can_lock else None
            self._session_id = insert(connection, "sessions", pack(self._session))
            self._endings = [ending(connection)]

    def __call__(self, record: Record) -> None:
        """A record that cannot be written, as on a full disk, is tried again with the next one."""
        last, self._last = self._last, None
        self._pending.append(record)
        with self._failing_once():
            self._flush()
        if last is not None and _setting(last) != _setting(record):
            message = f"{self._path} held {_setting(last)}, and now goes on with {_setting(record)}."
            warnings.warn(message, GbiasWarning, stacklevel=1)

    def close(self, passes: int) -> None:
        try:
            with self._failing_once():
                self._flush()
                with self._appending() as connection:
                    insert(connection, "sessions", pack(self._session | {"passes": passes}), self._session_id)
        finally:
            if self._lock is not None:
                self._lock.release()

    def _flush(self) -> None:
        while self._pending:
            ids = dict(self._ids) if len(self._ids) < _KEYS_REMEMBERED else {}
            with self._appending() as connection:
                write_record(connection, self._pending[0], ids)
            self._ids = ids
            self._pending.popleft()

    @contextmanager
    def _appending(self) -> Iterator[sqlite3.Connection]:
        """A transaction on the file as this writer left it, and on no other."""
        gone = OSError(f"The run {self._path} was deleted, replaced or written by another job.")
        if not self._path.exists():
            raise gone
        with writing(self._path) as connection:
            if (found := ending(connection)) not in self._endings:
                raise gone
            yield connection
            self._endings = [found, ending(connection)]  # An interrupt may come before or after the commit.
        del self._endings[0]

    @contextmanager
    def _failing_once(self) -> Iterator[None]:
        was_failing, self._is_failing = self._is_failing, False
        try:
            yield
        except OSError as error:
            self._is_failing = True
            if not was_failing:
                remedy = "The records stay in memory, and gbias.Run(probe.history).save(path) saves them."
                raise OSError(f"{error} {remedy}") from error

    def _read_the_end(self) -> None:
        with reading(self._path) as connection:
            self._endings = [ending(connection)]
            # Every row is checked, since nobody could read what was appended to a damaged run.
            records, sessions = read_records(connection)
            self._rival = sessions[-1].get("lock", "") if sessions else ""
            if records:
                self._last = records[-1]
                # A killed process never stored its count. Its last record was taken before that step.
                passes = [session["passes"] for session in sessions]
                self.first_step = passes[-1] or max(self._last.step + 1, *passes)

    def _check_resumable(self, last: Record, space: Space | None, depth: int | None) -> None:
        remedy = "Use another path, or delete that file."
        if not self._resume:
            raise FileExistsError(
                f"{self._path} already holds a run. {remedy} If this is the same training, which goes on from "
                f"step {self.first_step:,}, pass resume=True."
            )
        if depth not in (None, last.depth) or not _could_be(space, last):
            raise ValueError(
                f"{self._path} holds {_setting(last)}, which these arguments differ from. {remedy}"
            )


def _setting(record: Record) -> str:
    """Without the size of a grid or of an orbit's band, which may change from batch to batch."""
    group = record.spectrum._action._band_of or record.group.name
    return f"{record.subject} under {group} at depth {record.depth} ({record.output})"


def _could_be(space: Space | None, last: Record) -> bool:
    if space is None or lead_section(last) != "model":
        return True
    try:
        return space._bind((1, *last.spectrum._action.shape)).group.name == last.group.name
    except ValueError:
        return False
