"""The SQLite file that runs and surveys are saved in, and tables as CSV and JSON."""

from gbias.files._connections import connect, has_locks
from gbias.files._container import (
    Stored,
    create,
    creating,
    ending,
    insert,
    pack,
    raise_format,
    read_path,
    read_rows,
    reading,
    writing,
)
from gbias.files._drafts import FileName, exporting
from gbias.files._tables import Table, to_csv, to_frame, to_json
