"""Writing a file whole or not at all: as a hidden draft beside it, which is then renamed."""

import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

FileName = str | os.PathLike[str]

SQLITE_START = b"SQLite format 3\0"


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A name to write to, and to rename. Success also removes what a killed save to `path` has left."""
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".gbias-{zlib.crc32(os.fsencode(path.name)):08x}-"  # The name itself may be too long.
    draft = path.with_name(prefix + uuid.uuid4().hex[:16])
    try:
        yield draft
    except BaseException:
        _remove(path.parent, draft.name)
        raise
    _remove(path.parent, prefix)


@contextmanager
def exporting(path: FileName, kind: str, start: bytes) -> Iterator[TextIO]:
    """Refuses to overwrite an unrelated file. It replaces only an earlier `kind`, which begins as `start`."""
    file = Path(path).expanduser()
    if file.exists() and not file.is_file():  # A pipe or a terminal cannot be renamed over.
        with file.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    if file.exists():
        _check_replaceable(file, kind, start)
    file = file.resolve()  # A link goes on pointing to the export.
    with draft_of(file) as draft:
        with draft.open("x", encoding="utf-8", newline="") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(file, draft)
        try:
            draft.replace(file)
        except FileNotFoundError:
            if not file.exists():  # Otherwise another rank has made the same export, and removed this draft.
                raise


def _check_replaceable(file: Path, kind: str, start: bytes) -> None:
    with file.open("r+b") as earlier:  # A rename would also replace a file that is read-only.
        content = earlier.read(2**16)
    if content.startswith(SQLITE_START):
        raise FileExistsError(f"{file} is a saved run or another database. Write to another file.")
    if content and not re.match(start, content, re.DOTALL):
        raise FileExistsError(
            f"{file} exists, and is no earlier {kind} of gbias. Write to another file, or delete it."
        )


def _remove(folder: Path, prefix: str) -> None:
    for file in folder.glob(f"{prefix}*"):  # SQLite's journal begins with the draft's name.
        with suppress(OSError):
            file.unlink()
